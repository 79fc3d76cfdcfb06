//! How each runtime is recognised, and started under its debugger.

use std::collections::BTreeMap;
use std::fmt;

use berth_manifest::{Diagnostic, ValueExt};
use itertools::Itertools;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Runtime {
    Go,
    Jvm,
    Node,
    Python,
    DotNet,
}

/// Python's debugger.
#[derive(Default, Clone, Copy)]
pub enum Protocol {
    #[default]
    Debugpy,
    Ptvsd,
    Pydevd,
}

/// Each with its name, its programs, and the variables that its images set.
const RUNTIMES: [(Runtime, &str, &[&str], &[&str]); 5] = [
    (Runtime::Go, "go", &["dlv"], &["GOTRACEBACK", "GODEBUG", "GOGC", "GOMAXPROCS", "KO_DATA_PATH"]),
    (Runtime::Jvm, "jvm", &["java"], &["JAVA_TOOL_OPTIONS", "JAVA_VERSION"]),
    (Runtime::Node, "nodejs", &["node", "nodemon", "npm"], &["NODE_VERSION", "NODEJS_VERSION", "NODE_ENV"]),
    (
        Runtime::Python,
        "python",
        &["python"],
        &["PYTHON_VERSION", "PYTHONPATH", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"],
    ),
    (Runtime::DotNet, "netcore", &["dotnet"], &["ASPNETCORE_URLS", "DOTNET_RUNNING_IN_CONTAINER"]),
];
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        RUNTIMES.iter().filter(|(runtime, ..)| runtime == self).try_for_each(|(_, name, ..)| f.write_str(name))
    }
}

/// How a container starts, from its image and its manifest together.
pub(super) struct Launch {
    /// That of a shell which only runs it, such as `sh -c`, or else empty.
    shell: Vec<String>,
    words: Vec<String>,
    /// Null where the value comes from elsewhere.
    variables: BTreeMap<String, Value>,
    has_new_words: bool,
    new_variables: Vec<(&'static str, String)>,
}

impl Launch {
    pub(super) fn of(container: &Value, image: &Value) -> Self {
        let lists = match (container["command"].items(), container["args"].items()) {
            ([], []) => [image["Entrypoint"].items(), image["Cmd"].items()],
            ([], arguments) => [image["Entrypoint"].items(), arguments],
            (command, arguments) => [command, arguments],
        };
        let mut words = lists.concat().iter().map(|word| word.text().to_owned()).collect_vec();
        let mut shell = Vec::new();
        if let [program, flag, script] = &words[..]
            && matches!(base_name(program), "sh" | "bash" | "ash" | "dash")
            && flag == "-c"
        {
            let script = script.trim().trim_start_matches("exec ").to_owned();
            let is_simple = !script.contains([';', '&', '|', '\n', '(', '`'])
                && script.split(' ').next().is_some_and(|first| !first.contains('='));
            // Split at spaces alone and joined again, the words keep their quotes and variables.
            if is_simple {
                shell = std::mem::replace(&mut words, script.split(' ').map_into().collect())[..2].to_vec();
            }
        }
        let inherited = image["Env"]
            .items()
            .iter()
            .filter_map(|pair| pair.text().split_once('='))
            .map(|(name, value)| (name.into(), value.into()));
        let own = container["env"].items().iter().map(|variable| {
            (
                variable["name"].text().to_owned(),
                if variable["valueFrom"].is_null() { variable["value"].text().into() } else { Value::Null },
            )
        });
        Self {
            shell,
            words,
            variables: inherited.chain(own).collect(),
            has_new_words: false,
            new_variables: Vec::new(),
        }
    }

    /// Without a version, as in `python3.12`.
    fn program(&self) -> &str {
        base_name(self.words.first().map_or("", String::as_str))
            .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
    }

    pub(super) fn runtime(&self) -> Option<Runtime> {
        let by_program = RUNTIMES.iter().find(|(_, _, programs, _)| programs.contains(&self.program()));
        let by_variable =
            || RUNTIMES.iter().find(|(.., names)| names.iter().any(|name| self.variables.contains_key(*name)));
        by_program.or_else(by_variable).map(|(runtime, ..)| *runtime)
    }

    fn insert(&mut self, at: usize, words: &[&str]) -> Result<(), Diagnostic> {
        if matches!(self.program(), "" | "sh" | "bash" | "ash" | "dash" | "tini" | "dumb-init")
            || self.program().ends_with(".sh")
        {
            return Err(Diagnostic::new("its command is not known, or is a script")
                .hint("give it a `command` that starts the program itself"));
        }
        self.words.splice(at..at, words.iter().map(|word| (*word).to_owned()));
        self.has_new_words = true;
        Ok(())
    }

    fn variable(&self, name: &str) -> Result<&str, Diagnostic> {
        let hidden = || Diagnostic::new(format!("its {name} comes from another object, and cannot be added to"));
        self.variables.get(name).map_or(Ok(""), |value| value.as_str().ok_or_else(hidden))
    }

    fn add_option(&mut self, name: &'static str, option: &str) -> Result<(), Diagnostic> {
        self.new_variables.push((name, format!("{} {option}", self.variable(name)?).trim_start().to_owned()));
        Ok(())
    }

    /// The port in an option that the user has given the debugger already.
    fn given_port(&self, variable: &str, option: &str, default: i64) -> Option<i64> {
        let options =
            self.variable(variable).unwrap_or_default().split(' ').chain(self.words.iter().map(String::as_str));
        let mut rest = options.skip_while(|word| !word.contains(option)).peekable();
        let words = if *rest.peek()? == "--listen" { 2 } else { 1 };
        let address = |part: &str| part.rsplit(['=', ':']).next()?.parse().ok();
        Some(rest.take(words).flat_map(|word| word.split(',')).find_map(address).unwrap_or(default))
    }

    pub(super) fn write_to(self, container: &mut Value) -> Result<(), Diagnostic> {
        if self.has_new_words {
            if self.words.iter().any(|word| word.contains("${{")) {
                return Err(Diagnostic::new("its command has a reference"));
            }
            let script = || [self.shell.clone(), vec![format!("exec {}", self.words.join(" "))]].concat();
            container["command"] = json!(if self.shell.is_empty() { self.words.clone() } else { script() });
            container.remove_at("", "args");
        }
        for (name, value) in self.new_variables {
            let Some(variables) = container.child_list("env") else { continue };
            match variables.iter_mut().find(|variable| variable["name"] == name) {
                Some(variable) => variable["value"] = value.into(),
                None => variables.push(json!({"name": name, "value": value})),
            }
        }
        Ok(())
    }
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

impl Runtime {
    pub(super) fn named(name: &str) -> Result<Self, Diagnostic> {
        let unknown = || {
            Diagnostic::new(format!(
                "`{name}` is not one of the runtimes {}",
                RUNTIMES.iter().map(|own| own.1).join(", ")
            ))
        };
        RUNTIMES.iter().find(|(_, own, ..)| *own == name).map(|(runtime, ..)| *runtime).ok_or_else(unknown)
    }

    pub(super) fn needs_files(self) -> bool {
        self != Self::Jvm
    }

    /// Gives the debugger's protocol and port, if it listens on one.
    pub(super) fn enable(
        self,
        launch: &mut Launch,
        protocol: Protocol,
        free_port: impl Fn(i64) -> i64,
    ) -> Result<Option<(&'static str, i64)>, Diagnostic> {
        let (mode, python) = match protocol {
            Protocol::Debugpy => ("debugpy", "dap"),
            Protocol::Ptvsd => ("ptvsd", "dap"),
            Protocol::Pydevd => ("pydevd", "pydevd"),
        };
        let (name, default, given) = match self {
            Self::Go => ("dlv", 56268, launch.given_port("", "--listen", 56268).filter(|_| launch.program() == "dlv")),
            Self::Jvm => ("jdwp", 5005, launch.given_port("JAVA_TOOL_OPTIONS", "jdwp", 5005)),
            Self::Node => ("devtools", 9229, launch.given_port("NODE_OPTIONS", "--inspect", 9229)),
            Self::Python => (
                python,
                5678,
                launch.given_port("", "--listen", 5678).filter(|_| launch.words.iter().any(|word| word == "debugpy")),
            ),
            Self::DotNet => return Ok(None),
        };
        let port = given.unwrap_or_else(|| free_port(default));
        match self {
            _ if given.is_some() => {}
            Self::Go => {
                launch.insert(1, &["--"])?;
                let listen = format!("--listen=:{port}");
                launch.insert(
                    0,
                    &[
                        "/dbg/go/bin/dlv",
                        "exec",
                        "--headless",
                        "--continue",
                        "--accept-multiclient",
                        &listen,
                        "--api-version=2",
                    ],
                )?;
            }
            Self::Jvm => {
                let agent = format!("-agentlib:jdwp=transport=dt_socket,server=y,address={port},suspend=n,quiet=y");
                launch.add_option("JAVA_TOOL_OPTIONS", &agent)?;
            }
            Self::Node => {
                let inspect = format!("--inspect=0.0.0.0:{port}");
                match launch.program() {
                    "node" | "nodemon" => launch.insert(1, &[&inspect])?,
                    _ => launch.add_option("NODE_OPTIONS", &inspect)?,
                }
                // The `node` there passes the option on to the app, and keeps it from npm.
                let path = Some(launch.variable("PATH")?).filter(|path| !path.is_empty()).unwrap_or(DEFAULT_PATH);
                launch.new_variables.push(("PATH", format!("/dbg/nodejs/bin:{path}")));
            }
            Self::Python => {
                launch.insert(0, &["/dbg/python/launcher", "--mode", mode, "--port", &port.to_string(), "--"])?
            }
            Self::DotNet => {}
        }
        Ok(Some((name, port)))
    }
}

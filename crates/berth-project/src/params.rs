//! Takes values from the command line, for parameters or else for charts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, Source as Text, yaml};
use berth_params::Params;
use serde_json::Value;

use crate::sources::{self, Location, Source};
use crate::values::{self, Setting};
use crate::{Command, Problems, Project, Request};

/// In rising order of precedence.
#[derive(Default)]
pub struct ValueFlags {
    pub files: Vec<PathBuf>,
    /// Each is `KEY=VALUE`, `KEY=FILE` and `KEY=VARIABLE`.
    pub set: Vec<String>,
    pub set_file: Vec<String>,
    pub set_env: Vec<String>,
}

impl ValueFlags {
    fn is_empty(&self) -> bool {
        self.files.len() + self.set.len() + self.set_file.len() + self.set_env.len() == 0
    }

    /// Each key with its text and its flag. No error quotes a flag, which may hold a password.
    fn texts(&self, problems: &mut Problems) -> Vec<(&str, String, &'static str)> {
        let mut texts = Vec::new();
        for (flag, pairs, word) in [
            ("--set", &self.set, "VALUE"),
            ("--set-file", &self.set_file, "FILE"),
            ("--set-env", &self.set_env, "VARIABLE"),
        ] {
            for pair in pairs {
                let Some((key, rest)) = pair.split_once('=') else {
                    problems.push(Diagnostic::new(format!("{flag} takes KEY={word}")));
                    continue;
                };
                let text = match flag {
                    "--set-file" => sources::open(Path::new(rest)).map(|file| one_line(file.text()).to_owned()),
                    "--set-env" => std::env::var(rest).map_err(|_| {
                        Diagnostic::new(format!("the variable that --set-env names for `{key}` is not set"))
                    }),
                    _ => Ok(rest.to_owned()),
                };
                match text {
                    Ok(text) => texts.push((key, text, flag)),
                    Err(problem) => problems.push(problem),
                }
            }
        }
        texts
    }
}

/// An editor ends a file with a line break, which is no part of a password.
fn one_line(text: &str) -> &str {
    Some(text.trim_end_matches(['\r', '\n'])).filter(|line| !line.contains('\n')).unwrap_or(text)
}

/// Adds the flags' values to those that the project gives, and asks for what is missing.
pub(crate) fn give(params: &mut Params, request: &Request) -> Problems {
    let mut problems = Problems::new();
    params.settings = request.supply.clone();
    if params.is_empty() {
        return params.problems(false);
    }
    if let Some(values) = &request.deployer_values {
        problems.extend(crate::give_deployer_values(params, values).err().into_iter().flatten());
    }
    for file in &request.values.files {
        let read = sources::open(file).map_err(Problems::from).and_then(|text| Ok((yaml::load_one(&text)?, text)));
        let given = read.and_then(|((values, origin), text)| Ok(params.give_all(&values, &origin, text.name())?));
        problems.extend(given.err().into_iter().flatten().map(|problem| {
            let place = problem.place.clone().map(|place| place.unquoted());
            problem.at(place)
        }));
    }
    for (key, text, flag) in request.values.texts(&mut problems) {
        params.give_text(key, &text, flag);
    }
    let needs_all = matches!(request.command, Command::Deploy | Command::Render);
    if let Some(ask) = request.ask.as_ref().filter(|_| needs_all && problems.is_empty()) {
        params.ask_for_missing(ask);
    }
    problems.extend(params.problems(needs_all));
    problems
}

/// In a project without parameters, the flags mean what they mean to Helm.
pub(crate) fn give_to_charts(project: &mut Project, request: &Request) -> Result<(), Problems> {
    let (supply, mut problems) = (&request.supply, Problems::new());
    if project.params.is_empty()
        && (supply.pull_secret.is_some() || supply.storage_provisioner.is_some() || !supply.rotate.is_empty())
    {
        problems.push(Diagnostic::new(
            "--rotate, --image-pull-secret and --storage-provisioner need a project with parameters",
        ));
    }
    if project.params.marketplace.is_none() && supply.image_repo.is_some() {
        problems.push(
            Diagnostic::new("--image-repo is for a Marketplace app")
                .hint("--image and --default-repo move other images"),
        );
    }
    if project.params.is_empty() && !request.values.is_empty() {
        let texts = request.values.texts(&mut problems);
        problems.extend(
            (!project.has_charts())
                .then(|| Diagnostic::new("--set and --values are for parameters or charts, and there are none here")),
        );
        for source in project.modules.iter_mut().flat_map(|module| &mut module.sources) {
            let Source::Chart(chart) = source else { continue };
            chart.last_values_files.extend(
                request.values.files.iter().map(|file| Location::parse(&file.to_string_lossy(), Path::new(""))),
            );
            let typed = |text: &String, flag| if flag == "--set" { values::typed(text) } else { text.as_str().into() };
            chart
                .last_settings
                .extend(texts.iter().map(|(key, text, flag)| ((*key).to_owned(), Setting::Value(typed(text, *flag)))));
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

/// What the URLs among the values lead to, by parameter.
pub async fn load_urls(params: &Params) -> Result<BTreeMap<String, Value>, Problems> {
    let mut loaded = BTreeMap::new();
    for (name, url) in params.urls() {
        let text = match url.split_once("://") {
            Some(("file", path)) => Text::open(Path::new(path))?,
            Some(("gs", _)) => sources::download_one(url).await?,
            _ => return Err(Diagnostic::new(format!("the URL in `{name}` must start with file:// or gs://")).into()),
        };
        loaded.insert(name.to_owned(), yaml::load_one(&text)?.0);
    }
    Ok(loaded)
}

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::eventually;

/// A process whose output can be looked at while it runs. It is killed when this is dropped.
pub(crate) struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::piped()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; run `cargo xtask test`"));
        Self { child, stdout, stderr }
    }

    pub(crate) fn send(mut self, input: &str) -> Self {
        self.child.stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
        self
    }

    pub(crate) fn so_far(&self) -> Outcome {
        let read = |file: &NamedTempFile| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        Outcome { code: None, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub(crate) fn until(self, text: &str) -> Self {
        self.until_times(1, text)
    }

    /// Until it has said the text this many times in all.
    #[track_caller]
    pub(crate) fn until_times(mut self, times: usize, text: &str) -> Self {
        eventually(&format!("it says {text:?} {times} times"), || {
            self.has_ended() || self.so_far().all().matches(text).count() >= times
        });
        assert!(
            self.so_far().all().matches(text).count() >= times,
            "expected {text:?} {times} times in:\n{}",
            self.so_far().all()
        );
        self
    }

    /// Stops it as Ctrl-C does.
    pub(crate) fn interrupt(self) -> Outcome {
        self.signal(Signal::INT);
        self.finish()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + Duration::from_secs(180);
        while !self.has_ended() {
            assert!(Instant::now() < deadline, "it hangs:\n{}", self.so_far().all());
            std::thread::sleep(Duration::from_millis(5));
        }
        let code = self.child.wait().unwrap().code();
        Outcome { code, ..self.so_far() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() && self.child.try_wait().is_ok_and(|status| status.is_none()) {
            eprintln!("a process was still running, and had said:\n{}", self.so_far().all());
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[derive(Clone)]
pub(crate) struct Outcome {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    pub(crate) fn of(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    pub(crate) fn all(&self) -> String {
        format!("{}{}", self.stderr, self.stdout)
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}", self.all());
        self
    }

    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.all().contains(text), "expected {text:?} in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub(crate) fn omits(self, text: &str) -> Self {
        assert!(!self.all().contains(text), "did not expect {text:?} in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub(crate) fn says_in_order(self, texts: &[&str]) -> Self {
        let all = self.all();
        let mut rest = all.as_str();
        for text in texts {
            rest = rest.split_once(text).unwrap_or_else(|| panic!("expected {text:?} next in:\n{all}")).1;
        }
        self
    }

    /// Those that a render with `--json` has printed.
    pub(crate) fn objects(&self) -> Vec<Value> {
        self.values()
            .into_iter()
            .filter(|event| event["event"] == "object")
            .map(|event| event["object"].clone())
            .collect()
    }

    /// The JSON values on standard output.
    pub(crate) fn values(&self) -> Vec<Value> {
        serde_json::Deserializer::from_str(&self.stdout).into_iter().map(Result::unwrap).collect()
    }
}

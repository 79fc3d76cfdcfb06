use std::process::Command;

use berth_manifest::Diagnostic;
use berth_sandbox::{Sandbox, Settings, State};
use serde_json::json;

use crate::args::{self, SandboxSettings};
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) const CAVEAT: &str = "containers do not run in the sandbox: pods are reported ready, and Jobs finished";

pub(super) async fn run(command: args::Sandbox, printer: &Printer) -> Result<Exit, Failure> {
    let sandbox = Sandbox::locate()?;
    match command {
        args::Sandbox::Up(settings) => {
            let is_plain = !settings.audit && !settings.api_only;
            if !is_plain && sandbox.state() == State::Running && sandbox.settings() != Settings::from(&settings) {
                let problem = Diagnostic::new("the sandbox is already running with other settings");
                return Err(Failure::input(
                    problem.hint("`berth sandbox down` stops it, and deletes everything in it"),
                ));
            }
            report(&start(&settings, printer).await?, printer);
            printer.note(CAVEAT);
        }
        args::Sandbox::Down => {
            sandbox.down()?;
            report(&sandbox, printer);
        }
        args::Sandbox::Status => {
            report(&sandbox, printer);
            if sandbox.state() != State::Running {
                return Ok(Exit::Failed);
            }
        }
        args::Sandbox::Kubeconfig { .. } if sandbox.state() != State::Running => {
            let problem = Diagnostic::new("the sandbox is not running").hint("start it with `berth sandbox up`");
            return Err(Failure { exit: Exit::Failed, problems: problem.into() });
        }
        args::Sandbox::Kubeconfig { path: true } => {
            let path = sandbox.kubeconfig();
            printer.result(
                &json!({"event": "kubeconfig", "path": path.to_string_lossy()}),
                &format!("{}\n", path.display()),
            );
        }
        args::Sandbox::Kubeconfig { path: false } => {
            let kubeconfig = sandbox.read_kubeconfig()?;
            printer.result(&json!({"event": "kubeconfig", "text": kubeconfig}), &kubeconfig);
        }
        args::Sandbox::Supervise(settings) => {
            return Err(sandbox.supervise(&Settings::from(&settings)).await.into());
        }
    }
    Ok(Exit::Done)
}

/// Makes sure that the sandbox runs.
pub(super) async fn start(settings: &SandboxSettings, printer: &Printer) -> Result<Sandbox, Failure> {
    let sandbox = Sandbox::locate()?;
    if sandbox.state() != State::Running {
        let program =
            std::env::current_exe().map_err(|error| Failure::runtime(format!("cannot find this program: {error}")))?;
        let mut supervisor = Command::new(program);
        supervisor.args(["sandbox", "supervise"]);
        supervisor.args(settings.audit.then_some("--audit")).args(settings.api_only.then_some("--api-only"));
        printer.note("starting the sandbox; `berth sandbox down` stops it");
        sandbox.up(supervisor, |package, received| printer.download(package.file, received, package.bytes)).await?;
    }
    Ok(sandbox)
}

fn report(sandbox: &Sandbox, printer: &Printer) {
    let kubeconfig = sandbox.kubeconfig().display().to_string();
    let (state, text) = match sandbox.state() {
        State::Running => ("running", format!("The sandbox is running. Its kubeconfig is {kubeconfig}\n")),
        State::Stopped => {
            ("stopped", "The sandbox is stopped. `berth sandbox up` starts it with its data.\n".to_owned())
        }
        State::Absent => ("absent", "There is no sandbox now.\n".to_owned()),
    };
    let kubeconfig = (state == "running").then_some(kubeconfig);
    printer.result(&json!({"event": "sandbox", "state": state, "kubeconfig": kubeconfig}), &text);
}

impl From<&SandboxSettings> for Settings {
    fn from(flags: &SandboxSettings) -> Self {
        Self { audit: flags.audit, api_only: flags.api_only }
    }
}

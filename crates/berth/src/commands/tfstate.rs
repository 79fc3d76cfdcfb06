use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use berth_cluster::ConnectOptions;
use berth_engine::Event;
use berth_manifest::Diagnostic;
use berth_state::LockOptions;
use berth_tfstate::{Backend, State, Suffix, Workspace};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::signal::unix::SignalKind;

use super::signals::listen;
use crate::args::{Place, Tfstate};
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) async fn run(command: Tfstate, printer: &Printer) -> Result<Exit, Failure> {
    let on_wait = |message: &str| printer.note(message);
    match command {
        Tfstate::List(place) => printer.workspaces(&open(place, printer).await?.suffix().workspaces().await?),
        Tfstate::Pull { output, place } => {
            let state = open(place, printer).await?.pull().await?;
            printer.deliver(&String::from_utf8_lossy(&state), output.as_deref())?;
        }
        Tfstate::Outputs { reveal, place } => {
            let state = State::parse(&open(place, printer).await?.pull().await?, "the stored state")?;
            printer.outputs(state.into_outputs()?, reveal);
        }
        Tfstate::Push { file, force, locking, place } => {
            let file = super::read(&file)?;
            let (State { serial, lineage, .. }, workspace) =
                (State::parse(file.text().as_bytes(), file.name())?, open(place, printer).await?);
            workspace.push(file.text().as_bytes(), force, locking.options(), on_wait).await?;
            let event = json!({"event": "pushed", "serial": serial, "lineage": lineage});
            printer.result(&event, &format!("Stored serial {serial} as {workspace}\n"));
        }
        Tfstate::Delete { force, locking, place } => {
            let workspace = open(place, printer).await?;
            workspace.delete(force, locking.options(), on_wait).await?;
            printer.result(&json!({"event": "removed"}), &format!("Deleted {workspace}\n"));
        }
        Tfstate::Unlock { id, place } => {
            printer.unlocked(&open(place, printer).await?.unlock(&id, on_wait).await?);
        }
        Tfstate::Exec { command, locking, place } => {
            return exec(open(place, printer).await?, locking.options(), &command, printer).await;
        }
    }
    Ok(Exit::Done)
}

async fn open(place: Place, printer: &Printer) -> Result<Workspace, Failure> {
    let [namespace, workspace] = place.names();
    // Variables that are meant for another cluster must not lead away from the sandbox.
    let uses_sandbox = place.connection.sandbox;
    let options = if uses_sandbox { ConnectOptions::default() } else { place.connection.into() };
    let cluster = super::connect_to(uses_sandbox, options, printer).await?;
    Ok(Suffix::new(cluster, &namespace, &place.secret_suffix, place.label.into_iter().collect())?
        .workspace(&workspace)?)
}

/// Serves the state until the command has ended, however Berth is asked to stop: the command may have a last write.
async fn exec(
    workspace: Workspace,
    options: LockOptions,
    command: &[OsString],
    printer: &Printer,
) -> Result<Exit, Failure> {
    let Some((program, arguments)) = command.split_first() else { return Ok(Exit::Done) };
    let log = printer.clone();
    let backend = Backend::start(workspace, options, move |message| log.note(message)).await?;
    // The terminal sends Ctrl-C to the command too, and Terraform would take a second one as an order to drop its state.
    let (_interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let cannot_run = |error| Failure::input(Diagnostic::new(format!("cannot run `{}`: {error}", program.display())));
    let mut child = tokio::process::Command::new(program);
    // To the command, this state is the http backend's only workspace.
    let mut child =
        child.args(arguments).envs(backend.environment()).env_remove("TF_WORKSPACE").spawn().map_err(cannot_run)?;
    let status = loop {
        tokio::select! {
            status = child.wait() => break status.map_err(cannot_run)?,
            _ = terminate.recv() => {
                // If this fails, it has just ended.
                _ = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).map(|id| kill_process(id, Signal::TERM));
            }
        }
    };
    if !backend.stop().await? {
        let problem = Diagnostic::new("the command has not asked for the state");
        printer.event(&Event::Warning(&problem.hint("its configuration needs `terraform { backend \"http\" {} }`")));
    }
    Ok(Exit::Of(
        status.code().or(status.signal().map(|signal| 128 + signal)).and_then(|code| code.try_into().ok()).unwrap_or(1),
    ))
}

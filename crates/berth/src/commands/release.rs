//! The commands that work on releases in a cluster.

use std::collections::BTreeMap;
use std::time::Instant;

use berth_engine::{Engine, Options};
use berth_manifest::Diagnostic;
use berth_state::{LockOptions, Outcome, ReleaseId, Store};
use itertools::Itertools;
use tokio::signal::unix::{SignalKind, signal};

use super::confirm::Consent;
use super::{connect, read};
use crate::args;
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) async fn deploy(args: args::Deploy, printer: &Printer) -> Result<(), Failure> {
    let started = Instant::now();
    let consent = Consent::new(args.running.yes, args.input.paths.iter().any(|path| path == berth_project::STDIN))?;
    let objects = read(args.input);
    if args.release.connection.sandbox {
        printer.note(super::sandbox::CAVEAT);
    }
    let options = with_running(planning_options(&args.planning), &args.running);
    let engine = engine(args.release, options, printer).await?;
    let summary = engine.deploy(objects, async |plan| consent.to(plan, printer).await).await?;
    printer.summary(&summary, started.elapsed());
    Ok(())
}

pub(super) async fn plan(args: args::Plan, printer: &Printer) -> Result<Exit, Failure> {
    let objects = read(args.input);
    let plan = engine(args.release, planning_options(&args.planning), printer).await?.plan(objects).await?;
    printer.plan(&plan);
    Ok(if args.exit_code && plan.counts.writes() > 0 { Exit::HasChanges } else { Exit::Done })
}

pub(super) async fn delete(args: args::Delete, printer: &Printer) -> Result<(), Failure> {
    let started = Instant::now();
    let consent = Consent::new(args.running.yes, false)?;
    let options = with_running(Options { delete_data: args.delete_data, ..Options::default() }, &args.running);
    let summary =
        engine(args.release, options, printer).await?.delete(async |plan| consent.to(plan, printer).await).await?;
    printer.summary(&summary, started.elapsed());
    Ok(())
}

pub(super) async fn status(release: args::Release, printer: &Printer) -> Result<(), Failure> {
    printer.status(&engine(release, Options::default(), printer).await?.status().await?);
    Ok(())
}

pub(super) async fn list(args: args::List, printer: &Printer) -> Result<(), Failure> {
    let cluster = connect(args.connection, printer).await?;
    let namespace =
        if args.all_namespaces { "" } else { args.namespace.as_deref().unwrap_or(cluster.default_namespace()) };
    let (mut heads, unreadable): (Vec<_>, Vec<_>) =
        Store::heads(&cluster, namespace).await?.into_iter().partition_result();
    heads.retain(|head| args.deleted || head.latest.outcome != Outcome::Deleted);
    heads.sort_by(|one, other| one.release.cmp(&other.release));
    printer.releases(&heads);
    let problems = unreadable.iter().map(|error| Diagnostic::new(error.to_string())).collect_vec();
    if problems.is_empty() { Ok(()) } else { Err(Failure { exit: Exit::Failed, problems }) }
}

fn planning_options(flags: &args::Planning) -> Options {
    let args::Planning { adopt, create_namespace, delete_data, no_preflight } = *flags;
    Options { adopt, create_namespace, delete_data, preflight: !no_preflight, ..Options::default() }
}

fn with_running(options: Options, flags: &args::Running) -> Options {
    let duration = flags.lease_seconds.map_or(options.lock.duration, std::time::Duration::from_secs);
    let lock = LockOptions { timeout: flags.lock_timeout, duration };
    Options { wait: !flags.no_wait, timeout: flags.timeout, lock, ..options }
}

async fn engine(release: args::Release, options: Options, printer: &Printer) -> Result<Engine, Failure> {
    let name = release.name.ok_or_else(|| {
        Failure::input(Diagnostic::new("the release has no name").hint("pass --name, or set BERTH_NAME"))
    })?;
    let cluster = connect(release.connection, printer).await?;
    let id = ReleaseId::new(release.namespace.as_deref().unwrap_or(cluster.default_namespace()), &name)?;
    let store = Store::new(cluster, id, None, BTreeMap::new());
    let listener = printer.clone();
    Ok(Engine::new(store, options, move |event| listener.event(&event), interruption()?))
}

/// Resolves at the first Ctrl-C or SIGTERM, so that the run can stop cleanly. A second one ends the process.
fn interruption() -> Result<impl Future<Output = ()> + use<>, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::runtime(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let mut first = Some(sender);
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.take().is_none() {
                std::process::exit(Exit::Failed as i32);
            }
        }
    });
    Ok(async { _ = receiver.await })
}

//! The commands that work on releases in a cluster.

use std::time::Instant;

use berth_engine::{Engine, Options};
use berth_manifest::Diagnostic;
use berth_project::Project;
use berth_state::{LockOptions, Operation, Outcome, ReleaseId, Store};
use itertools::Itertools;

use super::confirm::Consent;
use super::signals::interruption;
use super::{connect, project};
use crate::args;
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) async fn deploy(args: args::Deploy, printer: &Printer) -> Result<(), Failure> {
    let started = Instant::now();
    let selection = &args.input.selection;
    let reads_stdin = selection
        .paths
        .iter()
        .chain(&selection.filename)
        .chain(&args.input.build_artifacts)
        .chain(&selection.values)
        .any(|path| path == berth_project::STDIN);
    let project = project::for_deploy(args.input, &args.planning, &args.release)?;
    let consent = Consent::new(args.running.yes, reads_stdin)?;
    if args.release.connection.sandbox {
        printer.note(super::sandbox::CAVEAT);
    }
    let options = with_running(planning_options(&args.planning), &args.running, &project);
    let engine = engine(args.release, &project, options, printer).await?;
    let summary = engine.run(&project, Operation::Deploy, async |plan| consent.to(plan, printer).await).await?;
    printer.summary(&summary, started.elapsed());
    Ok(())
}

pub(super) async fn plan(args: args::Plan, printer: &Printer) -> Result<Exit, Failure> {
    let project = project::for_deploy(args.input, &args.planning, &args.release)?;
    let plan = engine(args.release, &project, planning_options(&args.planning), printer)
        .await?
        .plan(&project, Operation::Deploy)
        .await?;
    printer.plan(&plan);
    Ok(if args.exit_code && plan.counts.writes() > 0 { Exit::HasChanges } else { Exit::Done })
}

pub(super) async fn delete(args: args::Delete, printer: &Printer) -> Result<(), Failure> {
    let started = Instant::now();
    let project = project::select(args.selection, &args.release)?;
    let consent = Consent::new(args.running.yes || args.dry_run, false)?;
    let options =
        with_running(Options { delete_data: args.delete_data, ..Options::default() }, &args.running, &project);
    let engine = engine(args.release, &project, options, printer).await?;
    if args.dry_run {
        printer.plan(&engine.plan(&project, Operation::Delete).await?);
    } else {
        let summary = engine.run(&project, Operation::Delete, async |plan| consent.to(plan, printer).await).await?;
        printer.summary(&summary, started.elapsed());
    }
    Ok(())
}

pub(super) async fn status(args: args::Status, printer: &Printer) -> Result<(), Failure> {
    let project = project::select(args.selection, &args.release)?;
    printer.status(&engine(args.release, &project, Options::default(), printer).await?.status(&project).await?);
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
    let args::Planning { adopt, create_namespace, delete_data, no_preflight, .. } = *flags;
    Options { adopt, create_namespace, delete_data, preflight: !no_preflight, ..Options::default() }
}

fn with_running(options: Options, flags: &args::Running, project: &Project) -> Options {
    let duration = flags.lease_seconds.map_or(options.lock.duration, std::time::Duration::from_secs);
    Options {
        wait: !flags.no_wait,
        hooks: !flags.no_hooks,
        timeout: flags.timeout.or(project.timeout).unwrap_or(options.timeout),
        tolerates_failures: project.tolerates_failures,
        lock: LockOptions { timeout: flags.lock_timeout, duration },
        ..options
    }
}

pub(super) async fn engine(
    release: args::Release,
    project: &Project,
    options: Options,
    printer: &Printer,
) -> Result<Engine, Failure> {
    let args::Release { name, mut connection, state_namespace, .. } = release;
    let name = name.or(project.name.clone()).ok_or_else(|| {
        Failure::input(
            Diagnostic::new("the release has no name")
                .hint("pass --name, set BERTH_NAME, or give `name` in berth.yaml"),
        )
    })?;
    if !connection.sandbox {
        connection.context = connection.context.or(project.context.clone());
    }
    let cluster = connect(connection, printer).await?;
    let id = ReleaseId::new(project.namespace.as_deref().unwrap_or(cluster.default_namespace()), &name)?;
    let store =
        Store::new(cluster, id, state_namespace.or(project.state.namespace.clone()), project.state.labels.clone());
    let listener = printer.clone();
    Ok(Engine::new(store, options, project.redactor.clone(), move |event| listener.event(&event), interruption()?))
}

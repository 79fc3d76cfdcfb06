//! The commands that work on releases in a cluster.

use std::path::Path;
use std::time::Instant;

use berth_dev::{Attachment, Extras};
use berth_engine::{Engine, Goal, Options, Plan, SavedPlan};
use berth_manifest::Diagnostic;
use berth_project::Project;
use berth_state::{Outcome, ReleaseId, Store};
use itertools::Itertools;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::confirm::Consent;
use super::signals::interruption;
use super::{connect, dev, project};
use crate::args;
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) async fn deploy(mut args: args::Deploy, printer: &Printer) -> Result<(), Failure> {
    let started = Instant::now();
    let selection = &args.input.selection;
    let reads_stdin = selection
        .paths
        .iter()
        .chain(&selection.filename)
        .chain(&args.input.build_artifacts)
        .chain(&selection.values)
        .any(|path| path == berth_project::STDIN);
    let saved = args.plan.map(|file| open_plan(&file, &mut args.release)).transpose()?;
    let (project, options) = match &saved {
        Some(saved) => {
            let mut project = Project::from(saved.project.clone());
            project.namespace = args.release.namespace.clone();
            (project, saved.options())
        }
        None => (project::for_deploy(args.input, &args.planning, &args.release)?, planning_options(&args.planning)),
    };
    let consent = Consent::new(args.running.yes || saved.is_some(), reads_stdin)?;
    if args.release.connection.sandbox {
        printer.note(super::sandbox::CAVEAT);
    }
    let options = Options {
        rolls_back_on_failure: args.rollback_on_failure,
        ..with_waiting(options, &args.running.waiting, &project)
    };
    let (engine, goal) =
        (engine(args.release, &project, options, printer).await?, saved.as_ref().map_or(Goal::Deploy, Goal::Saved));
    let reporter = dev::reporter(&engine, printer);
    let extras = Extras { tail: args.tail, since: Some(Timestamp::now()), forwarding: args.ports.forwarding(&[]) };
    let stays = extras.tail || !extras.forwarding.is_empty();
    let mut attachment = Mutex::new(Attachment::new(&engine, extras, reporter.clone()));
    if stays {
        attachment.get_mut().configure(&project).await?;
    }
    if args.load_images {
        berth_dev::load_given_images(engine.store().cluster(), &project, &reporter).await?;
    }
    let confirm = async |plan: &Plan| {
        let is_confirmed = consent.to(plan, printer).await;
        if stays && is_confirmed {
            attachment.lock().await.start(plan);
        }
        is_confirmed
    };
    printer.summary(&engine.run(&project, goal, confirm).await?, started.elapsed());
    if stays {
        attachment.get_mut().forward_services().await?;
        engine.interrupted().await;
    }
    Ok(())
}

/// Fills in the release from the plan. Flags may only repeat it.
fn open_plan(file: &Path, release: &mut args::Release) -> Result<SavedPlan, Failure> {
    let saved = SavedPlan::read(&*super::read(file)?).map_err(Failure::input)?;
    for (what, given, planned) in [
        ("name", &mut release.name, saved.release.name()),
        ("namespace", &mut release.namespace, saved.release.namespace()),
        ("state namespace", &mut release.state_namespace, &saved.state_namespace),
    ] {
        if let Some(other) = given.replace(planned.to_owned()).filter(|given| given != planned) {
            return Err(Failure::input(Diagnostic::new(format!("the plan has the {what} {planned}, not {other}"))));
        }
    }
    Ok(saved)
}

pub(super) async fn plan(args: args::Plan, printer: &Printer) -> Result<Exit, Failure> {
    if args.output.as_ref().is_some_and(|file| file == berth_project::STDIN) {
        return Err(Failure::input(Diagnostic::new("--output needs a file: standard output gets the plan to review")));
    }
    let project = project::for_deploy(args.input, &args.planning, &args.release)?;
    let engine = engine(args.release, &project, planning_options(&args.planning), printer).await?;
    let exit = |has_changes| if args.exit_code && has_changes { Exit::HasChanges } else { Exit::Done };
    if let Some(format) = args.graph {
        let diagram = engine.diagram(&project).await?;
        printer.diagram(&diagram, format);
        return Ok(exit(diagram.has_changes));
    }
    let plan = match &args.output {
        None => engine.plan(&project, Goal::Deploy).await?,
        Some(file) => {
            let (plan, saved) = engine.plan_to_save(&project).await?;
            let text = serde_json::to_string(&saved)
                .map_err(|error| Failure::runtime(format!("cannot save the plan: {error}")))?;
            printer.deliver(&text, Some(file)).map(|()| plan)?
        }
    };
    match args.format {
        args::PlanFormat::Text => printer.plan(&plan),
        args::PlanFormat::Markdown => printer.markdown(&plan),
    }
    Ok(exit(plan.counts.writes() > 0))
}

pub(super) async fn rollback(args: args::Rollback, printer: &Printer) -> Result<(), Failure> {
    let project = project::for_rollback(args.selection, &args.planning, &args.release)?;
    let consent = (!args.dry_run).then(|| Consent::new(args.running.yes, false)).transpose()?;
    let options = with_waiting(planning_options(&args.planning), &args.running.waiting, &project);
    let engine = engine(args.release, &project, options, printer).await?;
    run_or_show(&engine, &project, Goal::Rollback(args.revision), consent, printer).await
}

pub(super) async fn delete(args: args::Delete, printer: &Printer) -> Result<(), Failure> {
    let project = project::select(args.selection, &args.release)?;
    let consent = (!args.dry_run).then(|| Consent::new(args.running.yes, false)).transpose()?;
    let options =
        with_waiting(Options { delete_data: args.delete_data, ..Options::default() }, &args.running.waiting, &project);
    run_or_show(&engine(args.release, &project, options, printer).await?, &project, Goal::Delete, consent, printer)
        .await
}

/// Without consent to ask for, it only shows the plan.
async fn run_or_show(
    engine: &Engine,
    project: &Project,
    goal: Goal<'_>,
    consent: Option<Consent>,
    printer: &Printer,
) -> Result<(), Failure> {
    let started = Instant::now();
    match consent {
        None => printer.plan(&engine.plan(project, goal).await?),
        Some(consent) => {
            let summary = engine.run(project, goal, async |plan| consent.to(plan, printer).await).await?;
            printer.summary(&summary, started.elapsed());
        }
    }
    Ok(())
}

pub(super) async fn history(args: args::History, printer: &Printer) -> Result<(), Failure> {
    let project = project::select(args.selection, &args.release)?;
    printer.history(&engine(args.release, &project, Options::default(), printer).await?.history().await?, args.changes);
    Ok(())
}

pub(super) async fn unlock(args: args::Unlock, printer: &Printer) -> Result<(), Failure> {
    let project = project::select(args.selection, &args.release)?;
    printer.unlocked(&engine(args.release, &project, Options::default(), printer).await?.unlock(&args.id).await?);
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

pub(super) fn with_waiting(options: Options, flags: &args::Waiting, project: &Project) -> Options {
    Options {
        wait: !flags.no_wait,
        hooks: !flags.no_hooks,
        timeout: flags.timeout.or(project.timeout).unwrap_or(options.timeout),
        tolerates_failures: project.tolerates_failures,
        lock: flags.locking.options(),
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

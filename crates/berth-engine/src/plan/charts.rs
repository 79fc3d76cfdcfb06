//! Decides which of the charts' hooks run.

use std::collections::HashSet;

use berth_manifest::{Diagnostic, Object, ObjectId};
use berth_state::{Chart, Entry, Stage};
use futures::future::try_join_all;
use itertools::Itertools;

use super::{Action, Change, Index, Plan};
use crate::app::hook::{ChartHook, POST_DELETE, PRE_DELETE};
use crate::app::{self, App, Part};
use crate::live::Live;
use crate::ownership::Owner;
use crate::{Engine, Error, helm, preflight, refusal};

/// A chart that this deploy changes.
#[derive(Debug)]
pub(crate) struct ChartRun {
    pub(crate) part: usize,
    /// What to record once its hooks have run.
    pub(crate) done: Chart,
    /// Positions among the part's hooks.
    pub(crate) before: Vec<usize>,
    pub(crate) after: Vec<usize>,
}

/// The entries of the hooks that the app has, and of those that it had and that still exist.
///
/// A hook is never pruned while its chart stays: one that only an install renders may have made the app's password.
pub(super) fn hook_entries(app: &App, index: &Index, live: &Live) -> Vec<Entry> {
    let mut entries = Index::new();
    let is_left_over = |entry: &&Entry| entry.is_hook && app.has_chart_of(entry) && live.get(&entry.id).is_some();
    entries.extend(
        index.values().filter(is_left_over).map(|entry| (entry.id.clone(), Entry { body: None, ..entry.clone() })),
    );
    for (part, hook) in app.parts.iter().flat_map(|part| part.hooks.iter().map(move |hook| (part, hook))) {
        let (id, recorded) = (hook.desired.id(), index.get(hook.desired.id()));
        let entry = entries.entry(id.clone()).or_insert_with(|| Entry {
            uid: recorded.and_then(|recorded| recorded.uid.clone()),
            derived: recorded.is_some_and(|recorded| recorded.derived),
            is_hook: true,
            ..Entry::new(id.clone(), hook.desired.object.version(), crate::graph::lowest_rank(id))
        });
        (entry.module, entry.chart) = (part.module.clone(), part.chart.clone());
        if hook.runs_in(PRE_DELETE) || hook.runs_in(POST_DELETE) {
            entry.body = Some(hook.desired.body().clone());
        }
    }
    entries.into_values().filter(|entry| app.position(&entry.id).is_none()).collect()
}

/// Fills in the plan's charts and hooks. Everything else in it must be settled.
pub(super) async fn plan(
    engine: &Engine,
    app: &App,
    recorded: &[Chart],
    index: &Index,
    plan: &mut Plan,
) -> Result<(), Error> {
    // One that leaves stays installed until it has been pruned, which may never happen.
    plan.charts = recorded.iter().filter(|chart| !app.has_chart(&chart.id)).cloned().collect();
    plan.record_is_stale |= plan.charts.iter().any(|chart| app.has_module(&chart.module));
    for (position, part) in app.parts.iter().enumerate() {
        let Some(id) = &part.chart else { continue };
        let known = recorded.iter().find(|chart| chart.id == *id);
        // Any other hook cannot run again, so a change to it, such as a new random password, is none to the chart.
        let on_upgrade = part.hooks.iter().filter(|hook| hook.runs_in("pre-upgrade") || hook.runs_in("post-upgrade"));
        let digest = app::digest(&on_upgrade.map(|hook| hook.desired.body().clone()).collect());
        let done = Chart { id: id.clone(), module: part.module.clone(), stage: Stage::Installed, hooks: Some(digest) };
        if known.is_some_and(|known| known.hooks == done.hooks) && !changes_objects(app, plan, position) {
            plan.charts.push(done);
            continue;
        }
        let stage = match known {
            Some(known) => known.stage,
            None if helm::has_release(&engine.cluster, id).await? => Stage::Installed,
            None => Stage::New,
        };
        let (before, after): (&[_], &[_]) = match stage {
            Stage::New => (&["pre-install"], &["post-install"]),
            // What only an install does has been done, and must not be done again under objects that use it.
            Stage::Prepared => (&["pre-install", "pre-upgrade"], &["post-install"]),
            Stage::Installed if app.restores.is_some() => (&["pre-rollback"], &["post-rollback"]),
            Stage::Installed => (&["pre-upgrade"], &["post-upgrade"]),
        };
        let [before, after] = [before, after].map(|phases| due(engine, part, phases, plan));
        plan.charts.push(Chart { stage, hooks: None, ..done.clone() });
        plan.chart_runs.push(ChartRun { part: position, done, before, after });
    }
    if engine.options.hooks {
        plan_farewells(engine, app, index, plan).await?;
    }
    Ok(())
}

fn changes_objects(app: &App, plan: &Plan, part: usize) -> bool {
    let pruned = plan.deletions().filter_map(|removal| removal.entry.as_ref());
    app.objects.iter().zip(&plan.steps).any(|(desired, step)| desired.part == part && step.writes())
        || pruned.into_iter().any(|entry| entry.chart == app.parts[part].chart)
}

/// The hooks that are in all of `phases`.
fn due(engine: &Engine, part: &Part, phases: &[&str], plan: &mut Plan) -> Vec<usize> {
    let due = part
        .hooks
        .iter()
        .positions(|hook| engine.options.hooks && phases.iter().all(|phase| hook.runs_in(phase)))
        .collect_vec();
    plan.hooks.extend(due.iter().map(|position| announce(&part.hooks[*position], phases[0])));
    due
}

fn announce(hook: &ChartHook, phase: &str) -> Change {
    Change::new(hook.desired.id(), Action::Run).because(format!("{phase} hook"))
}

/// The delete hooks of the charts that go. One whose objects live on under another source is not being deleted.
async fn plan_farewells(engine: &Engine, app: &App, index: &Index, plan: &mut Plan) -> Result<(), Error> {
    let leaving = index.values().filter(|entry| entry.body.is_some() && app.covers(entry) && !app.has_chart_of(entry));
    let lives_on = |chart: &Option<ObjectId>| {
        index.values().any(|entry| entry.chart == *chart && app.position(&entry.id).is_some())
    };
    let entries = leaving.filter(|entry| !lives_on(&entry.chart)).cloned().collect_vec();
    let objects: Vec<_> = entries
        .iter()
        .filter_map(|entry| entry.body.clone())
        .map(|body| Object::new(body, None))
        .try_collect()
        .map_err(Error::Failed)?;
    plan.farewells = app::resolve_hooks(&engine.cluster, objects).await?;
    for phase in [PRE_DELETE, POST_DELETE] {
        plan.hooks.extend(plan.farewells.iter().filter(|hook| hook.runs_in(phase)).map(|hook| announce(hook, phase)));
    }
    plan.farewell_entries = entries;
    Ok(())
}

/// Why the hooks that are due could not be created.
pub(super) async fn check(
    engine: &Engine,
    app: &App,
    plan: &Plan,
    index: &Index,
    absent_namespaces: &HashSet<String>,
) -> Result<Vec<Diagnostic>, Error> {
    let due = plan.due_hooks(app).into_iter().map(|(desired, _)| desired);
    let due = due.unique_by(|desired| std::ptr::from_ref(*desired)).filter(|desired| desired.is_served).collect_vec();
    let mut live = Live::default();
    live.observe(&engine.cluster, None, due.iter().map(|desired| (desired.id(), desired.object.version()))).await?;
    let check = async |desired: &app::Desired| {
        let id = desired.id();
        let owner = live.get(id).and_then(|live| Owner::barring_write(&live.metadata, &plan.release, index.get(id)));
        if let Some(owner) = owner.filter(|owner| !engine.options.adopts(owner)) {
            return Ok(owner.refusal(&desired.object).into());
        }
        let namespace = if absent_namespaces.contains(&id.namespace) { "default" } else { &id.namespace };
        let checked = if engine.options.preflight {
            super::probe::check_fields(&engine.cluster, desired, namespace).await.map(drop)
        } else {
            Ok(())
        };
        match checked {
            Err(berth_cluster::Error::Status(status)) => Ok(refusal::explain(desired, &status, &engine.redactor)),
            other => other.map(|()| Vec::new()),
        }
    };
    let mut problems = try_join_all(due.into_iter().map(check)).await?.concat();
    if engine.options.preflight {
        problems.extend(preflight::hooks::check_order(app, plan, &live));
    }
    Ok(problems)
}

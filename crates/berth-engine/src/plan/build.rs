//! Puts a plan together.

use berth_manifest::{ObjectId, kinds};
use berth_project::Project;
use berth_state::{Chart, Entry, Operation, Outcome, ReleaseId};
use futures::future::try_join_all;
use futures::{TryFutureExt, try_join};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::autoscale::Autoscaled;
use super::compare::{Comparison, Standing, look_at_namespace};
use super::{Index, Plan, Survey, borrowed, charts, dry_run, removal, takeover};
use crate::app::{App, Desired};
use crate::lists::Lists;
use crate::live::Live;
use crate::preflight::{Asked, Preflight};
use crate::references::{self, Manner, Sights};
use crate::{Engine, Error, Event};

pub(crate) async fn build(
    engine: &Engine,
    project: &Project,
    app: &mut App,
    operation: Operation,
    survey: Survey,
    lists: &Lists,
) -> Result<Plan, Error> {
    let (cluster, release) = (&engine.cluster, engine.store.release());
    let (Survey { stored, mut index }, mut live) = (survey, Live::default());
    let own = stored.as_ref().map(|_| lists);
    let (sights, manner) = (Sights::default(), Manner::List(own));
    let read_in_full = sights.expect(app);
    let is_read = |id: &ObjectId| read_in_full.contains(&(id.group_kind(), &id.namespace));
    let are_read = app.objects.iter().map(|desired| is_read(desired.id())).collect_vec();
    let unwanted = index.values().filter(|entry| !app.wants(&entry.id) && app.covers(entry));
    let (later, sought): (Vec<_>, Vec<_>) =
        (app.objects.iter().map(|desired| (desired.id(), desired.object.version())))
            .chain(unwanted.clone().map(|entry| (&entry.id, entry.version.as_str())))
            .partition(|(id, _)| own.is_some() && is_read(id));
    // A first deploy is sure to need it.
    let is_first = stored.is_none() && operation == Operation::Deploy;
    let home = is_first
        .then(|| ObjectId::new(kinds::NAMESPACE, "", engine.store.namespace()))
        .filter(|id| app.position(id).is_none());
    let deleted = (operation == Operation::Delete && stored.is_some()).then(|| unwanted.collect_vec());
    let (asked, (), autoscaled, _, home) = try_join!(
        Asked::about_deleting(engine, deleted),
        live.observe(cluster, own, sought.into_iter()).err_into(),
        Autoscaled::find(lists, app).err_into(),
        sights.catch_up(cluster, app, manner),
        try_join_all(home.map(|id| look_at_namespace(cluster, id))),
    )?;
    live.extend(sights.listed.take());
    live.observe(cluster, own, later.into_iter()).await?;
    let is_labelled = |desired: &Desired| {
        live.get(desired.id()).is_some_and(|live| ReleaseId::owning(&live.metadata).as_ref() == Some(release))
    };
    if stored.is_none() && app.objects.iter().any(is_labelled) {
        engine.check_not_recorded_elsewhere().await?;
    }
    let recorded_charts = stored.as_ref().map(|stored| stored.head.charts.clone()).unwrap_or_default();
    if engine.options.adopt {
        takeover::add_helm_releases(engine, app, &recorded_charts, &mut live, &mut index).await?;
    }
    let (unwanted, carried): (Vec<_>, Vec<_>) =
        index.values().filter(|entry| !app.wants(&entry.id)).partition(|entry| app.covers(entry));
    let is_removed = |entry: &&Entry| entry.images.is_none() && !(entry.is_hook && app.has_chart_of(entry));
    let removed = unwanted.into_iter().filter(is_removed).collect_vec();

    let standing = Standing::new(&live, &index, autoscaled.settle(release, app, &index));
    let problems = references::settle(engine, app, &sights, &standing, manner).await?;
    crate::discard(sights);
    let app = &*app;
    let last_outcome = stored.as_ref().map(|stored| stored.head.latest.outcome);
    let remembered = stored.as_ref().map(|stored| stored.head.params.clone()).unwrap_or_default();
    let mut plan = Plan {
        operation,
        restores: app.restores,
        live: Live::default(),
        release: release.clone(),
        cluster: cluster.name().to_owned(),
        counts: Default::default(),
        notes: app.params.entries.iter().filter_map(|entry| entry.news.clone()).collect(),
        params: if app.params.memory.is_empty() { remembered.clone() } else { json!(app.params.memory) },
        stored,
        new_namespaces: Vec::new(),
        steps: Vec::with_capacity(app.objects.len()),
        removals: Vec::new(),
        borrowings: borrowed::plan(engine, app, &index).await?,
        carried: carried.into_iter().cloned().collect(),
        charts: Vec::new(),
        chart_runs: Vec::new(),
        hooks: Vec::new(),
        hook_entries: charts::hook_entries(app, &index, &live),
        farewells: Vec::new(),
        farewell_entries: Vec::new(),
        terminating: Vec::new(),
        prerequisites: Vec::new(),
        // A delete always goes through the record, of which a killed one may have left parts.
        record_is_stale: operation == Operation::Delete
            || !matches!(last_outcome, Some(Outcome::Applied | Outcome::Deployed)),
    };
    let mut comparison = Comparison { engine, app, standing: &standing, problems };
    comparison.add_steps(&mut plan);
    plan.steps.iter_mut().zip(are_read).for_each(|(step, is_read)| step.entry.read = is_read);
    let absent_namespaces = comparison.check_namespaces(&mut plan, home).await?;
    let mut problems = comparison.problems;
    let start = Timestamp::now();
    let mut preflight = Preflight::new(engine, project, app, &absent_namespaces, asked);
    let questions = preflight.questions(&plan, removed.iter().any(|entry| !entry.kept || engine.options.delete_data));
    let (refusals, removals, ()) = try_join!(
        dry_run::verify(engine, app, &live, &absent_namespaces, &mut plan.steps),
        removal::plan(engine, app, &live, removed, &plan.carried),
        preflight.ask_early(questions),
    )?;
    plan.removals = removals;
    charts::plan(engine, app, &recorded_charts, &index, &mut plan).await?;
    problems.extend(refusals);
    problems.extend(charts::check(engine, app, &plan, &index, &absent_namespaces).await?);
    plan.counts = plan.count();
    problems.extend(preflight.finish(&mut plan).await?);
    // The run needs the memory that the answers to the dry runs take.
    plan.steps.iter_mut().for_each(|step| step.probe = Default::default());
    engine.emit(Event::Timed { step: "preflight", start, end: Timestamp::now() });
    if !problems.is_empty() {
        return Err(Error::Refused(problems));
    }
    plan.record_is_stale |= record_differs(&plan, &index, &recorded_charts) || plan.params != remembered;
    redact(engine, &mut plan).await?;
    Ok(Plan { live, ..plan })
}

/// Comes last, when the old values of all changed Secrets are known. Those that go may show in a diff or a hook's log.
async fn redact(engine: &Engine, plan: &mut Plan) -> Result<(), Error> {
    if plan.farewells.is_empty() && plan.steps.iter().all(|step| step.change.fields.is_empty()) {
        return Ok(());
    }
    let going = plan.removals.iter().filter(|removal| removal.change.object.is(kinds::SECRET));
    let going =
        try_join_all(going.map(|removal| engine.cluster.get::<Value>(removal.resource.of(&removal.change.object))))
            .await?;
    let hooks = plan.farewells.iter().map(|hook| &hook.desired).filter(|desired| desired.id().is(kinds::SECRET));
    going.iter().flatten().chain(hooks.map(Desired::body)).for_each(|secret| engine.redactor.learn(secret));
    plan.steps.iter_mut().flat_map(|step| &mut step.change.fields).for_each(|field| field.redact(&engine.redactor));
    Ok(())
}

/// A fingerprint or a readiness that could be recorded only saves a request, and is not worth a write.
fn record_differs(plan: &Plan, index: &Index, charts: &[Chart]) -> bool {
    let is_recorded = |entry: &Entry| {
        index.get(&entry.id).is_some_and(|old| {
            (old.sent, &old.uid, old.kept, &old.module, &old.body)
                == (entry.sent, &entry.uid, entry.kept, &entry.module, &entry.body)
        })
    };
    let charts_differ = !plan.chart_runs.is_empty() || !plan.charts.iter().all(|chart| charts.contains(chart));
    charts_differ || plan.entries().count() != index.len() || !plan.entries().all(is_recorded)
}

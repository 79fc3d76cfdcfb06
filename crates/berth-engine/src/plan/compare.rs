//! Compares the app with the cluster and the record. Most objects are settled here, from metadata alone.

use std::collections::HashSet;

use berth_cluster::{Metadata, OptionalExt, Resource};
use berth_manifest::{Diagnostic, ObjectId, ValueExt, kinds};
use berth_state::{Entry, Operation, Outcome, ReleaseId, Stored};
use futures::future::try_join_all;
use futures::{TryFutureExt, try_join};
use itertools::Itertools;
use serde_json::Value;

use super::autoscale::Autoscaled;
use super::{Action, Change, Index, Plan, Step, Terminating, borrowed, charts, dry_run, removal, takeover};
use crate::app::{self, App, Desired};
use crate::live::Live;
use crate::ownership::{self, Owner};
use crate::{Drift, Engine, Error};

/// `stored` must have been read before this is called, so that a deploy in between shows as a changed head.
pub(crate) async fn build(
    engine: &Engine,
    app: &App,
    operation: Operation,
    stored: Option<Stored>,
) -> Result<Plan, Error> {
    let (cluster, release) = (&engine.cluster, engine.store.release());
    let own = stored.as_ref().map(|_| release.selector());
    let mut live = Live::default();
    let wanted = app.objects.iter().map(|desired| (desired.id(), desired.object.version()));
    let read_index = async {
        let Some(stored) = &stored else { return Ok(Index::new()) };
        let entries = engine.store.index(stored).await?;
        Ok::<_, Error>(entries.into_iter().map(|entry| (entry.id.clone(), entry)).collect())
    };
    let (mut index, (), autoscaled) = try_join!(
        read_index,
        live.observe(cluster, own.as_ref(), wanted).err_into(),
        Autoscaled::find(cluster, app).err_into(),
    )?;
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
    let is_wanted = |id: &ObjectId| {
        app.position(id).is_some()
            || app.hooks().any(|hook| hook.id() == id)
            || app.remotes.iter().any(|remote| remote.live.id() == id)
    };
    let (unwanted, carried): (Vec<_>, Vec<_>) =
        index.values().filter(|entry| !is_wanted(&entry.id)).partition(|entry| app.covers(entry));
    live.observe(cluster, own.as_ref(), unwanted.iter().map(|entry| (&entry.id, entry.version.as_str()))).await?;
    let is_removed = |entry: &&Entry| entry.images.is_none() && !(entry.is_hook && app.has_chart_of(entry));
    let removed = unwanted.into_iter().filter(is_removed).collect_vec();

    let last_outcome = stored.as_ref().map(|stored| stored.head.latest.outcome);
    let mut plan = Plan {
        operation,
        release: release.clone(),
        cluster: cluster.name().to_owned(),
        counts: Default::default(),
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
        // A delete always goes through the record, of which a killed one may have left parts.
        record_is_stale: operation == Operation::Delete
            || !matches!(last_outcome, Some(Outcome::Applied | Outcome::Deployed)),
    };
    let autoscaled = autoscaled.settle(release, app, &index);
    let mut comparison = Comparison { engine, app, live: &live, index: &index, autoscaled, problems: Vec::new() };
    for position in 0..app.objects.len() {
        comparison.add_step(position, &mut plan);
    }
    let absent_namespaces = comparison.check_namespaces(&mut plan).await?;
    let mut problems = comparison.problems;
    let (refusals, removals) = try_join!(
        dry_run::verify(engine, app, &live, &absent_namespaces, &mut plan.steps),
        removal::plan(engine, app, &live, removed, &plan.carried),
    )?;
    plan.removals = removals;
    charts::plan(engine, app, &recorded_charts, &index, &mut plan).await?;
    problems.extend(refusals);
    problems.extend(charts::check(engine, app, &plan, &index, &absent_namespaces).await?);
    if !problems.is_empty() {
        return Err(Error::Refused(problems));
    }
    plan.record_is_stale |= record_differs(&plan, &index)
        || plan
            .charts
            .iter()
            .sorted_by_key(|chart| &chart.id)
            .ne(recorded_charts.iter().sorted_by_key(|chart| &chart.id));
    plan.counts = plan.count();
    redact(engine, &mut plan).await?;
    Ok(plan)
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
fn record_differs(plan: &Plan, index: &Index) -> bool {
    let is_recorded = |entry: &Entry| {
        index.get(&entry.id).is_some_and(|old| {
            (old.sent, &old.uid, old.kept, &old.module, &old.body)
                == (entry.sent, &entry.uid, entry.kept, &entry.module, &entry.body)
        })
    };
    plan.entries().count() != index.len() || !plan.entries().all(is_recorded)
}

struct Comparison<'a> {
    engine: &'a Engine,
    app: &'a App,
    live: &'a Live,
    index: &'a Index,
    autoscaled: Autoscaled,
    problems: Vec<Diagnostic>,
}

impl Comparison<'_> {
    /// An object that may have changed gets `Update`, which its dry run confirms or revises.
    fn add_step(&mut self, position: usize, plan: &mut Plan) {
        let desired = &self.app.objects[position];
        let (id, live) = (desired.id(), self.live.get(desired.id()));
        let recorded = self.index.get(id);
        let is_autoscaled = self.autoscaled.includes(id, live.map(|live| &live.metadata));
        let digest = if is_autoscaled {
            let mut body = desired.body().clone();
            body.remove_at("/spec", "replicas");
            app::digest(&body)
        } else {
            app::digest(desired.body())
        };
        let mut entry = Entry::new(id.clone(), desired.object.version(), self.app.graph.rank(position));
        entry.uid = recorded.and_then(|recorded| recorded.uid.clone());
        let part = &self.app.parts[desired.part];
        (entry.module, entry.chart) = (part.module.clone(), part.chart.clone());
        let was_sent = recorded.is_some_and(|recorded| recorded.sent == Some(digest));
        let change = Change::new(id, Action::Create);
        let mut step = Step {
            change,
            entry,
            digest,
            was_sent,
            live: None,
            is_autoscaled,
            is_taken_over: false,
            reads_first: false,
            undoes_edits: false,
        };

        match live {
            None if was_sent && desired.cleans_itself_up() => {
                step.change.action = Action::Unchanged;
                (step.entry.sent, step.entry.ready) = (Some(digest), true);
            }
            None if desired.cleans_itself_up() => {}
            None => step.change.drift = recorded.and_then(|recorded| recorded.sent).map(|_| Drift::Deleted),
            Some(live) if live.metadata.deletion_timestamp.is_some() => {
                step.change.reason = Some("once the one that is being deleted is gone".into());
                let (resource, uid) = (live.resource.clone(), live.metadata.uid.clone());
                plan.terminating.push(Terminating { id: id.clone(), resource, uid });
            }
            Some(live) => {
                // Nobody has seen how a Job from a deploy that did not wait has ended.
                let may_have_failed = id.is(kinds::JOB)
                    && self.app.waits_for(self.engine, desired)
                    && !recorded.is_some_and(|recorded| recorded.ready);
                self.compare_existing(desired, &live.metadata, was_sent && !may_have_failed, &mut step);
            }
        }
        plan.steps.push(step);
    }

    fn compare_existing(&mut self, desired: &Desired, live: &Metadata, was_sent: bool, step: &mut Step) {
        let recorded = self.index.get(desired.id());
        let is_same = step.entry.uid.as_ref() == Some(&live.uid);
        let fields = ownership::fingerprint(live, step.is_autoscaled);
        let is_untouched = is_same && fields.is_some() && recorded.is_some_and(|recorded| recorded.fields == fields);
        step.live = Some((live.uid.clone(), live.generation));
        step.change.action = Action::Update;
        step.is_taken_over = !is_same || recorded.is_some_and(|recorded| recorded.derived);

        match Owner::barring_write(live, self.engine.store.release(), recorded) {
            Some(owner) if self.engine.options.adopt => {
                step.change.reason = Some(format!("adopted from {owner}"));
                step.is_taken_over = true;
            }
            Some(owner) => {
                // Nothing more is asked about an object that will not be written.
                step.change.action = Action::Unchanged;
                self.problems.push(owner.refusal(&desired.object));
            }
            None if was_sent && is_untouched => {
                step.change.action = Action::Unchanged;
                (step.entry.sent, step.entry.fields) = (Some(step.digest), fields);
                step.entry.ready = recorded.is_some_and(|recorded| recorded.ready);
            }
            None if !is_untouched && recorded.is_some_and(|recorded| recorded.fields.is_some()) => {
                step.change.drift = Some(Drift::Edited { by: Vec::new() });
            }
            None => {}
        }
    }

    /// Gives the namespaces in which nothing can be created yet.
    async fn check_namespaces(&mut self, plan: &mut Plan) -> Result<HashSet<String>, Error> {
        let created =
            plan.steps.iter().filter(|step| step.change.action == Action::Create).map(|step| &step.change.object);
        let mut absent: HashSet<_> =
            created.clone().filter(|id| id.is(kinds::NAMESPACE)).map(|id| id.name.clone()).collect();
        let for_record =
            (plan.stored.is_none() && plan.operation == Operation::Deploy).then(|| self.engine.store.namespace());
        let hooks = self.app.hooks().map(Desired::id);
        let needed = created
            .chain(hooks)
            .map(|id| id.namespace.as_str())
            .chain(for_record)
            .filter(|name| !name.is_empty())
            .unique();
        let outside = needed.map(|name| ObjectId::new(kinds::NAMESPACE, "", name));
        let outside = outside.filter(|id| self.app.position(id).is_none()).collect_vec();

        let resource = Resource::built_in(kinds::NAMESPACE);
        let look = async |id| self.engine.cluster.metadata(resource.of(id)).await.if_allowed();
        for (id, found) in outside.iter().zip(try_join_all(outside.iter().map(look)).await?) {
            match found {
                Some(Some(live)) if live.deletion_timestamp.is_some() => {
                    plan.terminating.push(Terminating { id: id.clone(), resource: resource.clone(), uid: live.uid });
                }
                Some(None) => {}
                // A user who may not read namespaces has been given one that exists.
                Some(Some(_)) | None => continue,
            }
            absent.insert(id.name.clone());
            let is_charts = self.app.parts.iter().any(|part| {
                part.creates_namespace && part.chart.as_ref().is_some_and(|chart| chart.namespace == id.name)
            });
            if self.engine.options.create_namespace || is_charts {
                plan.new_namespaces.push(Change::new(id, Action::Create));
            } else {
                self.problems.push(self.missing_namespace(&id.name));
            }
        }
        Ok(absent)
    }

    fn missing_namespace(&self, name: &str) -> Diagnostic {
        let first_user = self.app.objects.iter().find(|desired| desired.id().namespace == name);
        Diagnostic::new(format!("the namespace {name} does not exist, or is being deleted"))
            .at(first_user.and_then(|desired| desired.object.name_place()))
            .hint("add a Namespace to the manifests, or pass --create-namespace")
    }
}

//! Carries out a plan: records the intent, writes along the graph, prunes, and records the result.

mod apply;
mod borrowed;
mod charts;
mod commands;
mod references;
mod remove;
mod walk;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

pub(crate) use apply::has_former_owners;
use berth_cluster::{Cluster, OptionalExt};
use berth_manifest::{Diagnostic, ObjectId, kinds};
use berth_project::Project;
use berth_state::{Chart, Counts, Entry, Intent, Inventory, Lock, Operation, Outcome, Writer};
use futures::future::try_join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::{Mutex, watch};

use crate::app::App;
use crate::wait::Waiter;
use crate::{Action, Engine, Error, Event, Plan, Summary};

/// Twice what the connection has in flight, so that it never idles and few bodies are held in memory.
pub(crate) const MAX_WRITES_UNDER_WAY: usize = 2 * berth_cluster::MAX_IN_FLIGHT;

pub(crate) async fn execute(
    engine: &Engine,
    project: &Project,
    app: &App,
    plan: &mut Plan,
    lock: &mut Option<Lock>,
) -> Result<Summary, Error> {
    let mut summary = Summary {
        release: plan.release.clone(),
        operation: plan.operation,
        restores: plan.restores,
        outcome: match plan.operation {
            Operation::Delete if plan.carried.is_empty() => Outcome::Deleted,
            Operation::Deploy | Operation::Rollback
                if engine.options.wait && !app.parts.iter().any(|part| part.skips_waiting) =>
            {
                Outcome::Deployed
            }
            _ => Outcome::Applied,
        },
        revision: plan.stored.as_ref().map(|stored| stored.head.latest.number),
        changed: plan.counts.writes() > 0 || plan.record_is_stale,
        counts: plan.counts,
        record: Vec::new(),
    };
    if !summary.changed {
        let run = Run::new(engine, project, app, plan, &engine.cluster);
        return run.bounded(run.write_all()).await.map(|()| summary);
    }
    let new_namespaces = apply::create_namespaces(engine, app, plan).await?;
    let held = match lock {
        Some(held) => held,
        None => {
            let held = lock.insert(engine.interruptible(engine.acquire_lock(engine.options.lock)).await?);
            // That run may have written objects since the plan, and left the head as it was.
            if plan.stored.as_ref().is_some_and(|stored| stored.head.latest.outcome == Outcome::Pending) {
                return Err(berth_state::Error::Changed(plan.release.clone()).into());
            }
            held
        }
    };
    let run = Run::new(engine, project, app, plan, held.cluster());
    let entries = plan.entries().cloned().chain(new_namespaces);
    run.index.replace(entries.map(|entry| (entry.id.clone(), entry)).collect());
    summary.revision = Some(run.record_around_work(held, summary.outcome).await?);
    summary.counts = run.counts.get();

    if let Some(own) = remove::own_namespace(engine, plan) {
        // It takes the record and the Lease with it, so it goes when both are done with.
        engine.release_lock(lock).await;
        let unlocked = Run::new(engine, project, app, plan, &engine.cluster);
        unlocked.bounded(unlocked.remove_all(&[own], engine.options.wait)).await?;
    } else if summary.outcome == Outcome::Deleted && plan.counts.keep > 0 {
        summary.record = engine.store.secrets().await?;
    }
    Ok(summary)
}

pub(crate) async fn await_terminating(engine: &Engine, plan: &Plan) -> Result<(), Error> {
    let waiter = Waiter::new(engine, std::iter::empty());
    let all = plan.terminating.iter().map(|object| waiter.gone(&object.resource, &object.id, &object.uid, false));
    waiter.within_timeout(try_join_all(all)).await.map(drop)
}

struct Run<'a> {
    engine: &'a Engine,
    project: &'a Project,
    app: &'a App,
    plan: &'a Plan,
    cluster: Cluster,
    waiter: Waiter<'a>,
    /// By object: whether its readiness is waited for.
    is_awaited: Vec<bool>,
    binds_late: Vec<bool>,
    /// By part: how many of those are not ready yet.
    unready: watch::Sender<Vec<usize>>,
    /// By object: the UID and generation to wait for.
    written: RefCell<Vec<Option<(String, i64)>>>,
    /// These two are what the record would say if the run ended now. The index is empty in a run that records nothing.
    index: RefCell<HashMap<ObjectId, Entry>>,
    charts: RefCell<Vec<Chart>>,
    writer: Mutex<Option<Writer>>,
    late: references::Late,
    /// The plan's, corrected for the values that came late.
    counts: Cell<Counts>,
    last_write: Cell<Timestamp>,
}

impl<'a> Run<'a> {
    fn new(engine: &'a Engine, project: &'a Project, app: &'a App, plan: &'a Plan, cluster: &Cluster) -> Self {
        let binds_late = references::binds_late(app, plan);
        let is_awaited = (0..app.objects.len())
            .map(|position| walk::is_awaited(engine, app, plan, &binds_late, position))
            .collect_vec();
        let awaited =
            app.objects.iter().zip(&is_awaited).filter(|(_, is_awaited)| **is_awaited).map(|(desired, _)| desired);
        let mut unready = vec![0; app.parts.len()];
        awaited.clone().for_each(|desired| unready[desired.part] += 1);
        let removed = plan.removals.iter().map(|removal| &removal.change.object);
        Self {
            engine,
            project,
            app,
            plan,
            // A webhook of this deploy may take as long to start as any other workload.
            cluster: cluster.with_webhook_patience(engine.options.timeout).awaiting_quota(engine.options.preflight),
            waiter: Waiter::new(engine, awaited.map(|desired| desired.id()).chain(removed)),
            unready: watch::Sender::new(unready),
            written: RefCell::new(plan.steps.iter().map(|step| step.live.clone()).collect()),
            index: RefCell::default(),
            charts: RefCell::new(plan.charts.clone()),
            writer: Mutex::default(),
            late: Default::default(),
            counts: Cell::new(plan.counts),
            last_write: Cell::default(),
            is_awaited,
            binds_late,
        }
    }

    fn inventory(&self) -> Inventory {
        Inventory {
            index: self.index.borrow().values().cloned().collect(),
            charts: self.charts.borrow().clone(),
            params: self.plan.params.clone(),
        }
    }

    /// Passwords outlive a delete for as long as anything may, since it may be what they open.
    fn forgets_params(&self, outcome: Outcome) -> bool {
        let was_deleted =
            self.plan.stored.as_ref().is_some_and(|stored| stored.head.latest.outcome == Outcome::Deleted);
        let keeps = |kinds: &[_]| {
            self.plan
                .changes()
                .any(|change| change.action == Action::Keep && kinds.contains(&change.object.group_kind()))
        };
        let has_data = keeps(&[kinds::CLAIM, kinds::VOLUME, kinds::STATEFUL_SET])
            || self.index.borrow().values().any(|entry| entry.kept);
        outcome == Outcome::Deleted && !has_data && (self.engine.options.delete_data || !was_deleted)
    }

    async fn record_around_work(&self, lock: &Lock, success: Outcome) -> Result<u64, Error> {
        let plan = self.plan;
        let changes = plan.changes().filter(|change| !matches!(change.action, Action::Unchanged | Action::Keep));
        let intent = Intent {
            operation: plan.operation,
            restores: plan.restores,
            counts: plan.counts,
            changes: Box::new(changes.map(|change| format!("{} {}", change.action, change.object))),
            modules: self.app.scope.clone(),
            parts: self.app.snapshot(plan),
        };
        let writer = Writer::begin(&self.engine.store, lock, plan.stored.as_ref(), intent, self.inventory()).await?;
        let revision = writer.revision();
        *self.writer.lock().await = Some(writer);
        self.engine.emit(Event::Started { revision, writes: plan.counts.writes() });

        self.set_phase("Pending").await;
        let shelve = async {
            if let Some(writer) = &mut *self.writer.lock().await {
                writer.shelve().await;
            }
        };
        // A quota can miss a Secret that is created at the same moment.
        let is_own_quota = |id: &ObjectId| id.is(kinds::QUOTA) && id.namespace == self.engine.store.namespace();
        let result = if plan.steps.iter().any(|step| step.writes() && is_own_quota(&step.change.object)) {
            shelve.await;
            self.bounded(self.work()).await
        } else {
            tokio::join!(shelve, self.bounded(self.work())).1
        };
        self.set_phase(if result.is_ok() { "Success" } else { "Failed" }).await;
        let outcome = match &result {
            Ok(()) => success,
            Err(Error::Interrupted) => Outcome::Interrupted,
            Err(_) => Outcome::Failed,
        };
        let Some(mut writer) = self.writer.lock().await.take() else { return result.map(|()| revision) };
        // From here on, an error means that something may have been written.
        let result = result.map_err(|error| {
            if outcome == Outcome::Failed {
                Error::Failed([error.into_diagnostics(), self.unmet_references()].concat())
            } else {
                error
            }
        });
        if let Err(Error::Failed(problems)) = &result {
            problems.iter().take(1).for_each(|problem| writer.blame(&self.engine.redactor.text(&problem.message)));
        }
        writer.recount(self.counts.get());
        let mut inventory = self.inventory();
        if self.forgets_params(outcome) {
            inventory.params.take();
        }
        let unfinished = |what: &str, error| Diagnostic::new(format!("{what}: {error}")).hint("run the command again");
        let problem = match writer.update(outcome, inventory).await {
            Err(error) => unfinished(&format!("cannot record how revision {revision} ended"), error),
            Ok(()) => match writer.tidy().await {
                Err(error) if outcome == Outcome::Deleted => unfinished("cannot delete the record", error),
                tidied => {
                    tidied.unwrap_or_else(|error| self.engine.warn_of_litter(&error.into()));
                    return result.map(|()| revision);
                }
            },
        };
        Err(Error::Unrecorded(result.err().into_iter().flat_map(Error::into_diagnostics).chain([problem]).collect()))
    }

    /// Tells Marketplace's console how the deploy is going.
    async fn set_phase(&self, phase: &str) {
        let applications = self.app.objects.iter().filter(|desired| desired.id().is(kinds::APPLICATION));
        for desired in applications.filter(|_| self.project.params.marketplace.is_some()) {
            let patch = json!({"spec": {"assemblyPhase": phase}});
            if let Err(error) = self.cluster.merge_aside(desired.address(), &patch).await.optional() {
                self.engine.emit(Event::Warning(&Diagnostic::new(format!(
                    "cannot set the phase of {}: {error}",
                    desired.id()
                ))));
            }
        }
    }

    async fn work(&self) -> Result<(), Error> {
        // A run that only brings the record up to date is no deploy to a hook. One that finishes another's is.
        let is_unfinished = self.plan.stored.as_ref().is_some_and(|stored| !stored.head.latest.outcome.is_success());
        let has_hooks = self.engine.options.hooks
            && self.plan.operation == Operation::Deploy
            && (self.plan.counts.writes() > 0 || is_unfinished);
        let hooks = self.project.modules.iter().map(|module| &module.hooks).filter(|_| has_hooks);
        self.run_commands(hooks.clone().flat_map(|hooks| &hooks.before)).await?;
        self.write_all().await?;
        self.engine.timed("prune", self.prune()).await?;
        self.run_commands(hooks.flat_map(|hooks| &hooks.after)).await
    }

    async fn write_all(&self) -> Result<(), Error> {
        let (start, walked) = (Timestamp::now(), self.walk_graph().await);
        let written = self.last_write.get().max(start);
        self.engine.emit(Event::Timed { step: "apply", start, end: written });
        self.engine.emit(Event::Timed { step: "wait", start: written, end: Timestamp::now() });
        walked?;
        try_join_all(self.plan.borrowings.iter().map(|borrowing| self.set_images(borrowing))).await.map(drop)
    }

    /// Records progress that a run which takes over from a killed one must not repeat.
    async fn checkpoint(&self) -> Result<(), Error> {
        let Some(writer) = &mut *self.writer.lock().await else { return Ok(()) };
        let saved = writer.update(Outcome::Pending, self.inventory()).await;
        saved.map_err(|error| {
            Error::Failed(Diagnostic::new(format!("cannot record the run's progress: {error}")).into())
        })
    }

    async fn bounded(&self, work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        self.engine.interruptible(self.waiter.within_timeout(work)).await
    }

    fn recount(&self, planned: Action, done: Action) {
        let mut counts = self.counts.get();
        *planned.count_in(&mut counts) -= 1;
        *done.count_in(&mut counts) += 1;
        self.counts.set(counts);
    }

    fn update_entry(&self, id: &ObjectId, update: impl FnOnce(&mut Entry)) {
        self.index.borrow_mut().get_mut(id).map(update);
    }
}

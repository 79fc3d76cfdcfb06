//! Carries out a plan: records the intent, writes along the graph, prunes, and records the result.

mod apply;
mod remove;

use std::cell::RefCell;
use std::collections::HashMap;

pub(crate) use apply::has_former_owners;
use berth_cluster::Cluster;
use berth_manifest::{Diagnostic, ObjectId, kinds};
use berth_state::{Entry, Lock, Operation, Outcome, Writer};
use futures::future::{LocalBoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;

use crate::annotations::WAIT;
use crate::app::App;
use crate::graph::Node;
use crate::wait::{Target, Waiter, readiness};
use crate::{Engine, Error, Event, Plan, Summary};

/// Twice what the connection has in flight, so that it never idles and few bodies are held in memory.
pub(crate) const MAX_WRITES_UNDER_WAY: usize = 128;

pub(crate) async fn execute(
    engine: &Engine,
    app: &App,
    mut plan: Plan,
    lock: &mut Option<Lock>,
) -> Result<Summary, Error> {
    let mut summary = Summary {
        release: plan.release.clone(),
        outcome: match (plan.operation, engine.options.wait) {
            (Operation::Delete, _) => Outcome::Deleted,
            (Operation::Deploy, true) => Outcome::Deployed,
            (Operation::Deploy, false) => Outcome::Applied,
        },
        revision: plan.stored.as_ref().map(|stored| stored.head.latest.number),
        changed: plan.counts.writes() > 0 || plan.record_is_stale,
        counts: plan.counts,
        record: Vec::new(),
    };
    if summary.changed {
        let new_namespaces = apply::create_namespaces(engine, app, &mut plan).await?;
        let held = match lock.take() {
            Some(held) => held,
            None => engine.interruptible(acquire(engine)).await?,
        };
        let run = Run::new(engine, app, &plan, lock.insert(held).cluster());
        run.index.borrow_mut().extend(new_namespaces.into_iter().map(|entry| (entry.id.clone(), entry)));
        if let Some(held) = lock.as_ref() {
            summary.revision = Some(run.record_around_work(held, summary.outcome).await?);
        }
        if let Some(own) = remove::own_namespace(engine, &plan) {
            // It takes the record and the Lease with it, so it goes when both are done with.
            if let Some(held) = lock.take() {
                engine.unlock(held).await;
            }
            let unlocked = Run::new(engine, app, &plan, &engine.cluster);
            unlocked.bounded(unlocked.remove_all(&[own], engine.options.wait)).await?;
            return Ok(summary);
        }
    } else {
        let run = Run::new(engine, app, &plan, &engine.cluster);
        run.bounded(run.walk_graph()).await?;
    }
    if plan.operation == Operation::Delete && plan.counts.keep > 0 {
        summary.record = engine.store.secrets().await?;
    }
    Ok(summary)
}

pub(crate) async fn await_terminating(engine: &Engine, plan: &Plan) -> Result<(), Error> {
    let waiter = Waiter::new(engine, std::iter::empty());
    let all = plan.terminating.iter().map(|object| waiter.gone(&object.resource, &object.id, &object.uid, false));
    waiter.within_timeout(try_join_all(all)).await.map(drop)
}

async fn acquire(engine: &Engine) -> Result<Lock, Error> {
    let on_wait = |holder: &_| engine.emit(Event::Note { message: &format!("waiting for the lock, held by {holder}") });
    Ok(Lock::acquire(&engine.store, engine.options.lock, on_wait).await?)
}

struct Run<'a> {
    engine: &'a Engine,
    app: &'a App,
    plan: &'a Plan,
    cluster: Cluster,
    waiter: Waiter<'a>,
    /// By object: whether its readiness is waited for.
    is_awaited: Vec<bool>,
    /// By object: the UID and generation to wait for.
    written: RefCell<Vec<Option<(String, i64)>>>,
    /// What the record would say if the run ended now.
    index: RefCell<HashMap<ObjectId, Entry>>,
}

impl<'a> Run<'a> {
    fn new(engine: &'a Engine, app: &'a App, plan: &'a Plan, cluster: &Cluster) -> Self {
        let is_awaited = (0..app.objects.len()).map(|position| is_awaited(engine, app, plan, position)).collect_vec();
        let awaited =
            app.objects.iter().zip(&is_awaited).filter(|(_, is_awaited)| **is_awaited).map(|(desired, _)| desired.id());
        let removed = plan.removals.iter().filter_map(|removal| removal.entry.as_ref());
        let entries = plan.steps.iter().map(|step| &step.entry).chain(removed.clone());
        Self {
            engine,
            app,
            plan,
            // A webhook of this deploy may take as long to start as any other workload.
            cluster: cluster.with_webhook_patience(engine.options.timeout),
            waiter: Waiter::new(engine, awaited.chain(removed.map(|entry| &entry.id))),
            written: RefCell::new(plan.steps.iter().map(|step| step.live.clone()).collect()),
            index: RefCell::new(entries.map(|entry| (entry.id.clone(), entry.clone())).collect()),
            is_awaited,
        }
    }

    fn entries(&self) -> Vec<Entry> {
        self.index.borrow().values().cloned().collect()
    }

    async fn record_around_work(&self, lock: &Lock, success: Outcome) -> Result<u64, Error> {
        let (plan, objects) = (self.plan, self.app.objects.iter().map(|desired| &desired.object).collect());
        let writer =
            Writer::begin(lock, plan.stored.as_ref(), (plan.operation, plan.counts), objects, &self.entries()).await?;
        let revision = writer.revision();
        self.engine.emit(Event::Started { revision, writes: plan.counts.writes() });
        let work = self.bounded(async {
            self.walk_graph().await?;
            self.prune().await
        });
        let (result, secrets) = tokio::join!(work, self.engine.store.secrets());
        let outcome = match &result {
            Ok(()) => success,
            Err(Error::Interrupted) => Outcome::Interrupted,
            Err(_) => Outcome::Failed,
        };
        // Chunks that could not be listed are collected by the next run.
        let Err(error) = writer.finish(outcome, &self.entries(), &secrets.unwrap_or_default()).await else {
            return result.map(|()| revision);
        };
        let mut problems = result.err().map(Error::into_diagnostics).unwrap_or_default();
        problems.push(
            Diagnostic::new(format!("cannot record how revision {revision} ended: {error}"))
                .hint("run the command again"),
        );
        Err(Error::Failed(problems))
    }

    async fn bounded(&self, work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
        self.engine.interruptible(self.waiter.within_timeout(work)).await
    }

    /// After a failure nothing new starts, and the writes under way finish so that they are recorded.
    async fn walk_graph(&self) -> Result<(), Error> {
        let mut schedule = self.app.graph.schedule();
        let mut tasks: FuturesUnordered<LocalBoxFuture<'_, (Node, Result<(), Error>)>> = FuturesUnordered::new();
        let (mut writes, mut problems) = (0, Vec::new());
        loop {
            while problems.is_empty() && writes < MAX_WRITES_UNDER_WAY {
                let Some(node) = schedule.next() else { break };
                let task = match node {
                    Node::Applied(position) if self.plan.steps[position].writes() => {
                        writes += 1;
                        self.apply(position).boxed_local()
                    }
                    Node::Ready(position) if self.is_awaited[position] => self.await_ready(position).boxed_local(),
                    _ => {
                        schedule.complete(node);
                        continue;
                    }
                };
                tasks.push(task.map(move |result| (node, result)).boxed_local());
            }
            if !problems.is_empty() && writes == 0 {
                // Others may have failed in the same moment.
                while let Some(Some((_, result))) = tasks.next().now_or_never() {
                    problems.extend(result.err().into_iter().flat_map(Error::into_diagnostics));
                }
                return Err(Error::Failed(problems.into_iter().unique_by(ToString::to_string).collect()));
            }
            let Some((node, result)) = tasks.next().await else { return Ok(()) };
            writes -= usize::from(matches!(node, Node::Applied(_)));
            match result {
                Ok(()) => schedule.complete(node),
                Err(error) => problems.extend(error.into_diagnostics()),
            }
        }
    }

    async fn await_ready(&self, position: usize) -> Result<(), Error> {
        let (desired, step) = (&self.app.objects[position], &self.plan.steps[position]);
        // A Job that has finished and been cleaned up has nothing to wait for.
        let Some((uid, generation)) = self.written.borrow()[position].clone() else { return Ok(()) };
        let inputs_changed =
            !step.writes() && self.app.graph.inputs(position).any(|input| self.plan.steps[input].writes());
        let target = Target { resource: &desired.resource, id: desired.id(), uid: &uid, generation };
        self.waiter.ready(&target, desired, inputs_changed).await?;
        self.update_entry(desired.id(), |entry| entry.sent = Some(step.digest));
        Ok(())
    }

    fn update_entry(&self, id: &ObjectId, update: impl FnOnce(&mut Entry)) {
        self.index.borrow_mut().get_mut(id).map(update);
    }
}

/// An object that the last deploy saw ready is not looked at again, so waiting too costs only what has changed.
fn is_awaited(engine: &Engine, app: &App, plan: &Plan, position: usize) -> bool {
    let (desired, step) = (&app.objects[position], &plan.steps[position]);
    if !readiness::applies_to(desired.id().group_kind(), Some(desired.body())) {
        return false;
    }
    let was_ready =
        !step.writes() && plan.stored.as_ref().is_some_and(|stored| stored.head.latest.outcome == Outcome::Deployed);
    let needs_it = |gated: usize| {
        // A CRD whose kind is served has been established.
        let is_established = desired.id().is(kinds::CRD) && !step.writes() && app.objects[gated].is_served;
        plan.steps[gated].writes() && !is_established
    };
    let is_wanted = engine.options.wait && !was_ready && desired.object.annotation(WAIT) != Some("false");
    is_wanted || app.graph.gated_by(position).any(needs_it)
}

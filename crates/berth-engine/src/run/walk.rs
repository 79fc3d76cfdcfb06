//! Takes each node of the graph once what it waits for is done.

use std::time::Duration;

use berth_manifest::kinds;
use futures::future::{LocalBoxFuture, try_join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use itertools::Itertools;

use super::{MAX_WRITES_UNDER_WAY, Run};
use crate::app::App;
use crate::graph::Node;
use crate::wait::{Target, readiness};
use crate::{Engine, Error, Plan};

/// An API server loads its policies once a second, and does not tell when it has.
const POLICY_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Task {
    Write,
    Other,
}

/// With whether the node has only been bound, and is still to be written.
type Ended = (Node, Task, Result<bool, Error>);

impl Run<'_> {
    /// After a failure nothing new starts, and the writes under way finish so that they are recorded.
    pub(super) async fn walk_graph(&self) -> Result<(), Error> {
        self.put_policies_in_force().await?;
        let mut schedule = self.app.graph.schedule();
        let mut tasks: FuturesUnordered<LocalBoxFuture<'_, Ended>> = FuturesUnordered::new();
        let (mut writes, mut problems, mut bound) = (0, Vec::new(), Vec::new());
        loop {
            while problems.is_empty() && writes < MAX_WRITES_UNDER_WAY {
                let Some((node, is_bound)) =
                    bound.pop().map(|node| (node, true)).or_else(|| Some((schedule.next()?, false)))
                else {
                    break;
                };
                let (task, work) = match (node, self.app.graph.hooks_at(node)) {
                    (Node::Applied(position), _) if self.plan.prerequisites.contains(&position) => (Task::Other, None),
                    (Node::Applied(position), _) if !is_bound && self.binds_late[position] => {
                        tasks.push(self.bind(position).map(move |writes| (node, Task::Other, writes)).boxed_local());
                        continue;
                    }
                    (Node::Applied(position), _) if is_bound || self.plan.steps[position].writes() => {
                        (Task::Write, Some(self.apply(position).boxed_local()))
                    }
                    (Node::Ready(position), _) if self.is_awaited[position] => {
                        (Task::Other, Some(self.await_ready(position).boxed_local()))
                    }
                    (_, hooks) => {
                        (Task::Other, hooks.map(|(part, moment)| self.run_chart_hooks(part, moment).boxed_local()))
                    }
                };
                writes += usize::from(task == Task::Write);
                match work {
                    Some(work) => {
                        tasks.push(work.map(move |result| (node, task, result.map(|()| false))).boxed_local())
                    }
                    None => schedule.complete(node),
                }
            }
            if !problems.is_empty() && writes == 0 {
                // Others may have failed in the same moment.
                while let Some(Some((.., result))) = tasks.next().now_or_never() {
                    problems.extend(result.err().into_iter().flat_map(Error::into_diagnostics));
                }
                return Err(Error::Failed(problems.into_iter().unique_by(ToString::to_string).collect()));
            }
            let Some((node, task, result)) = tasks.next().await else { return Ok(()) };
            writes -= usize::from(task == Task::Write);
            match result {
                Ok(true) => bound.push(node),
                Ok(false) => schedule.complete(node),
                Err(error) => problems.extend(error.into_diagnostics()),
            }
        }
    }

    async fn put_policies_in_force(&self) -> Result<(), Error> {
        if !try_join_all(self.plan.prerequisites.iter().map(|position| self.apply(*position))).await?.is_empty() {
            tokio::time::sleep(POLICY_DELAY).await;
        }
        Ok(())
    }

    async fn await_ready(&self, position: usize) -> Result<(), Error> {
        let (desired, step) = (&self.app.objects[position], &self.plan.steps[position]);
        // A Job that has finished and been cleaned up has nothing to wait for.
        let written = self.written.borrow()[position].clone();
        if let Some((uid, generation)) = written {
            let inputs_changed =
                !step.writes() && self.app.graph.inputs(position).any(|input| self.plan.steps[input].writes());
            self.late.unready.borrow_mut().insert(position);
            self.waiter.ready(&Target::of(desired, &uid, generation), inputs_changed).await?;
            self.late.unready.borrow_mut().remove(&position);
        }
        let digest = self.late.bound(position).map_or(step.digest, |(_, digest)| digest);
        self.update_entry(desired.id(), |entry| (entry.sent, entry.ready) = (Some(digest), true));
        self.unready.send_modify(|unready| unready[desired.part] -= 1);
        Ok(())
    }
}

/// An unchanged object that a deploy has seen ready is not looked at again, so waiting too costs only the change.
pub(super) fn is_awaited(engine: &Engine, app: &App, plan: &Plan, binds_late: &[bool], position: usize) -> bool {
    let (desired, step) = (&app.objects[position], &plan.steps[position]);
    if !readiness::applies_to(desired.id().group_kind(), Some(desired.body())) {
        return false;
    }
    let is_crd = desired.id().is(kinds::CRD);
    // A CRD whose kind is served has been established.
    let needs_it = |gated: usize| {
        (plan.steps[gated].writes() || binds_late[gated]) && !(is_crd && !step.writes() && app.objects[gated].is_served)
    };
    let hooks_need_it = is_crd && step.writes() && !app.parts[desired.part].hooks.is_empty();
    let is_wanted = app.waits_for(engine, desired) && (!step.entry.ready || binds_late[position]);
    is_wanted || hooks_need_it || app.graph.gated_by(position).any(needs_it)
}

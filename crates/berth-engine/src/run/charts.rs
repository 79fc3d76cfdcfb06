//! Runs a chart's hooks, one after another, as Helm does.

use std::time::Duration;

use berth_cluster::{Metadata, Partial, Write};
use berth_manifest::{Diagnostic, kinds};
use berth_state::Stage;
use itertools::Itertools;

use super::Run;
use super::apply::explain_refusal;
use crate::app::Desired;
use crate::app::hook::{ChartHook, PHASES, POST_DELETE, PRE_DELETE};
use crate::graph::Moment;
use crate::ownership::Owner;
use crate::wait::Target;
use crate::{Action, Error, Event};

/// How long the hooks after a chart wait for its objects. Some apps become ready only once those hooks have run.
const READINESS_GRACE: Duration = Duration::from_secs(30);

impl Run<'_> {
    pub(super) async fn run_chart_hooks(&self, part: usize, moment: Moment) -> Result<(), Error> {
        let Some(run) = self.plan.chart_runs.iter().find(|run| run.part == part) else { return Ok(()) };
        let positions = if moment == Moment::Before { &run.before } else { &run.after };
        if moment == Moment::After && !positions.is_empty() {
            let mut unready = self.unready.subscribe();
            _ = tokio::time::timeout(READINESS_GRACE, unready.wait_for(|unready| unready[part] == 0)).await;
        }
        self.run_in_order(positions.iter().map(|position| &self.app.parts[part].hooks[*position]).collect(), false)
            .await?;

        let mut has_prepared = false;
        for chart in self.charts.borrow_mut().iter_mut().filter(|chart| chart.id == run.done.id) {
            has_prepared = moment == Moment::Before && chart.stage == Stage::New;
            match moment {
                Moment::Before if has_prepared => chart.stage = Stage::Prepared,
                Moment::Before => {}
                Moment::After => chart.clone_from(&run.done),
            }
        }
        if (has_prepared || moment == Moment::After) && !positions.is_empty() {
            self.checkpoint().await
        } else {
            Ok(())
        }
    }

    pub(super) async fn run_delete_hooks(&self, phase: &str) -> Result<(), Error> {
        let hooks = self.plan.farewells.iter().filter(|hook| hook.runs_in(phase)).collect_vec();
        if hooks.is_empty() {
            return Ok(());
        }
        self.run_in_order(hooks, true).await.map_err(|error| {
            let hint = |problem: Diagnostic| problem.hint("to delete without the chart's hooks, pass --no-hooks");
            if let Error::Failed(problems) = error {
                Error::Failed(problems.into_iter().map(hint).collect())
            } else {
                error
            }
        })?;
        // What these hooks need is about to go, so a run that takes over from here must not start them again.
        for hook in &self.plan.farewells {
            if phase == PRE_DELETE && hook.runs_in(POST_DELETE) {
                self.update_entry(hook.desired.id(), |entry| {
                    entry.body.iter_mut().for_each(|body| body["metadata"]["annotations"][PHASES] = POST_DELETE.into())
                });
            } else {
                self.update_entry(hook.desired.id(), |entry| entry.body = None);
            }
        }
        self.checkpoint().await
    }

    /// With `leaves_nothing`, the hooks that succeed are deleted whatever their policy.
    async fn run_in_order(&self, hooks: Vec<&ChartHook>, leaves_nothing: bool) -> Result<(), Error> {
        let (mut succeeded, mut result) = (Vec::new(), Ok(()));
        for hook in hooks {
            result = self.run_hook(hook).await.map_err(|error| explain_refusal(self.engine, &hook.desired, error));
            if result.is_err() {
                if hook.is_deleted_on("hook-failed") {
                    self.delete_hook(&hook.desired).await?;
                }
                break;
            }
            succeeded.push(hook);
        }
        // Not before the end, since a later hook may use an earlier one.
        for hook in succeeded.into_iter().rev().filter(|hook| leaves_nothing || hook.is_deleted_on("hook-succeeded")) {
            self.delete_hook(&hook.desired).await?;
        }
        result
    }

    async fn run_hook(&self, hook: &ChartHook) -> Result<(), Error> {
        let desired = &hook.desired;
        let runs = matches!(desired.id().group_kind(), kinds::JOB | kinds::POD);
        if let Some(live) = self.cluster.metadata(desired.address()).await? {
            if let Some(owner) = self.other_owner(desired, &live) {
                return Err(Error::Failed(owner.refusal(&desired.object).into()));
            }
            // One that is also a plain object of the chart has served its purpose by existing.
            if self.app.position(desired.id()).is_some() {
                return Ok(());
            }
            // A finished Job would not run again. Helm stops there, and leaves it to be deleted by hand.
            if runs || hook.is_deleted_on("before-hook-creation") {
                self.delete_hook(desired).await?;
            }
        }
        if runs {
            self.waiter.start_watching(&desired.resource, desired.id()).await?;
        }
        let applied = self.cluster.apply::<Partial>(desired.address(), desired.body(), Write::Real).await?.metadata;
        let applied = self.shed_former_owners(desired, applied, true).await?;
        self.engine.emit(Event::Applied { object: desired.id(), action: Action::Run });
        if runs || desired.id().is(kinds::CRD) {
            let target = Target { runs_to_end: true, ..Target::of(desired, &applied.uid, applied.generation) };
            self.waiter.ready(&target, false).await?;
        }
        Ok(())
    }

    fn other_owner(&self, desired: &Desired, live: &Metadata) -> Option<Owner> {
        Owner::barring_write(live, &self.plan.release, self.index.borrow().get(desired.id()))
            .filter(|owner| !self.engine.options.adopts(owner))
    }

    async fn delete_hook(&self, desired: &Desired) -> Result<(), Error> {
        let id = desired.id();
        // Under Helm, a claim that is a hook loses its data on each upgrade.
        if kinds::holds_data(id.group_kind()) || self.app.position(id).is_some() {
            return Ok(());
        }
        let live = self.cluster.metadata(desired.address()).await?;
        let Some(live) = live.filter(|live| self.other_owner(desired, live).is_none()) else { return Ok(()) };
        // A Job that an interrupted run left behind may still be running, and two runs must not overlap.
        let policy = if id.is(kinds::JOB) { "Foreground" } else { "Background" };
        self.delete_and_wait(desired, &live.uid, policy).await
    }
}

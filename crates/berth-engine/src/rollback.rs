//! Going back to a revision, when asked or after a failure.

use std::collections::HashSet;
use std::sync::Arc;

use berth_manifest::{Diagnostic, ObjectId};
use berth_params::Memory;
use berth_project::Project;
use berth_state::{Lock, Outcome, Stored};
use itertools::Itertools;

use crate::app::App;
use crate::{Engine, Error, Event, Goal, Options, Plan};

/// What a failed run had found, and its undoing must leave as it was.
pub(crate) struct Undoing {
    pub(crate) spared: HashSet<ObjectId>,
    memory: Memory,
}

/// With the hooks of those objects' charts, since a chart that stays must not run its delete hooks.
fn was_there(plan: &Plan) -> HashSet<ObjectId> {
    let existing = plan.entries().filter(|entry| plan.live.get(&entry.id).is_some());
    let charts: HashSet<_> = existing.clone().filter_map(|entry| entry.chart.as_ref()).collect();
    let hooks = plan.hook_entries.iter().filter(|hook| hook.chart.as_ref().is_some_and(|chart| charts.contains(chart)));
    existing.chain(hooks).map(|entry| entry.id.clone()).collect()
}

impl Engine {
    /// The app of a revision, which is by default the previous one.
    pub(crate) async fn recall(&self, project: &Project, stored: &Stored, number: Option<u64>) -> Result<App, Error> {
        let (head, release) = (&stored.head, self.store.release());
        let refuse = |message| {
            let kept =
                head.revisions().map(|revision| format!("{} ({})", revision.number, revision.outcome)).join(", ");
            Error::Input(Diagnostic::new(message).note(format!("its history has {kept}")).into())
        };
        let number = number.or(head.previous(App::empty(project).scope.as_deref()));
        let number =
            number.ok_or_else(|| refuse(format!("release {release} has no earlier revision that succeeded")))?;
        let revision =
            head.revision(number).ok_or_else(|| refuse(format!("release {release} has no revision {number}")))?;
        let mut parts = self.store.contents(stored, revision).await?;
        if parts.is_empty() {
            return Err(refuse(format!("revision {number} of release {release} has no objects")));
        }
        let mut memory = self.memory(Some(head))?;
        self.undoing.iter().for_each(|undoing| memory.go_back_to(&undoing.memory));
        memory.refresh(parts.iter_mut().flat_map(|(_, bodies)| bodies));
        let mut app = App::restore(self, project, parts).await?;
        (app.restores, app.params.memory) = (Some(number), memory);
        Ok(app)
    }

    /// Undoes a run that has recorded its intent and failed, and says how that went.
    pub(crate) async fn undo(
        &self,
        project: &Project,
        failed: &Plan,
        lock: &mut Option<Lock>,
    ) -> Result<String, Error> {
        let (head, scope) = (failed.stored.as_ref().map(|stored| &stored.head), App::empty(project).scope);
        let earlier = head.iter().flat_map(|head| head.revisions_of(scope.as_deref()));
        let last_success = earlier.rev().find(|revision| revision.outcome.is_success());
        let goal = match last_success.filter(|revision| revision.outcome != Outcome::Deleted) {
            Some(revision) => Goal::Rollback(Some(revision.number)),
            None if failed.steps.iter().all(|step| failed.live.get(&step.change.object).is_none()) => Goal::Delete,
            None => {
                return Ok("nothing was undone: no revision has succeeded, and some objects were there before".into());
            }
        };
        self.emit(Event::Note { message: "the deploy has failed, and is being undone" });
        let options =
            Options { adopt: false, delete_data: false, rolls_back_on_failure: false, ..self.options.clone() };
        let undoing = Some(Arc::new(Undoing { spared: was_there(failed), memory: self.memory(head)? }));
        let careful = Self { options, undoing, ..self.clone() };
        let summary = Box::pin(careful.run_with(project, goal, async |_| true, lock)).await?;
        Ok(match summary.restores.zip(summary.revision) {
            Some((restored, new)) => format!("the release was rolled back to revision {restored}, as revision {new}"),
            None => "no revision had succeeded, so what the deploy created was deleted, except data".into(),
        })
    }
}

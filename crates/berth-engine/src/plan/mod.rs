//! Decides what a run will do, without writing anything.

mod autoscale;
pub(crate) mod borrowed;
mod build;
mod charts;
mod compare;
mod diff;
pub(crate) mod dry_run;
pub(crate) mod immutable;
mod in_use;
pub(crate) mod probe;
mod removal;
pub(crate) mod request;
mod stand_ins;
mod survey;
mod takeover;

use std::collections::HashMap;

pub(crate) use autoscale::SCALABLE;
use berth_cluster::Resource;
use berth_manifest::{Digest, ObjectId};
use berth_state::{Chart, Counts, Entry, Operation, ReleaseId, Stored};
pub(crate) use build::build;
pub(crate) use compare::Standing;
pub use diff::FieldChange;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use survey::Survey;

use self::borrowed::Borrowing;
use self::charts::ChartRun;
use self::dry_run::Probe;
use crate::app::hook::ChartHook;
use crate::app::{App, Desired};
use crate::live::Live;
use crate::{Drift, Editor};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    /// Delete and create again, because the change cannot be made in place.
    Replace,
    Unchanged,
    Delete,
    /// No longer wanted, but left in the cluster.
    Keep,
    /// A chart's hook.
    Run,
}

impl Action {
    pub(crate) fn count_in(self, counts: &mut Counts) -> &mut usize {
        match self {
            Self::Create => &mut counts.create,
            Self::Update => &mut counts.update,
            Self::Replace => &mut counts.replace,
            Self::Unchanged => &mut counts.unchanged,
            Self::Delete => &mut counts.delete,
            Self::Keep => &mut counts.keep,
            Self::Run => &mut counts.run,
        }
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What happens to one object.
#[derive(Debug, Clone, Serialize)]
pub struct Change {
    pub object: ObjectId,
    pub action: Action,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<FieldChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
    /// Other managers whose fields the write takes over, where that is not drift.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Editor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What could not be checked beforehand, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<String>,
}

impl Change {
    fn new(object: &ObjectId, action: Action) -> Self {
        let (object, fields, overrides) = (object.clone(), Vec::new(), Vec::new());
        Self { object, action, fields, drift: None, overrides, reason: None, unverified: Vec::new() }
    }

    fn because(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}

#[derive(Debug, Serialize)]
pub struct Plan {
    pub operation: Operation,
    /// The revision that a rollback goes to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restores: Option<u64>,
    pub release: ReleaseId,
    pub cluster: String,
    pub counts: Counts,
    /// What is generated, rotated or renewed, and what is unverified of the app as a whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What the release is to remember of its parameters.
    #[serde(skip)]
    pub(crate) params: Value,
    #[serde(skip)]
    pub(crate) stored: Option<Stored>,
    #[serde(skip)]
    pub(crate) live: Live,
    /// Namespaces that are not in the manifests, created because the user asked.
    #[serde(skip)]
    pub(crate) new_namespaces: Vec<Change>,
    /// One for each object of the app, in its order.
    #[serde(skip)]
    pub(crate) steps: Vec<Step>,
    #[serde(skip)]
    pub(crate) removals: Vec<Removal>,
    #[serde(skip)]
    pub(crate) borrowings: Vec<Borrowing>,
    /// The entries of other modules, which stay as they are.
    #[serde(skip)]
    pub(crate) carried: Vec<Entry>,
    /// What to record of each chart before any hook has run.
    #[serde(skip)]
    pub(crate) charts: Vec<Chart>,
    #[serde(skip)]
    pub(crate) chart_runs: Vec<ChartRun>,
    /// The hooks that are due, as they are shown.
    #[serde(skip)]
    pub(crate) hooks: Vec<Change>,
    #[serde(skip)]
    pub(crate) hook_entries: Vec<Entry>,
    /// The delete hooks of charts that go, and their entries, which stay until the end.
    #[serde(skip)]
    pub(crate) farewells: Vec<ChartHook>,
    #[serde(skip)]
    pub(crate) farewell_entries: Vec<Entry>,
    /// Objects that must be gone before this plan can be trusted.
    #[serde(skip)]
    pub(crate) terminating: Vec<Terminating>,
    /// The positions of changed policies and their parameters, which must be in force before the rest is written.
    #[serde(skip)]
    pub(crate) prerequisites: Vec<usize>,
    /// Whether the record is out of date even if no object is.
    #[serde(skip)]
    pub(crate) record_is_stale: bool,
}

impl Plan {
    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        let steps = self.steps.iter().map(|step| &step.change);
        let borrowed = self.borrowings.iter().map(|borrowing| &borrowing.change);
        let removed = self.removals.iter().filter(|removal| !removal.is_quiet).map(|removal| &removal.change);
        self.new_namespaces.iter().chain(&self.hooks).chain(steps).chain(borrowed).chain(removed)
    }

    /// Whether the release exists already.
    pub fn finds_release(&self) -> bool {
        self.stored.as_ref().is_some_and(|stored| stored.head.latest.outcome != berth_state::Outcome::Deleted)
    }

    /// Others' objects, of which the release only sets images.
    pub fn borrowed(&self) -> impl Iterator<Item = &ObjectId> {
        self.borrowings.iter().map(|borrowing| &borrowing.change.object)
    }

    /// The index to record as the intent. Of two entries for one object, the later counts.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        let removed = self.removals.iter().filter_map(|removal| removal.entry.as_ref());
        let borrowed = self.borrowings.iter().map(|borrowing| &borrowing.entry);
        let wanted = self.steps.iter().map(|step| &step.entry).chain(&self.hook_entries).chain(borrowed);
        self.carried.iter().chain(&self.farewell_entries).chain(removed).chain(wanted)
    }

    /// Each with whether it runs before its chart's objects, in the order of `hooks`.
    pub(crate) fn due_hooks<'a>(&self, app: &'a App) -> Vec<(&'a Desired, bool)> {
        let of_run = |run: &ChartRun| {
            let phases = [(&run.before, true), (&run.after, false)];
            let due =
                phases.into_iter().flat_map(|(positions, is_early)| positions.iter().map(move |at| (*at, is_early)));
            due.map(|(at, is_early)| (&app.parts[run.part].hooks[at].desired, is_early)).collect::<Vec<_>>()
        };
        self.chart_runs.iter().flat_map(of_run).collect()
    }

    pub(crate) fn deletions(&self) -> impl Iterator<Item = &Removal> {
        self.removals.iter().filter(|removal| removal.change.action == Action::Delete)
    }

    fn count(&self) -> Counts {
        let mut counts = Counts::default();
        self.changes().for_each(|change| *change.action.count_in(&mut counts) += 1);
        counts
    }
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) change: Change,
    /// What to record before the write, and for good if there is none.
    pub(crate) entry: Entry,
    /// What to record as sent after it.
    pub(crate) digest: Digest,
    /// Whether the record has that digest already.
    pub(crate) was_sent: bool,
    /// The live object's UID and generation.
    pub(crate) live: Option<(String, i64)>,
    pub(crate) is_autoscaled: bool,
    /// Whether the object was written by another tool, which must give up its fields.
    pub(crate) is_taken_over: bool,
    /// Whether the write depends on the live object's content, and so must read it first.
    pub(crate) reads_first: bool,
    /// Whether the fields that others have added must go, because the manifest's own cannot stand beside them.
    pub(crate) undoes_edits: bool,
    /// What is recorded of an object that nobody has touched, and to which references may yet give the same values.
    pub(crate) intact: Option<Box<Entry>>,
    pub(crate) probe: Probe,
}

impl Step {
    pub(crate) fn writes(&self) -> bool {
        self.change.action != Action::Unchanged
    }
}

/// An object that the release had and the app has not.
#[derive(Debug)]
pub(crate) struct Removal {
    pub(crate) change: Change,
    /// Absent if the release lets go of the object.
    pub(crate) entry: Option<Entry>,
    pub(crate) resource: Resource,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    /// The plan does not mention, time after time, a Namespace that the release lives in.
    pub(crate) is_quiet: bool,
}

#[derive(Debug)]
pub(crate) struct Terminating {
    pub(crate) id: ObjectId,
    pub(crate) resource: Resource,
    pub(crate) uid: String,
}

pub(crate) type Index = HashMap<ObjectId, Entry>;

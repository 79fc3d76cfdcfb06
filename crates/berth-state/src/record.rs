//! The stored format. A change here must leave every released record readable.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_manifest::{Digest, ObjectId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ReleaseId;

pub(crate) const FORMAT: u64 = 2;

/// The one mutable part of a release's record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub(crate) format: u64,
    pub release: ReleaseId,
    pub latest: Revision,
    /// Oldest first.
    pub earlier: Vec<Revision>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<Chart>,
    /// Generated values and other secrets, as `berth-params` writes them.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub params: Value,
    pub(crate) index: Vec<Digest>,
}

impl Head {
    /// Oldest first.
    pub fn revisions(&self) -> impl DoubleEndedIterator<Item = &Revision> {
        self.earlier.iter().chain([&self.latest])
    }

    /// A revision that has left the history lives on in a rollback to it.
    pub fn revision(&self, number: u64) -> Option<&Revision> {
        let own = self.revisions().find(|revision| revision.number == number);
        own.or_else(|| self.revisions().rfind(|revision| revision.restores == Some(number)))
    }

    /// Those whose runs were about any of these modules, or with `None` all.
    pub fn revisions_of(&self, scope: Option<&[String]>) -> impl DoubleEndedIterator<Item = &Revision> {
        let overlap = |(own, scope): (&Vec<String>, &[String])| own.iter().any(|module| scope.contains(module));
        self.revisions().filter(move |revision| revision.modules.as_ref().zip(scope).is_none_or(overlap))
    }

    /// Where a rollback goes unless it is told: on with one that did not finish, or to the last other success.
    pub fn previous(&self, scope: Option<&[String]>) -> Option<u64> {
        let mut earlier = self.revisions_of(scope);
        let latest = earlier.next_back()?;
        let is_within = |own: &&StoredPart| scope.is_none_or(|scope| scope.contains(&own.part.id.module));
        let is_other = |revision: &Revision| {
            !latest.outcome.is_success()
                || revision.parts.iter().filter(is_within).ne(latest.parts.iter().filter(is_within))
        };
        let success = earlier.rfind(|revision| revision.outcome.is_success() && is_other(revision));
        let is_cut_off = matches!(latest.outcome, Outcome::Pending | Outcome::Interrupted);
        latest.restores.filter(|_| is_cut_off).or(success.map(|revision| revision.number))
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = Digest> {
        let parts = self.revisions().flat_map(|revision| &revision.parts);
        parts.flat_map(|part| &part.bodies).chain(&self.index).copied()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub operation: Operation,
    /// The revision that a rollback went to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restores: Option<u64>,
    pub outcome: Outcome,
    /// The first reason why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    pub by: String,
    pub started: Timestamp,
    pub counts: Counts,
    /// The first few, each as an action and an object.
    pub changes: Vec<String>,
    /// The modules that the run was limited to, if it was.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub modules: Option<Vec<String>>,
    /// Those of other modules too, so that each revision is the whole release.
    pub(crate) parts: Vec<StoredPart>,
}

/// A chart, or a module's other sources.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Part {
    #[serde(flatten)]
    pub id: PartId,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub creates_namespace: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skips_waiting: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<PartId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remotes: Vec<Remote>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PartId {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub module: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chart: Option<ObjectId>,
}

/// Somebody else's object, with the images that the release has set in it, by field.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remote {
    pub id: ObjectId,
    pub version: String,
    pub images: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredPart {
    #[serde(flatten)]
    pub(crate) part: Part,
    pub(crate) bodies: Vec<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Deploy,
    Rollback,
    Delete,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// Under way, or killed.
    Pending,
    /// Written, but not waited for.
    Applied,
    /// Written, and seen to be ready.
    Deployed,
    Failed,
    Interrupted,
    Deleted,
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Applied | Self::Deployed | Self::Deleted)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// How many objects a plan gave each action.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub create: usize,
    pub update: usize,
    pub replace: usize,
    pub unchanged: usize,
    pub delete: usize,
    pub keep: usize,
    /// Of charts' hooks.
    pub run: usize,
}

impl Counts {
    pub fn desired(&self) -> usize {
        self.create + self.update + self.replace + self.unchanged
    }

    pub fn writes(&self) -> usize {
        self.create + self.update + self.replace + self.delete + self.run
    }
}

/// An object that the release owns, or was about to create.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: ObjectId,
    pub version: String,
    /// Objects are deleted in descending order of rank.
    pub rank: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// Of the body that was applied. Absent while a write is intended, and after one that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Digest>,
    /// Of Berth's `managedFields` entry after that write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Digest>,
    /// No longer in the manifests, and left in place because it holds data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// Made by a StatefulSet of the release, or by Helm before it, so it has no labels of Berth's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub derived: bool,
    /// Whether a deploy has seen it ready as it was sent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ready: bool,
    /// References read its kind in full, so the next run can ask for that before it has rendered them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub read: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub module: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chart: Option<ObjectId>,
    #[serde(default, rename = "hook", skip_serializing_if = "std::ops::Not::not")]
    pub is_hook: bool,
    /// Of a hook that runs when its chart is deleted, by which time the chart may be out of reach.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<Value>,
    /// Of each value in which a reference has put a secret, so that a diff can mask it once that secret has changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub masked: Vec<Digest>,
    /// Present for somebody else's object, of which the release has only set these fields.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<BTreeMap<String, BorrowedImage>>,
}

impl Entry {
    pub fn new(id: ObjectId, version: &str, rank: u32) -> Self {
        Self { id, version: version.to_owned(), rank, ..Self::default() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BorrowedImage {
    pub original: String,
    /// What the field can hold by Berth's doing, whether or not the last write took place.
    pub set: BTreeSet<String>,
}

/// How far a chart's installation has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    pub id: ObjectId,
    pub module: String,
    pub stage: Stage,
    /// Of its hooks when they last ran to the end. Absent while they are due.
    pub hooks: Option<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    New,
    /// Its pre-install hooks have run.
    Prepared,
    Installed,
}

//! The stored format. A change here must leave every released record readable.

use std::fmt;

use berth_manifest::{Digest, ObjectId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ReleaseId;

pub(crate) const FORMAT: u64 = 1;

/// The one mutable part of a release's record.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub(crate) format: u64,
    pub release: ReleaseId,
    pub latest: Revision,
    /// Oldest first.
    pub earlier: Vec<Revision>,
    pub(crate) index: Vec<Digest>,
}

impl Head {
    pub(crate) fn chunks(&self) -> impl Iterator<Item = Digest> {
        let revisions = self.earlier.iter().chain([&self.latest]);
        revisions.flat_map(|revision| &revision.bodies).chain(&self.index).copied()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u64,
    pub operation: Operation,
    pub outcome: Outcome,
    pub by: String,
    pub started: Timestamp,
    pub counts: Counts,
    pub(crate) bodies: Vec<Digest>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Deploy,
    Delete,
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
}

impl Counts {
    pub fn desired(&self) -> usize {
        self.create + self.update + self.replace + self.unchanged
    }

    pub fn writes(&self) -> usize {
        self.create + self.update + self.replace + self.delete
    }
}

/// An object that the release owns, or was about to create.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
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
    /// Made by a controller for one of the release's objects, so it has no labels of Berth's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub derived: bool,
}

impl Entry {
    pub fn new(id: ObjectId, version: &str, rank: u32) -> Self {
        Self { id, version: version.to_owned(), rank, uid: None, sent: None, fields: None, kept: false, derived: false }
    }
}

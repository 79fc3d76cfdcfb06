//! What is put before the rules.

use std::collections::HashSet;

use berth_manifest::{Object, ObjectId};
use serde_json::Value;

#[derive(Default)]
pub struct Deploy<'a> {
    pub subjects: Vec<Subject<'a>>,
    pub pruned: Vec<&'a ObjectId>,
    /// Those that do not exist yet, and so hold nothing.
    pub new_namespaces: HashSet<String>,
    /// Whether pruning comes only once the pods are ready.
    pub waits: bool,
    /// Whether a hook of the project runs, which may create anything.
    pub runs_commands: bool,
    /// Whether a pod can be tried on a server.
    pub has_server: bool,
    /// The namespace of the release's record, and how many more Secrets that takes at least.
    pub record: Option<(&'a str, i64)>,
}

/// An object of the app.
pub struct Subject<'a> {
    pub object: &'a Object,
    /// Its kind's plural.
    pub resource: &'a str,
    pub change: Change,
    pub tried: Tried<'a>,
    /// As the server would store it, with defaults, if a dry run has shown that.
    pub stored: Option<&'a Value>,
    pub live: Option<&'a Value>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    None,
    Create,
    Update,
    Replace,
    /// A chart's hook that is due, before its other objects or after them.
    Hook {
        is_early: bool,
    },
}

/// What became of the object's own dry run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tried<'a> {
    No,
    Accepted,
    /// By a ValidatingAdmissionPolicy, which this deploy may be about to change.
    Denied(&'a str),
    /// For a reason that has been reported.
    Refused,
}

impl<'a> Subject<'a> {
    pub(crate) fn id(&self) -> &'a ObjectId {
        self.object.id()
    }

    pub(crate) fn body(&self) -> &'a Value {
        self.stored.unwrap_or(self.object.body())
    }

    pub(crate) fn is_written(&self) -> bool {
        self.change != Change::None
    }

    /// The live object, if the write keeps it.
    pub(crate) fn old(&self) -> Option<&'a Value> {
        self.live.filter(|_| self.change == Change::Update)
    }
}

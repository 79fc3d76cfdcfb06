use berth_manifest::{Diagnostic, ObjectId};
use jiff::Timestamp;
use serde::Serialize;

use crate::{Action, Plan};

/// What the engine has to say while it works. No event holds a Secret's value.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Plan(&'a Plan),
    /// The intent is recorded, and writing begins.
    Started {
        revision: u64,
        writes: usize,
    },
    Applied {
        object: &'a ObjectId,
        action: Action,
    },
    /// Sent again whenever the reason changes.
    Waiting {
        object: &'a ObjectId,
        reason: &'a str,
    },
    Ready {
        object: &'a ObjectId,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<&'a str>,
    },
    Deleted {
        object: &'a ObjectId,
    },
    /// What a project's hook has printed.
    Hook {
        hook: &'a str,
        output: &'a str,
    },
    Note {
        message: &'a str,
    },
    Warning(&'a Diagnostic),
    /// A step of the run has ended. `plan` includes `preflight`.
    Timed {
        step: &'static str,
        start: Timestamp,
        end: Timestamp,
    },
}

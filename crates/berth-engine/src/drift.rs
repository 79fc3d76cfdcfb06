//! Who has edited a live object, read from its metadata alone.

use crate::ownership::{is_other_writer, is_own_apply, other_writers, own_apply};
use berth_cluster::{FieldOwner, Metadata};
use berth_manifest::ValueExt;
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use std::fmt;

/// A field manager, which is the program that made a change. Kubernetes records no person on the object.
#[derive(Debug, Clone, Serialize)]
pub struct Editor {
    pub manager: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
}

impl Editor {
    fn of(owner: &FieldOwner) -> Self {
        Self { manager: owner.manager.clone(), subresource: owner.subresource.clone(), time: owner.time }
    }

    /// Those who lose fields when a write turns `before` into `after`.
    pub(crate) fn overridden(before: &Metadata, after: &Metadata) -> Vec<Self> {
        let keeps_all = |old: &FieldOwner| {
            other_writers(after).any(|new| new.manager == old.manager && new.fields() == old.fields())
        };
        other_writers(before).filter(|old| !keeps_all(old)).map(Self::of).collect()
    }

    /// Those who may have written since Berth did.
    pub(crate) fn since_last_apply(live: &Metadata) -> Vec<Self> {
        live.managed_fields.iter().filter(|owner| is_later_edit(live, owner)).map(Self::of).collect()
    }
}

fn is_later_edit(live: &Metadata, owner: &FieldOwner) -> bool {
    is_other_writer(owner) && (owner.time.is_none() || owner.time >= own_apply(live).and_then(|own| own.time))
}

/// The `managedFields` in which Berth has taken over later edits outside the metadata, so that an apply removes them.
pub(crate) fn absorbing_edits(live: &Metadata) -> Vec<Value> {
    fn unite(set: &mut Value, other: &Value) {
        for (key, child) in other.entries() {
            set.child_map(key);
            set.get_mut(key).into_iter().for_each(|own| unite(own, child));
        }
    }
    let mut own = json!(own_apply(live));
    let mut entries = Vec::new();
    for owner in live.managed_fields.iter().filter(|owner| !is_own_apply(owner)) {
        let mut entry = json!(owner);
        if is_later_edit(live, owner) {
            let mut fields = owner.fields();
            entry["fieldsV1"] =
                fields.remove_at("", "f:metadata").into_iter().map(|kept| ("f:metadata", kept)).collect();
            unite(&mut own["fieldsV1"], &fields);
        }
        entries.push(entry);
    }
    entries.push(own);
    entries
}

impl fmt::Display for Editor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.manager)?;
        if !self.subresource.is_empty() {
            write!(f, " ({})", self.subresource)?;
        }
        self.time.map_or(Ok(()), |time| write!(f, " at {time}"))
    }
}

/// What happened to an object outside Berth.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Drift {
    Deleted,
    /// `by` is empty if fields were only removed, which leaves no trace of who did it.
    Edited {
        by: Vec<Editor>,
    },
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deleted => f.write_str("deleted outside Berth"),
            Self::Edited { by } if by.is_empty() => f.write_str("edited outside Berth"),
            Self::Edited { by } => write!(f, "edited by {}", by.iter().join(" and ")),
        }
    }
}

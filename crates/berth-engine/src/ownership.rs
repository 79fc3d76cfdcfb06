//! Who owns a live object and its fields, read from its metadata alone.

use std::fmt;

use berth_cluster::{FIELD_MANAGER, FieldOwner, Metadata};
use berth_manifest::{Diagnostic, Digest, Object, ValueExt};
use berth_state::{Entry, ReleaseId};
use itertools::Itertools;
use serde_json::Value;

use crate::annotations::{HELM_NAMESPACE, HELM_RELEASE};

pub(crate) fn is_own_apply(owner: &FieldOwner) -> bool {
    owner.manager == FIELD_MANAGER && owner.operation == "Apply" && owner.subresource.is_empty()
}

pub(crate) fn own_apply(live: &Metadata) -> Option<&FieldOwner> {
    live.managed_fields.iter().find(|owner| is_own_apply(owner))
}

pub(crate) fn owns_replicas(owner: &FieldOwner) -> bool {
    !owner.fields()["f:spec"]["f:replicas"].is_null()
}

/// Changes when anyone edits or removes a field that Berth owns, and not when a status is written.
pub(crate) fn fingerprint(live: &Metadata, is_autoscaled: bool) -> Option<Digest> {
    let owner = own_apply(live)?;
    let mut fields = owner.fields();
    if is_autoscaled {
        fields.remove_at("/f:spec", "f:replicas");
    }
    Some(Digest::of(serde_json::to_vec(&(owner.time, fields)).ok()?))
}

pub(crate) fn owns_same_fields(before: &Metadata, after: &Metadata) -> bool {
    own_apply(before).map(FieldOwner::fields) == own_apply(after).map(FieldOwner::fields)
}

/// Another claim on a live object.
pub(crate) enum Owner {
    Release(ReleaseId),
    Helm(String),
    Controller(String),
    /// Field managers, which is all that most tools leave behind.
    Managers(Vec<String>),
}

impl Owner {
    /// Who would be overwritten if the release wrote to this object. Missing labels on its own object are just drift.
    pub(crate) fn barring_write(live: &Metadata, release: &ReleaseId, entry: Option<&Entry>) -> Option<Self> {
        let is_recorded = entry.is_some_and(|entry| entry.uid.as_ref() == Some(&live.uid));
        match ReleaseId::owning(live) {
            Some(other) if other != *release => Some(Self::Release(other)),
            None if is_recorded && entry.is_some_and(|entry| entry.derived) => None,
            _ if live.annotation(HELM_RELEASE).is_some() => Some(Self::named_by(live)),
            None if !is_recorded => Some(Self::named_by(live)),
            _ => None,
        }
    }

    /// Deleting takes more proof than writing: the labels must be there, on the object that Berth wrote.
    pub(crate) fn barring_delete(live: &Metadata, release: &ReleaseId, entry: &Entry) -> Option<Self> {
        let is_same = entry.uid.as_ref() == Some(&live.uid);
        if entry.derived && is_same && ReleaseId::owning(live).is_none() {
            return None;
        }
        // An object restored from a backup has a new UID, and still has Berth's fields.
        let is_proven = ReleaseId::owning(live).is_some() && (is_same || own_apply(live).is_some());
        Self::barring_write(live, release, Some(entry)).or_else(|| (!is_proven).then(|| Self::named_by(live)))
    }

    pub(crate) fn refusal(&self, object: &Object) -> Diagnostic {
        let problem = Diagnostic::new(format!("{} already exists and belongs to {self}", object.id()));
        problem.at(object.name_place()).hint("to take it over, pass --adopt")
    }

    fn named_by(live: &Metadata) -> Self {
        if let Some(name) = live.annotation(HELM_RELEASE) {
            return Self::Helm(format!("{}/{name}", live.annotation(HELM_NAMESPACE).unwrap_or(&live.namespace)));
        }
        if let Some(owner) = berth_manifest::controller(&live.owner_references) {
            return Self::Controller(format!("{} {}", owner["kind"].text(), owner["name"].text()));
        }
        Self::Managers(other_writers(live).map(|owner| owner.manager.clone()).unique().collect())
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(release) => write!(f, "release {release}"),
            Self::Helm(release) => write!(f, "Helm release {release}"),
            Self::Controller(owner) => f.write_str(owner),
            Self::Managers(managers) if managers.is_empty() => f.write_str("someone else"),
            Self::Managers(managers) => f.write_str(&managers.join(" and ")),
        }
    }
}

pub(crate) fn other_writers(live: &Metadata) -> impl Iterator<Item = &FieldOwner> {
    live.managed_fields.iter().filter(|owner| is_other_writer(owner))
}

pub(crate) fn is_other_writer(owner: &FieldOwner) -> bool {
    owner.manager != FIELD_MANAGER && owner.subresource != "status"
}

/// Keeps who has written the object, but not which fields, which are often half of its size.
pub(crate) fn forget_field_sets(object: &mut Value) {
    for owner in object.pointer_mut("/metadata/managedFields").and_then(Value::as_array_mut).into_iter().flatten() {
        owner.remove_at("", "fieldsV1");
    }
}

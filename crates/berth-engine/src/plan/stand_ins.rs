//! Lets an object be tried, and shown, while some of its values are unknown.

use berth_cluster::Status;
use berth_manifest::{FieldPath, MASK, Step, ValueExt, kinds};
use serde_json::Value;

use super::FieldChange;
use crate::app::Desired;
use crate::references::UNKNOWN;
use crate::refusal;

/// What references give a new object.
pub(super) fn values(desired: &Desired) -> Vec<FieldChange> {
    let show = |field: &FieldPath, after| FieldChange { path: field.to_string(), before: None, after: Some(after) };
    let is_secret = desired.id().is(kinds::SECRET);
    let known = desired
        .values
        .known
        .iter()
        .map(|field| show(field, if is_secret { MASK.into() } else { field.get(desired.body()).clone() }));
    known.chain(desired.values.unknown.iter().map(|field| show(field, UNKNOWN.into()))).collect()
}

/// The values that the live object has are the likeliest to be valid.
pub(super) fn borrow_from(trial: &mut Desired, live: &Value) {
    for field in &trial.values.unknown {
        let value = field.within(trial.object.body(), live).map(|same| same.get(live)).filter(|value| !value.is_null());
        if let Some((slot, value)) = field.get_mut(trial.object.body_mut()).zip(value) {
            slot.clone_from(value);
        }
    }
}

/// Leaves out the stand-ins that the server will not take, and says whether there were any.
pub(super) fn drop_refused(trial: &mut Desired, desired: &Desired, status: &Status) -> bool {
    let faults = refusal::fields_at_fault(desired.body(), status);
    // A value that cannot be decoded is refused with no word of where it is.
    let is_anywhere = faults.is_empty() && matches!(status.code, 400 | 500) && !status.is_admission_denial();
    let refused = desired
        .values
        .unknown
        .iter()
        .filter(|field| is_anywhere || faults.iter().any(|fault| fault.starts_with(field)));
    let remove = |field: &FieldPath| match field.split_last()? {
        (parent, Step::Key(key)) => parent.get_mut(trial.object.body_mut())?.remove_at("", key),
        (_, Step::Index(_)) => None,
    };
    refused.filter_map(remove).count() > 0
}

/// `after` is the object, or the server's version of it, as a diff is to show it.
pub(super) fn marked(desired: &Desired, after: &Value) -> Value {
    let mut marked = after.clone();
    for field in desired.values.unknown.iter().filter_map(|field| field.within(desired.body(), after)) {
        match (field.get_mut(&mut marked), field.split_last()) {
            (Some(slot), _) => *slot = UNKNOWN.into(),
            (None, Some((parent, Step::Key(key)))) => {
                parent.get_mut(&mut marked).into_iter().for_each(|parent| parent.set_at(&[key], UNKNOWN))
            }
            (None, _) => {}
        }
    }
    marked
}

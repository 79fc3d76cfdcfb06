//! Changes that the server will not make in place.

use berth_cluster::Status;
use berth_manifest::{Diagnostic, FieldPath, ValueExt, kinds};
use itertools::Itertools;
use serde_json::Value;

use super::diff;
use crate::annotations::{KEEP, REPLACE};
use crate::app::Desired;
use crate::{Error, Options};

const WORDINGS: [&str; 6] = [
    "immutable",
    "may not change once set",
    "updates to statefulset spec for fields other than",
    "pod updates may not change fields",
    "cannot change roleRef",
    "are forbidden",
];

/// The server names only `spec` for some kinds. These of its fields can change, so they are not at fault.
const MUTABLE_IN_SPEC: [&str; 8] = [
    "minReadySeconds",
    "ordinals",
    "persistentVolumeClaimRetentionPolicy",
    "replicas",
    "resources",
    "revisionHistoryLimit",
    "template",
    "updateStrategy",
];

/// The immutable fields that the manifest changes. `None` if the server refused it for some other reason alone.
pub(crate) fn fields(desired: &Desired, live: &Value, status: &Status) -> Option<Vec<FieldPath>> {
    let causes = status.causes().iter().filter(|_| status.code == 422 && !status.is_admission_denial());
    // A cause starts by quoting the value, which may hold any words.
    let is_immutable = |message: &str| {
        let reason =
            if message.starts_with("Forbidden") { message } else { message.rsplit(": ").next().unwrap_or(message) };
        WORDINGS.iter().any(|wording| reason.contains(wording))
    };
    let mut fields = Vec::new();
    for cause in causes.filter(|cause| is_immutable(&cause.message)) {
        let named = FieldPath::from_server(&cause.field, desired.body());
        let known = fields.len();
        if cause.field == "spec" {
            let spec = desired.body()["spec"].entries().filter(|(key, _)| !MUTABLE_IN_SPEC.contains(&key.as_str()));
            let changed = spec.filter(|(key, wanted)| diff::project(&live["spec"][key], wanted) != **wanted);
            fields.extend(changed.map(|(key, _)| named.key(key)));
        }
        // Some causes repeat another under a path that no object has.
        if fields.len() == known && (known == 0 || !named.steps().is_empty()) {
            fields.push(FieldPath::of(&cause.field.split('.').collect_vec()));
        }
    }
    fields.dedup();
    Some(fields).filter(|fields| !fields.is_empty())
}

/// A Job has, unless it says otherwise.
pub(super) fn has_opted_in(desired: &Desired) -> bool {
    let by_default = desired.id().is(kinds::JOB) && desired.object.annotation(KEEP) != Some("true");
    desired.object.annotation(REPLACE).map_or(by_default, |value| value == "true")
}

/// The reason to show in the plan, if the object may be deleted and created again.
pub(crate) fn allow_replacement(
    desired: &Desired,
    live: &Value,
    fields: &[FieldPath],
    options: &Options,
) -> Result<String, Error> {
    let (id, names) = (desired.id(), fields.iter().join(", "));
    let takes_claims_along = live["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        && live["spec"]["selector"] != desired.body()["spec"]["selector"];
    let loses_data = kinds::holds_data(id.group_kind()) || takes_claims_along;
    let hint = match (has_opted_in(desired), loses_data && !options.delete_data) {
        (true, false) => return Ok(format!("{names} cannot be changed in place")),
        (true, true) => "replacing it would destroy data; to allow that, pass --delete-data".to_owned(),
        (false, false) => format!("to have it deleted and created again, annotate it with {REPLACE}: \"true\""),
        (false, true) => format!("replacing it would destroy data; that takes {REPLACE}: \"true\" and --delete-data"),
    };
    let place = fields.first().and_then(|field| desired.object.place(field));
    let problem = Diagnostic::new(format!("{id} cannot be updated: {names} is immutable")).at(place).hint(hint);
    Err(Error::Refused(problem.into()))
}

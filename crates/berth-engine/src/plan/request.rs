//! The two cases in which what is sent depends on the live object. The dry run and the write both use these.

use std::borrow::Cow;

use berth_cluster::Metadata;
use berth_manifest::{ValueExt, kinds};
use serde_json::Value;

use crate::app::Desired;
use crate::ownership::{is_own_apply, owns_replicas};

/// The body with the replica count left to an autoscaler.
///
/// A count that nobody owns falls back to 1, so the live one is sent for as long as Berth is its only owner.
pub(crate) fn body<'a>(desired: &'a Desired, live: &Value, is_autoscaled: bool) -> Cow<'a, Value> {
    let mut body = Cow::Borrowed(desired.body());
    if is_autoscaled && let Some(spec) = body.to_mut().child_map("spec") {
        let owners = Metadata::of(live).managed_fields;
        let mut owners = owners.iter().filter(|owner| owns_replicas(owner)).peekable();
        if owners.peek().is_some() && owners.all(is_own_apply) {
            spec.insert("replicas".into(), live["spec"]["replicas"].clone());
        } else {
            spec.remove("replicas");
        }
    }
    body
}

/// The key of the update strategy, if the manifest moves away from rolling updates.
///
/// The server has filled in `rollingUpdate`, refuses it beside any other type, and no apply can remove it.
pub(crate) fn leaves_rolling_updates(desired: &Desired, live: &Value) -> Option<&'static str> {
    let key = match desired.id().group_kind() {
        kinds::DEPLOYMENT => "strategy",
        kinds::STATEFUL_SET => "updateStrategy",
        _ => return None,
    };
    let wanted = &desired.body()["spec"][key];
    let leaves = matches!(wanted["type"].text(), "Recreate" | "OnDelete") && wanted["rollingUpdate"].is_null();
    (leaves && !live["spec"][key]["rollingUpdate"].is_null()).then_some(key)
}

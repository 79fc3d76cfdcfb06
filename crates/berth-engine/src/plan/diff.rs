//! The difference between two states of an object, field by field.

use std::collections::{BTreeSet, HashMap};

use berth_manifest::{MASK, ObjectId, Redactor, ValueExt, kinds};
use berth_state::{NAME_LABEL, NAMESPACE_LABEL};
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::annotations::LAST_APPLIED;
use crate::references::UNKNOWN;

/// One field that is added (no `before`), removed (no `after`) or changed.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FieldChange {
    /// Such as `spec.containers[web].image`. List items go by their names where they have them.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

impl FieldChange {
    fn values(&mut self) -> impl Iterator<Item = &mut Value> {
        self.before.iter_mut().chain(&mut self.after)
    }

    pub(super) fn redact(&mut self, redactor: &Redactor) {
        self.values().for_each(|value| redactor.value(value));
    }
}

/// Compares two replies of the server, so that its defaults and its spelling of values are on both sides.
pub(super) fn changes(id: &ObjectId, before: &Value, after: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare(String::new(), &essence(before), &essence(after), &mut changes);
    if id.is(kinds::SECRET) {
        let is_harmless = |path: &str| path.starts_with("metadata.labels") || matches!(path, "type" | "immutable");
        // Tools such as kapp copy the whole Secret into an annotation.
        let secret = changes.iter_mut().filter(|change| !is_harmless(&change.path));
        secret.flat_map(FieldChange::values).filter(|value| **value != UNKNOWN).for_each(|value| *value = MASK.into());
    }
    changes
}

/// Compares only what a manifest states, for when the server would not say what it makes of it.
pub(super) fn stated_changes(id: &ObjectId, live: &Value, manifest: &Value) -> Vec<FieldChange> {
    changes(id, &project(live, manifest), manifest)
}

/// `live` without the keys that `shape` leaves out, which are mostly defaults.
pub(super) fn project(live: &Value, shape: &Value) -> Value {
    match (live, shape) {
        (Value::Object(live), Value::Object(shape)) => {
            shape.iter().filter_map(|(key, shape)| Some((key.clone(), project(live.get(key)?, shape)))).collect()
        }
        (Value::Array(live), Value::Array(shape)) => {
            live.iter().enumerate().map(|(index, live)| project(live, shape.get(index).unwrap_or(live))).collect()
        }
        _ => live.clone(),
    }
}

/// Leaves out the status and the bookkeeping.
fn essence(object: &Value) -> Value {
    let content = object.entries().filter(|(key, _)| !matches!(key.as_str(), "status" | "metadata" | "apiVersion"));
    let mut essence: Value = content.map(|(key, value)| (key.clone(), value.clone())).collect();
    for key in ["labels", "annotations", "finalizers", "ownerReferences"] {
        essence["metadata"][key] = object["metadata"][key].clone();
    }
    for label in [NAME_LABEL, NAMESPACE_LABEL] {
        essence.remove_at("/metadata/labels", label);
    }
    for annotation in [LAST_APPLIED, "deprecated.daemonset.template.generation"] {
        essence.remove_at("/metadata/annotations", annotation);
    }
    if let Some(metadata) = essence.child_map("metadata") {
        metadata.retain(|_, value| value.as_object().is_none_or(|map| !map.is_empty()));
    }
    essence
}

fn compare(path: String, before: &Value, after: &Value, changes: &mut Vec<FieldChange>) {
    if before == after {
        return;
    }
    let keys: BTreeSet<_> = before.entries().chain(after.entries()).map(|(key, _)| key).collect();
    if !keys.is_empty() && [before, after].iter().all(|side| side.is_object() || side.is_null()) {
        for key in keys {
            let child = match () {
                () if key.contains(['.', '[', ' ']) => format!("{path}[{key:?}]"),
                () if path.is_empty() => key.clone(),
                () => format!("{path}.{key}"),
            };
            compare(child, &before[key], &after[key], changes);
        }
    } else if let (Some(old), Some(new)) = (names(before), names(after))
        && old.len() + new.len() > 0
    {
        compare_named(&path, (before, &old), (after, &new), changes);
    } else if before.items().len() == after.items().len() && before.items().iter().any(Value::is_object) {
        for (index, (before, after)) in before.items().iter().zip(after.items()).enumerate() {
            compare(format!("{path}[{index}]"), before, after, changes);
        }
    } else {
        changes.push(whole(path, before, after));
    }
}

fn whole(path: String, before: &Value, after: &Value) -> FieldChange {
    let present = |value: &Value| (!value.is_null()).then(|| value.clone());
    FieldChange { path, before: present(before), after: present(after) }
}

/// The items' names, if `list` is absent or each of its items has its own.
fn names(list: &Value) -> Option<Vec<&str>> {
    let names: Vec<_> = list.items().iter().map(|item| item["name"].as_str()).collect::<Option<_>>()?;
    ((list.is_array() || list.is_null()) && names.iter().all_unique()).then_some(names)
}

fn compare_named(path: &str, before: (&Value, &[&str]), after: (&Value, &[&str]), changes: &mut Vec<FieldChange>) {
    let [old, new] = [before, after].map(|(list, names)| names.iter().zip(list.items()).collect::<HashMap<_, _>>());
    for name in before.1.iter().chain(after.1).unique() {
        let path = format!("{path}[{name}]");
        match (old.get(name), new.get(name)) {
            (Some(old), Some(new)) => compare(path, old, new, changes),
            (old, new) => changes.push(whole(path, old.unwrap_or(&&Value::Null), new.unwrap_or(&&Value::Null))),
        }
    }
    let [old_order, new_order] = [before.1, after.1].map(|names| {
        names.iter().filter(|name| old.contains_key(name) && new.contains_key(name)).copied().collect::<Value>()
    });
    if old_order != new_order {
        changes.push(whole(format!("{path} (order)"), &old_order, &new_order));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn diff(kind: &str, before: Value, after: Value) -> Value {
        json!(changes(&ObjectId::new(("", kind), "default", "a"), &before, &after))
    }

    #[test]
    fn list_items_are_matched_by_name() {
        let pod = |env: Value| json!({"spec": {"containers": [{"name": "web", "env": env}]}});
        let (a, b, c) = (json!({"name": "A", "value": "1"}), json!({"name": "B"}), json!({"name": "C"}));
        assert_eq!(
            diff("Pod", pod(json!([a, b])), pod(json!([c, b, {"name": "A", "value": "2"}]))),
            json!([
                {"path": "spec.containers[web].env[A].value", "before": "1", "after": "2"},
                {"path": "spec.containers[web].env[C]", "after": c},
                {"path": "spec.containers[web].env (order)", "before": ["A", "B"], "after": ["B", "A"]},
            ])
        );
    }

    #[test]
    fn bookkeeping_is_no_change() {
        let after = json!({"metadata": {"resourceVersion": "2", "labels": {NAME_LABEL: "a"}}, "status": {"a": 1}});
        assert_eq!(diff("Pod", json!({"metadata": {"resourceVersion": "1"}}), after), json!([]));
    }

    #[test]
    fn a_secret_shows_its_keys_only() {
        let after = json!({"data": {"a.b": "eA=="}, "metadata": {"annotations": {"copy": "eA=="}}});
        assert_eq!(
            diff("Secret", json!({}), after),
            json!([{"path": "data[\"a.b\"]", "after": MASK}, {"path": "metadata.annotations.copy", "after": MASK}])
        );
    }
}

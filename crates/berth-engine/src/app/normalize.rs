//! Edits that make a manifest safe to send by server-side apply, without changing what it means.

use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::pod::{self, PodSpec};
use berth_manifest::{Diagnostic, FieldPath, Object, ValueExt, kinds};
use berth_state::ReleaseId;
use serde_json::Value;

use crate::annotations;

const SERVER_SET_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

pub(crate) fn normalize(object: &mut Object, problems: &mut Vec<Diagnostic>) {
    annotations::check(object, problems);
    strip_server_fields(object);
    match object.id().group_kind() {
        kinds::SECRET => fold_string_data(object, problems),
        kinds::CLUSTER_ROLE if object.body()["aggregationRule"].is_object() => {
            // The aggregation controller owns the rules. Even an empty list would fight it on every deploy.
            object.body_mut().remove_at("", "rules");
        }
        _ => check_list_keys(object, problems),
    }
}

/// Makes of a manifest what is sent.
pub(crate) fn finish(object: &mut Object, release: &ReleaseId, problems: &mut Vec<Diagnostic>) {
    normalize(object, problems);
    label(object, release, problems);
}

/// Only the object's own labels: a label in a selector or a pod template would restart pods.
fn label(object: &mut Object, release: &ReleaseId, problems: &mut Vec<Diagnostic>) {
    match object.body_mut()["metadata"].child_map("labels") {
        Some(labels) => labels.extend(release.labels().map(|(key, value)| (key.to_owned(), value.into()))),
        None => problems.push(fault(object, &FieldPath::of(&["metadata", "labels"]), "must be a mapping")),
    }
}

fn fault(object: &Object, path: &FieldPath, fault: &str) -> Diagnostic {
    Diagnostic::new(format!("`{path}` of {} {fault}", object.id())).at(object.place(path))
}

/// Generators and `kubectl get` write these.
pub(crate) fn strip_server_fields(object: &mut Object) {
    let template = pod::template_keys(object.id().group_kind()).unwrap_or_default();
    let body = object.body_mut();
    body.remove_at("", "status");
    if let Some(metadata) = body.child_map("metadata") {
        metadata.retain(|key, _| !SERVER_SET_METADATA.contains(&key.as_str()));
    }
    for key in [annotations::LAST_APPLIED, annotations::HELM_RELEASE, annotations::HELM_NAMESPACE] {
        body.remove_at("/metadata/annotations", key);
    }
    for length in (2..=template.len()).step_by(2) {
        body.remove_at(&format!("/{}/metadata", template[..length].join("/")), "creationTimestamp");
    }
}

/// The server stores `stringData` as `data`, and would then not know that Berth owns those keys.
///
/// Values are checked here because the server's complaint would quote them.
fn fold_string_data(object: &mut Object, problems: &mut Vec<Diagnostic>) {
    let mut data = serde_json::Map::new();
    for section in ["data", "stringData"] {
        let (path, values) = (FieldPath::of(&[section]), &object.body()[section]);
        if !values.is_object() && !values.is_null() {
            problems.push(fault(object, &path, "must be a mapping"));
        }
        for (key, value) in values.entries() {
            let encoded = match (value, section) {
                (Value::Null, _) => Ok(String::new()),
                (Value::String(text), "stringData") => Ok(BASE64_STANDARD.encode(text)),
                (Value::String(text), _) => {
                    canonical_base64(text).ok_or("is not base64; plain text goes under `stringData`")
                }
                _ => Err("must be a string; put the value in quotes"),
            };
            match encoded {
                Ok(encoded) => drop(data.insert(key.clone(), encoded.into())),
                Err(reason) => problems.push(fault(object, &path.key(key), reason)),
            }
        }
    }
    let body = object.body_mut();
    body.remove_at("", "stringData");
    body.remove_at("", "data");
    if !data.is_empty() {
        body["data"] = data.into();
    }
}

/// As the server does, this accepts line breaks and stray bits after the last byte.
fn canonical_base64(text: &str) -> Option<String> {
    use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    LENIENT.decode(text.replace(['\r', '\n'], "")).ok().map(|bytes| BASE64_STANDARD.encode(bytes))
}

/// Server-side apply refuses two list items with one key, and merging them could change how `$(VAR)` expands.
fn check_list_keys(object: &Object, problems: &mut Vec<Diagnostic>) {
    let mut check = |list: FieldPath, key: &str| {
        let mut seen = HashSet::new();
        for (index, item) in list.get(object.body()).items().iter().enumerate() {
            if !item[key].is_null() && !seen.insert((&item[key], item["protocol"].as_str().unwrap_or("TCP"))) {
                let problem = fault(object, &list.index(index).key(key), &format!("repeats {}", item[key]));
                problems.push(problem.hint("remove one of the two entries"));
            }
        }
    };
    if object.id().is(kinds::SERVICE) {
        check(FieldPath::of(&["spec", "ports"]), "port");
    }
    for (path, _) in PodSpec::of(object).iter().flat_map(PodSpec::containers) {
        check(path.key("env"), "name");
        check(path.key("ports"), "containerPort");
    }
}

//! UidEnforcer: a namespace's pods run as the user that its annotation names.

use berth_manifest::{Diagnostic, FieldPath, ValueExt, kinds};
use serde_json::Value;

use crate::review::Review;
use crate::world::Known;

const ANNOTATION: &str = "RunAsUser";

/// The fields that must hold the user. An update can only bring new ephemeral containers.
fn fields(review: &Review<'_>) -> Vec<(FieldPath, &'static str)> {
    let of_pod = ["runAsUser", "fsGroup"].map(|key| (FieldPath::of(&["spec"]), key));
    let of_containers = review.new_containers("name").into_iter().map(|(path, _)| (path, "runAsUser"));
    of_pod.into_iter().filter(|_| review.creates(kinds::POD)).chain(of_containers).collect()
}

fn user(namespace: &Value) -> Result<i32, String> {
    let given = namespace["metadata"]["annotations"][ANNOTATION].as_str();
    match given.ok_or_else(|| format!("has no annotation {ANNOTATION}"))?.parse() {
        Ok(user @ 1..) => Ok(user),
        Ok(0) => Err(format!("has the annotation {ANNOTATION} set to 0, which is root")),
        _ => Err(format!("has an annotation {ANNOTATION} that is not an integer from 1 to {}", i32::MAX)),
    }
}

pub(super) fn set(review: &mut Review<'_>) -> Known<()> {
    for (path, key) in fields(review) {
        let Ok(user) = user(&review.namespace()?) else { break };
        review.edit(&path, |holder| holder.set_at(&["securityContext", key], user));
    }
    Ok(())
}

/// Looks at the fields again, since a later webhook may have changed them.
pub(super) fn check(review: &mut Review<'_>) -> Known<()> {
    for (path, key) in fields(review) {
        let (path, namespace) = (path.key("securityContext").key(key), &review.id.namespace);
        match user(&review.namespace()?) {
            Ok(user) if *path.get(&review.object) == user => {}
            Ok(user) => {
                let said = format!("breaks UidEnforcer: `{path}` must be {user} in Namespace {namespace}");
                review.refuse(path, Diagnostic::new(said));
            }
            Err(fault) => {
                let said = format!("has no user for UidEnforcer: Namespace {namespace} {fault}");
                review.refuse(FieldPath::of(&["spec"]), Diagnostic::new(said));
                break;
            }
        }
    }
    Ok(())
}

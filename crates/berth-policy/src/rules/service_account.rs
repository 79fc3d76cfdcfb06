//! ServiceAccount: a pod's account must exist, and gives it a token and pull secrets.

use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, FieldPath, Step, ValueExt, kinds};
use itertools::Itertools;
use serde_json::{Value, json};

use super::limit_ranger::sized_containers;
use crate::review::Review;
use crate::world::Known;

const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The server ends it in five random letters.
const TOKEN_VOLUME: &str = "kube-api-access-token";

/// `default` comes with every namespace, so it need not be readable.
fn account<'a>(review: &Review<'a>) -> Known<Option<&'a Value>> {
    let id = PodSpec::of_pod(&review.object).service_account();
    match review.world.get(&id) {
        Ok(None) | Err(_) if id.name == "default" => Ok(Some(&Value::Null)),
        found => found,
    }
}

pub(super) fn attach(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::POD) {
        return Ok(());
    }
    let (spec, name) = (FieldPath::of(&["spec"]), PodSpec::of_pod(&review.object).service_account().name);
    review.edit(&spec, |spec| spec.set_at(&["serviceAccountName"], name));
    let Some(account) = account(review)? else { return Ok(()) };
    if review.spec()["imagePullSecrets"].items().is_empty() && !account["imagePullSecrets"].items().is_empty() {
        review.edit(&spec, |spec| spec.set_at(&["imagePullSecrets"], account["imagePullSecrets"].clone()));
    }
    let wish = [review.spec(), account].into_iter().find_map(|holder| holder["automountServiceAccountToken"].as_bool());
    let has_token =
        |container: &Value| container["volumeMounts"].items().iter().any(|mount| mount["mountPath"] == TOKEN_PATH);
    let lacking =
        sized_containers(&review.object).filter(|(_, container)| wish != Some(false) && !has_token(container));
    let lacking = lacking.map(|(path, _)| path).collect_vec();
    for path in &lacking {
        review.push(path, "volumeMounts", json!({"name": TOKEN_VOLUME, "readOnly": true, "mountPath": TOKEN_PATH}));
    }
    if !lacking.is_empty() && !review.spec()["volumes"].items().iter().any(|volume| volume["name"] == TOKEN_VOLUME) {
        let field = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": field}]}},
        ]);
        review.push(
            &spec,
            "volumes",
            json!({"name": TOKEN_VOLUME, "projected": {"defaultMode": 0o644, "sources": sources}}),
        );
    }
    Ok(())
}

pub(super) fn check(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::POD) {
        return Ok(());
    }
    let id = PodSpec::of_pod(&review.object).service_account();
    let Some(account) = account(review)? else {
        review.refuse(FieldPath::of(&["spec", "serviceAccountName"]), super::missing(review.world, &id));
        return Ok(());
    };
    let confines = account["metadata"]["annotations"]["kubernetes.io/enforce-mountable-secrets"].text();
    if !matches!(confines, "1" | "t" | "T" | "true" | "True" | "TRUE") {
        return Ok(());
    }
    let secrets = PodSpec::of_pod(&review.object).references().into_iter().filter(|named| named.id.is(kinds::SECRET));
    for (secret, path) in secrets.map(|named| (named.id.name, named.path)).collect_vec() {
        let passes = |key: &str| path.steps().contains(&Step::Key(key.into()));
        let list = if passes("imagePullSecrets") { "imagePullSecrets" } else { "secrets" };
        if !passes("projected")
            && !passes("csi")
            && !account[list].items().iter().any(|listed| listed["name"] == *secret)
        {
            let said = format!("uses Secret {secret:?}, which ServiceAccount {:?} does not list in `{list}`", id.name);
            review.refuse(path, Diagnostic::new(said).note("the account enforces mountable secrets"));
        }
    }
    Ok(())
}

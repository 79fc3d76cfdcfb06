//! Whether an object is ready, judged from the object alone. Add a kind's rule here.

use berth_cluster::{FIELD_MANAGER, Resource};
use berth_manifest::{GroupKind, ValueExt, kinds};
use serde_json::Value;

use crate::annotations::READY_WHEN;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Readiness {
    Ready,
    Pending(String),
    Failed(String),
    /// A custom resource with no status. Its controller may be slow, or may never write one.
    Silent,
}

use Readiness::{Failed, Pending, Ready, Silent};

/// The conditions that say a custom resource is ready. The first that it has decides.
const READY_CONDITIONS: [&str; 7] =
    ["Ready", "Available", "Established", "Programmed", "Accepted", "Succeeded", "Complete"];

pub(super) const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";

type Rule = fn(&Value) -> Readiness;

fn built_in_rule(group_kind: GroupKind<'_>) -> Option<Rule> {
    Some(match group_kind {
        kinds::DEPLOYMENT => deployment,
        kinds::STATEFUL_SET => stateful_set,
        kinds::DAEMON_SET => daemon_set,
        kinds::REPLICA_SET | kinds::REPLICATION_CONTROLLER => replica_set,
        kinds::JOB => job,
        kinds::POD => pod,
        kinds::CLAIM => claim,
        kinds::SERVICE => service,
        kinds::CRD => crd,
        kinds::API_SERVICE => |api| by_condition(api, "Available"),
        _ => return None,
    })
}

/// Whether there is anything to wait for. Without the manifest, whether there can be.
pub(crate) fn applies_to(group_kind: GroupKind<'_>, manifest: Option<&Value>) -> bool {
    match manifest {
        Some(manifest) if manifest["metadata"]["annotations"][READY_WHEN].is_string() => true,
        Some(manifest) if group_kind == kinds::SERVICE => service(manifest) != Ready,
        _ => built_in_rule(group_kind).is_some() || !kinds::is_built_in(group_kind.0),
    }
}

pub(crate) fn judge(resource: &Resource, object: &Value) -> Readiness {
    let group_kind = (&*resource.group, &*resource.kind);
    if object["metadata"]["deletionTimestamp"].is_string() && group_kind != kinds::JOB {
        return Pending("it is being deleted".into());
    }
    let always_reports = group_kind.0 == "apps" || group_kind == kinds::REPLICATION_CONTROLLER;
    let never_observed = always_reports && object["status"]["observedGeneration"].is_null();
    if never_observed || group_kind != kinds::POD && is_behind(object, &object["status"]) {
        return unobserved();
    }
    match (object["metadata"]["annotations"][READY_WHEN].as_str(), built_in_rule(group_kind)) {
        (Some(wanted), _) => failure_of_custom(object).unwrap_or_else(|| by_condition(object, wanted)),
        (None, Some(rule)) => rule(object),
        (None, None) if object["status"].entries().next().is_none() && resource.has_status => Silent,
        (None, None) => custom(object),
    }
}

/// Whether being ready means that the object's status is complete.
pub(crate) fn is_conclusive(group_kind: GroupKind<'_>, object: &Value) -> bool {
    built_in_rule(group_kind).is_some() && group_kind != kinds::CLAIM
        || object["metadata"]["annotations"][READY_WHEN].is_string()
        || READY_CONDITIONS.iter().any(|kind| !condition(object, kind).is_null())
        || matches!(group_kind, kinds::CONFIG_MAP | kinds::SECRET)
            && object["type"] != "kubernetes.io/service-account-token"
}

fn unobserved() -> Readiness {
    Pending("its controller has not seen this version yet".into())
}

/// Some controllers write the generation as a string.
fn is_behind(object: &Value, report: &Value) -> bool {
    let observed = &report["observedGeneration"];
    let observed = observed.as_i64().or_else(|| observed.text().parse().ok());
    observed.is_some_and(|observed| observed < object["metadata"]["generation"].count())
}

pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn holds(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

/// `Reason: message`, or whichever of the two there is.
pub(super) fn describe(condition: &Value) -> String {
    let parts = ["reason", "message"].map(|key| condition[key].text().trim());
    match parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ") {
        text if text.is_empty() => format!("{} is {}", condition["type"].text(), condition["status"].text()),
        text => text,
    }
}

/// `wanted` is `TYPE`, or `TYPE=STATUS`.
fn by_condition(object: &Value, wanted: &str) -> Readiness {
    let (kind, status) = wanted.split_once('=').unwrap_or((wanted, "True"));
    match condition(object, kind) {
        Value::Null => Pending(format!("it has no {kind} condition yet")),
        found if is_behind(object, found) => unobserved(),
        found if found["status"].text().eq_ignore_ascii_case(status) => Ready,
        found => Pending(describe(found)),
    }
}

/// When Berth last changed the object, by the cluster's clock. Such times sort as text.
pub(super) fn applied_at(object: &Value) -> &str {
    let own = object["metadata"]["managedFields"].items().iter().find(|owner| owner["manager"] == FIELD_MANAGER);
    own.map_or("", |own| own["time"].text())
}

pub(super) fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn shortfall(object: &Value, field: &str, wanted: i64, state: &str) -> Option<Readiness> {
    let count = object["status"][field].count();
    (count < wanted).then(|| Pending(format!("{count} of {wanted} pods {state}")))
}

fn surplus(object: &Value, wanted: i64) -> Option<Readiness> {
    let extra = object["status"]["replicas"].count() - wanted;
    (extra > 0)
        .then(|| Pending(format!("{extra} old {} still running", if extra == 1 { "pod is" } else { "pods are" })))
}

fn deployment(object: &Value) -> Readiness {
    let (progress, wanted) = (condition(object, "Progressing"), replicas(object));
    if object["spec"]["paused"] == true {
        return Ready;
    }
    let unfinished = shortfall(object, "updatedReplicas", wanted, "updated")
        .or_else(|| shortfall(object, "availableReplicas", wanted, "ready"))
        .or_else(|| surplus(object, wanted));
    // The condition of an earlier rollout can stand for a while after the next has begun.
    let is_overdue = progress["reason"] == DEADLINE_EXCEEDED && progress["lastUpdateTime"].text() > applied_at(object);
    match unfinished {
        Some(_) if is_overdue => Failed(describe(progress)),
        unfinished => unfinished.unwrap_or(Ready),
    }
}

fn replica_set(object: &Value) -> Readiness {
    shortfall(object, "availableReplicas", replicas(object), "ready").unwrap_or(Ready)
}

fn stateful_set(object: &Value) -> Readiness {
    let (strategy, wanted) = (&object["spec"]["updateStrategy"], replicas(object));
    let to_update =
        if strategy["type"] == "OnDelete" { 0 } else { wanted - strategy["rollingUpdate"]["partition"].count() };
    shortfall(object, "availableReplicas", wanted, "ready")
        .or_else(|| shortfall(object, "updatedReplicas", to_update, "updated"))
        .or_else(|| surplus(object, wanted))
        .unwrap_or(Ready)
}

fn daemon_set(object: &Value) -> Readiness {
    let wanted = object["status"]["desiredNumberScheduled"].count();
    let to_update = if object["spec"]["updateStrategy"]["type"] == "OnDelete" { 0 } else { wanted };
    shortfall(object, "updatedNumberScheduled", to_update, "updated")
        .or_else(|| shortfall(object, "numberAvailable", wanted, "ready"))
        .unwrap_or(Ready)
}

fn job(object: &Value) -> Readiness {
    if let Some(failure) = ["Failed", "FailureTarget"].into_iter().find(|kind| holds(object, kind)) {
        return Failed(describe(condition(object, failure)));
    }
    if holds(object, "Complete") || object["spec"]["suspend"] == true {
        return Ready;
    }
    let wanted = object["spec"]["completions"].as_i64().unwrap_or(1);
    shortfall(object, "succeeded", wanted, "finished").unwrap_or(Pending("it is finishing".into()))
}

fn pod(object: &Value) -> Readiness {
    match object["status"]["phase"].text() {
        "Succeeded" => Ready,
        "Failed" => Failed(object["status"]["message"].as_str().unwrap_or("the pod has failed").into()),
        _ if holds(object, "Ready") && runs_own_images(object) => Ready,
        _ => Pending("the pod is not ready".into()),
    }
}

/// Just after a pod's image is changed in place, its status is still about the old container.
fn runs_own_images(pod: &Value) -> bool {
    !is_behind(pod, &pod["status"])
}

fn claim(object: &Value) -> Readiness {
    match object["status"]["phase"].text() {
        "Bound" => Ready,
        "Lost" => Failed("its volume is lost".into()),
        _ => Pending("it is not bound to a volume".into()),
    }
}

fn service(object: &Value) -> Readiness {
    if object["spec"]["type"] == "LoadBalancer" && object["status"]["loadBalancer"]["ingress"].items().is_empty() {
        return Pending("its load balancer has no address".into());
    }
    Ready
}

fn crd(object: &Value) -> Readiness {
    match condition(object, "NamesAccepted") {
        names if names["status"] == "False" => Failed(describe(names)),
        _ => by_condition(object, "Established"),
    }
}

fn failure_of_custom(object: &Value) -> Option<Readiness> {
    let is_current = |kind: &&str| holds(object, kind) && !is_behind(object, condition(object, kind));
    ["Stalled", "Failed"].into_iter().find(is_current).map(|kind| Failed(describe(condition(object, kind))))
}

fn custom(object: &Value) -> Readiness {
    if holds(object, "Reconciling") {
        return Pending(describe(condition(object, "Reconciling")));
    }
    let deciding = READY_CONDITIONS.into_iter().find(|kind| !condition(object, kind).is_null());
    failure_of_custom(object).or_else(|| deciding.map(|kind| by_condition(object, kind))).unwrap_or(Ready)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(group_kind: GroupKind<'_>, spec: Value, status: Value) -> Readiness {
        let resource = Resource { has_status: true, ..Resource::built_in(group_kind) };
        judge(&resource, &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}))
    }

    fn pending(reason: &str) -> Readiness {
        Pending(reason.into())
    }

    #[test]
    fn a_deployment_is_ready_once_only_new_pods_serve() {
        let at = |generation, total, updated, available| {
            let status = json!({
                "observedGeneration": generation, "replicas": total, "updatedReplicas": updated, "availableReplicas": available,
            });
            verdict(kinds::DEPLOYMENT, json!({"replicas": 2}), status)
        };
        assert_eq!(at(1, 2, 2, 2), unobserved());
        assert_eq!(at(2, 3, 1, 2), pending("1 of 2 pods updated"));
        assert_eq!(at(2, 3, 2, 2), pending("1 old pod is still running"));
        assert_eq!(at(2, 2, 2, 1), pending("1 of 2 pods ready"));
        assert_eq!(at(2, 2, 2, 2), Ready);
    }

    #[test]
    fn a_stateful_set_honours_its_partition() {
        let at = |partition| {
            let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": partition}}});
            let status = json!({"observedGeneration": 2, "replicas": 3, "availableReplicas": 3, "updatedReplicas": 1});
            verdict(kinds::STATEFUL_SET, spec, status)
        };
        assert_eq!(at(2), Ready);
        assert_eq!(at(1), pending("1 of 2 pods updated"));
    }

    #[test]
    fn a_running_job_and_a_failed_pod_are_not_ready() {
        assert_eq!(verdict(kinds::JOB, json!({}), json!({"active": 1})), pending("0 of 1 pods finished"));
        assert!(matches!(verdict(kinds::POD, json!({}), json!({"phase": "Failed"})), Failed(_)));
    }

    #[test]
    fn a_custom_resource_goes_by_its_conditions_and_generation() {
        let with = |status| verdict(("example.com", "Widget"), json!({}), status);
        let ready = |status, generation| json!({"type": "Ready", "status": status, "observedGeneration": generation});
        assert_eq!(with(Value::Null), Silent);
        assert_eq!(with(json!({"observedGeneration": "1"})), unobserved());
        assert_eq!(with(json!({"conditions": [ready("True", 1)]})), unobserved());
        assert_eq!(with(json!({"conditions": [ready("False", 2)]})), pending("Ready is False"));
        assert_eq!(with(json!({"conditions": [ready("True", 2)]})), Ready);
        let stalled = json!({"type": "Stalled", "status": "True", "reason": "BadSpec"});
        assert_eq!(with(json!({"conditions": [ready("False", 2), stalled]})), Failed("BadSpec".into()));
    }
}

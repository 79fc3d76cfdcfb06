//! What is used of a quota before the deploy.

use berth_manifest::{Quantity, ValueExt, kinds};
use serde_json::Value;

use super::charge::{BARE_COUNTS, CLASS_INFIX, Charge};
use crate::Query;
use crate::world::{Known, World, name_of};

/// The resource whose objects count against a name in a quota.
pub(super) fn resource_of(name: &str) -> &str {
    match name.strip_prefix("count/") {
        Some(resource) => resource,
        None if BARE_COUNTS.contains(&name) => name,
        None if name == "requests.storage" || name.contains(CLASS_INFIX) => "persistentvolumeclaims",
        None if name.starts_with("services.") => "services",
        None => "pods",
    }
}

/// By the live quota's status. What that does not track yet is added up.
pub(super) fn used(world: &World<'_>, namespace: &str, quota: &Value, name: &str) -> Known<Quantity> {
    let resource = resource_of(name);
    if world.is_new_namespace(namespace) {
        // Controllers put one of each into every namespace.
        let is_given = matches!(resource, "configmaps" | "serviceaccounts");
        return Ok(Charge::of(resource, &Value::Null).against(quota, name) * i64::from(is_given));
    }
    let is_same = |live: &&Value| {
        name_of(live) == name_of(quota)
            && ["scopes", "scopeSelector"].iter().all(|key| live["spec"][key] == quota["spec"][key])
    };
    let live = world.list_live(kinds::QUOTA, namespace)?.iter().find(is_same);
    if let Some(used) = live.and_then(|live| Quantity::of(&live["status"]["used"][name])) {
        return Ok(used);
    }
    let objects = match resource {
        "pods" => world.list_live(kinds::POD, namespace)?,
        "persistentvolumeclaims" => world.list_live(kinds::CLAIM, namespace)?,
        "services" => world.list_live(kinds::SERVICE, namespace)?,
        _ => world.ask(Query::Count { resource: resource.into(), namespace: namespace.into() })?,
    };
    Ok(objects.iter().map(|object| Charge::of(resource, object).against(quota, name)).sum())
}

/// What pods hold that are leaving, that are of a workload which the deploy prunes, and that are a Job's.
pub(super) fn passing(world: &World<'_>, namespace: &str, quota: &Value, name: &str) -> [Quantity; 3] {
    let mut held = [Quantity::ZERO; 3];
    for pod in world.list_live(kinds::POD, namespace).unwrap_or_default() {
        let owners = &pod["metadata"]["ownerReferences"];
        let owner = berth_manifest::controller(owners.items()).unwrap_or(&owners[0]);
        let hash = format!("-{}", pod["metadata"]["labels"]["pod-template-hash"].text());
        let group = kinds::split_api_version(owner["apiVersion"].text()).0;
        let (group_kind, workload) = match owner["name"].as_str().map(|owner| (owner, owner.strip_suffix(&hash))) {
            None => (kinds::POD, name_of(pod)),
            Some((_, Some(deployment))) => (kinds::DEPLOYMENT, deployment),
            Some((other, None)) => ((group, owner["kind"].text()), other),
        };
        let id = berth_manifest::ObjectId::new(group_kind, namespace, workload);
        let is_others_job = id.is(kinds::JOB) && !world.changes(&id) && !super::charge::is_finished(pod);
        let sorts = [super::demand::is_leaving(pod), world.is_pruned(&id), is_others_job];
        if let Some(sort) = sorts.iter().position(|is_so| *is_so) {
            held[sort] = held[sort] + super::demand::held_by(pod, quota, name);
        }
    }
    held
}

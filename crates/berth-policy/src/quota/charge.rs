//! What one object counts for in a quota.

use std::collections::BTreeMap;

use berth_manifest::{Quantity, ValueExt, labels};
use serde_json::{Value, json};

use crate::amounts::{self, Amounts, SIDES};
use crate::rules::classes::storage_class_of;
use crate::rules::limit_ranger::sized_containers;

const COMPUTE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// These are counted under their bare names too.
pub(super) const BARE_COUNTS: [&str; 6] =
    ["configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"];

pub(super) const CLASS_INFIX: &str = ".storageclass.storage.k8s.io/";

#[derive(Clone, Default)]
pub(super) struct Charge {
    pub(super) amounts: Amounts,
    /// Each scope that can select the object, with its value if it has one.
    scopes: BTreeMap<&'static str, Option<String>>,
}

/// A resource as `count/` names it.
pub(crate) fn qualified(plural: &str, group: &str) -> String {
    format!("{plural}.{group}").trim_end_matches('.').to_owned()
}

impl Charge {
    pub(super) fn of(resource: &str, object: &Value) -> Self {
        let mut charge = Self::default();
        charge.count(format!("count/{resource}"), 1);
        if BARE_COUNTS.contains(&resource) {
            charge.count(resource, 1);
        }
        match resource {
            "pods" => charge.add_pod(object),
            "persistentvolumeclaims" => charge.add_claim(object),
            "services" => charge.add_service(&object["spec"]),
            _ => {}
        }
        charge
    }

    fn count(&mut self, name: impl Into<String>, number: usize) {
        self.amounts.insert(name.into(), Quantity::whole(number as i64));
    }

    fn add_pod(&mut self, pod: &Value) {
        let spec = &pod["spec"];
        let flag = |is_so: bool| is_so.then(String::new);
        let (ends, is_best_effort) = (!spec["activeDeadlineSeconds"].is_null(), is_best_effort(pod));
        self.scopes.extend([
            ("Terminating", flag(ends)),
            ("NotTerminating", flag(!ends)),
            ("BestEffort", flag(is_best_effort)),
            ("NotBestEffort", flag(!is_best_effort)),
            ("CrossNamespacePodAffinity", flag(reaches_other_namespaces(&spec["affinity"]))),
            ("PriorityClass", spec["priorityClassName"].as_str().filter(|name| !name.is_empty()).map(Into::into)),
        ]);
        if is_finished(pod) {
            return;
        }
        self.count("pods", 1);
        let [mut requests, mut limits] = SIDES.map(|side| amounts::of_pod(spec, side));
        let mut overhead = amounts::read(&spec["overhead"]);
        amounts::add(&mut requests, &overhead);
        // No limit stays no limit.
        overhead.retain(|name, _| limits.get(name).is_some_and(|limit| *limit != Quantity::ZERO));
        amounts::add(&mut limits, &overhead);
        for (name, amount) in requests {
            self.amounts.insert(format!("requests.{name}"), amount);
            if COMPUTE.contains(&name.as_str()) || name.starts_with("hugepages-") {
                self.amounts.insert(name, amount);
            }
        }
        limits.retain(|name, _| COMPUTE.contains(&name.as_str()));
        self.amounts.extend(limits.into_iter().map(|(name, amount)| (format!("limits.{name}"), amount)));
    }

    fn add_claim(&mut self, claim: &Value) {
        let sizes =
            [&claim["spec"]["resources"]["requests"]["storage"], &claim["status"]["allocatedResources"]["storage"]];
        let size = sizes.into_iter().filter_map(Quantity::of).max().unwrap_or_default();
        self.amounts.insert("requests.storage".into(), size);
        if let Some(class) = storage_class_of(claim).filter(|class| !class.is_empty()) {
            self.amounts.insert(format!("{class}{CLASS_INFIX}requests.storage"), size);
            self.count(format!("{class}{CLASS_INFIX}persistentvolumeclaims"), 1);
        }
        self.scopes
            .insert("VolumeAttributesClass", claim["spec"]["volumeAttributesClassName"].as_str().map(Into::into));
    }

    fn add_service(&mut self, spec: &Value) {
        let is_balanced = spec["type"] == "LoadBalancer";
        let allocates = spec["type"] == "NodePort" || is_balanced && spec["allocateLoadBalancerNodePorts"] != false;
        let ports =
            spec["ports"].items().iter().filter(|port| allocates || is_balanced && port["nodePort"].count() != 0);
        self.count("services.nodeports", ports.count());
        self.count("services.loadbalancers", is_balanced.into());
    }

    pub(super) fn is_within(&self, quota: &Value) -> bool {
        let plain =
            quota["spec"]["scopes"].items().iter().map(|scope| json!({"scopeName": scope, "operator": "Exists"}));
        plain.chain(quota["spec"]["scopeSelector"]["matchExpressions"].items().iter().cloned()).all(|requirement| {
            self.scopes
                .get(requirement["scopeName"].text())
                .is_some_and(|value| labels::meets(&requirement, value.as_deref()))
        })
    }

    pub(super) fn against(&self, quota: &Value, name: &str) -> Quantity {
        self.amounts.get(name).copied().filter(|_| self.is_within(quota)).unwrap_or_default()
    }
}

pub(super) fn is_finished(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

fn is_best_effort(pod: &Value) -> bool {
    let holders: Vec<_> = match amounts::has_pod_level(&pod["spec"]) {
        true => vec![&pod["spec"]],
        false => sized_containers(pod).map(|(_, container)| container).collect(),
    };
    let mut asked =
        holders.into_iter().flat_map(|holder| SIDES.map(|side| amounts::read(&holder["resources"][side]))).flatten();
    !asked.any(|(name, amount)| matches!(name.as_str(), "cpu" | "memory") && amount > Quantity::ZERO)
}

fn reaches_other_namespaces(affinity: &Value) -> bool {
    ["podAffinity", "podAntiAffinity"].iter().any(|key| {
        let required = affinity[key]["requiredDuringSchedulingIgnoredDuringExecution"].items().iter();
        let preferred = affinity[key]["preferredDuringSchedulingIgnoredDuringExecution"].items().iter();
        let mut terms = required.chain(preferred.map(|weighted| &weighted["podAffinityTerm"]));
        terms.any(|term| !term["namespaces"].items().is_empty() || !term["namespaceSelector"].is_null())
    })
}

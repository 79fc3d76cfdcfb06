//! What containers and pods ask for.

use std::collections::BTreeMap;

use berth_manifest::{Quantity, ValueExt};
use serde_json::Value;

/// By resource.
pub(crate) type Amounts = BTreeMap<String, Quantity>;

pub(crate) const SIDES: [&str; 2] = ["requests", "limits"];

/// As the server stores them.
pub(crate) fn read(list: &Value) -> Amounts {
    read_exact(list).into_iter().map(|(name, amount)| (name, amount.rounded_to_millis())).collect()
}

pub(crate) fn read_exact(list: &Value) -> Amounts {
    list.entries().filter_map(|(name, value)| Some((name.clone(), Quantity::of(value)?))).collect()
}

pub(crate) fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = *sum + *amount;
    }
}

fn raise(peak: &mut Amounts, other: &Amounts) {
    for (name, amount) in other {
        let highest = peak.entry(name.clone()).or_insert(*amount);
        *highest = (*highest).max(*amount);
    }
}

/// The most that a pod's containers ask for at one time. Init containers run in turn, beside the sidecars before them.
pub(crate) fn of_containers(spec: &Value, side: &str, read: fn(&Value) -> Amounts) -> Amounts {
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in spec["initContainers"].items() {
        let mut now = running.clone();
        add(&mut now, &read(&container["resources"][side]));
        raise(&mut peak, &now);
        if container["restartPolicy"] == "Always" {
            running = now;
        }
    }
    spec["containers"].items().iter().for_each(|container| add(&mut running, &read(&container["resources"][side])));
    raise(&mut peak, &running);
    peak
}

/// What the pod states for itself overrides its containers' sum.
pub(crate) fn of_pod(spec: &Value, side: &str) -> Amounts {
    let mut total = of_containers(spec, side, read);
    total.extend(read(&spec["resources"][side]));
    total
}

pub(crate) fn has_pod_level(spec: &Value) -> bool {
    SIDES.iter().any(|side| spec["resources"][side].entries().next().is_some())
}

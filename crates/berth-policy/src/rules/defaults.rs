//! What a server fills in before admission, as far as a rule is likely to look at it.

use berth_manifest::pod::{self, PodSpec};
use berth_manifest::{FieldPath, GroupKind, Image, ValueExt, kinds};
use serde_json::{Value, json};

use crate::amounts;

pub(crate) fn fill(group_kind: GroupKind<'_>, object: &mut Value) {
    match group_kind {
        kinds::DEPLOYMENT | kinds::REPLICA_SET | kinds::REPLICATION_CONTROLLER | kinds::STATEFUL_SET => {
            object.fill_at(&["spec", "replicas"], 1);
        }
        kinds::SERVICE => object.fill_at(&["spec", "type"], "ClusterIP"),
        kinds::CLAIM => object.fill_at(&["spec", "volumeMode"], "Filesystem"),
        kinds::SECRET => object.fill_at(&["type"], "Opaque"),
        kinds::POD => fill_pod(object),
        _ => {}
    }
    if let Some(template) = pod::template_keys(group_kind).and_then(|keys| FieldPath::of(keys).get_mut(object)) {
        fill_template(template);
    }
}

fn fill_template(template: &mut Value) {
    template.fill_at(&["spec", "restartPolicy"], "Always");
    template.fill_at(&["spec", "dnsPolicy"], "ClusterFirst");
    template.fill_at(&["spec", "schedulerName"], "default-scheduler");
    template.fill_at(&["spec", "securityContext"], json!({}));
    template.fill_at(&["spec", "terminationGracePeriodSeconds"], 30);
    each_container(template, |container| {
        let image = Image::parse(container["image"].text());
        let moves = image.is_some_and(|image| image.tag.map_or(image.digest.is_none(), |tag| tag == "latest"));
        container.fill_at(&["imagePullPolicy"], if moves { "Always" } else { "IfNotPresent" });
        container.fill_at(&["resources"], json!({}));
        ports(container).for_each(|port| port.fill_at(&["protocol"], "TCP"));
    });
    let volumes = template.pointer_mut("/spec/volumes").and_then(Value::as_array_mut).into_iter().flatten();
    for volume in volumes.filter(|volume| volume.entries().all(|(key, source)| key == "name" || source.is_null())) {
        volume.set_at(&["emptyDir"], json!({}));
    }
}

/// These are given to a pod, and not to a template.
fn fill_pod(pod: &mut Value) {
    let has_host_network = pod["spec"]["hostNetwork"] == true;
    each_container(pod, |container| {
        for (name, limit) in container["resources"]["limits"].clone().entries() {
            container.fill_at(&["resources", "requests", name], limit.clone());
        }
        for port in ports(container).filter(|port| has_host_network && port["hostPort"].count() == 0) {
            port.set_at(&["hostPort"], port["containerPort"].clone());
        }
    });
    let limits = amounts::read(&pod["spec"]["resources"]["limits"]);
    if !limits.is_empty() {
        // The server adds these up before it rounds them.
        let mut requested = amounts::of_containers(&pod["spec"], "requests", amounts::read_exact);
        requested.retain(|name, _| matches!(name.as_str(), "cpu" | "memory"));
        for (name, amount) in requested.iter().chain(&limits) {
            pod.fill_at(&["spec", "resources", "requests", name], amount.to_string());
        }
    }
    pod.fill_at(&["spec", "enableServiceLinks"], true);
    let Some(tolerations) = pod.get_mut("spec").and_then(|spec| spec.child_list("tolerations")) else { return };
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers = |given: &Value| {
            [key, ""].contains(&given["key"].text()) && ["NoExecute", ""].contains(&given["effect"].text())
        };
        if !tolerations.iter().any(covers) {
            tolerations
                .push(json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}));
        }
    }
}

fn each_container(pod: &mut Value, mut edit: impl FnMut(&mut Value)) {
    let paths: Vec<_> = PodSpec::of_pod(pod).containers().map(|(path, _)| path).collect();
    for path in paths {
        path.get_mut(pod).map(&mut edit);
    }
}

fn ports(container: &mut Value) -> impl Iterator<Item = &mut Value> {
    container.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten()
}

//! Plays what a cluster has outside its control plane: a kubelet, a volume provisioner and a load balancer.

use std::cell::Cell;
use std::net::Ipv4Addr;

use berth_cluster::{Address, Change, Cluster, Error, Partial, Resource, Selector, Write};
use berth_manifest::{GroupKind, ValueExt, kinds};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

const NODE: &str = "sandbox";
const PROVISIONER: &str = "berth.dev/sandbox";

/// From ranges that are set aside for documentation and benchmarks, and so lead nowhere.
const NODE_ADDRESS: &str = "192.0.2.1";
const LOAD_BALANCER_ADDRESS: &str = "192.0.2.2";
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub(crate) async fn register(cluster: &Cluster) -> Result<(), Error> {
    let nodes = Resource::built_in(berth_manifest::kinds::NODE);
    let labels = json!({"kubernetes.io/hostname": NODE, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE, "labels": labels}});
    cluster.apply::<Partial>(nodes.at("", NODE), &node, Write::Real).await?;
    let room = json!({"cpu": "1000", "memory": "4Ti", "ephemeral-storage": "100Ti", "pods": "100000"});
    let status = json!({
        "capacity": room,
        "allocatable": room,
        "addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}],
        "conditions": [{"type": "Ready", "status": "True", "reason": "Sandbox", "message": "containers do not run here"}],
    });
    cluster.merge_status(nodes.at("", NODE), status).await?;

    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": PROVISIONER,
        "allowVolumeExpansion": true,
    });
    let classes = Resource::built_in(kinds::STORAGE_CLASS);
    cluster.apply::<Partial>(classes.at("", "standard"), &class, Write::Real).await.map(drop)
}

/// Returns only if a watch fails.
pub(crate) async fn play(cluster: &Cluster) -> Error {
    let started = Cell::new(0);
    let run_pod = async |address: Address<'_>, pod: &Value| run_pod(cluster, address, pod, &started).await;
    let ended = futures::try_join!(
        for_each(cluster, kinds::POD, Selector::field("spec.nodeName", NODE), run_pod),
        for_each(cluster, kinds::SERVICE, Selector::default(), async |address, service| balance(
            cluster, address, service
        )
        .await),
        for_each(cluster, kinds::CLAIM, Selector::default(), async |_, claim| provision(cluster, claim).await),
        for_each(cluster, kinds::VOLUME, Selector::default(), async |address, volume| reclaim(
            cluster, address, volume
        )
        .await),
    );
    ended.err().unwrap_or(Error::Unreadable("the watches ended".into()))
}

async fn for_each(
    cluster: &Cluster,
    kind: GroupKind<'_>,
    selector: Selector,
    act: impl AsyncFn(Address<'_>, &Value) -> Result<(), Error>,
) -> Result<(), Error> {
    let resource = Resource::built_in(kind);
    let objects = cluster.watch(&resource, "", &selector).map_ok(|change| match change {
        Change::Snapshot(objects) => objects,
        Change::Changed(object) => vec![object],
        Change::Deleted(_) => Vec::new(),
    });
    let objects = objects.map_ok(|objects| stream::iter(objects).map(Ok)).try_flatten();
    let act_on = async |object: Value| {
        let metadata = &object["metadata"];
        // A write fails if the object has moved on or gone, and the watch tells of that too.
        _ = act(resource.at(metadata["namespace"].text(), metadata["name"].text()), &object).await;
        Ok(())
    };
    objects.try_for_each_concurrent(16, act_on).await
}

/// A pod that is meant to end succeeds at once, and any other is ready at once.
async fn run_pod(cluster: &Cluster, address: Address<'_>, pod: &Value, started: &Cell<u32>) -> Result<(), Error> {
    if pod["metadata"]["deletionTimestamp"].is_string() {
        let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
        return cluster.delete(address, at_once).await.map(drop);
    }
    if pod["status"]["phase"] != "Pending" {
        return Ok(());
    }
    let (spec, now) = (&pod["spec"], format!("{:.0}", jiff::Timestamp::now()));
    let keeps_running = spec["restartPolicy"] == "Always";
    let status_of = |container: &Value, runs: bool| {
        let ended = json!({"terminated": {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}});
        let state = if runs { json!({"running": {"startedAt": now}}) } else { ended };
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": keeps_running,
            "started": runs,
            "restartCount": 0,
            "state": state,
        })
    };
    let init = spec["initContainers"]
        .items()
        .iter()
        .map(|init| status_of(init, keeps_running && init["restartPolicy"] == "Always"));
    let gates = spec["readinessGates"].items().iter().map(|gate| (gate["conditionType"].text(), true));
    let conditions =
        [("PodScheduled", true), ("Initialized", true), ("ContainersReady", keeps_running), ("Ready", keeps_running)];
    let condition = |(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now});
    let ip = Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + started.replace(started.get() + 1));
    let containers = spec["containers"].items().iter().map(|container| status_of(container, keeps_running));
    let status = json!({
        "phase": if keeps_running { "Running" } else { "Succeeded" },
        "startTime": now,
        "hostIP": NODE_ADDRESS,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": conditions.into_iter().chain(gates).map(condition).collect::<Value>(),
        "initContainerStatuses": init.collect::<Value>(),
        "containerStatuses": containers.collect::<Value>(),
    });
    cluster.merge_status(address, status).await
}

async fn balance(cluster: &Cluster, address: Address<'_>, service: &Value) -> Result<(), Error> {
    if service["spec"]["type"] != "LoadBalancer" || service["status"]["loadBalancer"]["ingress"].is_array() {
        return Ok(());
    }
    cluster.merge_status(address, json!({"loadBalancer": {"ingress": [{"ip": LOAD_BALANCER_ADDRESS}]}})).await
}

/// Serves every storage class, so that an app which brings its own works too.
async fn provision(cluster: &Cluster, claim: &Value) -> Result<(), Error> {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    if spec["volumeName"].is_string() || metadata["annotations"]["volume.kubernetes.io/storage-provisioner"].is_null() {
        return Ok(());
    }
    let name = format!("pvc-{}", metadata["uid"].text());
    let volume = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}},
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
            "csi": {"driver": "sandbox.berth.dev", "volumeHandle": name},
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": spec["storageClassName"],
            "volumeMode": spec["volumeMode"],
        },
    });
    cluster.create::<Partial>(Resource::built_in(kinds::VOLUME).at("", &name), &volume, Write::Real).await.map(drop)
}

async fn reclaim(cluster: &Cluster, address: Address<'_>, volume: &Value) -> Result<(), Error> {
    let is_own = volume["metadata"]["annotations"]["pv.kubernetes.io/provisioned-by"] == PROVISIONER;
    if is_own && volume["status"]["phase"] == "Released" && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
    {
        cluster.delete(address, json!({})).await?;
    }
    Ok(())
}

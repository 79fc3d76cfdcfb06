//! Quota over a whole deploy. What preflight lets through is deployed too, so that the controllers confirm it.

use crate::support::manifests::*;
use crate::support::{Cluster, Scene, eventually};

fn sized(kind: &str, name: &str, spec: &str, memory: &str) -> String {
    workload(kind, name, spec, "", &format!("resources: {{requests: {{memory: {memory}}}}}"))
}

fn using(scene: &Scene<'_>, name: &str, amount: &str) {
    eventually("the quota has caught up", || scene.get("resourcequota/budget")["status"]["used"][name] == amount);
}

#[test]
fn a_refusal_shows_the_sum_and_what_would_fit() {
    let scene = Scene::new();
    scene.given(&[&quota("requests.memory: 1Gi"), &limit_range("type: Container, defaultRequest: {memory: 256Mi}")]);
    scene.app(&[&deployment("web", 6)]).refused("").says_in_order(&[
        "error: Deployment $NS/web needs more memory than ResourceQuota \"budget\" has left",
        "--> app.yaml:6:13",
        "^ 6 pods × 256Mi = 1536Mi of requests.memory; 1Gi is free",
        "256Mi is the default of LimitRange \"bounds\"",
        "hint: 4 replicas fit",
    ]);
    scene.app(&[&deployment("web", 4)]).deploy("").ok();
}

#[test]
fn old_pods_make_room_as_the_strategy_allows() {
    let scene = Scene::new();
    let at = |memory, strategy: &str| {
        sized("Deployment", "web", &format!("replicas: 2\n  strategy: {{{strategy}}}"), memory)
    };
    scene.given(&[&quota("requests.memory: 200Mi")]).app(&[&at("100Mi", "")]).deploy("").ok();
    scene.app(&[&at("90Mi", "")]).refused("").says("no room in ResourceQuota \"budget\" for a rolling update");
    scene
        .app(&[&at("101Mi", "type: Recreate")])
        .refused("")
        .says("2 pods × 101Mi = 202Mi of requests.memory; 200Mi is free");
    scene.app(&[&at("60Mi", "rollingUpdate: {maxUnavailable: 1, maxSurge: 0}")]).deploy("").ok();
    using(&scene, "requests.memory", "120Mi");
    // The first new pod fits beside both old ones. The second does not fit beside it and the last old one.
    scene.app(&[&at("71Mi", "")]).refused("").says("for a rolling update");
    scene.app(&[&at("70Mi", "")]).plan("").ok();
}

#[test]
fn what_is_scaled_down_makes_room_and_what_is_pruned_does_not() {
    let scene = Scene::new();
    scene.given(&[&quota("pods: 2")]).app(&[&deployment("old", 2)]).deploy("").ok();
    scene.app(&[&deployment("new", 2)]).refused("").says("prune first, or pass --no-wait");
    scene.app(&[&deployment("old", 1), &deployment("new", 2)]).refused("").says("1 replica fits");
    scene.app(&[&deployment("old", 1), &deployment("new", 1)]).deploy("").ok();
    using(&scene, "pods", "2");
    scene.app(&[&deployment("new", 2)]).deploy("--no-wait").ok();
    eventually("both pods run", || scene.get("deployment/new")["status"]["readyReplicas"] == 2);
}

#[test]
fn a_quota_of_the_deploy_counts_what_is_there_already() {
    let scene = Scene::new();
    scene.given(&[&pod("theirs", IMAGE), &config_map("theirs", "")]);
    scene.app(&[&quota("pods: 2, count/configmaps: 2"), &deployment("web", 2), &config_map("own", "")]);
    scene.refused("").says("2 of pods; 1 is free").says("ConfigMap $NS/own needs more count/configmaps");
    scene.app(&[&quota("pods: 2"), &deployment("web", 1)]).deploy("").ok();
    scene.settle().app(&[&quota("pods: 3"), &deployment("web", 2)]).deploy("").ok();
}

#[test]
fn objects_that_each_fit_are_added_up() {
    let scene = Scene::new();
    scene.given(&[&quota("services.nodeports: 1, requests.storage: 1500Mi, secrets: 3")]);
    let [a, b] =
        ["a", "b"].map(|name| [service(name, "type: NodePort"), claim(name, ""), secret(name, "")].join("\n---\n"));
    scene
        .app(&[&a, &b])
        .refused("")
        .says("more services.nodeports")
        .says("more storage")
        .says("the release's record takes 2");
    scene.app(&[&a]).deploy("--no-wait").ok();
}

#[test]
fn a_quota_too_small_for_the_record_is_refused() {
    let scene = Scene::new();
    scene.given(&[&quota("secrets: 1")]).app(&[&config_map("a", "")]).refused("").says("cannot be recorded");
}

#[test]
fn claims_that_exist_are_not_counted_again() {
    let scene = Scene::new();
    let replicas = |count: u32| stateful_set("db", "1Gi").replace("spec:\n", &format!("spec:\n  replicas: {count}\n"));
    scene.given(&[&quota("requests.storage: 2Gi"), &limit_range("type: PersistentVolumeClaim, max: {storage: 1Gi}")]);
    scene
        .app(&[&stateful_set("db", "2Gi")])
        .refused("")
        .says("maximum storage usage per PersistentVolumeClaim is 1Gi, but request is 2Gi");
    scene.app(&[&replicas(1)]).deploy("").ok();
    scene.app(&[&replicas(3)]).refused("").says("2 claims × 1Gi = 2Gi of requests.storage; 1Gi is free");
    scene.app(&[&replicas(2)]).deploy("").ok();
}

#[test]
fn scopes_nodes_and_turns_decide_what_counts() {
    let scene = Scene::without_namespace(Cluster::shared());
    let with =
        |quota: &str, workloads: &[&str]| scene.app(&[&[&*namespace("$NS"), quota], workloads].concat()).plan("");
    let best_effort = quota("pods: 0").replace("spec: {", "spec: {scopes: [BestEffort], ");
    with(&best_effort, &[&sized("Deployment", "web", "", "1Mi")]).ok();
    with(&best_effort, &[&deployment("web", 1)]).exits(3);
    with(&quota("pods: 0"), &[&workload("DaemonSet", "agent", "", "nodeSelector: {pool: none}", "")]).ok();
    with(&quota("pods: 0"), &[&workload("DaemonSet", "agent", "", "", "")]).exits(3);
    let jobs = ["a", "b"].map(|name| sized("Job", name, "parallelism: 3", "1Gi"));
    with(&quota("memory: 1Gi"), &[&jobs[0], &jobs[1]]).ok().omits("warning");
    with(&quota("memory: 1Gi"), &[&jobs[0], &sized("Deployment", "web", "", "1Mi")]).ok().says("if it gets its turn");
    with(&quota("memory: 1023Mi"), &[&jobs[0]]).exits(3).says("Job $NS/a needs more memory");
}

#[test]
fn quota_that_the_deploy_raises_or_frees_is_waited_for() {
    let scene = Scene::new();
    let (open, closed) = (|name| service(name, "type: NodePort"), |name| service(name, "type: ClusterIP"));
    scene.app(&[&quota("services.nodeports: 1"), &open("z")]).deploy("").ok();
    using(&scene, "services.nodeports", "1");
    scene.app(&[&quota("services.nodeports: 1"), &open("a"), &closed("z")]).deploy("").ok();
    scene.app(&[&quota("services.nodeports: 2"), &open("a"), &open("b"), &closed("z")]).deploy("").ok();
    using(&scene, "services.nodeports", "2");
    scene.app(&[
        &quota("services.nodeports: 2"),
        &open("a"),
        &open("c"),
        &service("b", "type: NodePort, selector: {a: b}"),
    ]);
    scene.refused("").says("needs more services.nodeports");
}

#[test]
fn the_record_needs_room_before_the_deploy_can_raise_a_quota() {
    let scene = Scene::new();
    scene.app(&[&quota("secrets: 2"), &config_map("a", "v: one")]).deploy("").ok();
    using(&scene, "secrets", "2");
    scene
        .app(&[&quota("secrets: 50"), &config_map("a", "v: two")])
        .refused("")
        .says("cannot be recorded")
        .says("raise it first");
    scene.kubectl(r#"patch resourcequota budget -p {"spec":{"hard":{"secrets":"3"}}}"#).ok();
    eventually("it is in force", || scene.get("resourcequota/budget")["status"]["hard"]["secrets"] == "3");
    scene.deploy("").ok();
}

#[test]
fn shifted_ordinals_need_room() {
    let scene = Scene::new();
    let from = |start| workload("StatefulSet", "db", &format!("replicas: 1\n  ordinals: {{start: {start}}}"), "", "");
    scene.given(&[&quota("pods: 1")]).app(&[&from(0)]).deploy("").ok();
    using(&scene, "pods", "1");
    scene.app(&[&from(5)]).refused("").says("no room");
}

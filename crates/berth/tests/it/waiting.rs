use crate::support::Scene;
use crate::support::manifests::*;

#[test]
fn each_built_in_kind_is_awaited() {
    let scene = Scene::new();
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: pod}, spec: {containers: [{name: a, image: a}]}}";
    let [deployment, set, daemon, job] =
        ["Deployment", "StatefulSet", "DaemonSet", "Job"].map(|kind| workload(kind, &kind.to_lowercase(), "", "", ""));
    scene.app(&[&deployment, &set, &daemon, &job, pod, &claim("data", ""), &service("front", "type: LoadBalancer")]);
    let outcome = scene.deploy("").ok();
    assert_eq!(outcome.stderr.matches("\nready  ").count(), 7, "{}", outcome.stderr);
    assert_eq!(scene.get("daemonset/daemonset")["status"]["numberAvailable"], 1);
    assert_eq!(scene.get("job/job")["status"]["succeeded"], 1);
    assert_eq!(scene.get("pvc/data")["status"]["phase"], "Bound");
    scene.berth("status").ok().says("7 objects: 7 ready");
}

#[test]
fn a_claim_that_waits_for_its_first_pod_does_not_hold_the_deploy() {
    let scene = Scene::new();
    let class = "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.com/late, volumeBindingMode: WaitForFirstConsumer}";
    scene.app(&[&claim("unused", "storageClassName: $NS"), class]).deploy("--timeout 60s").ok();
    assert_eq!(scene.get("pvc/unused")["status"]["phase"], "Pending");
}

#[test]
fn a_custom_resource_is_awaited_at_its_current_generation() {
    let scene = Scene::new();
    let group = "$NS.example.com";
    let report = |generation: u32, condition: &str| {
        let status = format!(r#"{{"status":{{"observedGeneration":{generation},"conditions":[{condition}]}}}}"#);
        scene.kubectl(&format!("patch widgets.{group}/a --subresource status --type merge -p {status}")).ok();
    };
    let start = |size| {
        scene
            .app(&[&crd(group, "size: {type: integer}"), &widget(group, "a", &format!("size: {size}"))])
            .start("deploy app.yaml --yes")
    };
    start(1).finish().ok().says("no controller has reported on it");

    report(1, r#"{"type":"Ready","status":"True"}"#);
    let running = start(2).until("has not seen this version");
    report(2, r#"{"type":"Ready","status":"False","reason":"Growing"}"#);
    let running = running.until("Growing");
    report(2, r#"{"type":"Ready","status":"True"}"#);
    running.finish().ok();

    let running = start(3).until("has not seen this version");
    report(3, r#"{"type":"Stalled","status":"True","reason":"TooBig"}"#);
    scene.neutral(running.finish()).exits(1).says("Widget $NS/a failed: TooBig");
}

#[test]
fn refused_pods_fail_the_deploy_with_the_reason_every_time() {
    let scene = Scene::new();
    scene.kubectl("label namespace $NS pod-security.kubernetes.io/enforce=restricted").ok();
    for kind in ["Deployment", "StatefulSet", "Job"] {
        scene.app(&[&workload(kind, "web", "", "", "")]);
        for _ in 0..2 {
            scene
                .deploy("--timeout 60s --no-preflight")
                .exits(1)
                .says("failed: its pods cannot be created (FailedCreate): violates PodSecurity");
        }
    }
    scene.berth("list").ok().says("failed");
}

#[test]
fn the_servers_warnings_are_shown_once() {
    let scene = Scene::new();
    scene.kubectl("label namespace $NS pod-security.kubernetes.io/warn=restricted").ok();
    let outcome = scene.app(&[&deployment("web", 0)]).deploy("").ok();
    assert_eq!(
        outcome.stderr.matches("warning: Deployment $NS/web: would violate PodSecurity").count(),
        1,
        "{}",
        outcome.stderr
    );
}

#[test]
fn an_unschedulable_pod_is_the_reason_given() {
    let scene = Scene::new();
    let stuck = workload("Deployment", "web", "", "nodeSelector: {disk: none}", "");
    scene.app(&[&annotated(&stuck, "berth.dev/wait: 'false'")]).deploy("").ok();
    scene.app(&[&stuck]).deploy("").exits(1).says_in_order(&[
        "failed: pod web-",
        "is unschedulable",
        "didn't match Pod's node affinity",
    ]);
    scene.berth("status").ok().says_in_order(&["pending  Deployment $NS/web", "is unschedulable"]);
}

#[test]
fn a_deploy_that_did_not_wait_is_awaited_by_the_next() {
    let scene = Scene::new();
    scene.app(&[&workload("Deployment", "web", "", "nodeSelector: {disk: none}", "")]).deploy("--no-wait").ok();
    assert!(
        scene.writes(|| drop(scene.deploy("--timeout 2s").exits(1).says("Deployment $NS/web timed out"))).is_empty()
    );
}

#[test]
fn a_rollout_that_someone_has_paused_is_no_success() {
    let scene = Scene::new();
    scene.app(&[&deployment("web", 1)]).deploy("").ok();
    scene.kubectl("rollout pause deployment/web").ok();
    scene
        .app(&[&deployment("web", 1).replace(IMAGE, "other")])
        .deploy("")
        .exits(1)
        .says("someone has paused its rollout");
}

use crate::support::manifests::*;
use crate::support::{Cluster, Scene};

#[test]
fn objects_follow_what_they_need_whatever_the_files_order() {
    let scene = Scene::without_namespace(Cluster::shared());
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: user}, spec: {serviceAccountName: account, priorityClassName: $NS, \
               containers: [{name: a, image: a, envFrom: [{configMapRef: {name: settings}}]}]}}";
    scene.app(&[
        pod,
        &widget("$NS.example.com", "instance", ""),
        &config_map("settings", ""),
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: account}}",
        "{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NS}, value: 5}",
        "{apiVersion: v1, kind: LimitRange, metadata: {name: limits}, spec: {limits: [{type: Container, default: {cpu: 7m}}]}}",
        &crd("$NS.example.com", ""),
        &namespace("$NS"),
    ]);
    let outcome = scene.deploy("--no-wait").ok();
    outcome.clone().says_in_order(&["created   LimitRange", "created   ConfigMap", "created   Pod"]);
    outcome.says_in_order(&["ready     CustomResourceDefinition", "created   Widget"]);
    assert_eq!(scene.get("pod/user")["spec"]["containers"][0]["resources"]["limits"]["cpu"], "7m");
}

#[test]
fn a_dry_run_may_fail_for_want_of_what_the_deploy_writes_first() {
    let scene = Scene::new();
    let group = "$NS.example.com";
    scene.app(&[&crd(group, "colour: {type: string}"), &widget(group, "a", "")]).deploy("--no-wait").ok();
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: user}, spec: {serviceAccountName: account, containers: [{name: a, image: a}]}}";
    scene
        .app(&[&crd(group, "colour: {type: string}"), &widget(group, "a", "size: 1"), pod])
        .deploy("--no-wait")
        .exits(3)
        .says("spec.size")
        .says(r#""account" not found"#);

    let account = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: account}}";
    scene.app(&[&crd(group, "size: {type: integer}"), &widget(group, "a", "size: 1"), pod, account]);
    scene.deploy("--no-wait").ok().says("they need ServiceAccount $NS/account, which this deploy writes first");
    assert_eq!(scene.get("widgets.$NS.example.com/a")["spec"]["size"], 1);
}

#[test]
fn a_declared_dependency_holds_back_its_dependents_only() {
    let scene = Scene::new();
    let group = "$NS.example.com";
    let gate = annotated(&widget(group, "gate", ""), "berth.dev/ready-when: Open");
    scene.app(&[
        &annotated(&config_map("held", ""), "berth.dev/depends-on: Widget/gate"),
        &config_map("free", ""),
        &crd(group, ""),
        &gate,
    ]);
    let running = scene.start("deploy app.yaml --yes --no-wait").until("it has no Open condition yet");
    assert_eq!(scene.names("configmaps"), ["configmap/free"]);

    let open = r#"{"status":{"conditions":[{"type":"Open","status":"True"}]}}"#;
    scene.kubectl(&format!("patch widgets.{group}/gate --subresource status --type merge -p {open}")).ok();
    running.finish().ok();
    assert_eq!(scene.names("configmaps").len(), 2);
    scene.berth("delete --yes").ok().says_in_order(&[
        "deleted   ConfigMap $NS/held",
        "deleted   Widget",
        "deleted   ConfigMap $NS/free",
    ]);
}

#[test]
fn a_cycle_or_an_unknown_dependency_is_an_input_error() {
    let scene = Scene::new();
    let web = workload("Deployment", "web", "", "", "envFrom: [{configMapRef: {name: settings}}]");
    let settings = annotated(&config_map("settings", ""), "berth.dev/depends-on: 'deployment/web, Deployment/wbe'");
    scene.app(&[&web, &settings]).deploy("").exits(2).says_in_order(&[
        "depends on `Deployment/wbe`, which is not in this deploy",
        "did you mean `Deployment/web`?",
        "in a cycle: Deployment $NS/web → ConfigMap $NS/settings → Deployment $NS/web",
    ]);
}

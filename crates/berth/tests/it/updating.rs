use serde_json::json;

use crate::support::Scene;
use crate::support::manifests::*;
use crate::support::proxy::{Fault, FaultProxy};

#[test]
fn nothing_is_added_to_selectors_or_templates() {
    let scene = Scene::new();
    scene.app(&[&deployment("web", 1), &config_map("a", "a: b")]).deploy("").ok();
    let (web, pods) = (scene.get("deployment/web"), scene.names("pods"));
    assert_eq!(web["spec"]["selector"], json!({"matchLabels": {"app": "web"}}));
    assert_eq!(web["spec"]["template"]["metadata"], json!({"labels": {"app": "web"}}));
    scene
        .app(&[&with_metadata(&deployment("web", 1), "labels: {tier: front}"), &config_map("a", "a: c")])
        .deploy("")
        .ok();
    assert_eq!(scene.names("pods"), pods);
}

#[test]
fn replicas_are_left_to_an_autoscaler() {
    let scene = Scene::new();
    let web = |spec, mode| workload("Deployment", "web", spec, "", &format!("args: [{mode}]"));
    let replicas = || scene.get("deployment/web")["spec"]["replicas"].clone();
    scene.app(&[&web("replicas: 3", "a")]).deploy("").ok();
    // Dropping the count while Berth is its only owner would reset it to 1.
    scene.app(&[&web("", "b"), AUTOSCALER]).deploy("").ok();
    assert_eq!(replicas(), 3);

    scene.kubectl("scale deployment/web --replicas 5").ok();
    assert!(scene.writes(|| drop(scene.deploy("").ok().omits("drift"))).is_empty());
    scene.app(&[&web("replicas: 2", "c"), AUTOSCALER]).deploy("").ok().omits("spec.replicas");
    assert_eq!(replicas(), 5);

    scene.app(&[&web("replicas: 2", "c")]).deploy("").ok();
    assert_eq!(replicas(), 2);
    scene.kubectl_apply(&[AUTOSCALER]);
    scene.kubectl("scale deployment/web --replicas 4").ok();
    scene.app(&[&web("replicas: 2", "d")]).deploy("").ok();
    assert_eq!(replicas(), 4);
}

#[test]
fn autoscalers_are_found_in_many_namespaces_with_one_list_or_without_the_right_to_it() {
    let scene = Scene::new();
    let homes: Vec<_> = (0..33).map(|number| format!("$NS-{number}")).collect();
    let in_each =
        |make: &dyn Fn(&str) -> String| homes.iter().map(|home| make(home)).collect::<Vec<_>>().join("\n---\n");
    let within = |document: &str, home: &str| with_metadata(document, &format!("namespace: {home}"));
    scene.app(&[&in_each(&namespace), &in_each(&|home| within(&deployment("web", 0), home))]).deploy("--no-wait").ok();
    scene.write("theirs.yaml", &within(AUTOSCALER, "$NS-7")).run("kubectl", "apply -f theirs.yaml").ok();
    scene.run("kubectl", "scale deployment/web -n $NS-7 --replicas 2").ok();

    let requests = scene.requests(|| drop(scene.plan("").ok().says("no changes, 66 unchanged")));
    assert_eq!(requests.iter().filter(|request| *request == "list horizontalpodautoscalers").count(), 1);
    let proxy = FaultProxy::start(&scene, |request| match request.line.contains("/v2/horizontalpodautoscalers") {
        true => Fault::Status(403, "forbidden"),
        false => Fault::None,
    });
    proxy.berth(&scene, "plan app.yaml").finish().ok().says("no changes, 66 unchanged");
}

#[test]
fn a_changed_job_is_replaced_unless_its_replacement_is_invalid() {
    let scene = Scene::new();
    let job = |extra| workload("Job", "migrate", "", "", extra);
    scene.app(&[&job("args: [a]")]).deploy("").ok();
    let first = scene.uid("job/migrate");
    scene.app(&[&job("args: [b], imagePullPolicy: Sometimes")]).deploy("").exits(3).says("imagePullPolicy");
    assert_eq!(scene.uid("job/migrate"), first);

    scene
        .app(&[&job("args: [b]")])
        .deploy("")
        .ok()
        .says("± replace Job $NS/migrate (spec.template cannot be changed in place)");
    assert_ne!(scene.uid("job/migrate"), first);
}

#[test]
fn a_job_that_cleans_itself_up_runs_once() {
    let scene = Scene::new();
    scene.app(&[&workload("Job", "once", "ttlSecondsAfterFinished: 0", "", "")]).deploy("").ok().says("ready     Job");
    scene.kubectl("wait --for delete job/once").ok();
    assert!(scene.writes(|| drop(scene.deploy("").ok())).is_empty());
}

#[test]
fn an_immutable_change_is_refused_unless_the_object_opts_in() {
    let scene = Scene::new();
    let set = |size| stateful_set("db", size);
    scene.app(&[&deployment("web", 1), &set("1Gi"), &claim("data", "")]).deploy("").ok();
    let pod = scene.uid("pod/db-0");
    let changed =
        [deployment("web", 1).replace("app: web", "app: other"), set("2Gi"), claim("data", "volumeMode: Block")];
    scene.app(&[&changed[0], &changed[1], &changed[2]]).deploy("").exits(3).says_in_order(&[
        "Deployment $NS/web cannot be updated: spec.selector is immutable",
        "app.yaml:7:3",
        "berth.dev/replace",
        "spec.volumeClaimTemplates is immutable",
        "spec.volumeMode is immutable",
    ]);

    let opted = changed.map(|manifest| annotated(&manifest, "berth.dev/replace: 'true'"));
    scene.app(&[&opted[0], &opted[1], &opted[2]]).deploy("").exits(3).says("would destroy data").omits("Deployment");
    scene.deploy("--delete-data").ok().says("3 replaced");
    assert_eq!(scene.get("deployment/web")["spec"]["selector"]["matchLabels"]["app"], "other");
    assert_eq!(scene.uid("pod/db-0"), pod);
}

#[test]
fn a_strategy_can_be_switched_and_switched_back() {
    let scene = Scene::new();
    let deploy = |spec| scene.app(&[&workload("Deployment", "web", spec, "", "")]).deploy("").ok();
    deploy("");
    deploy("strategy: {type: Recreate}").says("spec.strategy.type: RollingUpdate → Recreate");
    assert_eq!(scene.get("deployment/web")["spec"]["strategy"], json!({"type": "Recreate"}));
    deploy("");
    assert_eq!(scene.get("deployment/web")["spec"]["strategy"]["type"], "RollingUpdate");
}

#[test]
fn a_key_dropped_from_string_data_is_removed() {
    let scene = Scene::new();
    scene.app(&[&secret("login", "a: x, b: z")]).deploy("").ok();
    scene.app(&[&secret("login", "a: x")]).deploy("").ok();
    assert_eq!(scene.get("secret/login")["data"], json!({"a": "eA=="}));
}

#[test]
fn a_respelt_value_is_recorded_and_not_written() {
    let scene = Scene::new();
    let deploy = |cpu| {
        drop(
            scene
                .app(&[&workload("Deployment", "web", "", "", &format!("resources: {{limits: {{cpu: {cpu}}}}}"))])
                .deploy("")
                .ok(),
        )
    };
    deploy("0.5");
    assert!(!scene.writes(|| deploy("500m")).iter().any(|write| write.contains("deployments")));
    assert!(!scene.requests(|| deploy("500m")).iter().any(|request| request.starts_with("dry-run")));
}

#[test]
fn text_and_exported_objects_reach_the_cluster_as_written() {
    let scene = Scene::new();
    let exported = with_metadata(
        &config_map("text", r#"a: "x\x85y \u2028 \x7f 😀""#),
        "uid: abc\n  resourceVersion: '7'\n  creationTimestamp: null",
    );
    let role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: 'odd name?a=b#c'}}";
    scene.app(&[&exported, role]).deploy("").ok();
    assert_eq!(scene.get("configmap/text")["data"]["a"], "x\u{85}y \u{2028} \u{7f} 😀");
    assert_eq!(scene.names("roles"), ["role.rbac.authorization.k8s.io/odd name?a=b#c"]);
}

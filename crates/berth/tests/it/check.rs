//! `berth check`, and how a policy is read.

use berth_manifest::ValueExt;
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene, corpus, shared};

fn check(scene: &Scene<'_>, policy: &str, flags: &str) -> Outcome {
    scene.write("policy.yaml", policy).run(BERTH, &format!("check app.yaml --policy policy.yaml {flags}"))
}

#[test]
fn agrees_with_the_pod_security_corpus() {
    let Some(corpus) = shared("corpus/pod-security") else { return };
    let (scene, mut files) = (Scene::offline(), 0);
    for level in ["baseline", "restricted"] {
        scene.write("policy.yaml", &format!("PodSecurity: {{level: {level}}}"));
        for (folder, code, text) in [("pass", 0, "0 errors"), ("fail", 3, "violates PodSecurity")] {
            for file in corpus.join(level).join("v1.37").join(folder).read_dir().unwrap().flatten() {
                Outcome::of(scene.command(BERTH, "check --policy policy.yaml").arg(file.path())).exits(code).says(text);
                files += 1;
            }
        }
    }
    assert_eq!(files, 148);
}

#[test]
fn real_apps_pass() {
    for app in ["kube-prometheus/manifests", "argo-cd/manifests/install.yaml", "ingress-nginx/charts/ingress-nginx"] {
        let Some(path) = corpus(app) else { return };
        Outcome::of(Scene::offline().command(BERTH, "check").arg(path)).ok().says(": 0 errors");
    }
}

#[test]
fn mutators_run_first_and_keep_hardening() {
    let scene = Scene::offline();
    let hardened = "securityContext: {runAsUser: 0, readOnlyRootFilesystem: true}";
    scene.app(&[&web(
        &format!("securityContext: {{runAsNonRoot: true}}, initContainers: [{{name: i, image: r.test/i, {hardened}}}]"),
        "",
    )]);
    let policy = |allowed: &str| {
        format!(
            "HostPathEnforcer: '--host-paths-allowed={allowed}'\nUidEnforcer: ''\nHostAutomounter: --host-automounts /etc/ldap.conf"
        )
    };
    let with_user = |user: &str, allowed, flags| {
        scene.write("state.yaml", &annotated(&namespace("default"), &format!("RunAsUser: '{user}'")));
        check(&scene, &policy(allowed), &format!("--cluster-state state.yaml {flags}"))
    };
    with_user("7", "/etc", "")
        .exits(3)
        .says("/etc/ldap.conf is not an allowed host path")
        .says("HostAutomounter mounts it");
    with_user("0", "/etc/ldap.conf", "").exits(3).says("which is root");
    with_user("x", "/etc/ldap.conf", "").exits(3).says("not an integer");
    check(&scene, &policy("/etc/ldap.conf"), "")
        .ok()
        .says("unverified, 1 object: UidEnforcer: no --cluster-state lists");

    let patch = with_user("7", "/x,/etc/ldap.conf", "--json").ok().values().remove(0)["patch"].clone();
    let mut pod = scene.render("app.yaml").remove(0)["spec"]["template"].clone();
    json_patch::patch(&mut pod, &serde_json::from_value::<json_patch::Patch>(patch).unwrap()).unwrap();
    let init = &pod["spec"]["initContainers"][0];
    assert_eq!(pod["spec"]["securityContext"], json!({"runAsNonRoot": true, "runAsUser": 7, "fsGroup": 7}));
    assert_eq!(init["securityContext"], json!({"runAsUser": 7, "readOnlyRootFilesystem": true}));
    assert!(init["volumeMounts"].items().iter().any(|mount| mount["mountPath"] == "/etc/ldap.conf"));
}

#[test]
fn an_empty_list_allows_nothing() {
    let scene = Scene::offline();
    scene.app(&[&workload("Deployment", "idle", "replicas: 0", "volumes: [{name: v, hostPath: {path: /data}}]", "")]);
    check(&scene, "\u{feff}# none\r\nHostPathEnforcer:\r\nRegistryEnforcer: {}\r\n", "")
        .exits(3)
        .says("allowed: none")
        .says("approved: none");
}

#[test]
fn every_fault_of_a_policy_is_reported_with_its_place() {
    let scene = Scene::offline();
    let policy = "LimitRange: ''\nRegistryEnforcer: --enforced-docker-registy=r\nPodSecurity: {levle: baseline, version: '1.34'}\n\
                  HostPathEnforcer: {prefixes: [data]}\nUidEnforcer: true";
    check(scene.app(&[&web("", "")]), policy, "")
        .exits(2)
        .says_in_order(&["policy.yaml:1:", "did you mean `LimitRanger`?"])
        .says_in_order(&["policy.yaml:2:", "did you mean `--enforced-docker-registry`?"])
        .says("did you mean `level`?")
        .says("`1.34` is not a version")
        .says("`data` is not an absolute path")
        .says("`UidEnforcer` takes a mapping or a string of flags");
}

#[test]
fn the_cluster_state_supplies_quotas_and_says_what_is_absent() {
    let scene = Scene::offline();
    scene.app(&[&workload("Deployment", "web", "replicas: 2", "serviceAccountName: runner", "")]);
    let with =
        |state: &str| scene.write("state.yaml", state).run(BERTH, "check app.yaml -n shop --cluster-state state.yaml");
    let used = |pods: u32| format!("{}\nstatus: {{used: {{pods: '{pods}'}}}}", quota("pods: 3"));
    with(&used(1)).ok().says("ServiceAccount: no --cluster-state lists the cluster's serviceaccounts");
    with(&used(2)).exits(3).says("2 of pods; 1 is free");
    with(&object("v1", "ServiceAccount", "other", "")).exits(3).says("needs ServiceAccount \"runner\"");
    with(&namespace("other")).exits(3).says("is in a namespace that does not exist");
}

#[test]
fn reports_as_json_and_sarif() {
    let scene = Scene::offline();
    let policy = "RegistryEnforcer: {registries: [r.test]}";
    let events = check(scene.app(&[&web("", "")]), policy, "--format json").exits(3).values();
    let error = events.iter().find(|event| event["event"] == "error").unwrap();
    assert_eq!(
        [&error["rule"], &error["file"], &error["line"]],
        [&json!("RegistryEnforcer"), &json!("app.yaml"), &json!(10)]
    );
    assert_eq!(
        events.last().unwrap(),
        &json!({"event": "checked", "objects": 1, "errors": 1, "warnings": 0, "unverified": 1})
    );

    check(&scene, policy, "--format sarif --output report.sarif").exits(3).says("1 error");
    let report: Value = serde_json::from_str(&scene.read("report.sarif")).unwrap();
    let result = report["runs"][0]["results"].items().iter().find(|result| result["level"] == "error").unwrap();
    let location = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        [&report["version"], &result["ruleId"], &location["artifactLocation"]["uri"]],
        ["2.1.0", "RegistryEnforcer", "app.yaml"]
    );
    assert_eq!(location["region"]["startLine"], 10);
}

#[test]
fn a_policys_message_does_not_show_a_secret() {
    let scene = Scene::offline();
    let policy = admission_policy(
        "/secrets",
        "validations: [{expression: 'false', messageExpression: \"'saw ' + object.data.key\"}]",
        "",
    );
    scene.app(&[&namespace("$NS"), &policy, &secret("db", "key: hunter22")]);
    scene.run(BERTH, "check app.yaml -n $NS").exits(3).says("saw (secret)");
}

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::ValueExt;

use crate::support::Scene;
use crate::support::manifests::*;

fn never_ready() -> String {
    claim("never", "storageClassName: '', volumeName: none")
}

#[test]
fn history_says_what_happened_and_a_rollback_restores_it() {
    let scene = Scene::new();
    scene.berth("history").exits(2).says("there is no release");
    scene.app(&[&config_map("a", "v: one"), &config_map("first", "")]).deploy("").ok();
    scene.berth("rollback --yes").exits(2).says("no earlier revision");
    scene.app(&[&config_map("a", "v: two")]).deploy("").ok();
    scene.app(&[&config_map("a", "v: three"), &never_ready()]).deploy("--timeout 1s").exits(1);
    scene.berth("rollback 9 --yes").exits(2).says("no revision 9").says("1 (deployed), 2 (deployed), 3 (failed)");

    assert!(
        scene
            .writes(|| drop(scene.berth("rollback --dry-run").ok().says("back to revision 2").says("three → two")))
            .is_empty()
    );
    scene.berth("rollback --yes").ok().says("Rolled back $NS/app to revision 2, as revision 4");
    scene.berth("rollback 1 --yes").ok();
    assert_eq!(scene.names("configmaps"), ["configmap/a", "configmap/first"]);
    assert_eq!(scene.get("configmap/a")["data"]["v"], "one");
    scene.berth("rollback 1 --yes").ok().says("No changes");
    scene.berth("history --changes").ok().says_in_order(&[
        "2 created",
        "1 updated, 1 deleted",
        "delete ConfigMap $NS/first",
        "failed",
        "never",
        "rollback to 2",
        "rollback to 1",
    ]);
}

#[test]
fn a_rollback_passes_preflight_and_names_a_missing_chunk() {
    let scene = Scene::new();
    scene.app(&[&deployment("web", 3)]).deploy("").ok();
    let first = scene.names("secrets -l berth.dev/state=chunk");
    scene.app(&[&config_map("a", "")]).deploy("").ok();
    scene.given(&[&quota("pods: 1")]);
    assert!(scene.writes(|| drop(scene.berth("rollback --yes").exits(3).says("ResourceQuota"))).is_empty());
    scene.kubectl(&format!("delete --ignore-not-found {}", first.join(" "))).ok();
    scene.berth("rollback --yes").exits(1).says("damaged: Secret $NS/berth.$NS.app.").says("is missing");
}

#[test]
fn a_rollback_keeps_a_rotated_password() {
    let scene = Scene::new();
    let login = object("v1", "Secret", "login", "stringData: {url: 'db://me:${{ params.password }}@db'}");
    scene.write("berth.yaml", "sources: [{manifests: [app.yaml]}]\nparams: {password: {generate: password}}");
    scene.app(&[&login, &config_map("a", "v: one")]).berth("deploy --yes").ok();
    let url =
        || String::from_utf8(BASE64_STANDARD.decode(scene.get("secret/login")["data"]["url"].text()).unwrap()).unwrap();
    let old = url();
    scene.app(&[&login, &config_map("a", "v: two")]).berth("deploy --yes --rotate password").ok();
    let new = url();
    scene.berth("rollback --yes").ok().says("1 updated, 1 unchanged");
    assert!(url() == new && new != old);
    scene.berth("rollback --yes --rotate password").exits(2).says("cannot set or rotate");

    // Undoing a failure is different: the old password is the one that has worked.
    scene
        .app(&[&login, &never_ready()])
        .berth("deploy --yes --rotate password --rollback-on-failure --timeout 1s")
        .exits(1);
    assert_eq!(url(), new);
    scene.app(&[&login, &config_map("a", "v: one")]).berth("deploy --yes").ok();
    assert_eq!(url(), new);
}

#[test]
fn what_expressions_make_of_a_secret_stays_masked_without_them() {
    let scene = Scene::new();
    scene.write("berth.yaml", "sources: [{manifests: [app.yaml]}]\nparams: {pin: {secret: true}}");
    scene.app(&[&config_map("a", "text: 'pin ${{ params.pin }}!', made: '${{ params.pin + params.pin }}'")]);
    scene.berth("deploy --yes --set pin=qzx").ok();
    scene.berth("deploy --yes --set pin=qzx").ok().says("No changes");
    scene.berth("plan --set pin=qzy --output plan.json").ok().omits("qz");
    scene.berth("deploy --plan plan.json").ok().says("data.made").omits("qz");
    scene.berth("rollback --yes").ok().says("data.text").omits("qz");
}

#[test]
fn a_rollback_covers_modules_remote_images_and_chart_hooks() {
    let scene = Scene::new();
    let module = |name: &str, rest: &str| {
        format!("apiVersion: skaffold/v4beta11\nkind: Config\nmetadata: {{name: {name}}}\n{rest}")
    };
    let first = module(
        "first",
        "manifests: {rawYaml: [first.yaml]}\ndeploy: {kubectl: {remoteManifests: [deployment/theirs]}}",
    );
    let second = module("second", "manifests: {helm: {releases: [{name: c, chartPath: chart}]}}");
    scene.write("skaffold.yaml", &[first, second].join("\n---\n")).kubectl_apply(&[&deployment("theirs", 0)]);
    scene.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    let deploy = |value: &str, flags: &str| {
        let hook = annotated(&config_map("hook", ""), "helm.sh/hook: pre-rollback");
        scene.write("chart/templates/all.yaml", &[config_map("second", &format!("v: {value}")), hook].join("\n---\n"));
        scene.write("first.yaml", &config_map("first", &format!("v: {value}")));
        scene.berth(&format!("deploy --yes --images example.test/busybox:{value} {flags}")).ok();
    };
    let state = || {
        let image = scene.get("deployment/theirs")["spec"]["template"]["spec"]["containers"][0]["image"].clone();
        [image, scene.get("configmap/first")["data"]["v"].clone(), scene.get("configmap/second")["data"]["v"].clone()]
    };
    deploy("one", "");
    deploy("two", "-m first");
    deploy("three", "");
    scene.berth("rollback 2 --yes").ok().says("ConfigMap $NS/hook (pre-rollback hook)");
    assert_eq!(state(), ["example.test/busybox:two", "two", "one"]);
    scene.berth("rollback 3 --yes -m second").ok();
    assert_eq!(state(), ["example.test/busybox:two", "two", "three"]);
    scene.berth("rollback --yes -m first").ok();
    assert_eq!(state(), ["example.test/busybox:three", "three", "three"]);
}

#[test]
fn a_failed_deploy_is_undone_without_losing_what_was_there_before() {
    let (scene, flags) = (Scene::new(), "--rollback-on-failure --timeout 2s");
    scene
        .app(&[&config_map("a", "v: one"), &never_ready()])
        .deploy(flags)
        .exits(1)
        .says("what the deploy created was deleted");
    assert_eq!(scene.names("configmaps,persistentvolumeclaims"), ["persistentvolumeclaim/never"]);

    scene.app(&[&config_map("a", "v: one")]).deploy(flags).ok();
    scene.kubectl_apply(&[&config_map("theirs", "")]);
    scene.app(&[&config_map("a", "v: two"), &config_map("new", ""), &config_map("theirs", ""), &never_ready()]);
    scene.deploy(&format!("{flags} --adopt")).exits(1);
    scene
        .deploy(&format!("{flags} --adopt --delete-data"))
        .exits(1)
        .says("not bound")
        .says("was rolled back to revision");
    assert_eq!(scene.get("configmap/a")["data"]["v"], "one");
    assert_eq!(
        scene.names("configmaps,persistentvolumeclaims,leases"),
        ["configmap/a", "configmap/theirs", "persistentvolumeclaim/never"]
    );
}

use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::ValueExt;

use crate::support::manifests::*;
use crate::support::{BERTH, Cluster, Scene};

#[test]
fn a_saved_plan_applies_what_was_reviewed_once() {
    let scene = Scene::new();
    let login = object("v1", "Secret", "login", "stringData: {password: '${{ params.password }}'}");
    let hooks = "hooks: {after: [{host: {command: [touch, done]}}]}";
    scene.write(
        "berth.yaml",
        &format!("sources: [{{manifests: [app.yaml]}}]\nparams: {{password: {{generate: password}}}}\n{hooks}"),
    );
    scene.app(&[&login, &config_map("a", "v: reviewed")]);
    assert!(scene.writes(|| drop(scene.berth("plan --output plan.json --exit-code").exits(4))).is_empty());
    assert_eq!(scene.path("plan.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    scene.app(&[&login, &config_map("a", "v: edited")]);
    scene.berth("deploy --plan plan.json --set a=b").exits(2).says("cannot be used with");
    scene.berth("deploy --plan plan.json --adopt").exits(2).says("cannot be used with");
    scene.berth("deploy --plan plan.json --name other").exits(2).says("the plan has the name app, not other");
    scene.run(BERTH, "deploy --plan plan.json").ok().says("2 created");
    assert_eq!(scene.get("configmap/a")["data"]["v"], "reviewed");
    assert!(scene.path("done").exists());
    let password =
        String::from_utf8(BASE64_STANDARD.decode(scene.get("secret/login")["data"]["password"].text()).unwrap())
            .unwrap();
    scene.berth("params --reveal").ok().says(&password);
    scene.berth("deploy --plan plan.json").exits(3).says("release $NS/app has changed since the plan was made");

    scene
        .write("cut.json", &scene.read("plan.json")[..200])
        .berth("deploy --plan cut.json")
        .exits(2)
        .says("is cut short");
}

#[test]
fn a_saved_plan_is_refused_once_anything_in_it_has_changed() {
    let scene = Scene::new();
    scene.app(&[&deployment("web", 1), &config_map("a", "v: one"), &config_map("old", "")]).deploy("").ok();
    scene.app(&[&deployment("web", 2), &config_map("a", "v: one"), &config_map("new", "")]);
    for (edit, object) in [
        ("scale deployment/web --replicas 0", "Deployment $NS/web"),
        ("annotate configmap/a by=hand", "ConfigMap $NS/a"),
        ("delete configmap/old", "ConfigMap $NS/old"),
        ("create configmap new", "ConfigMap $NS/new"),
    ] {
        scene.plan("--output plan.json --adopt").ok();
        scene.kubectl(edit).ok();
        let refuse =
            || drop(scene.berth("deploy --plan plan.json").exits(3).says(&format!("{object} has changed since")));
        assert_eq!(scene.writes(refuse), [""; 0]);
    }

    scene.plan("--output plan.json --adopt").ok();
    let other = Cluster::sandbox();
    let elsewhere = format!("deploy --plan plan.json --kubeconfig {}", other.kubeconfig().display());
    scene.run(BERTH, &elsewhere).exits(3).says("was made for another cluster");
    // A controller's report is no change.
    scene.kubectl(r#"patch deployment/web --subresource status -p {"status":{"collisionCount":1}}"#).ok();
    scene.berth("deploy --plan plan.json").ok();
}

#[test]
fn markdown_keeps_foreign_text_in_its_block_and_secrets_out() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "v: one"), &secret("s", "k: b2xkLXNlY3JldA==")]).deploy("").ok();
    scene.app(&[&config_map("a", r#"v: "```\n# title\n""#), &secret("s", "k: bmV3LXNlY3JldA==")]);
    let text = scene.plan("--format markdown").ok().omits("LXNlY3JldA").stdout;
    assert!(
        text.starts_with("### Plan for `$NS/app`: 2 to update\n\n````diff\n") && text.ends_with("\n````\n"),
        "{text}"
    );
    assert!(text.contains("\n+         # title\n") && text.contains("\n-         one\n"), "{text}");
}

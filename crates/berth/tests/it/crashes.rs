//! A run is killed at each of its writes, and the next plain run must put everything right.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::ValueExt;
use serde_json::Value;

use crate::support::Scene;
use crate::support::manifests::*;
use crate::support::proxy::kill_at_each_write;

/// Two versions of an app with a password. The second changes one object, adds one and prunes one.
fn two_versions() -> Scene<'static> {
    let (scene, login) =
        (Scene::new(), object("v1", "Secret", "login", "stringData: {password: '${{ params.password }}'}"));
    for version in ["old", "new"] {
        let objects = [login.clone(), config_map("both", &format!("a: {version}")), config_map(version, "")];
        scene.write(&format!("{version}/app.yaml"), &objects.join("\n---\n"));
        scene.write(
            &format!("{version}/berth.yaml"),
            "sources: [{manifests: [app.yaml]}]\nparams: {password: {generate: password}}",
        );
    }
    scene
}

fn kill_each(scene: &Scene<'_>, command: &str, recover: impl Fn()) {
    kill_at_each_write(scene, |proxy| proxy.berth(scene, &format!("{command} --yes --lease-seconds 1")), recover);
}

fn password(scene: &Scene<'_>) -> Value {
    scene.get("secret/login")["data"]["password"].clone()
}

/// The cluster has this version and the password, and nothing else but the record's head and the bodies that it lists.
#[track_caller]
fn assert_is(scene: &Scene<'_>, version: &str, password: &Value) {
    let all = scene.get("configmaps,secrets,leases");
    let name = |object: &Value| object["metadata"]["name"].text().to_owned();
    let data = |wanted: &str| &all["items"].items().iter().find(|object| name(object) == wanted).unwrap()["data"];
    assert_eq!((data("both")["a"].text(), &data("login")["password"]), (version, password));

    let record = "berth.$NS.app";
    let head: Value = serde_json::from_slice(&BASE64_STANDARD.decode(data(record)["data"].text()).unwrap()).unwrap();
    assert_eq!(head["latest"]["outcome"], "deployed");
    let parts = head["earlier"].items().iter().chain([&head["latest"]]).flat_map(|revision| revision["parts"].items());
    let chunks = parts.flat_map(|part| part["bodies"].items());
    let mut expected: BTreeSet<_> = chunks.map(|digest| format!("{record}.{}", digest.text())).collect();
    expected.extend(["both", version, "login", record].map(String::from));
    let mut found: Vec<_> = all["items"].items().iter().map(name).filter(|name| name != "kube-root-ca.crt").collect();
    found.sort();
    assert_eq!(found, Vec::from_iter(expected));
}

#[test]
fn a_killed_install_is_finished_with_the_same_password() {
    let scene = two_versions();
    kill_each(&scene, "deploy old", || {
        let written = Some(password(&scene)).filter(|password| !password.is_null());
        scene.berth("deploy old --yes").ok();
        assert_is(&scene, "old", &written.unwrap_or_else(|| password(&scene)));
        scene.berth("delete --yes").ok();
    });
}

#[test]
fn a_killed_upgrade_is_finished_or_undone() {
    let (scene, turn) = (two_versions(), std::cell::Cell::new(false));
    scene.berth("deploy old --yes").ok();
    let password = password(&scene);
    kill_each(&scene, "deploy new", || {
        for version in if turn.replace(!turn.get()) { &["new", "old"][..] } else { &["old"] } {
            scene.berth(&format!("deploy {version} --yes")).ok();
            assert_is(&scene, version, &password);
        }
    });
}

#[test]
fn a_killed_rollback_is_finished() {
    let scene = two_versions();
    scene.berth("deploy old --yes").ok();
    scene.berth("deploy new --yes").ok();
    let password = password(&scene);
    kill_each(&scene, "rollback 1", || {
        scene.berth("rollback 1 --yes").ok();
        assert_is(&scene, "old", &password);
        scene.berth("deploy new --yes").ok();
    });
}

#[test]
fn a_killed_delete_is_finished() {
    let scene = two_versions();
    scene.berth("deploy old --yes").ok();
    kill_each(&scene, "delete", || {
        scene.berth("delete --yes").ok();
        assert_eq!(scene.names("configmaps,secrets,leases"), [""; 0]);
        scene.berth("deploy old --yes").ok();
    });
}

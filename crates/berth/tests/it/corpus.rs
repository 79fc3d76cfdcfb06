//! Real applications, each on an empty cluster.

use std::collections::BTreeSet;

use berth_manifest::ValueExt;

use crate::reading::kubectl_reads;
use crate::support::{BERTH, Cluster, Scene, corpus};

/// `kind/name` of every object that has a label of Berth's.
fn labelled(scene: &Scene<'_>, kinds: &BTreeSet<String>) -> Vec<String> {
    let kinds = kinds.iter().map(String::as_str).collect::<Vec<_>>().join(",");
    let lists = ["berth.dev/release", "berth.dev/state"]
        .map(|label| scene.get(&format!("{kinds},leases,secrets -A -l {label}")));
    let objects = lists.iter().flat_map(|list| list["items"].items());
    let describe = |object: &serde_json::Value| {
        let name = format!("{}/{}", object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
        format!("{} {}", object["kind"].text(), name.trim_start_matches('/'))
    };
    objects.map(describe).collect::<BTreeSet<_>>().into_iter().collect()
}

fn installs_idles_and_deletes(path: &str, objects: usize, kept: usize) {
    let Some(path) = corpus(path) else { return };
    let cluster = Cluster::sandbox();
    let scene = Scene::on(&cluster);
    std::os::unix::fs::symlink(&path, scene.path("app.yaml")).unwrap();

    scene.run(BERTH, "render app.yaml --output rendered.yaml").ok();
    let [original, rendered] = [&path.display().to_string(), "rendered.yaml"].map(|file| kubectl_reads(&scene, file));
    assert!(original == rendered, "the rendered objects differ from the originals");

    scene.deploy("--no-wait").ok().says(&format!(": {objects} created"));
    // Controllers get time to write what they will, which must not look like drift.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let requests = scene.requests(|| drop(scene.deploy("--no-wait").ok().says(&format!(": {objects} unchanged"))));
    assert!(
        requests.iter().all(|request| ["get ", "list ", "watch "].iter().any(|verb| request.starts_with(verb))),
        "{requests:?}"
    );

    let deleted = scene.berth("delete --yes").ok().says(&format!("{kept} kept"));
    let kind = |object: &serde_json::Value| {
        format!("{}.{}", object["kind"].text(), object["apiVersion"].text().rsplit_once('/').unwrap_or_default().0)
    };
    let left = labelled(&scene, &original.iter().map(kind).collect());
    assert!(left.len() >= kept);
    for object in left {
        let said = [format!("= keep    {object} ("), format!("\n  {object}\n")];
        assert!(said.iter().any(|line| deleted.all().contains(line)), "{object} is left:\n{}", deleted.all());
    }
}

#[test]
fn kube_prometheus() {
    installs_idles_and_deletes("kube-prometheus/manifests", 131, 11);
}

#[test]
fn argo_cd() {
    installs_idles_and_deletes("argo-cd/manifests/install.yaml", 59, 3);
}

#[test]
fn ingress_nginx() {
    installs_idles_and_deletes("ingress-nginx/deploy/static/provider/cloud/deploy.yaml", 19, 1);
}

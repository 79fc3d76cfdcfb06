//! Real applications, each on an empty cluster.

use std::collections::BTreeSet;
use std::path::Path;

use berth_manifest::ValueExt;
use serde_json::{Value, json};

use crate::reading::kubectl_reads;
use crate::support::{BERTH, Cluster, Outcome, Scene, corpus};

/// `kind/name` of every object that has a label of Berth's.
fn labelled(scene: &Scene<'_>, kinds: &BTreeSet<String>) -> Vec<String> {
    let kinds = kinds.iter().map(String::as_str).collect::<Vec<_>>().join(",");
    let lists = ["berth.dev/release", "berth.dev/state"]
        .map(|label| scene.get(&format!("{kinds},leases,secrets -A -l {label}")));
    let objects = lists.iter().flat_map(|list| list["items"].items());
    let describe = |object: &Value| {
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
    let kind = |object: &Value| {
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

/// By identity, since each tool has its own order.
fn sorted(mut objects: Vec<Value>) -> Vec<Value> {
    objects.sort_by_key(|object| {
        (
            object["kind"].to_string(),
            object["metadata"]["namespace"].to_string(),
            object["metadata"]["name"].to_string(),
        )
    });
    objects
}

/// Renders the project as `reference` does, deploys it, and deploys it again with no write.
fn deploys_as(cluster: &Cluster, path: &Path, flags: &str, reference: Option<&str>) {
    let scene = Scene::on(cluster);
    // A copy, since hooks and Helm may write beside a project.
    Outcome::of(scene.command("cp", "-rL --no-preserve=mode").arg(corpus(".").unwrap()).arg("apps")).ok();
    let path = format!("apps/{}", path.display());
    if let Some(reference) = reference {
        let (program, arguments) = reference.split_once(' ').unwrap();
        scene.write("reference.yaml", &scene.run(program, &arguments.replace("PATH", &path)).ok().stdout);
        let [own, theirs] =
            [scene.render(&format!("{path} --digest-source none --offline")), scene.render("reference.yaml")]
                .map(sorted);
        assert!(own == theirs, "{path} renders other objects than `{reference}`");
    }
    let deploy = || scene.berth(&format!("deploy {path} --yes --no-wait --create-namespace {flags}")).ok();
    deploy();
    assert_eq!(scene.writes(|| drop(deploy())), [""; 0], "{path}");
    scene.berth("delete --yes --delete-data").ok();
}

const KUSTOMIZE: Option<&str> = Some("kustomize build PATH");
const HELM: Option<&str> = Some("helm template app PATH --skip-tests --include-crds");

#[test]
fn kustomizations() {
    let Some(_) = corpus(".") else { return };
    let cluster = Cluster::sandbox();
    for path in [
        "podinfo/kustomize",
        "ingress-nginx/deploy/static/provider/cloud",
        "argo-cd/manifests/base",
        "argo-cd/manifests/namespace-install",
        "argo-cd/manifests/cluster-install",
        "microservices-demo/kubernetes-manifests",
        "microservices-demo/kustomize",
    ] {
        deploys_as(&cluster, Path::new(path), "", KUSTOMIZE);
    }
    for test in corpus("microservices-demo/kustomize/tests")
        .unwrap()
        .read_dir()
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir())
    {
        let path = Path::new("microservices-demo/kustomize/tests").join(test.file_name());
        // These bring Istio's and the Gateway API's resources, and not their CRDs.
        if test.file_name().to_string_lossy().contains("istio") {
            install_stand_in_crds(&cluster, &corpus(".").unwrap().join(&path));
        }
        deploys_as(&cluster, &path, "", KUSTOMIZE);
    }
}

/// A CRD that takes anything, for each custom kind that the project uses.
fn install_stand_in_crds(cluster: &Cluster, project: &Path) {
    let scene = Scene::on(cluster);
    for object in scene.render(&project.display().to_string()) {
        let (group, version) = object["apiVersion"].text().split_once('/').unwrap_or_default();
        if !berth_manifest::kinds::is_built_in(group) {
            let (kind, plural) = (object["kind"].text(), format!("{}s", object["kind"].text().to_lowercase()));
            let version = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}});
            let metadata = json!({"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}});
            let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
            scene.kubectl_apply(&[&json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}).to_string()]);
        }
    }
    scene.kubectl("wait crd --all --for condition=Established").ok();
}

#[test]
fn charts() {
    let Some(_) = corpus(".") else { return };
    let cluster = Cluster::sandbox();
    for path in ["podinfo/charts/podinfo", "microservices-demo/helm-chart", "ingress-nginx/charts/ingress-nginx"] {
        deploys_as(&cluster, Path::new(path), "", HELM);
    }
}

#[test]
fn skaffold_projects() {
    let Some(apps) = corpus(".") else { return };
    let cluster = Cluster::sandbox();
    let examples = ["skaffold-v2beta", "skaffold-v4beta14"]
        .into_iter()
        .flat_map(|set| apps.join(set).read_dir().unwrap().flatten());
    let examples = examples
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
        .map(|path| path.strip_prefix(&apps).unwrap().to_owned());
    for path in examples.chain(["microservices-demo".into()]) {
        match path.to_str().unwrap() {
            "skaffold-v2beta/kustomize" => {
                Scene::offline()
                    .run(BERTH, &format!("render {}", apps.join(path).display()))
                    .exits(2)
                    .says("kustomize cannot build");
            }
            "skaffold-v4beta14/getting-started-kustomize" => {
                deploys_as(&cluster, &path, "--tag v1", Some("kustomize build PATH/overlays/dev"))
            }
            "skaffold-v2beta/helm-deployment" => deploys_as(
                &cluster,
                &path,
                "--tag v1",
                Some("helm template skaffold-helm PATH/charts --set image=skaffold-helm"),
            ),
            _ => deploys_as(&cluster, &path, "--tag v1", None),
        }
    }
}

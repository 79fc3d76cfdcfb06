//! Unchanged redeploys of real apps, of an app with references, and in a crowded cluster.

use std::time::Duration;

use anyhow::{Result, ensure};
use berth_cluster::Write;
use berth_manifest::{Source, read_objects};
use itertools::Itertools;
use serde_json::json;

use super::cluster::Cluster;
use super::floor::{self, Pass};
use super::{Options, app, print_header};

const DEPLOY: &str = "berth deploy --yes --no-wait --create-namespace";
const IDLE: &str = "No changes";
/// For this long after a CRD is written, the server is busy with its schema.
const CRD_PUBLISHING: Duration = Duration::from_secs(8);

pub(super) fn real_apps(options: &Options) -> Result<()> {
    let Ok(apps) = crate::workspace().join(&options.apps).canonicalize() else {
        eprintln!("skipping the real apps: there is no {}", options.apps.display());
        return Ok(());
    };
    print_header(&["Redeployed unchanged", "Berth", "`kubectl --server-side`"]);
    for (label, namespace, path, flag) in [
        ("kube-prometheus", "", "kube-prometheus/manifests", "--recursive --filename"),
        ("Argo CD", " --namespace argocd", "argo-cd/manifests/install.yaml", "--filename"),
        ("Argo CD's kustomization", " --namespace argocd", "argo-cd/manifests/cluster-install", "--kustomize"),
    ] {
        let cluster = Cluster::start()?;
        std::os::unix::fs::symlink(&apps, cluster.folder().join("apps"))?;
        let own = format!("{DEPLOY} apps/{path}{namespace}");
        let peer =
            format!("kubectl apply --server-side --force-conflicts --field-manager peer {flag} apps/{path}{namespace}");
        // One after the other, since each takes fields from the other.
        let redeploy = |command_line: &str, expected| {
            cluster.run(command_line)?;
            std::thread::sleep(CRD_PUBLISHING);
            cluster.race([(command_line, expected)])
        };
        let ([own], [peer]) = (redeploy(&own, IDLE)?, redeploy(&peer, "serverside-applied")?);
        println!("| {label} | {own:.3} ({:.1}x) | {peer:.3} |", peer / own);
    }
    Ok(())
}

pub(super) fn references(cluster: &Cluster) -> Result<()> {
    print_header(&["Redeployed unchanged", "With 1000 references", "Without"]);
    let apps = [
        ("The app, with five in each Deployment", wired_app as fn(bool) -> String),
        ("A chain of 1000 ConfigMaps", chain),
    ];
    for (row, (label, manifest)) in apps.into_iter().enumerate() {
        let install = |refers: bool| {
            let name = format!("app-{row}-{refers}");
            cluster.write(&format!("{name}.yaml"), &manifest(refers))?;
            let project = format!("namespace: {name}\nsources: [{{manifests: [{name}.yaml]}}]");
            cluster.write(&format!("{name}.berth.yaml"), &project)?;
            cluster.run(&format!("kubectl create namespace {name}"))?;
            cluster.run(&format!("kubectl create configmap map-0 --from-literal own=value --namespace {name}"))?;
            let deploy = format!("{DEPLOY} {name}.berth.yaml");
            cluster.run(&deploy).map(|_| deploy)
        };
        let (plain, referring) = (install(false)?, install(true)?);
        let before = cluster.requests()?;
        cluster.run(&referring)?;
        let requests = cluster.requests()? - before;
        let [plain, referring] = cluster.race([(&plain, IDLE), (&referring, IDLE)])?;
        let ratio = referring / plain;
        println!("| {label} | {referring:.3} ({ratio:.2} times as long, {requests} requests) | {plain:.3} |");
    }
    Ok(())
}

fn value(refers: bool, target: &str, field: &str) -> String {
    if refers { format!("${{{{ ref('{target}').{field} }}}}") } else { target.into() }
}

fn wired_app(refers: bool) -> String {
    const FIELDS: [(&str, &str); 5] = [
        ("Service", "spec.clusterIP"),
        ("Service", "spec.ports[0].protocol"),
        ("ConfigMap", "data.address"),
        ("ConfigMap", "data.setting"),
        ("Secret", "stringData.password"),
    ];
    let group = |number| {
        let variable = |(at, (kind, field))| {
            let value = value(refers, &format!("{kind}/app-{number}"), field);
            format!("            - name: V{at}\n              value: {value}\n")
        };
        app::group(number, "same") + "          env:\n" + &FIELDS.into_iter().enumerate().map(variable).join("")
    };
    (0..200).map(group).join("")
}

/// The worst case: each object is a target, and refers to the one before it.
fn chain(refers: bool) -> String {
    let map = |at: usize| {
        let other = value(refers, &format!("ConfigMap/map-{}", at - 1), "data.own");
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: map-{at}\ndata:\n  own: value-{at}\n  other: {other}\n"
        )
    };
    (1..=1000).map(map).join("")
}

pub(super) fn crowd(cluster: &Cluster) -> Result<()> {
    let deploy = format!("{DEPLOY} templates");
    print_header(&["1000 objects", "No change", "Diff"]);
    let row = |label: &str| {
        app::write(&cluster.folder(), 1000, "first")?;
        let [idle] = cluster.race([(&deploy, IDLE)])?;
        app::write(&cluster.folder(), 1000, "second")?;
        let [diff] = cluster.race([("berth plan templates", "1 to update")])?;
        println!("| {label} | {idle:.3} | {diff:.3} |");
        anyhow::Ok(())
    };
    let add = |bodies: Vec<serde_json::Value>| {
        let objects = read_objects(&Source::new("others", bodies.iter().join("\n")), &mut Vec::new());
        ensure!(objects.len() == bodies.len());
        let namespace = if bodies[0]["kind"] == "ConfigMap" { "default" } else { "" };
        floor::send(cluster, &[Pass::Apply(Write::Real)], &objects, namespace)
    };
    app::write(&cluster.folder(), 1000, "first")?;
    cluster.run(&deploy)?;
    row("Alone")?;
    let crd = |at| {
        let version =
            json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
        let spec = json!({"group": format!("g{at}.example.com"), "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": [version]});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.g{at}.example.com")}, "spec": spec})
    };
    add((0..300).map(crd).collect())?;
    // The server takes a while to publish their schemas.
    std::thread::sleep(std::time::Duration::from_secs(15));
    row("With 300 CRDs")?;
    add((0..20_000)
        .map(|at| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("other-{at}")}}))
        .collect())?;
    row("With 20,000 ConfigMaps of others in its namespace too")
}

//! What preflight adds to a first install, beside the same dry runs from a bare parallel client.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_cluster::{ConnectOptions, Partial, Resource, Write};
use berth_manifest::{Object, Source, kinds, read_objects};
use futures::future::try_join_all;
use serde_json::json;

use super::cluster::Cluster;
use super::median;

const NAMESPACE: &str = "preflight";

pub(super) fn time(cluster: &Cluster, chart: &Path, rounds: usize) -> Result<()> {
    cluster.run(&format!("kubectl create namespace {NAMESPACE}"), chart)?;
    let app = std::fs::read_to_string(chart.join("templates/app.yaml"))?;
    println!("\n| A first install, median seconds | Preflight adds | Bare dry runs |\n|---|---|---|");
    for replicas in [0, 1] {
        let text = app.replace("replicas: 0", &format!("replicas: {replicas}"));
        std::fs::write(chart.join("first.yaml"), &text)?;
        let objects = read_objects(&Source::new("first.yaml", text), &mut Vec::new());
        let plan = |flags: &str| {
            let started = Instant::now();
            let output =
                cluster.run(&format!("berth plan first.yaml --name bench --namespace {NAMESPACE}{flags}"), chart)?;
            ensure!(
                output.contains(&format!("{} to create", objects.len())) && !output.contains("unverified"),
                "{output}"
            );
            Ok(started.elapsed())
        };
        let (mut with, mut without, mut bare) = (Vec::new(), Vec::new(), Vec::new());
        cluster.settle()?;
        for _ in 0..3 * rounds {
            with.push(plan("")?);
            without.push(plan(" --no-preflight")?);
            bare.push(dry_run(cluster, &objects, replicas > 0)?);
        }
        let (added, bare) = (median(&with) - median(&without), median(&bare));
        let label = if replicas == 0 { "Deployments with no pods" } else { "Deployments with one pod each" };
        println!("| {label} | {added:.3} ({:+.0}%) | {bare:.3} |", (added / bare - 1.0) * 100.0);
    }
    Ok(())
}

/// Each object, and `with_pods` one pod of each Deployment.
fn dry_run(cluster: &Cluster, objects: &[Object], with_pods: bool) -> Result<Duration> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let options =
            ConnectOptions { kubeconfigs: Some(vec![cluster.kubeconfig.clone().into()]), ..ConnectOptions::default() };
        let (server, pods) = (berth_cluster::Cluster::new(&options)?, Resource::built_in(kinds::POD));
        server.get_path("/version").await?;
        let apply = async |object: &Object| {
            let (resource, name) = (Resource::built_in(object.id().group_kind()), &object.id().name);
            server.apply::<Partial>(resource.at(NAMESPACE, name), object.body(), Write::DryRun).await?;
            if with_pods && object.id().is(kinds::DEPLOYMENT) {
                let containers = &object.body()["spec"]["template"]["spec"]["containers"];
                let pod = json!({"metadata": {"name": name}, "spec": {"containers": containers}});
                server.create::<Partial>(pods.at(NAMESPACE, name), &pod, Write::DryRun).await?;
            }
            anyhow::Ok(())
        };
        let started = Instant::now();
        try_join_all(objects.iter().map(apply)).await?;
        Ok(started.elapsed())
    })
}

//! How soon a running Berth reacts: to a save, to a status, and to a review.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_cluster::Resource;
use berth_manifest::kinds;
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::json;

use super::cluster::Cluster;
use super::{app, median, print_header, quantile};

struct Running(Child, Lines<BufReader<ChildStdout>>);

impl Running {
    fn start(cluster: &Cluster, arguments: &str) -> Result<Self> {
        let mut child = cluster.command(&format!("berth --json {arguments}")).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
        Ok(Self(child, lines))
    }

    fn until(&mut self, event: &str) -> Result<String> {
        let event = format!(r#""event":"{event}""#);
        self.1
            .by_ref()
            .map_while(Result::ok)
            .find(|line| line.contains(&event))
            .with_context(|| format!("it has ended before {event}"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub(super) fn save_to_write(cluster: &Cluster) -> Result<()> {
    app::write(&cluster.folder(), 1000, "first")?;
    let mut dev = Running::start(cluster, "dev templates --no-wait")?;
    let (text, mut times) = (std::fs::read_to_string(cluster.folder().join(app::MANIFEST))?, Vec::new());
    for round in 0..9 {
        dev.until("watching")?;
        let (edited, started) = (text.replace("first", &format!("edit-{round}")), Instant::now());
        cluster.write(app::MANIFEST, &edited)?;
        ensure!(dev.until("applied")?.contains("app-0"));
        times.push(started.elapsed().as_secs_f64());
    }
    drop(dev);
    let ([peer], own) =
        (cluster.race([("kubectl apply --server-side --filename templates", "applied")])?, median(times));
    print_header(&["1000 objects in one file", "`berth dev`", "`kubectl --server-side`"]);
    println!("| From a save until the server has answered the write | {own:.3} ({:.1}x) | {peer:.3} |", peer / own);
    Ok(())
}

/// There is no controller, so this writes each Deployment's status, and knows when.
pub(super) fn readiness(cluster: &Cluster) -> Result<()> {
    const WORKLOADS: usize = 200;
    app::write(&cluster.folder(), WORKLOADS * app::KINDS.len(), "first")?;
    cluster.write(
        app::MANIFEST,
        &std::fs::read_to_string(cluster.folder().join(app::MANIFEST))?.replace("replicas: 0", "replicas: 1"),
    )?;
    let mut deploy = Running::start(cluster, "deploy templates --yes")?;
    (0..WORKLOADS).try_for_each(|_| deploy.until("waiting").map(drop))?;
    let (server, deployments, mut times) = (cluster.connect()?, Resource::built_in(kinds::DEPLOYMENT), Vec::new());
    for name in (0..WORKLOADS).map(|number| format!("app-{number}")) {
        let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        let started = Instant::now();
        cluster.runtime.block_on(server.merge_status(deployments.at("default", &name), status))?;
        ensure!(deploy.until("ready")?.contains(&name));
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    print_header(&["200 workloads rolling", "Median", "Longest"]);
    println!(
        "| From sending a status until Berth reports readiness | {:.1} ms | {:.1} ms |",
        median(times.clone()),
        quantile(times, 1.0)
    );
    Ok(())
}

pub(super) fn webhook(cluster: &Cluster) -> Result<()> {
    const CLIENTS: usize = 32;
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    cluster
        .write("tls.crt", &identity.cert.pem())
        .and(cluster.write("tls.key", &identity.signing_key.serialize_pem()))?;
    cluster.write("policy.yaml", "RegistryEnforcer: {registries: [a.test]}\nPodSecurity: {level: baseline}")?;
    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut server = Running::start(
        cluster,
        &format!("policy serve --policy policy.yaml --tls-cert tls.crt --tls-key tls.key --listen {address}"),
    )?;
    server.until("note")?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([reqwest::Certificate::from_der(identity.cert.der())?])
        .build()?;
    print_header(&["The webhook, under 32 clients", "Reviews a second", "p99"]);
    for containers in [1, 30] {
        let list = (0..containers).map(|at| json!({"name": format!("c{at}"), "image": "a.test/app:1"})).collect_vec();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": list}});
        let resource = json!({"group": "", "version": "v1", "resource": "pods"});
        let request = json!({"uid": "1", "kind": {"group": "", "version": "v1", "kind": "Pod"}, "resource": resource, "namespace": "default", "operation": "CREATE", "object": pod});
        let review =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string();
        let started = Instant::now();
        let load = async |_| {
            let mut times = Vec::new();
            while started.elapsed() < Duration::from_secs(3) {
                let sent = Instant::now();
                let reply = client
                    .post(format!("https://{address}/validate"))
                    .body(review.clone())
                    .send()
                    .await?
                    .text()
                    .await?;
                ensure!(reply.contains(r#""allowed":true"#), "{reply}");
                times.push(sent.elapsed().as_secs_f64() * 1e3);
            }
            anyhow::Ok(times)
        };
        let times = cluster.runtime.block_on(try_join_all((0..CLIENTS).map(load)))?.concat();
        let rate = times.len() as f64 / started.elapsed().as_secs_f64();
        println!(
            "| A pod with {containers} container{} | {rate:.0} | {:.1} ms |",
            if containers == 1 { "" } else { "s" },
            quantile(times, 0.99)
        );
    }
    Ok(())
}

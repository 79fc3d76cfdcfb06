//! The other commands, each on an input and on ten times that.

use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{app, median, print_header};

const SIZES: [usize; 3] = [36, 1000, 10_000];

pub(super) fn time(cluster: &Cluster) -> Result<()> {
    let columns: Vec<_> = SIZES.iter().map(|size| time_size(cluster, *size)).try_collect()?;
    print_header(&["Objects, properties or resources", "36", "1,000", "10,000"]);
    for (row, (label, _)) in columns[0].iter().enumerate() {
        println!("| {label} | {} |", columns.iter().map(|column| format!("{:.3}", column[row].1)).join(" | "));
    }
    Ok(())
}

fn time_size(cluster: &Cluster, size: usize) -> Result<Vec<(&'static str, f64)>> {
    let place = format!("--namespace size-{size}");
    for setting in ["first", "second"] {
        app::write(&cluster.folder(), size, setting)?;
        cluster.run(&format!("berth deploy templates --yes --no-wait --no-preflight --create-namespace {place}"))?;
    }
    write_inputs(cluster, size)?;
    cluster.run(&format!("berth tfstate push state.json --secret-suffix bench {place}"))?;
    let provision = "berth provision --schema_file schema.yaml --values_mode stdin --deployer_image a.test/deployer:1 --deployer_service_account_name d";
    cluster.write("provision.sh", &format!("echo '{{name: a, namespace: b}}' | exec {provision}"))?;
    let commands = [
        ("`render`", "berth render templates".into(), "kind: Service"),
        ("`helm template`, for comparison", "helm template .".into(), "kind: Service"),
        ("`check`", "berth check templates".into(), "objects"),
        ("`status`", format!("berth status {place}"), "app-0"),
        ("`history`", format!("berth history {place}"), "applied"),
        ("`provision`", "sh provision.sh".into(), "kind: Job"),
        ("`resolve -f`", "berth resolve PubSubTopic/topic-7 -f topics.yaml".into(), "projects/p/topics/topic-7"),
        ("`tfstate pull`", format!("berth tfstate pull --secret-suffix bench {place}"), "lineage"),
    ];
    let mut times = Vec::new();
    for (label, command_line, expected) in commands {
        times.push((label, cluster.race([(&command_line, expected)])?[0]));
    }
    let rollbacks = (0..5)
        .map(|_| cluster.measure(&format!("berth rollback --yes --no-wait {place}")).map(|measure| measure.seconds));
    times.push(("`rollback` of one change", median(rollbacks.collect::<Result<Vec<_>>>()?)));
    Ok(times)
}

fn write_inputs(cluster: &Cluster, size: usize) -> Result<()> {
    let topic = |at| {
        let metadata = json!({"name": format!("topic-{at}"), "annotations": {"cnrm.cloud.google.com/project-id": "p"}});
        json!({"apiVersion": "pubsub.cnrm.cloud.google.com/v1beta1", "kind": "PubSubTopic", "metadata": metadata})
    };
    cluster.write("topics.yaml", &(0..size).map(topic).join("\n---\n"))?;
    let resources = (0..size).map(
        |at| json!({"type": "terraform_data", "name": format!("r{at}"), "instances": [{"attributes": {"id": at}}]}),
    );
    cluster.write(
        "state.json",
        &json!({"version": 4, "serial": 1, "lineage": "a", "resources": resources.collect_vec()}).to_string(),
    )?;
    let mut properties: Value =
        (0..size).map(|at| (format!("p{at}"), json!({"type": "string", "default": "x"}))).collect();
    for (name, kind) in [("name", "NAME"), ("namespace", "NAMESPACE")] {
        properties[name] = json!({"type": "string", "x-google-marketplace": {"type": kind}});
    }
    cluster.write("schema.yaml", &json!({"applicationApiVersion": "v1beta1", "properties": properties}).to_string())
}

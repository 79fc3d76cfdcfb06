//! The local admission rules beside a real API server's, on generated pods.

use std::collections::BTreeMap;

use berth_cluster::{ConnectOptions, Resource, Write};
use berth_manifest::{Quantity, ValueExt, kinds};
use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::support::{BERTH, Cluster, Scene, eventually};

const NAMESPACES: usize = 100;
const PODS_IN_EACH: usize = 20;

/// Each in ascending order, in mixed notations.
const AMOUNTS: [(&str, [&str; 7]); 3] = [
    ("cpu", ["0", "50m", "0.1", "250500u", "500m", "1", "1.1"]),
    ("memory", ["0", "32Mi", "64M", "0.125Gi", "2e8", "256Mi", "1Gi"]),
    ("ephemeral-storage", ["0", "1M", "1Mi", "10Mi", "1G", "1Gi", "2Gi"]),
];

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn object(api_version: &str, kind: &str, name: &str, namespace: &str, mut body: Value) -> Value {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    if !namespace.is_empty() {
        body["metadata"]["namespace"] = namespace.into();
    }
    body
}

fn classes() -> Vec<Value> {
    let priority = |name, body| object("scheduling.k8s.io/v1", "PriorityClass", name, "", body);
    let runtime = json!({"handler": "h", "overhead": {"podFixed": {"cpu": "50m", "memory": "32Mi"}}, "scheduling": {"nodeSelector": {"pool": "a"}}});
    vec![
        priority("low", json!({"value": 1, "globalDefault": true})),
        priority("high", json!({"value": 9, "preemptionPolicy": "Never"})),
        object("node.k8s.io/v1", "RuntimeClass", "heavy", "", runtime),
    ]
}

fn limit_item(random: &mut Rng, of: &str) -> Value {
    let mut item = json!({"type": of});
    for (resource, amounts) in AMOUNTS.into_iter().filter(|_| random.u8(..5) < 2).collect_vec() {
        let steps = [1, 1 + random.usize(..3), 3 + random.usize(..3), 6];
        for (key, step) in ["min", "defaultRequest", "default", "max"].into_iter().zip(steps) {
            if random.bool() && (of == "Container" || key.len() == 3) {
                item[key][resource] = amounts[step].into();
            }
        }
        if random.u8(..6) == 0 {
            item["maxLimitRequestRatio"][resource] = pick(random, &["1", "1.1", "2", "4"]).into();
        }
    }
    item
}

fn quota(random: &mut Rng) -> Value {
    let scope = pick(
        random,
        &[
            "",
            "",
            "",
            "BestEffort",
            "NotBestEffort",
            "Terminating",
            "NotTerminating",
            "PriorityClass",
            "CrossNamespacePodAffinity",
        ],
    );
    let mut spec = json!({"hard": {"pods": pick(random, &["0", "5", "5", "5", "5"])}});
    let names = [
        "cpu",
        "memory",
        "requests.cpu",
        "requests.memory",
        "limits.cpu",
        "limits.memory",
        "requests.example.com/gpu",
        "limits.ephemeral-storage",
    ];
    for name in &names[..if scope.is_empty() { 8 } else { 6 }] {
        if scope != "BestEffort" && random.u8(..5) == 0 {
            let amounts = AMOUNTS.iter().find(|(resource, _)| name.ends_with(resource));
            spec["hard"][name] = amounts.map_or("1", |(_, amounts)| amounts[random.usize(4..7)]).into();
        }
    }
    match (scope, pick(random, &["In", "NotIn", "Exists"])) {
        ("", _) => {}
        ("PriorityClass", operator @ ("In" | "NotIn")) => {
            spec["scopeSelector"]["matchExpressions"] =
                json!([{"scopeName": scope, "operator": operator, "values": ["high"]}]);
        }
        _ => spec["scopes"] = json!([scope]),
    }
    json!({"spec": spec})
}

fn surroundings(random: &mut Rng, name: &str) -> Vec<Value> {
    let mut namespace = json!({});
    if random.bool() {
        let labels = &mut namespace["metadata"]["labels"];
        labels["pod-security.kubernetes.io/enforce"] =
            pick(random, &["privileged", "baseline", "baseline", "restricted", "restricted"]).into();
        labels["pod-security.kubernetes.io/enforce-version"] =
            pick(random, &["v1.7", "v1.18", "v1.21", "v1.22", "v1.24", "v1.28", "v1.31", "v1.33", "v1.34", "v1.34"])
                .into();
    }
    let account = json!({"automountServiceAccountToken": random.bool(), "imagePullSecrets": [{"name": "pull"}]});
    let mut objects =
        vec![object("v1", "Namespace", name, "", namespace), object("v1", "ServiceAccount", "runner", name, account)];
    if random.u8(..3) > 0 {
        let items =
            ["Container", "Pod"].into_iter().take(random.usize(1..=2)).map(|of| limit_item(random, of)).collect_vec();
        objects.push(object("v1", "LimitRange", "bounds", name, json!({"spec": {"limits": items}})));
    }
    objects.extend(
        (0..random.u8(..3)).map(|number| object("v1", "ResourceQuota", &format!("q{number}"), name, quota(random))),
    );
    objects
}

fn resources(random: &mut Rng, kinds: usize, lowest: usize) -> Value {
    let (mut resources, is_complete) = (json!({}), random.bool());
    for (resource, amounts) in &AMOUNTS[..kinds] {
        let request = random.usize(lowest..5);
        for (side, step) in [("requests", request), ("limits", random.usize(request..(request + 3).min(7)))] {
            if is_complete || random.u8(..3) == 0 {
                resources[side][resource] = amounts[step].into();
            }
        }
    }
    resources
}

fn container(random: &mut Rng, name: &str, is_hardened: bool) -> Value {
    let mut container = json!({"name": name, "image": "example.test/app:1", "resources": resources(random, 3, 0)});
    if random.u8(..12) == 0 {
        container["resources"]["limits"]["example.com/gpu"] = "1".into();
    }
    if is_hardened {
        container["securityContext"] = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    }
    let flaws = [
        json!({"securityContext": {"privileged": true, "allowPrivilegeEscalation": null}}),
        json!({"securityContext": {"allowPrivilegeEscalation": true}}),
        json!({"securityContext": {"capabilities": {"add": [pick(random, &["NET_BIND_SERVICE", "CHOWN", "NET_ADMIN"])]}}}),
        json!({"securityContext": {"capabilities": {"drop": ["all"]}}}),
        json!({"securityContext": {"runAsUser": random.u8(..2)}}),
        json!({"securityContext": {"runAsNonRoot": random.bool()}}),
        json!({"securityContext": {"seccompProfile": {"type": pick(random, &["Unconfined", "RuntimeDefault"])}}}),
        json!({"securityContext": {"appArmorProfile": {"type": pick(random, &["Unconfined", "RuntimeDefault"])}}}),
        json!({"securityContext": {"seLinuxOptions": {"type": pick(random, &["container_t", "container_engine_t", "spc_t"])}}}),
        json!({"securityContext": {"seLinuxOptions": {"role": "r"}}}),
    ];
    flaws.iter().filter(|_| random.u8(..40) == 0).for_each(|flaw| json_patch::merge(&mut container, flaw));
    container
}

fn pod(random: &mut Rng, namespace: &str, name: &str) -> Value {
    let is_hardened = random.u8(..4) > 0;
    let containers =
        (0..random.u8(1..3)).map(|number| container(random, &format!("c{number}"), is_hardened)).collect_vec();
    let mut spec = json!({"containers": containers});
    for number in 0..random.u8(..5).saturating_sub(2) {
        let mut init = container(random, &format!("i{number}"), is_hardened);
        if random.bool() {
            init["restartPolicy"] = "Always".into();
        }
        spec.child_list("initContainers").unwrap().push(init);
    }
    if is_hardened {
        spec["securityContext"] = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    }
    let sysctl =
        pick(random, &["kernel.msgmax", "kernel.shm_rmid_forced", "net.ipv4.tcp_rmem", "net.ipv4.tcp_fin_timeout"]);
    let affinity = json!([{"topologyKey": "zone", "namespaces": ["other"]}]);
    let variations = [
        (6, json!({"activeDeadlineSeconds": 60})),
        (5, json!({"priorityClassName": pick(random, &["high", "high", "high", "high", "absent"])})),
        (6, json!({"runtimeClassName": pick(random, &["heavy", "heavy", "heavy", "heavy", "absent"])})),
        (4, json!({"serviceAccountName": pick(random, &["runner", "runner", "runner", "runner", "absent"])})),
        (10, json!({"resources": resources(random, 2, 3)})),
        (8, json!({"automountServiceAccountToken": random.bool()})),
        (8, json!({"nodeSelector": {"pool": pick(random, &["a", "b"])}})),
        (8, json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": affinity}}})),
        (50, json!({"priority": pick(random, &["1", "9"]).parse::<u8>().unwrap()})),
        (30, json!({"hostPID": random.bool()})),
        (30, json!({"securityContext": {"sysctls": [{"name": sysctl, "value": "1"}]}})),
        (30, json!({"securityContext": {"runAsNonRoot": null, "runAsUser": 0}})),
        (30, json!({"securityContext": {"seccompProfile": null}})),
        (30, json!({"volumes": [{"name": "v", "hostPath": {"path": "/tmp"}}]})),
        (30, json!({"volumes": [{"name": "v", "nfs": {"server": "s", "path": "/"}}, {"name": "plain"}]})),
    ];
    variations
        .iter()
        .filter(|(odds, _)| random.u8(..odds) == 0)
        .for_each(|(_, variation)| json_patch::merge(&mut spec, variation));
    match random.u8(..40) {
        0 => spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80}]),
        1 => spec["containers"][0]["livenessProbe"] = json!({"tcpSocket": {"port": 80, "host": "elsewhere"}}),
        _ => {}
    }
    object("v1", "Pod", name, namespace, json!({"spec": spec}))
}

/// What admission fills in, with amounts in one notation.
fn defaults(spec: &Value) -> Value {
    let amounts = |list: &Value| -> Value {
        list.entries().map(|(name, amount)| (name, Quantity::of(amount).unwrap().millis().to_string())).collect()
    };
    let of = |holder: &Value| {
        let mounts = holder["volumeMounts"].items().iter().map(|mount| &mount["mountPath"]).collect_vec();
        json!([amounts(&holder["resources"]["requests"]), amounts(&holder["resources"]["limits"]), mounts])
    };
    let holders = [spec].into_iter().chain(spec["initContainers"].items()).chain(spec["containers"].items());
    let plain = [
        "priority",
        "priorityClassName",
        "preemptionPolicy",
        "serviceAccountName",
        "imagePullSecrets",
        "nodeSelector",
        "tolerations",
    ];
    json!([
        holders.map(of).collect_vec(),
        amounts(&spec["overhead"]),
        plain.map(|key| &spec[key]),
        spec["volumes"].items().len()
    ])
}

fn rule_of(refusal: &str) -> &'static str {
    let phrases = [
        ("violates PodSecurity", "PodSecurity"),
        ("quota", "ResourceQuota"),
        (" per ", "LimitRanger"),
        (".resources.", "LimitRanger"),
        ("service account", "ServiceAccount"),
        ("riority", "Priority"),
        ("untimeClass", "RuntimeClass"),
        ("conflict", "RuntimeClass"),
    ];
    phrases.iter().find(|(phrase, _)| refusal.contains(phrase)).unwrap_or_else(|| panic!("{refusal}")).1
}

fn documents(objects: &[Value]) -> String {
    objects.iter().join("\n---\n")
}

#[test]
fn verdicts_and_defaults_equal_the_servers() {
    let (cluster, mut random) =
        (Cluster::sandbox(), Rng::with_seed(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap())));
    let (scene, runtime) = (Scene::on(&cluster), tokio::runtime::Runtime::new().unwrap());
    let names = (0..NAMESPACES).map(|number| format!("n{number}")).collect_vec();
    let state = [classes(), names.iter().flat_map(|name| surroundings(&mut random, name)).collect()].concat();
    scene.write("state.yaml", &documents(&state)).run(BERTH, "deploy state.yaml --yes --no-preflight").ok();
    eventually("every quota is counted", || {
        scene.get("resourcequotas -A")["items"].items().iter().all(|quota| quota["status"]["used"].is_object())
    });
    let options = ConnectOptions { kubeconfigs: Some(vec![cluster.kubeconfig()]), ..ConnectOptions::default() };
    let (server, resource) =
        (runtime.block_on(async { berth_cluster::Cluster::new(&options).unwrap() }), Resource::built_in(kinds::POD));

    let (mut tally, mut differences) = (BTreeMap::<&str, usize>::new(), Vec::new());
    // One pod in each namespace at a time, since Berth adds up all that it is given.
    for round in 0..PODS_IN_EACH {
        let pods = names.iter().map(|namespace| pod(&mut random, namespace, &format!("p{round}"))).collect_vec();
        let events = scene
            .write("pods.yaml", &documents(&pods))
            .run(BERTH, "check pods.yaml --cluster-state state.yaml --json")
            .values();
        let trials = pods
            .iter()
            .zip(&names)
            .map(|(pod, namespace)| server.create::<Value>(resource.at(namespace, "p"), pod, Write::DryRun));
        for ((pod, namespace), reply) in
            pods.iter().zip(&names).zip(runtime.block_on(futures::future::join_all(trials)))
        {
            let of = |event: &'static str| {
                events
                    .iter()
                    .filter(move |found| found["event"] == event && found["object"]["namespace"] == **namespace)
            };
            let mut admitted = pod.clone();
            let patch: json_patch::Patch = serde_json::from_value(of("pod").next().unwrap()["patch"].clone()).unwrap();
            json_patch::patch(&mut admitted, &patch).unwrap();
            let (outcome, agrees, theirs) = match &reply {
                Ok(stored) => {
                    let theirs = defaults(&stored["spec"]);
                    ("accepted", of("error").count() == 0 && defaults(&admitted["spec"]) == theirs, theirs.to_string())
                }
                Err(refusal) => {
                    let rule = rule_of(&refusal.to_string());
                    (rule, of("error").any(|error| error["rule"] == rule), refusal.to_string())
                }
            };
            *tally.entry(outcome).or_default() += 1;
            if !agrees {
                let (errors, own) =
                    (of("error").map(|error| &error["message"]).join("\n"), defaults(&admitted["spec"]));
                differences.push(format!("{pod}\nthe server: {theirs}\nBerth: {errors}\n{own}"));
            }
        }
    }
    eprintln!("{tally:?}");
    assert!(differences.is_empty(), "{} differ:\n{}", differences.len(), differences.iter().take(5).join("\n\n"));
    assert!(tally.len() == 7 && tally["accepted"] > 400 && tally.values().all(|count| *count > 40), "{tally:?}");
}

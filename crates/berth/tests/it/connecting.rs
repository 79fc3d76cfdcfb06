use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use berth_manifest::ValueExt;
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::proxy::{Request, relay, serve};
use crate::support::{BERTH, Cluster, Outcome, Scene, eventually};

fn admin_config(scene: &Scene<'_>) -> Value {
    scene.run("kubectl", "config view --raw -o json").ok().values().remove(0)
}

fn address(config: &Value) -> String {
    config["clusters"][0]["cluster"]["server"].text().trim_start_matches("https://").to_owned()
}

fn deploy_with(scene: &Scene<'_>, config: &Value) -> Outcome {
    scene.write("config/kubeconfig", &config.to_string()).app(&[&deployment("web", 1)]);
    scene.run(BERTH, "deploy app.yaml --yes -n $NS --kubeconfig config/kubeconfig")
}

/// A user whose plugin prints each of `statuses` in turn, and adds a line to `config/runs` each time.
fn plugin_user(scene: &Scene<'_>, statuses: &[Value]) -> Value {
    let replies = statuses.iter().map(|status| format!("{}\n", json!({"kind": "ExecCredential", "status": status})));
    scene.write("config/replies", &replies.collect::<String>());
    scene.script("config/plugin", r#"cd "${0%/*}"; echo "$1 $MODE" >>runs; sed -n "$(wc -l <runs)p" replies"#);
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", "args": ["get"], "env": [{"name": "MODE", "value": "test"}]}})
}

#[test]
fn kubeconfigs_are_merged_and_flags_override_them() {
    let scene = Scene::new();
    let config = admin_config(&scene);
    let context =
        json!({"name": "mine", "context": {"cluster": "berth-sandbox", "user": "from-file", "namespace": "$NS"}});
    let user = json!({"name": "from-file", "user": {"tokenFile": "token"}});
    scene
        .write("config/first", &json!({"current-context": "mine", "contexts": [context], "users": [user]}).to_string());
    scene
        .write("config/token", &format!("{}\n", config["users"][0]["user"]["token"].text()))
        .app(&[&config_map("a", "")]);
    let merged = format!("missing:config/first:{}", scene.cluster.kubeconfig().display());
    let berth = |arguments| scene.neutral(Outcome::of(scene.command(BERTH, arguments).env("KUBECONFIG", &merged)));

    berth("deploy app.yaml --yes").ok().says("Release $NS/app in mine");
    berth("status --context berth-sandbox").exits(2).says("there is no release default/app");
    berth("status --context mien").exits(2).says("no context named `mien`; did you mean `mine`?");
    berth("status --token wrong").exits(1).says("did not accept your credentials");
    berth("status --server 127.0.0.1:1")
        .exits(1)
        .says("cannot reach the cluster at https://127.0.0.1:1: Connection refused");
    berth("status --tls-server-name other.example.com").exits(1).says("not valid for name");
    berth("status --tls-server-name other.example.com --insecure-skip-tls-verify").ok();
    scene.write("broken", "users:\n- name: a\n  user: {token: marked-token, exec: 5}\n");
    berth("status --kubeconfig broken").exits(2).says("broken:3:").omits("marked-token");
}

#[test]
fn an_exec_plugin_runs_once_and_again_only_when_its_token_is_refused() {
    let scene = Scene::new();
    let mut config = admin_config(&scene);
    let valid = config["users"][0]["user"].clone();
    config["users"][0]["user"] = plugin_user(&scene, &[valid.clone(), json!({"token": "revoked"}), valid]);
    deploy_with(&scene, &config).ok();
    assert_eq!(scene.read("config/runs"), "get test\n");
    deploy_with(&scene, &config).ok();
    assert_eq!(scene.read("config/runs").lines().count(), 3);
    deploy_with(&scene, &config).exits(1).says("printed no ExecCredential");
}

#[test]
fn client_certificates_work_from_files_and_from_a_plugin() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let mut config = admin_config(&scene);
    let [certificate, key] = ["client.crt", "client.key"].map(|name| scene.cluster.folder.join(name));
    config["users"][0]["user"] = json!({"client-certificate": certificate, "client-key": key});
    deploy_with(&scene, &config).ok();

    let [certificate, key] = [certificate, key].map(|path| std::fs::read_to_string(path).unwrap());
    config["users"][0]["user"] =
        plugin_user(&scene, &[json!({"clientCertificateData": certificate, "clientKeyData": key})]);
    deploy_with(&scene, &config).ok();
    assert_eq!(scene.read("config/runs"), "get test\n");
}

#[test]
fn a_pod_deploys_with_its_service_account() {
    let Some(scene) = Scene::with_kubelet() else { return };
    scene.kubectl("create rolebinding admin --clusterrole admin --serviceaccount $NS:default").ok();
    // The image has no C library, so the pod borrows the machine's.
    let folders = [
        ("berth", BERTH),
        ("lib", "/lib/"),
        ("lib64", "/lib64/"),
        ("app.yaml", &scene.path("inner.yaml").display().to_string()),
    ]
    .map(|(name, path)| {
        let volume = name.replace('.', "-");
        (
            format!("{{name: {volume}, hostPath: {{path: {path}}}}}"),
            format!("{{name: {volume}, mountPath: /{name}, readOnly: true}}"),
        )
    });
    let (volumes, mounts): (Vec<_>, Vec<_>) = folders.into_iter().unzip();
    let container =
        format!("command: [/berth, deploy, /app.yaml, --name, inner, --yes], volumeMounts: [{}]", mounts.join(", "));
    scene.write("inner.yaml", &config_map("from-inside", ""));
    scene
        .app(&[&workload(
            "Job",
            "deployer",
            "backoffLimit: 0",
            &format!("volumes: [{}]", volumes.join(", ")),
            &container,
        )])
        .deploy("")
        .ok();
    assert_eq!(scene.names("configmaps"), ["configmap/from-inside"]);
}

#[test]
fn a_proxy_from_the_kubeconfig_carries_the_connection() {
    let scene = Scene::new();
    let mut config = admin_config(&scene);
    let (server, logins) = (address(&config), Arc::new(Mutex::new(Vec::new())));
    let seen = logins.clone();
    let proxy = serve(move |mut client| {
        let request = Request::read(&client)?;
        assert!(request.line.starts_with(&format!("CONNECT {server} ")));
        seen.lock().unwrap().extend(request.header("proxy-authorization").map(str::to_owned));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        relay(&client, &server, u64::MAX)
    });
    config["clusters"][0]["cluster"]["proxy-url"] = format!("http://user:p%40ss@{proxy}").into();
    deploy_with(&scene, &config).ok();
    // One connection for requests, and one for watches.
    assert_eq!(*logins.lock().unwrap(), ["Basic dXNlcjpwQHNz"; 2]);
}

#[test]
fn a_dropped_connection_is_made_again() {
    let scene = Scene::new();
    let mut config = admin_config(&scene);
    let (server, connections) = (address(&config), Arc::new(AtomicUsize::new(0)));
    let count = connections.clone();
    let flaky = serve(move |client| {
        relay(&client, &server, if count.fetch_add(1, Ordering::SeqCst) < 3 { 3500 } else { u64::MAX })
    });
    config["clusters"][0]["cluster"]["server"] = format!("https://{flaky}").into();
    deploy_with(&scene, &config).ok();
    assert!(connections.load(Ordering::SeqCst) > 2);
}

#[test]
fn a_user_with_rights_in_one_namespace_can_do_everything_in_it() {
    let scene = Scene::new();
    scene.kubectl("create rolebinding admin --clusterrole admin --user tenant").ok();
    let berth = |arguments: &str| scene.run(BERTH, &format!("{arguments} -n $NS --as tenant"));
    scene.app(&[&deployment("web", 1), &claim("data", ""), &secret("login", "a: b")]);
    berth("deploy app.yaml --yes").ok();
    berth("status").ok().says("3 ready");
    berth("list").ok().says("deployed");
    berth("delete --yes --delete-data").ok();
    scene.app(&[&namespace("other")]);
    berth("deploy app.yaml --yes").exits(3).says("forbidden");
}

#[test]
fn a_broken_aggregated_api_matters_only_to_an_app_that_uses_it() {
    // It would stall the deletion of other tests' namespaces.
    let cluster = Cluster::sandbox();
    let scene = Scene::on(&cluster);
    scene.kubectl_apply(&["{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.broken.example.com}, spec: \
        {group: broken.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: $NS, name: absent}}}"]);
    eventually("the API is broken", || {
        scene.kubectl("get --raw /apis/broken.example.com/v1").stderr.contains("ServiceUnavailable")
    });
    scene.app(&[&deployment("web", 1)]).deploy("").ok();
    scene
        .app(&[&widget("broken.example.com", "a", "")])
        .deploy("")
        .exits(1)
        .says("needs the API broken.example.com/v1, which is not available");
}

#[test]
fn a_socks_proxy_carries_the_connection() {
    let scene = Scene::new();
    let mut config = admin_config(&scene);
    let server = address(&config);
    let proxy = serve(move |mut client| {
        // A greeting with one method, and then a request to connect to an IPv4 address.
        for (expected, reply) in [(3, &[5, 0][..]), (10, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])] {
            client.read_exact(&mut vec![0; expected])?;
            client.write_all(reply)?;
        }
        relay(&client, &server, u64::MAX)
    });
    config["clusters"][0]["cluster"]["server"] = "https://127.0.0.1:1".into();
    config["clusters"][0]["cluster"]["proxy-url"] = format!("socks5://{proxy}").into();
    deploy_with(&scene, &config).ok();
}

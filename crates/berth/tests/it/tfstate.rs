//! Berth beside the real `terraform` and `tofu`.

use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::ValueExt;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::proxy::{Request, kill_at_each_write, respond, serve};
use crate::support::{BERTH, Outcome, Running, Scene, eventually};

const APPLY: &str = "apply -auto-approve -no-color";

/// While the file `hold` exists, an apply waits in the middle, having written its own process ID to `applying`.
const MODULE: &str = r#"
variable "text" { default = "one" }
resource "terraform_data" "a" {
  triggers_replace = var.text
  provisioner "local-exec" { command = "echo $PPID > ../applying; while [ -e ../hold ]; do sleep 0.05; done" }
}
resource "terraform_data" "large" { input = try(file("../large"), "") }
output "text" { value = var.text }
output "password" {
  value     = "hunter2-marked"
  sensitive = true
}
"#;

/// One module twice: in `native` with the Kubernetes backend, and in `served` for `exec`.
fn two_clients(tool: &str) -> Scene<'static> {
    let scene = Scene::new();
    let backend =
        |kind: &str, settings: &str| format!("terraform {{\n backend \"{kind}\" {{\n{settings}\n}}\n}}\n{MODULE}");
    scene.write("native/main.tf", &backend("kubernetes", "secret_suffix = \"net\"\nlabels = { team = \"red\" }"));
    scene.write("served/main.tf", &backend("http", ""));
    native(&scene, tool, "init").finish().ok();
    served(&scene, tool, "", "init").finish().ok();
    scene
}

fn command(scene: &Scene<'_>, program: &str, arguments: &str) -> Command {
    let mut command = scene.command(program, arguments);
    command.env("KUBE_NAMESPACE", &scene.namespace).env("KUBE_CONFIG_PATH", scene.cluster.kubeconfig());
    command.env("BERTH_LEASE_SECONDS", "3");
    command
}

fn native(scene: &Scene<'_>, tool: &str, arguments: &str) -> Running {
    Running::start(&mut command(scene, tool, &format!("-chdir=native {arguments}")))
}

fn served(scene: &Scene<'_>, tool: &str, flags: &str, arguments: &str) -> Running {
    Running::start(&mut command(
        scene,
        BERTH,
        &format!("tfstate exec --secret-suffix net {flags} -- {tool} -chdir=served {arguments}"),
    ))
}

fn berth(scene: &Scene<'_>, arguments: &str) -> Outcome {
    scene.neutral(Outcome::of(&mut command(scene, BERTH, &format!("tfstate {arguments} --secret-suffix net"))))
}

fn noise(seed: u64, bytes: usize) -> String {
    let mut random = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut random);
    BASE64_STANDARD.encode(random)
}

fn state(serial: u64, lineage: &str, text: &str) -> String {
    let outputs = json!({"text": {"value": text, "type": "string"}});
    json!({"version": 4, "terraform_version": "1.6.0", "serial": serial, "lineage": lineage, "outputs": outputs, "resources": []}).to_string()
}

/// Starts an apply that stops half way, and gives the tool's process.
fn hold(scene: &Scene<'_>, start: impl FnOnce() -> Running) -> (Running, Pid) {
    scene.write("hold", "").write("applying", "");
    let running = start();
    eventually("it is applying", || scene.read("applying").ends_with('\n'));
    (running, Pid::from_raw(scene.read("applying").trim().parse().unwrap()).unwrap())
}

fn let_go(scene: &Scene<'_>) {
    std::fs::remove_file(scene.path("hold")).unwrap();
}

fn shares_states_and_locks(tool: &str) {
    let scene = two_clients(tool);
    for workspace in ["default", "blue"] {
        let flag = format!("--workspace {workspace}");
        native(&scene, tool, &format!("workspace select -or-create {workspace}")).finish().ok();
        native(&scene, tool, &format!("{APPLY} -var text=native-{workspace}")).finish().ok();
        berth(&scene, &format!("outputs {flag}")).ok().says(&format!("text = \"native-{workspace}\"")).omits("marked");
        served(&scene, tool, &flag, &format!("{APPLY} -var text=served-{workspace}"))
            .finish()
            .ok()
            .says("1 added, 0 changed, 1 destroyed");
        native(&scene, tool, "output text").finish().ok().says(&format!("served-{workspace}"));
    }
    berth(&scene, "outputs --reveal").ok().says("hunter2-marked");
    assert_eq!(berth(&scene, "list").ok().stdout, "default\nblue\n");

    let (blue, locked) = ("--workspace blue", "Error acquiring the state lock");
    let (applying, _) = hold(&scene, || served(&scene, tool, blue, APPLY));
    native(&scene, tool, "plan").finish().exits(1).says(locked).says("OperationTypeApply");
    let_go(&scene);
    applying.finish().ok();

    // A native lock has no end, even once its client is dead.
    let (applying, _) = hold(&scene, || native(&scene, tool, &format!("{APPLY} -var text=two")));
    drop(applying);
    let_go(&scene);
    let id = scene.get("lease/lock-tfstate-blue-net")["spec"]["holderIdentity"].text().to_owned();
    served(&scene, tool, blue, "plan").finish().exits(1).says(locked).says(&id);
    berth(&scene, "delete --workspace blue --lock-timeout 4s").exits(3).says("is locked by");
    berth(&scene, "unlock other --workspace blue").exits(3);
    berth(&scene, &format!("unlock {id} {blue}")).ok();
    native(&scene, tool, APPLY).finish().ok();

    berth(&scene, "delete --workspace blue").exits(3).says("has resources");
    berth(&scene, "delete --workspace blue --force").ok();
    assert_eq!(scene.names("secrets -l tfstate"), ["secret/tfstate-default-net"]);
}

#[test]
fn terraform_shares_states_and_locks() {
    shares_states_and_locks("terraform");
}

#[test]
fn tofu_shares_states_and_locks() {
    shares_states_and_locks("tofu");
}

#[test]
fn a_large_state_survives_a_killed_apply() {
    for tool in ["tofu", "terraform"] {
        let scene = two_clients(tool);
        // The state has it twice, further apart than gzip looks.
        served(scene.write("large", &noise(1, 2_700_000)), tool, "", APPLY).finish().ok();
        assert!(scene.names("secrets").len() > 5);

        let (wrapper, process) = hold(&scene, || served(&scene, tool, "", &format!("{APPLY} -var text=two")));
        drop(wrapper);
        kill_process(process, Signal::KILL).unwrap();
        let_go(&scene);
        served(&scene, tool, "", &format!("{APPLY} -var text=three")).finish().ok().says("waiting for the lock");
        if tool == "terraform" {
            native(&scene, tool, "output text").finish().ok().says("three");
            native(&scene, tool, &format!("{APPLY} -var text=four")).finish().ok();
            berth(&scene, "outputs").ok().says("four");
            scene.kubectl("delete secret tfstate-default-net-part-2").ok();
            berth(&scene, "pull").exits(1).says("Secret $NS/tfstate-default-net-part-2 is missing");
        }
    }
}

#[test]
fn a_killed_write_leaves_the_old_state_or_the_new() {
    let scene = Scene::new();
    let [old, new] = [(1, 2_200_000), (2, 1_100_000)].map(|(serial, bytes)| state(serial, "a", &noise(serial, bytes)));
    scene.write("old.json", &old).write("new.json", &new);
    berth(&scene, "push old.json").ok();
    let push = "tfstate push new.json --secret-suffix net -n $NS --lease-seconds 1";
    kill_at_each_write(
        &scene,
        |proxy| Running::start(&mut scene.command(BERTH, &format!("{push} --host http://{}", proxy.address))),
        || {
            let seen = berth(&scene, "pull").ok().stdout;
            assert!(seen == old || seen == new);
            // Whoever locks next completes the write.
            berth(scene.write("other.json", &state(9, "b", "")), "push other.json").exits(3);
            assert_eq!(scene.names("secrets,leases").len(), if seen == old { 3 } else { 2 });
            assert!(berth(&scene, "pull").ok().stdout == seen);
            berth(&scene, "push old.json --force").ok();
        },
    );
}

#[test]
fn push_is_guarded_and_no_label_or_name_hides_a_state() {
    let scene = Scene::new();
    let push = |text: &str, flags: &str| berth(scene.write("state.json", text), &format!("push state.json {flags}"));
    berth(&scene, "pull").exits(2).says("does not exist");
    push("{\"serial\": \"marked\"}", "").exits(2).says("state.json has no `serial`").omits("marked");
    push(&format!("\u{feff}{}", state(2, "a", "x")), "--label team=red").ok();
    push(&state(3, "b", "x"), "--label team=blue").exits(3).says("lineage a");
    push(&state(1, "a", "x"), "").exits(3).says("serial 2");
    push(&state(2, "a", "y"), "").exits(3).says("other content");
    push(&state(3, "a", "y"), "").ok();
    assert_eq!(scene.get("secret/tfstate-default-net")["metadata"]["labels"]["team"], "red");
    berth(&scene, "delete").exits(3).says("default workspace");

    push(&state(1, "a", "x"), "--workspace a-b").ok();
    scene
        .run(BERTH, "tfstate push state.json -n $NS --workspace a --secret-suffix b-net")
        .exits(2)
        .says("the workspace `a-b`");
    berth(&scene, "list --workspace a,b=c").exits(2).says("not a valid workspace");
}

#[test]
fn exec_serves_only_its_command_and_passes_on_its_exit_code() {
    let scene = Scene::new();
    scene.script("client", "echo $TF_HTTP_ADDRESS > address; while [ ! -e done ]; do sleep 0.05; done; exit 7");
    let running = Running::start(&mut command(&scene, BERTH, "tfstate exec --secret-suffix net -- ./client"));
    eventually("it runs", || scene.read("address").ends_with('\n'));
    let mut stream =
        std::net::TcpStream::connect(scene.read("address").trim().trim_start_matches("http://").trim_end_matches('/'))
            .unwrap();
    std::io::Write::write_all(
        &mut stream,
        b"GET / HTTP/1.1\r\nconnection: close\r\nauthorization: Basic YmVydGg6\r\n\r\n",
    )
    .unwrap();
    assert!(std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 401"));
    scene.write("done", "");
    running.finish().exits(7).says("has not asked for the state");
}

#[test]
fn the_backends_connection_options_work() {
    let scene = Scene::new();
    let list = |variables: &[(&str, &str)], flags: &str| {
        let mut command = scene.command(BERTH, &format!("tfstate list --secret-suffix net -n $NS {flags}"));
        Outcome::of(command.envs(variables.iter().copied()))
    };
    let config: Value = scene.kubectl("config view --raw --flatten -o json").ok().values().remove(0);
    let (cluster, path) = (&config["clusters"][0]["cluster"], scene.cluster.kubeconfig().display().to_string());
    let pem = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.text()).unwrap()).unwrap();
    let (host, authority) = (("KUBE_HOST", cluster["server"].text()), pem(&cluster["certificate-authority-data"]));
    let trusted = ("KUBE_CLUSTER_CA_CERT_DATA", authority.as_str());
    scene.kubectl("create serviceaccount reader").ok();
    let token = scene.kubectl("create token reader").ok().stdout;
    list(&[host, ("KUBE_INSECURE", "true"), ("KUBE_TOKEN", token.trim())], "").exits(3).says(":reader");
    scene.script("plugin", r#"echo "{\"status\": {\"$1\": \"$VALUE\"}}""#);
    list(&[host, trusted], &format!("--exec-command ./plugin --exec-arg token --exec-env VALUE={token}"))
        .exits(3)
        .says(":reader");

    scene.write(".home/empty", "{apiVersion: v1, kind: Config}");
    let merged = format!("~/empty:{path}");
    list(&[("KUBE_CONFIG_PATHS", &merged), ("KUBE_CONFIG_PATH", ""), ("KUBE_LOAD_CONFIG_FILE", "false")], "").ok();
    list(&[("KUBE_CONFIG_PATH", "absent")], "").exits(2).says("cannot read the kubeconfig absent");
    list(&[("KUBE_LOAD_CONFIG_FILE", "false")], "").exits(2).says("no cluster is configured");
    list(&[("KUBE_IN_CLUSTER_CONFIG", "true")], "").exits(2).says("the pod's service account");
    for (variable, what) in [("KUBE_CTX", "context"), ("KUBE_CTX_AUTH_INFO", "user"), ("KUBE_CTX_CLUSTER", "cluster")] {
        list(&[(variable, "absent")], "").exits(2).says(&format!("no {what} named `absent`"));
    }

    // No API server takes basic authentication any more, so a stand-in says what it has got.
    let address = serve(|client| {
        let request = Request::read(&client)?;
        if request.line.starts_with("CONNECT") {
            return respond(&client, 407, "", b"");
        }
        let status = json!({"kind": "Status", "code": 403, "message": request.header("authorization")});
        respond(&client, 403, "", status.to_string().as_bytes())
    });
    let url = format!("http://{address}");
    list(&[("KUBE_HOST", &url), ("KUBE_USER", "me"), ("KUBE_PASSWORD", "pw")], "").exits(3).says("Basic bWU6cHc=");
    list(&[("KUBE_PROXY_URL", &url)], "").exits(1).says("proxy");
}

#[test]
fn a_client_certificate_can_come_from_variables() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let host = scene.kubectl("config view -o jsonpath={.clusters[0].cluster.server}").ok().stdout;
    let mut command = scene.command(BERTH, &format!("tfstate list --secret-suffix net --insecure --host {host}"));
    for (variable, file) in [("KUBE_CLIENT_CERT_DATA", "client.crt"), ("KUBE_CLIENT_KEY_DATA", "client.key")] {
        command.env(variable, std::fs::read_to_string(scene.cluster.folder.join(file)).unwrap());
    }
    Outcome::of(&mut command).ok().says("default");
}

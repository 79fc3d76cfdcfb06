use std::net::TcpListener;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};

use rustix::process::{Pid, Signal};

use crate::support::{BERTH, Cluster, Outcome, Scene, eventually, workspace};

#[test]
fn the_example_deploys_to_a_sandbox_that_starts_survives_and_stops() {
    let cluster = Cluster::unstarted_sandbox();
    let scene = Scene::without_namespace(&cluster);
    scene.run(BERTH, "sandbox status").exits(1);
    let deploy = || {
        Outcome::of(scene.command(BERTH, "deploy --name shop --sandbox --yes").arg(workspace().join("examples/shop")))
    };
    deploy().ok().says("containers do not run").says_in_order(&[
        "ready     StatefulSet",
        "ready     Job",
        "ready     Deployment",
    ]);

    assert_eq!(cluster.folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(cluster.folder.join("etcd-clients:1").metadata().unwrap().file_type().is_socket());
    scene.write("printed", &scene.run(BERTH, "sandbox kubeconfig").ok().stdout);
    scene.run("kubectl", "--kubeconfig printed get deployment web").ok().says("2/2");

    // Killing the supervisor leaves its children running.
    let group =
        || Pid::from_raw(std::fs::read_to_string(cluster.folder.join("group.lock")).unwrap().parse().unwrap()).unwrap();
    rustix::process::kill_process(group(), Signal::KILL).unwrap();
    eventually("it shows as stopped", || scene.run(BERTH, "sandbox status").stdout.contains("stopped"));
    deploy().ok().says("No changes");

    std::fs::copy(cluster.kubeconfig(), scene.path("printed")).unwrap();
    scene.run(BERTH, "sandbox down").ok();
    assert!(!cluster.folder.exists());
    scene.run("kubectl", "--kubeconfig printed get --raw /readyz").exits(1).says("refused");
}

#[test]
fn the_api_server_dials_nothing_on_the_machine() {
    let scene = Scene::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    listener.set_nonblocking(true).unwrap();
    scene.kubectl_apply(&[
        "{apiVersion: v1, kind: Service, metadata: {name: local}, spec: {type: ExternalName, externalName: localhost}}",
    ]);
    let targets = [
        ("configmaps", format!("url: 'https://127.0.0.1:{port}'")),
        ("secrets", format!("service: {{namespace: $NS, name: local, port: {port}}}")),
    ];
    for (resource, target) in targets {
        scene.kubectl_apply(&[&crate::support::manifests::webhook(resource, &target, "Fail")]);
        let create = if resource == "secrets" { "create secret generic a" } else { "create configmap a" };
        let refusal = || scene.kubectl(&format!("{create} --dry-run=server")).stderr;
        eventually("the webhook is in force", || refusal().contains("failed calling webhook"));
        assert!(refusal().contains("the-sandbox-has-no-network"), "{}", refusal());
    }
    assert!(listener.accept().is_err());
}

#[test]
fn a_program_that_cannot_start_is_named() {
    let cluster = Cluster::unstarted_sandbox();
    let scene = Scene::without_namespace(&cluster);
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        scene.script(&format!("assets/{program}"), "echo wrong version; exit 1");
    }
    Outcome::of(scene.command(BERTH, "sandbox up").env("KUBEBUILDER_ASSETS", "assets"))
        .exits(1)
        .says("etcd exited: wrong version");
}

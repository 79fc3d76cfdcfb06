//! A policy in a real API server: as a webhook, and as its own flags.

use std::net::TcpStream;

use berth_manifest::ValueExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::{BERTH, Cluster, Outcome, Running, Scene, eventually};

const POLICY: &str = "HostPathEnforcer: --host-paths-allowed=/tmp\nRegistryEnforcer: --enforced-docker-registry=example.test\n\
                      HostAutomounter: {paths: [/tmp], readOnly: true}\nUidEnforcer: ''";

/// The printed installation, with this build mounted into the node's one image, for the test's namespace only.
fn install(scene: &Scene<'_>) {
    let printed = scene
        .write("policy.yaml", POLICY)
        .run(BERTH, &format!("policy manifests --policy policy.yaml --image {IMAGE} -n $NS-system --json"));
    let mut objects = printed.ok().objects();
    for object in &mut objects {
        if object["kind"] == "Deployment" {
            let pod = &mut object["spec"]["template"]["spec"];
            for (name, from, to) in
                [("program", BERTH, "/bin/berth"), ("lib", "/lib", "/lib"), ("loader", "/lib64", "/lib64")]
            {
                pod.child_list("volumes").unwrap().push(json!({"name": name, "hostPath": {"path": from}}));
                pod["containers"][0].child_list("volumeMounts").unwrap().push(json!({"name": name, "mountPath": to}));
            }
        }
        if let Some(webhook) = object.pointer_mut("/webhooks/0") {
            assert_eq!(
                webhook["namespaceSelector"]["matchExpressions"][0]["values"],
                json!(["$NS-system", "kube-system"])
            );
            webhook["namespaceSelector"]["matchLabels"] = json!({"kubernetes.io/metadata.name": "$NS"});
        }
    }
    let text = objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n");
    scene.write("webhook.json", &text).run(BERTH, "deploy webhook.json --yes --name policy -n $NS-system").ok();
}

#[test]
fn the_installed_webhook_mutates_and_refuses_pods() {
    let Some(scene) = Scene::with_kubelet() else { return };
    install(scene.settle());
    let create = |manifest: &str| scene.write("pod.yaml", manifest).kubectl("create -f pod.yaml --dry-run=server");
    let plain = pod("plain", IMAGE);
    eventually("the webhook is called", || create(&plain).all().contains("Namespace $NS has no annotation RunAsUser"));
    scene.kubectl("annotate namespace $NS RunAsUser=1234").ok();
    let with = |extra: &str| plain.replace("spec: {", &format!("spec: {{{extra}, "));
    create(&with("initContainers: [{name: i, image: example.test.evil.test/a}]"))
        .exits(1)
        .says("not in an approved registry");
    create(&with("volumes: [{name: v, hostPath: {path: /tmpfs}}]")).exits(1).says("/tmpfs is not an allowed host path");
    create(&web("", "").replace(IMAGE, "nginx")).exits(1).says("Deployment $NS/web breaks RegistryEnforcer");

    // Preflight hears the webhook, through a pod that only a controller would make, and whose account is yet to come.
    let set = object(
        "apps/v1",
        "ReplicaSet",
        "r",
        "spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, \
                      spec: {serviceAccountName: new, containers: [{name: c, image: nginx}]}}}",
    );
    scene
        .app(&[&object("v1", "ServiceAccount", "new", ""), &set])
        .refused("")
        .says("would have its pods refused: admission webhook");

    scene.app(&[&with("securityContext: {runAsUser: 0, seccompProfile: {type: RuntimeDefault}}")]).deploy("").ok();
    scene.kubectl("exec plain -- id -u").ok().says("1234");
    scene.kubectl("exec plain -- touch /tmp/file").exits(1).says("Read-only");
    assert_eq!(scene.get("pod/plain")["spec"]["securityContext"]["seccompProfile"]["type"], "RuntimeDefault");
    scene.kubectl("label pod plain a=b").ok();
    scene.kubectl("set image pod/plain main=nginx").exits(1).says("not in an approved registry");
    scene.kubectl("debug plain --profile=legacy --image=nginx").exits(1).says("not in an approved registry");
    scene.kubectl(&format!("debug plain --profile=legacy --image={IMAGE}")).ok();
    assert_eq!(scene.get("pod/plain")["spec"]["ephemeralContainers"][0]["securityContext"]["runAsUser"], 1234);
    scene.run(BERTH, "delete --yes --no-wait --name policy -n $NS-system").ok();
}

fn write_certificate(scene: &Scene<'_>) -> String {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(scene.path("tls.key"), made.signing_key.serialize_pem()).unwrap();
    std::fs::write(scene.path("tls.crt"), made.cert.pem()).unwrap();
    made.cert.pem()
}

/// kubectl is the HTTPS client, and trusts the certificate that is in `tls.crt` now.
fn call(scene: &Scene<'_>, address: &str, arguments: &str) -> Outcome {
    scene
        .run("kubectl", &format!("--server https://{address} --certificate-authority tls.crt --token none {arguments}"))
}

#[test]
fn the_server_reloads_its_certificate_limits_bodies_and_drains() {
    let scene = Scene::offline();
    write_certificate(scene.write("policy.yaml", "RegistryEnforcer: {registries: [r.test]}"));
    let arguments =
        "policy serve --policy policy.yaml --tls-cert tls.crt --tls-key tls.key --listen 127.0.0.1:0 --drain 5s";
    let server = Running::start(&mut scene.command(BERTH, arguments)).until("listening on");
    let address = server.so_far().stderr.trim().rsplit("https://").next().unwrap().to_owned();
    let post = |body: &str| call(scene.write("body.json", body), &address, "create --raw /validate -f body.json");
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p-"}, "spec": {"containers": [{"image": "nginx"}]}});
    let review = json!({"request": {"uid": "u", "operation": "CREATE", "namespace": "a", "resource": {"resource": "pods"}, "object": pod}});
    let response = post(&review.to_string()).ok().values().remove(0)["response"].clone();
    assert_eq!([&response["uid"], &response["allowed"]], [&json!("u"), &json!(false)]);
    post("[]").exits(1).says("BadRequest");
    post(&" ".repeat(8 << 20)).exits(1);

    write_certificate(&scene);
    let server = server.until("reloaded the certificate");
    call(&scene, &address, "get --raw /healthz").ok();
    call(&scene, &address, "get --raw /metrics")
        .ok()
        .says("berth_policy_reviews_total{phase=\"validate\",result=\"denied\"} 1");
    let server = server.until("7 MiB at most");

    server.signal(Signal::TERM);
    eventually("it says that it is stopping", || {
        call(&scene, &address, "get --raw /readyz").all().contains("ServiceUnavailable")
    });
    post(&review.to_string()).ok();
    server.finish().ok();
    assert!(TcpStream::connect(&address).is_err());
}

#[test]
fn a_real_api_server_starts_with_the_printed_flags() {
    let cluster = Cluster::unstarted_sandbox();
    let scene = Scene::without_namespace(&cluster);
    let policy = "ResourceQuota: ''\nRegistryEnforcer: --enforced-docker-registry=r.test\nLimitRanger: ''\nNamespaceLifecycle: ''\n\
                  ServiceAccount:\nPriority:\nRuntimeClass:\nDefaultStorageClass:\nValidatingAdmissionPolicy:\n\
                  PodSecurity: {level: baseline, version: v1.34, exemptNamespaces: [kube-system]}";
    let print = |flags: &str| {
        scene
            .write("policy.yaml", policy)
            .run(BERTH, &format!("policy apiserver-flags --policy policy.yaml {flags}"))
            .ok()
    };
    print("--legacy").says_in_order(&[
        "--admission-control=NamespaceLifecycle,LimitRanger,",
        ",ResourceQuota\n--enforced-docker-registry=r.test\n",
    ]);
    print("").says("has no RegistryEnforcer").says("kind: AdmissionConfiguration");
    let flags = print(&format!("--config-file {}", scene.path("admission.yaml").display())).stdout.replace('\n', " ");

    // The sandbox takes its programs from this folder, where the API server gets the flags added.
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        scene.script(
            &format!("bin/{program}"),
            &format!("exec {program} \"$@\" {}", if program == "kube-apiserver" { &flags } else { "" }),
        );
    }
    Outcome::of(scene.command(BERTH, "sandbox up").env("KUBEBUILDER_ASSETS", scene.path("bin"))).ok();
    scene.app(&[&web("hostPID: true", "")]);
    let plan = |namespace: &str| scene.run(BERTH, &format!("plan app.yaml -n {namespace}"));
    plan("default").exits(3).says("would have its pods refused: violates PodSecurity \"baseline:v1.34\"");
    plan("kube-system").ok();
}

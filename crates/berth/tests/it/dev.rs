//! The inner loop.

use std::net::TcpListener;
use std::time::Instant;

use berth_manifest::ValueExt;

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Running, Scene, corpus, eventually};
use crate::terminal::on_terminal;

const IDLE: &str = "watching for changes";

fn server(version: &str) -> String {
    let command = format!(
        "command: [sh, -c, 'mkdir /tmp/www; echo {version} >/tmp/www/version; echo serving {version}; exec httpd -f -p 8080 -h /tmp/www']"
    );
    web(
        "",
        &format!(
            "{command}, ports: [{{name: http, containerPort: 8080}}], readinessProbe: {{tcpSocket: {{port: http}}, periodSeconds: 1}}"
        ),
    )
}

#[test]
fn the_loop_deploys_syncs_forwards_and_cleans_up() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let hooks = "after: [{container: {command: [touch, /tmp/www/hooked]}}, {host: {command: [sh, -c, 'echo $SKAFFOLD_FILES_DELETED >>deleted']}}]";
    scene.write("berth.yaml", &format!(
        "sources: [{{manifests: [k8s]}}]\nportForward: [{{resourceType: service, resourceName: web, port: 80, localPort: 18080}}]\n\
         artifacts: [{{image: example.test/busybox, sync: {{manual: [{{src: 'site/**', strip: site, dest: /tmp/www}}], hooks: {{{hooks}}}}}}}]"
    ));
    let service = service("web", "selector: {app: web}").replace("port: 80", "port: 80, targetPort: http");
    let data = annotated(&claim("data", ""), "berth.dev/wait: 'false'");
    scene.write("k8s/web.yaml", &server("one")).write("k8s/rest.yaml", &format!("{service}\n---\n{data}"));
    scene.write("k8s/settings.yaml", &config_map("settings", "a: b")).write("site/index.html", "first");
    let fetch = |path: &str| scene.run("busybox", &format!("wget -q -O - http://127.0.0.1:18080/{path}"));
    let dev = on_terminal(&scene, &format!("exec $BERTH dev --as {} --as-group system:masters", scene.namespace));
    let mut dev = Some(dev.until("serving one").until(IDLE));
    let mut until = |times, text| dev = dev.take().map(|dev| dev.until_times(times, text));
    until(1, "synced");
    fetch("index.html").ok().says("first");
    assert!(scene.names("leases").is_empty());

    let mut writes = scene.writes(|| {
        scene.write("k8s/settings.yaml", &config_map("settings", "a: c"));
        until(2, IDLE);
    });
    writes.retain(|write| !write.contains("secrets") && !write.contains("leases"));
    assert_eq!(writes, ["patch configmaps/settings"]);

    let odd = "site/-r $(touch x); é.txt";
    scene.write("site/index.html", "second").write(odd, "odd");
    eventually("the files are served", || fetch("index.html").stdout == "second" && fetch("hooked").code == Some(0));
    let listed = || scene.kubectl("exec deployment/web -- ls /tmp/www").ok().stdout;
    eventually("the odd name is a file", || listed().contains("-r $(touch x); "));
    std::fs::remove_file(scene.path(odd)).unwrap();
    eventually("the file is deleted", || scene.read("deleted").contains(odd));
    assert_eq!(listed(), "hooked\nindex.html\nversion\n");

    scene.write("k8s/settings.yaml", "kind: [");
    until(1, "invalid YAML");
    scene.write("k8s/settings.yaml", &config_map("settings", "a: d"));
    until(4, IDLE);
    assert_eq!(scene.get("configmap/settings")["data"]["a"], "d");

    // A save ends the wait for a pod that cannot start.
    scene.write("k8s/web.yaml", &server("stuck").replace("port: http", "port: 81"));
    eventually("the stuck pod exists", || scene.names("pods").len() == 2);
    fetch("version").ok().says("one");
    scene.write("k8s/web.yaml", &server("two"));
    let is_new_and_ready = |pod: &serde_json::Value| {
        pod["spec"].to_string().contains("echo two") && pod["status"]["containerStatuses"][0]["ready"] == true
    };
    eventually("the new pod is ready", || scene.get("pods")["items"].items().iter().any(is_new_and_ready));
    let ready = Instant::now();
    eventually("the new pod serves", || fetch("version").stdout == "two\n");
    eprintln!("served {:?} after the pod was seen ready", ready.elapsed());
    eventually("the new pod has the files", || fetch("index.html").stdout == "second");
    until(5, IDLE);

    dev.unwrap().send("\u{3}").finish().ok().says("serving two");
    assert_eq!(scene.names("deployments,services,configmaps,leases,pvc"), ["persistentvolumeclaim/data"]);
    fetch("version").exits(1).says("refused");
}

#[test]
fn a_release_that_was_there_stays_and_a_taken_port_is_an_error() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "")]);
    scene.start("dev app.yaml --no-cleanup").until(IDLE).interrupt().ok();
    scene.start("dev app.yaml").until(IDLE).interrupt().ok().says("since it was there before");
    assert_eq!(scene.names("configmaps"), ["configmap/a"]);

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let forward = format!(
        "{{resourceType: deploy, resourceName: web, port: http, localPort: {}}}",
        taken.local_addr().unwrap().port()
    );
    scene
        .write("berth.yaml", &format!("sources: [{{manifests: [app.yaml]}}]\nportForward: [{forward}]"))
        .app(&[&config_map("b", "")]);
    for command in ["dev", "deploy --yes --port-forward"] {
        scene.berth(command).exits(2).says("cannot open the local port").says("berth.yaml:2:");
    }
    assert_eq!(scene.names("configmaps"), ["configmap/a"]);
}

#[test]
fn a_workload_is_forwarded_by_the_name_of_its_port() {
    let Some(scene) = Scene::with_kubelet() else { return };
    scene.write(
        "berth.yaml",
        "sources: [{manifests: [app.yaml]}]\nportForward: [{resourceType: deployment, resourceName: web, port: http}]",
    );
    scene.app(&[
        &server("one"),
        &service("web", "selector: {app: web}").replace("port: 80", "port: 18081, targetPort: 8080"),
    ]);
    let running =
        scene.start("deploy --yes --tail --port-forward --json").until("serving one").until_times(2, r#""forwarding""#);
    for event in running.so_far().values().iter().filter(|event| event["event"] == "forwarding") {
        assert!(event["address"].text().starts_with("127.0.0.1:"));
        scene.run("busybox", &format!("wget -q -O - http://{}/version", event["address"].text())).ok().says("one");
    }
    running.interrupt().ok().says("127.0.0.1:18081");
}

/// Under another name for its kubeconfig context.
fn start_in(scene: &Scene<'_>, context: &str, arguments: &str) -> Running {
    let kubeconfig = std::fs::read_to_string(scene.cluster.kubeconfig()).unwrap().replace("berth-sandbox", context);
    scene.write(".kubeconfig", &kubeconfig).start(&format!("{arguments} --no-wait --kubeconfig .kubeconfig"))
}

fn image_of(scene: &Scene<'_>) -> String {
    scene.get("deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"].text().to_owned()
}

#[test]
fn an_artifact_is_built_when_its_files_change_and_loaded_into_kind() {
    let scene = Scene::new();
    let artifact = "{image: shop, docker: {buildArgs: {TOKEN: marked-value}}}";
    scene.write("skaffold.yaml", &format!("apiVersion: skaffold/v4beta11\nkind: Config\nbuild: {{artifacts: [{artifact}]}}\nmanifests: {{rawYaml: [app.yaml]}}"));
    let app = |replicas| _ = scene.app(&[&deployment("web", replicas).replace(IMAGE, "shop")]);
    scene.write("Dockerfile", "FROM scratch").write(".dockerignore", "calls\n*.md\n").write("main.go", "one");
    scene.stand_in("docker", "echo built with ${#TOKEN} letters; ! grep -q broken main.go").stand_in("kind", "");
    app(0);
    let dev = start_in(&scene, "kind-local", "dev").until(IDLE);
    let first = image_of(&scene);
    let calls = scene.read("calls");
    assert!(
        calls.starts_with(&format!("docker build --tag {first} --file /")) && !calls.contains("marked-value"),
        "{calls}"
    );
    assert!(calls.ends_with(&format!("kind load docker-image --name local -- {first}\n")), "{calls}");

    scene.write("README.md", "words");
    app(1);
    let dev = dev.until_times(2, IDLE);
    assert_eq!(scene.read("calls"), calls);
    scene.write("main.go", "broken");
    let dev = dev.until("`docker` failed for shop").until_times(3, IDLE);
    scene.write("main.go", "two");
    let dev = dev.until_times(4, IDLE);
    assert!(image_of(&scene).starts_with("shop:berth-") && image_of(&scene) != first);
    dev.interrupt().ok().says("[shop] built with 12 letters");
    assert!(scene.names("deployments").is_empty());
}

#[test]
fn a_custom_build_is_told_to_push_and_ends_with_the_loop() {
    let scene = Scene::new();
    let artifact = "{image: shop, context: src, custom: {buildCommand: ../build}}";
    scene.write(
        "berth.yaml",
        &format!(
            "sources: [{{manifests: [app.yaml]}}]\nimages: {{shop: 'registry.test/shop:1'}}\nartifacts: [{artifact}]"
        ),
    );
    scene.app(&[&deployment("web", 0).replace(IMAGE, "shop")]).write("src/main", "one");
    scene.script(
        "build",
        "echo $IMAGE $PUSH_IMAGE; if grep -q slow main; then sleep 600 & echo $! >../pid; echo sleeping; wait; fi",
    );
    let dev = start_in(&scene, "remote", "dev").until(IDLE);
    dev.so_far().says(&format!("[shop] {} true", image_of(&scene))).says("registry.test/shop:berth-");
    scene.write("src/main", "slow");
    dev.until("sleeping").interrupt().ok();
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", scene.read("pid").trim())).unwrap_or_default();
    eventually("the build's child has ended", || !state().contains(") S "));
}

#[test]
fn only_images_that_no_node_has_are_loaded_into_k3d() {
    let Some(scene) = Scene::with_kubelet() else { return };
    eventually("the node lists its images", || scene.get("node/node")["status"]["images"].to_string().contains(IMAGE));
    let kubeconfig = std::fs::read_to_string(scene.cluster.kubeconfig()).unwrap();
    scene.write(
        "k3d",
        &kubeconfig
            .replace("current-context: test", "current-context: k3d-one")
            .replace("contexts: [{name: test", "contexts: [{name: k3d-one"),
    );
    scene.stand_in("docker", r#"case "$*" in *remote*) exit 1;; esac"#).stand_in("k3d", "");
    scene
        .app(&[&deployment("web", 0)])
        .deploy(&format!("--kubeconfig k3d --load-images --image {IMAGE},shop:1,remote:1"))
        .ok();
    let calls = scene.read("calls");
    assert_eq!(
        calls.lines().filter(|call| call.starts_with("k3d")).collect::<Vec<_>>(),
        ["k3d image import --cluster one -- shop:1"]
    );
}

#[test]
fn skaffolds_own_examples_are_built_with_their_hooks() {
    let Some(examples) = corpus("skaffold-v4beta14") else { return };
    for (name, said) in [("lifecycle-hooks", "built"), ("hot-reload", "built"), ("microservices", "building base")] {
        let scene = Scene::new();
        Outcome::of(scene.command("cp", "-rL --no-preserve=mode").arg(examples.join(name)).arg("app")).ok();
        scene.stand_in("docker", "").script("app/hook.sh", "");
        let outcome = scene.start("dev app --no-wait --no-hooks --port-forward=off").until(IDLE).interrupt();
        outcome.ok().says(said).says("revision 1").omits("error");
    }
}

#[test]
fn only_what_a_glob_matches_is_a_manifest_and_the_loops_own_output_is_no_change() {
    let scene = Scene::new();
    scene.write(
        "berth.yaml",
        "sources: [{manifests: ['k8s-*']}]\nartifacts: [{image: shop, custom: {buildCommand: echo made}}]",
    );
    scene.write("k8s-web.yaml", &deployment("web", 0).replace(IMAGE, "shop")).write("package.json", "{}");
    let dev =
        Running::start(scene.command("sh", "-c").arg(format!("exec {BERTH} dev -n {} >dev.log 2>&1", scene.namespace)));
    let idle = |times| eventually("it is idle", || scene.read("dev.log").matches(IDLE).count() == times);
    idle(1);
    scene.write("package.json", "{ }");
    idle(2);
    dev.interrupt().ok();
    assert_eq!(scene.read("dev.log").matches("[shop] made").count(), 2);
}

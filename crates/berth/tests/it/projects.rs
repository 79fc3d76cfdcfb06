//! `berth.yaml`, and what every kind of project shares.

use serde_json::json;

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene, workspace};

#[test]
fn berth_yaml_names_the_release_and_joins_its_sources() {
    let scene = Scene::new();
    scene.kubectl("create namespace $NS-state").ok();
    scene
        .write("k8s/pod.yaml", &pod("plain", "shop"))
        .write("k8s/text.yaml", &config_map("text", "a: '$${{ as.text }}'"));
    scene
        .write("overlay/kustomization.yaml", "resources: [map.yaml]\nnamePrefix: k-")
        .write("overlay/map.yaml", &config_map("map", ""));
    scene.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    scene.write("chart/templates/a.yaml", &config_map("{{ .Release.Name }}-chart", "a: '{{ .Values.a }}'"));
    scene.write(
        "berth.yaml",
        "name: shop\nnamespace: $NS\nsources:\n- manifests: [k8s/]\n- kustomize: overlay\n- {chart: chart, values: {a: b}}\n\
         images: {shop: 'example.com/shop:1'}\nlabels: {team: shop}\nstate: {namespace: $NS-state, labels: {backup: never}}\n\
         targets:\n  next: {images: {shop: 'example.com/shop:2'}}\n  far: {context: elsewhere}",
    );
    let berth = |arguments| scene.neutral(Outcome::of(scene.command(BERTH, arguments).env_remove("BERTH_NAME")));

    berth("deploy --yes").ok().says("Deployed $NS/shop");
    assert_eq!(scene.names("configmaps -l team=shop"), ["configmap/k-map", "configmap/shop-chart", "configmap/text"]);
    assert_eq!(scene.get("configmap/text")["data"]["a"], "${{ as.text }}");
    assert!(scene.names("secrets").is_empty() && !scene.names("secrets -n $NS-state -l backup=never").is_empty());
    berth("deploy --yes").ok().says("No changes");
    berth("plan -t next").ok().says("image: example.com/shop:1 → example.com/shop:2");
    berth("plan -t next --image shop=other:3").ok().says("→ other:3");
    berth("plan -t far").exits(2).says("no context named `elsewhere`");
    berth("plan -t nxet").exits(2).says("did you mean `next`?");
    scene.berth("delete k8s --yes --name shop").exits(3).says("is recorded in the namespace $NS-state");
    berth("deploy --yes --state-namespace $NS").exits(3).says("pass --state-namespace $NS-state");
    berth("status").ok().says("4 ready");
    berth("delete --dry-run").ok().says("4 to delete");
    berth("delete --yes").ok().says("4 deleted");
}

#[test]
fn every_fault_in_berth_yaml_is_shown_with_its_line() {
    let scene = Scene::offline();
    scene.run(BERTH, "render").exits(2).says("there is no berth.yaml or skaffold.yaml here");
    scene.write(
        "berth.yaml",
        "name: ${{ params.name }}\nnamepsace: a\nsources:\n- kustomise: a\nlabels: [a]\npolicy: {Priorty: {}}\n",
    );
    let outcome = scene.run(BERTH, "render").exits(2);
    for expected in [
        &["unknown key `namepsace`", "berth.yaml:2:", "did you mean `namespace`?"][..],
        &["unknown key `kustomise`", "berth.yaml:4:", "did you mean `kustomize`?"],
        &["`labels`: invalid type", "berth.yaml:5:"],
        &["unknown key `Priorty`", "berth.yaml:6:"],
        &["there is no parameter `name`", "berth.yaml:1:"],
    ] {
        outcome.clone().says_in_order(expected);
    }
    scene.write("berth.yaml", "sources:\n- {manifests: [a], kustomize: b}\n- {manifests: [a], values: {}}\n");
    scene.run(BERTH, "render").exits(2).says_in_order(&[
        "exactly one of",
        "berth.yaml:2:",
        "only a `chart` takes",
        "berth.yaml:3:",
    ]);
}

#[test]
fn the_published_schema_is_current() {
    let published = std::fs::read_to_string(workspace().join("docs/berth.schema.json")).unwrap();
    assert!(
        Scene::offline().run(BERTH, "schema").ok().stdout == published,
        "run `berth schema >docs/berth.schema.json`"
    );
}

#[test]
fn images_are_replaced_by_name_in_workloads_and_custom_resources() {
    let scene = Scene::offline();
    let custom =
        widget("example.com", "custom", "steps: [{template: {initContainers: [{name: a, image: 'app:old'}]}}]");
    scene.app(&[
        &pod("a", "app:old"),
        &pod("b", "app@sha256:00"),
        &pod("c", "docker.io/library/app"),
        &custom,
        &config_map("map", "image: app"),
    ]);
    let outcome =
        scene.run(BERTH, "render app.yaml --json --image app=example.com/app:2 --image typo=x:1 -l team=shop").ok();
    let objects = outcome.objects();
    assert_eq!(images(&objects), ["example.com/app:2", "app@sha256:00", "docker.io/library/app"]);
    assert_eq!(objects[3]["spec"]["steps"][0]["template"]["initContainers"][0]["image"], "example.com/app:2");
    assert_eq!(
        (&objects[4]["data"]["image"], &objects[4]["metadata"]["labels"]),
        (&json!("app"), &json!({"team": "shop"}))
    );
    outcome.says("the image override `typo` matches nothing").omits("override `app`");
    scene.run(BERTH, "render app.yaml --image app=a:b:c:").exits(2).says("not a valid image reference");
}

#[test]
fn hooks_run_around_a_deploy_that_changes_something() {
    let scene = Scene::new();
    scene.script("hook", r#"echo "$1 $BERTH_RELEASE $SKAFFOLD_NAMESPACES $(kubectl get configmaps -l berth.dev/release -o name)" >>log; echo said; ! [ -e "fail-$1" ]"#);
    let hooks = "hooks:\n  before: [{host: {command: [./hook, before]}}, {host: {command: [absent], os: [windows]}}]\n  after: [{host: {command: [./hook, after]}}]";
    scene.write("berth.yaml", &format!("sources: [{{manifests: [app.yaml]}}]\n{hooks}"));
    scene.app(&[&service("bad", "type: Magic")]).berth("deploy --yes").exits(3);
    scene.app(&[&config_map("a", "")]).berth("plan").ok();
    assert_eq!(scene.read("log"), "");

    scene.write("fail-before", "").berth("deploy --yes").exits(1).says_in_order(&[
        "the hook `./hook` failed",
        "berth.yaml:3",
        "said",
    ]);
    std::fs::rename(scene.path("fail-before"), scene.path("fail-after")).unwrap();
    scene.berth("deploy --yes").exits(1);
    std::fs::remove_file(scene.path("fail-after")).unwrap();
    scene.write("log", "").berth("deploy --yes").ok().says("[./hook] said");
    scene.berth("deploy --yes").ok().says("No changes");
    scene.app(&[&config_map("b", "")]).berth("deploy --yes --no-hooks").ok();
    assert_eq!(scene.read("log"), "before app $NS configmap/a\nafter app $NS configmap/a\n");
}

#[test]
fn a_hook_runs_in_each_matching_container() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let project = |script: &str| {
        let hook =
            format!("[{{container: {{command: [sh, -c, '{script}'], podName: 'web-*', containerName: 'ma*'}}}}]");
        scene.write(
            "berth.yaml",
            &format!("sources: [{{manifests: [app.yaml]}}]\nhooks: {{before: {hook}, after: {hook}}}"),
        )
    };
    scene.app(&[&workload("Deployment", "web", "replicas: 2\n  minReadySeconds: 1", "", "")]);
    let outcome =
        project("echo in $(hostname)").berth("deploy --yes").ok().says("no running container matches `web-*`");
    assert_eq!(outcome.stderr.matches(" main] in web-").count(), 2, "{}", outcome.stderr);

    scene.app(&[&config_map("unwritten", "")]);
    project("echo broken >&2; exit 4").berth("deploy --yes").exits(1).says_in_order(&[
        "the hook failed in container main",
        "exit code 4",
        "broken",
    ]);
    assert!(scene.names("configmaps").is_empty());
}

#[test]
fn a_remote_manifest_gets_its_image_set_and_then_back() {
    let scene = Scene::new();
    scene.kubectl_apply(&[&deployment("theirs", 1).replace(IMAGE, "example.com/team/web@sha256:00")]);
    scene.write("berth.yaml", "sources: [{remoteManifests: ['$NS:deploy/theirs']}]");
    let image = || scene.get("deployment/theirs")["spec"]["template"]["spec"]["containers"][0]["image"].clone();

    scene.berth("render --image web=web:1").ok().says("image: web:1");
    scene.berth("render --offline").exits(2);
    scene.berth("deploy --yes --image web=other/name:1").ok().says("ready     Deployment $NS/theirs");
    scene.berth("deploy --yes --image web=other/name:2").ok();
    assert_eq!(image(), "other/name:2");
    assert!(scene.writes(|| drop(scene.berth("deploy --yes --image web=other/name:2").ok())).is_empty());
    assert!(scene.get("deployment/theirs")["metadata"]["labels"].is_null());

    scene.berth("delete --yes").ok().says("it gets its own images back");
    assert_eq!(image(), "example.com/team/web@sha256:00");
    assert!(scene.names("secrets").is_empty());
}

#[test]
fn objects_applied_by_skaffold_are_adopted_without_a_restart() {
    let scene = Scene::new();
    let web = |variables| workload("Deployment", "web", "", "", &format!("env: [{variables}]"));
    let both = "{name: KEPT, value: a}, {name: DROPPED, value: b}";
    scene
        .kubectl_apply(&[&web(both).replace("metadata: {labels: {", "metadata: {labels: {skaffold.dev/run-id: one, ")]);
    scene.kubectl("rollout status deployment/web").ok();
    let pods = scene.names("pods");

    scene.app(&[&web(both)]).deploy("--adopt").ok();
    assert_eq!(scene.names("pods"), pods);
    scene.app(&[&web("{name: KEPT, value: a}")]).deploy("").ok();
    assert_eq!(
        scene.get("deployment/web")["spec"]["template"]["spec"]["containers"][0]["env"],
        json!([{"name": "KEPT", "value": "a"}])
    );
}

use berth_manifest::ValueExt;
use rustix::process::Signal;
use serde_json::json;

use crate::support::manifests::*;
use crate::support::{BERTH, Cluster, Scene};

/// Keeps the password that it finds in the cluster, and otherwise makes one up.
const PASSWORD: &str = "{{- $old := lookup \"v1\" \"Secret\" .Release.Namespace \"login\" }}\napiVersion: v1\nkind: Secret\n\
    metadata: {name: login}\ndata:\n  password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}";

fn chart<'a>(scene: &'a Scene<'a>, templates: &[&str]) -> &'a Scene<'a> {
    scene
        .write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}")
        .write("chart/templates/all.yaml", &templates.join("\n---\n"))
}

fn hook(manifest: &str, phases: &str, more: &str) -> String {
    annotated(manifest, &format!("helm.sh/hook: '{phases}', {more}"))
}

fn job(name: &str, script: &str) -> String {
    workload("Job", name, "backoffLimit: 0", "", &format!("command: [sh, -c, '{script}']"))
}

#[test]
fn a_chart_sees_the_cluster_and_keeps_its_password() {
    let scene = Scene::new();
    let facts = config_map(
        "facts",
        "upgrade: '{{ .Release.IsUpgrade }}', own: '{{ .Capabilities.APIVersions.Has \"$NS.example.com/v1\" }}'",
    );
    scene.kubectl_apply(&[&crd("$NS.example.com", "")]);
    scene.kubectl("wait --for condition=Established crd/widgets.$NS.example.com").ok();
    chart(&scene, &[PASSWORD, &facts]).berth("deploy chart --yes").ok();
    let password = scene.get("secret/login")["data"].clone();
    assert_eq!(scene.get("configmap/facts")["data"], json!({"upgrade": "false", "own": "true"}));

    scene.berth("deploy chart --yes").ok().says("data.upgrade: \"false\" → \"true\"");
    assert!(scene.writes(|| drop(scene.berth("deploy chart --yes").ok())).is_empty());
    assert_eq!(scene.get("secret/login")["data"], password);
    let login = |flags: &str| {
        scene.render(&format!("chart -n $NS {flags}")).into_iter().find(|object| object["kind"] == "Secret").unwrap()["data"].clone()
    };
    assert_eq!(login("--context berth-sandbox"), password);
    assert_ne!(login("--context berth-sandbox --offline"), password);
}

#[test]
fn racing_first_installs_agree_on_one_password() {
    let scene = Scene::new();
    chart(&scene, &[PASSWORD]);
    let runs: Vec<_> = (0..3).map(|_| scene.start("deploy chart --yes --lock-timeout 2m")).collect();
    let changed =
        runs.into_iter().map(|running| running.finish().ok()).filter(|outcome| !outcome.stdout.contains("No changes"));
    assert_eq!(changed.count(), 1);
}

#[test]
fn hooks_run_in_their_phase_and_weight_only_when_the_chart_changes() {
    let scene = Scene::new();
    let web = workload("Deployment", "web", "replicas: {{ .Values.replicas | default 1 }}", "", "");
    let templates = [
        &hook(&job("late", ""), "pre-install,pre-upgrade", "helm.sh/hook-weight: '5'"),
        &hook(
            &config_map("zz-early", ""),
            "pre-install,pre-upgrade",
            "helm.sh/hook-weight: '-5', helm.sh/hook-delete-policy: hook-succeeded",
        ),
        &format!(
            "{{{{ if .Release.IsInstall }}}}\n{}\n{{{{ end }}}}",
            hook(&secret("once", "a: b"), "pre-install", "")
        ),
        &hook(&job("after", ""), "post-install", "helm.sh/hook-delete-policy: hook-succeeded"),
        &hook(&pod("probe", "a"), "test", ""),
        &hook(&job("farewell", ""), "pre-delete", ""),
        &hook(&job("sweep", ""), "post-delete", ""),
        &annotated(&config_map("precious", ""), "helm.sh/resource-policy: keep"),
        &web,
    ];
    chart(&scene, &templates.map(String::as_str))
        .berth("plan chart")
        .ok()
        .says("> run     Job $NS/late (pre-install hook)")
        .omits("probe");
    scene.berth("deploy chart --yes").ok().says_in_order(&[
        "started   ConfigMap $NS/zz-early",
        "started   Secret $NS/once",
        "ready     Job $NS/late",
        "created   Deployment",
        "ready     Deployment",
        "ready     Job $NS/after",
    ]);
    assert_eq!(scene.names("jobs,configmaps"), ["job.batch/late", "configmap/precious"]);
    let (late, once) = (scene.uid("job/late"), scene.uid("secret/once"));

    scene.berth("deploy chart --yes --set replicas=2").ok().says("(pre-upgrade hook)").omits("after");
    assert!(scene.uid("job/late") != late && scene.uid("secret/once") == once);
    assert!(scene.writes(|| drop(scene.berth("deploy chart --yes --set replicas=2").ok())).is_empty());

    std::fs::remove_dir_all(scene.path("chart")).unwrap();
    scene.berth("delete --yes").ok().says_in_order(&[
        "ready     Job $NS/farewell",
        "deleted   Deployment",
        "ready     Job $NS/sweep",
    ]);
    assert_eq!(scene.names("jobs,configmaps,secrets,deployments"), ["configmap/precious"]);
}

#[test]
fn a_killed_install_does_not_repeat_what_only_an_install_does() {
    let scene = Scene::new();
    let once = hook(&secret("once", "password: '{{ randAlphaNum 20 }}'"), "pre-install", "");
    let web = workload("Deployment", "web", "", "nodeSelector: {{ .Values.nodes | default dict | toJson }}", "");
    chart(&scene, &[&once, &web, &hook(&job("after", ""), "post-install", "")]);
    let running =
        scene.start("deploy chart --yes --set nodes.disk=none --lease-seconds 2").until("created   Deployment");
    running.signal(Signal::KILL);
    let password = scene.get("secret/once")["data"].clone();

    scene.berth("deploy chart --yes").ok().says("ready     Job $NS/after");
    scene.berth("deploy chart --yes").ok().says("No changes");
    assert_eq!(scene.get("secret/once")["data"], password);
}

#[test]
fn crds_are_installed_with_their_instances_and_upgraded() {
    let scene = Scene::without_namespace(Cluster::shared());
    let group = "$NS.example.com";
    let deploy = |properties, spec| {
        chart(&scene, &[&widget(group, "a", spec), &hook(&widget(group, "first", ""), "pre-install", "")])
            .write("chart/crds/widget.yaml", &crd(group, properties));
        scene.berth("deploy chart --yes --no-wait --create-namespace").ok()
    };
    deploy("old: {type: string}", "old: a");
    deploy("new: {type: string}", "new: b");
    assert_eq!(scene.get("widgets.$NS.example.com/a")["spec"], json!({"new": "b"}));
}

#[test]
fn a_failing_hook_stops_the_deploy_with_its_output() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let migrate = hook(
        &job("migrate", "echo schema {{ .Values.code }}; exit {{ .Values.code }}"),
        "pre-install",
        "helm.sh/hook-delete-policy: hook-failed",
    );
    chart(&scene, &[&migrate, &config_map("app", "")])
        .berth("deploy chart --yes --set code=3")
        .exits(1)
        .says_in_order(&["Job $NS/migrate failed", "schema 3"]);
    assert!(scene.names("jobs,configmaps").is_empty());
    scene.berth("deploy chart --yes --set code=0").ok().says("(pre-install hook)");
}

#[test]
fn a_helm_release_is_adopted_upgraded_and_deleted() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let variables = "env: [{name: KEPT, value: a}{{ if not .Values.lean }}, {name: DROPPED, value: b}{{ end }}], envFrom: [{secretRef: {name: login}}]";
    let web = workload("Deployment", "web", "minReadySeconds: 1", "", variables);
    let setup = hook(&job("setup", "true"), "pre-install", "");
    chart(&scene, &[PASSWORD, &web, &setup, &config_map("retired", "")])
        .run("helm", "install app chart -n $NS --wait")
        .ok();
    let before = (scene.get("secret/login")["data"].clone(), scene.uid("job/setup"), scene.names("pods -l app=web"));

    chart(&scene, &[PASSWORD, &web, &setup])
        .berth("deploy chart --yes")
        .exits(3)
        .says("belongs to Helm release $NS/app");
    scene
        .berth("deploy chart --yes --adopt")
        .ok()
        .says("- delete  ConfigMap $NS/retired")
        .says("- delete  Secret $NS/sh.helm.release.v1.app.v1");
    assert_eq!(
        (scene.get("secret/login")["data"].clone(), scene.uid("job/setup"), scene.names("pods -l app=web")),
        before
    );
    assert!(scene.writes(|| drop(scene.berth("deploy chart --yes").ok())).is_empty());
    scene.run("helm", "uninstall app -n $NS").exits(1).says("not found");

    scene.berth("deploy chart --yes --set lean=true").ok();
    let environment = scene.kubectl("exec deployment/web -- env").ok().says("KEPT=a").omits("DROPPED").stdout;
    assert!(environment.contains("password=") && scene.get("secret/login")["data"] == before.0);
    scene.berth("delete --yes").ok();
    assert_eq!(scene.names("deployments,jobs,secrets,configmaps"), [""; 0]);
}

#[test]
fn helms_record_stays_if_it_is_busy_or_only_partly_adopted() {
    let scene = Scene::new();
    chart(&scene, &[&config_map("a", ""), &config_map("b", "")]).run("helm", "install theirs chart -n $NS").ok();
    let set_status =
        |status| scene.kubectl(&format!("label secret sh.helm.release.v1.theirs.v1 --overwrite status={status}")).ok();
    set_status("pending-upgrade");
    scene
        .app(&[&config_map("a", "")])
        .deploy("--adopt")
        .exits(3)
        .says("the Helm release $NS/theirs is pending-upgrade");

    set_status("deployed");
    scene.deploy("--adopt").ok().says("the Helm release $NS/theirs stays, since this deploy lacks its ConfigMap $NS/b");
    scene.app(&[&config_map("a", ""), &config_map("b", "")]).deploy("--adopt").ok();
    assert!(scene.names("secrets -l owner=helm").is_empty());
}

#[test]
fn a_charts_error_is_shown_without_its_secrets() {
    let scene = Scene::offline();
    chart(&scene, &["{{ fail (printf \"bad login %s\" .Values.auth.password) }}"]);
    scene
        .run(BERTH, "render chart --set auth.password=marked-value")
        .exits(2)
        .says("bad login (secret)")
        .omits("marked-value");
    let missing = crate::support::Outcome::of(scene.command(BERTH, "render chart").env("PATH", ""));
    assert!(missing.exits(2).says("`helm` is needed for the chart chart").stderr.contains("https://helm.sh"));
}

#[test]
fn a_missing_dependency_is_fetched() {
    let scene = Scene::offline();
    chart(&scene, &[&config_map("inner", "")]);
    scene.write("outer/Chart.yaml", "{apiVersion: v2, name: outer, version: 1.0.0, dependencies: [{name: chart, version: 1.0.0, repository: 'file://../chart'}]}");
    assert_eq!(scene.render("outer")[0]["metadata"]["name"].text(), "inner");
}

#[test]
fn a_chart_whose_deletion_failed_is_still_installed() {
    let scene = Scene::new();
    let once = hook(&secret("once", "password: '{{ randAlphaNum 20 }}'"), "pre-install", "");
    let stuck = hook(&workload("Job", "stuck", "", "nodeSelector: {disk: none}", ""), "pre-delete", "");
    chart(&scene, &[&once, &stuck, &config_map("app", "")]).berth("deploy chart --yes").ok();
    let password = scene.get("secret/once")["data"].clone();
    scene.berth("delete --yes --timeout 1s").exits(1);
    scene.berth("deploy chart --yes").ok();
    assert_eq!(scene.get("secret/once")["data"], password);
    scene.berth("delete --yes --no-hooks").ok();
    assert_eq!(scene.names("secrets,configmaps,jobs"), [""; 0]);
}

#[test]
fn duplicate_keys_in_a_chart_are_read_as_helm_reads_them() {
    let scene = Scene::offline();
    chart(&scene, &[&config_map("a", "key: first, key: '{{ .Values.a }}'")]).write("values.yaml", "a: early\na: late");
    assert_eq!(scene.render("chart --values values.yaml")[0]["data"], json!({"key": "late"}));
}

#[test]
fn a_set_integer_is_one_in_the_chart_and_a_hook_may_lack_a_name() {
    let scene = Scene::offline();
    let nameless = hook(&job("x", ""), "pre-install", "").replace("  name: x", "  generateName: migrate-");
    chart(&scene, &[&config_map("v{{ .Values.tag }}-{{ eq .Values.count 3 }}", ""), &nameless]);
    assert_eq!(names(&scene.render("chart --set tag=20240115 --set count=3")), ["v20240115-true", "migrate-hook"]);
}

#[test]
fn a_pod_that_the_order_of_hooks_leaves_without_its_account_is_refused() {
    let scene = Scene::new();
    let account = object("v1", "ServiceAccount", "runner", "");
    let migrate = hook(&workload("Job", "migrate", "", "serviceAccountName: runner", ""), "pre-install", "");
    chart(&scene, &[&account, &migrate]).berth("plan chart").exits(3).says("is created only after this hook has run");
    chart(&scene, &[&hook(&account, "pre-install", ""), &migrate, &config_map("a", "")]).berth("plan chart").exits(3);
    let passing =
        hook(&account, "pre-install", "helm.sh/hook-weight: '-1', helm.sh/hook-delete-policy: hook-succeeded");
    chart(&scene, &[&passing, &migrate, &web("serviceAccountName: runner", "")])
        .berth("plan chart")
        .exits(3)
        .says("is deleted before then");
    let later = admission_policy("/pods", "validations: [{expression: 'false'}]", "");
    chart(&scene, &[&passing, &migrate, &later]).berth("plan chart").ok();
}

use serde_json::json;

use crate::support::manifests::*;
use crate::support::{BERTH, Cluster, Scene};

const NONE: [&str; 0] = [];

#[test]
fn a_plan_shows_each_action_and_writes_nothing() {
    let scene = Scene::new();
    let file = |last: &str| config_map("file", &format!(r#"text: "1\n2\n3\n4\n5\n{last}\n""#));
    scene.app(&[
        &config_map("same", ""),
        &config_map("gone", ""),
        &claim("data", ""),
        &deployment("web", 1),
        &file("6"),
    ]);
    scene.deploy("").ok();
    let web = workload(
        "Deployment",
        "web",
        "replicas: 2",
        "",
        "env: [{name: MODE, value: fast}], resources: {limits: {cpu: 0.5}}",
    );
    scene.app(&[&config_map("same", ""), &config_map("new", ""), &web, &file("seven")]);

    let writes = scene.writes(|| {
        assert_eq!(
            scene.berth("plan app.yaml --exit-code").exits(4).stdout,
            r#"Release $NS/app in berth-sandbox

+ create  ConfigMap $NS/new
~ update  Deployment $NS/web
    ~ spec.replicas: 1 → 2
    + spec.template.spec.containers[main].env[MODE]: {"name":"MODE","value":"fast"}
    + spec.template.spec.containers[main].resources.limits.cpu: 500m
~ update  ConfigMap $NS/file
    ~ data.text:
          4
          5
        - 6
        + seven
- delete  ConfigMap $NS/gone
= keep    PersistentVolumeClaim $NS/data (it holds data; --delete-data deletes it)

Plan: 1 to create, 2 to update, 1 to delete, 1 to keep, 1 unchanged
"#
        );
    });
    assert_eq!(writes, NONE);
    scene.deploy("").ok();
    scene.berth("plan app.yaml --exit-code").ok().says("Plan: no changes");
}

#[test]
fn the_cost_follows_the_change() {
    let scene = Scene::new();
    let deploy = |first: &str| {
        let maps = (0..40).map(|number| config_map(&format!("map{number}"), if number == 0 { first } else { "a: b" }));
        let all: Vec<_> = maps.chain((0..5).map(|number| deployment(&format!("web{number}"), 1))).collect();
        scene.app(&all.iter().map(String::as_str).collect::<Vec<_>>()).deploy("").ok();
    };
    deploy("a: b");
    let idle = scene.requests(|| deploy("a: b"));
    assert!(
        idle.iter().all(|request| request.starts_with("get ")
            || request.starts_with("list ")
            || request.starts_with("watch ")),
        "{idle:?}"
    );
    // Where the index is cut into chunks depends on the namespace's name.
    let reads = idle.iter().filter(|request| !request.starts_with("watch "));
    let (chunks, others): (Vec<_>, Vec<_>) = reads.partition(|request| request.contains(".app."));
    assert!(chunks.len() <= 3 && others.len() <= 8, "{idle:?}");

    let touched: Vec<_> = scene
        .requests(|| deploy("a: c"))
        .into_iter()
        .filter(|request| request.contains("/map") || request.contains("/web"))
        .collect();
    assert_eq!(touched.len(), 3, "{touched:?}");
    assert_eq!(touched[2], "patch configmaps/map0");
}

#[test]
fn drift_is_shown_with_its_author_and_repaired() {
    let scene = Scene::new();
    scene.app(&[
        &deployment("web", 2),
        &config_map("edited", "a: b"),
        &config_map("trimmed", "a: b"),
        &config_map("deleted", ""),
    ]);
    scene.deploy("").ok();
    scene.kubectl("scale deployment/web --replicas 5").ok();
    scene.kubectl(r#"patch configmap/edited -p {"data":{"a":"x","theirs":"y"}} --field-manager their-tool"#).ok();
    scene.kubectl(r#"patch configmap/trimmed -p {"data":{"a":null}}"#).ok();
    scene.kubectl("delete configmap/deleted").ok();

    scene.berth("status").ok().says("missing  ConfigMap $NS/deleted").says("edited by their-tool").says("4 drifted");
    scene.deploy("").ok().says_in_order(&[
        "drift: edited by kubectl (scale)",
        "spec.replicas: 5 → 2",
        "drift: edited by their-tool at 20",
        "data.a: x → b",
        "drift: edited outside Berth",
        "drift: deleted outside Berth",
    ]);
    assert_eq!(scene.get("deployment/web")["spec"]["replicas"], 2);
    assert_eq!(scene.get("configmap/edited")["data"], json!({"a": "b", "theirs": "y"}));
    scene.berth("status").ok().says("4 objects: 4 ready, 0 drifted");
}

#[test]
fn an_object_of_another_owner_is_refused_unless_adopted() {
    let scene = Scene::new();
    scene.write("first.yaml", &config_map("theirs", "")).berth("deploy first.yaml --yes --name first").ok();
    let helm =
        annotated(&config_map("helms", ""), "meta.helm.sh/release-name: chart, meta.helm.sh/release-namespace: $NS");
    scene.kubectl_apply(&[&config_map("plain", "a: b, c: d"), &helm]);
    let app = |plain| scene.app(&[&config_map("theirs", ""), &config_map("plain", plain), &config_map("helms", "")]);

    let writes = scene.writes(|| {
        app("a: b, c: d").deploy("").exits(3).says_in_order(&[
            "ConfigMap $NS/theirs already exists and belongs to release $NS/first",
            "app.yaml:4:9",
            "belongs to kubectl-client-side-apply",
            "belongs to Helm release $NS/chart",
        ]);
    });
    assert_eq!(writes, NONE);

    scene.deploy("--adopt").ok().says("adopted from release $NS/first");
    assert_eq!(scene.writes(|| drop(scene.deploy("").ok())), NONE);
    app("a: b").deploy("").ok();
    assert_eq!(scene.get("configmap/plain")["data"], json!({"a": "b"}));
    scene
        .berth("delete --yes --name first")
        .ok()
        .says("keep    ConfigMap $NS/theirs (it now belongs to release $NS/app)");
    assert_eq!(scene.names("configmaps").len(), 3);
}

#[test]
fn an_owner_is_found_in_a_crowded_namespace() {
    let scene = Scene::new();
    let maps =
        |prefix: &str, count| (0..count).map(|number| config_map(&format!("{prefix}{number}"), "")).collect::<Vec<_>>();
    scene.write("crowd.yaml", &[maps("a", 600), maps("z", 1)].concat().join("\n---\n"));
    scene.berth("deploy crowd.yaml --yes --name crowd --no-preflight").ok();
    scene.app(&[&maps("z", 5).join("\n---\n")]).deploy("").exits(3).says("$NS/z0 already exists").omits("z1");
}

#[test]
fn a_failed_dry_run_stops_every_write_and_points_at_the_field() {
    let scene = Scene::new();
    let typos = workload("Deployment", "typos", "replica: 2\n  pause: true", "", "");
    scene.app(&[&config_map("good", ""), &typos, &service("bad", "type: Magic"), &config_map("number", "port: 80")]);
    let writes = scene.writes(|| {
        scene.deploy("").exits(3).says_in_order(&[
            "Deployment $NS/typos is not valid: spec.pause: unknown field",
            "app.yaml:13:10",
            "spec.replica: unknown field",
            "app.yaml:12:12",
            r#"Service $NS/bad is not valid: spec.type: Unsupported value: "Magic""#,
            "ConfigMap $NS/number is not valid: data.port: expected string",
        ]);
    });
    assert_eq!(writes, NONE);
    scene.deploy("--no-preflight").exits(1).says("is not valid");
}

#[test]
fn objects_in_a_new_namespace_are_validated_before_it_is_created() {
    let scene = Scene::without_namespace(Cluster::shared());
    scene
        .app(&[&config_map("good", "")])
        .deploy("")
        .exits(3)
        .says("the namespace $NS does not exist")
        .says("--create-namespace");
    scene.app(&[&namespace("$NS"), &service("bad", "type: Magic")]).deploy("").exits(3).says("spec.type");
    assert!(scene.get("namespace/$NS").is_null());

    scene.app(&[&config_map("good", "")]).deploy("--create-namespace").ok().says("unverified, 1 object");
    assert_eq!(scene.writes(|| drop(scene.deploy("--create-namespace").ok().omits("keep"))), NONE);
    scene.kubectl_apply(&[&claim("by-hand", "")]);
    scene
        .berth("delete --yes --delete-data")
        .ok()
        .says("Namespace $NS (it is still needed by PersistentVolumeClaim $NS/by-hand)");
}

#[test]
fn an_unknown_kind_or_version_is_refused_with_a_hint() {
    let scene = Scene::new();
    let old = "{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: a}}";
    scene.app(&[&config_map("a", "").replace("ConfigMap", "Configmap"), old, &widget("absent.example.com", "a", "")]);
    scene.deploy("").exits(3).says_in_order(&[
        "did you mean `ConfigMap`?",
        "serves PodDisruptionBudget in policy/v1",
        "install its CustomResourceDefinition",
    ]);
}

#[test]
fn input_that_could_only_do_harm_is_refused() {
    let scene = Scene::new();
    scene.app(&["# nothing left"]).deploy("").exits(2).says("there are no objects to deploy");
    scene
        .app(&[&config_map("a", ""), &with_metadata(&config_map("a", ""), "namespace: $NS")])
        .deploy("")
        .exits(2)
        .says("defined twice");
    let repeated = workload("Deployment", "web", "", "", "env: [{name: A, value: x}, {name: A, value: z}]");
    scene.app(&[&annotated(&config_map("a", ""), "berth.dev/kep: 'true'"), &repeated]);
    scene
        .deploy("")
        .exits(2)
        .says("did you mean `berth.dev/keep`?")
        .says(r#"env[1].name` of Deployment web repeats "A""#);
    scene.deploy("--name Bad,Name").exits(2).says("not a valid release name");
    scene.berth("deploy app.yaml").exits(2).says("pass --yes");
}

#[test]
fn secret_values_are_never_shown() {
    let scene = Scene::new();
    let app = |value: &str, label: &str| {
        let labelled = with_metadata(
            &config_map("copy", &format!("url: 'db://{value}@host'")),
            &format!("labels: {{a: '{label}'}}"),
        );
        scene.app(&[&secret("login", &format!("password: {value}")), &labelled]);
    };
    app("first-mark", "a");
    scene.deploy("").ok();
    app("second-mark", "a");
    let shown =
        [scene.berth("plan app.yaml").ok().says("data.password: (secret) → (secret)"), scene.deploy("--json").ok()];
    app("second-mark", "second-mark!");
    let refused = scene.deploy("").exits(3).says(r#"Invalid value: "(secret)!""#);
    let mistyped = scene.app(&[&secret("login", "password: 90210123")]).deploy("").exits(2).says("must be a string");
    for outcome in shown.into_iter().chain([refused, mistyped]) {
        outcome.omits("-mark").omits("Zmlyc3QtbWFyaw").omits("c2Vjb25kLW1hcms").omits("90210123");
    }
}

#[test]
fn json_events_tell_the_whole_run() {
    let scene = Scene::new();
    let outcome = scene.app(&[&deployment("web", 1)]).deploy("--json").ok();
    let events = outcome.values();
    let kinds: Vec<_> =
        events.iter().map(|event| event["event"].as_str().unwrap()).filter(|kind| *kind != "waiting").collect();
    assert_eq!(kinds, ["change", "plan", "started", "applied", "ready", "done"]);
    assert_eq!(events[0]["object"], json!({"group": "apps", "kind": "Deployment", "namespace": "$NS", "name": "web"}));
    assert_eq!((outcome.stdout.lines().count(), outcome.stderr.as_str()), (events.len(), ""));

    let failure = scene.app(&["kind: Pod"]).run(BERTH, "render app.yaml --json").exits(2).values();
    assert_eq!(
        failure[0],
        json!({"event": "error", "message": "the object has no `apiVersion`", "file": "app.yaml", "line": 1, "column": 1})
    );
    assert_eq!(failure.last(), Some(&json!({"event": "failed", "exit": 2})));
}

#[test]
fn the_value_of_a_secret_that_goes_is_not_shown_either() {
    let scene = Scene::new();
    let app = |name: &str| {
        scene.app(&[
            &secret(name, &format!("password: {name}-mark")),
            &config_map("copy", &format!("url: {name}-mark@host")),
        ])
    };
    app("old").deploy("").ok();
    app("new").berth("plan app.yaml").ok().says("data.url").omits("-mark");
}

#[test]
fn an_edit_that_clashes_with_the_manifest_is_undone() {
    let scene = Scene::new();
    let web = workload("Deployment", "web", "", "", "readinessProbe: {tcpSocket: {port: 80}}");
    scene.app(&[&service("web", "").replace("{port: 80}", "{name: http, port: 80}"), &web]).deploy("").ok();
    let replace = |object, path, value| {
        scene
            .kubectl(&format!(r#"patch {object} --type json -p [{{"op":"replace","path":"{path}","value":{value}}}]"#))
            .ok()
    };
    replace("service/web", "/spec/ports/0/port", "8080");
    replace("deployment/web", "/spec/template/spec/containers/0/readinessProbe", r#"{"httpGet":{"port":80}}"#);

    scene.deploy("").ok().says("edited by kubectl-patch").says("spec.ports[http].port: 8080 → 80");
    assert_eq!(
        scene.get("service/web")["spec"]["ports"],
        json!([{"name": "http", "port": 80, "protocol": "TCP", "targetPort": 80}])
    );
    assert!(
        scene.get("deployment/web")["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"].is_null()
    );
    scene.deploy("").ok().says("No changes");
}

//! Values that come from other objects.

use std::sync::atomic::{AtomicBool, Ordering};

use berth_manifest::ValueExt;
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene};

fn project(scene: &Scene<'_>, settings: &str, documents: &[&str]) {
    scene.write("berth.yaml", &format!("sources: [{{manifests: [app.yaml]}}]\n{settings}")).app(documents);
}

fn deploy(scene: &Scene<'_>, flags: &str) -> Outcome {
    scene.berth(&format!("deploy --yes --timeout 60s {flags}"))
}

/// Those of a deploy that must succeed, without the release's record and lock.
fn writes(scene: &Scene<'_>, flags: &str) -> Vec<String> {
    let mut writes = scene.writes(|| drop(deploy(scene, flags).ok()));
    writes.retain(|write| !write.contains("berth.") && !write.ends_with("secrets") && !write.contains("leases"));
    writes
}

fn data(scene: &Scene<'_>, name: &str) -> Value {
    scene.get(&format!("configmap/{name}"))["data"].clone()
}

/// A ConfigMap whose key `value` has this expression.
fn user(name: &str, expression: &str) -> String {
    object("v1", "ConfigMap", name, &format!("data:\n  value: ${{{{ {expression} }}}}"))
}

fn set_status(scene: &Scene<'_>, group: &str, name: &str, status: &Value) {
    scene.write(&format!("{name}.json"), &json!({"status": status}).to_string());
    scene
        .kubectl(&format!("patch widgets.{group} {name} --subresource status --type merge --patch-file {name}.json"))
        .ok();
}

/// While `action` runs, gives each Widget the first word of its `input` and its own name as `output`, late.
fn with_controller(scene: &Scene<'_>, group: &str, action: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let listed = scene.kubectl(&format!("get widgets.{group} -o json")).values().pop().unwrap_or_default();
                std::thread::sleep(std::time::Duration::from_millis(300));
                for widget in listed["items"].items() {
                    let (name, generation) = (widget["metadata"]["name"].text(), &widget["metadata"]["generation"]);
                    if widget["status"]["observedGeneration"] != *generation {
                        let output = format!("{}-{name}", widget["spec"]["input"].text().split(' ').next().unwrap());
                        let conditions = json!([{"type": "Ready", "status": "True"}]);
                        set_status(
                            scene,
                            group,
                            name,
                            &json!({"output": output, "observedGeneration": generation, "conditions": conditions}),
                        );
                    }
                }
            }
        });
        let _stop = Stop(&is_done);
        action();
    });
}

#[test]
fn a_chain_of_late_statuses_feeds_a_deployment_and_only_users_follow_a_change() {
    let (scene, group) = (Scene::new(), "chain.example.com");
    let from = |name: &str| format!(r#"'${{{{ ref("Widget/{name}").status.output }}}}'"#);
    let link = |name, input: &str| widget(group, name, &format!("input: {input}"));
    let web = web("", &format!("env: [{{name: DB, value: {}}}]", from("c")));
    let (a, b, c) = (link("a", "start"), link("b", &from("a")), link("c", &from("b")));
    project(&scene, "", &[&web, &c, &b, &a, &crd(group, "input: {type: string}"), &config_map("bystander", "a: b")]);
    let address =
        || scene.get("deployment/web")["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"].clone();

    scene.berth("plan").ok().says("+ spec.template.spec.containers[0].env[0].value: (known after apply)");
    with_controller(&scene, group, || {
        let order = writes(&scene, "");
        let at = |name: &str| order.iter().position(|write| write.ends_with(name)).unwrap();
        assert!(["/bystander", "/b", "/c", "/web"].map(at).is_sorted(), "{order:?}");
        assert_eq!(address(), "start-a-b-c");
        assert_eq!(scene.writes(|| drop(deploy(&scene, "").ok())), [""; 0]);

        set_status(&scene, group, "a", &json!({"output": "moved"}));
        scene.berth("plan").ok().says_in_order(&["start-a-b-c → (known after apply)", "start-a → moved"]);
        assert_eq!(writes(&scene, ""), ["patch widgets/b", "patch widgets/c", "patch deployments/web"]);
        assert_eq!(address(), "moved-b-c");

        // The second's output stays as it was, so the change ends there.
        set_status(&scene, group, "a", &json!({"output": "moved on"}));
        assert_eq!(writes(&scene, ""), ["patch widgets/b"]);
        assert_eq!(scene.writes(|| drop(deploy(&scene, "").ok())), [""; 0]);
    });

    set_status(&scene, group, "a", &json!({"output": "unheard"}));
    scene.berth("deploy --yes --timeout 2s").exits(1).says_in_order(&[
        "Widget $NS/b timed out",
        "Widget $NS/c was not written: reference Widget $NS/b is not ready",
        "Deployment $NS/web was not written: transitive dependency Widget $NS/b is not ready",
        "the chain is Deployment $NS/web → Widget $NS/c → Widget $NS/b",
    ]);
    assert_eq!(address(), "moved-b-c");
}

#[test]
fn all_that_is_wrong_with_references_is_reported_before_any_write() {
    let scene = Scene::new();
    scene.given(&[&config_map("outside", "host: db")]);
    scene.kubectl_apply(&[&workload("Deployment", "stuck", "", "nodeSelector: {disk: none}", "")]);
    project(
        &scene,
        "",
        &[
            &user("a", r#"ref("ConfigMap/absent").data.x"#),
            &user("b", r#"ref("ConfigMap/outside").data.hots"#),
            &user("c", r#"ref("Deployment/stuck").metadata.uid"#),
            &user("d", r#"ref("Gizmo/x").spec"#),
            &user("e", r#"ref("ConfigMap/own").data.kye"#),
            &user("f", r#"terraform("none").host"#),
            &config_map("own", "key: v"),
        ],
    );
    assert_eq!(
        scene.writes(|| {
            deploy(&scene, "").exits(3).says_in_order(&[
                r#"cannot evaluate `ref("ConfigMap/absent").data.x`: reference ConfigMap $NS/absent is not found"#,
                "app.yaml:6:10",
                "ConfigMap $NS/outside has no field `data.hots`",
                "did you mean `host`?",
                "reference Deployment $NS/stuck is not ready",
                "the cluster has no kind Gizmo",
                "ConfigMap $NS/own has no field `data.kye`",
                "Terraform state $NS/none of workspace default is not found",
            ]);
        }),
        [""; 0]
    );

    let cases = [
        (
            vec![user("a", r#"ref("ConfigMap/b").data.value"#), user("b", r#"ref("ConfigMap/a").data.value"#)],
            "in a cycle: ConfigMap $NS/a → ConfigMap $NS/b → ConfigMap $NS/a",
        ),
        (vec![user("a", r#"ref("nameless")"#)], "`nameless` does not name an object"),
        (vec![user("a", r#"ref(ref("ConfigMap/outside").data.host)"#)], "the arguments of `ref` have no value"),
        (vec![user("a", r#"ref("ConfigMap/outside").data +"#)], "not valid CEL"),
        (vec![config_map("${{ ref('ConfigMap.x').a }}", "")], "does not name an object"),
    ];
    for (documents, message) in cases {
        project(&scene, "", &documents.iter().map(String::as_str).collect::<Vec<_>>());
        deploy(&scene, "").exits(2).says(message);
    }
    let costly = r#"lists.range(2000).all(a, lists.range(2000).all(b, has(ref("ConfigMap/outside").data)))"#;
    project(&scene, "", &[&user("a", costly)]);
    deploy(&scene, "").exits(3).says("takes more than");
}

#[test]
fn the_rest_of_an_object_gets_its_preflight() {
    let scene = Scene::new();
    let port = r#"ports: [{containerPort: '${{ ref("Service/db").spec.ports[0].targetPort }}'}]"#;
    let app = |extra: &str| project(&scene, "", &[&web(extra, port), &service("db", "")]);
    app("hostname: Not_Valid");
    deploy(&scene, "")
        .exits(3)
        .says("spec.template.spec.hostname")
        .omits("containerPort: Required")
        .omits("knownafter");
    app("hostnme: a");
    deploy(&scene, "").exits(3).says("hostnme");
    app("");
    scene.run(BERTH, "check").ok();
    scene
        .run(BERTH, "render")
        .ok()
        .says("as they are written")
        .says(r#"ref("Service/db")"#)
        .omits("berth.dev/references");
    deploy(&scene, "--no-wait").ok();
    assert_eq!(
        scene.get("deployment/web")["spec"]["template"]["spec"]["containers"][0]["ports"][0]["containerPort"],
        80
    );

    let image = web("", "").replace(&format!("\"{IMAGE}\""), r#"'${{ ref("Service/next").spec.clusterIP }}/app:1'"#);
    project(&scene, "policy: {RegistryEnforcer: {registries: [example.test]}}", &[&image, &service("next", "")]);
    scene.berth("plan").ok().says("image: example.test/busybox:1 → (known after apply)");
    deploy(&scene, "--no-wait").exits(1).says("example.test");
    assert_eq!(scene.get("deployment/web")["spec"]["template"]["spec"]["containers"][0]["image"], IMAGE);
}

#[test]
fn a_rollback_and_a_saved_plan_read_references_again() {
    let scene = Scene::new();
    let app = |tail| {
        project(
            &scene,
            "params: {from: {default: outside}}",
            &[&user("a", &format!(r#"ref("ConfigMap/" + params.from).data.host + "{tail}""#))],
        )
    };
    scene.given(&[&config_map("outside", "host: '${{ one }}'")]);
    for tail in [":1", ":2"] {
        app(tail);
        deploy(&scene, "").ok();
    }
    assert_eq!(data(&scene, "a")["value"], "${{ one }}:2");
    scene.kubectl_apply(&[&config_map("outside", "host: two")]);
    scene.berth("rollback --yes").ok();
    assert_eq!(data(&scene, "a")["value"], "two:1");

    scene.berth("plan --output saved").ok().says("two:1 → two:2");
    scene.kubectl_apply(&[&config_map("outside", "host: three")]);
    scene.berth("deploy --plan saved").exits(3).says("ConfigMap $NS/a has changed since");
    project(&scene, "", &[&user("a", r#"ref("Service/db").spec.clusterIP"#), &service("db", "")]);
    scene.berth("plan --output saved").ok();
    scene.berth("deploy --plan saved").ok();
    assert_eq!(data(&scene, "a")["value"], scene.get("service/db")["spec"]["clusterIP"]);

    project(&scene, "", &[&user("a", r#"ref("Service/db").spec.clusterIP"#)]);
    deploy(&scene, "").exits(3).says("this deploy deletes it");
}

#[test]
fn a_secret_stays_masked_through_copies_and_after_it_has_changed() {
    let scene = Scene::new();
    let copies = [
        user("a", r#""pin " + ref("Secret/login").stringData.pin"#),
        user("b", r#"ref("ConfigMap/a").data.value.upperAscii()"#),
        object("v1", "Secret", "c", "data:\n  copy: ${{ ref('Secret/login').data.pin }}"),
    ];
    project(&scene, "", &copies.each_ref().map(String::as_str));
    for pin in ["qzx", "wvk"] {
        scene.given(&[&secret("login", &format!("pin: {pin}"))]);
        for output in [scene.berth("plan --json"), deploy(&scene, "")] {
            let output = ["qzx", "QZX", "wvk", "WVK", "cXp4", "d3Zr"].into_iter().fold(output.ok(), Outcome::omits);
            output.says("(secret)");
        }
    }
    assert_eq!(
        (&data(&scene, "b")["value"], &scene.get("secret/c")["data"]["copy"]),
        (&json!("PIN WVK"), &json!("d3Zr"))
    );
    let mixed = secret("d", "own: marked-value, host: '${{ ref(\"Secret/login\").metadata.name }}'");
    project(&scene, "", &[&config_map("a", "value: plain"), &config_map("b", "value: is marked-value"), &mixed]);
    deploy(&scene, "").ok().says("(secret) → plain").omits("marked-value").omits("wvk").omits("WVK");
}

#[test]
fn an_object_that_a_controller_provides_is_waited_for() {
    let scene = Scene::new();
    let waiting = annotated(&user("a", r#"ref("Secret/made").stringData.host"#), "berth.dev/provided: Secret/made");
    project(&scene, "", &[&waiting, &config_map("bystander", "")]);
    scene
        .berth("deploy --yes --timeout 1s")
        .exits(1)
        .says("reference Secret $NS/made is not found")
        .says("app.yaml:7:10");
    assert_eq!(scene.names("configmaps"), ["configmap/bystander"]);
    let running = scene.start("deploy --yes").until("is not found");
    scene.kubectl_apply(&[&secret("made", "host: db")]);
    running.finish().ok();
    assert_eq!(data(&scene, "a")["value"], "db");
}

#[test]
fn a_job_runs_again_only_if_its_late_value_has_changed() {
    let scene = Scene::new();
    let job = workload(
        "Job",
        "once",
        "suspend: true",
        "",
        r#"args: ['${{ string(ref("Service/db").spec.ports[0].targetPort) }}']"#,
    );
    let app = |service: &str| project(&scene, "", &[&job, service]);
    app(&service("db", ""));
    deploy(&scene, "").ok();
    let first = scene.uid("job/once");
    app(&service("db", "selector: {a: b}"));
    deploy(&scene, "").ok().says("1 updated, 1 unchanged");
    assert_eq!(scene.uid("job/once"), first);
    app(&service("db", "").replace("80", "81"));
    deploy(&scene, "").ok().says("1 replaced");
    assert_eq!(scene.get("job/once")["spec"]["template"]["spec"]["containers"][0]["args"][0], "81");
}

#[test]
fn kpts_annotations_order_and_fill_in() {
    let scene = Scene::new();
    let mutation = |path: &str, token: &str| {
        format!(
            "      - {{sourceRef: {{kind: Service, name: db}}, sourcePath: '$.spec.{path}', targetPath: '$.data[\"a.url\"]', token: '{token}'}}\n"
        )
    };
    let annotations = format!(
        "annotations:\n    config.kubernetes.io/depends-on: /namespaces/$NS/ConfigMap/first\n    config.kubernetes.io/apply-time-mutation: |\n{}{}",
        mutation("clusterIP", "${ip}"),
        mutation("ports[?(@.protocol==\"TCP\")].port", "${port}"),
    );
    let filled = with_metadata(&config_map("a", "a.url: 'http://${ip}:${port}/${ip}'"), annotations.trim_end());
    scene.app(&[&filled, &service("db", "")]).refused("").says("reference ConfigMap $NS/first is not found");
    scene.app(&[&filled, &service("db", ""), &config_map("first", "")]);
    scene.plan("--graph").ok().says_in_order(&[
        "flowchart LR",
        r#"n0["ConfigMap $NS/a (create)"]"#,
        "n1 --> n0",
        "n2 --> n0",
    ]);
    scene.plan("--graph dot").ok().says_in_order(&["digraph", "n1 -> n0;"]);
    scene.deploy("").ok();
    let ip = scene.get("service/db")["spec"]["clusterIP"].text().to_owned();
    assert_eq!(data(&scene, "a")["a.url"], format!("http://{ip}:80/{ip}"));
    assert_eq!(scene.writes(|| drop(scene.deploy("").ok())), [""; 0]);
    scene.app(&[&filled.replace("$.data[", "$.date[")]).deploy("").exits(2).says("matches no field");
}

#[test]
fn an_output_of_tofu_reaches_a_config_map_and_a_chart() {
    let scene = Scene::new();
    let backend = format!(
        "backend \"kubernetes\" {{\nsecret_suffix = \"infra\"\nnamespace = \"$NS\"\nconfig_path = {:?}\n}}",
        scene.cluster.kubeconfig()
    );
    let outputs = "output \"host\" { value = \"db.example.com\" }\noutput \"key\" {\nvalue = \"marked-value\"\nsensitive = true\n}";
    scene.write("main.tf", &format!("terraform {{\n{backend}\n}}\n{outputs}"));
    scene.run("tofu", "init").ok();
    scene.run("tofu", "apply -auto-approve").ok();
    scene.write("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0");
    scene.write("chart/templates/c.yaml", &config_map("c", "value: {{ upper .Values.host }} "));
    let with_values = |expression: &str| {
        let chart = format!("  - chart: chart\n    values:\n      host: ${{{{ {expression} }}}}");
        scene.write("berth.yaml", &format!("sources:\n  - manifests: [app.yaml]\n{chart}"));
    };
    scene.app(&[
        &user("a", r#"terraform("infra").host"#),
        &user("b", r#"terraform("infra", "default", release.namespace).key"#),
    ]);
    with_values(r#"terraform("infra").host"#);
    deploy(&scene, "").ok().says("data.value: db.example.com").says("data.value: (secret)").omits("marked-value");
    assert_eq!(
        ["a", "b", "c"].map(|name| data(&scene, name)["value"].clone()),
        ["db.example.com", "marked-value", "DB.EXAMPLE.COM"]
    );
    with_values(r#"ref("ConfigMap/a").data.value"#);
    deploy(&scene, "").exits(2).says("a chart's values cannot read ConfigMap $NS/a");
}

#[test]
fn an_unchanged_deploy_makes_no_request_per_reference() {
    let scene = Scene::new();
    let pair = |at| {
        [
            config_map(&format!("from{at}"), "key: v"),
            user(&format!("to{at}"), &format!("ref('ConfigMap/from{at}').data.key")),
        ]
    };
    project(&scene, "", &(0..40).flat_map(pair).collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>());
    deploy(&scene, "").ok().says("data.value: v");
    let requests = scene.requests(|| drop(deploy(&scene, "").ok()));
    assert!(
        requests.iter().filter(|request| request.contains("configmaps")).all(|request| request == "list configmaps"),
        "{requests:?}"
    );
    assert!(requests.len() < 12, "{requests:?}");
}

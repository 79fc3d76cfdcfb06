use serde_json::json;

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene};

const V4: &str = "apiVersion: skaffold/v4beta11\nkind: Config\n";
const V2: &str = "apiVersion: skaffold/v2beta29\nkind: Config\n";

#[test]
fn an_artifact_takes_its_tag_from_any_of_skaffolds_flags() {
    let scene = Scene::offline();
    scene.write("skaffold.yaml", &format!("{V4}build: {{artifacts: [{{image: app, docker: {{}}}}]}}"));
    scene.write("k8s/pods.yaml", &[pod("own", "app"), pod("stock", "redis:7")].join("\n---\n"));
    scene.write("builds.json", r#"{"builds": [{"imageName": "app", "tag": "built/app:v1@sha256:00"}]}"#);
    scene.run(BERTH, "render").exits(2).says_in_order(&[
        "the artifact `app` has no tag",
        "k8s/pods.yaml:5",
        "--images app=REF",
    ]);
    for (flags, expected) in [
        ("-i app:v2", "app:v2"),
        ("--images app=other:v3 -a builds.json", "built/app:v1@sha256:00"),
        ("--tag v4 -d example.com/team", "example.com/team/app:v4"),
        ("--digest-source none", "app"),
        ("--skip-render", "app"),
    ] {
        assert_eq!(images(&scene.render(flags)), [expected, "redis:7"], "{flags}");
    }
    scene.write(".home/.skaffold/config", "global: {default-repo: example.com/mine}");
    assert_eq!(images(&scene.render("--tag v5"))[0], "example.com/mine/app:v5");
}

#[test]
fn profiles_activate_overlay_and_patch_in_order() {
    let scene = Scene::offline();
    for name in ["base", "env", "context", "extra"] {
        scene.write(&format!("{name}.yaml"), &config_map(name, ""));
    }
    let profiles = "profiles:\n\
        - {name: env, activation: [{env: STAGE=^pro, command: render}], manifests: {rawYaml: [env.yaml]}}\n\
        - {name: context, activation: [{kubeContext: '!^dev'}, {env: 'UNSET='}], requiresAllActivations: true, patches: [{path: /manifests/rawYaml/0, value: context.yaml}]}\n\
        - {name: extra, manifests: {rawYaml: []}, patches: [{op: add, path: /manifests/rawYaml/-, value: extra.yaml}]}\n\
        - {name: broken, patches: [{op: remove, path: /manifests/helm}]}";
    scene.write("skaffold.yaml", &format!("{V4}manifests: {{rawYaml: [base.yaml]}}\n{profiles}"));
    let render =
        |stage, flags| Outcome::of(scene.command(BERTH, &format!("render --json {flags}")).env("STAGE", stage));
    for (stage, flags, expected) in [
        ("test", "--kube-context dev-1", &["base"][..]),
        ("production", "--kube-context dev-1", &["env"]),
        ("production", "--kube-context dev-1 -p -env,extra", &["base", "extra"]),
        ("test", "--kube-context live -p extra", &["context", "extra"]),
    ] {
        assert_eq!(names(&render(stage, flags).ok().objects()), expected, "{stage} {flags}");
    }
    render("", "-p extar").exits(2).says("did you mean `extra`?");
    render("", "-p broken").exits(2).says("cannot patch `/manifests/helm`").says("skaffold.yaml:8:");
}

#[test]
fn some_modules_are_deployed_and_deleted_without_the_others() {
    let scene = Scene::new();
    for (name, requires) in [("db", ""), ("web", "{path: ../db}"), ("jobs", "")] {
        scene.write(
            &format!("{name}/skaffold.yaml"),
            &format!("{V4}metadata: {{name: {name}}}\nrequires: [{requires}]"),
        );
        scene.write(&format!("{name}/k8s/app.yaml"), &deployment(name, 1));
    }
    scene.write("skaffold.yaml", &format!("{V4}requires: [{{path: web}}, {{path: jobs/skaffold.yaml}}]"));
    scene
        .berth("deploy --yes -m web")
        .ok()
        .says_in_order(&["ready     Deployment $NS/db", "created   Deployment $NS/web"])
        .omits("jobs");
    scene.berth("deploy --yes -m jobs").ok();
    assert!(scene.writes(|| drop(scene.berth("deploy --yes -m db").ok().says("1 unchanged"))).is_empty());
    assert!(scene.writes(|| drop(scene.berth("deploy --yes").ok().says("3 unchanged"))).is_empty());

    scene
        .write("jobs/k8s/app.yaml", &deployment("renamed", 1))
        .berth("deploy --yes -m jobs")
        .ok()
        .says("1 created, 1 deleted");
    scene.berth("delete --yes -m jobs").ok().says("1 deleted");
    assert_eq!(scene.names("deployments"), ["deployment.apps/db", "deployment.apps/web"]);
    scene.berth("plan -m wbe").exits(2).says("did you mean `web`?");
    scene.berth("delete --yes").ok().says("2 deleted");
}

#[test]
fn a_module_that_failed_is_still_awaited_after_another_has_succeeded() {
    let scene = Scene::new();
    let stuck = workload("Deployment", "stuck", "", "nodeSelector: {disk: none}", "");
    scene.write("a.yaml", &stuck).write("b.yaml", &config_map("b", ""));
    let config = |name, deploy| {
        format!("{V4}metadata: {{name: {name}}}\nmanifests: {{rawYaml: [{name}.yaml]}}\ndeploy: {{{deploy}}}")
    };
    let project = |deploy| scene.write("skaffold.yaml", &[config("a", deploy), config("b", "")].join("\n---\n"));
    project("statusCheckDeadlineSeconds: 1").berth("deploy --yes").exits(1).says("timed out after 1s");
    scene.berth("deploy --yes -m b").ok();
    scene.berth("deploy --yes").exits(1);
    project("statusCheck: false").berth("deploy --yes").ok();
}

#[test]
fn failures_can_be_tolerated_until_the_deadline() {
    let scene = Scene::new();
    scene.kubectl("label namespace $NS pod-security.kubernetes.io/enforce=restricted").ok();
    scene.write("k8s/a.yaml", &deployment("web", 1));
    scene.write(
        "skaffold.yaml",
        &format!("{V4}deploy: {{tolerateFailuresUntilDeadline: true, statusCheckDeadlineSeconds: 5}}"),
    );
    scene.berth("deploy --yes --no-preflight").exits(1).says("timed out after 5s: its pods cannot be created");
}

#[test]
fn the_default_namespace_is_a_template_and_holds_the_release() {
    let scene = Scene::new();
    scene.write(
        "skaffold.yaml",
        &format!("{V2}deploy: {{kubectl: {{manifests: [a.yaml], defaultNamespace: '{{{{.SPACE | lower}}}}'}}}}"),
    );
    scene.write("a.yaml", &config_map("a", "")).run(BERTH, "render").exits(2).says("skaffold.yaml:3");
    scene.write("skaffold.env", &format!("# local\nSPACE=\"{}\"\n", scene.namespace.to_uppercase()));
    scene.run(BERTH, "deploy --yes").ok().says("Deployed $NS/app");
    assert_eq!(scene.names("configmaps"), ["configmap/a"]);
    let namespace = |flags| scene.render(flags)[0]["metadata"]["namespace"].clone();
    assert_eq!(
        [namespace(""), namespace("-n flag"), namespace("--offline")],
        [json!("$NS"), json!("flag"), json!(null)]
    );
}

#[test]
fn helm_values_keep_their_types_and_stay_off_the_command_line() {
    let scene = Scene::offline();
    scene
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("chart/values.yaml", "unset: default");
    scene.write(
        "chart/templates/a.yaml",
        &format!("{}\nvalues: {{{{ toJson .Values }}}}", config_map("{{ .Release.Name }}", "")),
    );
    scene.write("values.yaml", "list: [{a: 1}]\nover: file").write("note.txt", "a, b\n");
    let release = "{name: 'r-{{.USER_NAME | default \"anon\"}}', chartPath: chart, valuesFiles: [values.yaml], overrides: {over: inline, unset: null}, \
        setValues: {text: '007', count: 2, 'list[0].b': x, nested: {password: marked-value}}, setFiles: {note: note.txt}, \
        setValueTemplates: {tag: '{{.IMAGE_TAG_my_app}}', off2: '{{\"false\"}}'}, artifactOverrides: {img: my-app}, imageStrategy: {helm: {explicitRegistry: true}}}";
    scene.write(
        "skaffold.yaml",
        &format!("{V2}build: {{artifacts: [{{image: my-app}}]}}\ndeploy: {{helm: {{releases: [{release}]}}}}"),
    );
    let path = std::env::var("PATH").unwrap();
    scene.script("bin/helm", &format!("echo \"$@\" >>arguments; PATH='{path}' exec helm \"$@\""));

    let mut render = scene.command(BERTH, "render --json -i my-app=example.com/a/b:123 --set extra=typed,text");
    let objects = Outcome::of(render.env("PATH", format!("{}:{path}", scene.path("bin").display())))
        .ok()
        .omits("matches nothing")
        .objects();
    assert_eq!(names(&objects), ["r-anon"]);
    let expected = json!({
        "list": [{"a": 1, "b": "x"}], "over": "inline", "text": "007", "count": 2, "nested": {"password": "marked-value"},
        "note": "a, b\n", "tag": "123", "off2": false, "extra": "typed,text",
        "img": {"registry": "example.com", "repository": "a/b", "tag": "123"},
    });
    assert_eq!(objects[0]["values"], expected);
    assert!(scene.read("arguments").starts_with("template") && !scene.read("arguments").contains("marked"));
}

#[test]
fn a_resource_selector_changes_what_is_touched() {
    let scene = Scene::offline();
    let selector = "resourceSelector:\n  allow: [{groupKind: Widget.example.com, image: [.spec.steps.picture], labels: [.spec.labels]}]\n  deny: [{groupKind: Pod}]";
    scene.write("skaffold.yaml", &format!("{V4}build: {{artifacts: [{{image: app}}]}}\n{selector}"));
    scene.write(
        "k8s/a.yaml",
        &[widget("example.com", "a", "image: app, steps: [{picture: app}]"), pod("b", "app")].join("\n---\n"),
    );
    let objects = scene.render("--tag 1 -l team=shop");
    assert_eq!(
        objects[0]["spec"],
        json!({"image": "app", "steps": [{"picture": "app:1"}], "labels": {"team": "shop"}})
    );
    assert_eq!((images(&objects), &objects[1]["metadata"]), (vec!["app"], &json!({"name": "b"})));
}

#[test]
fn render_hooks_can_make_and_change_the_manifests() {
    let scene = Scene::offline();
    let hooks = "hooks: {before: [{host: {command: [cp, source, made.yaml]}}], after: [{host: {command: [sed, s/first/second/], withChange: true}}]}";
    scene
        .write("sub/source", &config_map("first", ""))
        .write("sub/skaffold.yaml", &format!("{V4}manifests: {{rawYaml: [made.yaml], {hooks}}}"));
    assert_eq!(names(&scene.render("sub")), ["second"]);
}

#[test]
fn a_config_is_required_from_a_git_repository() {
    let scene = Scene::offline();
    scene.write(
        "repo/app/skaffold.yaml",
        &format!("{V4}profiles: [{{name: on-demand, manifests: {{rawYaml: [other.yaml]}}}}]"),
    );
    scene
        .write("repo/app/k8s/a.yaml", &config_map("default", ""))
        .write("repo/app/other.yaml", &config_map("other", ""));
    for step in ["init -b main", "add .", "-c user.name=test -c user.email=test@example.com commit -m first"] {
        scene.run("git", &format!("-C repo {step}")).ok();
    }
    let git = format!("git: {{repo: '{}', ref: main, path: app}}", scene.path("repo").display());
    scene.write("skaffold.yaml", &format!("{V4}requires: [{{{git}, activeProfiles: [{{name: on-demand, activatedBy: [mine]}}]}}]\nprofiles: [{{name: mine}}]"));
    let render = |flags| {
        Outcome::of(scene.command(BERTH, &format!("render --json {flags}")).env("XDG_CACHE_HOME", scene.path("cache")))
            .ok()
            .objects()
    };
    assert_eq!([names(&render("")), names(&render("-p mine"))], [["default"], ["other"]]);
}

#[test]
fn a_setting_that_cannot_be_honoured_is_an_error() {
    let scene = Scene::offline();
    let refused =
        |settings: &str| scene.write("skaffold.yaml", &format!("{V4}{settings}")).run(BERTH, "render").exits(2);
    refused("manifests:\n  kpt: [a]\n  rawYml: [a]\n.anchors: {}").says_in_order(&[
        "does not support `manifests.kpt`",
        "skaffold.yaml:4",
        "did you mean `rawYaml`?",
    ]);
    refused("deploy:\n  kubectl: {flags: {apply: [--server-side, --prune]}}")
        .says("the flag `--prune`")
        .omits("`--server-side`");
    refused("deploy: {helm: {releases: [{name: a, chartPath: a, useHelmSecrets: true}]}}").says("`useHelmSecrets`");
    refused("manifests: {rawYaml: ['absent/*.yaml']}").says("absent/*.yaml has no .yaml");
    scene
        .write("skaffold.yaml", "apiVersion: skaffold/v1\nkind: Config")
        .run(BERTH, "render")
        .exits(2)
        .says("skaffold fix");
}

/// A project in which the module `second` requires `first`.
fn two_modules(scene: &Scene<'_>, second_manifests: &str) {
    let first = format!("{V4}metadata: {{name: first}}\nmanifests: {{rawYaml: [first.yaml]}}");
    let second =
        format!("{V4}metadata: {{name: second}}\nrequires: [{{configs: [first]}}]\nmanifests: {{{second_manifests}}}");
    scene.write("skaffold.yaml", &[first, second].join("\n---\n"));
}

#[test]
fn an_autoscaler_in_another_module_keeps_its_say() {
    let scene = Scene::new();
    two_modules(&scene, "rawYaml: [second.yaml]");
    scene.write("first.yaml", &deployment("web", 1)).write("second.yaml", AUTOSCALER).berth("deploy --yes").ok();
    scene.kubectl("scale deployment/web --replicas 3").ok();
    scene.berth("deploy --yes -m first").ok().says("No changes");
    scene.berth("status -m first").ok().says("1 object: ").says(" 0 drifted");
}

#[test]
fn a_later_chart_may_give_rights_to_an_earlier_module_and_goes_after_its_resources() {
    let scene = Scene::new();
    two_modules(&scene, "rawYaml: [second.yaml], helm: {releases: [{name: late, chartPath: chart}]}");
    let binding = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view}, \
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}, subjects: [{kind: ServiceAccount, name: default}]}";
    let hook = annotated(&config_map("hook", ""), "helm.sh/hook: pre-install");
    scene
        .write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}")
        .write("chart/templates/a.yaml", &[binding, &hook].join("\n---\n"));
    scene.write(
        "first.yaml",
        &[deployment("web", 1), webhook("podtemplates", "url: 'https://127.0.0.1:1'", "Ignore")].join("\n---\n"),
    );
    scene.write(
        "second.yaml",
        &[crd("$NS.example.com", ""), deployment("operator", 1), widget("$NS.example.com", "a", "")].join("\n---\n"),
    );
    scene.berth("deploy --yes --no-wait").ok();
    scene.berth("delete --yes").ok().says_in_order(&["deleted   Widget", "deleted   Deployment $NS/operator"]);
}

#[test]
fn what_a_render_hook_does_to_the_cluster_is_seen_by_the_plan() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", ""), &config_map("b", "")]).deploy("").ok();
    let hooks = "{before: [{host: {command: [kubectl, delete, configmap, a]}}]}";
    scene.write("skaffold.yaml", &format!("{V4}manifests: {{rawYaml: [app.yaml], hooks: {hooks}}}"));
    scene.berth("deploy --yes").ok().says("1 created");
}

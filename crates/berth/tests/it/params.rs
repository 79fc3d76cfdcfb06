//! Parameters of a `berth.yaml`: given, generated and provisioned.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::ValueExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene};
use crate::terminal::on_terminal;

fn project<'a>(scene: &'a Scene<'a>, params: &str, documents: &[&str]) -> &'a Scene<'a> {
    scene.app(documents).write("berth.yaml", &format!("sources: [{{manifests: [app.yaml]}}]\nparams:\n{params}"))
}

fn decoded(scene: &Scene<'_>, secret: &str, key: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(scene.get(&format!("secret/{secret}"))["data"][key].text()).unwrap())
        .unwrap()
}

#[test]
fn values_keep_their_types_and_their_precedence_and_stay_text() {
    let scene = Scene::offline();
    let fields = "a: '${{ params.a }}', b: '${{ params.b }}', c: '${{ params.c }}', d: 'n=${{ params.d + 1 }}', \
                  list: '${{ params.list }}', text: '${{ params.text }} $${{ kept }}', at: '${{ release.name }}.${{ release.namespace }}'";
    let params = "  a: {default: 1}\n  b: {default: 1}\n  c: {default: 1}\n  d: {default: 1}\n  list: {type: array}\n  text:\n\
                  targets: {prod: {params: {b: 2, c: 2, d: 2}}}\nlabels: {n: 'v${{ params.c }}'}";
    project(&scene, &params.replace("{n:", "{number:"), &[&widget("example.com", "'w${{ params.a }}'", fields)])
        .write("values.yaml", "c: 3\nd: 3");
    let mut command = scene.command(
        BERTH,
        "render --json -n shop -t prod --set d=4 --values values.yaml --set list=[1,true] --set-env text=TEXT",
    );
    let object = Outcome::of(command.env("TEXT", "x\n---\nkind: ${{ params.a }}")).ok().objects().remove(0);
    let text = "x\n---\nkind: ${{ params.a }} ${{ kept }}";
    assert_eq!(
        object["spec"],
        json!({"a": 1, "b": 2, "c": 3, "d": "n=5", "list": [1, true], "text": text, "at": "app.shop"})
    );
    assert_eq!([&object["metadata"]["name"], &object["metadata"]["labels"]["number"]], ["w1", "v3"]);
}

#[test]
fn every_bad_value_is_reported_with_its_source() {
    let scene = Scene::offline();
    let params = "  replicas: {type: integer, minimum: 1}\n  size: {enum: [s, m], default: s}\n  host: {pattern: '^[a-z]+$'}\n  \
                  debug: {default: false}\n  token: {secret: true, minLength: 20}\n  region: {description: Where it runs}";
    project(&scene, params, &[&config_map("a", "")])
        .write("values.yaml", "size: xl\ntoken: hunter22\nreplica: 1\ndebug: 1");
    scene
        .run(BERTH, "render --values values.yaml --set replicas=0 --set host=A --set oops")
        .exits(2)
        .says_in_order(&["`replicas` must be at least 1", "it comes from --set"])
        .says_in_order(&["`size` must be one of \"s\", \"m\"", "values.yaml:1:7"])
        .says_in_order(&["there is no parameter `replica`", "values.yaml:3:", "did you mean `replicas`?"])
        .says_in_order(&["`region` needs a value", "berth.yaml:8:", "Where it runs"])
        .says("`host` must match")
        .says("`debug` must be a boolean, not a number")
        .says("`token` must have at least 20 characters")
        .says("--set takes KEY=VALUE")
        .omits("hunter22");
}

#[test]
fn bad_declarations_and_expressions_are_errors_at_their_lines() {
    let scene = Scene::offline();
    let params = "  a: {type: integer, default: x}\n  b: {generate: password, length: 4, dnsNames: [x]}\n  c: {defualt: 1}\n  d-e: {pattern: '('}";
    project(&scene, params, &[]).run(BERTH, "render").exits(2).says_in_order(&[
        "`a` must be an integer",
        "`dnsNames` does not apply to `b`",
        "length must be from 8",
        "did you mean `default`?",
        "`d-e` cannot be a parameter's name",
        "cannot read the pattern",
    ]);
    let data = "a: '${{ params.cont }}', b: '${{ 1 + }}', c: 'x${{ [1] }}', d: '${{ params.count', e: '${{ params.count + \"x\" }}'";
    project(&scene, "  count: {default: 1}\n  password: {generate: password}", &[&config_map("a", data)]);
    scene.run(BERTH, "render").exits(2).says_in_order(&[
        "app.yaml:5:",
        "did you mean `count`?",
        "not valid CEL",
        "is a list",
        "has no `}}`",
        "cannot evaluate",
    ]);
    scene.write(
        "berth.yaml",
        &format!(
            "{}\nhooks: {{after: [{{host: {{command: [echo, '${{{{ params.password }}}}']}}}}]}}",
            scene.read("berth.yaml")
        ),
    );
    scene.run(BERTH, "render").exits(2).says("`password` can only be used in manifests");
}

#[test]
fn a_terminal_is_asked_for_what_is_missing() {
    let scene = Scene::offline();
    project(
        &scene,
        "  count: {type: integer, description: How many}",
        &[&config_map("a", "count: 'n${{ params.count }}'")],
    );
    on_terminal(&scene, "$BERTH render")
        .until("How many")
        .send("many\n")
        .until("must be an integer")
        .send("7\n")
        .finish()
        .ok()
        .says("count: n7");
}

const PASSWORD: &str = "  password: {generate: password, description: The database's}";
const USES_PASSWORD: &str = "password: '${{ params.password }}'";

#[test]
fn a_password_changes_only_when_it_is_rotated() {
    let scene = Scene::new();
    let copies =
        "url: 'db://u:${{ params.password }}@h', basic: '${{ base64.encode(bytes(\"u:\" + params.password)) }}'";
    project(&scene, PASSWORD, &[&secret("db", USES_PASSWORD), &config_map("copies", copies), &claim("data", "")]);
    scene.run(BERTH, "render").ok().says("`password` has a value that was invented");
    scene.berth("params").ok().says("generated by a deploy");
    scene.berth("deploy --yes --no-wait").ok().says("the password `password` is generated");
    let (first, basic) =
        (decoded(&scene, "db", "password"), scene.get("configmap/copies")["data"]["basic"].text().to_owned());
    assert!(first.len() == 24 && basic == BASE64_STANDARD.encode(format!("u:{first}")));
    assert_eq!(scene.writes(|| drop(scene.berth("deploy --yes --no-wait").ok())), [""; 0]);
    scene.berth("params").ok().says_in_order(&["password", "(secret)", "the release", "The database's"]).omits(&first);
    scene.berth("params --reveal").ok().says(&first);
    scene.berth("render --context berth-sandbox").ok().says(&first).omits("invented");

    let rotated =
        scene.berth("deploy --yes --no-wait --rotate password").ok().says("is rotated").says("db://u:(secret)@h");
    let second = decoded(&scene, "db", "password");
    assert_ne!(first, second);
    rotated.omits(&first).omits(&second).omits(&basic[4..28]);
    scene.berth("deploy --yes --rotate pasword").exits(2).says("did you mean `password`?");

    // The claim is kept, and so is what opens it.
    for _ in 0..2 {
        scene.berth("delete --yes").ok();
    }
    scene.berth("deploy --yes --no-wait").ok();
    assert_eq!(decoded(&scene, "db", "password"), second);
    scene.berth("delete --yes --delete-data").ok();
    assert_eq!(scene.names("secrets"), [""; 0]);
}

#[test]
fn a_password_outlives_a_killed_deploy_and_a_claim_that_the_release_lets_go_of() {
    let scene = Scene::new();
    let stuck = annotated(&widget("$NS.example.com", "w", ""), "berth.dev/ready-when: Never");
    let app = [
        secret("db", USES_PASSWORD),
        annotated(&claim("data", ""), "berth.dev/keep: 'true', berth.dev/wait: 'false'"),
        crd("$NS.example.com", ""),
        stuck,
    ];
    let running = project(&scene, PASSWORD, &app.each_ref().map(String::as_str))
        .start("deploy --yes")
        .until("created   Secret")
        .until("created   PersistentVolumeClaim");
    running.signal(Signal::KILL);
    let first = decoded(&scene, "db", "password");
    scene.kubectl("delete lease --all").ok();
    scene.app(&[&app[0], &app[1]]).berth("deploy --yes --delete-data").ok();
    assert_eq!(decoded(&scene, "db", "password"), first);
    scene.berth("delete --yes").ok();
    scene.berth("deploy --yes").ok();
    assert_eq!(decoded(&scene, "db", "password"), first);
}

#[test]
fn a_given_secret_is_masked_however_short_and_a_given_password_is_kept() {
    let scene = Scene::new();
    project(
        &scene,
        &format!("{PASSWORD}\n  pin: {{secret: true}}"),
        &[&secret("db", USES_PASSWORD), &config_map("a", "pin: '${{ params.pin }}'")],
    );
    scene.write("password", "from-a-file\n").berth("deploy --yes --set pin=7391 --set-file password=password").ok();
    scene.berth("deploy --yes --set pin=8264").ok().says("data.pin: (secret) → (secret)").omits("7391").omits("8264");
    assert_eq!(decoded(&scene, "db", "password"), "from-a-file");
}

#[test]
fn a_certificate_has_its_names_and_is_renewed_near_its_end() {
    let scene = Scene::new();
    let declared = |names: &str| {
        format!("  tls: {{generate: certificate, dnsNames: ['web.${{{{ release.namespace }}}}.svc', {names}]}}")
    };
    let uses = secret("tls", "tls.crt: '${{ params.tls.certificate }}', tls.key: '${{ params.tls.privateKey }}'");
    project(&scene, &declared("10.0.0.1"), &[&uses]).berth("deploy --yes").ok();
    let inspect = || {
        scene
            .write("tls.crt", &decoded(&scene, "tls", "tls.crt"))
            .run("openssl", "x509 -in tls.crt -noout -text -checkend 31000000")
            .ok()
    };
    let first = inspect().says("Version: 3").says("DNS:web.$NS.svc, IP Address:10.0.0.1");
    scene.berth("plan --exit-code").ok();

    let mut head: Value =
        serde_json::from_str(&decoded(&scene, &format!("berth.{}.app", scene.namespace), "data")).unwrap();
    head["params"]["tls"]["issue"]["expires"] = "2020-02-03T00:00:00Z".into();
    scene.write("patch.json", &json!({"stringData": {"data": head.to_string()}}).to_string());
    scene.kubectl("patch secret berth.$NS.app --patch-file patch.json").ok();
    scene.berth("deploy --yes").ok().says("the certificate `tls` is renewed: it expires on 2020-02-03");
    assert_ne!(inspect().stdout, first.stdout);
    project(&scene, &declared("shop.example.com"), &[&uses]).berth("plan").ok().says("its names have changed");
}

#[test]
fn accounts_pull_secrets_and_storage_are_provisioned_and_deleted() {
    let scene = Scene::new();
    let params = "  worker:\n    provision: serviceAccount\n    pullSecrets: ['${{ params.pull }}']\n    roles:\n    - {clusterRole: view}\n    \
                  - {rules: [{apiGroups: [''], resources: [nodes], verbs: [list]}], clusterWide: true}\n  \
                  pull: {provision: pullSecret, registry: r.test, username: me, password: '${{ params.token }}'}\n  \
                  token: {secret: true, default: t0k3n-value}\n  fast: {provision: storageClass}\n  \
                  csi: {provision: storageClass, provisioner: ebs.csi.aws.com, parameters: {type: gp3}}";
    let app = [
        &*web("serviceAccountName: '${{ params.worker }}'", ""),
        &claim("data", "storageClassName: '${{ params.fast }}'"),
    ];
    project(&scene, params, &app).berth("deploy --yes").ok();
    let may = |what: &str| scene.kubectl(&format!("auth can-i {what} --as system:serviceaccount:$NS:app-worker")).code;
    assert_eq!(["list pods", "list pods -n default", "list nodes", "delete pods"].map(may), [0, 1, 0, 1].map(Some));
    assert_eq!(scene.get("serviceaccount/app-worker")["imagePullSecrets"], json!([{"name": "app-pull"}]));
    assert!(decoded(&scene, "app-pull", ".dockerconfigjson").contains(&BASE64_STANDARD.encode("me:t0k3n-value")));
    assert_eq!(scene.get("storageclass/$NS-app-fast")["provisioner"], "berth.dev/sandbox");
    assert_eq!(scene.get("storageclass/$NS-app-csi")["parameters"], json!({"type": "gp3"}));

    scene.berth("deploy --yes --no-wait --set worker=default").ok().says("- delete  ServiceAccount $NS/app-worker");
    scene.berth("delete --yes").ok();
    assert_eq!(
        scene.names("storageclasses,clusterroles,clusterrolebindings -l berth.dev/release-namespace=$NS"),
        [""; 0]
    );
}

#[test]
fn a_chart_gets_parameters_and_its_errors_do_not_show_them() {
    let scene = Scene::new();
    scene.write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    scene.write(
        "chart/templates/a.yaml",
        &secret("db", "password: {{ .Values.word | quote }} ")
            .replace("{password: {{", "\n  password: {{")
            .replace("}} }", "}}"),
    );
    scene.write(
        "berth.yaml",
        &format!("sources: [{{chart: ./chart, values: {{word: '${{{{ params.password }}}}'}}}}]\nparams:\n{PASSWORD}"),
    );
    scene.berth("deploy --yes").ok();
    let password = decoded(&scene, "db", "password");
    scene.berth("params --reveal").ok().says(&password);
    scene
        .write("chart/templates/a.yaml", "{{ fail .Values.word }}")
        .berth("plan")
        .exits(2)
        .says("(secret)")
        .omits(&password);
}

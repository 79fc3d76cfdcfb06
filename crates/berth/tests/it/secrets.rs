//! No secret shows anywhere, whichever way it came in and whatever the command.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use berth_manifest::ValueExt;

use crate::support::manifests::*;
use crate::support::proxy::{Request, respond, serve};
use crate::support::{BERTH, Outcome, Running, Scene};

/// Each secret starts with it.
const MARK: &str = "MARKED-SECRET";

fn spellings(secret: &str) -> Vec<String> {
    let shifted = |offset: usize| {
        let encoded = BASE64_STANDARD_NO_PAD.encode(" ".repeat(offset) + secret);
        encoded[4..encoded.len() - 2].to_owned()
    };
    (0..3).map(shifted).chain([secret.to_owned()]).collect()
}

fn plant(scene: &Scene<'_>, version: &str, flaw: &str) {
    let own = |name: &str| format!("{MARK}-{name}-{version}");
    let params = "params:\n  fromEnv: {secret: true}\n  fromFile: {secret: true}\n  fromValues: {secret: true}\n  made: {generate: password}\n  tls: {generate: certificate, dnsNames: [a.test]}";
    let sources = "sources:\n  - manifests: [app.yaml]\n  - kustomize: base\n  - chart: chart\n    values: {password: '${{ params.fromEnv }}'}";
    scene.write("berth.yaml", &format!("{sources}\n{params}\nhooks: {{after: [{{host: {{command: [cat, file]}}}}]}}"));
    scene.write("file", &own("file")).write("values.yaml", &format!("fromValues: {}", own("values")));
    scene.write(
        "base/kustomization.yaml",
        &format!("secretGenerator: [{{name: built, literals: [key={}]}}]", own("kustomize")),
    );
    scene.write("chart/Chart.yaml", "apiVersion: v2\nname: c\nversion: 1.0.0");
    scene.write(
        "chart/templates/a.yaml",
        &config_map("charted", "url: 'db://{{ .Values.password }}', coded: {{ b64enc .Values.password }} "),
    );
    scene.kubectl_apply(&[&secret("outside", &format!("key: {}", own("outside")))]);
    let outputs = serde_json::json!({"key": {"value": own("output"), "sensitive": true}});
    scene.write(
        "state.json",
        &serde_json::json!({"version": 4, "serial": 1, "lineage": "a", "outputs": outputs}).to_string(),
    );
    scene.run(BERTH, "tfstate push state.json --secret-suffix infra --force -n $NS").ok();
    let reads = [
        "params.fromFile",
        "params.fromValues",
        "params.made",
        "params.tls.privateKey",
        "ref('Secret/outside').stringData.key",
        "terraform('infra').key",
    ];
    let copies: String =
        reads.iter().enumerate().map(|(at, read)| format!("\n  key{at}: is ${{{{ {read} }}}}")).collect();
    let encoded = object("v1", "Secret", "encoded", &format!("data: {{key: {}}}", BASE64_STANDARD.encode(own("data"))));
    let written = secret("written", &format!("key: {}, made: '${{{{ params.made }}}}'", own("text")));
    scene.app(&[&written, &encoded, &object("v1", "ConfigMap", "copies", &format!("data:{copies}")), flaw]);
}

#[test]
fn no_planted_secret_shows_in_output_traces_caches_or_arguments() {
    let (scene, traces) = (Scene::new(), Arc::new(Mutex::new(String::new())));
    let collector = serve({
        let traces = traces.clone();
        move |client| {
            *traces.lock().unwrap() += &String::from_utf8_lossy(&Request::read(&client)?.body);
            respond(&client, 200, "", b"{}")
        }
    });
    for program in ["helm", "kustomize"] {
        scene.stand_in(program, &format!("PATH=${{PATH#*:}} exec {program} \"$@\""));
    }
    let start = |arguments: &str| {
        let mut command = scene.command(
            BERTH,
            &format!("{arguments} -n $NS")
                .replace("VALUES", "--values values.yaml --set-file fromFile=file --set-env fromEnv=PLANTED"),
        );
        command
            .env("PLANTED", scene.read("file").replace("file", "env"))
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{collector}"));
        command.env_remove("XDG_CACHE_HOME").env("NO_PROXY", "127.0.0.1");
        Running::start(&mut command)
    };
    let mut seen = Vec::<Outcome>::new();
    let mut run = |arguments: &str, code| {
        seen.extend(["-v", "--json"].map(|mode| start(&format!("{arguments} {mode}")).finish().exits(code)))
    };

    plant(&scene, "one", "");
    run("deploy --yes VALUES", 0);
    plant(&scene, "two", "");
    for command in
        ["plan VALUES", "plan VALUES --rotate made", "check VALUES", "check VALUES --format sarif", "params VALUES"]
    {
        run(command, 0);
    }
    let extra = ["plan VALUES --format markdown", "plan VALUES --graph", "deploy --yes VALUES"]
        .map(|command| start(command).finish().ok());
    let dev = start("dev VALUES -v").until("watching").interrupt();
    for command in [
        "status",
        "history --changes",
        "list",
        "logs --no-follow",
        "rollback --dry-run",
        "tfstate outputs --secret-suffix infra",
    ] {
        run(command, 0);
    }
    let quoting = "${{ params.fromFile }} ${{ ref('Secret/outside').stringData.key }}";
    for (flaw, code) in [
        (with_metadata(&config_map("refused", ""), &format!("labels: {{a: \"{quoting}\"}}")), 3),
        (secret("broken", &format!("key: \"{MARK}-unclosed")), 2),
        (object("v1", "Secret", "raw", &format!("data: {{key: {MARK}-not-base64}}")), 2),
        (secret("typed", &format!("tls.crt: {MARK}-crt")) + "\ntype: kubernetes.io/tls", 3),
        (config_map("lookup", "a: \"${{ {'a': 1}[params.fromFile] }}\""), 2),
        (config_map("lookup", "a: \"${{ {'a': 1}[terraform('infra').key] }}\""), 3),
    ] {
        plant(&scene, "three", &flaw);
        run("deploy --yes VALUES", code);
    }
    scene.write("values.yaml", &format!("fromValues: [{MARK}-list"));
    run("plan VALUES", 2);
    run(&format!("list --token {MARK}-token"), 1);
    run(&format!("list --server https://user:{MARK}-url@127.0.0.1:1"), 1);
    run(&format!("plan http://user:{MARK}-url@127.0.0.1:1/app.yaml?token={MARK}-query"), 2);
    let password = BASE64_STANDARD.decode(scene.get("secret/written")["data"]["made"].text()).unwrap();
    let key = scene.get("configmap/copies")["data"]["key3"].text().lines().nth(1).unwrap().to_owned();
    run("delete --yes", 0);

    scene.script("stored", "find .home -type f -exec cat {} +");
    let (stored, calls, traces) =
        (scene.run("./stored", "").stdout, scene.read("calls"), traces.lock().unwrap().clone());
    assert!(!stored.is_empty() && calls.contains("helm template") && calls.contains("kustomize build"));
    for span in ["berth deploy", "render", "preflight", "apply", "wait"] {
        assert!(traces.contains(&format!(r#""name":"{span}""#)), "no span {span}");
    }
    let marks = [MARK, &String::from_utf8(password).unwrap(), &key].map(spellings).concat();
    for text in seen.iter().chain(&extra).chain([&dev]).map(Outcome::all).chain([stored, calls, traces]) {
        assert!(!marks.iter().any(|mark| text.contains(mark)), "a secret shows in:\n{text}");
    }
}

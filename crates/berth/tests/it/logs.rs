//! The logs of pods that really run.

use berth_manifest::ValueExt;

use crate::support::manifests::*;
use crate::support::{Outcome, Scene};

fn lines_of(outcome: &Outcome, container: &str) -> Vec<String> {
    let events =
        outcome.values().into_iter().filter(|event| event["event"] == "log" && event["container"] == container);
    events.map(|event| event["line"].text().to_owned()).collect()
}

#[test]
fn no_line_is_lost_or_repeated_through_restarts_and_new_pods() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let script = "if [ -e /state/ran ]; then seq 501 1000; echo same; echo same; echo up with $PASSWORD; exec sleep 9999; fi; touch /state/ran; seq 500; exit 1";
    let init = format!(
        "volumes: [{{name: state, emptyDir: {{}}}}], initContainers: [{{name: init, image: '{IMAGE}', command: [echo, prepared]}}]"
    );
    let main = format!(
        "command: [sh, -c, '{script}'], volumeMounts: [{{name: state, mountPath: /state}}], envFrom: [{{secretRef: {{name: login}}}}]"
    );
    scene.given(&[&pod("bystander", IMAGE).replace("name: main", "name: main, command: [echo, foreign]")]);
    scene.app(&[&web(&init, &main), &secret("login", "PASSWORD: marked-value")]);
    let numbers = (1..=1000).map(|number| number.to_string());
    let expected: Vec<_> = numbers.chain(["same", "same", "up with (secret)"].map(String::from)).collect();

    let tail = scene.start("deploy app.yaml --yes --no-wait --tail --json").until("up with");
    assert_eq!(lines_of(&scene.berth("logs --no-follow --json").ok(), "main"), expected);
    scene.kubectl("delete pods -l app=web").ok();
    let tail = tail.until_times(2, "up with").interrupt().ok();
    assert_eq!(lines_of(&tail, "main"), [&expected[..], &expected[..]].concat());
    assert_eq!(lines_of(&tail, "init"), ["prepared"; 2]);
    scene.berth("logs --no-follow --since 0s").ok().omits("prepared");
}

#[test]
fn skaffolds_settings_shape_the_lines() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let command = r#"name: main, command: [sh, -c, "echo '{\"msg\":\"hi\",\"n\":1,\"x\":2}'; echo plain; sleep 9999"]"#;
    scene.app(&[&pod("one", IMAGE).replace("name: main", command)]).deploy("--no-wait").ok();
    scene.start("logs").until("[one main] plain").interrupt().ok();
    scene.write(
        "skaffold.yaml",
        "apiVersion: skaffold/v4beta11\nkind: Config\ndeploy: {logs: {jsonParse: {fields: ['n', msg]}}}",
    );
    assert_eq!(scene.berth("logs --no-follow").ok().stdout, "[main] n: 1, msg: hi\n[main] plain\n");
}

//! Pods that really run.

use crate::support::Scene;
use crate::support::manifests::*;

/// A failure that is found too late says "timed out", and not "failed".
const LIMIT: &str = "--timeout 90s";

fn script(name: &str, pod_extra: &str, script: &str, container_extra: &str) -> String {
    workload("Deployment", name, "", pod_extra, &format!("command: [sh, -c, '{script}'], {container_extra}"))
}

#[test]
fn a_rollout_is_awaited_until_only_new_pods_serve() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let probe = "readinessProbe: {exec: {command: [cat, /tmp/up]}, periodSeconds: 1}";
    for version in ["one", "two"] {
        scene
            .app(&[&script("web", "", &format!("sleep 2; echo {version} >/tmp/up; sleep 9999"), probe)])
            .deploy(LIMIT)
            .ok();
        let status = &scene.get("deployment/web")["status"];
        assert!(
            ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == 1),
            "{status}"
        );
        scene.kubectl("exec deployment/web -- cat /tmp/up").ok().says(version);
    }
}

#[test]
fn a_missing_image_fails_with_its_cause_and_does_not_fail_the_fix() {
    let Some(scene) = Scene::with_kubelet() else { return };
    scene.app(&[&deployment("web", 1).replace(IMAGE, "127.0.0.1:1/missing:1")]);
    scene.deploy(LIMIT).exits(1).says_in_order(&[
        "Deployment $NS/web failed:",
        "cannot pull its image 127.0.0.1:1/missing:1",
        "connection refused",
    ]);
    scene.app(&[&deployment("web", 1)]).deploy(LIMIT).ok();
}

#[test]
fn a_crash_loop_fails_with_the_last_log_lines() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let web = script(
        "web",
        "",
        "sleep 1; echo cannot log in with $PASSWORD; exit 7",
        "envFrom: [{secretRef: {name: login}}]",
    );
    scene
        .app(&[&web, &secret("login", "PASSWORD: marked-value")])
        .deploy(LIMIT)
        .exits(1)
        .omits("marked-value")
        .says_in_order(&[
            "Deployment $NS/web failed: container main",
            "exited with code 7",
            "crash loop",
            "cannot log in with (secret)",
        ]);
}

#[test]
fn one_early_crash_is_no_failure() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let once = "[ -e /state/crashed ] && exec sleep 9999; touch /state/crashed; exit 1";
    scene.app(&[&script(
        "web",
        "volumes: [{name: state, emptyDir: {}}]",
        once,
        "volumeMounts: [{name: state, mountPath: /state}]",
    )]);
    scene.deploy(LIMIT).ok();
    assert_eq!(scene.get("pods")["items"][0]["status"]["containerStatuses"][0]["restartCount"], 1);
}

#[test]
fn a_failing_probe_is_the_reason_at_the_progress_deadline() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let probe = "readinessProbe: {httpGet: {port: 81}, periodSeconds: 1}";
    scene.app(&[&workload("Deployment", "web", "progressDeadlineSeconds: 10", "", probe)]);
    scene.deploy(LIMIT).exits(1).says_in_order(&[
        "failed: ProgressDeadlineExceeded",
        "Readiness probe failed",
        "connection refused",
    ]);
}

#[test]
fn a_failed_job_shows_its_log_and_runs_again() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let job = workload(
        "Job",
        "migrate",
        "backoffLimit: 0",
        "",
        "command: [sh, -c, 'echo got $CODE; exit $CODE'], envFrom: [{configMapRef: {name: code}}]",
    );
    scene
        .app(&[&job, &config_map("code", "CODE: '3'")])
        .deploy(LIMIT)
        .exits(1)
        .says_in_order(&["Job $NS/migrate failed: BackoffLimitExceeded", "got 3"]);
    scene.app(&[&job, &config_map("code", "CODE: '0'")]).deploy(LIMIT).ok().says("its last run failed");
}

#[test]
fn a_job_that_failed_and_was_cleaned_up_is_not_taken_for_done() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let job = workload(
        "Job",
        "migrate",
        "backoffLimit: 0\n  ttlSecondsAfterFinished: 0",
        "",
        "command: [sh, -c, 'sleep 4; exit 1']",
    );
    scene.app(&[&job]).deploy("--timeout 1s").exits(1).says("timed out");
    scene.deploy(LIMIT).exits(1).says("BackoffLimitExceeded");
    scene.kubectl("wait --for delete job/migrate").ok();
    scene.berth("plan app.yaml").ok().says("+ create  Job");
}

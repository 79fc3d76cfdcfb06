use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::Scene;
use crate::support::manifests::*;
use crate::support::proxy::{Fault, FaultProxy};

#[test]
fn every_request_survives_a_passing_fault() {
    let faults: [fn() -> Fault; 4] = [
        || Fault::Status(503, "restarting"),
        || Fault::Status(500, "etcdserver: leader changed"),
        || Fault::Drop,
        || Fault::LoseReply,
    ];
    for fault in faults {
        let scene = Scene::new();
        // Each distinct request fails on every other attempt.
        let attempts = Mutex::new(HashMap::<String, usize>::new());
        let proxy = FaultProxy::start(&scene, move |request| {
            let mut attempts = attempts.lock().unwrap();
            let count = attempts.entry(request.line.clone()).or_default();
            *count += 1;
            if *count % 2 == 1 && !request.line.contains("watch=") { fault() } else { Fault::None }
        });
        scene.app(&[&deployment("web", 1), &config_map("old", "")]);
        proxy.berth(&scene, "deploy app.yaml --yes").finish().ok();
        scene.app(&[&deployment("web", 2), &config_map("new", "")]);
        proxy.berth(&scene, "deploy app.yaml --yes").finish().ok();
        assert_eq!(scene.names("configmaps,leases"), ["configmap/new"]);
        scene.deploy("").ok().says("No changes to $NS/app at revision 2");
    }
}

/// How often Berth sends the write of a ConfigMap whose first two attempts get this answer, and its exit code.
fn attempts_after(code: u16, message: &'static str) -> (usize, Option<i32>) {
    let scene = Scene::new();
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = attempts.clone();
    let proxy = FaultProxy::start(&scene, move |request| {
        let is_hit =
            request.is_write() && request.line.contains("/configmaps/") && counter.fetch_add(1, Ordering::SeqCst) < 2;
        if is_hit { Fault::Status(code, message) } else { Fault::None }
    });
    let outcome = proxy.berth(scene.app(&[&config_map("a", "")]), "deploy app.yaml --yes").finish();
    (attempts.load(Ordering::SeqCst), outcome.code)
}

#[test]
fn throttling_and_a_starting_webhook_are_retried_and_a_denial_never() {
    assert_eq!(attempts_after(429, "too many requests"), (3, Some(0)));
    assert_eq!(attempts_after(500, r#"failed calling webhook "a.example.com": connection refused"#), (3, Some(0)));
    assert_eq!(attempts_after(500, r#"admission webhook "a.example.com" denied the request: no"#), (1, Some(1)));
    assert_eq!(attempts_after(403, "forbidden"), (1, Some(1)));
}

#[test]
fn an_object_created_after_the_plan_is_not_overwritten() {
    let scene = Scene::new();
    let (reached, created) = (Arc::new(std::sync::Barrier::new(2)), Arc::new(std::sync::Barrier::new(2)));
    let proxy = FaultProxy::start(&scene, {
        let (reached, created) = (reached.clone(), created.clone());
        move |request| {
            if request.is_write() && request.line.contains("/configmaps/") {
                reached.wait();
                created.wait();
            }
            Fault::None
        }
    });
    let running = proxy.berth(scene.app(&[&config_map("raced", "by: berth")]), "deploy app.yaml --yes");
    reached.wait();
    scene.kubectl_apply(&[&config_map("raced", "by: other")]);
    created.wait();
    running.finish().exits(1).says("was created by kubectl-client-side-apply after the plan was made");
    scene.berth("delete --yes").ok();
    assert_eq!(scene.get("configmap/raced")["data"]["by"], "other");
}

#[test]
fn a_webhook_of_the_deploy_itself_does_not_block_its_repair() {
    let scene = Scene::new();
    let webhook = |policy| webhook("configmaps", "service: {namespace: $NS, name: absent}", policy);
    scene.app(&[&webhook("Fail"), &config_map("a", "a: b")]).deploy("").ok();
    crate::support::eventually("the webhook is in force", || {
        scene.kubectl("create configmap probe --dry-run=server").code != Some(0)
    });

    let repaired =
        annotated(&config_map("a", "a: c"), "berth.dev/depends-on: ValidatingWebhookConfiguration/$NS-configmaps");
    scene.app(&[&webhook("Ignore"), &repaired]).deploy("").ok().says("a webhook of this deploy is not answering yet");
    assert_eq!(scene.get("configmap/a")["data"]["a"], "c");
}

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::support::manifests::*;
use crate::support::proxy::{Fault, FaultProxy, Request};
use crate::support::{Outcome, Scene, seed};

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

#[test]
fn a_seeded_mix_of_faults_changes_no_result() {
    let scene = Scene::new();
    let random = Mutex::new(fastrand::Rng::with_seed(seed()));
    let proxy = FaultProxy::start(&scene, move |request| {
        let (is_watch, is_page) = (request.line.contains("watch=true"), request.line.contains("limit=500"));
        match random.lock().unwrap().u8(..40) {
            0..16 if is_watch => Fault::Expire,
            0..12 if is_page => Fault::Status(410, "the provided continue parameter is too old"),
            0 => Fault::Status(429, "too many requests"),
            1 => Fault::Stall,
            2 | 3 => Fault::Status(502, "bad gateway"),
            4 | 5 => Fault::Drop,
            6..9 if !is_watch => Fault::LoseReply,
            _ => Fault::None,
        }
    });
    let run = |command: &str| proxy.berth(&scene, &format!("{command} --yes --request-timeout 2s")).finish().ok();
    for (replicas, name) in [(1, "old"), (2, "new")] {
        scene.app(&[&deployment("web", replicas), &service("web", ""), &config_map(name, "")]);
        run("deploy app.yaml");
        assert_eq!(scene.get("deployment/web")["status"]["availableReplicas"], replicas);
    }
    run("rollback");
    assert_eq!(scene.names("configmaps,leases"), ["configmap/old"]);
    run("delete");
    assert!(scene.names("configmaps,deployments,services,leases,secrets").is_empty());
}

/// From the first write of the ConfigMap on, the server is away for `outage`.
fn deploy_through_outage(scene: &Scene<'_>, outage: Duration, flags: &str) -> Outcome {
    let began = OnceLock::<Instant>::new();
    let proxy = FaultProxy::start(scene, move |request| match began.get() {
        None if request.is_write() && request.line.contains("/configmaps/") => {
            began.get_or_init(Instant::now);
            Fault::LoseReply
        }
        Some(began) if began.elapsed() < outage => Fault::Drop,
        _ => Fault::None,
    });
    proxy.berth(scene, &format!("deploy app.yaml --yes --lease-seconds 2 {flags}")).finish()
}

#[test]
fn a_restart_of_the_server_is_waited_out_or_ends_at_the_timeout() {
    let scene = Scene::new();
    let app = |value| scene.app(&[&config_map("a", value), &web("", "envFrom: [{configMapRef: {name: a}}]")]);
    // Longer than the lock lasts.
    deploy_through_outage(app("a: one"), Duration::from_secs(3), "").ok().says("2 created");
    deploy_through_outage(app("a: two"), Duration::from_secs(4), "--timeout 1s").exits(1).says("timed out after 1s");
    scene.deploy("").ok();
    assert_eq!(scene.get("configmap/a")["data"]["a"], "two");
    assert_eq!(scene.writes(|| drop(scene.deploy("").ok())), [""; 0]);
}

#[test]
fn a_webhook_that_stays_down_is_named_at_the_timeout() {
    let scene = Scene::new();
    let proxy =
        FaultProxy::start(&scene, |request| match request.is_write() && request.line.contains("/configmaps/") {
            true => Fault::Status(500, r#"failed calling webhook "a.example.com": connection refused"#),
            false => Fault::None,
        });
    let outcome = proxy.berth(scene.app(&[&config_map("a", "")]), "deploy app.yaml --yes --timeout 1s").finish();
    outcome.exits(1).says("a.example.com");
    scene.deploy("").ok().says("1 created");
}

/// Annotates the Service `web` just before the first request that `is_hit` picks goes on to the server.
fn writing_before(scene: &Scene<'_>, is_hit: impl Fn(&Request) -> bool + Send + Sync + 'static) -> FaultProxy {
    let annotate = Mutex::new(Some(scene.command("kubectl", "annotate -n $NS service/web theirs=1")));
    FaultProxy::start(scene, move |request| {
        if is_hit(request)
            && let Some(mut annotate) = annotate.lock().unwrap().take()
        {
            Outcome::of(&mut annotate).ok();
        }
        Fault::None
    })
}

#[test]
fn an_edit_is_undone_though_the_object_is_written_meanwhile() {
    let scene = Scene::new();
    scene.app(&[&service("web", "").replace("{port: 80}", "{name: http, port: 80}")]).deploy("").ok();
    scene
        .kubectl(r#"patch service/web --type json -p [{"op":"replace","path":"/spec/ports/0/port","value":8080}]"#)
        .ok();
    let proxy = writing_before(&scene, |request| String::from_utf8_lossy(&request.body).contains("managedFields"));
    proxy.berth(&scene, "deploy app.yaml --yes").finish().ok();
    let live = scene.get("service/web");
    assert_eq!(
        (&live["spec"]["ports"][0]["port"], &live["metadata"]["annotations"]["theirs"]),
        (&80.into(), &"1".into())
    );
}

#[test]
fn what_others_write_during_a_plan_is_not_in_its_diff() {
    let scene = Scene::new();
    scene.app(&[&service("web", "")]).deploy("").ok();
    scene.app(&[&annotated(&service("web", ""), "ours: new")]);
    let proxy =
        writing_before(&scene, |request| request.line.contains("/services/web?") && request.line.contains("dryRun"));
    proxy.berth(&scene, "plan app.yaml").finish().ok().says("annotations.ours").omits("theirs");
    assert_eq!(scene.get("service/web")["metadata"]["annotations"]["theirs"], "1");
}

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::MAX_IN_FLIGHT;
use berth_manifest::ValueExt;
use berth_state::MAX_HELD_ENTRIES;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::manifests::*;
use crate::support::proxy::{Fault, FaultProxy};
use crate::support::{BERTH, Cluster, Running, Scene, eventually};

const CHUNKS: &str = "secrets -l berth.dev/state=chunk";

fn head(scene: &Scene<'_>) -> Value {
    serde_json::from_slice(&BASE64_STANDARD.decode(scene.get("secret/berth.$NS.app")["data"]["data"].text()).unwrap())
        .unwrap()
}

/// A deploy that holds the lock until it is stopped.
fn start_stuck(scene: &Scene<'_>, flags: &str) -> Running {
    scene.write(
        "stuck.yaml",
        &[config_map("made", ""), claim("never", "storageClassName: '', volumeName: none")].join("\n---\n"),
    );
    scene.start(&format!("deploy stuck.yaml --yes {flags}")).until("not bound").until("created   ConfigMap")
}

fn refusing_chunks(scene: &Scene<'_>) -> FaultProxy {
    FaultProxy::start(scene, |request| {
        let is_chunk = request.is_write() && String::from_utf8_lossy(&request.body).contains("berth.dev/chunk");
        if is_chunk { Fault::Status(403, "no more Secrets") } else { Fault::None }
    })
}

#[test]
fn a_release_of_20_megabytes_deploys_and_rolls_back() {
    let scene = Scene::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut large = |number| {
        let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(1_040_000).collect();
        config_map(&format!("n{number}"), &format!("a: x{text}"))
    };
    let objects: Vec<_> = (0..20).map(&mut large).collect();
    scene.write("app.yaml", &objects.join("\n---\n")).deploy("").ok();
    let last = scene.get("configmap/n19")["data"].clone();
    assert!(scene.names(CHUNKS).len() > 20);
    scene.app(&[&config_map("small", "")]).deploy("").ok();
    scene.berth("rollback --yes").ok().says("20 created, 1 deleted");
    assert!(scene.get("configmap/n19")["data"] == last);
    scene.berth("delete --yes").ok();
    assert!(scene.names("configmaps,secrets,leases").is_empty());
}

#[test]
fn an_index_leaves_the_head_while_it_is_long() {
    let scene = Scene::new();
    let deploy = |count: usize, value: &str| {
        let map = |number| config_map(&format!("n{number}"), &format!("a: {}", if number == 0 { value } else { "x" }));
        scene.write("app.yaml", &(0..count).map(map).collect::<Vec<_>>().join("\n---\n"));
        scene.deploy("--no-preflight").ok();
        let (head, data) = (head(&scene), scene.get("secret/berth.$NS.app")["data"].clone());
        let (held, shelved) = (data.entries().count() - 1, scene.names(CHUNKS));
        let is_shelved = |digest: &&Value| shelved.contains(&format!("secret/berth.$NS.app.{}", digest.text()));
        let revisions = head["earlier"].items().iter().chain([&head["latest"]]);
        let bodies: HashSet<_> = revisions.flat_map(|revision| revision["parts"][0]["bodies"].items()).collect();
        let index = head["index"].items().iter().filter(is_shelved).count();
        assert_eq!((shelved.len(), held + index), (bodies.len() + index, head["index"].items().len()));
        scene.deploy("").ok().says("No changes");
        held
    };
    assert_eq!(deploy(3, "a"), 1);
    assert_eq!((deploy(MAX_HELD_ENTRIES + 1, "a"), deploy(MAX_HELD_ENTRIES + 1, "b")), (0, 0));
    assert_eq!(deploy(2, "b"), 1);
}

#[test]
fn bodies_that_cannot_leave_the_head_stay_in_it_until_they_can() {
    let scene = Scene::new();
    let proxy = refusing_chunks(&scene);
    for value in ["first", "second"] {
        scene.app(&[&config_map("a", &format!("a: {value}"))]);
        proxy.berth(&scene, "deploy app.yaml --yes").finish().ok();
    }
    assert!(scene.names(CHUNKS).is_empty());
    scene.berth("rollback 1 --yes").ok();
    assert_eq!(scene.get("configmap/a")["data"]["a"], "first");
    assert_eq!((scene.names(CHUNKS).len(), scene.get("secret/berth.$NS.app")["data"].entries().count()), (2, 2));
}

#[test]
fn a_delete_makes_no_secret_of_the_bodies_that_the_head_holds() {
    let scene = Scene::new();
    scene.app(&[&secret("login", "password: hidden")]);
    refusing_chunks(&scene).berth(&scene, "deploy app.yaml --yes").finish().ok();
    let writes = scene.writes(|| drop(scene.berth("delete --yes").ok()));
    assert!(!writes.iter().any(|write| write.starts_with("create secrets")), "{writes:?}");
    assert!(scene.names("secrets").is_empty());
}

#[test]
fn a_small_change_writes_the_head_twice_and_one_chunk() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "a: old"), &config_map("b", "")]).deploy("").ok();
    let writes = scene.writes(|| drop(scene.app(&[&config_map("a", "a: new"), &config_map("b", "")]).deploy("").ok()));
    let verbs = writes.iter().filter(|write| write.contains(" secrets")).map(|write| write.split(' ').next().unwrap());
    assert_eq!(verbs.collect::<Vec<_>>(), ["update", "create", "update"], "{writes:?}");
}

#[test]
fn history_is_bounded_and_unused_chunks_are_collected() {
    let scene = Scene::new();
    for value in 0..13 {
        scene.app(&[&config_map("a", &format!("a: v{value}"))]).deploy("").ok();
    }
    let head = head(&scene);
    assert_eq!((&head["format"], &head["latest"]["number"], head["earlier"].items().len()), (&2.into(), &13.into(), 9));
    assert_eq!(scene.names(CHUNKS).len(), 10);
}

#[test]
fn a_damaged_or_newer_record_is_never_read_as_no_release() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "")]).deploy("").ok();
    let mut head = head(&scene);
    let bodies = format!("berth.$NS.app.{}", head["latest"]["parts"][0]["bodies"][0].text());
    scene.kubectl(&format!("delete secret {bodies}")).ok();
    scene.berth("rollback 1 --yes").exits(1).says(&format!("Secret $NS/{bodies} is missing"));
    let index = head["index"][0].text();
    scene.kubectl(&format!(r#"patch secret berth.$NS.app -p {{"data":{{"{index}":"AAAA"}}}}"#)).ok();
    scene.deploy("").exits(1).says(&format!("Secret $NS/berth.$NS.app does not hold what its key {index} says"));
    scene.kubectl(&format!(r#"patch secret berth.$NS.app -p {{"data":{{"{index}":null}}}}"#)).ok();
    scene.deploy("").exits(1).says(&format!("Secret $NS/berth.$NS.app.{index} is missing"));

    head["format"] = 3.into();
    let patch = format!(r#"{{"data":{{"data":"{}"}}}}"#, BASE64_STANDARD.encode(head.to_string()));
    scene.kubectl(&format!("patch secret berth.$NS.app -p {patch}")).ok();
    for command in ["deploy app.yaml --yes", "delete --yes", "list"] {
        scene.berth(command).exits(1).says("has format 3, which only a newer Berth can read");
    }
}

#[test]
fn a_live_lock_refuses_or_queues_a_second_deploy() {
    let scene = Scene::new();
    let first = start_stuck(&scene, "");
    scene
        .app(&[&config_map("second", "")])
        .deploy("")
        .exits(3)
        .says("release $NS/app is locked by ")
        .says("--lock-timeout");
    scene.berth("status").ok().says("pending").says("Locked by");

    let second = scene.start("deploy app.yaml --yes --lock-timeout 2m").until("waiting for the lock");
    first.signal(Signal::INT);
    first.finish().exits(1).says("interrupted");
    second.finish().ok();
    assert_eq!(scene.names("configmaps,leases"), ["configmap/second"]);
    assert_eq!(head(&scene)["earlier"][0]["outcome"], "interrupted");
}

#[test]
fn a_holder_that_was_paused_past_its_lease_cannot_commit() {
    let scene = Scene::new();
    let paused = start_stuck(&scene, "--lease-seconds 2");
    paused.signal(Signal::STOP);
    scene.app(&[&config_map("second", "")]).deploy("").ok();
    paused.signal(Signal::CONT);
    paused.signal(Signal::INT);
    paused.finish().exits(1).says("lost the lock of release");
    assert_eq!(head(&scene)["latest"]["outcome"], "deployed");
    assert_eq!(scene.names("configmaps"), ["configmap/second"]);
}

#[test]
fn slow_writes_leave_one_of_the_servers_100_streams_for_the_lock() {
    let scene = Scene::new();
    scene.write("app.yaml", &(0..120).map(|at| config_map(&format!("n{at}"), "")).collect::<Vec<_>>().join("\n---\n"));
    let [stalled, renewals] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let proxy = FaultProxy::start(&scene, {
        let (stalled, renewals) = (stalled.clone(), renewals.clone());
        move |request| {
            if request.is_write() && request.line.contains("/configmaps/") {
                stalled.fetch_add(1, Ordering::SeqCst);
                return Fault::Stall;
            }
            let is_renewal = request.is_write() && request.line.contains("/leases/");
            if is_renewal && stalled.load(Ordering::SeqCst) >= MAX_IN_FLIGHT {
                renewals.fetch_add(1, Ordering::SeqCst);
            }
            Fault::None
        }
    });
    let _running = proxy.berth(&scene, "deploy app.yaml --yes --no-preflight --lease-seconds 2");
    eventually("the lock is renewed twice", || renewals.load(Ordering::SeqCst) >= 2);
    assert!(stalled.load(Ordering::SeqCst) < 100, "{stalled:?} writes are under way");
}

#[test]
fn unlock_breaks_a_live_lock_by_its_id_and_its_holder_cannot_commit() {
    let scene = Scene::new();
    scene.berth("unlock 1").exits(2).says("is not locked");
    let stuck = start_stuck(&scene, "--lease-seconds 2");
    let id = scene.get("lease/berth.$NS.app")["spec"]["holderIdentity"].text().to_owned();
    scene.berth("status").ok().says(&format!("with the ID {id}"));
    scene.berth("unlock 1").exits(3).says(&format!("has the ID {id}"));
    scene.berth(&format!("unlock {id}")).ok().says("Broke the lock");
    scene.app(&[&config_map("second", "")]).deploy("").ok().omits("waiting for the lock");
    stuck.signal(Signal::INT);
    stuck.finish().exits(1).says("lost the lock");
    assert_eq!(head(&scene)["latest"]["outcome"], "deployed");
}

#[test]
fn eight_racing_deploys_write_one_at_a_time() {
    let scene = Scene::new();
    let start = |number| {
        scene.write(
            &format!("{number}.yaml"),
            &[config_map("shared", &format!("by: n{number}")), config_map(&format!("n{number}"), "")].join("\n---\n"),
        );
        scene.start(&format!("deploy {number}.yaml --yes --lock-timeout 2m"))
    };
    let writes =
        scene.writes(|| (0..8).map(start).collect::<Vec<_>>().into_iter().for_each(|run| drop(run.finish().ok())));
    let winner = scene.get("configmap/shared")["data"]["by"].text().to_owned();
    assert_eq!(scene.names("configmaps,leases"), [format!("configmap/{winner}"), "configmap/shared".into()]);

    // Each run's own object is created, and its predecessor's deleted, before the next run's is created.
    let history = scene.berth("history --json").ok().values();
    let created = |revision: &Value| {
        let own =
            revision["changes"].items().iter().find_map(|change| change.text().strip_prefix("create ConfigMap $NS/n"));
        format!("configmaps/n{}", own.unwrap())
    };
    let order: Vec<_> = history.iter().map(created).collect();
    let steps = order.windows(2).flat_map(|pair| [format!("patch {}", pair[1]), format!("delete {}", pair[0])]);
    let expected: Vec<_> = [format!("patch {}", order[0])].into_iter().chain(steps).collect();
    assert_eq!(writes.into_iter().filter(|write| write.contains("configmaps/n")).collect::<Vec<_>>(), expected);
    assert_eq!((order.len(), &order[7]), (8, &format!("configmaps/{winner}")));
    assert!(history.iter().all(|revision| revision["outcome"] == "deployed"));
}

#[test]
fn changed_state_labels_hide_nothing() {
    let scene = Scene::new();
    let deploy = |team: &str| {
        scene.app(&[&config_map(team, "")]);
        scene
            .write("berth.yaml", &format!("sources: [{{manifests: [app.yaml]}}]\nstate: {{labels: {{team: {team}}}}}"));
        scene.berth("deploy --yes").ok()
    };
    deploy("red");
    deploy("blue").says("revision 2").says("1 deleted");
    assert_eq!(scene.get("secret/berth.$NS.app")["metadata"]["labels"]["team"], "blue");
    scene.berth("rollback --yes").ok();
    assert_eq!(scene.names("configmaps"), ["configmap/red"]);
}

/// The fixture is what format 1 looked like when it was released. It is never regenerated.
#[test]
fn a_record_of_format_1_opens() {
    let scene = Scene::without_namespace(Cluster::shared());
    scene.write("record.yaml", include_str!("../fixtures/format-1.yaml")).run("kubectl", "create -f record.yaml").ok();
    let berth = |arguments: &str| scene.run(BERTH, &format!("{arguments} --name shop -n format-1")).ok();
    berth("history --changes").says_in_order(&[
        "deploy",
        "create ConfigMap format-1/settings",
        "deployed",
        "delete ConfigMap format-1/old",
    ]);
    berth("rollback 1 --yes");
    let get = |object: &str| scene.run("kubectl", &format!("get {object} -n format-1 -o json")).ok().values().remove(0);
    assert_eq!(get("configmap/settings")["data"]["colour"], "red");
    assert_eq!(get("configmap/from-chart")["data"]["chart"], "cache");
    assert_eq!(get("configmap/old")["kind"], "ConfigMap");
    // Revision 2 rotated the password, which a rollback does not undo.
    assert_eq!(get("secret/login")["data"]["password"], BASE64_STANDARD.encode("BukwR9A8QZHsacvqnojxv5h1"));
    berth("delete --yes");
    assert!(get("secrets")["items"].items().is_empty());
}

/// This fixture is never regenerated either.
#[test]
fn a_record_of_format_2_opens() {
    let scene = Scene::without_namespace(Cluster::shared());
    scene.write("record.yaml", include_str!("../fixtures/format-2.yaml")).run("kubectl", "create -f record.yaml").ok();
    let berth = |arguments: &str| scene.run(BERTH, &format!("{arguments} --name shop -n format-2")).ok();
    for (revision, colour) in [(1, "red"), (2, "blue")] {
        berth(&format!("rollback {revision} --yes"));
        let settings = scene.run("kubectl", "get configmap/settings -n format-2 -o json").ok().values().remove(0);
        assert_eq!(settings["data"]["colour"], colour);
    }
    berth("delete --yes");
}

#[test]
fn a_list_that_is_older_than_the_head_is_not_trusted() {
    let scene = Scene::new();
    let [a, b, c] = ["a", "b", "c"].map(|name| config_map(name, ""));
    scene.app(&[&a, &b, &c]).deploy("").ok();
    let may_read_head = Arc::new(AtomicBool::new(false));
    let proxy = FaultProxy::start(&scene, {
        let may_read_head = may_read_head.clone();
        move |request| {
            if request.line.contains("/secrets/berth.") {
                eventually("the head may be read", || may_read_head.load(Ordering::SeqCst));
            }
            Fault::None
        }
    });
    scene.write("fewer.yaml", &[a, b].join("\n---\n"));
    let slow = proxy.berth(&scene, "deploy fewer.yaml --yes -v").until("/configmaps?");
    scene.berth("deploy fewer.yaml --yes").ok();
    scene.deploy("").ok().says("1 created");
    may_read_head.store(true, Ordering::SeqCst);
    slow.finish().ok();
    assert_eq!(scene.names("configmaps"), ["configmap/a", "configmap/b"]);
}

#[test]
fn a_run_that_takes_over_sees_what_the_dead_one_wrote_after_its_plan() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "v: old")]).deploy("").ok();
    let wait_for = |file: &str| {
        format!("[{{host: {{command: [sh, -c, 'touch in-{file}; while [ -e {file} ]; do sleep 0.05; done']}}}}]")
    };
    let project = format!(
        "sources: [{{manifests: [new.yaml]}}]\nhooks: {{before: {}, after: {}}}",
        wait_for("early"),
        wait_for("late")
    );
    scene.write("berth.yaml", &project).write("early", "").write("late", "");
    scene.write("new.yaml", &[config_map("a", "v: new"), config_map("b", "")].join("\n---\n"));
    let first = scene.start("deploy --yes --lease-seconds 2").until("running the hook");
    let second = scene.start("deploy app.yaml --yes --lock-timeout 2m").until("waiting for the lock");
    std::fs::remove_file(scene.path("early")).unwrap();
    eventually("it has written its objects", || scene.path("in-late").exists());
    drop(first);
    std::fs::remove_file(scene.path("late")).unwrap();
    second.finish().ok();
    assert_eq!(scene.names("configmaps"), ["configmap/a"]);
    assert_eq!(scene.get("configmap/a")["data"]["v"], "old");
}

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::ValueExt;
use rustix::process::Signal;
use serde_json::Value;

use crate::support::manifests::*;
use crate::support::proxy::{Fault, FaultProxy};
use crate::support::{Running, Scene, eventually};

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

#[test]
fn a_release_larger_than_any_secret_is_stored() {
    let scene = Scene::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut large = |name| {
        config_map(
            name,
            &format!("a: x{}", std::iter::repeat_with(|| random.alphanumeric()).take(1_040_000).collect::<String>()),
        )
    };
    scene.app(&[&large("a"), &large("b"), &large("c")]).deploy("").ok();
    assert!(scene.names(CHUNKS).len() > 3);
    scene.berth("delete --yes").ok();
    assert!(scene.names("configmaps,secrets,leases").is_empty());
}

#[test]
fn history_is_bounded_and_unused_chunks_are_collected() {
    let scene = Scene::new();
    for value in 0..13 {
        scene.app(&[&config_map("a", &format!("a: v{value}"))]).deploy("").ok();
    }
    let head = head(&scene);
    assert_eq!((&head["format"], &head["latest"]["number"], head["earlier"].items().len()), (&1.into(), &13.into(), 9));
    assert_eq!(scene.names(CHUNKS).len(), 10 + 1);
}

#[test]
fn a_damaged_or_newer_record_is_never_read_as_no_release() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "")]).deploy("").ok();
    let mut head = head(&scene);
    let index = format!("berth.$NS.app.{}", head["index"][0].text());
    scene.kubectl(&format!("delete secret {index}")).ok();
    scene.deploy("").exits(1).says(&format!("Secret $NS/{index} is missing"));

    head["format"] = 2.into();
    let patch = format!(r#"{{"data":{{"data":"{}"}}}}"#, BASE64_STANDARD.encode(head.to_string()));
    scene.kubectl(&format!("patch secret berth.$NS.app -p {patch}")).ok();
    for command in ["deploy app.yaml --yes", "delete --yes", "list"] {
        scene.berth(command).exits(1).says("has format 2, which only a newer Berth can read");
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
    paused.finish().exits(1).says("lost the release's lock");
    assert_eq!(head(&scene)["latest"]["outcome"], "deployed");
    assert_eq!(scene.names("configmaps"), ["configmap/second"]);
}

#[test]
fn racing_deploys_take_turns() {
    let scene = Scene::new();
    let start = |number| {
        scene.write(
            &format!("{number}.yaml"),
            &[config_map("shared", &format!("by: n{number}")), config_map(&format!("n{number}"), "")].join("\n---\n"),
        );
        scene.start(&format!("deploy {number}.yaml --yes --lock-timeout 2m"))
    };
    (0..6).map(start).collect::<Vec<_>>().into_iter().for_each(|running| drop(running.finish().ok()));
    let winner = scene.get("configmap/shared")["data"]["by"].text().to_owned();
    assert_eq!(scene.names("configmaps,leases"), [format!("configmap/{winner}"), "configmap/shared".into()]);
    assert_eq!(head(&scene)["latest"]["number"], 6);
}

/// Kills `command` just after each of its writes in turn, with `recover` setting the scene again in between.
fn kill_after_each_write(scene: &Scene<'_>, command: &str, recover: impl Fn()) {
    let [seen, fatal] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let proxy = FaultProxy::start(scene, {
        let (seen, fatal) = (seen.clone(), fatal.clone());
        move |request| {
            let is_counted =
                request.is_write() && !(request.line.starts_with("PUT") && request.line.contains("/leases/"));
            let before = seen.fetch_add(usize::from(is_counted), Ordering::SeqCst);
            match (before + 1).cmp(&fatal.load(Ordering::SeqCst)) {
                std::cmp::Ordering::Equal if is_counted => Fault::LoseReply,
                std::cmp::Ordering::Greater => Fault::Drop,
                _ => Fault::None,
            }
        }
    });
    for write in 1.. {
        seen.store(0, Ordering::SeqCst);
        fatal.store(write, Ordering::SeqCst);
        let mut running = proxy.berth(scene, &format!("{command} --yes --lease-seconds 1"));
        // The retry of the lost write shows that it has taken effect.
        eventually("the run is cut off", || running.has_ended() || seen.load(Ordering::SeqCst) > write);
        let has_finished = running.has_ended();
        drop(running);
        recover();
        if has_finished {
            assert!(write > 6, "only {write} writes");
            return;
        }
    }
}

#[test]
fn a_killed_upgrade_can_be_undone_by_the_next_deploy() {
    let scene = Scene::new();
    scene.app(&[&config_map("changed", "a: old"), &config_map("pruned", "")]).deploy("").ok();
    scene.write("next.yaml", &[config_map("changed", "a: new"), config_map("added", "")].join("\n---\n"));
    kill_after_each_write(&scene, "deploy next.yaml", || {
        scene.deploy("").ok();
        assert_eq!(scene.names("configmaps"), ["configmap/changed", "configmap/pruned"]);
        assert_eq!(scene.get("configmap/changed")["data"]["a"], "old");
    });
}

#[test]
fn a_killed_delete_is_finished_by_the_next() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", ""), &service("b", "")]).deploy("").ok();
    kill_after_each_write(&scene, "delete", || {
        scene.berth("delete --yes").ok();
        assert_eq!(scene.names("configmaps,services,secrets,leases"), [""; 0]);
        scene.deploy("").ok();
    });
}

use crate::support::manifests::*;
use crate::support::{Cluster, Scene};

#[test]
fn pruning_waits_for_a_deploy_that_succeeds() {
    let scene = Scene::new();
    scene.app(&[&config_map("old", "")]).deploy("").ok();
    let stuck = workload("Deployment", "web", "", "nodeSelector: {disk: none}", "");
    scene.app(&[&stuck, &config_map("brief", "")]).deploy("--timeout 1s").exits(1);
    assert_eq!(scene.names("configmaps"), ["configmap/brief", "configmap/old"]);

    scene.app(&[&deployment("web", 1)]).deploy("").ok().says_in_order(&["ready     Deployment", "deleted   ConfigMap"]);
    assert!(scene.names("configmaps").is_empty());
}

#[test]
fn an_object_that_is_no_longer_the_releases_is_not_deleted() {
    let scene = Scene::new();
    let pinned = annotated(&config_map("pinned", ""), "berth.dev/keep: 'true'");
    scene
        .app(&[&config_map("remade", ""), &config_map("unlabelled", ""), &pinned, &config_map("own", "")])
        .deploy("")
        .ok();
    scene.kubectl("delete configmap/remade").ok();
    scene.kubectl("create configmap remade").ok();
    scene.kubectl("label configmap/unlabelled berth.dev/release-").ok();

    scene.berth("delete --yes --delete-data").ok().says("1 deleted, 3 kept");
    assert_eq!(
        scene.names("configmaps,secrets,leases"),
        ["configmap/pinned", "configmap/remade", "configmap/unlabelled"]
    );
}

#[test]
fn an_object_adopted_after_the_plan_is_not_deleted() {
    let scene = Scene::new();
    scene.app(&[&config_map("moving", "")]).deploy("").ok();
    scene.write("other.yaml", &config_map("moving", ""));
    scene.app(&[&claim("late", "storageClassName: ''")]);
    let running = scene.start("deploy app.yaml --yes").until("not bound");
    scene.berth("deploy other.yaml --yes --name other --adopt").ok();

    let volume = "{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS}, spec: {accessModes: [ReadWriteOnce], \
                  capacity: {storage: 1Gi}, hostPath: {path: /nowhere}, claimRef: {namespace: $NS, name: late}}}";
    scene.kubectl_apply(&[volume]);
    scene.kubectl("annotate pvc/late nudge=controller").ok();
    running.finish().ok().says("someone else has just claimed it");
    assert_eq!(scene.names("configmaps"), ["configmap/moving"]);
}

#[test]
fn data_is_kept_until_it_is_asked_for() {
    let scene = Scene::without_namespace(Cluster::shared());
    let set = stateful_set("db", "1Gi");
    scene.app(&[&namespace("$NS"), &crd("$NS.example.com", ""), &claim("files", ""), &set, &secret("login", "a: b")]);
    scene.deploy("").ok();
    let files = scene.uid("pvc/files");

    let deleted =
        scene.berth("delete --yes").ok().says("2 deleted, 4 kept").says("keep    PersistentVolumeClaim $NS/data-db-0");
    for left in scene.names("secrets,leases,statefulsets") {
        deleted.clone().says(&left.replace("secret/", "Secret $NS/"));
    }
    scene.berth("list").ok().omits("app");
    scene.berth("list --deleted").ok().says("deleted");

    scene.deploy("").ok();
    assert_eq!(scene.uid("pvc/files"), files);
    scene.berth("delete --yes").ok();
    scene.berth("delete --yes --delete-data").ok().says("4 deleted");
    assert!(scene.get("namespace/$NS").is_null() && scene.get("crd/widgets.$NS.example.com").is_null());
    scene.berth("delete --yes").ok().says("There is no release");
}

#[test]
fn data_that_is_still_in_use_survives_delete_data() {
    let scene = Scene::without_namespace(Cluster::shared());
    let web = workload(
        "Deployment",
        "web",
        "replicas: 0",
        "volumes: [{name: a, persistentVolumeClaim: {claimName: used}}]",
        "",
    );
    scene.app(&[&namespace("$NS"), &claim("used", ""), &claim("unused", ""), &web]).deploy("").ok();
    scene.app(&[&web]).deploy("--delete-data").ok().says("keep    Namespace $NS (it is still needed by");
    assert_eq!(scene.names("pvc"), ["persistentvolumeclaim/used"]);

    scene.app(&[&config_map("a", "")]).deploy("--name other").ok();
    scene
        .berth("delete --yes --delete-data")
        .ok()
        .says("keep    Namespace $NS (it is still needed by release $NS/other)");
    assert_eq!(scene.names("configmaps,pvc"), ["configmap/a"]);
}

#[test]
fn a_finalizer_is_named_and_never_stripped() {
    let scene = Scene::new();
    let group = "$NS.example.com";
    scene.app(&[&crd(group, ""), &deployment("controller", 1), &widget(group, "held", "")]).deploy("--no-wait").ok();
    let finalize = |list| {
        scene
            .kubectl(&format!(r#"patch widgets.{group}/held --type merge -p {{"metadata":{{"finalizers":{list}}}}}"#))
            .ok()
    };
    finalize(r#"["example.com/hold"]"#);
    scene
        .berth("delete --yes --timeout 2s")
        .exits(1)
        .says("timed out after 2s: it is being deleted, and waits for the finalizers example.com/hold");
    assert_eq!(scene.names("deployments").len(), 1);

    let old = scene.uid("widgets.$NS.example.com/held");
    let running = scene.start("deploy app.yaml --yes --no-wait").until("waits for the finalizers");
    finalize("[]");
    running.finish().ok();
    assert_ne!(scene.uid("widgets.$NS.example.com/held"), old);
}

#[test]
fn delete_data_spares_a_claim_that_another_release_has_come_to_use() {
    let scene = Scene::new();
    scene.app(&[&stateful_set("db", "1Gi")]).deploy("").ok();
    scene.berth("delete --yes").ok();
    scene.deploy("--name heir").ok();
    scene.berth("delete --yes --delete-data").ok().says("data-db-0 (it is still needed by StatefulSet $NS/db)");
    assert!(scene.get("pvc/data-db-0")["metadata"]["deletionTimestamp"].is_null());
}

#[test]
fn delete_data_never_takes_a_kept_object_along_however_often_it_runs() {
    let scene = Scene::without_namespace(Cluster::shared());
    let [precious, instance] = [claim("precious", ""), widget("$NS.example.com", "a", "")]
        .map(|manifest| annotated(&manifest, "berth.dev/keep: 'true'"));
    scene.app(&[&namespace("$NS"), &crd("$NS.example.com", ""), &precious, &instance]).deploy("--no-wait").ok();
    for _ in 0..2 {
        scene
            .berth("delete --yes --delete-data")
            .ok()
            .says("keep    Namespace $NS (it is still needed by")
            .says("needed by Widget $NS/a");
    }
    assert_eq!(scene.names("pvc,widgets.$NS.example.com").len(), 2);
}

#[test]
fn the_plan_lists_the_claims_that_a_stateful_set_takes_along() {
    let scene = Scene::new();
    let set = stateful_set("db", "1Gi")
        .replace("  template:", "  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}\n  template:");
    scene.app(&[&set]).deploy("").ok();
    crate::support::eventually("the claim has its owner", || {
        scene.get("pvc/data-db-0")["metadata"]["ownerReferences"].is_array()
    });
    scene
        .berth("delete --yes")
        .ok()
        .says("- delete  PersistentVolumeClaim $NS/data-db-0 (its StatefulSet says `whenDeleted: Delete`)");
    assert_eq!(scene.names("pvc,secrets"), [""; 0]);
}

//! Config Connector's resources.

use std::collections::BTreeMap;
use std::path::PathBuf;

use berth_manifest::ValueExt;

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene, shared};

const P1: &str = "annotations: {cnrm.cloud.google.com/project-id: p1}";

fn resource(kind: &str, name: &str, fields: &str) -> String {
    let services = ["PubSub", "BigQuery", "KMS", "Logging", "Monitoring", "Storage"];
    let service = services.into_iter().find(|service| kind.starts_with(service)).unwrap_or("resourcemanager");
    object(&format!("{}.cnrm.cloud.google.com/v1beta1", service.to_lowercase()), kind, name, fields)
}

fn in_p1(kind: &str, name: &str, fields: &str) -> String {
    with_metadata(&resource(kind, name, fields), P1)
}

fn resolve(documents: &[&str], arguments: &str) -> Outcome {
    Scene::offline().app(documents).run(BERTH, &format!("resolve -f app.yaml -n ns {arguments}"))
}

#[test]
fn references_resolve_as_config_connector_would_send_them() {
    let Some(mappings) = shared("corpus/config-connector") else { return };
    let refs = |kind: &str, spec: &str, others: &[&str]| {
        let referrer = resource(kind, "x", &format!("spec: {{{spec}}}"));
        resolve(&[others, &[&referrer]].concat(), &format!("{kind}/x --refs --mappings {}", mappings.display()))
    };
    let gives = |outcome: Outcome, line: &str| assert_eq!(outcome.ok().stdout.trim_end(), line);

    let topic = |others: &[&str]| refs("PubSubSubscription", "topicRef: {name: t}", others);
    gives(
        topic(&[&in_p1("PubSubTopic", "t", "spec: {resourceID: orders}")]),
        "spec.topicRef: projects/p1/topics/orders",
    );
    gives(topic(&[&in_p1("PubSubTopic", "t", "")]), "spec.topicRef: projects/p1/topics/t");
    topic(&[]).exits(3).says("reference PubSubTopic ns/t is not found").says("app.yaml:5:");

    let (table, dataset) = (
        in_p1("BigQueryTable", "tb", "spec: {datasetRef: {name: d}}"),
        resource("BigQueryDataset", "d", "spec: {resourceID: sales}"),
    );
    gives(
        refs("PubSubSubscription", "bigqueryConfig: {tableRef: {name: tb}}", &[&table, &dataset]),
        "spec.bigqueryConfig.tableRef: p1.sales.tb",
    );

    let ring = resource("KMSKeyRing", "r", "status: {selfLink: projects/p1/locations/us/keyRings/r}");
    gives(
        refs("KMSCryptoKey", "keyRingRef: {name: r}", &[&ring]),
        "spec.keyRingRef: projects/p1/locations/us/keyRings/r",
    );
    gives(refs("KMSCryptoKey", "keyRingRef: {external: x}", &[]), "spec.keyRingRef: x");

    let sink =
        refs("LoggingLogSink", "destination: {storageBucketRef: {name: b}}", &[&resource("StorageBucket", "b", "")]);
    gives(sink, "spec.destination.storageBucketRef: storage.googleapis.com/b");

    let view = |folder: &str| {
        let spec = format!("spec: {{resourceID: b1, location: global, folderRef: {{external: '{folder}'}}}}");
        refs("LoggingLogView", "bucketRef: {name: b}", &[&resource("LoggingLogBucket", "b", &spec)])
    };
    ["folders/42", "42"]
        .into_iter()
        .for_each(|folder| gives(view(folder), "spec.bucketRef: folders/42/locations/global/buckets/b1"));
    view("projects/7").exits(3).says("is `projects/7`, and not folders/ID");

    let objective = |status: &str| {
        let service = resource("MonitoringService", "s", "spec: {resourceID: s1, projectRef: {name: pr}}");
        let project = resource("Project", "pr", &format!("spec: {{resourceID: p1}}\nstatus: {{{status}}}"));
        refs(
            "MonitoringServiceLevelObjective",
            "serviceRef: {name: s}",
            &[&service, &with_metadata(&project, "generation: 2")],
        )
    };
    gives(objective("conditions: [{type: Ready, status: 'True'}]"), "spec.serviceRef: projects/p1/services/s1");
    for status in [
        "conditions: [{type: Ready, status: 'False'}]",
        "observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]",
    ] {
        objective(status)
            .exits(3)
            .says("transitive dependency Project ns/pr is not ready")
            .says("MonitoringService ns/s → Project ns/pr");
    }
}

#[test]
fn a_name_comes_from_the_call_the_status_or_the_table() {
    let home = annotated(&namespace("ns"), "cnrm.cloud.google.com/project-id: p2");
    let topic = resource("PubSubTopic", "t", "spec: {a: '{{b}}', b: 5, caPool: pool}");
    assert_eq!(resolve(&[&topic, &home], "PubSubTopic/t").ok().stdout, "projects/p2/topics/t\n");
    let template = "--template {{parent}}/{{a}}/{{b}}/{{ca_pool}}/{{c?}}[{{d}}|{{name}}]";
    assert_eq!(
        resolve(&[&topic, &home], &format!("PubSubTopic/t {template}")).ok().stdout,
        "projects/p2/{{b}}/5/pool/t\n"
    );
    resolve(&[&topic], "PubSubTopic/t --template {{project}}/{{c}}")
        .exits(3)
        .says("no value for `{{project}}`")
        .says("no value for `{{c}}`");
    resolve(&[&resource("PubSubTopic", "t", "status: {externalRef: as/reported}")], "PubSubTopic/t")
        .ok()
        .says("as/reported");
    let key = resource("KMSCryptoKey", "k", "spec: {keyRingRef: {kind: KMSCryptoKey, name: k}}");
    resolve(&[&key], "KMSCryptoKey/k").exits(3).says("in a cycle: KMSCryptoKey ns/k → KMSCryptoKey ns/k");
}

fn leaf_folders(folder: PathBuf) -> Vec<PathBuf> {
    let inner: Vec<_> =
        folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    if inner.is_empty() { vec![folder] } else { inner.into_iter().flat_map(leaf_folders).collect() }
}

/// The samples have no status, so what only the cloud can say is the one right reason to fail.
#[test]
fn every_reference_of_the_samples_resolves_or_lacks_a_status() {
    let Some(corpus) = shared("corpus/config-connector") else { return };
    let (scene, mut failures, mut values) = (Scene::offline(), BTreeMap::<_, usize>::new(), Vec::new());
    for folder in leaf_folders(corpus.join("samples")) {
        let texts = folder.read_dir().unwrap().map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
        let home = annotated(&namespace("default"), "cnrm.cloud.google.com/project-id: p1");
        let all = texts.chain([home]).collect::<Vec<_>>().join("\n---\n").replace("${PROJECT_ID?}", "p1");
        for object in scene
            .write("app.yaml", &all)
            .render("app.yaml")
            .iter()
            .filter(|object| object["spec"].to_string().contains("Ref"))
        {
            let name = format!("{}/{}", object["kind"].text(), object["metadata"]["name"].text());
            for event in scene
                .run(BERTH, &format!("resolve {name} --refs --json -f app.yaml --mappings {}", corpus.display()))
                .values()
            {
                let message =
                    event["message"].text().split(' ').filter(|word| !word.starts_with("default/")).collect::<Vec<_>>();
                match event["event"].text() {
                    "resolved" => values.push(format!("{}: {}", event["field"].text(), event["value"].text())),
                    "error" => *failures.entry(message.join(" ")).or_default() += 1,
                    _ => {}
                }
            }
        }
    }
    assert_eq!(values.len(), 72);
    for expected in [
        "spec.bigqueryConfig.tableRef: p1.pubsubsubscriptiondepbigquery.pubsubsubscriptiondepbigquery",
        "spec.bucketRef: projects/p1/locations/global/buckets/logginglogview-dep-projectlogview",
        "spec.caPoolRef: projects/p1/locations/us-central1/caPools/privatecacertificateauthority-dep",
        "spec.destination.pubSubTopicRef: pubsub.googleapis.com/projects/p1/topics/logginglogsink-dep-project",
        "spec.instanceRef: sqluser-dep",
        "spec.schemaSettings.schemaRef: projects/p1/schemas/pubsubtopic-dep",
    ] {
        assert!(values.iter().any(|value| value == expected), "{expected} is not in {values:#?}");
    }
    // These are from or to a BigQueryConnectionConnection, whose mapping is not there.
    let (unmapped, others): (Vec<_>, Vec<_>) =
        failures.iter().partition(|(message, _)| message.ends_with("points at is not known"));
    assert!(unmapped.iter().all(|(message, _)| message.contains("cloudSQL") || message.contains("bigQueryConnection")));
    assert_eq!(
        others.iter().map(|(message, count)| format!("{count} {message}")).collect::<Vec<_>>(),
        [
            "1 spec.folderRef: Folder has no ID yet: the cloud chooses it",
            "1 spec.folderRef: Folder has no `folderId` in its spec or status",
            "1 spec.keyRingRef: KMSKeyRing has no `selfLink` in its spec or status",
            "3 spec.networkRef: ComputeNetwork has no `selfLink` in its spec or status",
            "1 spec.serviceAccountRef: IAMServiceAccount has no `email` in its spec or status",
        ]
    );
}

#[test]
fn a_reference_field_is_an_edge_and_its_target_must_exist() {
    let scene = Scene::new();
    let define = |kind: &str| {
        let definition = crd("pubsub.cnrm.cloud.google.com", "").replace(
            "spec: {type: object, properties: {}}",
            "spec: {type: object, x-kubernetes-preserve-unknown-fields: true}",
        );
        definition
            .replace("Widget", kind)
            .replace("widgets", &format!("{}s", kind.to_lowercase()))
            .replace("name: v1", "name: v1beta1")
    };
    scene.kubectl_apply(&[&define("PubSubTopic"), &define("PubSubSubscription")]);
    scene.kubectl("wait --for condition=Established crd/pubsubsubscriptions.pubsub.cnrm.cloud.google.com").ok();
    let subscription = |spec: &str| {
        annotated(&resource("PubSubSubscription", "s", &format!("spec: {{{spec}}}")), "berth.dev/wait: 'false'")
    };
    scene.app(&[
        &subscription("topicRef: {name: t}, password: {valueFrom: {secretKeyRef: {name: login, key: pw}}}"),
        &secret("login", "a: b"),
    ]);
    scene
        .refused("")
        .says("reference PubSubTopic $NS/t is not found")
        .says("key 'pw' was not found in Secret $NS/login");
    scene
        .app(&[&subscription("topicRef: {external: any}, oddThingRef: {name: x}")])
        .plan("")
        .ok()
        .says("`spec.oddThingRef` names is not known");

    let mutual = |name, other| resource("PubSubTopic", name, &format!("spec: {{topicRef: {{name: {other}}}}}"));
    scene.app(&[&mutual("one", "two"), &mutual("two", "one")]).plan("").ok();

    let named = object("v1", "ConfigMap", "names", "data:\n  topic: ${{ cloudName('PubSubTopic/t') }}");
    scene.write("berth.yaml", "sources: [{manifests: [app.yaml]}]");
    scene.app(&[
        &subscription("topicRef: {name: t}"),
        &named,
        &in_p1("PubSubTopic", "t", "spec: {resourceID: orders}"),
    ]);
    let running = scene.start("deploy --yes").until("waiting");
    assert!(scene.names("pubsubsubscriptions,configmaps").is_empty());
    scene.kubectl(r#"patch pubsubtopic t --subresource status --type merge -p {"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#).ok();
    running.finish().ok();
    assert_eq!(scene.get("configmap/names")["data"]["topic"], "projects/p1/topics/orders");
    scene.berth("resolve Service/s").exits(3).says("no kind Service in cnrm.cloud.google.com");
    scene.berth("resolve PubSubSubscription/s --refs").ok().says("spec.topicRef: projects/p1/topics/orders");
}

//! Apps of Google Cloud Marketplace: its two programs, a direct deploy, and the deployer Job.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Source, ValueExt, yaml};
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::{BERTH, Cluster, Outcome, Running, Scene, eventually, shared};

fn documents(text: &str) -> Vec<Value> {
    yaml::load_all(&Source::new("text", text)).into_iter().map(|document| document.unwrap().0).collect()
}

/// Puts `<random>` wherever `expected` has it, if something is there.
fn blur(values: &mut Value, expected: &Value) {
    for (name, _) in expected.entries().filter(|(_, value)| *value == "<random>") {
        assert!(values[name].text().len() >= 8, "{name}");
        values[name] = "<random>".into();
    }
}

/// A deployer's values, which are then taken out of its config.
fn take_values(objects: &mut [Value]) -> Value {
    let config =
        objects.iter_mut().find(|object| object["metadata"]["name"].text().ends_with("-deployer-config")).unwrap();
    let data = config.remove_at("", "stringData").or(config.remove_at("", "data")).unwrap();
    data["values.yaml"].as_str().map_or(data.clone(), |text| documents(text).remove(0))
}

/// The two intended differences.
fn mend(object: &mut Value) {
    if object["kind"] == "ClusterRoleBinding" {
        object.remove_at("/metadata", "namespace");
    } else if object["kind"] == "ConfigMap" {
        (object["kind"], object["type"]) = ("Secret".into(), "Opaque".into());
    } else if let Some(volume) =
        object.pointer_mut("/spec/template/spec/volumes/0").filter(|volume| volume["configMap"].is_object())
    {
        volume["secret"] = json!({"secretName": volume.remove_at("", "configMap").unwrap()["name"]});
    }
}

#[test]
fn provision_and_expand_equal_the_originals() {
    let Some(corpus) = shared("corpus/marketplace") else { return };
    let (scene, mut cases) = (Scene::offline(), 0);
    for case in corpus.read_dir().unwrap().flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
        let read = |name: &str| std::fs::read_to_string(case.join(name)).ok();
        let run = |arguments: &str, input: &str| {
            Running::start(scene.command(BERTH, arguments).current_dir(&case)).send(input).finish().ok()
        };
        let provisioned = run(&format!("provision {}", read("args").unwrap()), &read("values.yaml").unwrap());
        let (mut objects, mut expected) = (documents(&provisioned.stdout), documents(&read("expected.yaml").unwrap()));
        let (mut values, expected_values) = (take_values(&mut objects), take_values(&mut expected));
        let expanded = run(
            "expand --schema_file=schema.yaml --values_mode=stdin --app_uid=00000000-0000-4000-8000-000000000001",
            &values.to_string(),
        );
        expected.iter_mut().for_each(mend);
        blur(&mut values, &expected_values);
        assert_eq!((objects, values), (expected, expected_values), "{}", case.display());
        match read("expanded.yaml").map(|text| documents(&text).remove(0)) {
            None => drop(expanded.says("warning: this account has no `description`")),
            Some(expected) => {
                let mut values = documents(&expanded.stdout).remove(0);
                blur(&mut values, &expected);
                assert_eq!(values, expected, "{}", case.display());
            }
        }
        cases += 1;
    }
    assert_eq!(cases, 38);
}

const APPLICATIONS: &str = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: applications.app.k8s.io\n  \
    annotations: {api-approved.kubernetes.io: 'unapproved, a stand-in'}\nspec: {group: app.k8s.io, scope: Namespaced, \
    names: {kind: Application, plural: applications}, versions: [{name: v1beta1, served: true, storage: true, \
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}";

fn install_applications(scene: &Scene<'_>) {
    scene.kubectl_apply(&[APPLICATIONS]);
    scene.kubectl("wait crd/applications.app.k8s.io --for condition=Established").ok();
}

#[test]
fn the_real_apps_deploy_and_deploy_again_with_no_write() {
    let Some(corpus) = shared("corpus/marketplace") else { return };
    let cluster = Cluster::sandbox();
    for (position, app) in
        ["sample-app", "voucher", "spark-operator", "grafana", "influxdb", "hazelcast"].into_iter().enumerate()
    {
        let (scene, folder) = (Scene::on(&cluster), corpus.join(app).display().to_string());
        let deploy = || {
            scene.berth(&format!(
                "deploy {folder} --values {folder}/values.yaml --image-repo r.test:5000/{app} --yes --no-wait"
            ))
        };
        if position == 2 {
            install_applications(&scene);
        }
        if app == "hazelcast" {
            deploy().exits(3).says("nodes with 500m of cpu and 1Gi of memory: 3, and the cluster has 1");
            let node = |name| object("v1", "Node", name, "status: {allocatable: {cpu: 1, memory: 2Gi}}");
            scene.kubectl_apply(&[&node("second"), &node("third")]);
        }
        let first = deploy().ok();
        if position < 2 {
            first.says("the app's Application is left out");
        } else {
            assert_eq!(scene.get("application/app")["spec"]["assemblyPhase"], "Success");
        }
        let secrets = || scene.get("secrets -l berth.dev/release");
        let before = secrets();
        assert_eq!(scene.writes(|| drop(deploy().ok())), [""; 0], "{app}");
        assert_eq!(secrets(), before);
        scene.kubectl("get deployments,statefulsets -o yaml").ok().says(&format!("r.test:5000/{app}"));
        scene.berth(&format!("delete {folder} --yes")).ok();
        assert_eq!(scene.names("storageclasses,clusterroles,clusterrolebindings -l berth.dev/release"), [""; 0]);
    }
}

/// A v2 app in `app/`. `own` goes under `x-google-marketplace`.
fn write_app(scene: &Scene<'_>, own: &str, properties: &str, manifests: &[&str]) {
    let typed =
        |name: &str, kind: &str| format!("  {name}: {{type: string, x-google-marketplace: {{type: {kind}}}}}\n");
    let schema = format!(
        "x-google-marketplace:\n  schemaVersion: v2\n  applicationApiVersion: v1beta1\n  publishedVersion: 1.0.0\n  \
         publishedVersionMetadata: {{releaseNote: First}}\n  images: {{'': {{properties: {{image: {{type: FULL}}}}}}}}\n  {own}\n\
         properties:\n{}{}{}{properties}",
        typed("name", "NAME"),
        typed("namespace", "NAMESPACE"),
        typed("password", "GENERATED_PASSWORD"),
    );
    scene.write("app/schema.yaml", &schema).write("app/manifest/all.yaml.template", &manifests.join("\n---\n"));
}

#[test]
fn substituted_values_stay_text_and_facts_come_from_the_cluster() {
    let scene = Scene::new();
    let properties = "  note: {type: string}\n  count: {type: integer, default: 2, maximum: 3}\n  \
                      mesh: {type: boolean, x-google-marketplace: {type: ISTIO_ENABLED}}\n  \
                      ingress: {type: boolean, default: true, x-google-marketplace: {type: INGRESS_AVAILABLE}}";
    let data = "note: $note, quoted: \"${note}!\", facts: '$mesh $ingress', shell: $HOME/$name-x, image: $image";
    write_app(
        &scene,
        "",
        properties,
        &[&config_map("$name-settings", data), &workload("Deployment", "web", "replicas: $count", "", "")],
    );
    scene
        .write("values.yaml", "note: \"a: \\\"b\\\" # $name\\n---\"")
        .kubectl("label namespace $NS istio-injection=enabled")
        .ok();
    scene.berth("deploy app --yes --values values.yaml").exits(2).says("pass --image-repo");
    scene.berth("deploy app --yes --set count=4").exits(2).says("`count` must be at most 3");
    scene.berth("deploy app --yes --values values.yaml --image-repo r.test:5000/a").ok();
    let note = "a: \"b\" # $name\n---";
    let expected = json!({"note": note, "quoted": format!("{note}!"), "facts": "True False", "shell": "$HOME/app-x", "image": "r.test:5000/a:1.0.0"});
    assert_eq!(scene.get("configmap/app-settings")["data"], expected);
    assert_eq!(scene.get("deployment/web")["metadata"]["labels"]["app.kubernetes.io/name"], "app");
}

#[test]
fn cluster_constraints_are_checked_before_any_write() {
    let scene = Scene::new();
    let plan = |constraints: &str| {
        write_app(&scene, &format!("clusterConstraints: {{{constraints}}}"), "", &[&config_map("a", "")]);
        scene.berth("plan app --image-repo r.test/a")
    };
    plan("k8sVersion: '>= 1.30 <2', istio: {type: UNSUPPORTED}, resources: [{replicas: 3, requests: {cpu: 1}}]").ok();
    plan("k8sVersion: '>=1.99', istio: {type: REQUIRED}, resources: [{requests: {gpu: {nvidia.com/gpu: {limits: 1}}}}, {replicas: 9, requests: {memory: 1Ti}}]")
        .exits(3)
        .says_in_order(&["needs Kubernetes >=1.99", "app/schema.yaml:7:", "needs Istio", "1 of nvidia.com/gpu", "1Ti of memory: 9, and the cluster has 4"]);
    plan("gcp: {nodes: {requiredOauthScopes: ['https://www.googleapis.com/auth/x']}}")
        .ok()
        .says("unverified: the nodes' OAuth scopes");
    scene.kubectl("label namespace $NS istio-injection=enabled").ok();
    plan("istio: {type: UNSUPPORTED}").exits(3).says("does not run with Istio");
}

fn provision(scene: &Scene<'_>, values: &str, flags: &str) -> Outcome {
    let arguments = format!(
        "provision --schema_file app/schema.yaml --values_mode stdin --deployer_service_account_name deployer {flags}"
    );
    Running::start(&mut scene.command(BERTH, &arguments)).send(&values.replace("$NS", &scene.namespace)).finish()
}

#[test]
fn provision_has_none_of_the_originals_faults() {
    let scene = Scene::offline();
    let account = |name: &str, role: &str| {
        format!(
            "  {name}: {{type: string, x-google-marketplace: {{type: SERVICE_ACCOUNT, serviceAccount: {{description: d, roles: [{role}]}}}}}}\n"
        )
    };
    let others = "  disk: {type: string, x-google-marketplace: {type: STORAGE_CLASS, storageClass: {type: SSD}}}\n  \
                  report: {type: string, x-google-marketplace: {type: REPORTING_SECRET}}\n  ratio: {type: number}\n";
    let with = |properties: &str, values: &str| {
        write_app(&scene, "", properties, &[]);
        provision(
            &scene,
            &format!("namespace: n1\n{values}"),
            "--deployer_image localhost:5000/a/deployer:1 --storage_class_provisioner disk.csi.test",
        )
    };
    let admin = account("ab", "{type: ClusterRole, rulesType: PREDEFINED, rulesFromRoleName: cluster-admin}");
    with(&format!("{others}{admin}"), "name: a\nratio: 1")
        .ok()
        .says("__image_repo_prefix__: localhost:5000/a")
        .says("provisioner: disk.csi.test")
        .says("warning: this grants cluster-admin in the whole cluster");
    with(&format!("{admin}{}", account("a_b", "")), "name: a").exits(2).says("ServiceAccount n1/a-ab is defined twice");
    with(&account("ab", "{type: Rol, rulesType: PREDEFINED, rulesFromRoleName: view}"), "name: a")
        .exits(2)
        .says("did you mean `Role`?");
    with(others, &format!("name: {}", "a".repeat(55))).exits(2).says("54 characters at most");
    scene.write("role.yaml", &config_map("a", ""));
    with(others, "name: a\nreport: file://role.yaml").exits(2).says("must lead to a Secret");
}

/// This build with its libraries, and the app in `/data`, as `packaging/deployer.Dockerfile` lays them out.
fn push_deployer(scene: &Scene<'_>, reference: &str) {
    let libraries = scene.run("ldd", BERTH).ok().stdout;
    std::fs::create_dir_all(scene.path("root/bin")).unwrap();
    let libraries = libraries.split_whitespace().filter(|word| Path::new(word).is_absolute());
    Outcome::of(scene.command("cp", "--parents --dereference --target-directory root").args(libraries)).ok();
    scene.run("strip", &format!("{BERTH} -o root/bin/berth")).ok();
    scene.run("cp", "-r app root/data").ok();
    scene.cluster.push_image(
        &scene.path("root"),
        reference,
        r#"{"Env":["PATH=/bin"],"Entrypoint":["berth","deployer"]}"#,
    );
}

#[test]
fn the_provisioned_job_installs_the_app_and_removes_its_own_rights() {
    let Some(scene) = Scene::with_kubelet() else { return };
    let storage = format!(
        "version: 0.1\nhttp: {{addr: '127.0.0.1:5005'}}\nstorage: {{filesystem: {{rootdirectory: {}}}}}",
        scene.path("registry").display()
    );
    let _registry =
        Running::start(&mut scene.write("registry.yaml", &storage).command("docker-registry", "serve registry.yaml"))
            .until("listening on");
    let role = "{type: ClusterRole, rulesType: CUSTOM, rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [get, patch, delete]}]}";
    let application =
        object("app.k8s.io/v1beta1", "Application", "$name", "spec: {componentKinds: [{kind: Deployment}]}");
    let password = object("v1", "Secret", "db", "data: {password: $password}");
    let server = web("", "readinessProbe: {exec: {command: ['true']}, periodSeconds: 1}");
    write_app(
        &scene,
        &format!("deployerServiceAccount: {{description: d, roles: [{role}]}}"),
        "",
        &[&application, &password, &server],
    );
    push_deployer(&scene, "localhost:5005/app/deployer:1.0");
    install_applications(&scene);
    scene.kubectl_apply(&[&object("app.k8s.io/v1beta1", "Application", "shop", "spec: {assemblyPhase: Pending}")]);

    let install = || {
        let objects =
            provision(&scene, "name: shop\nnamespace: $NS", "--deployer_image localhost:5005/app/deployer:1.0")
                .ok()
                .stdout;
        scene.kubectl("delete job shop-deployer --ignore-not-found").ok();
        scene.kubectl_apply(&[&objects]);
        eventually("the Job has ended", || {
            ["succeeded", "failed"].iter().any(|key| scene.get("job/shop-deployer")["status"][key] == 1)
        });
        let log = scene.kubectl("logs job/shop-deployer").ok();
        assert_eq!(scene.get("job/shop-deployer")["status"]["succeeded"], 1, "{}", log.all());
        eventually("its rights are gone", || {
            scene.names("serviceaccounts,rolebindings").is_empty()
                && !scene.names("clusterroles,clusterrolebindings").concat().contains("$NS:shop")
        });
        (log, scene.get("secret/db")["data"]["password"].text().to_owned())
    };
    let (log, password) = install();
    log.says("ready     Deployment $NS/web")
        .omits(&String::from_utf8(BASE64_STANDARD.decode(&password).unwrap()).unwrap());
    assert_eq!(scene.get("application/shop")["spec"]["assemblyPhase"], "Success");
    assert_eq!(scene.get("deployment/web")["metadata"]["ownerReferences"][0]["uid"], scene.uid("application/shop"));
    let (log, again) = install();
    log.says("stays as the release has it");
    assert_eq!(again, password);
}

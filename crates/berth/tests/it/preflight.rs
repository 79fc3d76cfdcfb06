//! What is refused before any write, and what must not be.

use crate::support::manifests::*;
use crate::support::{BERTH, Cluster, Outcome, Scene, eventually, shared};

#[test]
fn every_recorded_case_gets_its_verdict() {
    let Some(cases) = shared("preflight-cases") else { return };
    let (cluster, mut judged) = (Cluster::sandbox(), 0);
    for case in cases.read_dir().unwrap().flatten() {
        let mut scene = Scene::without_namespace(&cluster);
        scene.namespace = case.file_name().into_string().unwrap();
        let read = |name: &str| std::fs::read_to_string(case.path().join(name)).ok();
        if let Some(objects) = read("cluster.yaml") {
            scene.given(&[&objects]);
        }
        if let Some(before) = read("before.yaml") {
            scene.app(&[&before]).deploy("").ok();
        }
        scene.app(&[&read("app.yaml").unwrap()]);
        match read("verdict").unwrap().trim().strip_prefix("refused: ") {
            None => drop(scene.plan("").ok()),
            Some(words) => {
                // A server takes a second to load a policy.
                eventually(&format!("{} is refused", scene.namespace), || scene.plan("").code == Some(3));
                scene.refused("").says(words).says("--> app.yaml:");
            }
        }
        judged += 1;
    }
    assert!(judged >= 22);
}

fn labelled_namespace(level: &str) -> String {
    with_metadata(&namespace("$NS"), &format!("labels: {{pod-security.kubernetes.io/enforce: {level}}}"))
}

fn account(name: &str) -> String {
    object("v1", "ServiceAccount", name, "")
}

#[test]
fn every_fault_of_every_workload_is_reported_in_one_run() {
    let scene = Scene::new();
    scene.given(&[&labelled_namespace("baseline"), &limit_range("type: Container, max: {cpu: 1}")]);
    let cron_job = object(
        "batch/v1",
        "CronJob",
        "nightly",
        "spec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: {restartPolicy: Never, runtimeClassName: gvisor, \
         containers: [{name: main, image: a}]}}}}}",
    );
    scene.app(&[
        &web("serviceAccountName: runer, hostPID: true", "resources: {limits: {cpu: 2}}"),
        &account("runner"),
        &workload("DaemonSet", "agent", "", "hostNetwork: true", ""),
        &cron_job,
        &stateful_set(&"s".repeat(53), "1Gi"),
    ]);
    scene
        .refused("")
        .says_in_order(&[
            "Deployment $NS/web breaks LimitRange \"bounds\": maximum cpu usage per Container is 1, but limit is 2",
            "app.yaml:10:",
        ])
        .says_in_order(&["needs ServiceAccount \"runer\", which does not exist", "did you mean `runner`?"])
        .says_in_order(&[
            "web violates PodSecurity \"baseline:latest\": host namespaces",
            "must not set hostPID to true",
        ])
        .says("DaemonSet $NS/agent violates PodSecurity")
        .says("CronJob $NS/nightly needs RuntimeClass \"gvisor\"")
        .says("would have its pods refused: metadata.labels");
}

#[test]
fn the_deploys_own_namespace_limits_and_classes_count() {
    let scene = Scene::new();
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "$NS", "value: 5");
    let large =
        web("priorityClassName: $NS, serviceAccountName: runner, hostPID: true", "resources: {limits: {cpu: 2}}");
    let bounds = |max: u32| limit_range(&format!("type: Container, max: {{cpu: {max}}}"));
    scene.app(&[&labelled_namespace("baseline"), &bounds(1)]).deploy("--adopt").ok();

    scene.app(&[&labelled_namespace("privileged"), &bounds(1), &class, &account("runner"), &large]);
    scene.refused("").says("maximum cpu usage").omits("error: Deployment $NS/web violates");
    scene.app(&[&labelled_namespace("privileged"), &bounds(2), &class, &account("runner"), &large]).deploy("").ok();
    let changed = large.replace("cpu: 2", "cpu: 1");
    scene.app(&[&labelled_namespace("restricted"), &bounds(2), &class, &account("runner"), &changed]);
    scene.refused("").says("violates PodSecurity \"restricted:latest\"");
}

#[test]
fn a_workload_that_starts_no_pods_is_only_warned_of() {
    let scene = Scene::new();
    scene.settle().app(&[&deployment("web", 2)]).deploy("").ok();
    scene.given(&[&labelled_namespace("restricted")]);
    let idle = workload("Deployment", "idle", "replicas: 0", "serviceAccountName: absent", "");
    scene
        .app(&[&deployment("web", 1), &idle])
        .deploy("")
        .ok()
        .says_in_order(&["warning: Deployment $NS/idle needs", "starts no pods now"]);
    scene.app(&[&deployment("web", 3)]).refused("").says("violates PodSecurity");
}

#[test]
fn two_limit_ranges_that_disagree_get_a_warning() {
    let scene = Scene::new();
    let range = |cpu: &str| {
        limit_range(&format!("type: Container, default: {{cpu: {cpu}}}")).replace("bounds", &format!("cpu{cpu}"))
    };
    scene
        .given(&[&range("1"), &range("2")])
        .app(&[&web("", "")])
        .plan("")
        .ok()
        .says("from LimitRange \"cpu1\" or \"cpu2\"");
}

const READS_KEY: &str = "env: [{name: P, valueFrom: {secretKeyRef: {name: db, key: password}}}]";

#[test]
fn what_a_pod_reads_must_be_provided() {
    let scene = Scene::new();
    let volumes = "volumes: [{name: a, configMap: {name: files, items: [{key: b, path: b}]}}, \
                   {name: b, configMap: {name: extra, optional: true}}, {name: c, configMap: {name: kube-root-ca.crt}}, \
                   {name: d, persistentVolumeClaim: {claimName: disk}}], imagePullSecrets: [{name: pull}]";
    scene.settle().app(&[&config_map("files", "a: x"), &web(volumes, READS_KEY)]);
    scene
        .refused("")
        .says("error: Deployment $NS/web needs the key \"b\", which ConfigMap \"files\" does not have")
        .says("error: Deployment $NS/web needs Secret \"db\", which does not exist")
        .says("error: Deployment $NS/web needs PersistentVolumeClaim \"disk\"")
        .says("warning: Deployment $NS/web needs Secret \"pull\"")
        .omits("\"extra\"")
        .omits("\"kube-root-ca.crt\"");

    let reader = web("serviceAccountName: later", READS_KEY);
    scene
        .app(&[&annotated(&reader, "berth.dev/provided: 'Secret/db, ServiceAccount/later'")])
        .plan("")
        .ok()
        .omits("needs");
    let role = object(
        "rbac.authorization.k8s.io/v1",
        "Role",
        "r",
        "rules: [{apiGroups: [''], resources: [secrets], verbs: [VERB]}]",
    );
    let binding = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}\nsubjects: [{kind: ServiceAccount, name: later}]";
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", "r", binding);
    let with_verb = |verb| scene.app(&[&account("later"), &role.replace("VERB", verb), &binding, &reader]).plan("");
    with_verb("get").exits(3);
    with_verb("create")
        .ok()
        .says_in_order(&["warning: Deployment $NS/web needs Secret", "ServiceAccount \"later\" may create it"]);
    let group = "$NS.example.com";
    scene
        .app(&[&crd(group, ""), &widget(group, "w", ""), &web("", READS_KEY)])
        .plan("")
        .ok()
        .says("Widget $NS/w may create it");
}

#[test]
fn an_unchanged_workload_keeps_what_it_reads() {
    let scene = Scene::new();
    let reader = web("serviceAccountName: runner", READS_KEY);
    scene.app(&[&secret("db", "password: hunter22"), &account("runner"), &reader]).deploy("").ok();
    scene
        .app(&[&secret("db", "passwort: hunter22"), &account("runner"), &reader])
        .refused("")
        .says("did you mean `passwort`?");
    scene
        .app(&[&reader])
        .refused("")
        .says("Secret \"db\", which this deploy deletes")
        .says("ServiceAccount \"runner\", which this");

    // A key that somebody else has added stays through an update.
    scene.kubectl(r#"patch secret db -p {"stringData":{"added":"x"}}"#).ok();
    let reader = reader.replace("key: password", "key: added");
    for data in ["password: hunter22", "other: x"] {
        scene.app(&[&secret("db", data), &account("runner"), &reader]).plan("").ok();
    }
}

#[test]
fn instances_of_a_new_kind_get_the_verdict_that_the_server_will_give() {
    let (scene, group) = (Scene::new(), "$NS.example.com");
    let properties = "size: {type: integer, minimum: 1, maximum: 10, default: 5}, ratio: {type: number, multipleOf: 0.5}, \
        mode: {type: string, enum: [a, b]}, id: {type: string, pattern: '^[a-z]+$', maxLength: 3}, \
        at: {type: string, format: date-time}, port: {x-kubernetes-int-or-string: true}, note: {type: string, nullable: true}, \
        free: {type: object, x-kubernetes-preserve-unknown-fields: true}, tags: {type: object, additionalProperties: {type: string}}, \
        ports: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], maxItems: 2, \
          items: {type: object, required: [name], properties: {name: {type: string}}}}, \
        either: {type: object, properties: {a: {type: string}, b: {type: string}}, oneOf: [{required: [a]}, {required: [b]}]}, \
        span: {type: object, properties: {min-wait: {type: string, format: duration}, max: {type: string, format: duration, default: 1m}}, \
          x-kubernetes-validations: [{rule: 'self.min__dash__wait <= self.max', message: the wait is too long}]}";
    let specs = [
        ("", ""),
        (
            "size: 10, ratio: 1.5, mode: a, id: abc, at: '2020-01-02T03:04:05Z', port: http, note: null, free: {a: [1]}",
            "",
        ),
        ("size: null, tags: {a: b}, ports: [{name: a}, {name: b}], either: {a: x}, span: {min-wait: 9s}", ""),
        ("size: 11", "spec.size: must be at most 10"),
        ("size: '3'", "spec.size: must be an integer, not a string"),
        ("sise: 3", "did you mean `size`?"),
        ("ratio: 0.7", "multiple of 0.5"),
        ("mode: c", "must be one of \"a\", \"b\""),
        ("id: ABC", "must match"),
        ("id: abcd", "at most 3 characters"),
        ("at: noon", "format date-time"),
        ("port: true", "an integer or a string"),
        ("tags: {a: 1}", "spec.tags.a: must be a string"),
        ("ports: [{name: a}, {name: a}]", "spec.ports[1]: repeats"),
        ("ports: [{}]", "spec.ports[0].name: is required"),
        ("either: {a: x, b: x}", "exactly one"),
        ("span: {min-wait: 100s}", "spec.span: the wait is too long"),
    ];
    let definition = crd(group, properties);
    for (spec, fault) in specs {
        scene
            .app(&[&definition, &widget(group, "w", spec)])
            .plan("")
            .exits(if fault.is_empty() { 0 } else { 3 })
            .says(fault);
    }
    scene.app(&[&definition, &widget(group, "Big", "")]).refused("").says("metadata.name");
    scene.app(&[&definition]).deploy("").ok();
    for (spec, fault) in specs {
        let on_server =
            scene.write("one.yaml", &widget(group, "w", spec)).kubectl("create -f one.yaml --dry-run=server");
        on_server.exits(i32::from(!fault.is_empty()));
    }
    // The server would still take this, by the old schema.
    scene
        .app(&[&definition.replace("maximum: 10", "maximum: 6"), &widget(group, "w", "size: 7")])
        .refused("")
        .says("at most 6");
}

fn until_refused(scene: &Scene<'_>) -> Outcome {
    eventually("the policy is in force", || scene.plan("").code == Some(3));
    scene.refused("")
}

#[test]
fn a_policy_of_the_deploy_judges_it_and_is_in_force_before_the_rest() {
    let scene = Scene::new();
    let policy = admission_policy(
        "apps/deployments",
        "paramKind: {apiVersion: v1, kind: ConfigMap}, variables: [{name: most, expression: 'int(params.data.most)'}], \
         matchConditions: [{name: writes, expression: 'object != null'}], \
         validations: [{expression: 'object.spec.replicas <= variables.most', messageExpression: \"'at most ' + params.data.most\"}]",
        "paramRef: {name: limits, parameterNotFoundAction: Allow}",
    );
    let most = |most: u32| config_map("limits", &format!("most: '{most}'"));
    scene.settle().app(&[&policy, &most(1), &deployment("web", 2)]);
    scene.refused("").says("is denied by ValidatingAdmissionPolicy \"$NS\": at most 1");
    scene.app(&[&policy, &most(1), &deployment("web", 1)]).deploy("").ok();
    scene.app(&[&policy, &most(1), &deployment("web", 2)]);
    until_refused(&scene).says("denied request: at most 1");
    scene.app(&[&policy, &most(2), &deployment("web", 2)]).deploy("").ok();
}

#[test]
fn a_policy_on_pods_sees_them_as_their_controller_will_send_them() {
    let scene = Scene::new();
    let validations = "validations: [{expression: \"request.userInfo.username != '$NS'\", message: no bare pods}, \
        {expression: \"object.spec.serviceAccountName != 'default'\", message: name an account}, \
        {expression: 'has(object.metadata.ownerReferences)'}]";
    scene.given(&[&admission_policy("/pods", validations, "")]).app(&[&pod("bare", IMAGE)]);
    until_refused(&scene).says("no bare pods");
    scene.app(&[&web("", "")]).refused("").says("name an account").omits("no bare pods");
    scene.app(&[&account("runner"), &web("serviceAccountName: runner", "")]).deploy("").ok();
}

#[test]
fn an_expression_that_only_the_server_can_evaluate_is_unverified() {
    let scene = Scene::without_namespace(Cluster::shared());
    let check = "validations: [{expression: \"authorizer.path('/healthz').check('get').allowed()\"}]";
    scene.app(&[&namespace("$NS"), &admission_policy("/pods", check, ""), &web("", "")]);
    scene.plan("").ok().says("unverified, 1 object: ValidatingAdmissionPolicy: policy \"$NS\": it uses `");

    let check = "validations: [{expression: \"object.metadata.managedFields.all(m, 'f:spec' in m.fieldsV1)\"}]";
    scene.app(&[&namespace("$NS"), &admission_policy("apps/deployments", check, ""), &web("", "")]);
    scene.plan("").ok().says("policy \"$NS\": it reads who owns each field");
}

/// Runs as a user with these rules in the test's namespace.
fn as_user(scene: &Scene<'_>, rules: &[(&str, &str)], arguments: &str) -> Outcome {
    let rule = |(resources, verbs): &(&str, &str)| {
        format!("{{apiGroups: ['*'], resources: [{resources}], verbs: [get, list, watch, {verbs}]}}")
    };
    let rules = rules.iter().map(rule).collect::<Vec<_>>().join(", ");
    let binding =
        "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}\nsubjects: [{kind: User, name: $NS}]";
    let rbac = "rbac.authorization.k8s.io/v1";
    scene
        .given(&[&object(rbac, "Role", "r", &format!("rules: [{rules}]")), &object(rbac, "RoleBinding", "r", binding)]);
    scene.run(BERTH, &format!("{arguments} --yes -n $NS --as $NS"))
}

#[test]
fn a_missing_permission_is_refused_and_what_cannot_be_read_is_unverified() {
    let scene = Scene::new();
    let (record, writes) =
        (("secrets, leases", "create, update, delete"), ("configmaps, deployments", "create, patch"));
    scene.given(&[&quota("pods: 5")]).app(&[&config_map("old", ""), &web("", "")]);
    let refused = |rules: &[_], arguments| {
        let mut outcome = None;
        assert_eq!(scene.writes(|| outcome = Some(as_user(&scene, rules, arguments).exits(3))), [""; 0]);
        outcome.unwrap()
    };
    refused(&[("secrets, leases", "create"), writes], "deploy app.yaml")
        .says("you may not update or delete secrets in the namespace $NS");
    as_user(&scene, &[record, writes], "deploy app.yaml")
        .ok()
        .says("unverified, 2 objects: ResourceQuota: you may not list resourcequotas in the namespace $NS")
        .says("their pods were not tried on the server: you may not create pods");
    scene.app(&[&web("", "")]);
    refused(&[record, writes], "deploy app.yaml").says("refuses to delete ConfigMap $NS/old");
    refused(&[record, writes], "delete")
        .says("you may not delete ConfigMap $NS/old")
        .says("you may not delete Deployment $NS/web");
}

#[test]
fn the_servers_warnings_are_shown_once() {
    let scene = Scene::new();
    scene.given(&[&labelled_namespace("baseline").replace("/enforce", "/warn")]);
    let deployed = scene.app(&[&web("hostPID: true", "")]).deploy("").ok();
    assert_eq!(deployed.all().matches("would violate PodSecurity").count(), 1, "{}", deployed.all());
}

#[test]
fn unchanged_workloads_cost_no_request() {
    let scene = Scene::new();
    let mut app: Vec<_> =
        (0..5).map(|number| workload("Deployment", &format!("w{number}"), "replicas: 1", "", READS_KEY)).collect();
    app.push(secret("db", "password: first"));
    scene.settle().app(&app.iter().map(String::as_str).collect::<Vec<_>>()).deploy("--no-wait").ok();
    scene.write("app.yaml", &scene.read("app.yaml").replace("first", "second"));
    let requests = scene.requests(|| drop(scene.plan("").ok()));
    assert!(
        !requests.iter().any(|request| request.contains("pods") || request.contains("deployments/")),
        "{requests:?}"
    );
}

#[test]
fn the_projects_policy_holds_for_every_workload() {
    let scene = Scene::new();
    let project = |registry: &str| {
        format!(
            "sources: [{{manifests: [app.yaml]}}]\npolicy:\n  LimitRanger:\n  RegistryEnforcer: {{registries: [{registry}]}}"
        )
    };
    scene.settle().app(&[&web("", "")]).write("berth.yaml", &project("example.test")).berth("deploy --yes").ok();
    scene.write("berth.yaml", &project("other.test")).berth("plan").exits(3).says("not in an approved registry");
    scene.berth("plan --no-preflight").ok();
    scene
        .write("strict.yaml", "PodSecurity: {level: restricted}")
        .refused("--policy strict.yaml")
        .says("the policy sets this level");
}

#[test]
fn a_policy_sees_what_controllers_make_as_they_make_it() {
    let scene = Scene::new();
    let rule = |resource, expression: &str| {
        admission_policy(resource, &format!("validations: [{{expression: \"{expression}\"}}]"), "")
    };
    let daemons = workload("DaemonSet", "web", "", "", "");
    let holds =
        "object.metadata.name.startsWith('web-') && has(object.spec.affinity) && object.spec.tolerations.size() >= 6";
    scene.settle().app(&[&rule("/pods", holds), &daemons]).plan("").ok();
    scene
        .app(&[&rule("/pods", "object.metadata.name.startsWith('db-')"), &web("", "")])
        .refused("")
        .says("is denied by");
    scene.app(&[&rule("apps/replicasets", "'team' in object.metadata.labels"), &web("", "")]);
    scene.refused("").says("about the ReplicaSet that its controller makes");

    scene.kubectl_apply(&[&rule("/secrets", "'team' in object.metadata.labels")]);
    scene.app(&[&config_map("a", "")]);
    crate::support::eventually("the policy is in force", || scene.plan("").code == Some(3));
    scene.refused("").says("the release cannot be recorded");
}

#[test]
fn two_services_cannot_have_one_node_port() {
    let on_port = |name| object("v1", "Service", name, "spec: {type: NodePort, ports: [{port: 80, nodePort: 30042}]}");
    Scene::new().app(&[&on_port("a"), &on_port("b")]).refused("").says("node port 30042, and so does Service $NS/a");
}

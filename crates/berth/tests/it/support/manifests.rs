//! Small manifests. `extra` is YAML that goes inside a flow mapping.

pub(crate) const IMAGE: &str = "example.test/busybox:1";

pub(crate) fn config_map(name: &str, data: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\ndata: {{{data}}}")
}

pub(crate) fn secret(name: &str, data: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\nstringData: {{{data}}}")
}

pub(crate) fn namespace(name: &str) -> String {
    format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {name}")
}

pub(crate) fn service(name: &str, extra: &str) -> String {
    format!("apiVersion: v1\nkind: Service\nmetadata:\n  name: {name}\nspec: {{ports: [{{port: 80}}], {extra}}}")
}

pub(crate) fn claim(name: &str, extra: &str) -> String {
    format!(
        "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: {name}\n\
         spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}, {extra}}}"
    )
}

/// `spec` is block YAML for the workload's own spec, at the depth of two spaces.
pub(crate) fn workload(kind: &str, name: &str, spec: &str, pod_extra: &str, container_extra: &str) -> String {
    let (api, selector, restart) = match kind {
        "Job" => ("batch/v1", String::new(), "Never"),
        _ => ("apps/v1", format!("selector: {{matchLabels: {{app: {name}}}}}"), "Always"),
    };
    format!(
        "apiVersion: {api}\nkind: {kind}\nmetadata:\n  name: {name}\nspec:\n  {spec}\n  {selector}\n  template:\n    \
         metadata: {{labels: {{app: {name}}}}}\n    spec: {{restartPolicy: {restart}, terminationGracePeriodSeconds: 0, \
         containers: [{{name: main, image: \"{IMAGE}\", {container_extra}}}], {pod_extra}}}"
    )
}

pub(crate) fn deployment(name: &str, replicas: u32) -> String {
    workload("Deployment", name, &format!("replicas: {replicas}"), "", "")
}

/// A namespaced kind `Widget` in `group`, whose `spec` has these properties.
pub(crate) fn crd(group: &str, properties: &str) -> String {
    format!(
        "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata:\n  name: widgets.{group}\nspec:\n  \
         group: {group}\n  scope: Namespaced\n  names: {{kind: Widget, plural: widgets}}\n  versions:\n  - name: v1\n    \
         served: true\n    storage: true\n    subresources: {{status: {{}}}}\n    schema:\n      openAPIV3Schema:\n        \
         type: object\n        properties:\n          spec: {{type: object, properties: {{{properties}}}}}\n          \
         status: {{type: object, x-kubernetes-preserve-unknown-fields: true}}"
    )
}

pub(crate) fn widget(group: &str, name: &str, spec: &str) -> String {
    format!("apiVersion: {group}/v1\nkind: Widget\nmetadata:\n  name: {name}\nspec: {{{spec}}}")
}

/// Adds a line to the manifest's `metadata`.
pub(crate) fn with_metadata(manifest: &str, line: &str) -> String {
    manifest.replacen("metadata:\n", &format!("metadata:\n  {line}\n"), 1)
}

pub(crate) fn annotated(manifest: &str, annotation: &str) -> String {
    with_metadata(manifest, &format!("annotations: {{{annotation}}}"))
}

/// Intercepts writes of a core `resource` in the test's namespace.
pub(crate) fn webhook(resource: &str, client_config: &str, failure_policy: &str) -> String {
    format!(
        "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\nmetadata:\n  name: $NS-{resource}\n\
         webhooks:\n- name: $NS.example.com\n  admissionReviewVersions: [v1]\n  sideEffects: None\n  \
         failurePolicy: {failure_policy}\n  clientConfig: {{{client_config}}}\n  \
         namespaceSelector: {{matchLabels: {{kubernetes.io/metadata.name: $NS}}}}\n  \
         rules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [{resource}]}}]"
    )
}

pub(crate) fn pod(name: &str, image: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Pod\nmetadata:\n  name: {name}\nspec: {{containers: [{{name: main, image: \"{image}\"}}]}}"
    )
}

/// Each object's name.
pub(crate) fn names(objects: &[serde_json::Value]) -> Vec<&str> {
    objects.iter().map(|object| object["metadata"]["name"].as_str().unwrap()).collect()
}

/// Each Pod's image.
pub(crate) fn images(objects: &[serde_json::Value]) -> Vec<&str> {
    objects.iter().filter_map(|object| object["spec"]["containers"][0]["image"].as_str()).collect()
}

/// Its claims are named `data-NAME-0` and so on.
pub(crate) fn stateful_set(name: &str, storage: &str) -> String {
    let claim = format!("{{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: {storage}}}}}}}");
    workload(
        "StatefulSet",
        name,
        &format!("volumeClaimTemplates: [{{metadata: {{name: data}}, spec: {claim}}}]"),
        "",
        "",
    )
}

pub(crate) const AUTOSCALER: &str = "apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\nmetadata:\n  name: web\n\
    spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";

/// `fields` is YAML for the top level, after `metadata`.
pub(crate) fn object(api_version: &str, kind: &str, name: &str, fields: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{fields}")
}

/// A ResourceQuota named `budget`.
pub(crate) fn quota(hard: &str) -> String {
    object("v1", "ResourceQuota", "budget", &format!("spec: {{hard: {{{hard}}}}}"))
}

/// A LimitRange named `bounds`.
pub(crate) fn limit_range(item: &str) -> String {
    object("v1", "LimitRange", "bounds", &format!("spec: {{limits: [{{{item}}}]}}"))
}

/// A ValidatingAdmissionPolicy on `GROUP/RESOURCE` in the test's namespace, with its binding.
pub(crate) fn admission_policy(resource: &str, spec: &str, binding: &str) -> String {
    let (api, (group, resource)) = ("admissionregistration.k8s.io/v1", resource.split_once('/').unwrap());
    let rule = format!("{{apiGroups: ['{group}'], apiVersions: ['*'], operations: ['*'], resources: [{resource}]}}");
    let policy = format!("spec: {{matchConstraints: {{resourceRules: [{rule}]}}, {spec}}}");
    let scope = "matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}}";
    let binding = format!("spec: {{policyName: $NS, validationActions: [Deny], {scope}, {binding}}}");
    let kind = "ValidatingAdmissionPolicy";
    [object(api, kind, "$NS", &policy), object(api, &format!("{kind}Binding"), "$NS", &binding)].join("\n---\n")
}

/// A Deployment `web` of one pod.
pub(crate) fn web(pod_extra: &str, container_extra: &str) -> String {
    workload("Deployment", "web", "replicas: 1", pod_extra, container_extra)
}

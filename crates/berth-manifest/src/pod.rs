//! Pod templates, and what their pods need.

use serde_json::Value;

use crate::{FieldPath, GroupKind, Object, ObjectId, ValueExt, kinds};

/// The keys that lead to the pod template of a built-in workload. A Pod is its own template.
pub fn template_keys(group_kind: GroupKind<'_>) -> Option<&'static [&'static str]> {
    match group_kind {
        kinds::POD => Some(&[]),
        kinds::CRON_JOB => Some(&["spec", "jobTemplate", "spec", "template"]),
        kinds::DAEMON_SET
        | kinds::DEPLOYMENT
        | kinds::JOB
        | kinds::REPLICA_SET
        | kinds::REPLICATION_CONTROLLER
        | kinds::STATEFUL_SET => Some(&["spec", "template"]),
        _ => None,
    }
}

/// The `spec` of a workload's pods.
pub struct PodSpec<'a> {
    path: FieldPath,
    spec: &'a Value,
    namespace: &'a str,
}

/// An object that pods name.
pub struct Reference<'a> {
    pub id: ObjectId,
    /// Of the name, in the workload.
    pub path: FieldPath,
    /// The keys of a ConfigMap or Secret that are read, each with its path.
    pub keys: Vec<(FieldPath, &'a str)>,
    /// Whether the pods start without it.
    pub is_optional: bool,
}

/// Of a pod's `spec`, in the order in which they start.
pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

impl<'a> PodSpec<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let (id, body) = (object.id(), object.body());
        let path = FieldPath::of(template_keys(id.group_kind())?).key("spec");
        Some(Self { spec: path.get(body), path, namespace: &id.namespace })
    }

    /// Of a pod that need not have a name yet.
    pub fn of_pod(pod: &'a Value) -> Self {
        Self { spec: &pod["spec"], path: FieldPath::of(&["spec"]), namespace: pod["metadata"]["namespace"].text() }
    }

    /// Containers of every sort, each with its path in the workload.
    pub fn containers(&self) -> impl Iterator<Item = (FieldPath, &'a Value)> + use<'a> {
        let (spec, path) = (self.spec, self.path.clone());
        CONTAINER_LISTS.into_iter().flat_map(move |list| located(spec, &path, list))
    }

    pub fn volumes(&self) -> impl Iterator<Item = (FieldPath, &'a Value)> + use<'a> {
        located(self.spec, &self.path, "volumes")
    }

    pub fn service_account(&self) -> ObjectId {
        let names = ["serviceAccountName", "serviceAccount"].map(|key| self.spec[key].text());
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("default");
        ObjectId::new(kinds::SERVICE_ACCOUNT, self.namespace, name)
    }

    pub fn references(&self) -> Vec<Reference<'a>> {
        let (id, path) = (self.service_account(), self.path.key("serviceAccountName"));
        let mut found = vec![Reference { id, path, keys: Vec::new(), is_optional: false }];
        let mut add = |group_kind: GroupKind<'_>, (path, parent): (&FieldPath, &'a Value), keys: &[&str]| {
            let Some((name_key, way)) = keys.split_last() else { return };
            let source = way.iter().fold(parent, |value, key| &value[key]);
            let Some(name) = source[name_key].as_str().filter(|name| !name.is_empty()) else { return };
            let namespace = if kinds::is_cluster_scoped(group_kind) { "" } else { self.namespace };
            let path = path.join(&FieldPath::of(way));
            let readers = located(source, &path, "items").chain([(path.clone(), source)]);
            found.push(Reference {
                id: ObjectId::new(group_kind, namespace, name),
                keys: readers.filter_map(|(path, reader)| Some((path.key("key"), reader["key"].as_str()?))).collect(),
                is_optional: source["optional"] == true,
                path: path.key(name_key),
            });
        };
        add(kinds::PRIORITY_CLASS, (&self.path, self.spec), &["priorityClassName"]);
        add(kinds::RUNTIME_CLASS, (&self.path, self.spec), &["runtimeClassName"]);
        for (path, secret) in located(self.spec, &self.path, "imagePullSecrets") {
            add(kinds::SECRET, (&path, secret), &["name"]);
        }
        for (path, volume) in self.volumes() {
            let at = (&path, volume);
            add(kinds::CONFIG_MAP, at, &["configMap", "name"]);
            add(kinds::SECRET, at, &["secret", "secretName"]);
            add(kinds::SECRET, at, &["csi", "nodePublishSecretRef", "name"]);
            add(kinds::CLAIM, at, &["persistentVolumeClaim", "claimName"]);
            add(kinds::STORAGE_CLASS, at, &["ephemeral", "volumeClaimTemplate", "spec", "storageClassName"]);
            for (path, source) in located(&volume["projected"], &path.key("projected"), "sources") {
                add(kinds::CONFIG_MAP, (&path, source), &["configMap", "name"]);
                add(kinds::SECRET, (&path, source), &["secret", "name"]);
            }
        }
        for (path, container) in self.containers() {
            for (path, variable) in located(container, &path, "env") {
                add(kinds::CONFIG_MAP, (&path, variable), &["valueFrom", "configMapKeyRef", "name"]);
                add(kinds::SECRET, (&path, variable), &["valueFrom", "secretKeyRef", "name"]);
            }
            for (path, source) in located(container, &path, "envFrom") {
                add(kinds::CONFIG_MAP, (&path, source), &["configMapRef", "name"]);
                add(kinds::SECRET, (&path, source), &["secretRef", "name"]);
            }
        }
        found
    }
}

/// The items of the list under `key` of the value at `path`, each with its own path.
pub fn located<'a>(
    parent: &'a Value,
    path: &FieldPath,
    key: &str,
) -> impl Iterator<Item = (FieldPath, &'a Value)> + use<'a> {
    let items = parent[key].items();
    let path = if items.is_empty() { FieldPath::root() } else { path.key(key) };
    items.iter().enumerate().map(move |(index, item)| (path.index(index), item))
}

/// How the names of a StatefulSet's claims start.
pub fn claim_prefixes(set: &Value) -> impl Iterator<Item = String> {
    let templates = set["spec"]["volumeClaimTemplates"].items().iter();
    templates.map(|template| format!("{}-{}-", template["metadata"]["name"].text(), set["metadata"]["name"].text()))
}

/// What a claim's name is before its ordinal, if it ends in one.
pub fn template_of(claim: &str) -> Option<&str> {
    let prefix = claim.trim_end_matches(|c: char| c.is_ascii_digit());
    (prefix != claim && prefix.ends_with('-')).then_some(prefix)
}

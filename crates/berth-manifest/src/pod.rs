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

impl<'a> PodSpec<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        let path = FieldPath::of(template_keys(object.id().group_kind())?).key("spec");
        Some(Self { spec: path.get(object.body()), path, namespace: &object.id().namespace })
    }

    /// Init containers, then the others, each with its path in the workload.
    pub fn containers(&self) -> impl Iterator<Item = (FieldPath, &'a Value)> {
        ["initContainers", "containers"].into_iter().flat_map(move |list| {
            let containers = self.spec[list].items().iter().enumerate();
            containers.map(move |(index, container)| (self.path.key(list).index(index), container))
        })
    }

    pub fn service_account(&self) -> ObjectId {
        let names = ["serviceAccountName", "serviceAccount"].map(|key| self.spec[key].text());
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("default");
        ObjectId::new(kinds::SERVICE_ACCOUNT, self.namespace, name)
    }

    /// Every object that the pods refer to by name.
    pub fn references(&self) -> Vec<ObjectId> {
        let mut found = vec![self.service_account()];
        let mut add = |group_kind: GroupKind<'_>, name: &Value| {
            let namespace = if kinds::is_cluster_scoped(group_kind) { "" } else { self.namespace };
            found.extend(name.as_str().map(|name| ObjectId::new(group_kind, namespace, name)));
        };
        add(kinds::PRIORITY_CLASS, &self.spec["priorityClassName"]);
        add(kinds::RUNTIME_CLASS, &self.spec["runtimeClassName"]);
        for secret in self.spec["imagePullSecrets"].items() {
            add(kinds::SECRET, &secret["name"]);
        }
        for volume in self.spec["volumes"].items() {
            add(kinds::CONFIG_MAP, &volume["configMap"]["name"]);
            add(kinds::SECRET, &volume["secret"]["secretName"]);
            add(kinds::SECRET, &volume["csi"]["nodePublishSecretRef"]["name"]);
            add(kinds::CLAIM, &volume["persistentVolumeClaim"]["claimName"]);
            add(kinds::STORAGE_CLASS, &volume["ephemeral"]["volumeClaimTemplate"]["spec"]["storageClassName"]);
            for source in volume["projected"]["sources"].items() {
                add(kinds::CONFIG_MAP, &source["configMap"]["name"]);
                add(kinds::SECRET, &source["secret"]["name"]);
            }
        }
        for (_, container) in self.containers() {
            for variable in container["env"].items() {
                add(kinds::CONFIG_MAP, &variable["valueFrom"]["configMapKeyRef"]["name"]);
                add(kinds::SECRET, &variable["valueFrom"]["secretKeyRef"]["name"]);
            }
            for source in container["envFrom"].items() {
                add(kinds::CONFIG_MAP, &source["configMapRef"]["name"]);
                add(kinds::SECRET, &source["secretRef"]["name"]);
            }
        }
        found
    }
}

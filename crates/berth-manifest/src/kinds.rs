//! What Berth knows about kinds without asking a cluster.

use crate::{GroupKind, Object, ObjectId, ValueExt};

pub const ADMISSION_BINDING: GroupKind = (ADMISSION, "ValidatingAdmissionPolicyBinding");
pub const ADMISSION_POLICY: GroupKind = (ADMISSION, "ValidatingAdmissionPolicy");
pub const API_SERVICE: GroupKind = ("apiregistration.k8s.io", "APIService");
pub const APPLICATION: GroupKind = ("app.k8s.io", "Application");
pub const AUTOSCALER: GroupKind = ("autoscaling", "HorizontalPodAutoscaler");
/// No kind of the API: how Berth names a Helm release.
pub const CHART: GroupKind = ("helm.sh", "Chart");
pub const CLAIM: GroupKind = ("", "PersistentVolumeClaim");
pub const CLUSTER_ROLE: GroupKind = (RBAC, "ClusterRole");
pub const CLUSTER_ROLE_BINDING: GroupKind = (RBAC, "ClusterRoleBinding");
pub const CONFIG_MAP: GroupKind = ("", "ConfigMap");
pub const CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition");
pub const CRON_JOB: GroupKind = ("batch", "CronJob");
pub const DAEMON_SET: GroupKind = ("apps", "DaemonSet");
pub const DEPLOYMENT: GroupKind = ("apps", "Deployment");
pub const EVENT: GroupKind = ("", "Event");
pub const INGRESS_CLASS: GroupKind = ("networking.k8s.io", "IngressClass");
pub const JOB: GroupKind = ("batch", "Job");
pub const LEASE: GroupKind = ("coordination.k8s.io", "Lease");
pub const LIMIT_RANGE: GroupKind = ("", "LimitRange");
pub const MUTATING_POLICY: GroupKind = (ADMISSION, "MutatingAdmissionPolicy");
pub const MUTATING_WEBHOOKS: GroupKind = (ADMISSION, "MutatingWebhookConfiguration");
pub const NAMESPACE: GroupKind = ("", "Namespace");
pub const NETWORK_POLICY: GroupKind = ("networking.k8s.io", "NetworkPolicy");
pub const NODE: GroupKind = ("", "Node");
pub const POD: GroupKind = ("", "Pod");
pub const PRIORITY_CLASS: GroupKind = ("scheduling.k8s.io", "PriorityClass");
pub const QUOTA: GroupKind = ("", "ResourceQuota");
pub const REPLICA_SET: GroupKind = ("apps", "ReplicaSet");
pub const REPLICATION_CONTROLLER: GroupKind = ("", "ReplicationController");
pub const ROLE: GroupKind = (RBAC, "Role");
pub const ROLE_BINDING: GroupKind = (RBAC, "RoleBinding");
pub const RUNTIME_CLASS: GroupKind = ("node.k8s.io", "RuntimeClass");
pub const SECRET: GroupKind = ("", "Secret");
pub const SERVICE: GroupKind = ("", "Service");
pub const SERVICE_ACCOUNT: GroupKind = ("", "ServiceAccount");
pub const STATEFUL_SET: GroupKind = ("apps", "StatefulSet");
pub const STORAGE_CLASS: GroupKind = ("storage.k8s.io", "StorageClass");
pub const VALIDATING_WEBHOOKS: GroupKind = (ADMISSION, "ValidatingWebhookConfiguration");
pub const VOLUME: GroupKind = ("", "PersistentVolume");

const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Into the group and the version.
pub fn split_api_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// Whether Kubernetes itself serves the group. Some custom groups end in `.k8s.io` too.
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.')
        || matches!(
            group.strip_suffix(".k8s.io"),
            Some(
                "admissionregistration"
                    | "apiextensions"
                    | "apiregistration"
                    | "certificates"
                    | "coordination"
                    | "discovery"
                    | "events"
                    | "flowcontrol.apiserver"
                    | "networking"
                    | "node"
                    | "rbac.authorization"
                    | "resource"
                    | "scheduling"
                    | "storage"
            )
        )
}

/// Whether a built-in kind lives outside namespaces.
pub fn is_cluster_scoped(group_kind: GroupKind<'_>) -> bool {
    match group_kind {
        ("", kind) => matches!(kind, "Namespace" | "Node" | "PersistentVolume"),
        ("storage.k8s.io", kind) => kind != "CSIStorageCapacity",
        ("networking.k8s.io", kind) => matches!(kind, "IngressClass" | "IPAddress" | "ServiceCIDR"),
        ("resource.k8s.io", kind) => matches!(kind, "DeviceClass" | "ResourceSlice"),
        ("certificates.k8s.io", kind) => kind != "PodCertificateRequest",
        (ADMISSION | "flowcontrol.apiserver.k8s.io", _) => true,
        other => {
            matches!(other, API_SERVICE | CLUSTER_ROLE | CLUSTER_ROLE_BINDING | CRD | PRIORITY_CLASS | RUNTIME_CLASS)
        }
    }
}

/// A kind's name in a URL or a rule, as every built-in kind forms it.
pub fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'o', 'u'])) {
        Some(stem) => format!("{stem}ies"),
        None if kind == "endpoints" => kind,
        None if kind.ends_with('s') => kind + "es",
        None => kind + "s",
    }
}

/// Puts into `namespace` each object that has none, unless its kind is known to be cluster-scoped.
pub fn default_namespace(objects: &mut [Object], namespace: &str) {
    let cluster_scoped = objects.iter().filter_map(Definition::of).filter(|crd| !crd.is_namespaced());
    let cluster_scoped: Vec<_> = cluster_scoped.map(|crd| ObjectId::new(crd.group_kind(), "", "")).collect();
    for object in objects.iter_mut().filter(|object| object.id().namespace.is_empty()) {
        let group_kind = object.id().group_kind();
        if !is_cluster_scoped(group_kind) && !cluster_scoped.iter().any(|defined| defined.is(group_kind)) {
            object.set_namespace(namespace);
        }
    }
}

/// The role that a binding in `namespace` grants.
pub fn bound_role(namespace: &str, binding: &serde_json::Value) -> ObjectId {
    let (kind, namespace) = if binding["roleRef"]["kind"] == "Role" { (ROLE, namespace) } else { (CLUSTER_ROLE, "") };
    ObjectId::new(kind, namespace, binding["roleRef"]["name"].text())
}

/// Whether deleting an object of this kind can destroy data that no manifest would bring back.
pub fn holds_data(group_kind: GroupKind<'_>) -> bool {
    matches!(group_kind, CLAIM | VOLUME | NAMESPACE | CRD)
}

/// The kind that a CustomResourceDefinition adds.
#[derive(Clone, Copy)]
pub struct Definition<'a>(&'a serde_json::Value);

impl<'a> Definition<'a> {
    pub fn of(object: &'a Object) -> Option<Self> {
        object.id().is(CRD).then(|| Self(&object.body()["spec"]))
    }

    pub fn group_kind(self) -> GroupKind<'a> {
        (self.0["group"].text(), self.0["names"]["kind"].text())
    }

    pub fn plural(self) -> &'a str {
        self.0["names"]["plural"].text()
    }

    pub fn is_namespaced(self) -> bool {
        self.0["scope"] != "Cluster"
    }

    pub fn schema(self, version: &str) -> Option<&'a serde_json::Value> {
        let found = self.0["versions"].items().iter().find(|defined| defined["name"] == version)?;
        Some(&found["schema"]["openAPIV3Schema"])
    }

    /// Each served version's name, and whether it has a status subresource.
    pub fn versions(self) -> impl Iterator<Item = (&'a str, bool)> {
        let served = self.0["versions"].items().iter().filter(|version| version["served"] == true);
        served.map(|version| (version["name"].text(), version["subresources"]["status"].is_object()))
    }
}

//! The objects that run the webhook in a cluster.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Digest, ValueExt, kinds};
use itertools::Itertools;
use serde_json::{Value, json};

use super::{Error, Identity};
use crate::{Policy, Rule};

const NAME: &str = "berth-policy";
const PORT: u16 = 8443;
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// The cluster needs its own pods in order to run the webhook's.
const SYSTEM_NAMESPACE: &str = "kube-system";

pub struct Installation<'a> {
    pub policy: &'a Policy,
    pub namespace: &'a str,
    pub image: &'a str,
    pub replicas: u32,
    /// Besides its own and `kube-system`.
    pub exempt_namespaces: &'a [String],
    /// A new one is made if this is absent.
    pub identity: Option<Identity>,
}

impl Installation<'_> {
    pub fn objects(mut self) -> Result<Vec<Value>, Error> {
        let host = format!("{NAME}.{}.svc", self.namespace);
        let identity = self.identity.take().map_or_else(|| Identity::generate(&host), Ok)?;
        identity.acceptor()?;
        let (certificate, key) = (BASE64_STANDARD.encode(&identity.certificate), BASE64_STANDARD.encode(&identity.key));
        let policy = format!("{:#}\n", self.policy.to_value());
        let selector = json!({"app.kubernetes.io/name": NAME});
        let account = json!({"kind": "ServiceAccount", "name": NAME, "namespace": self.namespace});
        let role = json!({"apiGroup": kinds::CLUSTER_ROLE.0, "kind": "ClusterRole", "name": NAME});
        let mut objects = Vec::new();
        if self.namespace != SYSTEM_NAMESPACE {
            objects.push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}));
        }
        objects.extend([
            self.object("v1", "ServiceAccount", json!({})),
            self.object(RBAC, "ClusterRole", json!({"rules": self.permissions()})),
            self.object(RBAC, "ClusterRoleBinding", json!({"roleRef": role, "subjects": [account]})),
            self.object("v1", "ConfigMap", json!({"data": {"policy.yaml": policy}})),
            self.object(
                "v1",
                "Secret",
                json!({"type": "kubernetes.io/tls", "data": {"tls.crt": certificate, "tls.key": key}}),
            ),
            self.object(
                "v1",
                "Service",
                json!({"spec": {"selector": selector, "ports": [{"port": 443, "targetPort": "https"}]}}),
            ),
            self.deployment(&selector, Digest::of([policy, identity.certificate].concat())),
            self.object(
                "policy/v1",
                "PodDisruptionBudget",
                json!({"spec": {"maxUnavailable": 1, "selector": {"matchLabels": selector}}}),
            ),
        ]);
        let mutates = crate::rules::MUTATORS.iter().any(|(rule, _)| self.policy.rules().contains(rule));
        objects.extend(mutates.then(|| self.registration(kinds::MUTATING_WEBHOOKS.1, "mutate", &certificate)));
        objects.push(self.registration(kinds::VALIDATING_WEBHOOKS.1, "validate", &certificate));
        Ok(objects)
    }

    fn object(&self, api_version: &str, kind: &str, mut object: Value) -> Value {
        (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        object["metadata"] = json!({"name": NAME, "labels": {"app.kubernetes.io/name": NAME}});
        if !kinds::is_cluster_scoped((kinds::split_api_version(api_version).0, kind)) {
            object["metadata"]["namespace"] = self.namespace.into();
        }
        object
    }

    /// What the policy's controllers read, and no more.
    fn permissions(&self) -> Value {
        let reads = |rule: Rule| -> &[(berth_manifest::GroupKind<'_>, &str)] {
            match rule {
                Rule::NamespaceLifecycle | Rule::PodSecurity | Rule::UidEnforcer => &[(kinds::NAMESPACE, "get")],
                Rule::LimitRanger => &[(kinds::LIMIT_RANGE, "list")],
                Rule::ServiceAccount => &[(kinds::SERVICE_ACCOUNT, "get")],
                Rule::Priority => &[(kinds::PRIORITY_CLASS, "get"), (kinds::PRIORITY_CLASS, "list")],
                Rule::DefaultStorageClass => &[(kinds::STORAGE_CLASS, "list")],
                Rule::RuntimeClass => &[(kinds::RUNTIME_CLASS, "get")],
                Rule::ValidatingAdmissionPolicy => {
                    &[(kinds::ADMISSION_POLICY, "list"), (kinds::ADMISSION_BINDING, "list"), (kinds::NAMESPACE, "get")]
                }
                Rule::ResourceQuota => &[(kinds::QUOTA, "list")],
                _ => &[],
            }
        };
        let needed = self.policy.rules().into_iter().flat_map(reads).unique();
        needed.map(|((group, kind), verb)| json!({"apiGroups": [group], "resources": [kinds::plural(kind)], "verbs": [verb]})).collect()
    }

    /// `inputs` is in the template, so that a new policy or certificate starts new pods.
    fn deployment(&self, selector: &Value, inputs: Digest) -> Value {
        let probe = |path: &str| json!({"httpGet": {"path": path, "port": "https", "scheme": "HTTPS"}, "periodSeconds": 2, "failureThreshold": 5});
        let arguments =
            "policy serve --policy=/policy/policy.yaml --tls-cert=/tls/tls.crt --tls-key=/tls/tls.key --drain=5s";
        let arguments = arguments.split(' ').map(Into::into).chain([format!("--listen=0.0.0.0:{PORT}")]).collect_vec();
        let container = json!({
            "name": "webhook",
            "image": self.image,
            "command": ["berth"],
            "args": arguments,
            "ports": [{"name": "https", "containerPort": PORT}],
            "readinessProbe": probe("/readyz"),
            "livenessProbe": probe("/healthz"),
            "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "policy", "mountPath": "/policy", "readOnly": true}, {"name": "tls", "mountPath": "/tls", "readOnly": true}],
        });
        let spread = json!({
            "maxSkew": 1,
            "topologyKey": "kubernetes.io/hostname",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": selector},
        });
        let pod = json!({
            "serviceAccountName": NAME,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "topologySpreadConstraints": [spread],
            "containers": [container],
            "volumes": [{"name": "policy", "configMap": {"name": NAME}}, {"name": "tls", "secret": {"secretName": NAME}}],
        });
        let template =
            json!({"metadata": {"labels": selector, "annotations": {"checksum/inputs": inputs}}, "spec": pod});
        self.object(
            "apps/v1",
            "Deployment",
            json!({"spec": {"replicas": self.replicas, "selector": {"matchLabels": selector}, "template": template}}),
        )
    }

    fn registration(&self, kind: &str, path: &str, bundle: &str) -> Value {
        let rule = |group: &str, resources: &[&str], operations: &[&str]| json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": operations});
        let mut rules = vec![rule("", &["pods"], &["CREATE"]), rule("", &["pods/ephemeralcontainers"], &["UPDATE"])];
        let about_claims = [Rule::LimitRanger, Rule::DefaultStorageClass, Rule::ResourceQuota];
        if self.policy.rules().iter().any(|rule| about_claims.contains(rule)) {
            rules.push(rule("", &["persistentvolumeclaims"], &["CREATE"]));
        }
        let exempt =
            [self.namespace, SYSTEM_NAMESPACE].into_iter().chain(self.exempt_namespaces.iter().map(String::as_str));
        let exempt =
            json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": exempt.unique().collect_vec()});
        let mut webhook = json!({
            "name": format!("{path}.policy.berth.dev"),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "timeoutSeconds": 10,
            "clientConfig": {"service": {"namespace": self.namespace, "name": NAME, "path": format!("/{path}")}, "caBundle": bundle},
            "namespaceSelector": {"matchExpressions": [exempt]},
        });
        if kind == kinds::MUTATING_WEBHOOKS.1 {
            // A later webhook may add a container.
            webhook["reinvocationPolicy"] = "IfNeeded".into();
        } else {
            rules.extend([
                rule("", &["pods"], &["UPDATE"]),
                rule("apps", &["daemonsets", "deployments", "statefulsets"], &["CREATE", "UPDATE"]),
                rule("batch", &["cronjobs", "jobs"], &["CREATE", "UPDATE"]),
            ]);
            // Without this, an outage of the webhook would hold up labels, finalizers and scaling.
            let changed = "oldObject == null || (has(object.spec.template) \
                           ? object.spec.template != oldObject.spec.template : object.spec != oldObject.spec)";
            webhook["matchConditions"] = json!([{"name": "pods-change", "expression": changed}]);
        }
        webhook["rules"] = rules.into();
        let mut object = self.object("admissionregistration.k8s.io/v1", kind, json!({"webhooks": [webhook]}));
        object.set_at(
            &["metadata", "annotations", berth_manifest::annotations::DEPENDS_ON],
            format!("{}/Deployment/{NAME}", self.namespace),
        );
        object
    }
}

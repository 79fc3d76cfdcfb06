//! The objects that are provisioned. They are named as Marketplace names them, so that its apps can be taken over.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Digest, ValueExt, kinds};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const GCE_DISKS: [&str; 2] = ["kubernetes.io/gce-pd", "pd.csi.storage.gke.io"];
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

#[derive(Clone)]
pub(crate) struct Role {
    pub(crate) grant: Grant,
    pub(crate) is_cluster_wide: bool,
}

#[derive(Clone)]
pub(crate) enum Grant {
    Rules(Vec<Value>),
    /// A ClusterRole's name.
    Predefined(String),
}

/// A name that is too long ends in a part of its hash.
pub(crate) fn limited(name: &str) -> String {
    if name.chars().count() <= 64 { name.to_owned() } else { format!("{name:.59}-{:.4}", Digest::of(name).to_string()) }
}

pub(crate) fn dns_name(parts: &[&str]) -> String {
    let mut name = parts.join("-").to_lowercase().replace('.', "-");
    name.retain(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    limited(name.trim_matches('-'))
}

/// An empty `namespace` is for a kind that has none.
pub(crate) fn object(api_version: &str, kind: &str, namespace: &str, name: &str, mut fields: Value) -> Value {
    fields.set_at(&["apiVersion"], api_version);
    fields.set_at(&["kind"], kind);
    fields.set_at(&["metadata", "name"], name);
    if !namespace.is_empty() {
        fields.set_at(&["metadata", "namespace"], namespace);
    }
    fields
}

pub(crate) fn account(namespace: &str, name: &str, pull_secrets: &[String]) -> Value {
    let secrets: Value = pull_secrets.iter().map(|name| json!({"name": name})).collect();
    object(
        "v1",
        kinds::SERVICE_ACCOUNT.1,
        namespace,
        name,
        if pull_secrets.is_empty() { json!({}) } else { json!({"imagePullSecrets": secrets}) },
    )
}

/// `roleRef` is a kind and a name.
pub(crate) fn binding(namespace: &str, name: &str, (kind, role): (&str, &str), subject: &Value) -> Value {
    let fields = json!({"roleRef": {"apiGroup": kinds::ROLE.0, "kind": kind, "name": role}, "subjects": [subject]});
    let (group, kind) = if namespace.is_empty() { kinds::CLUSTER_ROLE_BINDING } else { kinds::ROLE_BINDING };
    object(&format!("{group}/v1"), kind, namespace, name, fields)
}

/// How the roles and bindings of one account are named. Each is for the namespace, and then for the cluster.
pub(crate) struct RoleNames {
    /// A role's name is this and its number, and its binding's has a `b` between them.
    pub(crate) custom: [String; 2],
    /// What stands before and after a predefined role's name.
    pub(crate) predefined: [(String, &'static str); 2],
}

impl RoleNames {
    pub(crate) fn of_param(namespace: &str, app: &str, param: &str) -> Self {
        let [near, far] = [format!("{app}:{param}"), format!("{namespace}:{app}:{param}")];
        Self { custom: [format!("{near}-r"), format!("{far}-r")], predefined: [(near, "-rb"), (far, "-crb")] }
    }
}

/// Custom roles come first, each before its binding.
pub(crate) fn grants(roles: &[Role], names: &RoleNames, namespace: &str, account: &str) -> Vec<Value> {
    let subject = json!({"kind": "ServiceAccount", "name": account, "namespace": namespace});
    let (mut custom, mut predefined) = (Vec::new(), Vec::new());
    for (scope, (home, (group, kind))) in [(namespace, kinds::ROLE), ("", kinds::CLUSTER_ROLE)].into_iter().enumerate()
    {
        let (stem, (before, after), mut number) = (&names.custom[scope], &names.predefined[scope], 0);
        for role in roles.iter().filter(|role| role.is_cluster_wide == home.is_empty()) {
            match &role.grant {
                Grant::Rules(rules) => {
                    let name = format!("{stem}{number}");
                    custom.push(object(&format!("{group}/v1"), kind, home, &name, json!({"rules": rules})));
                    custom.push(binding(home, &format!("{stem}b{number}"), (kind, &name), &subject));
                    number += 1;
                }
                Grant::Predefined(role) => {
                    predefined.push(binding(
                        home,
                        &limited(&format!("{before}:{role}{after}")),
                        ("ClusterRole", role),
                        &subject,
                    ));
                }
            }
        }
    }
    [custom, predefined].concat()
}

pub(crate) fn pull_secret(namespace: &str, name: &str, [registry, username, password]: [&str; 3]) -> Value {
    let login = json!({"username": username, "password": password, "auth": BASE64_STANDARD.encode(format!("{username}:{password}"))});
    let config = json!({"auths": {registry: login}}).to_string();
    object(
        "v1",
        "Secret",
        namespace,
        name,
        json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}}),
    )
}

/// What a storage class is made from. A release remembers it, since none of it can be changed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Storage {
    pub(crate) provisioner: String,
    pub(crate) parameters: BTreeMap<String, String>,
    pub(crate) binding: String,
    /// A class to use as it is, where volumes are made by hand.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) existing: Option<String>,
}

impl Storage {
    pub(crate) fn by(provisioner: &str) -> Self {
        let is_vsphere = provisioner == "kubernetes.io/vsphere-volume";
        Self {
            provisioner: provisioner.to_owned(),
            parameters: is_vsphere.then(|| ("diskformat".into(), "thin".into())).into_iter().collect(),
            binding: if is_vsphere { "Immediate" } else { "WaitForFirstConsumer" }.into(),
            existing: (provisioner == NO_PROVISIONER).then(|| "local-shared".into()),
        }
    }

    /// Marketplace's own choice.
    pub(crate) fn fallback() -> Self {
        Self::by(GCE_DISKS[0])
    }

    /// The same kind of volume as a live class gives.
    pub fn like(class: &Value) -> Self {
        Self {
            provisioner: class["provisioner"].text().into(),
            parameters: class["parameters"].entries().map(|(key, value)| (key.clone(), value.text().into())).collect(),
            binding: class["volumeBindingMode"].as_str().unwrap_or("Immediate").into(),
            existing: (class["provisioner"] == NO_PROVISIONER).then(|| class["metadata"]["name"].text().into()),
        }
    }

    /// Only Google's disks have a known word for it.
    pub(crate) fn on_ssd(mut self) -> Self {
        if GCE_DISKS.contains(&self.provisioner.as_str()) {
            self.parameters.insert("type".into(), "pd-ssd".into());
        }
        self
    }

    pub(crate) fn class(&self, name: &str) -> Value {
        let mut fields = json!({"provisioner": self.provisioner, "volumeBindingMode": self.binding});
        if !self.parameters.is_empty() {
            fields["parameters"] = json!(self.parameters);
        }
        object("storage.k8s.io/v1", kinds::STORAGE_CLASS.1, "", name, fields)
    }
}

//! Reads `params` of a `berth.yaml`. The comments on these types are the descriptions in its JSON Schema.

use std::collections::BTreeMap;

use berth_manifest::{Diagnostic, FieldPath, Origin, ValueExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::generate::length_fault;
use crate::model::{Supply, in_order};
use crate::objects::{Grant, Role, Storage};
use crate::{Param, Params, Problems};

const SCHEMA_KEYS: [&str; 8] = ["type", "enum", "pattern", "minimum", "maximum", "minLength", "maxLength", "items"];

/// A value that the user gives, or that Berth generates or provisions.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Declaration {
    description: Option<String>,
    /// By default that of `default`, or a string.
    r#type: Option<Type>,
    default: Option<Value>,
    /// By default, true unless there is a default.
    required: Option<bool>,
    /// Masks the value in plans and errors.
    secret: Option<bool>,
    r#enum: Option<Vec<Value>>,
    pattern: Option<String>,
    minimum: Option<serde_json::Number>,
    maximum: Option<serde_json::Number>,
    min_length: Option<u64>,
    max_length: Option<u64>,
    /// The schema of a list's items.
    items: Option<BTreeMap<String, Value>>,
    /// Made at the first deploy, and kept.
    generate: Option<Generator>,
    /// Of a password. By default, 24.
    length: Option<usize>,
    /// Whether a password has some of *-+. too.
    symbols: Option<bool>,
    /// The host names and IP addresses of a certificate.
    dns_names: Option<Vec<String>>,
    /// For how long a certificate is valid. By default, 365.
    days: Option<u16>,
    /// An object to create. The value is its name.
    provision: Option<Provision>,
    /// What an account may do.
    roles: Option<Vec<RoleEntry>>,
    /// The names of an account's pull secrets.
    pull_secrets: Option<Vec<String>>,
    /// Of a pull secret.
    registry: Option<String>,
    username: Option<String>,
    password: Option<String>,
    /// Of a storage class. By default, that of the cluster's default class.
    provisioner: Option<String>,
    /// For the provisioner.
    parameters: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Generator {
    Password,
    Certificate,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
enum Provision {
    ServiceAccount,
    PullSecret,
    StorageClass,
}

/// Has one of `clusterRole` and `rules`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct RoleEntry {
    /// A ClusterRole that exists, such as `view`.
    cluster_role: Option<String>,
    /// As in a Role.
    rules: Option<Vec<Value>>,
    /// Grants it in every namespace, and not only in the release's.
    cluster_wide: bool,
}

impl Params {
    pub fn declared(params: &Value, origin: &Origin) -> Result<Self, Problems> {
        if !params.is_object() && !params.is_null() {
            return Err(Diagnostic::new("`params` must be a mapping").at(origin.place(&FieldPath::root())).into());
        }
        let (mut read, mut problems) = (Vec::new(), Vec::new());
        for (name, settings, origin) in in_order(params, origin) {
            let settings = if settings.is_null() { json!({}) } else { settings.clone() };
            match berth_manifest::decode::<Declaration>(settings, &origin, &[])
                .and_then(|declared| declared.into_param(name, origin))
            {
                Ok(param) => read.push(param),
                Err(faults) => problems.extend(faults),
            }
        }
        if problems.is_empty() { Ok(Self::new(read, None)) } else { Err(problems) }
    }
}

impl Declaration {
    fn into_param(self, name: &str, origin: Origin) -> Result<Param, Problems> {
        let (written, mut problems) = (json!(self), Problems::new());
        let mut refuse = |key: &str, message: String| {
            problems.push(Diagnostic::new(message).at(origin.place(&FieldPath::of(&[key]))))
        };
        if name.starts_with(|c: char| c.is_ascii_digit())
            || name.is_empty()
            || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        {
            refuse(
                "",
                format!("`{name}` cannot be a parameter's name: use letters, digits and `_`, and start with no digit"),
            );
        }
        let mut required = |key: &str, value: Option<String>| {
            value.unwrap_or_else(|| {
                refuse("", format!("the pull secret `{name}` needs `{key}`"));
                String::new()
            })
        };
        let (own_keys, what, supply): (&[_], _, _) = match (self.generate, self.provision) {
            (Some(Generator::Password), _) => {
                let supply = Supply::Password {
                    length: self.length.unwrap_or(24),
                    has_symbols: self.symbols == Some(true),
                    is_base64: false,
                };
                (&["generate", "length", "symbols"], "a password", supply)
            }
            (Some(Generator::Certificate), _) => {
                let (names, days) = (self.dns_names.unwrap_or_default(), self.days.unwrap_or(365).into());
                (
                    &["generate", "dnsNames", "days"],
                    "a certificate",
                    Supply::Certificate { names, days, is_marketplaces: false },
                )
            }
            (None, Some(Provision::PullSecret)) => {
                let (registry, username) = (required("registry", self.registry), required("username", self.username));
                let supply = Supply::PullSecret { registry, username, password: required("password", self.password) };
                (&["provision", "registry", "username", "password"], "a pull secret", supply)
            }
            (None, Some(Provision::ServiceAccount)) => {
                let mut roles = Vec::new();
                for role in self.roles.unwrap_or_default() {
                    match (role.cluster_role, role.rules) {
                        (Some(name), None) => {
                            roles.push(Role { grant: Grant::Predefined(name), is_cluster_wide: role.cluster_wide })
                        }
                        (None, Some(rules)) => {
                            roles.push(Role { grant: Grant::Rules(rules), is_cluster_wide: role.cluster_wide })
                        }
                        _ => refuse("roles", "each role needs exactly one of `clusterRole` and `rules`".into()),
                    }
                }
                (
                    &["provision", "roles", "pullSecrets"],
                    "an account",
                    Supply::Account { roles, pull_secrets: self.pull_secrets.unwrap_or_default() },
                )
            }
            (None, Some(Provision::StorageClass)) => {
                if self.parameters.is_some() && self.provisioner.is_none() {
                    refuse("parameters", "`parameters` need a `provisioner`".into());
                }
                let wanted = self.provisioner.map(|provisioner| Storage {
                    parameters: self.parameters.unwrap_or_default(),
                    ..Storage::by(&provisioner)
                });
                (
                    &["provision", "provisioner", "parameters"],
                    "a storage class",
                    Supply::StorageClass { wanted, is_ssd: false },
                )
            }
            (None, None) => (&["default", "required", "secret"], "a plain value", Supply::Default),
        };
        let is_plain = matches!(supply, Supply::Default);
        for (key, _) in written.entries().filter(|(_, value)| !value.is_null()) {
            if !(key == "description"
                || own_keys.contains(&key.as_str())
                || is_plain && SCHEMA_KEYS.contains(&key.as_str()))
            {
                refuse(key, format!("`{key}` does not apply to `{name}`, which is {what}"));
            }
        }
        match &supply {
            Supply::Password { length, .. } if let Some(message) = length_fault(*length) => {
                refuse("length", message);
            }
            Supply::Certificate { names, .. } if names.is_empty() => {
                refuse("generate", format!("the certificate `{name}` needs `dnsNames`"))
            }
            Supply::Certificate { days: ..=1, .. } => {
                refuse("days", "a certificate must last two days at least".into())
            }
            _ => {}
        }

        let mut schema: Value =
            SCHEMA_KEYS.iter().filter(|key| !written[key].is_null()).map(|key| (*key, written[key].clone())).collect();
        schema.fill_at(&["type"], type_of(self.default.as_ref()));
        if matches!(supply, Supply::Certificate { .. }) {
            let text = json!({"type": "string"});
            schema = json!({"type": "object", "required": ["certificate", "privateKey"], "properties": {"certificate": text, "privateKey": text}});
        }
        let param = Param {
            name: name.to_owned(),
            description: self.description.unwrap_or_default(),
            is_secret: self.secret == Some(true) || self.generate.is_some(),
            is_required: self.required.unwrap_or(true),
            default: self.default,
            derived: Vec::new(),
            origin,
            schema,
            supply,
        };
        let of_default = param.default.iter().flat_map(|default| param.faults(default));
        problems.extend(of_default.map(|fault| fault.at(param.place("default").unquoted())).chain(param.unenforced()));
        if problems.is_empty() { Ok(param) } else { Err(problems) }
    }
}

fn type_of(default: Option<&Value>) -> &'static str {
    match default {
        Some(Value::Bool(_)) => "boolean",
        Some(Value::Number(number)) if number.is_i64() => "integer",
        Some(Value::Number(_)) => "number",
        Some(Value::Array(_)) => "array",
        Some(Value::Object(_)) => "object",
        _ => "string",
    }
}

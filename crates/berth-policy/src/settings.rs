//! A policy as users write it. The comments on these types are the descriptions in `berth.yaml`'s JSON Schema.

use std::path::Path;

use berth_manifest::{Diagnostic, FieldPath, Origin, Source, ValueExt, yaml};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Rule;
use crate::rules::{host_paths, registry};

/// Each controller's flag, and the list that it adds to.
pub(crate) const FLAGS: [(Rule, &str, &str); 4] = [
    (Rule::RegistryEnforcer, "--enforced-docker-registry", "registries"),
    (Rule::HostAutomounter, "--host-automounts", "paths"),
    (Rule::HostPathEnforcer, "--host-paths-allowed", "paths"),
    (Rule::HostPathEnforcer, "--host-path-prefixes-allowed", "prefixes"),
];

/// Admission controllers, each with its settings.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "PascalCase")]
pub struct Policy {
    #[schemars(with = "Option<Written<NoSettings>>")]
    namespace_lifecycle: Option<NoSettings>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    limit_ranger: Option<NoSettings>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    service_account: Option<NoSettings>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    priority: Option<NoSettings>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    default_storage_class: Option<NoSettings>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    runtime_class: Option<NoSettings>,
    /// Runs each pod as the user that its Namespace's annotation RunAsUser names.
    #[schemars(with = "Option<Written<NoSettings>>")]
    uid_enforcer: Option<NoSettings>,
    #[schemars(with = "Option<Written<Automounts>>")]
    pub(crate) host_automounter: Option<Automounts>,
    #[schemars(with = "Option<Written<PodSecurity>>")]
    pub(crate) pod_security: Option<PodSecurity>,
    #[schemars(with = "Option<Written<Registries>>")]
    pub(crate) registry_enforcer: Option<Registries>,
    #[schemars(with = "Option<Written<HostPaths>>")]
    pub(crate) host_path_enforcer: Option<HostPaths>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    validating_admission_policy: Option<NoSettings>,
    #[schemars(with = "Option<Written<NoSettings>>")]
    resource_quota: Option<NoSettings>,
}

/// A controller's settings, or a string of its flags.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
#[expect(dead_code, reason = "it only describes what a file may hold")]
enum Written<T> {
    Settings(T),
    Flags(String),
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NoSettings {}

/// Mounts folders of the node into every container.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Automounts {
    /// Each is mounted at the same path.
    pub(crate) paths: Vec<String>,
    pub(crate) read_only: bool,
}

/// Holds pods to a Pod Security Standard.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct PodSecurity {
    /// The least that every pod must meet. A Namespace's labels can ask for more.
    pub(crate) level: Level,
    /// The standard's version: `latest`, or one such as `v1.34`.
    pub(crate) version: Option<String>,
    pub(crate) exempt_namespaces: Vec<String>,
    pub(crate) exempt_runtime_classes: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    #[default]
    Privileged,
    Baseline,
    Restricted,
}

/// Allows images from these places only.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Registries {
    /// Each is a registry, or a registry and a path in it. With none, no image is allowed.
    pub(crate) registries: Vec<String>,
}

/// Allows these folders of the node only. With none, no hostPath volume is allowed.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HostPaths {
    /// Allowed as they are.
    pub(crate) paths: Vec<String>,
    /// Allowed with all that is below them.
    pub(crate) prefixes: Vec<String>,
}

impl Policy {
    /// A file with the map itself, or with the map under `policy`, as a `berth.yaml` has it.
    pub fn open(path: &Path) -> Result<Self, Vec<Diagnostic>> {
        let (mut value, origin) = yaml::load_one(&Source::open(path)?)?;
        match value.remove_at("", "policy") {
            Some(policy) => Self::read(policy, &origin.descend(&FieldPath::of(&["policy"]))),
            None => Self::read(value, &origin),
        }
    }

    pub fn read(mut value: Value, origin: &Origin) -> Result<Self, Vec<Diagnostic>> {
        let mut problems = Vec::new();
        if value.is_null() {
            value = json!({});
        }
        let Some(controllers) = value.as_object_mut() else {
            let problem = Diagnostic::new("a policy must map each controller's name to its settings");
            return Err(problem.at(origin.place(&FieldPath::root())).into());
        };
        let known = json!(Self::default());
        for (name, settings) in controllers {
            let place = || origin.place(&FieldPath::of(&[name]));
            if settings.is_null() || known.get(name).is_none() {
                *settings = json!({});
            } else if let Some(flags) = settings.as_str() {
                *settings = read_flags(name, flags).unwrap_or_else(|problem| {
                    problems.push(problem.at(place()));
                    json!({})
                });
            } else if !settings.is_object() {
                let found = settings.type_name();
                let problem = Diagnostic::new(format!("`{name}` takes a mapping or a string of flags, not {found}"));
                problems.push(problem.at(place()));
                *settings = json!({});
            }
        }
        problems.extend(bad_values(&value).map(|(path, problem)| problem.at(origin.place(&path))));
        match berth_manifest::decode(value, origin, &[]) {
            Ok(policy) if problems.is_empty() => Ok(policy),
            result => Err([result.err().unwrap_or_default(), problems].concat()),
        }
    }

    /// In the order in which they run.
    pub fn rules(&self) -> Vec<Rule> {
        let all = [
            (Rule::NamespaceLifecycle, self.namespace_lifecycle.is_some()),
            (Rule::LimitRanger, self.limit_ranger.is_some()),
            (Rule::ServiceAccount, self.service_account.is_some()),
            (Rule::Priority, self.priority.is_some()),
            (Rule::DefaultStorageClass, self.default_storage_class.is_some()),
            (Rule::RuntimeClass, self.runtime_class.is_some()),
            (Rule::UidEnforcer, self.uid_enforcer.is_some()),
            (Rule::HostAutomounter, self.host_automounter.is_some()),
            (Rule::PodSecurity, self.pod_security.is_some()),
            (Rule::RegistryEnforcer, self.registry_enforcer.is_some()),
            (Rule::HostPathEnforcer, self.host_path_enforcer.is_some()),
            (Rule::ValidatingAdmissionPolicy, self.validating_admission_policy.is_some()),
            (Rule::ResourceQuota, self.resource_quota.is_some()),
        ];
        all.into_iter().filter(|(_, is_listed)| *is_listed).map(|(rule, _)| rule).collect()
    }

    /// Those that no API server has.
    pub fn own_rules(&self) -> Vec<Rule> {
        self.rules().into_iter().filter(|rule| !rule.is_built_in()).collect()
    }

    pub fn reads_cluster(&self) -> bool {
        self.rules().iter().any(|rule| rule.is_built_in() || *rule == Rule::UidEnforcer)
    }

    /// As a file would hold it.
    pub(crate) fn to_value(&self) -> Value {
        let all = json!(self);
        all.entries()
            .filter(|(_, settings)| !settings.is_null())
            .map(|(name, settings)| (name, settings.clone()))
            .collect()
    }
}

fn read_flags(controller: &str, text: &str) -> Result<Value, Diagnostic> {
    let own = || FLAGS.iter().filter(|(rule, ..)| rule.to_string() == controller);
    let unclosed = || Diagnostic::new(format!("the flags of {controller} have an unclosed quote"));
    let mut words = shlex::split(text).ok_or_else(unclosed)?.into_iter();
    let mut settings = json!({});
    while let Some(word) = words.next() {
        let (flag, value) = word.split_once('=').map_or((&*word, None), |(flag, value)| (flag, Some(value.to_owned())));
        let Some((.., key)) = own().find(|(_, known, _)| *known == flag) else {
            let hint = match own().map(|(_, flag, _)| *flag).collect::<Vec<_>>().join(" and ") {
                flags if flags.is_empty() => "it has no flags: write '', or a mapping of settings".to_owned(),
                flags => format!("it has {flags}"),
            };
            let problem = Diagnostic::new(format!("{controller} has no flag `{flag}`")).hint(hint);
            return Err(problem.suggest(flag, own().map(|(_, flag, _)| *flag)));
        };
        let value = value.or_else(|| words.next().filter(|next| !next.starts_with("--")));
        let value = value.ok_or_else(|| Diagnostic::new(format!("`{flag}` needs a value")))?;
        let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
        settings.child_list(key).into_iter().for_each(|list| list.extend(items.clone().map(Value::from)));
    }
    Ok(settings)
}

/// Those that have the right type, and could never match.
fn bad_values(policy: &Value) -> impl Iterator<Item = (FieldPath, Diagnostic)> {
    let in_lists = FLAGS.into_iter().flat_map(|(rule, _, key)| {
        let path = FieldPath::of(&[&rule.to_string(), key]);
        path.get(policy).items().iter().enumerate().filter_map(move |(index, item)| {
            let text = item.as_str()?;
            let fault = match rule {
                Rule::RegistryEnforcer => registry::place(text).is_none().then_some("a registry, or a path in one")?,
                _ => host_paths::segments(text).is_none().then_some("an absolute path")?,
            };
            Some((path.index(index), Diagnostic::new(format!("`{text}` is not {fault}"))))
        })
    });
    let path = FieldPath::of(&["PodSecurity", "version"]);
    let version = path.get(policy).as_str().filter(|text| *text != "latest" && minor_of(text).is_none());
    let problem =
        |text| Diagnostic::new(format!("`{text}` is not a version")).hint("write `latest`, or one such as `v1.34`");
    in_lists.chain(version.map(|text| (path, problem(text))))
}

/// The 34 of `v1.34`.
pub(crate) fn minor_of(version: &str) -> Option<u32> {
    version.strip_prefix("v1.")?.parse().ok()
}

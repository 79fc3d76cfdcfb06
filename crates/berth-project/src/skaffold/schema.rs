//! The parts of `skaffold.yaml`, in v2beta and in v3 and later. What only concerns testing is not read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::Hooks;
use crate::selector::Selector;

/// Real settings that would change the result.
pub(super) const UNSUPPORTED: [&str; 9] = [
    "cloudrun",
    "docker",
    "googleCloudStorage",
    "googleCloudBuildRepoV2",
    "kpt",
    "output",
    "packaged",
    "transform",
    "validate",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Pipeline {
    pub(super) build: Build,
    pub(super) manifests: Option<Manifests>,
    pub(super) deploy: Deploy,
    pub(super) resource_selector: Selector,
    #[serde(rename = "test")]
    _test: IgnoredAny,
    #[serde(rename = "verify")]
    _verify: IgnoredAny,
    #[serde(rename = "customActions")]
    _custom_actions: IgnoredAny,
    pub(super) port_forward: Value,
}

/// The keys of a config that are not its pipeline.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Header {
    pub(super) api_version: String,
    pub(super) metadata: Metadata,
    pub(super) requires: Vec<Requirement>,
    pub(super) profiles: Vec<Profile>,
}

pub(super) const HEADER_KEYS: [&str; 5] = ["apiVersion", "kind", "metadata", "requires", "profiles"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    pub(super) name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Requirement {
    pub(super) path: Option<String>,
    pub(super) git: Option<Git>,
    pub(super) configs: Vec<String>,
    pub(super) active_profiles: Vec<ActiveProfile>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Git {
    pub(super) repo: String,
    pub(super) path: Option<String>,
    pub(super) r#ref: Option<String>,
    pub(super) sync: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct ActiveProfile {
    pub(super) name: String,
    #[serde(default)]
    pub(super) activated_by: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Profile {
    pub(super) name: String,
    pub(super) activation: Vec<Activation>,
    pub(super) requires_all_activations: bool,
    pub(super) patches: Vec<Map<String, Value>>,
}

pub(super) const PROFILE_KEYS: [&str; 4] = ["name", "activation", "requiresAllActivations", "patches"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Activation {
    pub(super) env: Option<String>,
    pub(super) kube_context: Option<String>,
    pub(super) command: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Build {
    pub(super) artifacts: Vec<Artifact>,
    pub(super) local: Value,
    pub(super) hooks: Value,
}

#[derive(Deserialize)]
pub(super) struct Artifact {
    pub(super) image: String,
    #[serde(default)]
    pub(super) requires: Vec<Value>,
    #[serde(flatten)]
    pub(super) rest: Map<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Manifests {
    pub(super) raw_yaml: Vec<String>,
    pub(super) remote_manifests: Vec<RemoteManifest>,
    pub(super) kustomize: Option<Kustomize>,
    pub(super) helm: Option<Helm>,
    pub(super) hooks: Hooks,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct RemoteManifest {
    pub(super) manifest: String,
    pub(super) kube_context: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Deploy {
    pub(super) kubectl: Option<Kubectl>,
    pub(super) kustomize: Option<Kustomize>,
    pub(super) helm: Option<Helm>,
    pub(super) kube_context: Option<String>,
    pub(super) status_check: Option<bool>,
    pub(super) status_check_deadline_seconds: Option<u32>,
    pub(super) tolerate_failures_until_deadline: bool,
    pub(super) logs: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Kubectl {
    pub(super) manifests: Vec<String>,
    pub(super) remote_manifests: Vec<String>,
    pub(super) default_namespace: Option<String>,
    pub(super) flags: Flags,
    pub(super) hooks: Hooks,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Kustomize {
    pub(super) paths: Vec<String>,
    pub(super) build_args: Vec<String>,
    pub(super) default_namespace: Option<String>,
    pub(super) flags: Flags,
    pub(super) hooks: Hooks,
}

/// Arguments for kubectl or Helm, by the command that they go to.
pub(super) type Flags = BTreeMap<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Helm {
    pub(super) releases: Vec<Release>,
    pub(super) flags: Flags,
    pub(super) hooks: Hooks,
    #[serde(rename = "concurrency")]
    _concurrency: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Release {
    pub(super) name: String,
    pub(super) chart_path: Option<String>,
    pub(super) remote_chart: Option<String>,
    pub(super) repo: Option<String>,
    /// A number if it is written like `1.2`.
    pub(super) version: Option<Value>,
    pub(super) namespace: Option<String>,
    pub(super) create_namespace: bool,
    pub(super) values_files: Vec<String>,
    pub(super) overrides: Map<String, Value>,
    pub(super) set_values: Map<String, Value>,
    pub(super) set_value_templates: Map<String, Value>,
    pub(super) set_files: BTreeMap<String, String>,
    pub(super) artifact_overrides: Map<String, Value>,
    pub(super) image_strategy: ImageStrategy,
    pub(super) skip_build_dependencies: bool,
    pub(super) depends_on: Vec<String>,
    pub(super) recreate_pods: bool,
    pub(super) use_helm_secrets: bool,
    pub(super) upgrade_on_change: Option<bool>,
    #[serde(rename = "wait")]
    _wait: bool,
    #[serde(rename = "skipTests")]
    _skip_tests: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ImageStrategy {
    pub(super) helm: Option<HelmConvention>,
    #[serde(rename = "fqn")]
    _fqn: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct HelmConvention {
    pub(super) explicit_registry: bool,
}

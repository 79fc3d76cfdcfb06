use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use berth_manifest::{Diagnostic, Object, ObjectId, Place, Redactor};
use berth_params::Params;
use berth_policy::Policy;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::dev::Dev;
use crate::hooks::{Hooks, RenderHooks};
use crate::images::Overrides;
use crate::selector::Selector;
use crate::sources::{Chart, Source};
use crate::{Problems, Surroundings};

/// An application, whatever format described it.
#[derive(Default)]
pub struct Project {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub context: Option<String>,
    pub state: State,
    pub policy: Policy,
    pub params: Params,
    /// The folder of Config Connector's service mappings and DCL schemas.
    pub mappings: Option<PathBuf>,
    /// Learns the secrets as they become known.
    pub redactor: Arc<Redactor>,
    pub timeout: Option<Duration>,
    /// Whether a failing pod is waited for until the timeout.
    pub tolerates_failures: bool,
    /// Each comes after those that it requires.
    pub modules: Vec<Module>,
    /// Whether the project has other modules, whose objects must be left alone.
    pub is_partial: bool,
    /// Changes each object once it is rendered.
    pub edit: Option<Box<Edit>>,
    /// Those that its settings and values were read from.
    pub(crate) files: Vec<PathBuf>,
    /// Whether `${{` has a meaning in its local sources.
    pub(crate) has_expressions: bool,
    pub(crate) images: Overrides,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) selector: Selector,
    /// For templates, besides the process's own.
    pub(crate) variables: BTreeMap<String, String>,
}

pub type Edit = dyn Fn(&mut Object);

/// Where the release is recorded.
#[derive(Default, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    /// The namespace for the release's Secrets and Lease. By default, the release's own.
    pub namespace: Option<String>,
    /// Extra labels for them.
    pub labels: BTreeMap<String, String>,
}

/// A part of a project that can be deployed by itself. Only a `skaffold.yaml` has more than one.
#[derive(Default)]
pub struct Module {
    pub name: String,
    pub hooks: Hooks,
    pub remotes: Vec<Remote>,
    pub(crate) requires: Vec<String>,
    pub(crate) namespace: DefaultNamespace,
    pub(crate) skips_waiting: bool,
    pub(crate) sources: Vec<Source>,
    pub(crate) render_hooks: RenderHooks,
    /// What is wrong with it in a `skaffold.yaml` must not stop a deploy, which has no use for it.
    pub(crate) dev: Option<Result<Dev, Problems>>,
}

/// For objects that name no namespace.
#[derive(Default, Clone)]
pub(crate) enum DefaultNamespace {
    #[default]
    Release,
    Context,
    Named(String),
}

impl DefaultNamespace {
    pub(crate) fn resolve(&self, surroundings: &Surroundings) -> Option<String> {
        match self {
            Self::Release => surroundings.namespace.clone(),
            Self::Context => surroundings.context_namespace.clone(),
            Self::Named(name) => Some(name.clone()),
        }
    }
}

/// Somebody else's object in the cluster, of which only the images are set.
#[derive(Clone)]
pub struct Remote {
    pub namespace: Option<String>,
    /// As kubectl takes it: `deployment`, `deploy` or `rollouts.argoproj.io`.
    pub resource: String,
    pub name: String,
    pub place: Place,
}

impl Remote {
    pub(crate) fn parse(text: &str, place: Place) -> Result<Self, Diagnostic> {
        let (namespace, rest) =
            text.split_once(':').map_or((None, text), |(namespace, rest)| (Some(namespace.into()), rest));
        match rest.split_once('/').filter(|(resource, name)| !resource.is_empty() && !name.is_empty()) {
            Some((resource, name)) => Ok(Self { namespace, resource: resource.into(), name: name.into(), place }),
            None => Err(Diagnostic::new(format!("`{text}` is not of the form [NAMESPACE:]KIND/NAME")).at(place)),
        }
    }
}

impl Module {
    pub fn default_namespace(&self, surroundings: &Surroundings) -> Option<String> {
        self.namespace.resolve(surroundings)
    }

    pub(crate) fn charts(&self) -> impl Iterator<Item = &Chart> {
        self.sources.iter().flat_map(Source::charts)
    }
}

impl Project {
    /// Each chart's Helm release.
    pub fn charts(&self, surroundings: &Surroundings) -> Vec<ObjectId> {
        self.modules.iter().flat_map(Module::charts).map(|chart| chart.id(surroundings)).collect()
    }

    pub fn has_charts(&self) -> bool {
        self.modules.iter().any(|module| module.charts().next().is_some())
    }

    pub fn has_remotes(&self) -> bool {
        self.modules.iter().any(|module| !module.remotes.is_empty())
    }

    /// Whether rendering it starts a program that may talk to the cluster.
    pub fn runs_programs(&self) -> bool {
        self.has_charts() || self.has_render_hooks()
    }

    pub fn has_render_hooks(&self) -> bool {
        self.modules.iter().any(|module| !module.render_hooks.is_empty())
    }
}

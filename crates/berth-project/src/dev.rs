//! The settings of the inner loop. `berth.yaml` and `skaffold.yaml` write them the same way.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use berth_manifest::{Diagnostic, FieldPath, Image, Origin, Place};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::globs::plain;
use crate::{Glob, HostHook, Problems, gather};

#[derive(Default, Clone)]
pub struct Dev {
    /// Each comes after those that it requires.
    pub artifacts: Vec<Artifact>,
    pub forwards: Vec<Forward>,
    pub logs: Logs,
}

/// An image that `berth dev` builds, or copies files into. Without `docker` or `custom`, it is not built.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Artifact {
    /// Its name in the manifests.
    pub image: String,
    /// The folder of its files, relative to the project file.
    pub context: PathBuf,
    pub docker: Option<Docker>,
    pub custom: Option<Custom>,
    /// Whether a build goes to its registry. By default, unless the cluster is a local one.
    pub push: Option<bool>,
    /// The artifacts that it is built from.
    pub requires: Vec<Requirement>,
    pub hooks: BuildHooks,
    pub sync: Sync,
    /// For `berth debug`: go, jvm, nodejs, python or netcore. By default, what the command and the variables suggest.
    pub runtime_type: Option<String>,
    /// A builder of Skaffold's that Berth lacks.
    #[serde(skip)]
    pub other_builder: Option<String>,
    #[serde(skip)]
    pub place: Option<Place>,
}

/// Commands on this machine around each build.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct BuildHooks {
    pub before: Vec<HostHook>,
    pub after: Vec<HostHook>,
}

/// Builds with `docker build`.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Docker {
    /// Relative to the context.
    pub dockerfile: Option<PathBuf>,
    pub target: Option<String>,
    pub build_args: BTreeMap<String, serde_json::Value>,
    pub network: Option<String>,
    pub cache_from: Vec<String>,
    pub no_cache: bool,
    /// More arguments for `docker build`.
    pub cli_flags: Vec<String>,
}

/// Builds with a command of your own.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Custom {
    /// Run by `sh` in the context. It must build $IMAGE, and push it if $PUSH_IMAGE is true.
    pub build_command: String,
    #[serde(default)]
    pub dependencies: Dependencies,
}

#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Dependencies {
    /// Globs of the files and folders that the build reads. By default, all of the context.
    pub paths: Vec<Glob>,
    /// Globs of those to leave out.
    pub ignore: Vec<Glob>,
    /// Skaffold's other ways to list them, for which all of the context stands in.
    #[serde(rename = "dockerfile")]
    #[schemars(skip)]
    _dockerfile: serde_json::Value,
    #[serde(rename = "command")]
    #[schemars(skip)]
    _command: serde_json::Value,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Requirement {
    pub image: String,
    /// The variable or build argument that gets its reference. By default, its name.
    pub alias: Option<String>,
}

/// Files that are copied into running containers, instead of causing a build.
#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sync {
    pub manual: Vec<SyncRule>,
    pub hooks: SyncHooks,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SyncRule {
    /// A glob within the context, where `**` is any number of folders.
    pub src: Glob,
    /// The folder in the container. A relative one is below its working folder.
    pub dest: PathBuf,
    /// What to take off the start of each file's path.
    #[serde(default)]
    pub strip: String,
}

#[derive(Debug, Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SyncHooks {
    pub before: Vec<SyncHook>,
    pub after: Vec<SyncHook>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum SyncHook {
    Host(HostHook),
    /// Runs in each container that gets files.
    Container {
        command: Vec<String>,
    },
}

/// A local port that leads to a pod.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Forward {
    /// `service`, `pod`, or a kind of workload.
    pub resource_type: String,
    pub resource_name: String,
    pub namespace: Option<String>,
    pub port: Port,
    /// The local address. By default, 127.0.0.1.
    pub address: Option<String>,
    /// By default, `port` if that is free and at least 1024, or else any.
    pub local_port: Option<u16>,
    #[serde(skip)]
    pub place: Option<Place>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a port's number or name")]
pub enum Port {
    Number(u16),
    Name(String),
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Logs {
    /// What each line starts with. By default, podAndContainer.
    pub prefix: Option<Prefix>,
    pub json_parse: JsonParse,
}

#[derive(Default, Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Prefix {
    Container,
    #[default]
    PodAndContainer,
    /// Both, unless they have the same name.
    Auto,
    None,
}

#[derive(Default, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JsonParse {
    /// Of a line that is a JSON object, only these are shown.
    pub fields: Vec<String>,
}

impl Dev {
    /// Checks the settings and ties them to their file. `artifacts` is the path of that list in it.
    pub(crate) fn anchored(mut self, folder: &Path, origin: &Origin, artifacts: &FieldPath) -> Result<Self, Problems> {
        for (index, forward) in self.forwards.iter_mut().enumerate() {
            forward.place = Some(origin.place(&FieldPath::of(&["portForward"]).index(index)));
        }
        let anchor =
            |(index, artifact): (usize, &mut Artifact)| artifact.anchor(folder, origin.place(&artifacts.index(index)));
        gather(self.artifacts.iter_mut().enumerate().map(anchor))?;
        Ok(self)
    }
}

impl Artifact {
    fn anchor(&mut self, folder: &Path, place: Place) -> Result<(), Problems> {
        self.context = resolved(&folder.join(&self.context));
        self.place = Some(place.clone());
        let dependencies =
            self.custom.iter().flat_map(|custom| custom.dependencies.paths.iter().chain(&custom.dependencies.ignore));
        let globs = self.sync.manual.iter().map(|rule| &rule.src).chain(dependencies);
        let mut faults: Vec<_> = globs.filter_map(Glob::fault).collect();
        for rule in self.sync.manual.iter().filter(|rule| !rule.src.text().starts_with(plain(&rule.strip))) {
            faults.push(format!("`{}` does not start with its `strip`, `{}`", rule.src, rule.strip));
        }
        for hook in self.sync.hooks.before.iter_mut().chain(&mut self.sync.hooks.after) {
            let is_empty = match hook {
                SyncHook::Host(hook) => hook.anchor(folder, place.clone()).is_empty(),
                SyncHook::Container { command } => command.is_empty(),
            };
            faults.extend(is_empty.then(|| "a sync hook has no command".into()));
        }
        for hook in self.hooks.before.iter_mut().chain(&mut self.hooks.after) {
            faults.extend(hook.anchor(folder, place.clone()).is_empty().then(|| "a build hook has no command".into()));
        }
        faults.extend(Image::parse(&self.image).is_none().then(|| format!("`{}` is not an image's name", self.image)));
        faults.extend(
            (self.docker.is_some() && self.custom.is_some())
                .then(|| "an artifact takes `docker` or `custom`, not both".into()),
        );
        gather(faults.into_iter().map(|fault| Err::<(), _>(Diagnostic::new(fault).at(place.clone()).into()))).map(drop)
    }

    pub fn is_built(&self) -> bool {
        self.docker.is_some() || self.custom.is_some()
    }

    /// Where a file goes in a container, by each rule that matches it.
    pub fn destinations(&self, file: &Path) -> Vec<PathBuf> {
        let Some(relative) = file.strip_prefix(&self.context).ok().and_then(Path::to_str) else { return Vec::new() };
        let matching = self.sync.manual.iter().filter(|rule| rule.src.matches(relative));
        matching
            .filter_map(|rule| Some(rule.dest.join(relative.strip_prefix(plain(&rule.strip))?.trim_start_matches('/'))))
            .collect()
    }
}

/// The one spelling of a path, which need not exist yet.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.to_owned());
    match (path.parent(), path.components().next_back()) {
        (Some(parent), Some(Component::Normal(name))) if !path.is_dir() => resolved(parent).join(name),
        _ => path.canonicalize().unwrap_or(path),
    }
}

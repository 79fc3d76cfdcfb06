//! Commands that run around a render or a deploy. `berth.yaml` and `skaffold.yaml` write them the same way.

use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, FieldPath, Origin, Place};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::process::{self, Output};
use crate::{Problems, gather};

#[derive(Default, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    /// Run after the plan is confirmed and before the first write.
    pub before: Vec<Hook>,
    /// Run once everything is ready and pruned.
    pub after: Vec<Hook>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Hook {
    Host(HostHook),
    Container(ContainerHook),
}

/// A command on this machine.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HostHook {
    /// The program and its arguments. No shell is involved.
    command: Vec<String>,
    /// Run only on these systems, such as `linux` and `darwin`.
    #[serde(default)]
    os: Vec<String>,
    /// The working folder, relative to the project file.
    #[serde(default)]
    dir: PathBuf,
    /// For a hook after a render: its output replaces the manifests.
    #[serde(default)]
    #[schemars(skip)]
    pub(crate) with_change: bool,
    #[serde(skip)]
    place: Option<Place>,
}

/// A command in each running container that matches.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ContainerHook {
    /// The program and its arguments. No shell is involved.
    pub command: Vec<String>,
    /// A glob over the names of the pods in the deploy's namespaces.
    pub pod_name: String,
    /// A glob over their containers' names. By default, all.
    #[serde(default)]
    container_name: Option<String>,
    #[serde(skip)]
    pub place: Option<Place>,
}

#[derive(Default)]
pub(crate) struct RenderHooks {
    pub(crate) before: Vec<HostHook>,
    pub(crate) after: Vec<HostHook>,
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }

    /// Checks the hooks, ties them to their file, and leaves out those for other systems.
    pub(crate) fn anchored(self, folder: &Path, origin: &Origin) -> Result<Self, Problems> {
        let anchor = |hooks: Vec<Hook>, phase: &str| {
            let place = |index| origin.place(&FieldPath::of(&[phase]).index(index));
            let anchored =
                gather(hooks.into_iter().enumerate().map(|(index, hook)| Ok(hook.anchored(folder, place(index))?)))?;
            Ok::<_, Problems>(anchored.into_iter().filter(Hook::is_for_this_system).collect())
        };

        Ok(Self { before: anchor(self.before, "before")?, after: anchor(self.after, "after")? })
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.before.extend(other.before);
        self.after.extend(other.after);
    }
}

impl Hook {
    pub fn place(&self) -> Option<Place> {
        match self {
            Self::Host(HostHook { place, .. }) | Self::Container(ContainerHook { place, .. }) => place.clone(),
        }
    }

    fn anchored(mut self, folder: &Path, place: Place) -> Result<Self, Diagnostic> {
        let (command, globs) = match &mut self {
            Self::Host(hook) => (hook.anchor(folder, place.clone()), Vec::new()),
            Self::Container(hook) => {
                hook.place = Some(place.clone());
                (&hook.command[..], [&hook.pod_name].into_iter().chain(&hook.container_name).collect())
            }
        };
        if let Some(glob) = globs.iter().find(|glob| glob::Pattern::new(glob).is_err()) {
            return Err(Diagnostic::new(format!("`{glob}` is not a valid glob")).at(place));
        }
        if command.is_empty() { Err(Diagnostic::new("this hook has no command").at(place)) } else { Ok(self) }
    }

    fn is_for_this_system(&self) -> bool {
        !matches!(self, Self::Host(hook) if !hook.is_for_this_system())
    }
}

impl RenderHooks {
    pub(crate) fn of(hooks: Hooks) -> Result<Self, Problems> {
        let on_host = |hook| match hook {
            Hook::Host(hook) => Ok(hook),
            Hook::Container(hook) => {
                Err(Diagnostic::new("a render hook cannot run in a container").at(hook.place).into())
            }
        };
        Ok(Self {
            before: gather(hooks.before.into_iter().map(on_host))?,
            after: gather(hooks.after.into_iter().map(on_host))?,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }
}

impl HostHook {
    /// Gives its command.
    pub(crate) fn anchor(&mut self, folder: &Path, place: Place) -> &[String] {
        (self.dir, self.place) = (Path::new(".").join(folder).join(&self.dir), Some(place));
        &self.command
    }

    pub fn is_for_this_system(&self) -> bool {
        self.os.is_empty() || self.os.contains(&std::env::consts::OS.replace("macos", "darwin"))
    }

    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    /// What it printed. The error of one that fails has that as a note.
    pub async fn run(&self, environment: &[(String, String)]) -> Result<String, Diagnostic> {
        let output = self.run_with_input(environment, "").await?;
        Ok([output.stdout.text(), &output.stderr].concat())
    }

    pub(crate) async fn run_with_input(
        &self,
        environment: &[(String, String)],
        input: &str,
    ) -> Result<Output, Diagnostic> {
        let program = self.program();
        // A relative program would otherwise depend on whether the folder is changed first.
        let beside = program.contains('/').then(|| std::path::absolute(self.dir.join(program)).ok()).flatten();
        let mut command = Command::new(beside.unwrap_or_else(|| program.into()));
        command.args(self.command.iter().skip(1)).current_dir(&self.dir).envs(environment.iter().cloned());
        let name = format!("the output of `{program}`");
        let mut output =
            process::run(&mut command, input, &name).await.map_err(|problem| problem.at(self.place.clone()))?;
        // A hook that was given the manifests may have printed their Secrets.
        if !output.status.success() && input.is_empty() {
            output.stderr.insert_str(0, output.stdout.text());
        }
        output.check(|| format!("the hook `{program}` failed")).map_err(|problem| problem.at(self.place.clone()))
    }
}

impl ContainerHook {
    pub fn matches(&self, pod: &str, container: &str) -> bool {
        let fits = |glob: &str, name| glob::Pattern::new(glob).is_ok_and(|glob| glob.matches(name));
        fits(&self.pod_name, pod) && self.container_name.as_ref().is_none_or(|glob| fits(glob, container))
    }
}

//! The files that a project is rendered from, and its settings for the loop that watches them.

use std::path::{Path, PathBuf};

use berth_manifest::Diagnostic;
use itertools::Itertools;

use crate::dev::{Artifact, Dev, resolved};
use crate::sources::is_manifest;
use crate::{Glob, Problems, Project, Surroundings, gather};

/// A file, or a folder with what is not hidden in it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Input {
    pub path: PathBuf,
    /// Present if only manifests are read: the glob below `path` that they match, or else nothing.
    pub(crate) manifests: Option<Glob>,
}

impl Input {
    pub fn new(path: &Path) -> Self {
        Self { path: resolved(path), manifests: None }
    }

    /// For a folder, whether it may have files that are read.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let Ok(within) = path.strip_prefix(&self.path) else { return false };
        let is_hidden = within.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_read = |glob: &Glob| match is_folder {
            true if glob.text().is_empty() => true,
            true => {
                let mut parts = glob.text().split('/').zip(within).take_while(|(part, _)| *part != "**");
                parts.all(|(part, name)| Glob::new(part).matches(&name.to_string_lossy()))
            }
            false => {
                is_manifest(path)
                    && (glob.text().is_empty() || within.ancestors().any(|own| glob.matches(&own.to_string_lossy())))
            }
        };
        within.as_os_str().is_empty() || !is_hidden && self.manifests.as_ref().is_none_or(is_read)
    }

    /// Whether the file is there for the deploy alone, even within an artifact's context.
    pub fn owns(&self, file: &Path, context: &Path) -> bool {
        self.covers(file, false) && (self.manifests.is_some() || !context.starts_with(&self.path))
    }
}

impl Project {
    pub fn inputs(&self) -> Vec<Input> {
        let sources = self.modules.iter().flat_map(|module| &module.sources).flat_map(|source| source.inputs());
        self.files.iter().chain(&self.mappings).map(|file| Input::new(file)).chain(sources).unique().collect()
    }

    /// Those of all its modules, with each forward's namespace filled in.
    pub fn dev(&self, surroundings: &Surroundings) -> Result<Dev, Problems> {
        let mut all = Dev::default();
        for (module, dev) in self
            .modules
            .iter()
            .zip(gather(self.modules.iter().map(|module| module.dev.clone().unwrap_or(Ok(Dev::default()))))?)
        {
            let Dev { artifacts, mut forwards, logs } = dev;
            for forward in &mut forwards {
                forward.namespace = forward.namespace.take().or(module.default_namespace(surroundings));
            }
            all.artifacts.extend(artifacts);
            all.forwards.extend(forwards);
            all.logs.prefix = logs.prefix.or(all.logs.prefix);
            all.logs.json_parse.fields.extend(logs.json_parse.fields);
        }
        all.logs.json_parse.fields = all.logs.json_parse.fields.into_iter().unique().collect();
        Ok(Dev { artifacts: in_order(all.artifacts)?, ..all })
    }
}

fn in_order(mut waiting: Vec<Artifact>) -> Result<Vec<Artifact>, Diagnostic> {
    let mut ordered = Vec::<Artifact>::new();
    while let Some(first) = waiting.first() {
        let is_free = |artifact: &Artifact| {
            artifact.requires.iter().all(|base| ordered.iter().any(|done| done.image == base.image))
        };
        let stuck = || {
            Diagnostic::new(format!("`{}` requires an artifact that is missing, or requires it in turn", first.image))
        };
        let next = waiting.iter().position(is_free).ok_or_else(|| stuck().at(first.place.clone()))?;
        ordered.push(waiting.remove(next));
    }
    Ok(ordered)
}

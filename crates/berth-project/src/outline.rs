//! What a deploy still needs of a project once it has been rendered.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Hooks, Module, Project, State};

#[derive(Clone, Serialize, Deserialize)]
pub struct Outline {
    context: Option<String>,
    state: State,
    mappings: Option<PathBuf>,
    timeout: Option<Duration>,
    tolerates_failures: bool,
    modules: Vec<(String, Hooks)>,
    is_partial: bool,
    variables: BTreeMap<String, String>,
    default_repo: Option<String>,
    multi_level_repo: bool,
}

impl Project {
    pub fn outline(&self) -> Outline {
        Outline {
            context: self.context.clone(),
            state: self.state.clone(),
            mappings: self.mappings.clone(),
            timeout: self.timeout,
            tolerates_failures: self.tolerates_failures,
            modules: self.modules.iter().map(|module| (module.name.clone(), module.hooks.clone())).collect(),
            is_partial: self.is_partial,
            variables: self.variables.clone(),
            default_repo: self.images.default_repo.clone(),
            multi_level_repo: self.images.multi_level_repo,
        }
    }
}

/// A project with no sources.
impl From<Outline> for Project {
    fn from(outline: Outline) -> Self {
        let Outline { context, state, mappings, timeout, tolerates_failures, is_partial, variables, .. } = outline;
        let modules = outline.modules.into_iter().map(|(name, hooks)| Module { name, hooks, ..Module::default() });
        let modules = modules.collect();
        let mut project = Self {
            context,
            state,
            mappings,
            timeout,
            tolerates_failures,
            is_partial,
            variables,
            modules,
            ..Self::default()
        };
        (project.images.default_repo, project.images.multi_level_repo) =
            (outline.default_repo, outline.multi_level_repo);
        project
    }
}

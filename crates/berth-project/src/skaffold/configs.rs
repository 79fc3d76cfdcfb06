//! Follows `requires` from one file to all its configs, each with its profiles applied.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, FieldPath, Origin, Source, ValueExt, yaml};
use itertools::Itertools;
use serde_json::Value;

use super::profiles::{self, Circumstances};
use super::schema::{HEADER_KEYS, Header, Pipeline, Requirement, UNSUPPORTED};
use crate::{Problems, gather};

pub(super) struct Config {
    /// Its `metadata.name`, or else its place in the project.
    pub(super) name: String,
    pub(super) is_v2beta: bool,
    pub(super) pipeline: Pipeline,
    pub(super) origin: Origin,
    /// What its paths are relative to.
    pub(super) folder: PathBuf,
    /// The names of the configs that it requires, directly or not.
    pub(super) requires: Vec<String>,
}

pub(super) struct Collector<'a> {
    circumstances: &'a Circumstances<'a>,
    root_folder: PathBuf,
    /// Each comes after those that it requires.
    pub(super) configs: Vec<Config>,
    pub(super) profile_names: HashSet<String>,
    /// Each config's file and position there, its active profiles, and its name.
    visited: Vec<((PathBuf, usize), Vec<usize>, String)>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(circumstances: &'a Circumstances<'a>, root: &Path) -> Self {
        let root_folder = root.canonicalize().ok().and_then(|root| Some(root.parent()?.to_owned())).unwrap_or_default();
        Self { circumstances, root_folder, configs: Vec::new(), profile_names: HashSet::new(), visited: Vec::new() }
    }

    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.visited.iter().map(|((file, _), ..)| file.clone())
    }

    /// Collects the file's configs, or only those in `wanted`, and gives their names.
    pub(super) fn visit(
        &mut self,
        file: &Path,
        folder: &Path,
        wanted: &[String],
        profiles: &[String],
    ) -> Result<Vec<String>, Problems> {
        let documents = documents(file)?;
        let name_of = |value: &Value| value["metadata"]["name"].text().to_owned();
        if let Some(absent) = wanted.iter().find(|name| !documents.iter().any(|(value, _)| name_of(value) == **name)) {
            return Err(Diagnostic::new(format!("{} has no config named `{absent}`", file.display())).into());
        }
        let chosen = documents
            .into_iter()
            .enumerate()
            .filter(|(_, (value, _))| wanted.is_empty() || wanted.contains(&name_of(value)));
        gather(chosen.map(|(position, document)| self.visit_config((file, position), folder, document, profiles)))
    }

    fn visit_config(
        &mut self,
        (file, position): (&Path, usize),
        folder: &Path,
        (value, origin): (Value, Origin),
        asked: &[String],
    ) -> Result<String, Problems> {
        let at = |key: &str| origin.place(&FieldPath::of(&[key]));
        let header: Header = berth_manifest::decode(value.clone(), &origin, &UNSUPPORTED)?;
        let version = header.api_version.strip_prefix("skaffold/").unwrap_or_default();
        if !["v2beta", "v3", "v4beta"].iter().any(|known| version.starts_with(known)) {
            let problem =
                Diagnostic::new(format!("Berth reads skaffold/v2beta, v3 and v4beta, not `{}`", header.api_version));
            return Err(problem.at(at("apiVersion")).hint("`skaffold fix` upgrades an older file").into());
        }
        let active = profiles::active(&header.profiles, asked, self.circumstances)
            .map_err(|problem| problem.at(at("profiles")))?;
        self.profile_names.extend(header.profiles.iter().map(|profile| profile.name.clone()));

        let key = (file.canonicalize().unwrap_or_default(), position);
        let relative = key.0.strip_prefix(&self.root_folder).unwrap_or(&key.0);
        let name = header.metadata.name.clone().unwrap_or_else(|| format!("{}#{position}", relative.display()));
        match self.visited.iter().find(|(other, _, other_name)| *other == key || *other_name == name) {
            Some((other, ..)) if *other != key => {
                return Err(Diagnostic::new(format!("two configs are named `{name}`")).at(at("metadata")).into());
            }
            Some((_, earlier, _)) if *earlier != active => {
                return Err(Diagnostic::new(format!("the config `{name}` is required twice, with different profiles"))
                    .at(at("profiles"))
                    .into());
            }
            Some(_) => return Ok(name),
            None => self.visited.push((key, active.clone(), name.clone())),
        }

        let is_setting = |key: &str| !HEADER_KEYS.contains(&key) && !key.starts_with('.');
        let mut pipeline: Value = value
            .entries()
            .filter(|(key, _)| is_setting(key))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect();
        for position in &active {
            let path = FieldPath::of(&["profiles"]).index(*position);
            let (settings, origin) = (profiles::settings(path.get(&value)), origin.descend(&path));
            // Checked alone first, so that a fault is shown where it is written.
            berth_manifest::decode::<Pipeline>(settings.clone(), &origin, &UNSUPPORTED)?;
            profiles::apply(&mut pipeline, &settings, &header.profiles[*position], &origin)?;
        }
        let pipeline = berth_manifest::decode(pipeline, &origin, &UNSUPPORTED)?;

        let active_names = active.iter().map(|position| &header.profiles[*position].name).collect_vec();
        let require = |requirement| self.visit_requirement(requirement, (file, folder), asked, &active_names);
        let mut requires = gather(header.requires.iter().map(require))?.concat();
        // Only what is complete counts, so configs that require each other do not wait for each other.
        requires = self
            .configs
            .iter()
            .filter(|config| requires.contains(&config.name))
            .flat_map(|config| config.requires.iter().chain([&config.name]))
            .unique()
            .cloned()
            .collect();
        let is_v2beta = version.starts_with("v2beta");
        self.configs.push(Config {
            name: name.clone(),
            is_v2beta,
            pipeline,
            origin,
            folder: folder.to_owned(),
            requires,
        });
        Ok(name)
    }

    fn visit_requirement(
        &mut self,
        requirement: &Requirement,
        (file, folder): (&Path, &Path),
        asked: &[String],
        active: &[&String],
    ) -> Result<Vec<String>, Problems> {
        let is_switched_on =
            |by: &[String]| by.is_empty() || by.iter().any(|name| active.contains(&name) || asked.contains(name));
        let switched_on = requirement.active_profiles.iter().filter(|profile| is_switched_on(&profile.activated_by));
        let profiles = switched_on.map(|profile| &profile.name).chain(asked).cloned().collect_vec();
        let path = match (&requirement.git, &requirement.path) {
            (Some(git), _) => super::git::checkout(git)?.join(git.path.as_deref().unwrap_or_default()),
            (None, Some(path)) => folder.join(path.trim_start_matches("./")),
            (None, None) => return self.visit(file, folder, &requirement.configs, &profiles),
        };
        let file = if path.is_dir() { path.join("skaffold.yaml") } else { path };
        self.visit(&file, file.parent().unwrap_or(folder), &requirement.configs, &profiles)
    }
}

pub(super) fn documents(path: &Path) -> Result<Vec<(Value, Origin)>, Problems> {
    gather(yaml::load_all(&Source::open(path)?))
}

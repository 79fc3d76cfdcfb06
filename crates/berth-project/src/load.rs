//! Works out what the user's paths are, and applies the flags that any project takes.

use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use berth_manifest::Diagnostic;
use berth_params::{Ask, Params, Settings};

use crate::sources::{Chart, KUSTOMIZATION_FILES, Kustomization, Location, Source};
use crate::{ImageFlags, Module, Problems, Project, ValueFlags, berth_yaml, marketplace, params, skaffold};

pub(crate) const PROJECT_FILES: [&str; 4] = ["berth.yaml", "berth.yml", "skaffold.yaml", "skaffold.yml"];

/// What the project is wanted for, on which a Skaffold profile can depend.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Command {
    #[default]
    Deploy,
    Render,
    Dev,
    Debug,
    /// Needs only to know the release, so there need not be a project.
    /// It may lack values too.
    Manage,
}

/// The command line's part in a project.
#[derive(Default)]
pub struct Request {
    pub command: Command,
    pub paths: Vec<PathBuf>,
    /// Skaffold's `-f`.
    pub file: Option<PathBuf>,
    pub target: Option<String>,
    pub profiles: Vec<String>,
    pub modules: Vec<String>,
    pub namespace: Option<String>,
    /// Finds the kubeconfig context that is in force unless the project names another. Only profiles need it.
    pub context: Option<Box<dyn Fn() -> Option<String>>>,
    pub images: ImageFlags,
    /// `KEY=VALUE`, or `KEY`.
    pub labels: Vec<String>,
    pub name: Option<String>,
    pub values: ValueFlags,
    pub supply: Settings,
    pub ask: Option<Box<Ask>>,
    /// Where a deployer's pod has its values.
    pub deployer_values: Option<PathBuf>,
    /// These two take the place of the project's.
    pub policy: Option<PathBuf>,
    pub mappings: Option<PathBuf>,
}

pub fn load(request: &Request) -> Result<Project, Problems> {
    let paths: Vec<_> = request.file.iter().chain(&request.paths).collect();
    let project_file = match paths[..] {
        [] => project_file_in(Path::new("")),
        [path] => project_file_at(path),
        _ => match paths.iter().find_map(|path| project_file_at(path)) {
            Some(file) => {
                return Err(Diagnostic::new(format!(
                    "{} is a whole project, and cannot be combined with other paths",
                    file.display()
                ))
                .into());
            }
            None => None,
        },
    };
    let is_skaffold = project_file.as_deref().is_some_and(is_skaffold);
    let is_app = project_file.as_deref().is_some_and(|file| file.ends_with(marketplace::SCHEMA_FILE));
    if !is_skaffold && request.profiles.len() + request.modules.len() > 0 {
        return Err(Diagnostic::new("--profile and --module need a skaffold.yaml").into());
    }
    if request.target.is_some() && (is_skaffold || is_app || project_file.is_none()) {
        return Err(Diagnostic::new("--target needs a berth.yaml").hint("Skaffold's -t is --tag here").into());
    }
    let files = project_file
        .iter()
        .chain(&request.values.files)
        .chain(&request.policy)
        .chain(&request.images.build_artifacts)
        .cloned()
        .collect::<Vec<_>>();
    let mut project = match project_file {
        Some(file) if is_skaffold => skaffold::read(&file, request)?,
        Some(file) if is_app => marketplace::read(&file, request)?,
        Some(file) => berth_yaml::read(&file, request)?,
        None if paths.is_empty() && request.command != Command::Manage => {
            return Err(Diagnostic::new("there is no berth.yaml or skaffold.yaml here")
                .hint("name a file, a folder or a chart")
                .into());
        }
        None => {
            Project { modules: vec![Module { sources: sources(&paths), ..Module::default() }], ..Project::default() }
        }
    };
    project.namespace = request.namespace.clone().or(project.namespace);
    let value_files = request.values.set_file.iter().filter_map(|setting| Some(setting.split_once('=')?.1.into()));
    project.files.extend(files.into_iter().chain(value_files));
    project.mappings = request.mappings.clone().or(project.mappings);
    if let Some(path) = &request.policy {
        project.policy = berth_policy::Policy::open(path)?;
    }
    project.images.apply(&request.images)?;
    let label = |label: &String| {
        label.split_once('=').map_or((label.clone(), String::new()), |(key, value)| (key.into(), value.into()))
    };
    project.labels.extend(request.labels.iter().map(label));
    params::give_to_charts(&mut project, request)?;
    Ok(project)
}

pub(crate) fn project_file_in(folder: &Path) -> Option<PathBuf> {
    PROJECT_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

fn project_file_at(path: &Path) -> Option<PathBuf> {
    let is_schema = |file: &PathBuf| file.ends_with(marketplace::SCHEMA_FILE) && Params::is_marketplace_schema(file);
    if path.is_dir() {
        return project_file_in(path).or_else(|| Some(path.join(marketplace::SCHEMA_FILE)).filter(is_schema));
    }
    let name = path.file_name()?.to_str()?;
    let is_named_so = PROJECT_FILES.iter().any(|known| name == *known || name.ends_with(&format!(".{known}")));
    (path.is_file() && (is_named_so || is_schema(&path.to_owned()) || is_skaffold(path))).then(|| path.to_owned())
}

/// A Skaffold file can have any name, but its first `apiVersion` tells.
fn is_skaffold(path: &Path) -> bool {
    let lines = std::fs::File::open(path).into_iter().flat_map(|file| BufReader::new(file.take(64 << 10)).lines());
    let version =
        lines.map_while(Result::ok).find(|line| line.trim_start_matches('\u{feff}').starts_with("apiVersion:"));
    version.map_or(path.file_stem().is_some_and(|stem| stem == "skaffold"), |line| line.contains("skaffold/"))
}

fn sources(paths: &[&PathBuf]) -> Vec<Source> {
    let (mut sources, mut locations) = (Vec::new(), Vec::new());
    for path in paths {
        let (text, here) = (path.to_string_lossy(), Path::new(""));
        let folder_with = |names: &[&str]| {
            let is_named = names.iter().any(|name| path.ends_with(name));
            let folder =
                if is_named { path.parent().filter(|parent| *parent != here).unwrap_or(Path::new(".")) } else { path };
            names.iter().any(|name| folder.join(name).is_file()).then(|| folder.to_string_lossy())
        };
        let is_packed_chart = text.starts_with("oci://") || text.ends_with(".tgz") || text.ends_with(".tar.gz");
        if let Some(folder) = folder_with(&KUSTOMIZATION_FILES) {
            sources.push(Source::Kustomization(Kustomization::new(&folder, here, Vec::new())));
        } else if let Some(chart) = folder_with(&["Chart.yaml"]).or(is_packed_chart.then(|| text.clone())) {
            sources.push(Source::Chart(Box::new(Chart { location: Chart::locate(&chart, here), ..Chart::default() })));
        } else {
            locations.push(if text.contains("://") {
                Location::parse(&text, here)
            } else {
                Location::Path((*path).clone())
            });
        }
    }
    sources.insert(0, Source::Manifests(locations));
    sources
}

//! Reads `skaffold.yaml`.

mod configs;
mod dev;
mod git;
mod module;
mod profiles;
mod schema;
mod template;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use berth_manifest::{Diagnostic, Source, ValueExt};
use itertools::Itertools;
pub(crate) use template::Templates;

use self::configs::{Collector, Config};
use self::profiles::Circumstances;
use crate::project::DefaultNamespace;
use crate::{Command, Module, Problems, Project, Request, gather};

pub(crate) fn read(file: &Path, request: &Request) -> Result<Project, Problems> {
    let folder = root_folder(file, request);
    let variables = read_env_file(&folder.join("skaffold.env"))?;
    let templates = Templates::new(&variables);
    // Skaffold takes each of its flags from the environment too.
    let variable =
        |flag: &str| Some(templates.variable(&format!("SKAFFOLD_{flag}")).to_owned()).filter(|value| !value.is_empty());
    let list = |given: &[String], flag| {
        if given.is_empty() {
            variable(flag).iter().flat_map(|list| list.split(',')).map_into().collect()
        } else {
            given.to_vec()
        }
    };
    let (asked_profiles, asked_modules): (Vec<String>, Vec<String>) =
        (list(&request.profiles, "PROFILE"), list(&request.modules, "MODULE"));
    let namespace = request.namespace.clone().or(variable("NAMESPACE"));
    let current = variable("KUBE_CONTEXT").or_else(|| request.context.as_ref()?()).unwrap_or_default();

    let circumstances = Circumstances { command: request.command, context: &current, templates: &templates };
    let mut collector = Collector::new(&circumstances, file);
    collector.visit(file, folder, &[], &asked_profiles)?;
    let files = collector.files().chain([folder.join("skaffold.env")]).collect();
    let (configs, profile_names) = (collector.configs, collector.profile_names);
    check_known(
        "profile",
        asked_profiles.iter().map(|name| name.trim_start_matches('-')),
        &profile_names.iter().collect_vec(),
    )?;
    check_known(
        "module",
        asked_modules.iter().map(String::as_str),
        &configs.iter().map(|config| &config.name).collect_vec(),
    )?;
    let asked = configs.iter().filter(|config| asked_modules.is_empty() || asked_modules.contains(&config.name));
    let selected = asked.flat_map(|config| config.requires.iter().chain([&config.name])).cloned().collect_vec();

    let mut project = settings(&configs, &selected)?;
    project.context = variable("KUBE_CONTEXT").or(project.context);
    let context = project.context.clone().unwrap_or(current.clone());
    read_global_config(&mut project, &context)?;
    project.images.default_repo = variable("DEFAULT_REPO").or(project.images.default_repo);
    let convert = |config: Config| {
        let dev = Some(dev::read(&config, &templates, matches!(request.command, Command::Dev | Command::Debug)));
        module::convert(config, &templates, namespace.is_some(), &context).map(|module| Module { dev, ..module })
    };
    let modules = gather(configs.into_iter().map(convert))?;
    // From all modules, so that the release is the same whichever are picked.
    project.namespace = namespace.or_else(|| modules.iter().rev().find_map(named_namespace));
    project.is_partial = modules.iter().any(|module| !selected.contains(&module.name));
    project.modules = modules.into_iter().filter(|module| selected.contains(&module.name)).collect();
    (project.variables, project.files) = (variables, files);
    Ok(project)
}

/// Skaffold reads the paths of a file below the working folder, given with `-f`, as relative to that folder.
fn root_folder<'a>(file: &'a Path, request: &Request) -> &'a Path {
    let is_below = || {
        file.canonicalize().ok().zip(std::env::current_dir().ok()).is_some_and(|(file, here)| file.starts_with(here))
    };
    if request.file.as_deref() == Some(file) && is_below() { Path::new("") } else { file.parent().unwrap_or(file) }
}

fn check_known<'a>(what: &str, asked: impl Iterator<Item = &'a str>, known: &[&String]) -> Result<(), Problems> {
    let unknown = asked.filter(|name| !known.iter().any(|known| known == name));
    let refuse = |name| {
        Err::<(), _>(
            Diagnostic::new(format!("there is no {what} `{name}`"))
                .suggest(name, known.iter().map(|known| known.as_str()))
                .into(),
        )
    };
    gather(unknown.map(refuse)).map(drop)
}

/// What holds for the whole deploy.
fn settings(configs: &[Config], selected: &[String]) -> Result<Project, Problems> {
    let mut project = Project::default();
    let (chosen, others): (Vec<_>, Vec<_>) = configs.iter().partition(|config| selected.contains(&config.name));
    let artifacts = configs.iter().flat_map(|config| &config.pipeline.build.artifacts);
    let bases = artifacts.flat_map(|artifact| &artifact.requires).map(|base| base["image"].text()).collect_vec();
    for config in chosen.iter().chain(&others) {
        for artifact in &config.pipeline.build.artifacts {
            project.images.declare_artifact(
                &artifact.image,
                bases.contains(&artifact.image.as_str()) || !selected.contains(&config.name),
            );
        }
    }
    for pipeline in chosen.iter().map(|config| &config.pipeline) {
        let deadline = pipeline.deploy.status_check_deadline_seconds.filter(|seconds| *seconds > 0);
        project.timeout = project.timeout.max(deadline.map(|seconds| Duration::from_secs(seconds.into())));
        project.tolerates_failures |= pipeline.deploy.tolerate_failures_until_deadline;
        project.selector.allow.extend(pipeline.resource_selector.allow.clone());
        project.selector.deny.extend(pipeline.resource_selector.deny.clone());
    }
    let contexts = chosen.iter().filter_map(|config| config.pipeline.deploy.kube_context.clone()).unique();
    project.context = contexts.at_most_one().map_err(|mut contexts| {
        Diagnostic::new(format!("the modules deploy to different contexts: {}", contexts.join(", ")))
            .hint("deploy them one at a time, with --module")
    })?;
    Ok(project)
}

fn named_namespace(module: &Module) -> Option<String> {
    let mut namespaces = [&module.namespace].into_iter().chain(module.charts().map(|chart| &chart.namespace));
    namespaces
        .find_map(|namespace| if let DefaultNamespace::Named(name) = namespace { Some(name.clone()) } else { None })
}

fn read_env_file(path: &Path) -> Result<BTreeMap<String, String>, Problems> {
    if !path.is_file() {
        return Ok(BTreeMap::new());
    }
    let source = Source::open(path)?;
    let lines =
        source.text().lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let parse = |(number, line): (usize, &str)| {
        let pair = line
            .trim_start_matches("export ")
            .split_once('=')
            .and_then(|(name, value)| Some((name.trim().to_owned(), shlex::split(value)?.join(" "))));
        pair.ok_or_else(|| {
            Diagnostic::new(format!("{}:{} is not of the form NAME=VALUE", path.display(), number + 1)).into()
        })
    };
    Ok(gather(lines.map(parse))?.into_iter().collect())
}

/// `skaffold config set` keeps the default repository in `~/.skaffold/config`.
fn read_global_config(project: &mut Project, context: &str) -> Result<(), Problems> {
    let Some(path) = std::env::home_dir().map(|home| home.join(".skaffold/config")).filter(|path| path.is_file())
    else {
        return Ok(());
    };
    for (file, _) in configs::documents(&path)? {
        let own = file["kubeContexts"].items().iter().filter(|entry| entry["kube-context"] == context);
        for settings in [&file["global"]].into_iter().chain(own) {
            project.images.default_repo =
                settings["default-repo"].as_str().map(str::to_owned).or(project.images.default_repo.take());
            project.images.multi_level_repo =
                settings["multi-level-repo"].as_bool().unwrap_or(project.images.multi_level_repo);
        }
    }
    Ok(())
}

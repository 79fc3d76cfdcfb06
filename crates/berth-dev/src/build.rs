//! Builds artifacts with Docker or with the user's command.

use std::collections::HashMap;
use std::path::PathBuf;

use berth_cluster::Cluster;
use berth_engine::Error;
use berth_manifest::ValueExt;
use berth_manifest::{Diagnostic, Digest, Image};
use berth_project::dev::{Artifact, Docker};
use berth_project::{HostHook, Project};
use itertools::Itertools;
use tokio::process::Command;

use crate::context::Context;
use crate::watcher::{Stamps, differences};
use crate::{Event, Reporter, images, program};

/// After this many builds in a row during which one file has changed, the build is taken to write it.
const MAX_SELF_MADE: usize = 5;

#[derive(Default)]
pub(crate) struct Builder {
    /// By artifact.
    builds: HashMap<String, Build>,
}

#[derive(Default)]
struct Build {
    reference: String,
    /// Of all that it was built from, except its files.
    settings: String,
    /// As they were at its end.
    files: Stamps,
    /// Each file that changed during the last build, with how many builds in a row it has done so.
    restless: HashMap<PathBuf, usize>,
}

impl Builder {
    /// Gives the artifact's reference, and whether it is a new one. `changed` are its files that no rule syncs.
    pub(crate) async fn build(
        &mut self,
        (cluster, project, context): (&Cluster, &Project, &Context),
        changed: &[PathBuf],
        reporter: &Reporter,
    ) -> Result<(String, bool), Error> {
        let artifact = &context.artifact;
        let located = |problem: Diagnostic| Error::Failed(problem.at(artifact.place.clone()).into());
        let base = |base: &berth_project::dev::Requirement| {
            Ok((base.alias.clone().unwrap_or(base.image.clone()), project.image(&base.image, None)?))
        };
        let bases: Vec<_> = artifact.requires.iter().map(base).try_collect().map_err(located)?;
        let pushes = artifact.push.unwrap_or(!images::is_local(cluster));
        let name = project.image(&artifact.image, Some("any")).map_err(located)?;
        let settings = format!("{:?}", (&artifact.docker, &artifact.custom, &bases, pushes, name));
        let last = self.builds.entry(artifact.image.clone()).or_default();
        // What the user has saved since the build has ended is the user's.
        let files = context.files();
        let is_self_made = |file: &PathBuf| {
            last.restless.get(file).is_some_and(|builds| *builds >= MAX_SELF_MADE)
                && files.get(file) == last.files.get(file)
        };
        if last.settings == settings && changed.iter().all(is_self_made) {
            for file in changed {
                let warning = Diagnostic::new(format!(
                    "{} has changed during {MAX_SELF_MADE} builds in a row, and starts no other",
                    file.display()
                ));
                reporter.warn(warning.hint("change it again, or if the build writes it, have the artifact ignore it"));
            }
            return Ok((last.reference.clone(), false));
        }
        let content = |file: &PathBuf| {
            (file.strip_prefix(&artifact.context).ok().map(PathBuf::from), std::fs::read(file).map(Digest::of).ok())
        };
        let digest = Digest::of(format!("{settings} {:?}", files.keys().map(content).collect_vec()));
        let reference = project.image(&artifact.image, Some(&format!("berth-{digest}"))).map_err(located)?;
        let is_new = reference != last.reference;
        if is_new {
            reporter.note(&format!("building {}", artifact.image));
            let (parsed, folder) = (Image::parse(&reference), artifact.context.display().to_string());
            let parts = parsed
                .iter()
                .flat_map(|parsed| [("IMAGE_REPO", parsed.name), ("IMAGE_TAG", parsed.tag.unwrap_or_default())]);
            let own = [
                ("IMAGE", &*reference),
                ("PUSH_IMAGE", if pushes { "true" } else { "false" }),
                ("BUILD_CONTEXT", &folder),
            ];
            let variables = own.into_iter().chain(parts).collect_vec();
            run_hooks(&artifact.hooks.before, &variables, reporter).await.map_err(located)?;
            run(context, &reference, &bases, &variables, pushes, reporter).await.map_err(located)?;
            run_hooks(&artifact.hooks.after, &variables, reporter).await.map_err(located)?;
            if !pushes {
                images::load(cluster, std::slice::from_ref(&reference), reporter).await?;
            }
            reporter.emit(Event::Built { image: &reference });
        }
        let count = |file: PathBuf| (file.clone(), last.restless.get(&file).unwrap_or(&0) + 1);
        let after = context.files();
        let restless = differences(&files, &after).into_iter().map(count).collect();
        *last = Build { reference: reference.clone(), settings, files: after, restless };
        Ok((reference, is_new))
    }
}

async fn run_hooks(hooks: &[HostHook], variables: &[(&str, &str)], reporter: &Reporter) -> Result<(), Diagnostic> {
    let environment =
        variables.iter().map(|(name, value)| (format!("SKAFFOLD_{name}"), (*value).to_owned())).collect_vec();
    for hook in hooks.iter().filter(|hook| hook.is_for_this_system()) {
        reporter.output(hook.program(), &hook.run(&environment).await?);
    }
    Ok(())
}

async fn run(
    context: &Context,
    reference: &str,
    bases: &[(String, String)],
    variables: &[(&str, &str)],
    pushes: bool,
    reporter: &Reporter,
) -> Result<(), Diagnostic> {
    let Artifact { image, context: folder, docker, custom, .. } = &context.artifact;
    if let Some(custom) = custom {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &custom.build_command])
            .current_dir(folder)
            .envs(bases.iter().cloned())
            .envs(variables.iter().copied());
        return program::run(&mut shell, image, reporter).await;
    }
    let Docker { target, build_args, network, cache_from, no_cache, cli_flags, .. } =
        docker.clone().unwrap_or_default();
    let mut build = Command::new("docker");
    build.args(["build", "--tag", reference, "--file"]).args(context.dockerfile());
    for (flag, values) in
        [("target", Vec::from_iter(target)), ("network", Vec::from_iter(network)), ("cache-from", cache_from)]
    {
        build.args(values.iter().map(|value| format!("--{flag}={value}")));
    }
    let own = build_args.iter().map(|(name, value)| (name.clone(), value.to_text()));
    for (name, value) in bases.iter().cloned().chain(own) {
        // By name, since other users can see a process's arguments.
        build.arg(format!("--build-arg={name}")).env(name, value);
    }
    program::run(build.args(no_cache.then_some("--no-cache")).args(cli_flags).arg(folder), image, reporter).await?;
    if pushes {
        program::run(Command::new("docker").args(["push", "--", reference]), image, reporter).await
    } else {
        Ok(())
    }
}

//! Builds artifacts with Docker or with the user's command.

use std::collections::HashMap;
use std::path::PathBuf;

use berth_cluster::Cluster;
use berth_engine::Error;
use berth_manifest::{Diagnostic, Digest, Image};
use berth_project::Project;
use berth_project::dev::{Artifact, Docker};
use itertools::Itertools;
use tokio::process::Command;

use crate::context::Context;
use crate::watcher::differences;
use crate::{Event, Reporter, images, program};

/// After this many builds in a row during which one file has changed, the build is taken to write it.
const MAX_SELF_MADE: usize = 3;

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
        let is_self_made = |file: &PathBuf| last.restless.get(file).is_some_and(|builds| *builds >= MAX_SELF_MADE);
        if last.settings == settings && changed.iter().all(is_self_made) {
            for file in changed.iter().filter(|file| last.restless.remove(*file).is_some()) {
                let warning =
                    Diagnostic::new(format!("{} changes during each build, so it is not built again", file.display()));
                reporter
                    .warn(warning.hint("if the build writes it, list it in .dockerignore or in `dependencies.ignore`"));
            }
            return Ok((last.reference.clone(), false));
        }
        let files = context.files();
        let content = |file: &PathBuf| {
            (file.strip_prefix(&artifact.context).ok().map(PathBuf::from), std::fs::read(file).map(Digest::of).ok())
        };
        let digest = Digest::of(format!("{settings} {:?}", files.keys().map(content).collect_vec()));
        let reference = project.image(&artifact.image, Some(&format!("berth-{digest}"))).map_err(located)?;
        let is_new = reference != last.reference;
        if is_new {
            reporter.note(&format!("building {}", artifact.image));
            run(context, &reference, &bases, pushes, reporter).await.map_err(located)?;
            if !pushes {
                images::load(cluster, std::slice::from_ref(&reference), reporter).await?;
            }
            reporter.emit(Event::Built { image: &reference });
        }
        let count = |file: PathBuf| (file.clone(), last.restless.get(&file).unwrap_or(&0) + 1);
        let restless = differences(&files, &context.files()).into_iter().map(count).collect();
        *last = Build { reference: reference.clone(), settings, restless };
        Ok((reference, is_new))
    }
}

async fn run(
    context: &Context,
    reference: &str,
    bases: &[(String, String)],
    pushes: bool,
    reporter: &Reporter,
) -> Result<(), Diagnostic> {
    let Artifact { image, context: folder, docker, custom, .. } = &context.artifact;
    if let Some(custom) = custom {
        let (mut shell, parsed) = (Command::new("sh"), Image::parse(reference));
        shell.args(["-c", &custom.build_command]).current_dir(folder).envs(bases.iter().cloned());
        shell.env("IMAGE", reference).env("PUSH_IMAGE", pushes.to_string()).env("BUILD_CONTEXT", folder);
        shell.envs(
            parsed
                .iter()
                .flat_map(|parsed| [("IMAGE_REPO", parsed.name), ("IMAGE_TAG", parsed.tag.unwrap_or_default())]),
        );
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
    let own = build_args
        .iter()
        .map(|(name, value)| (name.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into)));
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

//! Which files belong to an artifact.

use std::path::{Path, PathBuf};

use berth_manifest::Source;
use berth_project::dev::Artifact;
use berth_project::{Glob, Input};

use crate::watcher::{Stamps, scan};

pub(crate) struct Context {
    pub(crate) artifact: Artifact,
    /// Globs, each with whether it takes files in. The last that matches decides.
    rules: Vec<(Glob, bool)>,
    /// What the build reads beyond the context.
    outside: Vec<PathBuf>,
    /// The project's own files, for which a deploy is enough.
    inputs: Vec<Input>,
}

impl Context {
    pub(crate) fn new(artifact: Artifact, inputs: &[Input]) -> Self {
        let (mut rules, mut outside) = (Vec::new(), Vec::new());
        if let Some(custom) = &artifact.custom {
            let (paths, ignore) = (&custom.dependencies.paths, &custom.dependencies.ignore);
            if !paths.is_empty() && !paths.iter().any(|path| matches!(path.text(), "." | "")) {
                rules
                    .extend([(Glob::new("*"), false)].into_iter().chain(paths.iter().map(|glob| (glob.clone(), true))));
            }
            let folder = |glob: &Glob| Input::new(&artifact.context.join(glob.fixed_start())).path;
            outside.extend(paths.iter().filter(|glob| glob.text().starts_with("../")).map(folder));
            rules.extend(ignore.iter().map(|glob| (glob.clone(), false)));
        } else if let Ok(source) = Source::open(&artifact.context.join(".dockerignore")) {
            let lines = source.text().lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            rules.extend(lines.map(|line| (Glob::new(line.trim_start_matches(['!', '/'])), line.starts_with('!'))));
        }
        Self { artifact, rules, outside, inputs: inputs.to_vec() }
    }

    pub(crate) fn dockerfile(&self) -> Option<PathBuf> {
        let docker = self.artifact.docker.as_ref()?;
        Some(self.artifact.context.join(docker.dockerfile.as_deref().unwrap_or(Path::new("Dockerfile"))))
    }

    pub(crate) fn roots(&self) -> impl Iterator<Item = PathBuf> {
        [self.artifact.context.clone()].into_iter().chain(self.dockerfile()).chain(self.outside.clone())
    }

    fn is_ignored(&self, relative: &Path) -> bool {
        let is_hit = |glob: &Glob| {
            relative.ancestors().filter_map(Path::to_str).any(|path| !path.is_empty() && glob.matches(path))
        };
        self.rules.iter().rfind(|(glob, _)| is_hit(glob)).is_some_and(|(_, takes_in)| !takes_in)
    }

    /// For a folder, whether it may have files that are.
    pub(crate) fn covers(&self, path: &Path, is_folder: bool) -> bool {
        if self.dockerfile().is_some_and(|file| file == path || self.artifact.context.join(".dockerignore") == path) {
            return true;
        }
        let Ok(relative) = path.strip_prefix(&self.artifact.context) else {
            return self.outside.iter().any(|root| path.starts_with(root));
        };
        if !is_folder {
            let is_read = self.artifact.is_built() && !self.is_ignored(relative);
            return self.is_synced(path)
                || is_read && !self.inputs.iter().any(|input| input.owns(path, &self.artifact.context));
        }
        let may_reach = |glob: &Glob| {
            let fixed = glob.fixed_start();
            let folder = format!("{}/", relative.display());
            fixed.starts_with(&folder) || folder.starts_with(fixed) || relative.as_os_str().is_empty()
        };
        let taken_in = self.rules.iter().filter(|(_, takes_in)| *takes_in).map(|(glob, _)| glob);
        let synced = self.artifact.sync.manual.iter().map(|rule| &rule.src);
        !self.is_ignored(relative) && self.artifact.is_built() || taken_in.chain(synced).any(may_reach)
    }

    pub(crate) fn is_synced(&self, file: &Path) -> bool {
        !self.artifact.destinations(file).is_empty()
    }

    pub(crate) fn files(&self) -> Stamps {
        scan(self.roots(), |path, is_folder| self.covers(path, is_folder)).0
    }
}

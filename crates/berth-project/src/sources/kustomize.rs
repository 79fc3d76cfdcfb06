//! Builds a kustomization with the real `kustomize`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_manifest::{Diagnostic, Source, ValueExt, yaml};
use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use super::cache;
use crate::process;

pub(crate) const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// With any of these, a build can read more than the files that the kustomization names.
const OPAQUE_KEYS: [&str; 6] =
    ["generators", "helmChartInflationGenerator", "helmCharts", "helmGlobals", "transformers", "validators"];

pub(crate) struct Kustomization {
    /// A folder, or a Git URL as kustomize takes it.
    target: String,
    arguments: Vec<String>,
}

impl Kustomization {
    pub(crate) fn new(target: &str, folder: &Path, arguments: Vec<String>) -> Self {
        let local = folder.join(target);
        let is_remote = !local.exists()
            && (target.contains("://") || target.starts_with("git@") || target.starts_with("github.com/"));
        Self { target: if is_remote { target.to_owned() } else { local.to_string_lossy().into_owned() }, arguments }
    }

    pub(super) fn is_local(&self) -> bool {
        Path::new(&self.target).exists()
    }

    pub(super) async fn build(&self) -> Result<Arc<Source>, Diagnostic> {
        let target = &self.target;
        let program = process::find("kustomize", &format!("the kustomization {target}"), "https://kustomize.io")?;
        let name = format!("{target} (built by kustomize)");
        let subject = format!("{:?} {:?}", Path::new(target).canonicalize().ok(), self.arguments);
        let inputs = self.hash_inputs(&program);
        if let Some(text) = inputs.and_then(|inputs| cache::get(&subject, &inputs)) {
            return Ok(Source::new(name, text));
        }
        let mut command = Command::new(&program);
        command.arg("build").args(&self.arguments).args(["--", target]);
        let built =
            process::run(&mut command, "", &name).await?.check(|| format!("kustomize cannot build {target}"))?.stdout;
        // A file may have been saved while kustomize ran.
        if let Some(inputs) = inputs.filter(|inputs| self.hash_inputs(&program).as_ref() == Some(inputs)) {
            cache::put(&subject, &inputs, built.text());
        }
        Ok(built)
    }

    /// What it reads, or where that cannot be known, the folders in which that is likely to be.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let mut inputs = Inputs::default();
        inputs.add_folder(Path::new(&self.target));
        inputs.files.into_iter().chain(inputs.seen.into_iter().filter(|_| inputs.is_incomplete)).sorted().collect()
    }

    /// The hash of the program and of all that it will read, if that can be known.
    fn hash_inputs(&self, program: &Path) -> Option<[u8; 32]> {
        let is_plain =
            |argument: &String| argument.starts_with("--load-restrictor") || argument.starts_with("LoadRestrictions");
        let stamp = program.metadata().ok().filter(|_| self.arguments.iter().all(is_plain))?;
        let mut inputs = Inputs::default();
        inputs.hash.update(format!("{program:?} {} {:?}", stamp.len(), stamp.modified().ok()?));
        inputs.add_folder(Path::new(&self.target));
        (!inputs.is_incomplete).then(|| inputs.hash.finalize().into())
    }
}

#[derive(Default)]
struct Inputs {
    is_incomplete: bool,
    files: Vec<PathBuf>,
    hash: Sha256,
    seen: HashSet<PathBuf>,
}

impl Inputs {
    fn add_folder(&mut self, folder: &Path) {
        self.is_incomplete |= self.try_folder(folder).is_none();
    }

    fn try_folder(&mut self, folder: &Path) -> Option<()> {
        let folder = folder.canonicalize().ok()?;
        if !self.seen.insert(folder.clone()) {
            return Some(());
        }
        let file = KUSTOMIZATION_FILES.iter().map(|name| folder.join(name)).find(|file| file.is_file())?;
        self.add_file(&file)?;
        let (kustomization, _) = yaml::load_all(&Source::open(&file).ok()?).into_iter().next()?.ok()?;
        self.is_incomplete |= OPAQUE_KEYS.iter().any(|key| !kustomization[key].is_null());
        for entry in ["resources", "bases", "components"].iter().flat_map(|key| kustomization[key].items()) {
            // What is neither a file nor a kustomization here is remote.
            let path = folder.join(entry.text());
            if path.is_file() {
                self.add_file(&path)?;
            } else {
                self.add_folder(&path);
            }
        }
        let others =
            kustomization.entries().filter(|(key, _)| !matches!(key.as_str(), "resources" | "bases" | "components"));
        others.into_iter().try_for_each(|(key, value)| self.add_mentioned(key, value, &folder))
    }

    /// Any string that names a file counts, whichever of kustomize's many settings it is in.
    fn add_mentioned(&mut self, key: &str, value: &Value, folder: &Path) -> Option<()> {
        value.entries().try_for_each(|(key, child)| self.add_mentioned(key, child, folder))?;
        value.items().iter().try_for_each(|item| self.add_mentioned(key, item, folder))?;
        let Some(text) = value.as_str().filter(|text| !text.contains('\n')) else { return Some(()) };
        let is_path_setting =
            ["path", "files", "envs", "env", "crds", "configurations", "patchesStrategicMerge"].contains(&key);
        if is_path_setting && text.contains("://") {
            return None;
        }
        self.files.extend(is_path_setting.then(|| folder.join(text)));
        // A generator's file can be given as KEY=PATH.
        let paths = [Some(text), text.split_once('=').map(|(_, path)| path)].into_iter().flatten();
        for path in paths.map(|path| folder.join(path)).filter(|path| path.is_file()) {
            let content = self.add_file(&path)?;
            // A line with no value takes it from the environment.
            let is_bare =
                |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with('#') && !line.contains('=');
            if matches!(key, "envs" | "env") && String::from_utf8_lossy(&content).lines().any(is_bare) {
                return None;
            }
        }
        Some(())
    }

    fn add_file(&mut self, path: &Path) -> Option<Vec<u8>> {
        self.files.push(path.to_owned());
        let content = std::fs::read(path).ok()?;
        self.hash.update(format!("{path:?} {}", content.len()));
        self.hash.update(&content);
        Some(content)
    }
}

//! Drafts a `berth.yaml` from what a folder has.

use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, Source, read_objects};
use itertools::Itertools;
use serde_json::json;
use walkdir::WalkDir;

use crate::load::project_file_in;
use crate::sources::{KUSTOMIZATION_FILES, Kustomization, is_manifest};

const OTHERS_CODE: [&str; 3] = ["node_modules", "target", "vendor"];

/// Where a folder has the app in several forms, all but the first are comments.
pub fn draft(folder: &Path, name: &str, namespace: Option<&str>) -> Result<String, Diagnostic> {
    if let Some(file) = project_file_in(folder) {
        return Err(Diagnostic::new(format!("{} is a project already", file.display())).hint("`berth plan` reads it"));
    }
    let root =
        folder.canonicalize().map_err(|error| Diagnostic::new(format!("cannot read {}: {error}", folder.display())))?;
    let (mut charts, mut kustomizations, mut files) = (Vec::new(), Vec::new(), Vec::new());
    let is_own = |name: &str| !name.starts_with('.') && !OTHERS_CODE.contains(&name);
    let mut entries = WalkDir::new(&root)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|own| own.depth() == 0 || is_own(&own.file_name().to_string_lossy()));
    while let Some(entry) = entries.next() {
        let Ok(path) = entry.map(walkdir::DirEntry::into_path) else { continue };
        if path.join("Chart.yaml").is_file() {
            charts.push(path);
            entries.skip_current_dir();
        } else if KUSTOMIZATION_FILES.iter().any(|name| path.join(name).is_file()) {
            kustomizations.push((Kustomization::new(".", &path, Vec::new()).files(), path));
        } else if path.is_file() && is_manifest(&path) {
            files.push(path);
        }
    }
    let is_read_by = |inputs: &[PathBuf], path: &Path| inputs.iter().any(|input| input.starts_with(path));
    let is_plain = |file: &&PathBuf| {
        let has_objects = Source::open(file).is_ok_and(|source| !read_objects(&source, &mut Vec::new()).is_empty());
        has_objects
            && !kustomizations.iter().any(|(inputs, folder)| file.starts_with(folder) || is_read_by(inputs, file))
    };
    let plain = files.iter().filter(is_plain).collect_vec();
    let is_whole = |folder: &&Path| {
        let is_clean = files.iter().filter(|file| file.starts_with(folder)).all(|file| plain.contains(&file));
        *folder != root
            && folder.starts_with(&root)
            && is_clean
            && !charts.iter().any(|chart| chart.starts_with(folder))
    };
    let relative = |path: &Path| {
        json!(
            Some(path.strip_prefix(&root).unwrap_or(path).to_string_lossy())
                .filter(|own| !own.is_empty())
                .unwrap_or(".".into())
        )
    };
    let manifests = plain
        .iter()
        .map(|file| file.ancestors().take_while(is_whole).last().unwrap_or(file))
        .dedup()
        .map(relative)
        .join(", ");
    let is_base = |folder: &Path| {
        let mut others = kustomizations.iter().filter(|(_, other)| other != folder);
        others.any(|(inputs, _)| KUSTOMIZATION_FILES.iter().any(|name| inputs.contains(&folder.join(name))))
    };
    let overlays = kustomizations
        .iter()
        .filter(|(_, folder)| !is_base(folder))
        .map(|(_, folder)| format!("kustomize: {}", relative(folder)));
    let mut sources = (!plain.is_empty())
        .then(|| format!("manifests: [{manifests}]"))
        .into_iter()
        .chain(overlays)
        .chain(charts.iter().map(|chart| format!("chart: {}", relative(chart))));
    let first = sources
        .next()
        .ok_or_else(|| Diagnostic::new(format!("{} has no manifest, kustomization or chart", folder.display())))?;
    let namespace = namespace.map(|namespace| format!("namespace: {}\n", json!(namespace))).unwrap_or_default();
    let others = sources.map(|source| format!("  # - {source}\n")).join("");
    Ok(format!("name: {}\n{namespace}sources:\n  - {first}\n{others}", json!(name)))
}

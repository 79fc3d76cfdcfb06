//! Turns files, folders and globs into a list of manifest files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use berth_manifest::Diagnostic;
use walkdir::WalkDir;

use crate::STDIN;
use crate::load::PROJECT_FILES;

pub(crate) const GLOB_CHARACTERS: [char; 3] = ['*', '?', '['];
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Each file comes once. A path that yields nothing is a problem, since a deploy would prune what it used to hold.
pub(super) fn expand(paths: &[PathBuf], problems: &mut Vec<Diagnostic>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in paths {
        match expand_one(path) {
            Ok(found) if found.is_empty() => {
                problems.push(Diagnostic::new(format!("{} has no .yaml, .yml or .json file", path.display())));
            }
            Ok(found) => files.extend(found),
            Err(problem) => problems.push(problem),
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    files
}

/// `text` below `folder`, whose own name must not be taken for a glob.
pub(super) fn join(folder: &Path, text: &str) -> PathBuf {
    let (text, plain) = (text.trim_start_matches("./"), folder.join(text.trim_start_matches("./")));
    match folder.to_str().filter(|_| text.contains(GLOB_CHARACTERS) && !plain.exists()) {
        Some(folder) => Path::new(&glob::Pattern::escape(folder)).join(text),
        None if plain.as_os_str().is_empty() => PathBuf::from("."),
        None => plain,
    }
}

/// The path, or of a glob the folder that all its matches are in.
pub(super) fn base(path: &Path) -> &Path {
    path.ancestors().find(|own| own.exists() || !own.to_string_lossy().contains(GLOB_CHARACTERS)).unwrap_or(path)
}

fn expand_one(path: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    match path.to_str().filter(|text| text.contains(GLOB_CHARACTERS) && !path.exists()) {
        Some(pattern) => expand_glob(pattern),
        None if path != STDIN && path.is_dir() => walk(path),
        // A file that is named outright is read whatever its extension.
        None => Ok(vec![path.to_owned()]),
    }
}

fn expand_glob(pattern: &str) -> Result<Vec<PathBuf>, Diagnostic> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(pattern, options)
        .map_err(|error| Diagnostic::new(format!("{pattern} is not a valid glob: {}", error.msg)))?;
    let mut files = Vec::new();
    for found in matches {
        files.extend(walk(&found.map_err(|error| Diagnostic::new(error.to_string()))?)?);
    }
    Ok(files)
}

/// Hidden files and folders, such as `.github` and editors' lock files, are not manifests.
fn walk(root: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let is_hidden =
        |path: &Path| path != root && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut files = Vec::new();
    for entry in WalkDir::new(root)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry.path()))
    {
        match entry {
            Ok(entry) if !entry.file_type().is_dir() && is_manifest(entry.path()) => files.push(entry.into_path()),
            Err(error) if !error.path().is_some_and(is_hidden) => {
                return Err(Diagnostic::new(format!("cannot read {}: {error}", root.display())));
            }
            _ => {}
        }
    }
    Ok(files)
}

pub(crate) fn is_manifest(path: &Path) -> bool {
    let is_project = PROJECT_FILES.iter().any(|name| path.ends_with(name));
    !is_project
        && path
            .extension()
            .is_some_and(|extension| EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)))
}

//! Checks the licences of all that goes into the program, and gathers their texts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Result, ensure};
use berth_manifest::ValueExt;
use itertools::Itertools;
use serde_json::Value;
use spdx::{Expression, ParseMode};

/// None of them binds the program as a whole. MPL-2.0 binds its own files, which Berth does not change.
const ALLOWED: [&str; 13] = [
    "0BSD",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "BSL-1.0",
    "CC0-1.0",
    "ISC",
    "MIT",
    "MIT-0",
    "MPL-2.0",
    "Unicode-3.0",
    "Zlib",
    "bzip2-1.0.6",
];

fn is_allowed(license: &str) -> bool {
    let is_listed = |required: &spdx::LicenseReq| required.license.id().is_some_and(|id| ALLOWED.contains(&id.name));
    Expression::parse_mode(license, ParseMode::LAX).is_ok_and(|expression| expression.evaluate(is_listed))
}

fn cargo_says(arguments: &str) -> Result<String> {
    crate::printed(crate::cargo().args(arguments.split(' ')).stderr(Stdio::inherit()))
}

/// Gives each crate as `NAME vVERSION`.
pub(crate) fn check() -> Result<BTreeSet<String>> {
    let tree = cargo_says("tree --locked --package berth --edges normal --prefix none --format {p}|{l}")?;
    let crates = tree.lines().filter_map(|line| line.trim_end_matches(" (*)").split_once('|')).unique().collect_vec();
    let refused = crates
        .iter()
        .filter(|(_, license)| !is_allowed(license))
        .map(|(name, license)| format!("{name}: {license:?}"))
        .join("\n");
    ensure!(!crates.is_empty() && refused.is_empty(), "these have no licence that Berth can ship:\n{refused}");
    Ok(crates.iter().map(|(name, _)| name.split(' ').take(2).join(" ")).collect())
}

/// Each text once, under the crates that have it.
pub(crate) fn notices() -> Result<String> {
    let (shipped, mut users) = (check()?, BTreeMap::<String, Vec<String>>::new());
    let metadata: Value =
        serde_json::from_str(&cargo_says("metadata --locked --format-version 1 --filter-platform host-tuple")?)?;
    for package in metadata["packages"].items().iter().filter(|package| package["source"].is_string()) {
        let name = format!("{} v{}", package["name"].text(), package["version"].text());
        let Some(folder) = Path::new(package["manifest_path"].text()).parent().filter(|_| shipped.contains(&name))
        else {
            continue;
        };
        let is_notice = |file: &std::fs::DirEntry| {
            ["LICEN", "COPYING", "NOTICE"]
                .iter()
                .any(|start| file.file_name().to_string_lossy().to_uppercase().starts_with(start))
        };
        let mut texts = folder
            .read_dir()?
            .flatten()
            .filter(is_notice)
            .filter_map(|file| std::fs::read_to_string(file.path()).ok())
            .collect_vec();
        if texts.is_empty() {
            texts.push(format!("Licensed under {}.\n", package["license"].text()));
        }
        texts.into_iter().for_each(|text| users.entry(text).or_default().push(name.clone()));
    }
    Ok(users.iter().map(|(text, names)| format!("==== {}\n\n{text}\n", names.join(", "))).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_allowed_choice_is_enough() {
        let licenses = ["MIT/Apache-2.0", "GPL-3.0-only OR MIT", "GPL-3.0-only AND MIT", "AGPL-3.0-only", ""];
        assert_eq!(licenses.map(is_allowed), [true, true, false, false, false]);
    }
}

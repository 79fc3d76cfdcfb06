//! Keeps copies of the repositories that configs require.

use super::schema::Git;
use crate::process;
use berth_manifest::{Diagnostic, Digest};
use std::path::PathBuf;
use std::process::Command;

/// The folder of a shallow copy, which is brought up to date unless `sync` is false.
pub(super) fn checkout(git: &Git) -> Result<PathBuf, Diagnostic> {
    let program = process::find("git", "a config that is required from a repository", "https://git-scm.com")?;
    let reference = git.r#ref.as_deref().unwrap_or("HEAD");
    let cache = dirs::cache_dir().ok_or_else(|| Diagnostic::new("cannot find a cache folder; set HOME"))?;
    let folder = cache.join("berth/repositories").join(Digest::of(format!("{} {reference}", git.repo)).to_string());
    if git.sync == Some(false) && folder.join(".git/index").exists() {
        return Ok(folder);
    }
    let steps: [&[&str]; 3] = [
        &["init", "--quiet"],
        &["fetch", "--quiet", "--depth=1", "--", &git.repo, reference],
        &["checkout", "--quiet", "--force", "FETCH_HEAD"],
    ];
    for step in steps {
        let output = std::fs::create_dir_all(&folder).and_then(|()| {
            // Inside a Git hook, these would point the commands at the user's own repository.
            Command::new(&program)
                .args(step)
                .current_dir(&folder)
                .env_remove("GIT_DIR")
                .env_remove("GIT_WORK_TREE")
                .env_remove("GIT_INDEX_FILE")
                .output()
        });
        match output {
            Ok(output) if output.status.success() => {}
            Ok(output) => {
                return Err(Diagnostic::new("cannot fetch a required repository")
                    .note(String::from_utf8_lossy(&output.stderr).trim()));
            }
            Err(error) => return Err(Diagnostic::new(format!("cannot run git: {error}"))),
        }
    }
    Ok(folder)
}

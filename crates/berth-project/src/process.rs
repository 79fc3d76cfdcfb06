//! Runs other programs.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use berth_manifest::{Diagnostic, Source};
use tokio::process::Command;
use tokio::sync::Semaphore;

/// A project may have hundreds of charts, and each Helm takes some 60 MB and five open files.
static TURNS: Semaphore = Semaphore::const_new(16);

pub(crate) struct Output {
    pub(crate) status: ExitStatus,
    pub(crate) stdout: Arc<Source>,
    pub(crate) stderr: String,
}

impl Output {
    /// `what` says what was tried, as in "kustomize cannot build X".
    pub(crate) fn check(self, what: impl FnOnce() -> String) -> Result<Self, Diagnostic> {
        if self.status.success() {
            return Ok(self);
        }
        let said = self.stderr.trim().trim_start_matches("Error: ");
        Err(Diagnostic::new(format!("{} ({})", what(), self.status)).note(said))
    }
}

pub(crate) fn find(program: &str, purpose: &str, home_page: &str) -> Result<PathBuf, Diagnostic> {
    which::which(program).map_err(|_| {
        Diagnostic::new(format!("`{program}` is needed for {purpose}, and is not on PATH"))
            .hint(format!("install it from {home_page}"))
    })
}

/// `name` is what messages call its output.
///
/// The streams are nameless files. With pipes, a program's background children would keep this waiting.
pub(crate) async fn run(command: &mut Command, input: &str, name: &str) -> Result<Output, Diagnostic> {
    let _turn = TURNS.acquire().await;
    let run = async {
        let [mut stdin, mut stdout, mut stderr] = [tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?];
        stdin.write_all(input.as_bytes())?;
        stdin.rewind()?;
        let status = command
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?)
            .kill_on_drop(true)
            .status()
            .await?;
        stdout.rewind().and(stderr.rewind())?;
        Ok::<(_, File, File), io::Error>((status, stdout, stderr))
    };
    let (status, stdout, stderr) = run.await.map_err(|error| {
        Diagnostic::new(format!("cannot run `{}`: {error}", command.as_std().get_program().display()))
    })?;
    let stderr = Source::read(name, stderr).map_or_else(|problem| problem.message, |source| source.text().to_owned());
    Ok(Output { status, stdout: Source::read(name, stdout)?, stderr })
}

//! A sandbox of the benchmark's own, and the tools pointed at it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub(super) struct Cluster {
    home: PathBuf,
    path: OsString,
    pub(super) kubeconfig: String,
}

impl Cluster {
    pub(super) fn start(home: &Path, api_only: bool) -> Result<Self> {
        crate::run(crate::cargo().args(["build", "--release", "--package", "berth"]))?;
        let own = std::env::current_exe()?;
        let release = own.ancestors().nth(2).context("cannot find the target folder")?.join("release");
        let path = std::env::join_paths([release].into_iter().chain(std::env::split_paths(&crate::tools::fetch()?)))?;
        let mut cluster = Self { home: home.to_owned(), path, kubeconfig: String::new() };
        cluster.run(if api_only { "berth sandbox up --api-only" } else { "berth sandbox up" }, home)?;
        cluster.kubeconfig = cluster.run("berth sandbox kubeconfig --path", home)?.trim().to_owned();
        Ok(cluster)
    }

    /// The command's standard output.
    pub(super) fn run(&self, command_line: &str, folder: &Path) -> Result<String> {
        let mut words = command_line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(folder).env_clear();
        let output =
            command.env("PATH", &self.path).env("HOME", &self.home).env("KUBECONFIG", &self.kubeconfig).output()?;
        ensure!(output.status.success(), "`{command_line}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Waits until the controllers have digested the last step, so that the next does not pay for it.
    pub(super) fn settle(&self) -> Result<()> {
        let version = || self.run("kubectl get --raw /api/v1/namespaces/default/limitranges", &self.home);
        let mut last = version()?;
        loop {
            std::thread::sleep(Duration::from_millis(500));
            if std::mem::replace(&mut last, version()?) == last {
                return Ok(());
            }
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = self.run("berth sandbox down", &self.home) {
            eprintln!("{error}");
        }
    }
}

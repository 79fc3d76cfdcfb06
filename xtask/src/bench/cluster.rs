//! An API server of the benchmark's own, and the tools pointed at it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use berth_cluster::ConnectOptions;
use itertools::Itertools;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::median;

/// How often a short command is run.
const REPEATS: usize = 25;

pub(super) struct Cluster {
    home: TempDir,
    path: OsString,
    /// The one that the tools get, which may lead through a delay.
    pub(super) kubeconfig: PathBuf,
    direct: PathBuf,
    pub(super) runtime: Runtime,
}

#[derive(Default, Clone)]
pub(super) struct Measure {
    pub(super) seconds: f64,
    pub(super) cpu_seconds: f64,
    pub(super) megabytes: f64,
    pub(super) output: String,
}

impl Cluster {
    pub(super) fn start() -> Result<Self> {
        let tools = crate::tools::fetch()?;
        let path = std::env::join_paths([crate::built("release")?].into_iter().chain(std::env::split_paths(&tools)))?;
        let (home, runtime) = (TempDir::new()?, Runtime::new()?);
        let mut cluster = Self { home, path, kubeconfig: PathBuf::new(), direct: PathBuf::new(), runtime };
        std::fs::create_dir(cluster.folder())?;
        cluster.run("berth sandbox up --api-only")?;
        cluster.direct = cluster.run("berth sandbox kubeconfig --path")?.trim().into();
        cluster.kubeconfig = cluster.direct.clone();
        Ok(cluster)
    }

    /// Where commands run.
    pub(super) fn folder(&self) -> PathBuf {
        self.home.path().join("app")
    }

    pub(super) fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(std::fs::write(self.folder().join(name), text)?)
    }

    pub(super) fn has(&self, program: &str) -> bool {
        std::env::split_paths(&self.path).any(|folder| folder.join(program).is_file())
    }

    /// Arguments are split at spaces.
    pub(super) fn command(&self, command_line: &str) -> Command {
        let mut words = command_line.split(' ');
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(self.folder()).env_clear().env("BERTH_NAME", "bench");
        command.env("PATH", &self.path).env("HOME", self.home.path()).env("KUBECONFIG", &self.kubeconfig);
        command.envs(std::env::vars_os().filter(|(name, _)| name == "KUBEBUILDER_ASSETS"));
        command
    }

    /// The command's standard output. It meets no delay.
    pub(super) fn run(&self, command_line: &str) -> Result<String> {
        let output = self.command(command_line).env("KUBECONFIG", &self.direct).output()?;
        ensure!(output.status.success(), "`{command_line}` failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    pub(super) fn measure(&self, command_line: &str) -> Result<Measure> {
        let started = Instant::now();
        let output =
            self.command(&format!("time --format=%M/%U/%S {command_line}")).output().context("GNU time is needed")?;
        let (seconds, errors) = (started.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
        // A diff says with 1 that there is one.
        let is_diff = command_line.contains(" diff ") && output.status.code() == Some(1);
        ensure!(output.status.success() || is_diff, "`{command_line}` failed: {}", errors.lines().take(3).join("\n"));
        let usage =
            errors.lines().last().unwrap_or_default().split('/').filter_map(|number| number.parse::<f64>().ok());
        let (kilobytes, user, system) = usage.collect_tuple().context("time has printed no usage")?;
        Ok(Measure {
            seconds,
            cpu_seconds: user + system,
            megabytes: kilobytes / 1024.0,
            output: String::from_utf8(output.stdout)?,
        })
    }

    /// The median seconds of commands that take turns, each with a text that it must print.
    pub(super) fn race<const N: usize>(&self, runners: [(&str, &str); N]) -> Result<[f64; N]> {
        let mut times = runners.map(|_| Vec::<f64>::new());
        for round in 0..REPEATS {
            for ((command_line, expected), times) in runners.iter().zip(&mut times) {
                // A slow one varies less.
                if round < 3 || times.iter().sum::<f64>() < 3.0 {
                    let measure = self.measure(command_line)?;
                    ensure!(measure.output.contains(expected), "`{command_line}` did not print {expected:?}");
                    times.push(measure.seconds);
                }
            }
        }
        Ok(times.map(median))
    }

    /// A new connection, by the tools' way.
    pub(super) fn connect(&self) -> Result<berth_cluster::Cluster> {
        self.connect_by(&self.kubeconfig)
    }

    fn connect_by(&self, kubeconfig: &Path) -> Result<berth_cluster::Cluster> {
        let _context = self.runtime.enter();
        Ok(berth_cluster::Cluster::new(&ConnectOptions {
            kubeconfigs: Some(vec![kubeconfig.into()]),
            ..ConnectOptions::default()
        })?)
    }

    /// All that the server has answered so far, its own few included.
    pub(super) fn requests(&self) -> Result<f64> {
        let metrics = self.runtime.block_on(self.connect_by(&self.direct)?.get_path("/metrics"))?;
        let counts = std::str::from_utf8(&metrics)?.lines().filter(|line| line.starts_with("apiserver_request_total{"));
        Ok(counts.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = self.run("berth sandbox down") {
            eprintln!("{error}");
        }
    }
}

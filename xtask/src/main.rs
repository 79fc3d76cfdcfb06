//! `cargo xtask`: runs Berth's tests and benchmarks with the programs that they need, and packs it.
#![expect(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod dist;
mod licenses;
mod tools;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Fetch what the tests need, and run them
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Time Berth beside kubectl, Helm and kapp
    Bench(bench::Options),
    /// Build an archive and a Debian package
    Dist(dist::Options),
    /// Check the licences of the dependencies
    Licenses,
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Test { args } => {
            let path = tools::fetch()?;
            if rustix::process::geteuid().is_root() {
                tools::install_system_packages()?;
            }
            // Many tests mostly wait for a controller or a lease.
            let threads = 2 * std::thread::available_parallelism()?.get();
            let threads = std::env::var("RUST_TEST_THREADS").unwrap_or(threads.to_string());
            let mut test = cargo();
            // The cluster's programs take most of the time, and less of it if they may keep more garbage.
            test.env("PATH", path).env("RUST_TEST_THREADS", threads).env("GOGC", "300");
            run(test.args(["test", "--workspace"]).args(args))
        }
        Task::Bench(options) => bench::run(&options),
        Task::Dist(options) => dist::pack(options),
        Task::Licenses => licenses::check().map(|crates| println!("all {} crates can be shipped", crates.len())),
    }
}

fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

/// The folder of a profile's programs.
fn built(profile: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("cannot find the target folder")?.join(profile))
}

fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace());
    // Build scripts would see this program's own package variables change, and run again.
    let own = std::env::vars_os().map(|(name, _)| name);
    for name in own.filter(|name| {
        ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    }) {
        cargo.env_remove(name);
    }
    cargo
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.status().with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed with {status}");
    Ok(())
}

fn printed(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} has failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

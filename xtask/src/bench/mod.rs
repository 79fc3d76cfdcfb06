//! Times Berth and its peers on the same apps and the same API server, in turns. `docs/performance.md` has the method.

mod app;
mod cluster;
mod commands;
mod delay;
mod deploys;
mod floor;
mod live;
mod surroundings;

use std::path::PathBuf;

use anyhow::Result;
use itertools::Itertools;

use self::cluster::Cluster;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// [default: all]
    parts: Vec<Part>,
    /// The sizes of the app, each with the round trip in milliseconds
    #[arg(long, value_name = "OBJECTS@MS", value_delimiter = ',', value_parser = deploys::parse_case)]
    #[arg(default_value = "36@0,36@20,1000@0,1000@20,10000@0,10000@20")]
    cases: Vec<deploys::Case>,
    /// How many turns a tool takes at most
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// A tool whose turns would take more seconds than this takes fewer, spread over the rounds
    #[arg(long, default_value_t = 30.0)]
    seconds: f64,
    /// The peers to leave out
    #[arg(long, value_delimiter = ',', value_parser = ["kubectl", "helm", "kapp"])]
    without: Vec<String>,
    /// A folder with checkouts of kube-prometheus and argo-cd
    #[arg(long, default_value = "../shared/corpus/apps")]
    apps: PathBuf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Deploys,
    RealApps,
    References,
    Dev,
    Readiness,
    Commands,
    Webhook,
    Crowd,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // The floor and the proxy are this program, and must not be slow.
    if cfg!(debug_assertions) {
        crate::run(crate::cargo().args(["build", "--release", "--workspace"]))?;
        return crate::run(
            std::process::Command::new(crate::built("release")?.join("xtask")).args(std::env::args_os().skip(1)),
        );
    }
    let all = <Part as clap::ValueEnum>::value_variants();
    for part in if options.parts.is_empty() { all } else { &options.parts } {
        match part {
            Part::Deploys => options.cases.iter().try_for_each(|case| deploys::time(*case, options))?,
            Part::RealApps => surroundings::real_apps(options)?,
            Part::References => surroundings::references(&Cluster::start()?)?,
            Part::Crowd => surroundings::crowd(&Cluster::start()?)?,
            Part::Dev => live::save_to_write(&Cluster::start()?)?,
            Part::Readiness => live::readiness(&Cluster::start()?)?,
            Part::Commands => commands::time(&Cluster::start()?)?,
            Part::Webhook => live::webhook(&Cluster::start()?)?,
        }
    }
    Ok(())
}

/// The value below which this share of them lies.
fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let sorted = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
    sorted.get((sorted.len() as f64 * share) as usize).or(sorted.last()).copied().unwrap_or(f64::NAN)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

fn print_header(columns: &[&str]) {
    println!("\n| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

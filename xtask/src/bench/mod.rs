//! Times each tool on the same app and the same control plane, in turns. `docs/performance.md` has the method.

mod app;
mod cluster;
mod preflight;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::cluster::Cluster;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Rounded down to a multiple of 5, for the five kinds
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(5..))]
    objects: u32,
    /// How often each tool takes each step
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Leave out the controllers, which share the cores and react to each write
    #[arg(long)]
    api_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tool {
    Berth,
    BerthWithPreflight,
    Kubectl,
    Helm,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Install,
    NoChange,
    OneChange,
    Delete,
}

const TOOLS: [Tool; 4] = [Tool::Berth, Tool::BerthWithPreflight, Tool::Kubectl, Tool::Helm];
const STEPS: [Step; 4] = [Step::Install, Step::NoChange, Step::OneChange, Step::Delete];

impl Tool {
    fn label(self) -> &'static str {
        match self {
            Self::Berth => "berth --no-preflight",
            Self::BerthWithPreflight => "berth",
            Self::Kubectl => "kubectl --server-side",
            Self::Helm => "helm",
        }
    }

    /// Run in the chart's folder. Nobody waits for readiness, and Helm's rate limit is lifted.
    fn command_line(self, step: Step) -> &'static str {
        match (self, step) {
            (Self::Berth | Self::BerthWithPreflight, Step::Delete) => "berth delete --name bench --yes --no-wait",
            (Self::Berth, _) => "berth deploy templates --name bench --yes --no-wait --no-preflight",
            (Self::BerthWithPreflight, _) => "berth deploy templates --name bench --yes --no-wait",
            (Self::Kubectl, Step::Delete) => "kubectl delete --filename templates --wait=false",
            (Self::Kubectl, _) => "kubectl apply --server-side --filename templates",
            (Self::Helm, Step::Delete) => "helm uninstall bench --qps 10000 --burst-limit 10000",
            (Self::Helm, _) => "helm upgrade --install bench . --qps 10000 --burst-limit 10000",
        }
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let (chart, groups) = (scratch.path().join("chart"), options.objects as usize / app::KINDS.len());
    let cluster = Cluster::start(scratch.path(), options.api_only)?;
    let mut times: BTreeMap<(Tool, Step), Vec<Duration>> = BTreeMap::new();
    for round in 0..options.rounds as usize {
        eprintln!("round {} of {}", round + 1, options.rounds);
        // No tool always meets the emptiest cluster.
        for (turn, tool) in TOOLS.into_iter().cycle().skip(round).take(TOOLS.len()).enumerate() {
            let namespace = format!("bench-{round}-{turn}");
            cluster.run(&format!("kubectl create namespace {namespace}"), scratch.path())?;
            for step in STEPS {
                times.entry((tool, step)).or_default().push(time(&cluster, tool, step, &namespace, &chart, groups)?);
            }
        }
    }
    print_table(groups * app::KINDS.len(), &times);
    preflight::time(&cluster, &chart, options.rounds as usize)?;
    time_rendering(&cluster, &chart, groups * app::KINDS.len(), options.rounds as usize)
}

fn time_rendering(cluster: &Cluster, chart: &Path, objects: usize, rounds: usize) -> Result<()> {
    std::fs::write(chart.join("kustomization.yaml"), "resources: [templates/app.yaml]\n")?;
    let command_lines = ["berth render templates", "helm template .", "berth render .", "kustomize build ."];
    let mut times = command_lines.map(|_| Vec::new());
    cluster.settle()?;
    // These are short, and so vary more.
    for _ in 0..3 * rounds {
        for (command_line, times) in command_lines.iter().zip(&mut times) {
            let started = Instant::now();
            let output = cluster.run(command_line, chart)?;
            times.push(started.elapsed());
            ensure!(output.matches("\nkind: ").count() == objects, "`{command_line}` did not print {objects} objects");
        }
    }
    let [plain, helm, cached, kustomize] = times.map(|times| median(&times));
    println!("\n| Rendering {objects} objects, median seconds | Berth | Peer |\n|---|---|---|");
    println!("| Plain manifests, beside `helm template` | {plain:.3} ({:.1}x) | {helm:.3} |", helm / plain);
    println!(
        "| An unchanged kustomization, beside `kustomize build` | {cached:.3} ({:.1}x) | {kustomize:.3} |",
        kustomize / cached
    );
    Ok(())
}

fn median(times: &[Duration]) -> f64 {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted.get(sorted.len() / 2).map_or(f64::NAN, Duration::as_secs_f64)
}

fn time(cluster: &Cluster, tool: Tool, step: Step, namespace: &str, chart: &Path, groups: usize) -> Result<Duration> {
    let setting = if step < Step::OneChange { "first" } else { "second" };
    app::write(chart, groups, setting)?;
    cluster.settle()?;
    let started = Instant::now();
    cluster.run(&format!("{} --namespace {namespace}", tool.command_line(step)), chart)?;
    let elapsed = started.elapsed();

    let get = format!("kubectl get {} --namespace {namespace} --selector bench=app", app::KINDS.join(","));
    let found =
        cluster.run(&format!("{get} --no-headers --output custom-columns=:metadata.name,:data.setting"), chart)?;
    let expected = if step == Step::Delete { (0, 0) } else { (groups * app::KINDS.len(), 1) };
    let counts = (found.lines().count(), found.matches(setting).count());
    ensure!(
        counts == expected,
        "{} left {counts:?} objects and settings after {step:?}, not {expected:?}",
        tool.label()
    );
    Ok(elapsed)
}

fn print_table(objects: usize, times: &BTreeMap<(Tool, Step), Vec<Duration>>) {
    let median = |tool, step| median(&times[&(tool, step)]);
    println!(
        "| {objects} objects, median seconds | Install | No change | One change | Delete |\n|---|---|---|---|---|"
    );
    for tool in TOOLS {
        let cell = |step| match tool {
            Tool::Kubectl | Tool::Helm => format!("{:.3}", median(tool, step)),
            _ => {
                let fastest_peer = median(Tool::Kubectl, step).min(median(Tool::Helm, step));
                format!("{:.3} ({:.1}x)", median(tool, step), fastest_peer / median(tool, step))
            }
        };
        println!("| `{}` | {} |", tool.label(), STEPS.map(cell).join(" | "));
    }
}

//! An app's life, from install to delete, under each tool.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use berth_cluster::Write;
use itertools::Itertools;

use super::cluster::{Cluster, Measure};
use super::floor::{self, Pass};
use super::{Options, app, delay, median, print_header};

#[derive(Clone, Copy)]
pub(super) struct Case {
    objects: usize,
    round_trip: u64,
}

pub(super) fn parse_case(text: &str) -> Result<Case> {
    let (objects, round_trip) = text.split_once('@').unwrap_or((text, "0"));
    let case = Case { objects: objects.parse()?, round_trip: round_trip.parse()? };
    ensure!(case.objects >= app::KINDS.len(), "the app needs an object of each of its {} kinds", app::KINDS.len());
    Ok(case)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Tool {
    Berth,
    BerthUnchecked,
    Kubectl,
    Helm,
    Kapp,
    Floor,
    FloorWithDryRuns,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Install,
    NoChange,
    Diff,
    OneChange,
    Delete,
}

const PEERS: [Tool; 3] = [Tool::Kubectl, Tool::Helm, Tool::Kapp];
/// A peer that sends one request at a time is left out if its round trips alone would take longer in each step.
const MAX_SERIAL_WAIT: Duration = Duration::from_secs(60);
/// Berth and the floor differ by less than single turns do.
const MIN_TURNS_BESIDE_FLOOR: usize = 3;
const STEPS: [Step; 5] = [Step::Install, Step::NoChange, Step::Diff, Step::OneChange, Step::Delete];

enum Work {
    Command(String),
    Bare(&'static [Pass]),
}

impl Tool {
    fn label(self) -> &'static str {
        match self {
            Self::Berth => "`berth`",
            Self::BerthUnchecked => "`berth --no-preflight`",
            Self::Kubectl => "`kubectl --server-side`",
            Self::Helm => "`helm`",
            Self::Kapp => "`kapp`",
            Self::Floor => "floor",
            Self::FloorWithDryRuns => "floor, dry runs first",
        }
    }

    /// A variant only installs in its own way.
    fn credited_with(self, step: Step) -> Self {
        match (self, step) {
            (Self::BerthUnchecked, Step::Delete) => Self::Berth,
            (Self::FloorWithDryRuns, Step::Delete) => Self::Floor,
            _ => self,
        }
    }

    fn floor(self, step: Step) -> Option<Self> {
        match (self, step) {
            (Self::Berth, Step::Install) => Some(Self::FloorWithDryRuns),
            (Self::BerthUnchecked, Step::Install) | (Self::Berth, Step::Delete) => Some(Self::Floor),
            _ => None,
        }
    }

    /// Nobody waits for readiness, and Helm's rate limit is lifted.
    fn work(self, step: Step) -> Option<Work> {
        const KAPP: &str = "--app bench --yes --apply-concurrency 16 --wait=false";
        Some(Work::Command(match (self, step) {
            (Self::Berth | Self::BerthUnchecked, Step::Delete) => "berth delete --yes --no-wait".into(),
            (Self::Berth, Step::Diff) => "berth plan templates".into(),
            (Self::Berth, _) => "berth deploy templates --yes --no-wait".into(),
            (Self::BerthUnchecked, Step::Install) => "berth deploy templates --yes --no-wait --no-preflight".into(),
            (Self::Kubectl, Step::Delete) => "kubectl delete --filename templates --wait=false".into(),
            (Self::Kubectl, Step::Diff) => "kubectl diff --server-side --concurrency 16 --filename templates".into(),
            (Self::Kubectl, _) => "kubectl apply --server-side --filename templates".into(),
            (Self::Helm, Step::Delete) => "helm uninstall bench --qps 10000 --burst-limit 10000".into(),
            (Self::Helm, Step::Diff) => return None,
            (Self::Helm, _) => "helm upgrade --install bench . --qps 10000 --burst-limit 10000".into(),
            (Self::Kapp, Step::Delete) => format!("kapp delete {KAPP}"),
            (Self::Kapp, Step::Diff) => format!("kapp deploy --file templates --diff-run {KAPP}"),
            (Self::Kapp, _) => format!("kapp deploy --file templates {KAPP}"),
            (Self::Floor, Step::Install) => return Some(Work::Bare(&[Pass::Apply(Write::Real)])),
            (Self::Floor, Step::NoChange) => return Some(Work::Bare(&[Pass::List])),
            (Self::FloorWithDryRuns, Step::Install) => {
                return Some(Work::Bare(&[Pass::Apply(Write::DryRun), Pass::Apply(Write::Real)]));
            }
            (Self::Floor | Self::FloorWithDryRuns, Step::Delete) => return Some(Work::Bare(&[Pass::Delete])),
            (Self::BerthUnchecked | Self::Floor | Self::FloorWithDryRuns, _) => return None,
        }))
    }
}

/// Each with the number of its requests.
type Measures = BTreeMap<(Tool, Step), Vec<(Measure, f64)>>;

pub(super) fn time(case: Case, options: &Options) -> Result<()> {
    let mut cluster = Cluster::start()?;
    if case.round_trip > 0 {
        delay::add(&mut cluster, Duration::from_millis(case.round_trip))?;
    }
    let serial_wait = Duration::from_millis(case.round_trip * case.objects as u64);
    let peers = PEERS.into_iter().filter(|peer| {
        let program = format!("{peer:?}").to_lowercase();
        let is_hopeless = *peer != Tool::Kapp && serial_wait > MAX_SERIAL_WAIT;
        cluster.has(&program) && !options.without.contains(&program) && !is_hopeless
    });
    let tools = [Tool::Berth, Tool::BerthUnchecked]
        .into_iter()
        .chain(peers)
        .chain([Tool::Floor, Tool::FloorWithDryRuns])
        .collect_vec();
    let (mut measures, mut failures) = (Measures::new(), BTreeMap::new());
    // Whoever came first would pay for the server's warming up.
    cluster.run("kubectl create namespace warm")?;
    take_turn(&cluster, Tool::FloorWithDryRuns, "warm", 200, &mut Measures::new())?;
    let mut spent = BTreeMap::<Tool, f64>::new();
    for round in 0..options.rounds.into() {
        for (turn, tool) in tools.iter().cycle().skip(round).take(tools.len()).enumerate() {
            let spent = spent.entry(*tool).or_default();
            let is_due = round < MIN_TURNS_BESIDE_FLOOR && !PEERS.contains(tool);
            if !is_due && *spent > options.seconds * round as f64 / f64::from(options.rounds) {
                continue;
            }
            let namespace = format!("bench-{round}-{turn}");
            cluster.run(&format!("kubectl create namespace {namespace}"))?;
            match take_turn(&cluster, *tool, &namespace, case.objects, &mut measures) {
                Err(error) if PEERS.contains(tool) => {
                    failures.insert(*tool, error);
                    *spent = f64::INFINITY;
                }
                seconds => *spent += seconds?,
            }
        }
    }
    print_table(case, &tools, &measures);
    failures.iter().for_each(|(tool, error)| println!("\n{} fails: {error}", tool.label()));
    Ok(())
}

/// Gives the seconds of all its steps.
fn take_turn(cluster: &Cluster, tool: Tool, namespace: &str, objects: usize, measures: &mut Measures) -> Result<f64> {
    let mut seconds = 0.0;
    for (step, work) in STEPS.into_iter().filter_map(|step| Some((step, tool.work(step)?))) {
        app::write(&cluster.folder(), objects, if step < Step::Diff { "first" } else { "second" })?;
        let before = cluster.requests()?;
        let measure = match work {
            Work::Command(command_line) => cluster.measure(&format!("{command_line} --namespace {namespace}"))?,
            Work::Bare(passes) => Measure {
                seconds: floor::send(cluster, passes, &app::read(&cluster.folder())?, namespace)?,
                ..Measure::default()
            },
        };
        let requests = cluster.requests()? - before;
        ensure!(
            step != Step::Diff || measure.output.contains("second") || tool == Tool::Kapp,
            "{tool:?} has shown no diff"
        );
        check(cluster, namespace, step, objects)?;
        seconds += measure.seconds;
        measures.entry((tool.credited_with(step), step)).or_default().push((measure, requests));
    }
    Ok(seconds)
}

fn check(cluster: &Cluster, namespace: &str, step: Step, objects: usize) -> Result<()> {
    let get =
        format!("kubectl get {} --namespace {namespace} --selector bench=app --chunk-size 0", app::KINDS.join(","));
    let found = cluster.run(&format!("{get} --no-headers --output custom-columns=:metadata.name,:data.setting"))?;
    let counts =
        (found.lines().count(), found.matches(if step < Step::OneChange { "first" } else { "second" }).count());
    let expected = if step == Step::Delete { (0, 0) } else { (objects, 1) };
    ensure!(counts == expected, "{step:?} has left {counts:?} objects and settings, not {expected:?}");
    Ok(())
}

fn print_table(case: Case, tools: &[Tool], measures: &Measures) {
    let of = |tool, step, value: fn(&(Measure, f64)) -> f64| {
        measures.get(&(tool, step)).map(|all| median(all.iter().map(value)))
    };
    let seconds = |tool, step| of(tool, step, |(measure, _)| measure.seconds);
    let title = format!("{} objects, {} ms", case.objects, case.round_trip);
    print_header(&[&title, "Install", "No change", "Diff", "One change", "Delete", "Requests", "CPU", "MB", "Turns"]);
    for tool in tools.iter().copied() {
        let cell = |step| {
            let fastest = PEERS.into_iter().filter_map(|peer| seconds(peer, step)).min_by(f64::total_cmp);
            let Some(own) = seconds(tool, step) else { return String::new() };
            let lead = fastest.filter(|_| tool <= Tool::BerthUnchecked).map(|peer| format!("{:.1}x", peer / own));
            let floor = tool.floor(step).filter(|_| case.objects >= 1000).and_then(|floor| seconds(floor, step));
            let excess = floor.map(|floor| format!("{:+.0}%", (own / floor - 1.0) * 100.0));
            match lead.into_iter().chain(excess).join(", ") {
                notes if notes.is_empty() => format!("{own:.3}"),
                notes => format!("{own:.3} ({notes})"),
            }
        };
        let requests = STEPS.iter().filter_map(|step| of(tool, *step, |(_, requests)| *requests)).join(" / ");
        let own = || {
            measures.iter().filter(|((own, _), _)| *own == tool).flat_map(|(_, all)| all).map(|(measure, _)| measure)
        };
        let peak = own().map(|measure| measure.megabytes).fold(0.0, f64::max);
        let cpu: f64 = STEPS.iter().filter_map(|step| of(tool, *step, |(measure, _)| measure.cpu_seconds)).sum();
        let usage = if peak > 0.0 { format!("{cpu:.2} | {peak:.0}") } else { "|".into() };
        let turns = measures.get(&(tool, Step::Install)).map_or(0, Vec::len);
        println!("| {} | {} | {requests} | {usage} | {turns} |", tool.label(), STEPS.map(cell).join(" | "));
    }
}

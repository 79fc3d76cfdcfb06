//! `clusterConstraints`: what an app demands of a cluster.

use berth_manifest::{Diagnostic, FieldPath, Place, Quantity, ValueExt};
use itertools::Itertools;
use semver::{Version, VersionReq};
use serde_json::Value;

use super::schema::Node;
use crate::Problems;

const GPU: &str = "nvidia.com/gpu";
const SCOPE_PREFIX: &str = "https://www.googleapis.com/auth/";

#[derive(Default)]
pub struct Constraints {
    /// Any one of the ranges will do.
    version: Option<(Vec<VersionReq>, Place)>,
    istio: Option<(bool, Place)>,
    needs: Vec<Need>,
    has_scopes: bool,
}

struct Need {
    replicas: i64,
    requests: Vec<(&'static str, Quantity)>,
    /// How many nodes must have room for a replica.
    nodes: i64,
    platforms: Vec<String>,
    place: Place,
}

/// What is known of the cluster.
pub struct Site<'a> {
    /// Such as `v1.34.3-gke.1`.
    pub version: &'a str,
    pub has_istio: Option<bool>,
    pub injects_sidecars: bool,
    pub nodes: Option<&'a [Value]>,
    /// Whether an autoscaler may add nodes.
    pub grows: bool,
}

#[derive(Default)]
pub struct Verdicts {
    pub refusals: Problems,
    pub warnings: Problems,
    pub unverified: Vec<String>,
}

/// Terms may be joined by spaces or commas, and alternatives by `||`. A bare version is the least.
fn ranges(text: &str) -> Option<Vec<VersionReq>> {
    let range = |text: &str| {
        let joined = text.replace(['v', ','], " ").split_whitespace().fold(String::new(), |range, word| {
            let separator = if range.is_empty() || range.ends_with(['<', '>', '=', '~', '^']) { "" } else { ", " };
            format!("{range}{separator}{word}")
        });
        VersionReq::parse(&joined).ok()
    };
    text.split("||").map(range).collect()
}

impl Constraints {
    pub(super) fn read(node: &Node<'_>, problems: &mut Problems) -> Self {
        let place = |node: &Node<'_>| node.origin.place(&FieldPath::root());
        let (version, istio) = (node.at(&["k8sVersion"]), node.at(&["istio", "type"]));
        let scopes = node.at(&["gcp", "nodes", "requiredOauthScopes"]);
        let mut constraints = Self { has_scopes: !scopes.value.items().is_empty(), ..Self::default() };
        if !version.value.is_null() {
            constraints.version = ranges(&super::spelling(version.value)).map(|ranges| (ranges, place(&version)));
            problems.extend(
                constraints.version.is_none().then(|| version.problem("`k8sVersion` must be a range, such as >=1.30")),
            );
        }
        if !node.value["istio"].is_null() {
            problems.extend(istio.one_of("`istio.type`", &["OPTIONAL", "REQUIRED", "UNSUPPORTED"]));
            constraints.istio = (istio.text() != "OPTIONAL").then(|| (istio.text() == "REQUIRED", place(&istio)));
        }
        let foreign = scopes.items().filter(|scope| !scope.text().starts_with(SCOPE_PREFIX));
        problems.extend(foreign.map(|scope| scope.problem(format!("a scope must start with {SCOPE_PREFIX}"))));
        for need in node.at(&["resources"]).items() {
            let (asked, affinity) = (&need.value["requests"], &need.value["affinity"]["simpleNodeAffinity"]);
            let gpus = asked["gpu"][GPU]
                .as_object()
                .map(|gpu| gpu.get("limits").cloned().unwrap_or(1.into()))
                .unwrap_or_default();
            let stated = [("cpu", &asked["cpu"]), ("memory", &asked["memory"]), (GPU, &gpus)]
                .into_iter()
                .filter(|(_, amount)| !amount.is_null());
            let requests: Option<Vec<_>> = stated.map(|(name, amount)| Some((name, Quantity::of(amount)?))).collect();
            let replicas = need.value["replicas"].as_i64().unwrap_or(1);
            let nodes = match affinity["type"].text() {
                "REQUIRE_ONE_NODE_PER_REPLICA" => Some(replicas),
                "REQUIRE_MINIMUM_NODE_COUNT" => affinity["minimumNodeCount"].as_i64(),
                _ => Some(1),
            };
            let platforms =
                asked["gpu"][GPU]["platforms"].items().iter().map(|platform| platform.text().to_owned()).collect();
            match (requests.filter(|requests| !requests.is_empty()), nodes) {
                (Some(requests), Some(nodes)) => constraints.needs.push(Need {
                    replicas,
                    requests,
                    nodes,
                    platforms,
                    place: place(&need.at(&["requests"])),
                }),
                (None, _) => problems.push(need.problem("`requests` needs an amount of `cpu`, `memory` or `gpu`")),
                (_, None) => problems.push(need.problem("REQUIRE_MINIMUM_NODE_COUNT needs `minimumNodeCount`")),
            }
        }
        constraints
    }

    pub fn reads_nodes(&self) -> bool {
        !self.needs.is_empty()
    }

    pub fn judge(&self, site: &Site<'_>) -> Verdicts {
        let mut verdicts = Verdicts::default();
        let mut refuse =
            |message: String, place: &Place| verdicts.refusals.push(Diagnostic::new(message).at(place.clone()));
        let version = Version::parse(site.version.trim_start_matches('v').split(['-', '+']).next().unwrap_or_default());
        match (&self.version, version) {
            (Some((ranges, place)), Ok(version)) if !ranges.iter().any(|range| range.matches(&version)) => {
                refuse(
                    format!("the app needs Kubernetes {}, and the cluster has {version}", ranges.iter().join(" or ")),
                    place,
                );
            }
            (Some(_), Err(_)) => {
                verdicts.unverified.push("the app's `k8sVersion`: the server does not tell its own".into())
            }
            _ => {}
        }
        match (&self.istio, site.has_istio) {
            (Some((true, place)), Some(false)) => {
                refuse("the app needs Istio, and the namespace does not have it".into(), place)
            }
            (Some((false, place)), _) if site.injects_sidecars => {
                refuse("the app does not run with Istio, and the namespace has it".into(), place)
            }
            (Some((true, _)), None) => {
                verdicts.unverified.push("whether the cluster has Istio, which the app needs".into())
            }
            _ => {}
        }
        verdicts
            .unverified
            .extend(self.has_scopes.then(|| "the nodes' OAuth scopes, which Kubernetes does not show".into()));
        match site.nodes.filter(|nodes| !nodes.is_empty()).map(|nodes| self.shortages(nodes)) {
            None if self.reads_nodes() => {
                verdicts.unverified.push("the room that the app needs: no node is to be seen".into())
            }
            Some(shortages) if site.grows => verdicts
                .warnings
                .extend(shortages.into_iter().map(|problem| problem.note("an autoscaler may add nodes"))),
            shortages => verdicts.refusals.extend(shortages.into_iter().flatten()),
        }
        verdicts
    }

    /// By what the nodes have in all, since what runs on them now may be the app itself.
    fn shortages(&self, nodes: &[Value]) -> Problems {
        let nodes = nodes.iter().filter(|node| node["spec"]["unschedulable"] != true).collect_vec();
        let room = |node: &Value, name: &str| Quantity::of(&node["status"]["allocatable"][name]).unwrap_or_default();
        let mut problems = Problems::new();
        for need in &self.needs {
            let has_platform = |node: &&&Value| {
                let platform = node["metadata"]["labels"]["cloud.google.com/gke-accelerator"].as_str();
                need.platforms.is_empty()
                    || platform.is_none_or(|platform| need.platforms.iter().any(|wanted| wanted == platform))
            };
            let fitting = |node: &&Value| {
                need.requests.iter().map(|(name, amount)| room(node, name).holds(*amount)).min().unwrap_or(0)
            };
            let fits = nodes.iter().filter(has_platform).map(fitting).filter(|fits| *fits > 0).collect_vec();
            let (asked, total) = (
                need.requests.iter().map(|(name, amount)| format!("{amount} of {name}")).join(" and "),
                fits.iter().fold(0_i64, |sum, fits| sum.saturating_add(*fits)),
            );
            let fault = match () {
                () if (fits.len() as i64) < need.nodes => {
                    format!("nodes with {asked}: {}, and the cluster has {}", need.nodes, fits.len())
                }
                () if total < need.replicas => {
                    format!("room for pods with {asked}: {}, and the cluster has {total}", need.replicas)
                }
                () => continue,
            };
            problems.push(Diagnostic::new(format!("the app needs more {fault}")).at(need.place.clone()));
        }
        for name in ["cpu", "memory"].into_iter().filter(|_| problems.is_empty()).collect_vec() {
            let asked = self.needs.iter().flat_map(|need| {
                need.requests.iter().filter(|(of, _)| *of == name).map(|(_, amount)| *amount * need.replicas)
            });
            let (asked, total): (Quantity, Quantity) = (asked.sum(), nodes.iter().map(|node| room(node, name)).sum());
            let problem =
                Diagnostic::new(format!("the app needs {asked} of {name} in all, and the cluster has {total}"));
            problems.extend((asked > total).then(|| problem.at(self.needs.first().map(|need| need.place.clone()))));
        }
        problems
    }
}

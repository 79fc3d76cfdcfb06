//! The rules for what waits for what.

use std::collections::HashMap;

use berth_manifest::kinds::{self, Definition};
use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, FieldPath, Object, ObjectId, ValueExt};
use berth_refs::{Name, Need};
use itertools::Itertools;

use super::{Graph, Moment, Node};
use crate::annotations::{self, DEPENDS_ON};
use crate::app::App;

/// Custom resources are deleted before the controllers that finalize them, and webhooks before their servers.
pub(super) const CUSTOM_RESOURCE_RANK: u32 = 1 << 10;
const WEBHOOK_RANK: u32 = 1 << 20;

pub(crate) fn build(app: &App, default_namespace: &str) -> Result<Graph, Vec<Diagnostic>> {
    let objects = &app.objects.iter().map(|desired| &desired.object).collect_vec();
    let (mut declared, mut problems) = declared(app, default_namespace);
    loop {
        let mut graph = connect(app, objects, &declared);
        let Err(cycle) = graph.assign_ranks(|position| lowest_rank(objects[position].id())) else {
            return if problems.is_empty() { Ok(graph) } else { Err(problems) };
        };
        let count = declared.len();
        declared.retain(|edge| !(edge.is_weak && cycle.contains(&edge.first) && cycle.contains(&edge.then)));
        if declared.len() == count {
            problems.push(cycle_problem(objects, &cycle, &declared));
            return Err(problems);
        }
    }
}

fn connect(app: &App, objects: &[&Object], declared: &[Declared]) -> Graph {
    let mut graph = Graph::new(objects.len());
    add_references(&mut graph, objects, app);
    for (first, then) in declared.iter().map(|edge| (edge.first, edge.then)).unique() {
        graph.link(Node::Ready(first), Node::Applied(then));
    }
    let is_gated = graph.downstream_of(declared.iter().map(|edge| edge.then));
    let members = (0..objects.len()).into_group_map_by(|at| app.objects[*at].part);
    let members = (0..app.parts.len()).map(|part| members.get(&part).map_or(&[][..], Vec::as_slice)).collect_vec();
    members.iter().for_each(|members| add_barriers(&mut graph, objects, members, &is_gated));
    add_parts(&mut graph, app, &members);
    graph
}

/// An object's rank if it depends on nothing.
pub(crate) fn lowest_rank(id: &ObjectId) -> u32 {
    match id {
        id if intercepts_requests(id) => WEBHOOK_RANK,
        id if !kinds::is_built_in(&id.group) => CUSTOM_RESOURCE_RANK,
        id => u32::from(!id.is(kinds::NAMESPACE) && !id.is(kinds::CRD)),
    }
}

/// A chart's hooks stand before and after its objects, and a part's pods after the parts that it requires.
fn add_parts(graph: &mut Graph, app: &App, members: &[&[usize]]) {
    let is_groundwork = |at: &usize| is_groundwork(app.objects[*at].id());
    let mut ends = Vec::new();
    for (position, (part, members)) in app.parts.iter().zip(members).enumerate() {
        let workloads =
            members.iter().copied().filter(|at| PodSpec::of(&app.objects[*at].object).is_some()).collect_vec();
        let start = graph.barrier([], &workloads, None);
        let end = graph.barrier(members.iter().copied().map(Node::Ready), &[], None);
        ends.push((start, end));
        if part.chart.is_none() {
            continue;
        }
        // Without hooks nothing is held back, and the two barriers only move the chart's record on.
        let held = members.iter().copied().filter(|at| !part.hooks.is_empty() && !is_groundwork(at)).collect_vec();
        let homes = part
            .hooks
            .iter()
            .filter_map(|hook| app.position(&ObjectId::new(kinds::NAMESPACE, "", &hook.desired.id().namespace)));
        let groundwork = members.iter().copied().filter(is_groundwork).chain(homes).unique().map(Node::Ready);
        let before = graph.barrier(groundwork.chain([start]), &held, Some((position, Moment::Before)));
        let after = graph.barrier(
            members.iter().copied().map(Node::Applied).chain([before]),
            &[],
            Some((position, Moment::After)),
        );
        graph.link(after, end);
    }
    for (part, (start, _)) in app.parts.iter().zip(&ends) {
        part.after.iter().for_each(|first| graph.link(ends[*first].1, *start));
    }
}

/// What even a chart's hooks need, and so is never held back for them.
fn is_groundwork(id: &ObjectId) -> bool {
    matches!(id.group_kind(), kinds::CRD | kinds::NAMESPACE | kinds::QUOTA | kinds::LIMIT_RANGE)
}

/// An object follows those that it names, and those that admit it.
fn add_references(graph: &mut Graph, objects: &[&Object], app: &App) {
    let numbered = || objects.iter().enumerate();
    let crds: HashMap<_, _> =
        numbered().filter_map(|(at, crd)| Some((Definition::of(crd)?.group_kind(), at))).collect();
    let admits = |id: &ObjectId| id.is(kinds::QUOTA) || id.is(kinds::LIMIT_RANGE);
    let limits = numbered().filter(|(_, object)| admits(object.id())).map(|(at, object)| (&object.id().namespace, at));
    let limits = limits.into_group_map();
    let bindings = numbered().flat_map(|(at, object)| bound_accounts(object).map(move |account| (account, at)));
    let bindings = bindings.into_group_map();

    for (position, object) in numbered() {
        let id = object.id();
        let mut firsts = references(object).iter().filter_map(|named| app.position(named)).collect_vec();
        if !admits(id) {
            firsts.extend(limits.get(&id.namespace).into_iter().flatten());
        }
        if let Some(pods) = PodSpec::of(object) {
            firsts.extend(bindings.get(&pods.service_account()).into_iter().flatten());
        }
        // An object that is itself held back until this one's part is ready cannot come first.
        firsts.retain(|first| {
            let part = &app.parts[app.objects[*first].part];
            part.hooks.is_empty()
                || is_groundwork(objects[*first].id())
                || !part.after.contains(&app.objects[position].part)
        });
        firsts.into_iter().unique().for_each(|first| graph.link(Node::Applied(first), Node::Applied(position)));
        if let Some(crd) = crds.get(&id.group_kind()) {
            graph.link(Node::Ready(*crd), Node::Applied(position));
        }
    }
}

fn references(object: &Object) -> Vec<ObjectId> {
    let (id, body) = (object.id(), object.body());
    let mut named = PodSpec::of(object).iter().flat_map(PodSpec::references).map(|named| named.id).collect_vec();
    let mut add = |group_kind, name: &str| {
        let namespace = if kinds::is_cluster_scoped(group_kind) { "" } else { &id.namespace };
        named.push(ObjectId::new(group_kind, namespace, name));
    };
    add(kinds::NAMESPACE, &id.namespace);
    match id.group_kind() {
        kinds::ROLE_BINDING | kinds::CLUSTER_ROLE_BINDING => {
            named.push(kinds::bound_role(&id.namespace, body));
        }
        // A token for an account that does not exist yet is deleted at once.
        kinds::SECRET => {
            add(kinds::SERVICE_ACCOUNT, object.annotation("kubernetes.io/service-account.name").unwrap_or(""))
        }
        kinds::CLAIM => {
            add(kinds::STORAGE_CLASS, body["spec"]["storageClassName"].text());
            add(kinds::VOLUME, body["spec"]["volumeName"].text());
        }
        kinds::STATEFUL_SET => {
            for claim in body["spec"]["volumeClaimTemplates"].items() {
                add(kinds::STORAGE_CLASS, claim["spec"]["storageClassName"].text());
            }
        }
        _ => {}
    }
    named
}

fn bound_accounts(object: &Object) -> impl Iterator<Item = ObjectId> {
    let is_binding = matches!(object.id().group_kind(), kinds::ROLE_BINDING | kinds::CLUSTER_ROLE_BINDING);
    let subjects = object.body()["subjects"].items().iter();
    subjects.filter(move |subject| is_binding && subject["kind"] == "ServiceAccount").map(|account| {
        let namespace = account["namespace"].as_str().unwrap_or(&object.id().namespace);
        ObjectId::new(kinds::SERVICE_ACCOUNT, namespace, account["name"].text())
    })
}

/// An edge that the user has asked for.
struct Declared {
    first: usize,
    then: usize,
    /// In the object that waits.
    source: FieldPath,
    /// It gives way in a cycle, since Config Connector orders its resources itself.
    is_weak: bool,
}

/// Those of references, and of `berth.dev/depends-on`.
fn declared(app: &App, default_namespace: &str) -> (Vec<Declared>, Vec<Diagnostic>) {
    let (mut edges, mut problems) = (Vec::new(), Vec::new());
    for (then, desired) in app.objects.iter().enumerate() {
        let inputs = desired.referrer.iter().flat_map(|referrer| &referrer.inputs);
        edges.extend(inputs.map(|(first, link)| Declared {
            first: *first,
            then,
            source: link.source.clone(),
            is_weak: matches!(link.need, Need::Existence(_) | Need::Guess),
        }));
        let (object, own) = (&desired.object, desired.id().namespace.as_str());
        let listed = object.annotation(DEPENDS_ON).unwrap_or_default().split([',', ' ', '\n']);
        for target in listed.filter(|target| !target.is_empty()) {
            let name = Name::parse(target, if own.is_empty() { default_namespace } else { own })
                .ok_or("does not name an object");
            match name.and_then(|name| app.find(&name)?.ok_or("is not in this deploy")) {
                Ok(first) => {
                    edges.push(Declared { first, then, source: annotations::path(DEPENDS_ON), is_weak: false })
                }
                Err(fault) => {
                    let known = app
                        .objects
                        .iter()
                        .map(|other| format!("{}/{}", other.id().kind, other.id().name))
                        .collect_vec();
                    let problem = Diagnostic::new(format!("{} depends on `{target}`, which {fault}", object.id()))
                        .at(object.place(&annotations::path(DEPENDS_ON)))
                        .hint(Name::FORM);
                    problems.push(
                        problem.suggest(target, known.iter().map(String::as_str).filter(|other| *other != target)),
                    );
                }
            }
        }
    }
    (edges, problems)
}

/// Pods follow the Services that they get variables for and the policies that confine them. Webhooks go last, so that
/// they do not intercept the writes that bring up their own servers.
///
/// Whatever waits for a declared dependency is not waited for here, so a barrier never closes a cycle.
fn add_barriers(graph: &mut Graph, objects: &[&Object], members: &[usize], is_gated: &[bool]) {
    let applied = |positions: Vec<usize>| positions.into_iter().filter(|at| !is_gated[*at]).map(Node::Applied);
    for members in members.iter().copied().into_group_map_by(|at| &objects[*at].id().namespace).into_values() {
        let is_network = |at: &usize| matches!(objects[*at].id().group_kind(), kinds::SERVICE | kinds::NETWORK_POLICY);
        let workloads = members.iter().copied().filter(|at| PodSpec::of(objects[*at]).is_some()).collect_vec();
        graph.barrier(applied(members.into_iter().filter(is_network).collect()), &workloads, None);
    }
    let (webhooks, others): (Vec<_>, Vec<_>) = members.iter().partition(|at| intercepts_requests(objects[**at].id()));
    graph.barrier(applied(others), &webhooks, None);
}

fn intercepts_requests(id: &ObjectId) -> bool {
    matches!(id.group_kind(), kinds::MUTATING_WEBHOOKS | kinds::VALIDATING_WEBHOOKS | kinds::API_SERVICE)
}

fn cycle_problem(objects: &[&Object], cycle: &[usize], declared: &[Declared]) -> Diagnostic {
    let round = || cycle.iter().chain(cycle.first());
    let chain = round().map(|position| objects[*position].id()).join(" → ");
    let mut places = round().tuple_windows().filter_map(|(then, first)| {
        let edge = declared.iter().find(|edge| (edge.first, edge.then) == (*first, *then))?;
        Some((objects[*then].place(&edge.source)?, edge))
    });
    let mut problem = Diagnostic::new(format!("these objects wait for each other in a cycle: {chain}"))
        .at(places.next().map(|(place, _)| place));
    problem.notes.extend(
        places.map(|(place, edge)| {
            format!("{} waits for {} at {place}", objects[edge.then].id(), objects[edge.first].id())
        }),
    );
    problem
}

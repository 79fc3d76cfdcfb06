//! The caller's permission for each write that no dry run has proved.

use std::collections::HashSet;

use berth_cluster::{Address, Cluster, OptionalExt, Resource, Status};
use berth_manifest::{Diagnostic, Place, kinds};
use berth_state::{Entry, Operation};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, join, stream, try_join};
use itertools::Itertools;

use crate::app::{App, Desired};
use crate::plan::Removal;
use crate::plan::dry_run::Reply;
use crate::plan::probe::Prober;
use crate::run::MAX_WRITES_UNDER_WAY;
use crate::{Action, Engine, Error, Event, Plan};

/// Server-side apply takes both to make a new object.
const TO_CREATE: [&str; 2] = ["create", "patch"];

pub(super) fn within(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") }
}

/// A server that will not say is taken to allow it.
async fn may(cluster: &Cluster, verb: &str, address: Address<'_>) -> Result<bool, berth_cluster::Error> {
    Ok(cluster.may(verb, address).await.optional().if_allowed()?.flatten().unwrap_or(true))
}

pub(super) async fn to_record(engine: &Engine) -> Result<Vec<Diagnostic>, berth_cluster::Error> {
    let (namespace, name) = (engine.store.namespace(), engine.store.name());
    let check = async |kind| {
        let (resource, verbs) = (Resource::built_in(kind), ["create", "update", "delete"]);
        // Only the head and the Lease have a name that a role could list.
        let named = |verb| if verb == "update" || verb == "delete" && kind == kinds::LEASE { name } else { "" };
        let allowed =
            try_join_all(verbs.map(|verb| may(&engine.cluster, verb, resource.at(namespace, named(verb))))).await?;
        let denied = verbs.iter().zip(allowed).filter(|(_, is_allowed)| !is_allowed).map(|(verb, _)| verb).join(" or ");
        let problem = Diagnostic::new(format!("you may not {denied} {}{}", resource.plural, within(namespace)));
        Ok::<_, berth_cluster::Error>(
            (!denied.is_empty()).then(|| problem.note("the release's record and its lock are kept there")),
        )
    };
    let (denied, tried) = join!(try_join_all([kinds::SECRET, kinds::LEASE].map(check)), engine.store.try_writing());
    let refused = tried.err().filter(|error| error.status().is_some_and(Status::is_admission_denial)).map(|error| {
        let problem = Diagnostic::new(format!("the release cannot be recorded{}: {error}", within(namespace)));
        problem.hint("`state.labels` and `state.namespace` say how and where it is recorded")
    });
    Ok(denied?.into_iter().flatten().chain(refused).collect())
}

/// Kinds, each with a namespace.
pub(super) type Places = HashSet<(Resource, String)>;

/// Those places of the entries in which the caller may delete anything.
pub(super) async fn to_delete(cluster: &Cluster, entries: Vec<&Entry>) -> Result<Places, berth_cluster::Error> {
    let places = entries.into_iter().unique_by(|entry| (entry.id.group_kind(), &entry.id.namespace));
    let review = async |Entry { id, version, .. }: &Entry| {
        let Some(resource) = cluster.lookup_any_version(id.group_kind(), version).await? else { return Ok(None) };
        let is_allowed = may(cluster, "delete", resource.at(&id.namespace, "")).await?;
        Ok::<_, berth_cluster::Error>(is_allowed.then(|| (resource, id.namespace.clone())))
    };
    Ok(try_join_all(places.map(review)).await?.into_iter().flatten().collect())
}

struct Need<'a> {
    verb: &'static str,
    address: Address<'a>,
    desired: Option<&'a Desired>,
}

impl Need<'_> {
    fn place(&self) -> Option<Place> {
        self.desired.and_then(|desired| desired.object.name_place())
    }
}

pub(super) async fn to_write(
    engine: &Engine,
    prober: &Prober<'_>,
    app: &App,
    plan: &Plan,
    deletable: &Places,
) -> Result<Vec<Diagnostic>, Error> {
    let namespaces = Resource::built_in(kinds::NAMESPACE);
    let mut needs = Vec::new();
    let mut add = |verbs: &[&'static str], address, desired| {
        needs.extend(verbs.iter().map(|verb| Need { verb, address, desired }))
    };
    for (desired, step) in app.objects.iter().zip(&plan.steps) {
        let verbs: &[_] = match step.change.action {
            _ if step.probe.reply == Reply::Refused => &[],
            Action::Replace => &["delete", "create"],
            Action::Create if step.probe.reply != Reply::Accepted => &TO_CREATE,
            Action::Update if step.probe.reply != Reply::Accepted => &["patch"],
            _ => &[],
        };
        add(verbs, desired.address(), Some(desired));
    }
    let hooks = plan
        .due_hooks(app)
        .into_iter()
        .map(|(desired, _)| desired)
        .chain(plan.farewells.iter().map(|hook| &hook.desired));
    hooks.for_each(|desired| add(&TO_CREATE, desired.address(), Some(desired)));
    plan.new_namespaces.iter().for_each(|change| add(&TO_CREATE, namespaces.of(&change.object), None));
    for borrowing in plan.borrowings.iter().filter(|borrowing| borrowing.change.action == Action::Update) {
        add(&["patch"], borrowing.resource.of(&borrowing.change.object), None);
    }
    // A deploy tries what it prunes, so that policies speak too. A delete would pay for that with twice the requests.
    let (reviewed, tried): (Vec<_>, Vec<_>) = plan.deletions().partition(|_| plan.operation == Operation::Delete);
    reviewed.iter().for_each(|removal| add(&["delete"], removal.resource.of(&removal.change.object), None));

    let mut groups =
        needs.into_iter().into_group_map_by(|need| (need.verb, need.address.resource, need.address.namespace));
    deletable.iter().for_each(|(resource, namespace)| drop(groups.remove(&("delete", resource, namespace.as_str()))));
    let reviews = try_join_all(groups.into_values().map(|needs| review(&engine.cluster, needs)));
    let trials =
        stream::iter(tried).map(|removal| try_pruning(engine, prober, plan, removal)).buffered(MAX_WRITES_UNDER_WAY);
    let (denied, refused): (_, Vec<_>) = try_join!(reviews, trials.try_collect())?;
    Ok(denied
        .into_iter()
        .flatten()
        .sorted_by_key(|problem| problem.message.clone())
        .chain(refused.into_iter().flatten())
        .collect())
}

/// One question covers a kind in a namespace. A role that lists names takes one for each.
async fn review(cluster: &Cluster, needs: Vec<Need<'_>>) -> Result<Option<Diagnostic>, Error> {
    let Some(&Need { verb, address, .. }) = needs.first() else { return Ok(None) };
    if may(cluster, verb, Address { name: "", ..address }).await? {
        return Ok(None);
    }
    let allowed = try_join_all(needs.iter().map(|need| may(cluster, verb, need.address))).await?;
    let denied = needs.iter().zip(allowed).filter(|(_, is_allowed)| !is_allowed).map(|(need, _)| need).collect_vec();
    Ok(denied.split_first().map(|(first, rest)| {
        let mut problem = Diagnostic::new(format!("you may not {verb} {}", first.address)).at(first.place());
        problem.notes.extend((!rest.is_empty()).then(|| format!("nor {} more of that kind", rest.len())));
        problem.note(format!("it takes the verb `{verb}` on {}{}", address.resource.plural, within(address.namespace)))
    }))
}

async fn try_pruning(
    engine: &Engine,
    prober: &Prober<'_>,
    plan: &Plan,
    removal: &Removal,
) -> Result<Option<Diagnostic>, Error> {
    let id = &removal.change.object;
    let status = match prober.send(|cluster| cluster.try_delete(removal.resource.of(id))).await {
        Err(berth_cluster::Error::Status(status)) if status.code != 401 => status,
        result => return Ok(result.map(|()| None)?),
    };
    let problem =
        Diagnostic::new(format!("the cluster refuses to delete {id}: {}", engine.redactor.text(&status.message)));
    // A webhook may object only for as long as something else is there, and a policy may be changed first.
    let changes_policy = plan
        .changes()
        .any(|change| change.action != Action::Unchanged && change.object.group == kinds::ADMISSION_POLICY.0);
    let is_certain =
        status.is_unauthorized() || !status.is_transient() && !status.message.contains("webhook") && !changes_policy;
    if is_certain {
        return Ok(Some(problem.hint("to leave it in the cluster, annotate it with berth.dev/keep: \"true\"")));
    }
    engine.emit(Event::Warning(&problem.note("it is pruned last, when this may no longer hold")));
    Ok(None)
}

//! Decides what becomes of the objects that the release has and the app no longer does.

use std::collections::HashSet;

use berth_cluster::{OptionalExt, Partial, Resource, Selector};
use berth_manifest::pod::{claim_prefixes, template_of};
use berth_manifest::{ValueExt, kinds};
use berth_state::{Entry, ReleaseId};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::{Action, Change, Removal, in_use};
use crate::app::App;
use crate::live::{Live, LiveObject};
use crate::ownership::Owner;
use crate::{Engine, Error, annotations};

/// `carried` are the entries of the modules that the run is not about.
pub(super) async fn plan(
    engine: &Engine,
    app: &App,
    live: &Live,
    unwanted: Vec<&Entry>,
    carried: &[Entry],
) -> Result<Vec<Removal>, Error> {
    let mut existing = unwanted.iter().filter_map(|entry| Some((*entry, live.get(&entry.id)?))).collect_vec();
    if existing.is_empty() {
        return Ok(Vec::new());
    }
    // One object can be served in two groups, and so be wanted under one name and unwanted under another.
    let wanted: HashSet<_> =
        app.objects.iter().filter_map(|desired| Some(&live.get(desired.id())?.metadata.uid)).collect();
    existing.retain(|(_, live)| !wanted.contains(&live.metadata.uid));

    let mut removals = existing.into_iter().map(|(entry, live)| decide(engine, entry.clone(), live)).collect_vec();
    let claims = try_join_all(removals.iter().map(|removal| claims_of(engine, removal))).await?;
    let known: HashSet<_> = unwanted.iter().copied().chain(carried).map(|entry| &entry.id).collect();
    let new_claims = claims
        .into_iter()
        .flatten()
        .filter(|(entry, _)| !known.contains(&entry.id) && app.position(&entry.id).is_none());
    removals.extend(new_claims.map(|(entry, live)| decide(engine, entry, &live)));
    in_use::spare(engine, app, carried, &mut removals).await?;
    let was_kept = |id| unwanted.iter().any(|entry| entry.kept && entry.id == id);
    for removal in
        removals.iter_mut().filter(|removal| removal.change.object.is(kinds::NAMESPACE) && !app.parts.is_empty())
    {
        let is_home = app.objects.iter().any(|desired| desired.id().namespace == removal.change.object.name);
        removal.is_quiet = is_home && was_kept(removal.change.object.clone());
    }
    removals.sort_by_cached_key(|removal| {
        (std::cmp::Reverse(removal.entry.as_ref().map(|entry| entry.rank)), removal.change.object.clone())
    });
    Ok(removals)
}

fn decide(engine: &Engine, mut entry: Entry, live: &LiveObject) -> Removal {
    let keep = Change::new(&entry.id, Action::Keep);
    let (change, entry) = if let Some(owner) = Owner::barring_delete(&live.metadata, engine.store.release(), &entry) {
        (keep.because(format!("it now belongs to {owner}")), None)
    } else if let Some(annotation) = annotations::protection(&live.metadata) {
        (keep.because(format!("it is annotated {annotation}")), None)
    } else if entry.derived && live.metadata.owner_references.iter().any(|owner| owner["kind"] == "StatefulSet") {
        (Change::new(&entry.id, Action::Delete).because("its StatefulSet says `whenDeleted: Delete`"), Some(entry))
    } else if kinds::holds_data(entry.id.group_kind()) && !engine.options.delete_data {
        entry.kept = true;
        (keep.because("it holds data; --delete-data deletes it"), Some(entry))
    } else {
        entry.sent = None;
        let reason = match entry.id.group_kind() {
            kinds::NAMESPACE => Some("with everything in it".into()),
            kinds::CRD => Some("with all its instances".into()),
            _ => None,
        };
        (Change { reason, ..Change::new(&entry.id, Action::Delete) }, Some(entry))
    };
    let (uid, resource_version) = (live.metadata.uid.clone(), live.metadata.resource_version.clone());
    Removal { change, entry, resource: live.resource.clone(), uid, resource_version, is_quiet: false }
}

/// The claims that a StatefulSet has made from its templates.
async fn claims_of(engine: &Engine, removal: &Removal) -> Result<Vec<(Entry, LiveObject)>, Error> {
    let (id, cluster) = (&removal.change.object, &engine.cluster);
    let Some(entry) = removal.entry.as_ref().filter(|_| id.is(kinds::STATEFUL_SET)) else { return Ok(Vec::new()) };
    let set = cluster.get::<Value>(removal.resource.of(id)).await?.unwrap_or_default();
    let spec = &set["spec"];
    let prefixes = claim_prefixes(&set).collect_vec();
    if prefixes.is_empty() {
        return Ok(Vec::new());
    }
    let labels = Selector::matching(spec["selector"]["matchLabels"].entries().map(|(key, value)| (key, value.text())));
    let resource = Resource::built_in(kinds::CLAIM);
    let claims = cluster.list::<Partial>(&resource, &id.namespace, &labels).await.if_allowed()?;
    let made = claims.into_iter().flatten().map(|claim| claim.metadata);
    let made = made.filter(|claim| {
        ReleaseId::owning(claim).is_none() && prefixes.iter().any(|prefix| template_of(&claim.name) == Some(prefix))
    });
    let record = |metadata: berth_cluster::Metadata| {
        // After the StatefulSet, whose pods use the claim, and before any Namespace.
        let (id, module) = (resource.at(&id.namespace, &metadata.name).id(), entry.module.clone());
        let mut entry = Entry { module, ..Entry::new(id, "v1", 1) };
        (entry.uid, entry.derived) = (Some(metadata.uid.clone()), true);
        (entry, LiveObject { resource: resource.clone(), metadata })
    };
    Ok(made.map(record).collect())
}

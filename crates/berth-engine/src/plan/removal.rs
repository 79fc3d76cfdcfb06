//! Decides what becomes of the objects that the release has and the app no longer does.

use std::collections::HashSet;

use berth_cluster::{OptionalExt, Partial, Resource, Selector};
use berth_manifest::pod::PodSpec;
use berth_manifest::{ObjectId, ValueExt, kinds};
use berth_state::{Entry, ReleaseId, Store};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::{Action, Change, Removal};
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
    let new_claims =
        claims.into_iter().flatten().filter(|(entry, _)| !unwanted.iter().any(|known| known.id == entry.id));
    removals.extend(new_claims.map(|(entry, live)| decide(engine, entry, &live)));
    spare_those_in_use(engine, app, live, carried, &mut removals).await?;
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
    } else if kinds::holds_data(entry.id.group_kind()) && !engine.options.delete_data {
        entry.kept = true;
        (keep.because("it holds data; --delete-data deletes it"), Some(entry))
    } else {
        entry.sent = None;
        (Change::new(&entry.id, Action::Delete), Some(entry))
    };
    let (uid, resource_version) = (live.metadata.uid.clone(), live.metadata.resource_version.clone());
    Removal { change, entry, resource: live.resource.clone(), uid, resource_version }
}

/// The claims that a StatefulSet has made from its templates, and will leave behind.
async fn claims_of(engine: &Engine, removal: &Removal) -> Result<Vec<(Entry, LiveObject)>, Error> {
    let (id, cluster) = (&removal.change.object, &engine.cluster);
    let Some(entry) = removal.entry.as_ref().filter(|_| id.is(kinds::STATEFUL_SET)) else { return Ok(Vec::new()) };
    let set = cluster.get::<Value>(removal.resource.of(id)).await?.unwrap_or_default();
    let spec = &set["spec"];
    let prefixes = claim_prefixes(&set).collect_vec();
    if prefixes.is_empty() || spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        return Ok(Vec::new());
    }
    let labels =
        spec["selector"]["matchLabels"].entries().map(|(key, value)| format!("{key}={}", value.text())).join(",");
    let resource = Resource::built_in(kinds::CLAIM);
    let claims = cluster.list::<Partial>(&resource, &id.namespace, &Selector::labels(labels)).await.if_allowed()?;
    let made = claims.into_iter().flatten().map(|claim| claim.metadata);
    let made = made.filter(|claim| {
        ReleaseId::owning(claim).is_none() && prefixes.iter().any(|prefix| is_numbered(&claim.name, prefix))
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

fn claim_prefixes(set: &Value) -> impl Iterator<Item = String> {
    let templates = set["spec"]["volumeClaimTemplates"].items().iter();
    templates.map(|template| format!("{}-{}-", template["metadata"]["name"].text(), set["metadata"]["name"].text()))
}

fn is_numbered(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
}

/// Even `--delete-data` leaves a Namespace, CRD or claim that something which stays still needs.
async fn spare_those_in_use(
    engine: &Engine,
    app: &App,
    live: &Live,
    carried: &[Entry],
    removals: &mut [Removal],
) -> Result<(), Error> {
    let let_go = removals.iter().filter(|removal| removal.entry.is_none());
    let let_go = let_go.map(|removal| (removal.change.object.clone(), removal.resource.clone()));
    let staying = app.objects.iter().map(|desired| (desired.id().clone(), desired.resource.clone())).chain(let_go);
    let mut needed = HashSet::new();
    for (id, resource) in staying {
        needed.insert(ObjectId::new(kinds::NAMESPACE, "", &id.namespace));
        needed.insert(ObjectId::new(kinds::CRD, "", &format!("{}.{}", resource.plural, resource.group)));
    }
    needed.extend(carried.iter().map(|entry| ObjectId::new(kinds::NAMESPACE, "", &entry.id.namespace)));
    let defines_carried = |crd: &ObjectId| {
        crd.is(kinds::CRD)
            && carried.iter().any(|entry| crd.name.split_once('.').is_some_and(|(_, group)| group == entry.id.group))
    };
    if !app.parts.is_empty() || !carried.is_empty() {
        needed.insert(ObjectId::new(kinds::NAMESPACE, "", engine.store.namespace()));
    }
    needed.extend(
        app.objects.iter().filter_map(|desired| PodSpec::of(&desired.object)).flat_map(|pods| pods.references()),
    );
    let is_claimed = |claim: &ObjectId| {
        let sets = app
            .objects
            .iter()
            .filter(|desired| desired.id().is(kinds::STATEFUL_SET) && desired.id().namespace == claim.namespace);
        claim.is(kinds::CLAIM)
            && sets.flat_map(|set| claim_prefixes(set.body())).any(|prefix| is_numbered(&claim.name, &prefix))
    };

    for removal in removals.iter_mut().filter(|removal| kinds::holds_data(removal.change.object.group_kind())) {
        let (id, Some(entry)) = (&removal.change.object, &mut removal.entry) else { continue };
        let is_going = live.get(id).is_some_and(|live| live.metadata.deletion_timestamp.is_some());
        let reason = if needed.contains(id) || is_claimed(id) || defines_carried(id) {
            "it is still in use".to_owned()
        } else if id.is(kinds::NAMESPACE) && removal.change.action == Action::Delete && !is_going {
            let Some(other) = other_release_in(engine, &id.name).await? else { continue };
            format!("release {other} is in it")
        } else {
            continue;
        };
        entry.kept = true;
        removal.change = Change::new(id, Action::Keep).because(reason);
    }
    Ok(())
}

async fn other_release_in(engine: &Engine, namespace: &str) -> Result<Option<ReleaseId>, Error> {
    let heads: Vec<_> = Store::heads(&engine.cluster, namespace).await?.into_iter().try_collect()?;
    Ok(heads.into_iter().map(|head| head.release).find(|other| other != engine.store.release()))
}

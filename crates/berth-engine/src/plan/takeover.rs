//! Makes the rest of an adopted Helm release part of this one, so that it is pruned like anything else.

use berth_cluster::{Metadata, Resource};
use berth_manifest::{Diagnostic, Object, ObjectId, kinds};
use berth_state::{Chart, Entry};
use itertools::Itertools;

use super::Index;
use crate::app::{App, hook};
use crate::live::{Live, LiveObject};
use crate::{Engine, Error, Event, helm};

/// Adds to `index` Helm's record, the objects that the chart no longer renders, and the hooks that Helm left behind.
pub(super) async fn add_helm_releases(
    engine: &Engine,
    app: &App,
    charts: &[Chart],
    live: &mut Live,
    index: &mut Index,
) -> Result<(), Error> {
    let owners =
        app.objects.iter().filter_map(|desired| Some((helm::owning(&live.get(desired.id())?.metadata)?, desired.part)));
    let new_charts = app.parts.iter().enumerate().filter_map(|(position, part)| Some((part.chart.clone()?, position)));
    let new_charts = new_charts.filter(|(id, _)| !charts.iter().any(|chart| chart.id == *id));
    for (id, part) in new_charts.chain(owners).unique_by(|(id, _)| id.clone()).collect_vec() {
        let Some(release) = helm::read(&engine.cluster, &id).await? else { continue };
        let part = &app.parts[part];
        let objects = locate(engine, app, &id, release.objects, live).await?;
        let rest = objects.into_iter().filter(|(_, live)| helm::owning(live).as_ref() == Some(&id)).collect_vec();
        // With its own chart this is an upgrade, which prunes. Other manifests may only be meant to take a part.
        if let Some((other, _)) = rest.first().filter(|_| part.chart.as_ref() != Some(&id)) {
            let warning = Diagnostic::new(format!(
                "the Helm release {}/{} stays, since this deploy lacks its {}",
                id.namespace, id.name, other.id
            ));
            engine.emit(Event::Warning(
                &warning.note("`helm upgrade` and `helm uninstall` would still act on the adopted objects"),
            ));
            continue;
        }
        let hooks = locate(engine, app, &id, release.hooks, live)
            .await?
            .into_iter()
            .filter(|(_, live)| live.annotation(hook::PHASES).is_some());
        let hooks =
            hooks.filter(|_| part.chart.is_some()).map(|(entry, live)| (Entry { is_hook: true, ..entry }, live));
        let secrets = Resource::built_in(kinds::SECRET);
        let known = |metadata: &Metadata| LiveObject { resource: secrets.clone(), metadata: metadata.clone() };
        live.extend(release.secrets.iter().map(known));
        let record = release
            .secrets
            .into_iter()
            .map(|secret| (Entry::new(secrets.at(&id.namespace, &secret.name).id(), "v1", 1), secret));
        for (entry, live) in rest.into_iter().chain(hooks).chain(record) {
            let entry = Entry {
                uid: Some(live.uid),
                derived: true,
                module: part.module.clone(),
                chart: part.chart.clone(),
                ..entry
            };
            index.entry(entry.id.clone()).or_insert(entry);
        }
    }
    Ok(())
}

/// Those of a release's objects that exist and are not in the app.
async fn locate(
    engine: &Engine,
    app: &App,
    release: &ObjectId,
    objects: Vec<Object>,
    live: &mut Live,
) -> Result<Vec<(Entry, Metadata)>, Error> {
    let mut entries = Vec::new();
    for mut object in objects {
        let Some(resource) = engine.cluster.lookup_any_version(object.id().group_kind(), object.version()).await?
        else {
            continue;
        };
        crate::app::settle_namespace(&mut object, &resource, &release.namespace);
        entries.push(Entry::new(object.id().clone(), &resource.version, crate::graph::lowest_rank(object.id())));
    }
    entries.retain(|entry| app.position(&entry.id).is_none());
    live.observe(&engine.cluster, None, entries.iter().map(|entry| (&entry.id, entry.version.as_str()))).await?;
    Ok(entries
        .into_iter()
        .filter_map(|entry| Some((live.get(&entry.id)?.metadata.clone(), entry)))
        .map(|(live, entry)| (entry, live))
        .collect())
}

//! Finds the metadata of live objects in as few requests as it can.

use std::collections::{HashMap, HashSet};

use berth_cluster::{Cluster, Error, Metadata, OptionalExt, Partial, Reply, Resource, Selector};
use berth_manifest::{GroupKind, ObjectId};
use futures::future::try_join_all;
use itertools::Itertools;

use crate::lists::{Lists, is_spread};

/// Up to this many objects are asked for by name, and this many namespaces listed one by one.
pub(crate) const FEW: usize = 3;

/// How many objects of other owners a list may bring along before asking by name is cheaper.
const BYSTANDERS: usize = 500;

#[derive(Debug, Default)]
pub(crate) struct Live {
    objects: HashMap<ObjectId, LiveObject>,
}

#[derive(Debug)]
pub(crate) struct LiveObject {
    /// At a version that is served now, which need not be the one that was asked for.
    pub(crate) resource: Resource,
    pub(crate) metadata: Metadata,
}

impl Live {
    pub(crate) fn get(&self, id: &ObjectId) -> Option<&LiveObject> {
        self.objects.get(id)
    }

    pub(crate) fn extend(&mut self, found: impl IntoIterator<Item = LiveObject>) {
        let id = |live: &LiveObject| live.resource.at(&live.metadata.namespace, &live.metadata.name).id();
        self.objects.extend(found.into_iter().map(|live| (id(&live), live)));
    }

    /// Looks for each object, given with its API version, unless it has been seen already.
    ///
    /// `own` is absent unless the release is likely to have some of them.
    pub(crate) async fn observe<'a>(
        &mut self,
        cluster: &Cluster,
        own: Option<&Lists>,
        wanted: impl Iterator<Item = (&'a ObjectId, &'a str)>,
    ) -> Result<(), Error> {
        let by_kind =
            wanted.filter(|(id, _)| !self.objects.contains_key(id)).into_group_map_by(|(id, _)| id.group_kind());
        let found = by_kind.into_iter().map(|(group_kind, wanted)| observe_kind(cluster, own, group_kind, wanted));
        let found = try_join_all(found).await?;
        self.extend(found.into_iter().flatten());
        Ok(())
    }
}

async fn observe_kind(
    cluster: &Cluster,
    own: Option<&Lists>,
    group_kind: GroupKind<'_>,
    wanted: Vec<(&ObjectId, &str)>,
) -> Result<Vec<LiveObject>, Error> {
    let version = wanted.first().map_or("", |(_, version)| version);
    let Some(resource) = cluster.lookup_any_version(group_kind, version).await? else { return Ok(Vec::new()) };
    let mut by_namespace: HashMap<&str, HashSet<&str>> = HashMap::new();
    for (id, _) in wanted {
        by_namespace.entry(&id.namespace).or_default().insert(&id.name);
    }
    let search = Search { cluster, resource: &resource };
    let mut found = match own {
        Some(own) if is_spread(by_namespace.keys().copied()) => {
            own.of_release::<Partial>(&resource, "", by_namespace.len()).await?
        }
        _ => Vec::new(),
    };
    for Partial { metadata } in &found {
        by_namespace.get_mut(metadata.namespace.as_str()).map(|names| names.remove(metadata.name.as_str()));
    }
    let own = own.filter(|_| found.is_empty());
    let searches = by_namespace.into_iter().map(|(namespace, names)| search.in_namespace(namespace, names, own));
    found.extend(try_join_all(searches).await?.into_iter().flatten());
    Ok(found.into_iter().map(|Partial { metadata }| LiveObject { resource: resource.clone(), metadata }).collect())
}

pub(crate) struct Search<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) resource: &'a Resource,
}

impl Search<'_> {
    /// Asks first for the release's own objects, and then whether the rest exist at all.
    pub(crate) async fn in_namespace<T: Reply>(
        &self,
        namespace: &str,
        mut names: HashSet<&str>,
        own: Option<&Lists>,
    ) -> Result<Vec<T>, Error> {
        let (total, mut found) = (names.len(), Vec::<T>::new());
        if let Some(own) = own {
            found = own.of_release(self.resource, namespace, total).await?;
            found.iter().for_each(|object| _ = names.remove(object.name()));
        }
        if names.len() > FEW {
            let (all, limit) = (Selector::default(), 2 * total + BYSTANDERS);
            if let Some(page) =
                self.cluster.list_up_to::<T>(self.resource, namespace, &all, limit).await.if_allowed()?
            {
                found.extend(page.items.into_iter().filter(|object| names.remove(object.name())));
                if page.is_complete {
                    return Ok(found);
                }
            }
        }
        found.extend(self.by_name(namespace, names).await?);
        Ok(found)
    }

    pub(crate) async fn by_name<T: Reply>(&self, namespace: &str, names: HashSet<&str>) -> Result<Vec<T>, Error> {
        let all = names.into_iter().map(|name| self.cluster.get(self.resource.at(namespace, name)));
        Ok(try_join_all(all).await?.into_iter().flatten().collect())
    }
}

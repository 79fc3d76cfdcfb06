//! The lists that a plan starts from, asked for as early as they can be foreseen.
//!
//! Nearby, the record arrives while files are still being read, and tells which they are. Far away, the files are read
//! before the connection stands, and tell it instead. A list that was foreseen wrongly is not used.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use berth_cluster::{Cluster, Error, OptionalExt, Partial, Reply, Resource, Selector};
use berth_manifest::{GroupKind, kinds};
use berth_project::Rendered;
use berth_state::{Entry, ReleaseId};
use futures::FutureExt;
use futures::future::RemoteHandle;
use itertools::Itertools;
use serde_json::Value;

use crate::live::FEW;

const MAX_AUTOSCALER_LISTS: usize = 32;

/// A request under way, which gives `None` if it is forbidden. Dropping it cancels it.
type Listing<T> = RemoteHandle<Result<Option<Vec<T>>, Error>>;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    url: String,
    form: &'static str,
    is_own: bool,
}

impl Key {
    fn of<T: Reply>(resource: &Resource, namespace: &str, is_own: bool) -> Self {
        Self { url: resource.url(namespace), form: T::ACCEPT_LIST, is_own }
    }
}

/// An object that is likely to be looked for.
struct Foreseen<'a> {
    kind: (GroupKind<'a>, &'a str),
    namespace: &'a str,
    name: &'a str,
    uid: Option<&'a String>,
}

/// Those that one list would find.
struct Batch<'a> {
    resource: Resource,
    namespace: &'a str,
    objects: Vec<Foreseen<'a>>,
}

pub(crate) struct Lists {
    cluster: Cluster,
    release: ReleaseId,
    /// Each is a [`Listing`], and is used once.
    ahead: RefCell<HashMap<Key, Box<dyn Any>>>,
    has_record: Cell<bool>,
}

impl Lists {
    pub(crate) fn new(cluster: &Cluster, release: &ReleaseId) -> Self {
        Self { cluster: cluster.clone(), release: release.clone(), ahead: RefCell::default(), has_record: false.into() }
    }

    pub(crate) fn foresee_from_files(&self, rendered: &Rendered) {
        let objects = rendered.parts.iter().flat_map(|part| part.objects.iter().map(move |object| (part, object)));
        let foreseen = objects.map(|(part, object)| {
            let (id, home) = (object.id(), part.namespace.as_deref().unwrap_or(self.release.namespace()));
            let namespace = match id.namespace.as_str() {
                _ if kinds::is_cluster_scoped(id.group_kind()) => "",
                "" => home,
                own => own,
            };
            Foreseen { kind: (id.group_kind(), object.version()), namespace, name: &id.name, uid: None }
        });
        let (foreseen, autoscalers) = (foreseen.collect_vec(), Resource::built_in(kinds::AUTOSCALER));
        let scalable = foreseen.iter().filter(|object| crate::plan::SCALABLE.contains(&object.kind.0));
        for namespace in autoscaler_scopes(scalable.map(|object| object.namespace).unique().collect()) {
            let listing = spawn(self.request::<Value>(&autoscalers, namespace, Selector::default()));
            self.put(&autoscalers, namespace, false, listing);
        }
        if self.has_record.get() {
            return;
        }
        for batch in batches(foreseen) {
            self.put(&batch.resource, batch.namespace, true, spawn(self.request_batch::<Partial>(&batch)));
        }
    }

    /// What was asked for before the head may be older than it, so it only counts if it has the very objects on record.
    ///
    /// A run that deploys nothing has no references to read objects for.
    pub(crate) fn foresee_from_record<'a>(&self, entries: impl Iterator<Item = &'a Entry>, deploys: bool) {
        self.has_record.set(true);
        let mut early: HashMap<_, _> = self.ahead.borrow_mut().extract_if(|key, _| key.is_own).collect();
        let (read, rest): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.read && deploys);
        let foresee = |Entry { id, version, uid, .. }: &'a Entry| Foreseen {
            kind: (id.group_kind(), version),
            namespace: &id.namespace,
            name: &id.name,
            uid: uid.as_ref(),
        };
        for (namespace, entries) in read.into_iter().into_group_map_by(|entry| &entry.id.namespace) {
            for batch in batches(entries.into_iter().map(foresee).collect()) {
                self.put(&batch.resource, namespace, true, spawn(self.request_batch::<Value>(&batch)));
            }
        }
        for batch in batches(rest.into_iter().map(foresee).collect()) {
            let early = early.remove(&Key::of::<Partial>(&batch.resource, batch.namespace, true));
            let early = early.and_then(|listing| listing.downcast::<Listing<Partial>>().ok());
            let recorded = || batch.objects.iter().filter_map(|object| object.uid.cloned()).collect::<HashSet<_>>();
            let early = early.map(|listing| (listing, recorded()));
            let again = self.request_batch::<Partial>(&batch);
            let listing = spawn(async move {
                if let Some((early, recorded)) = early
                    && let Ok(Some(found)) = early.await
                    && found.len() == recorded.len()
                    && found.iter().all(|object| recorded.contains(&object.metadata.uid))
                {
                    return Ok(Some(found));
                }
                again.await
            });
            self.put(&batch.resource, batch.namespace, true, listing);
        }
    }

    /// Objects of the release, not always all. For only one, a list is not worth a request that has yet to be made.
    pub(crate) async fn of_release<T: Reply>(
        &self,
        resource: &Resource,
        namespace: &str,
        wanted: usize,
    ) -> Result<Vec<T>, Error> {
        let found = match self.take(resource, namespace, true) {
            Some(listing) => listing.await?,
            None if wanted > 1 => self.request(resource, namespace, self.release.selector()).await?,
            None => None,
        };
        Ok(found.unwrap_or_default())
    }

    /// `None` if that is forbidden.
    pub(crate) async fn of_anybody<T: Reply>(
        &self,
        resource: &Resource,
        namespace: &str,
    ) -> Result<Option<Vec<T>>, Error> {
        match self.take(resource, namespace, false) {
            Some(listing) => listing.await,
            None => self.request(resource, namespace, Selector::default()).await,
        }
    }

    fn put<T: Reply>(&self, resource: &Resource, namespace: &str, is_own: bool, listing: Listing<T>) {
        self.ahead.borrow_mut().insert(Key::of::<T>(resource, namespace, is_own), Box::new(listing));
    }

    fn take<T: Reply>(&self, resource: &Resource, namespace: &str, is_own: bool) -> Option<Box<Listing<T>>> {
        self.ahead.borrow_mut().remove(&Key::of::<T>(resource, namespace, is_own))?.downcast().ok()
    }

    /// By name if there is only one, which spares the server from going through the others of its kind.
    fn request_batch<T: Reply>(
        &self,
        batch: &Batch<'_>,
    ) -> impl Future<Output = Result<Option<Vec<T>>, Error>> + use<T> {
        let selector = match &batch.objects[..] {
            [only] => Selector::field("metadata.name", only.name),
            _ => self.release.selector(),
        };
        self.request(&batch.resource, batch.namespace, selector)
    }

    fn request<T: Reply>(
        &self,
        resource: &Resource,
        namespace: &str,
        selector: Selector,
    ) -> impl Future<Output = Result<Option<Vec<T>>, Error>> + use<T> {
        let (cluster, resource, namespace) = (self.cluster.clone(), resource.clone(), namespace.to_owned());
        async move { cluster.list(&resource, &namespace, &selector).await.if_allowed() }
    }
}

/// Where to list autoscalers. Those of the whole cluster may be many, so it takes more namespaces than for other kinds.
pub(crate) fn autoscaler_scopes(namespaces: Vec<&str>) -> Vec<&str> {
    if namespaces.len() > MAX_AUTOSCALER_LISTS { vec![""] } else { namespaces }
}

/// Whether a kind in these namespaces is listed across the cluster.
pub(crate) fn is_spread<'a>(namespaces: impl Iterator<Item = &'a str>) -> bool {
    namespaces.unique().nth(FEW).is_some()
}

/// One for each kind and namespace, or for a kind that is in many.
fn batches(objects: Vec<Foreseen<'_>>) -> impl Iterator<Item = Batch<'_>> {
    objects.into_iter().into_group_map_by(|object| object.kind).into_iter().flat_map(|((kind, version), objects)| {
        // It is a guess, so that the list need not wait for discovery.
        let resource = Resource { version: version.into(), ..Resource::built_in(kind) };
        let is_spread = is_spread(objects.iter().map(|object| object.namespace));
        let homes = objects.into_iter().into_group_map_by(|object| if is_spread { "" } else { object.namespace });
        homes.into_iter().map(move |(namespace, objects)| Batch { resource: resource.clone(), namespace, objects })
    })
}

fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> RemoteHandle<T> {
    let (task, handle) = work.remote_handle();
    tokio::spawn(task);
    handle
}

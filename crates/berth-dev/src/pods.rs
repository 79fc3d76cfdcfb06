//! The pods of some namespaces, each with the objects that it belongs to.
//!
//! Berth puts no label on pods, since that would restart them. A pod is the release's if one of its owners is.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use berth_cluster::{Change, Cluster, Error, Metadata, OptionalExt, Resource, Selector};
use berth_manifest::pod::CONTAINER_LISTS;
use berth_manifest::{Diagnostic, ObjectId, ValueExt, kinds};
use berth_state::ReleaseId;
use futures::StreamExt;
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OnceCell, oneshot, watch};
use tokio::task::JoinSet;

use crate::Reporter;

/// A CronJob's pod has two owners, and an operator's may have a few more.
const MAX_OWNERS: usize = 8;
const RETRY: std::time::Duration = std::time::Duration::from_secs(5);

pub(crate) struct Pod {
    pub(crate) id: ObjectId,
    pub(crate) body: Value,
    /// From the pod's own controller outwards.
    pub(crate) owners: Vec<ObjectId>,
    pub(crate) is_ours: bool,
}

/// By UID.
pub(crate) type All = BTreeMap<String, Arc<Pod>>;
pub(crate) type Feed = watch::Receiver<All>;

impl Pod {
    pub(crate) fn uid(&self) -> &str {
        self.body["metadata"]["uid"].text()
    }

    pub(crate) fn containers(&self) -> impl Iterator<Item = &Value> {
        CONTAINER_LISTS.iter().flat_map(|list| self.body["spec"][list].items())
    }

    pub(crate) fn status_of(&self, container: &str) -> &Value {
        let lists = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];
        let mut statuses = lists.iter().flat_map(|list| self.body["status"][list].items());
        statuses.find(|status| status["name"] == container).unwrap_or(&Value::Null)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.body["status"]["phase"] == "Running" && self.body["metadata"]["deletionTimestamp"].is_null()
    }

    pub(crate) fn is_ready(&self) -> bool {
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        self.is_running() && self.body["status"]["conditions"].items().iter().any(is_ready)
    }
}

pub(crate) struct Pods {
    tracker: Arc<Tracker>,
    namespaces: HashSet<String>,
    tasks: JoinSet<()>,
}

struct Tracker {
    cluster: Cluster,
    release: ReleaseId,
    reporter: Reporter,
    all: watch::Sender<All>,
    /// By UID.
    owners: Mutex<HashMap<String, Arc<OnceCell<Option<Metadata>>>>>,
    /// Others' workloads, whose images the release sets.
    borrowed: Mutex<HashSet<ObjectId>>,
}

impl Pods {
    pub(crate) fn new(cluster: Cluster, release: ReleaseId, reporter: Reporter) -> Self {
        let tracker = Tracker {
            cluster,
            release,
            reporter,
            all: Default::default(),
            owners: Mutex::default(),
            borrowed: Mutex::default(),
        };
        Self { tracker: Arc::new(tracker), namespaces: HashSet::new(), tasks: JoinSet::new() }
    }

    pub(crate) fn feed(&self) -> Feed {
        self.tracker.all.subscribe()
    }

    pub(crate) fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.namespaces.iter()
    }

    pub(crate) fn claim(&self, workloads: impl Iterator<Item = ObjectId>) {
        self.tracker.borrowed.lock().extend(workloads);
    }

    /// The future says whether the namespace's pods could be listed, and need not be awaited.
    pub(crate) fn watch(&mut self, namespace: &str) -> impl Future<Output = bool> + use<> {
        let (listed, is_listed) = oneshot::channel::<()>();
        if !namespace.is_empty() && self.namespaces.insert(namespace.to_owned()) {
            self.tasks.spawn(self.tracker.clone().follow(namespace.to_owned(), listed));
        }
        async { is_listed.await.is_err() }
    }
}

impl Tracker {
    async fn follow(self: Arc<Self>, namespace: String, listed: oneshot::Sender<()>) {
        // It is dropped once there is a list, and sent to if there is none.
        let watch = || self.cluster.watch(&Resource::built_in(kinds::POD), &namespace, &Selector::default());
        let (mut changes, mut has_failed) = (watch(), false);
        let (mut listed, keyed) = (Some(listed), |pod: Pod| (pod.uid().to_owned(), Arc::new(pod)));
        while let Some(change) = changes.next().await {
            match change {
                Ok(Change::Snapshot(bodies)) => {
                    let pods = join_all(bodies.into_iter().map(|body| self.describe(body))).await;
                    self.all.send_modify(|all| {
                        all.retain(|_, pod| pod.id.namespace != namespace);
                        all.extend(pods.into_iter().map(keyed));
                    });
                    listed.take();
                }
                Ok(Change::Changed(body)) => {
                    let pod = keyed(self.describe(body).await);
                    self.all.send_modify(|all| all.extend([pod]));
                }
                Ok(Change::Deleted(body)) => {
                    self.all.send_modify(|all| drop(all.remove(body["metadata"]["uid"].text())))
                }
                // A login may be renewed, or a role granted.
                Err(error) => {
                    if !std::mem::replace(&mut has_failed, true) {
                        self.reporter.fail(Diagnostic::new(format!("cannot watch the pods of {namespace}: {error}")));
                    }
                    listed.take().map(|listed| listed.send(()));
                    tokio::time::sleep(RETRY).await;
                    changes = watch();
                }
            }
        }
    }

    async fn describe(&self, mut body: Value) -> Pod {
        body.remove_at("/metadata", "managedFields");
        let mut metadata = Some(Metadata::of(&body));
        let id = ObjectId::new(kinds::POD, body["metadata"]["namespace"].text(), body["metadata"]["name"].text());
        let (mut owners, mut is_ours) = (Vec::new(), false);
        while let Some(own) = metadata.take().filter(|_| owners.len() < MAX_OWNERS) {
            is_ours |= ReleaseId::owning(&own).as_ref() == Some(&self.release);
            let controller = berth_manifest::controller(&own.owner_references);
            if let Some(owner) = controller.or(own.owner_references.first()) {
                let (group, version) = kinds::split_api_version(owner["apiVersion"].text());
                let owner_id =
                    owners.push_mut(ObjectId::new((group, owner["kind"].text()), &id.namespace, owner["name"].text()));
                let cell = self.owners.lock().entry(owner["uid"].text().into()).or_default().clone();
                // After an error, the pod's next change asks again.
                metadata = cell.get_or_try_init(|| self.read(owner_id, version)).await.ok().cloned().flatten();
            }
        }
        let borrowed = self.borrowed.lock();
        is_ours |= owners.iter().chain([&id]).any(|own| borrowed.contains(own));
        Pod { id, body, owners, is_ours }
    }

    async fn read(&self, id: &ObjectId, version: &str) -> Result<Option<Metadata>, Error> {
        let Some(resource) = self.cluster.lookup_any_version(id.group_kind(), version).await? else { return Ok(None) };
        Ok(self.cluster.metadata(resource.of(id)).await.if_allowed()?.flatten())
    }
}

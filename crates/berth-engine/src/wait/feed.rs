//! Local copies of watched objects, shared by everything that waits for them.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use berth_cluster::{Change, Cluster, Error, Resource, Selector};
use berth_manifest::ValueExt;
use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::ownership;

/// Starts each watch when it is first needed, and ends them all when it is dropped.
pub(super) struct Feeds {
    cluster: Cluster,
    open: RefCell<HashMap<(Resource, String, Selector), Rc<Feed>>>,
}

impl Feeds {
    pub(super) fn new(cluster: Cluster) -> Self {
        Self { cluster, open: RefCell::default() }
    }

    pub(super) fn get(&self, resource: &Resource, namespace: &str, selector: Selector) -> Rc<Feed> {
        let mut open = self.open.borrow_mut();
        let feed = open.entry((resource.clone(), namespace.to_owned(), selector));
        feed.or_insert_with_key(|(_, _, selector)| {
            Rc::new(Feed::start(self.cluster.watch(resource, namespace, selector)))
        })
        .clone()
    }
}

pub(super) struct Feed {
    state: Arc<Mutex<State>>,
    /// `None` until the first list has come.
    health: watch::Receiver<Option<Result<(), Error>>>,
    /// Dropping it ends the watch.
    _task: JoinSet<()>,
}

#[derive(Default)]
struct State {
    by_name: HashMap<String, Arc<Value>>,
    /// By the UID of what owns them, or for an Event of what it is about.
    by_parent: HashMap<String, BTreeMap<String, Arc<Value>>>,
    /// By UID: the last state of deleted objects that somebody listens for.
    deleted: HashMap<String, Arc<Value>>,
    listeners: HashMap<String, Arc<Notify>>,
}

impl Feed {
    fn start(mut changes: BoxStream<'static, Result<Change, Error>>) -> Self {
        let state = Arc::<Mutex<State>>::default();
        let (report, health) = watch::channel(None);
        let shared = state.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Some(change) = changes.next().await {
                let mut state = shared.lock();
                let is_for_all = !matches!(change, Ok(Change::Changed(_) | Change::Deleted(_)));
                let health = change.map(|change| state.take_in(change));
                if is_for_all {
                    report.send_replace(Some(health));
                    state.listeners.values().for_each(|listener| listener.notify_one());
                }
            }
        });
        Self { state, health, _task: task }
    }

    /// Waits for the first list. Fails from the moment that the watch has.
    pub(super) async fn synced(&self) -> Result<(), Error> {
        let mut health = self.health.clone();
        let health = health.wait_for(Option::is_some).await.ok().and_then(|health| health.clone());
        health.unwrap_or(Ok(()))
    }

    /// Notified whenever the object of that name may have changed.
    pub(super) fn listen(&self, name: &str) -> Arc<Notify> {
        self.state.lock().listeners.entry(name.to_owned()).or_default().clone()
    }

    pub(super) fn get(&self, name: &str, uid: &str) -> Option<Arc<Value>> {
        self.state.lock().by_name.get(name).filter(|object| object["metadata"]["uid"] == uid).cloned()
    }

    /// Empty if there is no such object.
    pub(super) fn version(&self, name: &str) -> String {
        self.state.lock().by_name.get(name).map_or("", |object| object["metadata"]["resourceVersion"].text()).to_owned()
    }

    pub(super) fn last_state(&self, uid: &str) -> Option<Arc<Value>> {
        self.state.lock().deleted.get(uid).cloned()
    }

    pub(super) fn children(&self, parent: &Value) -> Vec<Arc<Value>> {
        let state = self.state.lock();
        state.by_parent.get(parent["metadata"]["uid"].text()).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }
}

impl State {
    fn take_in(&mut self, change: Change) {
        match change {
            Change::Snapshot(objects) => {
                self.by_name.clear();
                self.by_parent.clear();
                objects.into_iter().for_each(|object| self.put(object, true));
            }
            Change::Changed(object) => self.put(object, true),
            Change::Deleted(object) => self.put(object, false),
        }
    }

    fn put(&mut self, mut object: Value, exists: bool) {
        let name = object["metadata"]["name"].text().to_owned();
        ownership::forget_field_sets(&mut object);
        let object = Arc::new(object);
        if let Some(old) = self.by_name.remove(&name) {
            self.by_parent.get_mut(parent(&old)).map(|siblings| siblings.remove(&name));
        }
        if let Some(listener) = self.listeners.get(&name) {
            listener.notify_one();
            if !exists {
                self.deleted.insert(object["metadata"]["uid"].text().to_owned(), object.clone());
            }
        }
        if exists {
            self.by_parent.entry(parent(&object).to_owned()).or_default().insert(name.clone(), object.clone());
            self.by_name.insert(name, object);
        }
    }
}

fn parent(object: &Value) -> &str {
    let controller = berth_manifest::controller(object["metadata"]["ownerReferences"].items());
    controller.unwrap_or(&object["involvedObject"])["uid"].text()
}

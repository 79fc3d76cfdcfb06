use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use kube::Api;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event};
use serde_json::Value;

use crate::{Cluster, Error, Resource, Selector};

/// Errors in a row after which a watch that the server refuses is given up. One 401 can be an expired token.
const MAX_REFUSALS: u32 = 3;

pub enum Change {
    /// All that matches. It comes first, and again after a gap; whatever it lacks has been deleted.
    Snapshot(Vec<Value>),
    Changed(Value),
    /// The object's last state.
    Deleted(Value),
}

impl Cluster {
    /// Lists and then watches, through closed streams, expired versions and outages. An error ends the stream.
    pub fn watch(
        &self,
        resource: &Resource,
        namespace: &str,
        selector: &Selector,
    ) -> BoxStream<'static, Result<Change, Error>> {
        let kind = ApiResource {
            group: resource.group.to_string(),
            version: resource.version.to_string(),
            api_version: resource.api_version(),
            kind: resource.kind.to_string(),
            plural: resource.plural.to_string(),
        };
        let client = self.shared.watches.clone();
        let api: Api<DynamicObject> = match namespace {
            "" => Api::all_with(client, &kind),
            _ => Api::namespaced_with(client, namespace, &kind),
        };
        let config = watcher::Config::default().labels(&selector.labels).fields(&selector.fields);
        let watch = Watch { events: watcher::watcher(api, config).boxed(), server: self.server().to_owned() };
        let step = |watch: Option<Watch>| async {
            let mut watch = watch?;
            let change = watch.next().await?;
            let rest = change.is_ok().then_some(watch);
            Some((change, rest))
        };
        stream::unfold(Some(watch), step).boxed()
    }
}

struct Watch {
    events: BoxStream<'static, Result<Event<DynamicObject>, watcher::Error>>,
    server: String,
}

impl Watch {
    async fn next(&mut self) -> Option<Result<Change, Error>> {
        let to_value = |object| serde_json::to_value(object).unwrap_or_default();
        let (mut snapshot, mut failures) = (Vec::new(), 0);
        loop {
            match self.events.next().await? {
                Ok(Event::Init) => snapshot.clear(),
                Ok(Event::InitApply(object)) => snapshot.push(to_value(object)),
                Ok(Event::InitDone) => return Some(Ok(Change::Snapshot(snapshot))),
                Ok(Event::Apply(object)) => return Some(Ok(Change::Changed(to_value(object)))),
                Ok(Event::Delete(object)) => return Some(Ok(Change::Deleted(to_value(object)))),
                Err(error) => {
                    failures += 1;
                    if let Some(refusal) = self.refusal(error).filter(|_| failures >= MAX_REFUSALS) {
                        return Some(Err(refusal));
                    }
                    tokio::time::sleep(Duration::from_millis(25 << failures.min(6))).await;
                }
            }
        }
    }

    fn refusal(&self, error: watcher::Error) -> Option<Error> {
        let error = match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error,
            watcher::Error::WatchError(status) => kube::Error::Api(status),
            watcher::Error::NoResourceVersion => return Some(Error::Unreadable(error.to_string())),
        };
        match Error::from_kube(&self.server, error) {
            Error::Unreachable { .. } => None,
            Error::Status(status) if status.code == 410 || status.is_transient() => None,
            refusal => Some(refusal),
        }
    }
}

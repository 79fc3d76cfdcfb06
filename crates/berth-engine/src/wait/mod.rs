//! Waits, by watches, for objects to become ready or to go away, and says why they do not.

mod feed;
mod inspect;
mod patience;
pub(crate) mod readiness;
mod symptom;
mod target;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_cluster::{Resource, Selector};
use berth_manifest::{Diagnostic, ObjectId, Place, ValueExt, kinds};
use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;
use tokio::time::timeout;

use self::feed::{Feed, Feeds};
use self::inspect::Surroundings;
use self::patience::{Patience, Peers, Verdict};
use self::readiness::Readiness;
use self::symptom::{LogSource, Symptom};
pub(crate) use self::target::Target;
use crate::{Engine, Error, Event};

/// How often the local copies of pods and events are looked at. It costs no request.
const TICK: Duration = Duration::from_millis(250);

/// Up to this many objects of a kind get a watch each, which spares reading those that have not changed.
const FEW: usize = 3;

/// How long a watch may lag before the server is asked whether an object is really missing.
const LAG: Duration = Duration::from_secs(5);

const LOG_LINES: usize = 10;
const LOG_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Waiter<'a> {
    engine: &'a Engine,
    feeds: Feeds,
    /// By kind and namespace: how many objects may be waited for.
    crowds: HashMap<(&'a str, &'a str), usize>,
    peers: Peers,
    waiting: RefCell<BTreeMap<ObjectId, Waiting>>,
    /// The place of the project's hook that is running, if one is.
    pub(crate) running_hook: RefCell<Option<Place>>,
}

#[derive(Clone)]
struct Waiting {
    reason: String,
    log: Option<LogSource>,
    place: Option<Place>,
}

/// An object's state at one moment.
struct Look {
    readiness: Readiness,
    symptom: Option<Symptom>,
    unproven: Vec<String>,
}

impl<'a> Waiter<'a> {
    pub(crate) fn new(engine: &'a Engine, expected: impl Iterator<Item = &'a ObjectId>) -> Self {
        let crowds = expected.map(|id| (id.kind.as_str(), id.namespace.as_str())).counts();
        Self {
            engine,
            feeds: Feeds::new(engine.cluster.clone()),
            crowds,
            peers: Peers::default(),
            waiting: RefCell::default(),
            running_hook: RefCell::default(),
        }
    }

    fn is_crowded(&self, id: &ObjectId) -> bool {
        self.crowds.get(&(id.kind.as_str(), id.namespace.as_str())).is_some_and(|count| *count > FEW)
    }

    async fn feed(&self, resource: &Resource, id: &ObjectId, is_labelled: bool) -> Result<Rc<Feed>, Error> {
        let by_label = is_labelled && self.is_crowded(id);
        let selector =
            if by_label { self.engine.store.release().selector() } else { Selector::field("metadata.name", &id.name) };
        let feed = self.feeds.get(resource, &id.namespace, selector);
        feed.listen(&id.name);
        check_feed(&feed, id).await?;
        Ok(feed)
    }

    pub(crate) async fn start_watching(&self, resource: &Resource, id: &ObjectId) -> Result<(), Error> {
        self.feed(resource, id, true).await.map(drop)
    }

    /// With `inputs_changed`, what ails the object now may be what this deploy has just cured.
    pub(crate) async fn ready(&self, target: &Target<'_>, inputs_changed: bool) -> Result<(), Error> {
        let id = target.id;
        let feed = self.feed(target.resource, id, target.is_labelled).await?;
        let changed = feed.listen(&id.name);
        let mut patience = Patience::new(&self.peers, inspect::has_pods(id), inputs_changed);
        let (mut surroundings, mut last_seen) = (None, Instant::now());
        loop {
            check_feed(&feed, id).await?;
            let (current, last_state) = (feed.get(&id.name, target.uid), feed.last_state(target.uid));
            let object = current
                .or(last_state.clone())
                .filter(|object| object["metadata"]["generation"].count() >= target.generation);
            let (verdict, symptom) = if let Some(object) = object {
                last_seen = Instant::now();
                let look = self.look(target, &object, &mut surroundings).await;
                match patience.weigh(&look) {
                    Verdict::Waiting(_) if last_state.is_some() => (Verdict::Failed("it was deleted".into()), None),
                    Verdict::Failed(reason)
                        if self.engine.options.tolerates_failures
                            && !matches!(look.readiness, Readiness::Failed(_)) =>
                    {
                        (Verdict::Waiting(reason), look.symptom)
                    }
                    verdict => (verdict, look.symptom),
                }
            } else if last_seen.elapsed() > LAG && !self.exists(target, &mut last_seen).await? {
                (target.vanished(), None)
            } else {
                (Verdict::Waiting(String::new()), None)
            };
            let log = symptom.and_then(|symptom| symptom.log);
            match verdict {
                Verdict::Ready(note) => {
                    self.stop_waiting(id);
                    self.engine.emit(Event::Ready { object: id, note });
                    return Ok(());
                }
                Verdict::Failed(reason) => {
                    let problem = self.explain(id, "failed", Waiting { reason, log, place: None }).await;
                    return Err(Error::Failed(
                        problem.at(target.manifest.and_then(|desired| desired.object.name_place())).into(),
                    ));
                }
                Verdict::Waiting(reason) => self.report(id, Waiting { reason, log, place: None }),
            }
            _ = timeout(TICK, changed.notified()).await;
        }
    }

    /// The object's state now, with the reason if it is not ready. `None` if it has gone.
    pub(crate) async fn glance(&self, target: &Target<'_>) -> Result<Option<Readiness>, Error> {
        let feed = self.feed(target.resource, target.id, target.is_labelled).await?;
        let Some(object) = feed.get(&target.id.name, target.uid) else { return Ok(None) };
        if let ready @ (Readiness::Ready | Readiness::Silent) = readiness::judge(target.resource, &object) {
            return Ok(Some(ready));
        }
        let look = self.look(target, &object, &mut None).await;
        let explained = |reason| self.engine.redactor.text(&patience::with_symptom(reason, look.symptom.as_ref()));
        Ok(Some(match &look.readiness {
            Readiness::Pending(reason) => Readiness::Pending(explained(reason)),
            Readiness::Failed(reason) => Readiness::Failed(explained(reason)),
            other => other.clone(),
        }))
    }

    pub(crate) async fn gone(
        &self,
        resource: &Resource,
        id: &ObjectId,
        uid: &str,
        is_labelled: bool,
    ) -> Result<(), Error> {
        let feed = self.feed(resource, id, is_labelled).await?;
        let changed = feed.listen(&id.name);
        while let Some(object) = feed.get(&id.name, uid) {
            let finalizers = ["metadata", "spec"].iter().flat_map(|part| object[part]["finalizers"].items());
            let reason = match finalizers.map(ValueExt::text).join(", ") {
                names if names.is_empty() => "it is being deleted".to_owned(),
                names => format!("it is being deleted, and waits for the finalizers {names}"),
            };
            self.report(id, Waiting { reason, log: None, place: None });
            changed.notified().await;
            check_feed(&feed, id).await?;
        }
        self.stop_waiting(id);
        Ok(())
    }

    /// Gives the object's version once it is not `known`. Until told to stop, `user` is said to wait, for a reason.
    pub(crate) async fn changed(
        &self,
        resource: &Resource,
        id: &ObjectId,
        known: Option<&str>,
        (user, reason, place): (&ObjectId, String, Option<Place>),
    ) -> Result<String, Error> {
        self.report(user, Waiting { reason, log: None, place });
        let feed = self.feed(resource, id, false).await?;
        let changed = feed.listen(&id.name);
        loop {
            check_feed(&feed, id).await?;
            match feed.version(&id.name) {
                version if Some(&*version) != known => return Ok(version),
                _ => _ = timeout(TICK, changed.notified()).await,
            }
        }
    }

    pub(crate) fn stop_waiting(&self, id: &ObjectId) {
        self.waiting.borrow_mut().remove(id);
    }

    /// At the timeout, fails with the last thing known of each object that is still awaited.
    pub(crate) async fn within_timeout<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let limit = self.engine.options.timeout;
        if let Ok(result) = timeout(limit, work).await {
            return result;
        }
        let (waiting, state) = (self.waiting.take(), format!("timed out after {limit:?}"));
        let mut problems =
            join_all(waiting.iter().map(|(id, waiting)| self.explain(id, &state, waiting.clone()))).await;
        if problems.is_empty() {
            let hook = self.running_hook.take();
            problems.push(
                Diagnostic::new(format!("{} {state}", if hook.is_some() { "a hook" } else { "the writes" })).at(hook),
            );
        }
        let trouble = self.engine.cluster.trouble().map(|trouble| self.engine.redactor.text(&trouble));
        problems[0].notes.extend(trouble.map(|trouble| format!("a request was still being retried: {trouble}")));
        Err(Error::Failed(problems))
    }

    async fn exists(&self, target: &Target<'_>, last_seen: &mut Instant) -> Result<bool, Error> {
        let live = self.engine.cluster.metadata(target.resource.of(target.id)).await?;
        *last_seen = Instant::now();
        Ok(live.is_some_and(|live| live.uid == target.uid))
    }

    async fn look<'t>(
        &self,
        target: &Target<'t>,
        object: &Arc<Value>,
        surroundings: &mut Option<Surroundings<'t>>,
    ) -> Look {
        let (id, readiness) = (target.id, target.judge(object));
        let is_plain = match readiness {
            Readiness::Ready | Readiness::Silent => !inspect::runs_pods(id, object),
            _ => id.is(kinds::CRD) || inspect::has_pods(id) && readiness::replicas(object) == 0,
        };
        if is_plain {
            return Look { readiness, symptom: None, unproven: Vec::new() };
        }
        let around = match surroundings {
            Some(around) => around,
            None => surroundings.insert(Surroundings::open(&self.feeds, id, object, self.is_crowded(id)).await),
        };
        let readiness = if around.awaits_consumer(object) { Readiness::Ready } else { readiness };
        Look { readiness, symptom: around.symptom(object), unproven: around.unproven_containers(object) }
    }

    fn report(&self, id: &ObjectId, mut waiting: Waiting) {
        let mut all = self.waiting.borrow_mut();
        if waiting.reason.is_empty() || all.get(id).is_some_and(|known| known.reason == waiting.reason) {
            return;
        }
        self.engine.emit(Event::Waiting { object: id, reason: &self.engine.redactor.text(&waiting.reason) });
        // The log of the last crash still explains a container that has been started again.
        waiting.log = waiting.log.or_else(|| all.remove(id)?.log);
        all.insert(id.clone(), waiting);
    }

    async fn explain(&self, id: &ObjectId, state: &str, waiting: Waiting) -> Diagnostic {
        let redactor = &self.engine.redactor;
        let problem = Diagnostic::new(format!("{id} {state}: {}", redactor.text(&waiting.reason))).at(waiting.place);
        let Some(LogSource { pod, container, previous }) = waiting.log else { return problem };
        let pods = Resource::built_in(kinds::POD);
        let read = self.engine.cluster.log_tail(pods.at(&id.namespace, &pod), &container, previous, LOG_LINES);
        problem.note(match timeout(LOG_TIMEOUT, read).await {
            Ok(Ok(log)) if log.trim().is_empty() => format!("container {container} wrote no log"),
            Ok(Ok(log)) => format!("the last lines from container {container}:\n{}", redactor.text(log.trim_end())),
            Ok(Err(error)) => format!("its log cannot be read: {error}"),
            Err(_) => "its log cannot be read: the node does not answer".to_owned(),
        })
    }
}

async fn check_feed(feed: &Feed, id: &ObjectId) -> Result<(), Error> {
    feed.synced().await.map_err(|error| Error::Failed(Diagnostic::new(format!("cannot watch {id}: {error}")).into()))
}

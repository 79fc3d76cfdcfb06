//! Finds the pods and events that belong to an object's current version.

use std::rc::Rc;
use std::sync::Arc;

use berth_cluster::{Resource, Selector};
use berth_manifest::{ObjectId, ValueExt, kinds, pod};
use futures::future::join_all;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::feed::{Feed, Feeds};
use super::readiness::{applied_at, condition, replicas};
use super::symptom::{self, Outlook, Symptom, event_time};

const REVISION: &str = "deployment.kubernetes.io/revision";

/// The watches around one object. One that the user may not open stays empty, and only the explanation suffers.
pub(super) struct Surroundings<'a> {
    id: &'a ObjectId,
    events: Rc<Feed>,
    pods: Option<Rc<Feed>>,
    replica_sets: Option<Rc<Feed>>,
}

impl<'a> Surroundings<'a> {
    /// With `shared`, watches cover the namespace and serve all its workloads, instead of this one's pods alone.
    pub(super) async fn open(feeds: &Feeds, id: &'a ObjectId, object: &Value, shared: bool) -> Self {
        let labels = object["spec"]["selector"]["matchLabels"].entries().filter(|_| !shared);
        let selector = Selector::matching(labels.map(|(key, value)| (key, value.text())));
        let feed = |kind| feeds.get(&Resource::built_in(kind), &id.namespace, selector.clone());
        // The events of cluster-scoped objects are kept in `default`.
        let event_namespace = if id.namespace.is_empty() { "default" } else { &id.namespace };
        let surroundings = Self {
            id,
            events: feeds.get(&Resource::built_in(kinds::EVENT), event_namespace, Selector::default()),
            pods: (has_pods(id) && !id.is(kinds::POD)).then(|| feed(kinds::POD)),
            replica_sets: id.is(kinds::DEPLOYMENT).then(|| feed(kinds::REPLICA_SET)),
        };
        let all = [&surroundings.events].into_iter().chain(&surroundings.pods).chain(&surroundings.replica_sets);
        join_all(all.map(|feed| feed.synced())).await;
        surroundings
    }

    /// What makes the pods: a Deployment's newest ReplicaSet, or the object itself.
    fn maker(&self, object: &Arc<Value>) -> Option<Arc<Value>> {
        let Some(sets) = &self.replica_sets else { return Some(object.clone()) };
        let revision = &object["metadata"]["annotations"][REVISION];
        sets.children(object).into_iter().find(|set| set["metadata"]["annotations"][REVISION] == *revision)
    }

    /// The pods of this version, and those of earlier ones.
    fn pods(&self, object: &Arc<Value>) -> (Vec<Arc<Value>>, Vec<Arc<Value>>) {
        let Some(pods) = &self.pods else {
            return (self.id.is(kinds::POD).then(|| object.clone()).into_iter().collect(), Vec::new());
        };
        let (label, version) = match self.id.group_kind() {
            kinds::STATEFUL_SET => ("controller-revision-hash", &object["status"]["updateRevision"]),
            kinds::DAEMON_SET => (
                "pod-template-generation",
                &object["metadata"]["annotations"]["deprecated.daemonset.template.generation"],
            ),
            _ => ("", &Value::Null),
        };
        let owned = self.maker(object).map(|maker| pods.children(&maker)).unwrap_or_default();
        let staying = owned.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        staying.partition(|pod| pod["metadata"]["labels"][label] == *version)
    }

    pub(super) fn symptom(&self, object: &Arc<Value>) -> Option<Symptom> {
        // Events outlive the version that they were about.
        let mut own_events = self.events.children(object);
        own_events.retain(|event| event_time(event) >= applied_at(object));
        if !has_pods(self.id) {
            return symptom::of_events(&own_events);
        }
        // Until then, the pods that look current are the previous version's.
        if object["status"]["observedGeneration"]
            .as_i64()
            .is_some_and(|seen| seen < object["metadata"]["generation"].count())
        {
            return None;
        }
        let (current, earlier) = self.pods(object);
        let of_pod = |pod: &Arc<Value>| symptom::of_pod(pod, &self.events.children(pod));
        let mut symptoms = current.iter().filter_map(of_pod).collect_vec();
        if self.id.is(kinds::JOB) {
            // A Job's own backoffLimit says how many crashes are too many.
            symptoms
                .iter_mut()
                .filter(|symptom| symptom.cause == "crash")
                .for_each(|symptom| symptom.outlook = Outlook::Open);
        }
        symptoms.extend(self.refusal(object, &own_events, &current).map(|message| symptom::failed_create(&message)));
        symptom::worst(symptoms).or_else(|| {
            // Kubernetes does not replace a StatefulSet's pod that never became ready.
            let blocker = earlier.iter().filter(|_| self.id.is(kinds::STATEFUL_SET)).find_map(of_pod)?;
            let text =
                format!("a pod of the previous version holds up the rollout until it is deleted: {}", blocker.text);
            Some(Symptom { text, outlook: Outlook::Open, ..blocker })
        })
    }

    /// Why the controller could not create a pod, unless it has created one since.
    fn refusal(&self, object: &Arc<Value>, events: &[Arc<Value>], pods: &[Arc<Value>]) -> Option<String> {
        let maker = self.maker(object)?;
        if let Some(message) = condition(&maker, "ReplicaFailure")["message"].as_str() {
            return Some(message.to_owned());
        }
        let newest_pod = pods.iter().map(|pod| pod["metadata"]["creationTimestamp"].text()).max().unwrap_or_default();
        let refusals =
            events.iter().filter(|event| event["reason"] == "FailedCreate" && event_time(event) > newest_pod);
        refusals.max_by_key(|event| event_time(event)).map(|event| event["message"].text().to_owned())
    }

    /// The IDs of containers that have just started, and whose being ready proves little.
    ///
    /// One with no probe counts as ready for a moment on each turn of a crash loop, the first included.
    pub(super) fn unproven_containers(&self, object: &Arc<Value>) -> Vec<String> {
        let has_own_rule = object["spec"]["minReadySeconds"].count() > 0;
        let is_unproven = |pod: &Value, status: &Value| {
            let mut specs = pod["spec"]["containers"].items().iter().filter(|spec| spec["name"] == status["name"]);
            let is_unprobed = specs.any(|spec| spec["readinessProbe"].is_null() && spec["startupProbe"].is_null());
            let started = status["state"]["running"]["startedAt"].text().parse::<Timestamp>();
            let is_fresh = started.is_ok_and(|started| Timestamp::now().duration_since(started).as_secs() < 60);
            is_fresh && (status["restartCount"].count() > 0 || is_unprobed && !has_own_rule)
        };
        let (pods, _) = self.pods(object);
        let statuses =
            pods.iter().flat_map(|pod| symptom::container_statuses(pod).filter(|status| is_unproven(pod, status)));
        statuses.filter_map(|status| status["containerID"].as_str().map(str::to_owned)).collect()
    }

    /// A claim that is bound only when a pod needs it has nothing to wait for until one does.
    pub(super) fn awaits_consumer(&self, object: &Value) -> bool {
        self.id.is(kinds::CLAIM)
            && object["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].is_null()
            && self.events.children(object).iter().any(|event| event["reason"] == "WaitForFirstConsumer")
    }
}

pub(super) fn has_pods(id: &ObjectId) -> bool {
    pod::template_keys(id.group_kind()).is_some()
}

/// Whether a workload that looks ready has pods whose restarts could say otherwise.
pub(super) fn runs_pods(id: &ObjectId, object: &Value) -> bool {
    has_pods(id) && !id.is(kinds::JOB) && replicas(object) > 0
}

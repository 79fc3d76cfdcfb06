//! What one changed object takes from a quota and gives back, in the end and on the way there.

use berth_manifest::{FieldPath, Quantity, ValueExt, kinds};
use itertools::Itertools;
use serde_json::Value;

use super::charge::{self, Charge, qualified};
use crate::amounts::Amounts;
use crate::review::Review;
use crate::rules::limit_ranger;
use crate::workload::{self, Workload};
use crate::world::{Known, World};
use crate::{Change, Subject};

pub(crate) struct Demand<'a> {
    pub(super) position: usize,
    pub(crate) subject: &'a Subject<'a>,
    /// Each with its number, which is negative for what an update replaces, and the path that accounts for it.
    objects: Vec<(Charge, i64, FieldPath)>,
    pods: Option<Pods<'a>>,
    /// By a quota's name for a resource: where the pod's defaults for it are from.
    pub(super) notes: Vec<(String, String)>,
}

struct Pods<'a> {
    workload: Workload<'a>,
    /// A new pod, unless the write makes none.
    pod: Option<Value>,
    /// For it and its ephemeral claims.
    charges: Vec<Charge>,
}

/// A demand on one resource of one quota. All but `each` are changes to what is used now.
#[derive(Default)]
pub(super) struct Load {
    /// Once the deploy is done.
    pub(super) lasting: Quantity,
    /// The least at any moment at which another rollout may need room.
    pub(super) least: Quantity,
    /// The most at any moment.
    pub(super) peak: Quantity,
    /// Whether anything is created that the server checks against this resource.
    pub(super) asks: bool,
    /// What one of `count` new pods or claims takes.
    pub(super) each: Quantity,
    pub(super) count: i64,
    pub(super) noun: &'static str,
    pub(super) path: FieldPath,
}

impl<'a> Demand<'a> {
    pub(crate) fn new(position: usize, subject: &'a Subject<'a>) -> Self {
        Self { position, subject, objects: Vec::new(), pods: None, notes: Vec::new() }
    }

    /// A hook takes the place of its last run's object, if there is one.
    pub(crate) fn add_own(&mut self, body: &Value) {
        if !super::may_charge(self.subject.id(), self.subject.change)
            || matches!(self.subject.change, Change::Hook { .. })
        {
            return;
        }
        let resource = qualified(self.subject.resource, &self.subject.id().group);
        self.objects.push((Charge::of(&resource, body), 1, FieldPath::root()));
        self.objects.extend(self.subject.live.map(|live| (Charge::of(&resource, live), -1, FieldPath::root())));
    }

    pub(crate) fn add_pods(&mut self, workload: Workload<'a>, pod: Option<Value>) {
        if workload.is(kinds::DEPLOYMENT) && workload.has_new_template() && workload.spec()["paused"] != true {
            self.objects.push((Charge::of("replicasets.apps", &Value::Null), 1, FieldPath::root()));
        }
        if (workload.is(kinds::STATEFUL_SET) || workload.is(kinds::DAEMON_SET)) && workload.has_new_template() {
            self.objects.push((Charge::of("controllerrevisions.apps", &Value::Null), 1, FieldPath::root()));
        }
        self.pods = Some(Pods { workload, pod, charges: Vec::new() });
    }

    /// A pod, or `count` claims. A count of 0 is one for each pod. `charged` is what the server says that it takes.
    pub(crate) fn add_admitted(&mut self, review: &Review<'_>, charged: Amounts, path: &FieldPath, count: i64) {
        let mut charge = Charge::of(review.resource, &review.object);
        charge.amounts.extend(charged);
        for (_, _, side, resource) in &review.defaults {
            let notes =
                limit_ranger::default_notes(review, &FieldPath::root(), |of, name| (of, name) == (*side, resource));
            self.notes.extend(notes.into_iter().map(|note| (format!("{side}.{resource}"), note)));
        }
        let is_pod = review.id.is(kinds::POD);
        if let Some(workload) = Workload::of(self.subject).filter(|_| is_pod) {
            self.add_pods(workload, Some(review.object.clone().into_owned()));
        }
        match &mut self.pods {
            Some(pods) if is_pod || count == 0 => pods.charges.push(charge),
            _ => {
                self.objects.push((charge, count.max(1), path.clone()));
                let replaced = self.subject.live.filter(|_| path.steps().is_empty());
                self.objects.extend(replaced.map(|live| (Charge::of(review.resource, live), -1, path.clone())));
            }
        }
    }

    pub(super) fn has_pods(&self) -> bool {
        self.pods.is_some()
    }

    pub(super) fn load(&self, world: &World<'_>, quota: &Value, name: &str) -> Known<Load> {
        let mut load = Load::default();
        for (charge, count, path) in &self.objects {
            let each = charge.against(quota, name);
            load.lasting = load.lasting + each * *count;
            if each * *count > load.each * load.count {
                let noun = if path.steps().is_empty() { "" } else { "claim" };
                (load.each, load.count, load.noun, load.path) = (each, *count, noun, path.clone());
            }
        }
        (load.least, load.peak, load.asks) = (load.lasting, load.lasting, load.lasting > Quantity::ZERO);
        if matches!(self.subject.change, Change::Hook { .. }) && self.subject.id().is(kinds::POD) {
            (load.lasting, load.least) = (Quantity::ZERO, Quantity::ZERO);
        }
        if let Some(pods) = &self.pods {
            pods.add_to(&mut load, world, quota, name)?;
        }
        Ok(load)
    }
}

impl Pods<'_> {
    fn add_to(&self, load: &mut Load, world: &World<'_>, quota: &Value, name: &str) -> Known<()> {
        let workload = self.workload;
        let old = self.running(world, quota, name)?;
        let each: Quantity = self.charges.iter().map(|charge| charge.against(quota, name)).sum();
        if each == Quantity::ZERO && old.iter().all(|old| *old == Quantity::ZERO) {
            return Ok(());
        }
        let replicas = match &self.pod {
            Some(pod) => workload.replicas(world, pod)?,
            None if workload.is_active() => workload.spec()["replicas"].as_i64().unwrap_or(i64::MAX),
            None => 0,
        };
        // The least that this many of the old pods hold.
        let held = |count: i64| old.iter().take(count.max(0) as usize).copied().sum::<Quantity>();
        let (running, rollout) = (old.len() as i64, workload.rollout(replicas));
        let before = held(running);
        let spared = match &self.pod {
            None => replicas,
            Some(_) if workload.runs_to_end() => 0,
            Some(_) => rollout.spared,
        };
        let spared = spared.min(running);
        let count = if self.pod.is_some() { replicas - spared } else { 0 };
        let mut after = held(spared) + each * count;
        // While `left` old pods must stay, only so many new ones are there, and one more has to be created.
        let steps =
            (spared..=running).map(|left| (left, rollout.least - left)).filter(|(_, made)| (0..count).contains(made));
        let mut peak =
            steps.map(|(left, made)| held(left) + each * (made + 1)).chain([after]).max().unwrap_or_default();
        if workload.runs_to_end() {
            // Its pods come and go, but stay in the count of pod objects.
            let kept = if name == "count/pods" { workload.spec()["completions"].as_i64().unwrap_or(1) } else { 1 };
            (after, peak) = (held(spared), held(spared) + each * (count * kept));
        }
        let is_rolling = running > spared && !workload.runs_to_end();
        load.lasting = load.lasting + after - before;
        load.least = load.least + if is_rolling { after.min(before) } else { after } - before;
        load.peak = load.peak + peak - before;
        if each > Quantity::ZERO && count > 0 {
            let has_replicas = workload.subject.object.body()["spec"]["replicas"].is_number();
            load.path = if has_replicas { FieldPath::of(&["spec", "replicas"]) } else { FieldPath::root() };
            (load.asks, load.each, load.count, load.noun) = (true, each, count, "pod");
        }
        Ok(())
    }

    /// What each of the workload's pods holds now, the least first.
    fn running(&self, world: &World<'_>, quota: &Value, name: &str) -> Known<Vec<Quantity>> {
        let subject = self.workload.subject;
        let is_of_pods = super::usage::resource_of(name) == "pods" || self.charges.len() > 1;
        if subject.live.is_none() || !is_of_pods {
            return Ok(Vec::new());
        }
        let pods = world.list_live(kinds::POD, &subject.id().namespace)?.iter();
        let own = pods.filter(|pod| self.workload.owns(pod) && !charge::is_finished(pod) && !is_leaving(pod));
        Ok(own.map(|pod| held_by(pod, quota, name)).sorted().collect())
    }
}

pub(super) fn is_leaving(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].text().is_empty()
}

/// With its ephemeral claims.
pub(super) fn held_by(pod: &Value, quota: &Value, name: &str) -> Quantity {
    let claims =
        workload::ephemeral_claims(pod).into_iter().map(|(_, claim)| Charge::of("persistentvolumeclaims", &claim));
    claims.chain([Charge::of("pods", pod)]).map(|charge| charge.against(quota, name)).sum()
}

//! Compares the app with the cluster and the record. Most objects are settled here, from metadata alone.

use std::collections::{HashMap, HashSet};

use berth_cluster::{Cluster, Metadata, OptionalExt, Resource};
use berth_manifest::{Diagnostic, Digest, ObjectId, kinds};
use berth_state::Entry;
use futures::future::try_join_all;
use itertools::Itertools;
use rayon::prelude::*;

use super::autoscale::Autoscaled;
use super::{Action, Change, Index, Plan, Step, Terminating, stand_ins};
use crate::app::{App, Desired};
use crate::live::{Live, LiveObject};
use crate::ownership::{self, Owner};
use crate::{Drift, Engine, Error};

/// What the cluster and the record have.
pub(crate) struct Standing<'a> {
    pub(crate) live: &'a Live,
    pub(crate) index: &'a Index,
    autoscaled: Autoscaled,
    /// The records of the objects that are as Berth has left them.
    intact: HashMap<&'a ObjectId, &'a Entry>,
}

impl<'a> Standing<'a> {
    pub(super) fn new(live: &'a Live, index: &'a Index, autoscaled: Autoscaled) -> Self {
        let is_intact = |(id, recorded): &(&ObjectId, &Entry)| {
            live.get(id).is_some_and(|LiveObject { metadata: live, .. }| {
                recorded.uid.as_ref() == Some(&live.uid)
                    && live.deletion_timestamp.is_none()
                    && recorded.fields.is_some()
                    && recorded.fields == ownership::fingerprint(live, autoscaled.includes(id, Some(live)))
            })
        };
        Self { live, index, intact: index.par_iter().filter(is_intact).collect(), autoscaled }
    }

    fn is_autoscaled(&self, id: &ObjectId) -> bool {
        self.autoscaled.includes(id, self.live.get(id).map(|live| &live.metadata))
    }

    fn intact(&self, id: &ObjectId) -> Option<&Entry> {
        self.intact.get(id).copied()
    }

    fn digest(&self, desired: &Desired) -> Digest {
        desired.digest(self.is_autoscaled(desired.id()))
    }

    /// Whether the object is sure not to be written.
    pub(crate) fn stays(&self, desired: &Desired) -> bool {
        desired.values.unknown.is_empty()
            && self.intact(desired.id()).is_some_and(|recorded| recorded.sent == Some(self.digest(desired)))
    }
}

pub(super) struct Comparison<'a, 's> {
    pub(super) engine: &'a Engine,
    pub(super) app: &'a App,
    pub(super) standing: &'a Standing<'s>,
    pub(super) problems: Vec<Diagnostic>,
}

impl Comparison<'_, '_> {
    pub(super) fn add_steps(&mut self, plan: &mut Plan) {
        let standing = self.standing;
        let digests: Vec<_> = self.app.objects.par_iter().map(|desired| standing.digest(desired)).collect();
        digests.into_iter().enumerate().for_each(|(position, digest)| self.add_step(position, digest, plan));
    }

    /// An object that may have changed gets `Update`, which its dry run confirms or revises.
    fn add_step(&mut self, position: usize, digest: Digest, plan: &mut Plan) {
        let desired = &self.app.objects[position];
        let (id, live) = (desired.id(), self.standing.live.get(desired.id()));
        let (recorded, is_autoscaled) = (self.standing.index.get(id), self.standing.is_autoscaled(id));
        let mut entry = Entry::new(id.clone(), desired.object.version(), self.app.graph.rank(position));
        entry.uid = recorded.and_then(|recorded| recorded.uid.clone());
        let masked = recorded.iter().flat_map(|recorded| &recorded.masked).chain(&desired.values.masked);
        entry.masked = masked.copied().unique().collect();
        let part = &self.app.parts[desired.part];
        (entry.module, entry.chart) = (part.module.clone(), part.chart.clone());
        let was_sent =
            desired.values.unknown.is_empty() && recorded.is_some_and(|recorded| recorded.sent == Some(digest));
        let change = Change { unverified: desired.values.unverified.clone(), ..Change::new(id, Action::Create) };
        let mut step = Step {
            change,
            entry,
            digest,
            was_sent,
            live: None,
            is_autoscaled,
            is_taken_over: false,
            reads_first: false,
            undoes_edits: false,
            intact: None,
            probe: Default::default(),
        };

        match live {
            None if was_sent && desired.cleans_itself_up() => {
                step.change.action = Action::Unchanged;
                (step.entry.sent, step.entry.ready) = (Some(digest), true);
            }
            None if desired.cleans_itself_up() => {}
            None => step.change.drift = recorded.and_then(|recorded| recorded.sent).map(|_| Drift::Deleted),
            Some(live) if live.metadata.deletion_timestamp.is_some() => {
                step.change.reason = Some("once the one that is being deleted is gone".into());
                let (resource, uid) = (live.resource.clone(), live.metadata.uid.clone());
                plan.terminating.push(Terminating { id: id.clone(), resource, uid });
            }
            Some(live) => {
                // Nobody has seen how a Job from a deploy that did not wait has ended.
                let may_have_failed = id.is(kinds::JOB)
                    && self.app.waits_for(self.engine, desired)
                    && !recorded.is_some_and(|recorded| recorded.ready);
                self.compare_existing(desired, &live.metadata, was_sent && !may_have_failed, &mut step);
            }
        }
        if desired.referrer.is_some() {
            let cleaned_up = recorded.filter(|_| live.is_none() && desired.cleans_itself_up());
            step.intact = self.standing.intact(id).or(cleaned_up).cloned().map(Box::new);
        }
        if step.change.action == Action::Create {
            step.change.fields = stand_ins::values(desired);
        }
        plan.steps.push(step);
    }

    fn compare_existing(&mut self, desired: &Desired, live: &Metadata, was_sent: bool, step: &mut Step) {
        let recorded = self.standing.index.get(desired.id());
        let is_same = step.entry.uid.as_ref() == Some(&live.uid);
        let intact = self.standing.intact(desired.id());
        let is_untouched = intact.is_some();
        step.live = Some((live.uid.clone(), live.generation));
        step.change.action = Action::Update;
        step.is_taken_over = !is_same || recorded.is_some_and(|recorded| recorded.derived);

        match Owner::barring_write(live, self.engine.store.release(), recorded) {
            Some(owner) if self.engine.options.adopts(&owner) => {
                step.change.reason = Some(format!("adopted from {owner}"));
                step.is_taken_over = true;
            }
            Some(owner) => {
                // Nothing more is asked about an object that will not be written.
                step.change.action = Action::Unchanged;
                self.problems.push(owner.refusal(&desired.object));
            }
            None if was_sent && is_untouched => {
                step.change.action = Action::Unchanged;
                (step.entry.sent, step.entry.fields) = (Some(step.digest), intact.and_then(|intact| intact.fields));
                step.entry.ready = recorded.is_some_and(|recorded| recorded.ready);
            }
            None if !is_untouched && recorded.is_some_and(|recorded| recorded.fields.is_some()) => {
                step.change.drift = Some(Drift::Edited { by: Vec::new() });
            }
            None => {}
        }
    }

    /// Gives the namespaces in which nothing can be created yet. Those in `seen` have been looked at.
    pub(super) async fn check_namespaces(
        &mut self,
        plan: &mut Plan,
        seen: Vec<NamespaceSighting>,
    ) -> Result<HashSet<String>, Error> {
        let created =
            plan.steps.iter().filter(|step| step.change.action == Action::Create).map(|step| &step.change.object);
        let mut absent: HashSet<_> =
            created.clone().filter(|id| id.is(kinds::NAMESPACE)).map(|id| id.name.clone()).collect();
        let hooks = self.app.hooks().map(Desired::id);
        let needed = created.chain(hooks).map(|id| id.namespace.as_str()).filter(|name| !name.is_empty()).unique();
        let outside = needed.map(|name| ObjectId::new(kinds::NAMESPACE, "", name));
        let outside = outside.filter(|id| self.app.position(id).is_none() && seen.iter().all(|(known, _)| known != id));
        let others = try_join_all(outside.map(|id| look_at_namespace(&self.engine.cluster, id)).collect_vec()).await?;
        let resource = Resource::built_in(kinds::NAMESPACE);
        for (ref id, found) in seen.into_iter().chain(others) {
            match found {
                Some(Some(live)) if live.deletion_timestamp.is_some() => {
                    plan.terminating.push(Terminating { id: id.clone(), resource: resource.clone(), uid: live.uid });
                }
                Some(None) => {}
                // A user who may not read namespaces has been given one that exists.
                Some(Some(_)) | None => continue,
            }
            absent.insert(id.name.clone());
            let is_charts = self.app.parts.iter().any(|part| {
                part.creates_namespace && part.chart.as_ref().is_some_and(|chart| chart.namespace == id.name)
            });
            if self.engine.options.create_namespace || is_charts {
                plan.new_namespaces.push(Change::new(id, Action::Create));
            } else {
                self.problems.push(self.missing_namespace(&id.name));
            }
        }
        Ok(absent)
    }

    fn missing_namespace(&self, name: &str) -> Diagnostic {
        let first_user = self.app.objects.iter().find(|desired| desired.id().namespace == name);
        Diagnostic::new(format!("the namespace {name} does not exist, or is being deleted"))
            .at(first_user.and_then(|desired| desired.object.name_place()))
            .hint("add a Namespace to the manifests, or pass --create-namespace")
    }
}

/// The outer `None` is for a user who may not read it.
type NamespaceSighting = (ObjectId, Option<Option<Metadata>>);

pub(super) async fn look_at_namespace(cluster: &Cluster, id: ObjectId) -> Result<NamespaceSighting, Error> {
    let found = cluster.metadata(Resource::built_in(kinds::NAMESPACE).of(&id)).await.if_allowed()?;
    Ok((id, found))
}

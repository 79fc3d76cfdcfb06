//! Writes one object.

use std::time::Duration;

use berth_cluster::{Cluster, Deletion, FIELD_MANAGER, FieldOwner, Metadata, Partial, Resource, Write};
use berth_manifest::{Diagnostic, ObjectId, ValueExt, kinds};
use berth_state::{Entry, ReleaseId};
use serde_json::{Value, json};

use super::Run;
use crate::annotations::{HELM_NAMESPACE, HELM_RELEASE, LAST_APPLIED};
use crate::app::{App, Desired};
use crate::plan::{Step, immutable, probe, request};
use crate::{Action, Engine, Error, Event, Options, Plan, ownership, refusal};

/// No object has this version, so an apply that demands it can only create.
const CREATE_ONLY: &str = "1";

/// With several API servers, a CRD can be established before each of them serves its kind.
const NEW_KIND_RETRIES: u32 = 8;

/// Field managers whose claims would keep a field alive after it is dropped from the manifest.
const DEPLOY_TOOLS: [&str; 6] =
    ["before-first-apply", "helm", "kapp", "kubectl", "kubectl-client-side-apply", "kubectl-create"];

impl Run<'_> {
    pub(super) async fn apply(&self, position: usize) -> Result<(), Error> {
        let (step, late) = (&self.plan.steps[position], self.late.bound(position));
        let (desired, digest) =
            late.as_ref().map_or((&self.app.objects[position], step.digest), |(desired, digest)| (desired, *digest));
        if self.is_awaited[position] && desired.cleans_itself_up() {
            // It can finish and vanish before a later watch would have seen it.
            self.waiter.start_watching(&desired.resource, desired.id()).await?;
        }
        let (applied, action) = self
            .write(desired, step, digest != step.digest)
            .await
            .map_err(|error| explain_refusal(self.engine, desired, error))?;
        // A Job counts as sent once it has succeeded, so that the next deploy looks at one that has not.
        let is_done = !(self.is_awaited[position] && desired.id().is(kinds::JOB));
        self.update_entry(desired.id(), |entry| {
            entry.uid = Some(applied.uid.clone());
            (entry.sent, entry.ready) = (is_done.then_some(digest), false);
            entry.masked.clone_from(&desired.values.masked);
            entry.fields = ownership::fingerprint(&applied, step.is_autoscaled);
        });
        self.written.borrow_mut()[position] = Some((applied.uid, applied.generation));
        self.recount(step.change.action, action);
        self.last_write.set(jiff::Timestamp::now());
        self.engine.emit(Event::Applied { object: desired.id(), action });
        Ok(())
    }

    /// With `is_untried`, the body is not the one that the plan has put before the server.
    async fn write(&self, desired: &Desired, step: &Step, is_untried: bool) -> Result<(Metadata, Action), Error> {
        let (applied, action) = match &step.live {
            None => (self.create(desired).await?, Action::Create),
            Some((uid, _)) if step.change.action == Action::Replace => {
                (self.replace(desired, uid).await?, Action::Replace)
            }
            Some((uid, _)) => match self.update(desired, step, uid).await {
                Err(Error::Cluster(error)) if is_untried && self.needs_replacement(desired, &error).await? => {
                    (self.replace(desired, uid).await?, Action::Replace)
                }
                updated => (updated?, if step.writes() { step.change.action } else { Action::Update }),
            },
        };
        if applied.deletion_timestamp.is_some() {
            return Err(failure(desired, "is being deleted by someone else"));
        }
        Ok((self.shed_former_owners(desired, applied, step.is_taken_over).await?, action))
    }

    async fn needs_replacement(&self, desired: &Desired, error: &berth_cluster::Error) -> Result<bool, Error> {
        let live = self.cluster.get(desired.address()).await?.unwrap_or_default();
        let Some(fields) = error.status().and_then(|status| immutable::fields(desired, &live, status)) else {
            return Ok(false);
        };
        // No plan has shown that data would go.
        let careful = Options { delete_data: false, ..Options::default() };
        immutable::allow_replacement(desired, &live, &fields, &careful)?;
        probe::try_replacement(&self.cluster, desired).await.map(|_| true)
    }

    async fn replace(&self, desired: &Desired, uid: &str) -> Result<Metadata, Error> {
        self.delete_for_replacement(desired, uid).await?;
        self.create(desired).await
    }

    async fn create(&self, desired: &Desired) -> Result<Metadata, Error> {
        let mut retries = if desired.is_served { 0 } else { NEW_KIND_RETRIES };
        loop {
            match create_only(&self.cluster, desired, &self.plan.release).await {
                Err(Error::Cluster(error)) if error.is_not_found() && retries > 0 => retries -= 1,
                result => return result,
            }
            tokio::time::sleep(Duration::from_millis(10 << (NEW_KIND_RETRIES - retries))).await;
        }
    }

    async fn update(&self, desired: &Desired, step: &Step, uid: &str) -> Result<Metadata, Error> {
        // Read again, since an autoscaler may have acted while the plan waited for an answer.
        let live =
            if step.reads_first || step.is_autoscaled { self.cluster.get(desired.address()).await? } else { None };
        let live = live.unwrap_or_default();
        if let Some(key) = request::leaves_rolling_updates(desired, &live) {
            let strategy = json!({"type": desired.body()["spec"][key]["type"], "rollingUpdate": null});
            self.cluster
                .merge::<Partial>(desired.address(), &json!({"metadata": {"uid": uid}, "spec": {key: strategy}}))
                .await?;
        }
        if step.undoes_edits
            && let Some(live) = self.cluster.metadata(desired.address()).await?
        {
            let absorb = |live: &Metadata| Some(json!({"managedFields": crate::drift::absorbing_edits(live)}));
            self.amend_metadata(desired, live, absorb).await?;
        }
        let mut body = request::body(desired, &live, step.is_autoscaled).into_owned();
        body["metadata"]["uid"] = uid.into();
        Ok(self.cluster.apply::<Partial>(desired.address(), &body, Write::Real).await?.metadata)
    }

    async fn delete_for_replacement(&self, desired: &Desired, uid: &str) -> Result<(), Error> {
        let live: Value = self.cluster.get(desired.address()).await?.unwrap_or_default();
        let has_same_selector = live["spec"]["selector"] == desired.body()["spec"]["selector"];
        let policy = match desired.id().group_kind() {
            // Two runs of a Job must not overlap.
            kinds::JOB if live["status"]["active"].count() > 0 => "Foreground",
            // The new StatefulSet takes over the running pods.
            kinds::STATEFUL_SET if has_same_selector && live["status"]["observedGeneration"].is_number() => "Orphan",
            _ => "Background",
        };
        self.delete_and_wait(desired, uid, policy).await
    }

    pub(super) async fn delete_and_wait(&self, desired: &Desired, uid: &str, policy: &str) -> Result<(), Error> {
        let options = json!({"preconditions": {"uid": uid}, "propagationPolicy": policy});
        if self.cluster.delete(desired.address(), options).await? == Deletion::Terminating {
            self.waiter.gone(&desired.resource, desired.id(), uid, false).await?;
        }
        Ok(())
    }

    /// Leaves Berth the only deploy tool with a claim on the object. No value changes, so no pod restarts.
    pub(super) async fn shed_former_owners(
        &self,
        desired: &Desired,
        live: Metadata,
        is_taken_over: bool,
    ) -> Result<Metadata, Error> {
        let shed = |live: &Metadata| {
            let remaining = live.managed_fields.iter().filter(|owner| !is_former(owner, is_taken_over));
            has_former_owners(live, is_taken_over).then(|| {
                json!({
                    "managedFields": remaining.collect::<Vec<_>>(),
                    "annotations": {LAST_APPLIED: null, HELM_RELEASE: null, HELM_NAMESPACE: null},
                })
            })
        };
        self.amend_metadata(desired, live, shed).await
    }

    /// Merges in what `amend` makes of the latest metadata, which a controller may write to at any moment.
    async fn amend_metadata(
        &self,
        desired: &Desired,
        mut live: Metadata,
        amend: impl Fn(&Metadata) -> Option<Value>,
    ) -> Result<Metadata, Error> {
        while let Some(mut metadata) = amend(&live) {
            metadata["resourceVersion"] = live.resource_version.as_str().into();
            match self.cluster.merge::<Partial>(desired.address(), &json!({"metadata": metadata})).await {
                Err(error) if error.is_conflict() => {
                    let now = self.cluster.metadata(desired.address()).await?.filter(|now| now.uid == live.uid);
                    live = now.ok_or_else(|| failure(desired, "was deleted by someone else"))?;
                }
                reply => return Ok(reply?.metadata),
            }
        }
        Ok(live)
    }
}

pub(super) fn explain_refusal(engine: &Engine, desired: &Desired, error: Error) -> Error {
    match error {
        Error::Cluster(berth_cluster::Error::Status(status)) => {
            Error::Failed(refusal::explain(desired, &status, &engine.redactor))
        }
        other => other,
    }
}

pub(crate) fn has_former_owners(live: &Metadata, is_taken_over: bool) -> bool {
    live.managed_fields.iter().any(|owner| is_former(owner, is_taken_over))
        || is_taken_over && live.annotation(HELM_RELEASE).is_some()
}

/// Berth's own plain patches count too.
fn is_former(owner: &FieldOwner, is_taken_over: bool) -> bool {
    let is_own_patch = owner.manager == FIELD_MANAGER && owner.operation == "Update";
    owner.subresource.is_empty() && (is_own_patch || is_taken_over && DEPLOY_TOOLS.contains(&owner.manager.as_str()))
}

/// Never overwrites an object that someone else has created since the plan.
async fn create_only(cluster: &Cluster, desired: &Desired, release: &ReleaseId) -> Result<Metadata, Error> {
    let mut body = desired.body().clone();
    body["metadata"]["resourceVersion"] = CREATE_ONLY.into();
    let conflict = match cluster.apply::<Partial>(desired.address(), &body, Write::Real).await {
        Err(error) if error.is_conflict() => error,
        reply => return Ok(reply?.metadata),
    };
    let live = cluster.metadata(desired.address()).await?.ok_or(conflict)?;
    match ownership::Owner::barring_write(&live, release, None) {
        Some(owner) => Err(failure(desired, &format!("was created by {owner} after the plan was made"))),
        // The reply to an earlier attempt was lost.
        None => Ok(cluster.apply::<Partial>(desired.address(), desired.body(), Write::Real).await?.metadata),
    }
}

fn failure(desired: &Desired, what: &str) -> Error {
    Error::Failed(Diagnostic::new(format!("{} {what}", desired.id())).at(desired.object.name_place()).into())
}

/// Creates the namespace that the lock and the record need, and those that the user asked for.
///
/// These are the only writes before the intent is recorded. Their labels let the next run recognise them.
pub(super) async fn create_namespaces(engine: &Engine, app: &App, plan: &mut Plan) -> Result<Vec<Entry>, Error> {
    let own = app.position(&ObjectId::new(kinds::NAMESPACE, "", engine.store.namespace()));
    if let Some(position) = own.filter(|position| plan.steps[*position].live.is_none()) {
        let created = create_only(&engine.cluster, &app.objects[position], &plan.release).await?;
        plan.steps[position].live = Some((created.uid, created.generation));
    }
    let (resource, mut entries) = (Resource::built_in(kinds::NAMESPACE), Vec::new());
    for id in plan.new_namespaces.iter().map(|change| &change.object) {
        let labels: Value = plan.release.labels().into_iter().collect();
        let metadata = json!({"name": id.name, "labels": labels, "resourceVersion": CREATE_ONLY});
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        match engine.cluster.apply::<Partial>(resource.of(id), &body, Write::Real).await {
            Ok(created) => {
                entries.push(Entry { uid: Some(created.metadata.uid), kept: true, ..Entry::new(id.clone(), "v1", 0) })
            }
            Err(error) if error.is_conflict() => {}
            Err(error) => return Err(error.into()),
        }
        engine.emit(Event::Applied { object: id, action: Action::Create });
    }
    Ok(entries)
}

//! Asks the server what each write would do.

use std::collections::HashSet;
use std::time::Duration;

use berth_cluster::{Cluster, Metadata, Partial, Status, Write};
use berth_manifest::kinds::{self, Definition};
use berth_manifest::{Diagnostic, ValueExt};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{Action, Step, diff, immutable, request};
use crate::app::{App, Desired};
use crate::live::Live;
use crate::run::MAX_WRITES_UNDER_WAY;
use crate::wait::readiness::{self, Readiness};
use crate::{Drift, Editor, Engine, Error, ownership, refusal};

/// Settles the steps that write, and gives the reasons why some cannot be taken.
pub(super) async fn verify(
    engine: &Engine,
    app: &App,
    live: &Live,
    absent_namespaces: &HashSet<String>,
    steps: &mut [Step],
) -> Result<Vec<Diagnostic>, Error> {
    let actions = steps.iter().map(|step| step.change.action).collect();
    let hasty = engine.cluster.with_webhook_patience(Duration::ZERO);
    let verifier = &Verifier { engine, hasty, app, live, absent_namespaces, actions };
    let is_asked = |step: &Step| step.writes() && (engine.options.preflight || step.change.action != Action::Create);
    let checks = steps.iter_mut().enumerate().filter(|(_, step)| is_asked(step)).map(async |(position, step)| {
        match verifier.check(position, step).await {
            Ok(()) => Ok((position, Vec::new())),
            Err(Error::Refused(problems)) => Ok((position, problems)),
            Err(Error::Cluster(berth_cluster::Error::Status(status))) => {
                Ok((position, verifier.judge(position, step, *status).await?))
            }
            Err(other) => Err(other),
        }
    });
    let mut refusals: Vec<_> = stream::iter(checks).buffer_unordered(MAX_WRITES_UNDER_WAY).try_collect().await?;
    refusals.sort_by_key(|(position, _)| *position);
    Ok(refusals.into_iter().flat_map(|(_, problems)| problems).collect())
}

struct Verifier<'a> {
    engine: &'a Engine,
    /// Does not wait for a webhook.
    hasty: Cluster,
    app: &'a App,
    live: &'a Live,
    absent_namespaces: &'a HashSet<String>,
    /// As they were before any dry run.
    actions: Vec<Action>,
}

impl Verifier<'_> {
    async fn check(&self, position: usize, step: &mut Step) -> Result<(), Error> {
        let desired = &self.app.objects[position];
        let is_terminating = step.change.action == Action::Create && self.live.get(desired.id()).is_some();
        if !desired.is_served {
            step.change.unverified = Some("this deploy brings their CustomResourceDefinition".into());
        } else if self.absent_namespaces.contains(&desired.id().namespace) {
            step.change.unverified =
                Some("their namespace does not exist yet, so only their fields were checked".into());
            check_fields(&self.engine.cluster, desired, "default").await?;
        } else if is_terminating {
            step.change.unverified =
                Some("an object of that name is being deleted, so only their fields were checked".into());
            check_fields(&self.engine.cluster, desired, &desired.id().namespace).await?;
        } else if step.change.action == Action::Create {
            self.dry_run::<Partial>(desired, desired.body()).await?;
        } else {
            self.check_update(desired, step).await?;
        }
        Ok(())
    }

    async fn check_update(&self, desired: &Desired, step: &mut Step) -> Result<(), Error> {
        let (live, first_reply) = tokio::join!(
            self.engine.cluster.get::<Value>(desired.address()),
            self.dry_run::<Value>(desired, desired.body()),
        );
        let Some(live) = live? else {
            (step.change.action, step.change.drift, step.live) = (Action::Create, Some(Drift::Deleted), None);
            return first_reply.map(drop).map_err(Error::from);
        };
        if desired.id().is(kinds::SECRET) {
            self.engine.redactor.learn(&live);
        }
        let strategy = request::leaves_rolling_updates(desired, &live);
        step.reads_first = step.is_autoscaled || strategy.is_some();
        let reply =
            if step.reads_first { self.dry_run_adjusted(desired, &live, step, strategy).await } else { first_reply };
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                let Some(fields) = error.status().and_then(|status| immutable::fields(desired, &live, status)) else {
                    return self.undo_edits(desired, &live, step, error).await;
                };
                let reason = immutable::allow_replacement(desired, &live, &fields, &self.engine.options)?;
                return self.replace(desired, &live, step, reason).await;
            }
        };
        if desired.id().is(kinds::JOB)
            && immutable::has_opted_in(desired)
            && matches!(readiness::judge(&desired.resource, &live), Readiness::Failed(_))
        {
            return self.replace(desired, &live, step, "its last run failed".into()).await;
        }
        settle_update(desired, &live, &reply, step);
        // A Job that is awaited counts as sent once it has succeeded.
        step.entry.sent.take_if(|_| desired.id().is(kinds::JOB) && self.app.waits_for(self.engine, desired));
        Ok(())
    }

    /// A change of strategy takes a write of its own, so the rest is tried under the old strategy.
    async fn dry_run_adjusted(
        &self,
        desired: &Desired,
        live: &Value,
        step: &Step,
        strategy: Option<&str>,
    ) -> Result<Value, berth_cluster::Error> {
        let mut body = request::body(desired, live, step.is_autoscaled).into_owned();
        if let Some(key) = strategy {
            body["spec"][key] = live["spec"][key].clone();
        }
        let mut reply: Value = self.dry_run(desired, &body).await?;
        if let (Some(key), Some(spec)) = (strategy, reply.child_map("spec")) {
            spec.insert(key.into(), desired.body()["spec"][key].clone());
        }
        Ok(reply)
    }

    /// An edit such as a port's new number adds a field, which an apply leaves in place and may then clash with.
    async fn undo_edits(
        &self,
        desired: &Desired,
        live: &Value,
        step: &mut Step,
        error: berth_cluster::Error,
    ) -> Result<(), Error> {
        let editors = Editor::since_last_apply(&Metadata::of(live));
        let is_clash = error.status().is_some_and(|status| status.code == 422 && !status.is_admission_denial());
        // Only a manifest that the server has taken before is known not to be at fault itself.
        if !is_clash || !step.was_sent || step.change.drift.is_none() || editors.is_empty() {
            return Err(error.into());
        }
        step.undoes_edits = true;
        step.change.fields = diff::stated_changes(desired.id(), live, desired.body());
        step.change.reason = Some("what the edit added is removed, since it clashes with the manifest".into());
        step.change.drift = Some(Drift::Edited { by: editors });
        Ok(())
    }

    /// The old object is deleted only if the new one would be accepted in its place.
    async fn replace(&self, desired: &Desired, live: &Value, step: &mut Step, reason: String) -> Result<(), Error> {
        (step.change.action, step.change.reason) = (Action::Replace, Some(reason));
        step.change.fields = diff::stated_changes(desired.id(), live, desired.body());
        let Err(error) = self.engine.cluster.create::<Partial>(desired.address(), desired.body(), Write::DryRun).await
        else {
            return Ok(());
        };
        // The server looks at the name last, and the old object still holds its quota, ports and address.
        let is_freed = |text: &str| text.contains("already allocated") || text.contains("exceeded quota");
        let is_in_the_way = error.status().is_some_and(|status| match status.causes() {
            [] => status.code == 409 || is_freed(&status.message),
            causes => causes.iter().all(|cause| is_freed(&cause.message)),
        });
        if is_in_the_way { Ok(()) } else { Err(error.into()) }
    }

    /// Waits for a webhook that is down, unless this deploy is what brings it up.
    async fn dry_run<T: berth_cluster::Reply>(
        &self,
        desired: &Desired,
        body: &Value,
    ) -> Result<T, berth_cluster::Error> {
        match self.hasty.apply(desired.address(), body, Write::DryRun).await {
            Err(error)
                if error.status().is_some_and(|status| status.is_webhook_outage() && !self.is_own_webhook(status)) =>
            {
                self.engine.cluster.apply(desired.address(), body, Write::DryRun).await
            }
            reply => reply,
        }
    }

    fn is_own_webhook(&self, status: &Status) -> bool {
        let is_configuration = |desired: &&Desired| {
            matches!(desired.id().group_kind(), kinds::MUTATING_WEBHOOKS | kinds::VALIDATING_WEBHOOKS)
        };
        let mut webhooks =
            self.app.objects.iter().filter(is_configuration).flat_map(|desired| desired.body()["webhooks"].items());
        status.is_webhook_outage() && webhooks.any(|webhook| status.message.contains(&webhook["name"].to_string()))
    }

    /// The problems to report for a dry run that failed, which are none if the write will meet another cluster.
    async fn judge(&self, position: usize, step: &mut Step, mut status: Status) -> Result<Vec<Diagnostic>, Error> {
        let desired = &self.app.objects[position];
        if let Some(excuse) = self.excuse(position, &status) {
            step.change.unverified = Some(excuse);
            return Ok(Vec::new());
        }
        if status.code == 401 || status.is_transient() && !status.is_webhook_outage() {
            return Err(Error::Cluster(status.into()));
        }
        // An apply stops at the first unknown field, where a create names them all.
        if status.message.contains("field not declared in schema")
            && let Err(berth_cluster::Error::Status(all)) =
                check_fields(&self.engine.cluster, desired, &desired.id().namespace).await
            && all.message.contains("strict decoding error")
        {
            status = *all;
        }
        Ok(refusal::explain(&desired.object, &status, &self.engine.redactor))
    }

    fn excuse(&self, position: usize, status: &Status) -> Option<String> {
        if self.is_own_webhook(status) {
            return Some("a webhook of this deploy is not answering yet".into());
        }
        if status.message.contains("does not support dry run") {
            return Some("a webhook does not support dry runs".into());
        }
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| status.message.contains(phrase));
        let is_cure = |input: &usize| {
            let first = &self.app.objects[*input];
            let is_named = status.message.contains(&first.id().name);
            match (self.actions[*input], first.id().group_kind()) {
                (Action::Unchanged, _) => false,
                (_, kinds::CRD) => {
                    let defined = Definition::of(&first.object).map(Definition::group_kind);
                    defined == Some(self.app.objects[position].id().group_kind()) && is_about_fields(status)
                }
                (Action::Update, kinds::QUOTA) => is_named && says(&["exceeded quota", "failed quota"]),
                (_, kinds::LIMIT_RANGE) => says(&["usage per", "ratio per", "failed quota"]),
                (Action::Update, kinds::NAMESPACE) => says(&["violates PodSecurity"]),
                (Action::Create, _) => is_named && says(&["not found", "was found"]),
                _ => false,
            }
        };
        let is_wanted_hook =
            |hook: &&Desired| says(&["not found", "was found"]) && status.message.contains(&hook.id().name);
        let cure = self.app.graph.inputs(position).find(is_cure).map(|cure| &self.app.objects[cure]);
        let cure = cure.or_else(|| self.app.hooks().find(is_wanted_hook))?;
        Some(format!("they need {}, which this deploy writes first", cure.id()))
    }
}

/// Has the server validate the object as a new one in `namespace`, whose policies and contents do not matter.
pub(super) async fn check_fields(
    cluster: &Cluster,
    desired: &Desired,
    namespace: &str,
) -> Result<(), berth_cluster::Error> {
    let mut object = desired.object.clone();
    object.set_namespace(namespace);
    let quiet = cluster.with_webhook_patience(Duration::ZERO).observed(|_| {});
    match quiet.create::<Partial>(desired.resource.of(object.id()), object.body(), Write::DryRun).await {
        Err(error) if error.status().is_none_or(is_about_fields) => Err(error),
        _ => Ok(()),
    }
}

fn is_about_fields(status: &Status) -> bool {
    let is_invalid = matches!(status.code, 400 | 422) && !status.message.contains("does not support dry run");
    (is_invalid || status.is_schema_mismatch()) && !status.is_admission_denial()
}

fn settle_update(desired: &Desired, live: &Value, reply: &Value, step: &mut Step) {
    let (before, after) = (Metadata::of(live), Metadata::of(reply));
    let change = &mut step.change;
    change.fields = diff::changes(desired.id(), live, reply);
    let must_shed = crate::run::has_former_owners(&before, step.is_taken_over);
    if change.fields.is_empty() && change.reason.is_none() {
        if ownership::owns_same_fields(&before, &after) && !must_shed {
            (change.action, change.drift) = (Action::Unchanged, None);
            step.entry.uid = Some(before.uid.clone());
            (step.entry.sent, step.entry.fields) =
                (Some(step.digest), ownership::fingerprint(&before, step.is_autoscaled));
            return;
        }
        change.reason = Some("no value changes, only which fields Berth owns".into());
    }
    let overridden = Editor::overridden(&before, &after);
    match &mut change.drift {
        Some(Drift::Edited { by }) => *by = overridden,
        _ if step.is_taken_over => {}
        _ => change.overrides = overridden,
    }
}

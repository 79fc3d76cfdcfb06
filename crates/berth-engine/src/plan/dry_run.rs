//! Asks the server what each write would do.

use std::collections::HashSet;

use super::probe::{Fields, Prober, check_fields, is_about_fields, try_replacement};
use berth_cluster::{Metadata, Partial, Status, Write};
use berth_manifest::kinds::{self, Definition};
use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, Digest, Object, ValueExt};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::{Action, Step, diff, immutable, request, stand_ins};
use crate::app::{App, Desired};
use crate::live::Live;
use crate::run::MAX_WRITES_UNDER_WAY;
use crate::wait::readiness::{self, Readiness};
use crate::{Drift, Editor, Engine, Error, ownership, refusal};

const MAX_REREADS: usize = 3;

/// What an object's dry run has shown, for the rest of preflight.
#[derive(Default)]
pub(crate) struct Probe {
    pub(crate) reply: Reply,
    pub(crate) stored: Option<Value>,
    pub(crate) live: Option<Value>,
    /// With the stand-ins that the server has taken, if it has values that are unknown.
    pub(crate) object: Option<Box<Object>>,
}

/// Shows no body, which may be a Secret's.
impl std::fmt::Debug for Probe {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Probe")
    }
}

#[derive(Default, PartialEq)]
pub(crate) enum Reply {
    /// There was no dry run, or it says nothing about the real write.
    #[default]
    None,
    Accepted,
    /// By a ValidatingAdmissionPolicy.
    Denied(String),
    Refused,
}

/// Settles the steps that write, and gives the reasons why some cannot be taken.
pub(super) async fn verify(
    engine: &Engine,
    app: &App,
    live: &Live,
    absent_namespaces: &HashSet<String>,
    steps: &mut [Step],
) -> Result<Vec<Diagnostic>, Error> {
    let actions = steps.iter().map(|step| step.change.action).collect();
    let (prober, has_policies) = (
        Prober::new(&engine.cluster, app),
        app.objects.iter().any(|desired| desired.id().is(kinds::ADMISSION_BINDING)),
    );
    let verifier = &Verifier { engine, prober, app, live, absent_namespaces, actions, has_policies };
    let is_asked = |step: &Step| step.writes() && (engine.options.preflight || step.change.action != Action::Create);
    let checks = steps.iter_mut().enumerate().filter(|(_, step)| is_asked(step)).map(async |(position, step)| {
        let problems = match verifier.check_with_stand_ins(position, step).await {
            Ok(()) => Vec::new(),
            Err(Error::Refused(problems)) => problems,
            Err(Error::Cluster(berth_cluster::Error::Status(status))) => {
                verifier.judge(position, step, *status).await?
            }
            Err(other) => return Err(other),
        };
        if !problems.is_empty() {
            step.probe.reply = Reply::Refused;
        }
        Ok((position, problems))
    });
    let mut refusals: Vec<_> = stream::iter(checks).buffer_unordered(MAX_WRITES_UNDER_WAY).try_collect().await?;
    refusals.sort_by_key(|(position, _)| *position);
    Ok(refusals.into_iter().flat_map(|(_, problems)| problems).collect())
}

struct Verifier<'a> {
    engine: &'a Engine,
    prober: Prober<'a>,
    app: &'a App,
    live: &'a Live,
    absent_namespaces: &'a HashSet<String>,
    /// As they were before any dry run.
    actions: Vec<Action>,
    has_policies: bool,
}

impl Verifier<'_> {
    async fn check_with_stand_ins(&self, position: usize, step: &mut Step) -> Result<(), Error> {
        let desired = &self.app.objects[position];
        if desired.values.unknown.is_empty() {
            return self.check(desired, step).await;
        }
        let mut trial = desired.clone();
        if step.live.is_some() {
            stand_ins::borrow_from(&mut trial, &self.engine.cluster.get(desired.address()).await?.unwrap_or_default());
        }
        loop {
            match self.check(&trial, step).await {
                Err(Error::Cluster(berth_cluster::Error::Status(status)))
                    if stand_ins::drop_refused(&mut trial, desired, &status) => {}
                result => {
                    step.probe.object = Some(Box::new(trial.object));
                    return result;
                }
            }
        }
    }

    async fn check(&self, desired: &Desired, step: &mut Step) -> Result<(), Error> {
        let is_terminating = step.change.action == Action::Create && self.live.get(desired.id()).is_some();
        let id = desired.id();
        if !desired.is_served {
            step.change
                .unverified
                .push("their kind is new, so they were checked against its schema, and not by the server".into());
        } else if self.absent_namespaces.contains(&id.namespace) {
            self.check_apart(desired, step, "default", "their namespace does not exist yet").await?;
        } else if is_terminating {
            self.check_apart(desired, step, &id.namespace, "an object of that name is being deleted").await?;
        } else if step.change.action != Action::Create {
            self.check_update(desired, step).await?;
        } else if self.has_policies
            || id.is(kinds::NAMESPACE)
            || id.is(kinds::CLAIM)
            || PodSpec::of(&desired.object).is_some()
        {
            (step.probe.stored, step.probe.reply) =
                (Some(self.dry_run(desired, desired.body()).await?), Reply::Accepted);
        } else {
            // No rule looks at what the server adds to it, and its metadata costs the server less.
            self.dry_run::<Partial>(desired, desired.body()).await?;
            step.probe.reply = Reply::Accepted;
        }
        Ok(())
    }

    async fn check_apart(&self, desired: &Desired, step: &mut Step, namespace: &str, why: &str) -> Result<(), Error> {
        step.change.unverified.push(match check_fields(&self.engine.cluster, desired, namespace).await? {
            Fields::Valid(stored) => {
                step.probe.stored = stored;
                format!("{why}, so the server has only validated their fields")
            }
            Fields::Unchecked => format!("{why}, and their fields could not be validated in the namespace {namespace}"),
        });
        Ok(())
    }

    async fn check_update(&self, desired: &Desired, step: &mut Step) -> Result<(), Error> {
        let (live, first_reply) = self.read_and_try(desired).await;
        let Some(live) = live? else {
            (step.change.action, step.change.drift, step.live) = (Action::Create, Some(Drift::Deleted), None);
            (step.probe.stored, step.probe.reply) = (Some(first_reply?), Reply::Accepted);
            return Ok(());
        };
        if desired.id().is(kinds::SECRET) {
            self.engine.redactor.learn(&live);
        }
        if !step.entry.masked.is_empty() {
            let is_masked = |text: &String| step.entry.masked.contains(&Digest::of(text));
            self.engine.redactor.learn_value(&live.leaves().into_iter().filter(is_masked).collect());
        }
        step.probe.live = Some(live.clone());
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
        (step.probe.stored, step.probe.reply) = (Some(reply), Reply::Accepted);
        // A Job that is awaited counts as sent once it has succeeded.
        step.entry.sent.take_if(|_| desired.id().is(kinds::JOB) && self.app.waits_for(self.engine, desired));
        Ok(())
    }

    /// Both of one version, unless the object keeps changing: what others write in between would show in the diff.
    async fn read_and_try(
        &self,
        desired: &Desired,
    ) -> (Result<Option<Value>, berth_cluster::Error>, Result<Value, berth_cluster::Error>) {
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        let mut rereads = MAX_REREADS;
        loop {
            match tokio::join!(self.engine.cluster.get(desired.address()), self.dry_run(desired, desired.body())) {
                (Ok(Some(live)), Ok(reply)) if version(&live) != version(&reply) && rereads > 0 => rereads -= 1,
                both => return both,
            }
        }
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
        step.change.fields = diff::stated_changes(desired.id(), live, &stand_ins::marked(desired, desired.body()));
        step.change.reason = Some("what the edit added is removed, since it clashes with the manifest".into());
        step.change.drift = Some(Drift::Edited { by: editors });
        Ok(())
    }

    /// The old object is deleted only if the new one would be accepted in its place.
    async fn replace(&self, desired: &Desired, live: &Value, step: &mut Step, reason: String) -> Result<(), Error> {
        (step.change.action, step.change.reason) = (Action::Replace, Some(reason));
        step.change.fields = diff::stated_changes(desired.id(), live, &stand_ins::marked(desired, desired.body()));
        step.probe.stored = try_replacement(&self.engine.cluster, desired).await?;
        Ok(())
    }

    async fn dry_run<T: berth_cluster::Reply>(
        &self,
        desired: &Desired,
        body: &Value,
    ) -> Result<T, berth_cluster::Error> {
        self.prober.send(|cluster| cluster.apply(desired.address(), body, Write::DryRun)).await
    }

    /// The problems to report for a dry run that failed, which are none if the write will meet another cluster.
    async fn judge(&self, position: usize, step: &mut Step, mut status: Status) -> Result<Vec<Diagnostic>, Error> {
        let desired = &self.app.objects[position];
        if let Some(excuse) = self.excuse(position, &status) {
            step.change.unverified.push(excuse);
            return Ok(Vec::new());
        }
        if self.engine.options.preflight && status.message.contains("ValidatingAdmissionPolicy '") {
            step.probe.reply = Reply::Denied(status.message);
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
        let problems = refusal::explain(desired, &status, &self.engine.redactor);
        if problems.is_empty() {
            step.change.unverified.push(
                "the server has only validated their fields, since it needs a value that is not known yet".into(),
            );
            step.change.fields = stand_ins::values(desired);
        }
        Ok(problems)
    }

    fn excuse(&self, position: usize, status: &Status) -> Option<String> {
        if let Some(excuse) = self.prober.excuse(status) {
            return Some(excuse.into());
        }
        if status.awaits_controller() {
            return Some("a controller has yet to set up their namespace or its quota".into());
        }
        // The sum over the deploy decides.
        let id = self.app.objects[position].id();
        let may_free = |(other, action): (&Desired, &Action)| {
            let other = other.id();
            matches!(action, Action::Update)
                && other.is(kinds::SERVICE)
                && other.namespace == id.namespace
                && other != id
        };
        let is_summed = self.engine.options.preflight && id.is(kinds::SERVICE) && status.exceeds_quota();
        if is_summed && self.app.objects.iter().zip(&self.actions).any(may_free) {
            return Some("they need quota that another Service of this deploy may give up".into());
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
                (_, kinds::LIMIT_RANGE) => says(&["usage per", "ratio per", "failed quota", ".resources."]),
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

fn settle_update(desired: &Desired, live: &Value, reply: &Value, step: &mut Step) {
    let (before, after) = (Metadata::of(live), Metadata::of(reply));
    let change = &mut step.change;
    change.fields = diff::changes(desired.id(), live, &stand_ins::marked(desired, reply));
    let must_shed = crate::run::has_former_owners(&before, step.is_taken_over);
    if change.fields.is_empty() && change.reason.is_none() {
        if ownership::owns_same_fields(&before, &after) && !must_shed && desired.values.unknown.is_empty() {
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

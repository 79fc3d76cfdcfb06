//! The kinds of dry run, for the plan and for preflight.

use crate::app::{App, Desired};
use crate::{Error, ownership};
use berth_cluster::{Cluster, Status, Write};
use berth_manifest::ValueExt;
use berth_manifest::kinds::{self};
use serde_json::Value;
use std::time::Duration;

/// Sends dry runs. It waits for a webhook that is down, unless this deploy is what brings it up.
pub(crate) struct Prober<'a> {
    patient: &'a Cluster,
    hasty: Cluster,
    /// Each in quotes, as the server names it.
    own_webhooks: Vec<String>,
}

impl<'a> Prober<'a> {
    pub(crate) fn new(cluster: &'a Cluster, app: &App) -> Self {
        let is_configuration = |desired: &&Desired| {
            matches!(desired.id().group_kind(), kinds::MUTATING_WEBHOOKS | kinds::VALIDATING_WEBHOOKS)
        };
        let webhooks =
            app.objects.iter().filter(is_configuration).flat_map(|desired| desired.body()["webhooks"].items());
        let own_webhooks = webhooks.map(|webhook| webhook["name"].to_string()).collect();
        Self { patient: cluster, hasty: cluster.with_webhook_patience(Duration::ZERO), own_webhooks }
    }

    pub(crate) async fn send<'c, T, F>(&'c self, request: impl Fn(&'c Cluster) -> F) -> Result<T, berth_cluster::Error>
    where
        F: Future<Output = Result<T, berth_cluster::Error>>,
    {
        match request(&self.hasty).await {
            Err(error)
                if error.status().is_some_and(|status| status.is_webhook_outage() && self.excuse(status).is_none()) => {
            }
            reply => return reply,
        }
        request(self.patient).await
    }

    /// Why a dry run that failed like this says nothing about the real write.
    pub(crate) fn excuse(&self, status: &Status) -> Option<&'static str> {
        if status.is_webhook_outage() && self.own_webhooks.iter().any(|name| status.message.contains(name)) {
            return Some("a webhook of this deploy is not answering yet");
        }
        status.message.contains("does not support dry run").then_some("a webhook does not support dry runs")
    }
}

/// Whether the object would be accepted once the old one is gone. Gives it as it would be stored, if that can be known.
pub(crate) async fn try_replacement(cluster: &Cluster, desired: &Desired) -> Result<Option<Value>, Error> {
    let error = match cluster.create(desired.address(), desired.body(), Write::DryRun).await {
        Ok(stored) => return Ok(Some(stored)),
        Err(error) => error,
    };
    // The server looks at the name last, and the old object still holds its quota, ports and address.
    let is_freed = |text: &str| text.contains("already allocated") || text.contains("exceeded quota");
    let is_in_the_way = error.status().is_some_and(|status| match status.causes() {
        [] => status.code == 409 || is_freed(&status.message),
        causes => causes.iter().all(|cause| is_freed(&cause.message)),
    });
    if is_in_the_way { Ok(None) } else { Err(error.into()) }
}

pub(super) enum Fields {
    /// With the object as it would be stored, unless a policy of that other namespace is against it.
    Valid(Option<Value>),
    Unchecked,
}

/// Has the server validate the object as a new one in `namespace`, whose policies and contents do not matter.
pub(super) async fn check_fields(
    cluster: &Cluster,
    desired: &Desired,
    namespace: &str,
) -> Result<Fields, berth_cluster::Error> {
    let mut object = desired.object.clone();
    object.set_namespace(namespace);
    let quiet = cluster.with_webhook_patience(Duration::ZERO).observed(|_| {});
    let error = match quiet.create::<Value>(desired.resource.of(object.id()), object.body(), Write::DryRun).await {
        Ok(mut stored) => {
            stored.set_at(&["metadata", "namespace"], desired.id().namespace.as_str());
            // These are of a create, and say nothing of the apply.
            ownership::forget_field_sets(&mut stored);
            return Ok(Fields::Valid(Some(stored)));
        }
        Err(error) => error,
    };
    // These come after validation. A missing permission or a mutating webhook comes before it.
    let is_late = |status: &Status| {
        status.code == 409
            || ["quota", "denied request", "violates PodSecurity"].iter().any(|sign| status.message.contains(sign))
    };
    match error.status().filter(|status| !is_about_fields(status)) {
        Some(status) if is_late(status) && !status.is_unauthorized() => Ok(Fields::Valid(None)),
        Some(_) => Ok(Fields::Unchecked),
        None => Err(error),
    }
}

pub(super) fn is_about_fields(status: &Status) -> bool {
    let is_invalid = matches!(status.code, 400 | 422) && !status.message.contains("does not support dry run");
    (is_invalid || status.is_schema_mismatch()) && !status.is_admission_denial()
}

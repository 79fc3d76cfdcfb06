//! Answers one AdmissionReview.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Object, ObjectId, ValueExt, kinds};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::finding::Finding;
use crate::quota::{self, Demand};
use crate::review::{Author, Review};
use crate::workload::Workload;
use crate::world::{Overlay, World};
use crate::{Answers, Change, Deploy, Lookup, Policy, Rule, Severity, Subject, Tried};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Mutate,
    Validate,
}

/// The review's `response`. A lookup that fails is an error, so that the webhook's failure policy decides.
pub(super) async fn respond<L: Lookup>(
    policy: &Policy,
    lookup: &L,
    phase: Phase,
    request: &Value,
) -> Result<Value, L::Error> {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    // An object with `generateName` has no name yet.
    let mut named = request["object"].clone();
    named.set_at(&["metadata", "namespace"], request["namespace"].text());
    if named["metadata"]["name"].text().is_empty() {
        named.set_at(&["metadata", "name"], format!("{}*", named["metadata"]["generateName"].text()));
    }
    let is_write = matches!(request["operation"].text(), "CREATE" | "UPDATE");
    let Some(object) = Object::new(named, None).ok().filter(|_| is_write) else { return Ok(response) };
    let live = Some(&request["oldObject"]).filter(|old| old.is_object());
    let subject = Subject {
        object: &object,
        resource: request["resource"]["resource"].text(),
        change: if live.is_some() { Change::Update } else { Change::Create },
        tried: Tried::No,
        stored: None,
        live,
    };
    let (changed, findings) = Answers::default()
        .settle(lookup, &Overlay::default(), |world| review(world, policy, phase, request, &subject))
        .await?;

    if let Some(changed) = changed {
        response["patchType"] = "JSONPatch".into();
        response["patch"] =
            BASE64_STANDARD.encode(json!(json_patch::diff(&request["object"], &changed)).to_string()).into();
    }
    let describe = |finding: &Finding| {
        let said = &finding.said;
        let details = said.label.iter().map(ToString::to_string).chain(said.notes.iter().cloned()).join("; ");
        match finding.severity {
            Severity::Unverified => format!("{} could not be checked: {}", finding.rule, said.message),
            _ if details.is_empty() => format!("{} {}", object.id(), said.message),
            _ => format!("{} {} ({details})", object.id(), said.message),
        }
    };
    // The server runs its own controllers too. Nothing else runs the policy's own, so those never pass unchecked.
    let denies = |finding: &&Finding| {
        finding.is_error() || finding.severity == Severity::Unverified && !finding.rule.is_built_in()
    };
    let (denials, warnings): (Vec<_>, Vec<_>) = findings.iter().partition(denies);
    if !warnings.is_empty() {
        response["warnings"] = warnings.into_iter().map(describe).unique().collect();
    }
    if !denials.is_empty() {
        response["allowed"] = false.into();
        response["status"] = json!({"code": 403, "reason": "Forbidden", "message": denials.into_iter().map(describe).unique().join("; ")});
    }
    Ok(response)
}

/// The object if it has been changed, and the findings.
fn review<'a>(
    world: &'a World<'a>,
    policy: &'a Policy,
    phase: Phase,
    request: &'a Value,
    subject: &'a Subject<'a>,
) -> (Option<Value>, Vec<Finding>) {
    if let Some(workload) = Workload::of(subject) {
        // Said now, a refusal reaches the user, and not only the workload's controller.
        let id = ObjectId::new(kinds::POD, &subject.id().namespace, "");
        let mut review = Review::new(world, policy, (id, "v1", "pods"), Cow::Owned(workload.pod()));
        let is_users = berth_manifest::controller(subject.body()["metadata"]["ownerReferences"].items()).is_none();
        if phase == Phase::Validate && is_users && workload.has_new_template() {
            review.admit(&policy.own_rules());
        }
        return (None, review.findings);
    }
    let mut body = request["object"].clone();
    body.set_at(&["metadata", "namespace"], request["namespace"].text());
    let mut review = Review::new(
        world,
        policy,
        (subject.id().clone(), subject.object.version(), subject.resource),
        Cow::Owned(body),
    );
    (review.old, review.author, review.is_defaulted) = (subject.live, Author::Given(request), true);
    let rules = policy.rules();
    if phase == Phase::Mutate {
        review.mutate(&rules);
        let mut changed = review.object.into_owned();
        changed.set_at(&["metadata"], request["object"]["metadata"].clone());
        return (Some(changed).filter(|changed| *changed != request["object"]), Vec::new());
    }
    review.validate(&rules);
    if rules.contains(&Rule::ResourceQuota) && subject.live.is_none() {
        let mut demand = Demand::new(0, subject);
        demand.add_own(&review.object);
        let stated = quota::check_amounts_stated(&review);
        let summed = quota::check(world, &Deploy::default(), &[demand]);
        review.findings.extend(stated.into_iter().chain(summed.into_iter().map(|(_, finding)| finding)));
    }
    (None, review.findings)
}

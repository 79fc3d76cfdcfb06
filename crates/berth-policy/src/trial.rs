//! Tries a pod or a claim on the server, and lets the local rules decide what that leaves open.
//!
//! The server knows its webhooks and its exemptions, and does not know what the deploy is about to change. So its
//! word stands for each rule whose inputs the deploy leaves alone.

use std::borrow::Cow;

use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, FieldPath, ObjectId, Quantity, ValueExt, kinds};
use itertools::Itertools;
use serde_json::Value;

use crate::amounts::Amounts;
use crate::finding::Finding;
use crate::review::{Author, Review};
use crate::rules::limit_ranger::{self, sized_containers};
use crate::rules::{admission_policy, matching};
use crate::world::name_of;
use crate::{Answer, Query, Rule, Severity};

/// What a trial adds to a review.
#[derive(Default)]
pub(crate) struct Outcome<'a> {
    /// Whether the reviewed object is the one that the server would store, with what its webhooks add.
    pub(crate) is_complete: bool,
    /// What the object charges, where a quota has said so in refusing it.
    pub(crate) charged: Amounts,
    /// The deploy's objects without which a policy would deny this one.
    pub(crate) prerequisites: Vec<&'a ObjectId>,
}

/// For a rule that the server cannot apply yet: the fields that the trial leaves out, and the words by which a policy
/// or a refusal shows that it is about them.
fn stand_in(rule: Rule) -> (&'static [&'static str], &'static [&'static str]) {
    match rule {
        Rule::ServiceAccount => {
            (&["serviceAccountName", "serviceAccount"], &["serviceAccount", "service account", "automount"])
        }
        Rule::Priority => (&["priorityClassName", "priority", "preemptionPolicy"], &["priority"]),
        Rule::RuntimeClass => (&["runtimeClassName", "overhead"], &["runtimeClass", "overhead"]),
        Rule::LimitRanger => (&[], &["resources"]),
        Rule::DefaultStorageClass => (&[], &["storageClass"]),
        _ => (&[], &[]),
    }
}

/// The rules whose inputs the deploy changes.
pub(crate) fn outdated_rules(review: &Review<'_>) -> Vec<Rule> {
    let (world, namespace, is_pod) = (review.world, &review.id.namespace, review.creates(kinds::POD));
    let changes_any = |group_kind, namespace| !world.changed(group_kind, namespace).is_empty();
    let runtime = ObjectId::new(kinds::RUNTIME_CLASS, "", review.spec()["runtimeClassName"].text());
    let all = [
        (Rule::LimitRanger, changes_any(kinds::LIMIT_RANGE, namespace)),
        (Rule::ServiceAccount, is_pod && world.comes_or_goes(&PodSpec::of_pod(&review.object).service_account())),
        (Rule::Priority, changes_any(kinds::PRIORITY_CLASS, "")),
        (Rule::DefaultStorageClass, changes_any(kinds::STORAGE_CLASS, "")),
        (Rule::RuntimeClass, world.changes(&runtime)),
        (Rule::PodSecurity, world.changes(&ObjectId::new(kinds::NAMESPACE, "", namespace))),
    ];
    all.into_iter().filter(|(_, is_outdated)| *is_outdated).map(|(rule, _)| rule).collect()
}

/// The rule that a refusal's words are from.
fn rule_of(message: &str) -> Rule {
    let phrases = [
        ("denied the request", Rule::Server),
        ("ValidatingAdmissionPolicy '", Rule::ValidatingAdmissionPolicy),
        ("violates PodSecurity", Rule::PodSecurity),
        (" quota", Rule::ResourceQuota),
        (" usage per ", Rule::LimitRanger),
        (" ratio per ", Rule::LimitRanger),
        (".resources.", Rule::LimitRanger),
        ("service account", Rule::ServiceAccount),
        ("PriorityClass", Rule::Priority),
        ("priority admission", Rule::Priority),
        ("RuntimeClass", Rule::RuntimeClass),
    ];
    phrases.into_iter().find(|(phrase, _)| message.contains(phrase)).map_or(Rule::Server, |(_, rule)| rule)
}

/// Without the made-up name that the server starts with.
pub(crate) fn reason(message: &str) -> &str {
    let cut = [" is forbidden: ", " is invalid: "].iter().filter_map(|lead| message.split_once(lead));
    cut.min_by_key(|(before, _)| before.len()).map_or(message, |(_, reason)| reason)
}

pub(crate) fn admit<'a>(review: &mut Review<'a>, enabled: &[Rule]) -> Outcome<'a> {
    if review.world.is_new_namespace(&review.id.namespace) {
        check_fields(review);
        return untried(review, enabled, "their namespace does not exist yet");
    }
    let (outdated, original) = (outdated_rules(review), review.object.clone());
    let mut unseen = outdated.iter().flat_map(|rule| stand_in(*rule).1).copied().collect_vec();
    if matches!(review.author, Author::Controller(_)) {
        unseen.extend(["userInfo", "authorizer"]);
    }
    let left_out = outdated.iter().flat_map(|rule| stand_in(*rule).0).collect_vec();
    review.mutate(&outdated.iter().copied().filter(|rule| stand_in(*rule).0.is_empty()).collect_vec());
    let mut sent = review.object.clone().into_owned();
    left_out.iter().for_each(|key| drop(sent.remove_at("/spec", key)));

    let mut outcome = Outcome::default();
    match review.world.answer(Query::Trial(sent)) {
        None => {}
        Some(Answer::Unknown(reason)) => return untried(review, enabled, reason),
        Some(Answer::Found(replies)) => {
            let mut stored = replies.first().cloned().unwrap_or_default();
            if stored["metadata"]["annotations"]["kubernetes.io/limit-ranger"].is_string()
                && !outdated.contains(&Rule::LimitRanger)
            {
                // For the notes on where the defaults are from.
                review.take((Rule::LimitRanger, limit_ranger::fill_defaults));
                review.findings.retain(|finding| finding.severity != Severity::Unverified);
            }
            left_out.iter().for_each(|key| stored.set_at(&["spec", key], original["spec"][key].clone()));
            if outdated.contains(&Rule::LimitRanger) {
                restore_resources(&review.object, &mut stored);
            }
            (review.object, review.is_defaulted, outcome.is_complete) = (Cow::Owned(stored), true, true);
            passed(review, outdated, unseen);
        }
        // Quota comes last, and the deploy's sum decides it. The other controllers have let the object pass.
        Some(Answer::Refused { message, .. })
            if reason(message).starts_with("exceeded quota")
                || reason(message).starts_with("status unknown for quota") =>
        {
            if left_out.is_empty() && !outdated.contains(&Rule::LimitRanger) {
                outcome.charged = requested(message);
            }
            review.mutate(enabled);
            review
                .findings
                .retain(|finding| finding.severity != Severity::Unverified || outdated.contains(&finding.rule));
            passed(review, outdated, unseen);
        }
        Some(Answer::Refused { message, field }) => {
            let rule = rule_of(message);
            let prerequisites = match rule {
                Rule::ValidatingAdmissionPolicy => admission_policy::is_superseded(review, message, &unseen),
                _ => may_not_hold(review, rule, message, &outdated, &unseen).then(Vec::new),
            };
            if let Some(prerequisites) = prerequisites {
                return Outcome {
                    prerequisites,
                    ..untried(review, enabled, "its refusal of a stand-in may not hold for them")
                };
            }
            review.admit(enabled);
            // The local rules know the place and every fault, where the server stops at its first.
            let is_late = matches!(rule, Rule::ValidatingAdmissionPolicy | Rule::ResourceQuota);
            review.findings.retain(|finding| !is_late || finding.rule >= rule || outdated.contains(&finding.rule));
            let is_explained = match rule {
                Rule::ResourceQuota => message.contains("must specify") && crate::quota::lacks_amounts(review),
                _ => review.findings.iter().any(|finding| finding.is_error() && finding.rule == rule),
            };
            if !is_explained {
                review.findings.push(refusal(review, rule, message, field));
            }
            outcome.is_complete = true;
        }
    }
    outcome
}

fn refusal(review: &Review<'_>, rule: Rule, message: &str, field: &str) -> Finding {
    let what = match review.author {
        Author::Controller(_) if review.id.is(kinds::POD) => "would have its pods refused",
        Author::Controller(_) => "would have its claims refused",
        _ => "would be refused",
    };
    Finding::error(
        rule,
        FieldPath::from_server(field, &review.object),
        Diagnostic::new(format!("{what}: {}", reason(message))),
    )
}

/// Runs only the rules whose verdict may differ from the server's.
pub(crate) fn passed(review: &mut Review<'_>, mut outdated: Vec<Rule>, unseen: Vec<&'static str>) {
    review.unseen = Some(unseen);
    outdated.push(Rule::ValidatingAdmissionPolicy);
    review.admit(&outdated);
    review.take((Rule::DefaultStorageClass, crate::rules::classes::check_storage_class));
}

fn may_not_hold(review: &Review<'_>, rule: Rule, message: &str, outdated: &[Rule], unseen: &[&str]) -> bool {
    let mentions = |word: &str| !word.is_empty() && message.to_lowercase().contains(&word.to_lowercase());
    let names_caller = || {
        let caller = review.world.ask(Query::Caller).ok().and_then(<[_]>::first);
        let name = caller.map_or("", |caller| caller["username"].text());
        reason(message).split([' ', '"', '\'', ',']).any(|word| !name.is_empty() && word.trim_end_matches('.') == name)
    };
    match rule {
        Rule::ResourceQuota => {
            !unseen.iter().all(|word| matches!(*word, "userInfo" | "authorizer"))
                || !review.world.changed(kinds::QUOTA, &review.id.namespace).is_empty()
        }
        Rule::Server if message.contains(" is invalid: ") => false,
        Rule::Server => {
            unseen.iter().any(|word| mentions(word)) || matches!(review.author, Author::Controller(_)) && names_caller()
        }
        _ => outdated.contains(&rule),
    }
}

/// The old LimitRanges have filled in what the new ones would leave open.
fn restore_resources(sent: &Value, stored: &mut Value) {
    let paths = sized_containers(stored).map(|(path, container)| (path, container["name"].clone())).collect_vec();
    for (path, name) in paths {
        if let Some(((_, own), container)) =
            sized_containers(sent).find(|(_, own)| own["name"] == name).zip(path.get_mut(stored))
        {
            container.set_at(&["resources"], own["resources"].clone());
        }
    }
}

/// From `exceeded quota: Q, requested: cpu=1,pods=1, used: ...`.
fn requested(message: &str) -> Amounts {
    let list = message.split_once("requested: ").and_then(|(_, rest)| rest.split(", ").next()).unwrap_or_default();
    let pairs = list.split(',').filter_map(|pair| pair.split_once('='));
    pairs.filter_map(|(name, amount)| Some((name.to_owned(), Quantity::parse(amount)?))).collect()
}

/// A StatefulSet's pods get a host name, labels and volumes that nothing has validated yet. Any namespace will do.
fn check_fields(review: &mut Review<'_>) {
    if !matches!(review.author, Author::Controller("statefulset-controller")) {
        return;
    }
    let mut sent = review.object.clone().into_owned();
    sent.set_at(&["metadata", "namespace"], "default");
    let named =
        [Rule::ServiceAccount, Rule::Priority, Rule::RuntimeClass].into_iter().flat_map(|rule| stand_in(rule).0);
    named.for_each(|key| drop(sent.remove_at("/spec", key)));
    if let Some(Answer::Refused { message, field }) = review.world.answer(Query::Trial(sent))
        && message.contains(" is invalid: ")
        && rule_of(message) == Rule::Server
    {
        review.findings.push(refusal(review, Rule::Server, message, field));
    }
}

fn untried<'a>(review: &mut Review<'a>, enabled: &[Rule], reason: &str) -> Outcome<'a> {
    review.admit(enabled);
    let what = if review.id.is(kinds::POD) { "pods" } else { "claims" };
    review
        .findings
        .push(Finding::unverified(Rule::Server, &format!("their {what} were not tried on the server: {reason}")));
    Outcome::default()
}

/// Makes a warning of each error that a mutating webhook, which has not seen the object, may set right.
pub(crate) fn allow_for_webhooks(review: &Review<'_>, findings: &mut [Finding]) {
    if !findings.iter().any(|finding| finding.is_error() && finding.is_curable) {
        return;
    }
    let fits = |scope: &Value, rules: &str| matching::matches(review, scope, rules, false).unwrap_or(true);
    let live = |group_kind| review.world.list_live(group_kind, "").unwrap_or_default().iter();
    let webhooks = live(kinds::MUTATING_WEBHOOKS).flat_map(|configuration| configuration["webhooks"].items());
    let webhooks =
        webhooks.filter(|webhook| fits(webhook, "rules")).map(|webhook| format!("the webhook {}", webhook["name"]));
    let policies =
        live(kinds::MUTATING_POLICY).filter(|policy| fits(&policy["spec"]["matchConstraints"], "resourceRules"));
    let policies = policies.map(|policy| format!("MutatingAdmissionPolicy {:?}", name_of(policy)));
    if let Some(mutator) = webhooks.chain(policies).next() {
        let curable = findings.iter_mut().filter(|finding| finding.is_curable);
        curable.for_each(|finding| finding.soften(&format!("{mutator} has not seen it, and may set this right")));
    }
}

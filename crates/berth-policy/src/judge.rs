//! Puts each object of a deploy, and what it makes, before the rules.

use std::borrow::Cow;
use std::collections::HashMap;

use berth_manifest::kinds::{self, Definition};
use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, FieldPath, GroupKind, ObjectId, ValueExt};
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::finding::Finding;
use crate::quota::{self, Demand};
use crate::references::{self, References};
use crate::review::{Author, Review};
use crate::rules::{admission_policy, defaults};
use crate::workload::{self, Workload};
use crate::world::{Overlay, World, name_of};
use crate::{Answers, Change, Deploy, Lookup, Policy, Query, Rule, Severity, Subject, Tried, Verdict, trial};

pub struct Report {
    /// In the order of the subjects.
    pub verdicts: Vec<Verdict>,
    /// Changes to policies that have to be in force before the rest is written.
    pub prerequisites: Vec<ObjectId>,
    /// By workload, the JSON Patch that admission makes to its pods' `spec`. Only without a server, which has more.
    pub patches: Vec<(ObjectId, Value)>,
}

/// What [`judge`] is sure to ask about these changed objects, so that it can be looked up beside their dry runs.
pub fn first_questions<'a>(changed: impl Iterator<Item = (&'a ObjectId, Change)>) -> Vec<Query> {
    let questions = changed.flat_map(|(id, change)| {
        let quotas = quota::may_charge(id, change).then(|| Query::list(kinds::QUOTA, &id.namespace));
        quotas.into_iter().chain([Query::list(kinds::ADMISSION_BINDING, "")])
    });
    questions.unique().collect()
}

pub async fn judge<L: Lookup>(
    deploy: &Deploy<'_>,
    policy: &Policy,
    lookup: &L,
    known: Answers,
) -> Result<Report, L::Error> {
    let none = Policy::default();
    let (findings, prerequisites, patches) = known
        .settle(lookup, &Overlay::of(deploy), |world| {
            let mut judge = Judge::new(world, deploy, if deploy.has_server { &none } else { policy });
            judge.run();
            if deploy.has_server {
                judge.hold_to(policy);
            }
            (judge.findings, judge.prerequisites.into_iter().unique().cloned().collect(), judge.patches)
        })
        .await?;
    let findings = findings.into_iter().unique_by(|(at, finding)| (*at, finding.rule, finding.said.message.clone()));
    // Finding an object's place parses it again.
    let findings = findings.sorted_by_key(|(at, _)| *at).collect_vec().into_par_iter();
    let verdicts = findings.map(|(at, finding)| finding.about(deploy.subjects[at].object));
    Ok(Report { verdicts: verdicts.collect(), prerequisites, patches })
}

struct Judge<'a> {
    world: &'a World<'a>,
    deploy: &'a Deploy<'a>,
    policy: &'a Policy,
    rules: Vec<Rule>,
    /// Each with its subject's position.
    findings: Vec<(usize, Finding)>,
    prerequisites: Vec<&'a ObjectId>,
    patches: Vec<(ObjectId, Value)>,
}

impl<'a> Judge<'a> {
    /// With a server, the engine sees to namespaces, since it can wait for one that is going.
    fn new(world: &'a World<'a>, deploy: &'a Deploy<'a>, policy: &'a Policy) -> Self {
        let built_in =
            Rule::BUILT_IN.into_iter().filter(|rule| !deploy.has_server || *rule != Rule::NamespaceLifecycle);
        let rules = built_in.chain(policy.own_rules()).collect();
        Self { world, deploy, policy, rules, findings: Vec::new(), prerequisites: Vec::new(), patches: Vec::new() }
    }

    fn run(&mut self) {
        let subjects = &self.deploy.subjects;
        let changed = subjects.iter().filter(|subject| subject.is_written());
        let definitions: HashMap<_, _> =
            changed.filter_map(|crd| Definition::of(crd.object)).map(|crd| (crd.group_kind(), crd)).collect();
        let (references, mut demands) = (References::new(self.world, self.deploy), Vec::new());
        for (at, subject) in subjects.iter().enumerate() {
            let mut found = references.check(subject);
            if subject.is_written() && subject.tried != Tried::Refused {
                let schema =
                    definitions.get(&subject.id().group_kind()).and_then(|crd| crd.schema(subject.object.version()));
                if let Some(schema) = schema {
                    found.extend(
                        berth_schema::check_resource(schema, subject.object.body(), subject.old())
                            .into_iter()
                            .map(Finding::from),
                    );
                }
                let mut demand = Demand::new(at, subject);
                found.extend(self.admit_object(subject, schema, &mut demand));
                if let Some(workload) = Workload::of(subject) {
                    found.extend(self.admit_products(workload, &mut demand));
                }
                demands.push(demand);
            }
            found.retain(|finding| !is_waived(subject, finding));
            self.findings.extend(found.into_iter().map(|finding| (at, finding)));
        }
        self.findings.extend(references::check_node_ports(subjects));
        self.findings.extend(quota::check(self.world, self.deploy, &demands));
    }

    /// The project's policy is no part of the cluster, so it sees every pod as written, whether changed or not.
    fn hold_to(&mut self, policy: &'a Policy) {
        let rules = policy.own_rules();
        for (at, subject) in self.deploy.subjects.iter().enumerate().filter(|_| !policy.rules().is_empty()) {
            let (path, mut pod) = match Workload::of(subject) {
                Some(workload) => (workload.path(), workload.pod()),
                None if subject.id().is(kinds::POD) => (FieldPath::root(), subject.object.body().clone()),
                None => continue,
            };
            defaults::fill(kinds::POD, &mut pod);
            let mut review = Review { policy, ..self.review_of_new(subject, kinds::POD, pod) };
            review.admit(&rules);
            self.findings.extend(review.findings.into_iter().map(|finding| (at, finding.under(&path))));
        }
    }

    fn admit_object(
        &mut self,
        subject: &'a Subject<'a>,
        schema: Option<&Value>,
        demand: &mut Demand<'a>,
    ) -> Vec<Finding> {
        let (id, is_settled) = (subject.id(), subject.tried == Tried::Accepted);
        let address = (id.clone(), subject.object.version(), subject.resource);
        let mut review = Review::new(self.world, self.policy, address, Cow::Borrowed(subject.body()));
        (review.old, review.is_defaulted) = (subject.old(), subject.stored.is_some() || schema.is_some());
        review.is_early = subject.change == Change::Hook { is_early: true };
        let outdated = trial::outdated_rules(&review);
        let is_admitted = review.creates(kinds::POD) || review.creates(kinds::CLAIM);
        let needs_trial = is_admitted && !(is_settled && outdated.is_empty());
        if needs_trial || subject.stored.is_none() && !is_settled {
            // As it was written: what the server has added may be from rules that this deploy changes.
            let mut body = subject.object.body().clone();
            defaults::fill(id.group_kind(), &mut body);
            schema.into_iter().for_each(|schema| berth_schema::fill_defaults(schema, &mut body));
            if needs_trial && self.deploy.has_server && subject.change != Change::Create {
                // The name is still taken.
                body.remove_at("/metadata", "name");
                body.set_at(&["metadata", "generateName"], id.name.as_str());
            }
            review.object = Cow::Owned(body);
        }
        let root = FieldPath::root();
        let claims = if review.creates(kinds::POD) {
            self.admit_ephemeral_claims(subject, &review.object, &root, demand)
        } else {
            Vec::new()
        };
        match subject.tried {
            _ if needs_trial => return [self.admit_new(&mut review, demand, &root, 1), claims].concat(),
            Tried::Denied(message) => match admission_policy::is_superseded(&review, message, &[]) {
                Some(prerequisites) => {
                    self.prerequisites.extend(prerequisites);
                    review.admit(&self.rules);
                }
                None => {
                    let said = Diagnostic::new(format!("is refused: {}", trial::reason(message)));
                    return vec![Finding::error(Rule::ValidatingAdmissionPolicy, FieldPath::root(), said)];
                }
            },
            Tried::Accepted => trial::passed(&mut review, outdated, Vec::new()),
            _ => review.admit(&self.rules),
        }
        if self.deploy.has_server && !is_settled {
            let mut findings = std::mem::take(&mut review.findings);
            trial::allow_for_webhooks(&review, &mut findings);
            review.findings = findings;
        }
        if is_admitted {
            review.findings.extend(quota::check_amounts_stated(&review));
        }
        demand.add_own(&review.object);
        [review.findings, claims].concat()
    }

    /// A workload that makes no pods now is judged by the local rules alone, and only warned of.
    fn admit_products(&mut self, workload: Workload<'a>, demand: &mut Demand<'a>) -> Vec<Finding> {
        let (subject, path) = (workload.subject, workload.path());
        let mut review = self.review_of_new(subject, kinds::POD, workload.pod());
        review.author = Author::Controller(workload.controller());
        if !workload.makes_pods() {
            demand.add_pods(workload, None);
            if !workload.has_new_template() && self.deploy.has_server {
                return Vec::new();
            }
            review.admit(&self.rules);
            review.findings.retain(|finding| finding.severity != Severity::Unverified || !self.deploy.has_server);
            let is_clusters = |finding: &&mut Finding| finding.rule.is_built_in() && self.deploy.has_server;
            review.findings.iter_mut().filter(is_clusters).for_each(|finding| finding.soften("it starts no pods now"));
            return review.findings.into_iter().map(|finding| finding.under(&path)).collect();
        }
        let mut findings = self.admit_new(&mut review, demand, &path, 1);
        findings.extend(self.admit_go_between(workload));
        findings.extend(self.admit_ephemeral_claims(subject, &review.object, &path, demand));
        match workload.missing_claims(self.world) {
            Err(unknown) => findings.push(Finding::unverified(Rule::ResourceQuota, &unknown.0)),
            Ok(claims) => {
                for (path, claim, count) in claims {
                    let mut review =
                        Review { author: review.author, ..self.review_of_new(subject, kinds::CLAIM, claim) };
                    findings.extend(self.admit_new(&mut review, demand, &path, count));
                }
            }
        }
        let has_errors = findings.iter().any(Finding::is_error);
        if has_errors
            && self.deploy.has_server
            && workload.replicas(self.world, &review.object).is_ok_and(|replicas| replicas == 0)
        {
            findings.iter_mut().for_each(|finding| finding.soften("no node is meant to run it now"));
        }
        findings
    }

    /// Only a policy has anything against a ReplicaSet or a Job that it has not against their pods.
    fn admit_go_between(&self, workload: Workload<'a>) -> Vec<Finding> {
        let Some((made, resource, controller)) = workload.go_between() else { return Vec::new() };
        let owner = workload.subject.id();
        let id = ObjectId::new((&owner.group, made["kind"].text()), &owner.namespace, name_of(&made));
        let note = format!("that is about the {} that its controller makes", id.kind);
        let mut review = Review::new(self.world, self.policy, (id, "v1", resource), Cow::Owned(made));
        review.author = Author::Controller(controller);
        review.admit(&[Rule::ValidatingAdmissionPolicy]);
        let mut findings = std::mem::take(&mut review.findings);
        trial::allow_for_webhooks(&review, &mut findings);
        // That policies cannot be read has been said of its pods.
        findings
            .retain(|finding| finding.severity != Severity::Unverified || finding.said.message.starts_with("policy"));
        findings.iter_mut().for_each(|finding| finding.said.notes.push(note.clone()));
        findings
    }

    fn admit_ephemeral_claims(
        &mut self,
        subject: &'a Subject<'a>,
        pod: &Value,
        path: &FieldPath,
        demand: &mut Demand<'a>,
    ) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (field, claim) in workload::ephemeral_claims(pod) {
            let mut review = self.review_of_new(subject, kinds::CLAIM, claim);
            review.author = Author::Controller("ephemeral-volume-controller");
            findings.extend(self.admit_new(&mut review, demand, &path.join(&field), 0));
        }
        findings
    }

    /// A pod or a claim from the template at `path`. A `count` of 0 stands for one with each pod.
    fn admit_new(
        &mut self,
        review: &mut Review<'a>,
        demand: &mut Demand<'a>,
        path: &FieldPath,
        count: i64,
    ) -> Vec<Finding> {
        let outcome = if self.deploy.has_server {
            trial::admit(review, &self.rules)
        } else {
            review.admit(&self.rules);
            trial::Outcome::default()
        };
        self.prerequisites.extend(outcome.prerequisites);
        let mut findings = std::mem::take(&mut review.findings);
        findings.extend(quota::check_amounts_stated(review));
        if self.deploy.has_server && !outcome.is_complete {
            trial::allow_for_webhooks(review, &mut findings);
        }
        if !self.deploy.has_server && review.id.is(kinds::POD) {
            let [written, admitted] =
                [path.get(demand.subject.object.body()), &review.object].map(|pod| json!({"spec": pod["spec"]}));
            self.patches.push((demand.subject.id().clone(), json!(json_patch::diff(&written, &admitted))));
        }
        demand.add_admitted(review, outcome.charged, path, count);
        findings.into_iter().map(|finding| finding.under(path)).collect()
    }

    fn review_of_new(&self, subject: &Subject<'_>, group_kind: GroupKind<'_>, object: Value) -> Review<'a> {
        let resource = if group_kind == kinds::POD { "pods" } else { "persistentvolumeclaims" };
        let id = ObjectId::new(group_kind, &subject.id().namespace, "");
        let mut review = Review::new(self.world, self.policy, (id, "v1", resource), Cow::Owned(object));
        (review.is_defaulted, review.is_early) =
            (subject.stored.is_some(), subject.change == Change::Hook { is_early: true });
        review
    }
}

/// Whether the finding is only that an account or a class is missing, which the user says will be provided.
fn is_waived(subject: &Subject<'_>, finding: &Finding) -> bool {
    let kind = match finding.rule {
        Rule::ServiceAccount => kinds::SERVICE_ACCOUNT,
        Rule::Priority => kinds::PRIORITY_CLASS,
        Rule::RuntimeClass => kinds::RUNTIME_CLASS,
        _ => return false,
    };
    let named = PodSpec::of(subject.object).into_iter().flat_map(|pods| pods.references());
    named.filter(|named| named.id.is(kind)).any(|named| references::is_provided(subject.object, &named.id))
}

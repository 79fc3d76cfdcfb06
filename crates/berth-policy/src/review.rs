//! One object on its way through the admission controllers.

use std::borrow::Cow;

use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, FieldPath, GroupKind, ObjectId, ValueExt, kinds};
use serde_json::Value;

use crate::finding::Finding;
use crate::world::{Known, World};
use crate::{Policy, Rule, Severity, rules};

/// Who sends an object.
#[derive(Clone, Copy)]
pub(crate) enum Author<'a> {
    Caller,
    /// One of the controller manager's, by its account's name.
    Controller(&'static str),
    /// As an AdmissionReview's `request` says.
    Given(&'a Value),
}

pub(crate) struct Review<'a> {
    pub(crate) world: &'a World<'a>,
    pub(crate) policy: &'a Policy,
    pub(crate) id: ObjectId,
    pub(crate) version: &'a str,
    pub(crate) resource: &'a str,
    pub(crate) object: Cow<'a, Value>,
    /// What an update replaces.
    pub(crate) old: Option<&'a Value>,
    pub(crate) author: Author<'a>,
    /// Whether the object has every default that a server would give it.
    pub(crate) is_defaulted: bool,
    /// Whether it is from a hook that runs before its chart's objects exist.
    pub(crate) is_early: bool,
    /// Present if a server has accepted the object: words for what it did not see as it will be.
    pub(crate) unseen: Option<Vec<&'static str>>,
    /// What each LimitRange has filled in: its name, the container's path, `requests` or `limits`, and the resource.
    pub(crate) defaults: Vec<(&'a str, FieldPath, &'static str, String)>,
    pub(crate) findings: Vec<Finding>,
    /// The one that is running.
    pub(crate) rule: Rule,
}

impl<'a> Review<'a> {
    pub(crate) fn new(
        world: &'a World<'a>,
        policy: &'a Policy,
        (id, version, resource): (ObjectId, &'a str, &'a str),
        object: Cow<'a, Value>,
    ) -> Self {
        Self {
            world,
            policy,
            id,
            version,
            resource,
            object,
            old: None,
            author: Author::Caller,
            is_defaulted: false,
            is_early: false,
            unseen: None,
            defaults: Vec::new(),
            findings: Vec::new(),
            rule: Rule::Server,
        }
    }

    /// Every mutation comes before any validation.
    pub(crate) fn admit(&mut self, enabled: &[Rule]) {
        self.mutate(enabled);
        self.validate(enabled);
    }

    pub(crate) fn mutate(&mut self, enabled: &[Rule]) {
        rules::MUTATORS.iter().filter(|(rule, _)| enabled.contains(rule)).for_each(|step| self.take(*step));
    }

    pub(crate) fn validate(&mut self, enabled: &[Rule]) {
        rules::VALIDATORS.iter().filter(|(rule, _)| enabled.contains(rule)).for_each(|step| self.take(*step));
        self.take((Rule::PodSecurity, rules::pod_security::hold_to_policy));
    }

    pub(crate) fn take(&mut self, (rule, apply): rules::Step) {
        self.rule = rule;
        if let Err(unknown) = apply(self) {
            self.findings.push(Finding::unverified(rule, &unknown.0));
        }
    }

    pub(crate) fn creates(&self, group_kind: GroupKind<'_>) -> bool {
        self.old.is_none() && self.id.is(group_kind)
    }

    pub(crate) fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    pub(crate) fn namespace(&self) -> Known<Value> {
        Ok(self.world.namespace(&self.id.namespace)?.unwrap_or_default())
    }

    /// A pod's containers, without those that an update has already had under the same name with the same `key`.
    pub(crate) fn new_containers(&self, key: &str) -> Vec<(FieldPath, Value)> {
        let old: Vec<_> = self.old.iter().flat_map(|old| PodSpec::of_pod(old).containers()).collect();
        let was_there = |new: &Value| old.iter().any(|(_, old)| old["name"] == new["name"] && old[key] == new[key]);
        let all = PodSpec::of_pod(&self.object).containers().filter(|_| self.id.is(kinds::POD));
        all.filter(|(_, container)| !was_there(container)).map(|(path, container)| (path, container.clone())).collect()
    }

    pub(crate) fn edit(&mut self, path: &FieldPath, edit: impl FnOnce(&mut Value)) {
        path.get_mut(self.object.to_mut()).map(edit);
    }

    /// Appends to a list of the value at `path`.
    pub(crate) fn push(&mut self, path: &FieldPath, list: &str, item: Value) {
        self.edit(path, |parent| parent.child_list(list).into_iter().for_each(|items| items.push(item.clone())));
    }

    pub(crate) fn refuse(&mut self, path: FieldPath, said: Diagnostic) -> &mut Finding {
        self.findings.push_mut(Finding::error(self.rule, path, said))
    }

    pub(crate) fn warn(&mut self, path: FieldPath, said: Diagnostic) {
        self.refuse(path, said).severity = Severity::Warning;
    }
}

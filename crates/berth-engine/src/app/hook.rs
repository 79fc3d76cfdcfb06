//! A chart's hooks: objects that are created at some moment of a deploy, instead of being kept as they are.

use berth_manifest::{Diagnostic, Object};

use super::Desired;
use crate::annotations;

pub(crate) const PHASES: &str = berth_manifest::annotations::HELM_HOOK;
const WEIGHT: &str = "helm.sh/hook-weight";
const DELETE_POLICY: &str = "helm.sh/hook-delete-policy";

pub(crate) const PRE_DELETE: &str = "pre-delete";
pub(crate) const POST_DELETE: &str = "post-delete";

#[derive(Debug)]
pub(crate) struct ChartHook {
    pub(crate) desired: Desired,
    weight: i64,
}

impl ChartHook {
    /// In the order in which they run: by weight, and then by name.
    pub(super) fn sorted(objects: Vec<Desired>, problems: &mut Vec<Diagnostic>) -> Vec<Self> {
        let weigh = |desired: Desired| {
            let weight = desired.object.annotation(WEIGHT).map_or(Ok(0), |weight| weight.trim().parse());
            if weight.is_err() {
                let problem = Diagnostic::new(format!("`{WEIGHT}` of {} must be a whole number", desired.id()));
                problems.push(problem.at(desired.object.place(&annotations::path(WEIGHT))));
            }
            Self { desired, weight: weight.unwrap_or_default() }
        };
        let mut hooks: Vec<_> = objects.into_iter().map(weigh).collect();
        // Of hooks with one name, what a pod needs must come before the pod.
        let stage = |hook: &Self| match hook.desired.id().kind.as_str() {
            "Job" | "Pod" => 2,
            "RoleBinding" | "ClusterRoleBinding" => 1,
            _ => 0,
        };
        hooks.sort_by_cached_key(|hook| (hook.weight, hook.desired.id().name.clone(), stage(hook)));
        hooks
    }

    pub(crate) fn runs_in(&self, phase: &str) -> bool {
        lists(&self.desired.object, PHASES, phase)
    }

    pub(crate) fn is_deleted_on(&self, event: &str) -> bool {
        match self.desired.object.annotation(DELETE_POLICY) {
            Some(_) => lists(&self.desired.object, DELETE_POLICY, event),
            None => event == "before-hook-creation",
        }
    }
}

fn lists(object: &Object, annotation: &str, word: &str) -> bool {
    object
        .annotation(annotation)
        .is_some_and(|list| list.split(',').any(|listed| listed.trim().eq_ignore_ascii_case(word)))
}

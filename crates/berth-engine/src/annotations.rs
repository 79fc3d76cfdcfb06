//! The annotations by which a manifest steers Berth. `docs/deploying.md` describes them.

use berth_cluster::Metadata;
pub(crate) use berth_manifest::annotations::{DEPENDS_ON, WAIT};
use berth_manifest::{Diagnostic, FieldPath, Object, ValueExt};

pub(crate) const KEEP: &str = "berth.dev/keep";
pub(crate) const READY_WHEN: &str = "berth.dev/ready-when";
pub(crate) const REPLACE: &str = "berth.dev/replace";

const SWITCHES: [&str; 3] = [KEEP, REPLACE, WAIT];
const ALL: [&str; 6] = [DEPENDS_ON, KEEP, berth_policy::PROVIDED, READY_WHEN, REPLACE, WAIT];

pub(crate) const HELM_RELEASE: &str = "meta.helm.sh/release-name";
pub(crate) const HELM_NAMESPACE: &str = "meta.helm.sh/release-namespace";
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

pub(crate) fn path(key: &str) -> FieldPath {
    FieldPath::of(&["metadata", "annotations", key])
}

/// The annotation that forbids deleting this object, if it has one.
pub(crate) fn protection(live: &Metadata) -> Option<&'static str> {
    let protections = [(KEEP, "true"), ("helm.sh/resource-policy", "keep")];
    protections.into_iter().find(|(key, value)| live.annotation(key) == Some(value)).map(|(key, _)| key)
}

/// A misspelt annotation would silently not protect or not order an object.
pub(crate) fn check(object: &Object, problems: &mut Vec<Diagnostic>) {
    let own = object.body()["metadata"]["annotations"].entries().filter(|(key, _)| key.starts_with("berth.dev/"));
    for (key, value) in own {
        let problem = if !ALL.contains(&key.as_str()) {
            Diagnostic::new(format!("{} has the unknown annotation `{key}`", object.id())).suggest(key, ALL)
        } else if SWITCHES.contains(&key.as_str()) && !matches!(value.as_str(), Some("true" | "false")) {
            Diagnostic::new(format!("`{key}` of {} must be \"true\" or \"false\", in quotes", object.id()))
        } else {
            continue;
        };
        problems.push(problem.at(object.place(&path(key))));
    }
}

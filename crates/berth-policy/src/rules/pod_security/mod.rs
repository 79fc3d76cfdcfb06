//! PodSecurity: which standard a pod is held to.

mod standards;

use berth_manifest::{Diagnostic, ValueExt, kinds};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::json;

use crate::review::Review;
use crate::settings::{Level, minor_of};
use crate::world::Known;

/// Stands for `latest` where there is no server to ask.
const NEWEST_MINOR: u32 = 37;

pub(super) fn hold_to_labels(review: &mut Review<'_>) -> Known<()> {
    if !applies(review) {
        return Ok(());
    }
    let floor = review.policy.pod_security.as_ref().map(|settings| settings.level).unwrap_or_default();
    let namespace = match review.namespace() {
        // No label could ask for more.
        Err(_) if floor == Level::Restricted => return Ok(()),
        namespace => namespace?,
    };
    let label = |name: &str| &namespace["metadata"]["labels"][format!("pod-security.kubernetes.io/{name}")];
    if label("enforce").is_null() {
        return Ok(());
    }
    let level = Level::deserialize(label("enforce")).unwrap_or(Level::Restricted);
    hold_to(review, level, label("enforce-version").text(), &format!("Namespace {}", review.id.namespace))
}

pub(crate) fn hold_to_policy(review: &mut Review<'_>) -> Known<()> {
    let Some(settings) = review.policy.pod_security.as_ref().filter(|_| applies(review)) else { return Ok(()) };
    hold_to(review, settings.level, settings.version.as_deref().unwrap_or_default(), "the policy")
}

fn applies(review: &Review<'_>) -> bool {
    let is_exempt = review.policy.pod_security.as_ref().is_some_and(|settings| {
        settings.exempt_namespaces.contains(&review.id.namespace)
            || settings.exempt_runtime_classes.iter().any(|class| review.spec()["runtimeClassName"] == **class)
    });
    review.id.is(kinds::POD) && !is_exempt
}

fn hold_to(review: &mut Review<'_>, level: Level, version: &str, source: &str) -> Known<()> {
    if level == Level::Privileged {
        return Ok(());
    }
    let newest = review.world.minor_version()?.unwrap_or(NEWEST_MINOR);
    let minor = minor_of(version).map_or(newest, |minor| minor.min(newest));
    let mut violations = standards::violations(&review.object, level, minor);
    if let Some(old) = review.old {
        let before = standards::violations(old, level, minor);
        violations.retain(|violation| !before.contains(violation));
    }
    let Some(first) = violations.first() else { return Ok(()) };
    let standard = format!("{}:{}", json!(level).text(), minor_of(version).map_or("latest", |_| version));
    let reasons = violations.iter().map(|violation| violation.reason).unique().join(", ");
    let mut said = Diagnostic::new(format!("violates PodSecurity {standard:?}: {reasons}"));
    said.notes.extend(violations.iter().map(|violation| violation.remedy.clone()).unique());
    let said = said.note(format!("{source} sets this level"));
    // What a pod has to state, a webhook may add. What it must not have, none is likely to take away.
    let is_curable = violations.iter().all(|violation| violation.path.get(&review.object).is_null());
    review.refuse(first.path.clone(), said).is_curable = is_curable;
    Ok(())
}

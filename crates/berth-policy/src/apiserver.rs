//! A policy as the settings of a kube-apiserver.

use berth_manifest::ValueExt;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::Policy;
use crate::settings::FLAGS;

/// The flag that turns on the policy's built-in controllers. It turns none off.
pub fn enabling_flag(policy: &Policy) -> Option<String> {
    let names =
        policy.rules().into_iter().filter(|rule| rule.is_built_in()).map(|rule| rule.to_string()).sorted().join(",");
    (!names.is_empty()).then(|| format!("--enable-admission-plugins={names}"))
}

/// The AdmissionConfiguration, if a built-in controller has settings.
pub fn configuration(policy: &Policy) -> Option<Value> {
    let settings = policy.pod_security.as_ref()?;
    let version = settings.version.as_deref().unwrap_or("latest");
    let configuration = json!({
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": settings.level, "enforce-version": version, "warn": settings.level, "warn-version": version},
        "exemptions": {"namespaces": settings.exempt_namespaces, "runtimeClasses": settings.exempt_runtime_classes},
    });
    let plugins = json!([{"name": "PodSecurity", "configuration": configuration}]);
    Some(json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins}))
}

/// For a server that has every controller compiled in. It runs them as listed, so mutators are listed first.
pub fn legacy_flags(policy: &Policy) -> Vec<String> {
    let settings = policy.to_value();
    let own = FLAGS.into_iter().filter_map(|(rule, flag, key)| {
        let values = settings.get(rule.to_string())?[key].items().iter().map(Value::text).join(",");
        (!values.is_empty()).then(|| format!("{flag}={values}"))
    });
    [format!("--admission-control={}", policy.rules().iter().join(","))].into_iter().chain(own).collect()
}

//! The admission controllers that judge one object at a time. Quota, which judges many together, has its own module.

pub(crate) mod admission_policy;
pub(crate) mod classes;
pub(crate) mod defaults;
pub(crate) mod host_paths;
pub(crate) mod limit_ranger;
pub(crate) mod matching;
pub(crate) mod pod_security;
pub(crate) mod registry;
mod service_account;
mod uid;

use berth_manifest::{Diagnostic, FieldPath, ObjectId};

use crate::Rule;
use crate::review::Review;
use crate::world::{Known, World};

pub(crate) type Step = (Rule, fn(&mut Review<'_>) -> Known<()>);

/// Each leaves alone what it has already done, since a server may call a webhook twice.
pub(crate) const MUTATORS: [Step; 7] = [
    (Rule::LimitRanger, limit_ranger::fill_defaults),
    (Rule::ServiceAccount, service_account::attach),
    (Rule::Priority, classes::set_priority),
    (Rule::DefaultStorageClass, classes::set_storage_class),
    (Rule::RuntimeClass, classes::set_runtime),
    (Rule::UidEnforcer, uid::set),
    (Rule::HostAutomounter, host_paths::mount),
];

pub(crate) const VALIDATORS: [Step; 11] = [
    (Rule::NamespaceLifecycle, check_namespace),
    (Rule::LimitRanger, limit_ranger::check),
    (Rule::ServiceAccount, service_account::check),
    (Rule::Priority, classes::check_priority),
    (Rule::DefaultStorageClass, classes::check_storage_class),
    (Rule::RuntimeClass, classes::check_runtime),
    (Rule::UidEnforcer, uid::check),
    (Rule::PodSecurity, pod_security::hold_to_labels),
    (Rule::RegistryEnforcer, registry::check),
    (Rule::HostPathEnforcer, host_paths::check),
    (Rule::ValidatingAdmissionPolicy, admission_policy::check),
];

fn check_namespace(review: &mut Review<'_>) -> Known<()> {
    if review.id.namespace.is_empty() || review.old.is_some() {
        return Ok(());
    }
    let fault = match review.world.namespace(&review.id.namespace)? {
        None => "does not exist",
        Some(namespace) if namespace["status"]["phase"] == "Terminating" => "is being deleted",
        Some(_) => return Ok(()),
    };
    review
        .refuse(FieldPath::of(&["metadata", "namespace"]), Diagnostic::new(format!("is in a namespace that {fault}")));
    Ok(())
}

pub(crate) fn missing(world: &World<'_>, id: &ObjectId) -> Diagnostic {
    let fault = if world.is_pruned(id) { "this deploy deletes" } else { "does not exist" };
    let others = world.changed(id.group_kind(), &id.namespace);
    let others = others.iter().filter(|other| !world.is_pruned(other)).map(|other| other.name.as_str());
    Diagnostic::new(format!("needs {} {:?}, which {fault}", id.kind, id.name))
        .hint(format!(
            "add it to the manifests, or annotate the workload with {}: {}/{}",
            crate::PROVIDED,
            id.kind,
            id.name
        ))
        .suggest(&id.name, others)
}

//! Gives the references of `berth-refs` their targets: from the app, from the cluster, and from Terraform's state.
//!
//! A plan binds what it can, and leaves stand-ins for the rest. A run binds again just before each write whose targets it
//! has written. A revision records the references, and not their values.

mod apart;
mod settle;
mod sights;

pub use apart::{Question, Resolution, preview, resolve};
pub(crate) use apart::{bind_now, check_not_in_app, stand_in};
use berth_manifest::{Diagnostic, Digest, FieldPath, Object, Redactor, Step, ValueExt, kinds};
use berth_project::Project;
use berth_refs::cloud::Mappings;
use berth_refs::{Bound, Fault, References, Target, World};
use serde_json::Value;
pub(crate) use settle::settle;
pub(crate) use sights::{Manner, Sights};

use crate::Error;

/// What a plan shows for a value that does not exist yet.
pub(crate) const UNKNOWN: &str = "(known after apply)";

/// An object that needs others.
pub(crate) struct Referrer {
    /// With its references as they are written.
    pub(crate) template: Object,
    pub(crate) references: References,
    /// The app's objects that it waits for, each with the place of the reference.
    pub(crate) inputs: Vec<(usize, FieldPath)>,
}

/// What binding has made of an object.
#[derive(Default, Clone)]
pub(crate) struct Values {
    /// The fields that references set, by their paths in what is sent.
    pub(crate) known: Vec<FieldPath>,
    pub(crate) unknown: Vec<FieldPath>,
    /// Of the values that have a secret in them.
    pub(crate) masked: Vec<Digest>,
    /// What could not be looked for, and why.
    pub(crate) unverified: Vec<String>,
}

impl Values {
    pub(crate) fn is_unknown(&self, field: &FieldPath) -> bool {
        self.unknown.iter().any(|unknown| field.starts_with(unknown))
    }
}

pub(crate) struct Binding {
    /// Still to be normalized.
    pub(crate) object: Object,
    pub(crate) values: Values,
    pub(crate) faults: Vec<Fault>,
    pub(crate) secrets: Secrets,
}

/// What the redactor is to learn. It is told in one go, since each lesson makes it prepare its search anew.
#[derive(Default)]
pub(crate) struct Secrets {
    parts: Vec<Value>,
    wholes: std::collections::HashSet<String>,
}

impl Secrets {
    pub(crate) fn extend(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.wholes.extend(other.wholes);
    }

    pub(crate) fn teach(self, redactor: &Redactor) {
        redactor.learn_value(&self.parts.into());
        redactor.learn_wholes(self.wholes);
    }

    pub(crate) fn includes(&self, value: &Value) -> bool {
        !self.wholes.is_empty() && value.leaves().iter().any(|leaf| self.wholes.contains(leaf))
    }
}

impl Referrer {
    pub(crate) fn bind(&self, world: &dyn World, mappings: &Mappings, is_secret: &dyn Fn(&Value) -> bool) -> Binding {
        let mut object = self.template.clone();
        let Bound { body, fields, faults, secrets: mut parts, masked } =
            self.references.bind(object.body_mut().take(), world, mappings, is_secret);
        let is_of_secret = object.id().is(kinds::SECRET);
        let mut values = Values { masked: masked.iter().map(Digest::of).collect(), ..Values::default() };
        for (field, is_known) in fields {
            parts.extend(
                (is_known && is_of_secret && field.first_key() == "stringData").then(|| field.get(&body).clone()),
            );
            let sent = match field.first_key() {
                "stringData" if is_of_secret => {
                    [Step::Key("data".into())].iter().chain(&field.steps()[1..]).cloned().collect()
                }
                _ => field,
            };
            if is_known { values.known.push(sent) } else { values.unknown.push(sent) }
        }
        *object.body_mut() = body;
        Binding { object, values, faults, secrets: Secrets { parts, wholes: masked.into_iter().collect() } }
    }

    /// Whether the user says that something which this deploy starts will create the target.
    pub(crate) fn expects(&self, target: &Target) -> bool {
        target.name().is_some_and(|name| {
            berth_policy::is_provided(&self.template, &berth_manifest::ObjectId::new(("", &name.kind), "", &name.name))
        })
    }
}

pub(crate) fn load_mappings(project: &Project) -> Result<Mappings, Error> {
    Mappings::load(project.mappings.as_deref()).map_err(Error::Input)
}

pub(crate) fn problems(faults: Vec<Fault>, redactor: &Redactor) -> Vec<Diagnostic> {
    let mask = |Fault { mut problem, .. }| {
        redactor.problem(&mut problem);
        problem
    };
    faults.into_iter().map(mask).collect()
}

//! Gives the references of `berth-refs` their targets: from the app, from the cluster, and from Terraform's state.
//!
//! A plan binds what it can, and leaves stand-ins for the rest. A run binds again just before each write whose targets it
//! has written. A revision records the references, and not their values.

mod apart;
mod resolve;
mod settle;
mod sights;

use std::collections::HashSet;

pub use apart::preview;
pub(crate) use apart::{bind_now, check_not_in_app, stand_in};
use berth_manifest::{Diagnostic, Digest, FieldPath, MIN_MASKED_BYTES, Object, Redactor, Step, ValueExt, kinds};
use berth_project::Project;
use berth_refs::cloud::Mappings;
use berth_refs::{Bound, Fault, Link, References, Target, World};
use berth_state::ReleaseId;
pub use resolve::{Question, Resolution, resolve};
use serde_json::{Value, json};
pub(crate) use settle::settle;
pub(crate) use sights::{Manner, Sights};

use crate::Error;
use crate::app::finish;

/// What a plan shows for a value that does not exist yet.
pub(crate) const UNKNOWN: &str = "(known after apply)";

/// An object that needs others.
pub(crate) struct Referrer {
    /// With its references as they are written.
    pub(crate) template: Object,
    pub(crate) references: References,
    /// The app's objects that it waits for.
    pub(crate) inputs: Vec<(usize, Link)>,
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
    pub(crate) object: Object,
    /// What is wrong with the object as it now is.
    pub(crate) problems: Vec<Diagnostic>,
    pub(crate) values: Values,
    pub(crate) faults: Vec<Fault>,
    pub(crate) secrets: Secrets,
}

/// What the redactor is to learn. It is told in one go, since each lesson makes it prepare its search anew.
#[derive(Default)]
pub(crate) struct Secrets {
    parts: Vec<Value>,
    wholes: HashSet<String>,
    /// The `data` of Secrets.
    data: Vec<Value>,
}

impl Secrets {
    pub(crate) fn extend(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.wholes.extend(other.wholes);
        self.data.extend(other.data);
    }

    pub(crate) fn teach(self, redactor: &Redactor) {
        redactor.learn_value(&self.parts.into());
        redactor.learn_wholes(self.wholes);
        self.data.iter().for_each(|secret| redactor.learn(secret));
    }

    pub(crate) fn includes(&self, value: &Value) -> bool {
        !self.wholes.is_empty() && value.leaves().iter().any(|leaf| self.wholes.contains(leaf))
    }
}

impl Referrer {
    /// Gives what is sent for `release`, or without one only fills in the values.
    pub(crate) fn bind(
        &self,
        release: Option<&ReleaseId>,
        world: &dyn World,
        mappings: &Mappings,
        is_secret: &dyn Fn(&Value) -> bool,
    ) -> Binding {
        let mut object = self.template.clone();
        let Bound { body, fields, faults, secrets: mut parts, masked } =
            self.references.bind(object.body_mut().take(), world, mappings, is_secret);
        let is_of_secret = object.id().is(kinds::SECRET);
        let mut values = Values { masked: masked.iter().map(Digest::of).collect(), ..Values::default() };
        for (field, is_known) in fields {
            let sent = match field.first_key() {
                "stringData" if is_of_secret => {
                    [Step::Key("data".into())].iter().chain(&field.steps()[1..]).cloned().collect()
                }
                _ => field,
            };
            if is_known { values.known.push(sent) } else { values.unknown.push(sent) }
        }
        *object.body_mut() = body;
        let mut problems = Vec::new();
        release.into_iter().for_each(|release| finish(&mut object, release, &mut problems));
        // A secret that is too short to be looked for hides the whole text that it is in.
        if parts.iter().flat_map(Value::leaves).any(|part| part.len() < MIN_MASKED_BYTES) {
            parts.extend(masked.iter().map(|whole| whole.as_str().into()));
        }
        let own = object.body()["data"]
            .entries()
            .filter(|(key, _)| is_of_secret && !values.is_unknown(&FieldPath::of(&["data", key])));
        let data = json!({"data": own.map(|(key, value)| (key.clone(), value.clone())).collect::<Value>()});
        let secrets = Secrets {
            parts,
            wholes: masked.into_iter().collect(),
            data: is_of_secret.then_some(data).into_iter().collect(),
        };
        Binding { object, problems, values, faults, secrets }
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

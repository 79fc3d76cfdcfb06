//! All that one object needs of others, however it is spelled.

use berth_manifest::{Diagnostic, FieldPath, Object, Origin, Place, Step, ValueExt};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::Value;

use crate::cloud::{self, Mappings};
use crate::evaluate::{Deferred, reads_secret};
use crate::expression::{Context, Expression};
use crate::template::{self, MAX_RESULT_BYTES, Part};
use crate::world::Visit;
use crate::{Cause, DEFERRED, Fault, Name, Sight, Target, World, kpt};

/// How the text starts that is checked in place of an unknown value. With six digits it is a name, and base64.
pub const STAND_IN: &str = "knownafter";

#[derive(Default)]
pub struct References {
    pub(crate) bindings: Vec<Binding>,
    /// Those that give no value.
    pub(crate) dependencies: Vec<Link>,
    deferred: Deferred,
    origin: Option<Origin>,
}

/// A field whose value is read from elsewhere.
pub(crate) struct Binding {
    pub(crate) field: FieldPath,
    /// Where the user has asked for it.
    pub(crate) source: FieldPath,
    pub(crate) pieces: Vec<Piece>,
}

pub(crate) enum Piece {
    Text(String),
    Expression(Expression),
}

/// An edge of the graph.
#[derive(Clone)]
pub struct Link {
    pub target: Target,
    pub source: FieldPath,
    pub need: Need,
}

#[derive(Clone, PartialEq)]
pub enum Need {
    Value,
    Readiness,
    /// The object's own controller waits for the rest. With a Secret's key, if one is read.
    Existence(Option<String>),
    /// The same, but the target's kind is only known to end as the name's does.
    Guess,
}

/// A document with the values of its references.
#[derive(Default)]
pub struct Bound {
    pub body: Value,
    /// Each field that a reference sets, with whether it has its value. The others hold a stand-in.
    pub fields: Vec<(FieldPath, bool)>,
    pub faults: Vec<Fault>,
    /// The secrets that were read, and what has been computed from them.
    pub secrets: Vec<Value>,
    /// The whole values that have those in them.
    pub masked: Vec<String>,
}

impl References {
    /// `namespace` is that of a target which names none.
    pub fn of(object: &Object, namespace: &str, mappings: &Mappings) -> Result<Self, Vec<Diagnostic>> {
        let mut references = Self::in_value(object.body(), object.origin(), namespace)?;
        kpt::read(object, namespace, &mut references)?;
        let is_identity = |binding: &&Binding| match binding.field.steps() {
            [_] => matches!(binding.field.first_key(), "apiVersion" | "kind" | "metadata"),
            [_, Step::Key(key)] => {
                binding.field.first_key() == "metadata" && matches!(key.as_str(), "name" | "namespace")
            }
            other => other.is_empty(),
        };
        if let Some(binding) = references.bindings.iter().find(is_identity) {
            let problem =
                Diagnostic::new(format!("`{}` cannot come from a reference: the object is found by it", binding.field));
            return Err(problem.at(object.place(&binding.source)).into());
        }
        references.dependencies.extend(cloud::links(object, namespace, mappings)?);
        Ok(references)
    }

    /// Those that [`Evaluator::expand_deferring`](crate::Evaluator::expand_deferring) has left.
    pub fn in_value(value: &Value, origin: Option<&Origin>, namespace: &str) -> Result<Self, Vec<Diagnostic>> {
        let Some(deferred) = value.get(DEFERRED) else {
            return Ok(Self { origin: origin.cloned(), ..Self::default() });
        };
        let deferred = Deferred::deserialize(deferred).map_err(|_| {
            Diagnostic::new(format!("`{DEFERRED}` is for Berth to set"))
                .at(origin.map(|origin| origin.place(&FieldPath::of(&[DEFERRED]))))
        })?;
        let (mut bindings, mut problems) = (Vec::new(), Vec::new());
        for field in &deferred.fields {
            let mut pieces = Vec::new();
            for part in template::split(field.get(value).text()).unwrap_or_default() {
                match part {
                    Part::Text(text) => pieces.push(Piece::Text(text.into())),
                    Part::Expression(written) => match Expression::parse(written, &deferred.variables, namespace) {
                        Ok(expression) => pieces.push(Piece::Expression(expression)),
                        Err(problem) => problems.push(problem.at(origin.map(|origin| origin.place(field)))),
                    },
                }
            }
            bindings.push(Binding { field: field.clone(), source: field.clone(), pieces });
        }
        let references = Self { bindings, dependencies: Vec::new(), deferred, origin: origin.cloned() };
        if problems.is_empty() { Ok(references) } else { Err(problems) }
    }

    pub fn is_empty(&self) -> bool {
        self.bindings.is_empty() && self.dependencies.is_empty()
    }

    pub fn sets_fields(&self) -> bool {
        !self.bindings.is_empty()
    }

    pub fn has_dependencies(&self) -> bool {
        !self.dependencies.is_empty()
    }

    /// The targets that give values.
    pub fn sources(&self) -> impl Iterator<Item = &Target> {
        self.bindings.iter().flat_map(Binding::expressions).flat_map(|own| &own.readings).map(|reading| &reading.target)
    }

    pub fn links(&self) -> impl Iterator<Item = Link> {
        let read = self.bindings.iter().flat_map(|binding| {
            let readings = binding.expressions().flat_map(|expression| &expression.readings);
            readings.map(|reading| Link {
                target: reading.target.clone(),
                source: binding.source.clone(),
                need: Need::Value,
            })
        });
        read.chain(self.dependencies.iter().cloned())
    }

    pub fn place(&self, source: &FieldPath) -> Option<Place> {
        self.origin.as_ref().map(|origin| origin.place(source))
    }

    /// Fills in `body`, which is the value that these were read from. `is_secret` knows of copies of secrets.
    pub fn bind(
        &self,
        body: Value,
        world: &dyn World,
        mappings: &Mappings,
        is_secret: &dyn Fn(&Value) -> bool,
    ) -> Bound {
        let context = Context { world, mappings, variables: &self.deferred.variables, is_secret };
        let (mut bound, mut bytes) = (Bound { body, ..Bound::default() }, 0);
        bound.body.remove_at("", DEFERRED);
        for (number, binding) in self.bindings.iter().enumerate() {
            let secrets_before = bound.secrets.len();
            let value = match self.value(binding, &context, &mut bound.secrets) {
                Ok(value) if bytes + template::size(&value) > MAX_RESULT_BYTES => {
                    Err(Fault::invalid(format!("this object grows past the limit of {} MiB", MAX_RESULT_BYTES >> 20))
                        .into())
                }
                other => other,
            };
            bound.fields.push((binding.field.clone(), value.is_ok()));
            let value = value.unwrap_or_else(|faults| {
                bound.faults.extend(faults.into_iter().map(|fault| self.locate(fault, &binding.source)));
                stand_in(&binding.field, number)
            });
            if bound.secrets.len() > secrets_before {
                bound.masked.extend(value.leaves().into_iter().filter(|leaf| !leaf.starts_with(STAND_IN)));
            }
            bytes += template::size(&value);
            if let Some(slot) = binding.field.get_mut(&mut bound.body) {
                *slot = value;
            }
        }
        bound
    }

    fn value<'a>(
        &self,
        binding: &'a Binding,
        context: &Context<'_>,
        secrets: &mut Vec<Value>,
    ) -> Result<Value, Vec<Fault>> {
        let evaluate = |piece: &'a Piece| {
            let expression = match piece {
                Piece::Text(text) => return Ok((text.as_str(), text.as_str().into())),
                Piece::Expression(expression) => expression,
            };
            let secrets_before = secrets.len();
            let value = expression.value(context, secrets)?;
            if secrets.len() > secrets_before || reads_secret(&expression.written, &self.deferred.secrets) {
                secrets.push(value.clone());
            }
            Ok::<_, Vec<Fault>>((expression.written.as_str(), value))
        };
        let (values, faults): (Vec<_>, Vec<_>) = binding.pieces.iter().map(evaluate).partition_result();
        if faults.is_empty() { Ok(template::join(values).map_err(Fault::from)?) } else { Err(faults.concat()) }
    }

    /// What is wrong with the targets that give no value.
    pub fn check_dependencies(&self, world: &dyn World) -> Vec<Fault> {
        self.check(world, |need| *need != Need::Guess)
    }

    /// The same, for those that must be ready.
    pub fn check_readiness(&self, world: &dyn World) -> Vec<Fault> {
        self.check(world, |need| *need == Need::Readiness)
    }

    fn check(&self, world: &dyn World, is_meant: fn(&Need) -> bool) -> Vec<Fault> {
        let check = |link: &Link| {
            let body = match (world.look(&link.target), &link.need) {
                (
                    Sight::Ready(found) | Sight::Unready(found, _) | Sight::Coming { manifest: found, .. },
                    Need::Existence(_),
                ) => found,
                (Sight::Hidden(_), Need::Existence(_)) => return None,
                _ => return Visit::of(world, &link.target, "reference").err(),
            };
            let Need::Existence(Some(key)) = &link.need else { return None };
            let Name { namespace, name, .. } = link.target.name()?;
            let keys = body.body["data"].entries().map(|(key, _)| key.as_str());
            let problem =
                Diagnostic::new(format!("key '{key}' was not found in Secret {namespace}/{name}")).suggest(key, keys);
            body.body["data"]
                .get(key)
                .is_none()
                .then(|| Fault { problem, cause: Cause::Absent(link.target.clone().into()) })
        };
        self.dependencies
            .iter()
            .filter(|link| is_meant(&link.need))
            .filter_map(|link| Some(self.locate(check(link)?, &link.source)))
            .collect()
    }

    /// Finding a place takes parsing the document again.
    fn locate(&self, fault: Fault, source: &FieldPath) -> Fault {
        let place = (fault.cause != Cause::Coming).then(|| self.place(source)).flatten();
        Fault { problem: fault.problem.at(place), ..fault }
    }
}

impl Binding {
    fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.pieces
            .iter()
            .filter_map(|piece| if let Piece::Expression(expression) = piece { Some(expression) } else { None })
    }
}

fn stand_in(field: &FieldPath, number: usize) -> Value {
    let mappings: [&[&str]; 5] =
        [&["metadata", "labels"], &["metadata", "annotations"], &["data"], &["stringData"], &["binaryData"]];
    match mappings.iter().any(|keys| *field == FieldPath::of(keys)) {
        true => Value::Object(Default::default()),
        false => format!("{STAND_IN}{number:06}").into(),
    }
}

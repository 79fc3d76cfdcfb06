//! One expression that reads other objects.

use std::fmt::Display;

use berth_manifest::{Diagnostic, FieldPath, Step, ValueExt};
use berth_schema::Scope;
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::call::{self, Call};
use crate::cloud::{self, Mappings, Resolver};
use crate::world::Visit;
use crate::{Fault, Name, State, Target, World, kpt};

pub(crate) struct Expression {
    pub(crate) written: String,
    /// What is computed from the readings. Without it, there is one reading, and that is the value.
    pub(crate) code: Option<String>,
    pub(crate) readings: Vec<Reading>,
}

pub(crate) struct Reading {
    pub(crate) target: Target,
    pub(crate) part: Part,
}

pub(crate) enum Part {
    Field(FieldPath),
    JsonPath(String),
    /// With the call's own template.
    CloudName(Option<String>),
}

pub(crate) struct Context<'a> {
    pub(crate) world: &'a dyn World,
    pub(crate) mappings: &'a Mappings,
    pub(crate) variables: &'a Map<String, Value>,
    pub(crate) is_secret: &'a dyn Fn(&Value) -> bool,
}

/// What a reading has found.
struct Read {
    /// What the expression sees: at least what the reading leads to.
    root: Value,
    path: FieldPath,
    /// What to report if the expression turns out to need the path, and it leads nowhere.
    gap: Option<Fault>,
}

pub(crate) fn failure(written: &str, reason: &dyn Display) -> Diagnostic {
    Diagnostic::new(format!("cannot evaluate `{}`: {reason}", written.split_whitespace().join(" ")))
}

fn scope_of(variables: &Map<String, Value>) -> Scope {
    let mut scope = Scope::default();
    variables.iter().for_each(|(name, value)| scope.bind(name, value));
    scope
}

impl Expression {
    pub(crate) fn parse(written: &str, variables: &Map<String, Value>, namespace: &str) -> Result<Self, Diagnostic> {
        let lifted = call::lift(written);
        let code = Some(lifted.rest).filter(|_| !lifted.is_plain);
        code.iter().try_for_each(|code| berth_schema::check_syntax(code)).map_err(|fault| failure(written, &fault))?;
        let read = |call| {
            Reading::of(call, variables, namespace)
                .map_err(|problem| Diagnostic { hint: problem.hint, ..failure(written, &problem.message) })
        };
        Ok(Self { written: written.into(), code, readings: lifted.calls.into_iter().map(read).try_collect()? })
    }

    /// Adds to `secrets` what it has read that is secret.
    pub(crate) fn value(&self, context: &Context<'_>, secrets: &mut Vec<Value>) -> Result<Value, Vec<Fault>> {
        let (reads, faults): (Vec<_>, Vec<_>) =
            self.readings.iter().map(|own| own.read(context, secrets)).partition_result();
        let result =
            if faults.is_empty() { self.compute(reads, context).map_err(Vec::from) } else { Err(faults.concat()) };
        result.map_err(|mut faults| {
            for Fault { problem, .. } in &mut faults {
                problem.message = failure(&self.written, &problem.message).message;
            }
            faults
        })
    }

    fn compute(&self, mut reads: Vec<Read>, context: &Context<'_>) -> Result<Value, Fault> {
        let Some(code) = &self.code else {
            let Read { mut root, path, gap } = reads.swap_remove(0);
            return gap.map_or_else(|| Ok(path.get_mut(&mut root).map(Value::take).unwrap_or_default()), Err);
        };
        let mut scope = scope_of(context.variables);
        reads.iter().enumerate().for_each(|(position, read)| scope.bind(&call::variable(position), &read.root));
        scope.value(code).map_err(|fault| {
            let is_lookup = matches!(fault, berth_schema::Fault::NoSuchKey(_) | berth_schema::Fault::Other(_));
            let gap = reads.into_iter().find_map(|read| read.gap).filter(|_| is_lookup);
            gap.unwrap_or_else(|| Fault::invalid(fault.to_string()))
        })
    }
}

impl Reading {
    fn of(call: Call<'_>, variables: &Map<String, Value>, namespace: &str) -> Result<Self, Diagnostic> {
        let arguments = match call::literal(call.arguments) {
            Some(text) => vec![text].into(),
            None => scope_of(variables).value(&format!("[{}]", call.arguments)).map_err(|fault| {
                Diagnostic::new(format!("the arguments of `{}` have no value: {fault}", call.function))
                    .hint("they can use `params` and `release`, but no reference: the order of writing depends on them")
            })?,
        };
        let texts: Option<Vec<_>> = arguments.items().iter().map(Value::as_str).collect();
        let object = |text: &str| {
            Name::parse(text, namespace)
                .ok_or_else(|| Diagnostic::new(format!("`{text}` does not name an object")).hint(Name::FORM))
        };
        let (target, part) = match (call.function, texts.as_deref().unwrap_or_default()) {
            ("ref", [name]) => (Target::Object(object(name)?), Part::Field(call.path)),
            ("cloudName", [name, template @ ..]) if template.len() <= 1 => (
                Target::Object(cloud::named(object(name)?)),
                Part::CloudName(template.first().map(ToString::to_string)),
            ),
            ("terraform", [suffix, rest @ ..]) if rest.len() <= 2 => {
                let [workspace, namespace] = [(0, "default"), (1, namespace)]
                    .map(|(at, default)| (*rest.get(at).unwrap_or(&default)).to_owned());
                (Target::State(State { namespace, suffix: (*suffix).into(), workspace }), Part::Field(call.path))
            }
            (function, _) => {
                let form = match function {
                    "ref" => r#""KIND/NAME""#,
                    "cloudName" => r#""KIND/NAME"[, TEMPLATE]"#,
                    _ => "SUFFIX[, WORKSPACE[, NAMESPACE]]",
                };
                return Err(Diagnostic::new(format!("`{function}` takes strings, as in {function}({form})")));
            }
        };
        Ok(Self { target, part })
    }

    fn read(&self, context: &Context<'_>, secrets: &mut Vec<Value>) -> Result<Read, Vec<Fault>> {
        let visit = Visit::of(context.world, &self.target, "reference")?;
        let body = &visit.found.body;
        let path = match &self.part {
            Part::Field(path) => path.clone(),
            Part::JsonPath(query) => kpt::find(query, body).map_err(|reason| {
                visit.lacks(Diagnostic::new(format!("in {}, {reason}", self.target)), query.starts_with("$.status"))
            })?,
            Part::CloudName(template) => {
                let name = Resolver::new(context.world, context.mappings).name_of(&visit, template.as_deref())?;
                return Ok(Read { root: name.into(), path: FieldPath::root(), gap: None });
            }
        };
        let value = path.get(body);
        // The server adds to a manifest's lists and mappings.
        if visit.coming.is_some()
            && !matches!(value, Value::String(_) | Value::Number(_) | Value::Bool(_))
            && !is_unknown_key(&visit, &path)
        {
            return Err(Fault::coming().into());
        }
        for field in &visit.found.secret_fields {
            secrets.extend(field.starts_with(&path).then(|| field.get(body).clone()));
            secrets.extend(path.starts_with(field).then(|| value.clone()));
        }
        secrets.extend((context.is_secret)(value).then(|| value.clone()));
        Ok(Read { root: along(body, path.steps()), gap: value.is_null().then(|| gap(&visit, &path)), path })
    }
}

/// Whether the path is to a key of a ConfigMap or Secret that neither the manifest nor the live object has.
fn is_unknown_key(visit: &Visit, path: &FieldPath) -> bool {
    let ([Step::Key(section), Step::Key(key)], body) = (path.steps(), &visit.found.body) else { return false };
    let is_filled_by_nobody = body["apiVersion"] == "v1" && body["type"] != "kubernetes.io/service-account-token";
    is_filled_by_nobody
        && matches!(section.as_str(), "data" | "stringData")
        && body[section].as_object().is_some_and(|keys| !keys.is_empty() && !keys.contains_key(key))
        && visit.coming.iter().flatten().all(|live| path.get(&live.body).is_null())
}

fn gap(visit: &Visit, path: &FieldPath) -> Fault {
    let body = &visit.found.body;
    let known = (0..path.steps().len()).map(|length| path.steps()[..length].iter().cloned().collect::<FieldPath>());
    let known = known.take_while(|known| !known.get(body).is_null()).last().unwrap_or_default();
    let what = if visit.target.name().is_some() { "field" } else { "output" };
    let mut problem = Diagnostic::new(format!("{} has no {what} `{path}`", visit.target));
    if let Some(Step::Key(key)) = path.steps().get(known.steps().len()) {
        problem = problem.suggest(key, known.get(body).entries().map(|(key, _)| key.as_str()));
    }
    let is_reported = path.first_key() == "status" || body["kind"] == "Secret";
    if visit.coming.is_some() { visit.lacks_for_good(problem) } else { visit.lacks(problem, is_reported) }
}

/// The value with only the keys that are on the way, which spares copying a whole object for one field.
fn along(value: &Value, steps: &[Step]) -> Value {
    match (value, steps) {
        (Value::Object(map), [Step::Key(key), rest @ ..]) => {
            map.get(key).map(|child| (key.clone(), along(child, rest))).into_iter().collect()
        }
        _ => value.clone(),
    }
}

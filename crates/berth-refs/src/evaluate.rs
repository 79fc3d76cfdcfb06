use std::collections::BTreeMap;
use std::sync::Arc;

use berth_manifest::{Diagnostic, FieldPath, MIN_MASKED_BYTES, Origin, Redactor, Step, ValueExt};
use berth_schema::{Fault, Scope};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::template::{self, Part};
use crate::{call, expression, may_have_expressions};

/// The key under which an object lists its strings that wait for references. It is recorded, and never sent.
pub const DEFERRED: &str = "berth.dev/references";

/// This is a stored format: see `docs/releases.md`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Deferred {
    pub(crate) fields: Vec<FieldPath>,
    /// As much of `params` and `release` as those strings use.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub(crate) variables: Map<String, Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) secrets: Vec<String>,
}

#[derive(Default)]
pub struct Evaluator {
    scope: Scope,
    params: Map<String, Value>,
    release: Value,
    secrets: Vec<String>,
    /// Parameters that have no value here, each with the reason.
    withheld: Vec<(String, &'static str)>,
    redactor: Arc<Redactor>,
    /// By their JSON, for a fixed order.
    derived: Mutex<BTreeMap<String, Value>>,
}

impl Evaluator {
    /// `redactor` learns whatever is made from the parameters that `secrets` names.
    pub fn new(
        params: &Map<String, Value>,
        release: [Option<&str>; 2],
        secrets: Vec<String>,
        redactor: Arc<Redactor>,
    ) -> Self {
        let mut scope = Scope::default();
        scope.bind("params", &params.clone().into());
        let release = json!({"name": release[0], "namespace": release[1]});
        scope.bind("release", &release);
        Self { scope, params: params.clone(), release, secrets, redactor, ..Self::default() }
    }

    #[must_use]
    pub fn withholding(self, withheld: Vec<(String, &'static str)>) -> Self {
        Self { withheld, ..self }
    }

    /// The results so far that are secret, and that masking the parameters would not hide.
    pub fn derived(&self) -> Vec<Value> {
        self.derived.lock().values().cloned().collect()
    }

    pub fn derive(&self, value: &Value) {
        self.redactor.learn_value(value);
        self.derived.lock().insert(value.to_string(), value.clone());
    }

    /// Replaces the expressions in every string of a value that was read from `origin`.
    pub fn expand(&self, value: &mut Value, origin: &Origin) -> Vec<Diagnostic> {
        let (mut problems, waiting) = self.expand_known(value, origin);
        let misplaced = Diagnostic::new("a reference can only be used in manifests and charts' values");
        problems.extend(waiting.iter().map(|path| misplaced.clone().at(origin.place(path))));
        problems
    }

    /// The same, but a string with a reference stays as it is, and is noted under [`DEFERRED`].
    pub fn expand_deferring(&self, value: &mut Value, origin: &Origin) -> Vec<Diagnostic> {
        if value["kind"].text().ends_with("List")
            && let Some(items) = value.get_mut("items").and_then(Value::as_array_mut)
        {
            let expand =
                |(index, item)| self.expand_deferring(item, &origin.descend(&FieldPath::of(&["items"]).index(index)));
            return items.iter_mut().enumerate().flat_map(expand).collect();
        }
        let (problems, fields) = self.expand_known(value, origin);
        if fields.is_empty() {
            return problems;
        }
        let texts = fields.iter().map(|field| field.get(value).text()).collect_vec();
        let named = texts.iter().flat_map(|text| call::parameters(text)).collect_vec();
        let is_used = |name: &String| named.contains(&None) || named.contains(&Some(name));
        let mut variables = Map::new();
        if !named.is_empty() {
            let used = self.params.iter().filter(|(name, _)| is_used(name));
            variables.insert("params".into(), used.map(|(name, value)| (name.clone(), value.clone())).collect());
        }
        if texts.iter().any(|text| text.contains("release")) {
            variables.insert("release".into(), self.release.clone());
        }
        let secrets = self.secrets.iter().filter(|name| is_used(name)).cloned().collect();
        value.set_at(&[DEFERRED], json!(Deferred { fields, variables, secrets }));
        problems
    }

    /// Gives the problems, and the paths of the strings that have references.
    fn expand_known(&self, value: &mut Value, origin: &Origin) -> (Vec<Diagnostic>, Vec<FieldPath>) {
        let (mut problems, mut waiting) = (Vec::new(), Vec::new());
        walk(value, &mut Vec::new(), &mut |steps, value| {
            let path = || steps.iter().cloned().collect::<FieldPath>();
            let mut report = |problem: Diagnostic| problems.push(problem.at(origin.place(&path())));
            if matches!(steps.last(), Some(Step::Key(key)) if may_have_expressions(key)) {
                report(Diagnostic::new("a key cannot hold an expression"));
            }
            match value.as_str().filter(|text| may_have_expressions(text)).map(|text| self.fill(text)) {
                Some(Ok(Some(filled))) => *value = filled,
                Some(Ok(None)) => waiting.push(path()),
                Some(Err(faults)) => faults.into_iter().for_each(report),
                None => {}
            }
        });
        (problems, waiting)
    }

    /// `None` if the text has a reference.
    fn fill(&self, text: &str) -> Result<Option<Value>, Vec<Diagnostic>> {
        let unclosed = || Diagnostic::new("this `${{` has no `}}`").hint("for the text `${{`, write `$${{`");
        let parts = template::split(text).ok_or_else(unclosed)?;
        let (mut values, mut problems, mut has_short_secret, mut waits) = (Vec::new(), Vec::new(), false, false);
        for part in parts {
            match part {
                Part::Text(text) => values.push((text, text.into())),
                Part::Expression(written) if !call::lift(written).calls.is_empty() => {
                    waits = true;
                    let mut unknown =
                        call::parameters(written).flatten().filter(|name| !self.params.contains_key(*name));
                    let unknown = unknown.find(|_| !written.contains("has(params."));
                    problems.extend(unknown.map(|name| self.explain(written, &Fault::NoSuchKey(name.into()))));
                }
                Part::Expression(written) => match self.scope.value(written) {
                    Ok(value) => {
                        if reads_secret(written, &self.secrets) {
                            if written.contains(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '.')) {
                                self.derive(&value);
                            }
                            has_short_secret |= template::size(&value) < MIN_MASKED_BYTES;
                        }
                        values.push((written, value));
                    }
                    Err(fault) => problems.push(self.explain(written, &fault)),
                },
            }
        }
        if waits || !problems.is_empty() {
            return if problems.is_empty() { Ok(None) } else { Err(problems) };
        }
        let filled = template::join(values)?;
        // A secret that is too short to be looked for hides the whole text that it is in.
        if has_short_secret && filled.is_string() {
            self.derive(&filled);
        }
        Ok(Some(filled))
    }

    fn explain(&self, expression: &str, fault: &Fault) -> Diagnostic {
        let failed = |reason: &dyn std::fmt::Display| expression::failure(expression, reason);
        match fault {
            Fault::NoSuchKey(key) if expression.contains(&format!("params.{key}")) => {
                match self.withheld.iter().find(|(name, _)| name == key) {
                    Some((_, reason)) => failed(&format!("the parameter `{key}` {reason}")),
                    None => {
                        let known = self.params.keys().chain(self.withheld.iter().map(|(name, _)| name));
                        failed(&format!("there is no parameter `{key}`")).suggest(key, known.map(String::as_str))
                    }
                }
            }
            Fault::NoSuchKey(key)
                if matches!(key.as_str(), "name" | "namespace") && expression.contains(&format!("release.{key}")) =>
            {
                failed(&format!("the release's {key} is not known here")).hint(format!("pass --{key}"))
            }
            Fault::Undeclared(name) => failed(fault)
                .hint("for the text `${{`, write `$${{`")
                .suggest(name, ["params", "release"].into_iter().chain(call::FUNCTIONS)),
            _ => failed(fault),
        }
    }
}

/// Whatever does not plainly name other parameters may read a secret one.
pub(crate) fn reads_secret(expression: &str, secrets: &[String]) -> bool {
    let is_secret = |name: &str| secrets.iter().any(|secret| secret == name);
    !secrets.is_empty() && call::parameters(expression).any(|name| name.is_none_or(is_secret))
}

/// Visits a value after its children, so that what `visit` puts in its place is not entered.
fn walk(value: &mut Value, path: &mut Vec<Step>, visit: &mut impl FnMut(&[Step], &mut Value)) {
    let mut enter = |step: Step, child: &mut Value| {
        path.push(step);
        walk(child, path, visit);
        path.pop();
    };
    match value {
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| enter(Step::Index(index), item)),
        Value::Object(map) => map.iter_mut().for_each(|(key, item)| enter(Step::Key(key.clone()), item)),
        _ => {}
    }
    visit(path, value);
}

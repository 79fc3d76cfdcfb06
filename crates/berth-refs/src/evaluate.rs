use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use berth_manifest::{Diagnostic, FieldPath, MIN_MASKED_BYTES, Origin, Redactor, Step, ValueExt};
use berth_schema::{Fault, Scope};
use serde_json::{Map, Value, json};

use crate::may_have_expressions;
use crate::template::{self, Part};

/// The most that one object can hold.
const MAX_RESULT_BYTES: usize = 3 << 20;

#[derive(Default)]
pub struct Evaluator {
    scope: Scope,
    params: Vec<String>,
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
        scope.bind("release", &json!({"name": release[0], "namespace": release[1]}));
        Self { scope, params: params.keys().cloned().collect(), secrets, redactor, ..Self::default() }
    }

    #[must_use]
    pub fn withholding(self, withheld: Vec<(String, &'static str)>) -> Self {
        Self { withheld, ..self }
    }

    /// The results so far that are secret, and that masking the parameters would not hide.
    pub fn derived(&self) -> Vec<Value> {
        self.derived.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    fn derive(&self, value: &Value) {
        self.redactor.learn_value(value);
        self.derived.lock().unwrap_or_else(PoisonError::into_inner).insert(value.to_string(), value.clone());
    }

    /// Replaces the expressions in every string of a value that was read from `origin`.
    pub fn expand(&self, value: &mut Value, origin: &Origin) -> Vec<Diagnostic> {
        let mut faults = Vec::new();
        self.walk(value, &mut Vec::new(), &mut faults);
        faults.into_iter().map(|(path, problem)| problem.at(origin.place(&path))).collect()
    }

    fn walk(&self, value: &mut Value, path: &mut Vec<Step>, faults: &mut Vec<(FieldPath, Diagnostic)>) {
        let mut enter = |step: Step, child: &mut Value| {
            let is_in_key = matches!(&step, Step::Key(key) if may_have_expressions(key));
            path.push(step);
            faults.extend(
                is_in_key.then(|| (path.iter().cloned().collect(), Diagnostic::new("a key cannot hold an expression"))),
            );
            self.walk(child, path, faults);
            path.pop();
        };
        match value {
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, item)| enter(Step::Index(index), item))
            }
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| enter(Step::Key(key.clone()), item)),
            Value::String(text) if may_have_expressions(text) => match self.fill(text) {
                Ok(filled) => *value = filled,
                Err(problems) => {
                    faults.extend(problems.into_iter().map(|problem| (path.iter().cloned().collect(), problem)))
                }
            },
            _ => {}
        }
    }

    /// An expression that is alone in the text keeps its type.
    fn fill(&self, text: &str) -> Result<Value, Vec<Diagnostic>> {
        let unclosed = || Diagnostic::new("this `${{` has no `}}`").hint("for the text `${{`, write `$${{`");
        let parts = template::split(text).ok_or_else(unclosed)?;
        let (mut filled, mut problems, mut has_short_secret) = (String::new(), Vec::new(), false);
        for part in &parts {
            let expression = match part {
                Part::Expression(expression) => expression,
                Part::Text(text) => {
                    filled += text;
                    continue;
                }
            };
            let result = self.scope.value(expression).map_err(|fault| self.explain(expression, &fault));
            if let Some(value) = result.as_ref().ok().filter(|_| self.reads_secret(expression)) {
                if expression.contains(|c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '.')) {
                    self.derive(value);
                }
                has_short_secret |= value.as_str().map_or(value.to_string().len(), str::len) < MIN_MASKED_BYTES;
            }
            match result {
                Ok(value) if parts.len() == 1 && !value.is_string() => return Ok(value),
                Ok(Value::String(text)) => filled += &text,
                Ok(value @ (Value::Bool(_) | Value::Number(_))) => filled += &value.to_string(),
                Ok(other) => problems.push(Diagnostic::new(format!(
                    "`{expression}` is {}, and cannot be part of a text",
                    other.type_name()
                ))),
                Err(problem) => problems.push(problem),
            }
        }
        if filled.len() > MAX_RESULT_BYTES {
            problems
                .push(Diagnostic::new(format!("this value grows past the limit of {} MiB", MAX_RESULT_BYTES >> 20)));
        }
        let filled = Value::from(filled);
        // A secret that is too short to be looked for hides the whole text that it is in.
        if has_short_secret {
            self.derive(&filled);
        }
        if problems.is_empty() { Ok(filled) } else { Err(problems) }
    }

    /// Whatever does not plainly name other parameters may read a secret one.
    fn reads_secret(&self, expression: &str) -> bool {
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mut uses =
            expression.split("params").skip(1).map(|rest| rest.strip_prefix('.')?.split(|c| !is_word(c)).next());
        !self.secrets.is_empty()
            && uses
                .any(|name| name.is_none_or(|name| name.is_empty() || self.secrets.iter().any(|secret| secret == name)))
    }

    fn explain(&self, expression: &str, fault: &Fault) -> Diagnostic {
        let failed =
            |reason: &dyn std::fmt::Display| Diagnostic::new(format!("cannot evaluate `{expression}`: {reason}"));
        match fault {
            Fault::NoSuchKey(key) if expression.contains(&format!("params.{key}")) => {
                match self.withheld.iter().find(|(name, _)| name == key) {
                    Some((_, reason)) => failed(&format!("the parameter `{key}` {reason}")),
                    None => {
                        let known = self.params.iter().chain(self.withheld.iter().map(|(name, _)| name));
                        failed(&format!("there is no parameter `{key}`")).suggest(key, known.map(String::as_str))
                    }
                }
            }
            Fault::NoSuchKey(key)
                if matches!(key.as_str(), "name" | "namespace") && expression.contains(&format!("release.{key}")) =>
            {
                failed(&format!("the release's {key} is not known here")).hint(format!("pass --{key}"))
            }
            Fault::Undeclared(name) => {
                failed(fault).hint("for the text `${{`, write `$${{`").suggest(name, ["params", "release"])
            }
            _ => failed(fault),
        }
    }
}

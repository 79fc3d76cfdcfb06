//! Evaluates Kubernetes' CEL expressions on JSON.

mod bounds;
mod functions;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use berth_manifest::ValueExt;
use cel::{Context, Env, ExecutionError, IdedExpr, RuntimeOptions, extensions};
use parking_lot::Mutex;
use serde_json::Value;

/// The server bounds an expression's cost at about this many steps.
const MAX_ITERATIONS: u64 = 1_000_000;
/// The parser takes much stack for each level.
const MAX_DEPTH: u16 = 32;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    let libraries = [
        extensions::bindings,
        extensions::encoders,
        extensions::lists,
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
    ];
    // A function that could not be added is reported as unknown where it is used.
    libraries.into_iter().for_each(|library| _ = environment.add_extension(library));
    Arc::new(environment)
});

static ROOT: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = Context::with_env(ENVIRONMENT.clone());
    functions::add_all(&mut context);
    bounds::add_guard(&mut context);
    context
});

/// Why an expression has no value.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("it is not valid CEL: {0}")]
    Syntax(String),
    #[error("there is no field `{0}`")]
    NoSuchKey(String),
    #[error("it uses `{0}`, which Berth does not know")]
    Undeclared(String),
    #[error("it takes more than {MAX_ITERATIONS} steps")]
    TooCostly,
    #[error("a value grows past the limit of {} MiB", bounds::MAX_VALUE_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    Other(String),
}

/// Each text is parsed once.
fn parse(expression: &str) -> Result<Arc<IdedExpr>, Fault> {
    static PARSED: LazyLock<Mutex<HashMap<String, Arc<IdedExpr>>>> = LazyLock::new(Mutex::default);
    let known = || PARSED.lock();
    if let Some(parsed) = known().get(expression) {
        return Ok(parsed.clone());
    }
    let parsed = ENVIRONMENT.parser().max_recursion_depth(MAX_DEPTH).parse(expression).map_err(|errors| {
        // The parser goes on to list every token that it would have taken.
        let first = errors.errors.first().map_or("", |error| error.msg.trim_start_matches("Syntax error: "));
        Fault::Syntax(first.split(" expecting ").next().unwrap_or_default().to_owned())
    })?;
    Ok(known().entry(expression.into()).or_insert(Arc::new(parsed)).clone())
}

/// Finds a syntax error without evaluating anything.
pub fn check_syntax(expression: &str) -> Result<(), Fault> {
    parse(expression).map(drop)
}

pub struct Scope {
    context: Context<'static, 'static>,
    /// A variable that cannot be evaluated matters only where it is used.
    broken: HashMap<String, Fault>,
}

impl Default for Scope {
    fn default() -> Self {
        Self { context: ROOT.new_inner_scope(), broken: HashMap::new() }
    }
}

impl Scope {
    pub fn bind(&mut self, name: &str, value: &Value) {
        self.bind_typed(name, value, &Value::Null);
    }

    /// With the types and escaped names that a CRD's schema gives.
    pub(crate) fn bind_typed(&mut self, name: &str, value: &Value, schema: &Value) {
        let value = self.convert(value, schema);
        self.context.add_variable_from_value(name, value);
    }

    /// Each can use those before it, as `variables.NAME`.
    pub fn define<'v>(&mut self, variables: impl Iterator<Item = (&'v str, &'v str)>) {
        let mut defined = HashMap::new();
        self.context.add_variable_from_value("variables", defined.clone());
        for (name, expression) in variables {
            match self.evaluate(expression) {
                Ok(value) => drop(defined.insert(name.to_owned(), value)),
                Err(fault) => drop(self.broken.insert(name.to_owned(), fault)),
            }
            self.context.add_variable_from_value("variables", defined.clone());
        }
    }

    fn evaluate(&self, expression: &str) -> Result<cel::Value, Fault> {
        self.run(&*parse(expression)?)
    }

    fn run(&self, program: &IdedExpr) -> Result<cel::Value, Fault> {
        self.context.resolve(program).map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => {
                self.broken.get(&**key).cloned().unwrap_or(Fault::NoSuchKey(key.to_string()))
            }
            ExecutionError::UndeclaredReference(name) => Fault::Undeclared(name.to_string()),
            ExecutionError::IterationBudgetExceeded { .. } => Fault::TooCostly,
            ExecutionError::FunctionError { function, .. } if function == bounds::GUARD => Fault::TooLarge,
            ExecutionError::NoSuchOverload(overload) => Fault::Other(overload.to_string()),
            ExecutionError::IndexOutOfBounds(_) => Fault::Other("an index is out of range".into()),
            _ => Fault::Other("an operator or a function does not take the values that it is given".into()),
        })
    }

    pub fn holds(&self, expression: &str) -> Result<bool, Fault> {
        if let cel::Value::Bool(holds) = self.evaluate(expression)? {
            Ok(holds)
        } else {
            Err(Fault::Other("it gives no boolean".into()))
        }
    }

    pub fn value(&self, expression: &str) -> Result<Value, Fault> {
        let mut program = IdedExpr::clone(&*parse(expression)?);
        bounds::guard(&mut program);
        self.run(&program)?.json().map_err(|_| Fault::Other("its value has no form in JSON".into()))
    }

    /// What a validation that has failed says.
    pub fn message(&self, validation: &Value, otherwise: impl FnOnce() -> String) -> String {
        match validation["messageExpression"].as_str().map(|expression| self.evaluate(expression)) {
            Some(Ok(cel::Value::String(text))) if !text.trim().is_empty() => text.trim().to_owned(),
            _ => validation["message"].as_str().map_or_else(otherwise, |text| text.trim().to_owned()),
        }
    }

    fn convert(&self, value: &Value, schema: &Value) -> cel::Value {
        match value {
            Value::Null => cel::Value::Null,
            Value::Bool(value) => (*value).into(),
            Value::Number(number) => match number.as_i64().filter(|_| schema["type"] != "number") {
                Some(whole) => whole.into(),
                None => number.as_f64().unwrap_or(f64::NAN).into(),
            },
            Value::String(text) => {
                let expression = match schema["format"].text() {
                    "duration" => "duration(text)",
                    "date-time" => "timestamp(text)",
                    "date" => "timestamp(text + 'T00:00:00Z')",
                    _ => return text.as_str().into(),
                };
                let mut scope = Self::default();
                scope.bind("text", value);
                // Null makes a rule that uses it unverified, where the text could make it false.
                scope.evaluate(expression).unwrap_or(cel::Value::Null)
            }
            Value::Array(items) => {
                items.iter().map(|item| self.convert(item, &schema["items"])).collect::<Vec<_>>().into()
            }
            Value::Object(_) => {
                let mut fields = HashMap::new();
                for (key, value) in value.entries().filter(|(_, value)| !value.is_null()) {
                    let property = schema["properties"].get(key);
                    let converted = self.convert(value, property.unwrap_or(&schema["additionalProperties"]));
                    // Both spellings of a reserved word are in use, so both are given.
                    if property.is_some() && is_reserved(key) {
                        fields.insert(format!("__{key}__"), converted.clone());
                    }
                    fields.insert(if property.is_some() { escape(key) } else { key.clone() }, converted);
                }
                fields.into()
            }
        }
    }
}

fn is_reserved(word: &str) -> bool {
    let reserved = "true false null in as break const continue else for function if import let loop package namespace return var void while";
    reserved.split(' ').any(|known| known == word)
}

fn escape(key: &str) -> String {
    key.replace("__", "__underscores__").replace('.', "__dot__").replace('-', "__dash__").replace('/', "__slash__")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn has_the_functions_that_policies_use() {
        let mut scope = Scope::default();
        scope.bind("object", &json!({"replicas": 3, "memory": "1Gi", "names": ["a", "b"], "unset": null}));
        scope.define(
            [("double", "object.replicas * 2"), ("broken", "authorizer.path('/').check('get').allowed()")].into_iter(),
        );
        for expression in [
            "variables.double == 6 && !has(object.unset) && object.?unset.orValue(1) == 1",
            "quantity(object.memory).isGreaterThan(quantity('1G')) && quantity('1k') == quantity('1000')",
            "quantity('1').add(2).sub(quantity('500m')).compareTo(quantity('2.5')) == 0 && !isQuantity('x')",
            "quantity('2k').asInteger() == 2000 && !quantity('1m').isInteger() && quantity('-1').sign() == -1",
            "quantity('1m').isLessThan(quantity('1')) && quantity('500m').asApproximateFloat() == 0.5",
            "'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'A'.lowerAscii() == 'a'",
            "[1, 2].isSorted() && [1, 2].sum() == 3 && [2, 1].min() == 1 && [1, 2].max() == 2",
            "object.names.all(i, name, i < 2 && name.matches('^[ab]$')) && sets.contains(object.names, ['a'])",
            "cel.bind(x, cidr('10.0.0.0/8'), x.containsIP('10.1.1.1'))",
        ] {
            assert_eq!(scope.holds(expression), Ok(true), "{expression}");
        }
        assert_eq!(scope.holds("object.other == 1"), Err(Fault::NoSuchKey("other".into())));
        assert!(matches!(scope.holds("variables.broken"), Err(Fault::Undeclared(_))));
        assert_eq!(scope.holds("lists.range(2000).all(a, lists.range(2000).all(b, true))"), Err(Fault::TooCostly));
        assert_eq!(scope.value("[1, 2].filter(a, a > 1).map(a, {'b': [a, a + 1], 'c': 0})[0].b"), Ok(json!([2, 3])));
        for step in ["s + s", "[s, s]", "{'a': s, 'b': s}"] {
            let doubled = format!("[lists.range(9999).map(a, 'text').join()]{}", format!(".map(s, {step})").repeat(12));
            assert_eq!(scope.value(&doubled), Err(Fault::TooLarge));
        }
        assert!(matches!(scope.holds(&"(".repeat(5000)), Err(Fault::Syntax(_))));
    }
}

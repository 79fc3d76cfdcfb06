//! The functions that Kubernetes adds to CEL for quantities, regular expressions and lists.

use std::cmp::Ordering;
use std::sync::Arc;

use berth_manifest::Quantity;
use cel::extractors::This;
use cel::objects::Opaque;
use cel::{Context, ExecutionError, ResolveResult, Value};

#[derive(Debug, PartialEq, Eq)]
struct Amount(Quantity);

impl Opaque for Amount {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

fn misuse() -> ExecutionError {
    ExecutionError::function_error("kubernetes", "an argument does not fit")
}

fn wrap(quantity: Quantity) -> Value {
    Value::Opaque(Arc::new(Amount(quantity)))
}

fn amount(value: &Value) -> Result<Quantity, ExecutionError> {
    match value {
        Value::Opaque(opaque) => opaque.downcast_ref::<Amount>().map(|amount| amount.0).ok_or_else(misuse),
        Value::Int(whole) => Ok(Quantity::whole(*whole)),
        _ => Err(misuse()),
    }
}

fn matches(text: &str, pattern: &str) -> Result<Vec<Value>, ExecutionError> {
    Ok(regex::Regex::new(pattern).map_err(|_| misuse())?.find_iter(text).map(|found| found.as_str().into()).collect())
}

fn extreme(items: &[Value], wanted: Ordering) -> ResolveResult {
    let better = |best: &Value, item: &Value| item.partial_cmp(best).map(|order| order == wanted).ok_or_else(misuse);
    let first = items.first().ok_or_else(misuse)?;
    items.iter().try_fold(first, |best, item| Ok(if better(best, item)? { item } else { best })).cloned()
}

/// One that the library has itself is left as it is.
pub(super) fn add_all(context: &mut Context<'_, '_>) {
    type Text = Arc<String>;
    type List = Arc<Vec<Value>>;
    type OfOne = fn(Quantity) -> Option<Value>;
    let of_one: [(&str, OfOne); 4] = [
        ("asApproximateFloat", |amount| Some(amount.as_float().into())),
        ("asInteger", |amount| amount.as_integer().map(Value::Int)),
        ("isInteger", |amount| Some(amount.as_integer().is_some().into())),
        ("sign", |amount| Some(Value::Int(amount.cmp(&Quantity::ZERO) as i64))),
    ];
    for (name, function) in of_one {
        _ = context.add_function(name, move |This(this): This<Value>| function(amount(&this)?).ok_or_else(misuse));
    }
    type OfTwo = fn(Quantity, Quantity) -> Value;
    let of_two: [(&str, OfTwo); 5] = [
        ("add", |one, other| wrap(one + other)),
        ("sub", |one, other| wrap(one - other)),
        ("compareTo", |one, other| Value::Int(one.cmp(&other) as i64)),
        ("isGreaterThan", |one, other| (one > other).into()),
        ("isLessThan", |one, other| (one < other).into()),
    ];
    for (name, function) in of_two {
        _ = context.add_function(name, move |This(this): This<Value>, other: Value| -> ResolveResult {
            Ok(function(amount(&this)?, amount(&other)?))
        });
    }
    _ = context.add_function("quantity", |text: Text| Quantity::parse(&text).map(wrap).ok_or_else(misuse));
    _ = context.add_function("isQuantity", |text: Text| Quantity::parse(&text).is_some());
    _ = context.add_function("find", |This(text): This<Text>, pattern: Text| -> ResolveResult {
        Ok(matches(&text, &pattern)?.into_iter().next().unwrap_or("".into()))
    });
    _ = context
        .add_function("findAll", |This(text): This<Text>, pattern: Text| matches(&text, &pattern).map(Value::from));
    _ = context.add_function("isSorted", |This(items): This<List>| items.is_sorted());
    _ = context.add_function("min", |This(items): This<List>| extreme(&items, Ordering::Less));
    _ = context.add_function("max", |This(items): This<List>| extreme(&items, Ordering::Greater));
    _ = context.add_function("sum", |This(items): This<List>| {
        items.iter().cloned().map(Ok).reduce(|sum, item| sum? + item?).unwrap_or(Ok(Value::Int(0)))
    });
}

//! Label selectors, evaluated without a server.

use serde_json::Value;

use crate::ValueExt;

/// Whether `labels` fit a selector's `matchLabels` and `matchExpressions`. An empty one fits all.
pub fn selects(selector: &Value, labels: &Value) -> bool {
    has_all(labels, &selector["matchLabels"])
        && selector["matchExpressions"].items().iter().all(|term| meets(term, labels[term["key"].text()].as_str()))
}

pub fn has_all(labels: &Value, wanted: &Value) -> bool {
    wanted.entries().all(|(key, value)| labels[key] == *value)
}

/// Whether a label's value fits a requirement's `operator` and `values`.
pub fn meets(requirement: &Value, value: Option<&str>) -> bool {
    let is_listed = value.is_some_and(|value| requirement["values"].lists(value));
    let numbers = || Some((value?.parse::<i64>().ok()?, requirement["values"][0].text().parse::<i64>().ok()?));
    match requirement["operator"].text() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

//! A Marketplace app's manifests, in which `$name` and `${name}` stand for values.
//!
//! A value is put in after the file is parsed, so that it stays text. Only one that is meant to be read as a number, a
//! boolean or nothing is put in before.

use std::path::Path;
use std::sync::LazyLock;

use berth_manifest::{Source, read_edited_objects};
use berth_params::marketplace::spelling;
use regex::{Captures, Regex};
use serde_json::{Map, Value};

use super::Reading;

type Pattern = LazyLock<Result<Regex, regex::Error>>;

static VARIABLE: Pattern = LazyLock::new(|| Regex::new(r"\$([A-Za-z_][A-Za-z0-9_]*)|\$\{([A-Za-z0-9_.-]+)\}"));
static MARKER: Pattern = LazyLock::new(|| Regex::new("‹([A-Za-z0-9_.-]+)›()"));

/// A name that is none of the values' stays as it is.
fn replace(pattern: &Pattern, text: &str, values: &Map<String, Value>, by: impl Fn(&str, String) -> String) -> String {
    let replacement = |found: &Captures<'_>| {
        let name = found.get(1).or(found.get(2)).map_or("", |name| name.as_str());
        values.get(name).map_or_else(|| found[0].to_owned(), |value| by(name, spelling(value)))
    };
    pattern.as_ref().map_or_else(|_| text.to_owned(), |pattern| pattern.replace_all(text, replacement).into_owned())
}

pub(super) fn read(file: &Path, values: &Map<String, Value>) -> Reading {
    let text = match Source::open(file) {
        Ok(text) => text,
        Err(problem) => return (Vec::new(), problem.into()),
    };
    let marked = replace(&VARIABLE, text.text(), values, |name, value| {
        let is_number =
            serde_json::from_str::<serde_json::Number>(&value).is_ok_and(|number| number.to_string() == value);
        if is_number || matches!(&*value, "" | "true" | "True" | "false" | "False") {
            value
        } else {
            format!("‹{name}›")
        }
    });
    let mut problems = Vec::new();
    let objects =
        read_edited_objects(&Source::new(text.name(), marked).by_helms_rules(), &mut problems, |document, _| {
            fill(document, &|text| replace(&MARKER, text, values, |_, value| value));
            Vec::new()
        });
    (objects, problems)
}

fn fill(value: &mut Value, filled: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = filled(text),
        Value::Array(items) => items.iter_mut().for_each(|item| fill(item, filled)),
        Value::Object(map) => {
            map.values_mut().for_each(|item| fill(item, filled));
            *map = std::mem::take(map).into_iter().map(|(key, item)| (filled(&key), item)).collect();
        }
        _ => {}
    }
}

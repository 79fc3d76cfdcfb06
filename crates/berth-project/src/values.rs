//! Builds a chart's values as one typed tree, which reaches Helm on standard input.

use std::path::PathBuf;

use berth_manifest::{Diagnostic, Place};
use serde_json::{Map, Value};

/// Helm's own limit on an index in a key.
const MAX_INDEX: usize = 65_536;

/// Where one value comes from.
#[derive(Clone)]
pub(crate) enum Setting {
    Value(Value),
    File(PathBuf),
    /// A Go template over the environment and the images.
    Template(String, Place),
    /// A part of an artifact's reference.
    Image(String, ImagePart),
}

#[derive(Clone, Copy)]
pub(crate) enum ImagePart {
    Whole,
    Name,
    Registry,
    NameWithoutRegistry,
    /// With the digest, if there is one.
    Tag,
}

/// Mappings merge, and anything else is replaced.
pub(crate) fn merge(base: &mut Map<String, Value>, overrides: Map<String, Value>) {
    for (key, value) in overrides {
        match (base.get_mut(&key), value) {
            (Some(Value::Object(base)), Value::Object(value)) => merge(base, value),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// The type that Helm's `--set` gives a value.
pub(crate) fn typed(text: &str) -> Value {
    match text {
        "true" | "false" => (text == "true").into(),
        "null" => Value::Null,
        _ => match (text.parse::<i64>(), text.strip_prefix('{').and_then(|list| list.strip_suffix('}'))) {
            (Ok(number), _) if number.to_string() == text => number.into(),
            (_, Some(list)) if !list.contains(['"', '{']) => {
                list.split(',').filter(|item| !item.is_empty()).map(typed).collect()
            }
            _ => text.into(),
        },
    }
}

/// Sets a key such as `a.b[0].c`, in which `\.` is a plain dot.
pub(crate) fn set(values: &mut Value, key: &str, value: Value) -> Result<(), Diagnostic> {
    let invalid = || Diagnostic::new(format!("`{key}` is not a valid key for a chart's value"));
    let mut slot = values;
    for segment in key.replace(r"\.", "\0").split('.') {
        let mut parts = segment.split('[');
        let name = parts.next().filter(|name| !name.is_empty()).ok_or_else(invalid)?.replace('\0', ".");
        if !slot.is_object() {
            *slot = Map::new().into();
        }
        slot = &mut slot[name];
        for index in parts {
            let index = index
                .strip_suffix(']')
                .and_then(|index| index.parse::<usize>().ok())
                .filter(|index| *index < MAX_INDEX)
                .ok_or_else(invalid)?;
            let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
            items.resize(items.len().max(index + 1), Value::Null);
            *slot = items.into();
            slot = &mut slot[index];
        }
    }
    *slot = value;
    Ok(())
}

/// One pair for each leaf, with the keys joined by dots.
pub(crate) fn flatten(map: Map<String, Value>) -> Vec<(String, Value)> {
    let leaves = |(key, value): (String, Value)| match value {
        Value::Object(inner) if !inner.is_empty() => {
            flatten(inner).into_iter().map(|(rest, leaf)| (format!("{key}.{rest}"), leaf)).collect()
        }
        leaf => vec![(key, leaf)],
    };
    map.into_iter().flat_map(leaves).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn keys_reach_into_mappings_and_lists() {
        let mut values = json!({"a": [{"kept": 1}], "b": 1});
        for (key, text) in [("a[0].n", "7"), ("a[2]", "007"), (r"b.example\.com/x", "a,b=c"), ("c", "{x,true}")] {
            set(&mut values, key, typed(text)).unwrap();
        }
        assert_eq!(
            values,
            json!({"a": [{"kept": 1, "n": 7}, null, "007"], "b": {"example.com/x": "a,b=c"}, "c": ["x", true]})
        );
        assert!(["a..b", "a[x]", "a[99999999999]", ""].iter().all(|key| set(&mut values, key, Value::Null).is_err()));
    }
}

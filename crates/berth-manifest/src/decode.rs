//! Reads a file's values into types, with the place of everything that does not fit.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::{Diagnostic, FieldPath, Origin, Step};

/// Reports every unknown key and every value of the wrong type, by taking each out and trying again.
///
/// `unsupported` lists the keys that are real settings of the format, which Berth cannot honour.
pub fn decode<T: DeserializeOwned>(
    mut value: Value,
    origin: &Origin,
    unsupported: &[&str],
) -> Result<T, Vec<Diagnostic>> {
    drop_nulls(&mut value);
    let mut problems = Vec::new();
    loop {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(decoded) if problems.is_empty() => return Ok(decoded),
            Ok(_) => return Err(problems),
            Err(error) => error,
        };
        let path = error.path().iter().fold(FieldPath::root(), |path, segment| match segment {
            Segment::Seq { index } => path.index(*index),
            Segment::Map { key } | Segment::Enum { variant: key } => path.key(key),
            Segment::Unknown => path,
        });
        let message = error.inner().to_string();
        // A key that is missing after a fault was probably taken out above.
        if problems.is_empty() || !message.starts_with("missing field") {
            problems.push(describe(&message, &path, unsupported).at(origin.place(&path)));
        }
        let Some((parent, Step::Key(key))) = path.split_last() else { return Err(problems) };
        if parent.get_mut(&mut value).and_then(Value::as_object_mut).and_then(|map| map.remove(key)).is_none() {
            return Err(problems);
        }
    }
}

fn describe(message: &str, path: &FieldPath, unsupported: &[&str]) -> Diagnostic {
    let Some(rest) = message.strip_prefix("unknown field ") else {
        let subject = if path.steps().is_empty() { String::new() } else { format!("`{path}`: ") };
        return Diagnostic::new(format!("{subject}{}", message.replace("missing field", "missing key")));
    };
    let mut quoted = rest.split('`').skip(1).step_by(2);
    match quoted.next().unwrap_or_default() {
        key if unsupported.contains(&key) => Diagnostic::new(format!("Berth does not support `{path}`")),
        key => Diagnostic::new(format!("unknown key `{key}`")).suggest(key, quoted),
    }
}

/// A key with nothing after it is as good as absent, except in a chart's values, where it unsets a default.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            let settings =
                map.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "values" | "overrides" | "setValues"));
            settings.for_each(|(_, value)| drop_nulls(value));
        }
        _ => {}
    }
}

//! Finds the expressions in a string.

use berth_manifest::{Diagnostic, ValueExt};
use serde_json::Value;

/// The most that one object can hold.
pub(crate) const MAX_RESULT_BYTES: usize = 3 << 20;
pub(crate) const OPEN: &str = "${{";

#[derive(Debug, PartialEq)]
pub(crate) enum Part<'a> {
    Text(&'a str),
    Expression(&'a str),
}

/// `None` if an expression is not closed.
pub(crate) fn split(mut text: &str) -> Option<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    while let Some((before, after)) = text.split_once(OPEN) {
        if let Some(before) = before.strip_suffix('$') {
            parts.extend([Part::Text(before), Part::Text(OPEN)]);
            text = after;
        } else {
            let end = end_of_expression(after)?;
            parts.extend([Part::Text(before), Part::Expression(after[..end].trim())]);
            text = &after[end + 2..];
        }
    }
    parts.push(Part::Text(text));
    parts.retain(|part| *part != Part::Text(""));
    Some(parts)
}

/// The first `}}` that is neither in a string nor the end of a map.
fn end_of_expression(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    for (at, character) in outside_strings(text) {
        match character {
            '{' => depth += 1,
            '}' if depth == 0 && text[at..].starts_with("}}") => return Some(at),
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

/// The characters of CEL that are no part of a string, each with its position.
pub(crate) fn outside_strings(code: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    code.char_indices().filter(move |(_, character)| {
        match (quote, *character) {
            (Some(_), _) if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = quote.filter(|_| *character != open),
            (None, '"' | '\'') => quote = Some(*character),
            (None, _) => return true,
        }
        false
    })
}

/// Puts together the values of a string's parts, each given with its text. One that is alone keeps its type.
pub(crate) fn join(mut parts: Vec<(&str, Value)>) -> Result<Value, Diagnostic> {
    let too_large = || Diagnostic::new(format!("this value grows past the limit of {} MiB", MAX_RESULT_BYTES >> 20));
    if let [(_, value)] = &mut parts[..] {
        return Some(value.take()).filter(|value| size(value) <= MAX_RESULT_BYTES).ok_or_else(too_large);
    }
    let mut joined = String::new();
    for (written, value) in parts {
        match value {
            Value::String(text) => joined += &text,
            Value::Bool(_) | Value::Number(_) => joined += &value.to_string(),
            other => {
                return Err(Diagnostic::new(format!(
                    "`{written}` is {}, and cannot be part of a text",
                    other.type_name()
                )));
            }
        }
    }
    Some(joined).filter(|joined| joined.len() <= MAX_RESULT_BYTES).map(Value::from).ok_or_else(too_large)
}

/// In bytes, roughly.
pub(crate) fn size(value: &Value) -> usize {
    value.as_str().map_or_else(|| value.to_string().len(), str::len)
}

#[cfg(test)]
mod tests {
    use super::Part::{Expression, Text};
    use super::*;

    #[test]
    fn braces_and_quotes_inside_an_expression_do_not_end_it() {
        assert_eq!(split("${{ {'a': {'b': '}}\\''}}}}").unwrap(), [Expression("{'a': {'b': '}}\\''}}")]);
        assert_eq!(split("é${{a}}$${{ b }}").unwrap(), [Text("é"), Expression("a"), Text("${{"), Text(" b }}")]);
        assert_eq!(split("${{ 'a }}"), None);
    }
}

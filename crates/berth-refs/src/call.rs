//! Lifts the calls of `ref`, `terraform` and `cloudName` out of an expression.
//!
//! Their arguments are then evaluated by themselves, so the graph is known before any value is. What is left is the same
//! for many expressions, and is parsed once.

use std::sync::LazyLock;

use berth_manifest::{FieldPath, Step};
use regex::Regex;

use crate::template::outside_strings;

pub(crate) const FUNCTIONS: [&str; 3] = ["ref", "terraform", "cloudName"];

pub(crate) struct Call<'a> {
    pub(crate) function: &'a str,
    pub(crate) arguments: &'a str,
    /// The fields that are read of the result, as far as they are spelled out.
    pub(crate) path: FieldPath,
}

pub(crate) struct Lifted<'a> {
    /// With a [`variable`] for each call.
    pub(crate) rest: String,
    pub(crate) calls: Vec<Call<'a>>,
    /// Whether the expression is one call and its path, and nothing else.
    pub(crate) is_plain: bool,
}

pub(crate) fn variable(position: usize) -> String {
    format!("_reference{position}")
}

pub(crate) fn lift(expression: &str) -> Lifted<'_> {
    let mut lifted = Lifted { rest: String::new(), calls: Vec::new(), is_plain: false };
    let (mut done, mut open, mut depth) = (0, None, 0_usize);
    for (at, character) in outside_strings(expression) {
        match (character, open) {
            ('(', None) => open = function_before(&expression[..at]).map(|(start, function)| (start, function, at)),
            ('(', Some(_)) => depth += 1,
            (')', Some(_)) if depth > 0 => depth -= 1,
            (')', Some((start, function, parenthesis))) => {
                let (path, after) = read_path(&expression[at + 1..]);
                lifted.is_plain = start == 0 && after.is_empty();
                lifted.rest.extend([&expression[done..start], &variable(lifted.calls.len())]);
                lifted.calls.push(Call { function, arguments: &expression[parenthesis + 1..at], path });
                (done, open) = (at + 1, None);
            }
            _ => {}
        }
    }
    lifted.rest += &expression[done..];
    lifted
}

fn function_before(text: &str) -> Option<(usize, &'static str)> {
    FUNCTIONS.into_iter().find_map(|function| {
        let before = text.trim_end().strip_suffix(function)?;
        let is_whole =
            !before.ends_with(|c: char| c.is_alphanumeric() || c == '_') && !before.trim_end().ends_with('.');
        is_whole.then_some((before.len(), function))
    })
}

/// The leading `.key`, `["key"]` and `[0]` steps, and the text after them.
fn read_path(mut text: &str) -> (FieldPath, &str) {
    let mut steps = Vec::new();
    while let Some((step, after)) = read_step(text) {
        steps.push(step);
        text = after;
    }
    (steps.into_iter().collect(), text)
}

fn read_step(text: &str) -> Option<(Step, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (key, after) =
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()));
        let is_field = key.starts_with(|c: char| !c.is_ascii_digit()) && !after.trim_start().starts_with('(');
        return is_field.then(|| (Step::Key(key.into()), after));
    }
    let (inside, after) = text.strip_prefix('[')?.split_once(']')?;
    let step = inside.parse().ok().map(Step::Index).or_else(|| literal(inside).map(|key| Step::Key(key.into())))?;
    Some((step, after))
}

/// The text of a string that has no escapes.
pub(crate) fn literal(code: &str) -> Option<&str> {
    let unquoted = ['"', '\''].into_iter().find_map(|quote| code.trim().strip_prefix(quote)?.strip_suffix(quote));
    unquoted.filter(|text| !text.contains(['"', '\'', '\\', '\n']))
}

/// The parameters that a text names. `None` stands for a use that could read any of them.
pub(crate) fn parameters(text: &str) -> impl Iterator<Item = Option<&str>> {
    static USE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?-u)\bparams\b(?:\.(\w+)(\s*\()?)?").ok());
    let uses = text.contains("params").then(|| USE.iter().flat_map(move |pattern| pattern.captures_iter(text)));
    uses.into_iter().flatten().map(|found| found.get(1).filter(|_| found.get(2).is_none()).map(|name| name.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_calls_outside_strings_are_lifted() {
        let lifted =
            lift(r#"ref("A/" + f(")")).a["b.c"][0].size() + "ref(x)" + my.ref(1) + xref(2) + terraform ('t')"#);
        assert_eq!(lifted.rest, r#"_reference0.a["b.c"][0].size() + "ref(x)" + my.ref(1) + xref(2) + _reference1"#);
        let calls: Vec<_> = lifted.calls.iter().map(|call| (call.arguments, call.path.to_string())).collect();
        assert_eq!(calls, [(r#""A/" + f(")")"#, r#"a["b.c"][0]"#.into()), ("'t'", String::new())]);
        assert!(!lifted.is_plain && lift("ref('A/b').spec.ports[0]").is_plain);
    }
}

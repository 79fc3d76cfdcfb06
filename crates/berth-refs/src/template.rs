//! Finds the expressions in a string.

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
    let (mut quote, mut depth, mut characters) = (None, 0_usize, text.char_indices());
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (None, '"' | '\'') => quote = Some(character),
            (None, '{') => depth += 1,
            (None, '}') if depth == 0 && text[at..].starts_with("}}") => return Some(at),
            (None, '}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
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

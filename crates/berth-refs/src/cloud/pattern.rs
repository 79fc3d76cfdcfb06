//! Fills in a template: `{{field}}`, `{{field?}}`, which may be empty, and `[this|that]`.

use super::Resolved;
use crate::{Cause, Fault};

/// The inner error is for a value that is only missing.
pub(super) type Lookup = Result<Result<String, Fault>, Vec<Fault>>;

/// `value` is given the field, and whether it stands after a slash. What it gives is not scanned again.
pub(super) fn fill(template: &str, value: &dyn Fn(&str, bool) -> Lookup) -> Resolved {
    fill_after(template, "", value)
}

fn fill_after(template: &str, lead: &str, value: &dyn Fn(&str, bool) -> Lookup) -> Resolved {
    let unclosed = |what: &str| Vec::from(Fault::invalid(format!("the template `{template}` lacks a `{what}`")));
    let (mut filled, mut faults, mut rest) = (String::new(), Vec::new(), template);
    while let Some(at) = [rest.find("{{"), rest.find('[')].into_iter().flatten().min() {
        filled += &rest[..at];
        let before =
            Some(&template[..template.len() - rest.len() + at]).filter(|text| !text.is_empty()).unwrap_or(lead);
        let result;
        if let Some(inside) = rest[at..].strip_prefix("{{") {
            let field;
            (field, rest) = inside.split_once("}}").ok_or_else(|| unclosed("}}"))?;
            let optional = field.trim().strip_suffix('?');
            result = match value(optional.unwrap_or(field.trim()), before.ends_with('/')) {
                Ok(Err(fault)) if optional.is_some() && fault.cause != Cause::Coming => Ok(String::new()),
                found => found.and_then(|found| Ok(found?)),
            };
        } else {
            let choices;
            (choices, rest) = rest[at + 1..].split_once(']').ok_or_else(|| unclosed("]"))?;
            let results = choices.split('|').map(|choice| fill_after(choice, before, value));
            let is_open = |result: &Resolved| {
                result.as_ref().is_err_and(|faults| faults.iter().any(|fault| fault.cause == Cause::Coming))
            };
            let choose = |first: Resolved, next: Resolved| {
                if first.is_ok() || is_open(&first) || next.is_err() && !is_open(&next) { first } else { next }
            };
            result = results.reduce(choose).unwrap_or(Ok(String::new()));
        }
        match result {
            Ok(text) => filled += &text,
            Err(more) => faults.extend(more),
        }
    }
    if faults.is_empty() { Ok(filled + rest) } else { Err(faults) }
}

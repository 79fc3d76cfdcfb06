use std::borrow::Cow;

use base64::Engine;
use granit_parser::{ScalarStyle, Tag};
use serde_json::Value;

/// The value of a scalar, or why it has none. The reason never quotes the text, which may be a secret.
pub(super) fn resolve(text: Cow<'_, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, &'static str> {
    let typed = |fits: fn(&Value) -> bool| {
        implicit(&text).transpose()?.filter(fits).ok_or("the value is not of the type that its tag names")
    };
    match tag.map(Tag::core_suffix) {
        None if matches!(style, ScalarStyle::Plain { .. }) => implicit(&text).unwrap_or_else(|| Ok(text.into())),
        Some(Some("int")) => typed(Value::is_i64),
        Some(Some("float")) => typed(Value::is_number),
        Some(Some("bool")) => typed(Value::is_boolean),
        Some(Some("null")) => typed(Value::is_null),
        _ if tag.is_some_and(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() == Some("binary")) => {
            let encoded: String = text.split_whitespace().collect();
            let bytes = base64::prelude::BASE64_STANDARD.decode(encoded).map_err(|_| "`!!binary` needs base64")?;
            Ok(String::from_utf8(bytes).map_err(|_| "a `!!binary` value must decode to UTF-8 text")?.into())
        }
        _ => Ok(text.into()),
    }
}

/// What an unquoted scalar means, if it is not a string.
pub(super) fn implicit(text: &str) -> Option<Result<Value, &'static str>> {
    Some(Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".nan" | ".NaN" | ".NAN" | ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" | "-.inf" | "-.Inf"
        | "-.INF" => return Some(Err("JSON has no infinity or NaN; quote the value if it is text")),
        _ if text.starts_with('.') => float(&without_digit_separators(text))?,
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits))?
        }
        _ => return None,
    }))
}

/// After a leading dot, kubectl ignores only the underscores that stand between two digits.
fn without_digit_separators(text: &str) -> String {
    let is_digit = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    let kept = text.char_indices().filter(|&(at, c)| !(c == '_' && is_digit(at - 1) && is_digit(at + 1)));
    kept.map(|(_, c)| c).collect()
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok()?);
    let number = if text.starts_with('-') { -magnitude } else { magnitude };
    Some(i64::try_from(number).map_or_else(|_| Value::from(number as f64), Value::from))
}

fn float(text: &str) -> Option<Value> {
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    // kubectl goes through JSON text, where `1e3` and `2.0` turn into integers.
    Some(number.to_string().parse::<i64>().map_or_else(|_| Value::from(number), Value::from))
}

//! Keeps secrets out of text that Berth did not write: replies, logs and other objects.

use std::collections::BTreeSet;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{Diagnostic, ValueExt};

pub const MASK: &str = "(secret)";

/// Shorter values, such as `true` or a port, occur in ordinary text, where a mask would give them away.
pub const MIN_MASKED_BYTES: usize = 6;

/// A log or a diff can show single lines of a value that has many.
const MIN_LINE_BYTES: usize = 8;

#[derive(Default)]
pub struct Redactor(Mutex<State>);

#[derive(Default)]
struct State {
    encoded: BTreeSet<String>,
    /// Masked where one is a whole value, however short.
    exact: BTreeSet<String>,
    /// Built on first use, since most runs show no foreign text.
    matcher: Option<Result<AhoCorasick, aho_corasick::BuildError>>,
}

impl Redactor {
    /// The values of a Secret.
    pub fn learn(&self, secret: &Value) {
        let mut state = self.0.lock();
        state.encoded.extend(secret["data"].entries().map(|(_, value)| value.text().to_owned()));
        state.matcher = None;
    }

    /// Each string and number in a value that is secret as a whole.
    pub fn learn_value(&self, value: &Value) {
        let mut state = self.0.lock();
        for text in value.leaves().into_iter().filter(|text| !text.is_empty()) {
            let encoded = BASE64_STANDARD.encode(&text);
            state.exact.extend([text, encoded.clone()]);
            if state.encoded.insert(encoded) {
                state.matcher = None;
            }
        }
    }

    /// Values that have a secret somewhere in them. Their other parts are not looked for elsewhere.
    pub fn learn_wholes(&self, texts: impl IntoIterator<Item = String>) {
        self.0.lock().exact.extend(texts.into_iter().filter(|text| !text.is_empty()));
    }

    /// Whether a string or number in the value is a secret as a whole. Unlike a search, this costs nothing to prepare.
    pub fn knows_whole(&self, value: &Value) -> bool {
        let state = self.0.lock();
        value.leaves().iter().any(|leaf| state.exact.contains(leaf))
    }

    /// Whether any part of the value would be masked.
    pub fn knows(&self, value: &Value) -> bool {
        let mut masked = value.clone();
        self.value(&mut masked);
        masked != *value
    }

    pub fn text(&self, text: &str) -> String {
        let State { encoded, matcher, .. } = &mut *self.0.lock();
        let Ok(matcher) =
            matcher.get_or_insert_with(|| AhoCorasick::new(encoded.iter().flat_map(|value| spellings(value))))
        else {
            return MASK.to_owned();
        };
        let mut matches: Vec<_> = matcher.find_overlapping_iter(text).map(|found| found.range()).collect();
        matches.sort_by_key(|range| range.start);
        let (mut redacted, mut done) = (String::new(), 0);
        for range in matches {
            if range.start >= done {
                redacted.extend([&text[done..range.start], MASK]);
            }
            done = done.max(range.end);
        }
        redacted + &text[done..]
    }

    /// Stops the problem from quoting a line that has a copy of a secret.
    pub fn excerpt(&self, problem: &mut Diagnostic) {
        if let Some(place) = &mut problem.place {
            place.excerpt.take_if(|excerpt| self.text(&excerpt.line) != excerpt.line);
        }
    }

    /// For a problem that passes on another program's words.
    pub fn problem(&self, problem: &mut Diagnostic) {
        [&mut problem.message].into_iter().chain(&mut problem.notes).for_each(|text| *text = self.text(text));
        self.excerpt(problem);
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) if self.0.lock().exact.contains(text) => *value = MASK.into(),
            Value::Number(number) if self.0.lock().exact.contains(&number.to_string()) => *value = MASK.into(),
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.value(item)),
            _ => {}
        }
    }
}

fn spellings(encoded: &str) -> Vec<String> {
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    if bytes.len() < MIN_MASKED_BYTES {
        return Vec::new();
    }
    let plain = std::str::from_utf8(&bytes).unwrap_or_default().trim();
    let quoted = Value::from(plain).to_string();
    let lines = plain.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
    let all = [encoded, plain, &quoted[1..quoted.len() - 1]].into_iter().chain(lines).map(str::to_owned);
    // Within longer base64 it can start at any of three offsets. Only the characters that it alone decides are known.
    let within = (0..3).filter(|_| !plain.contains('\n')).map(|offset: usize| {
        let shifted = BASE64_STANDARD_NO_PAD.encode([&[0; 2][..offset], &bytes].concat());
        shifted[(offset * 4).div_ceil(3)..(offset + bytes.len()) * 4 / 3].to_owned()
    });
    all.chain(within).filter(|spelling| spelling.len() >= MIN_MASKED_BYTES).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn encode(text: &str) -> String {
        BASE64_STANDARD.encode(text)
    }

    #[test]
    fn masks_plain_encoded_quoted_and_overlapping_values() {
        let redactor = Redactor::default();
        assert_eq!(redactor.text("nothing to hide"), "nothing to hide");
        redactor.learn(&json!({"data": {"a": encode("hunter\"2\n"), "b": encode("2-and-more"), "c": encode("on")}}));
        let text = format!("on {} hunter\\\"2 hunter\"2-and-more.", encode("2-and-more"));
        assert_eq!(redactor.text(&text), "on (secret) (secret) (secret).");
    }

    #[test]
    fn masks_a_value_within_longer_base64_and_a_short_one_by_itself() {
        let redactor = Redactor::default();
        redactor.learn_value(&json!({"password": "correct horse", "pin": 42}));
        for user in ["a:", "ab:", "abc:"] {
            assert!(redactor.text(&encode(&format!("{user}correct horse@db"))).contains(MASK), "{user}");
        }
        let mut value = json!([42, "42", "port 42"]);
        redactor.value(&mut value);
        assert_eq!(value, json!([MASK, MASK, "port 42"]));
    }
}

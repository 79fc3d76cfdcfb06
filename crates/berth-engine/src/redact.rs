//! Keeps the values of a deploy's Secrets out of text that Berth did not write: replies, logs and other objects.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Diagnostic, ValueExt};
use berth_policy::{Rule, Verdict};
use serde_json::Value;

use crate::Error;

pub(crate) const MASK: &str = "(secret)";

/// Shorter values, such as `true` or a port, occur in ordinary text, where a mask would give them away.
const MIN_VALUE_BYTES: usize = 6;

/// A log or a diff can show single lines of a value that has many.
const MIN_LINE_BYTES: usize = 8;

#[derive(Default)]
pub(crate) struct Redactor(Mutex<State>);

#[derive(Default)]
struct State {
    encoded: BTreeSet<String>,
    /// Built on first use, since most runs show no foreign text.
    matcher: Option<Result<AhoCorasick, aho_corasick::BuildError>>,
}

impl Redactor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn learn(&self, secret: &Value) {
        let mut state = self.state();
        state.encoded.extend(secret["data"].entries().map(|(_, value)| value.text().to_owned()));
        state.matcher = None;
    }

    pub(crate) fn text(&self, text: &str) -> String {
        let State { encoded, matcher } = &mut *self.state();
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

    /// Stops the error from quoting a manifest's line that has a copy of a Secret's value.
    pub(crate) fn error(&self, mut error: Error) -> Error {
        if let Error::Input(problems) | Error::Refused(problems) | Error::Failed(problems) = &mut error {
            problems.iter_mut().for_each(|problem| self.excerpt(problem));
        }
        error
    }

    fn excerpt(&self, problem: &mut Diagnostic) {
        if let Some(place) = &mut problem.place {
            place.excerpt.take_if(|excerpt| self.text(&excerpt.line) != excerpt.line);
        }
    }

    /// These rules pass on what a webhook or an expression says.
    pub(crate) fn verdict(&self, verdict: &mut Verdict) {
        if matches!(verdict.rule, Rule::Server | Rule::Schema | Rule::ValidatingAdmissionPolicy) {
            let name = verdict.object.to_string();
            let message = &mut verdict.diagnostic.message;
            let said = message.split_off(if message.starts_with(&name) { name.len() } else { 0 });
            message.push_str(&self.text(&said));
        }
        self.excerpt(&mut verdict.diagnostic);
    }

    pub(crate) fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.value(item)),
            _ => {}
        }
    }
}

fn spellings(encoded: &str) -> Vec<String> {
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    if bytes.len() < MIN_VALUE_BYTES {
        return Vec::new();
    }
    let plain = std::str::from_utf8(&bytes).unwrap_or_default().trim();
    let quoted = Value::from(plain).to_string();
    let lines = plain.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
    let all = [encoded, plain, &quoted[1..quoted.len() - 1]].into_iter().chain(lines);
    all.filter(|spelling| spelling.len() >= MIN_VALUE_BYTES).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn masks_plain_encoded_quoted_and_overlapping_values() {
        let encode = |text: &str| BASE64_STANDARD.encode(text);
        let redactor = Redactor::default();
        assert_eq!(redactor.text("nothing to hide"), "nothing to hide");
        redactor.learn(&json!({"data": {"a": encode("hunter\"2\n"), "b": encode("2-and-more"), "c": encode("on")}}));
        let text = format!("on {} hunter\\\"2 hunter\"2-and-more.", encode("2-and-more"));
        assert_eq!(redactor.text(&text), "on (secret) (secret) (secret).");
    }
}

//! What a release remembers of its parameters. This is a stored format: see `docs/releases.md`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Redactor, ValueExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// As many as a release keeps revisions.
const MAX_FORMER: usize = 10;

/// No parameter can have this name.
const DERIVED: &str = "";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Memory(pub(crate) BTreeMap<String, Remembered>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub(crate) kind: Kind,
    pub(crate) value: Value,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    generated: bool,
    /// Newest first. Live objects and earlier revisions may still hold them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    former: Vec<Former>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) issue: Option<Issue>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Former {
    value: Value,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    generated: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Kind {
    Password,
    Certificate,
    /// The user's own, which is kept only so that it can be masked.
    Secret,
    Storage,
}

/// Of a certificate that Berth has made.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Issue {
    pub(crate) names: Vec<String>,
    pub(crate) expires: Timestamp,
}

impl Memory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A secret that the user gave becomes the password of a parameter that is now generated.
    pub(crate) fn get(&self, name: &str, kind: Kind) -> Option<&Remembered> {
        self.0.get(name).filter(|known| {
            known.kind == kind || kind == Kind::Password && known.kind == Kind::Secret && known.value.is_string()
        })
    }

    pub(crate) fn set(&mut self, name: &str, kind: Kind, value: Value) {
        let mut new = Remembered { kind, value, generated: false, former: Vec::new(), issue: None };
        if let Some(old) = self.0.remove(name) {
            if old.value == new.value {
                (new.generated, new.issue) = (old.generated, old.issue);
            }
            let all = [Former { value: old.value, generated: old.generated }].into_iter().chain(old.former);
            new.former = all.filter(|old| old.value != new.value && kind != Kind::Storage).take(MAX_FORMER).collect();
        }
        self.0.insert(name.to_owned(), new);
    }

    pub(crate) fn set_generated(&mut self, name: &str, kind: Kind, value: Value, issue: Option<Issue>) {
        self.set(name, kind, value);
        self.0.entry(name.to_owned()).and_modify(|new| (new.generated, new.issue) = (true, issue));
    }

    /// What has been set since stays among the former values.
    pub fn go_back_to(&mut self, earlier: &Self) {
        for (name, old) in &earlier.0 {
            self.set(name, old.kind, old.value.clone());
            self.0
                .entry(name.clone())
                .and_modify(|new| (new.generated, new.issue) = (old.generated, old.issue.clone()));
        }
    }

    /// Values that expressions have made of secrets, for runs that evaluate none and for the diffs that replace them.
    pub fn set_derived(&mut self, values: Vec<Value>) {
        if !values.is_empty() {
            self.set(DERIVED, Kind::Secret, values.into());
        }
    }

    pub fn teach(&self, redactor: &Redactor) {
        let secret = self.0.values().filter(|known| known.kind != Kind::Storage);
        secret
            .flat_map(|known| [&known.value].into_iter().chain(known.former.iter().map(|old| &old.value)))
            .flat_map(texts)
            .for_each(|text| redactor.learn_value(&text));
    }

    /// Puts today's values in place of generated ones that have been rotated since the objects were recorded.
    ///
    /// A value that the user chose is left, since it may be an ordinary word.
    pub fn refresh<'a>(&self, objects: impl IntoIterator<Item = &'a mut Value>) {
        let mut pairs = Vec::new();
        for known in self.0.values() {
            for old in known.former.iter().filter(|old| old.generated) {
                texts(&old.value).iter().zip(texts(&known.value)).for_each(|(old, new)| pair_up(old, &new, &mut pairs));
            }
        }
        objects.into_iter().filter(|_| !pairs.is_empty()).for_each(|object| replace_within(object, &pairs));
    }
}

fn pair_up(old: &Value, new: &Value, pairs: &mut Vec<(String, String)>) {
    if let (Value::String(old), Value::String(new)) = (old, new) {
        pairs.push((old.clone(), new.clone()));
    }
    old.entries().for_each(|(key, old)| pair_up(old, &new[key], pairs));
}

fn replace_within(value: &mut Value, pairs: &[(String, String)]) {
    match value {
        Value::String(text) => *text = replaced(text, pairs),
        Value::Array(items) => items.iter_mut().for_each(|item| replace_within(item, pairs)),
        Value::Object(map) => map.values_mut().for_each(|item| replace_within(item, pairs)),
        _ => {}
    }
}

/// Also under any number of layers of base64.
fn replaced(text: &str, pairs: &[(String, String)]) -> String {
    let decoded = BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let inner = decoded.filter(|inner| !inner.is_empty()).map(|inner| BASE64_STANDARD.encode(replaced(&inner, pairs)));
    let outer = || pairs.iter().fold(text.to_owned(), |text, (old, new)| text.replace(old, new));
    inner.filter(|inner| inner != text).unwrap_or_else(outer)
}

/// The value, and what a Marketplace app gets out of it: a password in base64, or a certificate in JSON.
pub(crate) fn texts(value: &Value) -> Vec<Value> {
    let decoded = BASE64_STANDARD.decode(value.text()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let decoded = decoded.filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()));
    let parsed = serde_json::from_str(value.text()).ok().filter(Value::is_object);
    [value.clone()].into_iter().chain(decoded.map(Value::from)).chain(parsed).collect()
}

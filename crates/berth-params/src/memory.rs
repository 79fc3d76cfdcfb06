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

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Memory(pub(crate) BTreeMap<String, Remembered>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remembered {
    pub(crate) kind: Kind,
    pub(crate) value: Value,
    /// Newest first. Live objects and earlier revisions may still hold them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) former: Vec<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) issue: Option<Issue>,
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

    pub(crate) fn set(&mut self, name: &str, kind: Kind, value: Value, issue: Option<Issue>) {
        let (mut former, mut issue) = (Vec::new(), issue);
        if let Some(old) = self.0.remove(name) {
            issue = issue.or(old.issue.filter(|_| old.value == value));
            former = [old.value]
                .into_iter()
                .chain(old.former)
                .filter(|old| *old != value && kind != Kind::Storage)
                .take(MAX_FORMER)
                .collect();
        }
        self.0.insert(name.to_owned(), Remembered { kind, value, former, issue });
    }

    pub fn teach(&self, redactor: &Redactor) {
        let secret = self.0.values().filter(|known| known.kind != Kind::Storage);
        secret
            .flat_map(|known| [&known.value].into_iter().chain(&known.former))
            .flat_map(texts)
            .for_each(|text| redactor.learn_value(&text));
    }
}

/// The value, and what a Marketplace app gets out of it: a password in base64, or a certificate in JSON.
pub(crate) fn texts(value: &Value) -> Vec<Value> {
    let decoded = BASE64_STANDARD.decode(value.text()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let decoded = decoded.filter(|text| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()));
    let parsed = serde_json::from_str(value.text()).ok().filter(Value::is_object);
    [value.clone()].into_iter().chain(decoded.map(Value::from)).chain(parsed).collect()
}

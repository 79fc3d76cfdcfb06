use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// An object of which only the metadata is read.
#[derive(Debug, Default, Deserialize)]
pub struct Partial {
    #[serde(default)]
    pub metadata: Metadata,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<Value>,
    pub managed_fields: Vec<FieldOwner>,
}

impl Metadata {
    pub fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// An entry of `managedFields`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldOwner {
    pub manager: String,
    pub operation: String,
    pub subresource: String,
    pub time: Option<Timestamp>,
    api_version: String,
    fields_type: String,
    /// Left as text, which takes a tenth of the memory.
    fields_v1: Option<Box<RawValue>>,
}

impl FieldOwner {
    /// The set of owned fields, as a tree of `f:NAME` and `k:KEYS` entries.
    pub fn fields(&self) -> Value {
        self.fields_v1.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
    }
}

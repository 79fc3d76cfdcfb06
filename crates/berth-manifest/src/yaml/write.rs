use serde_json::Value;

pub type WriteError = serde_saphyr::ser::Error;

/// One document that reads back as `value` under YAML 1.1.
pub fn to_string(value: &Value) -> Result<String, WriteError> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX })
}

use rayon::prelude::*;
use serde_json::Value;

use crate::{Diagnostic, Object};

/// A stream of documents, in the objects' order.
pub fn objects_to_string(objects: &[&Object]) -> Result<String, Diagnostic> {
    objects.par_iter().map(|object| Ok(format!("---\n{}", to_string(object.body())?))).collect()
}

/// One document that reads back as `value` under YAML 1.1.
pub fn to_string(value: &Value) -> Result<String, Diagnostic> {
    serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX })
        .map_err(|error| Diagnostic::new(format!("cannot write YAML: {error}")))
}

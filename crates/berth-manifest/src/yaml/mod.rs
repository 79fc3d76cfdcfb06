//! YAML and JSON as kubectl reads them, which is YAML 1.1.

mod load;
mod positions;
mod scalar;
mod split;
mod write;

use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

pub(crate) use self::positions::Positions;
pub use self::write::{WriteError, objects_to_string, to_string};
use crate::{Diagnostic, FieldPath, Origin, Source};

/// Below this size, starting threads costs more than it saves.
const PARALLEL_BYTES: usize = 64 << 10;

/// Reads each document that is not empty. A broken one does not hide those after it.
pub fn load_all(source: &Arc<Source>) -> Vec<Result<(Value, Origin), Vec<Diagnostic>>> {
    let budget = load::AliasBudget::default();
    let load = |document| match load::load(&document, &budget) {
        Ok(Value::Null) => None,
        loaded => Some(loaded.map(|value| (value, Origin { document: Arc::new(document), path: FieldPath::root() }))),
    };
    let documents = split::documents(source);
    if source.text().len() < PARALLEL_BYTES {
        documents.into_iter().filter_map(load).collect()
    } else {
        documents.into_par_iter().filter_map(load).collect()
    }
}

#[cfg(test)]
mod tests;

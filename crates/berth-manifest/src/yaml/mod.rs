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
pub use self::write::{objects_to_string, to_string};
use crate::source::Document;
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

/// The one document of a file of settings, or null if it has none.
pub fn load_one(source: &Arc<Source>) -> Result<(Value, Origin), Vec<Diagnostic>> {
    let mut documents = load_all(source).into_iter().collect::<Result<Vec<_>, _>>()?;
    if let Some((_, second)) = documents.get(1) {
        let problem = Diagnostic::new(format!("{} must have one document, not {}", source.name(), documents.len()));
        return Err(problem.at(second.place(&FieldPath::root())).into());
    }
    let empty = || Origin { document: Arc::new(Document::new(source.clone(), 0..0, 1)), path: FieldPath::root() };
    Ok(documents.pop().unwrap_or_else(|| (Value::Null, empty())))
}

#[cfg(test)]
mod tests;

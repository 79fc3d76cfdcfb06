//! The `${{ ... }}` expressions of a project.
//!
//! They are evaluated on parsed values, never on text, so a value cannot change a document's structure. A result is
//! never scanned again.

mod evaluate;
mod template;

pub use evaluate::Evaluator;

/// Whether a text is worth looking through.
pub fn may_have_expressions(text: &str) -> bool {
    text.contains(template::OPEN)
}

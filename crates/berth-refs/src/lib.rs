//! The `${{ ... }}` expressions of a project, and the references between objects.
//!
//! Expressions are evaluated on parsed values, never on text, so a value cannot change a document's structure. A result
//! is never scanned again.
//!
//! ```text
//! document ─► Evaluator ─► object ─► References ─► bind ─► what is sent
//!             parameters   with the   of each       │
//!                          rest noted spelling      └ World: other objects, and Terraform's outputs
//! ```

mod call;
pub mod cloud;
mod evaluate;
mod expression;
mod kpt;
mod references;
mod template;
mod world;

pub use evaluate::{DEFERRED, Evaluator};
pub use kpt::{DEPENDS_ON as KPT_DEPENDS_ON, MUTATION as KPT_MUTATION};
pub use references::{Bound, Link, Need, References, STAND_IN};
pub use world::{Cause, Fault, Found, Name, Sight, State, Target, World};

/// Whether a text is worth looking through.
pub fn may_have_expressions(text: &str) -> bool {
    text.contains(template::OPEN)
}

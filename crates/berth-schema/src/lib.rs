//! OpenAPI schemas and CEL expressions over JSON, as Kubernetes has them.
//!
//! CRDs and parameters are described by the one, and policies and projects use the other. No message quotes a value,
//! which may be a secret.

mod cel;
mod validate;

pub use cel::{Fault, Scope, check_syntax};
pub use validate::{Violation, check_resource, check_value, fill_defaults};

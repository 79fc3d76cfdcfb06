//! Terraform's and OpenTofu's state, in the Secrets and Leases of their own Kubernetes backend.
//!
//! Berth adds what that layout lacks, in ways that native clients ignore: a lock that frees itself, and a journal for
//! writes that take more than one Secret. `docs/terraform.md` has the format.

mod backend;
mod error;
mod layout;
mod state;
mod workspace;

pub use backend::Backend;
pub use error::Error;
pub use state::{Output, State};
pub use workspace::{Suffix, Workspace};

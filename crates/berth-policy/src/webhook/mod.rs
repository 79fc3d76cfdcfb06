//! A policy as a mutating and a validating admission webhook.

mod certificate;
mod install;
mod metrics;
mod respond;
mod server;

pub use certificate::Identity;
pub use install::Installation;
pub use server::{Error, Server};

/// How long a lookup may be retried. An API server is waiting for the answer.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(3);

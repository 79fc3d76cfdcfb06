//! A real Kubernetes control plane on this machine, without root or Docker.
//!
//! A supervisor process runs etcd, the API server, the controller manager and the scheduler, and plays the one node.
//! Admission, defaulting and controllers are Kubernetes' own. No container ever runs.

mod control_plane;
mod credentials;
mod error;
mod lifecycle;
mod node;
pub mod packages;
mod programs;

pub use credentials::CONTEXT;
pub use error::Error;
pub use lifecycle::{Sandbox, Settings, State};
pub use programs::CONTROL_PLANE_PACKAGES;
use programs::Programs;

//! The connection to a Kubernetes API server.
//!
//! A [`Cluster`] sends untyped JSON over one HTTP/2 connection, with many requests in flight. Watches share a
//! second, and each log, command or tunnel has its own. It retries what may
//! succeed later, and never what the server has refused.

mod api;
mod client;
mod credentials;
mod discovery;
mod error;
mod export;
mod kubeconfig;
mod metadata;
mod resource;
mod streams;
mod transport;
mod watch;

pub use api::{Deletion, Page, Reply, Selector, Write};
pub use client::{Cluster, MAX_IN_FLIGHT, Notice};
pub use discovery::Lookup;
pub use error::{Cause, Error, OptionalExt, Status};
pub use kubeconfig::{ConnectOptions, Plugin};
pub use metadata::{FieldOwner, Metadata, Partial};
pub use resource::{Address, Resource};
pub use streams::{Execution, LogQuery, Tunnel};
pub use watch::Change;

/// The name under which Berth owns fields.
pub const FIELD_MANAGER: &str = "berth";

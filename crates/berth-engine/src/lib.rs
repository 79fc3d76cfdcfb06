//! Makes a cluster match a set of objects.
//!
//! ```text
//! project ─► app ─► plan ─► run ─► wait
//!             │      │       └ writes along the graph, then prunes
//!             │      └ compares with the cluster and the release's record, and runs preflight
//!             └ what is sent, and in which order
//! ```
//!
//! Deleting is the same with no objects, and a rollback with recorded ones.
//! The engine reports through [`Event`]s and never prints.

mod annotations;
mod app;
mod check;
mod drift;
mod engine;
mod error;
mod event;
mod graph;
mod helm;
mod lists;
mod live;
mod locking;
mod marketplace;
mod ownership;
mod plan;
mod preflight;
mod references;
mod refusal;
mod rendering;
mod rollback;
mod run;
mod saved;
mod status;
mod wait;

pub use check::{Checked, check};
pub use drift::{Drift, Editor};
pub use engine::{Engine, Goal, Options, Summary};
pub use error::Error;
pub use event::Event;
pub use graph::{Arrow, Diagram};
pub use plan::{Action, Change, FieldChange, Plan};
pub use preflight::ClusterLookup;
pub use references::{Question, Resolution, preview, resolve};
pub use saved::SavedPlan;
pub use status::{Health, ObjectStatus, ReleaseStatus};

/// Frees a large value on another thread, so that the user need not wait for that.
fn discard(value: impl Send + 'static) {
    tokio::task::spawn_blocking(|| drop(value));
}

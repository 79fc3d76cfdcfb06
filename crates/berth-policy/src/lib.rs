//! Admission rules as pure functions.
//!
//! ```text
//! Deploy ─► judge ─► each object, and the pods and claims that it makes ─► rules ─► Verdicts
//!             │                                                              ▲
//!             └► World: the deploy's own objects, over what a Lookup gives ──┘
//! ```
//!
//! A rule never waits. It asks the world, which notes each question that it cannot answer yet. Those are then looked
//! up all at once, and the rules run again. So preflight, `berth check` and the [`webhook`] share every rule, and
//! differ in their [`Lookup`].

mod amounts;
pub mod apiserver;
mod deploy;
mod finding;
mod judge;
mod quota;
mod references;
mod review;
mod rules;
mod settings;
mod snapshot;
mod trial;
pub mod webhook;
mod workload;
mod world;

pub use deploy::{Change, Deploy, Subject, Tried};
pub use finding::{Rule, Severity, Verdict};
pub use judge::{Report, first_questions, judge};
pub use references::{PROVIDED, is_provided};
pub use rules::classes::default_storage_class;
pub use settings::Policy;
pub use snapshot::Snapshot;
pub use world::{Answer, Answers, Lookup, Query};

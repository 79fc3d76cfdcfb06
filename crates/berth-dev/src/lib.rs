//! The inner loop: what a developer wants around a deploy.
//!
//! ```text
//! files ─► watcher ─► session ─► builder ─► engine
//!                        └─► sync ─┐
//!                 logs, forwards ─ pods ◄─ one watch for each namespace
//! ```
//!
//! Like the engine, it reports through [`Event`]s and never prints.

mod attachment;
mod build;
mod context;
mod debug;
mod event;
mod forward;
mod images;
mod logs;
mod pods;
mod program;
mod session;
mod sync;
mod watcher;

pub use attachment::{Attachment, Extras, Forwarding};
pub use debug::Protocol;
pub use event::{Event, Reporter};
pub use images::load_given_images;
pub use session::{Session, Settings};

type Problems = Vec<berth_manifest::Diagnostic>;

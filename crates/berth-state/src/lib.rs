//! What Berth remembers about a release, kept in the cluster.
//!
//! ```text
//! head Secret ─► revisions ─► body chunks     each deploy's objects
//!             └► index chunks                 one entry for each object that the release may own
//! ```
//!
//! Chunks are immutable and named by their content. They are written before the head or inside it, and one
//! compare-and-swap of the head switches readers from the old state to the new. A Lease keeps writers apart.
//! `docs/releases.md` has the format.

mod chunk;
mod error;
mod held;
mod lease;
mod lock;
mod record;
mod release_id;
mod shelf;
mod store;
mod writer;

pub use error::Error;
pub use lease::{Holder, Lease, TERRAFORM_LOCK_INFO};
pub use lock::{Lock, LockOptions};
pub use record::{
    BorrowedImage, Chart, Counts, Entry, Head, Operation, Outcome, Part, PartId, Remote, Revision, Stage,
};
pub use release_id::{NAME_LABEL, NAMESPACE_LABEL, ReleaseId, is_dns_label};
pub use shelf::Shelf;
pub use store::{Store, Stored, Traces};
pub use writer::{Intent, Inventory, MAX_HELD_ENTRIES, Writer};

/// Who is running this process, as `user@host`.
pub fn whoami() -> String {
    let or_unknown = |name: Result<String, _>| name.unwrap_or_else(|_| "unknown".to_owned());
    format!("{}@{}", or_unknown(whoami::username()), or_unknown(whoami::hostname()))
}

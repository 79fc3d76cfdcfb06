//! What an app needs, and how it gets it.
//!
//! ```text
//! berth.yaml's params ─┐                     ┌ given values, the release's Memory, the cluster's Facts
//!                      ├─► Params ─► resolve ┴─► values, objects, and the Memory to record
//! a Marketplace schema ┘
//! ```

mod declared;
mod generate;
mod given;
pub mod marketplace;
mod memory;
mod model;
mod objects;
mod resolve;

pub use declared::Declaration;
pub use given::{Ask, Params, Settings};
pub use memory::Memory;
pub use model::Param;
pub use objects::Storage;
pub use resolve::{Context, Entry, Facts, Purpose, Resolved};

type Problems = Vec<berth_manifest::Diagnostic>;

//! Reads what a user points Berth at into objects.
//!
//! Each format is a reader into one [`Project`]: [`load`] picks it. [`Project::render`] then runs all the project's
//! sources at once, and sets images and labels on what they give. Only Helm and hooks talk to a cluster.

mod berth_yaml;
pub mod dev;
mod globs;
mod hooks;
mod images;
mod init;
mod inputs;
mod load;
mod marketplace;
mod outline;
mod params;
mod process;
mod project;
mod render;
mod selector;
mod skaffold;
mod sources;
mod values;

use berth_manifest::network::{self, root_cause};
pub use berth_yaml::json_schema;
pub use globs::Glob;
pub use hooks::{ContainerHook, Hook, Hooks, HostHook};
pub use images::{DigestSource, ImageFlags, Images, image_config, image_fields};
pub use init::draft;
pub use inputs::Input;
pub use load::{Command, Request, load};
pub use marketplace::give_deployer_values;
pub use outline::Outline;
pub use params::{ValueFlags, load_urls};
pub use project::{Edit, Module, Project, Remote, State};
pub use render::{Binder, Part, Rendered, Surroundings};
pub use sources::open;

/// The path that stands for standard input.
pub const STDIN: &str = "-";

/// What a chart is told that its release is called when that has no name, as in `helm template`.
pub const UNNAMED_RELEASE: &str = "release-name";

type Problems = Vec<berth_manifest::Diagnostic>;

/// All the values, or all the problems.
fn gather<T>(results: impl IntoIterator<Item = Result<T, Problems>>) -> Result<Vec<T>, Problems> {
    use itertools::Itertools;
    let (values, problems): (Vec<_>, Vec<_>) = results.into_iter().partition_result();
    if problems.is_empty() { Ok(values) } else { Err(problems.concat()) }
}

/// Registries and web servers on this machine are reached without TLS, as Docker does.
fn is_loopback(authority: &str) -> bool {
    reqwest::Url::parse(&format!("http://{authority}"))
        .is_ok_and(|url| url.host_str().is_some_and(network::is_loopback))
}

//! Reads what a user points Berth at into objects.
//!
//! Each format is a reader into one [`Project`]: [`load`] picks it. [`Project::render`] then runs all the project's
//! sources at once, and sets images and labels on what they give. Nothing here talks to a cluster.

mod berth_yaml;
mod config;
pub mod dev;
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

pub use berth_yaml::json_schema;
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
    let url = reqwest::Url::parse(&format!("http://{authority}"));
    let host = url.as_ref().ok().and_then(|url| url.host_str()).unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// The innermost cause, since the outer errors of a network stack only name its layers and repeat the URL.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

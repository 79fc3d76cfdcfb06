//! Gets images from the local Docker to a local cluster's nodes.

use berth_cluster::{Cluster, OptionalExt, Resource, Selector};
use berth_engine::Error;
use berth_manifest::{Image, ValueExt, kinds};
use berth_project::Project;
use itertools::Itertools;
use serde_json::Value;
use tokio::process::Command;

use crate::{Reporter, program};

/// These run pods from the local Docker's own images, or run none.
const SHARING_CONTEXTS: [&str; 7] =
    ["berth-sandbox", "colima", "docker-desktop", "docker-for-desktop", "minikube", "orbstack", "rancher-desktop"];

/// What loads an image that is given after it, for a kubeconfig context.
fn loader(context: &str) -> Option<[&str; 5]> {
    let kind = context.strip_prefix("kind-").or(context.strip_suffix("@kind"));
    let kind = kind.map(|name| ["kind", "load", "docker-image", "--name", name]);
    kind.or(context.strip_prefix("k3d-").map(|name| ["k3d", "image", "import", "--cluster", name]))
}

pub(crate) fn is_local(cluster: &Cluster) -> bool {
    loader(cluster.name()).is_some() || SHARING_CONTEXTS.contains(&cluster.name())
}

/// As a node lists it.
fn qualified(reference: &str) -> String {
    let Some(image) = Image::parse(reference) else { return reference.to_owned() };
    let (registry, path) = image.split_registry();
    let registry = registry.unwrap_or("docker.io");
    let library = if registry == "docker.io" && !path.contains('/') { "library/" } else { "" };
    let version =
        image.digest.map_or_else(|| format!(":{}", image.tag.unwrap_or("latest")), |digest| format!("@{digest}"));
    format!("{registry}/{library}{path}{version}")
}

/// Loads those that no node has. It does nothing for other clusters than kind's and k3d's.
pub(crate) async fn load(cluster: &Cluster, references: &[String], reporter: &Reporter) -> Result<(), Error> {
    let Some([loader, arguments @ ..]) = loader(cluster.name()).filter(|_| !references.is_empty()) else {
        return Ok(());
    };
    let nodes = cluster.list::<Value>(&Resource::built_in(kinds::NODE), "", &Selector::default()).await.if_allowed()?;
    let images = nodes.iter().flatten().flat_map(|node| node["status"]["images"].items());
    let present = images.flat_map(|image| image["names"].items()).map(|name| qualified(name.text())).collect_vec();
    for reference in references.iter().filter(|reference| !present.contains(&qualified(reference))) {
        reporter.note(&format!("loading {reference} into {}", cluster.name()));
        let loaded =
            program::run(Command::new(loader).args(arguments).args(["--", reference]), reference, reporter).await;
        loaded.map_err(|problem| Error::Failed(problem.into()))?;
    }
    Ok(())
}

/// The images that a project replaces, as far as the local Docker has them.
pub async fn load_given_images(cluster: &Cluster, project: &Project, reporter: &Reporter) -> Result<(), Error> {
    if loader(cluster.name()).is_none() {
        reporter.note(&format!("no image is loaded: {} is no context of kind or k3d", cluster.name()));
        return Ok(());
    }
    let mut local = Vec::new();
    for reference in project.image_names().filter_map(|name| project.image(name, None).ok()) {
        local.extend(program::local_image(&reference).await.map(|_| reference));
    }
    load(cluster, &local, reporter).await
}

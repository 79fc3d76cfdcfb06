//! Other people's objects, of which a project only sets the images.

use std::collections::BTreeMap;

use berth_cluster::{Cluster, Resource};
use berth_manifest::{Diagnostic, Object};
use berth_project::{Project, Surroundings};
use futures::future::try_join_all;
use serde_json::Value;

use crate::Error;

pub(crate) struct RemoteObject {
    pub(crate) module: String,
    pub(crate) resource: Resource,
    pub(crate) live: Object,
    /// By field. They stand in for the project's.
    pub(crate) recorded_images: Option<BTreeMap<String, String>>,
}

pub(crate) async fn fetch(
    cluster: &Cluster,
    project: &Project,
    surroundings: &Surroundings,
) -> Result<Vec<RemoteObject>, Error> {
    let remotes = project.modules.iter().flat_map(|module| module.remotes.iter().map(move |remote| (module, remote)));
    try_join_all(remotes.map(async |(module, remote)| {
        let refuse = |message| Error::Refused(Diagnostic::new(message).at(remote.place.clone()).into());
        let resource = cluster.lookup_by_alias(&remote.resource).await?;
        let resource = resource.ok_or_else(|| refuse(format!("the cluster has no resource `{}`", remote.resource)))?;
        let namespace =
            remote.namespace.clone().or(module.default_namespace(surroundings)).filter(|_| resource.is_namespaced);
        let address = resource.at(namespace.as_deref().unwrap_or_default(), &remote.name);
        let live: Value = cluster
            .get(address)
            .await?
            .ok_or_else(|| refuse(format!("the remote manifest {address} does not exist")))?;
        Ok(RemoteObject {
            module: module.name.clone(),
            live: Object::new(live, None).map_err(Error::Failed)?,
            resource,
            recorded_images: None,
        })
    }))
    .await
}

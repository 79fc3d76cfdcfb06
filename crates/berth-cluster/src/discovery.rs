//! Finds where a kind is served.
//!
//! Only the group versions in use are asked for, so a broken aggregated API that the app does not use costs nothing,
//! and neither do hundreds of CRDs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use berth_manifest::{GroupKind, ValueExt, kinds};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::client::Call;
use crate::resource::{escape, version_url};
use crate::{Cluster, Error, OptionalExt, Resource};

/// An aggregated API that is down answers 503 for ever.
const PATIENCE: Duration = Duration::from_secs(5);
const ALL_GROUPS: &str = "/apis";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(Default)]
pub(crate) struct Discovery {
    documents: Mutex<HashMap<String, Arc<OnceCell<Arc<Value>>>>>,
}

pub enum Lookup {
    Served(Resource),
    /// The server says so itself. An API that does not answer is an error instead.
    Unknown {
        kinds_in_version: Vec<String>,
    },
}

impl Cluster {
    pub async fn lookup(&self, (group, kind): GroupKind<'_>, version: &str) -> Result<Lookup, Error> {
        let document = self.discovery_document(version_url(group, version)).await?;
        let all = document["resources"].items();
        let top_level = || all.iter().filter(|resource| !resource["name"].text().contains('/'));
        let Some(found) = top_level().find(|resource| resource["kind"] == kind) else {
            return Ok(Lookup::Unknown {
                kinds_in_version: top_level().map(|other| other["kind"].text().into()).collect(),
            });
        };
        let status = format!("{}/status", found["name"].text());
        Ok(Lookup::Served(Resource {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            plural: found["name"].text().into(),
            is_namespaced: found["namespaced"] == true,
            has_status: all.iter().any(|resource| resource["name"] == *status),
        }))
    }

    /// The kind at `preferred`, or else at any version of its group.
    pub async fn lookup_any_version(
        &self,
        group_kind: GroupKind<'_>,
        preferred: &str,
    ) -> Result<Option<Resource>, Error> {
        if let Lookup::Served(resource) = self.lookup(group_kind, preferred).await? {
            return Ok(Some(resource));
        }
        for version in self.versions(group_kind.0).await? {
            if let Lookup::Served(resource) = self.lookup(group_kind, &version).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// The kinds that `is_meant` takes, each at its preferred version. One of `first` spares the search of all groups.
    pub async fn find_kinds(
        &self,
        first: &[&str],
        is_meant: impl Fn(GroupKind<'_>) -> bool,
    ) -> Result<Vec<Resource>, Error> {
        for group in first {
            let versions = if kinds::is_built_in(group) && !group.contains('.') {
                vec!["v1".into()]
            } else {
                self.versions(group).await?
            };
            for version in versions {
                let document = self.discovery_document(version_url(group, &version)).await?;
                let mut served = document["resources"].items().iter().filter(|own| !own["name"].text().contains('/'));
                if let Some(found) = served.find(|own| is_meant((group, own["kind"].text()))) {
                    return Ok(self
                        .lookup_any_version((group, found["kind"].text()), &version)
                        .await?
                        .into_iter()
                        .collect());
                }
            }
        }
        let (all, mut found) = (self.discovery_document(ALL_GROUPS.into()).await?, Vec::new());
        for group in all["items"].items() {
            let (name, versions) = (group["metadata"]["name"].text(), group["versions"].items().iter());
            let mut served =
                versions.flat_map(|version| version["resources"].items().iter().map(move |own| (version, own)));
            if let Some((version, own)) = served.find(|(_, own)| is_meant((name, own["responseKind"]["kind"].text()))) {
                found.extend(
                    self.lookup_any_version((name, own["responseKind"]["kind"].text()), version["version"].text())
                        .await?,
                );
            }
        }
        Ok(found)
    }

    /// A resource as kubectl's users name one: `deploy`, `Deployment` or `rollouts.argoproj.io`.
    ///
    /// Without a group, only those of the built-in workloads are searched.
    pub async fn lookup_by_alias(&self, alias: &str) -> Result<Option<Resource>, Error> {
        let (word, groups) =
            alias.split_once('.').map_or((alias, vec!["apps", "batch", ""]), |(word, group)| (word, vec![group]));
        let is_meant = |resource: &&Value| {
            let names =
                ["name", "singularName", "kind"].iter().map(|key| &resource[key]).chain(resource["shortNames"].items());
            !resource["name"].text().contains('/')
                && names.into_iter().any(|name| name.text().eq_ignore_ascii_case(word))
        };
        for group in groups {
            for version in self.versions(group).await? {
                let document = self.discovery_document(version_url(group, &version)).await?;
                if let Some(found) = document["resources"].items().iter().find(is_meant) {
                    return self.lookup_any_version((group, found["kind"].text()), &version).await;
                }
            }
        }
        Ok(None)
    }

    /// The preferred one first. There are none if the group is not served.
    pub async fn versions(&self, group: &str) -> Result<Vec<String>, Error> {
        if group.is_empty() {
            return Ok(vec!["v1".to_owned()]);
        }
        let document = self.discovery_document(format!("/apis/{}", escape(group))).await?;
        Ok(document["versions"].items().iter().map(|version| version["version"].text().to_owned()).collect())
    }

    /// Asks now for the groups that nearly every app uses, which saves a round trip when they are needed.
    pub fn discover_ahead(&self) {
        for group in ["", "apps"] {
            let cluster = self.clone();
            tokio::spawn(async move { cluster.discovery_document(version_url(group, "v1")).await.map(drop) });
        }
    }

    /// Makes later lookups ask the server again.
    pub fn forget_discovery(&self) {
        self.shared.discovery.documents.lock().clear();
    }

    async fn discovery_document(&self, path: String) -> Result<Arc<Value>, Error> {
        let documents = &self.shared.discovery.documents;
        let cell = documents.lock().entry(path.clone()).or_default().clone();
        let fetch = || async {
            let accept = if path == ALL_GROUPS { AGGREGATED } else { "application/json" };
            let reply = self
                .with_patience(PATIENCE)
                .send(&Call { accept, ..Call::get(path.clone(), &path) })
                .await
                .optional()?;
            Ok(Arc::new(reply.map_or(Ok(Value::Null), |bytes| serde_json::from_slice(&bytes))?))
        };
        cell.get_or_try_init(fetch).await.cloned()
    }
}

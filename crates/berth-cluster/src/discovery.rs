//! Finds where a kind is served.
//!
//! Only the group versions in use are asked for, so a broken aggregated API that the app does not use costs nothing,
//! and neither do hundreds of CRDs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_manifest::{GroupKind, ValueExt};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::resource::{escape, version_url};
use crate::{Cluster, Error, OptionalExt, Resource};

/// An aggregated API that is down answers 503 for ever.
const PATIENCE: Duration = Duration::from_secs(5);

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
        let versions = match group_kind {
            ("", _) => vec!["v1".to_owned()],
            (group, _) => {
                let document = self.discovery_document(format!("/apis/{}", escape(group))).await?;
                document["versions"].items().iter().map(|version| version["version"].text().to_owned()).collect()
            }
        };
        for version in versions {
            if let Lookup::Served(resource) = self.lookup(group_kind, &version).await? {
                return Ok(Some(resource));
            }
        }
        Ok(None)
    }

    /// Makes later lookups ask the server again.
    pub fn forget_discovery(&self) {
        self.shared.discovery.documents.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    async fn discovery_document(&self, path: String) -> Result<Arc<Value>, Error> {
        let documents = &self.shared.discovery.documents;
        let cell = documents.lock().unwrap_or_else(PoisonError::into_inner).entry(path.clone()).or_default().clone();
        let fetch = || async {
            let reply = self.with_patience(PATIENCE).get_path(&path).await.optional()?;
            Ok(Arc::new(reply.map_or(Ok(Value::Null), |bytes| serde_json::from_slice(&bytes))?))
        };
        cell.get_or_try_init(fetch).await.cloned()
    }
}

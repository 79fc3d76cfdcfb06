use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::{Cluster, OptionalExt, Partial, Resource, Selector};
use berth_manifest::{Digest, ObjectId, ValueExt, kinds};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::record::FORMAT;
use crate::{Entry, Error, Head, ReleaseId, chunk};

/// `head`, `chunk` or `lock`.
const PART_LABEL: &str = "berth.dev/state";
const OWNER_LABEL: &str = "berth.dev/state-of";
const DATA_KEY: &str = "data";

/// The place in a cluster where one release is recorded.
#[derive(Clone)]
pub struct Store {
    pub(crate) cluster: Cluster,
    pub(crate) release: ReleaseId,
    pub(crate) namespace: String,
    pub(crate) secrets: Resource,
    labels: BTreeMap<String, String>,
}

/// A head as it was read.
#[derive(Debug, Clone)]
pub struct Stored {
    pub head: Head,
    pub(crate) resource_version: String,
}

impl Store {
    /// `namespace` is the release's own if absent. `labels` go on what is written, and play no part in finding it.
    pub fn new(
        cluster: Cluster,
        release: ReleaseId,
        namespace: Option<String>,
        labels: BTreeMap<String, String>,
    ) -> Self {
        let namespace = namespace.unwrap_or_else(|| release.namespace().to_owned());
        Self { cluster, release, namespace, secrets: Resource::built_in(kinds::SECRET), labels }
    }

    /// The head of each release that is recorded in `namespace`, or with `""` anywhere.
    pub async fn heads(cluster: &Cluster, namespace: &str) -> Result<Vec<Result<Head, Error>>, Error> {
        let selector = Selector::labels(format!("{PART_LABEL}=head"));
        let secrets: Vec<Value> = cluster.list(&Resource::built_in(kinds::SECRET), namespace, &selector).await?;
        Ok(secrets.iter().map(|secret| Ok(decode_head(secret)?.head)).collect())
    }

    /// The same store, reached through another handle on the cluster.
    #[must_use]
    pub fn through(&self, cluster: Cluster) -> Self {
        Self { cluster, ..self.clone() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn release(&self) -> &ReleaseId {
        &self.release
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub async fn head(&self) -> Result<Option<Stored>, Error> {
        let secret = self.cluster.get::<Value>(self.secrets.at(&self.namespace, &self.name())).await?;
        secret.as_ref().map(decode_head).transpose()
    }

    pub async fn index(&self, stored: &Stored) -> Result<Vec<Entry>, Error> {
        let bytes = match try_join_all(stored.head.index.iter().map(|digest| self.chunk(*digest))).await {
            Ok(pieces) => pieces.concat(),
            // A writer collects the chunks of the head that it has replaced.
            Err(Error::Damaged { .. }) if !self.is_current(Some(stored)).await? => {
                return Err(Error::Changed(self.release.clone()));
            }
            Err(error) => return Err(error),
        };
        let entries = serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>();
        entries.map_err(|error| self.damaged(&self.name(), format!("lists an index that cannot be read: {error}")))
    }

    /// Another namespace that has this release's head, as far as the user may look.
    pub async fn other_home(&self) -> Result<Option<String>, Error> {
        let selector = Selector::field("metadata.name", &self.name());
        for namespace in ["", self.release.namespace()] {
            if let Some(heads) = self.cluster.list::<Partial>(&self.secrets, namespace, &selector).await.if_allowed()? {
                return Ok(heads.into_iter().map(|head| head.metadata.namespace).find(|home| *home != self.namespace));
            }
        }
        Ok(None)
    }

    pub async fn is_current(&self, stored: Option<&Stored>) -> Result<bool, Error> {
        let now = self.cluster.metadata(self.secrets.at(&self.namespace, &self.name())).await?;
        Ok(now.as_ref().map(|now| &now.resource_version) == stored.map(|stored| &stored.resource_version))
    }

    /// Every Secret of the record, whether the head lists it or not.
    pub async fn secrets(&self) -> Result<Vec<ObjectId>, Error> {
        let selector = Selector::labels(format!("{OWNER_LABEL}={}", self.release.name()));
        let found: Vec<Partial> = self.cluster.list(&self.secrets, &self.namespace, &selector).await?;
        let (head, prefix) = (self.name(), self.name() + ".");
        let names = found.iter().map(|secret| &secret.metadata.name);
        let own = names.filter(|name| **name == head || name.starts_with(&prefix));
        Ok(own.map(|name| self.secrets.at(&self.namespace, name).id()).collect())
    }

    async fn chunk(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let name = self.chunk_name(digest);
        let secret = self.cluster.get::<Value>(self.secrets.at(&self.namespace, &name)).await?;
        let secret = secret.ok_or_else(|| self.damaged(&name, "is missing".into()))?;
        chunk::decompress(digest, &payload(&secret))
            .ok_or_else(|| self.damaged(&name, "does not hold what its name says".into()))
    }

    pub fn damaged(&self, name: &str, problem: String) -> Error {
        Error::Damaged { secret: format!("{}/{name}", self.namespace), problem }
    }

    /// Of the head and of the Lease. Neither part can hold a dot, so no two releases share a name.
    pub fn name(&self) -> String {
        format!("berth.{}.{}", self.release.namespace(), self.release.name())
    }

    pub(crate) fn chunk_name(&self, digest: Digest) -> String {
        format!("{}.{digest}", self.name())
    }

    pub(crate) fn metadata(&self, name: &str, part: &str) -> Value {
        let mut labels = self.labels.clone();
        labels.insert(PART_LABEL.into(), part.into());
        labels.insert(OWNER_LABEL.into(), self.release.name().into());
        json!({"name": name, "namespace": self.namespace, "labels": labels})
    }

    pub(crate) fn secret(&self, name: &str, part: &str, payload: &[u8]) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": self.metadata(name, part),
            "type": format!("berth.dev/{part}"),
            "data": {DATA_KEY: BASE64_STANDARD.encode(payload)},
        })
    }
}

fn payload(secret: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(secret["data"][DATA_KEY].text()).unwrap_or_default()
}

fn decode_head(secret: &Value) -> Result<Stored, Error> {
    let metadata = &secret["metadata"];
    let name = format!("{}/{}", metadata["namespace"].text(), metadata["name"].text());
    let damaged = |error| Error::Damaged { secret: name.clone(), problem: format!("cannot be read: {error}") };
    let head: Value = serde_json::from_slice(&payload(secret)).map_err(damaged)?;
    if let Some(found) = head["format"].as_u64().filter(|found| *found > FORMAT) {
        return Err(Error::NewerFormat { secret: name, found });
    }
    let head = serde_json::from_value(head).map_err(damaged)?;
    Ok(Stored { head, resource_version: metadata["resourceVersion"].text().to_owned() })
}

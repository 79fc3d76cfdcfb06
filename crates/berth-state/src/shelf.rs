//! A head's chunks, as Secrets.

use std::collections::{BTreeMap, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::{Address, Cluster, Partial, Resource, Selector, Write};
use berth_manifest::{Digest, ValueExt, kinds};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::Error;
use crate::chunk;
use crate::held::Held;

/// `head`, `chunk` or `lock`.
pub(crate) const PART_LABEL: &str = "berth.dev/state";
const OWNER_LABEL: &str = "berth.dev/state-of";
const DATA_KEY: &str = "data";

/// The Secrets of one namespace that are named `name`, or `name` and a digest.
#[derive(Clone)]
pub struct Shelf {
    pub(crate) cluster: Cluster,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) secrets: Resource,
    owner: String,
    labels: BTreeMap<String, String>,
}

impl Shelf {
    /// `owner` is the label by which they are listed. `labels` go on what is written, and play no part in finding it.
    pub fn new(
        cluster: Cluster,
        namespace: String,
        name: String,
        owner: String,
        labels: BTreeMap<String, String>,
    ) -> Self {
        Self { cluster, namespace, name, secrets: Resource::built_in(kinds::SECRET), owner, labels }
    }

    /// The same shelf, reached through another handle on the cluster.
    #[must_use]
    pub(crate) fn through(&self, cluster: Cluster) -> Self {
        Self { cluster, ..self.clone() }
    }

    /// Gives the digests from which [`Self::read`] gets the bytes back.
    pub async fn write(&self, bytes: &[u8]) -> Result<Vec<Digest>, Error> {
        let chunks: Vec<_> = chunk::cut(bytes).collect();
        self.save(&Held::encoding(&chunks)?).await?;
        Ok(chunk::digests(&chunks))
    }

    pub async fn read(&self, digests: &[Digest]) -> Result<Vec<u8>, Error> {
        self.read_with(&Held::default(), digests).await
    }

    pub(crate) async fn read_with(&self, held: &Held, digests: &[Digest]) -> Result<Vec<u8>, Error> {
        Ok(try_join_all(digests.iter().map(|digest| self.chunk(held, *digest))).await?.concat())
    }

    /// Every Secret's name, whether a head lists it or not.
    pub async fn names(&self) -> Result<Vec<String>, Error> {
        let selector = Selector::labels(format!("{OWNER_LABEL}={}", self.owner));
        let found: Vec<Partial> = self.cluster.list(&self.secrets, &self.namespace, &selector).await?;
        let prefix = format!("{}.", self.name);
        let names = found.into_iter().map(|secret| secret.metadata.name);
        Ok(names.filter(|name| *name == self.name || name.starts_with(&prefix)).collect())
    }

    /// Deletes the chunks among `names` that are not `in_use`.
    pub async fn collect(&self, names: Vec<String>, in_use: impl IntoIterator<Item = Digest>) -> Result<(), Error> {
        let unused = self.unused(names, in_use);
        try_join_all(unused.iter().map(|name| self.cluster.delete(self.at(name), json!({})))).await?;
        Ok(())
    }

    pub(crate) fn unused(&self, names: Vec<String>, in_use: impl IntoIterator<Item = Digest>) -> HashSet<String> {
        let mut unused: HashSet<_> = names.into_iter().filter(|name| *name != self.name).collect();
        for digest in in_use {
            unused.remove(&self.chunk_name(digest));
        }
        unused
    }

    /// Gives each chunk a Secret of its own.
    pub(crate) async fn save(&self, chunks: &Held) -> Result<(), Error> {
        let save = async |(digest, encoded): (&Digest, &String)| {
            let name = self.chunk_name(*digest);
            let mut secret = self.secret(&name, "chunk", encoded);
            secret["immutable"] = true.into();
            match self.cluster.create::<Partial>(self.at(&name), &secret, Write::Real).await {
                Err(error) if !error.is_conflict() => Err(error.into()),
                _ => Ok(()),
            }
        };
        try_join_all(chunks.0.iter().map(save)).await.map(drop)
    }

    async fn chunk(&self, held: &Held, digest: Digest) -> Result<Vec<u8>, Error> {
        if let Some(encoded) = held.0.get(&digest) {
            let problem = || self.damaged(&self.name, format!("does not hold what its key {digest} says"));
            return chunk::decode(digest, encoded).ok_or_else(problem);
        }
        let name = self.chunk_name(digest);
        let secret = self.cluster.get::<Value>(self.at(&name)).await?;
        let secret = secret.ok_or_else(|| self.damaged(&name, "is missing".into()))?;
        chunk::decode(digest, secret["data"][DATA_KEY].text())
            .ok_or_else(|| self.damaged(&name, "does not hold what its name says".into()))
    }

    pub fn damaged(&self, name: &str, problem: String) -> Error {
        Error::Damaged { secret: format!("{}/{name}", self.namespace), problem }
    }

    pub fn at<'a>(&'a self, name: &'a str) -> Address<'a> {
        self.secrets.at(&self.namespace, name)
    }

    pub(crate) fn chunk_name(&self, digest: Digest) -> String {
        format!("{}.{digest}", self.name)
    }

    pub(crate) fn metadata(&self, name: &str, part: &str) -> Value {
        let mut labels = self.labels.clone();
        labels.insert(PART_LABEL.into(), part.into());
        labels.insert(OWNER_LABEL.into(), self.owner.clone());
        json!({"name": name, "namespace": self.namespace, "labels": labels})
    }

    pub(crate) fn secret(&self, name: &str, part: &str, encoded: &str) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": self.metadata(name, part),
            "type": format!("berth.dev/{part}"),
            "data": {DATA_KEY: encoded},
        })
    }
}

pub(crate) fn payload(secret: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(secret["data"][DATA_KEY].text()).unwrap_or_default()
}

use std::collections::BTreeMap;
use std::time::Duration;

use berth_cluster::{Cluster, OptionalExt, Partial, Resource, Selector, Write};
use berth_manifest::{Digest, ObjectId, ValueExt, kinds};
use futures::future::try_join_all;
use futures::try_join;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::held::Held;
use crate::record::FORMAT;
use crate::shelf::{PART_LABEL, payload};
use crate::{Entry, Error, Head, Lease, Lock, Part, ReleaseId, Revision, Shelf};

/// The place in a cluster where one release is recorded.
#[derive(Clone)]
pub struct Store {
    pub(crate) shelf: Shelf,
    pub(crate) release: ReleaseId,
}

/// A head as it was read.
#[derive(Debug, Clone)]
pub struct Stored {
    pub head: Head,
    pub resource_version: String,
    pub(crate) held: Held,
}

impl Stored {
    /// The chunks that are sure to have Secrets of their own.
    pub(crate) fn shelved(&self) -> impl Iterator<Item = Digest> {
        self.head.chunks().filter(|digest| !self.held.has(digest))
    }
}

/// What there is of a record, whether its head lists it or not.
pub struct Traces {
    secrets: Vec<String>,
    has_lease: bool,
}

impl Traces {
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && !self.has_lease
    }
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
        // Neither part can hold a dot, so no two releases share a name.
        let name = format!("berth.{}.{}", release.namespace(), release.name());
        Self { shelf: Shelf::new(cluster, namespace, name, release.name().to_owned(), labels), release }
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
        Self { shelf: self.shelf.through(cluster), release: self.release.clone() }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.shelf.cluster
    }

    pub fn release(&self) -> &ReleaseId {
        &self.release
    }

    pub fn namespace(&self) -> &str {
        &self.shelf.namespace
    }

    /// Of the head and of the Lease.
    pub fn name(&self) -> &str {
        &self.shelf.name
    }

    pub fn lease(&self) -> Lease {
        Lease::new(self.cluster(), format!("release {}", self.release), self.shelf.metadata(self.name(), "lock"))
    }

    pub async fn head(&self) -> Result<Option<Stored>, Error> {
        self.cluster().get::<Value>(self.shelf.at(self.name())).await?.as_ref().map(decode_head).transpose()
    }

    pub async fn index(&self, stored: &Stored) -> Result<Vec<Entry>, Error> {
        self.lines(stored, &stored.head.index).await
    }

    /// Each part of one of the head's revisions, with its objects. References are as written, without their values.
    pub async fn contents(&self, stored: &Stored, revision: &Revision) -> Result<Vec<(Part, Vec<Value>)>, Error> {
        let parts = revision.parts.iter();
        try_join_all(parts.map(async |own| Ok((own.part.clone(), self.lines(stored, &own.bodies).await?)))).await
    }

    async fn lines<T: DeserializeOwned>(&self, stored: &Stored, digests: &[Digest]) -> Result<Vec<T>, Error> {
        let bytes = match self.shelf.read_with(&stored.held, digests).await {
            // A writer collects the chunks of the head that it has replaced.
            Err(Error::Damaged { .. }) if !self.is_current(stored).await? => {
                return Err(Error::Changed(self.release.clone()));
            }
            result => result?,
        };
        let lines = serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>();
        lines.map_err(|error| self.damaged(format!("lists chunks whose line {} cannot be read", error.line())))
    }

    /// Another namespace that has this release's head, as far as the user may look.
    pub async fn other_home(&self) -> Result<Option<String>, Error> {
        let (Shelf { cluster, secrets, .. }, selector) = (&self.shelf, Selector::field("metadata.name", self.name()));
        for namespace in ["", self.release.namespace()] {
            if let Some(heads) = cluster.list::<Partial>(secrets, namespace, &selector).await.if_allowed()? {
                return Ok(heads.into_iter().map(|head| head.metadata.namespace).find(|home| home != self.namespace()));
            }
        }
        Ok(None)
    }

    async fn is_current(&self, stored: &Stored) -> Result<bool, Error> {
        let now = self.cluster().metadata(self.shelf.at(self.name())).await?;
        Ok(now.is_some_and(|now| now.resource_version == stored.resource_version))
    }

    /// Every Secret of the record, whether the head lists it or not.
    pub async fn secrets(&self) -> Result<Vec<ObjectId>, Error> {
        Ok(self.shelf.names().await?.iter().map(|name| self.shelf.at(name).id()).collect())
    }

    pub async fn traces(&self) -> Result<Traces, Error> {
        let lease = self.lease();
        let (secrets, holder) = try_join!(self.shelf.names(), lease.holder())?;
        Ok(Traces { secrets, has_lease: holder.is_some() })
    }

    /// Whether there is more than the head accounts for, as after a run that was killed once it had recorded its end.
    pub fn has_litter(&self, traces: Traces, head: &Head) -> bool {
        traces.has_lease || !self.shelf.unused(traces.secrets, head.chunks()).is_empty()
    }

    pub async fn collect_litter(&self, lock: &Lock) -> Result<(), Error> {
        let (stored, names) = try_join!(self.head(), self.shelf.names())?;
        let in_use = stored.iter().flat_map(|stored| stored.head.chunks());
        self.shelf.through(lock.cluster().clone()).collect(names, in_use).await
    }

    /// A dry run of writing a chunk, for the cluster's policies to speak.
    pub async fn try_writing(&self) -> Result<(), berth_cluster::Error> {
        let name = self.shelf.chunk_name(Digest::of(""));
        let (cluster, secret) =
            (self.cluster().with_webhook_patience(Duration::ZERO), self.shelf.secret(&name, "chunk", ""));
        cluster.create::<Partial>(self.shelf.at(&name), &secret, Write::DryRun).await.map(drop)
    }

    /// For a fault in the head.
    pub fn damaged(&self, problem: String) -> Error {
        self.shelf.damaged(self.name(), problem)
    }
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
    Ok(Stored { head, resource_version: metadata["resourceVersion"].text().to_owned(), held: Held::of(secret) })
}

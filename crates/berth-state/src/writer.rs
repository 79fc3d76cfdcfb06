use std::collections::HashSet;
use std::io;

use berth_cluster::{Partial, Write};
use berth_manifest::{Digest, Object, ObjectId};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::chunk::{self, BODIES_PER_CHUNK, Chunk, ENTRIES_PER_CHUNK};
use crate::record::FORMAT;
use crate::{Counts, Entry, Error, Head, Lock, Operation, Outcome, Revision, Store, Stored};

/// Besides these, the last successful revision always stays.
const MAX_EARLIER_REVISIONS: usize = 9;

/// A revision whose intent has been recorded.
pub struct Writer {
    store: Store,
    stored: Stored,
}

impl Writer {
    /// Records a pending revision, or fails with [`Error::Changed`] if the head is no longer `previous`.
    ///
    /// `index` must list every object that the run may create, so that the next run can find them if this one dies.
    pub async fn begin(
        lock: &Lock,
        previous: Option<&Stored>,
        (operation, counts): (Operation, Counts),
        objects: Vec<&Object>,
        index: &[Entry],
    ) -> Result<Self, Error> {
        let store = lock.store().clone();
        let bodies = objects.into_iter().map(|object| (object.id(), object.body())).collect();
        let (bodies, index) = (chunk::pack(bodies, BODIES_PER_CHUNK)?, pack_index(index)?);
        let latest = Revision {
            number: previous.map_or(0, |previous| previous.head.latest.number) + 1,
            operation,
            outcome: Outcome::Pending,
            by: crate::whoami(),
            started: Timestamp::now(),
            counts,
            bodies: digests(&bodies),
        };
        let earlier = previous.map(|previous| history(&previous.head)).unwrap_or_default();
        let head = Head { format: FORMAT, release: store.release.clone(), latest, earlier, index: digests(&index) };
        let stored = save(&store, previous, head, bodies.iter().chain(&index)).await?;
        Ok(Self { store, stored })
    }

    pub fn revision(&self) -> u64 {
        self.stored.head.latest.number
    }

    /// Records how the run ended, then deletes those of `secrets` that nothing refers to any more.
    ///
    /// A deleted release forgets its history, which holds its Secrets' values. If it has kept nothing, nothing remains.
    pub async fn finish(self, outcome: Outcome, index: &[Entry], secrets: &[ObjectId]) -> Result<(), Error> {
        let (store, chunks) = (&self.store, pack_index(index)?);
        let mut head = self.stored.head.clone();
        (head.latest.outcome, head.index) = (outcome, digests(&chunks));
        if outcome == Outcome::Deleted {
            head.earlier.clear();
        }
        let stored = save(store, Some(&self.stored), head, &chunks).await?;

        let in_use: HashSet<_> =
            stored.head.chunks().map(|digest| store.chunk_name(digest)).chain([store.name()]).collect();
        let unused = secrets.iter().filter(|secret| !in_use.contains(&secret.name));
        try_join_all(unused.map(|secret| store.cluster.delete(store.secrets.of(secret), json!({})))).await?;
        if outcome == Outcome::Deleted && index.is_empty() {
            let unchanged = json!({"preconditions": {"resourceVersion": stored.resource_version}});
            store.cluster.delete(store.secrets.at(&store.namespace, &store.name()), unchanged).await?;
        }
        Ok(())
    }
}

fn pack_index(index: &[Entry]) -> io::Result<Vec<Chunk>> {
    chunk::pack(index.iter().map(|entry| (&entry.id, entry)).collect(), ENTRIES_PER_CHUNK)
}

fn digests(chunks: &[Chunk]) -> Vec<Digest> {
    chunks.iter().map(|chunk| chunk.digest).collect()
}

/// The revisions that stay once another follows `head`.
fn history(head: &Head) -> Vec<Revision> {
    let mut latest = head.latest.clone();
    if latest.outcome == Outcome::Pending {
        latest.outcome = Outcome::Interrupted;
    }
    let all: Vec<_> = head.earlier.iter().cloned().chain([latest]).collect();
    let first_recent = all.len().saturating_sub(MAX_EARLIER_REVISIONS);
    let last_success = all.iter().rposition(|revision| revision.outcome.is_success());
    let stays = |position| position >= first_recent || Some(position) == last_success;
    all.into_iter().enumerate().filter(|(position, _)| stays(*position)).map(|(_, revision)| revision).collect()
}

async fn save(
    store: &Store,
    previous: Option<&Stored>,
    head: Head,
    chunks: impl IntoIterator<Item = &Chunk>,
) -> Result<Stored, Error> {
    let mut present: HashSet<_> = previous.iter().flat_map(|previous| previous.head.chunks()).collect();
    let absent = chunks.into_iter().filter(|chunk| present.insert(chunk.digest));
    try_join_all(absent.map(|chunk| save_chunk(store, chunk))).await?;

    let name = store.name();
    let address = store.secrets.at(&store.namespace, &name);
    let mut secret = store.secret(&name, "head", &serde_json::to_vec(&head).map_err(io::Error::from)?);
    let reply = match previous {
        None => store.cluster.create::<Partial>(address, &secret, Write::Real).await,
        Some(previous) => {
            secret["metadata"]["resourceVersion"] = previous.resource_version.as_str().into();
            store.cluster.replace::<Partial>(address, &secret).await
        }
    };
    match reply {
        Ok(reply) => Ok(Stored { head, resource_version: reply.metadata.resource_version }),
        // The conflict may be with this very write, if its reply was lost and it was sent again.
        Err(error) if error.is_conflict() || error.is_not_found() => store
            .head()
            .await?
            .filter(|stored| stored.head == head)
            .ok_or_else(|| Error::Changed(store.release.clone())),
        Err(error) => Err(error.into()),
    }
}

async fn save_chunk(store: &Store, chunk: &Chunk) -> Result<(), Error> {
    let name = store.chunk_name(chunk.digest);
    let mut secret = store.secret(&name, "chunk", &chunk.compress()?);
    secret["immutable"] = true.into();
    match store.cluster.create::<Partial>(store.secrets.at(&store.namespace, &name), &secret, Write::Real).await {
        Err(error) if !error.is_conflict() => Err(error.into()),
        _ => Ok(()),
    }
}

use std::collections::HashSet;
use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::{Partial, Write};
use berth_manifest::{Digest, Object};
use futures::join;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::chunk::{self, BODIES_PER_CHUNK, Chunk, ENTRIES_PER_CHUNK, digests};
use crate::held::Held;
use crate::record::{FORMAT, StoredPart};
use crate::{Chart, Counts, Entry, Error, Head, Lock, Operation, Outcome, Part, Revision, Store, Stored};

/// These keep the head small, since every run reads it.
const MAX_CHANGES: usize = 10;
const MAX_PROBLEM_CHARS: usize = 300;

/// Besides these, the last successful revision always stays.
const MAX_EARLIER_REVISIONS: usize = 9;

/// A longer index is not tried in the head.
pub const MAX_HELD_ENTRIES: usize = 2500;

/// As they are sent. Sending more a second time would take longer than the round trip that it saves.
const MAX_HELD_BODY_BYTES: usize = 256 << 10;

/// What a run sets out to do.
pub struct Intent<'a> {
    pub operation: Operation,
    pub restores: Option<u64>,
    pub counts: Counts,
    pub changes: Box<dyn Iterator<Item = String> + 'a>,
    pub modules: Option<Vec<String>>,
    pub parts: Vec<(Part, Vec<&'a Object>)>,
}

/// What a release has.
pub struct Inventory {
    pub index: Vec<Entry>,
    pub charts: Vec<Chart>,
    pub params: Value,
}

/// A revision whose intent has been recorded.
pub struct Writer {
    store: Store,
    stored: Stored,
    /// The names of Secrets that the head may have no more use for.
    spare: Vec<String>,
    /// Those of revisions that have left the history. Unlike a piece of the index, they cannot be needed again in this run.
    retired: Vec<String>,
}

impl Writer {
    /// Records a pending revision, or fails with [`Error::Changed`] if the head is no longer `previous`.
    ///
    /// The index must list every object that the run may create, so that the next run can find them if this one dies.
    pub async fn begin(
        store: &Store,
        lock: &Lock,
        previous: Option<&Stored>,
        intent: Intent<'_>,
        inventory: Inventory,
    ) -> Result<Self, Error> {
        let (store, index) = (store.through(lock.cluster().clone()), pack_index(&inventory.index)?);
        let is_carried =
            |own: &&StoredPart| intent.modules.as_ref().is_some_and(|run| !run.contains(&own.part.id.module));
        let before = previous.iter().flat_map(|previous| &previous.head.latest.parts);
        let (mut parts, mut bodies): (Vec<_>, _) = (before.filter(is_carried).cloned().collect(), Vec::new());
        for (part, objects) in intent.parts {
            let lines = objects.into_iter().map(|object| (object.id(), object.body())).collect();
            let chunks = chunk::pack(lines, BODIES_PER_CHUNK)?;
            parts.push(StoredPart { part, bodies: digests(&chunks) });
            bodies.extend(chunks);
        }
        parts.sort_by(|one, other| one.part.id.module.cmp(&other.part.id.module));
        let latest = Revision {
            number: previous.map_or(0, |previous| previous.head.latest.number) + 1,
            operation: intent.operation,
            restores: intent.restores,
            outcome: Outcome::Pending,
            problem: None,
            by: crate::whoami(),
            started: Timestamp::now(),
            counts: intent.counts,
            modules: intent.modules,
            changes: intent.changes.take(MAX_CHANGES).collect(),
            parts,
        };
        let (release, earlier) =
            (store.release.clone(), previous.map(|previous| history(&previous.head)).unwrap_or_default());
        let head = Head {
            format: FORMAT,
            release,
            latest,
            earlier,
            charts: inventory.charts,
            params: inventory.params,
            index: digests(&index.chunks),
        };
        let stored = save(&store, previous, head, &bodies, &index).await?;
        let mut writer = Self { store, stored, spare: Vec::new(), retired: Vec::new() };
        if let Some(previous) = previous {
            let (shelf, in_use) = (&writer.store.shelf, writer.stored.head.chunks().collect::<HashSet<_>>());
            for digest in previous.shelved() {
                let is_retired = !in_use.contains(&digest) && !previous.head.index.contains(&digest);
                if is_retired { &mut writer.retired } else { &mut writer.spare }.push(shelf.chunk_name(digest));
            }
        }
        Ok(writer)
    }

    pub fn revision(&self) -> u64 {
        self.stored.head.latest.number
    }

    /// Goes into the record with the outcome.
    pub fn blame(&mut self, problem: &str) {
        self.stored.head.latest.problem = Some(problem.chars().take(MAX_PROBLEM_CHARS).collect());
    }

    /// Goes into the record with the outcome too.
    pub fn recount(&mut self, counts: Counts) {
        self.stored.head.latest.counts = counts;
    }

    /// What need not hold up the run's work: moves bodies out of the head, and deletes the chunks of old revisions.
    ///
    /// Bodies that cannot be moved stay in the head, chunks that cannot be deleted are left to [`Self::tidy`], and those
    /// that cannot be listed to the next run.
    pub async fn shelve(&mut self) {
        let Stored { head, held, .. } = &self.stored;
        // A delete must not make Secrets that it may then miss.
        let stays = |digest: &Digest| head.index.contains(digest) || head.latest.operation == Operation::Delete;
        let (staying, moving) = held.0.clone().into_iter().partition(|(digest, _)| stays(digest));
        let (shelf, moving) = (&self.store.shelf, Held(moving));
        let (moved, collected, names) =
            join!(shelf.save(&moving), shelf.collect(self.retired.clone(), []), shelf.names());
        if moved.is_ok() {
            self.stored.held = Held(staying);
        }
        self.spare.extend(names.unwrap_or_default());
        if collected.is_ok() {
            let gone: HashSet<_> = self.retired.drain(..).collect();
            self.spare.retain(|name| !gone.contains(name));
        }
    }

    /// Deletes the chunks that nothing refers to any more.
    pub async fn tidy(self) -> Result<(), Error> {
        self.store.shelf.collect([self.spare, self.retired].concat(), self.stored.head.chunks()).await
    }

    /// Records how far the run has come. A deleted release forgets its history, which holds its Secrets' values,
    /// and if it has kept nothing, its head goes.
    pub async fn update(&mut self, outcome: Outcome, inventory: Inventory) -> Result<(), Error> {
        let index = pack_index(&inventory.index)?;
        let mut head = Head {
            charts: inventory.charts,
            params: inventory.params,
            index: digests(&index.chunks),
            ..self.stored.head.clone()
        };
        head.latest.outcome = outcome;
        if outcome == Outcome::Deleted {
            head.earlier.clear();
        }
        let stored = if outcome == Outcome::Deleted && head.index.is_empty() && head.params.is_null() {
            let unchanged = json!({"preconditions": {"resourceVersion": self.stored.resource_version}});
            self.store.cluster().delete(self.store.shelf.at(self.store.name()), unchanged).await?;
            Stored { head, resource_version: String::new(), held: Held::default() }
        } else {
            save(&self.store, Some(&self.stored), head, &[], &index).await?
        };
        let previous = std::mem::replace(&mut self.stored, stored);
        self.spare.extend(previous.shelved().map(|digest| self.store.shelf.chunk_name(digest)));
        Ok(())
    }
}

struct PackedIndex {
    chunks: Vec<Chunk>,
    is_short: bool,
}

fn pack_index(index: &[Entry]) -> io::Result<PackedIndex> {
    let chunks = chunk::pack(index.iter().map(|entry| (&entry.id, entry)).collect(), ENTRIES_PER_CHUNK)?;
    Ok(PackedIndex { chunks, is_short: index.len() <= MAX_HELD_ENTRIES })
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

/// The head holds a short index, and the bodies that are not shelved yet, if they fit. The rest is written before it.
async fn save(
    store: &Store,
    previous: Option<&Stored>,
    head: Head,
    bodies: &[Chunk],
    index: &PackedIndex,
) -> Result<Stored, Error> {
    let shelved: HashSet<_> = previous.iter().flat_map(|previous| previous.shelved()).collect();
    let is_loose = |chunk: &&Chunk| !shelved.contains(&chunk.digest);
    let mut bodies = Held::encoding(bodies.iter().filter(is_loose))?;
    let in_use: HashSet<_> = head.chunks().filter(|digest| !head.index.contains(digest)).collect();
    let carried = previous.iter().flat_map(|previous| &previous.held.0).filter(|(digest, _)| in_use.contains(digest));
    bodies.0.extend(carried.map(|(digest, encoded)| (*digest, encoded.clone())));

    let (text, mut held) = (serde_json::to_vec(&head).map_err(io::Error::from)?, Held::default());
    let mut loose = Held::encoding(index.chunks.iter().filter(|chunk| index.is_short || is_loose(chunk)))?;
    if index.is_short {
        held.take(&mut loose, text.len());
    }
    if bodies.bytes() <= MAX_HELD_BODY_BYTES {
        held.take(&mut bodies, text.len());
    }
    loose.0.append(&mut bodies.0);
    loose.0.retain(|digest, _| !shelved.contains(digest));
    store.shelf.save(&loose).await?;

    let address = store.shelf.at(store.name());
    let mut secret = store.shelf.secret(store.name(), "head", &BASE64_STANDARD.encode(text));
    held.0.iter().for_each(|(digest, encoded)| secret["data"][digest.to_string()] = encoded.as_str().into());
    let reply = match previous {
        None => store.cluster().create::<Partial>(address, &secret, Write::Real).await,
        Some(previous) => {
            secret["metadata"]["resourceVersion"] = previous.resource_version.as_str().into();
            store.cluster().replace::<Partial>(address, &secret).await
        }
    };
    match reply {
        Ok(reply) => Ok(Stored { head, resource_version: reply.metadata.resource_version, held }),
        // The conflict may be with this very write, if its reply was lost and it was sent again.
        Err(error) if error.is_conflict() || error.is_not_found() => store
            .head()
            .await?
            .filter(|stored| stored.head == head)
            .ok_or_else(|| Error::Changed(store.release.clone())),
        Err(error) => Err(error.into()),
    }
}

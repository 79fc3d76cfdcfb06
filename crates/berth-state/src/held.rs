//! Chunks that a head carries in its own Secret, so that they take no round trip of their own.

use std::collections::BTreeMap;
use std::{fmt, io};

use berth_manifest::{Digest, ValueExt};
use serde_json::Value;

use crate::chunk::Chunk;

const MAX_SECRET_BYTES: usize = 1 << 20;

/// Each as a value of a Secret.
#[derive(Clone, Default)]
pub(crate) struct Held(pub(crate) BTreeMap<Digest, String>);

/// Shows no chunk, which may hold a Secret's body.
impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.keys().fmt(f)
    }
}

impl Held {
    pub(crate) fn of(secret: &Value) -> Self {
        let chunks = secret["data"].entries().filter_map(|(key, value)| {
            Some((serde_json::from_value(key.as_str().into()).ok()?, value.text().to_owned()))
        });
        Self(chunks.collect())
    }

    pub(crate) fn encoding<'a>(chunks: impl IntoIterator<Item = &'a Chunk>) -> io::Result<Self> {
        chunks.into_iter().map(|chunk| Ok((chunk.digest, chunk.encode()?))).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn has(&self, digest: &Digest) -> bool {
        self.0.contains_key(digest)
    }

    /// Takes all of `group` if it fits beside a head of this size, and otherwise none.
    pub(crate) fn take(&mut self, group: &mut Self, head_bytes: usize) {
        if head_bytes + self.bytes() + group.bytes() <= MAX_SECRET_BYTES {
            self.0.append(&mut group.0);
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.values().map(String::len).sum()
    }
}

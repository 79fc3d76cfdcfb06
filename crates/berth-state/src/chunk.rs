//! Cuts a list of JSON values into pieces that each fit in a Secret.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Digest, ObjectId};
use rayon::prelude::*;
use serde::Serialize;

/// Before compression. The rest of a Secret's 1 MiB covers data that compression makes larger.
const MAX_BYTES: usize = 1000 << 10;

/// Objects in a chunk, on average. Bodies are rarely read, and the index on every run.
pub(crate) const BODIES_PER_CHUNK: u32 = 256;
pub(crate) const ENTRIES_PER_CHUNK: u32 = 1024;

pub(crate) struct Chunk {
    pub(crate) digest: Digest,
    bytes: Vec<u8>,
}

impl Chunk {
    fn new(bytes: Vec<u8>) -> Self {
        Self { digest: Digest::of(&bytes), bytes }
    }

    /// As a value of a Secret.
    pub(crate) fn encode(&self) -> io::Result<String> {
        Ok(BASE64_STANDARD.encode(zstd::bulk::compress(&self.bytes, 1)?))
    }
}

pub(crate) fn cut(bytes: &[u8]) -> impl Iterator<Item = Chunk> {
    bytes.chunks(MAX_BYTES).map(|piece| Chunk::new(piece.to_vec()))
}

pub(crate) fn digests(chunks: &[Chunk]) -> Vec<Digest> {
    chunks.iter().map(|chunk| chunk.digest).collect()
}

/// The content of the chunk named `digest`, unless `encoded` is something else.
pub(crate) fn decode(digest: Digest, encoded: &str) -> Option<Vec<u8>> {
    zstd::bulk::decompress(&BASE64_STANDARD.decode(encoded).ok()?, MAX_BYTES)
        .ok()
        .filter(|bytes| Digest::of(bytes) == digest)
}

/// Writes one JSON line for each value, sorted by identity.
///
/// Chunks end after objects picked by their names, so changing, adding or removing one object leaves the other chunks
/// as they were.
pub(crate) fn pack<T: Serialize + Send + Sync>(
    mut values: Vec<(&ObjectId, T)>,
    per_chunk: u32,
) -> io::Result<Vec<Chunk>> {
    values.par_sort_unstable_by_key(|(id, _)| *id);
    let write = |run: &[(&ObjectId, T)]| {
        let mut lines = Vec::new();
        for (_, value) in run {
            serde_json::to_writer(&mut lines, value)?;
            lines.push(b'\n');
        }
        Ok(cut(&lines).collect())
    };
    let runs: Vec<_> = values.split_inclusive(|(id, _)| Digest::of(id.to_string()).is_one_in(per_chunk)).collect();
    let chunks: Vec<Vec<Chunk>> = runs.into_par_iter().map(write).collect::<io::Result<_>>()?;
    Ok(chunks.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(values: &[(ObjectId, String)]) -> Vec<Chunk> {
        pack(values.iter().map(|(id, value)| (id, value)).collect(), BODIES_PER_CHUNK).unwrap()
    }

    fn id(number: usize) -> ObjectId {
        ObjectId::new(("", "ConfigMap"), "default", &number.to_string())
    }

    #[test]
    fn one_change_alters_one_chunk() {
        let mut values: Vec<_> = (0..3000).map(|number| (id(number), format!("value {number}"))).collect();
        let before = packed(&values);
        values[1234].1.push('!');
        values.reverse();
        let after = packed(&values);
        assert!(after.len() > 4);
        assert_eq!(after.iter().filter(|new| before.iter().all(|old| old.digest != new.digest)).count(), 1);
    }

    #[test]
    fn a_large_value_spans_chunks_that_each_fit_a_secret() {
        let mut random = fastrand::Rng::with_seed(1);
        let text: String = std::iter::repeat_with(|| random.char(..)).take(700_000).collect();
        let mut joined = Vec::new();
        for chunk in packed(&[(id(0), text.clone())]) {
            let encoded = chunk.encode().unwrap();
            assert!(BASE64_STANDARD.decode(&encoded).unwrap().len() < 1 << 20);
            joined.extend(decode(chunk.digest, &encoded).unwrap());
        }
        assert_eq!(serde_json::from_slice::<String>(&joined).unwrap(), text);
    }

    #[test]
    fn other_or_oversized_content_is_refused() {
        let chunk = Chunk::new(b"{}\n".to_vec());
        assert_eq!(decode(Digest::of("other"), &chunk.encode().unwrap()), None);
        let bomb = Chunk::new(vec![0; MAX_BYTES + 1]);
        assert_eq!(decode(bomb.digest, &bomb.encode().unwrap()), None);
    }
}

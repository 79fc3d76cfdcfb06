//! Remembers a program's last output for given inputs.
//!
//! The output can hold Secrets, so it is encrypted with the hash of the inputs. Only someone who has them all can read
//! it, and a failure to decrypt is how a change shows.

use std::io::Write;
use std::path::PathBuf;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use berth_manifest::Digest;

/// One slot for each subject, so that the cache does not grow with each edit.
fn slot(subject: &str) -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("berth/renders").join(Digest::of(subject).to_string()))
}

pub(super) fn get(subject: &str, inputs: &[u8; 32]) -> Option<String> {
    let mut stored = std::fs::read(slot(subject)?).ok()?;
    let (nonce, sealed) = stored.split_at_mut_checked(NONCE_LEN)?;
    let (key, nonce) =
        (RandomizedNonceKey::new(&AES_256_GCM, inputs).ok()?, Nonce::try_assume_unique_for_key(nonce).ok()?);
    String::from_utf8(key.open_in_place(nonce, Aad::empty(), sealed).ok()?.to_vec()).ok()
}

/// `None` if the cache cannot be written, which only costs time.
pub(super) fn put(subject: &str, inputs: &[u8; 32], output: &str) -> Option<()> {
    let (slot, mut sealed) = (slot(subject)?, output.as_bytes().to_vec());
    let nonce =
        RandomizedNonceKey::new(&AES_256_GCM, inputs).ok()?.seal_in_place_append_tag(Aad::empty(), &mut sealed).ok()?;
    std::fs::create_dir_all(slot.parent()?).ok()?;
    let mut file = tempfile::NamedTempFile::new_in(slot.parent()?).ok()?;
    file.write_all(&[nonce.as_ref().as_slice(), &sealed].concat()).ok()?;
    file.persist(slot).ok().map(drop)
}

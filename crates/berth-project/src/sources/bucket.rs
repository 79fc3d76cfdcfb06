//! Manifests from Google Cloud Storage and S3.

use std::sync::Arc;

use berth_manifest::{Diagnostic, MAX_SOURCE_BYTES, Source};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};

use super::files::{GLOB_CHARACTERS, is_manifest};

const PARALLEL_DOWNLOADS: usize = 16;

/// The URL names one object, a folder or a glob.
pub(super) async fn download(url: &str) -> Result<Vec<Arc<Source>>, Diagnostic> {
    fetch(url, false).await
}

/// The object of that name, whatever its extension.
pub(crate) async fn download_one(url: &str) -> Result<Arc<Source>, Diagnostic> {
    fetch(url, true).await?.pop().ok_or_else(|| Diagnostic::new(format!("cannot read {url}")))
}

async fn fetch(url: &str, is_one: bool) -> Result<Vec<Arc<Source>>, Diagnostic> {
    let failure = |reason: String| Diagnostic::new(format!("cannot read {url}: {reason}"));
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    let store = connect(scheme, bucket).map_err(|error| failure(error.to_string()))?;
    let keys = find(store.as_ref(), key, is_one).await.map_err(failure)?;
    if keys.is_empty() {
        return Err(Diagnostic::new(format!("{url} has no .yaml, .yml or .json file")));
    }
    let fetch = async |key: Path| {
        let object = store.get(&key).await.map_err(|error| failure(error.to_string()))?;
        if object.meta.size > MAX_SOURCE_BYTES {
            return Err(failure(format!("{key} is larger than the limit of {} MiB", MAX_SOURCE_BYTES >> 20)));
        }
        let bytes = object.bytes().await.map_err(|error| failure(error.to_string()))?;
        Source::read(format!("{scheme}://{bucket}/{key}"), bytes.as_ref())
    };
    stream::iter(keys).map(fetch).buffered(PARALLEL_DOWNLOADS).try_collect().await
}

fn connect(scheme: &str, bucket: &str) -> object_store::Result<Box<dyn ObjectStore>> {
    let retry = RetryConfig { max_retries: 3, ..RetryConfig::default() };
    Ok(match scheme {
        "gs" => Box::new(GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retry).build()?),
        _ => Box::new(AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?),
    })
}

async fn find(store: &dyn ObjectStore, key: &str, is_one: bool) -> Result<Vec<Path>, String> {
    let parse = |key: &str| Path::parse(key).map_err(|error| error.to_string());
    let (folder, pattern) = match key.find(GLOB_CHARACTERS) {
        Some(at) => (
            key[..at].rsplit_once('/').unwrap_or_default().0,
            Some(glob::Pattern::new(key).map_err(|error| error.to_string())?),
        ),
        None if is_one || is_manifest(key.as_ref()) => return Ok(vec![parse(key)?]),
        None => (key, None),
    };
    let listed: Vec<_> = store
        .list(Some(&parse(folder)?))
        .map_ok(|object| object.location)
        .try_collect()
        .await
        .map_err(|error| error.to_string())?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let fits = |key: &str| {
        is_manifest(key.as_ref()) && pattern.as_ref().is_none_or(|pattern| pattern.matches_with(key, options))
    };
    let mut keys: Vec<_> = listed.into_iter().filter(|key| fits(key.as_ref())).collect();
    keys.sort();
    Ok(keys)
}

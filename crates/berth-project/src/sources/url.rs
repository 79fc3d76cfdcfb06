//! Manifests from a web server.

use std::sync::Arc;
use std::time::Duration;

use berth_manifest::{Diagnostic, MAX_SOURCE_BYTES, Source};
use reqwest::Url;
use sha2::{Digest, Sha256};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A URL without its login and query, which can hold credentials.
pub(super) fn shown(url: &Url) -> String {
    format!("{}://{}{}", url.scheme(), url.authority().rsplit('@').next().unwrap_or_default(), url.path())
}

/// A fragment `#sha256=HEX` pins the content.
pub(super) async fn download(text: &str) -> Result<Arc<Source>, Diagnostic> {
    let url = Url::parse(text).map_err(|error| Diagnostic::new(format!("a source's URL is not valid: {error}")))?;
    let name = shown(&url);
    let failure = |reason: &str| Diagnostic::new(format!("cannot download {name}: {reason}"));
    let pin = url
        .fragment()
        .map(|fragment| fragment.strip_prefix("sha256=").ok_or_else(|| failure("only #sha256=HEX may follow it")));
    let pin = pin.transpose()?;
    let is_local = crate::is_loopback(url.authority());
    match url.scheme() {
        "https" => {}
        "http" if is_local || pin.is_some() => {}
        "http" => {
            return Err(failure("anyone on the way could alter it").hint("use https://, or add #sha256=HEX to the URL"));
        }
        _ => return Err(failure("the schemes are https, gs and s3, and oci for a chart")),
    }

    let network = |error: reqwest::Error| failure(&crate::root_cause(&error.without_url()));
    let client =
        reqwest::Client::builder().https_only(url.scheme() == "https").connect_timeout(TIMEOUT).read_timeout(TIMEOUT);
    let client = if is_local { client.no_proxy() } else { client };
    let mut response = client.build().map_err(network)?.get(url.clone()).send().await.map_err(network)?;
    if !response.status().is_success() {
        return Err(failure(&format!("the server answered {}", response.status())));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(network)?.filter(|_| bytes.len() as u64 <= MAX_SOURCE_BYTES)
    {
        bytes.extend(chunk);
    }
    let found = hex::encode(Sha256::digest(&bytes));
    if pin.is_some_and(|pin| !pin.eq_ignore_ascii_case(&found)) {
        return Err(failure(&format!("its SHA-256 is {found}, not the pinned one")));
    }
    Source::read(name, bytes.as_slice())
}

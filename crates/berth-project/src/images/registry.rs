//! Asks a registry about an image.

use std::time::Duration;

use berth_manifest::Diagnostic;
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};

const TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn pin(reference: &str) -> Result<String, Diagnostic> {
    if reference.contains('@') {
        return Ok(reference.to_owned());
    }
    let failure = |reason: String| Diagnostic::new(format!("cannot find the digest of {reference}: {reason}"));
    let (client, parsed, login) = connect(reference).map_err(failure)?;
    let digest = client.fetch_manifest_digest(&parsed, &login).await;
    Ok(format!("{reference}@{}", digest.map_err(|error| failure(crate::root_cause(&error)))?))
}

/// Its entrypoint, command, variables and working folder, or why they cannot be had.
pub async fn image_config(reference: &str) -> Result<serde_json::Value, String> {
    let (client, parsed, login) = connect(reference)?;
    let (.., text) =
        client.pull_manifest_and_config(&parsed, &login).await.map_err(|error| crate::root_cause(&error))?;
    Ok(serde_json::from_str::<serde_json::Value>(&text).map_err(|error| error.to_string())?["config"].clone())
}

fn connect(reference: &str) -> Result<(Client, Reference, RegistryAuth), String> {
    let parsed: Reference = reference.parse().map_err(|error| format!("{error}"))?;
    let protocol = if crate::is_loopback(parsed.registry()) { ClientProtocol::Http } else { ClientProtocol::Https };
    let config = ClientConfig {
        protocol,
        connect_timeout: Some(TIMEOUT),
        read_timeout: Some(TIMEOUT),
        ..ClientConfig::default()
    };
    let login = docker_login(parsed.registry())?;
    Ok((Client::new(config), parsed, login))
}

/// From Docker's `config.json`, or the credential helper that it names.
fn docker_login(registry: &str) -> Result<RegistryAuth, String> {
    // Docker files its own registry under this old address.
    let server = if registry == "docker.io" { "https://index.docker.io/v1/" } else { registry };
    match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        Ok(DockerCredential::IdentityToken(token)) => {
            Ok(RegistryAuth::Basic("00000000-0000-0000-0000-000000000000".into(), token))
        }
        Err(CredentialRetrievalError::CredentialDecodingError) => {
            Err("its entry in Docker's config.json is not valid".into())
        }
        // A helper fails when it has nothing for the registry, which may well be public.
        Err(_) => Ok(RegistryAuth::Anonymous),
    }
}

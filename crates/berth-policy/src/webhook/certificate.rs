use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::Error;

/// A certificate chain and its key, as PEM.
#[derive(PartialEq)]
pub struct Identity {
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Identity {
    pub fn open(certificate: &Path, key: &Path) -> Result<Self, Error> {
        let read = |path: &Path| {
            std::fs::read_to_string(path)
                .map_err(|error| Error::Certificate(format!("cannot read {}: {error}", path.display())))
        };
        Ok(Self { certificate: read(certificate)?, key: read(key)? })
    }

    /// Self-signed, so that it is its own CA bundle, and with no end in sight: an expired one would stop all pods.
    pub(super) fn generate(host: &str) -> Result<Self, Error> {
        let made = rcgen::generate_simple_self_signed([host.to_owned()])
            .map_err(|error| Error::Certificate(error.to_string()))?;
        Ok(Self { certificate: made.cert.pem(), key: made.signing_key.serialize_pem() })
    }

    pub(super) fn acceptor(&self) -> Result<TlsAcceptor, Error> {
        let unusable = |what: &str| Error::Certificate(what.to_owned());
        let chain = CertificateDer::pem_slice_iter(self.certificate.as_bytes()).collect::<Result<Vec<_>, _>>().ok();
        let chain =
            chain.filter(|chain| !chain.is_empty()).ok_or_else(|| unusable("its file holds no PEM certificate"))?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|_| unusable("its key's file holds no PEM key"))?;
        let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(config.map_err(|error| unusable(&error.to_string()))?).into())
    }
}

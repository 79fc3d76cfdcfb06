use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::{Cluster, Error};

impl Cluster {
    /// A kubeconfig that takes another program to this cluster as this user, whatever flags chose them.
    ///
    /// It holds the credentials themselves, so that no plugin has to run again.
    pub async fn export_kubeconfig(&self, namespace: &str) -> Result<String, Error> {
        let config = &self.shared.config;
        let mut user = json!(config.auth_info);
        if let Some(credentials) = &self.shared.credentials {
            let credential = credentials.current().await?;
            user["token"] = json!(credential.token);
            if let (Some(certificate), Some(key)) = (&credential.client_certificate_data, &credential.client_key_data) {
                user["client-certificate-data"] = BASE64_STANDARD.encode(certificate).into();
                user["client-key-data"] = BASE64_STANDARD.encode(key).into();
            }
        }
        let pem = |der: &Vec<u8>| pem::encode(&pem::Pem::new("CERTIFICATE", der.clone()));
        let authorities = config.root_cert.as_ref().filter(|_| !config.accept_invalid_certs);
        let cluster = json!({
            "server": config.cluster_url.to_string().trim_end_matches('/'),
            "certificate-authority-data": authorities.map(|all| BASE64_STANDARD.encode(all.iter().map(pem).collect::<String>())),
            "insecure-skip-tls-verify": config.accept_invalid_certs,
            "tls-server-name": config.tls_server_name,
            "proxy-url": config.proxy_url.as_ref().map(ToString::to_string),
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": self.name(),
            "contexts": [{"name": self.name(), "context": {"cluster": "berth", "user": "berth", "namespace": namespace}}],
            "clusters": [{"name": "berth", "cluster": cluster}],
            "users": [{"name": "berth", "user": user}],
        });
        Ok(kubeconfig.to_string())
    }
}

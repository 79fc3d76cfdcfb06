use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::AttachParams;
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{Address, Cluster, Error, transport};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// How a command in a container ended.
pub struct Execution {
    pub output: String,
    pub failure: Option<String>,
}

impl Cluster {
    /// Never retried, since the command may have run.
    pub async fn exec(&self, pod: Address<'_>, container: &str, command: &[String]) -> Result<Execution, Error> {
        let client =
            transport::client(&self.shared.config, self.shared.credentials.clone(), transport::Protocol::Http1)?;
        let (pods, parameters) =
            (Api::<Pod>::namespaced(client, pod.namespace), AttachParams::default().container(container));
        let mut process =
            pods.exec(pod.name, command, &parameters).await.map_err(|error| Error::from_kube(self.server(), error))?;
        let status = process.take_status();
        let (stdout, stderr) = tokio::join!(drain(process.stdout()), drain(process.stderr()));
        let status = match status {
            Some(status) => status.await,
            None => None,
        };
        let failure = match status {
            Some(status) if status.status.as_deref() == Some("Success") => None,
            status => {
                Some(status.and_then(|status| status.message).unwrap_or_else(|| "the connection was lost".into()))
            }
        };
        Ok(Execution { output: stdout + &stderr, failure })
    }
}

async fn drain(stream: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        // A broken stream shows in the command's status.
        _ = (&mut stream).take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
        _ = tokio::io::copy(&mut stream, &mut tokio::io::sink()).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

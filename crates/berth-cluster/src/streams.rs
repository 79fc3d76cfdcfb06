//! Logs, commands and ports of containers. Each takes a connection of its own, since a server limits the streams of one.

use futures::AsyncBufRead;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{AttachParams, LogParams, Portforwarder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};

use crate::{Address, Cluster, Error, transport};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// How a command in a container ended.
pub struct Execution {
    pub output: String,
    pub failure: Option<String>,
}

pub struct LogQuery<'a> {
    pub container: &'a str,
    /// Of the container's run before this one.
    pub previous: bool,
    pub follow: bool,
    /// The server cuts it to whole seconds.
    pub since: Option<Timestamp>,
}

/// A connection to a pod's port, which ends when this is dropped.
pub struct Tunnel {
    pub stream: DuplexStream,
    pub failure: futures::future::BoxFuture<'static, Option<String>>,
    forwarder: Portforwarder,
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

impl Cluster {
    fn pods(&self, namespace: &str) -> Result<Api<Pod>, Error> {
        let client =
            transport::client(&self.shared.config, self.shared.credentials.clone(), transport::Protocol::Http1)?;
        Ok(Api::namespaced(client, namespace))
    }

    /// Each line starts with its time.
    pub async fn log(&self, pod: Address<'_>, query: LogQuery<'_>) -> Result<impl AsyncBufRead + use<>, Error> {
        let LogQuery { container, previous, follow, since } = query;
        let since_time = since.and_then(|since| k8s_openapi::jiff::Timestamp::from_second(since.as_second()).ok());
        let parameters = LogParams {
            container: Some(container.into()),
            previous,
            follow,
            since_time,
            timestamps: true,
            ..LogParams::default()
        };
        self.pods(pod.namespace)?
            .log_stream(pod.name, &parameters)
            .await
            .map_err(|error| Error::from_kube(self.server(), error))
    }

    pub async fn tunnel(&self, pod: Address<'_>, port: u16) -> Result<Tunnel, Error> {
        let opened = self.pods(pod.namespace)?.portforward(pod.name, &[port]).await;
        let mut forwarder = opened.map_err(|error| Error::from_kube(self.server(), error))?;
        let ends = forwarder.take_stream(port).zip(forwarder.take_error(port));
        let (stream, failure) = ends.ok_or_else(|| Error::Unreadable("it has no stream for the port".into()))?;
        Ok(Tunnel { stream, failure: Box::pin(failure), forwarder })
    }

    /// Never retried, since the command may have run.
    pub async fn exec(
        &self,
        pod: Address<'_>,
        container: &str,
        command: &[String],
        input: &[u8],
    ) -> Result<Execution, Error> {
        let parameters = AttachParams::default().container(container).stdin(!input.is_empty());
        let started = self.pods(pod.namespace)?.exec(pod.name, command, &parameters).await;
        let mut process = started.map_err(|error| Error::from_kube(self.server(), error))?;
        let (status, stdin) = (process.take_status(), process.stdin());
        let feed = async {
            // A command that does not read it all says why in its status.
            if let Some(mut stdin) = stdin {
                _ = stdin.write_all(input).await;
                _ = stdin.shutdown().await;
            }
            std::future::pending().await
        };
        let (stdout, stderr) = (drain(process.stdout()), drain(process.stderr()));
        let (stdout, stderr) = tokio::select! {
            output = async { tokio::join!(stdout, stderr) } => output,
            never = feed => never,
        };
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
        // The kubelet's message can quote the command.
        let failure =
            failure.map(|reason| reason.rsplit_once("], ").map_or(reason.as_str(), |(_, exit)| exit).to_owned());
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

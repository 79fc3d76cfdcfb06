//! A proxy on loopback that makes the cluster seem far away.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::cluster::Cluster;

/// From now on, the tools reach the cluster through it.
pub(super) fn add(cluster: &mut Cluster, round_trip: Duration) -> Result<()> {
    let server = cluster.connect()?.server().strip_prefix("https://").context("the server has no TLS")?.to_owned();
    let listener = cluster.runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let kubeconfig =
        std::fs::read_to_string(&cluster.kubeconfig)?.replace(&server, &listener.local_addr()?.to_string());
    cluster.kubeconfig.set_file_name("delayed.kubeconfig");
    std::fs::write(&cluster.kubeconfig, kubeconfig)?;
    cluster.runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, server.clone(), round_trip));
        }
    });
    Ok(())
}

async fn relay(client: TcpStream, server: String, round_trip: Duration) -> std::io::Result<()> {
    // TCP's own handshake.
    sleep(round_trip).await;
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::join!(pass_on(from_client, to_server, round_trip / 2), pass_on(from_server, to_client, round_trip / 2));
    Ok(())
}

async fn pass_on(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (sender, mut under_way) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            // The timer rounds up to a millisecond.
            _ = sender
                .send((Instant::now() + delay.saturating_sub(Duration::from_micros(500)), buffer[..length].to_vec()));
        }
    };
    let write = async move {
        while let Some((due, bytes)) = under_way.recv().await {
            sleep_until(due).await;
            _ = to.write_all(&bytes).await;
        }
    };
    tokio::join!(read, write);
}

use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure};

/// Resolves at the first Ctrl-C or SIGTERM, so that the run can stop cleanly. A second one ends the process.
pub(super) fn interruption() -> Result<impl Future<Output = ()> + use<>, Failure> {
    let listen = |kind| signal(kind).map_err(|error| Failure::runtime(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let mut first = Some(sender);
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first.take().is_none() {
                std::process::exit(Exit::Failed as i32);
            }
        }
    });
    Ok(async { _ = receiver.await })
}

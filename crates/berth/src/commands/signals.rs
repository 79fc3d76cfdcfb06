use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Exit, Failure};

/// Resolves at the first Ctrl-C or SIGTERM, so that the run can stop cleanly. A second one ends the process.
pub(super) fn interruption() -> Result<impl Future<Output = ()> + use<>, Failure> {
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
                std::process::exit(Exit::Failed.code().into());
            }
        }
    });
    Ok(async { _ = receiver.await })
}

pub(super) fn listen(kind: SignalKind) -> Result<Signal, Failure> {
    signal(kind).map_err(|error| Failure::runtime(format!("cannot listen for signals: {error}")))
}

use std::io::IsTerminal;

use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Exit, Failure};

/// Resolves at the first Ctrl-C, SIGTERM or SIGHUP, so that the run can stop cleanly. A second one ends the process.
pub(super) fn interruption() -> Result<impl Future<Output = ()> + use<>, Failure> {
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // Under `nohup`, which takes the terminal away, it must stay ignored.
    let mut hang_up = std::io::stderr().is_terminal().then(|| listen(SignalKind::hangup())).transpose()?;
    let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
    tokio::spawn(async move {
        let mut first = Some(sender);
        loop {
            tokio::select! {
                            _ = interrupt.recv() => {}
                            _ = terminate.recv() => {}
            // A terminal that closes may say so twice.
            Some(()) = async { hang_up.as_mut()?.recv().await }, if first.is_some() => {}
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

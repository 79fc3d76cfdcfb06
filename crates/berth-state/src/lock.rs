//! One writer at a time, through a Lease that frees itself when its holder dies.
//!
//! No timestamp is ever compared with another machine's clock. A contender takes over once it has itself seen the
//! Lease unchanged for its whole duration, and a holder stops writing well before that can have happened.

use std::time::{Duration, SystemTime};

use berth_cluster::Cluster;
use futures::FutureExt;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Error, Holder, Lease};

const RENEWALS_PER_DURATION: u32 = 8;
/// How long a write waits for an overdue renewal.
const RENEWAL_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy)]
pub struct LockOptions {
    /// How long to wait for a holder that is alive.
    pub timeout: Duration,
    /// How long the lock outlives this process.
    pub duration: Duration,
}

impl Default for LockOptions {
    fn default() -> Self {
        Self { timeout: Duration::ZERO, duration: Duration::from_secs(15) }
    }
}

/// For how long after a renewal its holder goes on writing.
fn safe_part(duration: Duration) -> Duration {
    duration * 2 / 3
}

/// By two clocks: the steady one stands still while a laptop sleeps.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

#[derive(Clone)]
struct Tenure {
    /// When the last successful renewal was sent, and the version that it made.
    renewed: Moment,
    version: String,
    loss: Option<String>,
}

/// Held until it is released. Dropping it leaves the Lease to expire.
pub struct Lock {
    fenced: Cluster,
    lease: Lease,
    tenure: watch::Receiver<Tenure>,
    renewal: JoinHandle<()>,
}

impl Lock {
    /// `on_wait` is told once, in words for the user, of a holder that has to be waited for.
    pub async fn acquire(lease: Lease, options: LockOptions, on_wait: impl FnOnce(&str)) -> Result<Self, Error> {
        let deadline = Instant::now() + options.timeout;
        let (mut on_wait, mut seen) = (Some(on_wait), None);
        loop {
            if let Some(lock) = Self::take(&lease, seen, options.duration).await? {
                return Ok(lock);
            }
            let tell_once = |holder: &Holder| {
                on_wait
                    .take()
                    .into_iter()
                    .for_each(|on_wait| on_wait(&format!("waiting for the lock, held by {holder}")))
            };
            seen = lease.await_turn(deadline, tell_once).await?;
        }
    }

    /// Takes the lock from the holder with this ID, and returns once that one can no longer be writing.
    pub async fn seize(lease: Lease, id: &str, on_wait: impl FnOnce(&str)) -> Result<(Self, Holder), Error> {
        loop {
            let holder = lease.holder().await?.ok_or_else(|| Error::NotLocked(lease.subject.clone()))?;
            if holder.id != id {
                return Err(Error::OtherLock { subject: lease.subject, holder: holder.into() });
            }
            let duration = holder.lasts.unwrap_or(LockOptions::default().duration).max(Duration::from_secs(1));
            let Some(lock) = Self::take(&lease, Some(holder.version.clone()), duration).await? else { continue };
            if let Some(lasts) = holder.lasts {
                on_wait(&format!("giving its holder {} s to stop writing", safe_part(lasts).as_secs()));
                sleep(safe_part(lasts)).await;
            }
            return Ok((lock, holder));
        }
    }

    async fn take(lease: &Lease, seen: Option<String>, duration: Duration) -> Result<Option<Self>, Error> {
        let renewed = Moment::now();
        let Some(version) = lease.claim(seen, duration).await? else { return Ok(None) };
        let (sender, tenure) = watch::channel(Tenure { renewed, version, loss: None });
        let fenced = lease.cluster.fenced({
            let (tenure, subject) = (tenure.clone(), lease.subject.clone());
            move || confirm(tenure.clone(), safe_part(duration), subject.clone()).boxed()
        });
        let renewal = tokio::spawn(keep_renewing(lease.clone(), duration, sender));
        Ok(Some(Self { fenced, lease: lease.clone(), tenure, renewal }))
    }

    /// A connection whose writes fail once the lock is lost.
    pub fn cluster(&self) -> &Cluster {
        &self.fenced
    }

    pub async fn release(self) -> Result<(), Error> {
        self.renewal.abort();
        let version = self.tenure.borrow().version.clone();
        self.lease.give_up(version).await
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

async fn keep_renewing(lease: Lease, duration: Duration, tenure: watch::Sender<Tenure>) {
    let mut last = Moment::now();
    let reason = loop {
        sleep_until(last.0 + duration / RENEWALS_PER_DURATION).await;
        last = Moment::now();
        match lease.renew().await {
            Ok(Ok(version)) => drop(tenure.send_replace(Tenure { renewed: last, version, loss: None })),
            Ok(Err(reason)) => break reason,
            Err(error) if error.is_forbidden() => break error.to_string(),
            // After an outage, the Lease says whether anybody has taken over.
            Err(_) => {}
        }
    };
    tenure.send_modify(|tenure| tenure.loss = Some(reason));
}

/// Passes while no contender can have taken over. After a pause or an outage, it waits for the next renewal's verdict.
async fn confirm(
    mut tenure: watch::Receiver<Tenure>,
    safe_for: Duration,
    subject: String,
) -> Result<(), berth_cluster::Error> {
    let settled = tenure.wait_for(|tenure| tenure.loss.is_some() || tenure.renewed.elapsed() < safe_for);
    let reason = match timeout(RENEWAL_PATIENCE, settled).await {
        Ok(Ok(tenure)) => tenure.loss.clone(),
        Ok(Err(_)) => Some("it was released".to_owned()),
        Err(_) => Some("the cluster does not answer its renewals".to_owned()),
    };
    let Some(reason) = reason else { return Ok(()) };
    Err(berth_cluster::Error::Fenced(format!("this run has lost the lock of {subject}: {reason}")))
}

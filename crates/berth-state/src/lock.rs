//! One writer at a time, through a Lease that frees itself when its holder dies.
//!
//! No timestamp is ever compared with another machine's clock. A contender takes over once it has itself seen the
//! Lease unchanged for its whole duration, and a holder stops writing well before that can have happened.

use std::fmt;
use std::time::{Duration, SystemTime};

use berth_cluster::{Change, Cluster, Partial, Resource, Selector, Write};
use berth_manifest::{ValueExt, kinds};
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Error, Store};

const HOLDER_ANNOTATION: &str = "berth.dev/holder";
const RENEWALS_PER_DURATION: u32 = 8;

#[derive(Debug, Clone, Copy)]
pub struct LockOptions {
    /// How long to wait for a holder that is alive.
    pub timeout: Duration,
    /// How long the lock outlives this process.
    pub duration: Duration,
}

#[derive(Debug, Clone, Serialize)]
pub struct Holder {
    pub id: String,
    pub who: String,
    pub since: Option<Timestamp>,
}

impl Holder {
    fn of(lease: &Value) -> Self {
        Self {
            id: lease["spec"]["holderIdentity"].text().to_owned(),
            who: lease["metadata"]["annotations"][HOLDER_ANNOTATION].as_str().unwrap_or("someone").to_owned(),
            since: lease["spec"]["acquireTime"].text().parse().ok(),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.who)?;
        self.since.map_or(Ok(()), |since| write!(f, " since {since:.0}"))
    }
}

#[derive(Clone)]
enum Tenure {
    /// When the last successful renewal was sent, by two clocks: the steady one stands still while a laptop sleeps.
    Renewed(Instant, SystemTime),
    Lost(String),
}

impl Tenure {
    fn now() -> Self {
        Self::Renewed(Instant::now(), SystemTime::now())
    }
}

/// Held until it is released. Dropping it leaves the Lease to expire.
pub struct Lock {
    /// Its writes are fenced by this lock.
    store: Store,
    lease: Lease,
    renewal: JoinHandle<()>,
    uid: String,
}

impl Lock {
    /// `on_wait` hears once of a holder that has to be waited for.
    pub async fn acquire(store: &Store, options: LockOptions, on_wait: impl FnOnce(&Holder)) -> Result<Self, Error> {
        let lease = Lease::new(store, options.duration);
        let deadline = Instant::now() + options.timeout;
        let mut on_wait = Some(on_wait);
        let mut stale_version = None;
        loop {
            let tenure = Tenure::now();
            if let Some(uid) = lease.claim(stale_version.take()).await? {
                return Ok(Self::hold(store, lease, uid, tenure));
            }
            let mut on_seen = |holder: Holder, is_alive: bool| {
                if is_alive && Instant::now() >= deadline {
                    return Err(Error::Locked { release: store.release.clone(), holder });
                }
                on_wait.take().into_iter().for_each(|on_wait| on_wait(&holder));
                Ok(())
            };
            stale_version = lease.await_turn(&mut on_seen).await?;
        }
    }

    /// Who the Lease names, alive or not.
    pub async fn holder(store: &Store) -> Result<Option<Holder>, Error> {
        let leases = Resource::built_in(kinds::LEASE);
        Ok(store.cluster.get::<Value>(leases.at(&store.namespace, &store.name())).await?.as_ref().map(Holder::of))
    }

    fn hold(store: &Store, lease: Lease, uid: String, tenure: Tenure) -> Self {
        let (sender, receiver) = watch::channel(tenure);
        let safe_for = lease.duration * 2 / 3;
        let cluster = store.cluster.fenced(move || confirm(receiver.clone(), safe_for).boxed());
        let renewal = tokio::spawn(lease.clone().keep_renewing(sender));
        Self { store: store.through(cluster), lease, renewal, uid }
    }

    /// A connection whose writes fail once the lock is lost.
    pub fn cluster(&self) -> &Cluster {
        &self.store.cluster
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    pub async fn release(self) -> Result<(), Error> {
        let Lease { resource, namespace, name, .. } = &self.lease;
        let own = json!({"preconditions": {"uid": self.uid}});
        // Fenced, because a holder that took over has the same Lease, with the same UID.
        match self.cluster().urgent().delete(resource.at(namespace, name), own).await {
            Err(error) if !error.is_conflict() && !matches!(error, berth_cluster::Error::Fenced(_)) => {
                Err(error.into())
            }
            _ => Ok(()),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.renewal.abort();
    }
}

/// Passes while no contender can have taken over. After a pause or an outage, it waits for the next renewal's verdict.
async fn confirm(mut tenure: watch::Receiver<Tenure>, safe_for: Duration) -> Result<(), berth_cluster::Error> {
    let is_settled = |tenure: &Tenure| match tenure {
        Tenure::Renewed(steady, wall) => steady.elapsed().max(wall.elapsed().unwrap_or_default()) < safe_for,
        Tenure::Lost(_) => true,
    };
    let reason = match tenure.wait_for(is_settled).await.as_deref() {
        Ok(Tenure::Renewed(..)) => return Ok(()),
        Ok(Tenure::Lost(reason)) => reason.clone(),
        Err(_) => "it was released".to_owned(),
    };
    Err(berth_cluster::Error::Fenced(format!("this run has lost the release's lock: {reason}")))
}

#[derive(Clone)]
struct Lease {
    cluster: Cluster,
    resource: Resource,
    namespace: String,
    name: String,
    metadata: Value,
    id: String,
    duration: Duration,
}

impl Lease {
    fn new(store: &Store, duration: Duration) -> Self {
        let mut metadata = store.metadata(&store.name(), "lock");
        metadata["annotations"] =
            json!({HOLDER_ANNOTATION: format!("{} (process {})", crate::whoami(), std::process::id())});
        Self {
            cluster: store.cluster.urgent(),
            resource: Resource::built_in(kinds::LEASE),
            namespace: store.namespace.clone(),
            name: store.name(),
            metadata,
            id: format!("{:016x}", fastrand::u64(..)),
            duration,
        }
    }

    /// Creates the Lease, or takes over the version that was seen to be stale. Gives its UID if this process has won.
    async fn claim(&self, stale_version: Option<Value>) -> Result<Option<String>, Error> {
        let address = self.resource.at(&self.namespace, &self.name);
        let mut body = json!({
            "apiVersion": self.resource.api_version(),
            "kind": "Lease",
            "metadata": self.metadata,
            "spec": {
                "holderIdentity": self.id,
                "leaseDurationSeconds": self.duration.as_secs_f64().ceil() as i64,
                "acquireTime": micro_time(),
                "renewTime": micro_time(),
            },
        });
        let reply = match stale_version {
            None => self.cluster.create::<Partial>(address, &body, Write::Real).await,
            Some(version) => {
                body["metadata"]["resourceVersion"] = version;
                self.cluster.replace::<Partial>(address, &body).await
            }
        };
        match reply {
            Ok(reply) => Ok(Some(reply.metadata.uid)),
            // The conflict may be with this very claim, if its reply was lost and it was sent again.
            Err(error) if error.is_conflict() => {
                let own = self.cluster.get::<Value>(address).await?.filter(|lease| Holder::of(lease).id == self.id);
                Ok(own.map(|lease| lease["metadata"]["uid"].text().to_owned()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Watches the Lease until it is gone, or until it may be taken over at the version that is returned.
    async fn await_turn(
        &self,
        on_seen: &mut impl FnMut(Holder, bool) -> Result<(), Error>,
    ) -> Result<Option<Value>, Error> {
        let mut changes =
            self.cluster.watch(&self.resource, &self.namespace, &Selector::field("metadata.name", &self.name));
        let mut seen: Option<(Value, Instant)> = None;
        loop {
            let change = match &seen {
                None => changes.next().await,
                Some((version, expiry)) => match timeout_at(*expiry, changes.next()).await {
                    Ok(change) => change,
                    Err(_) => return Ok(Some(version.clone())),
                },
            };
            let lease = match change.transpose()? {
                Some(Change::Changed(lease)) => Some(lease),
                Some(Change::Snapshot(mut leases)) => leases.pop(),
                Some(Change::Deleted(_)) | None => None,
            };
            let Some(lease) = lease else { return Ok(None) };
            let (holder, version) = (Holder::of(&lease), lease["metadata"]["resourceVersion"].clone());
            if holder.id.is_empty() {
                return Ok(Some(version));
            }
            if seen.as_ref().is_none_or(|(earlier, _)| *earlier != version) {
                on_seen(holder, seen.is_some())?;
                let duration = Duration::from_secs(lease["spec"]["leaseDurationSeconds"].count().unsigned_abs());
                seen = Some((version, Instant::now() + duration));
            }
        }
    }

    async fn keep_renewing(self, tenure: watch::Sender<Tenure>) {
        let mut last = Instant::now();
        let reason = loop {
            sleep_until(last + self.duration / RENEWALS_PER_DURATION).await;
            let attempt;
            (last, attempt) = (Instant::now(), Tenure::now());
            match self.renew().await {
                Ok(()) => drop(tenure.send_replace(attempt)),
                Err(reason) => break reason,
            }
        };
        tenure.send_replace(Tenure::Lost(reason));
    }

    async fn renew(&self) -> Result<(), String> {
        let (address, now) = (self.resource.at(&self.namespace, &self.name), micro_time());
        loop {
            let lease = self.cluster.get::<Value>(address).await.map_err(|error| error.to_string())?;
            let mut lease = lease.ok_or("its Lease was deleted")?;
            let holder = Holder::of(&lease);
            if holder.id != self.id {
                return Err(format!("it is held by {holder}"));
            }
            if lease["spec"]["renewTime"] == now {
                return Ok(());
            }
            lease["spec"]["renewTime"] = now.as_str().into();
            match self.cluster.replace::<Partial>(address, &lease).await {
                Err(error) if error.is_conflict() => {}
                reply => return reply.map(drop).map_err(|error| error.to_string()),
            }
        }
    }
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}

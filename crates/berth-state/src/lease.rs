//! The Lease behind a [`Lock`](crate::Lock), which Terraform's own clients may hold too.

use std::fmt;
use std::time::Duration;

use berth_cluster::{Address, Change, Cluster, Partial, Resource, Selector, Write};
use berth_manifest::{ValueExt, kinds};
use futures::StreamExt;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::Error;

const HOLDER_ANNOTATION: &str = "berth.dev/holder";
/// The holder that the duration is meant for. Terraform changes the holder, and leaves the other fields as they are.
const RENEWER_ANNOTATION: &str = "berth.dev/renewed-by";
pub const TERRAFORM_LOCK_INFO: &str = "app.terraform.io/lock-info";

#[derive(Debug, Clone, Serialize)]
pub struct Holder {
    pub id: String,
    pub who: String,
    pub since: Option<Timestamp>,
    /// Absent if the lock never expires.
    #[serde(skip)]
    pub lasts: Option<Duration>,
    #[serde(skip)]
    pub terraform_info: Value,
    #[serde(skip)]
    pub(crate) version: String,
}

impl Holder {
    fn of(lease: &Value) -> Self {
        let (spec, annotations) = (&lease["spec"], &lease["metadata"]["annotations"]);
        let info: Value = serde_json::from_str(annotations[TERRAFORM_LOCK_INFO].text()).unwrap_or_default();
        let is_renewed = annotations[RENEWER_ANNOTATION] == spec["holderIdentity"];
        let (who, since) = match is_renewed {
            true => (&annotations[HOLDER_ANNOTATION], &spec["acquireTime"]),
            false => (&info["Who"], &info["Created"]),
        };
        Self {
            id: spec["holderIdentity"].text().to_owned(),
            who: who.as_str().unwrap_or("someone").to_owned(),
            since: since.text().parse().ok(),
            lasts: is_renewed.then(|| Duration::from_secs(spec["leaseDurationSeconds"].count().unsigned_abs())),
            version: lease["metadata"]["resourceVersion"].text().to_owned(),
            terraform_info: info,
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.who)?;
        self.since.map_or(Ok(()), |since| write!(f, " since {since:.0}"))
    }
}

/// A Lease, and the identity under which this process would hold it.
#[derive(Clone)]
pub struct Lease {
    pub(crate) cluster: Cluster,
    /// What it guards, for messages.
    pub(crate) subject: String,
    resource: Resource,
    metadata: Value,
    id: String,
}

impl Lease {
    pub fn new(cluster: &Cluster, subject: String, metadata: Value) -> Self {
        let (resource, id) = (Resource::built_in(kinds::LEASE), format!("{:016x}", fastrand::u64(..)));
        Self { cluster: cluster.clone(), subject, resource, metadata, id }
    }

    #[must_use]
    pub fn with_id(self, id: &str) -> Self {
        Self { id: id.to_owned(), ..self }
    }

    fn address(&self) -> Address<'_> {
        self.resource.at(self.metadata["namespace"].text(), self.metadata["name"].text())
    }

    /// Who the Lease names, alive or not.
    pub async fn holder(&self) -> Result<Option<Holder>, Error> {
        let lease = self.cluster.urgent().get::<Value>(self.address()).await?;
        Ok(lease.as_ref().map(Holder::of).filter(|holder| !holder.id.is_empty()))
    }

    /// Creates the Lease, or takes over the version that was seen. Gives the new version if this process has won.
    pub(crate) async fn claim(&self, seen: Option<String>, duration: Duration) -> Result<Option<String>, Error> {
        let mut body = json!({
            "apiVersion": self.resource.api_version(),
            "kind": "Lease",
            "metadata": self.metadata,
            "spec": {
                "holderIdentity": self.id,
                "leaseDurationSeconds": duration.as_secs_f64().ceil() as i64,
                "acquireTime": micro_time(),
                "renewTime": micro_time(),
            },
        });
        let who = format!("{} (process {})", crate::whoami(), std::process::id());
        body.set_at(&["metadata", "annotations", HOLDER_ANNOTATION], who);
        body.set_at(&["metadata", "annotations", RENEWER_ANNOTATION], self.id.as_str());
        let reply = match seen {
            None => self.cluster.urgent().create::<Partial>(self.address(), &body, Write::Real).await,
            Some(version) => {
                body["metadata"]["resourceVersion"] = version.into();
                self.cluster.urgent().replace::<Partial>(self.address(), &body).await
            }
        };
        match reply {
            Ok(reply) => Ok(Some(reply.metadata.resource_version)),
            // The conflict may be with this very claim, if its reply was lost and it was sent again.
            Err(error) if error.is_conflict() => self.own_version().await,
            Err(error) => Err(error.into()),
        }
    }

    async fn own_version(&self) -> Result<Option<String>, Error> {
        Ok(self.holder().await?.filter(|holder| holder.id == self.id).map(|holder| holder.version))
    }

    /// Watches the Lease until it is gone, or until it may be taken over at the version that is returned.
    ///
    /// A holder that renews it, or that it never expires for, is waited for until `deadline`.
    pub(crate) async fn await_turn(
        &self,
        deadline: Instant,
        mut on_wait: impl FnMut(&Holder),
    ) -> Result<Option<String>, Error> {
        let Address { namespace, name, .. } = self.address();
        let mut changes =
            self.cluster.urgent().watch(&self.resource, namespace, &Selector::field("metadata.name", name));
        let locked = |holder| Error::Locked { subject: self.subject.clone(), holder: Box::new(holder) };
        let mut seen: Option<(Holder, Instant)> = None;
        loop {
            let change = match &seen {
                None => changes.next().await,
                Some((holder, until)) => match timeout_at(*until, changes.next()).await {
                    Ok(change) => change,
                    Err(_) if holder.lasts.is_some() => return Ok(Some(holder.version.clone())),
                    Err(_) => return Err(locked(holder.clone())),
                },
            };
            let lease = match change.transpose()? {
                Some(Change::Changed(lease)) => Some(lease),
                Some(Change::Snapshot(mut leases)) => leases.pop(),
                Some(Change::Deleted(_)) | None => None,
            };
            let Some(holder) = lease.as_ref().map(Holder::of) else { return Ok(None) };
            if holder.id.is_empty() {
                return Ok(Some(holder.version));
            }
            if seen.as_ref().is_none_or(|(earlier, _)| earlier.version != holder.version) {
                if (seen.is_some() || holder.lasts.is_none()) && Instant::now() >= deadline {
                    return Err(locked(holder));
                }
                on_wait(&holder);
                let until = holder.lasts.map_or(deadline, |lasts| Instant::now() + lasts);
                seen = Some((holder, until));
            }
        }
    }

    /// Gives the new version, or why the lock is lost.
    pub(crate) async fn renew(&self) -> Result<Result<String, String>, berth_cluster::Error> {
        let (cluster, now) = (self.cluster.urgent(), micro_time());
        loop {
            let Some(mut lease) = cluster.get::<Value>(self.address()).await? else {
                return Ok(Err("its Lease was deleted".into()));
            };
            let holder = Holder::of(&lease);
            if holder.id != self.id {
                return Ok(Err(if holder.id.is_empty() {
                    "it was unlocked".into()
                } else {
                    format!("it is held by {holder}")
                }));
            }
            if lease["spec"]["renewTime"] == now {
                return Ok(Ok(holder.version));
            }
            lease["spec"]["renewTime"] = now.as_str().into();
            match cluster.replace::<Partial>(self.address(), &lease).await {
                Err(error) if error.is_conflict() => {}
                reply => return Ok(Ok(reply?.metadata.resource_version)),
            }
        }
    }

    /// Deletes the Lease, unless somebody else has come to hold it since `version`.
    pub(crate) async fn give_up(&self, version: String) -> Result<(), Error> {
        let mut own = Some(version);
        while let Some(version) = own {
            let unchanged = json!({"preconditions": {"resourceVersion": version}});
            own = match self.cluster.urgent().delete(self.address(), unchanged).await {
                Err(error) if error.is_conflict() => self.own_version().await?,
                reply => reply.map(|_| None)?,
            };
        }
        Ok(())
    }
}

fn micro_time() -> String {
    format!("{:.6}", Timestamp::now())
}

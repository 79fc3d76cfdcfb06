//! What a user can do with a state.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use berth_cluster::{Cluster, Partial, Resource, Selector};
use berth_manifest::{ValueExt, kinds};
use berth_state::{Holder, Lease, Lock, LockOptions, TERRAFORM_LOCK_INFO, is_dns_label};
use serde_json::{Value, json};

use crate::state::check_succession;
use crate::{Error, State};

const STATE_LABEL: &str = "tfstate";
pub(crate) const SUFFIX_LABEL: &str = "tfstateSecretSuffix";
pub(crate) const WORKSPACE_LABEL: &str = "tfstateWorkspace";
const DEFAULT_WORKSPACE: &str = "default";

/// The states of one backend configuration.
#[derive(Clone)]
pub struct Suffix {
    cluster: Cluster,
    namespace: String,
    name: String,
    pub(crate) labels: BTreeMap<String, String>,
}

#[derive(Clone)]
pub struct Workspace {
    suffix: Suffix,
    name: String,
}

/// Each is part of a Secret's name, and a label's value.
fn checked(what: &str, name: &str) -> Result<String, Error> {
    match name.len() <= 63 && name.split('.').all(is_dns_label) {
        true => Ok(name.to_owned()),
        false => Err(Error::Input(format!(
            "`{name}` is not a valid {what}: use up to 63 lowercase letters, digits, and inner dashes and dots"
        ))),
    }
}

impl Suffix {
    /// `labels` go on what is written, and play no part in finding it.
    pub fn new(cluster: Cluster, namespace: &str, name: &str, labels: BTreeMap<String, String>) -> Result<Self, Error> {
        if let Some(own) = [STATE_LABEL, SUFFIX_LABEL, WORKSPACE_LABEL].iter().find(|key| labels.contains_key(**key)) {
            return Err(Error::Input(format!("the label `{own}` cannot be set: the state is found by it")));
        }
        Ok(Self { cluster, namespace: checked("namespace", namespace)?, name: checked("suffix", name)?, labels })
    }

    pub fn workspace(self, name: &str) -> Result<Workspace, Error> {
        Ok(Workspace { suffix: self, name: checked("workspace", name)? })
    }

    /// `default` always exists, and comes first.
    pub async fn workspaces(&self) -> Result<Vec<String>, Error> {
        let selector = Selector::labels(format!("{STATE_LABEL}=true,{SUFFIX_LABEL}={}", self.name));
        let secrets: Vec<Partial> =
            self.cluster.list(&Resource::built_in(kinds::SECRET), &self.namespace, &selector).await?;
        let names = secrets.iter().filter_map(|secret| secret.metadata.label(WORKSPACE_LABEL));
        let others: BTreeSet<_> = names.filter(|name| *name != DEFAULT_WORKSPACE).collect();
        Ok([DEFAULT_WORKSPACE].into_iter().chain(others).map(str::to_owned).collect())
    }
}

impl fmt::Display for Workspace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the state {}/{} of workspace {}", self.suffix.namespace, self.suffix.name, self.name)
    }
}

impl Workspace {
    pub fn suffix(&self) -> &Suffix {
        &self.suffix
    }

    pub(crate) fn cluster(&self) -> &Cluster {
        &self.suffix.cluster
    }

    pub(crate) fn namespace(&self) -> &str {
        &self.suffix.namespace
    }

    pub(crate) fn secret_name(&self) -> String {
        format!("tfstate-{}-{}", self.name, self.suffix.name)
    }

    pub(crate) fn own_labels(&self) -> [(&'static str, &str); 3] {
        [(STATE_LABEL, "true"), (SUFFIX_LABEL, &self.suffix.name), (WORKSPACE_LABEL, &self.name)]
    }

    pub(crate) fn metadata(&self, name: &str) -> Value {
        let given = self.suffix.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let labels: Value =
            self.own_labels().into_iter().chain([("app.kubernetes.io/managed-by", "terraform")]).chain(given).collect();
        json!({"name": name, "namespace": self.namespace(), "labels": labels})
    }

    /// `info` is what Terraform shows of a lock's holder.
    fn lease(&self, info: &Value) -> Lease {
        let mut metadata = self.metadata(&format!("lock-{}", self.secret_name()));
        metadata["annotations"] = json!({TERRAFORM_LOCK_INFO: info.to_string()});
        Lease::new(self.cluster(), self.to_string(), metadata).with_id(info["ID"].text())
    }

    /// With `force`, also if a write that was cut off cannot be finished.
    pub(crate) async fn lock(
        &self,
        info: &Value,
        force: bool,
        options: LockOptions,
        on_wait: impl FnOnce(&str),
    ) -> Result<Lock, Error> {
        let lock = Lock::acquire(self.lease(info), options, on_wait).await?;
        match self.recover(&lock).await {
            Err(error) if !force => released(lock, Err(error)).await,
            _ => Ok(lock),
        }
    }

    /// With the version of its base Secret.
    pub(crate) async fn read(&self) -> Result<(Option<Vec<u8>>, Option<String>), Error> {
        let mut found = self.find().await?;
        loop {
            let error = match self.decode(&found).await {
                Ok(state) => return Ok((state, found.version())),
                Err(error) => error,
            };
            // A writer clears the journal that it has finished.
            let earlier = std::mem::replace(&mut found, self.find().await?);
            if earlier.version() == found.version() {
                return Err(error);
            }
        }
    }

    pub async fn pull(&self) -> Result<Vec<u8>, Error> {
        self.read().await?.0.ok_or_else(|| Error::Absent(self.to_string()))
    }

    pub async fn push(
        &self,
        state: &[u8],
        force: bool,
        options: LockOptions,
        on_wait: impl FnOnce(&str),
    ) -> Result<(), Error> {
        let lock = self.lock(&own_info("push"), force, options, on_wait).await?;
        let push = async {
            let found = self.find().await?;
            if !force && let Some(old) = self.decode(&found).await? {
                check_succession(&old, state)?;
            }
            self.store(&lock, found, Some(state)).await.map(drop)
        };
        let result = push.await;
        released(lock, result).await
    }

    pub async fn delete(&self, force: bool, options: LockOptions, on_wait: impl FnOnce(&str)) -> Result<(), Error> {
        if self.name == DEFAULT_WORKSPACE && !force {
            return Err(Error::Guarded("the default workspace is not deleted unless that is forced".into()));
        }
        let lock = self.lock(&own_info("delete"), force, options, on_wait).await?;
        let delete = async {
            let found = self.find().await?;
            if !force
                && let Some(state) = self.decode(&found).await?
                && State::parse(&state, "the stored state")?.may_have_resources()
            {
                return Err(Error::Guarded(format!("{self} has resources, which nothing would manage any more")));
            }
            self.store(&lock, found, None).await.map(drop)
        };
        let result = delete.await;
        released(lock, result).await
    }

    /// Breaks the lock with this ID, and says whose it was.
    pub async fn unlock(&self, id: &str, on_wait: impl FnOnce(&str)) -> Result<Holder, Error> {
        let (lock, holder) = Lock::seize(self.lease(&own_info("unlock")), id, on_wait).await?;
        let result = self.recover(&lock).await;
        released(lock, result.map(|()| holder)).await
    }
}

pub(crate) async fn released<T>(lock: Lock, result: Result<T, Error>) -> Result<T, Error> {
    let release = lock.release().await;
    result.and_then(|value| Ok(release.map(|()| value)?))
}

pub(crate) fn own_info(command: &str) -> Value {
    json!({
        "ID": format!("{:032x}", fastrand::u128(..)),
        "Operation": format!("berth tfstate {command}"),
        "Info": "",
        "Who": berth_state::whoami(),
        "Version": env!("CARGO_PKG_VERSION"),
        "Created": jiff::Timestamp::now(),
        "Path": "",
    })
}

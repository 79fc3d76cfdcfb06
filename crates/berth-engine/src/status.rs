//! How a release is doing now.

use berth_cluster::{OptionalExt, Resource};
use berth_manifest::{Diagnostic, ObjectId, kinds};
use berth_project::Project;
use berth_state::{Entry, Head, Holder, ReleaseId, Revision, Stored};
use futures::future::try_join_all;
use futures::{TryFutureExt, try_join};
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::app::App;
use crate::lists::Lists;
use crate::live::{Live, LiveObject};
use crate::ownership::{self, Owner};
use crate::wait::readiness::{self, Readiness};
use crate::wait::{Target, Waiter};
use crate::{Drift, Editor, Engine, Error};

#[derive(Debug)]
pub struct ReleaseStatus {
    pub release: ReleaseId,
    pub revision: Revision,
    pub lock: Option<Holder>,
    pub objects: Vec<ObjectStatus>,
}

#[derive(Debug, Serialize)]
pub struct ObjectStatus {
    pub object: ObjectId,
    pub health: Health,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift: Option<Drift>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Ready,
    Pending,
    Failed,
    Missing,
    /// No longer in the manifests, and left because it holds data.
    Kept,
}

impl Engine {
    /// Of the project's modules, if it has picked some.
    pub async fn status(&self, project: &Project) -> Result<ReleaseStatus, Error> {
        self.interruptible(self.replanning(async || self.look_at_release(&App::empty(project)).await)).await
    }

    /// What the release has. The redactor learns its secrets, since their pods may print them.
    pub async fn inventory(&self) -> Result<Vec<Entry>, Error> {
        let read = async || {
            let stored = self.existing_head().await?;
            self.memory(Some(&stored.head))?.teach(&self.redactor);
            let index = self.store.index(&stored).await?;
            let secrets = index.iter().filter(|entry| entry.id.is(kinds::SECRET)).map(|entry| &entry.id.namespace);
            let (resource, own) = (Resource::built_in(kinds::SECRET), self.store.release().selector());
            let lists =
                try_join_all(secrets.unique().map(|namespace| self.cluster.list::<Value>(&resource, namespace, &own)));
            lists.await.if_allowed()?.iter().flatten().flatten().for_each(|secret| self.redactor.learn(secret));
            Ok(index)
        };
        self.interruptible(self.replanning(read)).await
    }

    pub async fn history(&self) -> Result<Head, Error> {
        Ok(self.interruptible(self.existing_head()).await?.head)
    }

    pub(crate) async fn existing_head(&self) -> Result<Stored, Error> {
        if let Some(stored) = self.store.head().await? {
            return Ok(stored);
        }
        self.check_not_recorded_elsewhere().await?;
        let problem =
            Diagnostic::new(format!("there is no release {} in {}", self.store.release(), self.cluster.name()));
        Err(Error::Input(problem.hint("`berth list --all-namespaces` shows those that there are").into()))
    }

    async fn look_at_release(&self, scope: &App) -> Result<ReleaseStatus, Error> {
        let (lease, release) = (self.store.lease(), self.store.release().clone());
        let (stored, lock) = try_join!(self.existing_head(), lease.holder().err_into())?;
        let mut index = self.store.index(&stored).await?;
        index.retain(|entry| !entry.is_hook && scope.covers(entry));
        let mut live = Live::default();
        let wanted = index.iter().map(|entry| (&entry.id, entry.version.as_str()));
        live.observe(&self.cluster, Some(&Lists::new(&self.cluster, &release)), wanted).await?;
        let waiter = Waiter::new(self, index.iter().map(|entry| &entry.id));
        let all = try_join_all(index.iter().map(|entry| self.object_status(&waiter, entry, live.get(&entry.id))));
        let objects = waiter.within_timeout(all.err_into()).await?;
        Ok(ReleaseStatus { release, revision: stored.head.latest, lock, objects })
    }

    async fn object_status(
        &self,
        waiter: &Waiter<'_>,
        entry: &Entry,
        live: Option<&LiveObject>,
    ) -> Result<ObjectStatus, Error> {
        let status = |health, reason, drift| ObjectStatus { object: entry.id.clone(), health, reason, drift };
        let Some(LiveObject { resource, metadata }) = live else {
            return Ok(match entry.sent {
                Some(_) if entry.id.is(kinds::JOB) => {
                    status(Health::Missing, Some("cleaned up, or deleted".into()), None)
                }
                sent => status(Health::Missing, None, sent.map(|_| Drift::Deleted)),
            });
        };
        let is_borrowed = entry.images.is_some();
        if let Some(owner) = Owner::barring_write(metadata, self.store.release(), Some(entry)).filter(|_| !is_borrowed)
        {
            return Ok(status(Health::Missing, Some(format!("it belongs to {owner}")), None));
        }
        if entry.kept {
            return Ok(status(Health::Kept, None, None));
        }
        // The record does not say whether an autoscaler had the replica count, so either fingerprint will do.
        let is_untouched =
            [false, true].iter().any(|autoscaled| ownership::fingerprint(metadata, *autoscaled) == entry.fields);
        let drift =
            (entry.fields.is_some() && !is_untouched).then(|| Drift::Edited { by: Editor::since_last_apply(metadata) });
        let target = Target {
            resource,
            id: &entry.id,
            uid: &metadata.uid,
            generation: metadata.generation,
            manifest: None,
            is_labelled: ReleaseId::owning(metadata).as_ref() == Some(self.store.release()),
            runs_to_end: false,
        };
        let readiness = if readiness::applies_to(entry.id.group_kind(), None) {
            waiter.glance(&target).await?
        } else {
            Some(Readiness::Ready)
        };
        Ok(match readiness {
            Some(Readiness::Ready) => status(Health::Ready, None, drift),
            Some(Readiness::Silent) => status(Health::Ready, Some("no controller has reported on it".into()), drift),
            Some(Readiness::Pending(reason)) => status(Health::Pending, Some(reason), drift),
            Some(Readiness::Failed(reason)) => status(Health::Failed, Some(reason), drift),
            None => status(Health::Missing, None, drift),
        })
    }
}

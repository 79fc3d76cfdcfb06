//! Deletes objects, dependents first.

use berth_cluster::Deletion;
use berth_manifest::{Diagnostic, kinds};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{MAX_WRITES_UNDER_WAY, Run};
use crate::app::hook::{POST_DELETE, PRE_DELETE};
use crate::ownership::Owner;
use crate::plan::Removal;
use crate::{Engine, Error, Event, Plan, annotations};

/// The removal of the namespace that holds the release's record, if the plan has it.
pub(super) fn own_namespace<'a>(engine: &Engine, plan: &'a Plan) -> Option<&'a Removal> {
    plan.deletions().find(|removal| {
        removal.change.object.is(kinds::NAMESPACE) && removal.change.object.name == engine.store.namespace()
    })
}

impl Run<'_> {
    /// Hooks that run after a chart is deleted still have their namespace and their CRDs.
    pub(super) async fn prune(&self) -> Result<(), Error> {
        let last = own_namespace(self.engine, self.plan).map(|removal| &removal.change.object);
        let is_groundwork =
            |removal: &&Removal| matches!(removal.change.object.group_kind(), kinds::NAMESPACE | kinds::CRD);
        let (groundwork, rest): (Vec<_>, Vec<_>) =
            self.plan.deletions().filter(|removal| Some(&removal.change.object) != last).partition(is_groundwork);
        self.run_delete_hooks(PRE_DELETE).await?;
        self.remove_by_rank(&rest, !groundwork.is_empty() || !self.plan.farewells.is_empty()).await?;
        self.run_delete_hooks(POST_DELETE).await?;
        self.index
            .borrow_mut()
            .retain(|id, entry| entry.kept || !self.plan.farewell_entries.iter().any(|hook| hook.id == *id));
        self.charts.borrow_mut().retain(|chart| self.app.has_chart(&chart.id) || !self.app.has_module(&chart.module));
        self.remove_by_rank(&groundwork, false).await
    }

    /// Each rank is gone before the next begins, even without waiting: a finalizer may need what comes after it.
    async fn remove_by_rank(&self, removals: &[&Removal], more_follows: bool) -> Result<(), Error> {
        let rank = |removal: &Removal| removal.entry.as_ref().map(|entry| entry.rank);
        let mut ranks = removals.chunk_by(|one, other| rank(one) == rank(other)).peekable();
        while let Some(removals) = ranks.next() {
            self.remove_all(removals, self.engine.options.wait || more_follows || ranks.peek().is_some()).await?;
        }
        Ok(())
    }

    pub(super) async fn remove_all(&self, removals: &[&Removal], wait: bool) -> Result<(), Error> {
        let requests = stream::iter(removals).map(async |removal| {
            let deletion = self.remove(removal).await.map_err(|error| {
                Error::Failed(Diagnostic::new(format!("cannot delete {}: {error}", removal.change.object)).into())
            })?;
            let must_wait = wait && deletion == Some(Deletion::Terminating);
            if !must_wait {
                self.forget(removal, deletion.is_some());
            }
            Ok::<_, Error>(must_wait.then_some(removal))
        });
        let terminating: Vec<_> = requests.buffer_unordered(MAX_WRITES_UNDER_WAY).try_collect().await?;
        let waits = terminating.into_iter().flatten().map(async |removal| {
            let is_labelled = removal.entry.as_ref().is_some_and(|entry| !entry.derived);
            self.waiter.gone(&removal.resource, &removal.change.object, &removal.uid, is_labelled).await?;
            self.forget(removal, true);
            Ok(())
        });
        try_join_all(waits).await.map(drop)
    }

    /// `None` if the object has stopped being the release's to delete since the plan.
    async fn remove(&self, removal: &Removal) -> Result<Option<Deletion>, berth_cluster::Error> {
        let address = removal.resource.of(&removal.change.object);
        let mut version = removal.resource_version.clone();
        loop {
            let unchanged = json!({"preconditions": {"uid": removal.uid, "resourceVersion": version}});
            let conflict = match self.cluster.delete(address, unchanged).await {
                Err(error) if error.is_conflict() => error,
                result => return result.map(Some),
            };
            let Some(live) = self.cluster.metadata(address).await? else { return Ok(Some(Deletion::Gone)) };
            let is_barred = |entry| Owner::barring_delete(&live, &self.plan.release, entry).is_some();
            if live.uid != removal.uid
                || removal.entry.iter().any(is_barred)
                || annotations::protection(&live).is_some()
            {
                return Ok(None);
            }
            if live.deletion_timestamp.is_some() {
                return Ok(Some(Deletion::Terminating));
            }
            if live.resource_version == version {
                return Err(conflict);
            }
            version = live.resource_version;
        }
    }

    fn forget(&self, removal: &Removal, was_deleted: bool) {
        let object = &removal.change.object;
        // A hook that has yet to run stays on record, though its last run's object has gone.
        if self.index.borrow().get(object).is_none_or(|entry| entry.body.is_none() || self.plan.farewells.is_empty()) {
            self.index.borrow_mut().remove(object);
        }
        if was_deleted {
            self.engine.emit(Event::Deleted { object });
        } else {
            self.engine
                .emit(Event::Warning(&Diagnostic::new(format!("{object} is kept: someone else has just claimed it"))));
        }
    }
}

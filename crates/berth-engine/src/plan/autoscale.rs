//! Finds the objects whose replica count belongs to a HorizontalPodAutoscaler.

use std::collections::HashSet;

use berth_cluster::{Error, Metadata, OptionalExt, Resource};
use berth_manifest::{GroupKind, ObjectId, ValueExt, kinds};
use berth_state::ReleaseId;
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::Index;
use crate::annotations;
use crate::app::{App, Desired};
use crate::lists::{Lists, autoscaler_scopes};
use crate::ownership::{Owner, owns_replicas};

pub(crate) const SCALABLE: [GroupKind<'_>; 3] = [kinds::DEPLOYMENT, kinds::STATEFUL_SET, kinds::REPLICA_SET];

pub(crate) struct Autoscaled {
    targets: HashSet<ObjectId>,
    /// The live autoscalers that the app does not have, each with its target.
    others: Vec<(Metadata, ObjectId)>,
    unreadable_namespaces: HashSet<String>,
}

impl Autoscaled {
    pub(super) async fn find(lists: &Lists, app: &App) -> Result<Self, Error> {
        let resource = Resource::built_in(kinds::AUTOSCALER);
        let scalable = app.objects.iter().filter(|desired| is_scalable(desired));
        let namespaces = scalable.map(|desired| desired.id().namespace.as_str()).unique().collect_vec();
        let list = async |namespace| {
            let found = lists.of_anybody::<Value>(&resource, namespace).await.optional();
            found.map(|found| found.unwrap_or(Some(Vec::new())))
        };
        let mut scopes = autoscaler_scopes(namespaces.clone());
        let mut lists = try_join_all(scopes.iter().copied().map(&list)).await?;
        if scopes != namespaces && lists.contains(&None) {
            scopes = namespaces;
            lists = try_join_all(scopes.iter().copied().map(&list)).await?;
        }

        // The app's own autoscalers count as they will be, not as they are.
        let live = lists.iter().flatten().flatten().map(|live| (Metadata::of(live), target(live)));
        let others =
            live.filter(|(live, _)| app.position(&resource.at(&live.namespace, &live.name).id()).is_none()).collect();
        let own = app.objects.iter().filter(|desired| desired.id().is(kinds::AUTOSCALER)).map(Desired::body);
        let unreadable = scopes.iter().zip(&lists).filter(|(_, list)| list.is_none());
        Ok(Self {
            targets: own.map(target).collect(),
            others,
            unreadable_namespaces: unreadable.map(|(namespace, _)| (*namespace).to_owned()).collect(),
        })
    }

    /// Adds the targets of the other autoscalers, except those that this run prunes.
    pub(super) fn settle(mut self, release: &ReleaseId, app: &App, index: &Index) -> Self {
        let is_pruned = |live: &Metadata| {
            let entry = index.get(&ObjectId::new(kinds::AUTOSCALER, &live.namespace, &live.name));
            entry.is_some_and(|entry| app.covers(entry) && Owner::barring_delete(live, release, entry).is_none())
                && annotations::protection(live).is_none()
        };
        self.targets.extend(self.others.drain(..).filter(|(live, _)| !is_pruned(live)).map(|(_, target)| target));
        self
    }

    pub(super) fn includes(&self, id: &ObjectId, live: Option<&Metadata>) -> bool {
        let was_scaled_by_controller = || {
            let mut owners = live.iter().flat_map(|live| &live.managed_fields);
            owners.any(|owner| owner.manager == "kube-controller-manager" && owns_replicas(owner))
        };
        self.targets.contains(id) || self.unreadable_namespaces.contains(&id.namespace) && was_scaled_by_controller()
    }
}

fn is_scalable(desired: &Desired) -> bool {
    let id = desired.id();
    let is_built_in = SCALABLE.contains(&id.group_kind());
    !id.namespace.is_empty() && (is_built_in || !desired.body()["spec"]["replicas"].is_null())
}

fn target(autoscaler: &Value) -> ObjectId {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let group = kinds::split_api_version(target["apiVersion"].text()).0;
    ObjectId::new((group, target["kind"].text()), autoscaler["metadata"]["namespace"].text(), target["name"].text())
}

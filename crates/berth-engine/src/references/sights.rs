//! Reads the targets of references, many to a request, and remembers them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::{Cluster, Metadata, Resource};
use berth_manifest::{FieldPath, GroupKind, ObjectId, ValueExt, kinds};
use berth_refs::{Found, Name, Need, Sight, State, Target, World};
use berth_tfstate::Suffix;
use futures::future::try_join_all;
use futures::try_join;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;

use crate::Error;
use crate::app::App;
use crate::lists::Lists;
use crate::live::{FEW, LiveObject, Search};
use crate::wait::readiness::{self, Readiness};

/// A kind that one of these has is meant, whichever other group has it too.
const COMMON_GROUPS: [&str; 3] = ["", "apps", "batch"];

#[derive(Default)]
pub(crate) struct Sights {
    seen: RefCell<HashMap<Target, (Sight, Option<Resource>)>>,
    missed: RefCell<HashSet<Target>>,
    /// The release's objects that have been listed in full, which need no second list for their metadata.
    pub(crate) listed: RefCell<Vec<LiveObject>>,
}

/// How to ask for several objects of a kind.
#[derive(Clone, Copy)]
pub(crate) enum Manner<'a> {
    /// First among the release's objects, if it may have some.
    List(Option<&'a Lists>),
    OneByOne,
}

impl World for Sights {
    fn look(&self, target: &Target) -> Sight {
        let seen = self.seen.borrow().get(target).map(|(sight, _)| sight.clone());
        seen.unwrap_or_else(|| {
            self.missed.borrow_mut().insert(target.clone());
            Sight::Unseen
        })
    }
}

impl Sights {
    pub(crate) fn address(&self, target: &Target) -> Option<(Resource, ObjectId)> {
        let (resource, name) = self.seen.borrow().get(target)?.1.clone().zip(target.name())?;
        let id = resource.at(if resource.is_namespaced { &name.namespace } else { "" }, &name.name).id();
        Some((resource, id))
    }

    pub(crate) fn forget(&self, target: &Target) {
        self.seen.borrow_mut().remove(target);
    }

    /// Notes the targets of all values as missed, and gives the kinds and namespaces of the app that will be listed.
    pub(crate) fn expect<'a>(&self, app: &'a App) -> HashSet<(GroupKind<'a>, &'a str)> {
        let referrers = app.objects.iter().flat_map(|desired| &desired.referrer);
        self.missed.borrow_mut().extend(referrers.clone().flat_map(|referrer| referrer.references.sources()).cloned());
        let inputs = referrers.flat_map(|referrer| &referrer.inputs).filter(|(_, link)| link.need == Need::Value);
        let ids = inputs.map(|(position, _)| *position).unique().map(|position| app.objects[position].id());
        let counts = ids.counts_by(|id| (id.group_kind(), id.namespace.as_str()));
        counts.into_iter().filter(|(_, count)| *count > FEW).map(|(place, _)| place).collect()
    }

    /// Reads all that has been looked at in vain, and says whether there was any.
    pub(crate) async fn catch_up(&self, cluster: &Cluster, app: &App, manner: Manner<'_>) -> Result<bool, Error> {
        let mut missed = self.missed.take();
        missed.retain(|target| !self.seen.borrow().contains_key(target));
        let own_resource = |name| app.find(name).ok().flatten().map(|position| &app.objects[position].resource);
        let kinds = missed
            .iter()
            .filter_map(Target::name)
            .into_group_map_by(|name| (own_resource(name), &name.kind, &name.group));
        let objects = kinds.into_iter().map(|((own, ..), names)| self.read_kind(cluster, app, own, names, manner));
        let states =
            missed.iter().filter_map(|target| if let Target::State(state) = target { Some(state) } else { None });
        try_join!(try_join_all(objects), try_join_all(states.map(|state| self.read_state(cluster, state))))?;
        Ok(!missed.is_empty())
    }

    fn note(&self, name: &Name, sight: Sight, resource: Option<&Resource>) {
        self.seen.borrow_mut().insert(Target::Object(name.clone()), (sight, resource.cloned()));
    }

    /// `own` is present if the objects are the app's.
    async fn read_kind(
        &self,
        cluster: &Cluster,
        app: &App,
        own: Option<&Resource>,
        names: Vec<&Name>,
        manner: Manner<'_>,
    ) -> Result<(), Error> {
        let Some(first) = names.first() else { return Ok(()) };
        let mut resources = match (own, first.group.as_deref()) {
            (Some(resource), _) => vec![resource.clone()],
            (None, Some(group)) => cluster.find_kinds(&[group], |kind| first.has_kind(kind)).await?,
            (None, None) => cluster.find_kinds(&COMMON_GROUPS, |kind| first.has_kind(kind)).await?,
        };
        if resources.is_empty() {
            resources.extend(app.defined_kind(first));
        }
        let [resource] = &resources[..] else {
            let groups = resources.iter().map(|resource| &resource.group).join(" and ");
            let reason = match first.group.as_deref() {
                _ if !resources.is_empty() => format!("could be of the groups {groups}; write KIND.GROUP/NAME"),
                None | Some("") => format!("is not found: the cluster has no kind {}", first.kind),
                Some(group) => format!("is not found: the cluster has no kind {} in {group}", first.kind),
            };
            names.iter().for_each(|name| self.note(name, Sight::Unusable(reason.clone()), None));
            return Ok(());
        };
        let search = Search { cluster, resource };
        let read = async |(namespace, names): (&str, Vec<&Name>)| {
            let wanted: HashSet<_> = names.iter().map(|name| name.name.as_str()).collect();
            let found = match manner {
                Manner::List(release) if wanted.len() > FEW => {
                    search.in_namespace::<Value>(namespace, wanted, release.filter(|_| own.is_some())).await
                }
                _ => search.by_name(namespace, wanted).await,
            };
            let (found, otherwise) = match found {
                Err(error) if error.is_forbidden() => (Vec::new(), Sight::Hidden(error.to_string())),
                // Its CRD is yet to be written.
                Err(error) if error.is_not_found() => (Vec::new(), Sight::Absent),
                found => (found?, Sight::Absent),
            };
            if own.is_some() && names.len() > FEW && matches!(manner, Manner::List(Some(_))) {
                let live = |body| LiveObject { resource: resource.clone(), metadata: Metadata::of(body) };
                self.listed.borrow_mut().par_extend(found.par_iter().map(live));
            }
            let by_name: HashMap<_, _> = found
                .into_par_iter()
                .map(|body| (body["metadata"]["name"].text().to_owned(), sight_of(resource, body)))
                .collect();
            for name in names {
                self.note(name, by_name.get(&name.name).unwrap_or(&otherwise).clone(), Some(resource));
            }
            Ok::<_, Error>(())
        };
        let homes = names
            .into_iter()
            .into_group_map_by(|name| if resource.is_namespaced { name.namespace.as_str() } else { "" });
        try_join_all(homes.into_iter().map(read)).await.map(drop)
    }

    async fn read_state(&self, cluster: &Cluster, state: &State) -> Result<(), Error> {
        let outputs = async {
            let suffix = Suffix::new(cluster.clone(), &state.namespace, &state.suffix, Default::default())?;
            berth_tfstate::State::parse(&suffix.workspace(&state.workspace)?.pull().await?, "it")?.into_outputs()
        };
        let sight = match outputs.await {
            Ok(outputs) => {
                let sensitive = outputs.iter().filter(|(_, output)| output.sensitive);
                let secret_fields = sensitive.map(|(name, _)| FieldPath::of(&[name])).collect();
                let body = outputs.into_iter().map(|(name, output)| (name, output.value)).collect();
                Sight::Ready(Arc::new(Found { body, is_final: true, secret_fields }))
            }
            Err(berth_tfstate::Error::Absent(_)) => Sight::Absent,
            Err(berth_tfstate::Error::State(berth_state::Error::Cluster(error))) if !error.is_forbidden() => {
                return Err(error.into());
            }
            Err(error) => Sight::Unusable(format!("cannot be read: {error}")),
        };
        self.seen.borrow_mut().insert(Target::State(state.clone()), (sight, None));
        Ok(())
    }
}

pub(super) fn sight_of(resource: &Resource, mut body: Value) -> Sight {
    // The items of a list do not have these.
    body.set_at(&["apiVersion"], resource.api_version());
    body.set_at(&["kind"], &*resource.kind);
    let readiness = readiness::judge(resource, &body);
    let found = found((&resource.group, &resource.kind), body);
    match readiness {
        Readiness::Ready | Readiness::Silent => Sight::Ready(found),
        // A claim may be waiting for the very pod that refers to it.
        Readiness::Pending(_) if &*resource.kind == kinds::CLAIM.1 => Sight::Ready(found),
        Readiness::Pending(reason) | Readiness::Failed(reason) => Sight::Unready(found, reason),
    }
}

/// A Secret also gets its values as text, under `stringData`.
pub(super) fn found(group_kind: GroupKind<'_>, mut body: Value) -> Arc<Found> {
    let mut secret_fields = Vec::new();
    if group_kind == kinds::SECRET {
        let decode = |value: &Value| String::from_utf8(BASE64_STANDARD.decode(value.as_str()?).ok()?).ok();
        let texts: Value =
            body["data"].entries().map(|(key, value)| (key.clone(), Value::from(decode(value)))).collect();
        body.fill_at(&["stringData"], texts);
        // Tools such as kubectl copy the whole Secret into an annotation.
        secret_fields.extend([&["data"][..], &["stringData"], &["metadata", "annotations"]].map(FieldPath::of));
    }
    body.remove_at("/metadata", "managedFields");
    Arc::new(Found { is_final: readiness::is_conclusive(group_kind, &body), body, secret_fields })
}

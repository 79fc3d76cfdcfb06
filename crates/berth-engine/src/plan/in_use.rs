//! Even `--delete-data` leaves a claim, volume, Namespace or CRD that something which stays still needs.

use std::collections::{HashMap, HashSet};

use berth_cluster::{Cluster, Metadata, OptionalExt, Partial, Resource, Selector};
use berth_manifest::pod::PodSpec;
use berth_manifest::pod::{claim_prefixes, template_of};
use berth_manifest::{GroupKind, Object, ObjectId, ValueExt, kinds};
use berth_state::{Entry, NAME_LABEL, Store};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::{Action, Change, Removal};
use crate::app::App;
use crate::{Engine, Error};

const WORKLOADS: [GroupKind; 6] =
    [kinds::CRON_JOB, kinds::DAEMON_SET, kinds::DEPLOYMENT, kinds::JOB, kinds::POD, kinds::STATEFUL_SET];

/// With the workloads, the kinds among which a Namespace is searched for what a release has there.
const BELONGINGS: [GroupKind; 3] = [kinds::CONFIG_MAP, kinds::SECRET, kinds::SERVICE];

/// `carried` are the entries of the modules that the run is not about.
pub(super) async fn spare(
    engine: &Engine,
    app: &App,
    carried: &[Entry],
    removals: &mut [Removal],
) -> Result<(), Error> {
    let deleted = removals.iter().filter(|removal| removal.change.action == Action::Delete);
    let going = deleted.map(|removal| removal.change.object.clone()).collect();
    let mut census = Census { engine, app, going, needs: Needs::default(), searched: HashSet::new() };
    app.objects.iter().for_each(|desired| census.add(desired.id(), Some((&desired.object, &desired.resource))));
    carried.iter().for_each(|entry| census.add(&entry.id, None));
    if !app.parts.is_empty() || !carried.is_empty() {
        census
            .needs
            .objects
            .insert(ObjectId::new(kinds::NAMESPACE, "", engine.store.namespace()), "the release's record".into());
    }
    let let_go = removals.iter().filter(|removal| removal.entry.is_none());
    let_go.for_each(|removal| census.add(&removal.change.object, None));

    // A claim that is spared in turn keeps its volume and its Namespace.
    for kind in [kinds::CLAIM, kinds::VOLUME, kinds::CRD, kinds::NAMESPACE] {
        for removal in removals.iter_mut().filter(|removal| removal.change.object.is(kind)) {
            let (id, Some(entry)) = (removal.change.object.clone(), &mut removal.entry) else { continue };
            let user = match census.needs.user_of(&id) {
                None if removal.change.action == Action::Delete => census.live_user_of(&id, &removal.resource).await?,
                known => known,
            };
            if let Some(user) = user {
                entry.kept = true;
                removal.change = Change::new(&id, Action::Keep).because(format!("it is still needed by {user}"));
                census.going.remove(&id);
                census.add(&id, None);
            }
        }
    }
    Ok(())
}

/// What is needed, each with one of its users.
#[derive(Default)]
struct Needs {
    objects: HashMap<ObjectId, String>,
    /// By namespace and the name of their claims without the ordinal.
    templates: HashMap<(String, String), String>,
}

impl Needs {
    fn user_of(&self, id: &ObjectId) -> Option<String> {
        let template = template_of(&id.name).filter(|_| id.is(kinds::CLAIM));
        let by_template =
            template.and_then(|template| self.templates.get(&(id.namespace.clone(), template.to_owned())));
        self.objects.get(id).or(by_template).cloned()
    }
}

struct Census<'a> {
    engine: &'a Engine,
    app: &'a App,
    going: HashSet<ObjectId>,
    needs: Needs,
    /// The namespaces whose live workloads are in `needs`.
    searched: HashSet<String>,
}

impl Census<'_> {
    /// Notes the needs of an object that stays.
    fn add(&mut self, id: &ObjectId, known: Option<(&Object, &Resource)>) {
        let mut needed = vec![ObjectId::new(kinds::NAMESPACE, "", &id.namespace)];
        if let Some((object, resource)) = known {
            needed.push(ObjectId::new(kinds::CRD, "", &format!("{}.{}", resource.plural, resource.group)));
            needed.extend(PodSpec::of(object).iter().flat_map(PodSpec::references).map(|named| named.id));
            self.needs
                .templates
                .extend(claim_prefixes(object.body()).map(|prefix| ((id.namespace.clone(), prefix), id.to_string())));
        }
        for needed in needed {
            self.needs.objects.entry(needed).or_insert_with(|| id.to_string());
        }
    }

    /// A user that only the cluster knows of: in another module or release, or kept by an earlier run.
    async fn live_user_of(&mut self, id: &ObjectId, resource: &Resource) -> Result<Option<String>, Error> {
        let cluster = &self.engine.cluster;
        match id.group_kind() {
            kinds::CLAIM => {
                self.add_live_workloads(&id.namespace).await?;
                Ok(self.needs.user_of(id))
            }
            kinds::VOLUME => {
                let volume: Value = cluster.get(resource.of(id)).await?.unwrap_or_default();
                let claim = &volume["spec"]["claimRef"];
                let claim = ObjectId::new(kinds::CLAIM, claim["namespace"].text(), claim["name"].text());
                Ok((volume["status"]["phase"] == "Bound" && !self.going.contains(&claim)).then(|| claim.to_string()))
            }
            kinds::CRD => match cluster.lookup_by_alias(&id.name).await? {
                Some(instances) => self.staying_among(&instances, "", NAME_LABEL).await,
                None => Ok(None),
            },
            _ => self.resident_of(&id.name).await,
        }
    }

    /// Something in a Namespace that its deletion must not take along: a release, its objects, or anyone's claim.
    async fn resident_of(&self, namespace: &str) -> Result<Option<String>, Error> {
        let heads: Vec<_> = Store::heads(&self.engine.cluster, namespace).await?.into_iter().try_collect()?;
        if let Some(other) = heads.iter().find(|head| head.release != *self.engine.store.release()) {
            return Ok(Some(format!("release {}", other.release)));
        }
        let deployed = BELONGINGS.into_iter().chain(WORKLOADS).map(|kind| (kind, NAME_LABEL));
        let searches = deployed.chain([(kinds::CLAIM, ""), (kinds::SECRET, "owner=helm")]);
        let search = async |(kind, labels)| self.staying_among(&Resource::built_in(kind), namespace, labels).await;
        Ok(try_join_all(searches.map(search)).await?.into_iter().flatten().next())
    }

    async fn staying_among(&self, resource: &Resource, namespace: &str, labels: &str) -> Result<Option<String>, Error> {
        let found = list::<Partial>(&self.engine.cluster, resource, namespace, Selector::labels(labels)).await?;
        let staying = found.iter().find(|live| self.stays(resource, &live.metadata));
        Ok(staying.map(|live| resource.at(&live.metadata.namespace, &live.metadata.name).to_string()))
    }

    /// An object with an owner shares its owner's fate.
    fn stays(&self, resource: &Resource, live: &Metadata) -> bool {
        let is_going = self.going.contains(&resource.at(&live.namespace, &live.name).id());
        !is_going && live.deletion_timestamp.is_none() && live.owner_references.is_empty()
    }

    async fn add_live_workloads(&mut self, namespace: &str) -> Result<(), Error> {
        if !self.searched.insert(namespace.to_owned()) {
            return Ok(());
        }
        for resource in WORKLOADS.map(Resource::built_in) {
            for mut live in list::<Value>(&self.engine.cluster, &resource, namespace, Selector::default()).await? {
                (live["apiVersion"], live["kind"]) = (resource.api_version().into(), (*resource.kind).into());
                let stays = self.stays(&resource, &Metadata::of(&live));
                // The app's own count as they will be.
                if let Some(live) =
                    Object::new(live, None).ok().filter(|live| stays && self.app.position(live.id()).is_none())
                {
                    self.add(live.id(), Some((&live, &resource)));
                }
            }
        }
        Ok(())
    }
}

async fn list<T: berth_cluster::Reply>(
    cluster: &Cluster,
    resource: &Resource,
    namespace: &str,
    selector: Selector,
) -> Result<Vec<T>, Error> {
    Ok(cluster.list(resource, namespace, &selector).await.if_allowed()?.unwrap_or_default())
}

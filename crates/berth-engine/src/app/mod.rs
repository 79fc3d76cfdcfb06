//! The user's objects as they will be sent.

mod normalize;

use std::collections::HashMap;

use berth_cluster::{Address, Cluster, Lookup, Resource};
use berth_manifest::kinds::{self, Definition};
use berth_manifest::{Diagnostic, Digest, FieldPath, GroupKind, Object, ObjectId, ValueExt, find_duplicates};
use berth_state::ReleaseId;
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use crate::graph::{self, Graph};
use crate::{Error, annotations};

#[derive(Default)]
pub(crate) struct App {
    pub(crate) objects: Vec<Desired>,
    /// Its objects are numbered as in `objects`.
    pub(crate) graph: Graph,
    positions: HashMap<ObjectId, usize>,
}

pub(crate) struct Desired {
    pub(crate) object: Object,
    pub(crate) resource: Resource,
    /// False for a kind or version that only a CRD of this deploy brings.
    pub(crate) is_served: bool,
}

impl Desired {
    pub(crate) fn id(&self) -> &ObjectId {
        self.object.id()
    }

    pub(crate) fn body(&self) -> &Value {
        self.object.body()
    }

    pub(crate) fn address(&self) -> Address<'_> {
        self.resource.of(self.id())
    }

    /// Whether Kubernetes deletes the object once it has done its work.
    pub(crate) fn cleans_itself_up(&self) -> bool {
        self.id().is(kinds::JOB) && !self.body()["spec"]["ttlSecondsAfterFinished"].is_null()
    }
}

impl App {
    pub(crate) async fn resolve(
        cluster: &Cluster,
        release: &ReleaseId,
        mut objects: Vec<Object>,
    ) -> Result<Self, Error> {
        if objects.is_empty() {
            let problem = Diagnostic::new("there are no objects to deploy")
                .note("deploying nothing would remove everything that the release has")
                .hint("to remove a release, run `berth delete`");
            return Err(Error::Input(problem.into()));
        }
        let mut problems = Vec::new();
        for object in &mut objects {
            annotations::check(object, &mut problems);
            normalize::normalize(object, release, &mut problems);
        }
        if !problems.is_empty() {
            return Err(Error::Input(problems));
        }
        let resources = find_resources(cluster, &objects).await?;
        for (object, (resource, _)) in objects.iter_mut().zip(&resources) {
            if resource.is_namespaced == object.id().namespace.is_empty() {
                object.set_namespace(if resource.is_namespaced { release.namespace() } else { "" });
            }
        }
        let duplicates = find_duplicates(&objects);
        if !duplicates.is_empty() {
            return Err(Error::Input(duplicates));
        }
        let positions = objects.iter().enumerate().map(|(position, object)| (object.id().clone(), position)).collect();
        let graph = graph::build(&objects, &positions, release.namespace()).map_err(Error::Input)?;
        let desire = |(object, (resource, is_served))| Desired { object, resource, is_served };
        Ok(Self { objects: objects.into_iter().zip(resources).map(desire).collect(), graph, positions })
    }

    pub(crate) fn position(&self, id: &ObjectId) -> Option<usize> {
        self.positions.get(id).copied()
    }
}

/// The hash by which the next run recognises an unchanged manifest.
pub(crate) fn digest(body: &Value) -> Digest {
    Digest::of(serde_json::to_vec(body).unwrap_or_default())
}

/// Each object's resource, and whether the cluster serves it already.
async fn find_resources(cluster: &Cluster, objects: &[Object]) -> Result<Vec<(Resource, bool)>, Error> {
    type Type<'a> = (GroupKind<'a>, &'a str);
    fn type_of(object: &Object) -> Type<'_> {
        (object.id().group_kind(), object.version())
    }
    let look_up = async |object| {
        let (group_kind, version) = type_of(object);
        match cluster.lookup(group_kind, version).await {
            Ok(lookup) => Ok((type_of(object), lookup)),
            Err(error) if error.status().is_some_and(|status| status.is_transient()) => {
                let (id, api) = (object.id(), object.body()["apiVersion"].text());
                let problem = Diagnostic::new(format!("{id} needs the API {api}, which is not available: {error}"));
                Err(Error::Failed(problem.at(object.place(&FieldPath::of(&["apiVersion"]))).into()))
            }
            Err(error) => Err(error.into()),
        }
    };
    let first_of_each_type = objects.iter().unique_by(|object| type_of(object));
    let lookups: HashMap<Type, Lookup> = try_join_all(first_of_each_type.map(look_up)).await?.into_iter().collect();
    let defined: HashMap<_, _> = objects.iter().filter_map(Definition::of).map(|crd| (crd.group_kind(), crd)).collect();

    let (mut resources, mut problems) = (Vec::with_capacity(objects.len()), Vec::new());
    for object in objects {
        let (group_kind, version) = type_of(object);
        match &lookups[&(group_kind, version)] {
            Lookup::Served(resource) => resources.push((resource.clone(), true)),
            Lookup::Unknown { kinds_in_version } => {
                match defined.get(&group_kind).and_then(|crd| defined_resource(*crd, version)) {
                    Some(resource) => resources.push((resource, false)),
                    None => problems.push(unknown_kind(cluster, object, kinds_in_version).await),
                }
            }
        }
    }
    if problems.is_empty() { Ok(resources) } else { Err(Error::Refused(problems)) }
}

fn defined_resource(crd: Definition<'_>, version: &str) -> Option<Resource> {
    let (_, has_status) = crd.versions().find(|(name, _)| *name == version)?;
    let (group, kind) = crd.group_kind();
    let (plural, is_namespaced) = (crd.plural().into(), crd.is_namespaced());
    Some(Resource {
        group: group.into(),
        version: version.into(),
        kind: kind.into(),
        plural,
        is_namespaced,
        has_status,
    })
}

async fn unknown_kind(cluster: &Cluster, object: &Object, kinds_in_version: &[String]) -> Diagnostic {
    let (id, api) = (object.id(), object.body()["apiVersion"].text());
    let problem = Diagnostic::new(format!("the cluster has no kind {} in {api}", id.kind));
    if let Ok(Some(served)) = cluster.lookup_any_version(id.group_kind(), object.version()).await {
        let hint = format!("it serves {} in {}", id.kind, served.api_version());
        return problem.at(object.place(&FieldPath::of(&["apiVersion"]))).hint(hint);
    }
    let mut problem = problem.at(object.place(&FieldPath::of(&["kind"])));
    if !kinds::is_built_in(&id.group) {
        problem = problem.hint("install its CustomResourceDefinition first, or add that to this deploy");
    }
    problem.suggest(&id.kind, kinds_in_version.iter().map(String::as_str))
}

//! The user's objects as they will be sent.

pub(crate) mod hook;
mod naming;
mod normalize;
pub(crate) mod remote;
mod snapshot;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use berth_cluster::{Address, Cluster, Lookup, Resource};
use berth_manifest::kinds::{self, Definition};
use berth_manifest::{Diagnostic, Digest, FieldPath, GroupKind, Object, ObjectId, ValueExt, find_duplicates};
use berth_params::Resolved;
use berth_project::{Images, Project, Rendered};
use berth_refs::cloud::Mappings;
use berth_state::{Entry, ReleaseId};
use futures::future::try_join_all;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;

use self::hook::ChartHook;
use self::naming::reads_values;
pub(crate) use self::normalize::{finish, normalize, strip_server_fields};
use self::remote::RemoteObject;
use crate::graph::{self, Graph};
use crate::references::{Referrer, Values};
use crate::{Engine, Error, annotations};

#[derive(Default)]
pub(crate) struct App {
    pub(crate) objects: Vec<Desired>,
    /// Its objects are numbered as in `objects`.
    pub(crate) graph: Graph,
    pub(crate) parts: Vec<Part>,
    pub(crate) remotes: Vec<RemoteObject>,
    pub(crate) images: Images,
    /// The modules that the run is about, unless that is all of them.
    pub(crate) scope: Option<Vec<String>>,
    pub(crate) params: Resolved,
    /// The revision that it is, if it is from the history.
    pub(crate) restores: Option<u64>,
    /// Objects that stay though the app lacks them.
    pub(crate) spared: HashSet<ObjectId>,
    pub(crate) mappings: Mappings,
    by_name: HashMap<String, Vec<usize>>,
    positions: HashMap<ObjectId, usize>,
}

/// A chart, or a module's other sources.
pub(crate) struct Part {
    pub(crate) module: String,
    pub(crate) chart: Option<ObjectId>,
    pub(crate) hooks: Vec<ChartHook>,
    pub(crate) creates_namespace: bool,
    pub(crate) skips_waiting: bool,
    pub(crate) after: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Desired {
    pub(crate) object: Object,
    pub(crate) resource: Resource,
    /// False for a kind or version that only a CRD of this deploy brings.
    pub(crate) is_served: bool,
    pub(crate) part: usize,
    pub(crate) referrer: Option<Arc<Referrer>>,
    pub(crate) values: Values,
}

/// Shows no body, which may be a Secret's.
impl std::fmt::Debug for Desired {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.object.fmt(f)
    }
}

impl Desired {
    fn new(object: Object, (resource, is_served): (Resource, bool), part: usize) -> Self {
        Self { object, resource, is_served, part, referrer: None, values: Values::default() }
    }

    /// The hash by which the next run recognises an unchanged manifest.
    pub(crate) fn digest(&self, is_autoscaled: bool) -> Digest {
        if !is_autoscaled {
            return digest(self.body());
        }
        let mut body = self.body().clone();
        body.remove_at("/spec", "replicas");
        digest(&body)
    }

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
    /// What a delete leaves of the project's modules.
    pub(crate) fn empty(project: &Project) -> Self {
        let modules = project.modules.iter().map(|module| module.name.clone());
        Self { scope: project.is_partial.then(|| modules.collect()), ..Self::default() }
    }

    pub(crate) async fn resolve(
        cluster: &Cluster,
        release: &ReleaseId,
        project: &Project,
        rendered: Rendered,
        remotes: Vec<RemoteObject>,
    ) -> Result<Self, Error> {
        let mut app = Self { remotes, images: rendered.images, params: rendered.params, ..Self::empty(project) };
        let (mut objects, mut homes, mut namespaces) = (Vec::new(), Vec::new(), Vec::new());
        for (position, part) in rendered.parts.into_iter().enumerate() {
            let berth_project::Part { module, chart, namespace, creates_namespace, skips_waiting, after, objects: own } =
                part;
            app.parts.push(Part { module, chart, hooks: Vec::new(), creates_namespace, skips_waiting, after });
            namespaces.push(namespace.unwrap_or_else(|| release.namespace().to_owned()));
            homes.extend(std::iter::repeat_n(position, own.len()));
            objects.extend(own);
        }
        if objects.is_empty() && app.remotes.is_empty() {
            let problem = Diagnostic::new("there are no objects to deploy")
                .note("deploying nothing would remove everything that the release has")
                .hint("to remove a release, run `berth delete`");
            return Err(Error::Input(problem.into()));
        }
        // One that reads values is finished once it has them.
        let complete = objects.par_iter_mut().filter(|object| !reads_values(object));
        let mut problems: Vec<_> = complete
            .flat_map_iter(|object| {
                let mut problems = Vec::new();
                finish(object, release, &mut problems);
                problems
            })
            .collect();
        if !problems.is_empty() {
            return Err(Error::Input(problems));
        }
        let resources = find_resources(cluster, &objects).await?;
        let mut hooks = HashMap::<_, Vec<_>>::new();
        for ((mut object, resource), part) in objects.into_iter().zip(resources).zip(homes) {
            settle_namespace(&mut object, &resource.0, &namespaces[part]);
            let is_hook = app.parts[part].chart.is_some() && object.annotation(hook::PHASES).is_some();
            let list = if is_hook { hooks.entry(part).or_default() } else { &mut app.objects };
            list.push(Desired::new(object, resource, part));
        }
        for (part, hooks) in hooks {
            app.parts[part].hooks = ChartHook::sorted(hooks, &mut problems);
        }
        problems.extend(find_duplicates(
            app.objects.iter().map(|desired| &desired.object).chain(app.remotes.iter().map(|remote| &remote.live)),
        ));
        if !problems.is_empty() {
            return Err(Error::Input(problems));
        }
        app.positions =
            app.objects.iter().enumerate().map(|(position, desired)| (desired.id().clone(), position)).collect();
        app.by_name = app
            .objects
            .iter()
            .enumerate()
            .map(|(position, desired)| (desired.id().name.clone(), position))
            .into_group_map();
        app.find_referrers(project, release.namespace())?;
        app.graph = graph::build(&app, release.namespace()).map_err(Error::Input)?;
        Ok(app)
    }

    pub(crate) fn position(&self, id: &ObjectId) -> Option<usize> {
        self.positions.get(id).copied()
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = &Desired> + Clone {
        self.parts.iter().flat_map(|part| &part.hooks).map(|hook| &hook.desired)
    }

    pub(crate) fn with_hooks(&self) -> impl Iterator<Item = &Desired> {
        self.objects.iter().chain(self.hooks())
    }

    /// Whether it is an object, a hook or a remote manifest of the app.
    pub(crate) fn wants(&self, id: &ObjectId) -> bool {
        self.position(id).is_some()
            || self.hooks().any(|hook| hook.id() == id)
            || self.remotes.iter().any(|remote| remote.live.id() == id)
    }

    pub(crate) fn has_module(&self, name: &str) -> bool {
        self.scope.as_ref().is_none_or(|scope| scope.iter().any(|module| module == name))
    }

    /// Whether the entry is this run's to remove, should it not be wanted.
    pub(crate) fn covers(&self, entry: &Entry) -> bool {
        self.has_module(&entry.module) && !self.spared.contains(&entry.id)
    }

    pub(crate) fn has_chart(&self, id: &ObjectId) -> bool {
        self.parts.iter().any(|part| part.chart.as_ref() == Some(id))
    }

    pub(crate) fn has_chart_of(&self, entry: &Entry) -> bool {
        entry.chart.as_ref().is_some_and(|id| self.has_chart(id))
    }

    pub(crate) fn waits_for(&self, engine: &Engine, desired: &Desired) -> bool {
        engine.options.wait
            && !self.parts[desired.part].skips_waiting
            && desired.object.annotation(annotations::WAIT) != Some("false")
    }
}

/// Gives `default` to a namespaced object that has none, and takes the namespace off any other.
pub(crate) fn settle_namespace(object: &mut Object, resource: &Resource, default: &str) {
    if resource.is_namespaced == object.id().namespace.is_empty() {
        object.set_namespace(if resource.is_namespaced { default } else { "" });
    }
}

/// For hooks from the record, which are as they were sent.
pub(crate) async fn resolve_hooks(cluster: &Cluster, objects: Vec<Object>) -> Result<Vec<ChartHook>, Error> {
    let resources = find_resources(cluster, &objects).await?;
    let desire = |(object, resource)| Desired::new(object, resource, 0);
    Ok(ChartHook::sorted(objects.into_iter().zip(resources).map(desire).collect(), &mut Vec::new()))
}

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

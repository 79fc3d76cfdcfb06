//! Berth's own project file. The comments on these types are the descriptions in its JSON Schema.

use std::collections::BTreeMap;
use std::path::Path;

use berth_manifest::{Diagnostic, FieldPath, Origin, Source as Text, ValueExt, yaml};
use berth_params::{Declaration, Params};
use berth_policy::Policy;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::dev::{Artifact, Dev, Forward, Logs};
use crate::project::DefaultNamespace;
use crate::sources::{Chart, Kustomization, Location, Source};
use crate::{Command, Hooks, Module, Problems, Project, Remote, Request, State, gather, params};

/// A Berth project.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "berth.yaml")]
struct File {
    /// The release's name.
    name: Option<String>,
    /// The release's namespace, and that of objects which name none.
    namespace: Option<String>,
    /// Where the objects come from. Paths are relative to this file.
    sources: Vec<SourceEntry>,
    /// What the app needs, by the name that `${{ params.NAME }}` has for it.
    params: BTreeMap<String, Declaration>,
    /// An image's name in the manifests, and the reference to use instead.
    images: BTreeMap<String, String>,
    /// Labels for every object. They do not go into pod templates or selectors.
    labels: BTreeMap<String, String>,
    /// Commands to run around a deploy that changes something.
    hooks: Hooks,
    /// The images that `berth dev` builds, or copies files into.
    artifacts: Vec<Artifact>,
    /// The local ports that `berth dev` and --port-forward open.
    port_forward: Vec<Forward>,
    /// How pods' logs are shown.
    logs: Logs,
    /// What `check` and preflight hold the pods to.
    policy: Option<Policy>,
    /// A folder of Config Connector's service mappings and DCL schemas.
    mappings: Option<String>,
    /// Where the release is recorded.
    state: State,
    /// Variants of the project, chosen with --target.
    targets: BTreeMap<String, Target>,
}

/// Has exactly one of `manifests`, `kustomize`, `chart` and `remoteManifests`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SourceEntry {
    /// Files, folders, globs, and https://, gs:// or s3:// URLs.
    manifests: Option<Vec<String>>,
    /// A kustomization's folder.
    kustomize: Option<String>,
    /// Others' objects in the cluster, as [NAMESPACE:]KIND/NAME, of which only the images are set.
    remote_manifests: Option<Vec<String>>,
    /// A chart's folder, archive or oci:// URL, or its name in `repo`.
    chart: Option<String>,
    /// The URL of the chart's repository.
    repo: Option<String>,
    /// The chart's version, or a range.
    version: Option<String>,
    /// What the chart sees as .Release.Name. By default, the release's name.
    name: Option<String>,
    /// What the chart sees as .Release.Namespace. By default, the release's namespace.
    namespace: Option<String>,
    /// Files of values for the chart. A later one overrides an earlier one.
    values_files: Option<Vec<String>>,
    /// Values for the chart, which override the files.
    values: Option<Map<String, Value>>,
}

/// Overrides the project's settings. Images and labels are added to the project's.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Target {
    /// The kubeconfig context to deploy to.
    context: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    images: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    state: Option<State>,
    /// Values for the parameters.
    params: Map<String, Value>,
}

pub fn json_schema() -> String {
    format!("{:#}\n", schemars::schema_for!(File).as_value())
}

pub(crate) fn read(path: &Path, request: &Request) -> Result<Project, Problems> {
    let (mut value, origin) = yaml::load_one(&Text::open(path)?)?;
    let (mut problems, within) = (Problems::new(), |keys: &[&str]| origin.descend(&FieldPath::of(keys)));
    // These two are read apart, since a name with nothing after it is not as good as absent there.
    let policy = Policy::read(value.remove_at("", "policy").unwrap_or_default(), &within(&["policy"]));
    let declared = Params::declared(&value.remove_at("", "params").unwrap_or_default(), &within(&["params"]));
    let mut params = declared.map_err(|faults| problems.extend(faults)).unwrap_or_default();
    if let Some(name) = request.target.as_deref().filter(|_| problems.is_empty()) {
        let given = params.give_all(
            &value["targets"][name]["params"],
            &within(&["targets", name, "params"]),
            &format!("target {name}"),
        );
        problems.extend(given.err());
    }
    if problems.is_empty() {
        problems.extend(params::give(&mut params, request));
    }
    // An expression over a faulty parameter would only repeat its fault.
    if problems.is_empty() {
        problems.extend(expand_settings(&mut value, &origin, &params, request));
    }
    let policy = policy.map_err(|faults| problems.extend(faults)).unwrap_or_default();
    let mut file: File = match berth_manifest::decode(value, &origin, &[]) {
        Ok(file) if problems.is_empty() => file,
        result => return Err([result.err().unwrap_or_default(), problems].concat()),
    };
    let target = match &request.target {
        None => Target::default(),
        Some(name) => file.targets.remove(name).ok_or_else(|| {
            Diagnostic::new(format!("{} has no target `{name}`", path.display()))
                .suggest(name, file.targets.keys().map(String::as_str))
        })?,
    };

    let folder = path.parent().unwrap_or(Path::new(""));
    let dev = Dev { artifacts: file.artifacts, forwards: file.port_forward, logs: file.logs };
    let mut module = Module {
        hooks: file.hooks.anchored(folder, &origin.descend(&FieldPath::of(&["hooks"])))?,
        dev: Some(Ok(dev.anchored(folder, &origin, &FieldPath::of(&["artifacts"]))?)),
        ..Module::default()
    };
    let add = |(index, entry): (usize, SourceEntry)| {
        entry.add_to(&mut module, folder, &origin.descend(&FieldPath::of(&["sources"]).index(index)))
    };
    gather(file.sources.into_iter().enumerate().map(add))?;
    let mut project = Project {
        name: target.name.or(file.name),
        namespace: target.namespace.or(file.namespace),
        context: target.context,
        state: target.state.unwrap_or(file.state),
        policy,
        params,
        mappings: file.mappings.map(|mappings| folder.join(mappings)),
        has_expressions: true,
        modules: vec![module],
        labels: file.labels.into_iter().chain(target.labels).collect(),
        ..Project::default()
    };
    let place = |name: &str| origin.place(&FieldPath::of(&["images", name]));
    let images = file.images.iter().chain(&target.images);
    gather(images.map(|(name, reference)| {
        project.images.set(name, reference).map_err(|problem| problem.at(place(name)).into())
    }))?;
    Ok(project)
}

/// Evaluates all but the charts' values, which wait for what is generated and provisioned.
fn expand_settings(file: &mut Value, origin: &Origin, params: &Params, request: &Request) -> Problems {
    let target = FieldPath::of(&["targets", request.target.as_deref().unwrap_or_default()]);
    let expand = |file: &mut Value, release, keys: &[&str]| {
        let evaluator = params.early_evaluator(release);
        let paths = keys.iter().flat_map(|key| [FieldPath::of(&[key]), target.key(key)]);
        paths
            .flat_map(|path| path.get_mut(file).map(|value| evaluator.expand(value, &origin.descend(&path))))
            .flatten()
            .collect_vec()
    };
    let flags = [request.name.as_deref(), request.namespace.as_deref()];
    let mut problems = expand(file, flags, &["name", "namespace", "context", "state", "mappings"]);
    if request.command == Command::Manage {
        ["sources", "images", "labels", "hooks", "artifacts", "portForward"]
            .iter()
            .for_each(|key| drop(file.remove_at("", key)));
        return problems;
    }
    let [name, namespace] =
        ["name", "namespace"].map(|key| target.get(file)[key].as_str().or(file[key].as_str()).map(str::to_owned));
    let sources = (0..file["sources"].items().len()).map(|index| format!("/sources/{index}")).collect_vec();
    let values = sources.iter().map(|source| file.remove_at(source, "values")).collect_vec();
    problems.extend(expand(
        file,
        [flags[0].or(name.as_deref()), flags[1].or(namespace.as_deref())],
        &["sources", "images", "labels", "hooks", "artifacts", "portForward"],
    ));
    for (source, values) in sources.iter().zip(values) {
        file.pointer_mut(source)
            .zip(values)
            .into_iter()
            .for_each(|(source, values)| source.set_at(&["values"], values));
    }
    problems
}

impl SourceEntry {
    fn add_to(self, module: &mut Module, folder: &Path, origin: &Origin) -> Result<(), Problems> {
        let place = |key: &str| origin.place(&FieldPath::of(&[key]));
        let locations = |texts: Vec<String>| texts.iter().map(|text| Location::parse(text, folder)).collect();
        let is_for_chart = [&self.repo, &self.version, &self.name, &self.namespace].iter().any(|text| text.is_some())
            || self.values.is_some()
            || self.values_files.is_some();
        match (self.manifests, self.kustomize, self.remote_manifests, self.chart) {
            (None, None, None, Some(chart)) => module.sources.push(Source::Chart(Box::new(Chart {
                location: if self.repo.is_some() { chart } else { Chart::locate(&chart, folder) },
                repo: self.repo,
                version: self.version,
                name: self.name,
                namespace: self.namespace.map_or(DefaultNamespace::Release, DefaultNamespace::Named),
                values_files: locations(self.values_files.unwrap_or_default()),
                values: self.values.unwrap_or_default(),
                values_origin: Some(origin.descend(&FieldPath::of(&["values"]))),
                ..Chart::default()
            }))),
            _ if is_for_chart => {
                return Err(Diagnostic::new("this source has settings that only a `chart` takes").at(place("")).into());
            }
            (Some(manifests), None, None, None) => module.sources.push(Source::Manifests(locations(manifests))),
            (None, Some(path), None, None) => {
                module.sources.push(Source::Kustomization(Kustomization::new(&path, folder, Vec::new())))
            }
            (None, None, Some(remotes), None) => {
                module
                    .remotes
                    .extend(gather(remotes.iter().map(|remote| Ok(Remote::parse(remote, place("remoteManifests"))?)))?);
            }
            _ => {
                let problem = Diagnostic::new(
                    "a source needs exactly one of `manifests`, `kustomize`, `chart` and `remoteManifests`",
                );
                return Err(problem.at(place("")).into());
            }
        }
        Ok(())
    }
}

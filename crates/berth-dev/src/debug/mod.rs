//! Rewrites pods so that a debugger can attach, in the way that IDEs expect of Skaffold.

mod runtime;

use std::collections::HashSet;

use berth_manifest::{Diagnostic, FieldPath, Object, ValueExt, kinds, pod};
use berth_project::Project;
use berth_project::dev::{Artifact, Port};
use itertools::Itertools;
use serde_json::{Map, Value, json};

pub use self::runtime::Protocol;
use self::runtime::{Launch, Runtime};
use crate::{Problems, Reporter, program};

const CONFIG: &str = "debug.cloud.google.com/config";
const PROBE_TIMEOUTS: &str = "debug.cloud.google.com/probe-timeouts";
const SUPPORT_IMAGES: &str = "gcr.io/k8s-skaffold/skaffold-debug-support";
const VOLUME: &str = "debugging-support-files";
const PROBE_SECONDS: u64 = 600;

/// One of the project's own images.
struct Debuggee {
    artifact: String,
    reference: String,
    runtime: Option<Runtime>,
    /// As an image has it: `Entrypoint`, `Cmd`, `Env` and `WorkingDir`.
    config: Value,
}

pub(crate) struct Debugger {
    debuggees: Vec<Debuggee>,
    protocol: Protocol,
    reporter: Reporter,
}

/// Those of a pod's debuggers.
pub(crate) fn ports(pod: &Value) -> Vec<Port> {
    let config: Value = serde_json::from_str(pod["metadata"]["annotations"][CONFIG].text()).unwrap_or_default();
    let ports = config.entries().flat_map(|(_, container)| container["ports"].entries());
    ports.filter_map(|(_, port)| port.count().try_into().ok()).map(Port::Number).collect()
}

impl Debugger {
    pub(crate) async fn new(
        project: &Project,
        artifacts: &[Artifact],
        protocol: Protocol,
        reporter: Reporter,
    ) -> Result<Self, Problems> {
        let mut debuggees = Vec::new();
        for name in artifacts.iter().map(|artifact| artifact.image.as_str()).chain(project.image_names()).unique() {
            let (artifact, reference) = (artifacts.iter().find(|own| own.image == name), project.image(name, None)?);
            let runtime = artifact.and_then(|own| {
                Some(Runtime::named(own.runtime_type.as_ref()?).map_err(|problem| problem.at(own.place.clone())))
            });
            let config = match program::local_image(&reference).await {
                Some(config) => config,
                None => berth_project::image_config(&reference).await.unwrap_or_else(|reason| {
                    let warning = Diagnostic::new(format!(
                        "neither Docker nor its registry has given the settings of {reference}"
                    ));
                    reporter
                        .warn(warning.note(reason).note("only the command and the variables in the manifests count"));
                    Value::Null
                }),
            };
            debuggees.push(Debuggee { artifact: name.to_owned(), reference, runtime: runtime.transpose()?, config });
        }
        if debuggees.is_empty() {
            return Err(Diagnostic::new("there is no image to debug")
                .hint("list it under `artifacts`, or name it with --image")
                .into());
        }
        Ok(Self { debuggees, protocol, reporter })
    }

    pub(crate) fn rewrite(&self, object: &mut Object) {
        let Some(keys) = pod::template_keys(object.id().group_kind()) else { return };
        let (id, place) = (object.id().clone(), object.name_place());
        let Some(template) = FieldPath::of(keys).get_mut(object.body_mut()) else { return };
        if template["metadata"]["annotations"][CONFIG].is_string() {
            return;
        }
        let declared = template["spec"]["containers"].items().iter().flat_map(|container| container["ports"].items());
        let mut taken = declared.map(|port| port["containerPort"].count()).collect();
        let (timeout, mut config, mut runtimes) = (probe_seconds(template), Map::new(), Vec::new());
        for container in template.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten() {
            let name = container["name"].text().to_owned();
            let Some(debuggee) = self.debuggees.iter().find(|own| own.runs_in(container)) else { continue };
            match self.prepare(debuggee, container, &mut taken) {
                Ok((runtime, description)) => {
                    timeout.iter().for_each(|seconds| lengthen_probes(container, *seconds));
                    config.insert(name, description);
                    runtimes.push(runtime);
                }
                Err(problem) => {
                    let message = format!("container {name} of {id} is left as it is: {}", problem.message);
                    self.reporter.warn(Diagnostic { message, ..problem }.at(place.clone()));
                }
            }
        }
        if config.is_empty() {
            return;
        }
        template.set_at(&["metadata", "annotations", CONFIG], Value::Object(config).to_string());
        let supported = runtimes.into_iter().unique().filter(|runtime| runtime.needs_files()).collect_vec();
        for runtime in &supported {
            let (name, image) = (format!("install-{runtime}-debug-support"), format!("{SUPPORT_IMAGES}/{runtime}"));
            append(
                &mut template["spec"],
                "initContainers",
                json!({"name": name, "image": image, "volumeMounts": [mount()]}),
            );
        }
        if !supported.is_empty() {
            append(&mut template["spec"], "volumes", json!({"name": VOLUME, "emptyDir": {}}));
        }
        let is_scaled = matches!(
            id.group_kind(),
            kinds::DEPLOYMENT | kinds::REPLICA_SET | kinds::REPLICATION_CONTROLLER | kinds::STATEFUL_SET
        );
        if is_scaled && object.body()["spec"]["replicas"].count() > 1 {
            object.body_mut().set_at(&["spec", "replicas"], 1);
        }
    }

    /// Gives the container's entry in the annotation too.
    fn prepare(
        &self,
        debuggee: &Debuggee,
        container: &mut Value,
        taken: &mut HashSet<i64>,
    ) -> Result<(Runtime, Value), Diagnostic> {
        let mut launch = Launch::of(container, &debuggee.config);
        let unknown = || Diagnostic::new("its runtime is not known").hint("give its artifact a `runtimeType`");
        let runtime = debuggee.runtime.or_else(|| launch.runtime()).ok_or_else(unknown)?;
        let free_port = |first: i64| (first..).find(|port| !taken.contains(port)).unwrap_or(first);
        let port = runtime.enable(&mut launch, self.protocol, free_port)?;
        launch.write_to(container)?;
        let mut description = json!({"artifact": debuggee.artifact, "runtime": runtime.to_string()});
        if let Some(folder) =
            container["workingDir"].as_str().or(debuggee.config["WorkingDir"].as_str()).filter(|own| !own.is_empty())
        {
            description["workingDir"] = folder.into();
        }
        if let Some((name, number)) = port {
            description["ports"] = json!({name: number});
            if taken.insert(number) {
                append(container, "ports", json!({"name": name, "containerPort": number}));
            }
        }
        if runtime.needs_files() {
            append(container, "volumeMounts", mount());
        }
        Ok((runtime, description))
    }
}

impl Debuggee {
    fn runs_in(&self, container: &Value) -> bool {
        let name = |reference| berth_manifest::Image::parse(reference).map(|image| image.name);
        name(&self.reference) == name(container["image"].text())
    }
}

fn mount() -> Value {
    json!({"name": VOLUME, "mountPath": "/dbg"})
}

fn append(parent: &mut Value, list: &str, item: Value) {
    parent.child_list(list).into_iter().for_each(|items| items.push(item.clone()));
}

/// `None` if the probes are to stay as they are.
fn probe_seconds(template: &Value) -> Option<u64> {
    match template["metadata"]["annotations"][PROBE_TIMEOUTS].as_str() {
        Some("skip") => None,
        text => Some(
            text.and_then(|text| humantime::parse_duration(text).ok())
                .map_or(PROBE_SECONDS, |timeout| timeout.as_secs()),
        ),
    }
}

/// A process at a breakpoint answers no request.
fn lengthen_probes(container: &mut Value, seconds: u64) {
    for key in ["livenessProbe", "readinessProbe", "startupProbe"] {
        let (probe, timeout) = (&container[key], &container[key]["timeoutSeconds"]);
        if probe["httpGet"].is_object() && (timeout.is_null() || timeout.as_u64().is_some_and(|own| own < seconds)) {
            container[key]["timeoutSeconds"] = seconds.into();
        }
    }
}

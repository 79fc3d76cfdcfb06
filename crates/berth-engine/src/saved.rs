//! A plan in a file: the app as it was rendered, and what the plan assumed of the cluster.

use std::collections::HashMap;

use berth_cluster::{OptionalExt, Resource};
use berth_manifest::{Diagnostic, Digest, ObjectId, Source, kinds};
use berth_params::Memory;
use berth_project::{Outline, Project};
use berth_state::{Part, ReleaseId, Stored};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::app::App;
use crate::live::LiveObject;
use crate::{Action, Engine, Error, Goal, Options, Plan};

/// Another version may make other objects of the same file.
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    berth_plan: String,
    pub release: ReleaseId,
    pub state_namespace: String,
    pub project: Outline,
    cluster: Identity,
    /// The resource version of the release's head.
    head: Option<String>,
    adopt: bool,
    create_namespace: bool,
    delete_data: bool,
    preflight: bool,
    params: Option<Memory>,
    parts: Vec<(Part, Vec<Value>)>,
    assumptions: Vec<(ObjectId, Assumption)>,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    server: String,
    /// Of the namespace kube-system, if the user may read it.
    uid: Option<String>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Assumption {
    action: Action,
    live: Option<Digest>,
    body: Option<Digest>,
}

impl SavedPlan {
    pub fn read(file: &Source) -> Result<Self, Diagnostic> {
        let fault = |what: String| {
            Diagnostic::new(format!("{} {what}", file.name())).hint("`berth plan --output FILE` makes one")
        };
        // A parser's message could quote a Secret.
        let saved: Value = serde_json::from_str(file.text()).unwrap_or_default();
        match saved["berthPlan"].as_str() {
            Some(VERSION) => serde_json::from_value(saved).map_err(|_| fault("is a damaged plan".into())),
            Some(other) => Err(fault(format!("is a plan of Berth {other}, and this is Berth {VERSION}"))),
            None => Err(fault("is not a saved plan, or is cut short".into())),
        }
    }

    /// The flags that the plan was made with.
    pub fn options(&self) -> Options {
        let Self { adopt, create_namespace, delete_data, preflight, .. } = *self;
        Options { adopt, create_namespace, delete_data, preflight, ..Options::default() }
    }

    /// The app, if this is still the cluster and the release that were planned for.
    pub(crate) async fn open(&self, engine: &Engine, project: &Project, stored: Option<&Stored>) -> Result<App, Error> {
        let (then, now) = (&self.cluster, Identity::of(engine).await?);
        if !then.uid.as_ref().zip(now.uid.as_ref()).map_or(then.server == now.server, |(then, now)| then == now) {
            let problem = stale(format!("the plan was made for another cluster than {}", engine.cluster.name()));
            return Err(Error::Refused(problem.note(format!("that one was at {}", then.server)).into()));
        }
        if stored.map(|stored| &stored.resource_version) != self.head.as_ref() {
            let mut problem = stale(format!("release {} has changed since the plan was made", self.release));
            let latest = stored.map(|stored| &stored.head.latest);
            problem.notes.extend(latest.map(|latest| format!("{} made revision {}", latest.by, latest.number)));
            return Err(Error::Refused(problem.into()));
        }
        let mut app = App::restore(engine, project, self.parts.clone()).await?;
        app.params.memory = self.params.clone().unwrap_or_default();
        app.params.memory.teach(&engine.redactor);
        Ok(app)
    }

    /// Refuses a fresh plan that is not the one that was reviewed.
    pub(crate) fn check(&self, plan: &Plan) -> Result<(), Error> {
        let now = assumptions(plan);
        let [then, now] =
            [&self.assumptions, &now].map(|all| all.iter().map(|(id, own)| (id, own)).collect::<HashMap<_, _>>());
        let changed = then.keys().chain(now.keys()).filter(|id| then.get(*id) != now.get(*id)).sorted().dedup();
        let problems = changed.map(|id| stale(format!("{id} has changed since the plan was made"))).collect_vec();
        if problems.is_empty() { Ok(()) } else { Err(Error::Refused(problems)) }
    }
}

fn stale(message: String) -> Diagnostic {
    Diagnostic::new(message).hint("make a new plan")
}

impl Identity {
    async fn of(engine: &Engine) -> Result<Self, Error> {
        let namespaces = Resource::built_in(kinds::NAMESPACE);
        let system = engine.cluster.metadata(namespaces.at("", "kube-system")).await.if_allowed()?.flatten();
        Ok(Self { server: engine.cluster.server().to_owned(), uid: system.map(|system| system.uid) })
    }
}

impl Engine {
    /// Plans a deploy, and gives what [`Goal::Saved`] needs to carry it out later.
    pub async fn plan_to_save(&self, project: &Project) -> Result<(Plan, SavedPlan), Error> {
        let (app, plan) = self.plan_app(project, Goal::Deploy).await?;
        let Options { adopt, create_namespace, delete_data, preflight, .. } = self.options;
        let parts = app.snapshot(&plan).into_iter();
        let saved = SavedPlan {
            berth_plan: VERSION.to_owned(),
            release: plan.release.clone(),
            state_namespace: self.store.namespace().to_owned(),
            project: project.outline(),
            cluster: self.interruptible(Identity::of(self)).await?,
            head: plan.stored.as_ref().map(|stored| stored.resource_version.clone()),
            adopt,
            create_namespace,
            delete_data,
            preflight,
            params: Some(app.params.memory.clone()).filter(|memory| !memory.is_empty()),
            parts: parts
                .map(|(part, objects)| (part, objects.iter().map(|object| object.body().clone()).collect()))
                .collect(),
            assumptions: assumptions(&plan),
        };
        Ok((plan, saved))
    }
}

fn assumptions(plan: &Plan) -> Vec<(ObjectId, Assumption)> {
    let steps: HashMap<_, _> = plan.steps.iter().map(|step| (&step.change.object, step)).collect();
    let is_borrowed = |id: &ObjectId| plan.borrowings.iter().any(|borrowing| borrowing.change.object == *id);
    let assume = |change: &crate::Change| {
        let (id, step) = (&change.object, steps.get(&change.object));
        let live = plan.live.get(id).filter(|live| live.metadata.deletion_timestamp.is_none());
        let live = match change.action {
            _ if is_borrowed(id) => Some(json!(change.fields)),
            // These are not the release's as they stand, and a finished Job may clean itself up.
            Action::Run | Action::Keep => None,
            Action::Unchanged if id.is(kinds::JOB) => None,
            _ => live.map(|live| edition(live, step.is_some_and(|step| step.is_autoscaled))),
        };
        let (live, body) = (live.map(|live| Digest::of(live.to_string())), step.map(|step| step.digest));
        (id.clone(), Assumption { action: change.action, live, body })
    };
    plan.changes().map(assume).collect()
}

/// Changes when somebody writes the object, but not when a controller reports on it or an autoscaler does its job.
fn edition(live: &LiveObject, is_autoscaled: bool) -> Value {
    let metadata = &live.metadata;
    if !live.resource.has_status {
        return json!([metadata.uid, metadata.resource_version]);
    }
    if is_autoscaled {
        let others = metadata.managed_fields.iter().filter(|owner| owner.subresource.is_empty());
        let others = others.filter(|owner| owner.manager != berth_cluster::FIELD_MANAGER).collect_vec();
        return json!([metadata.uid, crate::ownership::fingerprint(metadata, true), others]);
    }
    let writes = metadata.managed_fields.iter().filter(|owner| owner.subresource != "status").collect_vec();
    json!([metadata.uid, metadata.generation, metadata.labels, writes])
}

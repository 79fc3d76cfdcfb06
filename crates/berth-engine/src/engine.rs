use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cluster, Notice};
use berth_manifest::{Diagnostic, ObjectId, Redactor, kinds};
use berth_project::Project;
use berth_state::{Counts, Lock, LockOptions, Operation, Outcome, ReleaseId, Store};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, try_join};
use serde::Serialize;

use crate::app::App;
use crate::ownership::Owner;
use crate::{Error, Event, Plan, plan, preflight, run};

/// How often a plan is made again because the cluster moved on. Under the lock, it can only move on once.
const MAX_REPLANS: usize = 5;

#[derive(Debug, Clone)]
pub struct Options {
    /// Take over objects that exist and are not this release's.
    pub adopt: bool,
    /// The same, but not from a release or a controller.
    pub adopt_unclaimed: bool,
    pub delete_data: bool,
    pub create_namespace: bool,
    /// Without it, only changed objects get a dry run, for their diff.
    pub preflight: bool,
    pub wait: bool,
    /// Wait until the timeout, whatever ails the pods.
    pub tolerates_failures: bool,
    /// Run the hooks of the project and of its charts.
    pub hooks: bool,
    /// For writing, waiting and pruning together.
    pub timeout: Duration,
    pub lock: LockOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            adopt: false,
            adopt_unclaimed: false,
            delete_data: false,
            create_namespace: false,
            preflight: true,
            wait: true,
            tolerates_failures: false,
            hooks: true,
            timeout: Duration::from_secs(600),
            lock: LockOptions { timeout: Duration::ZERO, duration: Duration::from_secs(15) },
        }
    }
}

impl Options {
    pub(crate) fn adopts(&self, owner: &Owner) -> bool {
        self.adopt || self.adopt_unclaimed && matches!(owner, Owner::Managers(_))
    }
}

/// How a successful run ended.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub release: ReleaseId,
    pub operation: Operation,
    pub outcome: Outcome,
    /// Absent if there was nothing to delete.
    pub revision: Option<u64>,
    /// Whether the run wrote anything at all.
    pub changed: bool,
    pub counts: Counts,
    /// The Secrets in which a deleted release still lists what it has kept.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub record: Vec<ObjectId>,
}

/// Works on one release.
pub struct Engine {
    pub(crate) cluster: Cluster,
    pub(crate) store: Store,
    pub(crate) options: Options,
    pub(crate) redactor: Arc<Redactor>,
    listener: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    interruption: Shared<BoxFuture<'static, ()>>,
}

impl Engine {
    /// When `interruption` resolves, the run records what it has done, releases the lock and returns.
    pub fn new(
        store: Store,
        options: Options,
        redactor: Arc<Redactor>,
        listener: impl Fn(Event<'_>) + Send + Sync + 'static,
        interruption: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let listener = Arc::new(listener);
        let cluster = store.cluster().observed({
            let (listener, redactor) = (listener.clone(), redactor.clone());
            move |notice| match notice {
                Notice::Warning { subject, text } if preflight::is_echo(subject, text) => {}
                Notice::Warning { subject, text } => {
                    listener(Event::Warning(&Diagnostic::new(format!("{subject}: {}", redactor.text(text)))));
                }
                Notice::Retrying { subject, error } => {
                    listener(Event::Note {
                        message: &format!("retrying {subject}: {}", redactor.text(&error.to_string())),
                    });
                }
            }
        });
        let store = store.through(cluster.clone());
        Self { cluster, store, options, redactor, listener, interruption: interruption.boxed().shared() }
    }

    /// A delete needs the project only to know which modules are meant.
    pub async fn plan(&self, project: &Project, operation: Operation) -> Result<Plan, Error> {
        self.interruptible(self.replanning(async || Ok(self.prepare(project, operation).await?.1))).await
    }

    /// `confirm` is asked about each plan that changes an object, just after its [`Event::Plan`].
    ///
    /// The plan is made without the lock, so that a run with nothing to do writes nothing. Recording the intent then
    /// fails if another run came in between, and the project is rendered and planned again with the lock held.
    pub async fn run(
        &self,
        project: &Project,
        operation: Operation,
        confirm: impl AsyncFn(&Plan) -> bool,
    ) -> Result<Summary, Error> {
        if operation == Operation::Delete && !self.interruptible(self.has_traces()).await? {
            let (release, counts, outcome) = (self.store.release().clone(), Counts::default(), Outcome::Deleted);
            return Ok(Summary {
                release,
                operation,
                outcome,
                revision: None,
                changed: false,
                counts,
                record: Vec::new(),
            });
        }
        let mut lock = None;
        let attempt = async || {
            let decide = async {
                let (app, plan) = self.prepare(project, operation).await?;
                if !plan.terminating.is_empty() {
                    run::await_terminating(self, &plan).await?;
                    return Err(berth_state::Error::Changed(plan.release).into());
                }
                self.emit(Event::Plan(&plan));
                if plan.counts.writes() > 0 && !confirm(&plan).await {
                    return Err(Error::Declined);
                }
                Ok((app, plan))
            };
            let (app, plan) = self.interruptible(decide).await?;
            run::execute(self, project, &app, plan, &mut lock).await
        };
        let result = self.replanning(attempt).await;
        self.unlock(&mut lock).await;
        result
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        (self.listener)(event);
    }

    pub(crate) async fn interruptible<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            result = work => result.map_err(|error| error.redacted(&self.redactor)),
            () = self.interruption.clone() => Err(Error::Interrupted),
        }
    }

    /// A run that was killed before its first record, or after its last, leaves chunks or a Lease and no head.
    async fn has_traces(&self) -> Result<bool, Error> {
        let (secrets, holder) = try_join!(self.store.secrets(), Lock::holder(&self.store))?;
        let has_traces = !secrets.is_empty() || holder.is_some();
        if !has_traces {
            self.check_not_recorded_elsewhere().await?;
        }
        Ok(has_traces)
    }

    /// A second record would know nothing of the first one's objects, and never prune them.
    pub(crate) async fn check_not_recorded_elsewhere(&self) -> Result<(), Error> {
        let Some(home) = self.store.other_home().await? else { return Ok(()) };
        let problem = Diagnostic::new(format!(
            "release {} is recorded in the namespace {home}, not in {}",
            self.store.release(),
            self.store.namespace()
        ));
        Err(Error::Refused(
            problem.hint(format!("pass --state-namespace {home}, or set `state.namespace` to it")).into(),
        ))
    }

    async fn prepare(&self, project: &Project, operation: Operation) -> Result<(App, Plan), Error> {
        let resolve = async |head| {
            let (rendered, remotes) = self.render_at(project, head).await?;
            App::resolve(&self.cluster, self.store.release(), project, rendered, remotes).await
        };
        let (stored, app) = if operation == Operation::Delete {
            (self.store.head().await?, App::empty(project))
        } else if project.has_charts() || project.params.remembers() {
            // What a chart looks up or a release remembers must not be older than the head that the intent will be checked against.
            let stored = self.store.head().await?;
            let app = resolve(stored.as_ref().map(|stored| stored.head.clone())).await?;
            (stored, app)
        } else {
            // The connection is made while files are read, and bad input is reported even if that fails.
            let (stored, app) = try_join!(self.store.head().map(Ok), resolve(None))?;
            (stored?, app)
        };
        self.memory(stored.as_ref().map(|stored| &stored.head))?.teach(&self.redactor);
        app.with_hooks()
            .filter(|desired| desired.id().is(kinds::SECRET))
            .for_each(|secret| self.redactor.learn(secret.body()));
        let plan = plan::build(self, project, &app, operation, stored).await?;
        app.images.unused().iter().for_each(|warning| self.emit(Event::Warning(warning)));
        Ok((app, plan))
    }

    /// Runs `attempt` again each time that it finds the release changed.
    pub(crate) async fn replanning<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
        for _ in 0..MAX_REPLANS {
            match attempt().await {
                Err(Error::State(berth_state::Error::Changed(_))) => self.cluster.forget_discovery(),
                result => return result,
            }
        }
        attempt().await
    }

    pub(crate) async fn unlock(&self, lock: &mut Option<Lock>) {
        let Some(lock) = lock.take() else { return };
        if let Err(error) = lock.release().await {
            self.emit(Event::Warning(&Diagnostic::new(format!("the lock is left to expire: {error}"))));
        }
    }
}

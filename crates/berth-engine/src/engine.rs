use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cluster, Notice};
use berth_manifest::{Diagnostic, ObjectId, Redactor, kinds};
use berth_project::Project;
use berth_state::{Counts, Lock, LockOptions, Operation, Outcome, ReleaseId, Store, Stored};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, try_join};
use jiff::Timestamp;
use serde::Serialize;

use crate::app::App;
use crate::lists::Lists;
use crate::ownership::Owner;
use crate::plan::Survey;
use crate::rendering::Rendering;
use crate::rollback::Undoing;
use crate::{Error, Event, Plan, SavedPlan, plan, preflight, references, run};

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
    /// Without it, only objects that exist and change get a dry run, for their diff.
    pub preflight: bool,
    pub wait: bool,
    /// Wait until the timeout, whatever ails the pods.
    pub tolerates_failures: bool,
    /// Run the hooks of the project and of its charts.
    pub hooks: bool,
    pub rolls_back_on_failure: bool,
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
            rolls_back_on_failure: false,
            timeout: Duration::from_secs(600),
            lock: LockOptions::default(),
        }
    }
}

impl Options {
    pub(crate) fn adopts(&self, owner: &Owner) -> bool {
        self.adopt || self.adopt_unclaimed && matches!(owner, Owner::Managers(_))
    }
}

/// What the cluster is to match.
#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Deploy,
    Saved(&'a SavedPlan),
    /// By default, to the previous revision.
    Rollback(Option<u64>),
    Delete,
}

/// How a successful run ended.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub release: ReleaseId,
    pub operation: Operation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restores: Option<u64>,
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

impl Summary {
    fn of_nothing_to_delete(release: &ReleaseId) -> Self {
        let (operation, outcome, counts) = (Operation::Delete, Outcome::Deleted, Counts::default());
        Self {
            release: release.clone(),
            operation,
            restores: None,
            outcome,
            revision: None,
            changed: false,
            counts,
            record: Vec::new(),
        }
    }
}

/// Works on one release.
#[derive(Clone)]
pub struct Engine {
    pub(crate) cluster: Cluster,
    pub(crate) store: Store,
    pub(crate) options: Options,
    pub(crate) redactor: Arc<Redactor>,
    pub(crate) undoing: Option<Arc<Undoing>>,
    pub(crate) listener: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    pub(crate) interruption: Shared<BoxFuture<'static, ()>>,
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
        let interruption = interruption.boxed().shared();
        Self { cluster, store, options, redactor, undoing: None, listener, interruption }
    }

    /// The same engine, for a run that something else may interrupt.
    #[must_use]
    pub fn until(&self, interruption: impl Future<Output = ()> + Send + 'static) -> Self {
        Self { interruption: interruption.boxed().shared(), ..self.clone() }
    }

    #[must_use]
    pub fn with_options(&self, options: Options) -> Self {
        Self { options, ..self.clone() }
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn redactor(&self) -> &Arc<Redactor> {
        &self.redactor
    }

    pub fn interrupted(&self) -> impl Future<Output = ()> + use<> {
        self.interruption.clone()
    }

    /// A delete or a rollback needs the project only for its policy, and to know which modules are meant.
    pub async fn plan(&self, project: &Project, goal: Goal<'_>) -> Result<Plan, Error> {
        let (app, plan) = self.plan_app(project, goal).await?;
        crate::discard(app);
        Ok(plan)
    }

    pub(crate) async fn plan_app(&self, project: &Project, goal: Goal<'_>) -> Result<(App, Plan), Error> {
        self.interruptible(self.replanning(async || self.prepare(project, goal).await)).await
    }

    /// `confirm` is asked about each plan, just after its [`Event::Plan`].
    ///
    /// The plan is made without the lock, so that a run with nothing to do writes nothing. Recording the intent then
    /// fails if another run came in between, and the project is rendered and planned again with the lock held.
    pub async fn run(
        &self,
        project: &Project,
        goal: Goal<'_>,
        confirm: impl AsyncFn(&Plan) -> bool,
    ) -> Result<Summary, Error> {
        let mut lock = None;
        let result = self.run_with(project, goal, confirm, &mut lock).await;
        self.release_lock(&mut lock).await;
        result
    }

    pub(crate) async fn run_with(
        &self,
        project: &Project,
        goal: Goal<'_>,
        confirm: impl AsyncFn(&Plan) -> bool,
        lock: &mut Option<Lock>,
    ) -> Result<Summary, Error> {
        let attempt = async || {
            let decide = async {
                let prepared = self.prepare(project, goal);
                // Bad input is reported at once, whatever the cluster does.
                let ((app, plan), traces) = try_join!(prepared, self.store.traces().map(Ok))?;
                // A run that was killed before its first record, or after its last, leaves chunks or a Lease and no head.
                let traces = if plan.operation == Operation::Delete && plan.stored.is_none() {
                    let traces = traces?;
                    if traces.is_empty() {
                        return self.check_not_recorded_elsewhere().await.map(|()| None);
                    }
                    Some(traces)
                } else {
                    traces.ok()
                };
                if !plan.terminating.is_empty() {
                    run::await_terminating(self, &plan).await?;
                    return Err(berth_state::Error::Changed(plan.release).into());
                }
                self.emit(Event::Plan(&plan));
                if !confirm(&plan).await {
                    return Err(Error::Declined);
                }
                Ok(Some((app, plan, traces)))
            };
            let Some((app, mut plan, traces)) = self.interruptible(decide).await? else {
                return Ok(Summary::of_nothing_to_delete(self.store.release()));
            };
            match Box::pin(run::execute(self, project, &app, &mut plan, lock)).await {
                Ok(summary) => {
                    let found = traces.zip(plan.stored.as_ref()).filter(|_| !summary.changed);
                    if found.is_some_and(|(traces, stored)| self.store.has_litter(traces, &stored.head)) {
                        self.interruptible(self.clear_litter(lock).map(Ok)).await?;
                    }
                    crate::discard((app, plan));
                    Ok(summary)
                }
                Err(Error::Failed(mut problems)) if self.options.rolls_back_on_failure && lock.is_some() => {
                    match self.undo(project, &plan, lock).await {
                        Ok(result) => problems.last_mut().into_iter().for_each(|last| last.notes.push(result.clone())),
                        Err(error) => {
                            let faults = error.into_diagnostics().into_iter();
                            problems.extend(faults.map(|fault| fault.note("this has stopped the rollback")));
                        }
                    }
                    Err(Error::Failed(problems))
                }
                Err(error) => Err(error),
            }
        };
        self.replanning(attempt).await
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        (self.listener)(event);
    }

    pub(crate) async fn timed<T>(&self, step: &'static str, work: impl Future<Output = T>) -> T {
        let (start, result) = (Timestamp::now(), work.await);
        self.emit(Event::Timed { step, start, end: Timestamp::now() });
        result
    }

    pub(crate) async fn interruptible<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            result = work => result.map_err(|error| error.redacted(&self.redactor)),
            () = self.interruption.clone() => Err(Error::Interrupted),
        }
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

    async fn prepare(&self, project: &Project, goal: Goal<'_>) -> Result<(App, Plan), Error> {
        let lists = &Lists::new(&self.cluster, self.store.release());
        let resolve = async |head| {
            let Rendering { rendered, remotes, read } = self.timed("render", self.render_at(project, head)).await?;
            lists.foresee_from_files(&rendered);
            let app = App::resolve(&self.cluster, self.store.release(), project, rendered, remotes).await?;
            references::check_not_in_app(&app, read).map(|()| app)
        };
        self.cluster.discover_ahead();
        let deploys = !matches!(goal, Goal::Delete);
        let survey = async |stored: Option<&Stored>| Survey::of(self, project, lists, stored, deploys).await;
        let read_and_survey = async { survey(self.store.head().await?.as_ref()).await };
        let (operation, (survey, mut app)) = match goal {
            Goal::Delete => (Operation::Delete, (read_and_survey.await?, App::empty(project))),
            Goal::Rollback(number) => {
                let stored = self.existing_head().await?;
                (Operation::Rollback, try_join!(survey(Some(&stored)), self.recall(project, &stored, number))?)
            }
            Goal::Saved(saved) => {
                let stored = self.store.head().await?;
                (Operation::Deploy, try_join!(survey(stored.as_ref()), saved.open(self, project, stored.as_ref()))?)
            }
            // What a chart looks up or a release remembers must not be older than the head that the intent replaces.
            Goal::Deploy if project.has_charts() || project.params.remembers() => {
                let stored = self.store.head().await?;
                let head = stored.as_ref().map(|stored| stored.head.clone());
                (Operation::Deploy, try_join!(survey(stored.as_ref()), resolve(head))?)
            }
            Goal::Deploy => {
                // The connection is made while files are read, and bad input is reported even if that fails.
                let (survey, app) = try_join!(read_and_survey.map(Ok), resolve(None))?;
                (Operation::Deploy, (survey?, app))
            }
        };
        app.spared.extend(self.undoing.iter().flat_map(|undoing| undoing.spared.clone()));
        self.memory(survey.stored.as_ref().map(|stored| &stored.head))?.teach(&self.redactor);
        app.with_hooks()
            .filter(|desired| desired.id().is(kinds::SECRET))
            .for_each(|secret| self.redactor.learn(secret.body()));
        let plan = self.timed("plan", Box::pin(plan::build(self, project, &mut app, operation, survey, lists))).await?;
        if let Goal::Saved(saved) = goal {
            saved.check(&plan)?;
        }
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
}

use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cluster, Notice};
use berth_manifest::{Diagnostic, Object, ObjectId, kinds};
use berth_state::{Counts, Lock, LockOptions, Operation, Outcome, ReleaseId, Store, Stored};
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, try_join};
use serde::Serialize;

use crate::app::App;
use crate::redact::Redactor;
use crate::{Error, Event, Plan, plan, run};

/// How often a plan is made again because the cluster moved on. Under the lock, it can only move on once.
const MAX_REPLANS: usize = 5;

#[derive(Debug, Clone)]
pub struct Options {
    /// Take over objects that exist and are not this release's.
    pub adopt: bool,
    pub delete_data: bool,
    pub create_namespace: bool,
    /// Dry-run new objects too. Changed ones always are, for their diff.
    pub preflight: bool,
    pub wait: bool,
    /// For writing, waiting and pruning together.
    pub timeout: Duration,
    pub lock: LockOptions,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            adopt: false,
            delete_data: false,
            create_namespace: false,
            preflight: true,
            wait: true,
            timeout: Duration::from_secs(600),
            lock: LockOptions { timeout: Duration::ZERO, duration: Duration::from_secs(15) },
        }
    }
}

/// How a successful run ended.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub release: ReleaseId,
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
        listener: impl Fn(Event<'_>) + Send + Sync + 'static,
        interruption: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let (listener, redactor) = (Arc::new(listener), Arc::new(Redactor::default()));
        let cluster = store.cluster().observed({
            let (listener, redactor) = (listener.clone(), redactor.clone());
            move |notice| match notice {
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

    /// `objects` is awaited while the connection is being made.
    pub async fn plan(
        &self,
        objects: impl Future<Output = Result<Vec<Object>, Vec<Diagnostic>>>,
    ) -> Result<Plan, Error> {
        self.interruptible(async {
            let (app, stored) = self.load(objects).await?;
            self.replanning(stored, async |stored| plan::build(self, &app, Operation::Deploy, stored).await).await
        })
        .await
    }

    /// `confirm` is asked about each plan that changes an object, just after its [`Event::Plan`].
    pub async fn deploy(
        &self,
        objects: impl Future<Output = Result<Vec<Object>, Vec<Diagnostic>>>,
        confirm: impl AsyncFn(&Plan) -> bool,
    ) -> Result<Summary, Error> {
        let (app, stored) = self.interruptible(self.load(objects)).await?;
        self.converge(&app, Operation::Deploy, stored, confirm).await
    }

    pub async fn delete(&self, confirm: impl AsyncFn(&Plan) -> bool) -> Result<Summary, Error> {
        let stored = self.interruptible(async { Ok(self.store.head().await?) }).await?;
        // A run that was killed before its first record, or after its last, can leave chunks and a Lease.
        if stored.is_none() {
            let (secrets, holder) = try_join!(self.store.secrets(), Lock::holder(&self.store))?;
            if secrets.is_empty() && holder.is_none() {
                let (release, counts) = (self.store.release().clone(), Counts::default());
                return Ok(Summary {
                    release,
                    outcome: Outcome::Deleted,
                    revision: None,
                    changed: false,
                    counts,
                    record: Vec::new(),
                });
            }
        }
        self.converge(&App::default(), Operation::Delete, stored, confirm).await
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        (self.listener)(event);
    }

    pub(crate) async fn interruptible<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            result = work => result.map_err(|error| self.redactor.error(error)),
            () = self.interruption.clone() => Err(Error::Interrupted),
        }
    }

    /// Bad input is reported as such even if the cluster cannot be reached.
    async fn load(
        &self,
        objects: impl Future<Output = Result<Vec<Object>, Vec<Diagnostic>>>,
    ) -> Result<(App, Option<Stored>), Error> {
        let resolve =
            async { App::resolve(&self.cluster, self.store.release(), objects.await.map_err(Error::Input)?).await };
        let (stored, app) = try_join!(self.store.head().map(Ok), resolve)?;
        let secrets = app.objects.iter().filter(|desired| desired.id().is(kinds::SECRET));
        secrets.for_each(|secret| self.redactor.learn(secret.body()));
        Ok((app, stored?))
    }

    /// Runs `attempt` again, from a fresh head, each time that it finds the release changed.
    pub(crate) async fn replanning<T>(
        &self,
        mut stored: Option<Stored>,
        mut attempt: impl AsyncFnMut(Option<Stored>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        for _ in 0..MAX_REPLANS {
            match attempt(stored).await {
                Err(Error::State(berth_state::Error::Changed(_))) => self.cluster.forget_discovery(),
                result => return result,
            }
            stored = self.store.head().await?;
        }
        attempt(stored).await
    }

    /// Plans without the lock, so that a run with nothing to do writes nothing. Recording the intent then fails if
    /// another run came in between, and the plan is made again with the lock held.
    async fn converge(
        &self,
        app: &App,
        operation: Operation,
        stored: Option<Stored>,
        confirm: impl AsyncFn(&Plan) -> bool,
    ) -> Result<Summary, Error> {
        let mut lock = None;
        let attempt = async |stored| {
            let decide = async {
                let plan = plan::build(self, app, operation, stored).await?;
                if !plan.terminating.is_empty() {
                    run::await_terminating(self, &plan).await?;
                    return Err(berth_state::Error::Changed(plan.release).into());
                }
                self.emit(Event::Plan(&plan));
                if plan.counts.writes() > 0 && !confirm(&plan).await {
                    return Err(Error::Declined);
                }
                Ok(plan)
            };
            run::execute(self, app, self.interruptible(decide).await?, &mut lock).await
        };
        let result = self.replanning(stored, attempt).await;
        if let Some(lock) = lock {
            self.unlock(lock).await;
        }
        result
    }

    pub(crate) async fn unlock(&self, lock: Lock) {
        if let Err(error) = lock.release().await {
            self.emit(Event::Warning(&Diagnostic::new(format!("the lock is left to expire: {error}"))));
        }
    }
}

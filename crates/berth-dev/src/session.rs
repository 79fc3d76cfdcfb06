//! `berth dev`: deploys, and again after each change.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use berth_engine::{Engine, Error, Goal, Options, Plan};
use berth_manifest::Diagnostic;
use berth_project::{Input, Project};
use futures::future::pending;
use itertools::Itertools;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::JoinSet;

use crate::build::Builder;
use crate::context::Context;
use crate::debug::Debugger;
use crate::sync::{Backlog, Syncer};
use crate::watcher::{Scope, Watcher};
use crate::{Attachment, Event, Extras, Problems, Protocol, Reporter};

pub struct Settings {
    pub extras: Extras,
    pub cleans_up: bool,
    /// Present for `berth debug`.
    pub debug: Option<Protocol>,
}

pub struct Session<'a> {
    engine: Engine,
    settings: Settings,
    reporter: Reporter,
    /// Reads the project as it is now.
    load: &'a dyn Fn() -> Result<Project, Problems>,
    attachment: Mutex<Attachment>,
    scope: RefCell<Scope>,
    /// Whether the release existed before this session first wrote to it, if it has.
    was_there: Cell<Option<bool>>,
    has_failed: Cell<bool>,
    /// These two are by artifact. The first has the changed files that call for a build.
    unbuilt: RefCell<HashMap<String, Vec<PathBuf>>>,
    backlogs: RefCell<HashMap<String, Syncing>>,
}

/// The task ends when this is dropped.
type Syncing = (watch::Sender<Backlog>, JoinSet<()>);

/// All that says which release a project is.
fn identity(project: &Project) -> [Option<String>; 4] {
    [&project.name, &project.namespace, &project.context, &project.state.namespace].map(Clone::clone)
}

impl<'a> Session<'a> {
    pub fn new(
        engine: Engine,
        settings: Settings,
        reporter: Reporter,
        load: &'a dyn Fn() -> Result<Project, Problems>,
    ) -> Self {
        let attachment = Mutex::new(Attachment::new(&engine, settings.extras.clone(), reporter.clone()));
        let (scope, was_there, has_failed, unbuilt, backlogs) = Default::default();
        Self { engine, settings, reporter, load, attachment, scope, was_there, has_failed, unbuilt, backlogs }
    }

    /// Runs until the engine is interrupted. What is wrong with `first` ends it; any later fault is only shown.
    pub async fn run(self, first: Project) -> Result<(), Error> {
        let mut watcher = Watcher::new(self.reporter.clone()).map_err(|problem| Error::Failed(problem.into()))?;
        self.until_interrupted(self.configure(&first)).await?;
        let (own, mut builder, mut next) = (identity(&first), Builder::default(), Some(first));
        loop {
            let project = match next.take() {
                Some(first) => Ok(first),
                None => self.until_interrupted(self.reload(&own)).await,
            };
            watcher.set_scope(self.scope.borrow().clone());
            let is_outdated = match project {
                Ok(project) => self.round(project, &mut builder, &mut watcher).await,
                Err(error) => {
                    self.report(error);
                    false
                }
            };
            if self.until_interrupted(self.await_change(&mut watcher, is_outdated)).await.is_err() {
                break;
            }
        }
        self.clean_up().await
    }

    async fn until_interrupted<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.engine.interrupted() => Err(Error::Interrupted),
            result = work => result,
        }
    }

    async fn await_change(&self, watcher: &mut Watcher, is_outdated: bool) -> Result<(), Error> {
        if !is_outdated {
            self.reporter.emit(Event::Watching);
            // What comes sooner may be a hook's doing.
            let retries_from = self.has_failed.take().then(|| Instant::now() + Duration::from_millis(200));
            while !self.take_in(&watcher.changes(retries_from).await) {}
        }
        Ok(())
    }

    /// Hands each file to what it is for, and says whether a deploy is due.
    fn take_in(&self, changed: &[PathBuf]) -> bool {
        let scope = self.scope.borrow();
        let mut is_due = changed.iter().any(|file| scope.inputs.iter().any(|input| input.covers(file, false)));
        for context in &scope.contexts {
            let own = changed.iter().filter(|file| context.covers(file, false)).cloned();
            let (synced, others): (Vec<_>, Vec<_>) = own.partition(|file| context.is_synced(file));
            if let Some((backlog, _)) =
                self.backlogs.borrow().get(&context.artifact.image).filter(|_| !synced.is_empty())
            {
                backlog.send_modify(|backlog| backlog.add(synced.into_iter()));
            }
            is_due |= !others.is_empty();
            self.unbuilt.borrow_mut().entry(context.artifact.image.clone()).or_default().extend(others);
        }
        is_due
    }

    async fn reload(&self, own: &[Option<String>; 4]) -> Result<Project, Error> {
        // A file that has only now become part of the project may be the one that is broken.
        let watch_too = |problems: &Problems| {
            let files = problems.iter().filter_map(|problem| Some(Input::new(problem.place.as_ref()?.file.as_ref())));
            self.scope.borrow_mut().inputs.extend(files);
        };
        let mut project = (self.load)().inspect_err(watch_too).map_err(Error::Input)?;
        if identity(&project) != *own {
            let problem = Diagnostic::new("the project's name, namespace or context has changed");
            return Err(Error::Input(problem.hint("change it back, or start again").into()));
        }
        project.redactor = self.engine.redactor().clone();
        self.configure(&project).await.map(|()| project)
    }

    async fn configure(&self, project: &Project) -> Result<(), Error> {
        let (dev, inputs) = (self.attachment.lock().await.configure(project).await?, project.inputs());
        let mut contexts = Vec::new();
        for mut artifact in dev.artifacts {
            if project.is_image_given(&artifact.image) {
                (artifact.docker, artifact.custom) = (None, None);
            } else if let Some(builder) = &artifact.other_builder {
                let problem = Diagnostic::new(format!("Berth cannot build `{}` with {builder}", artifact.image))
                    .at(artifact.place);
                return Err(Error::Input(
                    problem.hint("give it a `custom` builder that runs that, or pass --images").into(),
                ));
            }
            contexts.push(Rc::new(Context::new(artifact, &inputs)));
        }
        self.backlogs.borrow_mut().retain(|image, _| contexts.iter().any(|own| own.artifact.image == *image));
        self.scope.replace(Scope { inputs, contexts });
        Ok(())
    }

    /// Builds and deploys, and says whether that is due again. A change ends the deploy, which may wait for what it cures.
    async fn round(&self, mut project: Project, builder: &mut Builder, watcher: &mut Watcher) -> bool {
        let (outdated, is_outdated) = oneshot::channel::<()>();
        let (mut outdated, interrupted) = (Some(outdated), self.engine.interrupted());
        let engine = self.engine.until(async move {
            tokio::select! {
                _ = is_outdated => {}
                () = interrupted => {}
            }
        });
        let mut work = pin!(async {
            self.until_interrupted(self.prepare(&mut project, builder)).await?;
            self.deploy(&engine, &project).await
        });
        loop {
            tokio::select! {
                result = &mut work => {
                    result.unwrap_or_else(|error| self.report(error));
                    return outdated.is_none();
                }
                changed = watcher.changes(None) => if self.take_in(&changed) {
                    outdated.take();
                },
            }
        }
    }

    fn report(&self, error: Error) {
        if !matches!(error, Error::Interrupted) {
            self.has_failed.set(true);
            self.reporter.emit(Event::Failed(&error.into_diagnostics()));
        }
    }

    /// Gives the project its images, and each of them its files.
    async fn prepare(&self, project: &mut Project, builder: &mut Builder) -> Result<(), Error> {
        let (cluster, contexts) = (self.engine.store().cluster(), self.scope.borrow().contexts.clone());
        let (surroundings, _) = self.engine.surroundings(false).await?;
        for context in &contexts {
            let (artifact, image) = (&context.artifact, &context.artifact.image);
            let backlog = self.backlog(image).await;
            let changes_before = backlog.borrow().changes;
            let mut is_new = false;
            if artifact.is_built() {
                let reference;
                let changed = self.unbuilt.borrow().get(image).cloned().unwrap_or_default();
                (reference, is_new) = builder.build((cluster, project, context), &changed, &self.reporter).await?;
                self.unbuilt.borrow_mut().entry(image.clone()).or_default().drain(..changed.len());
                project.set_image(image, &reference).map_err(|problem| Error::Input(problem.into()))?;
            }
            let reference = project.image(image, None).map_err(|problem| Error::Input(problem.into()))?;
            backlog.send_modify(|backlog| {
                backlog.files.retain(|_, change| !is_new || *change > changes_before);
                // Nothing says that an image from elsewhere has any of the files.
                if !artifact.is_built()
                    && format!("{:?}", backlog.artifact.sync.manual) != format!("{:?}", artifact.sync.manual)
                {
                    backlog.add(context.files().into_keys());
                }
                (backlog.artifact, backlog.reference) = (artifact.clone(), reference);
                backlog.environment = project.hook_environment(&surroundings, surroundings.namespace.as_deref());
            });
        }
        if let Some(protocol) = self.settings.debug {
            let artifacts = contexts.iter().map(|context| context.artifact.clone()).collect_vec();
            let debugger =
                Debugger::new(project, &artifacts, protocol, self.reporter.clone()).await.map_err(Error::Input)?;
            project.edit = Some(Box::new(move |object| debugger.rewrite(object)));
        }
        Ok(())
    }

    async fn backlog(&self, image: &str) -> watch::Sender<Backlog> {
        let (cluster, reporter, pods) =
            (self.engine.store().cluster().clone(), self.reporter.clone(), self.attachment.lock().await.pods.feed());
        let start = || {
            let ((sender, backlog), mut task) = (watch::channel(Backlog::default()), JoinSet::new());
            task.spawn(Syncer { cluster, reporter, pods, backlog }.run());
            (sender, task)
        };
        self.backlogs.borrow_mut().entry(image.to_owned()).or_insert_with(start).0.clone()
    }

    async fn deploy(&self, engine: &Engine, project: &Project) -> Result<(), Error> {
        let started = Instant::now();
        let attach = async |plan: &Plan| {
            self.was_there.set(self.was_there.get().or(Some(plan.finds_release())));
            self.attachment.lock().await.start(plan);
            true
        };
        let result = engine.run(project, Goal::Deploy, attach).await;
        // A kind may have come, by this deploy or by the user's answer to its failure.
        engine.store().cluster().forget_discovery();
        self.reporter.emit(Event::Done { summary: &result?, elapsed: started.elapsed() });
        self.attachment.lock().await.forward_services().await
    }

    async fn clean_up(self) -> Result<(), Error> {
        let Self { engine, settings, reporter, attachment, backlogs, was_there, .. } = self;
        drop((attachment, backlogs));
        let Some(was_there) = was_there.get() else { return Ok(()) };
        let (release, started) = (engine.store().release(), Instant::now());
        if was_there || !settings.cleans_up {
            reporter.note(&format!(
                "release {release} stays{}",
                if was_there { ", since it was there before" } else { "" }
            ));
            return Ok(());
        }
        let options = Options { delete_data: false, rolls_back_on_failure: false, ..engine.options().clone() };
        let summary = engine
            .with_options(options)
            .until(pending())
            .run(&Project::default(), Goal::Delete, async |_| true)
            .await?;
        reporter.emit(Event::Done { summary: &summary, elapsed: started.elapsed() });
        Ok(())
    }
}

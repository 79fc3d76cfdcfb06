//! Copies changed files into running containers, and again into each that starts later.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_cluster::{Cluster, Resource};
use berth_manifest::{Diagnostic, Image, ValueExt, kinds};
use berth_project::dev::{Artifact, SyncHook};
use futures::future::join_all;
use itertools::Itertools;
use tokio::sync::watch;

use crate::pods::{Feed, Pod};
use crate::{Event, Reporter};

/// Their names go into a URL, which has a limit.
const FILES_PER_DELETE: usize = 100;

/// What an image lacks.
#[derive(Default, Clone)]
pub(crate) struct Backlog {
    pub(crate) artifact: Artifact,
    /// Without a tag, it stands for the image at any.
    pub(crate) reference: String,
    pub(crate) environment: Vec<(String, String)>,
    /// Each with the number of its last change.
    pub(crate) files: BTreeMap<PathBuf, u64>,
    pub(crate) changes: u64,
}

impl Backlog {
    pub(crate) fn add(&mut self, files: impl Iterator<Item = PathBuf>) {
        self.changes += 1;
        self.files.extend(files.map(|file| (file, self.changes)));
    }

    fn is_for(&self, image: &str) -> bool {
        let both = Image::parse(&self.reference).zip(Image::parse(image));
        both.is_some_and(|(own, other)| own.name == other.name && (own.tag.is_none() || own.tag == other.tag))
    }
}

pub(crate) struct Syncer {
    pub(crate) cluster: Cluster,
    pub(crate) reporter: Reporter,
    pub(crate) pods: Feed,
    pub(crate) backlog: watch::Receiver<Backlog>,
}

struct Container {
    pod: Arc<Pod>,
    name: String,
    /// Whether an earlier run of it has had all these changes, and so their hooks.
    is_restarted: bool,
}

/// The numbers of the last changes that a container has got, and that were tried on it.
#[derive(Default, Clone, Copy)]
struct Progress {
    done: u64,
    tried: u64,
}

impl Syncer {
    pub(crate) async fn run(mut self) {
        let (mut progress, mut hooked) = (HashMap::<String, Progress>::new(), HashMap::new());
        loop {
            let (backlog, pods) = (self.backlog.borrow_and_update().clone(), self.pods.borrow_and_update().clone());
            let mut behind = Vec::new();
            for pod in pods.values().filter(|pod| pod.is_ours && pod.body["metadata"]["deletionTimestamp"].is_null()) {
                for name in
                    pod.containers().filter(|own| backlog.is_for(own["image"].text())).map(|own| own["name"].text())
                {
                    let status = pod.status_of(name);
                    let own = progress.entry(status["containerID"].text().to_owned()).or_default();
                    if status["state"]["running"].is_object()
                        && backlog.files.values().any(|change| *change > own.tried)
                    {
                        own.tried = backlog.changes;
                        let is_restarted =
                            hooked.insert((pod.uid().to_owned(), name.to_owned()), own.tried) == Some(own.tried);
                        let container = Container { pod: pod.clone(), name: name.to_owned(), is_restarted };
                        behind.push((own.done, (container, status["containerID"].text())));
                    }
                }
            }
            for (done, group) in behind.into_iter().into_group_map() {
                let files = backlog.files.iter().filter(|(_, change)| **change > done).map(|(file, _)| file.as_path());
                let (containers, ids): (Vec<_>, Vec<_>) = group.into_iter().unzip();
                match self.sync(&backlog, files, &containers).await {
                    Ok(()) => {
                        ids.iter().for_each(|id| progress.entry((*id).to_owned()).or_default().done = backlog.changes)
                    }
                    Err(problem) => self.reporter.fail(problem.hint("the next change tries again")),
                }
            }
            let is_open = tokio::select! {
                changed = self.backlog.changed() => changed.is_ok(),
                changed = self.pods.changed() => changed.is_ok(),
            };
            if !is_open {
                return;
            }
        }
    }

    async fn sync(
        &self,
        backlog: &Backlog,
        files: impl Iterator<Item = &Path>,
        containers: &[Container],
    ) -> Result<(), Diagnostic> {
        let (artifact, words) =
            (&backlog.artifact, |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect_vec());
        let (copied, deleted): (Vec<_>, Vec<_>) = files.partition(|file| file.is_file());
        let list = |files: &[&Path]| files.iter().map(|file| file.display()).join(";");
        let own = [
            ("IMAGE", backlog.reference.clone()),
            ("BUILD_CONTEXT", artifact.context.display().to_string()),
            ("FILES_ADDED_OR_MODIFIED", list(&copied)),
            ("FILES_DELETED", list(&deleted)),
        ];
        let environment =
            [backlog.environment.clone(), own.map(|(name, value)| (format!("SKAFFOLD_{name}"), value)).into()].concat();
        let mut steps = Vec::new();
        for names in deleted.iter().flat_map(|file| artifact.destinations(file)).chunks(FILES_PER_DELETE).into_iter() {
            steps.push((
                words(&["rm", "-f", "--"]).into_iter().chain(names.map(|name| name.display().to_string())).collect(),
                Vec::new(),
            ));
        }
        let pairs = copied.iter().flat_map(|file| artifact.destinations(file).into_iter().map(move |to| (*file, to)));
        for (is_absolute, pairs) in pairs.into_group_map_by(|(_, to)| to.is_absolute()) {
            steps.push((words(&["tar", "-xmof", "-", "-C", if is_absolute { "/" } else { "." }]), pack(&pairs)?));
        }
        // A hook that restarts a container would otherwise do so for ever.
        if containers.iter().any(|own| !own.is_restarted) {
            self.run_hooks(
                &artifact.sync.hooks.before,
                &environment,
                containers.iter().filter(|own| !own.is_restarted),
            )
            .await?;
        }
        let update = async |container: &Container| {
            for (command, input) in &steps {
                self.exec(container, command, input).await?;
            }
            let (pod, container) = (&container.pod.id, &container.name);
            self.reporter.emit(Event::Synced { pod, container, copied: copied.len(), deleted: deleted.len() });
            Ok(())
        };
        let results = join_all(containers.iter().map(update)).await;
        // One container's failure must not keep the others' hooks from running.
        let (mut updated, problems): (Vec<&Container>, Vec<Diagnostic>) =
            containers.iter().zip(results).map(|(own, result)| result.map(|()| own)).partition_result();
        updated.retain(|own| !own.is_restarted);
        if !updated.is_empty() {
            self.run_hooks(&artifact.sync.hooks.after, &environment, updated).await?;
        }
        problems.into_iter().next().map_or(Ok(()), Err)
    }

    async fn run_hooks<'a>(
        &self,
        hooks: &[SyncHook],
        environment: &[(String, String)],
        containers: impl IntoIterator<Item = &'a Container> + Clone,
    ) -> Result<(), Diagnostic> {
        for hook in hooks {
            match hook {
                SyncHook::Host(hook) if hook.is_for_this_system() => {
                    self.reporter.output(hook.program(), &hook.run(environment).await?)
                }
                SyncHook::Host(_) => {}
                SyncHook::Container { command } => {
                    join_all(containers.clone().into_iter().map(|own| self.exec(own, command, &[])))
                        .await
                        .into_iter()
                        .try_collect::<_, (), _>()?;
                }
            }
        }
        Ok(())
    }

    async fn exec(
        &self,
        Container { pod, name, .. }: &Container,
        command: &[String],
        input: &[u8],
    ) -> Result<(), Diagnostic> {
        let program = command.first().map_or("", String::as_str);
        let fail =
            |reason| Diagnostic::new(format!("cannot sync container {name} of {}: `{program}`: {reason}", pod.id));
        let execution = self.cluster.exec(Resource::built_in(kinds::POD).of(&pod.id), name, command, input).await;
        let execution = execution.map_err(|error| fail(error.to_string()))?;
        self.reporter.output(&format!("{} {name}", pod.id.name), &execution.output);
        execution.failure.map_or(Ok(()), |reason| Err(fail(reason)))
    }
}

fn pack(files: &[(&Path, PathBuf)]) -> Result<Vec<u8>, Diagnostic> {
    let mut archive = tar::Builder::new(Vec::new());
    for (file, destination) in files {
        // Read at once, since the file may be saved again meanwhile.
        let mut append = || {
            let (content, mut header) = (std::fs::read(file)?, tar::Header::new_gnu());
            header.set_metadata(&file.metadata()?);
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, destination.strip_prefix("/").unwrap_or(destination), &content[..])
        };
        append().map_err(|error| Diagnostic::new(format!("cannot sync {}: {error}", file.display())))?;
    }
    archive.into_inner().map_err(|error| Diagnostic::new(format!("cannot pack the files to sync: {error}")))
}

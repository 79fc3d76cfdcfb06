//! Runs a project's own hooks, on this machine or in containers.

use berth_cluster::{Resource, Selector};
use berth_manifest::{Diagnostic, ValueExt, kinds};
use berth_project::{ContainerHook, Hook};
use itertools::Itertools;
use serde_json::Value;

use super::Run;
use crate::{Error, Event};

impl Run<'_> {
    pub(super) async fn run_commands(&self, hooks: impl Iterator<Item = &Hook>) -> Result<(), Error> {
        let used = self
            .app
            .objects
            .iter()
            .map(|desired| desired.id())
            .chain(self.app.remotes.iter().map(|remote| remote.live.id()));
        let namespaces =
            used.map(|id| id.namespace.as_str()).filter(|name| !name.is_empty()).chain([self.plan.release.namespace()]);
        for hook in hooks {
            let namespaces = namespaces.clone().sorted().dedup();
            self.cluster.pass_fence().await?;
            self.waiter.running_hook.replace(hook.place());
            match hook {
                Hook::Host(hook) => {
                    let (surroundings, _kubeconfig) = self.engine.surroundings(true).await?;
                    self.engine.emit(Event::Note { message: &format!("running the hook `{}`", hook.program()) });
                    let output = hook.run(&self.project.hook_environment(&surroundings, namespaces)).await;
                    self.engine.emit_output(hook.program(), &output.map_err(|problem| self.failure(problem))?);
                }
                Hook::Container(hook) => self.run_in_containers(hook, namespaces).await?,
            }
        }
        self.waiter.running_hook.take();
        Ok(())
    }

    async fn run_in_containers(
        &self,
        hook: &ContainerHook,
        namespaces: impl Iterator<Item = &str>,
    ) -> Result<(), Error> {
        let (resource, mut has_matched) = (Resource::built_in(kinds::POD), false);
        for namespace in namespaces {
            let pods: Vec<Value> =
                self.cluster.list(&resource, namespace, &Selector::field("status.phase", "Running")).await?;
            for pod in pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
                let name = pod["metadata"]["name"].text();
                let running = pod["status"]["containerStatuses"]
                    .items()
                    .iter()
                    .filter(|status| status["state"]["running"].is_object());
                for container in
                    running.map(|status| status["name"].text()).filter(|container| hook.matches(name, container))
                {
                    has_matched = true;
                    let fail = |reason| {
                        Diagnostic::new(format!("the hook failed in container {container} of pod {name}: {reason}"))
                            .at(hook.place.clone())
                    };
                    let execution =
                        self.cluster.exec(resource.at(namespace, name), container, &hook.command, &[]).await;
                    let execution = execution.map_err(|error| self.failure(fail(error.to_string())))?;
                    if let Some(reason) = execution.failure {
                        return Err(self.failure(fail(reason).note(execution.output.trim_end())));
                    }
                    self.engine.emit_output(&format!("{name} {container}"), &execution.output);
                }
            }
        }
        if !has_matched {
            let warning =
                Diagnostic::new(format!("a hook did not run: no running container matches `{}`", hook.pod_name));
            self.engine.emit(Event::Warning(&warning.at(hook.place.clone())));
        }
        Ok(())
    }

    fn failure(&self, mut problem: Diagnostic) -> Error {
        problem.notes.iter_mut().for_each(|note| *note = self.engine.redactor.text(note));
        Error::Failed(problem.into())
    }
}

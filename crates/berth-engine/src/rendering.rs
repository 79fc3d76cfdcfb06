//! Gives a project what it needs to know of the cluster, and renders it.

use std::cell::RefCell;
use std::io::Write;
use std::rc::Rc;

use berth_manifest::{Diagnostic, Place, ValueExt};
use berth_params::{Memory, Resolved};
use berth_project::{Part, Project, Rendered, Surroundings, image_fields};
use berth_refs::Target;
use berth_refs::cloud::Mappings;
use berth_state::{Head, Stage};
use futures::future::try_join_all;
use serde::Deserialize;
use tempfile::NamedTempFile;

use crate::app::remote::{self, RemoteObject};
use crate::references::bind_now;
use crate::{Engine, Error, Event, helm, marketplace};

pub(crate) struct Rendering {
    pub(crate) rendered: Rendered,
    pub(crate) remotes: Vec<RemoteObject>,
    /// What the charts' values have referred to.
    pub(crate) read: Vec<(Target, Option<Place>)>,
}

impl Engine {
    /// The project as a deploy would render it now, with its remote manifests.
    pub async fn render(&self, project: &Project) -> Result<Rendered, Error> {
        self.interruptible(async {
            let stored = self.store.head().await?;
            let Rendering { mut rendered, remotes, .. } =
                self.render_at(project, stored.map(|stored| stored.head)).await?;
            let mut objects = Vec::new();
            for mut object in remotes.into_iter().map(|remote| remote.live) {
                crate::app::strip_server_fields(&mut object);
                for field in image_fields(object.body()) {
                    let replacement = rendered.images.live_replacement(field.get(object.body()).text()).transpose();
                    let replacement = replacement.map_err(|problem| Error::Input(problem.into()))?;
                    field
                        .get_mut(object.body_mut())
                        .zip(replacement)
                        .into_iter()
                        .for_each(|(image, new)| *image = new.into());
                }
                objects.push(object);
            }
            rendered.parts.push(Part { objects, ..Part::default() });
            Ok(rendered)
        })
        .await
    }

    /// The parameters' values as a deploy would have them now.
    pub async fn params(&self, project: &Project) -> Result<Resolved, Error> {
        self.interruptible(async {
            let (stored, (mut surroundings, _)) = (self.store.head().await?, self.surroundings(false).await?);
            self.inform(project, stored.as_ref().map(|stored| &stored.head), &mut surroundings).await?;
            Ok(project.resolve_params(&surroundings).await.map_err(Error::Input)?.0)
        })
        .await
    }

    pub(crate) fn memory(&self, head: Option<&Head>) -> Result<Memory, Error> {
        let params = head.map(|head| &head.params).filter(|params| !params.is_null());
        // The reason would quote them.
        let damaged = |_| self.store.damaged("has parameters that cannot be read".into()).into();
        Ok(params.map(Memory::deserialize).transpose().map_err::<Error, _>(damaged)?.unwrap_or_default())
    }

    async fn inform(
        &self,
        project: &Project,
        head: Option<&Head>,
        surroundings: &mut Surroundings,
    ) -> Result<(), Error> {
        surroundings.memory = self.memory(head)?;
        if project.params.reads_cluster() {
            surroundings.facts = marketplace::facts(self).await?;
        }
        Ok(())
    }

    /// `head` only matters to charts and parameters.
    pub(crate) async fn render_at(&self, project: &Project, head: Option<Head>) -> Result<Rendering, Error> {
        let (mut surroundings, _kubeconfig) = self.surroundings(project.runs_programs()).await?;
        self.inform(project, head.as_ref(), &mut surroundings).await?;
        let is_installed = async |id| {
            let is_installed = match head.iter().flat_map(|head| &head.charts).find(|chart| chart.id == id) {
                Some(chart) => chart.stage == Stage::Installed,
                None => helm::has_release(&self.cluster, &id).await?,
            };
            Ok::<_, Error>(is_installed.then_some(id))
        };
        let installed = try_join_all(project.charts(&surroundings).into_iter().map(is_installed)).await?;
        surroundings.installed_charts = installed.into_iter().flatten().collect();
        let read = Rc::new(RefCell::new(Vec::new()));
        let (engine, folder, noted) = (self.clone(), project.mappings.clone(), read.clone());
        surroundings.bind_now = Some(Box::new(move |references, values| {
            noted.borrow_mut().extend(references.links().map(|link| (link.target, references.place(&link.source))));
            let (engine, folder) = (engine.clone(), folder.clone());
            Box::pin(async move {
                let mappings = Mappings::load(folder.as_deref())?;
                let bound = bind_now(&engine.cluster, &mappings, &engine.redactor, &references, values).await;
                bound.map_err(Error::into_diagnostics)
            })
        }));
        let rendered = project
            .render(&surroundings, &|hook, output| self.emit_output(hook, output))
            .await
            .map_err(Error::Input)?;
        rendered.params.warnings.iter().for_each(|warning| self.emit(Event::Warning(warning)));
        rendered.notes.iter().for_each(|message| self.emit(Event::Note { message }));
        Ok(Rendering {
            rendered,
            remotes: remote::fetch(&self.cluster, project, &surroundings).await?,
            read: read.take(),
        })
    }

    /// With `for_programs`, they include a kubeconfig, which exists until the file is dropped.
    pub async fn surroundings(&self, for_programs: bool) -> Result<(Surroundings, Option<NamedTempFile>), Error> {
        let release = self.store.release();
        let mut kubeconfig = None;
        if for_programs {
            let text = self.cluster.export_kubeconfig(release.namespace()).await?;
            let file = NamedTempFile::new().and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file));
            kubeconfig = Some(file.map_err(|error| {
                Error::Failed(Diagnostic::new(format!("cannot write a temporary file: {error}")).into())
            })?);
        }
        let surroundings = Surroundings {
            name: Some(release.name().to_owned()),
            namespace: Some(release.namespace().to_owned()),
            context: Some(self.cluster.name().to_owned()),
            context_namespace: Some(self.cluster.default_namespace().to_owned()),
            kubeconfig: kubeconfig.as_ref().map(|file| file.path().to_owned()),
            ..Surroundings::default()
        };
        Ok((surroundings, kubeconfig))
    }

    pub(crate) fn emit_output(&self, hook: &str, output: &str) {
        self.emit(Event::Hook { hook, output: &self.redactor.text(output) });
    }
}

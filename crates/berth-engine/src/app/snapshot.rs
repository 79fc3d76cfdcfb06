//! An app as a revision or a saved plan holds it, and the way back.

use berth_manifest::{Diagnostic, Object};
use berth_project::{Project, Rendered};
use berth_state::{Part, PartId, Remote};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::App;
use super::remote::RemoteObject;
use crate::{Engine, Error, Plan};

impl App {
    pub(crate) fn snapshot(&self, plan: &Plan) -> Vec<(Part, Vec<&Object>)> {
        let id = |part: &super::Part| PartId { module: part.module.clone(), chart: part.chart.clone() };
        let describe = |own: &super::Part| {
            let borrowed = plan.borrowings.iter().filter(|borrowing| {
                own.chart.is_none() && !borrowing.is_returned && borrowing.entry.module == own.module
            });
            let remotes = borrowed.map(|borrowing| Remote {
                id: borrowing.entry.id.clone(),
                version: borrowing.entry.version.clone(),
                images: borrowing.wanted.clone(),
            });
            Part {
                id: id(own),
                creates_namespace: own.creates_namespace,
                skips_waiting: own.skips_waiting,
                after: own.after.iter().map(|position| id(&self.parts[*position])).collect(),
                remotes: remotes.collect(),
            }
        };
        let mut parts = self.parts.iter().map(|own| (describe(own), Vec::new())).collect_vec();
        for desired in self.with_hooks() {
            parts[desired.part]
                .1
                .push(desired.referrer.as_ref().map_or(&desired.object, |referrer| &referrer.template));
        }
        parts
    }

    /// Of the project's modules, if it has picked some.
    pub(crate) async fn restore(
        engine: &Engine,
        project: &Project,
        mut parts: Vec<(Part, Vec<Value>)>,
    ) -> Result<Self, Error> {
        let empty = Self::empty(project);
        parts.retain(|(part, _)| empty.has_module(&part.id.module));
        if parts.is_empty() {
            return Ok(empty);
        }
        let ids = parts.iter().map(|(part, _)| part.id.clone()).collect_vec();
        let remotes = parts.iter().flat_map(|(part, _)| part.remotes.iter().map(|remote| (&part.id.module, remote)));
        let remotes = try_join_all(remotes.map(|(module, remote)| fetch(engine, module, remote))).await?;
        let mut rendered = Rendered::default();
        for (Part { id: PartId { module, chart }, creates_namespace, skips_waiting, after, .. }, bodies) in parts {
            let objects = bodies.into_iter().map(|body| Object::new(body, None)).try_collect().map_err(Error::Input)?;
            let (after, namespace) = (ids.iter().positions(|id| after.contains(id)).collect(), None);
            let part =
                berth_project::Part { module, chart, namespace, creates_namespace, skips_waiting, after, objects };
            rendered.parts.push(part);
        }
        Self::resolve(&engine.cluster, engine.store.release(), project, rendered, remotes).await
    }
}

async fn fetch(engine: &Engine, module: &str, remote: &Remote) -> Result<RemoteObject, Error> {
    let gone = || Error::Refused(Diagnostic::new(format!("the remote manifest {} does not exist", remote.id)).into());
    let resource =
        engine.cluster.lookup_any_version(remote.id.group_kind(), &remote.version).await?.ok_or_else(gone)?;
    let live = engine.cluster.get::<Value>(resource.of(&remote.id)).await?.ok_or_else(gone)?;
    let live = Object::new(live, None).map_err(Error::Failed)?;
    Ok(RemoteObject { module: module.to_owned(), resource, live, recorded_images: Some(remote.images.clone()) })
}

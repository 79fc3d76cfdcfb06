//! What a plan can learn from the record alone, and so while the app is rendered.

use berth_project::Project;
use berth_state::Stored;

use super::Index;
use crate::app::App;
use crate::lists::Lists;
use crate::{Engine, Error};

pub(crate) struct Survey {
    pub(crate) stored: Option<Stored>,
    pub(super) index: Index,
}

impl Survey {
    /// Starts the lists, which count only if they are as new as the head: a deploy after them shows as a changed head.
    pub(crate) async fn of(
        engine: &Engine,
        project: &Project,
        lists: &Lists,
        stored: Option<&Stored>,
        deploys: bool,
    ) -> Result<Self, Error> {
        let entries = match stored {
            Some(stored) => engine.store.index(stored).await?,
            None => Vec::new(),
        };
        let scope = App::empty(project);
        let listed = entries.iter().filter(|entry| scope.covers(entry) && !entry.is_hook && entry.images.is_none());
        // A hook may change any of them while the app is rendered.
        lists.foresee_from_record(listed.filter(|_| !project.has_render_hooks()), deploys);
        Ok(Self {
            stored: stored.cloned(),
            index: entries.into_iter().map(|entry| (entry.id.clone(), entry)).collect(),
        })
    }
}

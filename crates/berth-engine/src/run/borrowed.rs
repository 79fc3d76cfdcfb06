//! Writes the images of a remote manifest, and nothing else of it.

use berth_cluster::Partial;
use berth_manifest::Diagnostic;
use berth_project::image_fields;
use serde_json::Value;

use super::Run;
use crate::plan::borrowed::{Borrowing, field_key};
use crate::wait::{Target, readiness};
use crate::{Action, Error, Event};

impl Run<'_> {
    pub(super) async fn set_images(&self, borrowing: &Borrowing) -> Result<(), Error> {
        let (id, resource) = (&borrowing.change.object, &borrowing.resource);
        let failure =
            |reason: String| Error::Failed(Diagnostic::new(format!("cannot set the images of {id}: {reason}")).into());
        let written = loop {
            let live = self.cluster.get::<Value>(resource.of(id)).await?;
            let mut live = live.ok_or_else(|| failure("it has been deleted".into()))?;
            if borrowing.images.is_empty() {
                break berth_cluster::Metadata::of(&live);
            }
            for field in image_fields(&live) {
                let image = borrowing.images.get(&field_key(&live, &field));
                field.get_mut(&mut live).zip(image).into_iter().for_each(|(slot, image)| *slot = image.as_str().into());
            }
            match self.cluster.replace::<Partial>(resource.of(id), &live).await {
                Err(error) if error.is_conflict() => {}
                reply => {
                    let reply = reply.map_err(|error| failure(error.to_string()))?;
                    self.engine.emit(Event::Applied { object: id, action: Action::Update });
                    break reply.metadata;
                }
            }
        };
        let has_set_images = borrowing.entry.images.iter().flatten().next().is_some();
        if borrowing.is_returned {
            self.index.borrow_mut().remove(id);
        } else if has_set_images && self.engine.options.wait && readiness::applies_to(id.group_kind(), None) {
            let target = Target {
                resource,
                id,
                uid: &written.uid,
                generation: written.generation,
                manifest: None,
                is_labelled: false,
                runs_to_end: false,
            };
            self.waiter.ready(&target, false).await?;
        }
        Ok(())
    }
}

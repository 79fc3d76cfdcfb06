//! Sets the images of remote manifests, and gives back the old ones when the project lets go of them.

use std::collections::BTreeMap;

use berth_cluster::Resource;
use berth_manifest::{FieldPath, Object, Step, ValueExt};
use berth_project::image_fields;
use berth_state::{BorrowedImage, Entry};
use serde_json::Value;

use super::{Action, Change, FieldChange, Index};
use crate::app::App;
use crate::{Engine, Error};

#[derive(Debug)]
pub(crate) struct Borrowing {
    pub(crate) change: Change,
    pub(crate) resource: Resource,
    /// Has the original of each image that has been or will be set.
    pub(crate) entry: Entry,
    /// The images to write, by [`field_key`].
    pub(crate) images: BTreeMap<String, String>,
    /// The same for all that are to differ from the original, written already or not.
    pub(crate) wanted: BTreeMap<String, String>,
    pub(crate) is_returned: bool,
}

/// A field's path with list items named, so that it still holds when a container is added.
pub(crate) fn field_key(body: &Value, field: &FieldPath) -> String {
    let (mut value, mut key) = (body, String::new());
    for step in field.steps() {
        (value, key) = match step {
            Step::Key(name) => (&value[name], format!("{key}.{name}")),
            Step::Index(index) => (
                &value[index],
                format!("{key}[{}]", value[index]["name"].as_str().map_or(index.to_string(), Into::into)),
            ),
        };
    }
    key.trim_start_matches('.').to_owned()
}

pub(super) async fn plan(engine: &Engine, app: &App, index: &Index) -> Result<Vec<Borrowing>, Error> {
    let mut borrowings = Vec::new();
    for remote in &app.remotes {
        let wanted = |key: &str, original: &str| match &remote.recorded_images {
            Some(images) => Ok(images.get(key).cloned()),
            None => app.images.live_replacement(original).transpose().map_err(|problem| Error::Input(problem.into())),
        };
        let mut borrowing = compare(&remote.live, &remote.resource, index.get(remote.live.id()), wanted)?;
        borrowing.entry.module.clone_from(&remote.module);
        borrowings.push(borrowing);
    }
    let is_let_go = |entry: &&Entry| {
        entry.images.is_some()
            && app.covers(entry)
            && app.position(&entry.id).is_none()
            && !app.remotes.iter().any(|remote| *remote.live.id() == entry.id)
    };
    for entry in index.values().filter(is_let_go) {
        let Some(resource) = engine.cluster.lookup_any_version(entry.id.group_kind(), &entry.version).await? else {
            continue;
        };
        let Some(live) = engine.cluster.get::<Value>(resource.of(&entry.id)).await? else { continue };
        let mut borrowing =
            compare(&Object::new(live, None).map_err(Error::Failed)?, &resource, Some(entry), |_, _| Ok(None))?;
        borrowing.change.reason = Some("it gets its own images back".into());
        borrowing.entry.module.clone_from(&entry.module);
        borrowings.push(Borrowing { is_returned: true, ..borrowing });
    }
    Ok(borrowings)
}

fn compare(
    live: &Object,
    resource: &Resource,
    recorded: Option<&Entry>,
    decide: impl Fn(&str, &str) -> Result<Option<String>, Error>,
) -> Result<Borrowing, Error> {
    let mut change = Change::new(live.id(), Action::Unchanged).because("a remote manifest");
    let (mut borrowed, mut images, mut wanted) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for field in image_fields(live.body()) {
        let (key, current) = (field_key(live.body(), &field), field.get(live.body()).text().to_owned());
        // An image that somebody else has set since is the new original.
        let known =
            recorded.and_then(|entry| entry.images.as_ref()?.get(&key)).filter(|known| known.set.contains(&current));
        let original = known.map_or(current.clone(), |known| known.original.clone());
        let target = decide(&key, &original)?.unwrap_or(original.clone());
        wanted.extend((target != original).then(|| (key.clone(), target.clone())));
        if target != current {
            change.action = Action::Update;
            change.fields.push(FieldChange {
                path: key.clone(),
                before: Some(current.as_str().into()),
                after: Some(target.as_str().into()),
            });
            images.insert(key.clone(), target.clone());
        }
        if target != original || current != original {
            borrowed.insert(key, BorrowedImage { original, set: [current, target].into() });
        }
    }
    let entry = Entry { images: Some(borrowed), ..Entry::new(live.id().clone(), &resource.version, 0) };
    Ok(Borrowing { change, resource: resource.clone(), entry, images, wanted, is_returned: false })
}

//! Puts the final references into objects.

use std::collections::HashSet;

use super::{DigestSource, Wanted, registry};
use crate::Problems;
use crate::selector::Selector;
use berth_manifest::{Diagnostic, FieldPath, Image, Object, ValueExt};
use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::Value;

/// The final reference for each name.
#[derive(Default)]
pub struct Images {
    pub(super) all: Vec<(Wanted, Result<String, Diagnostic>)>,
    pub(super) digest_source: DigestSource,
    pub(super) used: Mutex<HashSet<String>>,
}

impl Images {
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|(wanted, _)| wanted.name.as_str())
    }

    /// Counts as a use of the image.
    pub(crate) fn get(&self, name: &str) -> Option<Result<String, Diagnostic>> {
        let (wanted, reference) = self.all.iter().find(|(wanted, _)| wanted.name.eq_ignore_ascii_case(name))?;
        self.used.lock().insert(wanted.name.clone());
        Some(reference.clone())
    }

    /// What a manifest's image becomes, if anything. One that is pinned by digest stays.
    fn replacement(&self, image: &str) -> Option<Result<String, Diagnostic>> {
        let image =
            Image::parse(image).filter(|image| image.digest.is_none() && self.digest_source != DigestSource::None)?;
        self.get(image.name)
    }

    /// The same for a live object, whose image has been through a registry: its last path segment can match too.
    pub fn live_replacement(&self, image: &str) -> Option<Result<String, Diagnostic>> {
        let name = Image::parse(image)?.name;
        let last = |name: &'_ str| name.rsplit('/').next().map(str::to_owned);
        self.replacement(name)
            .or_else(|| self.replacement(self.names().filter(|known| last(known) == last(name)).exactly_one().ok()?))
    }

    pub(crate) async fn replace_in(&self, objects: Vec<&mut Object>, selector: &Selector) -> Problems {
        // With no image named, pinning can only mean the manifests' own.
        let pins_all = self.all.is_empty() && self.digest_source == DigestSource::Remote;
        if self.all.is_empty() && !pins_all {
            return Problems::new();
        }
        let objects = objects.into_iter().map(|object| (selector.image_fields(object), object)).collect_vec();
        let written = objects
            .iter()
            .flat_map(|(fields, object)| fields.iter().filter_map(|field| field.get(object.body()).as_str()));
        let decide = async |image: &str| {
            let pinned =
                if pins_all && Image::parse(image).is_some() { Some(registry::pin(image).await) } else { None };
            Some((image.to_owned(), pinned.or_else(|| self.replacement(image))?))
        };
        let replacements: std::collections::HashMap<_, _> =
            join_all(written.unique().map(decide)).await.into_iter().flatten().collect();

        let mut problems = Problems::new();
        for (fields, object) in objects {
            for field in fields {
                match replacements.get(field.get(object.body()).text()) {
                    Some(Ok(reference)) => field
                        .get_mut(object.body_mut())
                        .into_iter()
                        .for_each(|image| *image = reference.as_str().into()),
                    Some(Err(problem)) => problems.push(problem.clone().at(object.place(&field))),
                    None => {}
                }
            }
        }
        problems.into_iter().unique_by(|problem| problem.message.clone()).collect()
    }

    /// A warning for each image that was given and that nothing has used.
    pub fn unused(&self) -> Problems {
        let used = self.used.lock();
        let given = self
            .all
            .iter()
            .map(|(wanted, _)| wanted)
            .filter(|wanted| wanted.reference.is_some() && !wanted.may_be_unused);
        let warn = |wanted: &Wanted| {
            let warning = Diagnostic::new(format!("the image override `{}` matches nothing", wanted.name));
            warning.note("an image is matched by its whole name as the manifest has it, unless it is pinned by digest")
        };
        given.filter(|wanted| !used.contains(&wanted.name)).map(warn).collect()
    }
}

/// Every string under an `image` key, outside metadata and status.
pub fn image_fields(body: &Value) -> Vec<FieldPath> {
    fn walk(value: &Value, path: &FieldPath, found: &mut Vec<FieldPath>) {
        let is_nested = |child: &Value| child.is_object() || child.is_array();
        for (index, item) in value.items().iter().enumerate().filter(|(_, item)| is_nested(item)) {
            walk(item, &path.index(index), found);
        }
        for (key, child) in value
            .entries()
            .filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status" | "selector" | "nodeSelector"))
        {
            if key == "image" && child.is_string() {
                found.push(path.key(key));
            } else if is_nested(child) {
                walk(child, &path.key(key), found);
            }
        }
    }
    let mut found = Vec::new();
    walk(body, &FieldPath::root(), &mut found);
    found
}

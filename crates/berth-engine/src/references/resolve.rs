//! `berth resolve`.

use super::apart::in_cluster;
use super::sights::sight_of;
use crate::Error;
use berth_cluster::{Cluster, Resource};
use berth_manifest::{Diagnostic, FieldPath, Object};
use berth_refs::cloud::{self, Mappings, Resolver};
use berth_refs::{Fault, Name, Sight, Target, World};
use itertools::Itertools;
use serde::Serialize;
use std::collections::HashMap;

/// What `berth resolve` asks.
pub struct Question<'a> {
    pub name: Name,
    pub template: Option<&'a str>,
    /// For the value of each of the resource's `xxxRef` fields, instead of its own name.
    pub is_about_references: bool,
    pub mappings: Mappings,
}

#[derive(Serialize)]
pub struct Resolution {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    pub value: String,
}

/// Objects from files. One with no status has not been deployed, and counts as ready.
struct Files<'a>(HashMap<&'a str, Vec<&'a Object>>);

impl Files<'_> {
    fn find(&self, name: &Name) -> Option<&Object> {
        self.0.get(name.name.as_str())?.iter().copied().find(|object| name.fits(object.id()))
    }
}

impl World for Files<'_> {
    fn look(&self, target: &Target) -> Sight {
        let found = target.name().and_then(|name| self.find(name));
        let resource = |object: &Object| Resource {
            version: object.version().into(),
            ..Resource::built_in(object.id().group_kind())
        };
        found.map_or(Sight::Absent, |object| sight_of(&resource(object), object.body().clone()))
    }
}

/// Looks in the cluster, or without one among `objects`. Gives all that resolves, and why the rest does not.
pub async fn resolve(
    question: &Question<'_>,
    cluster: Option<&Cluster>,
    objects: &[Object],
) -> Result<(Vec<Resolution>, Vec<Diagnostic>), Error> {
    let (name, files) = (
        cloud::named(question.name.clone()),
        Files(objects.iter().into_group_map_by(|object| object.id().name.as_str())),
    );
    let answer = |world: &dyn World| {
        let resolver = Resolver::new(world, &question.mappings);
        match world.look(&Target::Object(name.clone())) {
            Sight::Ready(found) | Sight::Unready(found, _) if question.is_about_references => resolver
                .references(&found.body, &name.namespace)
                .into_iter()
                .map(|(field, value)| (Some(field), value))
                .collect(),
            _ => vec![(None, resolver.cloud_name(&name, question.template))],
        }
    };
    let answers = match cluster {
        Some(cluster) => in_cluster(cluster, answer).await?,
        None => answer(&files),
    };
    let explain = |field: &Option<FieldPath>, Fault { mut problem, .. }| {
        problem.message.insert_str(0, &field.iter().map(|field| format!("{field}: ")).join(""));
        let field = field.clone().unwrap_or(FieldPath::of(&["metadata", "name"]));
        problem.at(files.find(&name).and_then(|object| object.place(&field)))
    };
    let (mut resolved, mut problems) = (Vec::new(), Vec::new());
    for (field, value) in answers {
        match value {
            Ok(value) => resolved.push(Resolution { field: field.map(|field| field.to_string()), value }),
            Err(faults) => problems.extend(faults.into_iter().map(|fault| explain(&field, fault))),
        }
    }
    Ok((resolved, problems))
}

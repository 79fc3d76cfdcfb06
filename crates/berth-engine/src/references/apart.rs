//! References outside a plan: in charts' values, for `berth resolve`, and for what has no cluster.

use std::collections::HashMap;

use berth_cluster::{Cluster, Resource};
use berth_manifest::{Diagnostic, FieldPath, Object, Place, Redactor, ValueExt};
use berth_refs::cloud::{self, Mappings, Resolver};
use berth_refs::{Bound, Fault, Name, References, Sight, Target, World};
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use super::sights::sight_of;
use super::{Manner, Referrer, Sights, Values};
use crate::Error;
use crate::app::App;

/// Evaluates until all that `evaluate` looks at has been read.
async fn in_cluster<T>(cluster: &Cluster, evaluate: impl Fn(&dyn World) -> T) -> Result<T, Error> {
    let (sights, none) = (Sights::default(), App::default());
    loop {
        let result = evaluate(&sights);
        if !sights.catch_up(cluster, &none, Manner::List(None)).await? {
            return Ok(result);
        }
    }
}

pub(crate) async fn bind_now(
    cluster: &Cluster,
    mappings: &Mappings,
    redactor: &Redactor,
    references: &References,
    values: Value,
) -> Result<Bound, Error> {
    let bind = |world: &dyn World| references.bind(values.clone(), world, mappings, &|value| redactor.knows(value));
    let bound = in_cluster(cluster, bind).await?;
    bound.secrets.iter().for_each(|secret| redactor.learn_value(secret));
    if bound.faults.is_empty() { Ok(bound) } else { Err(Error::Refused(super::problems(bound.faults, redactor))) }
}

/// A chart that read an object of its own deploy would be one deploy behind.
pub(crate) fn check_not_in_app(app: &App, read: Vec<(Target, Option<Place>)>) -> Result<(), Error> {
    let is_own = |target: &Target| target.name().is_some_and(|name| !matches!(app.find(name), Ok(None)));
    let refuse = |(target, place)| {
        Diagnostic::new(format!("a chart's values cannot read {target}, which is in this deploy"))
            .at(place)
            .note("a chart is rendered before anything is written")
            .hint("put the value in a Secret or a ConfigMap, and give the chart that object's name")
    };
    let problems = read.into_iter().filter(|(target, _)| is_own(target)).map(refuse).collect_vec();
    if problems.is_empty() { Ok(()) } else { Err(Error::Input(problems)) }
}

struct Nowhere;

impl World for Nowhere {
    fn look(&self, _: &Target) -> Sight {
        Sight::Unseen
    }
}

/// Checks the form of the object's references, and puts stand-ins for their values.
pub(crate) fn stand_in(object: &mut Object, mappings: &Mappings) -> Result<Values, Vec<Diagnostic>> {
    let references = References::of(object, "default", mappings)?;
    if !references.sets_fields() {
        return Ok(Values::default());
    }
    let binding =
        Referrer { template: object.clone(), references, inputs: Vec::new() }
            .bind(None, &Nowhere, mappings, &|_| false);
    *object = binding.object;
    Ok(binding.values)
}

/// Checks the form of the object's references, and leaves them as they are written. Gives their places.
pub fn preview(object: &mut Object) -> Result<Vec<Place>, Vec<Diagnostic>> {
    if object.body().get(berth_refs::DEFERRED).is_none() {
        return Ok(Vec::new());
    }
    let references = References::of(object, "default", &Mappings::default())?;
    object.body_mut().remove_at("", berth_refs::DEFERRED);
    let read = references.links().filter(|link| link.need == berth_refs::Need::Value);
    Ok(read.filter_map(|link| references.place(&link.source)).collect())
}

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

//! References outside a plan: in charts' values, and for what has no cluster.

use berth_cluster::Cluster;
use berth_manifest::{Diagnostic, Object, Place, Redactor, ValueExt};
use berth_refs::cloud::Mappings;
use berth_refs::{Bound, References, Sight, Target, World};
use itertools::Itertools;
use serde_json::Value;

use super::{Manner, Referrer, Sights, Values};
use crate::Error;
use crate::app::App;

/// Evaluates until all that `evaluate` looks at has been read.
pub(super) async fn in_cluster<T>(cluster: &Cluster, evaluate: impl Fn(&dyn World) -> T) -> Result<T, Error> {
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

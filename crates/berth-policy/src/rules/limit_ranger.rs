//! LimitRanger: default requests and limits, and bounds on them.

use berth_manifest::pod::PodSpec;
use berth_manifest::{Diagnostic, FieldPath, Quantity, ValueExt, kinds};
use itertools::Itertools;
use serde_json::Value;

use crate::amounts::{self, Amounts, SIDES};
use crate::review::Review;
use crate::world::{Known, name_of};

/// The containers that can have resources.
pub(crate) fn sized_containers(pod: &Value) -> impl Iterator<Item = (FieldPath, &Value)> {
    PodSpec::of_pod(pod)
        .containers()
        .take(["initContainers", "containers"].iter().map(|list| pod["spec"][list].items().len()).sum())
}

fn items<'a>(range: &'a Value, of: &str) -> impl Iterator<Item = &'a Value> {
    range["spec"]["limits"].items().iter().filter(move |item| item["type"] == of)
}

/// A later key overrides an earlier one.
fn defaults(range: &Value, side: &str) -> Amounts {
    let keys = if side == "limits" { &["max", "default"][..] } else { &["min", "max", "default", "defaultRequest"] };
    items(range, "Container").flat_map(|item| keys.iter().flat_map(|key| amounts::read(&item[key]))).collect()
}

pub(crate) fn fill_defaults(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::POD) {
        return Ok(());
    }
    let ranges = review.world.list(kinds::LIMIT_RANGE, &review.id.namespace)?;
    let containers = sized_containers(&review.object).map(|(path, _)| path).collect_vec();
    let mut has_warned = false;
    for side in SIDES {
        let offers = ranges.iter().flat_map(|range| {
            defaults(range, side).into_iter().map(|(resource, amount)| (resource, (name_of(range), amount)))
        });
        for (resource, offers) in offers.into_group_map().into_iter().sorted() {
            let lacks = |path: &&FieldPath| path.get(&review.object)["resources"][side][&resource].is_null();
            let (range, amount) = offers[0];
            for path in containers.iter().filter(lacks).cloned().collect_vec() {
                review.edit(&path, |container| container.set_at(&["resources", side, &resource], amount.to_string()));
                review.defaults.push((range, path.clone(), side, resource.clone()));
                let Some((other, _)) = offers.iter().find(|(_, other)| *other != amount && !has_warned) else {
                    continue;
                };
                has_warned = true;
                let said = format!("gets its {side}.{resource} from LimitRange {range:?} or {other:?}, which differ");
                let said = Diagnostic::new(said).note("the server picks either one for each pod");
                review.warn(path.key("resources"), said.hint("state the value in the container"));
            }
        }
    }
    Ok(())
}

pub(super) fn check(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::POD) && !review.id.is(kinds::CLAIM) {
        return Ok(());
    }
    let spec = FieldPath::of(&["spec"]);
    let both = |holder: &Value| SIDES.map(|side| amounts::read(&holder["resources"][side]));
    let mut parts = Vec::new();
    if review.id.is(kinds::CLAIM) {
        // A claim's limit is no part of it: its request stands for both.
        let [requests, _] = both(review.spec());
        parts.push(("PersistentVolumeClaim", spec, [requests.clone(), requests]));
    } else {
        parts.extend(sized_containers(&review.object).map(|(path, container)| ("Container", path, both(container))));
        parts.push(("Pod", spec, SIDES.map(|side| amounts::of_pod(review.spec(), side))));
        check_consistency(review);
    }
    for range in review.world.list(kinds::LIMIT_RANGE, &review.id.namespace)? {
        for (of, path, [requests, limits]) in &parts {
            let bounds = items(range, of).cartesian_product(["min", "max", "maxLimitRequestRatio"]);
            let bounds = bounds.filter(|(_, key)| *of != "PersistentVolumeClaim" || key.len() == 3);
            for (key, (resource, bound)) in
                bounds.flat_map(|(item, key)| std::iter::repeat(key).zip(amounts::read(&item[key])))
            {
                let given = [requests, limits].map(|side| side.get(&resource).copied());
                let Some((side, fault)) = breach(key, bound, given) else { continue };
                let rule = match key {
                    "min" => format!("minimum {resource} usage per {of}"),
                    "max" => format!("maximum {resource} usage per {of}"),
                    _ => format!("{resource} max limit to request ratio per {of}"),
                };
                let side = if *of == "PersistentVolumeClaim" { "requests" } else { side };
                let fault = if *of == "PersistentVolumeClaim" { fault.replace("limit", "request") } else { fault };
                let said = format!("breaks LimitRange {:?}: {rule} is {bound}, but {fault}", name_of(range));
                let said = with_defaults(review, Diagnostic::new(said), path, &resource);
                review.refuse(path.join(&FieldPath::of(&["resources", side, &resource])), said).is_curable =
                    given.contains(&None);
            }
        }
    }
    Ok(())
}

/// The side at fault, and what is wrong with it.
fn breach(key: &str, bound: Quantity, [request, limit]: [Option<Quantity>; 2]) -> Option<(&'static str, String)> {
    let missing = |side: &'static str| Some((side, format!("no {} is specified", side.trim_end_matches('s'))));
    let first = |sides: [(&'static str, Option<Quantity>); 2], is_beyond: fn(&Quantity, &Quantity) -> bool| {
        let (side, amount) =
            sides.into_iter().find(|(_, amount)| amount.is_some_and(|amount| is_beyond(&amount, &bound)))?;
        Some((side, format!("{} is {}", side.trim_end_matches('s'), amount?)))
    };
    match (key, request, limit) {
        ("min", None, _) => missing("requests"),
        ("min", ..) => first([("requests", request), ("limits", limit)], Quantity::lt),
        ("max", _, None) => missing("limits"),
        ("max", ..) => first([("limits", limit), ("requests", request)], Quantity::gt),
        _ => {
            let [request, limit] = [request, limit].map(|amount| amount.unwrap_or_default().millis() as f64);
            // In floating point, as the server does it, since the two differ at the bound itself.
            match limit / request {
                _ if request == 0.0 => missing("requests"),
                _ if limit == 0.0 => missing("limits"),
                ratio => {
                    (ratio * 1000.0 > bound.millis() as f64).then(|| ("limits", format!("the ratio is {ratio:.3}")))
                }
            }
        }
    }
}

/// The server validates a pod once it has its defaults, which a valid template may not fit.
fn check_consistency(review: &mut Review<'_>) {
    let (pod, spec) = (&*review.object, FieldPath::of(&["spec"]));
    let of = |holder: &Value, side: &str| amounts::read(&holder["resources"][side]);
    let mut faults = Vec::new();
    let mut compare = |path: &FieldPath, side, (lower, low): (&str, &Amounts), (higher, high): (&str, &Amounts)| {
        for (resource, (low, high)) in low.iter().filter_map(|(name, low)| Some((name, (low, high.get(name)?)))) {
            if low > high {
                let said = format!("has {lower} of {low} for {resource}, above {higher} of {high}");
                faults.push((path.clone(), side, resource.clone(), said));
            }
        }
    };
    let [requests, limits] = SIDES.map(|side| of(&pod["spec"], side));
    for (path, container) in sized_containers(pod) {
        compare(&path, "requests", ("a request", &of(container, "requests")), ("its limit", &of(container, "limits")));
    }
    for (path, container) in berth_manifest::pod::located(&pod["spec"], &spec, "containers") {
        compare(&path, "limits", ("a limit", &of(container, "limits")), ("the pod's limit", &limits));
    }
    compare(&spec, "requests", ("a request", &requests), ("its limit", &limits));
    let summed = amounts::of_containers(&pod["spec"], "requests", amounts::read);
    compare(&spec, "requests", ("containers with requests", &summed), ("the pod's request", &requests));
    for (path, side, resource, said) in faults {
        let said = with_defaults(review, Diagnostic::new(said), &path, &resource);
        review.refuse(path.join(&FieldPath::of(&["resources", side, &resource])), said);
    }
}

fn with_defaults(review: &Review<'_>, mut said: Diagnostic, within: &FieldPath, resource: &str) -> Diagnostic {
    said.notes.extend(default_notes(review, within, |_, name| name == resource));
    said
}

/// Says which of the amounts that `is_meant` picks, by side and resource, are a LimitRange's.
pub(crate) fn default_notes(
    review: &Review<'_>,
    within: &FieldPath,
    is_meant: impl Fn(&str, &str) -> bool,
) -> Vec<String> {
    let filled = review.defaults.iter();
    let meant = filled.filter(|(_, path, side, name)| path.starts_with(within) && is_meant(side, name));
    let note = |(range, path, side, name): &(&str, FieldPath, &str, String)| {
        let amount = path.get(&review.object)["resources"][side][name].text();
        format!("{amount} is the default of LimitRange {range:?} for {side}.{name}")
    };
    meant.map(note).unique().collect()
}

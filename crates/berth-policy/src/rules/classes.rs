//! Priority, RuntimeClass and DefaultStorageClass: each fills in what a class says.

use berth_manifest::{Diagnostic, FieldPath, ObjectId, ValueExt, kinds};
use serde_json::{Value, json};

use crate::amounts;
use crate::review::Review;
use crate::world::{Known, name_of};

fn in_spec(key: &str) -> FieldPath {
    FieldPath::of(&["spec", key])
}

/// The class that applies to the pod, or the name of one that is missing.
fn priority_class(review: &Review<'_>) -> Known<Result<Value, ObjectId>> {
    let id = ObjectId::new(kinds::PRIORITY_CLASS, "", review.spec()["priorityClassName"].text());
    let found = match id.name.as_str() {
        "system-cluster-critical" => Some(json!({"value": 2_000_000_000})),
        "system-node-critical" => Some(json!({"value": 2_000_001_000})),
        "" => {
            let defaults = review.world.list(kinds::PRIORITY_CLASS, "")?.into_iter();
            let defaults = defaults.filter(|class| class["globalDefault"] == true);
            Some(defaults.min_by_key(|class| class["value"].count()).cloned().unwrap_or_default())
        }
        _ => review.world.get(&id)?.cloned(),
    };
    Ok(found.ok_or(id))
}

fn priority_fields(class: &Value) -> [(&'static str, Value); 2] {
    let preemption = class["preemptionPolicy"].as_str().unwrap_or("PreemptLowerPriority");
    [("priority", class["value"].count().into()), ("preemptionPolicy", preemption.into())]
}

pub(super) fn set_priority(review: &mut Review<'_>) -> Known<()> {
    if review.creates(kinds::POD)
        && let Ok(class) = priority_class(review)?
    {
        let pod = review.object.to_mut();
        priority_fields(&class).into_iter().for_each(|(key, value)| pod.fill_at(&["spec", key], value));
        if !name_of(&class).is_empty() {
            pod.set_at(&["spec", "priorityClassName"], name_of(&class));
        }
    }
    Ok(())
}

pub(super) fn check_priority(review: &mut Review<'_>) -> Known<()> {
    if review.id.is(kinds::PRIORITY_CLASS) && review.object["globalDefault"] == true {
        let classes = review.world.list(kinds::PRIORITY_CLASS, "")?;
        if let Some(other) =
            classes.iter().find(|class| class["globalDefault"] == true && name_of(class) != review.id.name)
        {
            let said = format!("cannot be the default, since PriorityClass {:?} is", name_of(other));
            review.refuse(FieldPath::of(&["globalDefault"]), Diagnostic::new(said));
        }
    }
    if !review.creates(kinds::POD) {
        return Ok(());
    }
    match priority_class(review)? {
        Err(id) => drop(review.refuse(in_spec("priorityClassName"), super::missing(review.world, &id))),
        Ok(class) => {
            for (key, value) in priority_fields(&class) {
                if !review.spec()[key].is_null() && review.spec()[key] != value {
                    let said = format!("sets `{key}` to {}, where its PriorityClass gives {value}", review.spec()[key]);
                    review.refuse(in_spec(key), Diagnostic::new(said).hint("leave it out"));
                }
            }
        }
    }
    Ok(())
}

/// Null if the pod names none.
fn runtime_class<'a>(review: &Review<'a>) -> Known<Result<&'a Value, ObjectId>> {
    let id = ObjectId::new(kinds::RUNTIME_CLASS, "", review.spec()["runtimeClassName"].text());
    Ok(if id.name.is_empty() { Ok(&Value::Null) } else { review.world.get(&id)?.ok_or(id) })
}

pub(super) fn set_runtime(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::POD) {
        return Ok(());
    }
    let Ok(class) = runtime_class(review)? else { return Ok(()) };
    if class["overhead"]["podFixed"].is_object() {
        review.object.to_mut().fill_at(&["spec", "overhead"], class["overhead"]["podFixed"].clone());
    }
    for (key, value) in class["scheduling"]["nodeSelector"].entries() {
        review.object.to_mut().fill_at(&["spec", "nodeSelector", key], value.clone());
    }
    for toleration in class["scheduling"]["tolerations"].items() {
        if !review.spec()["tolerations"].items().contains(toleration) {
            review.push(&FieldPath::of(&["spec"]), "tolerations", toleration.clone());
        }
    }
    Ok(())
}

pub(super) fn check_runtime(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::POD) {
        return Ok(());
    }
    let class = match runtime_class(review)? {
        Ok(class) => class,
        Err(id) => {
            review.refuse(in_spec("runtimeClassName"), super::missing(review.world, &id));
            return Ok(());
        }
    };
    if amounts::read(&review.spec()["overhead"]) != amounts::read(&class["overhead"]["podFixed"]) {
        let said = Diagnostic::new("sets an `overhead` that is not its RuntimeClass's").hint("leave it out");
        review.refuse(in_spec("overhead"), said);
    }
    for (key, value) in class["scheduling"]["nodeSelector"].entries() {
        if review.spec()["nodeSelector"].get(key).is_some_and(|given| given != value) {
            let said = format!("selects other nodes than RuntimeClass {:?}, which needs {key}={value}", name_of(class));
            review.refuse(in_spec("nodeSelector").key(key), Diagnostic::new(said));
        }
    }
    Ok(())
}

pub(crate) fn storage_class_of(claim: &Value) -> Option<&str> {
    let by_annotation = claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
    by_annotation.or(claim["spec"]["storageClassName"].as_str())
}

/// The class that a claim gets if it names none, of classes in the order of their names.
pub fn default_storage_class<'a>(classes: impl IntoIterator<Item = &'a Value>) -> Option<&'a Value> {
    let is_default = |class: &&Value| {
        let annotations = &class["metadata"]["annotations"];
        ["storageclass.kubernetes.io", "storageclass.beta.kubernetes.io"]
            .iter()
            .any(|prefix| annotations[format!("{prefix}/is-default-class")] == "true")
    };
    // The newest wins, and one that is yet to be created is the newest. Of equals, the first by name does.
    let age = |class: &&Value| {
        let created = class["metadata"]["creationTimestamp"].text().parse().unwrap_or(jiff::Timestamp::MAX);
        std::cmp::Reverse(created)
    };
    classes.into_iter().filter(is_default).min_by_key(age)
}

pub(super) fn set_storage_class(review: &mut Review<'_>) -> Known<()> {
    if !review.creates(kinds::CLAIM) || storage_class_of(&review.object).is_some() {
        return Ok(());
    }
    if let Some(class) = default_storage_class(review.world.list(kinds::STORAGE_CLASS, "")?) {
        review.object.to_mut().set_at(&["spec", "storageClassName"], name_of(class));
    }
    Ok(())
}

/// The server takes such a claim, and a volume made by hand can still bind it.
pub(crate) fn check_storage_class(review: &mut Review<'_>) -> Known<()> {
    let id = ObjectId::new(kinds::STORAGE_CLASS, "", storage_class_of(&review.object).unwrap_or_default());
    if !review.creates(kinds::CLAIM) || id.name.is_empty() || !matches!(review.world.get(&id), Ok(None)) {
        return Ok(());
    }
    let has_class = |volume: &&Value| storage_class_of(volume) == Some(&id.name);
    if review.world.list(kinds::VOLUME, "").is_ok_and(|volumes| !volumes.iter().any(has_class)) {
        let said = format!("claims storage of the class {:?}, which no StorageClass or volume has", id.name);
        review.warn(in_spec("storageClassName"), Diagnostic::new(said));
    }
    Ok(())
}

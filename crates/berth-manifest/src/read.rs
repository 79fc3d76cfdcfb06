use std::sync::Arc;

use serde_json::Value;

use crate::{Diagnostic, FieldPath, Object, Origin, Source, ValueExt, yaml};

/// Reads every object in `source`, with lists flattened. What cannot be read is added to `problems`.
pub fn read_objects(source: &Arc<Source>, problems: &mut Vec<Diagnostic>) -> Vec<Object> {
    read_edited_objects(source, problems, |_, _| Vec::new())
}

/// `edit` changes each document before it has an identity. One that it finds problems in is left out.
pub fn read_edited_objects(
    source: &Arc<Source>,
    problems: &mut Vec<Diagnostic>,
    edit: impl Fn(&mut Value, &Origin) -> Vec<Diagnostic>,
) -> Vec<Object> {
    let mut objects = Vec::new();
    for document in yaml::load_all(source) {
        match document {
            Ok((mut value, origin)) => match edit(&mut value, &origin) {
                faults if faults.is_empty() => flatten(value, origin, &mut objects, problems),
                faults => problems.extend(faults),
            },
            Err(errors) => problems.extend(errors),
        }
    }
    objects
}

fn flatten(mut value: Value, origin: Origin, objects: &mut Vec<Object>, problems: &mut Vec<Diagnostic>) {
    let item_kind = value["kind"].text().strip_suffix("List").map(str::to_owned);
    // A custom kind may end in "List" too, but then it has a name and no items.
    let is_list = value["items"].is_array() || value["metadata"]["name"].is_null() && value["items"].is_null();
    let Some(item_kind) = item_kind.filter(|_| is_list) else {
        let metadata = &value["metadata"];
        let is_nameless_hook =
            metadata["name"].is_null() && metadata["annotations"][crate::annotations::HELM_HOOK].is_string();
        if let Some(prefix) =
            metadata["generateName"].as_str().filter(|_| is_nameless_hook && origin.document.has_helms_rules())
        {
            // With a fixed name, each run replaces the last one's object instead of leaving it behind.
            value["metadata"]["name"] = format!("{prefix}hook").into();
        }
        match Object::new(value, Some(origin)) {
            Ok(object) => objects.push(object),
            Err(errors) => problems.extend(errors),
        }
        return;
    };
    let Some(Value::Array(items)) = value.remove_at("", "items") else { return };
    for (index, mut item) in items.into_iter().enumerate().filter(|(_, item)| !item.is_null()) {
        // The items of a typed list, as the API server prints one, take their type from it.
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() && !item_kind.is_empty() {
            item["kind"] = item_kind.as_str().into();
            item["apiVersion"] = value["apiVersion"].clone();
        }
        flatten(item, origin.descend(&FieldPath::of(&["items"]).index(index)), objects, problems);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> (Vec<Object>, Vec<Diagnostic>) {
        let mut problems = Vec::new();
        (read_objects(&Source::new("app.yaml", text), &mut problems), problems)
    }

    fn strings<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
        items.into_iter().map(|item| item.to_string()).collect()
    }

    #[test]
    fn flattens_nested_and_typed_lists_and_keeps_their_places() {
        let (objects, problems) = read(
            "apiVersion: v1\nkind: List\nitems:\n- apiVersion: v1\n  kind: ConfigMapList\n  items:\n  - metadata:\n      \
             name: a\n- {apiVersion: example.com/v1, kind: AllowList, metadata: {name: b}}\n---\nkind: List\nitems:\n",
        );
        assert_eq!(strings(problems), [""; 0]);
        assert_eq!(strings(objects.iter().map(Object::id)), ["ConfigMap a", "AllowList b"]);
        assert_eq!(objects[0].name_place().unwrap().to_string(), "app.yaml:8:13");
    }

    #[test]
    fn reports_every_problem_with_its_place() {
        let (objects, problems) = read(
            "apiVersion: v1\nmetadata: {name: a}\n---\nkind: [\n--- # note\napiVersion: v1\nkind: Pod\nkind: Pod\n---\n\
             - 1\n---\napiVersion: v1\nkind: Pod\nmetadata:\n  name: 12\n  namespace: a/b\n",
        );
        assert!(objects.is_empty());
        let problems = strings(problems);
        assert_eq!(problems[0], "app.yaml:1:1: the object has no `kind`");
        assert!(problems[1].starts_with("app.yaml:4:7: invalid YAML: unclosed bracket"), "{problems:?}");
        assert_eq!(
            problems[2..],
            [
                "app.yaml:8:1: duplicate key `kind`",
                "app.yaml:10:1: expected a Kubernetes object, found a list",
                "app.yaml:15:9: `metadata.name` must be a string, not a number",
                "app.yaml:16:14: `metadata.namespace` cannot be `.` or `..`, or contain `/` or `%`",
            ]
        );
    }

    #[test]
    fn quotes_a_line_unless_it_may_be_a_secret() {
        let excerpt = |text| read(text).1.remove(0).place.unwrap().excerpt.map(|excerpt| excerpt.line);
        assert_eq!(excerpt("kind: ConfigMap\ndata: {a: x, a: y}\n").unwrap(), "data: {a: x, a: y}");
        assert_eq!(excerpt("kind: Secret\ndata: {a: x, a: y}\n"), None);
        assert_eq!(excerpt("data: {a: x, a: y}\n"), None);
    }

    #[test]
    fn reads_a_stream_of_json_objects() {
        let object = |name| {
            format!("{{\n\t\"apiVersion\": \"v1\", \"kind\": \"Pod\",\n\t\"metadata\": {{\"name\": \"{name}\"}}}}")
        };
        let (objects, problems) = read(&format!("{}\n{}", object("a"), object(r"b\ud83d\ude00")));
        assert_eq!(strings(problems), [""; 0]);
        assert_eq!(strings(objects.iter().map(Object::id)), ["Pod a", "Pod b😀"]);
        assert_eq!(objects[1].name_place().unwrap().line, 6);
    }
}

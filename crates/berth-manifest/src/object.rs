use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Diagnostic, FieldPath, Origin, Place, ValueExt};

/// An API group, empty for the core group, and a kind in it.
pub type GroupKind<'a> = (&'a str, &'a str);

/// What makes two objects the same one. The API version is no part of it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    /// Empty for a cluster-scoped object, and for one that has not been given the default namespace yet.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub name: String,
}

impl ObjectId {
    pub fn new((group, kind): GroupKind<'_>, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn group_kind(&self) -> GroupKind<'_> {
        (&self.group, &self.kind)
    }

    pub fn is(&self, group_kind: GroupKind<'_>) -> bool {
        self.group_kind() == group_kind
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// A Kubernetes object with an API version, a kind and a name.
#[derive(Clone)]
pub struct Object {
    id: ObjectId,
    version: String,
    body: Value,
    origin: Option<Origin>,
}

impl Object {
    /// Checks that `body` has an identity. An object that Berth made up has no `origin`.
    pub fn new(body: Value, origin: Option<Origin>) -> Result<Self, Vec<Diagnostic>> {
        let problems = identity_problems(&body);
        if !problems.is_empty() {
            let place = |path: FieldPath| origin.as_ref().map(|origin| origin.place(&path));
            return Err(problems.into_iter().map(|(path, problem)| problem.at(place(path))).collect());
        }
        let (group, version) = crate::kinds::split_api_version(body["apiVersion"].text());
        let metadata = &body["metadata"];
        let id = ObjectId::new((group, body["kind"].text()), metadata["namespace"].text(), metadata["name"].text());
        Ok(Self { id, version: version.to_owned(), body, origin })
    }

    pub fn id(&self) -> &ObjectId {
        &self.id
    }

    /// The API version without its group.
    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn body(&self) -> &Value {
        &self.body
    }

    /// For changes to anything but the identity.
    pub fn body_mut(&mut self) -> &mut Value {
        &mut self.body
    }

    pub fn origin(&self) -> Option<&Origin> {
        self.origin.as_ref()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.body["metadata"]["annotations"][key].as_str()
    }

    /// Moves the object to `namespace`, or with `""` out of any.
    pub fn set_namespace(&mut self, namespace: &str) {
        namespace.clone_into(&mut self.id.namespace);
        if let Some(metadata) = self.body.child_map("metadata") {
            match namespace {
                "" => metadata.remove("namespace"),
                _ => metadata.insert("namespace".into(), namespace.into()),
            };
        }
    }

    pub fn place(&self, path: &FieldPath) -> Option<Place> {
        self.origin.as_ref().map(|origin| origin.place(path))
    }

    /// The place that stands for the whole object.
    pub fn name_place(&self) -> Option<Place> {
        self.place(&FieldPath::of(&["metadata", "name"]))
    }
}

/// Shows no body, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({})", self.id)
    }
}

fn identity_problems(body: &Value) -> Vec<(FieldPath, Diagnostic)> {
    if !body.is_object() {
        let message = format!("expected a Kubernetes object, found {}", body.type_name());
        return vec![(FieldPath::root(), Diagnostic::new(message))];
    }
    if ["apiVersion", "kind", "metadata"].iter().all(|key| body[key].is_null()) {
        let problem = Diagnostic::new("this is not a Kubernetes object: it has no `apiVersion`, `kind` or `metadata`");
        return vec![(FieldPath::root(), problem)];
    }
    let fields: [&[&str]; 4] = [&["apiVersion"], &["kind"], &["metadata", "name"], &["metadata", "namespace"]];
    let check = |keys: &[&str]| {
        let value = keys.iter().fold(body, |value, key| &value[key]);
        let problem = match (value, keys) {
            (Value::Null, [_, "namespace"]) => return None,
            (Value::String(text), [_, "namespace"]) if text.is_empty() => return None,
            (Value::String(text), ["apiVersion"]) if !text.is_empty() => {
                let valid = text.split('/').count() <= 2 && text.split('/').all(is_path_segment);
                (!valid).then(|| Diagnostic::new("`apiVersion` must be VERSION or GROUP/VERSION"))?
            }
            (Value::String(text), _) if !text.is_empty() => (!is_path_segment(text)).then(|| {
                Diagnostic::new(format!("`{}` cannot be `.` or `..`, or contain `/` or `%`", keys.join(".")))
            })?,
            (Value::Null, [_, "name"]) if body["metadata"]["generateName"].is_string() => {
                Diagnostic::new("the object has no `metadata.name`")
                    .hint("an object with `generateName` could not be found again; give it a fixed name")
            }
            (Value::Null | Value::String(_), _) => Diagnostic::new(format!("the object has no `{}`", keys.join("."))),
            (other, _) => Diagnostic::new(format!("`{}` must be a string, not {}", keys.join("."), other.type_name()))
                .hint("put the value in quotes"),
        };
        Some((FieldPath::of(keys), problem))
    };
    fields.into_iter().filter_map(check).collect()
}

/// The API server's rule for every name that becomes part of a URL.
pub fn is_path_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '%'])
}

/// The one of an object's `ownerReferences` that manages it.
pub fn controller(owners: &[Value]) -> Option<&Value> {
    owners.iter().find(|owner| owner["controller"] == true)
}

/// One error for each object that repeats an earlier one's identity.
pub fn find_duplicates<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Vec<Diagnostic> {
    let mut seen = HashMap::new();
    let mut problems = Vec::new();
    for object in objects {
        match seen.entry(object.id()) {
            Entry::Vacant(slot) => drop(slot.insert(object)),
            Entry::Occupied(first) => {
                let mut problem = Diagnostic::new(format!("{} is defined twice", object.id())).at(object.name_place());
                problem.notes.extend(first.get().name_place().map(|place| format!("first defined at {place}")));
                problems.push(problem);
            }
        }
    }
    problems
}

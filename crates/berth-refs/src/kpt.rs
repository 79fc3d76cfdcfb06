//! kpt's two annotations, read as references.

use berth_manifest::{Diagnostic, FieldPath, Object, Source, Step, ValueExt, kinds, yaml};
use itertools::Itertools;
use jsonpath_rust::JsonPath;
use serde::Deserialize;
use serde_json::Value;

use crate::expression::{Expression, Part, Reading};
use crate::references::{Binding, Piece};
use crate::{Link, Name, Need, References, Target};

pub const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";
pub const MUTATION: &str = "config.kubernetes.io/apply-time-mutation";
/// The parser of JSONPath takes stack for each bracket.
const MAX_PATH_BYTES: usize = 512;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Mutation {
    source_ref: SourceRef,
    source_path: String,
    target_path: String,
    #[serde(default)]
    token: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SourceRef {
    api_version: Option<String>,
    group: Option<String>,
    kind: String,
    namespace: Option<String>,
    name: String,
}

pub(crate) fn read(object: &Object, namespace: &str, references: &mut References) -> Result<(), Vec<Diagnostic>> {
    let source = |key| FieldPath::of(&["metadata", "annotations", key]);
    let mut faults = Vec::new();
    let listed = object.annotation(DEPENDS_ON).unwrap_or_default().split(',').map(str::trim);
    for text in listed.filter(|text| !text.is_empty()) {
        let name = match text.split('/').collect_vec()[..] {
            [group, "namespaces", namespace, kind, name] => Name::new(namespace, kind, Some(group), name),
            [group, kind, name] => Name::new(namespace, kind, Some(group), name),
            _ => None,
        };
        match name.map(Target::Object) {
            Some(target) => {
                references.dependencies.push(Link { target, source: source(DEPENDS_ON), need: Need::Readiness })
            }
            None => faults.push((
                DEPENDS_ON,
                format!("`{text}` is neither GROUP/namespaces/NAMESPACE/KIND/NAME nor GROUP/KIND/NAME"),
            )),
        }
    }
    match object.annotation(MUTATION).map(parse) {
        Some(Ok(mutations)) => {
            let add = |mutation: Mutation| {
                mutation.add_to(&mut references.bindings, object.body(), namespace, source(MUTATION)).err()
            };
            faults.extend(mutations.into_iter().filter_map(add).map(|fault| (MUTATION, fault)));
        }
        Some(Err(fault)) => faults.push((MUTATION, fault)),
        None => {}
    }
    let explain = |(key, fault)| {
        Diagnostic::new(format!("in `{key}` of {}: {fault}", object.id())).at(object.place(&source(key)))
    };
    if faults.is_empty() { Ok(()) } else { Err(faults.into_iter().map(explain).collect()) }
}

fn parse(text: &str) -> Result<Vec<Mutation>, String> {
    let mut mutations = Vec::new();
    for document in yaml::load_all(&Source::new(MUTATION, text)) {
        let (value, _) = document.map_err(|problems| problems.iter().map(|problem| &problem.message).join("; "))?;
        mutations.extend(Vec::deserialize(value).map_err(|error| error.to_string())?);
    }
    Ok(mutations)
}

impl Mutation {
    fn add_to(
        self,
        bindings: &mut Vec<Binding>,
        body: &Value,
        namespace: &str,
        source: FieldPath,
    ) -> Result<(), String> {
        let SourceRef { api_version, group, kind, name, namespace: own } = &self.source_ref;
        let group = group.as_deref().or(api_version.as_ref().map(|api| kinds::split_api_version(api).0));
        let name = Name::new(own.as_deref().unwrap_or(namespace), kind, group, name)
            .ok_or("`sourceRef` does not name an object")?;
        select(&self.source_path, &Value::Null)?;
        let (field, written) =
            (find(&self.target_path, body)?, format!("{} of {kind}/{}", self.source_path, name.name));
        let reading = || {
            let readings =
                vec![Reading { target: Target::Object(name.clone()), part: Part::JsonPath(self.source_path.clone()) }];
            Piece::Expression(Expression { written: written.clone(), code: None, readings })
        };
        let earlier = bindings.iter().position(|binding| binding.field == field).map(|at| bindings.remove(at).pieces);
        let pieces = match (self.token.as_str(), field.get(body)) {
            ("", _) => vec![reading()],
            (token, Value::String(text)) => {
                // The empty texts keep a token that is alone from changing the field's type.
                let split = |piece| match piece {
                    Piece::Text(text) => {
                        Itertools::intersperse_with(text.split(token).map(|text| Piece::Text(text.into())), reading)
                            .collect()
                    }
                    expression => vec![expression],
                };
                earlier.unwrap_or_else(|| vec![Piece::Text(text.clone())]).into_iter().flat_map(split).collect()
            }
            (_, other) => return Err(format!("a token needs a string, and `{field}` is {}", other.type_name())),
        };
        bindings.push(Binding { field, source, pieces });
        Ok(())
    }
}

fn select<'a>(query: &str, root: &'a Value) -> Result<Vec<&'a Value>, String> {
    if query.len() > MAX_PATH_BYTES {
        return Err(format!("a path is longer than the limit of {MAX_PATH_BYTES} bytes"));
    }
    root.query(query).map_err(|_| format!("`{query}` is not a JSONPath"))
}

/// The one field that a JSONPath matches.
pub(crate) fn find(query: &str, root: &Value) -> Result<FieldPath, String> {
    match select(query, root)?[..] {
        [found] => Ok(steps_to(found, root).unwrap_or_default().into_iter().rev().collect()),
        [] => Err(format!("`{query}` matches no field")),
        ref many => Err(format!("`{query}` matches {} fields, and not one", many.len())),
    }
}

/// The last step first.
fn steps_to(wanted: &Value, from: &Value) -> Option<Vec<Step>> {
    if std::ptr::eq(wanted, from) {
        return Some(Vec::new());
    }
    let items = from.items().iter().enumerate().map(|(index, item)| (Step::Index(index), item));
    let mut children = items.chain(from.entries().map(|(key, child)| (Step::Key(key.clone()), child)));
    children.find_map(|(step, child)| Some([steps_to(wanted, child)?, vec![step]].concat()))
}

//! Finds the fields by which a resource points at others.

use berth_manifest::{Diagnostic, FieldPath, Object, Step, ValueExt};
use itertools::Itertools;
use serde_json::Value;

use super::mappings::{Mappings, Rule};
use super::{GROUP, built_in, is_managed};
use crate::{Link, Name, Need, Target, may_have_expressions};

pub(super) struct Field<'a> {
    pub(super) path: FieldPath,
    /// The last on the path.
    pub(super) key: &'a str,
    pub(super) value: &'a Value,
    pub(super) rule: Option<&'a Rule>,
    service: &'a str,
}

pub(super) enum Pointer<'a> {
    External(&'a str),
    Named(Name),
    /// With the last word of the field's key for its kind.
    Guessed(Name),
}

impl<'a> Field<'a> {
    pub(super) fn all(object: &'a Value, mappings: &'a Mappings) -> Vec<Self> {
        let service = object["apiVersion"].text().split('.').next().unwrap_or_default();
        let rules = mappings.of(object).flat_map(|mapping| &mapping.references);
        let (mut fields, mut pending) = (Vec::new(), vec![(FieldPath::of(&["spec"]), "", &object["spec"])]);
        while let Some((path, key, value)) = pending.pop() {
            let keys =
                path.steps().iter().skip(1).filter_map(|step| if let Step::Key(key) = step { Some(key) } else { None });
            let rule = rules.clone().find(|rule| rule.keys.iter().eq(keys.clone()));
            let is_reference = rule.is_some() || key.ends_with("Ref") || key.ends_with("Refs");
            if is_reference && (value["name"].is_string() || value["external"].is_string()) {
                fields.push(Self { path, key, value, rule, service });
            } else {
                pending.extend(value.items().iter().enumerate().map(|(index, item)| (path.index(index), key, item)));
                pending.extend(value.entries().map(|(key, child)| (path.key(key), key.as_str(), child)));
            }
        }
        fields.reverse();
        fields
    }

    pub(super) fn is_at_top(&self) -> bool {
        self.path.steps().len() == 2
    }

    pub(super) fn secret_key(&self) -> Option<&'a str> {
        self.value["key"].as_str().filter(|_| self.key == "secretKeyRef")
    }

    pub(super) fn pointer(&self, namespace: &str) -> Result<Pointer<'a>, Diagnostic> {
        let fault = |what: &str| Diagnostic::new(format!("`{}` {what}", self.path));
        let [name, external] = ["name", "external"].map(|key| self.value[key].as_str().filter(|text| !text.is_empty()));
        let name = match (name, external) {
            (Some(_), Some(_)) => return Err(fault("has both `name` and `external`")),
            (None, Some(external)) => return Ok(Pointer::External(external)),
            (name, None) => name.unwrap_or_default(),
        };
        let namespace = self.value["namespace"].as_str().filter(|own| !own.is_empty()).unwrap_or(namespace);
        let named =
            |kind, group| Name::new(namespace, kind, Some(group), name).ok_or_else(|| fault("does not name an object"));
        if self.secret_key().is_some() {
            return named("Secret", "").map(Pointer::Named);
        }
        let group = self.value["apiVersion"].text().split_once('/').map_or(GROUP, |(group, _)| group);
        let mapped = self.rule.and_then(|rule| rule.kind.as_deref());
        match self.value["kind"].as_str().or(mapped).or(built_in::target_kind(self.service, self.key)) {
            Some(kind) => named(kind, group).map(Pointer::Named),
            None => {
                let stem = self.key.trim_end_matches('s').trim_end_matches("Ref");
                named(&stem[stem.rfind(char::is_uppercase).unwrap_or(0)..], GROUP).map(Pointer::Guessed)
            }
        }
    }
}

pub(crate) fn links(object: &Object, namespace: &str, mappings: &Mappings) -> Result<Vec<Link>, Vec<Diagnostic>> {
    if !is_managed(&object.id().group) {
        return Ok(Vec::new());
    }
    let link = |field: Field<'_>| {
        let (name, need) = match field.pointer(namespace) {
            // What an expression has yet to name is left to Config Connector.
            _ if ["name", "namespace"].iter().any(|key| may_have_expressions(field.value[key].text())) => return None,
            Ok(Pointer::External(_)) => return None,
            Ok(Pointer::Named(name)) => (name, Need::Existence(field.secret_key().map(Into::into))),
            Ok(Pointer::Guessed(name)) => (name, Need::Guess),
            Err(problem) => return Some(Err(problem.at(object.place(&field.path)))),
        };
        Some(Ok(Link { target: Target::Object(name), source: field.path.key("name"), need }))
    };
    let (links, problems): (_, Vec<_>) =
        Field::all(object.body(), mappings).into_iter().filter_map(link).partition_result();
    if problems.is_empty() { Ok(links) } else { Err(problems) }
}

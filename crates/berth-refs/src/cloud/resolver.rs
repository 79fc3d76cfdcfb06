//! Works out cloud names, and the values of `xxxRef` fields.

use std::cell::{Cell, RefCell};

use berth_manifest::{Diagnostic, FieldPath, ValueExt};
use heck::ToKebabCase;
use itertools::Itertools;
use serde_json::Value;

use super::fields::{Field, Pointer};
use super::mappings::{Mappings, Takes, camel_keys};
use super::pattern::{self, Lookup};
use super::{GROUP, built_in};
use crate::world::Visit;
use crate::{Cause, Fault, Name, Sight, Target, World};

/// Far more than any hierarchy takes.
const MAX_STEPS: u32 = 1000;

/// What a resource can be in.
struct Container {
    placeholders: &'static [&'static str],
    key: &'static str,
    annotation: &'static str,
    prefix: &'static str,
}

const CONTAINERS: [Container; 4] = [
    Container { placeholders: &["project"], key: "projectRef", annotation: "project-id", prefix: "projects/" },
    Container { placeholders: &["folder"], key: "folderRef", annotation: "folder-id", prefix: "folders/" },
    Container {
        placeholders: &["organization", "org_id"],
        key: "organizationRef",
        annotation: "organization-id",
        prefix: "organizations/",
    },
    Container {
        placeholders: &["billingAccount", "billing_account"],
        key: "billingAccountRef",
        annotation: "",
        prefix: "billingAccounts/",
    },
];

pub type Resolved = Result<String, Vec<Fault>>;

pub struct Resolver<'a> {
    world: &'a dyn World,
    mappings: &'a Mappings,
    /// The targets that are being resolved, each for the one before it.
    chain: RefCell<Vec<Target>>,
    steps: Cell<u32>,
}

impl<'a> Resolver<'a> {
    pub fn new(world: &'a dyn World, mappings: &'a Mappings) -> Self {
        Self { world, mappings, chain: RefCell::default(), steps: Cell::default() }
    }

    pub fn cloud_name(&self, name: &Name, template: Option<&str>) -> Resolved {
        self.follow(name, |visit| self.name(visit, template))
    }

    /// Each `xxxRef` of a resource, with what Config Connector would send for it.
    pub fn references(&self, body: &Value, namespace: &str) -> Vec<(FieldPath, Resolved)> {
        let fields = Field::all(body, self.mappings).into_iter().filter(|field| field.secret_key().is_none());
        fields.map(|field| (field.path.clone(), self.reference(&field, namespace, false))).collect()
    }

    pub(crate) fn name_of(&self, visit: &Visit, template: Option<&str>) -> Resolved {
        self.chain.replace(vec![visit.target.clone()]);
        self.name(visit, template)
    }

    fn follow(&self, name: &Name, then: impl FnOnce(&Visit) -> Resolved) -> Resolved {
        let (target, mut chain) = (Target::Object(name.clone()), self.chain.borrow().clone());
        let is_cycle = chain.iter().any(|earlier| earlier.to_string().eq_ignore_ascii_case(&target.to_string()));
        chain.push(target.clone());
        let way = chain.iter().join(" → ");
        if is_cycle {
            return Err(Fault::invalid(format!("these objects refer to each other in a cycle: {way}")).into());
        }
        if self.steps.replace(self.steps.get() + 1) > MAX_STEPS || chain.len() > 32 {
            return Err(
                Fault::invalid(format!("the name takes more than {MAX_STEPS} references, or 32 in a row")).into()
            );
        }
        let is_direct = chain.len() == 1;
        let visit = Visit::of(self.world, &target, if is_direct { "reference" } else { "transitive dependency" });
        let visit = visit.map_err(|mut fault| {
            fault.problem.notes.extend((!is_direct).then(|| format!("the chain is {way}")));
            fault
        })?;
        let outer = self.chain.replace(chain);
        let resolved = then(&visit);
        self.chain.replace(outer);
        resolved
    }

    fn name(&self, visit: &Visit, template: Option<&str>) -> Resolved {
        let body = &visit.found.body;
        if let Some(template) =
            template.or_else(|| self.mappings.of(body).find_map(|mapping| mapping.template.as_deref()))
        {
            return self.fill(visit, template, None);
        }
        if let Some(name) = body["status"]["externalRef"].as_str().filter(|name| !name.is_empty()) {
            return Ok(name.to_owned());
        }
        let Some(template) = built_in::template(body["kind"].text()) else {
            let problem =
                Diagnostic::new(format!("{} has no `status.externalRef`, and its kind has no template", visit.target));
            return Err(visit.lacks(problem.hint("give a template, or pass --mappings"), true).into());
        };
        // Its controller may yet report a name.
        self.fill(visit, template, None)
            .and_then(|name| if visit.coming.is_some() { Err(Fault::coming().into()) } else { Ok(name) })
    }

    fn fill(&self, visit: &Visit, template: &str, value: Option<&str>) -> Resolved {
        let filled = pattern::fill(template, &|field, is_segment| match value.filter(|_| field == "value") {
            Some(value) => Ok(Ok(value.to_owned())),
            None => self.placeholder(visit, field, is_segment),
        });
        filled.map_err(|faults| faults.into_iter().unique_by(|fault| fault.problem.message.clone()).collect())
    }

    fn placeholder(&self, visit: &Visit, field: &str, is_segment: bool) -> Lookup {
        let body = &visit.found.body;
        let is_id = self.mappings.of(body).flat_map(|mapping| &mapping.id_fields).any(|own| own == field);
        let is_itself = matches!(field, "project" | "folder") && body["kind"].text().eq_ignore_ascii_case(field);
        if is_id || is_itself || matches!(field, "name" | "value") {
            return Ok(Ok(self.id(visit)?));
        }
        let container = CONTAINERS.iter().position(|container| container.placeholders.contains(&field));
        if let Some(allowed) = container.map(|at| &CONTAINERS[at..=at]).or((field == "parent").then_some(&CONTAINERS))
            && let Some(found) = self.container(visit, allowed)?
        {
            return Ok(Ok(if field == "parent" { format!("{}{}", found.0, found.1) } else { found.1 }));
        }
        let keys = camel_keys(field);
        let is_meant = |own: &Field<'_>| match own.rule {
            Some(rule) if camel_keys(&rule.placeholder) == keys => true,
            _ => own.is_at_top() && own.key.strip_suffix("Ref") == Some(keys[0].trim_end_matches("Id")),
        };
        if let Some(own) = Field::all(body, self.mappings).into_iter().find(is_meant) {
            let value = self.reference(&own, body["metadata"]["namespace"].text(), is_segment)?;
            return Ok(Ok(if is_segment { last_segment(&value) } else { value }));
        }
        let location = matches!(field, "region" | "zone").then(|| scalar(&body["spec"]["location"])).flatten();
        let found = read(body, field).or(location).or_else(|| annotation(body, &field.to_kebab_case()));
        let problem = Diagnostic::new(format!("{} has no value for `{{{{{field}}}}}`", visit.target));
        Ok(found.ok_or_else(|| match container.or((field == "parent").then_some(0)).map(|at| &CONTAINERS[at]) {
            Some(Container { key, annotation: "", .. }) => problem.hint(format!("set `spec.{key}`")).into(),
            Some(Container { key, annotation, .. }) => problem
                .hint(format!("set `spec.{key}`, or annotate it or its Namespace with {GROUP}/{annotation}"))
                .into(),
            None => visit.lacks(problem.note("neither its spec nor its status has that field"), true),
        }))
    }

    fn id(&self, visit: &Visit) -> Result<String, Fault> {
        let body = &visit.found.body;
        let mapped = self.mappings.of(body).next().and_then(|mapping| mapping.generated_id.as_deref());
        let generated = built_in::generated_id(body["kind"].text()).or(mapped);
        match (body["spec"].get("resourceID").map(scalar), generated) {
            (Some(Some(id)), Some(_)) => Ok(last_segment(&id)),
            (Some(id), _) => id.ok_or_else(|| {
                visit.lacks(Diagnostic::new(format!("{} has an empty `spec.resourceID`", visit.target)), false)
            }),
            (None, None) => Ok(body["metadata"]["name"].text().to_owned()),
            (None, Some(field)) => {
                let reported = [field, "name", "externalRef"].into_iter().find_map(|field| read(body, field));
                let problem = Diagnostic::new(format!("{} has no ID yet: the cloud chooses it", visit.target));
                reported.map(|id| last_segment(&id)).ok_or_else(|| visit.lacks(problem, true))
            }
        }
    }

    /// The prefix and the ID of what the resource is in, out of `allowed`.
    fn container(&self, visit: &Visit, allowed: &[Container]) -> Result<Option<(&'static str, String)>, Vec<Fault>> {
        let (body, namespace) = (&visit.found.body, visit.found.body["metadata"]["namespace"].text());
        let two = |one: &str, other: &str| Fault::invalid(format!("{} has both `{one}` and `{other}`", visit.target));
        let fields = Field::all(body, self.mappings);
        let mut given = allowed
            .iter()
            .filter_map(|own| Some((own, fields.iter().find(|field| field.is_at_top() && field.key == own.key)?)));
        if let Some((own, field)) = given.next() {
            // A project's billing account is not its parent.
            if let Some((other, _)) =
                given.next().filter(|(other, _)| !other.annotation.is_empty() || body["kind"] != "Project")
            {
                return Err(two(own.key, other.key).into());
            }
            let id = match field.pointer(namespace).map_err(Fault::from)? {
                Pointer::Named(name) | Pointer::Guessed(name) => self.follow(&name, |parent| Ok(self.id(parent)?))?,
                Pointer::External(text) => Some(text.strip_prefix(own.prefix).unwrap_or(text))
                    .filter(|id| !id.contains('/'))
                    .ok_or_else(|| {
                        Fault::invalid(format!(
                            "`{}` of {} is `{text}`, and not {}ID",
                            own.key, visit.target, own.prefix
                        ))
                    })?
                    .to_owned(),
            };
            return Ok(Some((own.prefix, id)));
        }
        let is_above_projects = matches!(body["kind"].text(), "Project" | "Folder");
        let allowed = allowed.iter().filter(|own| !(is_above_projects && own.key == "projectRef"));
        let annotated =
            |object| allowed.clone().filter_map(move |own| Some((own, annotation(object, own.annotation)?)));
        if let [(one, _), (other, _), ..] = annotated(body).collect_vec()[..] {
            return Err(two(one.annotation, other.annotation).into());
        }
        if let Some((own, id)) = annotated(body).next() {
            return Ok(Some((own.prefix, id)));
        }
        let home = Name::new(namespace, "Namespace", Some(""), namespace).map(Target::Object);
        match home.map(|home| (self.world.look(&home), home)) {
            Some((Sight::Ready(home) | Sight::Unready(home, _) | Sight::Coming { manifest: home, .. }, _)) => {
                Ok(allowed.clone().find_map(|own| Some((own.prefix, annotation(&home.body, own.annotation)?))))
            }
            Some((Sight::Absent, _)) | None => Ok(None),
            Some((_, home)) => Err(Visit::of(self.world, &home, "transitive dependency").err().into_iter().collect()),
        }
    }

    /// With `is_segment`, the ID will do for a whole name.
    fn reference(&self, field: &Field<'_>, namespace: &str, is_segment: bool) -> Resolved {
        let name = match field.pointer(namespace).map_err(Fault::from)? {
            Pointer::External(text) => return Ok(text.to_owned()),
            Pointer::Named(name) => name,
            Pointer::Guessed(_) => {
                let problem = Diagnostic::new(format!("the kind that `{}` points at is not known", field.path));
                return Err(Fault {
                    problem: problem.hint("pass --mappings, with a mapping for it"),
                    cause: Cause::Invalid,
                }
                .into());
            }
        };
        self.follow(&name, |visit| {
            let value = match field.rule.map_or(&Takes::Name, |rule| &rule.takes) {
                Takes::Name if !is_segment => self.name(visit, None)?,
                Takes::Name | Takes::Id => self.id(visit)?,
                Takes::Field(field) => match read(&visit.found.body, field) {
                    Some(value) => value,
                    None if field == "name" => self.id(visit)?,
                    None => {
                        let problem =
                            format!("{} has no `{}` in its spec or status", visit.target, camel_keys(field).join("."));
                        return Err(visit.lacks(Diagnostic::new(problem), true).into());
                    }
                },
            };
            match field.rule.and_then(|rule| rule.template.as_deref()) {
                Some(template) => self.fill(visit, template, Some(&value)),
                None => Ok(value),
            }
        })
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

fn read(body: &Value, field: &str) -> Option<String> {
    let (keys, sections) = (camel_keys(field), [&body["spec"], &body["status"], &body["status"]["observedState"]]);
    sections.into_iter().find_map(|section| scalar(keys.iter().fold(section, |value, key| &value[key])))
}

fn annotation(body: &Value, name: &str) -> Option<String> {
    scalar(&body["metadata"]["annotations"][format!("{GROUP}/{name}")])
}

fn last_segment(name: &str) -> String {
    name.rsplit('/').next().unwrap_or(name).to_owned()
}

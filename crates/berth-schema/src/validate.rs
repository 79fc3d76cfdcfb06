//! Checks a value against a schema.

use std::net::{Ipv4Addr, Ipv6Addr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{FieldPath, ValueExt, closest};
use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

use crate::Scope;

#[derive(Debug)]
pub enum Violation {
    Fault {
        path: FieldPath,
        fault: String,
        hint: Option<String>,
    },
    /// Why a part of the schema could not be applied.
    Unverified(String),
}

impl Violation {
    fn is_fault(&self) -> bool {
        matches!(self, Self::Fault { .. })
    }
}

/// Every object has these, whether its schema says so or not.
const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// As on the server, what an update leaves as it was may go on breaking a new rule.
pub fn check_resource(schema: &Value, object: &Value, old: Option<&Value>) -> Vec<Violation> {
    let mut object = object.clone();
    fill_defaults(schema, &mut object);
    let mut validator = Validator { findings: Vec::new(), is_structural: true };
    validator.metadata(&object["metadata"]);
    validator.value(schema, &object, old, &FieldPath::root());
    validator.findings
}

pub fn check_value(schema: &Value, value: &Value) -> Vec<Violation> {
    // A mapping whose fields are not listed takes any.
    let mut validator = Validator { findings: Vec::new(), is_structural: schema["properties"].is_object() };
    validator.value(schema, value, None, &FieldPath::root());
    validator.findings
}

fn child_schema<'a>(schema: &'a Value, key: &str) -> Option<&'a Value> {
    schema["properties"].get(key).or(Some(&schema["additionalProperties"]).filter(|schema| schema.is_object()))
}

/// A null counts as absent, unless the field is nullable.
pub fn fill_defaults(schema: &Value, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| fill_defaults(&schema["items"], item)),
        Value::Object(fields) => {
            fields.retain(|key, value| {
                !value.is_null() || child_schema(schema, key).is_none_or(|child| child["nullable"] == true)
            });
            for (key, property) in schema["properties"].entries().filter(|(_, property)| !property["default"].is_null())
            {
                fields.entry(key).or_insert_with(|| property["default"].clone());
            }
            fields.iter_mut().for_each(|(key, value)| {
                child_schema(schema, key).into_iter().for_each(|child| fill_defaults(child, value))
            });
        }
        _ => {}
    }
}

struct Validator {
    findings: Vec<Violation>,
    /// False within `allOf` and its like, whose schemas list only some of the fields.
    is_structural: bool,
}

impl Validator {
    fn refuse(&mut self, path: &FieldPath, fault: impl Into<String>) {
        self.findings.push(Violation::Fault { path: path.clone(), fault: fault.into(), hint: None });
    }

    fn metadata(&mut self, metadata: &Value) {
        let is_word = |word: &str, fits: fn(char) -> bool, inner: &str| {
            word.starts_with(fits) && word.ends_with(fits) && word.chars().all(|c| fits(c) || inner.contains(c))
        };
        let is_domain = |name: &str| {
            name.len() <= 253 && name.split('.').all(|word| is_word(word, |c| matches!(c, 'a'..='z' | '0'..='9'), "-"))
        };
        let is_label = |word: &str| word.len() <= 63 && is_word(word, |c| c.is_ascii_alphanumeric(), "-_.");
        if !is_domain(metadata["name"].text()) {
            self.refuse(
                &FieldPath::of(&["metadata", "name"]),
                "must be lowercase letters, digits, inner dashes and dots",
            );
        }
        for section in ["labels", "annotations"] {
            for (key, value) in metadata[section].entries() {
                let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
                let fault = match value.as_str() {
                    _ if !is_domain(&prefix.to_lowercase()) || !is_label(name) => "is not a valid key",
                    None if !value.is_null() => "must be a string",
                    Some(text) if section == "labels" && !text.is_empty() && !is_label(text) => {
                        "is not a valid label value"
                    }
                    _ => continue,
                };
                self.refuse(&FieldPath::of(&["metadata", section, key]), fault);
            }
        }
    }

    fn value(&mut self, schema: &Value, value: &Value, old: Option<&Value>, path: &FieldPath) {
        if old == Some(value) || value.is_null() && schema["nullable"] == true {
            return;
        }
        let is_integer = value.as_f64().is_some_and(|number| number.fract() == 0.0);
        let (fits, expected) = match schema["type"].text() {
            _ if schema["x-kubernetes-int-or-string"] == true => {
                (is_integer || value.is_string(), "an integer or a string")
            }
            "array" => (value.is_array(), "a list"),
            "boolean" => (value.is_boolean(), "a boolean"),
            "integer" => (is_integer, "an integer"),
            "number" => (value.is_number(), "a number"),
            "object" => (value.is_object(), "a mapping"),
            "string" => (value.is_string(), "a string"),
            _ => (true, ""),
        };
        if !fits {
            self.refuse(path, format!("must be {expected}, not {}", value.type_name()));
            return;
        }
        let known = self.findings.len();
        if schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value)) {
            self.refuse(path, format!("must be one of {}", schema["enum"].items().iter().join(", ")));
        }
        match value {
            Value::Number(number) => self.number(schema, number.as_f64().unwrap_or_default(), path),
            Value::String(text) => self.text(schema, text, path),
            Value::Array(items) => self.list(schema, items, old, path),
            Value::Object(_) => self.mapping(schema, value, old, path),
            _ => {}
        }
        self.alternatives(schema, value, path);
        if !self.findings[known..].iter().any(Violation::is_fault) {
            self.rules(schema, value, path);
        }
    }

    fn size(&mut self, schema: &Value, (of, unit): (&str, &str), size: usize, path: &FieldPath) {
        for (key, words, is_beyond) in
            [("min", "at least", u64::lt as fn(&u64, &u64) -> bool), ("max", "at most", u64::gt)]
        {
            if let Some(bound) = schema[format!("{key}{of}")].as_u64().filter(|bound| is_beyond(&(size as u64), bound))
            {
                self.refuse(path, format!("must have {words} {bound} {unit}"));
            }
        }
    }

    fn number(&mut self, schema: &Value, number: f64, path: &FieldPath) {
        for (key, exclusive, sign, words) in [
            ("minimum", "exclusiveMinimum", -1.0, ["at least", "more than"]),
            ("maximum", "exclusiveMaximum", 1.0, ["at most", "less than"]),
        ] {
            let is_exclusive = schema[exclusive] == true;
            if schema[key]
                .as_f64()
                .is_some_and(|bound| (number - bound) * sign > 0.0 || is_exclusive && number == bound)
            {
                self.refuse(path, format!("must be {} {}", words[usize::from(is_exclusive)], schema[key]));
            }
        }
        if schema["multipleOf"]
            .as_f64()
            .map(|step| number / step)
            .is_some_and(|times| (times - times.round()).abs() > 1e-9)
        {
            self.refuse(path, format!("must be a multiple of {}", schema["multipleOf"]));
        }
    }

    fn text(&mut self, schema: &Value, text: &str, path: &FieldPath) {
        self.size(schema, ("Length", "characters"), text.chars().count(), path);
        let format = schema["format"].text();
        let fits = match format {
            "byte" => BASE64_STANDARD.decode(text).is_ok(),
            "date" => text.parse::<jiff::civil::Date>().is_ok(),
            "date-time" => text.parse::<jiff::Timestamp>().is_ok(),
            "ipv4" => text.parse::<Ipv4Addr>().is_ok(),
            "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
            "" | "password" | "int-or-string" => true,
            _ => {
                self.findings.push(Violation::Unverified(format!("Berth does not check the format `{format}`")));
                true
            }
        };
        if !fits {
            self.refuse(path, format!("must be of the format {format}"));
        }
        let Some(pattern) = schema["pattern"].as_str() else { return };
        match Regex::new(pattern) {
            Ok(regex) if regex.is_match(text) => {}
            Ok(_) => self.refuse(path, format!("must match {pattern}")),
            Err(_) => self.findings.push(Violation::Unverified(format!("Berth cannot read the pattern {pattern}"))),
        }
    }

    fn list(&mut self, schema: &Value, items: &[Value], old: Option<&Value>, path: &FieldPath) {
        self.size(schema, ("Items", "items"), items.len(), path);
        let keys = schema["x-kubernetes-list-map-keys"].items();
        let identity = |item: &Value| -> Value {
            if keys.is_empty() { item.clone() } else { keys.iter().map(|key| item[key.text()].clone()).collect() }
        };
        let is_keyed = matches!(schema["x-kubernetes-list-type"].text(), "map" | "set");
        let mut seen = std::collections::HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if is_keyed && !seen.insert(identity(item)) {
                self.refuse(&path.index(index), "repeats an earlier item");
            }
            let old = old
                .filter(|_| !keys.is_empty())
                .and_then(|old| old.items().iter().find(|old| identity(old) == identity(item)));
            self.value(&schema["items"], item, old, &path.index(index));
        }
    }

    fn mapping(&mut self, schema: &Value, value: &Value, old: Option<&Value>, path: &FieldPath) {
        self.size(schema, ("Properties", "fields"), value.entries().count(), path);
        for key in schema["required"].items().iter().filter(|key| value.get(key.text()).is_none()) {
            self.refuse(&path.key(key.text()), "is required");
        }
        let has_envelope = path.steps().is_empty() || schema["x-kubernetes-embedded-resource"] == true;
        let takes_any =
            schema["x-kubernetes-preserve-unknown-fields"] == true || schema["additionalProperties"] == true;
        for (key, field) in value.entries() {
            let is_envelope = has_envelope && ENVELOPE.contains(&key.as_str());
            match child_schema(schema, key) {
                // A schema can only narrow an object's name.
                Some(child) if is_envelope && key == "metadata" => {
                    self.value(&child["properties"]["name"], &field["name"], None, &path.key(key).key("name"));
                }
                Some(child) => self.value(child, field, old.and_then(|old| old.get(key)), &path.key(key)),
                None if is_envelope || takes_any || !self.is_structural || schema["type"].is_null() => {}
                None => {
                    let meant = closest(key, schema["properties"].entries().map(|(known, _)| known.as_str()));
                    let hint = meant.map(|meant| format!("did you mean `{meant}`?"));
                    self.findings.push(Violation::Fault { path: path.key(key), fault: "unknown field".into(), hint });
                }
            }
        }
    }

    fn alternatives(&mut self, schema: &Value, value: &Value, path: &FieldPath) {
        let faults = |branch: &Value| {
            let mut inner = Validator { findings: Vec::new(), is_structural: false };
            inner.value(branch, value, None, path);
            inner.findings
        };
        let fits = |branch: &&Value| !faults(branch).iter().any(Violation::is_fault);
        self.findings.extend(schema["allOf"].items().iter().flat_map(faults));
        for (key, most, words) in [("anyOf", usize::MAX, "at least one"), ("oneOf", 1, "exactly one")] {
            if schema[key]
                .as_array()
                .is_some_and(|branches| !(1..=most).contains(&branches.iter().filter(fits).count()))
            {
                self.refuse(path, format!("must fit {words} of the schemas in its `{key}`"));
            }
        }
        if schema.get("not").is_some_and(|branch| faults(branch).is_empty()) {
            self.refuse(path, "must not fit the schema in its `not`");
        }
    }

    /// Rules that compare with `oldSelf` are about updates, which the server has tried.
    fn rules(&mut self, schema: &Value, value: &Value, path: &FieldPath) {
        let rules =
            schema["x-kubernetes-validations"].items().iter().filter(|rule| !rule["rule"].text().contains("oldSelf"));
        let rules = rules.collect_vec();
        if rules.is_empty() {
            return;
        }
        let mut scope = Scope::default();
        scope.bind_typed("self", value, schema);
        for rule in rules {
            match scope.holds(rule["rule"].text()) {
                Ok(true) => {}
                Ok(false) => {
                    let field = path.join(&FieldPath::from_server(rule["fieldPath"].text(), value));
                    self.refuse(&field, scope.message(rule, || format!("failed rule: {}", rule["rule"].text().trim())));
                }
                Err(fault) => self.findings.push(Violation::Unverified(format!("a rule of the CRD: {fault}"))),
            }
        }
    }
}

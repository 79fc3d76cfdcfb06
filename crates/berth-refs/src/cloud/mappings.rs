//! Reads Config Connector's service mappings and DCL schemas into one model.

use std::collections::HashMap;
use std::path::Path;

use berth_manifest::{Diagnostic, Source, ValueExt, yaml};
use heck::ToLowerCamelCase;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::Value;
use walkdir::WalkDir;

/// By kind, in lower case, since a DCL schema spells it otherwise than the CRD does.
#[derive(Default)]
pub struct Mappings(HashMap<String, Vec<Mapping>>);

#[derive(Default)]
pub(super) struct Mapping {
    pub(super) template: Option<String>,
    /// The placeholders that stand for the resource's ID, besides `name`.
    pub(super) id_fields: Vec<String>,
    /// The field of the status that has the ID, if the cloud chooses that.
    pub(super) generated_id: Option<String>,
    /// `global`, `regional` or `zonal`, where a kind has a mapping for each.
    locationality: String,
    pub(super) references: Vec<Rule>,
    is_dcl: bool,
}

/// How one field's target becomes a value.
pub(super) struct Rule {
    /// Under `spec`, with no mention of the lists on the way.
    pub(super) keys: Vec<String>,
    /// What templates call the field.
    pub(super) placeholder: String,
    /// Absent if the reference says it.
    pub(super) kind: Option<String>,
    pub(super) takes: Takes,
    pub(super) template: Option<String>,
}

pub(super) enum Takes {
    Id,
    Name,
    Field(String),
}

impl Mappings {
    pub fn load(folder: Option<&Path>) -> Result<Self, Vec<Diagnostic>> {
        let Some(folder) = folder else { return Ok(Self::default()) };
        let unreadable = |error: walkdir::Error| Diagnostic::new(format!("cannot read the mappings: {error}"));
        let entries: Vec<_> = WalkDir::new(folder)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .try_collect()
            .map_err(unreadable)?;
        let is_yaml =
            |file: &&Path| file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
        let read = |file: &Path| {
            let source = Source::open(file)?.by_helms_rules();
            let mut found = Vec::new();
            if source.text().contains("ServiceMapping") || source.text().contains("x-dcl-") {
                for document in yaml::load_all(&source) {
                    found.extend(read_document(&document?.0));
                }
            }
            Ok(found)
        };
        let found: Result<Vec<_>, Vec<_>> =
            entries.par_iter().map(walkdir::DirEntry::path).filter(is_yaml).map(read).collect();
        // Where both describe a kind, Config Connector goes by the service mapping.
        let kinds = found?.into_iter().flatten().sorted_by_key(|(_, mapping)| mapping.is_dcl);
        let kinds = kinds.map(|(kind, mapping)| (kind.to_lowercase(), mapping)).into_group_map();
        if kinds.is_empty() {
            return Err(
                Diagnostic::new(format!("{} has no service mapping and no DCL schema", folder.display())).into()
            );
        }
        Ok(Self(kinds))
    }

    pub(super) fn of(&self, object: &Value) -> impl Iterator<Item = &Mapping> + Clone + use<'_> {
        let locationality = match object["spec"]["location"].text() {
            "global" => "global",
            location if location.matches('-').count() > 1 => "zonal",
            _ => "regional",
        };
        let all = self.0.get(&object["kind"].text().to_lowercase()).map_or(&[][..], Vec::as_slice);
        all.iter()
            .filter(move |own| all.len() == 1 || own.locationality.is_empty() || own.locationality == locationality)
    }
}

fn read_document(document: &Value) -> Vec<(String, Mapping)> {
    if document["kind"] == "ServiceMapping" {
        let resources = document["spec"]["resources"].items().iter();
        return resources.map(|resource| (resource["kind"].text().to_owned(), read_resource(resource))).collect();
    }
    let title = document["info"]["title"].text();
    let schema = &document["components"]["schemas"][title.rsplit('/').next().unwrap_or_default()];
    let Some(template) = text(&schema["x-dcl-id"]) else { return Vec::new() };
    let is_generated = schema["properties"]["name"]["x-dcl-server-generated-parameter"] == true;
    let mut mapping = Mapping {
        template: Some(template),
        generated_id: is_generated.then(|| "name".into()),
        is_dcl: true,
        ..Mapping::default()
    };
    read_properties(schema, &[], &mut mapping.references);
    vec![(dcl_kind(title), mapping)]
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(Into::into)
}

pub(super) fn camel_keys(dotted: &str) -> Vec<String> {
    dotted.split('.').map(|key| if key.contains('_') { key.to_lower_camel_case() } else { key.into() }).collect()
}

fn read_resource(resource: &Value) -> Mapping {
    let has_own_name = resource["metadataMapping"]["name"].is_string();
    let id_fields = [&resource["metadataMapping"]["name"], &resource["resourceID"]["targetField"]];
    let read_reference = |reference: &Value| {
        let placeholder = reference["tfField"].text();
        let rule = |config: &Value, is_choice: bool| {
            let mut keys = camel_keys(placeholder);
            if let Some(key) = config["key"].as_str() {
                keys.truncate(keys.len() - usize::from(!is_choice));
                keys.extend(key.rsplit('.').next().map(Into::into));
            }
            let takes = text(&config["targetField"]).map_or(Takes::Id, Takes::Field);
            let (kind, template) = (text(&config["gvk"]["kind"]), text(&config["valueTemplate"]));
            Rule { keys, placeholder: placeholder.into(), kind, takes, template }
        };
        let choices = reference["types"].items().iter().map(|choice| rule(choice, true));
        choices.chain([rule(reference, false)]).filter(|rule| rule.kind.is_some()).collect_vec()
    };
    Mapping {
        // One with `#` is an ID for Terraform's import, which the cloud does not know.
        template: text(&resource["idTemplate"]).filter(|template| !template.contains('#')),
        id_fields: id_fields.into_iter().filter_map(text).collect(),
        generated_id: text(&resource["serverGeneratedIDField"]).filter(|_| !has_own_name),
        locationality: resource["locationality"].text().into(),
        references: resource["resourceReferences"].items().iter().flat_map(read_reference).collect(),
        is_dcl: false,
    }
}

/// From `Service/Type`.
fn dcl_kind(title: &str) -> String {
    match title.split_once('/') {
        Some((service, kind)) if service.eq_ignore_ascii_case("cloudresourcemanager") => kind.into(),
        Some((service, kind)) if service.eq_ignore_ascii_case("cloudkms") => format!("KMS{kind}"),
        _ => title.replace('/', ""),
    }
}

fn read_properties(schema: &Value, way: &[String], rules: &mut Vec<Rule>) {
    for (name, property) in schema["properties"].entries() {
        let (is_list, property) = property.get("items").map_or((false, property), |items| (true, items));
        let mut add = |key: String, target: &Value, is_only: bool| {
            let takes = text(&target["field"]).filter(|field| field != "name").map_or(Takes::Name, Takes::Field);
            let kind = is_only.then(|| dcl_kind(target["resource"].text()));
            rules.push(Rule { keys: [way, &[key]].concat(), placeholder: name.clone(), kind, takes, template: None });
        };
        match property["x-dcl-references"].items() {
            [] => read_properties(property, &[way, std::slice::from_ref(name)].concat(), rules),
            targets if name == "parent" && way.is_empty() => {
                let key = |target: &Value| format!("{}Ref", dcl_kind(target["resource"].text()).to_lower_camel_case());
                targets.iter().for_each(|target| add(key(target), target, true));
            }
            [target, others @ ..] if is_list => add(name.clone(), target, others.is_empty()),
            [target, others @ ..] => {
                let suffixes = ["Name", "Id", "IdOrNum", "Email", "Link", "Reference"];
                let stem = suffixes.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
                add(format!("{stem}Ref"), target, others.is_empty());
            }
        }
    }
}

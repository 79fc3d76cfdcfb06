//! Reads a Marketplace app's folder: a `schema.yaml`, with `manifest/` or `chart/`.

use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, Source as Text, ValueExt, kinds, yaml};
use berth_params::{Facts, Params};
use itertools::Itertools;

use crate::sources::{self, Chart, Source};
use crate::{Command, Module, Part, Problems, Project, Request, params};

pub(crate) const SCHEMA_FILE: &str = "schema.yaml";

fn entries(folder: &Path) -> Vec<PathBuf> {
    let all = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    all.filter(|path| !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".")))
        .sorted()
        .collect()
}

pub(crate) fn read(schema: &Path, request: &Request) -> Result<Project, Problems> {
    let (folder, mut params) = (schema.parent().unwrap_or(Path::new("")), Params::from_marketplace(schema)?);
    let problems = params::give(&mut params, request);
    if !problems.is_empty() {
        return Err(problems);
    }
    let mut module = Module::default();
    module.sources.push(Source::Substituted(
        entries(&folder.join("manifest")).into_iter().filter(|path| path.is_file()).collect(),
    ));
    let is_chart = |path: &PathBuf| {
        path.join("Chart.yaml").is_file() || path.extension().is_some_and(|end| end == "gz" || end == "tgz")
    };
    let own = folder.join("chart");
    let charts = if is_chart(&own) { vec![own] } else { entries(&own).into_iter().filter(is_chart).collect() };
    let has_sources = !charts.is_empty() || folder.join("manifest").is_dir();
    if !has_sources && matches!(request.command, Command::Deploy | Command::Render) {
        return Err(Diagnostic::new(format!("{} has no manifest/ or chart/ beside it", schema.display())).into());
    }
    module.sources.push(Source::AppCharts(
        charts.iter().map(|path| Chart { location: path.to_string_lossy().into(), ..Chart::default() }).collect(),
    ));
    let [name, namespace] = params.release();
    Ok(Project { name, namespace, params, modules: vec![module], ..Project::default() })
}

/// `stem.yaml`, or else the folder `stem` with a file for each value, as a deployer's pod has them. `-` is standard input.
pub fn give_deployer_values(params: &mut Params, stem: &Path) -> Result<(), Problems> {
    let file = if *stem == *crate::STDIN { stem.to_owned() } else { stem.with_extension("yaml") };
    if *file == *crate::STDIN || file.is_file() || !stem.is_dir() {
        let text = sources::open(&file)?;
        let (values, origin) = yaml::load_one(&text)?;
        return Ok(params.give_all(&values, &origin, text.name())?);
    }
    for file in entries(stem).into_iter().filter(|path| path.is_file()) {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        params.give_text(&name, Text::open(&file)?.text(), &file.to_string_lossy());
    }
    Ok(())
}

/// Labels the objects as the app's, and ties them to its Application. Gives what the user should know.
pub(crate) fn assemble(parts: &mut [Part], name: &str, params: &Params, facts: &Facts) -> Option<String> {
    let mut objects = parts.iter().flat_map(|part| &part.objects);
    let application = objects.find(|object| object.id().is(kinds::APPLICATION)).map(|object| object.body().clone());
    let brings_crd = parts
        .iter()
        .flat_map(|part| &part.objects)
        .filter_map(kinds::Definition::of)
        .any(|crd| crd.group_kind() == kinds::APPLICATION);
    let (uid, is_left_out) = (&params.settings.application_uid, facts.has_applications == Some(false) && !brings_crd);
    for part in parts {
        part.objects.retain(|object| !(is_left_out && object.id().is(kinds::APPLICATION)));
        for object in &mut part.objects {
            let (id, body) = (object.id().clone(), object.body_mut());
            body.fill_at(&["metadata", "labels", "app.kubernetes.io/name"], name);
            if id.is(kinds::APPLICATION) {
                // The deploy sets the phase as it goes, and waits for the components themselves.
                body.remove_at("/spec", "assemblyPhase");
                body.fill_at(&["metadata", "annotations", berth_manifest::annotations::WAIT], "false");
            }
            // Deleting the Application then deletes the app, except its data.
            let is_ownable =
                !kinds::is_cluster_scoped(id.group_kind()) && !id.is(kinds::CLAIM) && !id.is(kinds::APPLICATION);
            let lists = |application: &&serde_json::Value| {
                application["spec"]["componentKinds"].items().iter().any(|kind| kind["kind"] == *id.kind)
            };
            if let Some(owner) = application.as_ref().filter(|_| is_ownable && !uid.is_empty()).filter(lists) {
                let owner = serde_json::json!([{"apiVersion": owner["apiVersion"], "kind": "Application", "name": name, "uid": uid, "blockOwnerDeletion": true}]);
                body.fill_at(&["metadata", "ownerReferences"], owner);
            }
        }
    }
    (is_left_out && application.is_some())
        .then(|| "the cluster has no kind Application, so the app's Application is left out".to_owned())
}

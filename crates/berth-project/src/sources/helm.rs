//! Renders a chart with the real `helm`.

use std::path::Path;
use std::sync::Arc;

use berth_manifest::{Diagnostic, Image, Object, ObjectId, Origin, Source, ValueExt, kinds, yaml};
use serde_json::{Map, Value};
use tokio::process::Command;
use walkdir::WalkDir;

use super::{Location, url};
use crate::project::DefaultNamespace;
use crate::render::Inputs;
use crate::skaffold::Templates;
use crate::values::{self, ImagePart, Setting};
use crate::{Images, Problems, Project, Surroundings, gather, process};

#[derive(Default)]
pub(crate) struct Chart {
    /// As Helm takes it: a folder, an archive, a URL, or a name in a repository.
    pub(crate) location: String,
    pub(crate) repo: Option<String>,
    pub(crate) version: Option<String>,
    /// The Helm release's name. By default, the release's own.
    pub(crate) name: Option<String>,
    pub(crate) namespace: DefaultNamespace,
    pub(crate) creates_namespace: bool,
    pub(crate) skips_dependency_build: bool,
    /// The names of the charts that must be ready first.
    pub(crate) after: Vec<String>,
    // In rising order of precedence. The last two are the command line's.
    pub(crate) values_files: Vec<Location>,
    pub(crate) values: Map<String, Value>,
    /// Present if they may hold expressions.
    pub(crate) values_origin: Option<Origin>,
    pub(crate) settings: Vec<(String, Setting)>,
    pub(crate) last_values_files: Vec<Location>,
    pub(crate) last_settings: Vec<(String, Setting)>,
}

pub(super) fn is_test(object: &Object) -> bool {
    let phases = object.annotation(berth_manifest::annotations::HELM_HOOK);
    phases.is_some_and(|phases| phases.split(',').all(|phase| phase.trim().starts_with("test")))
}

impl Chart {
    /// A path below `folder` if there is one, and otherwise something for Helm to look up.
    pub(crate) fn locate(chart: &str, folder: &Path) -> String {
        let local = folder.join(chart);
        if local.exists() || chart.starts_with('.') { local.to_string_lossy().into_owned() } else { chart.to_owned() }
    }

    pub(crate) fn id(&self, surroundings: &Surroundings) -> ObjectId {
        let name = self.name.as_ref().or(surroundings.name.as_ref()).map_or(crate::UNNAMED_RELEASE, String::as_str);
        ObjectId::new(kinds::CHART, self.namespace.resolve(surroundings).as_deref().unwrap_or("default"), name)
    }

    /// One text for each template that gave anything.
    pub(super) async fn template(&self, inputs: &Inputs<'_>) -> Result<Vec<Arc<Source>>, Problems> {
        let location = &self.location;
        let has_login = |text: &&String| reqwest::Url::parse(text).is_ok_and(|url| url.password().is_some());
        if let Some(url) = [location].into_iter().chain(&self.repo).find(has_login).and_then(|text| text.parse().ok()) {
            let problem = Diagnostic::new(format!(
                "the URL of {} holds a password, which other users could see",
                url::shown(&url)
            ));
            return Err(problem.hint("log in with `helm repo add` or `helm registry login` instead").into());
        }
        let program = process::find("helm", &format!("the chart {location}"), "https://helm.sh/docs/intro/install")?;
        let values = self.values(inputs).await?;
        // Values and output hold secrets, so no one else may enter this folder.
        let private =
            tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir();
        let private = private.map_err(|error| Diagnostic::new(format!("cannot make a temporary folder: {error}")))?;

        let mut command = self.command(&program, private.path(), inputs.surroundings, &values);
        // Helm reads JSON as YAML, which does not allow every character that JSON does.
        let input = yaml::to_string(&values)?;
        let mut output = process::run(&mut command, &input, "helm").await?;
        if output.stderr.contains("missing in charts/ directory") && !self.skips_dependency_build {
            let built =
                process::run(Command::new(&program).args(["dependency", "build", "--", location]), "", "helm").await?;
            built.check(|| format!("Helm cannot fetch the dependencies of {location}"))?;
            output = process::run(&mut command, &input, "helm").await?;
        }
        output.stderr =
            mask_secrets(output.stderr.replace("\n\nUse --debug flag to render out invalid YAML", ""), "", &values);
        output.check(|| format!("Helm cannot render {location}"))?;

        let files = WalkDir::new(private.path())
            .sort_by_file_name()
            .into_iter()
            .filter(|entry| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir()));
        gather(files.map(|entry| {
            let unreadable =
                |error: &dyn std::fmt::Display| Diagnostic::new(format!("cannot read what Helm rendered: {error}"));
            let path = entry.map_err(|error| unreadable(&error))?.into_path();
            let name = format!("{} (rendered)", path.strip_prefix(private.path()).unwrap_or(&path).display());
            Ok(Source::read(name, std::fs::File::open(&path).map_err(|error| unreadable(&error))?)?.by_helms_rules())
        }))
    }

    /// With `--output-dir`, Helm does not hold the objects against the cluster, which may lack their CRDs as yet.
    fn command(&self, program: &Path, output: &Path, surroundings: &Surroundings, values: &Value) -> Command {
        let id = self.id(surroundings);
        let mut command = Command::new(program);
        command
            .args(["template", "--include-crds", "--values=-", "--namespace", &id.namespace, "--output-dir"])
            .arg(output);
        command.args(self.repo.iter().map(|repo| format!("--repo={repo}")));
        command.args(self.version.iter().map(|version| format!("--version={version}")));
        let registry = [&self.location]
            .into_iter()
            .chain(&self.repo)
            .find_map(|url| url.strip_prefix("oci://")?.split('/').next());
        command.args(registry.filter(|registry| crate::is_loopback(registry)).map(|_| "--plain-http"));
        if let Some(kubeconfig) = &surroundings.kubeconfig {
            command.args(["--dry-run=server", "--qps=1000", "--burst-limit=1000", "--kubeconfig"]).arg(kubeconfig);
            command.args(surroundings.installed_charts.contains(&id).then_some("--is-upgrade"));
            // These would send `lookup` to another cluster than the one that is deployed to.
            for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_KUBE")) {
                command.env_remove(name);
            }
        }
        command.args(self.integer_settings(values));
        command.args(["--", &id.name, &self.location]);
        command
    }

    /// Helm reads every number in a file as a float, so `tag=20240115` would render as `2.0240115e+07`.
    ///
    /// Only `--set` gives it an integer. These are the one exception to keeping values out of its arguments.
    fn integer_settings(&self, values: &Value) -> impl Iterator<Item = String> {
        self.settings.iter().chain(&self.last_settings).filter_map(move |(key, setting)| {
            let Setting::Value(number @ Value::Number(_)) = setting else { return None };
            let mut with_number = values.clone();
            let is_in_force = values::set(&mut with_number, key, number.clone()).is_ok() && with_number == *values;
            (number.is_i64() && is_in_force && !suggests_secret(key) && !key.contains([',', '=']))
                .then(|| format!("--set={key}={number}"))
        })
    }

    async fn values(&self, inputs: &Inputs<'_>) -> Result<Value, Problems> {
        let Inputs { project, images, .. } = inputs;
        let namespace = self.id(inputs.surroundings).namespace;
        let mut inline = Value::Object(self.values.clone());
        if let Some(origin) = &self.values_origin {
            inputs.expand(&mut inline, origin, &namespace).await?;
        }
        for (name, value) in inputs.params.values.iter().filter(|_| project.params.marketplace.is_some()) {
            values::set(&mut inline, name, value.clone())?;
        }
        let mut values = Map::new();
        let layers = [
            (&self.values_files, inline.as_object(), &self.settings),
            (&self.last_values_files, None, &self.last_settings),
        ];
        for (files, inline, settings) in layers {
            for file in files {
                for text in file.read().await? {
                    for (mut document, origin) in gather(yaml::load_all(&text.by_helms_rules()))? {
                        // Only the project's own files, and not the command line's.
                        if inline.is_some() && matches!(file, Location::Path(_)) {
                            inputs.expand(&mut document, &origin, &namespace).await?;
                        }
                        let Value::Object(map) = document else {
                            return Err(Diagnostic::new(format!("{} must be a mapping of values", text.name())).into());
                        };
                        values::merge(&mut values, map);
                    }
                }
            }
            values::merge(&mut values, inline.cloned().unwrap_or_default());
            let mut tree = Value::Object(values);
            gather(
                settings
                    .iter()
                    .map(|(key, setting)| Ok(values::set(&mut tree, key, resolve(setting, project, images)?)?)),
            )?;
            values = if let Value::Object(map) = tree { map } else { Map::new() };
        }
        Ok(values.into())
    }
}

fn resolve(setting: &Setting, project: &Project, images: &Images) -> Result<Value, Diagnostic> {
    Ok(match setting {
        Setting::Value(value) => value.clone(),
        Setting::File(path) => Source::open(path)?.text().into(),
        Setting::Template(template, place) => {
            let templates = Templates::with_images(&project.variables, template, images)?;
            // The text "false" would count as true in the chart. Anything else stays text, so that a tag keeps its digits.
            match templates.expand(template).map_err(|problem| problem.at(place.clone()))?.as_str() {
                boolean @ ("true" | "false") => values::typed(boolean),
                text => text.into(),
            }
        }
        Setting::Image(artifact, part) => {
            let reference = images
                .get(artifact)
                .unwrap_or_else(|| Err(Diagnostic::new(format!("there is no artifact `{artifact}`"))))?;
            let image = Image::parse(&reference).unwrap_or(Image { name: &reference, tag: None, digest: None });
            match part {
                ImagePart::Whole => reference.as_str().into(),
                ImagePart::Name => image.name.into(),
                ImagePart::Registry => image.split_registry().0.unwrap_or_default().into(),
                ImagePart::NameWithoutRegistry => image.split_registry().1.into(),
                ImagePart::Tag => reference[image.name.len()..].trim_start_matches(':').into(),
            }
        }
    })
}

fn suggests_secret(key: &str) -> bool {
    ["pass", "secret", "token", "key", "credential", "pin"].iter().any(|word| key.to_lowercase().contains(word))
}

/// A template's error can quote a value. Those under keys that suggest a secret are taken out.
fn mask_secrets(mut text: String, key: &str, value: &Value) -> String {
    let is_secret = suggests_secret(key);
    if let Some(secret) = value.as_str().filter(|secret| is_secret && secret.len() > 3) {
        text = text.replace(secret, berth_manifest::MASK);
    }
    text = value.items().iter().fold(text, |text, item| mask_secrets(text, key, item));
    value.entries().fold(text, |text, (inner, child)| mask_secrets(text, if is_secret { key } else { inner }, child))
}

//! Turns one config into a module.

use std::path::Path;

use berth_manifest::{Diagnostic, FieldPath, Origin, ValueExt};
use itertools::Itertools;
use serde_json::Value;

use super::Templates;
use super::configs::Config;
use super::schema::{Flags, Helm, Kustomize, Manifests, Release};
use crate::hooks::RenderHooks;
use crate::project::DefaultNamespace;
use crate::sources::{Chart, Kustomization, Location, Source};
use crate::values::{self, ImagePart, Setting};
use crate::{Hooks, Module, Problems, Remote};

/// Arguments for kubectl and Helm that ask for what Berth does anyway, or only affect their output.
const HARMLESS_FLAGS: [&str; 17] = [
    "--cleanup-on-fail",
    "--create-namespace",
    "--debug",
    "--dependency-update",
    "--force-conflicts",
    "--history-max",
    "--ignore-not-found",
    "--include-crds",
    "--install",
    "--server-side",
    "--skip-tests",
    "--timeout",
    "--v",
    "--validate",
    "--wait",
    "--wait-for-jobs",
    "-v",
];

const DEFAULT_MANIFESTS: &str = "k8s/*.yaml";

struct Converter<'a> {
    origin: &'a Origin,
    folder: &'a Path,
    templates: &'a Templates,
    /// Whether `-n` was given, which overrides every namespace in the file.
    has_namespace: bool,
    module: Module,
    problems: Problems,
}

pub(super) fn convert(
    config: Config,
    templates: &Templates,
    has_namespace: bool,
    context: &str,
) -> Result<Module, Problems> {
    let Config { name, is_v2beta, pipeline, origin, folder, requires } = config;
    let (deploy, namespace) =
        (pipeline.deploy, if has_namespace { DefaultNamespace::Release } else { DefaultNamespace::Context });
    let module =
        Module { name, requires, namespace, skips_waiting: deploy.status_check == Some(false), ..Module::default() };
    let mut converter =
        Converter { origin: &origin, folder: &folder, templates, has_namespace, module, problems: Problems::new() };

    let has_other_sources = deploy.helm.is_some() || deploy.kustomize.is_some();
    let takes_default = if is_v2beta { deploy.kubectl.is_some() || !has_other_sources } else { !has_other_sources };
    let kubectl = deploy.kubectl.unwrap_or_default();
    let path = FieldPath::of(&["deploy", "kubectl"]);
    converter.deployer(&path, kubectl.default_namespace.as_deref(), &kubectl.flags, kubectl.hooks);
    converter.manifests(&path.key("manifests"), &kubectl.manifests);
    converter.remotes(&path.key("remoteManifests"), kubectl.remote_manifests.iter());
    if let Some(manifests) = pipeline.manifests {
        converter.manifests_section(manifests, context);
    }
    if takes_default
        && converter.module.sources.is_empty()
        && converter.module.remotes.is_empty()
        && folder.join("k8s").is_dir()
    {
        converter.manifests(&path, &[DEFAULT_MANIFESTS.to_owned()]);
    }
    if let Some(kustomize) = deploy.kustomize {
        converter.kustomize(&FieldPath::of(&["deploy", "kustomize"]), kustomize);
    }
    if let Some(helm) = deploy.helm {
        converter.helm(&FieldPath::of(&["deploy", "helm"]), helm);
    }
    if converter.problems.is_empty() { Ok(converter.module) } else { Err(converter.problems) }
}

impl Converter<'_> {
    fn refuse(&mut self, path: &FieldPath, message: String) {
        self.problems.push(Diagnostic::new(message).at(self.origin.place(path)));
    }

    fn expand(&mut self, path: &FieldPath, text: &str) -> String {
        let expanded =
            self.templates.expand(text).map_err(|problem| self.problems.push(problem.at(self.origin.place(path))));
        expanded.unwrap_or_default()
    }

    fn namespace(&mut self, path: &FieldPath, template: Option<&str>) -> Option<DefaultNamespace> {
        let name = self.expand(path, template.filter(|_| !self.has_namespace)?);
        (!name.is_empty()).then_some(DefaultNamespace::Named(name))
    }

    fn hooks(&mut self, path: &FieldPath, hooks: Hooks) -> Hooks {
        let anchored = hooks.anchored(self.folder, &self.origin.descend(&path.key("hooks")));
        anchored.map_err(|problems| self.problems.extend(problems)).unwrap_or_default()
    }

    /// What the sections for kubectl, kustomize and Helm have in common.
    fn deployer(&mut self, path: &FieldPath, namespace: Option<&str>, flags: &Flags, hooks: Hooks) {
        if let Some(namespace) = self.namespace(&path.key("defaultNamespace"), namespace) {
            self.module.namespace = namespace;
        }
        for (command, arguments) in flags {
            let names = arguments.items().iter().filter_map(|argument| argument.text().split(['=', ' ']).next());
            for flag in names.filter(|flag| flag.starts_with('-') && !HARMLESS_FLAGS.contains(flag)) {
                self.refuse(&path.key("flags").key(command), format!("Berth does not support the flag `{flag}`"));
            }
        }
        let hooks = self.hooks(path, hooks);
        self.module.hooks.extend(hooks);
    }

    fn manifests_section(&mut self, manifests: Manifests, context: &str) {
        let path = FieldPath::of(&["manifests"]);
        self.manifests(&path.key("rawYaml"), &manifests.raw_yaml);
        self.remotes(&path.key("remoteManifests"), manifests.remote_manifests.iter().map(|remote| &remote.manifest));
        if manifests
            .remote_manifests
            .iter()
            .any(|remote| remote.kube_context.as_ref().is_some_and(|other| other != context))
        {
            self.refuse(
                &path.key("remoteManifests"),
                "Berth does not support remote manifests from another context".into(),
            );
        }
        if let Some(kustomize) = manifests.kustomize {
            self.kustomize(&path.key("kustomize"), kustomize);
        }
        if let Some(helm) = manifests.helm {
            self.helm(&path.key("helm"), helm);
        }
        match RenderHooks::of(self.hooks(&path, manifests.hooks)) {
            Ok(hooks) => self.module.render_hooks = hooks,
            Err(problems) => self.problems.extend(problems),
        }
    }

    fn locations(&mut self, path: &FieldPath, texts: &[String]) -> Vec<Location> {
        let locate = |(index, text): (usize, &String)| {
            let text = self.expand(&path.index(index), text);
            // In Skaffold's local globs, `**` is one level, like `*`.
            Location::parse(&if text.contains("://") { text } else { text.replace("**", "*") }, self.folder)
        };
        texts.iter().enumerate().map(locate).collect()
    }

    fn manifests(&mut self, path: &FieldPath, texts: &[String]) {
        if !texts.is_empty() {
            let locations = self.locations(path, texts);
            self.module.sources.push(Source::Manifests(locations));
        }
    }

    fn remotes<'t>(&mut self, path: &FieldPath, texts: impl Iterator<Item = &'t String>) {
        for (index, text) in texts.enumerate() {
            match Remote::parse(text, self.origin.place(&path.index(index))) {
                Ok(remote) => self.module.remotes.push(remote),
                Err(problem) => self.problems.push(problem),
            }
        }
    }

    fn kustomize(&mut self, path: &FieldPath, kustomize: Kustomize) {
        self.deployer(path, kustomize.default_namespace.as_deref(), &kustomize.flags, kustomize.hooks);
        let arguments = kustomize
            .build_args
            .iter()
            .flat_map(|words| shlex::split(words).unwrap_or_else(|| vec![words.clone()]))
            .collect_vec();
        let targets = if kustomize.paths.is_empty() { vec![".".to_owned()] } else { kustomize.paths };
        for (index, target) in targets.iter().enumerate() {
            let target = self.expand(&path.key("paths").index(index), target);
            self.module.sources.push(Source::Kustomization(Kustomization::new(
                &target,
                self.folder,
                arguments.clone(),
            )));
        }
    }

    fn helm(&mut self, path: &FieldPath, helm: Helm) {
        self.deployer(path, None, &helm.flags, helm.hooks);
        let creates_namespace = helm.flags.values().flat_map(ValueExt::items).any(|flag| flag == "--create-namespace");
        let names = helm.releases.iter().map(|release| release.name.clone()).collect_vec();
        for (index, release) in helm.releases.into_iter().enumerate() {
            let path = path.key("releases").index(index);
            for absent in release.depends_on.iter().filter(|name| !names.contains(name)) {
                self.refuse(&path.key("dependsOn"), format!("there is no release `{absent}`"));
            }
            let mut chart = self.chart(&path, release);
            chart.creates_namespace |= creates_namespace;
            self.module.sources.push(Source::Chart(Box::new(chart)));
        }
    }

    fn chart(&mut self, path: &FieldPath, release: Release) -> Chart {
        let unsupported = [
            ("recreatePods", release.recreate_pods),
            ("useHelmSecrets", release.use_helm_secrets),
            ("upgradeOnChange", release.upgrade_on_change == Some(false)),
        ];
        for (key, _) in unsupported.into_iter().filter(|(_, is_set)| *is_set) {
            self.refuse(&path.key(key), format!("Berth does not support this value of `{key}`"));
        }
        let settings = self.settings(path, &release);
        let mut expand = |key: &str, text: Option<&String>| text.map(|text| self.expand(&path.key(key), text));
        let version = release.version.as_ref().map(|version| version.to_text());
        let (name, repo, version) = (
            expand("name", Some(&release.name)),
            expand("repo", release.repo.as_ref()),
            expand("version", version.as_ref()),
        );
        let after = release.depends_on.iter().filter_map(|name| expand("dependsOn", Some(name))).collect();
        let location = match (
            expand("chartPath", release.chart_path.as_ref()),
            expand("remoteChart", release.remote_chart.as_ref()),
        ) {
            (Some(local), None) if !release.name.is_empty() => Chart::locate(&local, self.folder),
            (None, Some(remote)) if !release.name.is_empty() => remote,
            _ => {
                self.refuse(path, "a release needs a `name`, and one of `chartPath` and `remoteChart`".into());
                String::new()
            }
        };
        Chart {
            location,
            repo,
            version,
            name,
            namespace: self
                .namespace(&path.key("namespace"), release.namespace.as_deref())
                .unwrap_or(self.module.namespace.clone()),
            creates_namespace: release.create_namespace,
            skips_dependency_build: release.skip_build_dependencies,
            after,
            values_files: self.locations(&path.key("valuesFiles"), &release.values_files),
            values: release.overrides,
            settings,
            ..Chart::default()
        }
    }

    fn settings(&mut self, path: &FieldPath, release: &Release) -> Vec<(String, Setting)> {
        let parts: &[_] = match &release.image_strategy.helm {
            None => &[("", ImagePart::Whole)],
            Some(helm) if helm.explicit_registry => &[
                (".registry", ImagePart::Registry),
                (".repository", ImagePart::NameWithoutRegistry),
                (".tag", ImagePart::Tag),
            ],
            Some(_) => &[(".repository", ImagePart::Name), (".tag", ImagePart::Tag)],
        };
        let mut settings = Vec::new();
        for (key, artifact) in values::flatten(release.artifact_overrides.clone()) {
            settings.extend(
                parts.iter().map(|(suffix, part)| {
                    (format!("{key}{suffix}"), Setting::Image(artifact.text().to_owned(), *part))
                }),
            );
        }
        settings.extend(
            values::flatten(release.set_values.clone()).into_iter().map(|(key, value)| (key, Setting::Value(value))),
        );
        settings
            .extend(release.set_files.iter().map(|(key, file)| (key.clone(), Setting::File(self.folder.join(file)))));
        for (key, value) in values::flatten(release.set_value_templates.clone()) {
            let path = path.key("setValueTemplates").key(&key);
            let setting = match value {
                Value::String(template) => Setting::Template(template, self.origin.place(&path)),
                other if other.to_string().contains("{{") => {
                    self.refuse(
                        &path,
                        format!("Berth does not support templates in a list; write `{key}[0]` and so on"),
                    );
                    continue;
                }
                other => Setting::Value(other),
            };
            settings.push((self.expand(&path, &key), setting));
        }
        settings
    }
}

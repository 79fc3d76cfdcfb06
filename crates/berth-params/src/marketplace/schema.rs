//! Reads a `schema.yaml`, v1 or v2. Real ones have keys that nothing reads, so an unknown key is no error.

use std::path::Path;

use berth_manifest::{Diagnostic, FieldPath, Origin, Source, ValueExt, yaml};
use serde_json::{Value, json};

use super::{App, Constraints};
use crate::generate::length_fault;
use crate::model::{Derivation, ImagePart, Supply, in_order};
use crate::objects::{Grant, Role};
use crate::{Param, Params, Problems};

const EXTENSION: &str = "x-google-marketplace";

const TYPES: [&str; 14] = [
    "APPLICATION_UID",
    "DEPLOYER_IMAGE",
    "GENERATED_PASSWORD",
    "IMAGE",
    "INGRESS_AVAILABLE",
    "ISTIO_ENABLED",
    "MASKED_FIELD",
    "NAME",
    "NAMESPACE",
    "REPORTING_SECRET",
    "SERVICE_ACCOUNT",
    "STORAGE_CLASS",
    "STRING",
    "TLS_CERTIFICATE",
];

const IMAGE_PARTS: [(&str, ImagePart); 5] = [
    ("FULL", ImagePart::Whole),
    ("REGISTRY", ImagePart::Registry),
    ("REPO_WITH_REGISTRY", ImagePart::Name),
    ("REPO_WITHOUT_REGISTRY", ImagePart::NameWithoutRegistry),
    ("TAG", ImagePart::Tag),
];

/// What a generated certificate is for: whatever Services the app has.
const CERTIFICATE_NAMES: [&str; 4] = [
    "${{ release.name }}",
    "*.${{ release.namespace }}.svc",
    "*.${{ release.namespace }}.svc.cluster.local",
    "localhost",
];

/// A value of the schema, with its place.
#[derive(Clone)]
pub(super) struct Node<'a> {
    pub(super) value: &'a Value,
    pub(super) origin: Origin,
}

impl<'a> Node<'a> {
    pub(super) fn at(&self, keys: &[&str]) -> Self {
        let path = FieldPath::of(keys);
        Self { value: path.get(self.value), origin: self.origin.descend(&path) }
    }

    pub(super) fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.value.items().iter().enumerate();
        items.map(|(index, value)| Self { value, origin: self.origin.descend(&FieldPath::root().index(index)) })
    }

    fn entries(&self) -> impl Iterator<Item = (&'a String, Self)> + use<'a> {
        in_order(self.value, &self.origin).into_iter().map(|(key, value, origin)| (key, Self { value, origin }))
    }

    pub(super) fn text(&self) -> &'a str {
        self.value.text()
    }

    pub(super) fn problem(&self, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(message).at(self.origin.place(&FieldPath::root()))
    }

    /// The problem, if this is none of the words.
    pub(super) fn one_of(&self, what: &str, words: &[&str]) -> Option<Diagnostic> {
        let problem = || {
            self.problem(format!("{what} must be one of {}", words.join(", ")))
                .suggest(self.text(), words.iter().copied())
        };
        (!words.contains(&self.text())).then(problem)
    }
}

#[derive(Default)]
struct Reader {
    problems: Problems,
    warnings: Problems,
}

impl Params {
    /// Whether the file is a Marketplace schema, as opposed to another file of that name.
    pub fn is_marketplace_schema(path: &Path) -> bool {
        Source::open(path).is_ok_and(|source| source.text().contains(EXTENSION))
    }

    pub fn from_marketplace(path: &Path) -> Result<Self, Problems> {
        let (value, origin) = yaml::load_one(&Source::open(path)?.by_helms_rules())?;
        let (root, mut reader) = (Node { value: &value, origin }, Reader::default());
        let mut app = reader.app(&root);
        let (properties, required) = (root.at(&["properties"]), root.at(&["required"]));
        let all: Vec<_> = properties
            .entries()
            .map(|(name, node)| reader.property(name, &node, required.value.lists(name), app.is_v2()))
            .collect();
        for name in required.items().filter(|name| properties.value.get(name.text()).is_none()) {
            reader.warnings.push(name.problem(format!("`required` lists {}, which is no property", name.value)));
        }
        for kind in ["NAME", "NAMESPACE"] {
            if properties.value.entries().filter(|(_, property)| property[EXTENSION]["type"] == kind).count() != 1 {
                reader.problems.push(properties.problem(format!("exactly one property must have the type {kind}")));
            }
        }
        app.warnings = reader.warnings;
        if reader.problems.is_empty() { Ok(Self::new(all, Some(app))) } else { Err(reader.problems) }
    }
}

impl Reader {
    fn demand(&mut self, node: &Node<'_>, keys: &[&str]) {
        if node.at(keys).value.is_null() {
            self.problems.push(node.problem(format!("`{}` is missing", keys.join("."))));
        }
    }

    fn app(&mut self, root: &Node<'_>) -> App {
        let own = root.at(&[EXTENSION]);
        let version = own.at(&["schemaVersion"]);
        self.problems.extend(version.one_of("`schemaVersion`", &["v1", "v2"]).filter(|_| !version.value.is_null()));
        if own.value["partnerId"].is_null() != own.value["solutionId"].is_null() {
            self.problems.push(own.problem("`partnerId` and `solutionId` go together"));
        }
        let form = root.at(&["form"]);
        if form
            .items()
            .enumerate()
            .any(|(index, item)| index > 0 || item.value["widget"] != "help" || item.value["description"].is_null())
        {
            self.warnings.push(form.problem("`form` may have one item, with `widget: help` and a `description`"));
        }
        let api_versions = [
            own.at(&["applicationApiVersion"]),
            root.at(&["applicationApiVersion"]),
            root.at(&["application_api_version"]),
        ];
        let images = own.at(&["images"]);
        let mut app = App {
            api_version: api_versions.iter().find_map(|node| node.value.as_str()).map(Into::into),
            constraints: Constraints::read(&own.at(&["clusterConstraints"]), &mut self.problems),
            warnings: Vec::new(),
            version: None,
            images: Vec::new(),
            images_place: images.origin.place(&FieldPath::root()),
            deployer_roles: Vec::new(),
            supports_kalm: false,
        };
        if version.text() != "v2" {
            self.warnings.extend(app.api_version.is_none().then(|| root.problem("`applicationApiVersion` is missing")));
            return app;
        }
        for keys in [&["applicationApiVersion"][..], &["publishedVersionMetadata", "releaseNote"], &["images"]] {
            self.demand(&own, keys);
        }
        let published = own.at(&["publishedVersion"]);
        if semver::Version::parse(published.text()).is_err() {
            let problem = published.problem("`publishedVersion` must be a full version, such as 1.2.0");
            self.problems.push(if published.text().contains('$') {
                problem.hint("fill in the variable, as the app's build does")
            } else {
                problem
            });
        }
        for (image, node) in images.entries() {
            for (name, node) in node.at(&["properties"]).entries() {
                match IMAGE_PARTS.iter().find(|(word, _)| node.value["type"] == *word) {
                    Some((_, part)) => app.images.push((name.clone(), image.clone(), *part)),
                    None => self.problems.extend(
                        node.at(&["type"]).one_of("an image property's `type`", &IMAGE_PARTS.map(|(word, _)| word)),
                    ),
                }
            }
        }
        let account = own.at(&["deployerServiceAccount"]);
        app.deployer_roles = if account.value.is_null() { Vec::new() } else { self.roles(&account) };
        (app.version, app.supports_kalm) =
            (Some(published.text().into()), own.value["managedUpdates"]["kalmSupported"] == true);
        app
    }

    fn property(&mut self, name: &str, node: &Node<'_>, is_required: bool, is_v2: bool) -> Param {
        if name.is_empty() || name.contains(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)) {
            self.problems
                .push(node.problem(format!("`{name}` cannot be a property's name: use letters, digits and `_.-`")));
        }
        let (value, kind) = (node.value, node.at(&[EXTENSION, "type"]));
        self.problems.extend(node.at(&["type"]).one_of("`type`", &["string", "integer", "int", "number", "boolean"]));
        let keys = ["type", "pattern", "minimum", "maximum", "minLength", "maxLength"];
        let mut schema: Value = keys
            .into_iter()
            .map(|key| (key, if value[key] == "int" && key == "type" { json!("integer") } else { value[key].clone() }))
            .collect();
        if !value[EXTENSION].is_null() {
            let needed =
                if matches!(kind.text(), "INGRESS_AVAILABLE" | "ISTIO_ENABLED") { "boolean" } else { "string" };
            self.problems.extend(kind.one_of("its `type`", &TYPES));
            self.problems.extend(
                (schema["type"].take() != needed)
                    .then(|| node.at(&["type"]).problem(format!("a {} must have the type {needed}", kind.text()))),
            );
            schema["type"] = needed.into();
        }
        if kind.text() == "IMAGE" && is_v2 {
            self.warnings.push(kind.problem("a v2 schema lists its images under `images`"));
        }
        let (supply, derived) = self.supply(kind.text(), &node.at(&[EXTENSION]));
        let mut param = Param {
            name: name.to_owned(),
            description: ["description", "title"].iter().find_map(|key| value[key].as_str()).unwrap_or_default().into(),
            is_secret: matches!(kind.text(), "GENERATED_PASSWORD" | "MASKED_FIELD" | "TLS_CERTIFICATE"),
            origin: node.origin.clone(),
            default: Some(value["default"].clone()).filter(|default| !default.is_null()),
            schema,
            is_required,
            supply,
            derived,
        };
        if value["enum"].is_array() {
            // A form shows its choices as text, so real schemas list numbers in quotes.
            param.schema["enum"] =
                value["enum"].items().iter().map(|choice| param.read(&super::spelling(choice))).collect();
        }
        // A default that only a form's own rules are against has always worked.
        for fault in param.default.iter().flat_map(|default| param.faults(default)) {
            let list = if fault.message.contains(", not ") { &mut self.problems } else { &mut self.warnings };
            list.push(fault.at(param.place("default").unquoted()).note("that is its default"));
        }
        self.warnings.extend(param.unenforced());
        param
    }

    fn supply(&mut self, kind: &str, own: &Node<'_>) -> (Supply, Vec<(String, Derivation)>) {
        let derived = |section: &str, ways: &[(&[&str], Derivation)]| {
            let names = own.at(&[section, "generatedProperties"]);
            ways.iter().filter_map(|(keys, how)| Some((names.at(keys).value.as_str()?.to_owned(), *how))).collect()
        };
        let supply = match kind {
            "APPLICATION_UID" => {
                return (
                    Supply::ApplicationUid,
                    derived("applicationUid", &[(&["createApplicationBoolean"], Derivation::IsEmpty)]),
                );
            }
            "STRING" => return (Supply::Default, derived("string", &[(&["base64Encoded"], Derivation::Base64)])),
            "IMAGE" => {
                let ways: [(&[&str], _); 5] = [
                    (&["splitByColon", "before"], ImagePart::Name),
                    (&["splitByColon", "after"], ImagePart::Tag),
                    (&["splitToRegistryRepoTag", "registry"], ImagePart::Registry),
                    (&["splitToRegistryRepoTag", "repo"], ImagePart::NameWithoutRegistry),
                    (&["splitToRegistryRepoTag", "tag"], ImagePart::Tag),
                ];
                return (Supply::Image, derived("image", &ways.map(|(keys, part)| (keys, Derivation::Image(part)))));
            }
            "TLS_CERTIFICATE" => {
                let ways: [(&[&str], _); 2] = [
                    (&["base64EncodedPrivateKey"], Derivation::EncodedKey),
                    (&["base64EncodedCertificate"], Derivation::EncodedCertificate),
                ];
                let names = CERTIFICATE_NAMES.map(Into::into).into();
                return (
                    Supply::Certificate { names, days: 365, is_marketplaces: true },
                    derived("tlsCertificate", &ways),
                );
            }
            "GENERATED_PASSWORD" => {
                let (settings, given) = (&own.value["generatedPassword"], own.at(&["generatedPassword", "length"]));
                let length = if given.value.is_null() { 10 } else { given.value.count() as usize };
                self.problems.extend(length_fault(length).map(|fault| given.problem(fault)));
                Supply::Password {
                    length,
                    has_symbols: settings["includeSymbols"] == true,
                    is_base64: settings["base64"] != false,
                }
            }
            "STORAGE_CLASS" => {
                self.demand(own, &["storageClass", "type"]);
                Supply::StorageClass { wanted: None, is_ssd: own.value["storageClass"]["type"] == "SSD" }
            }
            "SERVICE_ACCOUNT" => {
                Supply::Account { roles: self.roles(&own.at(&["serviceAccount"])), pull_secrets: Vec::new() }
            }
            "DEPLOYER_IMAGE" => Supply::DeployerImage,
            "INGRESS_AVAILABLE" => Supply::Ingress,
            "ISTIO_ENABLED" => Supply::Istio,
            "NAME" => Supply::Name,
            "NAMESPACE" => Supply::Namespace,
            "REPORTING_SECRET" => Supply::ReportingSecret,
            _ => Supply::Default,
        };
        (supply, Vec::new())
    }

    fn roles(&mut self, account: &Node<'_>) -> Vec<Role> {
        if account.at(&["description"]).text().is_empty() {
            self.warnings.push(account.problem("this account has no `description`, which Marketplace demands"));
        }
        account.at(&["roles"]).items().map(|role| self.role(&role)).collect()
    }

    fn role(&mut self, role: &Node<'_>) -> Role {
        self.problems.extend(role.at(&["type"]).one_of("a role's `type`", &["Role", "ClusterRole"]));
        self.problems.extend(role.at(&["rulesType"]).one_of("`rulesType`", &["PREDEFINED", "CUSTOM"]));
        let (rules, name) = (role.at(&["rules"]), role.at(&["rulesFromRoleName"]).text());
        let (is_custom, is_cluster_wide) = (role.value["rulesType"] == "CUSTOM", role.value["type"] == "ClusterRole");
        if rules.value.items().is_empty() == is_custom || name.is_empty() != is_custom {
            self.problems
                .push(role.problem("a CUSTOM role has only `rules`, and a PREDEFINED one only `rulesFromRoleName`"));
        }
        let lists = ["apiGroups", "resources", "verbs"];
        for rule in rules.items() {
            if lists.iter().any(|list| rule.value[list].items().is_empty())
                || !rule.value["nonResourceURLs"].items().is_empty()
            {
                self.problems.push(
                    rule.problem("a rule needs `apiGroups`, `resources` and `verbs`, and takes no `nonResourceURLs`"),
                );
            }
        }
        let grants_all = rules.value.items().iter().any(|rule| lists.iter().all(|list| rule[list].lists("*")));
        if is_cluster_wide && (grants_all || !is_custom && name != "view") {
            let what = if grants_all { "everything" } else { name };
            self.warnings
                .push(role.problem(format!("this grants {what} in the whole cluster, which Marketplace forbids")));
        }
        Role {
            grant: if is_custom { Grant::Rules(rules.value.items().to_vec()) } else { Grant::Predefined(name.into()) },
            is_cluster_wide,
        }
    }
}

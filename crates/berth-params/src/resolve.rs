//! Gives each parameter its value.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Diagnostic, FieldPath, Object, Redactor, ValueExt, find_duplicates};
use berth_refs::Evaluator;
use itertools::Itertools;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::memory::Kind;
use crate::model::{Derivation, Supply};
use crate::objects::{self, RoleNames, Storage, dns_name};
use crate::{Memory, Param, Params, Problems, generate, marketplace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Deploy,
    /// Marketplace's first step: objects and generated values, and no defaults.
    Provision,
    /// Its second step: defaults and derived values, and no objects.
    Expand,
}

/// What the cluster has. Each is absent where there is no cluster, or no right to look.
#[derive(Default, Clone)]
pub struct Facts {
    pub has_istio: Option<bool>,
    pub has_ingress: Option<bool>,
    pub has_applications: Option<bool>,
    pub default_storage: Option<Storage>,
    /// As the namespace's annotation names it.
    pub pull_secret: Option<String>,
}

pub struct Context<'a> {
    pub purpose: Purpose,
    pub name: &'a str,
    pub namespace: &'a str,
    pub memory: &'a Memory,
    pub facts: &'a Facts,
    /// What was loaded from each of [`Params::urls`].
    pub loaded: &'a BTreeMap<String, Value>,
    pub redactor: &'a Arc<Redactor>,
}

#[derive(Default)]
pub struct Resolved {
    /// In the order of their declarations.
    pub entries: Vec<Entry>,
    /// With the derived ones.
    pub values: Map<String, Value>,
    pub objects: Vec<Object>,
    /// To be recorded before any of it is used.
    pub memory: Memory,
    pub warnings: Problems,
}

pub struct Entry {
    pub param: Param,
    pub origin: String,
    /// If a value was made up just now: what a plan says about that.
    pub news: Option<String>,
}

impl Resolved {
    pub fn evaluator(&self, context: &Context<'_>) -> Evaluator {
        let secrets = self.entries.iter().filter(|entry| entry.param.is_secret).map(|entry| entry.param.name.clone());
        let unset = self.entries.iter().filter(|entry| !self.values.contains_key(&entry.param.name));
        Evaluator::new(
            &self.values,
            [context.name, context.namespace].map(Some),
            secrets.collect(),
            context.redactor.clone(),
        )
        .withholding(unset.map(|entry| (entry.param.name.clone(), "has no value")).collect())
    }
}

impl Params {
    pub fn resolve(&self, context: &Context<'_>) -> Result<Resolved, Problems> {
        context.memory.teach(context.redactor);
        let resolved = Resolved { memory: context.memory.clone(), ..Resolved::default() };
        let mut resolver = Resolver { params: self, context, resolved, made: Vec::new() };
        let mut problems = Problems::new();
        // What has settings with expressions comes after what those may use.
        let stage = |param: &&Param| match param.supply {
            Supply::Certificate { .. } | Supply::PullSecret { .. } => 1,
            Supply::Account { .. } => 2,
            _ => 0,
        };
        for param in self.all.iter().sorted_by_key(stage) {
            problems.extend(resolver.add(param).err().into_iter().flatten());
        }
        let Resolver { mut resolved, made, .. } = resolver;
        let position = |param: &Param| self.positions.get(&param.name);
        resolved.entries.sort_by_cached_key(|entry| position(&entry.param));
        for (param, mut body) in made
            .into_iter()
            .sorted_by_key(|(param, _)| (!matches!(param.supply, Supply::ReportingSecret), position(param)))
        {
            if self.marketplace.is_some() {
                marketplace::label_provisioned(&mut body, &param.name);
            }
            match Object::new(body, Some(param.origin.clone())) {
                Ok(object) => resolved.objects.push(object),
                Err(faults) => problems.extend(faults),
            }
        }
        problems.extend(find_duplicates(&resolved.objects));
        if self.settings.is_listing {
            return Ok(resolved);
        }
        if context.purpose != Purpose::Provision {
            problems.extend(self.derive(&mut resolved.values));
        }
        resolved.memory.teach(context.redactor);
        if problems.is_empty() { Ok(resolved) } else { Err(problems) }
    }

    fn derive(&self, values: &mut Map<String, Value>) -> Problems {
        let (mut derived, mut problems) = (Vec::new(), Problems::new());
        for param in &self.all {
            for (name, how) in &param.derived {
                match values.get(&param.name).map(|value| derive(value.text(), *how)) {
                    Some(Ok(value)) => derived.push((name.clone(), value)),
                    Some(Err(fault)) => problems.push(
                        Diagnostic::new(format!("the parameter `{}` must be {fault}", param.name)).at(param.place("")),
                    ),
                    None => {}
                }
            }
        }
        match self.marketplace.as_ref().map(|app| app.image_values(self.settings.image_repo.as_deref())) {
            Some(Ok(images)) => derived.extend(images),
            Some(Err(problem)) => problems.push(problem),
            None => {}
        }
        let clashing = derived.iter().filter(|(name, _)| values.contains_key(name));
        problems.extend(clashing.map(|(name, _)| {
            Diagnostic::new(format!("`{name}` is derived from another value, and has one of its own"))
        }));
        values.extend(derived);
        problems.into_iter().unique_by(|problem| problem.message.clone()).collect()
    }
}

fn derive(text: &str, how: Derivation) -> Result<Value, &'static str> {
    let encoded = |key: &str| {
        let pair = serde_json::from_str::<Value>(text).ok();
        let pem =
            pair.as_ref().and_then(|pair| pair[key].as_str()).ok_or("JSON with `private_key` and `certificate`")?;
        Ok(BASE64_STANDARD.encode(pem).into())
    };
    match how {
        Derivation::Base64 => Ok(BASE64_STANDARD.encode(text).into()),
        Derivation::IsEmpty => Ok(text.is_empty().into()),
        Derivation::EncodedKey => encoded("private_key"),
        Derivation::EncodedCertificate => encoded("certificate"),
        Derivation::Image(part) => part.of(text).map(Into::into).ok_or("an image with a registry and a tag"),
    }
}

struct Resolver<'a> {
    params: &'a Params,
    context: &'a Context<'a>,
    resolved: Resolved,
    made: Vec<(&'a Param, Value)>,
}

/// A value, and its origin.
type Supplied = Option<(Value, String)>;

impl<'a> Resolver<'a> {
    fn add(&mut self, param: &'a Param) -> Result<(), Problems> {
        let (Context { purpose, name, namespace, facts, .. }, settings) = (self.context, &self.params.settings);
        let given = self.params.value(param).map(|given| (given.value.clone(), given.source.clone()));
        let default = || param.default.clone().map(|value| (value, "the default".to_owned()));
        let fact = |known: Option<bool>, usual: bool| {
            known
                .map(|is_so| (is_so.into(), "the cluster".to_owned()))
                .or_else(default)
                .or(Some((usual.into(), "assumed".into())))
        };
        let mut news = None;
        let supplied = match &param.supply {
            Supply::Name => Some(((*name).into(), "the release".into())),
            Supply::Namespace => Some(((*namespace).into(), "the release".into())),
            Supply::Password { .. } | Supply::Certificate { .. } => self.generated(param, given, &mut news)?,
            Supply::ReportingSecret if *purpose != Purpose::Expand && self.context.loaded.contains_key(&param.name) => {
                self.reporting_secret(param)?
            }
            _ if given.is_some() => given,
            Supply::Istio => fact(facts.has_istio, false),
            Supply::Ingress => fact(facts.has_ingress, true),
            Supply::DeployerImage => self.deployer_image().map(|image| (image.into(), "the images' repository".into())),
            // A null asks for nothing to be provisioned.
            Supply::Account { .. } | Supply::PullSecret { .. } | Supply::StorageClass { .. }
                if *purpose != Purpose::Expand && !self.params.given.contains_key(&param.name) =>
            {
                Some((self.provision(param)?.into(), "provisioned".into()))
            }
            _ if *purpose == Purpose::Provision => None,
            Supply::ApplicationUid => Some((settings.application_uid.as_str().into(), "the Application".into())),
            Supply::Image => default().map(|(image, origin)| (self.params.relocated(image.text()).into(), origin)),
            _ => default(),
        };
        let unset = match () {
            () if param.is_generated() => "generated by a deploy",
            () if param.is_required => "required",
            () => "optional",
        };
        let origin = supplied.as_ref().map_or(unset, |(_, origin)| origin).to_owned();
        self.resolved.entries.push(Entry { param: param.clone(), origin, news });
        let Some((value, _)) = supplied else {
            let is_reported = self.params.is_missing(param);
            let problem = Diagnostic::new(format!("the parameter `{}` needs a value", param.name)).at(param.place(""));
            return if param.is_required && !is_reported && *purpose != Purpose::Provision {
                Err(problem.into())
            } else {
                Ok(())
            };
        };
        if param.is_secret && !param.is_generated() {
            self.resolved.memory.set(&param.name, Kind::Secret, value.clone());
        }
        self.resolved.values.insert(param.name.clone(), value);
        Ok(())
    }

    fn deployer_image(&self) -> Option<String> {
        let (settings, version) = (&self.params.settings, || self.params.marketplace.as_ref()?.version.as_ref());
        settings
            .deployer_image
            .clone()
            .or_else(|| Some(format!("{}/deployer:{}", settings.image_repo.as_ref()?, version()?)))
    }

    /// The texts of the setting `key`, with their expressions evaluated.
    fn expand(&self, param: &Param, key: &str, texts: &[String]) -> Result<Vec<String>, Problems> {
        let mut value = json!(texts);
        let problems =
            self.resolved.evaluator(self.context).expand(&mut value, &param.origin.descend(&FieldPath::of(&[key])));
        let text = |item: &Value| item.to_text();
        let items =
            value.items().iter().flat_map(|item| item.as_array().map_or(std::slice::from_ref(item), Vec::as_slice));
        if problems.is_empty() || self.params.settings.is_listing {
            Ok(items.map(text).collect())
        } else {
            Err(problems)
        }
    }

    /// A value that is given is remembered too, so that leaving it out later does not change it.
    fn generated(&mut self, param: &Param, given: Supplied, news: &mut Option<String>) -> Result<Supplied, Problems> {
        let (name, settings, now) = (&param.name, &self.params.settings, Timestamp::now());
        let kind = if matches!(param.supply, Supply::Password { .. }) { Kind::Password } else { Kind::Certificate };
        let noun = if kind == Kind::Password { "password" } else { "certificate" };
        let known = self.context.memory.get(name, kind);
        let is_overruled = given
            .as_ref()
            .zip(known)
            .is_some_and(|((given, _), known)| settings.prefers_remembered && *given != known.value);
        if is_overruled {
            self.resolved.warnings.push(Diagnostic::new(format!(
                "the {noun} `{name}` stays as the release has it, though another was given"
            )));
        } else if let Some((value, _)) = &given {
            *news = known
                .filter(|known| known.value != *value)
                .map(|_| format!("the {noun} `{name}` is replaced by the one that is given"));
            self.resolved.memory.set(name, kind, value.clone());
            return Ok(given);
        }
        if settings.is_listing {
            return Ok(known.map(|known| (known.value.clone(), "the release".into())));
        }
        let (names, days) = match &param.supply {
            Supply::Certificate { names, days, .. } => (self.expand(param, "dnsNames", names)?, *days),
            _ => (Vec::new(), 0),
        };
        let renewal = known.and_then(|known| known.issue.as_ref()?.reason_to_renew(&names, days, now));
        *news = Some(match (known, renewal) {
            (None, _) => format!("the {noun} `{name}` is generated"),
            _ if settings.rotate.contains(name) => format!("the {noun} `{name}` is rotated"),
            (_, Some(reason)) => format!("the certificate `{name}` is renewed: {reason}"),
            (Some(known), None) => return Ok(Some((known.value.clone(), "the release".into()))),
        });
        let (value, issue) = match param.supply {
            Supply::Password { length, has_symbols, is_base64 } => {
                let password = generate::password(length, has_symbols)?;
                (Value::from(if is_base64 { BASE64_STANDARD.encode(password) } else { password }), None)
            }
            Supply::Certificate { is_marketplaces: true, .. } => {
                let made = generate::certificate(&names, days, true, now)?;
                (json!({"private_key": made.key, "certificate": made.pem}).to_string().into(), Some(made.issue))
            }
            _ => {
                let made = generate::certificate(&names, days, false, now)
                    .map_err(|problem| problem.at(param.place("dnsNames")))?;
                (json!({"privateKey": made.key, "certificate": made.pem}), Some(made.issue))
            }
        };
        self.resolved.memory.set_generated(name, kind, value.clone(), issue);
        Ok(Some((value, "generated".into())))
    }

    fn reporting_secret(&mut self, param: &'a Param) -> Result<Supplied, Problems> {
        let (secret, name) = (&self.context.loaded[&param.name], dns_name(&[self.context.name, &param.name]));
        if secret["kind"] != "Secret" || secret["apiVersion"] != "v1" {
            return Err(Diagnostic::new(format!("the URL in `{}` must lead to a Secret", param.name)).into());
        }
        self.made.push((param, objects::object("v1", "Secret", self.context.namespace, &name, secret.clone())));
        Ok(Some((name.into(), "provisioned".into())))
    }

    /// Gives the name of what it makes.
    fn provision(&mut self, param: &'a Param) -> Result<String, Problems> {
        let (Context { name: app, namespace, facts, .. }, settings) = (self.context, &self.params.settings);
        let mut name = dns_name(&[app, &param.name]);
        let bodies = match &param.supply {
            Supply::Account { roles, pull_secrets } => {
                let mut secrets = self.expand(param, "pullSecrets", pull_secrets)?;
                secrets.extend(settings.pull_secret.clone().or(facts.pull_secret.clone()));
                let grants =
                    objects::grants(roles, &RoleNames::of_param(namespace, app, &param.name), namespace, &name);
                [vec![objects::account(namespace, &name, &secrets)], grants].concat()
            }
            Supply::PullSecret { registry, username, password } => {
                let one = |key, text| self.expand(param, key, std::slice::from_ref(text)).map(|texts| texts.concat());
                let login = [one("registry", registry)?, one("username", username)?, one("password", password)?];
                vec![objects::pull_secret(namespace, &name, login.each_ref().map(String::as_str))]
            }
            Supply::StorageClass { wanted, is_ssd } => {
                let known = self
                    .context
                    .memory
                    .get(&param.name, Kind::Storage)
                    .and_then(|known| Storage::deserialize(&known.value).ok());
                let chosen = settings
                    .storage_provisioner
                    .as_deref()
                    .map(Storage::by)
                    .or(wanted.clone())
                    .or(known)
                    .or(facts.default_storage.clone());
                let storage = chosen.unwrap_or_else(Storage::fallback);
                let storage = if *is_ssd { storage.on_ssd() } else { storage };
                self.resolved.memory.set(&param.name, Kind::Storage, json!(storage));
                name = storage.existing.clone().unwrap_or_else(|| dns_name(&[namespace, app, &param.name]));
                storage.existing.is_none().then(|| storage.class(&name)).into_iter().collect()
            }
            _ => Vec::new(),
        };
        self.made.extend(bodies.into_iter().map(|body| (param, body)));
        Ok(name)
    }
}

//! The Job that installs an app from inside the cluster, or the KALM objects that do so in its place.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_manifest::{Diagnostic, Image, Object, ValueExt, find_duplicates, yaml};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::{App, COMPONENT_LABEL, DEPLOYER_COMPONENT, DEPLOYER_RBAC_COMPONENT, REPO_PREFIX, spelling};
use crate::objects::{self, RoleNames, object};
use crate::{Context, Facts, Memory, Params, Problems, Purpose, Resolved};

/// A Job's name becomes a label's value.
const MAX_NAME_CHARS: usize = 63 - "-deployer".len();

pub struct Deployer<'a> {
    pub image: &'a str,
    pub account: &'a str,
    pub entrypoint: Option<&'a str>,
    pub version_repo: Option<&'a str>,
}

fn labelled(mut object: Value, component: &str, role: Option<&str>) -> Value {
    object.set_at(&["metadata", "labels", COMPONENT_LABEL], component);
    role.into_iter()
        .for_each(|role| object.set_at(&["metadata", "labels", "marketplace.cloud.google.com/deployer"], role));
    object
}

impl App {
    /// The roles and bindings of the deployer's account.
    pub fn deployer_grants(&self, namespace: &str, app: &str, account: &str) -> Vec<Value> {
        let names = RoleNames {
            custom: [format!("{app}-deployer-r"), format!("{namespace}:{app}:deployer-cr")],
            predefined: [(app.to_owned(), "-deployer-rb"), (format!("{namespace}:{app}"), ":deployer-crb")],
        };
        let subject = json!({"kind": "ServiceAccount", "name": account, "namespace": namespace});
        let admin = self
            .deployer_roles
            .iter()
            .all(|role| role.is_cluster_wide)
            .then(|| admin_binding(namespace, app, &subject));
        let all = admin.into_iter().chain(objects::grants(&self.deployer_roles, &names, namespace, account));
        all.map(|object| labelled(object, DEPLOYER_RBAC_COMPONENT, Some("Dependent"))).collect()
    }
}

fn admin_binding(namespace: &str, app: &str, subject: &Value) -> Value {
    objects::binding(namespace, &format!("{app}-deployer-rb"), ("ClusterRole", "cluster-admin"), subject)
}

impl Params {
    /// One of Marketplace's two steps, which have no cluster and no record.
    fn step(&self, purpose: Purpose, loaded: &BTreeMap<String, Value>) -> Result<(Resolved, [String; 2]), Problems> {
        let [Some(name), Some(namespace)] = self.release() else {
            return Err(Diagnostic::new("the values must give the properties of the types NAME and NAMESPACE").into());
        };
        let (memory, facts, redactor) = (&Memory::default(), &Facts::default(), &Arc::default());
        let mut resolved =
            self.resolve(&Context { purpose, name: &name, namespace: &namespace, memory, facts, loaded, redactor })?;
        resolved.warnings.extend(self.marketplace.iter().flat_map(|app| app.warnings.clone()));
        Ok((resolved, [name, namespace]))
    }

    pub fn expand(&self) -> Result<Resolved, Problems> {
        match (self.problems(true), self.step(Purpose::Expand, &BTreeMap::new())) {
            (problems, Ok((resolved, _))) if problems.is_empty() => Ok(resolved),
            (problems, result) => Err([problems, result.err().unwrap_or_default()].concat()),
        }
    }

    /// What the deployer will refuse is only a warning here.
    pub fn provision(&self, deployer: &Deployer<'_>, loaded: &BTreeMap<String, Value>) -> Result<Resolved, Problems> {
        let (problems, app) = (self.bad_values(), self.marketplace.as_ref());
        let Some(app) = app.filter(|_| problems.is_empty()) else { return Err(problems) };
        let (mut resolved, [name, namespace]) = self.step(Purpose::Provision, loaded)?;
        resolved.warnings.extend(self.strays.iter().map(|(.., problem)| problem.clone()).chain(self.missing_values()));
        let nulls =
            self.given.iter().filter(|(_, given)| given.value.is_null()).map(|(name, _)| (name.clone(), Value::Null));
        let mut values: Map<_, _> =
            nulls.chain(self.strays.iter().map(|(name, value, _)| (name.clone(), value.clone()))).collect();
        values.extend(resolved.values.clone());

        let site = Site { app, deployer, name: &name, namespace: &namespace };
        let account = objects::account(&namespace, deployer.account, self.settings.pull_secret.as_slice());
        let config = site.config(values)?;
        let bodies = match deployer.version_repo.filter(|_| app.supports_kalm) {
            Some(repo) => {
                let ignored = Diagnostic::new(
                    "KALM gets cluster-admin in the namespace, and not the roles that the schema declares",
                );
                resolved.warnings.extend((!app.deployer_roles.is_empty()).then_some(ignored));
                site.kalm(repo, config, account)
            }
            None if name.chars().count() > MAX_NAME_CHARS => {
                return Err(Diagnostic::new(format!(
                    "the app's name may have {MAX_NAME_CHARS} characters at most, to fit into its Job's"
                ))
                .into());
            }
            None => {
                let fallback = Diagnostic::new("the app supports KALM, but without --version_repo a Job deploys it");
                resolved.warnings.extend(app.supports_kalm.then_some(fallback));
                site.job(config, account)
            }
        };
        for body in bodies {
            resolved.objects.push(Object::new(body, None)?);
        }
        let problems = find_duplicates(&resolved.objects);
        if problems.is_empty() { Ok(resolved) } else { Err(problems) }
    }
}

struct Site<'a> {
    app: &'a App,
    deployer: &'a Deployer<'a>,
    name: &'a str,
    namespace: &'a str,
}

impl Site<'_> {
    /// A Secret for v1 too, since it holds the passwords.
    fn config(&self, mut values: Map<String, Value>) -> Result<Value, Diagnostic> {
        let data: Value = if self.app.is_v2() {
            let image = self.deployer.image;
            let prefix = Image::parse(image).and_then(|image| image.name.strip_suffix("/deployer"));
            let prefix = prefix.ok_or_else(|| {
                Diagnostic::new(format!("the deployer's image must be named .../deployer, and is {image}"))
            })?;
            values.insert(REPO_PREFIX.into(), prefix.into());
            let text = yaml::to_string(&values.into())?;
            json!({"values.yaml": text})
        } else {
            values.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, spelling(value))).collect()
        };
        Ok(object(
            "v1",
            "Secret",
            self.namespace,
            &format!("{}-deployer-config", self.name),
            json!({"type": "Opaque", "stringData": data}),
        ))
    }

    fn job(&self, config: Value, account: Value) -> Vec<Value> {
        let mount = match self.app.is_v2() {
            true => {
                json!({"name": "config-volume", "mountPath": "/data/values.yaml", "subPath": "values.yaml", "readOnly": true})
            }
            false => json!({"name": "config-volume", "mountPath": "/data/values"}),
        };
        let mut container = json!({
            "name": "deployer",
            "image": self.deployer.image,
            "imagePullPolicy": "Always",
            "volumeMounts": [mount],
            "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
        });
        self.deployer.entrypoint.into_iter().for_each(|entrypoint| container["command"] = json!([entrypoint]));
        let pod = json!({
            "serviceAccountName": self.deployer.account,
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [{"name": "config-volume", "secret": {"secretName": config["metadata"]["name"]}}],
        });
        let spec = json!({"backoffLimit": 0, "template": {"metadata": {"annotations": {"sidecar.istio.io/inject": "false"}}, "spec": pod}});
        let job = object("batch/v1", "Job", self.namespace, &format!("{}-deployer", self.name), json!({"spec": spec}));
        let own = [(account, "Dependent"), (config, "Dependent"), (job, "Main")];
        let own = own.into_iter().map(|(object, role)| labelled(object, DEPLOYER_COMPONENT, Some(role)));
        own.chain(self.app.deployer_grants(self.namespace, self.name, self.deployer.account)).collect()
    }

    fn kalm(&self, repo: &str, config: Value, account: Value) -> Vec<Value> {
        let Self { name, namespace, .. } = *self;
        let custom = |kind, spec| object("kalm.google.com/v1alpha1", kind, namespace, name, json!({"spec": spec}));
        let release = json!({
            "repositoryRef": {"name": name, "namespace": namespace},
            "version": self.app.version,
            "applicationRef": {"name": name},
            "serviceAccountName": self.deployer.account,
            "valuesSecretRef": {"name": config["metadata"]["name"]},
        });
        let binding = admin_binding(namespace, name, &json!({"kind": "ServiceAccount", "name": self.deployer.account}));
        let all = [
            custom("Repository", json!({"type": "Deployer", "url": repo})),
            custom("Release", release),
            binding,
            config,
            account,
        ];
        all.into_iter().map(|object| labelled(object, "kalm.marketplace.cloud.google.com", None)).collect_vec()
    }
}

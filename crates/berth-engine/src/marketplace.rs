//! What a Marketplace app asks of a cluster, and what its deployer does there besides deploying.

use berth_cluster::{Cluster, OptionalExt, Partial, Resource, Selector};
use berth_manifest::{Diagnostic, GroupKind, Object, ValueExt, kinds};
use berth_params::marketplace::{self, App, COMPONENT_LABEL, Site, Verdicts};
use berth_params::{Facts, Storage};
use futures::try_join;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{Engine, Error, Event};

type Reply<T> = Result<T, berth_cluster::Error>;

/// `None` without the right to look.
async fn list(cluster: &Cluster, group_kind: GroupKind<'_>) -> Reply<Option<Vec<Value>>> {
    cluster.list(&Resource::built_in(group_kind), "", &Selector::default()).await.if_allowed()
}

async fn get(cluster: &Cluster, group_kind: GroupKind<'_>, namespace: &str, name: &str) -> Reply<Value> {
    Ok(cluster
        .get(Resource::built_in(group_kind).at(namespace, name))
        .await
        .if_allowed()?
        .flatten()
        .unwrap_or_default())
}

async fn version(cluster: &Cluster) -> Reply<String> {
    let reply = cluster.get_path("/version").await.if_allowed()?.unwrap_or_default();
    Ok(serde_json::from_slice::<Value>(&reply).unwrap_or_default()["gitVersion"].text().to_owned())
}

/// What the namespace's labels say, if they say anything.
fn injects_sidecars(namespace: &Value) -> Option<bool> {
    let labels = &namespace["metadata"]["labels"];
    labels["istio-injection"].as_str().map(|label| label == "enabled").or(labels["istio.io/rev"].as_str().map(|_| true))
}

async fn has_istio(cluster: &Cluster, namespace: &Value) -> Reply<bool> {
    Ok(injects_sidecars(namespace).unwrap_or(!cluster.versions("networking.istio.io").await?.is_empty()))
}

pub(crate) async fn facts(engine: &Engine) -> Reply<Facts> {
    let cluster = &engine.cluster;
    let (namespace, ingresses, classes, version, applications) = try_join!(
        get(cluster, kinds::NAMESPACE, "", engine.store.release().namespace()),
        list(cluster, kinds::INGRESS_CLASS),
        list(cluster, kinds::STORAGE_CLASS),
        version(cluster),
        cluster.versions(kinds::APPLICATION.0),
    )?;
    Ok(Facts {
        has_istio: Some(has_istio(cluster, &namespace).await?),
        // GKE's own controller has no class.
        has_ingress: version.contains("-gke").then_some(true).or(ingresses.map(|classes| !classes.is_empty())),
        has_applications: Some(!applications.is_empty()),
        default_storage: berth_policy::default_storage_class(classes.iter().flatten()).map(Storage::like),
        pull_secret: namespace["metadata"]["annotations"][marketplace::PULL_SECRET_ANNOTATION].as_str().map(Into::into),
    })
}

pub(crate) async fn check_constraints(engine: &Engine, app: Option<&App>) -> Result<Verdicts, Error> {
    let Some(App { constraints, .. }) = app else { return Ok(Verdicts::default()) };
    let cluster = &engine.cluster;
    let (namespace, version, nodes, autoscaler, karpenter) = try_join!(
        get(cluster, kinds::NAMESPACE, "", engine.store.release().namespace()),
        version(cluster),
        async { if constraints.reads_nodes() { list(cluster, kinds::NODE).await } else { Ok(None) } },
        get(cluster, kinds::CONFIG_MAP, "kube-system", "cluster-autoscaler-status"),
        cluster.versions("karpenter.sh"),
    )?;
    Ok(constraints.judge(&Site {
        version: &version,
        has_istio: Some(has_istio(cluster, &namespace).await?),
        injects_sidecars: injects_sidecars(&namespace) == Some(true),
        nodes: nodes.as_deref(),
        grows: !autoscaler.is_null() || !karpenter.is_empty(),
    }))
}

impl Engine {
    /// Of the Application that Marketplace's client creates before the deployer starts. Empty if there is none.
    pub async fn application_uid(&self, app: &App) -> Result<String, Error> {
        let (release, version) = (self.store.release(), app.api_version.as_deref().unwrap_or("v1beta1"));
        let Some(resource) = self.cluster.lookup_any_version(kinds::APPLICATION, version).await? else {
            return Ok(String::new());
        };
        let found =
            self.cluster.metadata(resource.at(release.namespace(), release.name())).await.if_allowed()?.flatten();
        Ok(found.map(|found| found.uid).unwrap_or_default())
    }

    /// Removes the account that this deployer runs as, and its roles.
    ///
    /// Each deletion could take away the right to make the next. So all are made to go with one object, and that goes.
    pub async fn dismiss_deployer(&self, app: &App) -> Result<(), Error> {
        let (cluster, release) = (&self.cluster, self.store.release());
        let (caller, namespace) = (cluster.caller().await?, release.namespace());
        let Some(name) = caller["username"].text().strip_prefix(&format!("system:serviceaccount:{namespace}:")) else {
            return Ok(());
        };
        let account = get(cluster, kinds::SERVICE_ACCOUNT, namespace, name).await?;
        if account["metadata"]["labels"][COMPONENT_LABEL] != marketplace::DEPLOYER_COMPONENT {
            return Ok(());
        }
        let (mut near, mut far, mut left) = (Vec::new(), Vec::new(), Vec::new());
        for grant in app
            .deployer_grants(namespace, release.name(), name)
            .into_iter()
            .filter_map(|body| Object::new(body, None).ok())
        {
            let id = grant.id();
            match cluster.get::<Value>(Resource::built_in(id.group_kind()).of(id)).await.if_allowed()? {
                None => left.push(id.to_string()),
                Some(Some(live))
                    if live["metadata"]["labels"][COMPONENT_LABEL] == marketplace::DEPLOYER_RBAC_COMPONENT =>
                {
                    if id.namespace.is_empty() { &mut far } else { &mut near }.push(live);
                }
                Some(_) => {}
            }
        }
        // The account goes last, so its dependents are tied to it while every right still holds.
        left.extend(self.tie(&near, &account).await?);
        if let Some((binding, rest)) = far.split_last() {
            left.extend(self.tie(rest, binding).await?);
            left.extend(self.remove(binding).await?);
        }
        left.extend(self.remove(&account).await?);
        if !left.is_empty() {
            let problem = Diagnostic::new(format!("the deployer may not remove its own {}", left.iter().join(", ")));
            self.emit(Event::Warning(&problem.hint("delete that by hand")));
        }
        Ok(())
    }

    /// Gives those that it may not change.
    async fn tie(&self, dependents: &[Value], owner: &Value) -> Reply<Vec<String>> {
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"]});
        let (patch, mut left) = (json!({"metadata": {"ownerReferences": [reference]}}), Vec::new());
        for dependent in dependents.iter().filter_map(|body| Object::new(body.clone(), None).ok()) {
            let id = dependent.id();
            let tied =
                self.cluster.merge::<Partial>(Resource::built_in(id.group_kind()).of(id), &patch).await.if_allowed()?;
            left.extend(tied.is_none().then(|| id.to_string()));
        }
        Ok(left)
    }

    async fn remove(&self, live: &Value) -> Reply<Option<String>> {
        let Ok(object) = Object::new(live.clone(), None) else { return Ok(None) };
        let (id, own) = (object.id(), json!({"preconditions": {"uid": live["metadata"]["uid"]}}));
        let deleted = self.cluster.delete(Resource::built_in(id.group_kind()).of(id), own).await.if_allowed()?;
        Ok(deleted.is_none().then(|| id.to_string()))
    }
}

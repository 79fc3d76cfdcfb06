//! Answers the admission rules' questions from a cluster.

use berth_cluster::{Cluster, Error, OptionalExt, Partial, Resource, Selector, Write};
use berth_manifest::{ObjectId, ValueExt, kinds};
use berth_policy::{Answer, Lookup, Query};
use serde_json::Value;

use crate::Engine;
use crate::plan::probe::Prober;

/// Only reads. What the caller may not read is unknown.
pub struct ClusterLookup(pub Cluster);

impl ClusterLookup {
    /// `None` if the kind is not served, or not in that scope.
    async fn resource(&self, id: &ObjectId) -> Result<Option<Resource>, Error> {
        let resource = match kinds::is_built_in(&id.group) && !id.is(kinds::MUTATING_POLICY) {
            true => Some(Resource::built_in(id.group_kind())),
            false => self.0.lookup_any_version(id.group_kind(), "v1").await?,
        };
        Ok(resource.filter(|resource| resource.is_namespaced != id.namespace.is_empty()))
    }

    async fn read(&self, query: &Query) -> Result<Vec<Value>, Error> {
        let (cluster, all) = (&self.0, Selector::default());
        Ok(match query {
            Query::Get(id) => match self.resource(id).await? {
                Some(resource) => cluster.get(resource.of(id)).await?.into_iter().collect(),
                None => Vec::new(),
            },
            Query::List(id) => match self.resource(id).await? {
                Some(resource) => cluster.list(&resource, &id.namespace, &all).await.optional()?.unwrap_or_default(),
                None => Vec::new(),
            },
            Query::Count { resource, namespace } => match cluster.lookup_by_alias(resource).await? {
                Some(resource) => vec![Value::Null; cluster.list::<Partial>(&resource, namespace, &all).await?.len()],
                None => Vec::new(),
            },
            Query::Version => vec![serde_json::from_slice(&cluster.get_path("/version").await?)?],
            Query::Caller => cluster.caller().await.optional()?.into_iter().collect(),
            Query::Trial(_) => Vec::new(),
        })
    }
}

impl Lookup for ClusterLookup {
    type Error = Error;

    async fn answer(&self, query: &Query) -> Result<Answer, Error> {
        let (verb, resource, namespace) = match query {
            Query::Get(id) => ("read", kinds::plural(&id.kind), id.namespace.as_str()),
            Query::List(id) => ("list", kinds::plural(&id.kind), id.namespace.as_str()),
            Query::Count { resource, namespace } => ("list", resource.clone(), namespace.as_str()),
            Query::Version => ("read", "the server's version".into(), ""),
            Query::Caller => ("ask", "who you are".into(), ""),
            Query::Trial(_) => return Ok(Answer::Unknown("nothing is tried here".into())),
        };
        let forbidden =
            || Answer::Unknown(format!("you may not {verb} {resource}{}", super::rights::within(namespace)));
        Ok(self.read(query).await.if_allowed()?.map_or_else(forbidden, Answer::Found))
    }
}

/// Also tries pods and claims.
pub(super) struct TrialLookup<'a> {
    pub(super) engine: &'a Engine,
    pub(super) reader: ClusterLookup,
    pub(super) prober: Prober<'a>,
}

impl TrialLookup<'_> {
    async fn try_out(&self, body: &Value) -> Result<Answer, Error> {
        let (resource, metadata) = (Resource::built_in(("", body["kind"].text())), &body["metadata"]);
        let name =
            metadata["name"].as_str().map_or_else(|| format!("{}*", metadata["generateName"].text()), Into::into);
        let address = resource.at(metadata["namespace"].text(), &name);
        let status = match self.prober.send(|cluster| cluster.create(address, body, Write::DryRun)).await {
            Ok(stored) => return Ok(Answer::Found(vec![stored])),
            Err(Error::Status(status)) => status,
            Err(other) => return Err(other),
        };
        let reason = match self.prober.excuse(&status) {
            Some(excuse) => excuse.into(),
            None if status.is_unauthorized() => {
                format!("you may not create {}{}", resource.plural, super::rights::within(address.namespace))
            }
            None if status.awaits_controller() && !status.message.contains("quota") => {
                "their namespace has no default account yet".into()
            }
            None if status.code == 409 && !status.is_admission_denial() => "the name is still taken".into(),
            None if status.code == 401
                || status.is_transient() && status.code != 403 && !status.is_webhook_outage() =>
            {
                return Err(Error::Status(status));
            }
            None => {
                let field = status.causes().first().map(|cause| cause.field.clone()).unwrap_or_default();
                return Ok(Answer::Refused { message: status.message, field });
            }
        };
        Ok(Answer::Unknown(reason))
    }
}

impl Lookup for TrialLookup<'_> {
    type Error = Error;

    async fn answer(&self, query: &Query) -> Result<Answer, Error> {
        if let Query::Trial(body) = query {
            return self.try_out(body).await;
        }
        let answer = self.reader.answer(query).await?;
        // A policy can take a Secret as its parameters, and quote it.
        if let (Query::Get(id) | Query::List(id), Answer::Found(found)) = (query, &answer) {
            found.iter().filter(|_| id.is(kinds::SECRET)).for_each(|secret| self.engine.redactor.learn(secret));
        }
        Ok(answer)
    }
}

/// Whether a warning is about a made-up pod, and repeats one that its workload has had.
pub(crate) fn is_echo(subject: &str, text: &str) -> bool {
    subject.ends_with('*')
        && ["would violate PodSecurity", "spec.", "metadata."].iter().any(|start| text.starts_with(start))
}

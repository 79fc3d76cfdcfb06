//! The verbs of the Kubernetes API.

use std::fmt::Display;

use berth_manifest::GroupKind;
use bytes::Bytes;
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::Call;
use crate::resource::escape;
use crate::{Address, Cluster, Error, FIELD_MANAGER, Metadata, OptionalExt, Partial, Resource};

const PARTIAL: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const PARTIAL_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// What a reply is read as: the whole object, or its metadata, which costs the server less.
pub trait Reply: DeserializeOwned + Send + 'static {
    const ACCEPT: &str = "application/json";
    const ACCEPT_LIST: &str = "application/json";

    fn name(&self) -> &str;
}

impl Reply for Value {
    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }
}

impl Reply for Partial {
    const ACCEPT: &str = PARTIAL;
    const ACCEPT_LIST: &str = PARTIAL_LIST;

    fn name(&self) -> &str {
        &self.metadata.name
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Real,
    DryRun,
}

/// Which objects a list or a watch is about.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Selector {
    pub labels: String,
    pub fields: String,
}

impl Selector {
    pub fn labels(labels: impl Into<String>) -> Self {
        Self { labels: labels.into(), ..Self::default() }
    }

    pub fn matching(labels: impl IntoIterator<Item = (impl Display, impl Display)>) -> Self {
        Self::labels(labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","))
    }

    pub fn field(field: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        Self { fields: format!("{field}={value}"), ..Self::default() }
    }
}

pub struct Page<T> {
    pub items: Vec<T>,
    pub is_complete: bool,
}

/// What became of a request to delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deletion {
    Gone,
    /// A finalizer or a grace period holds the object.
    Terminating,
}

impl Cluster {
    async fn exchange<T: DeserializeOwned>(&self, call: Call) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.send(&call).await?)?)
    }

    pub async fn get<T: Reply>(&self, address: Address<'_>) -> Result<Option<T>, Error> {
        self.exchange(Call { accept: T::ACCEPT, ..Call::get(address.url(), address) }).await.optional()
    }

    pub async fn metadata(&self, address: Address<'_>) -> Result<Option<Metadata>, Error> {
        Ok(self.get::<Partial>(address).await?.map(|partial| partial.metadata))
    }

    /// The objects in `namespace`, or with `""` in all. The items of a built-in kind have no `kind` of their own.
    pub async fn list<T: Reply>(
        &self,
        resource: &Resource,
        namespace: &str,
        selector: &Selector,
    ) -> Result<Vec<T>, Error> {
        Ok(self.list_up_to(resource, namespace, selector, 0).await?.items)
    }

    /// A `limit` of 0 is no limit.
    pub async fn list_up_to<T: Reply>(
        &self,
        resource: &Resource,
        namespace: &str,
        selector: &Selector,
        limit: usize,
    ) -> Result<Page<T>, Error> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
            #[serde(default)]
            metadata: Value,
        }
        let given = [("labelSelector", &selector.labels), ("fieldSelector", &selector.fields)];
        let query: String = given
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| format!("&{key}={}", escape(value)))
            .collect();
        let url = format!("{}?limit={limit}{query}", resource.url(namespace));
        let list: List<T> = self.exchange(Call { accept: T::ACCEPT_LIST, ..Call::get(url, &resource.plural) }).await?;
        let is_complete = list.metadata["continue"].as_str().is_none_or(str::is_empty);
        Ok(Page { items: list.items.unwrap_or_default(), is_complete })
    }

    /// Server-side apply, taking over any field that another manager holds.
    pub async fn apply<T: Reply>(&self, address: Address<'_>, body: &Value, write: Write) -> Result<T, Error> {
        let url = format!("{}?{}&force=true", address.url(), write_query(write));
        self.write(Method::PATCH, url, "application/apply-patch+yaml", address, body).await
    }

    pub async fn create<T: Reply>(&self, address: Address<'_>, body: &Value, write: Write) -> Result<T, Error> {
        let url = format!("{}?{}", address.resource.url(address.namespace), write_query(write));
        self.write(Method::POST, url, "application/json", address, body).await
    }

    /// Fails with a conflict unless the object still has the `resourceVersion` in `body`.
    pub async fn replace<T: Reply>(&self, address: Address<'_>, body: &Value) -> Result<T, Error> {
        let url = format!("{}?{}", address.url(), write_query(Write::Real));
        self.write(Method::PUT, url, "application/json", address, body).await
    }

    pub async fn merge<T: Reply>(&self, address: Address<'_>, patch: &Value) -> Result<T, Error> {
        let url = format!("{}?{}", address.url(), write_query(Write::Real));
        self.write(Method::PATCH, url, "application/merge-patch+json", address, patch).await
    }

    /// As another manager, so that the fields are no part of what Berth applies.
    pub async fn merge_aside(&self, address: Address<'_>, patch: &Value) -> Result<(), Error> {
        let url = format!("{}?fieldManager={FIELD_MANAGER}-progress", address.url());
        self.write::<Partial>(Method::PATCH, url, "application/merge-patch+json", address, patch).await.map(drop)
    }

    pub async fn merge_status(&self, address: Address<'_>, status: Value) -> Result<(), Error> {
        let url = format!("{}/status?{}", address.url(), write_query(Write::Real));
        let patch = json!({"status": status});
        self.write::<Partial>(Method::PATCH, url, "application/merge-patch+json", address, &patch).await.map(drop)
    }

    /// Deletes the object and, in the background, what it owns. `options` adds to that, as in `DeleteOptions`.
    pub async fn delete(&self, address: Address<'_>, mut options: Value) -> Result<Deletion, Error> {
        if options["propagationPolicy"].is_null() {
            options["propagationPolicy"] = "Background".into();
        }
        let reply = self.write::<Value>(Method::DELETE, address.url(), "application/json", address, &options).await;
        let is_terminating = reply.optional()?.is_some_and(|reply| reply["metadata"]["deletionTimestamp"].is_string());
        Ok(if is_terminating { Deletion::Terminating } else { Deletion::Gone })
    }

    pub async fn try_delete(&self, address: Address<'_>) -> Result<(), Error> {
        // The server reads the body, and its audit log shows the URL.
        let (url, options) = (format!("{}?dryRun=All", address.url()), json!({"dryRun": ["All"]}));
        self.write::<Value>(Method::DELETE, url, "application/json", address, &options).await.optional().map(drop)
    }

    /// Whether the caller may do `verb` to the object, or with an empty name to any in the namespace.
    pub async fn may(&self, verb: &str, address: Address<'_>) -> Result<bool, Error> {
        let Address { resource, namespace, name } = address;
        let what = json!({"verb": verb, "group": resource.group, "resource": resource.plural, "namespace": namespace, "name": name});
        let status = self
            .review(("authorization.k8s.io", "SelfSubjectAccessReview"), json!({"spec": {"resourceAttributes": what}}))
            .await?;
        Ok(status["allowed"] == true)
    }

    /// The caller's name and groups, as a policy sees them.
    pub async fn caller(&self) -> Result<Value, Error> {
        Ok(self.review(("authentication.k8s.io", "SelfSubjectReview"), json!({})).await?["userInfo"].clone())
    }

    /// A question in the form of an object, which is never stored. Gives its status.
    async fn review(&self, group_kind: GroupKind<'_>, mut body: Value) -> Result<Value, Error> {
        let resource = Resource::built_in(group_kind);
        (body["apiVersion"], body["kind"]) = (resource.api_version().into(), group_kind.1.into());
        Ok(self.create::<Value>(resource.at("", ""), &body, Write::DryRun).await?["status"].clone())
    }

    /// The last lines that a container wrote, in this run or the one before.
    pub async fn log_tail(
        &self,
        pod: Address<'_>,
        container: &str,
        previous: bool,
        lines: usize,
    ) -> Result<String, Error> {
        let query = format!("container={}&previous={previous}&tailLines={lines}&limitBytes=65536", escape(container));
        let log = self.send(&Call { accept: "*/*", ..Call::get(format!("{}/log?{query}", pod.url()), pod) }).await?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// The reply to a path that is no object, such as `/readyz`.
    pub async fn get_path(&self, path: &str) -> Result<Bytes, Error> {
        self.send(&Call::get(path.to_owned(), path)).await
    }

    async fn write<T: Reply>(
        &self,
        method: Method,
        url: String,
        content_type: &'static str,
        address: Address<'_>,
        body: &Value,
    ) -> Result<T, Error> {
        let (body, subject) = (to_json(body)?.into(), address.to_string());
        self.exchange(Call { method, url, accept: T::ACCEPT, content_type, body, subject }).await
    }
}

fn write_query(write: Write) -> String {
    let dry_run = if write == Write::DryRun { "&dryRun=All" } else { "" };
    format!("fieldManager={FIELD_MANAGER}&fieldValidation=Strict{dry_run}")
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves unescaped.
fn to_json(body: &Value) -> Result<String, Error> {
    let json = serde_json::to_string(body)?;
    let is_special =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_special) {
        return Ok(json);
    }
    Ok(json.chars().map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect())
}

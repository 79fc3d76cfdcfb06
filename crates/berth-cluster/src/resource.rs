use std::fmt;
use std::sync::Arc;

use berth_manifest::{GroupKind, ObjectId, kinds};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Makes text safe as one path segment or query value.
pub(crate) fn escape(text: &str) -> PercentEncode<'_> {
    utf8_percent_encode(text, RESERVED)
}

/// A kind at one version, and where the server keeps it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Resource {
    pub group: Arc<str>,
    pub version: Arc<str>,
    pub kind: Arc<str>,
    pub plural: Arc<str>,
    pub is_namespaced: bool,
    pub has_status: bool,
}

impl Resource {
    /// One of the built-in kinds that Berth itself reads or writes, all of which are at `v1` in every cluster.
    pub fn built_in(group_kind: GroupKind<'_>) -> Self {
        let (group, kind) = group_kind;

        Self {
            group: group.into(),
            version: "v1".into(),
            kind: kind.into(),
            plural: kinds::plural(kind).into(),
            is_namespaced: !kinds::is_cluster_scoped(group_kind),
            has_status: false,
        }
    }

    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned()
    }

    /// The URL of all objects in `namespace`, or with `""` in the cluster.
    pub fn url(&self, namespace: &str) -> String {
        let (root, plural) = (version_url(&self.group, &self.version), escape(&self.plural));
        match namespace {
            "" => format!("{root}/{plural}"),
            _ => format!("{root}/namespaces/{}/{plural}", escape(namespace)),
        }
    }

    pub fn at<'a>(&'a self, namespace: &'a str, name: &'a str) -> Address<'a> {
        Address { resource: self, namespace, name }
    }

    pub fn of<'a>(&'a self, id: &'a ObjectId) -> Address<'a> {
        self.at(if self.is_namespaced { &id.namespace } else { "" }, &id.name)
    }
}

pub(crate) fn version_url(group: &str, version: &str) -> String {
    match group {
        "" => format!("/api/{}", escape(version)),
        _ => format!("/apis/{}/{}", escape(group), escape(version)),
    }
}

/// Where one object is.
#[derive(Debug, Clone, Copy)]
pub struct Address<'a> {
    pub resource: &'a Resource,
    pub namespace: &'a str,
    pub name: &'a str,
}

impl Address<'_> {
    pub fn id(self) -> ObjectId {
        ObjectId::new((&self.resource.group, &self.resource.kind), self.namespace, self.name)
    }

    pub(crate) fn url(self) -> String {
        format!("{}/{}", self.resource.url(self.namespace), escape(self.name))
    }
}

impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.id().fmt(f)
    }
}

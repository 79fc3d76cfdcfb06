//! Reads the releases of Helm 3 and 4, in order to take them over.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::{Cluster, Metadata, OptionalExt, Partial, Resource, Selector};
use berth_manifest::{Diagnostic, Object, ObjectId, Source, ValueExt, kinds, read_objects};
use serde_json::Value;

use crate::Error;
use crate::annotations::{HELM_NAMESPACE, HELM_RELEASE};

/// What Helm has recorded of one release.
pub(crate) struct Release {
    /// One for each revision.
    pub(crate) secrets: Vec<Metadata>,
    pub(crate) objects: Vec<Object>,
    pub(crate) hooks: Vec<Object>,
}

/// The release that an object's annotations name, spelt like a chart of a project.
pub(crate) fn owning(live: &Metadata) -> Option<ObjectId> {
    Some(ObjectId::new(kinds::CHART, live.annotation(HELM_NAMESPACE)?, live.annotation(HELM_RELEASE)?))
}

/// The name comes from an annotation, so it is compared here and not put into a selector.
fn is_revision_of(id: &ObjectId, secret: &Metadata) -> bool {
    secret.label("name") == Some(&id.name)
}

async fn revisions(cluster: &Cluster, id: &ObjectId) -> Result<Vec<Metadata>, Error> {
    let (secrets, selector) = (Resource::built_in(kinds::SECRET), Selector::labels("owner=helm"));
    let all = cluster.list::<Partial>(&secrets, &id.namespace, &selector).await.if_allowed()?.unwrap_or_default();
    let mut own: Vec<_> =
        all.into_iter().map(|secret| secret.metadata).filter(|secret| is_revision_of(id, secret)).collect();
    own.sort_by_key(|secret| secret.label("version").and_then(|version| version.parse::<u64>().ok()));
    Ok(own)
}

pub(crate) async fn has_release(cluster: &Cluster, id: &ObjectId) -> Result<bool, Error> {
    Ok(revisions(cluster, id).await?.last().is_some_and(|newest| newest.label("status") != Some("uninstalled")))
}

pub(crate) async fn read(cluster: &Cluster, id: &ObjectId) -> Result<Option<Release>, Error> {
    let refuse = |fault: String| {
        Error::Refused(Diagnostic::new(format!("the Helm release {}/{} {fault}", id.namespace, id.name)).into())
    };
    let secrets = revisions(cluster, id).await?;
    let Some(newest) = secrets.last() else { return Ok(None) };
    if let Some(status) =
        newest.label("status").filter(|status| status.starts_with("pending") || *status == "uninstalling")
    {
        return Err(refuse(format!("is {status}; let Helm finish, or run `helm rollback`")));
    }
    let current = secrets.iter().rfind(|secret| secret.label("status") == Some("deployed")).unwrap_or(newest);
    let secret = cluster
        .get::<Value>(Resource::built_in(kinds::SECRET).at(&id.namespace, &current.name))
        .await?
        .unwrap_or_default();
    let record = decode(secret["data"]["release"].text())
        .ok_or_else(|| refuse(format!("cannot be read from Secret {}", current.name)))?;
    // What cannot be parsed is not taken over, and so is left alone.
    let parse =
        |manifest: &Value| read_objects(&Source::new(&current.name, manifest.text()).by_helms_rules(), &mut Vec::new());
    let hooks = record["hooks"].items().iter().flat_map(|hook| parse(&hook["manifest"])).collect();
    Ok(Some(Release { objects: parse(&record["manifest"]), hooks, secrets }))
}

/// Helm encodes the record itself, and the API encodes that again.
fn decode(data: &str) -> Option<Value> {
    let bytes = BASE64_STANDARD.decode(BASE64_STANDARD.decode(data).ok()?).ok()?;
    let json = Source::read("release", flate2::read::GzDecoder::new(bytes.as_slice())).ok()?;
    serde_json::from_str(json.text()).ok()
}

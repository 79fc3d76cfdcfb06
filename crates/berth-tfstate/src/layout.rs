//! One gzip stream, cut into a base Secret and its numbered parts.
//!
//! Parts can only be overwritten in place. So a write that involves any first puts the stream on a shelf and names it in
//! the base, by one compare-and-swap. Until the base is rewritten without that journal, readers follow it.

use std::collections::BTreeMap;
use std::io::{Read, Write as _};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_cluster::{Cluster, Partial, Resource, Selector, Write};
use berth_manifest::{Digest, MAX_SOURCE_BYTES, ValueExt, kinds};
use berth_state::{Lock, Shelf};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::try_join_all;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::workspace::{SUFFIX_LABEL, WORKSPACE_LABEL};
use crate::{Error, Workspace};

const DATA_KEY: &str = "tfstate";
const PART_BYTES: usize = 1 << 20;
const JOURNAL_ANNOTATION: &str = "berth.dev/journal";

#[derive(Serialize, Deserialize)]
struct Journal {
    /// Of the base's data. A native client leaves the annotation in place, and so voids it by writing.
    replaces: Digest,
    /// None if the state is being deleted.
    chunks: Vec<Digest>,
}

/// A workspace's Secrets at one moment.
pub(crate) struct Found {
    base: Option<Value>,
    parts: BTreeMap<usize, Value>,
}

impl Found {
    pub(crate) fn version(&self) -> Option<String> {
        self.base.as_ref().map(|base| base["metadata"]["resourceVersion"].text().to_owned())
    }

    fn base_digest(&self) -> Digest {
        Digest::of(self.base.as_ref().map_or("", |base| base["data"][DATA_KEY].text()))
    }

    fn journal(&self) -> Option<Journal> {
        let text = self.base.as_ref()?["metadata"]["annotations"][JOURNAL_ANNOTATION].as_str()?;
        serde_json::from_str(text).ok().filter(|journal: &Journal| journal.replaces == self.base_digest())
    }
}

fn data(secret: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(secret["data"][DATA_KEY].text()).unwrap_or_default()
}

impl Workspace {
    fn part_name(&self, number: usize) -> String {
        format!("{}-part-{number}", self.secret_name())
    }

    fn shelf(&self, cluster: &Cluster) -> Shelf {
        let owner = Digest::of(self.secret_name()).to_string();
        Shelf::new(
            cluster.clone(),
            self.namespace().to_owned(),
            format!("berth-tfstate.{owner}"),
            owner,
            BTreeMap::new(),
        )
    }

    pub(crate) async fn find(&self) -> Result<Found, Error> {
        let (secrets, name) = (Resource::built_in(kinds::SECRET), self.secret_name());
        let selector = Selector::matching(self.own_labels());
        let mut found = Found { base: None, parts: BTreeMap::new() };
        for secret in self.cluster().list::<Value>(&secrets, self.namespace(), &selector).await? {
            let rest = secret["metadata"]["name"].text().strip_prefix(&name);
            match rest.map(|rest| (rest.is_empty(), rest.strip_prefix("-part-").and_then(|number| number.parse().ok())))
            {
                Some((true, _)) => found.base = Some(secret),
                Some((_, Some(number))) => drop(found.parts.insert(number, secret)),
                _ => {}
            }
        }
        // Workspace `a-b` with suffix `c` has the name of workspace `a` with suffix `b-c`.
        if found.base.is_none()
            && let Some(other) = self.cluster().metadata(secrets.at(self.namespace(), &name)).await?
            && let [workspace, suffix] = [WORKSPACE_LABEL, SUFFIX_LABEL].map(|key| other.label(key).unwrap_or_default())
            && self.own_labels().iter().any(|(key, value)| other.label(key) != Some(value))
        {
            return Err(Error::Input(format!(
                "the Secret {name} is not labelled as {self}: it has the workspace `{workspace}` and the suffix `{suffix}`"
            )));
        }
        Ok(found)
    }

    /// The state as JSON, if there is one.
    pub(crate) async fn decode(&self, found: &Found) -> Result<Option<Vec<u8>>, Error> {
        let shelf = self.shelf(self.cluster());
        let whole = (1..).map_while(|number| found.parts.get(&number));
        let stream = match (found.journal(), &found.base) {
            (Some(journal), _) => shelf.read(&journal.chunks).await?,
            (None, Some(base)) => [base].into_iter().chain(whole.clone()).map(data).concat(),
            (None, None) if found.parts.is_empty() => Vec::new(),
            (None, None) => return Err(shelf.damaged(&self.secret_name(), "is missing".into()).into()),
        };
        if stream.is_empty() {
            return Ok(None);
        }
        // What follows the stream's end is ignored: OpenTofu leaves the parts of a larger state behind.
        let mut state = Vec::new();
        let (name, problem) = match GzDecoder::new(&*stream).take(MAX_SOURCE_BYTES + 1).read_to_end(&mut state) {
            Ok(length) if length as u64 <= MAX_SOURCE_BYTES => return Ok(Some(state)),
            Ok(_) => (self.secret_name(), format!("expands past the limit of {} MiB", MAX_SOURCE_BYTES >> 20)),
            Err(_) if stream.len() % PART_BYTES == 0 => (self.part_name(whole.count() + 1), "is missing".to_owned()),
            Err(error) => (self.secret_name(), format!("and its parts are not one gzip stream: {error}")),
        };
        Err(shelf.damaged(&name, problem).into())
    }

    /// Replaces the state that was found, or with `None` deletes it.
    pub(crate) async fn store(
        &self,
        lock: &Lock,
        mut found: Found,
        state: Option<&[u8]>,
    ) -> Result<Option<String>, Error> {
        let mut stream = Vec::new();
        if let Some(state) = state {
            let mut encoder = GzEncoder::new(&mut stream, Compression::new(3));
            encoder.write_all(state).and_then(|()| encoder.finish()).map_err(berth_state::Error::from)?;
        }
        if stream.len() > PART_BYTES || !found.parts.is_empty() {
            let chunks = self.shelf(lock.cluster()).write(&stream).await?;
            let journal = json!(Journal { replaces: found.base_digest(), chunks }).to_string();
            let mut base = self.secret(&self.secret_name(), &found, found.base.as_ref());
            base.set_at(&["metadata", "annotations", JOURNAL_ANNOTATION], journal);
            base["metadata"]["resourceVersion"] = self.put(lock, &base).await?.into();
            found.base = Some(base);
        }
        self.lay_out(lock, &found, &stream).await
    }

    /// Finishes the write of a client that has died, so that native clients can read the state again.
    pub(crate) async fn recover(&self, lock: &Lock) -> Result<(), Error> {
        let (shelf, name) = (self.shelf(lock.cluster()), self.secret_name());
        let base = self.cluster().metadata(shelf.at(&name)).await?;
        if base.is_some_and(|base| base.annotation(JOURNAL_ANNOTATION).is_some()) {
            let found = self.find().await?;
            if let Some(journal) = found.journal() {
                self.lay_out(lock, &found, &shelf.read(&journal.chunks).await?).await?;
            }
        }
        Ok(shelf.collect(shelf.names().await?, []).await?)
    }

    /// Gives the base's new version.
    async fn lay_out(&self, lock: &Lock, found: &Found, stream: &[u8]) -> Result<Option<String>, Error> {
        let (cluster, shelf, pieces) =
            (lock.cluster(), self.shelf(lock.cluster()), stream.chunks(PART_BYTES).collect_vec());
        let fill = async |name: String, old: Option<&Value>, piece: &[u8]| {
            let mut secret = self.secret(&name, found, old);
            secret.remove_at("/metadata/annotations", JOURNAL_ANNOTATION);
            secret.set_at(&["data", DATA_KEY], BASE64_STANDARD.encode(piece));
            self.put(lock, &secret).await
        };
        let parts = pieces.iter().enumerate().skip(1);
        try_join_all(parts.map(|(number, piece)| fill(self.part_name(number), found.parts.get(&number), piece)))
            .await?;
        let surplus = found.parts.range(pieces.len()..).map(|(number, _)| self.part_name(*number)).collect_vec();
        try_join_all(surplus.iter().map(|name| cluster.delete(shelf.at(name), json!({})))).await?;
        let version = match pieces.first() {
            Some(piece) => Some(fill(self.secret_name(), found.base.as_ref(), piece).await?),
            None => cluster.delete(shelf.at(&self.secret_name()), json!({})).await.map(|_| None)?,
        };
        if found.journal().is_some() {
            shelf.collect(shelf.names().await?, []).await?;
        }
        Ok(version)
    }

    /// Every part gets the base's labels and loses none, since Terraform finds them by all that it is configured with.
    fn secret(&self, name: &str, found: &Found, old: Option<&Value>) -> Value {
        let mut secret = old
            .cloned()
            .unwrap_or_else(|| json!({"apiVersion": "v1", "kind": "Secret", "metadata": self.metadata(name)}));
        let of_base = found.base.iter().flat_map(|base| base["metadata"]["labels"].entries());
        let given = self.suffix().labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in of_base.map(|(key, value)| (key.as_str(), value.text())).chain(given) {
            secret.set_at(&["metadata", "labels", key], value);
        }
        secret.set_at(&["metadata", "annotations", "encoding"], "gzip");
        secret
    }

    /// Creates the Secret, or replaces the version that it names. Gives the new version.
    async fn put(&self, lock: &Lock, secret: &Value) -> Result<String, Error> {
        let (cluster, secrets) = (lock.cluster(), Resource::built_in(kinds::SECRET));
        let address = secrets.at(self.namespace(), secret["metadata"]["name"].text());
        let reply = match secret["metadata"]["resourceVersion"].is_null() {
            true => cluster.create::<Partial>(address, secret, Write::Real).await,
            false => cluster.replace::<Partial>(address, secret).await,
        };
        match reply {
            Ok(reply) => Ok(reply.metadata.resource_version),
            // The conflict may be with this very write, if its reply was lost and it was sent again.
            Err(error) if error.is_conflict() => {
                let content = |secret: &Value| {
                    json!([secret["data"], secret["metadata"]["annotations"], secret["metadata"]["labels"]])
                };
                let own = cluster.get::<Value>(address).await?.filter(|live| content(live) == content(secret));
                let own = own.ok_or_else(|| Error::Changed(format!("the Secret {}", address.name)))?;
                Ok(own["metadata"]["resourceVersion"].text().to_owned())
            }
            Err(error) => Err(error.into()),
        }
    }
}

use std::convert::Infallible;

use berth_manifest::{Object, ObjectId, kinds};
use serde_json::{Value, json};

use crate::{Answer, Lookup, Query};

/// A cluster of which only some objects are known, from files.
///
/// An object is taken to be absent only if the files have others of its kind.
#[derive(Default)]
pub struct Snapshot(Vec<Object>);

impl Snapshot {
    pub fn new(objects: Vec<Object>) -> Self {
        Self(objects)
    }

    pub fn get(&self, id: &ObjectId) -> Option<&Value> {
        self.0.iter().find(|object| object.id() == id).map(Object::body)
    }

    fn matching(&self, fits: impl Fn(&ObjectId) -> bool) -> Answer {
        Answer::Found(self.0.iter().filter(|object| fits(object.id())).map(|object| object.body().clone()).collect())
    }

    fn lacks(&self, id: &ObjectId) -> Option<Answer> {
        let has_kind = self.0.iter().any(|object| object.id().is(id.group_kind()));
        (!has_kind)
            .then(|| Answer::Unknown(format!("no --cluster-state lists the cluster's {}", kinds::plural(&id.kind))))
    }
}

impl Lookup for Snapshot {
    type Error = Infallible;

    async fn answer(&self, query: &Query) -> Result<Answer, Infallible> {
        Ok(match query {
            Query::Get(id) => match (self.get(id), self.lacks(id)) {
                (Some(found), _) => Answer::Found(vec![found.clone()]),
                (None, Some(unknown)) => unknown,
                (None, None) if id.is(kinds::NAMESPACE) && id.name == "default" => {
                    Answer::Found(vec![json!({"metadata": {"name": "default"}})])
                }
                (None, None) => Answer::Found(Vec::new()),
            },
            Query::List(of) => {
                let unknown = self.lacks(of).filter(|_| matches!(of.group_kind(), kinds::NODE | kinds::STORAGE_CLASS));
                unknown.unwrap_or_else(|| self.matching(|id| id.is(of.group_kind()) && id.namespace == of.namespace))
            }
            Query::Count { resource, namespace } => self.matching(|id| {
                id.namespace == *namespace && crate::quota::qualified(&kinds::plural(&id.kind), &id.group) == *resource
            }),
            Query::Version => Answer::Found(Vec::new()),
            Query::Caller | Query::Trial(_) => Answer::Unknown("there is no server to ask".into()),
        })
    }
}

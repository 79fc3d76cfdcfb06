//! The cluster as it will be after a deploy.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use berth_manifest::{GroupKind, ObjectId, ValueExt, kinds};
use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{Change, Deploy, Subject};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Query {
    Get(ObjectId),
    /// All of a kind in a namespace. The name is empty.
    List(ObjectId),
    /// One value for each object of a resource such as `deployments.apps`.
    Count {
        resource: String,
        namespace: String,
    },
    /// What `/version` says.
    Version,
    /// The caller's `userInfo`.
    Caller,
    /// A dry run of creating this pod or claim.
    Trial(Value),
}

impl Query {
    pub(crate) fn list(group_kind: GroupKind<'_>, namespace: &str) -> Self {
        Self::List(ObjectId::new(group_kind, namespace, ""))
    }
}

#[derive(Debug, Clone)]
pub enum Answer {
    Found(Vec<Value>),
    /// Why there is no telling, such as a missing permission.
    Unknown(String),
    /// Of a trial. `field` is the first that the server names.
    Refused {
        message: String,
        field: String,
    },
}

pub trait Lookup: Sync {
    type Error: Send;

    fn answer(&self, query: &Query) -> impl Future<Output = Result<Answer, Self::Error>> + Send;
}

/// What has been looked up so far.
#[derive(Default)]
pub struct Answers(HashMap<Query, Answer>);

impl Answers {
    pub async fn fetch<L: Lookup>(&mut self, lookup: &L, queries: Vec<Query>) -> Result<(), L::Error> {
        let answers = try_join_all(queries.iter().map(|query| lookup.answer(query))).await?;
        self.0.extend(queries.into_iter().zip(answers));
        Ok(())
    }

    /// Runs `rules` until they ask nothing new.
    pub(crate) async fn settle<L: Lookup, T>(
        mut self,
        lookup: &L,
        plan: &Overlay<'_>,
        rules: impl Fn(&World<'_>) -> T,
    ) -> Result<T, L::Error> {
        loop {
            let open = {
                let world = World { plan, answers: &self, open: RefCell::default() };
                let result = rules(&world);
                let open = world.open.into_inner();
                if open.is_empty() {
                    return Ok(result);
                }
                open
            };
            self.fetch(lookup, open.into_iter().collect()).await?;
        }
    }
}

/// What a deploy changes.
#[derive(Default)]
pub(crate) struct Overlay<'a> {
    subjects: HashMap<&'a ObjectId, &'a Subject<'a>>,
    pruned: HashSet<&'a ObjectId>,
    /// By kind and namespace.
    changed: HashMap<(GroupKind<'a>, &'a str), Vec<&'a ObjectId>>,
    /// Each as it is when nothing more is said of it.
    new_namespaces: HashMap<&'a str, Value>,
}

impl<'a> Overlay<'a> {
    pub(crate) fn of(deploy: &'a Deploy<'a>) -> Self {
        // What confines pods is still there while they are waited for, and what they need has to outlast the deploy.
        let confines = |id: &ObjectId| {
            matches!(
                id.group_kind(),
                kinds::QUOTA | kinds::LIMIT_RANGE | kinds::ADMISSION_POLICY | kinds::ADMISSION_BINDING
            )
        };
        let pruned: HashSet<_> = deploy.pruned.iter().copied().filter(|id| !(deploy.waits && confines(id))).collect();
        let written = deploy.subjects.iter().filter(|subject| subject.is_written()).map(Subject::id);
        let changed = written.chain(pruned.iter().copied());
        let blank = |name: &'a String| (name.as_str(), json!({"metadata": {"name": name}}));
        Self {
            subjects: deploy.subjects.iter().map(|subject| (subject.id(), subject)).collect(),
            changed: changed.into_group_map_by(|id| (id.group_kind(), id.namespace.as_str())),
            new_namespaces: deploy.new_namespaces.iter().map(blank).collect(),
            pruned,
        }
    }
}

/// Why a rule cannot be applied.
#[derive(Debug, Clone)]
pub(crate) struct Unknown(pub(crate) String);

pub(crate) type Known<T> = Result<T, Unknown>;

pub(crate) struct World<'a> {
    plan: &'a Overlay<'a>,
    answers: &'a Answers,
    open: RefCell<HashSet<Query>>,
}

impl<'a> World<'a> {
    /// `None` until it has been looked up. Whatever a rule concludes meanwhile is thrown away.
    pub(crate) fn answer(&self, query: Query) -> Option<&'a Answer> {
        let answer = self.answers.0.get(&query);
        if answer.is_none() {
            self.open.borrow_mut().insert(query);
        }
        answer
    }

    pub(crate) fn ask(&self, query: Query) -> Known<&'a [Value]> {
        match self.answer(query) {
            Some(Answer::Found(objects)) => Ok(objects),
            Some(Answer::Unknown(reason) | Answer::Refused { message: reason, .. }) => Err(Unknown(reason.clone())),
            None => Err(Unknown(String::new())),
        }
    }

    pub(crate) fn subject(&self, id: &ObjectId) -> Option<&'a Subject<'a>> {
        self.plan.subjects.get(id).copied()
    }

    pub(crate) fn is_new_namespace(&self, name: &str) -> bool {
        self.plan.new_namespaces.contains_key(name)
    }

    pub(crate) fn is_pruned(&self, id: &ObjectId) -> bool {
        self.plan.pruned.contains(id)
    }

    pub(crate) fn changes(&self, id: &ObjectId) -> bool {
        self.is_pruned(id) || self.subject(id).is_some_and(Subject::is_written)
    }

    /// Whether the deploy creates or deletes the object.
    pub(crate) fn comes_or_goes(&self, id: &ObjectId) -> bool {
        self.changes(id) && self.subject(id).is_none_or(|subject| subject.change != Change::Update)
    }

    pub(crate) fn changed(&self, group_kind: GroupKind<'_>, namespace: &str) -> Vec<&'a ObjectId> {
        let changed: &HashMap<_, Vec<&'a ObjectId>> = &self.plan.changed;
        changed.get(&(group_kind, namespace)).cloned().unwrap_or_default()
    }

    /// The object as it is now.
    pub(crate) fn live(&self, id: &ObjectId) -> Known<Option<&'a Value>> {
        if self.is_new_namespace(&id.namespace) {
            return Ok(None);
        }
        Ok(self.ask(Query::Get(id.clone()))?.first())
    }

    pub(crate) fn list_live(&self, group_kind: GroupKind<'_>, namespace: &str) -> Known<&'a [Value]> {
        if self.is_new_namespace(namespace) { Ok(&[]) } else { self.ask(Query::list(group_kind, namespace)) }
    }

    /// The object as it will be. Of one that the app has and leaves unchanged, this lacks what others have added.
    pub(crate) fn get(&self, id: &ObjectId) -> Known<Option<&'a Value>> {
        match self.subject(id) {
            Some(subject) => Ok(Some(subject.body())),
            None if self.is_pruned(id) => Ok(None),
            None => self.live(id),
        }
    }

    /// The objects as they will be, by name.
    pub(crate) fn list(&self, group_kind: GroupKind<'_>, namespace: &str) -> Known<Vec<&'a Value>> {
        let live = self.list_live(group_kind, namespace)?;
        let mut by_name: BTreeMap<_, _> = live.iter().map(|object| (name_of(object), object)).collect();
        for id in self.changed(group_kind, namespace) {
            match self.subject(id) {
                Some(subject) => by_name.insert(&id.name, subject.body()),
                None => by_name.remove(id.name.as_str()),
            };
        }
        Ok(by_name.into_values().collect())
    }

    /// With the labels and annotations that others have put on it.
    pub(crate) fn namespace(&self, name: &str) -> Known<Option<Value>> {
        let id = ObjectId::new(kinds::NAMESPACE, "", name);
        let found = match (self.subject(&id).filter(|subject| subject.is_written()), self.plan.new_namespaces.get(name))
        {
            (Some(subject), _) => Some(subject.body()),
            (None, Some(blank)) => Some(blank),
            (None, None) => self.live(&id)?,
        };
        Ok(found.cloned().map(|mut namespace| {
            namespace.set_at(&["metadata", "labels", "kubernetes.io/metadata.name"], name);
            namespace.fill_at(&["status", "phase"], "Active");
            namespace
        }))
    }

    /// The 34 of Kubernetes 1.34.
    pub(crate) fn minor_version(&self) -> Known<Option<u32>> {
        let version = self.ask(Query::Version)?.first();
        Ok(version.and_then(|version| version["minor"].text().trim_end_matches('+').parse().ok()))
    }
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].text()
}

//! What a reference can point at, and how that is looked up.

use std::fmt;
use std::sync::Arc;

use berth_manifest::{Diagnostic, FieldPath, GroupKind, ObjectId, is_path_segment, kinds};
use itertools::Itertools;
use serde_json::Value;

use crate::cloud;

/// An object as a reference names it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Name {
    /// Ignored for a cluster-scoped kind.
    pub namespace: String,
    pub kind: String,
    pub group: Option<String>,
    pub name: String,
}

impl Name {
    pub const FORM: &str = "write KIND/NAME, or NAMESPACE/KIND.GROUP/NAME";

    pub fn parse(text: &str, default_namespace: &str) -> Option<Self> {
        let (namespace, kind, name) = match text.split('/').collect_vec()[..] {
            [kind, name] => (default_namespace, kind, name),
            [namespace, kind, name] => (namespace, kind, name),
            _ => return None,
        };
        let (kind, group) = kind.split_once('.').map_or((kind, None), |(kind, group)| (kind, Some(group)));
        Self::new(namespace, kind, group, name)
    }

    pub(crate) fn new(namespace: &str, kind: &str, group: Option<&str>, name: &str) -> Option<Self> {
        [namespace, kind, name].into_iter().all(is_path_segment).then(|| Self {
            namespace: namespace.into(),
            kind: kind.into(),
            group: group.map(Into::into),
            name: name.into(),
        })
    }

    pub fn has_kind(&self, (group, kind): GroupKind<'_>) -> bool {
        let is_group = |own: &String| own == group || own == cloud::GROUP && cloud::is_managed(group);
        self.kind.eq_ignore_ascii_case(kind) && self.group.as_ref().is_none_or(is_group)
    }

    pub fn fits(&self, id: &ObjectId) -> bool {
        self.name == id.name
            && self.has_kind(id.group_kind())
            && (id.namespace.is_empty() || id.namespace == self.namespace)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group_kind = (self.group.as_deref().unwrap_or_default(), self.kind.as_str());
        let namespace = if kinds::is_cluster_scoped(group_kind) { "" } else { &self.namespace };
        ObjectId::new(group_kind, namespace, &self.name).fmt(f)
    }
}

/// Of Terraform or OpenTofu.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct State {
    pub namespace: String,
    pub suffix: String,
    pub workspace: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Target {
    Object(Name),
    State(State),
}

impl Target {
    pub fn name(&self) -> Option<&Name> {
        if let Self::Object(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(name) => name.fmt(f),
            Self::State(State { namespace, suffix, workspace }) => {
                write!(f, "Terraform state {namespace}/{suffix} of workspace {workspace}")
            }
        }
    }
}

pub trait World {
    fn look(&self, target: &Target) -> Sight;
}

/// An object, or a state's outputs.
pub struct Found {
    pub body: Value,
    /// Whether a field that its status lacks will never come.
    pub is_final: bool,
    pub secret_fields: Vec<FieldPath>,
}

#[derive(Clone)]
pub enum Sight {
    Ready(Arc<Found>),
    /// With the reason.
    Unready(Arc<Found>, String),
    /// This deploy is yet to write it, or to wait for it. What is unknown of the manifest is null.
    Coming {
        manifest: Arc<Found>,
        live: Option<Arc<Found>>,
    },
    /// Nobody has asked the cluster yet.
    Unseen,
    Absent,
    /// The user may not read it, for this reason.
    Hidden(String),
    /// With what to say after its name.
    Unusable(String),
}

/// Why a reference has no value now.
#[derive(Debug, Clone)]
pub struct Fault {
    pub problem: Diagnostic,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Cause {
    /// No fault of the user's: the value comes later.
    Coming,
    Unready(Box<Target>),
    Absent(Box<Target>),
    Invalid,
}

impl Cause {
    /// The target that could yet appear, or change, and so end the fault.
    pub fn awaited(&self) -> Option<&Target> {
        match self {
            Self::Unready(target) | Self::Absent(target) => Some(target),
            Self::Coming | Self::Invalid => None,
        }
    }
}

impl From<Diagnostic> for Fault {
    fn from(problem: Diagnostic) -> Self {
        Self { problem, cause: Cause::Invalid }
    }
}

impl From<Fault> for Vec<Fault> {
    fn from(fault: Fault) -> Self {
        vec![fault]
    }
}

impl Fault {
    pub(crate) fn invalid(message: String) -> Self {
        Diagnostic::new(message).into()
    }

    pub(crate) fn coming() -> Self {
        Self { problem: Diagnostic::new("it is known only after the apply"), cause: Cause::Coming }
    }
}

/// A target whose fields can be read.
#[derive(Clone)]
pub(crate) struct Visit {
    pub(crate) target: Target,
    pub(crate) found: Arc<Found>,
    /// Present if `found` is only a manifest, with the live object if there is one.
    pub(crate) coming: Option<Option<Arc<Found>>>,
}

impl Visit {
    /// `role` is what a message calls the target.
    pub(crate) fn of(world: &dyn World, target: &Target, role: &str) -> Result<Self, Fault> {
        let says = |what: &str| Diagnostic::new(format!("{role} {target} {what}"));
        let (found, coming) = match world.look(target) {
            Sight::Ready(found) => (found, None),
            Sight::Coming { manifest, live } => (manifest, Some(live)),
            Sight::Unseen => return Err(Fault::coming()),
            Sight::Unready(_, reason) => {
                return Err(Fault {
                    problem: says("is not ready").note(reason),
                    cause: Cause::Unready(target.clone().into()),
                });
            }
            Sight::Absent => {
                return Err(Fault { problem: says("is not found"), cause: Cause::Absent(target.clone().into()) });
            }
            Sight::Hidden(reason) => return Err(says(&format!("cannot be read: {reason}")).into()),
            Sight::Unusable(reason) => return Err(says(&reason).into()),
        };
        Ok(Self { target: target.clone(), found, coming })
    }

    /// Unless the user says that something will provide it.
    pub(crate) fn lacks_for_good(&self, problem: Diagnostic) -> Fault {
        Fault { problem, cause: Cause::Absent(self.target.clone().into()) }
    }

    /// For a field that the target lacks. `is_reported` says whether it is one that a controller fills in.
    pub(crate) fn lacks(&self, problem: Diagnostic, is_reported: bool) -> Fault {
        match self.coming {
            Some(_) => Fault::coming(),
            None if is_reported && !self.found.is_final => {
                Fault { problem, cause: Cause::Unready(self.target.clone().into()) }
            }
            None => self.lacks_for_good(problem),
        }
    }
}

use berth_manifest::{Diagnostic, FieldPath, Origin, Place, ValueExt};
use berth_schema::Violation;
use serde_json::Value;

use crate::objects::{Role, Storage};

/// One thing that an app needs.
#[derive(Clone)]
pub struct Param {
    pub name: String,
    pub description: String,
    pub is_secret: bool,
    pub(crate) origin: Origin,
    /// Its `type`, `enum`, `pattern` and bounds.
    pub(crate) schema: Value,
    pub(crate) default: Option<Value>,
    pub(crate) is_required: bool,
    pub(crate) supply: Supply,
    /// More values, each with its name.
    pub(crate) derived: Vec<(String, Derivation)>,
}

/// Where the value comes from if the user gives none. Strings in here may hold expressions.
#[derive(Clone)]
pub(crate) enum Supply {
    Default,
    Name,
    Namespace,
    Password {
        length: usize,
        has_symbols: bool,
        is_base64: bool,
    },
    Certificate {
        names: Vec<String>,
        days: i64,
        is_marketplaces: bool,
    },
    Account {
        roles: Vec<Role>,
        pull_secrets: Vec<String>,
    },
    PullSecret {
        registry: String,
        username: String,
        password: String,
    },
    /// What is set overrides what the cluster suggests.
    StorageClass {
        wanted: Option<Storage>,
        is_ssd: bool,
    },
    /// A Secret's name, or the URL of one to create.
    ReportingSecret,
    Istio,
    Ingress,
    ApplicationUid,
    DeployerImage,
    Image,
}

#[derive(Clone, Copy)]
pub(crate) enum Derivation {
    Base64,
    IsEmpty,
    EncodedKey,
    EncodedCertificate,
    Image(ImagePart),
}

#[derive(Clone, Copy)]
pub(crate) enum ImagePart {
    Whole,
    Name,
    Registry,
    NameWithoutRegistry,
    Tag,
}

impl ImagePart {
    /// The name and the tag are split so that a colon joins them again, also around a digest.
    pub(crate) fn of(self, image: &str) -> Option<&str> {
        let last_segment = image.rfind('/').unwrap_or(0);
        let colon = image[last_segment..].find(':').map(|at| last_segment + at);
        let name = || Some(&image[..colon?]);
        match self {
            Self::Whole => Some(image),
            Self::Name => name(),
            Self::Registry => Some(name()?.split_once('/')?.0),
            Self::NameWithoutRegistry => Some(name()?.split_once('/')?.1),
            Self::Tag => Some(&image[colon? + 1..]),
        }
    }
}

impl Param {
    pub(crate) fn place(&self, key: &str) -> Place {
        self.origin.place(&FieldPath::of(&[key]))
    }

    pub(crate) fn is_generated(&self) -> bool {
        matches!(self.supply, Supply::Password { .. } | Supply::Certificate { .. })
    }

    /// Whether the release has to remember what it got.
    pub(crate) fn is_remembered(&self) -> bool {
        self.is_secret || matches!(self.supply, Supply::StorageClass { .. })
    }

    /// Text from a flag, a file or a terminal, as the parameter's type. What does not fit stays text, to be refused.
    pub(crate) fn read(&self, text: &str) -> Value {
        let typed = match (self.schema["type"].text(), text.trim()) {
            ("string", _) => None,
            ("boolean", "true" | "True" | "yes" | "Yes") => Some(true.into()),
            ("boolean", "false" | "False" | "no" | "No") => Some(false.into()),
            (_, trimmed) => serde_json::from_str(trimmed).ok().filter(|value: &Value| !value.is_null()),
        };
        typed.unwrap_or_else(|| text.into())
    }

    /// What is wrong with a value. None of it quotes the value.
    pub(crate) fn faults(&self, value: &Value) -> Vec<Diagnostic> {
        let describe = |violation| match violation {
            Violation::Fault { path, fault, hint } => {
                let hint =
                    hint.or_else(|| fault.starts_with("must be a string").then(|| "put the value in quotes".into()));
                let field = if path.steps().is_empty() { String::new() } else { format!(" at `{path}`") };
                Some(Diagnostic { hint, ..Diagnostic::new(format!("the parameter `{}`{field} {fault}", self.name)) })
            }
            Violation::Unverified(_) => None,
        };
        berth_schema::check_value(&self.schema, value).into_iter().filter_map(describe).collect()
    }

    /// Why a part of its schema cannot be enforced.
    pub(crate) fn unenforced(&self) -> Option<Diagnostic> {
        let schema = serde_json::json!({"pattern": self.schema["pattern"]});
        berth_schema::check_value(&schema, &"".into()).into_iter().find_map(|violation| match violation {
            Violation::Unverified(reason) => Some(Diagnostic::new(reason).at(self.place("pattern"))),
            Violation::Fault { .. } => None,
        })
    }
}

/// A mapping's entries in the order of the file, each with its origin.
pub(crate) fn in_order<'a>(map: &'a Value, origin: &Origin) -> Vec<(&'a String, &'a Value, Origin)> {
    let mut entries: Vec<_> =
        map.entries().map(|(key, value)| (key, value, origin.descend(&FieldPath::of(&[key])))).collect();
    entries.sort_by_cached_key(|(.., origin)| {
        let place = origin.place(&FieldPath::root());
        (place.line, place.column)
    });
    entries
}

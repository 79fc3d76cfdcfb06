use std::fmt;

use berth_cluster::{Metadata, Selector};
use serde::{Deserialize, Serialize};

use crate::Error;

/// These two labels mark an object as a release's own.
pub const NAME_LABEL: &str = "berth.dev/release";
pub const NAMESPACE_LABEL: &str = "berth.dev/release-namespace";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReleaseId {
    namespace: String,
    name: String,
}

impl ReleaseId {
    pub fn new(namespace: &str, name: &str) -> Result<Self, Error> {
        for (what, given) in [("release name", name), ("namespace", namespace)] {
            if !is_dns_label(given) {
                return Err(Error::BadName { what, given: given.to_owned() });
            }
        }
        Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
    }

    /// The release that an object's labels name.
    pub fn owning(object: &Metadata) -> Option<Self> {
        Self::new(object.label(NAMESPACE_LABEL)?, object.label(NAME_LABEL)?).ok()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn labels(&self) -> [(&'static str, &str); 2] {
        [(NAME_LABEL, &self.name), (NAMESPACE_LABEL, &self.namespace)]
    }

    /// Selects the objects that carry [`Self::labels`].
    pub fn selector(&self) -> Selector {
        Selector::matching(self.labels())
    }
}

impl fmt::Display for ReleaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub fn is_dns_label(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name
}

//! Globs of paths within a folder, compiled once for the many files that they are held against.

use std::fmt;

use glob::{MatchOptions, Pattern};
use schemars::JsonSchema;
use serde::Deserialize;

const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: false };

#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[schemars(inline, with = "String")]
#[serde(from = "String")]
pub struct Glob {
    written: String,
    /// One that is not valid matches nothing.
    pattern: Result<Pattern, &'static str>,
}

impl Glob {
    /// Within a name, `**` is the same as `*`.
    pub fn new(written: &str) -> Self {
        let part = |part: &str| if part == "**" { part.to_owned() } else { part.replace("**", "*") };
        let parts: Vec<_> = plain(written).trim_end_matches('/').split('/').map(part).collect();
        Self { written: written.to_owned(), pattern: Pattern::new(&parts.join("/")).map_err(|error| error.msg) }
    }

    pub fn text(&self) -> &str {
        plain(&self.written)
    }

    pub(crate) fn fault(&self) -> Option<String> {
        self.pattern.as_ref().err().map(|cause| format!("`{self}` is not a valid glob: {cause}"))
    }

    /// What comes before its first wildcard.
    pub fn fixed_start(&self) -> &str {
        self.text().split(crate::sources::GLOB_CHARACTERS).next().unwrap_or_default()
    }

    /// Whether it matches a whole relative path.
    pub fn matches(&self, path: &str) -> bool {
        self.pattern.as_ref().is_ok_and(|pattern| pattern.matches_with(path, OPTIONS))
    }
}

impl From<String> for Glob {
    fn from(written: String) -> Self {
        Self::new(&written)
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

pub(crate) fn plain(path: &str) -> &str {
    path.trim_start_matches("./")
}

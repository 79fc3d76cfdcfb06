use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::yaml::Positions;
use crate::{Diagnostic, FieldPath};

/// The most that one file, download or program may supply.
pub const MAX_SOURCE_BYTES: u64 = 256 << 20;

/// Longer lines, as in minified JSON, are not quoted in messages.
const MAX_EXCERPT_BYTES: usize = 400;

/// Text with the name by which the user knows it.
pub struct Source {
    name: String,
    text: String,
    has_helms_rules: bool,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { name: name.into(), text: text.into(), has_helms_rules: false })
    }

    pub fn open(path: &Path) -> Result<Arc<Self>, Diagnostic> {
        let name = path.display().to_string();
        let file = std::fs::File::open(path).map_err(|error| unreadable(&name, &error))?;
        Self::read(name, file)
    }

    /// Reads UTF-8, or the encoding that a byte order mark names.
    pub fn read(name: impl Into<String>, reader: impl Read) -> Result<Arc<Self>, Diagnostic> {
        let name = name.into();
        let mut bytes = Vec::new();
        reader.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&name, &error))?;
        if bytes.len() as u64 > MAX_SOURCE_BYTES {
            return Err(Diagnostic::new(format!("{name} is larger than the limit of {} MiB", MAX_SOURCE_BYTES >> 20)));
        }
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if malformed {
            let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
            return Err(Diagnostic::new(format!("{name} is not valid {} at line {line}", encoding.name()))
                .hint("save the file as UTF-8"));
        }
        Ok(Self::new(name, text))
    }

    /// For text that Helm reads or writes, and that its user may have no way to fix.
    ///
    /// The last of two equal keys wins, and a hook may leave its name to be generated.
    pub fn by_helms_rules(&self) -> Arc<Self> {
        Arc::new(Self { name: self.name.clone(), text: self.text.clone(), has_helms_rules: true })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

fn unreadable(name: &str, error: &std::io::Error) -> Diagnostic {
    Diagnostic::new(format!("cannot read {name}: {error}"))
}

/// One YAML document or top-level JSON value of a [`Source`].
pub(crate) struct Document {
    source: Arc<Source>,
    range: Range<usize>,
    first_line: usize,
    /// Parsed again on demand, so that a run without problems pays nothing for positions.
    positions: OnceLock<Positions>,
    may_hold_secrets: OnceLock<bool>,
}

impl Document {
    pub(crate) fn new(source: Arc<Source>, range: Range<usize>, first_line: usize) -> Self {
        Self { source, range, first_line, positions: OnceLock::new(), may_hold_secrets: OnceLock::new() }
    }

    pub(crate) fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    pub(crate) fn has_helms_rules(&self) -> bool {
        self.source.has_helms_rules
    }

    pub(crate) fn place(&self, span: &granit_parser::Span) -> Place {
        Place {
            file: self.source.name.clone(),
            line: self.first_line + span.start.line().saturating_sub(1),
            column: span.start.col() + 1,
            excerpt: span.byte_range().filter(|_| !self.may_hold_secrets()).and_then(|bytes| self.excerpt(bytes)),
        }
    }

    fn excerpt(&self, bytes: Range<usize>) -> Option<Excerpt> {
        let (before, after) = self.text().split_at_checked(bytes.start)?;
        let (before, after) = (before.rsplit('\n').next()?, after.lines().next().unwrap_or_default());
        (before.len() + after.len() <= MAX_EXCERPT_BYTES).then(|| Excerpt {
            line: [before, after].concat(),
            highlight: before.len()..before.len() + bytes.len().min(after.len()),
        })
    }

    /// Judged on the text, since a broken document has no kind. Only a document that names another kind is quoted.
    fn may_hold_secrets(&self) -> bool {
        *self.may_hold_secrets.get_or_init(|| {
            let mut words = self.text().split(|c: char| !c.is_ascii_alphanumeric());
            !self.text().contains("kind")
                || words.any(|word| matches!(word, "Secret" | "SecretList" | "stringData"))
                || self.text().contains("kind: secret")
        })
    }
}

/// Where a value was read from.
#[derive(Clone)]
pub struct Origin {
    pub(crate) document: Arc<Document>,
    pub(crate) path: FieldPath,
}

impl Origin {
    /// The place of the value at `path` below this one, or of its nearest ancestor that the document spells out.
    pub fn place(&self, path: &FieldPath) -> Place {
        let positions = self.document.positions.get_or_init(|| Positions::parse(self.document.text()));
        self.document.place(positions.find(&self.path.join(path)))
    }

    #[must_use]
    pub fn descend(&self, path: &FieldPath) -> Self {
        Self { document: self.document.clone(), path: self.path.join(path) }
    }
}

/// A position in a file, counted from 1.
#[derive(Debug, Clone, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
    /// Absent where the line could show a secret.
    #[serde(skip)]
    pub excerpt: Option<Excerpt>,
}

#[derive(Debug, Clone)]
pub struct Excerpt {
    pub line: String,
    /// Bytes of `line`.
    pub highlight: Range<usize>,
}

impl Place {
    /// For a file that may hold secrets, whatever it looks like.
    #[must_use]
    pub fn unquoted(self) -> Self {
        Self { excerpt: None, ..self }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

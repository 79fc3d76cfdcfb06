use std::sync::Arc;

use serde::de::IgnoredAny;

use crate::Source;
use crate::source::Document;

/// Cuts a source into documents without parsing them, so that each is read, and fails, on its own.
pub(super) fn documents(source: &Arc<Source>) -> Vec<Document> {
    let text = source.text();
    let mut ends = json_ends(text).unwrap_or_else(|| yaml_ends(text));
    ends.push(text.len());
    let (mut start, mut line) = (0, 1);
    let document = |end| {
        let document = Document::new(source.clone(), start..end, line);
        line += text[start..end].matches('\n').count();
        start = end;
        document
    };
    ends.into_iter().map(document).collect()
}

/// JSON values may follow each other with no separator, which YAML does not allow.
fn json_ends(text: &str) -> Option<Vec<usize>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut ends = Vec::new();
    while let Some(value) = values.next() {
        value.ok()?;
        ends.push(values.byte_offset());
    }
    Some(ends)
}

/// A line that starts with `---` and a blank starts a document wherever it stands, unless a directive already has.
fn yaml_ends(text: &str) -> Vec<usize> {
    let mut ends = Vec::new();
    let (mut offset, mut after_directive) = (0, false);
    for line in text.split_inclusive(['\n', '\r']) {
        // Joining files with `cat` leaves their byte order marks in the middle.
        let content = line.trim_start_matches('\u{feff}');
        let is_marker = content
            .strip_prefix("---")
            .is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '\r', '\n']));
        let is_directive = content.starts_with("%YAML ") || content.starts_with("%TAG ");
        if is_marker || is_directive {
            if !after_directive {
                ends.push(offset);
            }
            after_directive = is_directive;
        }
        offset += line.len();
    }
    ends
}

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};

use granit_parser::{Event, Parser, ScalarStyle, Span, StrInput};
use serde_json::{Map, Value};

use super::scalar;
use crate::Diagnostic;
use crate::source::Document;

/// Keeps an object, inside the server's reply, within the 128 levels that the JSON parser takes.
pub(super) const MAX_DEPTH: usize = 100;

/// How much memory the anchors and aliases of one source may take.
const MAX_ALIAS_BYTES: usize = 128 << 20;

/// Bytes spent so far on copies for anchors and aliases.
#[derive(Default)]
pub(super) struct AliasBudget(AtomicUsize);

pub(super) fn load(document: &Document, budget: &AliasBudget) -> Result<Value, Vec<Diagnostic>> {
    // JSON is YAML, except that its strings may hold these control characters as they are.
    let text = document.text();
    if text.trim_start().starts_with('{')
        && text.contains(|c| matches!(c, '\u{7f}'..='\u{9f}'))
        && let Ok(value) = serde_json::from_str(text)
    {
        return Ok(value);
    }
    let parser = Parser::new_from_str(text);
    let mut loader = Loader { document, parser, budget, anchors: HashMap::new(), problems: Vec::new() };
    match loader.root() {
        Ok(value) if loader.problems.is_empty() => Ok(value),
        _ => Err(loader.problems),
    }
}

/// The rest of the document cannot be read. The reason is in `Loader::problems`.
struct Stopped;

struct Anchored {
    value: Value,
    bytes: usize,
    depth: usize,
}

struct Loader<'a> {
    document: &'a Document,
    parser: Parser<'a, StrInput<'a>>,
    budget: &'a AliasBudget,
    anchors: HashMap<usize, Anchored>,
    problems: Vec<Diagnostic>,
}

impl<'a> Loader<'a> {
    fn root(&mut self) -> Result<Value, Stopped> {
        let mut root = None;
        loop {
            match self.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(root.unwrap_or_default()),
                (event, _) if !event.is_node() => {}
                (event, span) if root.is_none() => root = Some(self.node(event, &span, 0)?),
                (_, span) => return Err(self.report(&span, "invalid YAML: a new document must start with `---`")),
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Stopped> {
        match self.parser.next() {
            Some(Ok(next)) => Ok(next),
            Some(Err(error)) => {
                // An unquoted password that starts with `*` reads as an alias, so its name must not be repeated.
                let reason = match error.kind() {
                    granit_parser::ErrorKind::UnknownAnchor => "unknown anchor; quote text that starts with `*`".into(),
                    _ => error.info(),
                };
                Err(self.report(&Span::empty(*error.marker()), &format!("invalid YAML: {reason}")))
            }
            None => Err(Stopped),
        }
    }

    fn report(&mut self, span: &Span, message: &str) -> Stopped {
        let mut problem = Diagnostic::new(message).at(self.document.place(span));
        let line = self.document.text().lines().nth(span.start.line().saturating_sub(1));
        if line.is_some_and(|line| line.contains("{{")) {
            problem = problem.hint("`{{` starts a template, which must be rendered first; quote it if it is text");
        }
        self.problems.push(problem);
        Stopped
    }

    fn node(&mut self, event: Event<'a>, span: &Span, depth: usize) -> Result<Value, Stopped> {
        self.check_depth(depth, span)?;
        let anchor = event.anchor_id();
        let value = match event {
            Event::Scalar { value, style, tag, .. } => {
                scalar::resolve(value, style, tag.as_deref()).map_err(|reason| self.report(span, reason))?
            }
            Event::SequenceStart { .. } => self.sequence(depth + 1)?,
            Event::MappingStart { .. } => self.mapping(depth + 1)?,
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, span, depth),
            _ => return Err(self.report(span, "invalid YAML: expected a value")),
        };
        if let Some(id) = anchor {
            let (bytes, depth) = measure(&value);
            self.spend(bytes, span)?;
            self.anchors.insert(id, Anchored { value: value.clone(), bytes, depth });
        }
        Ok(value)
    }

    fn alias(&mut self, id: usize, span: &Span, depth: usize) -> Result<Value, Stopped> {
        let Some(&Anchored { bytes, depth: own_depth, .. }) = self.anchors.get(&id) else {
            return Err(self.report(span, "an alias cannot stand inside its own anchor"));
        };
        self.check_depth(depth + own_depth, span)?;
        self.spend(bytes, span)?;
        Ok(self.anchors[&id].value.clone())
    }

    fn check_depth(&mut self, depth: usize, span: &Span) -> Result<(), Stopped> {
        if depth > MAX_DEPTH {
            return Err(self.report(span, &format!("values are nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        Ok(())
    }

    fn spend(&mut self, bytes: usize, span: &Span) -> Result<(), Stopped> {
        if self.budget.0.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_ALIAS_BYTES {
            return Err(self.report(span, &format!("aliases expand past the limit of {} MiB", MAX_ALIAS_BYTES >> 20)));
        }
        Ok(())
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, Stopped> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, _) => return Ok(items.into()),
                (event, span) => items.push(self.node(event, &span, depth)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, Stopped> {
        let mut map = Map::new();
        // Writing a key that only a merge has supplied is an override, not a duplicate.
        let mut merged = HashSet::new();
        loop {
            let (event, span) = self.next()?;
            let key = match event {
                Event::MappingEnd { .. } => return Ok(map.into()),
                Event::Scalar { ref value, style: ScalarStyle::Plain { .. }, tag: None, .. } if value == "<<" => None,
                _ => Some(self.key(event, &span, depth)?),
            };
            let (event, value_span) = self.next()?;
            let value = self.node(event, &value_span, depth)?;
            let Some(key) = key else {
                for (key, value) in self.merged_entries(value, &span)? {
                    if map.insert(key.clone(), value).is_none() {
                        merged.insert(key);
                    }
                }
                continue;
            };
            if map.contains_key(&key) && !merged.remove(&key) && !self.document.has_helms_rules() {
                self.report(&span, &format!("duplicate key `{key}`"));
            }
            map.insert(key, value);
        }
    }

    fn key(&mut self, event: Event<'a>, span: &Span, depth: usize) -> Result<String, Stopped> {
        match self.node(event, span, depth)? {
            Value::String(key) => Ok(key),
            key @ (Value::Bool(_) | Value::Number(_)) => Ok(key.to_string()),
            _ => Err(self.report(span, "a key must be a string, a number or a boolean")),
        }
    }

    /// The entries that `<<` adds. Of several mappings the first wins, so its entries come last.
    fn merged_entries(&mut self, value: Value, span: &Span) -> Result<Vec<(String, Value)>, Stopped> {
        let sources = match value {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        let mut entries = Vec::new();
        for source in sources.into_iter().rev() {
            match source {
                Value::Object(map) => entries.extend(map),
                _ => return Err(self.report(span, "`<<` merges a mapping or a list of mappings")),
            }
        }
        Ok(entries)
    }
}

/// Roughly how many bytes a copy of `value` takes, and how deep it is.
fn measure(value: &Value) -> (usize, usize) {
    const MAP_NODE_BYTES: usize = 640;
    let add = |(bytes, depth): (usize, usize), child: (usize, usize)| (bytes + child.0, depth.max(child.1 + 1));
    let own = size_of::<Value>();
    match value {
        Value::Array(items) => items.iter().map(measure).fold((own, 0), add),
        Value::Object(map) => {
            let keys: usize = map.keys().map(|key| own + key.len()).sum();
            map.values().map(measure).fold((MAP_NODE_BYTES + keys, 0), add)
        }
        Value::String(text) => (own + text.len(), 0),
        _ => (own, 0),
    }
}

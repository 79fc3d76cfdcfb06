use std::collections::HashMap;

use crate::ValueExt;
use granit_parser::{Event, Parser, Span};

use super::scalar;
use crate::{FieldPath, Step};

/// Where each value of a document stands.
#[derive(Default)]
pub(crate) struct Positions {
    /// A scalar's own span. For a collection, which has no one line, that of its key if it has one.
    span: Span,
    keys: HashMap<String, Positions>,
    items: Vec<Positions>,
}

impl Positions {
    /// `text` has loaded before, so it is valid and of bounded depth.
    pub(crate) fn parse(text: &str) -> Self {
        let mut events = Parser::new_from_str(text).map_while(Result::ok);
        let root = events.find(|(event, _)| event.is_node());
        root.map(|(event, span)| Self::node(&event, span, &mut events)).unwrap_or_default()
    }

    fn node<'a>(event: &Event<'_>, span: Span, events: &mut impl Iterator<Item = (Event<'a>, Span)>) -> Self {
        let mut node = Self { span, ..Self::default() };
        let is_mapping = matches!(event, Event::MappingStart { .. });
        if !is_mapping && !matches!(event, Event::SequenceStart { .. }) {
            return node;
        }
        while let Some((first, first_span)) = events.next().filter(|(event, _)| event.is_node()) {
            if !is_mapping {
                node.items.push(Self::node(&first, first_span, events));
            } else if let Some((value, value_span)) = events.next() {
                let has_text = value.scalar().is_some() && value_span.start.line() == first_span.start.line();
                let span = if has_text && !value_span.is_empty() { value_span } else { first_span };
                node.keys.insert(key_text(&first), Self::node(&value, span, events));
            }
        }
        node
    }

    pub(crate) fn find(&self, path: &FieldPath) -> &Span {
        let mut node = self;
        for step in path.steps() {
            let child = match step {
                Step::Key(key) => node.keys.get(key),
                Step::Index(index) => node.items.get(*index),
            };
            match child {
                Some(child) => node = child,
                None => break,
            }
        }
        &node.span
    }
}

fn key_text(event: &Event<'_>) -> String {
    let key = event.scalar().and_then(|(text, style)| scalar::resolve(text.into(), style, event.tag()).ok());
    key.map(|key| key.to_text()).unwrap_or_default()
}

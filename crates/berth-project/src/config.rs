//! What the readers of project files share.

use std::path::Path;

use berth_manifest::{Diagnostic, FieldPath, Origin, Source, Step, yaml};
use serde_json::Value;

use crate::{Problems, gather};

pub(crate) fn documents(path: &Path) -> Result<Vec<(Value, Origin)>, Problems> {
    gather(yaml::load_all(&Source::open(path)?))
}

/// Turns `$${{` into `${{` in every string, and refuses an expression.
pub(crate) fn unescape(value: &mut Value, origin: &Origin, problems: &mut Problems) {
    fn walk(value: &mut Value, path: &mut Vec<Step>, found: &mut Vec<FieldPath>) {
        let mut enter = |step, child| {
            path.push(step);
            walk(child, path, found);
            path.pop();
        };
        match value {
            Value::Array(items) => {
                items.iter_mut().enumerate().for_each(|(index, item)| enter(Step::Index(index), item))
            }
            Value::Object(map) => map.iter_mut().for_each(|(key, item)| enter(Step::Key(key.clone()), item)),
            Value::String(text) if text.contains("${{") => {
                if text.replace("$${{", "").contains("${{") {
                    found.push(path.iter().cloned().collect());
                }
                *text = text.replace("$${{", "${{");
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    walk(value, &mut Vec::new(), &mut found);
    let refuse = |path| {
        let problem = Diagnostic::new("Berth does not evaluate `${{ ... }}` expressions").at(origin.place(path));
        problem.hint("for the text `${{`, write `$${{`")
    };
    problems.extend(found.iter().map(refuse));
}

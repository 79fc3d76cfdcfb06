use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::ValueExt;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Step {
    /// The child, or null.
    fn of<'a>(&self, parent: &'a Value) -> &'a Value {
        match self {
            Self::Key(key) => &parent[key],
            Self::Index(index) => &parent[index],
        }
    }
}

/// The way from a document's root to one of its values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldPath(Vec<Step>);

impl FieldPath {
    pub fn root() -> Self {
        Self::default()
    }

    pub fn of(keys: &[&str]) -> Self {
        Self(keys.iter().map(|key| Step::Key((*key).to_owned())).collect())
    }

    #[must_use]
    pub fn key(&self, key: &str) -> Self {
        self.join(&Self::of(&[key]))
    }

    #[must_use]
    pub fn index(&self, index: usize) -> Self {
        self.join(&Self(vec![Step::Index(index)]))
    }

    #[must_use]
    pub fn join(&self, rest: &Self) -> Self {
        Self([self.steps(), rest.steps()].concat())
    }

    /// The path of the value's parent, and the step from there.
    pub fn split_last(&self) -> Option<(Self, &Step)> {
        self.0.split_last().map(|(last, parent)| (Self(parent.to_vec()), last))
    }

    pub fn get_mut<'a>(&self, root: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(root, |value, step| match step {
            Step::Key(key) => value.get_mut(key),
            Step::Index(index) => value.get_mut(index),
        })
    }

    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    pub fn starts_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0)
    }

    /// The first step, if that is a key.
    pub fn first_key(&self) -> &str {
        if let Some(Step::Key(key)) = self.0.first() { key } else { "" }
    }

    /// The same field in `other`, whose lists may have their named items in another order than `root` has.
    pub fn within(&self, mut root: &Value, mut other: &Value) -> Option<Self> {
        let follow = |step: &Step| {
            let same = match step {
                Step::Index(index) if root[index]["name"].is_string() => {
                    Step::Index(other.items().iter().position(|item| item["name"] == root[index]["name"])?)
                }
                _ => step.clone(),
            };
            (root, other) = (step.of(root), same.of(other));
            Some(same)
        };
        self.0.iter().map(follow).collect()
    }

    /// The value at this path, or null.
    pub fn get<'a>(&self, root: &'a Value) -> &'a Value {
        self.0.iter().fold(root, |value, step| step.of(value))
    }

    /// Follows a path as the API server writes it, for as long as `root` has it.
    ///
    /// The server does not escape dots in keys, so the text can only be split with the object at hand. Its forms are
    /// `spec.ports[0].name`, `data[a.b]` and `.spec.containers[name="web"].image`.
    pub fn from_server(text: &str, root: &Value) -> Self {
        let mut steps = Vec::new();
        let (mut rest, mut value) = (text, root);
        while let Some((step, child, after)) = next_step(rest.trim_start_matches('.'), value) {
            steps.push(step);
            (rest, value) = (after, child);
        }
        Self(steps)
    }
}

fn next_step<'t, 'v>(text: &'t str, value: &'v Value) -> Option<(Step, &'v Value, &'t str)> {
    let Some(bracketed) = text.strip_prefix('[') else {
        return value
            .entries()
            .filter_map(|(key, child)| Some((key, child, text.strip_prefix(key.as_str())?)))
            .filter(|(_, _, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
            .max_by_key(|(key, ..)| key.len())
            .map(|(key, child, rest)| (Step::Key(key.clone()), child, rest));
    };
    let (inside, rest) = bracketed.split_once(']')?;
    if value.is_object() {
        return Some((Step::Key(inside.to_owned()), value.get(inside)?, rest));
    }
    let index = inside.parse().ok().or_else(|| value.items().iter().position(|item| has_keys(item, inside)))?;
    Some((Step::Index(index), value.get(index)?, rest))
}

/// Whether a list item fits `port=80,protocol="TCP"`. A key that the item leaves to its default fits.
fn has_keys(item: &Value, keys: &str) -> bool {
    keys.split(',').filter_map(|pair| pair.split_once('=')).all(|(key, json)| {
        item.get(key).is_none_or(|given| serde_json::from_str::<Value>(json).is_ok_and(|wanted| wanted == *given))
    })
}

impl FromIterator<Step> for FieldPath {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.0.iter().enumerate() {
            match step {
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) if key.contains(['.', '[', ' ']) => write!(f, "[{key:?}]")?,
                Step::Key(key) if position == 0 => f.write_str(key)?,
                Step::Key(key) => write!(f, ".{key}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn follows_each_form_that_the_server_writes() {
        let root = json!({
            "data": {"a": "1", "a.b": "2"},
            "spec": {"containers": [{"name": "one"}, {"name": "two", "ports": [{"port": 80}, {"port": 81}]}]},
        });
        for (text, expected) in [
            ("data[a.b]", r#"data["a.b"]"#),
            (".data.a.b", r#"data["a.b"]"#),
            ("spec.containers[1].name", "spec.containers[1].name"),
            (r#".spec.containers[name="two"].ports[port=81,protocol="TCP"]"#, "spec.containers[1].ports[1]"),
            ("spec.containers[0].image", "spec.containers[0]"),
            ("spec.containers[7].name", "spec.containers"),
            ("status", ""),
        ] {
            assert_eq!(FieldPath::from_server(text, &root).to_string(), expected, "{text}");
        }
    }
}

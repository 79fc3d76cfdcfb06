//! Which fields of which kinds get images and labels. Skaffold's `resourceSelector` changes the defaults.

use std::collections::BTreeMap;

use berth_manifest::{FieldPath, Object, ObjectId, Step, ValueExt, kinds, pod};
use serde::Deserialize;
use serde_json::Value;

const EVERYWHERE: &str = ".*";
const OWN_LABELS: &str = ".metadata.labels";

#[derive(Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Selector {
    pub(crate) allow: Vec<Rule>,
    pub(crate) deny: Vec<Rule>,
}

#[derive(Default, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Rule {
    group_kind: String,
    image: Vec<String>,
    labels: Vec<String>,
    /// Only Skaffold's debugger reads it.
    #[serde(rename = "podSpec")]
    _pod_spec: Vec<String>,
}

impl Selector {
    fn rules(&self, id: &ObjectId) -> [Option<&Rule>; 2] {
        let fits =
            |rule: &&Rule| rule.group_kind.split_once('.').unwrap_or((&rule.group_kind, "")) == (&id.kind, &id.group);
        [&self.allow, &self.deny].map(|rules| rules.iter().rfind(fits))
    }

    /// The fields of an object that hold an image.
    pub(crate) fn image_fields(&self, object: &Object) -> Vec<FieldPath> {
        let id = object.id();
        let by_default = || crate::image_fields(object.body());
        match self.rules(id) {
            [Some(allow), deny] => {
                let named = |path: &String| if path == EVERYWHERE { by_default() } else { follow(object.body(), path) };
                let is_denied = |field: &FieldPath| deny.is_some_and(|deny| covers(&deny.image, &dotted(field)));
                allow.image.iter().flat_map(named).filter(|field| !is_denied(field)).collect()
            }
            [None, None] if pod::template_keys(id.group_kind()).is_some() || !kinds::is_built_in(&id.group) => {
                by_default()
            }
            [None, _] => Vec::new(),
        }
    }

    /// A label that is there already stays. Only a rule that names a pod template puts labels into one.
    pub(crate) fn add_labels(&self, object: &mut Object, labels: &BTreeMap<String, String>) {
        let paths = match self.rules(object.id()) {
            [Some(allow), deny] => {
                let paths = allow.labels.iter().map(|path| if path == EVERYWHERE { OWN_LABELS } else { path });
                paths.filter(|path| deny.is_none_or(|deny| !covers(&deny.labels, path))).collect()
            }
            [None, None] => vec![OWN_LABELS],
            [None, Some(_)] => Vec::new(),
        };
        for (parent, key) in paths.into_iter().filter_map(|path| path.rsplit_once('.')) {
            for holder in follow(object.body(), parent) {
                if let Some(own) = holder.get_mut(object.body_mut()).and_then(|holder| holder.child_map(key)) {
                    labels.iter().for_each(|(key, value)| _ = own.entry(key).or_insert_with(|| value.as_str().into()));
                }
            }
        }
    }
}

fn covers(paths: &[String], path: &str) -> bool {
    paths.iter().any(|covering| covering == EVERYWHERE || covering == path)
}

fn dotted(field: &FieldPath) -> String {
    field
        .steps()
        .iter()
        .filter_map(|step| if let Step::Key(key) = step { Some(format!(".{key}")) } else { None })
        .collect()
}

/// The values at a dotted path, which passes through lists.
fn follow(root: &Value, dotted: &str) -> Vec<FieldPath> {
    let descend = |paths: Vec<FieldPath>, key: &str| {
        let spread = |path: FieldPath| match path.get(root) {
            Value::Array(items) => (0..items.len()).map(|index| path.index(index)).collect(),
            Value::Null => Vec::new(),
            _ => vec![path],
        };
        paths.iter().map(|path| path.key(key)).flat_map(spread).collect()
    };
    dotted.split('.').filter(|key| !key.is_empty()).fold(vec![FieldPath::root()], descend)
}

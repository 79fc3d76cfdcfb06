use serde_json::{Map, Value};

/// Reads untyped JSON that may have any shape: a missing or mistyped value is empty.
pub trait ValueExt {
    fn text(&self) -> &str;
    /// A string as it is, and any other value as JSON.
    fn to_text(&self) -> String;
    fn items(&self) -> &[Value];
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// Each string and number, however deep, as text.
    fn leaves(&self) -> Vec<String>;
    /// Whether this is a list that has the string.
    fn lists(&self, text: &str) -> bool;
    /// The integer, or 0: Kubernetes leaves out counts that are zero.
    fn count(&self) -> i64;
    /// The mapping under `key`, created if it is absent or null. `None` if either value is of another type.
    fn child_map(&mut self, key: &str) -> Option<&mut Map<String, Value>>;
    /// The same for a list.
    fn child_list(&mut self, key: &str) -> Option<&mut Vec<Value>>;
    /// Sets the value under `keys`, with the mappings on the way. It does nothing where another type is in the way.
    fn set_at(&mut self, keys: &[&str], value: impl Into<Value>);
    /// The same, unless there is a value already.
    fn fill_at(&mut self, keys: &[&str], value: impl Into<Value>);
    /// Removes `key` from the mapping at a JSON pointer.
    fn remove_at(&mut self, pointer: &str, key: &str) -> Option<Value>;
    /// The type's name in a message, such as "a list".
    fn type_name(&self) -> &'static str;
}

impl ValueExt for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn to_text(&self) -> String {
        self.as_str().map_or_else(|| self.to_string(), str::to_owned)
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn leaves(&self) -> Vec<String> {
        match self {
            Value::String(text) => vec![text.clone()],
            Value::Number(number) => vec![number.to_string()],
            _ => self.items().iter().chain(self.entries().map(|(_, child)| child)).flat_map(Self::leaves).collect(),
        }
    }

    fn lists(&self, text: &str) -> bool {
        self.items().iter().any(|item| item == text)
    }

    fn count(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn child_map(&mut self, key: &str) -> Option<&mut Map<String, Value>> {
        let child = self.as_object_mut()?.entry(key).or_insert(Value::Null);
        if child.is_null() {
            *child = Value::Object(Map::new());
        }
        child.as_object_mut()
    }

    fn child_list(&mut self, key: &str) -> Option<&mut Vec<Value>> {
        self.fill_at(&[key], Value::Array(Vec::new()));
        self.get_mut(key)?.as_array_mut()
    }

    fn set_at(&mut self, keys: &[&str], value: impl Into<Value>) {
        if let Some(slot) = slot(self, keys) {
            *slot = value.into();
        }
    }

    fn fill_at(&mut self, keys: &[&str], value: impl Into<Value>) {
        if let Some(slot @ Value::Null) = slot(self, keys) {
            *slot = value.into();
        }
    }

    fn remove_at(&mut self, pointer: &str, key: &str) -> Option<Value> {
        self.pointer_mut(pointer)?.as_object_mut()?.remove(key)
    }

    fn type_name(&self) -> &'static str {
        match self {
            Value::Null => "empty",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::String(_) => "a string",
            Value::Array(_) => "a list",
            Value::Object(_) => "a mapping",
        }
    }
}

fn slot<'a>(root: &'a mut Value, keys: &[&str]) -> Option<&'a mut Value> {
    keys.iter().try_fold(root, |value, key| (value.is_object() || value.is_null()).then(|| &mut value[key]))
}

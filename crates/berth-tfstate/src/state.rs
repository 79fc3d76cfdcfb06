//! The little that Berth reads of a state. The bytes are stored as they come.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::Error;

#[derive(Deserialize)]
pub struct State {
    pub serial: u64,
    pub lineage: String,
    #[serde(default)]
    outputs: BTreeMap<String, Output>,
    #[serde(default)]
    resources: Vec<IgnoredAny>,
    encrypted_data: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct Output {
    pub value: Value,
    #[serde(default)]
    pub sensitive: bool,
}

impl State {
    /// `name` is for the message, which quotes nothing.
    pub fn parse(bytes: &[u8], name: &str) -> Result<Self, Error> {
        serde_json::from_slice(bytes).map_err(|error| {
            let fault =
                if error.is_data() { "has no `serial` and `lineage` as a state does" } else { "is not valid JSON" };
            Error::Input(format!("{name} {fault}, at line {} column {}", error.line(), error.column()))
        })
    }

    pub fn into_outputs(self) -> Result<BTreeMap<String, Output>, Error> {
        match self.encrypted_data {
            Some(_) => Err(Error::Input("the state is encrypted, so only OpenTofu can read its outputs".into())),
            None => Ok(self.outputs),
        }
    }

    pub(crate) fn may_have_resources(&self) -> bool {
        !self.resources.is_empty() || self.encrypted_data.is_some()
    }
}

/// Refuses to replace a state by another one's, or by an older one.
pub(crate) fn check_succession(old_bytes: &[u8], new_bytes: &[u8]) -> Result<(), Error> {
    let (old, new) = (State::parse(old_bytes, "the stored state")?, State::parse(new_bytes, "the new state")?);
    let value = |bytes| serde_json::from_slice::<Value>(bytes).ok();
    // What `init` writes, which nothing depends on yet.
    let is_blank = old.serial <= 1 && !old.may_have_resources() && old.outputs.is_empty();
    Err(Error::Guarded(if is_blank {
        return Ok(());
    } else if old.lineage != new.lineage {
        format!("the stored state has the lineage {}, and the new one {}", old.lineage, new.lineage)
    } else if old.serial > new.serial {
        format!("the stored state has the serial {}, and the new one only {}", old.serial, new.serial)
    } else if old.serial == new.serial && value(old_bytes) != value(new_bytes) {
        format!("the stored state has the serial {} too, and other content", old.serial)
    } else {
        return Ok(());
    }))
}

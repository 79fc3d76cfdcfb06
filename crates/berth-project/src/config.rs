//! What the readers of project files share.

use std::path::Path;

use berth_manifest::{Origin, Source, yaml};
use serde_json::Value;

use crate::{Problems, gather};

pub(crate) fn documents(path: &Path) -> Result<Vec<(Value, Origin)>, Problems> {
    gather(yaml::load_all(&Source::open(path)?))
}

use std::io::Write;

use berth_state::ReleaseId;
use itertools::Itertools;
use serde_json::json;

use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

pub(super) fn init(args: args::Init, printer: &Printer) -> Result<(), Failure> {
    let args::Init { folder, name, namespace } = args;
    let name = name.unwrap_or_else(|| {
        let own =
            folder.canonicalize().unwrap_or_default().file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        own.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).join("-")
    });
    let text = berth_project::draft(&folder, &name, namespace.as_deref()).map_err(Failure::input)?;
    ReleaseId::new(namespace.as_deref().unwrap_or("default"), &name)?;
    let path = folder.join("berth.yaml");
    let written = std::fs::File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.map_err(|error| Failure::runtime(format!("cannot write {}: {error}", path.display())))?;
    printer.result(&json!({"event": "project", "path": path.to_string_lossy(), "text": text}), &text);
    printer.note(&format!("wrote {}; no other app in its namespace may have the name {name}", path.display()));
    Ok(())
}

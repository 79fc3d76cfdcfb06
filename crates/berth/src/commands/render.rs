use std::io::Write;
use std::path::Path;

use berth_manifest::{Diagnostic, Object, kinds, yaml};
use rayon::prelude::*;
use serde_json::json;

use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

pub(super) async fn render(args: args::Render, printer: &Printer) -> Result<(), Failure> {
    let mut objects = super::read(args.input).await.map_err(Failure::input)?;
    if objects.is_empty() {
        return Err(Failure::input(Diagnostic::new("there are no objects to render")));
    }
    if let Some(namespace) = &args.namespace {
        kinds::default_namespace(&mut objects, namespace);
    }
    let write = |object: &Object| match printer.is_json() {
        true => Ok(format!("{}\n", json!({"event": "object", "object": object.body()}))),
        false => yaml::to_string(object.body()).map(|document| format!("---\n{document}")),
    };
    let text: Result<String, _> = objects.par_iter().map(write).collect();
    let text = text.map_err(|error| Failure::runtime(format!("cannot write YAML: {error}")))?;
    match args.output.filter(|path| path != berth_project::STDIN) {
        Some(path) => {
            save(&path, &text).map_err(|error| Failure::runtime(format!("cannot write {}: {error}", path.display())))?
        }
        None => printer.data(&text),
    }
    Ok(())
}

/// A file appears whole and private, since it may hold Secrets. A device or a pipe is just written to.
fn save(path: &Path, text: &str) -> std::io::Result<()> {
    if path.exists() && !path.is_file() {
        return std::fs::write(path, text);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.persist(&path).map(drop).map_err(|error| error.error)
}

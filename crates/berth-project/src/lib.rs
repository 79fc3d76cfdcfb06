//! Reads what a user points Berth at into objects.

mod files;

use std::path::{Path, PathBuf};

use berth_manifest::{Diagnostic, Object, Source, find_duplicates, read_objects};
use rayon::prelude::*;

/// The path that stands for standard input.
pub const STDIN: &str = "-";

/// Every object in `paths`, in their order, or every problem with them.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Object>, Vec<Diagnostic>> {
    let mut problems = Vec::new();
    let files = files::expand(paths, &mut problems);
    let mut objects = Vec::new();
    for (found, faults) in files.par_iter().map(|file| read_file(file)).collect::<Vec<_>>() {
        objects.extend(found);
        problems.extend(faults);
    }
    problems.extend(find_duplicates(&objects));
    if problems.is_empty() { Ok(objects) } else { Err(problems) }
}

fn read_file(file: &Path) -> (Vec<Object>, Vec<Diagnostic>) {
    let source = if file == STDIN { Source::read("<stdin>", std::io::stdin()) } else { Source::open(file) };
    let mut problems = Vec::new();
    match source {
        Ok(source) => (read_objects(&source, &mut problems), problems),
        Err(problem) => (Vec::new(), problem.into()),
    }
}

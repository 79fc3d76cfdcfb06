use std::path::PathBuf;

use berth_manifest::{Object, Source, read_objects};
use berth_policy::Severity;
use berth_project::{Command, Request};

use super::project;
use crate::args;
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) async fn check(args: args::Check, printer: &Printer) -> Result<Exit, Failure> {
    let release = args::Release { name: args.name, namespace: args.namespace, ..Default::default() };
    let project =
        project::load(&Request { policy: args.policy, ..project::request(args.input, Command::Render, &release) })?;
    let state = read_state(&args.cluster_state)?;
    let rendered =
        super::render::render_offline(&project, release.name.or(project.name.clone()), Default::default(), printer)
            .await?;
    let checked = berth_engine::check(&project, rendered, state).await?;
    printer.checked(&checked, args.format, args.output.as_deref())?;
    let is_refused = checked.report.verdicts.iter().any(|verdict| verdict.severity == Severity::Error);
    Ok(if is_refused { Exit::Refused } else { Exit::Done })
}

pub(super) fn read_state(files: &[PathBuf]) -> Result<Vec<Object>, Failure> {
    let (mut objects, mut problems) = (Vec::new(), Vec::new());
    for file in files {
        match Source::open(file) {
            Ok(source) => objects.extend(read_objects(&source, &mut problems)),
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() { Ok(objects) } else { Err(Failure::input(problems)) }
}

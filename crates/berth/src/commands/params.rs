use berth_cluster::ConnectOptions;
use berth_engine::Options;
use berth_manifest::Diagnostic;
use berth_project::{Request, Surroundings};

use super::project;
use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

pub(super) async fn list(args: args::Params, printer: &Printer) -> Result<(), Failure> {
    let mut project =
        project::load(&Request { supply: args.supply.into(), ..project::selecting(args.selection, &args.release) })?;
    if project.params.is_empty() {
        return Err(Failure::input(
            Diagnostic::new("there are no parameters here")
                .hint("name a berth.yaml that has `params`, or a Marketplace app"),
        ));
    }
    project.params.settings.is_listing = true;
    let (name, connection) = (args.release.name.clone().or(project.name.clone()), &args.release.connection);
    let has_cluster = connection.is_explicit() || ConnectOptions::from(connection.clone()).context_name().is_some();
    let connects = !args.offline
        && has_cluster
        && name.is_some()
        && (project.params.remembers() || project.params.reads_cluster());
    let resolved = if connects {
        super::release::engine(args.release, &project, Options::default(), printer).await?.params(&project).await?
    } else {
        let surroundings = Surroundings { name, namespace: project.namespace.clone(), ..Surroundings::default() };
        project.resolve_params(&surroundings).await.map_err(Failure::input)?.0
    };
    printer.params(&resolved, args.reveal);
    Ok(())
}

use berth_engine::Question;
use berth_manifest::{Diagnostic, Object, kinds};
use berth_project::{Command, Request};
use berth_refs::Name;
use berth_refs::cloud::Mappings;

use super::{connect, project, render};
use crate::args;
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) async fn resolve(args: args::Resolve, printer: &Printer) -> Result<(), Failure> {
    let args::Resolve { resource, template, refs, mut mappings, filename: paths, mut namespace, connection } = args;
    let (mut cluster, mut objects) = (None, Vec::<Object>::new());
    if paths.is_empty() {
        cluster = Some(connect(connection, printer).await?);
    } else {
        let project =
            project::load(&Request { command: Command::Render, paths, namespace, mappings, ..Request::default() })?;
        let rendered = render::render_offline(&project, project.name.clone(), connection, printer).await?;
        objects.extend(rendered.parts.into_iter().flat_map(|part| part.objects));
        (namespace, mappings) = (project.namespace, project.mappings);
    }
    let namespace =
        namespace.as_deref().or(cluster.as_ref().map(|cluster| cluster.default_namespace())).unwrap_or("default");
    kinds::default_namespace(&mut objects, namespace);
    let unnamed = || Failure::input(Diagnostic::new(format!("`{resource}` does not name an object")).hint(Name::FORM));
    let question = Question {
        name: Name::parse(&resource, namespace).ok_or_else(unnamed)?,
        template: template.as_deref(),
        is_about_references: refs,
        mappings: Mappings::load(mappings.as_deref()).map_err(Failure::input)?,
    };
    let (resolved, problems) = berth_engine::resolve(&question, cluster.as_ref(), &objects).await?;
    printer.resolved(&resolved);
    if problems.is_empty() { Ok(()) } else { Err(Failure { exit: Exit::Refused, problems }) }
}

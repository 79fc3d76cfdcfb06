use std::path::PathBuf;

use berth_cluster::ConnectOptions;
use berth_engine::{Event, Options};
use berth_manifest::{Diagnostic, Object, kinds, yaml};
use berth_project::{Command, Project, Rendered, Surroundings};
use itertools::Itertools;
use serde_json::json;

use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

pub(super) async fn render(args: args::Render, printer: &Printer) -> Result<(), Failure> {
    let project = super::project::load(&super::project::request(args.input, Command::Render, &args.release))?;
    let given_namespace = args.release.namespace.clone();
    let mut rendered = render_project(&project, args.release, args.offline, printer).await?;
    rendered.images.unused().iter().for_each(|warning| printer.event(&Event::Warning(warning)));
    for entry in rendered.params.entries.iter().filter(|entry| entry.origin == "generated") {
        let invented = Diagnostic::new(format!(
            "`{}` has a value that was invented for this output, and is kept nowhere",
            entry.param.name
        ));
        printer.event(&Event::Warning(
            &invented.hint("a deploy generates its own; name its cluster with --context to render that"),
        ));
    }
    let (mut unbound, objects) =
        (std::mem::take(&mut rendered.unbound), rendered.parts.iter_mut().flat_map(|part| &mut part.objects));
    let (places, problems): (Vec<_>, Vec<_>) = objects.map(berth_engine::preview).partition_result();
    if !problems.is_empty() {
        return Err(Failure::input(problems.concat()));
    }
    unbound.extend(places.concat());
    if let Some(first) = unbound.first() {
        let warning = Diagnostic::new("references are printed as they are written, here and wherever else they stand");
        printer.event(&Event::Warning(&warning.at(first.clone().unquoted()).hint("`berth plan` shows their values")));
    }
    // As in Helm, where a chart's objects go is the chart's to say.
    for part in rendered.parts.iter_mut().filter(|part| part.chart.is_none()) {
        if let Some(namespace) = if args.offline { &given_namespace } else { &part.namespace } {
            kinds::default_namespace(&mut part.objects, namespace);
        }
    }
    let objects = rendered.parts.iter().flat_map(|part| &part.objects).collect_vec();
    if objects.is_empty() {
        return Err(Failure::input(Diagnostic::new("there are no objects to render")));
    }
    print_objects(&objects, args.output, printer)
}

pub(super) fn print_objects(objects: &[&Object], output: Option<PathBuf>, printer: &Printer) -> Result<(), Failure> {
    let text = match printer.is_json() {
        true => {
            objects.iter().map(|object| format!("{}\n", json!({"event": "object", "object": object.body()}))).collect()
        }
        false => yaml::objects_to_string(objects).map_err(|problem| Failure::runtime(problem.message))?,
    };
    printer.deliver(&text, output.as_deref())
}

/// Connects only for remote manifests, and for charts and parameters if the user has named a cluster.
async fn render_project(
    project: &Project,
    mut release: args::Release,
    offline: bool,
    printer: &Printer,
) -> Result<Rendered, Failure> {
    let name = release.name.take().or(project.name.clone());
    if offline && project.has_remotes() {
        return Err(Failure::input(Diagnostic::new("remote manifests cannot be rendered with --offline")));
    }
    let depends_on_cluster = project.has_charts() || project.params.remembers() || project.params.reads_cluster();
    if !offline && (project.has_remotes() || depends_on_cluster && release.connection.is_explicit()) {
        release.name = name.or(Some(berth_project::UNNAMED_RELEASE.into()));
        return Ok(super::release::engine(release, project, Options::default(), printer)
            .await?
            .render(project)
            .await?);
    }
    render_offline(project, name, release.connection, printer).await
}

pub(super) async fn render_offline(
    project: &Project,
    name: Option<String>,
    connection: args::Connection,
    printer: &Printer,
) -> Result<Rendered, Failure> {
    let context = project.runs_programs().then(|| ConnectOptions::from(connection).context_name()).flatten();
    let surroundings = Surroundings { name, namespace: project.namespace.clone(), context, ..Surroundings::default() };
    let rendered = project
        .render(&surroundings, &|hook, output| printer.event(&Event::Hook { hook, output }))
        .await
        .map_err(Failure::input)?;
    rendered.params.warnings.iter().for_each(|warning| printer.event(&Event::Warning(warning)));
    Ok(rendered)
}

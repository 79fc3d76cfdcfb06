use std::io::Write;
use std::path::Path;

use berth_cluster::ConnectOptions;
use berth_engine::{Event, Options};
use berth_manifest::{Diagnostic, kinds, yaml};
use berth_project::{Command, Project, Rendered, Surroundings};
use itertools::Itertools;
use serde_json::json;

use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

pub(super) async fn render(args: args::Render, printer: &Printer) -> Result<(), Failure> {
    let project = super::project::load(args.input, Command::Render, &args.release)?;
    let given_namespace = args.release.namespace.clone();
    let mut rendered = render_project(&project, args.release, args.offline, printer).await?;
    rendered.images.unused().iter().for_each(|warning| printer.event(&Event::Warning(warning)));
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
    let text = match printer.is_json() {
        true => {
            objects.iter().map(|object| format!("{}\n", json!({"event": "object", "object": object.body()}))).collect()
        }
        false => yaml::objects_to_string(&objects)
            .map_err(|error| Failure::runtime(format!("cannot write YAML: {error}")))?,
    };
    match args.output.filter(|path| path != berth_project::STDIN) {
        Some(path) => {
            save(&path, &text).map_err(|error| Failure::runtime(format!("cannot write {}: {error}", path.display())))?
        }
        None => printer.data(&text),
    }
    Ok(())
}

/// Connects only for remote manifests, and for charts if the user has named a cluster.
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
    if !offline && (project.has_remotes() || project.has_charts() && release.connection.is_explicit()) {
        release.name = name.or(Some(berth_project::UNNAMED_RELEASE.into()));
        return Ok(super::release::engine(release, project, Options::default(), printer)
            .await?
            .render(project)
            .await?);
    }
    let context = project.runs_programs().then(|| ConnectOptions::from(release.connection).context_name()).flatten();
    let surroundings = Surroundings { name, namespace: project.namespace.clone(), context, ..Surroundings::default() };
    project
        .render(&surroundings, &|hook, output| printer.event(&Event::Hook { hook, output }))
        .await
        .map_err(Failure::input)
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

//! Turns flags into a project.

use berth_cluster::ConnectOptions;
use berth_project::{Command, DigestSource, ImageFlags, Project, Request};

use crate::args::{self, Input, Release, Selection};
use crate::failure::Failure;

pub(super) fn load(input: Input, command: Command, release: &Release) -> Result<Project, Failure> {
    let digest_source = match input.digest_source {
        _ if input.skip_render => DigestSource::None,
        args::DigestSource::Tag => DigestSource::Tag,
        args::DigestSource::Remote => DigestSource::Remote,
        args::DigestSource::None => DigestSource::None,
    };
    let Input { image: references, build_artifacts, tag, default_repo, .. } = input;
    let images = ImageFlags { references, build_artifacts, tag, default_repo, digest_source };
    let request = Request {
        images,
        labels: input.label,
        values_files: input.values,
        settings: input.set,
        ..request(input.selection, command, release)
    };
    berth_project::load(&request).map_err(Failure::input)
}

/// For a command that only needs to know the release, with or without a project.
pub(super) fn select(selection: Selection, release: &Release) -> Result<Project, Failure> {
    berth_project::load(&request(selection, Command::Manage, release)).map_err(Failure::input)
}

fn request(selection: Selection, command: Command, release: &Release) -> Request {
    let connection = release.connection.clone();
    let context = move || match connection.sandbox {
        true => Some(berth_sandbox::CONTEXT.to_owned()),
        false => ConnectOptions::from(connection.clone()).context_name(),
    };
    Request {
        command,
        paths: selection.paths,
        file: selection.filename,
        target: selection.target,
        profiles: selection.profile,
        modules: selection.module,
        namespace: release.namespace.clone(),
        context: Some(Box::new(context)),
        ..Request::default()
    }
}

//! Turns flags into a project.

use std::path::PathBuf;

use berth_cluster::ConnectOptions;
use berth_project::{Command, DigestSource, ImageFlags, Project, Request};

use crate::args::{self, Connection, Input, Release, Selection};
use crate::failure::Failure;

/// What a project can depend on of where it goes.
pub(super) struct Destination {
    pub(super) namespace: Option<String>,
    pub(super) connection: Connection,
}

impl From<&Release> for Destination {
    fn from(release: &Release) -> Self {
        Self { namespace: release.namespace.clone(), connection: release.connection.clone() }
    }
}

pub(super) fn load(
    input: Input,
    command: Command,
    policy: Option<PathBuf>,
    destination: Destination,
) -> Result<Project, Failure> {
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
        policy,
        ..request(input.selection, command, destination)
    };
    berth_project::load(&request).map_err(Failure::input)
}

/// For a command that only needs to know the release, with or without a project.
pub(super) fn select(selection: Selection, release: &Release) -> Result<Project, Failure> {
    berth_project::load(&request(selection, Command::Manage, release.into())).map_err(Failure::input)
}

fn request(selection: Selection, command: Command, destination: Destination) -> Request {
    let Destination { namespace, connection } = destination;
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
        namespace,
        context: Some(Box::new(context)),
        ..Request::default()
    }
}

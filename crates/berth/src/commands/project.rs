//! Turns flags into a project.

use berth_cluster::ConnectOptions;
use berth_manifest::Diagnostic;
use berth_params::Settings;
use berth_project::{Command, DigestSource, ImageFlags, Project, Request, ValueFlags};

use crate::args::{self, Input, Planning, Release, Selection, Supply};
use crate::failure::Failure;

pub(super) fn load(request: &Request) -> Result<Project, Failure> {
    berth_project::load(request).map_err(Failure::input)
}

pub(super) fn for_deploy(input: Input, planning: &Planning, release: &Release) -> Result<Project, Failure> {
    let mut request = request(input, Command::Deploy, release);
    request.supply.rotate = planning.rotate.clone();
    load(&Request { policy: planning.policy.clone(), mappings: planning.mappings.clone(), ..request })
}

pub(super) fn for_rollback(selection: Selection, planning: &Planning, release: &Release) -> Result<Project, Failure> {
    let Selection { values, set, set_file, set_env, .. } = &selection;
    if !values.is_empty() || [set, set_file, set_env, &planning.rotate].iter().any(|given| !given.is_empty()) {
        let problem = Diagnostic::new("a rollback renders nothing, so it cannot set or rotate a value");
        return Err(Failure::input(problem.hint("use `berth deploy`")));
    }
    load(&Request {
        policy: planning.policy.clone(),
        mappings: planning.mappings.clone(),
        ..selecting(selection, release)
    })
}

pub(super) fn request(input: Input, command: Command, release: &Release) -> Request {
    let digest_source = match input.digest_source {
        _ if input.skip_render => DigestSource::None,
        args::DigestSource::Tag => DigestSource::Tag,
        args::DigestSource::Remote => DigestSource::Remote,
        args::DigestSource::None => DigestSource::None,
    };
    let Input { image: references, build_artifacts, tag, default_repo, .. } = input;
    let images = ImageFlags { references, build_artifacts, tag, default_repo, digest_source };
    Request { command, images, labels: input.label, supply: input.supply.into(), ..selecting(input.selection, release) }
}

/// For a command that only needs to know the release, with or without a project.
pub(super) fn select(selection: Selection, release: &Release) -> Result<Project, Failure> {
    load(&selecting(selection, release))
}

pub(super) fn selecting(selection: Selection, release: &Release) -> Request {
    let connection = release.connection.clone();
    let context = move || match connection.sandbox {
        true => Some(berth_sandbox::CONTEXT.to_owned()),
        false => ConnectOptions::from(connection.clone()).context_name(),
    };
    let Selection { values: files, set, set_file, set_env, .. } = selection;
    Request {
        command: Command::Manage,
        paths: selection.paths,
        file: selection.filename,
        target: selection.target,
        profiles: selection.profile,
        modules: selection.module,
        values: ValueFlags { files, set, set_file, set_env },
        name: release.name.clone(),
        namespace: release.namespace.clone(),
        context: Some(Box::new(context)),
        ask: Some(Box::new(super::confirm::ask_for)),
        ..Request::default()
    }
}

impl From<Supply> for Settings {
    fn from(flags: Supply) -> Self {
        let Supply { image_repo, image_pull_secret: pull_secret, storage_provisioner } = flags;
        Self { image_repo, pull_secret, storage_provisioner, ..Self::default() }
    }
}

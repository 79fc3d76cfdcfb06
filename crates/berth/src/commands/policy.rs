//! The commands that put a policy into a cluster.

use std::path::Path;

use berth_engine::ClusterLookup;
use berth_manifest::{Diagnostic, Object, kinds, yaml};
use berth_policy::webhook::{self, Identity, Installation, Server};
use berth_policy::{Policy, Snapshot, apiserver};
use itertools::Itertools;
use serde_json::json;

use super::signals::interruption;
use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

/// Where the flags say that a printed AdmissionConfiguration is.
const CONFIGURATION_FILE: &str = "admission.yaml";

pub(super) async fn run(command: args::Policy, printer: &Printer) -> Result<(), Failure> {
    match command {
        args::Policy::Serve(args) => serve(*args, printer).await,
        args::Policy::Manifests(args) => manifests(args, printer),
        args::Policy::ApiserverFlags(args) => apiserver_flags(&args, printer),
    }
}

fn open(path: &Path) -> Result<Policy, Failure> {
    let policy = Policy::open(path).map_err(Failure::input)?;
    if policy.rules().is_empty() {
        return Err(Failure::input(Diagnostic::new(format!("the policy in {} names no controller", path.display()))));
    }
    Ok(policy)
}

async fn serve(args: args::Serve, printer: &Printer) -> Result<(), Failure> {
    let policy = open(&args.file.policy)?;
    let has_cluster = args.cluster_state.is_empty() && policy.reads_cluster();
    let server =
        Server { policy, address: args.listen, certificate: args.tls_cert, key: args.tls_key, drain: args.drain };
    let (listener, stop) = (printer.clone(), interruption()?);
    let log = move |message: &str| listener.note(message);
    if has_cluster {
        let cluster = super::connect(args.connection, printer).await?;
        return Ok(server.run(ClusterLookup(cluster.with_patience(webhook::PATIENCE)), log, stop).await?);
    }
    let mut state = super::check::read_state(&args.cluster_state)?;
    kinds::default_namespace(&mut state, "default");
    Ok(server.run(Snapshot::new(state), log, stop).await?)
}

fn manifests(args: args::Manifests, printer: &Printer) -> Result<(), Failure> {
    let identity =
        args.tls_cert.zip(args.tls_key).map(|(certificate, key)| Identity::open(&certificate, &key)).transpose()?;
    let installation = Installation {
        policy: &open(&args.file.policy)?,
        namespace: &args.namespace,
        image: &args.image,
        replicas: args.replicas,
        exempt_namespaces: &args.exempt,
        identity,
    };
    let objects: Vec<_> = installation
        .objects()?
        .into_iter()
        .map(|body| Object::new(body, None))
        .try_collect()
        .map_err(Failure::input)?;
    super::render::print_objects(&objects.iter().collect_vec(), args.output, printer)
}

fn apiserver_flags(args: &args::ApiserverFlags, printer: &Printer) -> Result<(), Failure> {
    let policy = open(&args.file.policy)?;
    let (mut flags, configuration) = match args.legacy {
        true => (apiserver::legacy_flags(&policy), None),
        false => (apiserver::enabling_flag(&policy).into_iter().collect(), apiserver::configuration(&policy)),
    };
    let mut appendix = String::new();
    if let Some(configuration) = &configuration {
        let text = yaml::to_string(configuration).map_err(|problem| Failure::runtime(problem.message))?;
        let path = args.config_file.as_deref().unwrap_or(Path::new(CONFIGURATION_FILE));
        flags.push(format!("--admission-control-config-file={}", path.display()));
        match &args.config_file {
            Some(path) => printer.deliver(&text, Some(path))?,
            None => appendix = format!("\n# {CONFIGURATION_FILE}\n{text}"),
        }
    } else if args.config_file.is_some() {
        printer.note("no built-in controller of this policy has settings, so no file is written");
    }
    if !args.legacy && !policy.own_rules().is_empty() {
        let names = policy.own_rules().iter().join(", ");
        printer.note(&format!("an API server has no {names}; `berth policy manifests` installs a webhook for that"));
    }
    let text = flags.iter().map(|flag| format!("{flag}\n")).join("") + &appendix;
    printer.result(&json!({"event": "apiserver", "flags": flags, "configuration": configuration}), &text);
    Ok(())
}

//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use berth_state::LockOptions;
use clap::Args;
use humantime::parse_duration;

use super::Connection;

#[derive(Args, Clone)]
pub(crate) struct Selection {
    /// A project, a kustomization, a chart, a Marketplace app, or manifest files, folders, globs and URLs; - is standard input
    /// [default: berth.yaml, else skaffold.yaml]
    #[arg(value_name = "PATH")]
    pub(crate) paths: Vec<PathBuf>,
    /// The target of berth.yaml to use
    #[arg(short, long, value_name = "NAME", help_heading = "Release")]
    pub(crate) target: Option<String>,
    /// The project file
    #[arg(short, long, value_name = "FILE", help_heading = "Skaffold")]
    pub(crate) filename: Option<PathBuf>,
    /// Profiles to activate, or with a leading - to deactivate
    #[arg(
        short,
        long,
        value_name = "NAME",
        value_delimiter = ',',
        allow_hyphen_values = true,
        help_heading = "Skaffold"
    )]
    pub(crate) profile: Vec<String>,
    /// Only these modules and those they require; the others are left as they are
    #[arg(short, long, value_name = "NAME", value_delimiter = ',', help_heading = "Skaffold")]
    pub(crate) module: Vec<String>,
    /// Read values for the parameters, or without any for the charts
    #[arg(long, value_name = "FILE", help_heading = "Values")]
    pub(crate) values: Vec<PathBuf>,
    /// Set one value; other users can see it, so give a secret by file or variable
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Values")]
    pub(crate) set: Vec<String>,
    /// Set one value from a file
    #[arg(long, value_name = "KEY=FILE", help_heading = "Values")]
    pub(crate) set_file: Vec<String>,
    /// Set one value from an environment variable
    #[arg(long, value_name = "KEY=VARIABLE", help_heading = "Values")]
    pub(crate) set_env: Vec<String>,
}

#[derive(Args, Clone)]
pub(crate) struct Supply {
    /// The repository that a Marketplace app's images are in
    #[arg(long, value_name = "REGISTRY/PATH", help_heading = "Provisioning")]
    pub(crate) image_repo: Option<String>,
    /// Give provisioned accounts this pull secret
    #[arg(long, value_name = "NAME", help_heading = "Provisioning")]
    pub(crate) image_pull_secret: Option<String>,
    /// The provisioner or CSI driver of provisioned storage classes [default: the default class's]
    #[arg(long, value_name = "NAME", help_heading = "Provisioning")]
    pub(crate) storage_provisioner: Option<String>,
}

#[derive(Args, Clone)]
pub(crate) struct Input {
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Use this reference wherever the manifests have the image NAME
    #[arg(
        short,
        long,
        visible_alias = "images",
        value_name = "[NAME=]REF",
        value_delimiter = ',',
        help_heading = "Values"
    )]
    pub(crate) image: Vec<String>,
    /// Add a label to every object, though not to pod templates
    #[arg(short, long, value_name = "KEY[=VALUE]", value_delimiter = ',', help_heading = "Values")]
    pub(crate) label: Vec<String>,
    #[command(flatten)]
    pub(crate) supply: Supply,
    /// Where the images' digests come from
    #[arg(long, value_name = "SOURCE", default_value = "tag", help_heading = "Values")]
    pub(crate) digest_source: DigestSource,
    /// Take images from the output of `skaffold build --file-output`
    #[arg(short = 'a', long, value_name = "FILE", help_heading = "Skaffold")]
    pub(crate) build_artifacts: Option<PathBuf>,
    /// Give every artifact this tag
    #[arg(long, help_heading = "Skaffold")]
    pub(crate) tag: Option<String>,
    /// Move the artifacts into this repository
    #[arg(short, long, value_name = "REPO", help_heading = "Skaffold")]
    pub(crate) default_repo: Option<String>,
    /// Leave the manifests' images as they are
    #[arg(long, help_heading = "Skaffold", conflicts_with = "digest_source")]
    pub(crate) skip_render: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum DigestSource {
    /// Use the references as they are given
    Tag,
    /// Ask the registry, with Docker's credentials
    Remote,
    /// Leave the manifests' images as they are
    None,
}

#[derive(Args, Default, Clone)]
pub(crate) struct Release {
    /// The release's name [default: that in berth.yaml]
    #[arg(long, env = "BERTH_NAME", help_heading = "Release")]
    pub(crate) name: Option<String>,
    /// The release's namespace, and that of objects which name none [default: the project's or the context's]
    #[arg(short, long, help_heading = "Release")]
    pub(crate) namespace: Option<String>,
    /// The namespace that holds the release's record [default: the project's or the release's]
    #[arg(long, value_name = "NAMESPACE", help_heading = "Release")]
    pub(crate) state_namespace: Option<String>,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

#[derive(Args)]
pub(crate) struct Planning {
    /// Take over objects that exist and belong to something else
    #[arg(long)]
    pub(crate) adopt: bool,
    /// Create the namespaces that are needed and missing
    #[arg(long)]
    pub(crate) create_namespace: bool,
    /// Prune claims, volumes, Namespaces and CRDs too
    #[arg(long)]
    pub(crate) delete_data: bool,
    /// Skip the checks of new objects, pods, quotas, rights and the project's policy
    #[arg(long)]
    pub(crate) no_preflight: bool,
    /// Generate this password or certificate anew
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Provisioning")]
    pub(crate) rotate: Vec<String>,
    /// Hold the pods to this policy instead of the project's
    #[arg(long, value_name = "FILE", conflicts_with = "no_preflight", help_heading = "Values")]
    pub(crate) policy: Option<PathBuf>,
    /// A folder of Config Connector's service mappings and DCL schemas
    #[arg(long, value_name = "FOLDER", help_heading = "Values")]
    pub(crate) mappings: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Running {
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub(crate) yes: bool,
    #[command(flatten)]
    pub(crate) waiting: Waiting,
}

#[derive(Args)]
pub(crate) struct Waiting {
    /// Do not wait for objects to become ready or to go away
    #[arg(long)]
    pub(crate) no_wait: bool,
    /// Give up if writing and waiting take longer [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) timeout: Option<Duration>,
    /// Run no hook of the project or its charts, except those that render
    #[arg(long)]
    pub(crate) no_hooks: bool,
    #[command(flatten)]
    pub(crate) locking: Locking,
}

#[derive(Args)]
pub(crate) struct Locking {
    /// Wait this long for another run to release the lock
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    lock_timeout: Duration,
    /// Seconds for which the lock outlives a killed run
    #[arg(long, env = "BERTH_LEASE_SECONDS", hide = true, value_parser = clap::value_parser!(u64).range(1..=3600))]
    lease_seconds: Option<u64>,
}

impl Locking {
    pub(crate) fn options(&self) -> LockOptions {
        let duration = self.lease_seconds.map_or(LockOptions::default().duration, Duration::from_secs);
        LockOptions { timeout: self.lock_timeout, duration }
    }
}

/// Bounded, so that adding it to the time cannot overflow.
pub(super) fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    parse_duration(text).map(|duration| duration.min(Duration::from_secs(u32::MAX.into())))
}

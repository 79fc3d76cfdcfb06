use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};

use super::{Connection, Input, duration};

#[derive(Args)]
pub(crate) struct Check {
    #[command(flatten)]
    pub(crate) input: Input,
    /// Hold the pods to this policy instead of the project's
    #[arg(long, value_name = "FILE")]
    pub(crate) policy: Option<PathBuf>,
    /// Objects that the cluster has, such as Namespaces, quotas and limits; may be repeated
    #[arg(long, value_name = "FILE")]
    pub(crate) cluster_state: Vec<PathBuf>,
    /// The release's name, for charts [default: that in berth.yaml]
    #[arg(long, env = "BERTH_NAME", help_heading = "Release")]
    pub(crate) name: Option<String>,
    /// The namespace of objects which name none [default: the project's, or `default`]
    #[arg(short, long, help_heading = "Release")]
    pub(crate) namespace: Option<String>,
    /// The report's form [default: text]
    #[arg(long, help_heading = "Output")]
    pub(crate) format: Option<Format>,
    /// Write the report to this file
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
    Sarif,
}

#[derive(Subcommand)]
pub(crate) enum Policy {
    /// Run the policy as an admission webhook, at /mutate and /validate
    #[command(after_help = "Example:\n  berth policy serve --policy policy.yaml --tls-cert tls.crt --tls-key tls.key")]
    Serve(Box<Serve>),
    /// Print the objects that install the webhook, its private key among them
    #[command(after_help = "Example:\n  berth policy manifests --image registry.example.com/berth:1 \
                            | berth deploy - --name policy -n berth-system")]
    Manifests(Manifests),
    /// Print the kube-apiserver flags for the policy's built-in controllers
    #[command(
        after_help = "Example:\n  kube-apiserver ... $(berth policy apiserver-flags --config-file admission.yaml)"
    )]
    ApiserverFlags(ApiserverFlags),
}

#[derive(Args)]
pub(crate) struct PolicyFile {
    /// A policy, or a berth.yaml that has one
    #[arg(long, value_name = "FILE", default_value = "berth.yaml")]
    pub(crate) policy: PathBuf,
}

#[derive(Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    pub(crate) file: PolicyFile,
    /// The certificate chain, as PEM; it is read again when it changes
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_cert: PathBuf,
    /// The certificate's key
    #[arg(long, value_name = "FILE")]
    pub(crate) tls_key: PathBuf,
    /// The address to listen on
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:8443")]
    pub(crate) listen: SocketAddr,
    /// Go on serving for this long after SIGTERM, with /readyz failing
    #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = duration)]
    pub(crate) drain: Duration,
    /// Read Namespaces and the like from these files, and not from a cluster
    #[arg(long, value_name = "FILE")]
    pub(crate) cluster_state: Vec<PathBuf>,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

#[derive(Args)]
pub(crate) struct Manifests {
    #[command(flatten)]
    pub(crate) file: PolicyFile,
    /// An image that has `berth` on its PATH
    #[arg(long, value_name = "REF", value_parser = image)]
    pub(crate) image: String,
    /// The webhook's own namespace, which is exempt
    #[arg(short, long, default_value = "berth-system", value_parser = namespace)]
    pub(crate) namespace: String,
    /// How many pods serve it
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) replicas: u32,
    /// More namespaces to exempt, besides its own and kube-system
    #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', value_parser = namespace)]
    pub(crate) exempt: Vec<String>,
    /// A certificate for berth-policy.NAMESPACE.svc, with its issuer's [default: a new one]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub(crate) tls_cert: Option<PathBuf>,
    /// The certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub(crate) tls_key: Option<PathBuf>,
    /// Write to this file, which only its owner can read
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct ApiserverFlags {
    #[command(flatten)]
    pub(crate) file: PolicyFile,
    /// Write the AdmissionConfiguration here [default: print it after the flags]
    #[arg(long, value_name = "FILE")]
    pub(crate) config_file: Option<PathBuf>,
    /// Print the old --admission-control form, with each controller's flags
    #[arg(long, conflicts_with = "config_file")]
    pub(crate) legacy: bool,
}

fn image(text: &str) -> Result<String, &'static str> {
    berth_manifest::Image::parse(text).map(|_| text.to_owned()).ok_or("this is not an image reference")
}

fn namespace(text: &str) -> Result<String, &'static str> {
    berth_state::is_dns_label(text).then(|| text.to_owned()).ok_or("use lowercase letters, digits and inner dashes")
}

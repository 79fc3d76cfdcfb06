use std::path::PathBuf;
use std::time::Duration;

use berth_dev::{Forwarding, Protocol};
use clap::{Args, ValueEnum};

use super::{Input, Release, Selection, Waiting, duration};

#[derive(Args)]
pub(crate) struct Dev {
    #[command(flatten)]
    pub(crate) input: Input,
    /// Leave the release in the cluster on exit
    #[arg(long)]
    pub(crate) no_cleanup: bool,
    /// Show no logs
    #[arg(long)]
    pub(crate) no_tail: bool,
    #[command(flatten)]
    pub(crate) ports: Ports,
    /// Create the namespaces that are needed and missing
    #[arg(long)]
    pub(crate) create_namespace: bool,
    /// Skip the checks of new objects, pods, quotas, rights and the project's policy
    #[arg(long)]
    pub(crate) no_preflight: bool,
    /// A folder of Config Connector's service mappings and DCL schemas
    #[arg(long, value_name = "FOLDER", help_heading = "Values")]
    pub(crate) mappings: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) waiting: Waiting,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Debug {
    /// Python's debugger
    #[arg(long, visible_alias = "protocols", default_value = "debugpy")]
    pub(crate) protocol: PythonProtocol,
    #[command(flatten)]
    pub(crate) dev: Dev,
}

#[derive(Args)]
pub(crate) struct Logs {
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Only lines that are newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub(crate) since: Option<Duration>,
    /// Print what there is, and exit
    #[arg(long)]
    pub(crate) no_follow: bool,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Ports {
    /// Open local ports; with no value, for `user` and `services`
    #[arg(long, value_name = "WHICH", num_args = 0.., require_equals = true, value_delimiter = ',')]
    port_forward: Option<Vec<Which>>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Which {
    /// Those under `portForward`
    User,
    /// Each port of the release's Services
    Services,
    /// Those of debuggers
    Debug,
    /// Each other port of its containers
    Pods,
    Off,
}

impl Ports {
    pub(crate) fn forwarding(&self, by_default: &[Forwarding]) -> Vec<Forwarding> {
        let convert = |which: &Which| match which {
            Which::User => Some(Forwarding::User),
            Which::Services => Some(Forwarding::Services),
            Which::Debug => Some(Forwarding::Debug),
            Which::Pods => Some(Forwarding::Pods),
            Which::Off => None,
        };
        match self.port_forward.as_deref() {
            None => by_default.to_vec(),
            Some([]) => [by_default, &[Forwarding::User, Forwarding::Services]].concat(),
            Some(chosen) => chosen.iter().filter_map(convert).collect(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum PythonProtocol {
    #[value(alias = "dap")]
    Debugpy,
    Ptvsd,
    Pydevd,
}

impl From<PythonProtocol> for Protocol {
    fn from(flag: PythonProtocol) -> Self {
        match flag {
            PythonProtocol::Debugpy => Self::Debugpy,
            PythonProtocol::Ptvsd => Self::Ptvsd,
            PythonProtocol::Pydevd => Self::Pydevd,
        }
    }
}

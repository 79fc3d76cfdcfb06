use std::io;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("cannot find a home folder for the sandbox; set HOME")]
    NoHome,
    #[error(
        "Berth has no download of the control plane for this system; \
         put etcd, kube-apiserver, kube-controller-manager and kube-scheduler on PATH or in KUBEBUILDER_ASSETS"
    )]
    UnsupportedSystem,
    #[error("cannot download {package}: {reason}")]
    Download { package: &'static str, reason: String },
    #[error("cannot make the sandbox's keys: {0}")]
    Keys(String),
    #[error("the sandbox did not start: {0}")]
    Start(String),
    #[error(transparent)]
    Cluster(#[from] berth_cluster::Error),
}

pub(crate) trait IoContext<T> {
    fn while_trying(self, verb: &str, path: &Path) -> Result<T, Error>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn while_trying(self, verb: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::Io { action: format!("{verb} {}", path.display()), source })
    }
}

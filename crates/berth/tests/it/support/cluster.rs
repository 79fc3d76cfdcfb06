use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::{BERTH, Outcome, skip};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster.sh");

/// A real cluster that ends with the test process, however that ends.
pub(crate) struct Cluster {
    /// Holds `admin.kubeconfig` and `audit.log`.
    pub(crate) folder: PathBuf,
    /// `XDG_STATE_HOME` for a sandbox.
    pub(crate) home: PathBuf,
    has_own_network: bool,
    reaper: Child,
}

impl Cluster {
    /// The sandbox that most tests share, each in its own namespace.
    pub(crate) fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::sandbox);
        &SHARED
    }

    pub(crate) fn sandbox() -> Self {
        let cluster = Self::unstarted_sandbox();
        Outcome::of(cluster.command(BERTH).args(["sandbox", "up", "--audit"])).ok();
        cluster
    }

    pub(crate) fn unstarted_sandbox() -> Self {
        let home = tempfile::tempdir().unwrap().keep();
        let reaper = reaper(r#"XDG_STATE_HOME=$1 "$2" sandbox down"#, &home, BERTH);
        Self { folder: home.join("berth/sandbox"), home, has_own_network: false, reaper }
    }

    /// The cluster that runs pods.
    pub(crate) fn with_kubelet() -> Option<&'static Self> {
        static SHARED: LazyLock<Cluster> = LazyLock::new(|| {
            let home = tempfile::tempdir().unwrap().keep();
            let (folder, reaper) = (home.join("cluster"), reaper(r#""$2" down "$1/cluster""#, &home, SCRIPT));
            Outcome::of(Command::new(SCRIPT).arg("up").arg(&folder)).ok();
            Cluster { folder, home, has_own_network: true, reaper }
        });
        if rustix::process::geteuid().is_root() { Some(&SHARED) } else { skip("needs root, to run a kubelet") }
    }

    pub(crate) fn kubeconfig(&self) -> PathBuf {
        self.folder.join("admin.kubeconfig")
    }

    /// Pushes a folder as an image to a registry in the cluster's network. `settings` is the image's `config`.
    pub(crate) fn push_image(&self, folder: &Path, reference: &str, settings: &str) {
        Outcome::of(Command::new(SCRIPT).arg("push").arg(&self.folder).arg(folder).args([reference, settings])).ok();
    }

    /// A command that reaches this cluster, and no other.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(if self.has_own_network { SCRIPT } else { program });
        if self.has_own_network {
            command.arg("run").arg(&self.folder).arg(program);
        }
        command.env("KUBECONFIG", self.kubeconfig()).env("XDG_STATE_HOME", &self.home);
        command.env("KUBECACHEDIR", self.home.join("kubectl"));
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.reaper.wait().unwrap();
    }
}

/// Runs `stop` when its standard input is closed, which `wait` does, and so does the end of this process.
fn reaper(stop: &str, home: &Path, program: &str) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"trap '' INT TERM; read -r _; {stop}; rm -rf "$1""#), "sh"]).arg(home).arg(program);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

//! The programs that tests and benchmarks run, each pinned.

use std::cell::Cell;
use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::Result;
use berth_sandbox::CONTROL_PLANE_PACKAGES;
use berth_sandbox::packages::Package;

const PACKAGES: [Package; 6] = [
    Package {
        file: "terraform-1.15.5-h76a2195_0.conda",
        sha256: "d44ba975db5801a2e841c0aebfc1d6743c7010450ab38d196a259102e9cb7c1e",
        bytes: 27_306_813,
        programs: &["terraform"],
    },
    Package {
        file: "opentofu-1.11.5-ha770c72_0.conda",
        sha256: "e960bb0f76a530a78c50a36f9e4cbfc69c64dcf2162382a1d250afa7f8dca27b",
        bytes: 28_523_633,
        programs: &["tofu"],
    },
    Package {
        file: "kustomize-5.8.1-ha8f183a_0.conda",
        sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
        bytes: 8_858_163,
        programs: &["kustomize"],
    },
    Package {
        file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
        sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        bytes: 26_335_888,
        programs: &["kubectl"],
    },
    Package {
        file: "kubernetes-node-1.34.3-h6950dcc_0.conda",
        sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        bytes: 41_702_021,
        programs: &["kubelet", "kube-proxy"],
    },
    Package {
        file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
        sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
        bytes: 14_583_884,
        programs: &["helm"],
    },
];

/// What `tests/cluster.sh` needs to run pods, and a registry for images and charts.
const DEBIAN_PACKAGES: [&str; 9] = [
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "docker-registry",
    "iproute2",
    "iptables",
    "nftables",
    "openssl",
    "runc",
];

/// Downloads what is missing, and gives a `PATH` that starts with all of it.
pub(crate) fn fetch() -> Result<OsString> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut folders = Vec::new();
    for package in CONTROL_PLANE_PACKAGES.iter().chain(&PACKAGES) {
        let is_announced = Cell::new(false);
        let announce = |package: &Package, _| {
            if !is_announced.replace(true) {
                eprintln!("downloading {}", package.file);
            }
        };
        match runtime.block_on(package.fetch(announce)) {
            Err(berth_sandbox::Error::UnsupportedSystem) => eprintln!("taking {:?} from PATH", package.programs),
            folder => folders.push(folder?),
        }
    }
    folders.extend(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    folders.extend(["/usr/sbin".into(), "/sbin".into()]);
    Ok(std::env::join_paths(folders)?)
}

/// Other systems than Debian's must have the same programs installed by hand.
pub(crate) fn install_system_packages() -> Result<()> {
    let query =
        Command::new("dpkg").arg("--status").args(DEBIAN_PACKAGES).stdout(Stdio::null()).stderr(Stdio::null()).status();
    if query.is_ok_and(|status| !status.success()) {
        crate::run(Command::new("apt-get").args(["update", "-qq"]))?;
        let install = ["install", "-qqy", "--no-install-recommends"];
        crate::run(
            Command::new("apt-get").args(install).args(DEBIAN_PACKAGES).env("DEBIAN_FRONTEND", "noninteractive"),
        )?;
    }
    Ok(())
}

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::packages::Package;

pub const CONTROL_PLANE_PACKAGES: [Package; 2] = [
    Package {
        file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
        sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        bytes: 62_080_794,
        programs: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
    },
    Package {
        file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        bytes: 23_939_076,
        programs: &["etcd"],
    },
];

/// Where the control plane's programs are.
pub(crate) struct Programs(BTreeMap<&'static str, PathBuf>);

impl Programs {
    /// All come from one place, so that their versions fit: `KUBEBUILDER_ASSETS`, `PATH`, or else a download.
    pub(crate) async fn find(progress: impl Fn(&Package, u64)) -> Result<Self, Error> {
        let names = || CONTROL_PLANE_PACKAGES.iter().flat_map(|package| package.programs);
        for search_path in ["KUBEBUILDER_ASSETS", "PATH"].into_iter().filter_map(std::env::var_os) {
            let find = |name| std::path::absolute(which::which_in(name, Some(&search_path), ".").ok()?).ok();
            if let Some(found) = names().map(|name| Some((*name, find(name)?))).collect() {
                return Ok(Self(found));
            }
        }
        let mut found = BTreeMap::new();
        for package in &CONTROL_PLANE_PACKAGES {
            let folder = package.fetch(&progress).await?;
            found.extend(package.programs.iter().map(|name| (*name, folder.join(name))));
        }
        Ok(Self(found))
    }

    pub(crate) fn path<'a>(&'a self, name: &'a str) -> &'a Path {
        self.0.get(name).map_or(Path::new(name), PathBuf::as_path)
    }
}

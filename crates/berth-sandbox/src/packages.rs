//! Downloads programs from conda-forge, without a conda program.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use sha2::{Digest, Sha256};

use crate::Error;
use crate::error::IoContext;

/// An archive for Linux on x86-64 whose programs need none of its dependencies.
pub struct Package {
    pub file: &'static str,
    pub sha256: &'static str,
    pub bytes: u64,
    pub programs: &'static [&'static str],
}

impl Package {
    /// The folder that holds the programs. The first call fills it, and tells `progress` the bytes so far.
    pub async fn fetch(&self, progress: impl Fn(&Self, u64)) -> Result<PathBuf, Error> {
        if !cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            return Err(Error::UnsupportedSystem);
        }
        let cache = dirs::cache_dir().ok_or(Error::NoHome)?.join("berth/programs");
        let folder = cache.join(self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2"));
        let is_complete = || self.programs.iter().all(|program| folder.join(program).is_file());
        if is_complete() {
            return Ok(folder);
        }
        fs::create_dir_all(&folder).while_trying("create", &folder)?;
        let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(PathBuf::new()));
        let url = format!("{}{}", channel.platform_url(Subdir::Linux64), self.file);
        self.install(&url, &folder, progress).await?;
        if is_complete() { Ok(folder) } else { Err(self.failure("it lacks a program")) }
    }

    async fn install(&self, url: &str, folder: &Path, progress: impl Fn(&Self, u64)) -> Result<(), Error> {
        let mut archive = tempfile::tempfile_in(folder).while_trying("write in", folder)?;
        let network = |error: reqwest::Error| {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            self.failure(&causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
        };
        let patience = Duration::from_secs(60);
        let client =
            reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build().map_err(network)?;
        let mut response =
            client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(network)?;
        let (mut hash, mut received) = (Sha256::new(), 0);
        while let Some(chunk) = response.chunk().await.map_err(network)?.filter(|_| received <= self.bytes) {
            archive.write_all(&chunk).while_trying("write in", folder)?;
            hash.update(&chunk);
            received += chunk.len() as u64;
            progress(self, received);
        }
        if hex::encode(hash.finalize()) != self.sha256 {
            return Err(self.failure("its SHA-256 is not the pinned one"));
        }
        self.unpack(archive, folder).while_trying("unpack into", folder)
    }

    fn unpack(&self, mut archive: File, folder: &Path) -> io::Result<()> {
        archive.rewind()?;
        let Some(stem) = self.file.strip_suffix(".conda") else {
            return self.extract(bzip2::read::BzDecoder::new(archive), folder);
        };
        let mut zip = zip::ZipArchive::new(archive)?;
        self.extract(zstd::Decoder::new(zip.by_name(&format!("pkg-{stem}.tar.zst"))?)?, folder)
    }

    /// Each program appears whole or not at all, whoever else is unpacking it and whenever this is killed.
    fn extract(&self, tar: impl Read, folder: &Path) -> io::Result<()> {
        let staging = tempfile::tempdir_in(folder)?;
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(program) = self.programs.iter().find(|program| Path::new("bin").join(program) == path) {
                entry.unpack(staging.path().join(program))?;
                fs::rename(staging.path().join(program), folder.join(program))?;
            }
        }
        Ok(())
    }

    fn failure(&self, reason: &str) -> Error {
        Error::Download { package: self.file, reason: reason.to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_download_with_another_hash_is_not_unpacked() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/tool.conda", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nother").unwrap();
        });
        let folder = tempfile::tempdir().unwrap();
        let package = Package { file: "tool.conda", sha256: "00", bytes: 5, programs: &["tool"] };
        let error = package.install(&url, folder.path(), |_, _| {}).await.unwrap_err();
        assert_eq!(error.to_string(), "cannot download tool.conda: its SHA-256 is not the pinned one");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

mod cluster;
pub(crate) mod manifests;
mod outcome;
pub(crate) mod proxy;
mod scene;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub(crate) use cluster::Cluster;
pub(crate) use outcome::{Outcome, Running};
pub(crate) use scene::Scene;

pub(crate) const BERTH: &str = env!("CARGO_BIN_EXE_berth");

pub(crate) fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// Says that the current test is skipped, past the harness's capture. In CI that is a failure.
pub(crate) fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "this test {reason}, and CI must not skip it");
    _ = writeln!(std::io::stderr(), "skipped: {} {reason}", std::thread::current().name().unwrap());
    None
}

/// Test data that is kept beside the repository.
pub(crate) fn shared(path: &str) -> Option<PathBuf> {
    workspace().join("../shared").join(path).canonicalize().ok().or_else(|| skip("needs ../shared"))
}

/// Other projects' real manifests.
pub(crate) fn corpus(path: &str) -> Option<PathBuf> {
    shared(&format!("corpus/apps/{path}"))
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// `SEED` varies the tests that draw at random.
pub(crate) fn seed() -> u64 {
    std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap())
}

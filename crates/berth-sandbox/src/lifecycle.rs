//! Starts, finds and stops the supervisor.
//!
//! File locks tell what is alive, since the kernel frees them however a process ends. A process ID is used only while
//! a lock proves that it has not been given to anything else.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use crate::control_plane::ControlPlane;
use crate::credentials::{self, ADMIN, write_private};
use crate::error::IoContext;
use crate::packages::Package;
use crate::{Error, Programs, node};

/// Locked by the supervisor.
const SUPERVISOR: &str = "supervisor.lock";
/// Locked by the supervisor and all its children, and holds their process group's ID.
const GROUP: &str = "group.lock";
/// Written last, and holds the settings.
const READY: &str = "ready";
const FAILURE: &str = "failure";

const START_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// Log each request made with the sandbox's kubeconfig to `audit.log`.
    pub audit: bool,
    /// Leave out the controllers, the scheduler and the node.
    pub api_only: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    /// As after a reboot. Its data is still there.
    Stopped,
    Absent,
}

/// The current user's sandbox.
pub struct Sandbox {
    folder: PathBuf,
}

impl Sandbox {
    pub fn locate() -> Result<Self, Error> {
        let state = dirs::state_dir().or_else(dirs::data_local_dir).ok_or(Error::NoHome)?;
        Ok(Self { folder: state.join("berth/sandbox") })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join(credentials::kubeconfig_name(ADMIN))
    }

    pub fn read_kubeconfig(&self) -> Result<String, Error> {
        fs::read_to_string(self.kubeconfig()).while_trying("read", &self.kubeconfig())
    }

    /// Those of the running sandbox.
    pub fn settings(&self) -> Settings {
        serde_json::from_slice(&fs::read(self.folder.join(READY)).unwrap_or_default()).unwrap_or_default()
    }

    pub fn state(&self) -> State {
        match self.is_locked(SUPERVISOR) && self.folder.join(READY).exists() {
            true => State::Running,
            false if self.folder.exists() => State::Stopped,
            false => State::Absent,
        }
    }

    /// Starts the sandbox unless it runs. `supervisor` must call [`Self::supervise`].
    pub async fn up(&self, mut supervisor: Command, progress: impl Fn(&Package, u64)) -> Result<(), Error> {
        let _turn = self.take_turn()?;
        if self.state() == State::Running {
            return Ok(());
        }
        Programs::find(progress).await?;
        self.kill()?;
        let private = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        private
            .and_then(|()| fs::set_permissions(&self.folder, Permissions::from_mode(0o700)))
            .while_trying("create", &self.folder)?;
        for marker in [READY, FAILURE] {
            _ = fs::remove_file(self.folder.join(marker));
        }
        let spawned = supervisor.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut supervisor = spawned.while_trying("start", &self.folder)?;
        let started = Instant::now();
        while !self.folder.join(READY).exists() {
            if !matches!(supervisor.try_wait(), Ok(None)) || started.elapsed() > START_TIMEOUT {
                self.kill()?;
                let reason = fs::read_to_string(self.folder.join(FAILURE));
                return Err(Error::Start(
                    reason.unwrap_or_else(|_| format!("see the logs in {}", self.folder.display())),
                ));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    /// Stops the sandbox and deletes everything in it.
    pub fn down(&self) -> Result<(), Error> {
        let _turn = self.take_turn()?;
        if self.state() == State::Absent {
            return Ok(());
        }
        self.kill()?;
        fs::remove_dir_all(&self.folder).while_trying("remove", &self.folder)
    }

    /// Runs the sandbox in this process until a part of it fails.
    pub async fn supervise(&self, settings: &Settings) -> Error {
        let Err(error) = self.run(settings).await;
        let reason = if let Error::Start(reason) = &error { reason.clone() } else { error.to_string() };
        _ = fs::write(self.folder.join(FAILURE), reason);
        error
    }

    async fn run(&self, settings: &Settings) -> Result<std::convert::Infallible, Error> {
        // A session of its own outlives the terminal, and makes the whole sandbox one process group.
        let group = rustix::process::setsid().map_err(Into::into).while_trying("detach", &self.folder)?;
        let _supervisor = lock(&self.folder.join(SUPERVISOR))?;
        write_private(&self.folder.join(GROUP), &group.as_raw_nonzero().to_string())?;
        let alive = lock(&self.folder.join(GROUP))?;

        let mut control_plane = ControlPlane::new(&self.folder, Programs::find(|_, _| {}).await?, &alive);
        let cluster = control_plane.start(settings).await?;
        if !settings.api_only {
            node::register(&cluster).await?;
        }
        write_private(&self.folder.join(READY), &serde_json::json!(settings).to_string())?;
        Err(tokio::select! {
            error = control_plane.failure() => error,
            error = node::play(&cluster), if !settings.api_only => error.into(),
        })
    }

    fn kill(&self) -> Result<(), Error> {
        let path = self.folder.join(GROUP);
        if !self.is_locked(GROUP) {
            return Ok(());
        }
        let group = fs::read_to_string(&path)
            .while_trying("read", &path)?
            .parse()
            .ok()
            .filter(|id| *id > 1)
            .and_then(Pid::from_raw);
        let group = group.ok_or(std::io::ErrorKind::InvalidData.into()).while_trying("read", &path)?;
        kill_process_group(group, Signal::KILL).map_err(Into::into).while_trying("stop", &self.folder)?;
        lock(&path).map(drop)
    }

    fn is_locked(&self, name: &str) -> bool {
        File::open(self.folder.join(name)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Keeps two commands from starting or stopping the sandbox at once.
    fn take_turn(&self) -> Result<File, Error> {
        let parent = self.folder.parent().unwrap_or(&self.folder);
        DirBuilder::new().recursive(true).mode(0o700).create(parent).while_trying("create", parent)?;
        lock(&self.folder.with_extension("lock"))
    }
}

fn lock(path: &Path) -> Result<File, Error> {
    let file = OpenOptions::new().read(true).append(true).create(true).open(path);
    file.and_then(|file| file.lock().map(|()| file)).while_trying("lock", path)
}

//! Runs docker, kind, k3d and build commands.

use std::process::Stdio;
use std::time::Duration;

use berth_manifest::Diagnostic;
use rustix::process::{Pid, Signal};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::Command;

use crate::Reporter;

/// How long output is read after the program has ended, since its children may keep the pipes open.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// Ends a program that is abandoned, with all that it has started.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            _ = rustix::process::kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Its output is shown under `name`, as it comes.
pub(crate) async fn run(command: &mut Command, name: &str, reporter: &Reporter) -> Result<(), Diagnostic> {
    let program = command.as_std().get_program().display().to_string();
    let unable = |error| Diagnostic::new(format!("cannot run `{program}` for {name}: {error}"));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(unable)?;
    let mut group = Group(child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)));
    let (stdout, stderr) = (relay(child.stdout.take(), name, reporter), relay(child.stderr.take(), name, reporter));
    tokio::select! {
        _ = async { tokio::join!(stdout, stderr) } => {}
        () = async { _ = child.wait().await; tokio::time::sleep(LAST_WORDS).await } => {}
    }
    let status = child.wait().await.map_err(unable)?;
    group.0.take();
    if status.success() { Ok(()) } else { Err(Diagnostic::new(format!("`{program}` failed for {name} ({status})"))) }
}

async fn relay(stream: Option<impl AsyncRead + Unpin>, name: &str, reporter: &Reporter) {
    let Some(mut lines) = stream.map(|stream| BufReader::new(stream).split(b'\n')) else { return };
    while let Ok(Some(line)) = lines.next_segment().await {
        reporter.output(name, &String::from_utf8_lossy(&line));
    }
}

/// The settings of an image that the local Docker has.
pub(crate) async fn local_image(reference: &str) -> Option<Value> {
    let mut inspect = Command::new("docker");
    inspect.args(["image", "inspect", "--format", "{{json .Config}}", "--", reference]).kill_on_drop(true);
    let output = inspect.stdin(Stdio::null()).output().await.ok().filter(|output| output.status.success())?;
    Some(serde_json::from_slice(&output.stdout).unwrap_or_default())
}

use std::process::Stdio;

use crate::support::manifests::*;
use crate::support::{BERTH, Running, Scene};

/// Runs a shell command on a pseudo-terminal.
pub(crate) fn on_terminal(scene: &Scene<'_>, command: &str) -> Running {
    let mut script = scene.command("script", "--quiet --return /dev/null --command");
    script.arg(format!("stty cols 80 rows 24; {command} -n {}", scene.namespace));
    Running::start(
        script.env("BERTH", BERTH).env("TERM", "xterm").env("SHELL", "/bin/sh").env_remove("NO_COLOR").env_remove("CI"),
    )
}

#[test]
fn a_terminal_is_asked_before_anything_is_written() {
    let scene = Scene::new();
    scene.app(&[&deployment("web", 1)]);
    on_terminal(&scene, "$BERTH deploy app.yaml")
        .until("[y/N]")
        .send("\n")
        .finish()
        .exits(3)
        .says("\u{1b}[32m+ create");
    assert!(scene.names("deployments,secrets").is_empty());

    on_terminal(&scene, "NO_COLOR=1 $BERTH deploy - <app.yaml")
        .until("[y/N]")
        .send("y\n")
        .finish()
        .ok()
        .says("written")
        .omits("\u{1b}[32m");
    on_terminal(&scene, "$BERTH deploy app.yaml").finish().ok().omits("[y/N]");
    on_terminal(&scene, "$BERTH delete").until("[y/N]").send("yes\n").finish().ok();
    assert!(scene.names("deployments,secrets").is_empty());
}

#[test]
fn a_closed_pipe_does_not_stop_a_deploy_and_a_full_disk_is_an_error() {
    let scene = Scene::new();
    scene.app(&[&config_map("a", "")]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut deploy = scene.command(BERTH, "deploy app.yaml --yes --json -n $NS");
    assert!(deploy.stdout(writer).status().unwrap().success());
    scene.berth("list").ok().says("deployed").omits("\u{1b}");

    let full = std::fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    let output = scene.command(BERTH, "render app.yaml").stdout(full).stderr(Stdio::piped()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot write the output"));
}

//! The first steps: installing Berth, and writing a project.

use std::process::Command;

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Scene};

#[test]
fn init_writes_a_project_that_renders_what_the_folder_has() {
    let scene = Scene::offline();
    scene.write("My Shop/k8s/a.yaml", &config_map("a", "")).write("My Shop/k8s/more/b.yaml", &config_map("b", ""));
    scene
        .write("My Shop/ci/c.yaml", &config_map("c", ""))
        .write("My Shop/ci/steps.yaml", "steps: []")
        .write("My Shop/package.json", "{}");
    scene.write("My Shop/chart/Chart.yaml", "name: c").write("My Shop/chart/templates/d.yaml", &config_map("d", ""));
    let init = || Outcome::of(scene.command(BERTH, "init").arg("My Shop"));
    init().ok();
    assert_eq!(
        scene.read("My Shop/berth.yaml"),
        "name: \"my-shop\"\nsources:\n  - manifests: [\"ci/c.yaml\", \"k8s\"]\n  # - chart: \"chart\"\n"
    );
    assert_eq!(
        names(&Outcome::of(scene.command(BERTH, "render --json").arg("My Shop")).ok().objects()),
        ["c", "a", "b"]
    );
    init().exits(2).says("is a project already");

    scene.write("k/base/kustomization.yaml", "resources: [a.yaml]").write("k/base/a.yaml", &config_map("a", ""));
    scene.write("k/prod/kustomization.yaml", "resources: [../base]").write("empty/README.md", "");
    assert_eq!(
        scene.run(BERTH, "init k --name k -n x").ok().stdout,
        "name: \"k\"\nnamespace: \"x\"\nsources:\n  - kustomize: \"prod\"\n"
    );
    scene.run(BERTH, "init empty").exits(2).says("has no manifest");
}

#[test]
fn the_archive_and_the_package_deploy_an_app_also_as_kubectls_plugin() {
    let scene = Scene::new();
    let xtask = std::path::Path::new(BERTH).with_file_name("xtask");
    let packed =
        Outcome::of(Command::new(xtask).args(["dist", "--program", BERTH, "--output"]).arg(scene.path("dist")))
            .ok()
            .stdout;
    let [archive, package] = packed.lines().collect::<Vec<_>>().try_into().unwrap();
    scene.write(".bin/.keep", "").write("unpacked/.keep", "");
    scene.run("tar", &format!("-xf {archive} --strip-components 1 -C unpacked")).ok();
    scene.run("dpkg-deb", &format!("--extract {package} installed")).ok();
    scene.run("unpacked/bin/berth", "deploy unpacked/share/doc/berth/examples/shop -n $NS --yes").ok();
    std::os::unix::fs::symlink(scene.path("installed/usr/bin/kubectl-berth"), scene.path(".bin/kubectl-berth"))
        .unwrap();
    scene
        .run("kubectl", "berth deploy installed/usr/share/doc/berth/examples/shop -n $NS --yes")
        .ok()
        .says("No changes");
    scene.run("kubectl", "berth deploy --help").ok().says("Usage: kubectl berth deploy");
    scene.run("zcat", "installed/usr/share/man/man1/berth-deploy.1.gz").ok().says(".TH berth-deploy");
    scene.run("bash", "-n installed/usr/share/bash-completion/completions/berth").ok();
    assert!(scene.read("unpacked/share/doc/berth/THIRD-PARTY-NOTICES").contains("tokio v"));
}

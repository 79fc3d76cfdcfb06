//! The manual says what the program does.

use std::path::PathBuf;

use crate::support::{BERTH, Cluster, Outcome, Scene, workspace};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = workspace().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = docs
        .filter(|path| path.extension().unwrap() == "md")
        .chain(["README.md", "CHANGELOG.md"].map(|name| workspace().join(name)));
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let of_page = |text: &str| {
        text.split("```")
            .skip(1)
            .step_by(2)
            .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
            .map(String::from)
            .collect::<Vec<_>>()
    };
    pages().iter().flat_map(|(_, text)| of_page(text)).collect()
}

#[test]
fn the_command_reference_is_current_and_has_an_example_for_each() {
    let made = Scene::offline().run(BERTH, "manual").ok().stdout;
    let stored = std::fs::read_to_string(workspace().join("docs/commands.md")).unwrap();
    assert!(made == stored, "run `berth manual > docs/commands.md`");
    assert!(!made.contains("```sh\n\n"), "a command has no example");
}

#[test]
fn every_command_of_an_example_has_its_flags() {
    let scene = Scene::offline();
    let scripts = blocks("sh").join("\n").replace("\\\n", " ");
    let commands = scripts.split(['\n', '|']).map(str::trim).filter_map(|line| line.strip_prefix("berth "));
    let commands: Vec<_> =
        commands.map(|command| command.split(['<', '>', '#']).next().unwrap().split(" -- ").next().unwrap()).collect();
    assert!(commands.len() > 40);
    for command in commands {
        scene.run(BERTH, &format!("{command} --help")).ok();
    }
}

#[test]
fn every_project_of_an_example_is_read() {
    let is_project =
        |block: &String| ["name:", "params:", "policy:", "hooks:"].iter().any(|key| block.starts_with(key));
    let projects: Vec<_> = blocks("yaml").into_iter().filter(is_project).collect();
    assert!(projects.len() > 3);
    for project in projects {
        let scene = Scene::offline();
        // The project is read first, and its sources only once there is a cluster.
        let values = if project.contains("apiKey") { "--set apiKey=a" } else { "" };
        scene
            .write("berth.yaml", &project)
            .run(BERTH, &format!("plan --name a --context absent {values}"))
            .says("absent");
    }
}

#[test]
fn each_session_prints_what_it_shows() {
    let cluster = Cluster::sandbox();
    let scene = Scene::without_namespace(&cluster);
    std::os::unix::fs::symlink(workspace().join("examples"), scene.path("examples")).unwrap();
    scene.script(".bin/berth", &format!("exec env -u BERTH_NAME {BERTH} \"$@\""));
    let shell = |command: &str| Outcome::of(scene.command("sh", "-c").arg(format!("exec 2>&1; {command}"))).stdout;
    assert!(shell("berth deploy examples/shop --sandbox --yes").contains("Deployed"));
    let sessions = format!("\n{}", blocks("console").concat());
    assert!(sessions.matches("\n$ ").count() > 3);
    for step in sessions.split("\n$ ").skip(1) {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        assert_eq!(shell(command).trim_end(), shown.trim_end(), "{command}");
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for (path, text) in pages() {
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let headings = std::fs::read_to_string(&target).unwrap_or_default();
            let has_heading =
                heading.is_empty() || headings.lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(target.exists() && has_heading, "{} links to {link}", path.display());
        }
    }
}

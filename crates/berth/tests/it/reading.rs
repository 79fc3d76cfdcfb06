use std::os::unix::fs::PermissionsExt;

use berth_manifest::ValueExt;
use serde_json::{Value, json};

use crate::support::manifests::*;
use crate::support::{BERTH, Outcome, Running, Scene};

fn rendered_names(outcome: Outcome) -> Vec<String> {
    outcome.ok().values().iter().map(|event| event["object"]["metadata"]["name"].text().to_owned()).collect()
}

/// The objects that kubectl finds in a file.
pub(crate) fn kubectl_reads(scene: &Scene<'_>, file: &str) -> Vec<Value> {
    scene.run("kubectl", &format!("label --local --recursive -f {file} -o json absent-")).ok().values()
}

#[test]
fn reads_files_folders_globs_and_stdin_without_a_cluster() {
    let scene = Scene::offline();
    scene.write("k8s/b.yaml", &config_map("b", "")).write("k8s/deep/c.YML", &config_map("c", ""));
    scene.write("k8s/a.json", r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#);
    scene.write("k8s/README.md", "# Not a manifest").write("k8s/.github/ci.yaml", "on: push");
    scene.write("odd.txt", &config_map("odd", ""));

    assert_eq!(rendered_names(scene.run(BERTH, "render --json k8s k8s/b.yaml odd.txt")), ["a", "b", "c", "odd"]);
    assert_eq!(rendered_names(scene.run(BERTH, "render --json k8s/**/*.yaml")), ["b"]);
    let piped = Running::start(&mut scene.command(BERTH, "render --json -")).send(&config_map("piped", ""));
    assert_eq!(rendered_names(piped.finish()), ["piped"]);
    scene.run(BERTH, "render k8s/*.toml missing").exits(2).says("k8s/*.toml has no .yaml").says("cannot read missing");
}

#[test]
fn files_saved_on_windows_give_the_clean_result() {
    let scene = Scene::offline();
    let clean = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    café\n    bar\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    scene.write("clean.yaml", clean).write("utf8.yaml", &windows);
    std::fs::write(scene.path("utf16.yaml"), windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();
    std::fs::write(scene.path("latin1.yaml"), clean.chars().map(|c| c as u8).collect::<Vec<_>>()).unwrap();

    assert_eq!(scene.render("utf8.yaml"), scene.render("clean.yaml"));
    assert_eq!(scene.render("utf16.yaml"), scene.render("clean.yaml"));
    scene.run(BERTH, "render latin1.yaml").exits(2).says("latin1.yaml is not valid UTF-8 at line 7");
}

#[test]
fn every_input_error_comes_in_one_run_with_its_place() {
    let scene = Scene::offline();
    scene.write("k8s/a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  name: b\n");
    scene.write(
        "k8s/b.yaml",
        &format!("{0}\n---\n{0}\n---\napiVersion: v1\nmetadata: {{name: x}}\n", config_map("twice", "")),
    );
    scene.write("k8s/c.yaml", "kind: Secret\nstringData:\n  password: \"hunter2\n");
    scene.write("k8s/d.yaml", "kind: Pod\nmetadata:\n  name: {{ .Release.Name }}\n");
    scene
        .run(BERTH, "deploy k8s --yes --server https://127.0.0.1:1")
        .exits(2)
        .says("error: duplicate key `name`\n --> k8s/a.yaml:5:3\n  |\n5 |   name: b\n  |   ^^^^\n")
        .says_in_order(&[
            "has no `kind`",
            "k8s/b.yaml:13:1",
            "invalid YAML",
            "k8s/c.yaml:3",
            "k8s/d.yaml:3",
            "starts a template",
        ])
        .says_in_order(&["ConfigMap twice is defined twice", "k8s/b.yaml:10:9", "first defined at k8s/b.yaml:4:9"])
        .omits("hunter2");
}

#[test]
fn scalars_read_and_render_as_kubectl_has_them() {
    const PIECES: &[&str] =
        &["0", "1", "7", "8", "_", ".", "e", "E", "x", "X", "o", "O", "b", "B", "F", "+", "-", ":", "y", "n"];
    let scene = Scene::offline();
    let mut random = fastrand::Rng::with_seed(7);
    let mut scalar = || (0..random.usize(1..6)).map(|_| PIECES[random.usize(..PIECES.len())]).collect::<String>();
    let mut texts: Vec<_> = (0..5000).map(|_| scalar()).filter(|text| text != "-" && !text.ends_with(':')).collect();
    texts.extend(
        ["Yes", "oFF", "~", "Null", "=", "2001-01-02", "2001-01-02T03:04:05Z", "18446744073709551615", "1e30"]
            .map(Into::into),
    );
    let header = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a, labels: {a: b}}\n";
    let plain: String = texts.iter().map(|text| format!("- {text}\n")).collect();
    texts.extend(
        ["a\u{85}b", "a\u{2028}b\n", " a\n\tb\n\n", "\u{7f}", "<<", "- a", "a: b #c", "😀\u{feff}"].map(Into::into),
    );
    let keyed: Value = texts.iter().map(|text| (text.clone(), json!(text))).collect();
    scene.write(
        "plain.yaml",
        &format!("{header}base: &base {{a: 1, on: 2}}\nmerged: {{a: 0, <<: *base}}\nitems2:\n{plain}"),
    );
    scene.write("strings.json", &json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a", "labels": {"a": "b"}}, "spec": keyed}).to_string());

    for file in ["plain.yaml", "strings.json"] {
        scene.run(BERTH, &format!("render {file} --output rendered.yaml")).ok();
        let expected = kubectl_reads(&scene, file).remove(0);
        for found in [scene.render(file).remove(0), kubectl_reads(&scene, "rendered.yaml").remove(0)] {
            for (index, (found, expected)) in found["items2"].items().iter().zip(expected["items2"].items()).enumerate()
            {
                assert_eq!(found, expected, "{}", texts[index]);
            }
            for (key, expected) in expected["spec"].entries() {
                assert_eq!(found["spec"][key], *expected, "{key:?}");
            }
            assert!(found == expected, "{file} differs");
        }
    }
    assert_eq!(scene.path("rendered.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn render_sets_the_namespace_only_where_one_belongs() {
    let scene = Scene::offline();
    scene.app(&[
        &config_map("a", ""),
        &config_map("b\n  namespace: own", ""),
        "{apiVersion: v1, kind: Namespace, metadata: {name: c}}",
    ]);
    let namespaces = scene
        .render("app.yaml -n given")
        .iter()
        .map(|object| object["metadata"]["namespace"].clone())
        .collect::<Value>();
    assert_eq!(namespaces, json!(["given", "own", null]));
}

#[test]
fn every_kind_of_file_may_be_saved_on_windows_in_a_folder_with_spaces() {
    let files = [
        (
            "berth.yaml",
            "--- # the app\nname: a\nsources: [{manifests: [mes données]}]\nparams:\n  word: {}\n".to_owned(),
        ),
        ("values.yaml", "# nothing yet\nword:\tcafé\t# a tab\n".into()),
        ("policy.yaml", "RegistryEnforcer:\n  registries: [other.test]\n---\n".into()),
        (
            "mes données/é.yaml",
            pod("a", IMAGE).replace("name: a", "name: a\n  annotations: {word: '${{ params.word }}'}"),
        ),
    ];
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let scene = Scene::offline();
        scene.write("mes données/README.md", "# Not a manifest");
        files.iter().for_each(|(name, text)| std::fs::write(scene.path(name), encode(text)).unwrap());
        assert_eq!(scene.render("--values values.yaml")[0]["metadata"]["annotations"]["word"], "café");
        scene.run(BERTH, "check --values values.yaml --policy policy.yaml").exits(3).says("mes données/é.yaml:6:");
    }
    let scene = Scene::offline();
    scene
        .app(&["kind: Pod\nmetadata:\n\tname: a"])
        .run(BERTH, "render app.yaml")
        .exits(2)
        .says("tab")
        .says("app.yaml:3");
}

#[test]
fn input_past_a_limit_is_refused_under_a_memory_cap() {
    let scene = Scene::new();
    // The allocator reserves by the gigabyte.
    let capped = |arguments: &str| scene.run("prlimit", &format!("--data=3000000000 {BERTH} {arguments}"));
    let doubling: String = (1..60).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    scene.write("aliases.yaml", &format!("a0: &a0 text\n{doubling}")).write("deep.json", &"[".repeat(1_000_000));
    capped("render aliases.yaml").exits(2).says("aliases");
    capped("render deep.json").exits(2).says("recursion limit");
    capped("render /dev/zero").exits(2).says("limit of 256 MiB");
    scene.write("berth.yaml", "sources: [{manifests: [app.yaml]}]");
    let grown = (0..9).fold("'0123456789'".to_owned(), |inner, _| format!("[{inner}].map(s, s+s+s+s+s+s+s+s+s+s)[0]"));
    scene.app(&[&config_map("a", &format!("a: \"${{{{ {grown} }}}}\""))]);
    capped("render").exits(2).says("limit");

    scene.script("bomb", "head -c 400000000 /dev/zero | gzip -1 | head -c 1400000 >state").run("./bomb", "").ok();
    let piece = std::fs::read(scene.path("state")).unwrap();
    for (name, part) in ["", "-part-1"].into_iter().zip(piece.chunks(700_000)) {
        std::fs::write(scene.path("tfstate"), part).unwrap();
        scene.kubectl(&format!("create secret generic tfstate-default-bomb{name} --from-file tfstate")).ok();
    }
    scene.kubectl("label secrets --all tfstate=true tfstateSecretSuffix=bomb tfstateWorkspace=default").ok();
    capped("tfstate pull --secret-suffix bomb -n $NS").says("expands past the limit of 256 MiB");
}

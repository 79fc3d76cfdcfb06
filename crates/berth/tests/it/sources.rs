//! Sources that are not local files, against servers on loopback.

use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;

use berth_manifest::ValueExt;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::manifests::*;
use crate::support::proxy::{Request, respond, serve};
use crate::support::{BERTH, Outcome, Running, Scene, eventually, skip};

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Serves a folder's files, and lists them as S3 and Cloud Storage do. A bucket wants a credential.
fn serve_folder(folder: PathBuf, keys: &'static [&'static str]) -> String {
    serve(move |client| {
        let request = Request::read(&client)?;
        let target = request.line.split(' ').nth(1).unwrap().replace("%2F", "/").replace("%2E", ".");
        let (path, query) = target.split_once('?').unwrap_or((&target, ""));
        if path.starts_with("/bucket")
            && !request.header("authorization").is_some_and(|login| login.contains("local-key"))
        {
            return respond(&client, 403, "", b"");
        }
        if query.contains("list-type=2") {
            let prefix = query.split('&').find_map(|pair| pair.strip_prefix("prefix=")).unwrap_or_default();
            let entry = |key| {
                format!(
                    "<Contents><Key>{key}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
                )
            };
            let entries: String = keys.iter().filter(|key| key.starts_with(prefix)).map(entry).collect();
            return respond(&client, 200, "", format!("<ListBucketResult>{entries}</ListBucketResult>").as_bytes());
        }
        match std::fs::read(folder.join(&path[1..])) {
            Ok(body) => respond(&client, 200, "etag: a\r\nlast-modified: Wed, 01 Jan 2020 00:00:00 GMT\r\n", &body),
            Err(_) => respond(&client, 404, "", config_map("error-page", "").as_bytes()),
        }
    })
}

#[test]
fn a_url_is_checked_by_its_status_and_its_pin() {
    let scene = Scene::offline();
    let manifest = config_map("served", "");
    let server = serve_folder(scene.write("app.yaml", &manifest).path(""), &[]);
    assert_eq!(names(&scene.render(&format!("http://{server}/app.yaml#sha256={}", sha256(&manifest)))), ["served"]);
    scene.run(BERTH, &format!("render http://{server}/app.yaml#sha256=00")).exits(2).says("not the pinned one");
    scene
        .run(BERTH, &format!("render http://me:marked@{server}/absent.yaml?token=marked"))
        .exits(2)
        .says("404 Not Found")
        .omits("marked");
    scene.run(BERTH, "render http://example.invalid/app.yaml").exits(2).says("use https://");
}

#[test]
fn an_https_url_needs_a_trusted_certificate() {
    let scene = Scene::offline();
    let subject = "-subj /CN=local -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
    scene
        .app(&[&config_map("served", "")])
        .run("openssl", &format!("req -x509 -newkey rsa:2048 -nodes -keyout key -out cert {subject}"))
        .ok();
    let address = free_address();
    let _server =
        Running::start(&mut scene.command("openssl", &format!("s_server -WWW -key key -cert cert -accept {address}")))
            .until("ACCEPT");
    let render = || scene.command(BERTH, &format!("render --json https://{address}/app.yaml"));
    Outcome::of(&mut render()).exits(2).says("certificate");
    assert_eq!(names(&Outcome::of(render().env("SSL_CERT_FILE", "cert")).ok().objects()), ["served"]);
}

#[test]
fn buckets_are_read_by_name_folder_and_glob() {
    const KEYS: [&str; 4] = ["k8s/a.yaml", "k8s/b.yaml", "k8s/deep/c.yaml", "k8s/notes.txt"];
    let scene = Scene::offline();
    for (key, name) in KEYS.iter().zip(["a", "b", "c", "notes"]) {
        scene.write(&format!("bucket/{key}"), &config_map(name, ""));
    }
    let endpoint = format!("http://{}", serve_folder(scene.path(""), &KEYS));
    let render = |input: String| {
        let mut command = scene.command(BERTH, &format!("render --json {input}"));
        command.env_clear().envs([
            ("AWS_ENDPOINT", endpoint.as_str()),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_ACCESS_KEY_ID", "local-key"),
            ("AWS_SECRET_ACCESS_KEY", "local"),
        ]);
        Outcome::of(command.envs([
            ("GOOGLE_BASE_URL", endpoint.as_str()),
            ("GOOGLE_ALLOW_HTTP", "true"),
            ("GOOGLE_BEARER_TOKEN", "local-key"),
        ]))
    };
    for scheme in ["s3", "gs"] {
        for (key, expected) in [
            ("k8s/a.yaml", &["a"][..]),
            ("k8s/*", &["a", "b"]),
            ("k8s/**/[bc].yaml", &["b", "c"]),
            ("k8s/", &["a", "b", "c"]),
        ] {
            assert_eq!(names(&render(format!("{scheme}://bucket/{key}")).ok().objects()), expected, "{scheme} {key}");
        }
        render(format!("{scheme}://bucket/other/*")).exits(2).says("has no .yaml");
        render(format!("{scheme}://bucket/absent.yaml")).exits(2).says("not found");
    }

    // A Marketplace app's reporting secret comes the same way.
    let typed =
        |name: &str, kind: &str| format!("  {name}: {{type: string, x-google-marketplace: {{type: {kind}}}}}\n");
    let properties =
        [typed("name", "NAME"), typed("namespace", "NAMESPACE"), typed("report", "REPORTING_SECRET")].concat();
    scene.write("app/schema.yaml", &format!("applicationApiVersion: v1beta1\nproperties:\n{properties}"));
    scene
        .write("app/manifest/all.yaml", &config_map("own", ""))
        .write("bucket/usage.yaml", &secret("usage", "key: YQ=="));
    let with = |key: &str| render(format!("app --offline --name shop -n shop --set report=gs://bucket/{key}"));
    assert!(with("usage.yaml").ok().objects().iter().any(|object| object["metadata"]["name"] == "shop-report"));
    with("k8s/a.yaml").exits(2).says("must lead to a Secret");
}

fn package_chart(scene: &Scene<'_>) {
    scene
        .write("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.2.3}")
        .write("web/templates/a.yaml", &config_map("v{{ .Chart.Version }}", ""));
    scene.run("helm", "package web").ok();
}

#[test]
fn a_chart_comes_from_an_archive_or_a_repository() {
    let scene = Scene::offline();
    package_chart(&scene);
    let repo = format!("http://{}", serve_folder(scene.path(""), &[]));
    scene.run("helm", &format!("repo index . --url {repo}")).ok();
    assert_eq!(names(&scene.render("web-1.2.3.tgz")), ["v1.2.3"]);

    std::fs::remove_dir_all(scene.path("web")).unwrap();
    let project = |version| {
        scene.write("berth.yaml", &format!("sources: [{{chart: web, repo: '{repo}', version: '{version}'}}]"))
    };
    assert_eq!(names(&project("^1.0.0").render("")), ["v1.2.3"]);
    project("2.0.0").run(BERTH, "render").exits(2).says("Helm cannot render web");
}

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[test]
fn charts_and_digests_come_from_a_registry_with_dockers_credentials() {
    if !std::path::Path::new("/usr/bin/docker-registry").exists() {
        return skip("needs Debian's docker-registry, which `cargo xtask test` installs as root").unwrap_or(());
    }
    let (scene, address) = (Scene::offline(), free_address());
    let config = json!({
        "version": "0.1",
        "storage": {"inmemory": {}},
        "http": {"addr": address},
        "auth": {"htpasswd": {"realm": "test", "path": "logins"}},
    });
    // The login is `user`, with the password `password`.
    scene
        .write("registry.yaml", &config.to_string())
        .write("logins", "user:$2y$04$aRBY6F1HTCetieq6k7G1zuBYMIFFgv.zwycz7SnuxBzTasGDzveoS\n");
    let _registry = Running::start(&mut scene.command("docker-registry", "serve registry.yaml"));
    eventually("the registry listens", || TcpStream::connect(&address).is_ok());
    package_chart(&scene);
    scene.app(&[&pod("a", "app"), &pod("b", "unreachable.invalid/stock")]);
    let pin = format!("app.yaml --digest-source remote --image app={address}/charts/web:1.2.3");
    scene.run(BERTH, &format!("render {pin}")).exits(2).says("cannot find the digest");

    scene.write(".home/config.json", &json!({"auths": {&address: {"auth": "dXNlcjpwYXNzd29yZA=="}}}).to_string());
    let pushed = scene.run("helm", &format!("push web-1.2.3.tgz oci://{address}/charts --plain-http")).ok().all();
    let digest = pushed.split_whitespace().find(|word| word.starts_with("sha256:")).unwrap();
    assert_eq!(
        images(&scene.render(&pin)),
        [&format!("{address}/charts/web:1.2.3@{digest}"), "unreachable.invalid/stock"]
    );
    scene.write("berth.yaml", &format!("sources: [{{chart: 'oci://{address}/charts/web', version: 1.2.3}}]"));
    assert_eq!(names(&scene.render("")), ["v1.2.3"]);
}

#[test]
fn a_kustomization_is_built_again_only_when_something_it_reads_changes() {
    let scene = Scene::offline();
    let path = std::env::var("PATH").unwrap();
    scene.script("bin/kustomize", &format!("echo >>builds; PATH='{path}' exec kustomize \"$@\""));
    scene.write(
        "base/kustomization.yaml",
        "resources: [map.yaml]\nsecretGenerator: [{name: s, files: [key=secret.txt]}]",
    );
    scene.write("base/map.yaml", &config_map("map", "")).write("base/secret.txt", "marked-value");
    scene
        .write("app/kustomization.yaml", "resources: [../base]\npatches: [{path: patch.yaml}]")
        .write("app/patch.yaml", &config_map("map", "a: first"));
    let render = || {
        let mut command = scene.command(BERTH, "render --json app");
        let objects = Outcome::of(command.env("PATH", scene.path("bin")).env("XDG_CACHE_HOME", scene.path("cache")))
            .ok()
            .objects();
        (scene.read("builds").len(), objects[0]["data"]["a"].text().to_owned())
    };
    assert_eq!([render(), render()], [(1, "first".into()), (1, "first".into())]);
    scene.write("app/unrelated.txt", "");
    assert_eq!(render().0, 1);
    scene.write("app/patch.yaml", &config_map("map", "a: second"));
    assert_eq!(render(), (2, "second".into()));
    scene.write("base/secret.txt", "marked-other");
    assert_eq!(render().0, 3);
    scene.run("grep", "-rlE marked|bWFya2Vk|ConfigMap cache").exits(1);

    Outcome::of(scene.command(BERTH, "render app").env("PATH", ""))
        .exits(2)
        .says("`kustomize` is needed")
        .says("https://kustomize.io");
}

#[test]
fn a_hundred_charts_render_within_a_small_limit_of_open_files() {
    let scene = Scene::offline();
    let template = config_map("$name", "");
    let helm = format!(
        "while [ $1 != --output-dir ]; do shift; done\nout=$2\nwhile [ $1 != -- ]; do shift; done\nname=$2\nsleep 0.1\necho \"{template}\" >$out/a.yaml"
    );
    let sources: Vec<_> = (0..100).map(|number| json!({"name": format!("n{number}"), "chart": "chart"})).collect();
    scene.stand_in("helm", &helm).write("chart/Chart.yaml", "{apiVersion: v2, name: c, version: 1.0.0}");
    scene.write("berth.yaml", &json!({"sources": sources}).to_string());
    scene.script("limited", &format!("ulimit -n 256; exec {BERTH} render --json"));
    assert_eq!(scene.run("sh", "limited").ok().objects().len(), 100);
}

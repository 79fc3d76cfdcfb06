//! What `berth debug` makes of each runtime's pods, as a real API server stores it.

use berth_manifest::ValueExt;
use serde_json::{Value, json};

use crate::support::Scene;
use crate::support::manifests::*;

#[test]
fn each_runtime_starts_under_its_debugger() {
    let scene = Scene::new();
    let cases = [
        (
            "go",
            json!({"Entrypoint": ["/app"], "Cmd": ["-v"], "Env": ["GOTRACEBACK=all"], "WorkingDir": "/src"}),
            "readinessProbe: {httpGet: {port: 80}}",
        ),
        (
            "jvm",
            json!({"Env": ["JAVA_TOOL_OPTIONS=-Xmx1g"]}),
            "command: [java, -jar, a.jar], ports: [{containerPort: 5005}]",
        ),
        ("listening", json!({}), "command: [java, '-agentlib:jdwp=transport=dt_socket,address=*:8000,server=y']"),
        ("node", json!({"Cmd": ["node", "a.js"], "Env": ["PATH=/bin"]}), ""),
        ("npm", json!({"Entrypoint": ["start.sh"], "Env": ["NODE_VERSION=22"]}), "args: [npm, start]"),
        ("python", json!({"Cmd": ["/bin/sh", "-c", "python3 -m app \"a  b\" $PORT"]}), ""),
        ("dotnet", json!({"Entrypoint": ["dotnet", "a.dll"]}), ""),
        ("unknown", json!({"Cmd": ["nginx"]}), ""),
    ];
    let mut documents = vec![deployment("stock", 2)];
    for (name, config, container) in &cases {
        scene.write(&format!(".images/{name}:1"), &config.to_string());
        documents.push(workload("Deployment", name, "replicas: 2", "", container).replace(IMAGE, name));
    }
    scene.stand_in("docker", "cat .images/$6").app(&documents.iter().map(String::as_str).collect::<Vec<_>>());
    let images = cases.each_ref().map(|(name, ..)| format!("{name}:1")).join(",");
    let debug = scene.start(&format!("debug app.yaml --no-wait --no-tail --no-cleanup --image {images}"));
    let debug = debug.until("watching").until("→ port 56268 of Deployment").until("→ port 5678 of Deployment");
    scene.neutral(debug.interrupt()).ok().says("container main of Deployment unknown is left as it is");

    let all = scene.get("deployments");
    let spec = |name: &str| &all["items"].items().iter().find(|own| own["metadata"]["name"] == name).unwrap()["spec"];
    let pod = |name| &spec(name)["template"]["spec"];
    let container = |name| &pod(name)["containers"][0];
    let config = |name| {
        let text = spec(name)["template"]["metadata"]["annotations"]["debug.cloud.google.com/config"].text();
        serde_json::from_str::<Value>(text).unwrap_or_default()["main"].clone()
    };
    let dlv = [
        "/dbg/go/bin/dlv",
        "exec",
        "--headless",
        "--continue",
        "--accept-multiclient",
        "--listen=:56268",
        "--api-version=2",
    ];
    assert_eq!(container("go")["command"], json!([&dlv[..], &["/app", "--", "-v"]].concat()));
    assert_eq!(config("go"), json!({"artifact": "go", "runtime": "go", "workingDir": "/src", "ports": {"dlv": 56268}}));
    assert_eq!(container("go")["readinessProbe"]["timeoutSeconds"], 600);
    let agent = "-Xmx1g -agentlib:jdwp=transport=dt_socket,server=y,address=5006,suspend=n,quiet=y";
    assert_eq!(container("jvm")["env"], json!([{"name": "JAVA_TOOL_OPTIONS", "value": agent}]));
    assert_eq!((&config("jvm")["ports"], &pod("jvm")["initContainers"]), (&json!({"jdwp": 5006}), &Value::Null));
    assert_eq!((&config("listening")["ports"], &container("listening")["env"]), (&json!({"jdwp": 8000}), &Value::Null));
    assert_eq!(container("node")["command"], json!(["node", "--inspect=0.0.0.0:9229", "a.js"]));
    assert_eq!(container("node")["env"], json!([{"name": "PATH", "value": "/dbg/nodejs/bin:/bin"}]));
    assert_eq!(container("npm")["env"][0], json!({"name": "NODE_OPTIONS", "value": "--inspect=0.0.0.0:9229"}));
    let launcher = "exec /dbg/python/launcher --mode debugpy --port 5678 -- python3 -m app \"a  b\" $PORT";
    assert_eq!(
        (&container("python")["command"], &config("python")["ports"]),
        (&json!(["/bin/sh", "-c", launcher]), &json!({"dap": 5678}))
    );
    assert_eq!(config("dotnet"), json!({"artifact": "dotnet", "runtime": "netcore"}));
    for (name, runtime) in [("go", "go"), ("node", "nodejs"), ("python", "python"), ("dotnet", "netcore")] {
        let installer = &pod(name)["initContainers"][0];
        assert_eq!(installer["image"], format!("gcr.io/k8s-skaffold/skaffold-debug-support/{runtime}"));
        assert_eq!(installer["volumeMounts"], container(name)["volumeMounts"]);
        assert_eq!((&installer["volumeMounts"][0]["mountPath"], &spec(name)["replicas"]), (&json!("/dbg"), &json!(1)));
    }
    assert!(["stock", "unknown"].iter().all(|name| config(name).is_null() && spec(name)["replicas"] == 2));
}

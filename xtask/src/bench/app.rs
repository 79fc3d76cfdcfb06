//! The app that every tool deploys.

use std::fs;
use std::path::Path;

use anyhow::Result;
use berth_manifest::{Object, Source, read_objects};

pub(super) const MANIFEST: &str = "templates/app.yaml";
pub(super) const KINDS: [&str; 5] = ["serviceaccounts", "configmaps", "secrets", "services", "deployments"];

/// Writes a chart whose one template is also a plain manifest. `setting` is the value of one ConfigMap key.
pub(super) fn write(folder: &Path, objects: usize, setting: &str) -> Result<()> {
    let groups = objects / KINDS.len();
    fs::create_dir_all(folder.join("templates"))?;
    fs::write(folder.join("Chart.yaml"), "apiVersion: v2\nname: bench\nversion: 1.0.0\n")?;
    let manifest: String =
        (0..groups).map(|number| group(number, if number == 0 { setting } else { "same" })).collect();
    let single = |number| {
        format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: single-{number}, labels: {{bench: app}}}}\n")
    };
    Ok(fs::write(folder.join(MANIFEST), manifest + &(0..objects % KINDS.len()).map(single).collect::<String>())?)
}

/// With whatever namespace they are put in.
pub(super) fn read(folder: &Path) -> Result<Vec<Object>> {
    Ok(read_objects(&Source::new(MANIFEST, fs::read_to_string(folder.join(MANIFEST))?), &mut Vec::new()))
}

/// It ends in the container of a Deployment.
pub(super) fn group(number: usize, setting: &str) -> String {
    let metadata = format!("metadata:\n  name: app-{number}\n  labels:\n    bench: app");
    format!(
        "---
apiVersion: v1
kind: ServiceAccount
{metadata}
---
apiVersion: v1
kind: ConfigMap
{metadata}
data:
  setting: {setting}
  address: app-{number}.example.com
---
apiVersion: v1
kind: Secret
{metadata}
stringData:
  password: not-a-real-password-{number}
---
apiVersion: v1
kind: Service
{metadata}
spec:
  selector:
    app: app-{number}
  ports:
    - port: 80
      targetPort: 8080
---
apiVersion: apps/v1
kind: Deployment
{metadata}
spec:
  replicas: 0
  selector:
    matchLabels:
      app: app-{number}
  template:
    metadata:
      labels:
        app: app-{number}
    spec:
      serviceAccountName: app-{number}
      containers:
        - name: app
          image: registry.example.com/app:1
          ports:
            - containerPort: 8080
          envFrom:
            - configMapRef:
                name: app-{number}
            - secretRef:
                name: app-{number}
"
    )
}

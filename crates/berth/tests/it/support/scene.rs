use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use berth_manifest::ValueExt;
use serde_json::Value;
use tempfile::TempDir;

use super::{BERTH, Cluster, Outcome, Running, eventually};

/// One test's folder and namespace. `$NS` in a manifest, a command or an expected text is that namespace.
pub(crate) struct Scene<'a> {
    pub(crate) cluster: &'a Cluster,
    pub(crate) namespace: String,
    folder: TempDir,
}

impl<'a> Scene<'a> {
    pub(crate) fn new() -> Self {
        Self::on(Cluster::shared())
    }

    /// Its kubeconfig does not exist.
    pub(crate) fn offline() -> Self {
        static NONE: LazyLock<Cluster> = LazyLock::new(Cluster::unstarted_sandbox);
        Self::without_namespace(&NONE)
    }

    pub(crate) fn with_kubelet() -> Option<Self> {
        Cluster::with_kubelet().map(Self::on)
    }

    pub(crate) fn on(cluster: &'a Cluster) -> Self {
        let scene = Self::without_namespace(cluster);
        scene.kubectl("create namespace $NS").ok();
        scene
    }

    pub(crate) fn without_namespace(cluster: &'a Cluster) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(100);
        let namespace = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self { cluster, namespace, folder: TempDir::new().unwrap() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text.replace("$NS", &self.namespace)).unwrap();
        self
    }

    pub(crate) fn script(&self, name: &str, body: &str) -> &Self {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        std::fs::set_permissions(self.path(name), std::fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    /// A program that takes the place of the real one, and adds its arguments to the file `calls`.
    pub(crate) fn stand_in(&self, program: &str, body: &str) -> &Self {
        self.script(
            &format!(".bin/{program}"),
            &format!("echo \"{program} $*\" >>{}\n{body}", self.path("calls").display()),
        )
    }

    /// Empty if the file does not exist.
    pub(crate) fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default().replace(&self.namespace, "$NS")
    }

    /// The objects that `berth render` prints.
    pub(crate) fn render(&self, arguments: &str) -> Vec<Value> {
        self.run(BERTH, &format!("render --json {arguments}")).ok().objects()
    }

    /// Sets the documents of `app.yaml`.
    pub(crate) fn app(&self, documents: &[&str]) -> &Self {
        self.write("app.yaml", &documents.join("\n---\n"))
    }

    /// Arguments are split at spaces.
    pub(crate) fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = self.cluster.command(program);
        command.args(arguments.replace("$NS", &self.namespace).split_whitespace()).current_dir(&self.folder);
        command.env("BERTH_NAME", "app").env("CHECKPOINT_DISABLE", "1").env("TF_CLI_CONFIG_FILE", "/dev/null");
        command.env("PATH", format!("{}:{}", self.path(".bin").display(), std::env::var("PATH").unwrap()));
        // Nothing of the user's own may reach a test, and nothing of a test the user.
        for variable in ["HOME", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "DOCKER_CONFIG"] {
            command.env(variable, self.path(".home"));
        }
        command
    }

    /// Acts under the namespace's name, by which the audit log tells this test's requests from the others'.
    pub(crate) fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.command(BERTH, &format!("{arguments} -n $NS --as $NS --as-group system:masters")))
    }

    pub(crate) fn berth(&self, arguments: &str) -> Outcome {
        self.neutral(self.start(arguments).finish())
    }

    pub(crate) fn deploy(&self, flags: &str) -> Outcome {
        self.berth(&format!("deploy app.yaml --yes {flags}"))
    }

    pub(crate) fn run(&self, program: &str, arguments: &str) -> Outcome {
        self.neutral(Outcome::of(&mut self.command(program, arguments)))
    }

    pub(crate) fn neutral(&self, outcome: Outcome) -> Outcome {
        let [stdout, stderr] = [outcome.stdout, outcome.stderr].map(|text| text.replace(&self.namespace, "$NS"));
        Outcome { stdout, stderr, ..outcome }
    }

    pub(crate) fn kubectl(&self, arguments: &str) -> Outcome {
        self.run("kubectl", &format!("-n $NS {arguments}"))
    }

    /// Puts objects into the cluster as somebody else would.
    pub(crate) fn kubectl_apply(&self, documents: &[&str]) {
        self.write("other.yaml", &documents.join("\n---\n")).kubectl("apply -f other.yaml").ok();
    }

    /// The same, once controllers have set up the namespace and counted for its quotas.
    pub(crate) fn given(&self, documents: &[&str]) -> &Self {
        self.kubectl_apply(documents);
        self.settle()
    }

    pub(crate) fn settle(&self) -> &Self {
        eventually("the namespace is set up", || {
            let objects = self.get("serviceaccounts,resourcequotas");
            let is_counted = |quota: &Value| {
                quota["spec"]["hard"].entries().all(|(name, _)| quota["status"]["used"][name].is_string())
            };
            objects["items"].items().iter().any(|account| account["metadata"]["name"] == "default")
                && objects["items"].items().iter().all(is_counted)
        });
        self
    }

    pub(crate) fn plan(&self, flags: &str) -> Outcome {
        self.berth(&format!("plan app.yaml {flags}"))
    }

    /// A deploy that must be refused, with no write.
    #[track_caller]
    pub(crate) fn refused(&self, flags: &str) -> Outcome {
        let mut outcome = None;
        let writes = self.writes(|| outcome = Some(self.deploy(flags)));
        let outcome = outcome.unwrap().exits(3);
        assert_eq!(writes, [""; 0]);
        outcome
    }

    /// Null if the object does not exist.
    pub(crate) fn get(&self, object: &str) -> Value {
        self.kubectl(&format!("get {object} -o json --ignore-not-found")).ok().values().pop().unwrap_or_default()
    }

    pub(crate) fn uid(&self, object: &str) -> String {
        self.get(object)["metadata"]["uid"].as_str().unwrap().to_owned()
    }

    /// `kind/name` of each object, without those that Kubernetes puts in every namespace.
    pub(crate) fn names(&self, query: &str) -> Vec<String> {
        let names = self.kubectl(&format!("get {query} -o name")).ok().stdout;
        names
            .lines()
            .filter(|name| !name.ends_with("/kube-root-ca.crt") && !name.ends_with("/default"))
            .map(Into::into)
            .collect()
    }

    /// The requests that Berth makes during `action`, by the API server's audit log, as `verb resource/name`.
    pub(crate) fn requests(&self, action: impl FnOnce()) -> Vec<String> {
        let before = self.audit().len();
        action();
        self.audit().split_off(before)
    }

    /// Those of [`Self::requests`] that change something.
    pub(crate) fn writes(&self, action: impl FnOnce()) -> Vec<String> {
        let mut requests = self.requests(action);
        requests
            .retain(|request| !["get ", "list ", "watch ", "dry-run "].iter().any(|verb| request.starts_with(verb)));
        requests
    }

    fn audit(&self) -> Vec<String> {
        // The server logs a request after answering it, so a later one marks the point up to which the log is whole.
        let marker = format!("marker{}", fastrand::u64(..));
        self.kubectl(&format!("get --raw /version?{marker}")).ok();
        let mut log = String::new();
        eventually("the audit log is written", || {
            log = std::fs::read_to_string(self.cluster.folder.join("audit.log")).unwrap();
            log.contains(&marker)
        });
        let user = format!(r#""impersonatedUser":{{"username":"{}""#, self.namespace);
        let own = log.split_inclusive('\n').filter(|line| line.contains(&user) && line.ends_with('\n'));
        let describe = |event: Value| {
            let verb = if event["requestURI"].text().contains("dryRun") { "dry-run" } else { event["verb"].text() };
            let object = format!("{}/{}", event["objectRef"]["resource"].text(), event["objectRef"]["name"].text());
            format!("{verb} {}", object.trim_end_matches('/')).replace(&self.namespace, "$NS")
        };
        own.map(|line| describe(serde_json::from_str(line).unwrap())).collect()
    }
}

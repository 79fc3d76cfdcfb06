//! Starts the four programs. They run in the sandbox's folder, and name its files by relative paths.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::time::Duration;

use berth_cluster::{Cluster, ConnectOptions, Resource};
use berth_manifest::kinds;
use futures::future::{self, FutureExt};
use serde_json::json;
use tokio::process::{Child, Command};

use crate::credentials::{self, ADMIN, SYSTEM, write_private};
use crate::error::IoContext;
use crate::{Error, Programs, Settings};

/// etcd has no authentication, so it listens on sockets in the private folder. It wants their names to look like this.
const ETCD_CLIENTS: &str = "unix://etcd-clients:1";
const ETCD_PEERS: &str = "unix://etcd-peers:1";

const AUDIT_POLICY: &str = "audit.json";

const POLL: Duration = Duration::from_millis(50);

pub(crate) struct ControlPlane<'a> {
    folder: &'a Path,
    programs: Programs,
    /// Each program holds this as its standard input, so it stays locked for as long as any of them lives.
    alive: &'a File,
    children: Vec<(&'static str, Child)>,
}

impl<'a> ControlPlane<'a> {
    pub(crate) fn new(folder: &'a Path, programs: Programs, alive: &'a File) -> Self {
        Self { folder, programs, alive, children: Vec::new() }
    }

    pub(crate) async fn start(&mut self, settings: &Settings) -> Result<Cluster, Error> {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
        let port = free.while_trying("find a free port for", self.folder)?.port();
        credentials::write_all(self.folder, port)?;
        self.start_etcd()?;
        // The API server would back off for a second if it found no etcd.
        let socket = self.folder.join(ETCD_CLIENTS.trim_start_matches("unix://"));
        self.until(async || socket.exists()).await?;
        self.start_api_server(port, settings)?;

        let kubeconfig = self.folder.join(credentials::kubeconfig_name(SYSTEM));
        let cluster =
            Cluster::new(&ConnectOptions { kubeconfigs: Some(vec![kubeconfig]), ..ConnectOptions::default() })?;
        let hasty = cluster.with_patience(Duration::ZERO);
        self.until(async || hasty.get_path("/readyz").await.is_ok()).await?;
        if settings.api_only {
            return Ok(cluster);
        }
        self.start_controllers()?;
        let accounts = Resource::built_in(kinds::SERVICE_ACCOUNT);
        self.until(async || matches!(hasty.metadata(accounts.at("default", "default")).await, Ok(Some(_)))).await?;
        Ok(cluster)
    }

    /// Resolves when a program exits, which none should.
    pub(crate) async fn failure(&mut self) -> Error {
        let exits = self.children.iter_mut().map(|(name, child)| child.wait().map(|_| *name).boxed());
        let (name, ..) = future::select_all(exits).await;
        let log = self.folder.join(format!("{name}.log"));
        let text = std::fs::read_to_string(&log).unwrap_or_default();
        Error::Start(format!("{name} exited: {} (see {})", text.lines().last().unwrap_or_default(), log.display()))
    }

    async fn until(&mut self, holds: impl AsyncFn() -> bool) -> Result<(), Error> {
        let wait = async {
            while !holds().await {
                tokio::time::sleep(POLL).await;
            }
        };
        tokio::select! {
            () = wait => Ok(()),
            error = self.failure() => Err(error),
        }
    }

    fn start_etcd(&mut self) -> Result<(), Error> {
        for stale in [ETCD_CLIENTS, ETCD_PEERS] {
            _ = std::fs::remove_file(self.folder.join(stale.trim_start_matches("unix://")));
        }
        let flags = format!(
            "--data-dir=etcd --listen-client-urls={ETCD_CLIENTS} --advertise-client-urls={ETCD_CLIENTS} \
             --listen-peer-urls={ETCD_PEERS} --initial-advertise-peer-urls={ETCD_PEERS} \
             --initial-cluster=default={ETCD_PEERS} --heartbeat-interval=20 --election-timeout=200"
        );
        self.spawn("etcd", &flags)
    }

    fn start_api_server(&mut self, port: u16, settings: &Settings) -> Result<(), Error> {
        // Webhooks and aggregated APIs name addresses that mean something else on this machine's network.
        let nowhere =
            json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": "the-sandbox-has-no-network"}}});
        let egress = json!({
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": nowhere}, {"name": "controlplane", "connection": nowhere}],
        });
        write_private(&self.folder.join("egress.json"), &egress.to_string())?;
        let mut flags = format!(
            "--etcd-servers={ETCD_CLIENTS} --bind-address=127.0.0.1 --secure-port={port} --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --tls-cert-file=server.crt --tls-private-key-file=server.key \
             --token-auth-file=tokens.csv --anonymous-auth=false --authorization-mode=RBAC \
             --service-account-key-file=accounts.pub --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://kubernetes.default.svc --service-cluster-ip-range=10.96.0.0/16 \
             --allow-privileged --disable-admission-plugins=TaintNodesByCondition --egress-selector-config-file=egress.json"
        );
        if settings.audit {
            let policy = json!({
                "apiVersion": "audit.k8s.io/v1",
                "kind": "Policy",
                "omitStages": ["RequestReceived"],
                "rules": [{"level": "Metadata", "users": [ADMIN]}],
            });
            write_private(&self.folder.join(AUDIT_POLICY), &policy.to_string())?;
            flags += &format!(" --audit-policy-file={AUDIT_POLICY} --audit-log-path=audit.log");
        }
        self.spawn("kube-apiserver", &flags)
    }

    fn start_controllers(&mut self) -> Result<(), Error> {
        let kubeconfig = credentials::kubeconfig_name(SYSTEM);
        let shared = format!(
            "--kubeconfig={kubeconfig} --leader-elect=false --secure-port=0 --kube-api-qps=200 --kube-api-burst=400"
        );
        // Without the node lifecycle controller, the node needs no heartbeat.
        let own = "--controllers=*,-nodelifecycle --service-account-private-key-file=accounts.key \
                   --root-ca-file=server.crt --flex-volume-plugin-dir=volume-plugins";
        self.spawn("kube-controller-manager", &format!("{shared} {own}"))?;
        self.spawn("kube-scheduler", &shared)
    }

    fn spawn(&mut self, name: &'static str, flags: &str) -> Result<(), Error> {
        let path = self.programs.path(name);
        let start = || {
            let log = File::create(self.folder.join(format!("{name}.log")))?;
            let mut command = Command::new(path);
            // The user's ETCD_* or proxy variables would change what the programs do.
            command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "GOGC"));
            command.args(flags.split_whitespace()).current_dir(self.folder).kill_on_drop(true);
            command.stdin(self.alive.try_clone()?).stdout(log.try_clone()?).stderr(log).spawn()
        };
        self.children.push((name, start().while_trying("start", path)?));
        Ok(())
    }
}

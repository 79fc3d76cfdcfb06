//! The options of Terraform's Kubernetes backend, as flags and under its own variables. An empty value is as good as none.

use std::ffi::OsString;
use std::path::PathBuf;

use berth_cluster::{ConnectOptions, Plugin};
use clap::builder::FalseyValueParser;
use clap::{ArgAction, Args, Subcommand};

use super::Locking;

#[derive(Subcommand)]
pub(crate) enum Tfstate {
    /// List the workspaces
    #[command(after_help = "Example:\n  berth tfstate list --secret-suffix infra")]
    List(Place),
    /// Print the state
    #[command(after_help = "Example:\n  berth tfstate pull --secret-suffix infra")]
    Pull {
        /// Write to this file, which only its owner can read
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        place: Place,
    },
    /// Store a state, if it follows on from the stored one
    #[command(after_help = "Example:\n  berth tfstate push terraform.tfstate --secret-suffix infra")]
    Push {
        /// The state; - is standard input
        file: PathBuf,
        /// Store it whatever its lineage and serial
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        locking: Locking,
        #[command(flatten)]
        place: Place,
    },
    /// List the outputs
    #[command(after_help = "Example:\n  berth tfstate outputs --secret-suffix infra")]
    Outputs {
        /// Show sensitive values too
        #[arg(long)]
        reveal: bool,
        #[command(flatten)]
        place: Place,
    },
    /// Break the lock
    #[command(after_help = "Example:\n  berth tfstate unlock 5f3a9c0e7b2d4816 --secret-suffix infra")]
    Unlock {
        /// The lock's ID, as the client that was refused has shown it
        id: String,
        #[command(flatten)]
        place: Place,
    },
    /// Delete the workspace's state
    #[command(after_help = "Example:\n  berth tfstate delete --workspace test --secret-suffix infra")]
    Delete {
        /// Also if it has resources, is damaged, or is the default workspace's
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        locking: Locking,
        #[command(flatten)]
        place: Place,
    },
    /// Run a command whose `backend "http" {}` is this state
    #[command(after_help = "Example:\n  berth tfstate exec --secret-suffix network -- tofu apply")]
    Exec {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
        #[command(flatten)]
        locking: Locking,
        #[command(flatten)]
        place: Place,
    },
}

#[derive(Args)]
#[command(next_help_heading = "State")]
pub(crate) struct Place {
    /// The backend's secret_suffix
    #[arg(long, value_name = "SUFFIX")]
    pub(crate) secret_suffix: String,
    /// [default: default]
    #[arg(long, env = "TF_WORKSPACE", value_name = "NAME")]
    workspace: Option<String>,
    /// [default: default, whatever the context's is]
    #[arg(short, long, env = "KUBE_NAMESPACE")]
    namespace: Option<String>,
    /// Add a label to what is written
    #[arg(short, long, visible_alias = "labels", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = pair)]
    pub(crate) label: Vec<(String, String)>,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

impl Place {
    /// The namespace and the workspace.
    pub(crate) fn names(&self) -> [String; 2] {
        [&self.namespace, &self.workspace].map(|name| given(name.clone()).unwrap_or_else(|| "default".into()))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Use the sandbox, whatever the other options and variables say
    #[arg(long)]
    pub(crate) sandbox: bool,
    /// The kubeconfig [default: without --host, $KUBECONFIG or ~/.kube/config]
    #[arg(long, visible_alias = "kubeconfig", env = "KUBE_CONFIG_PATH", value_name = "FILE")]
    config_path: Option<String>,
    /// Kubeconfigs to merge, as in PATH
    #[arg(long, env = "KUBE_CONFIG_PATHS", value_name = "FILES", hide_short_help = true)]
    config_paths: Option<String>,
    /// With false, read only a kubeconfig that is named
    #[arg(long, env = "KUBE_LOAD_CONFIG_FILE", value_name = "BOOL", hide_short_help = true, value_parser = unless_false)]
    load_config_file: Option<bool>,
    /// The kubeconfig's context to use
    #[arg(long, visible_alias = "context", env = "KUBE_CTX", value_name = "NAME")]
    config_context: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, env = "KUBE_CTX_AUTH_INFO", value_name = "NAME", hide_short_help = true)]
    config_context_auth_info: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, env = "KUBE_CTX_CLUSTER", value_name = "NAME", hide_short_help = true)]
    config_context_cluster: Option<String>,
    /// Use the pod's service account
    #[arg(long, env = "KUBE_IN_CLUSTER_CONFIG", action = ArgAction::SetTrue, value_parser = FalseyValueParser::new())]
    in_cluster_config: bool,
    /// The API server's address
    #[arg(long, env = "KUBE_HOST", value_name = "URL", hide_env_values = true)]
    host: Option<String>,
    /// A bearer token
    #[arg(long, env = "KUBE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// For basic authentication
    #[arg(long, env = "KUBE_USER", hide_short_help = true)]
    username: Option<String>,
    /// For basic authentication
    #[arg(long, env = "KUBE_PASSWORD", hide_env_values = true, hide_short_help = true)]
    password: Option<String>,
    /// Accept any server certificate
    #[arg(long, env = "KUBE_INSECURE", hide_short_help = true, action = ArgAction::SetTrue, value_parser = FalseyValueParser::new())]
    insecure: bool,
    /// A client certificate
    #[arg(
        long,
        env = "KUBE_CLIENT_CERT_DATA",
        value_name = "PEM",
        allow_hyphen_values = true,
        hide_env_values = true,
        hide_short_help = true
    )]
    client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(
        long,
        env = "KUBE_CLIENT_KEY_DATA",
        value_name = "PEM",
        allow_hyphen_values = true,
        hide_env_values = true,
        hide_short_help = true
    )]
    client_key: Option<String>,
    /// The certificates that the server's must lead to
    #[arg(
        long,
        env = "KUBE_CLUSTER_CA_CERT_DATA",
        value_name = "PEM",
        allow_hyphen_values = true,
        hide_env_values = true,
        hide_short_help = true
    )]
    cluster_ca_certificate: Option<String>,
    /// The proxy to reach the server through
    #[arg(long, env = "KUBE_PROXY_URL", value_name = "URL", hide_env_values = true, hide_short_help = true)]
    proxy_url: Option<String>,
    /// A program that prints credentials
    #[arg(long, value_name = "PROGRAM", hide_short_help = true)]
    exec_command: Option<String>,
    /// An argument for it; may be repeated
    #[arg(
        long,
        value_name = "ARGUMENT",
        requires = "exec_command",
        allow_hyphen_values = true,
        hide_short_help = true
    )]
    exec_arg: Vec<String>,
    /// A variable for it; may be repeated
    #[arg(long, value_name = "KEY=VALUE", requires = "exec_command", value_parser = pair, hide_short_help = true)]
    exec_env: Vec<(String, String)>,
    /// The version of the ExecCredential that it prints
    #[arg(long, value_name = "VERSION", default_value = "client.authentication.k8s.io/v1", hide_short_help = true)]
    exec_api_version: String,
}

fn given(value: Option<String>) -> Option<String> {
    value.filter(|value| !value.is_empty())
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

fn unless_false(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "" | "1" | "t" | "true" => Ok(true),
        "0" | "f" | "false" => Ok(false),
        _ => Err("expected true or false"),
    }
}

impl From<Connection> for ConnectOptions {
    fn from(flags: Connection) -> Self {
        let expand = |path: PathBuf| {
            let within_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
            within_home.map(|(rest, home)| home.join(rest)).unwrap_or(path)
        };
        let listed = given(flags.config_paths).map(|list| std::env::split_paths(&list).collect());
        let named: Option<Vec<PathBuf>> = given(flags.config_path).map(|path| vec![path.into()]).or(listed);
        let server = given(flags.host);
        // The credentials of a kubeconfig that nobody has named must not go to another server.
        let none = (server.is_some() || flags.load_config_file == Some(false)).then(Vec::new);
        let (api_version, arguments, variables) = (flags.exec_api_version, flags.exec_arg, flags.exec_env);
        let plugin = flags.exec_command.map(|command| Plugin { api_version, command, arguments, variables });
        Self {
            kubeconfigs: named.map(|paths| paths.into_iter().map(expand).collect()).or(none),
            in_cluster: flags.in_cluster_config,
            context: given(flags.config_context),
            cluster: given(flags.config_context_cluster),
            user: given(flags.config_context_auth_info),
            server,
            token: given(flags.token),
            username: given(flags.username),
            password: given(flags.password),
            insecure_skip_tls_verify: flags.insecure,
            authority_data: given(flags.cluster_ca_certificate),
            client_certificate_data: given(flags.client_certificate),
            client_key_data: given(flags.client_key),
            proxy_url: given(flags.proxy_url).filter(|_| !flags.in_cluster_config),
            plugin: plugin.filter(|_| !flags.in_cluster_config),
            ..Self::default()
        }
    }
}

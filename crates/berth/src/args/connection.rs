use std::path::PathBuf;
use std::time::Duration;

use berth_cluster::ConnectOptions;
use clap::Args;

use super::duration;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Use the sandbox, and start it if it is not running
    #[arg(long, conflicts_with_all = ["kubeconfig", "context", "cluster", "user", "server"])]
    pub(crate) sandbox: bool,
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, visible_alias = "kube-context", value_name = "NAME")]
    pub(crate) context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// The API server's address
    #[arg(short, long, value_name = "URL")]
    server: Option<String>,
    /// A bearer token
    #[arg(long, env = "BERTH_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The certificates that the server's must lead to
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    certificate_authority: Option<String>,
    /// A client certificate
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_certificate: Option<String>,
    /// The client certificate's key
    #[arg(long, value_name = "FILE", hide_short_help = true)]
    client_key: Option<String>,
    /// Accept any server certificate
    #[arg(long, hide_short_help = true, conflicts_with = "certificate_authority")]
    insecure_skip_tls_verify: bool,
    /// The name that the server's certificate must have
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    tls_server_name: Option<String>,
    /// A user to act as
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,
    /// A group to act as; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", hide_short_help = true)]
    impersonate_groups: Vec<String>,
    /// A UID to act as
    #[arg(long = "as-uid", value_name = "UID", hide_short_help = true)]
    impersonate_uid: Option<String>,
    /// Retry a request that has had no reply for this long [default: 70s]
    #[arg(long, value_name = "DURATION", value_parser = duration, hide_short_help = true)]
    request_timeout: Option<Duration>,
}

impl Connection {
    /// Whether the user has named a cluster, rather than left it to the kubeconfig.
    pub(crate) fn is_explicit(&self) -> bool {
        self.sandbox
            || self.kubeconfig.is_some()
            || self.context.is_some()
            || self.cluster.is_some()
            || self.server.is_some()
    }
}

impl From<Connection> for ConnectOptions {
    fn from(flags: Connection) -> Self {
        Self {
            kubeconfigs: flags.kubeconfig.map(|path| vec![path]),
            context: flags.context,
            cluster: flags.cluster,
            user: flags.user,
            server: flags.server,
            token: flags.token,
            certificate_authority: flags.certificate_authority,
            client_certificate: flags.client_certificate,
            client_key: flags.client_key,
            insecure_skip_tls_verify: flags.insecure_skip_tls_verify,
            tls_server_name: flags.tls_server_name,
            impersonate: flags.impersonate,
            impersonate_groups: flags.impersonate_groups,
            impersonate_uid: flags.impersonate_uid,
            request_timeout: flags.request_timeout,
            ..Self::default()
        }
    }
}

//! Credentials that can run out: a plugin's, and a token file's.
//!
//! `kube` supports both, but runs a plugin once for each layer that it builds, and does not react to a 401.

use std::io::IsTerminal;
use std::process::Stdio;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::Error;

/// The kubelet replaces a pod's token long before it expires.
const TOKEN_FILE_LIFETIME: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Credential {
    pub(crate) token: Option<String>,
    pub(crate) client_certificate_data: Option<String>,
    pub(crate) client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

enum Supplier {
    Plugin(Box<ExecConfig>),
    TokenFile(String),
}

pub(crate) struct Credentials {
    supplier: Supplier,
    /// A failure is kept too: every waiting request would otherwise run a failing plugin again.
    cached: Mutex<Option<Result<Arc<Credential>, Error>>>,
}

impl Credentials {
    /// Takes over what can run out, and leaves fixed credentials in `user`.
    pub(crate) fn take_from(user: &mut AuthInfo) -> Option<Self> {
        let supplier = match (user.token_file.take(), user.exec.take()) {
            _ if user.token.is_some() => return None,
            (Some(path), _) => Supplier::TokenFile(path),
            (None, plugin) => Supplier::Plugin(Box::new(plugin?)),
        };
        Some(Self { supplier, cached: Mutex::new(None) })
    }

    pub(crate) async fn current(&self) -> Result<Arc<Credential>, Error> {
        let mut cached = self.cached.lock().await;
        let has_expired =
            |credential: &Credential| credential.expiration_timestamp.is_some_and(|at| at <= Timestamp::now());
        if let Some(current) = cached.as_ref().filter(|current| !current.as_deref().is_ok_and(has_expired)) {
            return current.clone();
        }
        let fresh = match &self.supplier {
            Supplier::Plugin(plugin) => run_plugin(plugin).await,
            Supplier::TokenFile(path) => read_token(path),
        };
        cached.insert(fresh.map(Arc::new).map_err(Error::Credentials)).clone()
    }

    /// Forgets a credential that the server has refused, unless it has been replaced already.
    pub(crate) async fn reject(&self, refused: &Arc<Credential>) {
        self.cached.lock().await.take_if(|cached| cached.as_ref().is_ok_and(|cached| Arc::ptr_eq(cached, refused)));
    }
}

fn read_token(path: &str) -> Result<Credential, String> {
    let token = std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
    let expiration_timestamp = Some(Timestamp::now() + TOKEN_FILE_LIFETIME);
    Ok(Credential { token: Some(token.trim().to_owned()), expiration_timestamp, ..Credential::default() })
}

/// Errors name the program only: its arguments and its output can hold secrets.
async fn run_plugin(plugin: &ExecConfig) -> Result<Credential, String> {
    #[derive(Deserialize)]
    struct Reply {
        status: Credential,
    }

    let program = plugin.command.as_deref().ok_or("the kubeconfig's `exec` has no `command`")?;
    let interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten().filter_map(|pair| Some((pair.get("name")?, pair.get("value")?)));
    let child = tokio::process::Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn();
    let output = async { child?.wait_with_output().await }.await.map_err(|error| {
        let hint = plugin.install_hint.as_ref().map(|hint| format!("\n{hint}")).unwrap_or_default();
        format!("cannot run `{program}`: {error}{hint}")
    })?;
    if !output.status.success() {
        return Err(format!("`{program}` failed with {}", output.status));
    }
    serde_json::from_slice::<Reply>(&output.stdout)
        .ok()
        .map(|reply| reply.status)
        .filter(|credential| credential.token.is_some() || credential.client_key_data.is_some())
        .ok_or_else(|| format!("`{program}` printed no ExecCredential with a token or a key"))
}

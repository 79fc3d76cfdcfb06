use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::Config;
use kube::config::{self, Kubeconfig, KubeconfigError};

use serde_json::json;

use crate::Error;

const POD: &str = "pod";
const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// kubectl's connection flags. Each one overrides the kubeconfig.
#[derive(Clone, Default)]
pub struct ConnectOptions {
    /// Files that must all exist. By default, those of `KUBECONFIG` or the user's home.
    pub kubeconfigs: Option<Vec<PathBuf>>,
    /// Use the pod's service account, whatever kubeconfig there is.
    pub in_cluster: bool,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub server: Option<String>,
    pub token: Option<String>,
    pub certificate_authority: Option<String>,
    pub client_certificate: Option<String>,
    pub client_key: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub tls_server_name: Option<String>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
    pub impersonate_uid: Option<String>,
    pub request_timeout: Option<Duration>,
    /// These three are PEM text.
    pub authority_data: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub proxy_url: Option<String>,
    pub plugin: Option<Plugin>,
}

/// A program that prints credentials.
#[derive(Clone)]
pub struct Plugin {
    pub api_version: String,
    pub command: String,
    pub arguments: Vec<String>,
    pub variables: Vec<(String, String)>,
}

impl ConnectOptions {
    /// The name of the context that these options pick, if the kubeconfig can be read.
    pub fn context_name(&self) -> Option<String> {
        self.context.clone().or_else(|| read_merged(self.kubeconfigs.as_deref()).ok()?.current_context)
    }
}

/// The connection settings, and the name of the context that gave them.
pub(crate) fn resolve(options: &ConnectOptions) -> Result<(Config, Option<String>), Error> {
    let kubeconfig = if options.in_cluster { None } else { Some(read_merged(options.kubeconfigs.as_deref())?) };
    let context_name = kubeconfig.as_ref().and_then(|file| options.context.clone().or(file.current_context.clone()));
    let mut config = match kubeconfig {
        Some(file) if context_name.is_some() || options.cluster.is_some() || options.server.is_some() => {
            from_kubeconfig(file, context_name.as_deref(), options)?
        }
        _ => {
            let unnamed = ConnectOptions { cluster: None, user: None, ..options.clone() };
            from_kubeconfig(of_pod(options.in_cluster)?, Some(POD), &unnamed)?
        }
    };
    override_user(&mut config.auth_info, options);
    config.disable_compression |= is_loopback(&config.cluster_url);
    Ok((config, context_name))
}

/// Of two entries with one name the first wins, and a missing file is skipped unless it was named outright.
fn read_merged(explicit: Option<&[PathBuf]>) -> Result<Kubeconfig, Error> {
    let paths = match (explicit, std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(paths), _) => paths.to_vec(),
        (None, Some(list)) => std::env::split_paths(&list).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    paths.iter().filter(|path| explicit.is_some() || path.exists()).try_fold(Kubeconfig::default(), |merged, path| {
        // Paths inside the file are relative to it, and must stay right for `./plugin` too.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        let next = Kubeconfig::read_from(absolute).and_then(|mut next| {
            next.current_context.take_if(|name| name.is_empty());
            merged.merge(next)
        });
        next.map_err(|error| {
            let path = path.display();
            Error::Config(match error {
                // The parser's own message quotes the file, which holds credentials.
                KubeconfigError::Parse(error) => match error.location() {
                    Some(at) => format!("{path}:{}:{} is not valid in a kubeconfig", at.line(), at.column()),
                    None => format!("{path} is not a valid kubeconfig"),
                },
                KubeconfigError::ReadConfig(error, _) => format!("cannot read the kubeconfig {path}: {error}"),
                other => format!("{path}: {other}"),
            })
        })
    })
}

/// The kubeconfig that stands for a pod's service account.
fn of_pod(is_asked_for: bool) -> Result<Kubeconfig, Error> {
    let fault = |why: String| Error::Config(format!("cannot use the pod's service account: {why}"));
    let [Ok(host), Ok(port)] = ["KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"].map(std::env::var) else {
        return Err(match is_asked_for {
            true => fault("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set".into()),
            false => Error::Config(
                "no cluster is configured: there is no current context; pass --context, --kubeconfig or --sandbox"
                    .into(),
            ),
        });
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    let [namespace, authority, token] = ["namespace", "ca.crt", "token"].map(|name| format!("{ACCOUNT_FOLDER}/{name}"));
    let namespace = std::fs::read_to_string(&namespace).map_err(|error| fault(format!("{namespace}: {error}")))?;
    let file = json!({
        "clusters": [{"name": POD, "cluster": {"server": format!("https://{host}:{port}"), "certificate-authority": authority}}],
        "users": [{"name": POD, "user": {"tokenFile": token}}],
        "contexts": [{"name": POD, "context": {"cluster": POD, "user": POD, "namespace": namespace.trim()}}],
    });
    serde_json::from_value(file).map_err(|error| fault(error.to_string()))
}

fn from_kubeconfig(
    mut file: Kubeconfig,
    context_name: Option<&str>,
    options: &ConnectOptions,
) -> Result<Config, Error> {
    let contexts = file.contexts.iter().map(|entry| (&entry.name, &entry.context));
    let context = pick("context", context_name, contexts)?;
    let clusters = file.clusters.iter().map(|entry| (&entry.name, &entry.cluster));
    let mut cluster = pick("cluster", options.cluster.as_deref().or(Some(&context.cluster)), clusters)?;
    let users = file.auth_infos.iter().map(|entry| (&entry.name, &entry.auth_info));
    let user = match pick("user", options.user.as_deref().or(context.user.as_deref()), users) {
        // As in kubectl, a context may name a user that has no credentials.
        Err(_) if options.user.is_none() => config::AuthInfo::default(),
        user => user?,
    };
    override_cluster(&mut cluster, options);
    let explicit_proxy = cluster.proxy_url.as_ref().filter(|url| !url.is_empty()).map(|url| url.parse());

    let name = String::from("chosen");
    let context = config::Context { cluster: name.clone(), user: Some(name.clone()), ..context };
    file.contexts = vec![config::NamedContext { name: name.clone(), context: Some(context), ..Default::default() }];
    file.clusters = vec![config::NamedCluster { name: name.clone(), cluster: Some(cluster), ..Default::default() }];
    file.auth_infos = vec![config::NamedAuthInfo { name: name.clone(), auth_info: Some(user), ..Default::default() }];
    file.current_context = Some(name);
    let mut config = Config::try_from(file).map_err(crate::transport::bad_config)?;

    // kubectl always obeys `proxy-url`, and never sends loopback traffic to a proxy from the environment.
    if explicit_proxy.is_some() || is_loopback(&config.cluster_url) {
        config.proxy_url = explicit_proxy.and_then(Result::ok);
    }
    if config.default_namespace.is_empty() {
        config.default_namespace = "default".into();
    }
    Ok(config)
}

fn pick<'a, T: Clone + Default + 'a>(
    what: &str,
    name: Option<&str>,
    entries: impl Iterator<Item = (&'a String, &'a Option<T>)> + Clone,
) -> Result<T, Error> {
    let Some(name) = name.filter(|name| !name.is_empty()) else { return Ok(T::default()) };
    if let Some((_, entry)) = entries.clone().find(|(candidate, _)| *candidate == name) {
        return Ok(entry.clone().unwrap_or_default());
    }
    let closest = berth_manifest::closest(name, entries.map(|(candidate, _)| candidate.as_str()));
    let suggestion = closest.map(|closest| format!("; did you mean `{closest}`?")).unwrap_or_default();
    Err(Error::Config(format!("the kubeconfig has no {what} named `{name}`{suggestion}")))
}

fn override_cluster(cluster: &mut config::Cluster, options: &ConnectOptions) {
    if let Some(server) = options.server.clone().or(cluster.server.take()) {
        cluster.server = Some(if server.contains("://") { server } else { format!("https://{server}") });
    }
    cluster.proxy_url = options.proxy_url.clone().or(cluster.proxy_url.take());
    if options.certificate_authority.is_some() || options.authority_data.is_some() || options.insecure_skip_tls_verify {
        cluster.certificate_authority.clone_from(&options.certificate_authority);
        cluster.certificate_authority_data = options.authority_data.as_ref().map(|pem| BASE64_STANDARD.encode(pem));
        cluster.insecure_skip_tls_verify = Some(options.insecure_skip_tls_verify);
    }
    if options.tls_server_name.is_some() || options.server.is_some() {
        cluster.tls_server_name.clone_from(&options.tls_server_name);
    }
}

fn override_user(user: &mut config::AuthInfo, options: &ConnectOptions) {
    if options.token.is_some() || options.username.is_some() || options.plugin.is_some() {
        // The server would prefer a client certificate, and so act as somebody else than was asked for.
        *user = config::AuthInfo {
            token: options.token.as_deref().map(Into::into),
            username: options.username.clone(),
            exec: options.plugin.as_ref().and_then(|plugin| {
                let variables: Vec<_> = plugin.variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
                let exec = json!({"apiVersion": plugin.api_version, "command": plugin.command, "args": plugin.arguments, "env": variables});
                serde_json::from_value(exec).ok()
            }),
            impersonate: user.impersonate.take(),
            impersonate_groups: user.impersonate_groups.take(),
            impersonate_uid: user.impersonate_uid.take(),
            impersonate_user_extra: user.impersonate_user_extra.take(),
            ..Default::default()
        };
    }
    if let Some(path) = &options.client_certificate {
        (user.client_certificate, user.client_certificate_data) = (Some(path.clone()), None);
    }
    if let Some(path) = &options.client_key {
        (user.client_key, user.client_key_data) = (Some(path.clone()), None);
    }
    if let Some(pem) = &options.client_certificate_data {
        (user.client_certificate, user.client_certificate_data) = (None, Some(BASE64_STANDARD.encode(pem)));
    }
    if let Some(pem) = &options.client_key_data {
        (user.client_key, user.client_key_data) = (None, Some(BASE64_STANDARD.encode(pem).into()));
    }
    user.password = options.password.as_deref().map(Into::into).or(user.password.take());
    user.impersonate = options.impersonate.clone().or(user.impersonate.take());
    user.impersonate_uid = options.impersonate_uid.clone().or(user.impersonate_uid.take());
    if !options.impersonate_groups.is_empty() {
        user.impersonate_groups = Some(options.impersonate_groups.clone());
    }
}

fn is_loopback(url: &http::Uri) -> bool {
    url.host().is_some_and(berth_manifest::network::is_loopback)
}

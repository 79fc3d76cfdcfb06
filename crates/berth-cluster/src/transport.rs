//! The HTTP stack under `kube`, whose own speaks only HTTP/1.1 and opens a connection for each request in flight.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::{Body, ConfigExt};
use tokio::sync::Mutex;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceBuilder, ServiceExt};
use tower_http::decompression::DecompressionLayer;

use crate::Error;
use crate::credentials::{Credential, Credentials};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const PING_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Best,
    /// Which a WebSocket needs.
    Http1,
}

/// A client that connects on first use, and again whenever its connection has gone.
pub(crate) fn client(
    config: &Config,
    credentials: Option<Arc<Credentials>>,
    protocol: Protocol,
) -> Result<kube::Client, Error> {
    let transport = Arc::new(Transport { config: config.clone(), credentials, protocol, link: Mutex::new(None) });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer().map_err(bad_config)?)
        .layer(config.extra_headers_layer().map_err(bad_config)?)
        .service_fn(move |request| transport.clone().send(request));
    Ok(kube::Client::new(service, &config.default_namespace))
}

pub(crate) fn bad_config(error: impl std::fmt::Display) -> Error {
    Error::Config(format!("bad kubeconfig: {error}"))
}

struct Transport {
    config: Config,
    credentials: Option<Arc<Credentials>>,
    protocol: Protocol,
    link: Mutex<Option<Link>>,
}

#[derive(Clone)]
enum Link {
    Http2(http2::SendRequest<Body>),
    /// For plain HTTP, and for proxies in front of the server that do not speak HTTP/2.
    Http1(BoxCloneSyncService<Request<Body>, Response<Incoming>, BoxError>),
}

impl Transport {
    async fn send(self: Arc<Self>, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let credential = match &self.credentials {
            Some(credentials) => credentials.current().await?,
            None => Arc::default(),
        };
        let headers = request.headers_mut();
        headers.insert(USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION"))));
        if let Some(token) = &credential.token {
            let mut bearer = HeaderValue::try_from(format!("Bearer {token}")).map_err(bad_config)?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let response = match self.link(&credential).await? {
            Link::Http2(mut sender) => sender.send_request(request).await?,
            Link::Http1(pool) => pool.oneshot(request).await?,
        };
        if let (StatusCode::UNAUTHORIZED, Some(credentials)) = (response.status(), &self.credentials) {
            credentials.reject(&credential).await;
            // A connection keeps the certificate that it was made with.
            self.link.lock().await.take_if(|_| credential.client_key_data.is_some());
        }
        Ok(response)
    }

    async fn link(&self, credential: &Credential) -> Result<Link, BoxError> {
        let mut link = self.link.lock().await;
        link.take_if(|link| matches!(link, Link::Http2(sender) if sender.is_closed()));
        if let Some(open) = &*link {
            return Ok(open.clone());
        }
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.open(credential)).await;
        let opened = opened.map_err(|_| format!("no connection within {} s", CONNECT_TIMEOUT.as_secs()))??;
        Ok(link.insert(opened).clone())
    }

    async fn open(&self, credential: &Credential) -> Result<Link, BoxError> {
        let mut config = self.config.clone();
        if let (Some(certificate), Some(key)) = (&credential.client_certificate_data, &credential.client_key_data) {
            config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let Some(proxy) = config.proxy_url.clone() else { return open_through(tcp, &config, self.protocol).await };
        let login = proxy_login(&proxy);
        match proxy.scheme_str() {
            Some("socks5" | "socks5h") => {
                let mut socks = SocksV5::new(proxy, tcp);
                if let Some((user, password)) = login.as_ref().and_then(|login| login.split_once(':')) {
                    socks = socks.with_auth(user.to_owned(), password.to_owned());
                }
                open_through(socks, &config, self.protocol).await
            }
            Some("https") => {
                // The proxy is not the cluster: the system's authorities vouch for it, and it gets no client key.
                let tls = Config::new(proxy.clone()).rustls_https_connector_with_connector(tcp).map_err(bad_config)?;
                open_through(tunnel(proxy, login, tls)?, &config, self.protocol).await
            }
            Some("http") | None => open_through(tunnel(proxy, login, tcp)?, &config, self.protocol).await,
            Some(scheme) => Err(Error::Config(format!("a proxy cannot have the scheme `{scheme}`")).into()),
        }
    }
}

/// `USER:PASSWORD` from the proxy's URL.
fn proxy_login(proxy: &Uri) -> Option<String> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    Some(percent_encoding::percent_decode_str(login).decode_utf8_lossy().into_owned())
}

fn tunnel<C>(proxy: Uri, login: Option<String>, connector: C) -> Result<Tunnel<C>, BoxError> {
    let tunnel = Tunnel::new(proxy, connector);
    Ok(match login {
        Some(login) => tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(login)).try_into()?),
        None => tunnel,
    })
}

async fn open_through<C>(connector: C, config: &Config, protocol: Protocol) -> Result<Link, BoxError>
where
    C: Service<Uri, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    C::Response: hyper::rt::Read + hyper::rt::Write + Connection + Send + Unpin,
{
    let tls = config.rustls_client_config().map_err(bad_config)?;
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().map_err(|_| bad_config(format!("`{name}` is not a TLS server name")))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let connector = match protocol {
        Protocol::Best => builder.enable_all_versions().wrap_connector(connector),
        Protocol::Http1 => builder.enable_http1().wrap_connector(connector),
    };
    let stream = connector.clone().oneshot(config.cluster_url.clone()).await?;
    if !stream.connected().is_negotiated_h2() {
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
        return Ok(Link::Http1(BoxCloneSyncService::new(pool.map_err(BoxError::from))));
    }
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_INTERVAL)
        .initial_stream_window_size(8 << 20)
        .initial_connection_window_size(64 << 20)
        .handshake(stream)
        .await?;
    tokio::spawn(connection);
    Ok(Link::Http2(sender))
}

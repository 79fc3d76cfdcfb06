use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, WARNING};
use http::{Method, Request, Response};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::credentials::Credentials;
use crate::discovery::Discovery;
use crate::transport::Protocol;
use crate::{ConnectOptions, Error, Status, kubeconfig, transport};

/// An API server allows 100 streams by default. Beyond them, writes would wait past their fence, and renewals behind them.
pub const MAX_IN_FLIGHT: usize = 96;

/// A little more than the minute after which the server gives up on a request itself.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(70);

/// How long a request is retried. An API server restarts within this time.
const PATIENCE: Duration = Duration::from_secs(60);

/// A server that has never answered is more likely the wrong one than a restarting one.
const FIRST_CONTACT_PATIENCE: Duration = Duration::from_secs(1);

/// Shorter outages pass without a word.
const QUIET_PERIOD: Duration = Duration::from_secs(2);

/// Something that the user should hear of, though the request goes on.
pub enum Notice<'a> {
    /// A `Warning` header.
    Warning {
        subject: &'a str,
        text: &'a str,
    },
    Retrying {
        subject: &'a str,
        error: &'a Error,
    },
}

type Observer = Arc<dyn Fn(Notice<'_>) + Send + Sync>;
type Tracer = Arc<dyn Fn(&str, Duration) + Send + Sync>;
type Fence = Arc<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// A handle on one connection. Clones share it, and can differ in how they retry and report.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) shared: Arc<Shared>,
    observer: Option<Observer>,
    tracer: Option<Tracer>,
    fence: Option<Fence>,
    patience: Duration,
    webhook_patience: Duration,
    awaits_quota: bool,
    queues: bool,
}

pub(crate) struct Shared {
    requests: kube::Client,
    /// Watches have their own connection, so that they cannot use up the streams that writes need.
    pub(crate) watches: kube::Client,
    pub(crate) discovery: Discovery,
    pub(crate) config: kube::Config,
    pub(crate) credentials: Option<Arc<Credentials>>,
    server: String,
    context: Option<String>,
    request_timeout: Duration,
    in_flight: Semaphore,
    has_answered: AtomicBool,
    /// The subject of a request that is being retried, and its last error.
    trouble: Mutex<Option<(String, Error)>>,
}

pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) url: String,
    pub(crate) accept: &'static str,
    pub(crate) content_type: &'static str,
    pub(crate) body: Bytes,
    /// What the request is about, in the user's terms.
    pub(crate) subject: String,
}

impl Call {
    pub(crate) fn get(url: String, subject: impl ToString) -> Self {
        let (json, subject) = ("application/json", subject.to_string());
        Self { method: Method::GET, url, accept: json, content_type: json, body: Bytes::new(), subject }
    }
}

impl Cluster {
    /// Reads the kubeconfig. The connection is made by the first request. Call this inside a Tokio runtime.
    pub fn new(options: &ConnectOptions) -> Result<Self, Error> {
        let (mut config, context) = kubeconfig::resolve(options)?;
        let credentials = Credentials::take_from(&mut config.auth_info).map(Arc::new);
        let url = &config.cluster_url;
        let authority = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let shared = Shared {
            requests: transport::client(&config, credentials.clone(), Protocol::Best)?,
            watches: transport::client(&config, credentials.clone(), Protocol::Best)?,
            discovery: Discovery::default(),
            server: format!("{}://{}", url.scheme_str().unwrap_or("https"), authority.unwrap_or_default()),
            context,
            request_timeout: options.request_timeout.filter(|limit| !limit.is_zero()).unwrap_or(REQUEST_TIMEOUT),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
            has_answered: AtomicBool::new(false),
            trouble: Mutex::default(),
            config,
            credentials,
        };
        let shared = Arc::new(shared);
        Ok(Self {
            shared,
            observer: None,
            tracer: None,
            fence: None,
            patience: PATIENCE,
            webhook_patience: PATIENCE,
            awaits_quota: false,
            queues: true,
        })
    }

    pub fn server(&self) -> &str {
        &self.shared.server
    }

    /// The kubeconfig context, or the server's address where there is none.
    pub fn name(&self) -> &str {
        self.shared.context.as_deref().unwrap_or(self.server())
    }

    pub fn default_namespace(&self) -> &str {
        self.shared.requests.default_namespace()
    }

    #[must_use]
    pub fn observed(&self, observer: impl Fn(Notice<'_>) + Send + Sync + 'static) -> Self {
        Self { observer: Some(Arc::new(observer)), ..self.clone() }
    }

    /// `tracer` hears of each request and its outcome, with the time that it took. It is never told of a body.
    #[must_use]
    pub fn traced(&self, tracer: impl Fn(&str, Duration) + Send + Sync + 'static) -> Self {
        Self { tracer: Some(Arc::new(tracer)), ..self.clone() }
    }

    /// Asks `fence` just before each attempt to write, and so after any time spent in the queue or between retries.
    #[must_use]
    pub fn fenced(&self, fence: impl Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync + 'static) -> Self {
        Self { fence: Some(Arc::new(fence)), ..self.clone() }
    }

    /// For work that has effects other than by a write.
    pub async fn pass_fence(&self) -> Result<(), Error> {
        match &self.fence {
            Some(fence) => fence().await,
            None => Ok(()),
        }
    }

    #[must_use]
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// Sets how long a request is retried while a webhook cannot be called, or admission waits for a controller.
    #[must_use]
    pub fn with_webhook_patience(&self, webhook_patience: Duration) -> Self {
        Self { webhook_patience, ..self.clone() }
    }

    /// For writes that are known to fit: a quota's controller is late to see a raised limit, or what has been freed.
    #[must_use]
    pub fn awaiting_quota(&self, awaits_quota: bool) -> Self {
        Self { awaits_quota, ..self.clone() }
    }

    /// A handle whose requests do not queue behind the others.
    #[must_use]
    pub fn urgent(&self) -> Self {
        Self { queues: false, ..self.clone() }
    }

    /// Why a request is being retried, if one is.
    pub fn trouble(&self) -> Option<String> {
        self.shared.trouble.lock().as_ref().map(|(subject, error)| format!("{subject}: {error}"))
    }

    /// The body of a successful reply. A write may take effect twice, since a lost reply is retried too.
    pub(crate) async fn send(&self, call: &Call) -> Result<Bytes, Error> {
        let mut first_failure = None;
        let mut backoff = Duration::from_millis(50);
        let (mut has_reauthenticated, mut has_reported) = (false, false);
        loop {
            let (started, reply) = (Instant::now(), self.attempt(call).await);
            if let Some(tracer) = &self.tracer {
                let outcome = reply.as_ref().map_or("---".into(), |reply| reply.status().as_u16().to_string());
                tracer(&format!("{outcome} {} {}", call.method, call.url), started.elapsed());
            }
            let (error, retry_after) = match reply {
                Ok(reply) if reply.status().is_success() => {
                    if first_failure.is_some() {
                        self.shared.trouble.lock().take_if(|(subject, _)| *subject == call.subject);
                    }
                    self.report_warnings(call, &reply);
                    return Ok(reply.into_body());
                }
                Ok(reply) => (Status::from_reply(reply.status(), reply.body()).into(), retry_after(&reply)),
                Err(error) => (error, None),
            };
            let patience = match &error {
                Error::Status(status) if status.code == 401 && !std::mem::replace(&mut has_reauthenticated, true) => {
                    continue;
                }
                Error::Status(status) if status.is_webhook_outage() => self.webhook_patience,
                Error::Status(status) if status.awaits_controller() => self.patience.min(self.webhook_patience),
                Error::Status(status) if self.awaits_quota && status.exceeds_quota() => self.patience,
                Error::Status(status) if status.is_transient() => self.patience,
                Error::Unreachable { .. } if self.shared.has_answered.load(Ordering::Relaxed) => self.patience,
                Error::Unreachable { .. } => FIRST_CONTACT_PATIENCE,
                _ => return Err(error),
            };
            let pause = retry_after.unwrap_or_default() + backoff.mul_f64(0.5 + fastrand::f64());
            let failing_for = first_failure.get_or_insert_with(Instant::now).elapsed() + pause;
            if failing_for > patience {
                return Err(error);
            }
            if failing_for > QUIET_PERIOD && !std::mem::replace(&mut has_reported, true) {
                self.notify(Notice::Retrying { subject: &call.subject, error: &error });
            }
            *self.shared.trouble.lock() = Some((call.subject.clone(), error));
            tokio::time::sleep(pause).await;
            backoff = (backoff * 2).min(Duration::from_secs(2));
        }
    }

    async fn attempt(&self, call: &Call) -> Result<Response<Bytes>, Error> {
        let _permit = if self.queues { self.shared.in_flight.acquire().await.ok() } else { None };
        if call.method != Method::GET {
            self.pass_fence().await?;
        }
        let request = Request::builder()
            .method(&call.method)
            .uri(&call.url)
            .header(ACCEPT, call.accept)
            .header(CONTENT_TYPE, call.content_type)
            .body(call.body.clone().into())
            .map_err(|error| Error::Config(format!("cannot make a request for {}: {error}", call.subject)))?;
        let exchange = async {
            let (parts, body) = self.shared.requests.send(request).await?.into_parts();
            self.shared.has_answered.store(true, Ordering::Relaxed);
            Ok(Response::from_parts(parts, body.collect_bytes().await?))
        };
        let limit = self.shared.request_timeout;
        let Ok(reply) = tokio::time::timeout(limit, exchange).await else {
            return Err(Error::Unreachable {
                server: self.server().to_owned(),
                cause: format!("no reply in {limit:?}"),
            });
        };
        reply.map_err(|error| Error::from_kube(self.server(), error))
    }

    fn report_warnings(&self, call: &Call, reply: &Response<Bytes>) {
        // Reads repeat what a write of the same kind is told.
        for header in reply.headers().get_all(WARNING).iter().filter(|_| call.method != Method::GET) {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.trim_start_matches("299 - ");
            let text = serde_json::from_str::<String>(quoted).unwrap_or_else(|_| quoted.to_owned());
            self.notify(Notice::Warning { subject: &call.subject, text: &text });
        }
    }

    fn notify(&self, notice: Notice<'_>) {
        if let Some(observer) = &self.observer {
            observer(notice);
        }
    }
}

fn retry_after(reply: &Response<Bytes>) -> Option<Duration> {
    let seconds: u16 = reply.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

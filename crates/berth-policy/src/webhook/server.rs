//! Serves the webhook over TLS.

use std::convert::Infallible;
use std::fmt::Display;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::Identity;
use super::metrics::Metrics;
use super::respond::{Phase, respond};
use crate::{Lookup, Policy};

/// An update holds two objects, each of up to the 3 MiB that the API server takes.
const MAX_BODY_BYTES: usize = 7 << 20;
/// The longest that an API server waits for a webhook.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than an API server keeps an idle connection, so that it never writes to one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the certificate: {0}")]
    Certificate(String),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
}

pub struct Server {
    pub policy: Policy,
    pub address: SocketAddr,
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// How long to go on serving once told to stop, while the Service's endpoints catch up.
    pub drain: Duration,
}

struct Shared<L> {
    policy: Policy,
    lookup: L,
    metrics: Metrics,
    is_stopping: AtomicBool,
    log: Box<dyn Fn(&str) + Send + Sync>,
}

impl Server {
    /// Serves until `stop` resolves and the reviews under way have been answered.
    pub async fn run<L: Lookup<Error: Display> + Send + 'static>(
        self,
        lookup: L,
        log: impl Fn(&str) + Send + Sync + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let Self { policy, address, certificate, key, drain } = self;
        let mut identity = Identity::open(&certificate, &key)?;
        let mut acceptor = identity.acceptor()?;
        let listener = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        log(&format!("listening on https://{}", listener.local_addr().unwrap_or(address)));
        let shared = Arc::new(Shared {
            policy,
            lookup,
            metrics: Metrics::default(),
            is_stopping: false.into(),
            log: Box::new(log),
        });
        let mut drained = std::pin::pin!(async {
            stop.await;
            shared.is_stopping.store(true, Ordering::Relaxed);
            tokio::time::sleep(drain).await;
        });
        let (connections, mut reloads) = (GracefulShutdown::new(), tokio::time::interval(RELOAD_INTERVAL));
        loop {
            let stream = tokio::select! {
                () = &mut drained => break,
                accepted = listener.accept() => accepted,
                _ = reloads.tick() => {
                    if let Some(new) = Identity::open(&certificate, &key).ok().filter(|new| *new != identity) {
                        // The two files may be caught between their updates.
                        match new.acceptor() {
                            Ok(renewed) => {
                                acceptor = renewed;
                                (shared.log)("reloaded the certificate");
                            }
                            Err(error) => (shared.log)(&format!("keeping the old certificate: {error}")),
                        }
                        identity = new;
                    }
                    continue;
                }
            };
            let Ok((stream, _)) = stream else {
                // Out of file descriptors, most likely.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            _ = stream.set_nodelay(true);
            let (handshake, watcher, shared) = (acceptor.accept(stream), connections.watcher(), shared.clone());
            tokio::spawn(async move {
                let Ok(Ok(stream)) = timeout(Duration::from_secs(10), handshake).await else { return };
                let service = hyper::service::service_fn(|request| shared.clone().route(request));
                let mut builder = http1::Builder::new();
                builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
                _ = watcher.watch(builder.serve_connection(TokioIo::new(stream), service)).await;
            });
        }
        drop(listener);
        _ = timeout(REQUEST_TIMEOUT, connections.shutdown()).await;
        Ok(())
    }
}

impl<L: Lookup<Error: Display>> Shared<L> {
    async fn route(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let phase = match (request.method(), request.uri().path()) {
            (&Method::POST, "/mutate") => Phase::Mutate,
            (&Method::POST, "/validate") => Phase::Validate,
            (_, "/mutate" | "/validate") => return Ok(plain(StatusCode::METHOD_NOT_ALLOWED, "send a POST")),
            (_, "/readyz") if self.is_stopping.load(Ordering::Relaxed) => {
                return Ok(plain(StatusCode::SERVICE_UNAVAILABLE, "stopping"));
            }
            (_, "/healthz" | "/readyz") => return Ok(plain(StatusCode::OK, "ok")),
            (_, "/metrics") => return Ok(plain(StatusCode::OK, self.metrics.render().trim_end())),
            _ => {
                return Ok(plain(StatusCode::NOT_FOUND, "there is /mutate, /validate, /healthz, /readyz and /metrics"));
            }
        };
        let started = Instant::now();
        let answered = timeout(REQUEST_TIMEOUT, self.answer(phase, request.into_body())).await;
        let (result, reply) =
            match answered.unwrap_or(Err((StatusCode::REQUEST_TIMEOUT, "the review took too long".into()))) {
                Ok(response) => {
                    let result = match () {
                        () if response["allowed"] == false => "denied",
                        () if response["patch"].is_string() => "patched",
                        () => "allowed",
                    };
                    let review =
                        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
                    let mut reply = Response::new(review.to_string().into());
                    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
                    (result, reply)
                }
                Err((status, message)) => {
                    (self.log)(&message);
                    ("error", plain(status, &message))
                }
            };
        self.metrics.record(phase, result, started.elapsed());
        Ok(reply)
    }

    async fn answer(&self, phase: Phase, body: Incoming) -> Result<Value, (StatusCode, String)> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("a review may have {} MiB at most", MAX_BODY_BYTES >> 20));
        let malformed =
            || (StatusCode::BAD_REQUEST, "the body is not an AdmissionReview of admission.k8s.io/v1".to_owned());
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let bytes = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|error| error.is::<LengthLimitError>());
        let bytes = bytes.map_err(|is_too_large| if is_too_large { too_large() } else { malformed() })?.to_bytes();
        let review = serde_json::from_slice::<Value>(&bytes).ok().filter(|review| review["request"]["uid"].is_string());
        let review = review.ok_or_else(malformed)?;
        let response = respond(&self.policy, &self.lookup, phase, &review["request"]).await;
        response.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}

fn plain(status: StatusCode, text: &str) -> Response<Full<Bytes>> {
    let mut reply = Response::new(format!("{text}\n").into());
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    reply
}

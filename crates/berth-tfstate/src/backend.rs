//! Serves one workspace by the protocol of Terraform's `http` backend.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use berth_manifest::{Digest, MAX_SOURCE_BYTES, ValueExt};
use berth_state::{Lock, LockOptions};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use crate::workspace::{own_info, released};
use crate::{Error, State, Workspace};

const USER: &str = "berth";

/// Listens on loopback, for clients that have its password.
pub struct Backend {
    address: SocketAddr,
    password: String,
    shared: Arc<Shared>,
    listening: JoinHandle<()>,
}

struct Shared {
    workspace: Workspace,
    options: LockOptions,
    /// Of the header, so that the time of a comparison says nothing about the password.
    authorization: Digest,
    session: Mutex<Session>,
    log: Box<dyn Fn(&str) + Send + Sync>,
}

#[derive(Default)]
struct Session {
    was_used: bool,
    /// With the client's description of it.
    held: Option<(Lock, Value)>,
    /// The version that the client has last read or written, once it has.
    known: Option<Option<String>>,
}

type Reply = (StatusCode, Vec<u8>);

impl Backend {
    /// `log` hears what Terraform would not show: why a request waits or fails.
    pub async fn start(
        workspace: Workspace,
        options: LockOptions,
        log: impl Fn(&str) + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| std::io::Error::other(error.to_string()))?;
        let (password, listener) = (hex::encode(random), TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?);
        let authorization = Digest::of(format!("Basic {}", BASE64_STANDARD.encode(format!("{USER}:{password}"))));
        let shared =
            Arc::new(Shared { workspace, options, authorization, session: Mutex::default(), log: Box::new(log) });
        Ok(Self {
            address: listener.local_addr()?,
            password,
            listening: tokio::spawn(listen(listener, shared.clone())),
            shared,
        })
    }

    /// What configures an empty `backend "http"` block.
    pub fn environment(&self) -> [(&'static str, String); 8] {
        let url = format!("http://{}/", self.address);
        [
            ("TF_HTTP_ADDRESS", url.clone()),
            ("TF_HTTP_LOCK_ADDRESS", url.clone()),
            ("TF_HTTP_UNLOCK_ADDRESS", url),
            ("TF_HTTP_UPDATE_METHOD", "POST".into()),
            ("TF_HTTP_LOCK_METHOD", "LOCK".into()),
            ("TF_HTTP_UNLOCK_METHOD", "UNLOCK".into()),
            ("TF_HTTP_USERNAME", USER.into()),
            ("TF_HTTP_PASSWORD", self.password.clone()),
        ]
    }

    /// Finishes the request under way and frees a lock that the client has left. Says whether a client ever came.
    pub async fn stop(self) -> Result<bool, Error> {
        self.listening.abort();
        let mut session = self.shared.session.lock().await;
        match session.held.take() {
            Some((lock, _)) => released(lock, Ok(true)).await,
            None => Ok(session.was_used),
        }
    }
}

async fn listen(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, until some connection ends.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let shared = shared.clone();
        let service = hyper::service::service_fn(move |request| {
            // A task of its own, so that a client that dies does not cut a write short.
            let answer = tokio::spawn(shared.clone().answer(request));
            async {
                let (status, body) = answer.await.unwrap_or((StatusCode::INTERNAL_SERVER_ERROR, Vec::new()));
                let mut response = Response::new(Full::new(Bytes::from(body)));
                *response.status_mut() = status;
                Ok::<_, Infallible>(response)
            }
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

impl Shared {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        if request.headers().get(AUTHORIZATION).map(Digest::of) != Some(self.authorization) {
            return (StatusCode::UNAUTHORIZED, Vec::new());
        }
        let error = match self.serve(request).await {
            Ok(reply) => return reply,
            Err(error) => error,
        };
        (self.log)(&error.to_string());
        match error {
            Error::State(berth_state::Error::Locked { holder, .. }) => {
                let mut info = holder.terraform_info;
                info.set_at(&["ID"], holder.id);
                (StatusCode::LOCKED, info.to_string().into())
            }
            // Terraform would retry a 5xx, and Berth has done so already.
            other => (StatusCode::BAD_REQUEST, other.to_string().into()),
        }
    }

    async fn serve(&self, request: Request<Incoming>) -> Result<Reply, Error> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, MAX_SOURCE_BYTES as usize).collect().await.map(|body| body.to_bytes());
        let body =
            body.map_err(|_| Error::Input(format!("the state is cut short, or over {} MiB", MAX_SOURCE_BYTES >> 20)))?;
        self.session.lock().await.was_used = true;
        match head.method.as_str() {
            "GET" => {
                let mut session = self.session.lock().await;
                let (state, version) = self.workspace.read().await?;
                session.known = Some(version);
                return Ok(state.map_or((StatusCode::NO_CONTENT, Vec::new()), |state| (StatusCode::OK, state)));
            }
            "POST" => {
                let id = head.uri.query().and_then(|query| query.strip_prefix("ID="));
                self.write(id.map(|id| percent_decode_str(id).decode_utf8_lossy()).as_deref(), &body).await?;
            }
            "LOCK" => self.lock(lock_info(&body)?).await?,
            "UNLOCK" => self.unlock(&lock_info(&body)?).await?,
            _ => return Ok((StatusCode::METHOD_NOT_ALLOWED, Vec::new())),
        }
        Ok((StatusCode::OK, Vec::new()))
    }

    async fn acquire(&self, info: &Value) -> Result<Lock, Error> {
        self.workspace.lock(info, false, self.options, &self.log).await
    }

    async fn holds(&self, id: Option<&str>) -> bool {
        self.session.lock().await.held.as_ref().is_some_and(|(_, held)| held["ID"].as_str() == id)
    }

    /// The session stays free meanwhile, for the holder's own requests and for stopping.
    async fn lock(&self, info: Value) -> Result<(), Error> {
        if !self.holds(info["ID"].as_str()).await {
            let lock = self.acquire(&info).await?;
            self.session.lock().await.held = Some((lock, info));
        }
        Ok(())
    }

    async fn unlock(&self, info: &Value) -> Result<(), Error> {
        let mut session = self.session.lock().await;
        match session.held.take_if(|(_, held)| held["ID"] == info["ID"]) {
            Some((lock, _)) => released(lock, Ok(())).await,
            None => self.workspace.unlock(info["ID"].text(), |_| ()).await.map(drop),
        }
    }

    /// A client that has not locked still writes under the lock.
    async fn write(&self, id: Option<&str>, state: &[u8]) -> Result<(), Error> {
        State::parse(state, "the new state")?;
        let own = if self.holds(id).await { None } else { Some(self.acquire(&own_info("exec")).await?) };
        let mut session = self.session.lock().await;
        let store = async {
            let (found, changed) = (self.workspace.find().await?, || Error::Changed(self.workspace.to_string()));
            let lock = own.as_ref().or(session.held.as_ref().map(|(lock, _)| lock)).ok_or_else(changed)?;
            if session.known.as_ref().is_some_and(|known| *known != found.version()) {
                return Err(changed());
            }
            self.workspace.store(lock, found, Some(state)).await
        };
        let result = store.await.map(|version| session.known = Some(version));
        match own {
            Some(lock) => released(lock, result).await,
            None => result,
        }
    }
}

fn lock_info(body: &[u8]) -> Result<Value, Error> {
    let info = serde_json::from_slice(body).unwrap_or(json!({}));
    let fault = || Error::Input("the client has not sent the lock's ID; use `berth tfstate unlock ID`".into());
    Some(info).filter(|info: &Value| !info["ID"].text().is_empty()).ok_or_else(fault)
}

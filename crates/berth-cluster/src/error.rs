use serde::Deserialize;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The kubeconfig or a connection flag is wrong.
    #[error("{0}")]
    Config(String),
    #[error("cannot get credentials for the cluster: {0}")]
    Credentials(String),
    #[error("cannot reach the cluster at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("the cluster sent a reply that Berth cannot read: {0}")]
    Unreadable(String),
    /// A [fence](crate::Cluster::fenced) stopped a write.
    #[error("{0}")]
    Fenced(String),
    #[error(transparent)]
    Status(#[from] Box<Status>),
}

impl Error {
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Status(status) => Some(status),
            _ => None,
        }
    }

    fn has_code(&self, code: u16) -> bool {
        self.status().is_some_and(|status| status.code == code)
    }

    pub fn is_forbidden(&self) -> bool {
        self.has_code(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.has_code(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.has_code(409)
    }

    pub(crate) fn unreachable(server: &str, error: &(dyn std::error::Error + 'static)) -> Self {
        Self::Unreachable { server: server.to_owned(), cause: berth_manifest::network::root_cause(error) }
    }

    pub(crate) fn from_kube(server: &str, error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Status::new(status.code, &status.message).into(),
            kube::Error::Auth(error) => Self::Credentials(error.to_string()),
            kube::Error::SerdeError(error) => error.into(),
            kube::Error::Service(error) => match error.downcast::<Self>() {
                Ok(own) => *own,
                Err(other) => Self::unreachable(server, other.as_ref()),
            },
            other => Self::unreachable(server, &other),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Status(Box::new(status))
    }
}

/// The server's answer to a request that it did not carry out. The message can quote what was sent.
#[derive(Debug, Clone, Default, Deserialize, thiserror::Error)]
#[error("{message}")]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
    details: Details,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Details {
    causes: Vec<Cause>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub field: String,
    pub message: String,
}

impl Status {
    fn new(code: u16, message: &str) -> Self {
        Self { code, message: message.to_owned(), ..Self::default() }
    }

    /// Reads an error reply, which need not be JSON if a proxy sent it.
    pub(crate) fn from_reply(code: http::StatusCode, body: &[u8]) -> Self {
        match serde_json::from_slice::<Self>(body) {
            _ if code == http::StatusCode::UNAUTHORIZED => {
                Self::new(401, "the cluster did not accept your credentials (401 Unauthorized)")
            }
            Ok(status) if !status.message.is_empty() => Self { code: code.as_u16(), ..status },
            _ => {
                let text = String::from_utf8_lossy(&body[..body.len().min(200)]);
                Self::new(code.as_u16(), format!("{code}: {}", text.trim()).trim_end_matches([':', ' ']))
            }
        }
    }

    pub fn causes(&self) -> &[Cause] {
        &self.details.causes
    }

    /// Whether a webhook or a policy gave the verdict. Those choose their own status codes.
    pub fn is_admission_denial(&self) -> bool {
        self.message.contains("denied the request") || self.message.contains("denied request")
    }

    /// Whether the object does not fit its kind's schema. Server-side apply reports that as a 500.
    pub fn is_schema_mismatch(&self) -> bool {
        self.message.contains("failed to create typed patch object")
    }

    /// Whether a webhook could not be called, as opposed to having answered no.
    pub fn is_webhook_outage(&self) -> bool {
        !self.is_admission_denial()
            && (self.message.contains("failed calling webhook") || self.message.contains("conversion webhook for"))
    }

    /// Whether a controller has yet to notice a new quota or namespace.
    pub fn awaits_controller(&self) -> bool {
        let signs = ["status unknown for quota", r#"serviceaccount "default" not found"#];
        self.code == 403 && !self.is_admission_denial() && signs.iter().any(|sign| self.message.contains(sign))
    }

    pub fn exceeds_quota(&self) -> bool {
        self.code == 403 && !self.is_admission_denial() && self.message.contains("exceeded quota")
    }

    /// Whether the caller lacks the permission, as opposed to admission having said no.
    pub fn is_unauthorized(&self) -> bool {
        self.code == 403
            && !self.is_admission_denial()
            && self.message.contains(" cannot ")
            && self.message.contains(" resource ")
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self.code {
            _ if self.is_admission_denial() || self.is_schema_mismatch() => false,
            403 => self.awaits_controller(),
            // Two requests charged one quota at the same moment.
            409 => self.message.contains("on resourcequotas") && !self.message.contains("Precondition"),
            429 => true,
            500 => !["too large", "larger than max", "failed to convert", "failed to create typed"]
                .iter()
                .any(|permanent| self.message.contains(permanent)),
            code => matches!(code, 502..=504),
        }
    }
}

pub trait OptionalExt<T> {
    /// Turns "not found" into `None`.
    fn optional(self) -> Result<Option<T>, Error>;
    /// Turns "forbidden" into `None`.
    fn if_allowed(self) -> Result<Option<T>, Error>;
}

impl<T> OptionalExt<T> for Result<T, Error> {
    fn optional(self) -> Result<Option<T>, Error> {
        self.map(Some).or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })
    }

    fn if_allowed(self) -> Result<Option<T>, Error> {
        self.map(Some).or_else(|error| if error.is_forbidden() { Ok(None) } else { Err(error) })
    }
}

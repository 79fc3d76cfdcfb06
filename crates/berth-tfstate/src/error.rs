#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Input(String),
    #[error("{0} does not exist")]
    Absent(String),
    /// `--force` overrides it.
    #[error("{0}")]
    Guarded(String),
    #[error("{0} was changed by somebody else since it was read")]
    Changed(String),
    #[error("cannot serve the state: {0}")]
    Serve(#[from] std::io::Error),
    #[error(transparent)]
    State(#[from] berth_state::Error),
}

impl From<berth_cluster::Error> for Error {
    fn from(error: berth_cluster::Error) -> Self {
        Self::State(error.into())
    }
}

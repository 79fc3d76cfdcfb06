use berth_manifest::{Diagnostic, Redactor};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The manifests or the options are wrong. Nothing was written.
    #[error("the input is not valid")]
    Input(Vec<Diagnostic>),
    /// The cluster would not take the deploy as it is. Nothing was written.
    #[error("the deploy was refused")]
    Refused(Vec<Diagnostic>),
    #[error("the deploy failed")]
    Failed(Vec<Diagnostic>),
    /// Whatever became of the work itself.
    #[error("the end of the run could not be recorded")]
    Unrecorded(Vec<Diagnostic>),
    #[error("the plan was not confirmed; nothing was written")]
    Declined,
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Cluster(#[from] berth_cluster::Error),
    #[error(transparent)]
    State(berth_state::Error),
}

impl From<berth_state::Error> for Error {
    fn from(error: berth_state::Error) -> Self {
        match error {
            berth_state::Error::Cluster(error) => Self::Cluster(error),
            other => Self::State(other),
        }
    }
}

impl Error {
    pub(crate) fn redacted(mut self, redactor: &Redactor) -> Self {
        if let Self::Input(problems) | Self::Refused(problems) | Self::Failed(problems) = &mut self {
            problems.iter_mut().for_each(|problem| redactor.excerpt(problem));
        }
        self
    }

    pub fn into_diagnostics(self) -> Vec<Diagnostic> {
        match self {
            Self::Input(problems) | Self::Refused(problems) | Self::Failed(problems) | Self::Unrecorded(problems) => {
                problems
            }
            Self::State(ref error @ berth_state::Error::Locked { ref holder, .. }) => {
                let problem = Diagnostic::new(error.to_string()).note(format!("the lock's ID is {}", holder.id));
                problem.hint("to wait for it, pass --lock-timeout 5m").into()
            }
            other => Diagnostic::new(other.to_string()).into(),
        }
    }
}

use std::process::ExitCode;

use berth_manifest::Diagnostic;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    /// The cluster could not be reached, or the deploy failed in it.
    Failed = 1,
    BadInput = 2,
    Refused = 3,
    HasChanges = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Why a command ends without success.
pub(crate) struct Failure {
    pub(crate) exit: Exit,
    pub(crate) problems: Vec<Diagnostic>,
}

impl Failure {
    pub(crate) fn input(problems: impl Into<Vec<Diagnostic>>) -> Self {
        Self { exit: Exit::BadInput, problems: problems.into() }
    }

    pub(crate) fn runtime(message: impl Into<String>) -> Self {
        Self { exit: Exit::Failed, problems: Diagnostic::new(message).into() }
    }
}

impl From<berth_engine::Error> for Failure {
    fn from(error: berth_engine::Error) -> Self {
        use berth_engine::Error;
        let exit = match &error {
            Error::Input(_) | Error::Cluster(berth_cluster::Error::Config(_)) => Exit::BadInput,
            Error::State(berth_state::Error::BadName { .. }) => Exit::BadInput,
            Error::Refused(_) | Error::Declined | Error::State(berth_state::Error::Locked { .. }) => Exit::Refused,
            // Once writing has begun, a refusal is part of `Failed`.
            Error::Cluster(error) if error.is_forbidden() => Exit::Refused,
            Error::Failed(_) | Error::Interrupted | Error::Cluster(_) | Error::State(_) => Exit::Failed,
        };
        Self { exit, problems: error.into_diagnostics() }
    }
}

impl From<berth_cluster::Error> for Failure {
    fn from(error: berth_cluster::Error) -> Self {
        berth_engine::Error::from(error).into()
    }
}

impl From<berth_state::Error> for Failure {
    fn from(error: berth_state::Error) -> Self {
        berth_engine::Error::from(error).into()
    }
}

impl From<berth_sandbox::Error> for Failure {
    fn from(error: berth_sandbox::Error) -> Self {
        Self::runtime(error.to_string())
    }
}

impl From<berth_policy::webhook::Error> for Failure {
    fn from(error: berth_policy::webhook::Error) -> Self {
        match error {
            berth_policy::webhook::Error::Certificate(_) => Self::input(Diagnostic::new(error.to_string())),
            berth_policy::webhook::Error::Listen(..) => Self::runtime(error.to_string()),
        }
    }
}

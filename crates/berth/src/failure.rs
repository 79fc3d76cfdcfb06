use std::process::ExitCode;

use berth_manifest::Diagnostic;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done,
    /// The cluster could not be reached, or the deploy failed in it.
    Failed,
    BadInput,
    Refused,
    HasChanges,
    /// That of a program that Berth has run for the user.
    Of(u8),
}

impl Exit {
    pub(crate) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::BadInput => 2,
            Self::Refused => 3,
            Self::HasChanges => 4,
            Self::Of(code) => code,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit.code())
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
        use berth_state::Error as State;
        let exit = match &error {
            Error::Input(_) | Error::Cluster(berth_cluster::Error::Config(_)) => Exit::BadInput,
            Error::State(State::BadName { .. } | State::NotLocked(_)) => Exit::BadInput,
            Error::Refused(_) | Error::Declined | Error::State(State::Locked { .. } | State::OtherLock { .. }) => {
                Exit::Refused
            }
            // Once writing has begun, a refusal is part of `Failed`.
            Error::Cluster(error) if error.is_forbidden() => Exit::Refused,
            Error::Failed(_) | Error::Unrecorded(_) | Error::Interrupted | Error::Cluster(_) | Error::State(_) => {
                Exit::Failed
            }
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

impl From<berth_tfstate::Error> for Failure {
    fn from(error: berth_tfstate::Error) -> Self {
        use berth_tfstate::Error;
        let problem = Diagnostic::new(error.to_string());
        match error {
            Error::State(error) => error.into(),
            Error::Input(_) | Error::Absent(_) => Self::input(problem),
            Error::Guarded(_) => {
                Self { exit: Exit::Refused, problems: problem.hint("if that is meant, pass --force").into() }
            }
            Error::Changed(_) | Error::Serve(_) => Self { exit: Exit::Failed, problems: problem.into() },
        }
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

use crate::{Holder, ReleaseId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{given}` is not a valid {what}: use up to 63 lowercase letters, digits and inner dashes")]
    BadName { what: &'static str, given: String },
    #[error("{subject} is locked by {holder}")]
    Locked { subject: String, holder: Box<Holder> },
    #[error("{0} is not locked")]
    NotLocked(String),
    #[error("the lock of {subject} has the ID {}, and is held by {holder}", holder.id)]
    OtherLock { subject: String, holder: Box<Holder> },
    /// Whatever was decided from the earlier state must be decided again.
    #[error("another run changed release {0} in the meantime")]
    Changed(ReleaseId),
    #[error("the record is damaged: Secret {secret} {problem}")]
    Damaged { secret: String, problem: String },
    #[error("Secret {secret} has format {found}, which only a newer Berth can read")]
    NewerFormat { secret: String, found: u64 },
    #[error("cannot encode the record: {0}")]
    Encode(#[from] std::io::Error),
    #[error(transparent)]
    Cluster(#[from] berth_cluster::Error),
}

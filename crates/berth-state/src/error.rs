use crate::{Holder, ReleaseId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{given}` is not a valid {what}: use up to 63 lowercase letters, digits and inner dashes")]
    BadName { what: &'static str, given: String },
    #[error("release {release} is locked by {holder}")]
    Locked { release: ReleaseId, holder: Holder },
    /// Whatever was decided from the earlier state must be decided again.
    #[error("another run changed release {0} in the meantime")]
    Changed(ReleaseId),
    #[error("the release's record is damaged: Secret {secret} {problem}")]
    Damaged { secret: String, problem: String },
    #[error("Secret {secret} has format {found}, which only a newer Berth can read")]
    NewerFormat { secret: String, found: u64 },
    #[error("cannot encode the release's record: {0}")]
    Encode(#[from] std::io::Error),
    #[error(transparent)]
    Cluster(#[from] berth_cluster::Error),
}

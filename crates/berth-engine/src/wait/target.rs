use berth_cluster::Resource;
use berth_manifest::{ObjectId, ValueExt, kinds};
use serde_json::Value;

use super::patience::Verdict;
use super::readiness::{self, Readiness};
use crate::app::Desired;

/// One version of one object.
pub(crate) struct Target<'a> {
    pub(crate) resource: &'a Resource,
    pub(crate) id: &'a ObjectId,
    pub(crate) uid: &'a str,
    pub(crate) generation: i64,
    pub(crate) manifest: Option<&'a Desired>,
    /// Whether it has the release's labels.
    pub(crate) is_labelled: bool,
    /// Whether a Pod must succeed, and not only be ready.
    pub(crate) runs_to_end: bool,
}

impl<'a> Target<'a> {
    pub(crate) fn of(desired: &'a Desired, uid: &'a str, generation: i64) -> Self {
        Self {
            resource: &desired.resource,
            id: desired.id(),
            uid,
            generation,
            manifest: Some(desired),
            is_labelled: true,
            runs_to_end: false,
        }
    }

    /// The object's own readiness, corrected by what was asked of it.
    pub(super) fn judge(&self, object: &Value) -> Readiness {
        let is_paused_by_hand = self.id.is(kinds::DEPLOYMENT)
            && object["spec"]["paused"] == true
            && self.manifest.is_some_and(|desired| desired.body()["spec"]["paused"] != true);
        match readiness::judge(self.resource, object) {
            Readiness::Ready
                if self.runs_to_end && self.id.is(kinds::POD) && object["status"]["phase"] == "Running" =>
            {
                Readiness::Pending("it is running".into())
            }
            Readiness::Ready
                if is_paused_by_hand && object["status"]["updatedReplicas"].count() < readiness::replicas(object) =>
            {
                Readiness::Failed("someone has paused its rollout; `kubectl rollout resume` lets it go on".into())
            }
            readiness => readiness,
        }
    }

    /// For an object that has gone without its last state being seen.
    pub(super) fn vanished(&self) -> Verdict {
        match self.manifest.is_some_and(Desired::cleans_itself_up) {
            true => Verdict::Ready(Some("it has ended and been cleaned up")),
            false => Verdict::Failed("it was deleted".into()),
        }
    }
}

//! Decides when something that is wrong has become a failure.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Look;
use super::readiness::{DEADLINE_EXCEEDED, Readiness};
use super::symptom::{Outlook, Symptom};

/// The kubelet's back-off puts the third death some 15 s after the first, and the fifth some 90 s.
const CRASH_LOOP: i64 = 3;
const HOPELESS_CRASH_LOOP: i64 = 5;

/// How long a container that has restarted, or has no probe, must stay up.
const PROBATION: Duration = Duration::from_secs(5);

/// How long a custom resource's controller has to write a first status.
const FIRST_STATUS: Duration = Duration::from_secs(5);

/// The longest that a workload which is still starting can excuse another's symptom.
const MAX_EXCUSE: Duration = Duration::from_secs(120);

/// The deploy's workloads as a whole. One that is still starting may be what another is waiting for.
#[derive(Default)]
pub(super) struct Peers {
    starting: Cell<usize>,
    last_ready: Cell<Option<Instant>>,
}

pub(super) enum Verdict {
    /// With a caveat to show.
    Ready(Option<&'static str>),
    Waiting(String),
    Failed(String),
}

/// The history of one object's wait.
pub(super) struct Patience<'a> {
    peers: &'a Peers,
    is_workload: bool,
    is_starting: bool,
    /// Set until the symptom first changes, if this deploy may have cured the one that was there before it.
    doubts_symptom: bool,
    inputs_changed: bool,
    /// The state that has held since `since`.
    state: Option<State>,
    since: Instant,
}

#[derive(PartialEq)]
enum State {
    Proving(Vec<String>),
    Silent,
    Crashed(i64),
    Ailing(&'static str, String),
}

impl<'a> Patience<'a> {
    pub(super) fn new(peers: &'a Peers, is_workload: bool, inputs_changed: bool) -> Self {
        let mut patience = Self {
            peers,
            is_workload,
            is_starting: false,
            doubts_symptom: inputs_changed,
            inputs_changed,
            state: None,
            since: Instant::now(),
        };
        patience.set_starting(true);
        patience
    }

    pub(super) fn weigh(&mut self, look: &Look) -> Verdict {
        let symptom = look.symptom.as_ref();
        self.set_starting(symptom.is_none_or(|symptom| symptom.outlook == Outlook::Open));
        match &look.readiness {
            // The deadline may have passed before this deploy changed what the pods use.
            Readiness::Failed(reason) if self.inputs_changed && reason.starts_with(DEADLINE_EXCEEDED) => {
                self.weigh_symptom(reason, symptom)
            }
            Readiness::Failed(reason) => Verdict::Failed(with_symptom(reason, symptom)),
            Readiness::Silent => {
                self.enter(State::Silent);
                if self.has_lasted(FIRST_STATUS) {
                    return Verdict::Ready(Some("no controller has reported on it"));
                }
                Verdict::Waiting("it has no status yet".into())
            }
            // The pods' status reaches Berth before their controller has counted them.
            Readiness::Ready if symptom.is_some_and(|symptom| symptom.cause == "crash") => {
                self.weigh_symptom("", symptom)
            }
            Readiness::Ready => {
                self.enter(State::Proving(look.unproven.clone()));
                if !look.unproven.is_empty() && self.since.elapsed() < PROBATION {
                    return Verdict::Waiting("making sure that its containers stay up".into());
                }
                if self.is_workload {
                    self.peers.last_ready.set(Some(Instant::now()));
                }
                Verdict::Ready(None)
            }
            Readiness::Pending(progress) => self.weigh_symptom(progress, symptom),
        }
    }

    fn weigh_symptom(&mut self, progress: &str, symptom: Option<&Symptom>) -> Verdict {
        let Some(symptom) = symptom else {
            self.enter(State::Ailing("", String::new()));
            return Verdict::Waiting(progress.to_owned());
        };
        self.enter(match symptom.outlook {
            Outlook::Crashes(deaths) => State::Crashed(deaths),
            _ => State::Ailing(symptom.cause, progress.to_owned()),
        });
        let has_failed = match symptom.outlook {
            Outlook::Open => false,
            Outlook::Crashes(_) if self.doubts_symptom => false,
            Outlook::Crashes(deaths) => {
                let died_with_peers_up = self.peers.last_ready.get().is_none_or(|ready| ready < self.since);
                deaths >= HOPELESS_CRASH_LOOP
                    || deaths >= CRASH_LOOP && self.peers.starting.get() == 0 && died_with_peers_up
            }
            // A controller that is backing off can take minutes to try again.
            _ if self.doubts_symptom => false,
            Outlook::FatalAfter(grace) => self.has_lasted(grace),
            Outlook::Fatal => true,
        };
        if has_failed {
            Verdict::Failed(symptom.text.clone())
        } else {
            Verdict::Waiting(with_symptom(progress, Some(symptom)))
        }
    }

    fn enter(&mut self, state: State) {
        if self.state.as_ref() != Some(&state) {
            self.doubts_symptom &= self.state.is_none();
            (self.state, self.since) = (Some(state), Instant::now());
        }
    }

    /// Whether the state has held for `grace` with every other workload up.
    fn has_lasted(&self, grace: Duration) -> bool {
        let quiet_since = self.peers.last_ready.get().map_or(self.since, |ready| ready.max(self.since));
        self.peers.starting.get() == 0 && quiet_since.elapsed() >= grace || self.since.elapsed() >= MAX_EXCUSE
    }

    fn set_starting(&mut self, is_starting: bool) {
        let is_starting = is_starting && self.is_workload;
        let others = self.peers.starting.get() - usize::from(std::mem::replace(&mut self.is_starting, is_starting));
        self.peers.starting.set(others + usize::from(is_starting));
    }
}

impl Drop for Patience<'_> {
    fn drop(&mut self) {
        self.set_starting(false);
    }
}

pub(super) fn with_symptom(progress: &str, symptom: Option<&Symptom>) -> String {
    match symptom {
        Some(symptom) if progress.is_empty() => symptom.text.clone(),
        Some(symptom) => format!("{progress}; {}", symptom.text),
        None => progress.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crashed(deaths: i64) -> Look {
        let symptom = Symptom { cause: "crash", text: "crashed".into(), outlook: Outlook::Crashes(deaths), log: None };
        Look { readiness: Readiness::Pending("0 of 1".into()), symptom: Some(symptom), unproven: Vec::new() }
    }

    fn fails(patience: &mut Patience<'_>, deaths: i64) -> bool {
        matches!(patience.weigh(&crashed(deaths)), Verdict::Failed(_))
    }

    #[test]
    fn the_third_crash_is_a_failure() {
        let peers = Peers::default();
        let mut app = Patience::new(&peers, true, false);
        assert_eq!([1, 2, 3].map(|deaths| fails(&mut app, deaths)), [false, false, true]);
    }

    #[test]
    fn an_app_gets_one_more_try_after_its_database_is_up() {
        let peers = Peers::default();
        let (mut app, mut database) = (Patience::new(&peers, true, false), Patience::new(&peers, true, false));
        assert!(!fails(&mut app, 3));
        database.weigh(&Look { readiness: Readiness::Ready, symptom: None, unproven: Vec::new() });
        drop(database);
        assert!(!fails(&mut app, 3));
        assert!(fails(&mut app, 4));
    }

    #[test]
    fn crashes_from_before_a_changed_input_do_not_count() {
        let peers = Peers::default();
        let mut app = Patience::new(&peers, true, true);
        assert_eq!([7, 7, 8].map(|deaths| fails(&mut app, deaths)), [false, false, true]);
    }
}

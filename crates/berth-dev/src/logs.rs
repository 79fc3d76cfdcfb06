//! Follows the log of every container of the release's pods.

use std::collections::{HashSet, VecDeque};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use berth_cluster::{Cluster, Error, LogQuery, Resource};
use berth_manifest::{Diagnostic, Digest, ValueExt, kinds};
use berth_project::dev::{Logs, Prefix};
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::{JoinSet, block_in_place};

use crate::pods::{Feed, Pod};
use crate::{Event, Reporter};

/// A longer line is shown in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// How far back a log is read again. The server counts in seconds, and a container's two streams are not quite in order.
const OVERLAP: SignedDuration = SignedDuration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Follower {
    pub(crate) cluster: Cluster,
    pub(crate) reporter: Reporter,
    pub(crate) pods: Feed,
    pub(crate) settings: watch::Receiver<Logs>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) follows: bool,
}

impl Follower {
    /// Without following, it ends when all is printed, and says whether all could be read.
    pub(crate) async fn run(mut self) -> bool {
        let (mut known, mut tasks) = (HashSet::new(), JoinSet::new());
        loop {
            let pods = self.pods.borrow_and_update().values().filter(|pod| pod.is_ours).cloned().collect_vec();
            for (pod, container) in
                pods.iter().flat_map(|pod| pod.containers().map(move |own| (pod, own["name"].text())))
            {
                if known.insert((pod.uid().to_owned(), container.to_owned())) {
                    tasks.spawn(self.clone().follow(pod.clone(), container.to_owned()));
                }
            }
            if !self.follows || self.pods.changed().await.is_err() {
                return tasks.join_all().await.into_iter().all(|is_read| is_read);
            }
            while tasks.try_join_next().is_some() {}
        }
    }

    async fn follow(mut self, first: Arc<Pod>, container: String) -> bool {
        let (mut cursor, mut pause, mut finished) =
            (Cursor { since: self.since, ..Cursor::default() }, FIRST_PAUSE, None);
        loop {
            let Some(pod) = self.pods.borrow_and_update().get(first.uid()).cloned() else { return true };
            let status = pod.status_of(&container);
            let is_running = status["state"]["running"].is_object();
            let has_run = status["state"]["terminated"].is_object() || status["lastState"]["terminated"].is_object();
            let run = Some([&status["containerID"], &status["restartCount"]].map(Value::clone));
            if !is_running && (!has_run || finished == run) {
                if !self.follows || self.pods.changed().await.is_err() {
                    return true;
                }
                continue;
            }
            let result = self.read(&pod, &container, &mut cursor).await;
            let is_hopeless = result.as_ref().is_err_and(|error| error.is_forbidden() || !self.follows);
            match result {
                Err(error) if is_hopeless || pause == LONGEST_PAUSE => {
                    self.reporter.warn(Diagnostic::new(format!(
                        "cannot read the log of container {container} of {}: {error}",
                        pod.id
                    )));
                    if is_hopeless {
                        return false;
                    }
                }
                Ok(()) if !self.follows => return true,
                Ok(()) => (pause, finished) = (FIRST_PAUSE, run.filter(|_| !is_running)),
                Err(_) => {}
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// The current run is opened first, so that a restart in between cannot hide the one before it.
    async fn read(&self, pod: &Pod, container: &str, cursor: &mut Cursor) -> Result<(), Error> {
        let (pods, since) = (Resource::built_in(kinds::POD), cursor.resume());
        let open = |previous: bool| {
            self.cluster
                .log(pods.of(&pod.id), LogQuery { container, previous, follow: self.follows && !previous, since })
        };
        let current = open(false).await?;
        match open(true).await {
            Ok(previous) => self.print(previous, pod, container, cursor).await?,
            Err(error) if error.status().is_some_and(|status| status.code == 400) => {}
            Err(error) => return Err(error),
        }
        // Between two runs, both are the same log.
        cursor.resume();
        self.print(current, pod, container, cursor).await
    }

    async fn print(
        &self,
        log: impl AsyncBufRead,
        pod: &Pod,
        container: &str,
        cursor: &mut Cursor,
    ) -> Result<(), Error> {
        let (mut log, mut bytes, mut unfinished) = (pin!(log), Vec::new(), None);
        loop {
            bytes.clear();
            let read = log.as_mut().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await;
            if read.map_err(|error| Error::Unreadable(error.to_string()))? == 0 {
                return Ok(());
            }
            let text = String::from_utf8_lossy(&bytes);
            let stamped =
                || text.split_once(' ').and_then(|(time, line)| Some((time.parse::<Timestamp>().ok()?, line)));
            // The kubelet's own complaints have no time.
            let Some((time, line)) = unfinished.take().map(|time| (time, &*text)).or_else(stamped) else { continue };
            unfinished = Some(time).filter(|_| !line.ends_with('\n'));
            if cursor.is_new(time, line) {
                let settings = self.settings.borrow().clone();
                let line = self
                    .reporter
                    .redactor
                    .text(&select_fields(line.trim_end_matches(['\r', '\n']), &settings.json_parse.fields));
                let prefix = match settings.prefix.unwrap_or_default() {
                    Prefix::None => String::new(),
                    Prefix::Container => format!("[{container}]"),
                    Prefix::Auto if pod.id.name == container => format!("[{container}]"),
                    Prefix::Auto | Prefix::PodAndContainer => format!("[{} {container}]", pod.id.name),
                };
                // A reader that pauses must not stop the forwards, or the lock's renewal.
                block_in_place(|| {
                    self.reporter.emit(Event::Log { pod: &pod.id, container, prefix: &prefix, line: &line })
                });
            }
        }
    }
}

fn select_fields(line: &str, fields: &[String]) -> String {
    let object: Value = if fields.is_empty() { Value::Null } else { serde_json::from_str(line).unwrap_or_default() };
    let show = |field: &String| object.get(field).map(|value| format!("{field}: {}", value.to_text()));
    Some(fields.iter().filter_map(show).join(", "))
        .filter(|selected| !selected.is_empty())
        .unwrap_or_else(|| line.into())
}

/// Tells which lines of a log that is read again have been shown.
#[derive(Default)]
struct Cursor {
    since: Option<Timestamp>,
    recent: VecDeque<(Timestamp, Digest)>,
    /// Those of `recent` that this reading has yet to repeat, with how often.
    expected: std::collections::HashMap<(Timestamp, Digest), usize>,
}

impl Cursor {
    /// Gives the time to read from.
    fn resume(&mut self) -> Option<Timestamp> {
        let latest = self.recent.iter().map(|(time, _)| *time).max();
        self.since = self.since.max(latest.and_then(|latest| latest.checked_sub(OVERLAP).ok()));
        self.expected = self.recent.iter().copied().counts();
        self.since
    }

    fn is_new(&mut self, time: Timestamp, line: &str) -> bool {
        let key = (time, Digest::of(line));
        if Some(time) < self.since {
            return false;
        }
        if let Some(count @ 1..) = self.expected.get_mut(&key) {
            *count -= 1;
            return false;
        }
        while self.recent.pop_front_if(|(oldest, _)| time.duration_since(*oldest) > OVERLAP).is_some() {}
        self.recent.push_back(key);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_is_read_again_gives_only_its_new_lines() {
        let log = [(0, "old"), (9_000, "a"), (9_000, "a"), (9_500, "b"), (9_400, "late"), (9_500, "b"), (9_600, "c")];
        for cut in 0..=log.len() {
            let (mut cursor, mut shown) = (Cursor::default(), Vec::new());
            for length in [cut, log.len(), log.len()] {
                cursor.resume();
                shown.extend(
                    log[..length]
                        .iter()
                        .filter(|(time, line)| cursor.is_new(Timestamp::from_millisecond(*time).unwrap(), line))
                        .copied(),
                );
            }
            assert_eq!(shown, log, "cut after {cut} lines");
        }
    }
}

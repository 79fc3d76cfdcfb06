//! Why an object is not ready, read from its pods and events.

use std::sync::Arc;
use std::time::Duration;

use berth_manifest::ValueExt;
use serde_json::Value;

use super::readiness::{condition, describe};

/// Time for a controller, or for another object of the deploy, to supply what is missing.
const SUPPLY: Duration = Duration::from_secs(20);

/// Time for a node autoscaler to say that it will help.
const SCALE_UP: Duration = Duration::from_secs(30);

/// For a pull whose attempts cannot be counted, because events cannot be read.
const PULL: Duration = Duration::from_secs(90);

/// Ordered by how much it says: of several symptoms, the greatest is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outlook {
    /// It may well pass, and only a deadline ends the wait.
    Open,
    /// A failure if it lasts this long.
    FatalAfter(Duration),
    /// A container has died this many times.
    Crashes(i64),
    Fatal,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Symptom {
    /// Stays the same while the same thing is wrong, though the text changes.
    pub(super) cause: &'static str,
    pub(super) text: String,
    pub(super) outlook: Outlook,
    pub(super) log: Option<LogSource>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct LogSource {
    pub(super) pod: String,
    pub(super) container: String,
    pub(super) previous: bool,
}

impl Symptom {
    fn new(cause: &'static str, text: String, outlook: Outlook) -> Self {
        Self { cause, text, outlook, log: None }
    }
}

pub(super) fn worst(symptoms: impl IntoIterator<Item = Symptom>) -> Option<Symptom> {
    symptoms.into_iter().reduce(|worst, other| if other.outlook > worst.outlook { other } else { worst })
}

fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// RFC 3339 in UTC, so that it sorts as text.
pub(super) fn event_time(event: &Value) -> &str {
    let times = [&event["series"]["lastObservedTime"], &event["lastTimestamp"], &event["eventTime"]];
    times.into_iter().find_map(Value::as_str).unwrap_or_default()
}

fn latest<'a>(events: &'a [Arc<Value>], reasons: &[&str]) -> Option<&'a Value> {
    let matching = events.iter().filter(|event| reasons.contains(&event["reason"].text()));
    matching.max_by_key(|event| event_time(event)).map(|event| &**event)
}

/// A controller's pod was refused.
pub(super) fn failed_create(message: &str) -> Symptom {
    let is_final =
        contains_any(message, &["violates PodSecurity", "must specify", "usage per", "is invalid", "denied"]);
    let outlook = match () {
        () if is_final => Outlook::Fatal,
        () if message.contains("failed calling webhook") => Outlook::Open,
        () => Outlook::FatalAfter(SUPPLY),
    };
    // Each attempt has another generated name.
    let reason = message.split_once("is forbidden: ").map_or(message, |(_, reason)| reason);
    Symptom::new("FailedCreate", format!("its pods cannot be created (FailedCreate): {reason}"), outlook)
}

/// For an object that has no pods: the last warning about it, or why a claim is not bound.
pub(super) fn of_events(events: &[Arc<Value>]) -> Option<Symptom> {
    let telling = events.iter().filter(|event| event["type"] == "Warning" || event["reason"] == "FailedBinding");
    let event = telling.max_by_key(|event| event_time(event))?;
    let lacks_class = event["reason"] == "ProvisioningFailed" && event["message"].text().starts_with("storageclass");
    Some(Symptom::new("event", describe(event), if lacks_class { Outlook::FatalAfter(SUPPLY) } else { Outlook::Open }))
}

pub(super) fn container_statuses(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| pod["status"][list].items())
}

pub(super) fn of_pod(pod: &Value, events: &[Arc<Value>]) -> Option<Symptom> {
    let name = pod["metadata"]["name"].text();
    if condition(pod, "Ready")["status"] == "True" || pod["status"]["phase"] == "Succeeded" {
        return None;
    }
    let scheduling = condition(pod, "PodScheduled");
    if scheduling["reason"] == "Unschedulable" {
        let may_get_room = pod["status"]["nominatedNodeName"].is_string()
            || scheduling["message"].text().contains("PersistentVolumeClaims")
            || latest(events, &["TriggeredScaleUp", "Nominated"]).is_some();
        let outlook = if may_get_room { Outlook::Open } else { Outlook::FatalAfter(SCALE_UP) };
        let reason = scheduling["message"].text().split(" preemption:").next().unwrap_or_default();
        return Some(Symptom::new("unschedulable", format!("pod {name} is unschedulable: {reason}"), outlook));
    }
    worst(container_statuses(pod).filter_map(|status| of_container(pod, status, events))).or_else(|| {
        let event = latest(events, &["Unhealthy", "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"])?;
        let has_started = container_statuses(pod).any(|status| status["state"]["running"].is_object());
        let lacks_volume = event["reason"] == "FailedMount" && event["message"].text().ends_with("not found");
        let outlook = if lacks_volume { Outlook::FatalAfter(SUPPLY) } else { Outlook::Open };
        // An event outlives what it was about.
        (has_started == (event["reason"] == "Unhealthy")).then(|| {
            Symptom::new(
                "event",
                format!("pod {name}: {}", event["message"].text().trim_end_matches([':', ' ', '\n'])),
                outlook,
            )
        })
    })
}

fn of_container(pod: &Value, status: &Value, events: &[Arc<Value>]) -> Option<Symptom> {
    let (pod_name, container) = (pod["metadata"]["name"].text(), status["name"].text());
    let subject = format!("container {container} of pod {pod_name}");
    let waiting = &status["state"]["waiting"];
    match waiting["reason"].text() {
        "InvalidImageName" | "ErrImageNeverPull" => {
            return Some(Symptom::new(
                "image",
                format!("{subject} has no usable image: {}", describe(waiting)),
                Outlook::Fatal,
            ));
        }
        "ErrImagePull" | "ImagePullBackOff" => return Some(failed_pull(&subject, status, events)),
        "CreateContainerConfigError" | "CreateContainerError" => {
            let text = format!("{subject} cannot be created: {}", waiting["message"].text());
            return Some(Symptom::new("config", text, Outlook::FatalAfter(SUPPLY)));
        }
        _ => {}
    }
    let (current, last) = (&status["state"]["terminated"], &status["lastState"]["terminated"]);
    let has_completed =
        current["exitCode"] == 0 && (pod["spec"]["restartPolicy"] != "Always" || status["ready"] == true);
    let death = [current, last]
        .into_iter()
        .find(|death| death.is_object())
        .filter(|_| !has_completed && status["ready"] != true)?;
    let is_running = status["state"]["running"].is_object();
    let deaths = status["restartCount"].count() + i64::from(!is_running);

    let mut text = format!("{subject} exited with code {} ({})", death["exitCode"], describe(death));
    if deaths > 1 {
        text = format!("{text}, and is in a crash loop after {deaths} starts");
    }
    if let Some(probe) = latest(events, &["Unhealthy"]) {
        text = format!("{text}; {}", probe["message"].text().trim_end_matches([':', ' ', '\n']));
    }
    let log = LogSource { pod: pod_name.to_owned(), container: container.to_owned(), previous: is_running };
    Some(Symptom { log: Some(log), ..Symptom::new("crash", text, Outlook::Crashes(deaths)) })
}

/// One failed pull may be the network's fault. A second, or a registry that says no such image, is not.
fn failed_pull(subject: &str, status: &Value, events: &[Arc<Value>]) -> Symptom {
    let image = status["image"].text();
    let prefix = format!("Failed to pull image \"{image}\": ");
    let attempts = || events.iter().filter(|event| event["message"].text().starts_with(&prefix));
    let last = attempts().max_by_key(|event| event_time(event)).map(|event| &event["message"]);
    let reason = last.unwrap_or(&status["state"]["waiting"]["message"]).text().trim_start_matches(&prefix);
    let count: i64 = attempts().map(|event| event["count"].count().max(1)).sum();
    let is_throttled = contains_any(reason, &["QPS exceeded", "429", "toomanyrequests"]);
    let is_final = count > 1 && !is_throttled || contains_any(reason, &["not found", "manifest unknown"]);
    let outlook = if is_final { Outlook::Fatal } else { Outlook::FatalAfter(PULL) };
    Symptom::new("image", format!("{subject} cannot pull its image {image}: {reason}"), outlook)
}

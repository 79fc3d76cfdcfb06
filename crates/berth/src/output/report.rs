//! Commands' results, as text.

use std::time::Duration;

use berth_engine::{Health, ReleaseStatus, Summary};
use berth_manifest::{ValueExt, yaml};
use berth_state::{Counts, Head, Operation, Outcome, ReleaseId, Revision};
use itertools::Itertools;
use serde_json::{Value, json};

use super::style::{BOLD, DIM, GREEN, RED, YELLOW, count, paint, plain};

pub(super) fn summary(summary: &Summary, elapsed: Duration) -> String {
    let (release, seconds) = (paint(BOLD, &summary.release), format!("{:.2} s", elapsed.as_secs_f64()));
    let Some(revision) = summary.revision else {
        return format!("There is no release {release}, so nothing was deleted.\n");
    };
    let totals = done(&summary.counts);
    let totals = if totals.is_empty() { "no objects".to_owned() } else { totals };
    let mut text = match summary.outcome {
        Outcome::Applied if summary.operation == Operation::Delete => {
            format!("{} some modules of {release} in {seconds}: {totals}\n", paint(GREEN, "Deleted"))
        }
        Outcome::Deleted => format!("{} {release} in {seconds}: {totals}\n", paint(GREEN, "Deleted")),
        _ if !summary.changed => {
            format!("{} {release} at revision {revision}: {totals}\n", paint(GREEN, "No changes to"))
        }
        _ if let Some(restored) = summary.restores => {
            format!(
                "{} {release} to revision {restored}, as revision {revision}, in {seconds}: {totals}\n",
                paint(GREEN, "Rolled back")
            )
        }
        Outcome::Applied => format!(
            "{} {release} revision {revision} in {seconds}, without waiting: {totals}\n",
            paint(GREEN, "Applied")
        ),
        _ => format!("{} {release} revision {revision} in {seconds}: {totals}\n", paint(GREEN, "Deployed")),
    };
    if !summary.record.is_empty() {
        text += "Also kept, as the list from which `berth delete --delete-data` works:\n";
        text += &summary.record.iter().map(|secret| format!("  {secret}\n")).join("");
    }
    text
}

fn done(counts: &Counts) -> String {
    super::plan::tally(counts, ["created", "updated", "replaced", "deleted", "run", "kept", "unchanged"]).join(", ")
}

pub(super) fn revision_event(revision: &Revision) -> Value {
    let Revision { number, operation, restores, outcome, problem, by, started, counts, changes, modules, .. } =
        revision;
    json!({
        "event": "revision", "revision": number, "operation": operation, "restores": restores, "outcome": outcome,
        "problem": problem, "by": by, "started": started, "counts": counts, "changes": changes, "modules": modules,
    })
}

pub(super) fn history(head: &Head, shows_changes: bool) -> String {
    let row = |revision: &Revision| {
        let Revision { number, operation, restores, outcome, by, started, counts, .. } = revision;
        let operation = restores.map_or(operation.to_string(), |restored| format!("{operation} to {restored}"));
        let changes =
            if counts.writes() == 0 { "none".into() } else { done(&Counts { unchanged: 0, keep: 0, ..*counts }) };
        [number.to_string(), format!("{started:.0}"), by.clone(), operation, outcome.to_string(), changes]
    };
    let details = |revision: &Revision| {
        let more = revision.counts.writes().saturating_sub(revision.changes.len());
        let changes = revision.changes.iter().map(plain).chain((more > 0).then(|| format!("and {more} more")));
        let lines = changes.chain(revision.problem.iter().map(|problem| paint(RED, problem)));
        lines.filter(|_| shows_changes).map(|line| format!("    {line}\n")).join("")
    };
    let rows = table(["REVISION", "STARTED", "BY", "OPERATION", "OUTCOME", "CHANGES"], head.revisions().map(row));
    let below = [String::new()].into_iter().chain(head.revisions().map(details));
    rows.lines().zip(below).map(|(row, below)| format!("{row}\n{below}")).collect()
}

pub(super) fn release_event(release: &ReleaseId, revision: &Revision) -> Value {
    json!({
        "event": "release",
        "release": release,
        "revision": revision.number,
        "outcome": revision.outcome,
        "by": revision.by,
        "started": revision.started,
        "counts": revision.counts,
    })
}

pub(super) fn status(status: &ReleaseStatus) -> String {
    let Revision { number, outcome, by, started, .. } = &status.revision;
    let mut text = format!("Release {}, revision {number}: {outcome}\n", paint(BOLD, &status.release));
    text += &format!("Started by {} at {started:.0}\n", plain(by));
    text += &status
        .lock
        .iter()
        .map(|holder| format!("Locked by {}, with the ID {}\n", plain(holder), plain(&holder.id)))
        .join("");
    text += "\n";
    for object in &status.objects {
        let health = match object.health {
            Health::Ready => paint(GREEN, "ready  "),
            Health::Pending => paint(YELLOW, "pending"),
            Health::Failed => paint(RED, "failed "),
            Health::Missing => paint(RED, "missing"),
            Health::Kept => paint(DIM, "kept   "),
        };
        let reason = object.reason.iter().map(|reason| format!(": {}", plain(reason))).join("");
        let drift = object.drift.iter().map(|drift| paint(YELLOW, format!(" (drift: {drift})"))).join("");
        text += &format!("{health}  {}{reason}{drift}\n", plain(&object.object));
    }
    let ready = status.objects.iter().filter(|object| object.health == Health::Ready).count();
    let drifted = status.objects.iter().filter(|object| object.drift.is_some()).count();
    text + &format!("\n{}: {ready} ready, {drifted} drifted\n", count(status.objects.len(), "object"))
}

pub(super) fn releases(heads: &[Head]) -> String {
    let header = ["NAMESPACE", "NAME", "REVISION", "STATUS", "OBJECTS", "STARTED", "BY"];
    let row = |Head { release, latest, .. }: &Head| {
        let (number, objects, started) = (latest.number, latest.counts.desired(), format!("{:.0}", latest.started));
        let cells: [&dyn ToString; 7] =
            [&release.namespace(), &release.name(), &number, &latest.outcome, &objects, &started, &latest.by];
        cells.map(ToString::to_string)
    };
    table(header, heads.iter().map(row))
}

/// A value of many lines goes below the table.
pub(super) fn params(events: &[Value]) -> String {
    let mut below = String::new();
    let row = |event: &Value| {
        let value = match &event["value"] {
            Value::Null => "-".to_owned(),
            value if value.to_string().contains("\\n") => {
                let text = value.as_str().map_or_else(|| yaml::to_string(value).unwrap_or_default(), Into::into);
                below += &format!("\n{}\n{}\n", paint(BOLD, event["name"].text()), plain(text.trim_end()));
                "(below)".to_owned()
            }
            value => value.to_text(),
        };
        [
            event["name"].text().into(),
            value,
            event["origin"].text().into(),
            event["description"].text().split_whitespace().join(" "),
        ]
    };
    let text = table(["NAME", "VALUE", "FROM", "DESCRIPTION"], events.iter().map(row));
    text + &below
}

fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = [header.map(str::to_owned)].into_iter().chain(rows).collect_vec();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| console::measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None))
            .join("  ")
    };
    rows.iter().map(|row| plain(line(row).trim_end()) + "\n").collect()
}

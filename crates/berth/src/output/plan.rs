use berth_engine::{Action, Change, FieldChange, Plan};
use berth_manifest::yaml;
use berth_state::Counts;
use itertools::Itertools;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use super::style::{BOLD, DIM, GREEN, RED, YELLOW, count, note, paint, plain};

/// Longer values go on lines of their own.
const MAX_INLINE_CHARS: usize = 60;
const CONTEXT_LINES: usize = 2;

pub(super) fn render(plan: &Plan) -> String {
    let goal = plan.restores.iter().map(|number| format!(", back to revision {number}")).join("");
    let mut text = format!("Release {} in {}{goal}\n\n", paint(BOLD, &plan.release), paint(BOLD, &plan.cluster));
    let shown = changes(plan);
    if !shown.is_empty() {
        text += &format!("{shown}\n");
    }
    text + &notes(plan) + &format!("Plan: {}\n", totals(&plan.counts))
}

/// All that comes from manifests or the cluster is inside one block, which none of it can close.
pub(super) fn markdown(plan: &Plan) -> String {
    let heading = format!("### Plan for `{}`: {}\n\n", plan.release, totals(&plan.counts));
    let text = format!("Cluster: {}\n\n{}\n{}", plain(&plan.cluster), changes(plan), notes(plan));
    let text = anstream::adapter::strip_str(&text).to_string();
    // A diff is coloured by the first column.
    let line = |line: &str| {
        let rest = line.trim_start();
        match rest.strip_prefix(['+', '-']) {
            Some(after) => format!("{}{}{after}", &rest[..1], &line[..line.len() - rest.len()]),
            None => line.to_owned(),
        }
    };
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{heading}{fence}diff\n{}\n{fence}\n", text.trim_end().lines().map(line).join("\n"))
}

fn changes(plan: &Plan) -> String {
    plan.changes().filter(|change| change.action != Action::Unchanged).map(change).join("")
}

fn notes(plan: &Plan) -> String {
    let own = plan.notes.iter().map(|message| note(message)).join("");
    own + &unverified(plan.changes().flat_map(|change| &change.unverified).cloned())
}

/// A line for each reason, which is given once for each object.
pub(super) fn unverified(reasons: impl Iterator<Item = String>) -> String {
    let counted = reasons.counts().into_iter().sorted();
    counted.map(|(reason, number)| note(&format!("unverified, {}: {reason}", count(number, "object")))).collect()
}

fn totals(counts: &Counts) -> String {
    let parts = tally(counts, ["to create", "to update", "to replace", "to delete", "to run", "to keep", "unchanged"]);
    (counts.writes() == 0).then(|| "no changes".to_owned()).into_iter().chain(parts).join(", ")
}

/// Each count that is not zero, with its word.
pub(super) fn tally(counts: &Counts, words: [&str; 7]) -> impl Iterator<Item = String> {
    let Counts { create, update, replace, delete, run, keep, unchanged } = *counts;
    let all = [create, update, replace, delete, run, keep, unchanged].into_iter().zip(words);
    all.filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}"))
}

fn change(change: &Change) -> String {
    let action = match change.action {
        Action::Create => paint(GREEN, "+ create "),
        Action::Update => paint(YELLOW, "~ update "),
        Action::Replace => paint(RED, "± replace"),
        Action::Run => paint(YELLOW, "> run    "),
        Action::Delete => paint(RED, "- delete "),
        Action::Keep | Action::Unchanged => paint(DIM, "= keep   "),
    };
    let reason = change.reason.iter().map(|reason| paint(DIM, format!(" ({reason})"))).join("");
    let drift = change.drift.iter().map(|drift| paint(YELLOW, format!("drift: {drift}")));
    let overrides = change.overrides.iter().map(|editor| paint(YELLOW, format!("takes fields from {editor}")));
    let details = drift.chain(overrides).chain(change.fields.iter().flat_map(field));
    format!("{action} {}{reason}\n{}", plain(&change.object), details.map(|line| format!("    {line}\n")).join(""))
}

fn field(field: &FieldChange) -> Vec<String> {
    let path = plain(&field.path);
    let [before, after] = [&field.before, &field.after].map(|side| side.as_ref().map(show));
    let fits = |text: &String| !text.contains('\n') && text.chars().count() <= MAX_INLINE_CHARS;
    match (&before, &after) {
        (Some(before), Some(after)) if fits(before) && fits(after) => {
            vec![format!("~ {path}: {} → {}", paint(RED, before), paint(GREEN, after))]
        }
        (None, Some(after)) if fits(after) => vec![paint(GREEN, format!("+ {}: {after}", field.path))],
        (Some(before), None) if fits(before) => vec![paint(RED, format!("- {}: {before}", field.path))],
        _ => {
            let sign = if before.is_none() {
                '+'
            } else if after.is_none() {
                '-'
            } else {
                '~'
            };
            let lines = line_diff(&before.unwrap_or_default(), &after.unwrap_or_default());
            [format!("{sign} {path}:")].into_iter().chain(lines.into_iter().map(|line| format!("    {line}"))).collect()
        }
    }
}

/// Text of many lines as it is, short collections as JSON, and the rest as YAML, which tells `"1"` from `1`.
fn show(value: &Value) -> String {
    match value {
        Value::String(text) if text.contains('\n') => text.clone(),
        Value::Array(_) | Value::Object(_) if value.to_string().len() <= MAX_INLINE_CHARS => value.to_string(),
        Value::Array(_) | Value::Object(_) => yaml::to_string(value).unwrap_or_else(|_| value.to_string()),
        _ => yaml::to_string(value).map_or_else(|_| value.to_string(), |text| text.trim_end().to_owned()),
    }
}

fn line_diff(before: &str, after: &str) -> Vec<String> {
    let diff = TextDiff::configure().timeout(std::time::Duration::from_secs(1)).diff_lines(before, after);
    let hunk = |operations: Vec<similar::DiffOp>| {
        let lines = operations.iter().flat_map(|operation| diff.iter_changes(operation)).map(|line| {
            let text = line.value().trim_end_matches(['\r', '\n']);
            match line.tag() {
                ChangeTag::Delete => paint(RED, format!("- {text}")),
                ChangeTag::Insert => paint(GREEN, format!("+ {text}")),
                ChangeTag::Equal => paint(DIM, format!("  {text}")),
            }
        });
        lines.collect_vec()
    };
    let hunks = diff.grouped_ops(CONTEXT_LINES).into_iter().map(hunk);
    Itertools::intersperse(hunks, vec![paint(DIM, "  …")]).flatten().collect()
}

//! The three forms of `berth check`'s report.

use berth_engine::Checked;
use berth_policy::{Severity, Verdict};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::style::count;
use super::{diagnostic, plan, tagged};

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn of(checked: &Checked, severity: Severity) -> impl Iterator<Item = &Verdict> {
    checked.report.verdicts.iter().filter(move |verdict| verdict.severity == severity)
}

/// Errors, warnings, and objects that are unverified in some way.
fn counts(checked: &Checked) -> [usize; 3] {
    let unverified = of(checked, Severity::Unverified).unique_by(|verdict| &verdict.object).count();
    [of(checked, Severity::Error).count(), of(checked, Severity::Warning).count(), unverified]
}

pub(super) fn text(checked: &Checked) -> String {
    let shown = checked.report.verdicts.iter().filter_map(|verdict| match verdict.severity {
        Severity::Error => Some(diagnostic::render(diagnostic::Severity::Error, &verdict.diagnostic) + "\n"),
        Severity::Warning => Some(diagnostic::render(diagnostic::Severity::Warning, &verdict.diagnostic) + "\n"),
        Severity::Unverified => None,
    });
    shown.chain([plan::unverified(of(checked, Severity::Unverified).map(Verdict::reason)), totals(checked)]).collect()
}

pub(super) fn totals(checked: &Checked) -> String {
    let [errors, warnings, unverified] = counts(checked);
    let rest = [(warnings, count(warnings, "warning")), (unverified, format!("{unverified} not fully verified"))];
    let rest = rest.into_iter().filter(|(number, _)| *number > 0).map(|(_, text)| format!(", {text}")).join("");
    format!("Checked {}: {}{rest}\n", count(checked.objects, "object"), count(errors, "error"))
}

pub(super) fn events(checked: &Checked) -> impl Iterator<Item = Value> {
    let [errors, warnings, unverified] = counts(checked);
    let patches =
        checked.report.patches.iter().map(|(object, patch)| json!({"event": "pod", "object": object, "patch": patch}));
    let verdicts = checked
        .report
        .verdicts
        .iter()
        .map(|verdict| tagged(json!(verdict.severity).as_str().unwrap_or_default(), verdict));
    let totals = json!({"event": "checked", "objects": checked.objects, "errors": errors, "warnings": warnings, "unverified": unverified});
    patches.chain(verdicts).chain([totals])
}

pub(super) fn sarif(checked: &Checked) -> Value {
    let verdicts = &checked.report.verdicts;
    let rules =
        verdicts.iter().map(|verdict| verdict.rule).sorted().dedup().map(|rule| json!({"id": rule})).collect_vec();
    let driver = json!({"name": "berth", "version": env!("CARGO_PKG_VERSION"), "rules": rules});
    let run = json!({"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": verdicts.iter().map(sarif_result).collect_vec()});
    json!({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})
}

fn sarif_result(verdict: &Verdict) -> Value {
    let said = &verdict.diagnostic;
    let (kind, level, lead) = match verdict.severity {
        Severity::Error => ("fail", "error", String::new()),
        Severity::Warning => ("fail", "warning", String::new()),
        Severity::Unverified => ("open", "none", format!("{} is unverified: ", verdict.object)),
    };
    let details = said.label.as_deref().into_iter().chain(said.notes.iter().chain(&said.hint).map(String::as_str));
    let text = [format!("{lead}{}", said.message).as_str()].into_iter().chain(details).join("\n");
    let mut location = json!({"logicalLocations": [{"fullyQualifiedName": verdict.object.to_string()}]});
    if let Some(place) = &said.place {
        let path = utf8_percent_encode(place.file.trim_start_matches("./"), NOT_IN_A_PATH);
        let uri = format!("{}{path}", if place.file.starts_with('/') { "file://" } else { "" });
        let region = json!({"startLine": place.line, "startColumn": place.column});
        location["physicalLocation"] = json!({"artifactLocation": {"uri": uri}, "region": region});
    }
    json!({"ruleId": verdict.rule, "kind": kind, "level": level, "message": {"text": text}, "locations": [location]})
}

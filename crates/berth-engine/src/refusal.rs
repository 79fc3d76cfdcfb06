//! Turns the server's refusal of an object into messages that point at the manifest.

use berth_cluster::Status;
use berth_manifest::{Diagnostic, FieldPath, Redactor};
use itertools::Itertools;
use serde_json::Value;

use crate::app::Desired;

/// It says nothing of the fields whose values are unknown.
pub(crate) fn explain(desired: &Desired, status: &Status, redactor: &Redactor) -> Vec<Diagnostic> {
    let (id, object) = (desired.id(), &desired.object);
    let faults = field_faults(status);
    if faults.is_empty() {
        let problem = Diagnostic::new(format!("the cluster refuses {id}: {}", redactor.text(&status.message)));
        let mut problem = problem.at(object.name_place());
        problem.notes.extend(
            desired.values.unknown.iter().map(|field| format!("`{field}` is not known yet, and had a stand-in")),
        );
        return problem.into();
    }
    let explain_fault = |(field, fault): (&str, &str)| {
        let field = field.trim_start_matches('.');
        let message = format!("{id} is not valid: {}", redactor.text(&format!("{field}: {}", readable(fault))));
        Diagnostic::new(message).at(object.place(&FieldPath::from_server(field, object.body())))
    };
    let is_known =
        |(field, _): &(&str, &str)| !desired.values.is_unknown(&FieldPath::from_server(field, object.body()));
    faults.into_iter().unique().filter(is_known).map(explain_fault).collect()
}

pub(crate) fn fields_at_fault(body: &Value, status: &Status) -> Vec<FieldPath> {
    field_faults(status).into_iter().map(|(field, _)| FieldPath::from_server(field, body)).collect()
}

/// Each field that the server names, with what is wrong with it.
fn field_faults(status: &Status) -> Vec<(&str, &str)> {
    if status.is_admission_denial() {
        return Vec::new();
    }
    if let Some((_, faults)) = status.message.split_once("): ").filter(|_| status.is_schema_mismatch()) {
        return faults.lines().filter_map(|line| line.trim().split_once(": ")).collect();
    }
    if let Some((_, faults)) = status.message.split_once("strict decoding error: ") {
        let quoted = faults.split(", ").filter_map(|fault| fault.trim_end_matches('"').split_once(" \""));
        return quoted.map(|(fault, field)| (field, fault)).collect();
    }
    let named = status.causes().iter().filter(|cause| status.code == 422 && !matches!(&*cause.field, "" | "<nil>"));
    named.map(|cause| (cause.field.as_str(), cause.message.as_str())).collect()
}

/// Drops the Go syntax in which the server shows a value of the wrong type.
fn readable(fault: &str) -> &str {
    match fault.split_once(", got ") {
        Some((expected, _)) if expected.starts_with("expected ") => expected,
        _ if fault == "field not declared in schema" => "unknown field",
        _ => fault,
    }
}

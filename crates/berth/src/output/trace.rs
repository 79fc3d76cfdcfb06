//! Sends the steps of a run as one OpenTelemetry trace, by OTLP over HTTP in its JSON form.

use std::time::Duration;

use berth_engine::Event;
use berth_manifest::Diagnostic;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Printer;

const TIMEOUT: Duration = Duration::from_secs(3);
const INTERNAL_SPAN: u8 = 1;
const ERROR_STATUS: u8 = 2;

pub(super) type Step = (&'static str, Timestamp, Timestamp);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Printer {
    /// It does nothing unless the user has named a collector, and never fails the command.
    pub(crate) async fn send_trace(&self, command: &str, has_failed: bool) {
        let general = || Some(format!("{}/v1/traces", variable("OTEL_EXPORTER_OTLP_ENDPOINT")?.trim_end_matches('/')));
        let Some(url) = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").or_else(general) else { return };
        let (steps, end) = (std::mem::take(&mut self.state().steps), Timestamp::now());
        if steps.is_empty() || variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return;
        }
        let start = end.checked_sub(self.started.elapsed()).unwrap_or(end);
        if let Err(error) = post(&url, &trace((command, start, end), &steps, has_failed)).await {
            self.event(&Event::Warning(&Diagnostic::new(format!("cannot send the trace: {}", error.without_url()))));
        }
    }
}

fn trace((command, start, end): (&str, Timestamp, Timestamp), steps: &[Step], has_failed: bool) -> Value {
    // A CI system can make this run a part of its own trace.
    let context = variable("TRACEPARENT").unwrap_or_default();
    let (trace, parent) = match context.split('-').collect::<Vec<_>>()[..] {
        [_, trace, parent, _] => (trace.to_owned(), parent),
        _ => (format!("{:032x}", fastrand::u128(1..)), ""),
    };
    let span = |name: &str, start: Timestamp, end: Timestamp, parent: &Value| {
        json!({
            "traceId": trace, "spanId": format!("{:016x}", fastrand::u64(1..)), "parentSpanId": parent,
            "name": name, "kind": INTERNAL_SPAN,
            "startTimeUnixNano": start.as_nanosecond().to_string(), "endTimeUnixNano": end.as_nanosecond().to_string(),
        })
    };
    let mut root = span(&format!("berth {command}"), start, end, &parent.into());
    root["status"] = json!({"code": if has_failed { ERROR_STATUS } else { 0 }});
    let mut spans: Vec<_> = steps.iter().map(|(step, start, end)| span(step, *start, *end, &root["spanId"])).collect();
    spans.push(root);
    let service = json!({"key": "service.name", "value": {"stringValue": variable("OTEL_SERVICE_NAME").unwrap_or("berth".into())}});
    let scope = json!({"name": "berth", "version": env!("CARGO_PKG_VERSION")});
    json!({"resourceSpans": [{"resource": {"attributes": [service]}, "scopeSpans": [{"scope": scope, "spans": spans}]}]})
}

async fn post(url: &str, trace: &Value) -> reqwest::Result<()> {
    let mut request =
        reqwest::Client::builder().timeout(TIMEOUT).build()?.post(url).header("content-type", "application/json");
    for (name, value) in variable("OTEL_EXPORTER_OTLP_HEADERS")
        .iter()
        .flat_map(|list| list.split(','))
        .filter_map(|pair| pair.split_once('='))
    {
        request = request.header(name.trim(), percent_encoding::percent_decode_str(value.trim()).collect::<Vec<_>>());
    }
    request.body(trace.to_string()).send().await?.error_for_status().map(drop)
}

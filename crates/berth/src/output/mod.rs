//! Everything that Berth prints. Data goes to standard output, and progress and errors to standard error.

mod check;
mod dev;
mod diagnostic;
mod file;
mod graph;
mod plan;
mod progress;
mod report;
mod style;
#[cfg(feature = "otel")]
mod trace;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_engine::{Action, Checked, Diagram, Event, Plan, ReleaseStatus, Resolution, Summary};
use berth_manifest::{Diagnostic, MASK, ValueExt};
use berth_params::Resolved;
use berth_state::{Head, Holder};
use berth_tfstate::Output;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::Notify;

use self::diagnostic::Severity;
use self::progress::Progress;
use crate::args::{Format, GraphFormat};
use crate::failure::{Exit, Failure};

#[derive(Clone)]
pub(crate) struct Printer {
    json: bool,
    verbose: bool,
    started: Instant,
    state: Arc<Mutex<State>>,
    unread: Arc<Notify>,
}

#[derive(Default)]
struct State {
    progress: Progress,
    /// The server repeats a dry run's warnings for the write.
    warned: HashSet<String>,
    stdout_error: Option<io::Error>,
    #[cfg(feature = "otel")]
    steps: Vec<trace::Step>,
    /// By container.
    colours: HashMap<String, anstyle::AnsiColor>,
}

impl Printer {
    pub(crate) fn new(json: bool, verbose: bool) -> Self {
        Self { json, verbose, started: Instant::now(), state: Arc::default(), unread: Arc::default() }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Writes to standard output as it is.
    pub(crate) fn data(&self, text: &str) {
        self.note_failure(io::stdout().write_all(text.as_bytes()));
    }

    /// Writes to the file, or without one to standard output.
    pub(crate) fn deliver(&self, text: &str, file: Option<&Path>) -> Result<(), Failure> {
        match file.filter(|path| *path != berth_project::STDIN) {
            Some(path) => file::save(path, text)
                .map_err(|error| Failure::runtime(format!("cannot write {}: {error}", path.display()))),
            None => {
                self.data(text);
                Ok(())
            }
        }
    }

    pub(crate) fn checked(
        &self,
        checked: &Checked,
        format: Option<Format>,
        file: Option<&Path>,
    ) -> Result<(), Failure> {
        let text = match format.unwrap_or(if self.json { Format::Json } else { Format::Text }) {
            Format::Json => check::events(checked).map(|event| format!("{event}\n")).collect(),
            Format::Sarif => format!("{:#}\n", check::sarif(checked)),
            Format::Text if file.is_some() => anstream::adapter::strip_str(&check::text(checked)).to_string(),
            Format::Text => {
                self.note_failure(anstream::stdout().write_all(check::text(checked).as_bytes()));
                return Ok(());
            }
        };
        self.deliver(&text, file)?;
        if file.is_some_and(|path| path != berth_project::STDIN) {
            self.state().progress.print(&check::totals(checked));
        }
        Ok(())
    }

    /// A command's result, in the form that was asked for. `text` may be styled.
    pub(crate) fn result(&self, event: &Value, text: &str) {
        self.results(std::slice::from_ref(event), || text.to_owned());
    }

    fn results(&self, events: impl IntoIterator<Item: Serialize>, text: impl FnOnce() -> String) {
        self.state().progress.clear();
        if self.json {
            self.json_lines(events)
        } else {
            self.note_failure(anstream::stdout().write_all(text().as_bytes()))
        }
    }

    fn json_lines(&self, events: impl IntoIterator<Item: Serialize>) {
        let lines = events.into_iter().filter_map(|event| serde_json::to_string(&event).ok());
        self.data(&lines.map(|line| line + "\n").collect::<String>());
    }

    /// A reader that has stopped reading is no failure, and must not cut a deploy short.
    fn note_failure(&self, written: io::Result<()>) {
        if written.is_err() {
            self.unread.notify_one();
        }
        if let Some(error) = written.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
            self.state().stdout_error.get_or_insert(error);
        }
    }

    /// Resolves once standard output takes no more.
    pub(crate) async fn unread(&self) {
        self.unread.notified().await;
    }

    pub(crate) fn check_stdout(&self) -> Result<(), Failure> {
        self.note_failure(io::stdout().flush());
        self.state()
            .stdout_error
            .take()
            .map_or(Ok(()), |error| Err(Failure::runtime(format!("cannot write the output: {error}"))))
    }

    pub(crate) fn event(&self, event: &Event<'_>) {
        if let Event::Warning(warning) = event
            && !self.state().warned.insert(warning.to_string())
        {
            return;
        }
        match event {
            &Event::Timed { step, start, end } => {
                self.took(step, end.duration_since(start).unsigned_abs());
                #[cfg(feature = "otel")]
                self.state().steps.push((step, start, end));
            }
            Event::Plan(plan) if self.json => self.plan(plan),
            _ if self.json => self.json_lines([event]),
            Event::Plan(plan) if plan.counts.writes() + plan.counts.keep + plan.notes.len() == 0 => {}
            Event::Plan(plan) => self.state().progress.print(&plan::render(plan)),
            Event::Warning(warning) => self.state().progress.print(&diagnostic::render(Severity::Warning, warning)),
            Event::Hook { hook, output } => {
                let prefix = style::paint(style::DIM, format!("[{hook}]"));
                self.state().progress.print(
                    &output.lines().map(|line| format!("{prefix} {}\n", style::plain(line))).collect::<String>(),
                );
            }
            Event::Note { message } => self.state().progress.print(&style::note(message)),
            _ => self.state().progress.advance(event),
        }
    }

    pub(crate) fn is_verbose(&self) -> bool {
        self.verbose
    }

    /// Says, if asked to, when a request or a step has ended and how long it took.
    pub(crate) fn took(&self, what: &str, elapsed: Duration) {
        if self.verbose {
            let line = format!(
                "{:7.3} s {:7.1} ms  {what}",
                self.started.elapsed().as_secs_f64(),
                elapsed.as_secs_f64() * 1e3
            );
            self.state().progress.print(&(style::paint(style::DIM, line) + "\n"));
        }
    }

    pub(crate) fn note(&self, message: &str) {
        self.event(&Event::Note { message });
    }

    pub(crate) fn prompt(&self, question: &str) {
        let progress = &mut self.state().progress;
        progress.clear();
        progress.print(question);
    }

    pub(crate) fn download(&self, file: &str, received: u64, total: u64) {
        self.state().progress.download(file, received, total);
    }

    pub(crate) fn plan(&self, plan: &Plan) {
        let changes = plan
            .changes()
            .filter(|change| change.action != Action::Unchanged || !change.unverified.is_empty())
            .map(|change| tagged("change", change));
        self.results(changes.chain([json!(Event::Plan(plan))]), || plan::render(plan));
    }

    pub(crate) fn markdown(&self, plan: &Plan) {
        self.data(&plan::markdown(plan));
    }

    pub(crate) fn diagram(&self, diagram: &Diagram, format: GraphFormat) {
        self.data(&match format {
            GraphFormat::Mermaid => graph::mermaid(diagram),
            GraphFormat::Dot => graph::dot(diagram),
        });
    }

    pub(crate) fn resolved(&self, resolved: &[Resolution]) {
        let line = |Resolution { field, value }: &Resolution| match field {
            Some(field) => style::plain(format!("{field}: {value}\n")),
            None => style::plain(format!("{value}\n")),
        };
        self.results(resolved.iter().map(|one| tagged("resolved", one)), || resolved.iter().map(line).collect());
    }

    pub(crate) fn history(&self, head: &Head, shows_changes: bool) {
        self.results(head.revisions().map(report::revision_event), || report::history(head, shows_changes));
    }

    pub(crate) fn unlocked(&self, holder: &Holder) {
        self.result(&tagged("unlocked", holder), &format!("Broke the lock held by {}\n", style::plain(holder)));
    }

    pub(crate) fn workspaces(&self, names: &[String]) {
        let events = names.iter().map(|name| json!({"event": "workspace", "name": name}));
        self.results(events, || names.iter().map(|name| style::plain(name) + "\n").collect());
    }

    pub(crate) fn outputs(&self, outputs: BTreeMap<String, Output>, reveals: bool) {
        let event = |(name, Output { value, sensitive })| {
            let value = if sensitive && !reveals { MASK.into() } else { value };
            json!({"event": "output", "name": name, "value": value, "sensitive": sensitive})
        };
        let events: Vec<_> = outputs.into_iter().map(event).collect();
        let line = |event: &Value| style::plain(format!("{} = {}\n", event["name"].text(), event["value"]));
        self.results(&events, || events.iter().map(line).collect());
    }

    pub(crate) fn summary(&self, summary: &Summary, elapsed: Duration) {
        self.result(&tagged("done", summary), &report::summary(summary, elapsed));
    }

    pub(crate) fn status(&self, status: &ReleaseStatus) {
        let mut release = report::release_event(&status.release, &status.revision);
        release["lock"] = json!(status.lock);
        let objects = status.objects.iter().map(|object| tagged("status", object));
        self.results([release].into_iter().chain(objects), || report::status(status));
    }

    pub(crate) fn params(&self, resolved: &Resolved, reveals: bool) {
        let events = resolved.entries.iter().map(|entry| {
            let (param, value) = (&entry.param, resolved.values.get(&entry.param.name));
            let value = value.map(|value| if param.is_secret && !reveals { MASK.into() } else { value.clone() });
            json!({"event": "param", "name": param.name, "value": value, "origin": entry.origin, "secret": param.is_secret, "description": param.description})
        });
        let events: Vec<_> = events.collect();
        self.results(&events, || report::params(&events));
    }

    pub(crate) fn releases(&self, heads: &[Head]) {
        self.results(heads.iter().map(|head| report::release_event(&head.release, &head.latest)), || {
            report::releases(heads)
        });
    }

    pub(crate) fn failure(&self, failure: &Failure) -> Exit {
        self.errors(&failure.problems);
        if self.json {
            self.json_lines([json!({"event": "failed", "exit": failure.exit.code()})]);
        }
        failure.exit
    }

    fn errors(&self, problems: &[Diagnostic]) {
        if self.json {
            self.json_lines(problems.iter().map(|problem| tagged("error", problem)));
        }
        let progress = &mut self.state().progress;
        progress.clear();
        let rendered = problems.iter().map(|problem| diagnostic::render(Severity::Error, problem));
        progress.print(&rendered.collect::<Vec<_>>().join("\n"));
    }
}

fn tagged(event: &str, fields: &impl Serialize) -> Value {
    let mut value = json!(fields);
    value["event"] = event.into();
    value
}

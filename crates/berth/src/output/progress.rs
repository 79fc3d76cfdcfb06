//! Progress on standard error: a live display on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use berth_engine::{Action, Event};
use berth_manifest::ObjectId;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::style::{DIM, GREEN, YELLOW, paint, plain};

const MAX_WAITING_LINES: usize = 8;
const FRAME: Duration = Duration::from_millis(100);

pub(super) struct Progress {
    /// Absent without a terminal.
    live: Option<MultiProgress>,
    total: Option<ProgressBar>,
    rows: Vec<ProgressBar>,
    waiting: BTreeMap<ObjectId, String>,
    downloading: String,
}

pub(super) struct Display(Option<MultiProgress>);

impl Display {
    pub(super) fn above<T>(&self, write: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(live) => live.suspend(write),
            None => write(),
        }
    }
}

impl Default for Progress {
    fn default() -> Self {
        let live = Some(MultiProgress::new()).filter(|live| std::io::stderr().is_terminal() && !live.is_hidden());
        Self { live, total: None, rows: Vec::new(), waiting: BTreeMap::new(), downloading: String::new() }
    }
}

impl Progress {
    /// Prints above the live display. With standard error closed, there is nobody left to tell.
    pub(super) fn print(&self, text: &str) {
        let stripped;
        let text = if anstream::AutoStream::choice(&std::io::stderr()) == anstream::ColorChoice::Never {
            stripped = anstream::adapter::strip_str(text).to_string();
            &stripped
        } else {
            text
        };
        self.display().above(|| _ = std::io::stderr().write_all(text.as_bytes()));
    }

    pub(super) fn display(&self) -> Display {
        Display(self.live.clone())
    }

    pub(super) fn clear(&mut self) {
        self.waiting.clear();
        for bar in self.total.take().into_iter().chain(self.rows.drain(..)) {
            bar.finish_and_clear();
            self.live.iter().for_each(|live| live.remove(&bar));
        }
    }

    pub(super) fn advance(&mut self, event: &Event<'_>) {
        match *event {
            Event::Started { writes, .. } => {
                self.clear();
                self.total = self.bar(writes as u64, "{spinner} {pos}/{len} written, {elapsed} {wide_msg}");
                self.total.iter().for_each(|total| total.enable_steady_tick(FRAME));
            }
            Event::Applied { object, action: Action::Create } => self.wrote("created", object),
            Event::Applied { object, action: Action::Replace } => self.wrote("replaced", object),
            Event::Applied { object, action: Action::Run } => self.wrote("started", object),
            Event::Applied { object, .. } => self.wrote("updated", object),
            Event::Deleted { object } => self.wrote("deleted", object),
            Event::Waiting { object, reason } if self.live.is_some() => {
                self.waiting.insert(object.clone(), reason.split_whitespace().collect::<Vec<_>>().join(" "));
                self.show_waiting();
            }
            Event::Waiting { object, reason } => self.line(YELLOW, "waiting", object, Some(reason)),
            Event::Ready { object, note } => {
                self.stop_waiting(object);
                self.line(GREEN, "ready", object, note);
            }
            Event::Plan(_) | Event::Hook { .. } | Event::Note { .. } | Event::Warning(_) | Event::Timed { .. } => {}
        }
    }

    pub(super) fn download(&mut self, file: &str, received: u64, total: u64) {
        if self.downloading != file {
            file.clone_into(&mut self.downloading);
            self.print(&format!("downloading {file} ({} MB)\n", total / 1_000_000));
            self.total = self.bar(total, "{wide_bar} {bytes}/{total_bytes}, {eta} left");
        }
        self.total.iter().for_each(|bar| bar.set_position(received));
        if received >= total {
            self.clear();
        }
    }

    fn wrote(&mut self, verb: &str, object: &ObjectId) {
        self.stop_waiting(object);
        match &self.total {
            Some(total) => total.inc(1),
            None => self.line(DIM, verb, object, None),
        }
    }

    fn line(&self, style: anstyle::Style, verb: &str, object: &ObjectId, detail: Option<&str>) {
        let detail = detail.map(|detail| format!(": {}", plain(detail))).unwrap_or_default();
        self.print(&format!("{} {}{detail}\n", paint(style, format!("{verb:<9}")), plain(object)));
    }

    fn stop_waiting(&mut self, object: &ObjectId) {
        if self.waiting.remove(object).is_some() {
            self.show_waiting();
        }
    }

    fn show_waiting(&mut self) {
        let shown = self.waiting.len().min(MAX_WAITING_LINES);
        while let Some(row) = (self.rows.len() < shown).then(|| self.bar(0, "  {wide_msg}")).flatten() {
            self.rows.push(row);
        }
        for row in self.rows.drain(shown..) {
            self.live.iter().for_each(|live| live.remove(&row));
        }
        for (row, (object, reason)) in self.rows.iter().zip(&self.waiting) {
            row.set_message(plain(format!("{object}: {reason}")));
        }
        let waiting = if shown == 0 { String::new() } else { format!("- waiting for {}", self.waiting.len()) };
        self.total.iter().for_each(|total| total.set_message(waiting.clone()));
    }

    fn bar(&self, length: u64, template: &str) -> Option<ProgressBar> {
        let style = ProgressStyle::with_template(template).ok()?;
        Some(self.live.as_ref()?.add(ProgressBar::new(length).with_style(style)))
    }
}

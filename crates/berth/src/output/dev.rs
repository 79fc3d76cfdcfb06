//! The events of the inner loop.

use std::io::Write;

use anstyle::AnsiColor;
use berth_dev::Event;

use super::Printer;
use super::style::{DIM, GREEN, count, paint, plain};

const PREFIX_COLOURS: [AnsiColor; 8] = [
    AnsiColor::Cyan,
    AnsiColor::Green,
    AnsiColor::Magenta,
    AnsiColor::Blue,
    AnsiColor::Yellow,
    AnsiColor::BrightCyan,
    AnsiColor::BrightGreen,
    AnsiColor::BrightMagenta,
];

impl Printer {
    pub(crate) fn dev_event(&self, event: &Event<'_>) {
        let say = |verb: &str, text: String| {
            self.state().progress.print(&format!("{} {}\n", paint(GREEN, format!("{verb:<9}")), plain(text)))
        };
        match event {
            Event::Engine(event) => self.event(event),
            Event::Done { summary, elapsed } => self.summary(summary, *elapsed),
            Event::Failed(problems) => self.errors(problems),
            _ if self.json => self.json_lines([event]),
            Event::Log { pod, container, prefix, line } => {
                let mut state = self.state();
                let known = state.colours.len();
                let colour = *state
                    .colours
                    .entry(format!("{pod} {container}"))
                    .or_insert(PREFIX_COLOURS[known % PREFIX_COLOURS.len()]);
                let prefix = if prefix.is_empty() { String::new() } else { paint(colour.on_default(), prefix) + " " };
                let line = format!("{prefix}{}\n", plain(anstream::adapter::strip_str(line)));
                let display = state.progress.display();
                drop(state);
                self.note_failure(display.above(|| anstream::stdout().write_all(line.as_bytes())));
            }
            Event::Forwarding { address, object, port } => {
                say("forward", format!("{address} → port {port} of {object}"))
            }
            Event::Synced { pod, container, copied, deleted } => {
                say(
                    "synced",
                    format!("container {container} of {pod}: {} copied, {deleted} deleted", count(*copied, "file")),
                );
            }
            Event::Built { image } => say("built", (*image).to_owned()),
            Event::Watching => {
                let state = &mut *self.state();
                state.progress.clear();
                state.progress.print(&(paint(DIM, "watching for changes; Ctrl-C stops") + "\n"));
            }
        }
    }
}

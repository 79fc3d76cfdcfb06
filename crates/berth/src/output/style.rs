//! Colours. They are always written, and stripped where the stream or `NO_COLOR` says so.

use std::fmt::Display;

use anstyle::{AnsiColor, Style};

pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();
pub(super) const GREEN: Style = AnsiColor::Green.on_default();
pub(super) const RED: Style = AnsiColor::Red.on_default();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default();

/// Text from manifests and clusters passes through here, so that it cannot steer the terminal.
pub(super) fn paint(style: Style, text: impl Display) -> String {
    let text = text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}");
    format!("{style}{text}{style:#}")
}

pub(super) fn plain(text: impl Display) -> String {
    paint(Style::new(), text)
}

pub(super) fn note(message: &str) -> String {
    format!("{} {}\n", paint(BOLD, "note:"), plain(message))
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

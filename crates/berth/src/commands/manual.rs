//! What is made from the definitions of the arguments.

use std::fmt::Write;
use std::path::Path;

use clap::{Arg, Command};
use itertools::Itertools;

use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

/// Flags that most commands have, and that the reference lists once.
const SHARED: [&str; 2] = ["Connection", "Skaffold"];

pub(super) fn completions(shell: clap_complete::Shell, printer: &Printer) {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut args::command(), "berth", &mut script);
    printer.data(&String::from_utf8_lossy(&script));
}

pub(super) fn man_pages(folder: &Path) -> Result<(), Failure> {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(args::command(), folder));
    written.map_err(|error| Failure::runtime(format!("cannot write into {}: {error}", folder.display())))
}

pub(super) fn reference() -> String {
    let mut root = args::command().disable_help_subcommand(true);
    root.build();
    let mut text = "# Commands\n\nThis page is made by `berth manual`. Every command takes these flags:\n".to_owned();
    text += &table(root.get_arguments());
    root.get_subcommands().for_each(|command| describe(command, &mut text));
    for heading in SHARED {
        let arguments = root.find_subcommand("deploy").into_iter().flat_map(Command::get_arguments);
        _ = write!(
            text,
            "\n## {heading} flags\n{}",
            table(arguments.filter(|own| own.get_help_heading() == Some(heading)))
        );
    }
    text
}

fn describe(command: &Command, text: &mut String) {
    if command.is_hide_set() || command.has_subcommands() {
        return command.get_subcommands().for_each(|inner| describe(inner, text));
    }
    let (name, about) = (command.get_bin_name().unwrap_or_default(), command.get_about().unwrap_or_default());
    let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    _ = write!(text, "\n## {name}\n\n{about}.\n\n```sh\n{}\n```\n", examples.lines().skip(1).map(str::trim).join("\n"));
    let shared = |argument: &Arg| SHARED.into_iter().find(|heading| argument.get_help_heading() == Some(heading));
    *text += &table(
        command.get_arguments().filter(|own| !own.is_global_set() && own.get_id() != "help" && shared(own).is_none()),
    );
    let links = command
        .get_arguments()
        .filter_map(shared)
        .unique()
        .map(|heading| format!("[{heading}](#{}-flags)", heading.to_lowercase()));
    *text += &Some(links.format(" and ").to_string())
        .filter(|links| !links.is_empty())
        .map(|links| format!("\nIt also takes {links} flags.\n"))
        .unwrap_or_default();
}

fn table<'a>(arguments: impl Iterator<Item = &'a Arg>) -> String {
    let row = |argument: &Arg| {
        let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
        let values = argument.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())).join(", ");
        let default =
            argument.get_default_values().iter().map(|value| format!("[default: {}]", value.display())).join("");
        let notes =
            [values, default].into_iter().filter(|note| !note.is_empty() && argument.get_action().takes_values());
        let help = argument.get_help().map(ToString::to_string).into_iter().chain(notes).join("; ");
        format!("| `{short}{argument}` | {} |\n", help.replace('|', "\\|"))
    };
    let rows: String = arguments.filter(|argument| !argument.is_hide_set()).map(row).collect();
    if rows.is_empty() { rows } else { format!("\n| | |\n|---|---|\n{rows}") }
}

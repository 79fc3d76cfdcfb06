use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal};

use berth_engine::Plan;
use berth_manifest::Diagnostic;
use berth_params::Param;
use berth_state::Operation;

use crate::failure::Failure;
use crate::output::Printer;

/// Gets the user's consent to a plan.
pub(super) enum Consent {
    Given,
    /// From the terminal itself, since standard input may be the manifests.
    Ask(File),
}

impl Consent {
    pub(super) fn new(yes: bool, reads_stdin: bool) -> Result<Self, Failure> {
        if yes {
            return Ok(Self::Given);
        }
        let is_interactive = std::io::stderr().is_terminal() && (reads_stdin || std::io::stdin().is_terminal());
        let terminal = is_interactive.then(|| File::open("/dev/tty").ok()).flatten();
        let problem = || Diagnostic::new("there is no terminal to ask for confirmation").hint("pass --yes");
        terminal.map(Self::Ask).ok_or_else(|| Failure::input(problem()))
    }

    pub(super) async fn to(&self, plan: &Plan, printer: &Printer) -> bool {
        let Self::Ask(terminal) = self else { return true };
        if plan.counts.writes() == 0 {
            return true;
        }
        let Ok(terminal) = terminal.try_clone() else { return false };
        printer.prompt(&match plan.operation {
            Operation::Deploy => format!("Deploy {} to {}? [y/N] ", plan.release, plan.cluster),
            Operation::Rollback => format!("Roll back {} in {}? [y/N] ", plan.release, plan.cluster),
            Operation::Delete => format!("Delete {} from {}? [y/N] ", plan.release, plan.cluster),
        });
        let answer = tokio::task::spawn_blocking(|| BufReader::new(terminal).lines().next()).await;
        matches!(answer, Ok(Some(Ok(line))) if matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
    }
}

/// Asks for a parameter's value, if there is a terminal. An empty answer gives up.
pub(super) fn ask_for(param: &Param, fault: Option<&str>) -> Option<String> {
    let terminal =
        Some(console::Term::stderr()).filter(|terminal| terminal.is_term() && std::io::stdin().is_terminal())?;
    let lead = fault.unwrap_or(param.description.trim()).replace(char::is_control, " ");
    terminal.write_str(&format!("{lead}{}{}: ", if lead.is_empty() { "" } else { "\n" }, param.name)).ok()?;
    let answer =
        if param.is_secret { terminal.read_secure_line().ok()? } else { std::io::stdin().lines().next()?.ok()? };
    Some(answer).filter(|answer| !answer.is_empty())
}

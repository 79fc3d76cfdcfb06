//! Berth's command line: arguments in, printed events out.

mod args;
mod commands;
mod failure;
mod output;

use std::process::ExitCode;

use clap::FromArgMatches;

use crate::args::Cli;
use crate::failure::Failure;
use crate::output::Printer;

/// Reading and comparing objects is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let matches = args::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let printer = Printer::new(cli.json, cli.verbose);
    let result = match tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(commands::run(cli.command, &printer));
            #[cfg(feature = "otel")]
            runtime.block_on(printer.send_trace(matches.subcommand_name().unwrap_or_default(), result.is_err()));
            // A thread may still be waiting for standard input.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Failure::runtime(format!("cannot start: {error}"))),
    };
    let result = result.and_then(|exit| printer.check_stdout().map(|()| exit));
    result.unwrap_or_else(|failure| printer.failure(&failure)).into()
}

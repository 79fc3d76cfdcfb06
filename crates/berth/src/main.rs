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

/// Each module's files would get a thread, and each thread a heap of its own.
const MAX_BLOCKING_THREADS: usize = 16;

fn main() -> ExitCode {
    let matches = args::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let printer = Printer::new(cli.json, cli.verbose);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let result = match runtime.worker_threads(1).max_blocking_threads(MAX_BLOCKING_THREADS).enable_all().build() {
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

//! Berth's command line: arguments in, printed events out.

mod args;
mod commands;
mod failure;
mod output;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Cli;
use crate::failure::Failure;
use crate::output::Printer;

/// Reading and comparing objects is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let printer = Printer::new(cli.json);
    let result = match tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build() {
        Ok(runtime) => {
            let result = runtime.block_on(commands::run(cli.command, &printer));
            // A thread may still be waiting for standard input.
            runtime.shutdown_background();
            result
        }
        Err(error) => Err(Failure::runtime(format!("cannot start: {error}"))),
    };
    let result = result.and_then(|exit| printer.check_stdout().map(|()| exit));
    result.unwrap_or_else(|failure| printer.failure(&failure)).into()
}

use berth_dev::{Attachment, Extras, Forwarding, Protocol, Reporter, Session, Settings};
use berth_engine::{Engine, Options};
use berth_project::{Command, Request};
use jiff::Timestamp;

use super::{project, release};
use crate::args;
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(super) fn reporter(engine: &Engine, printer: &Printer) -> Reporter {
    let printer = printer.clone();
    Reporter::new(engine.redactor().clone(), move |event| printer.dev_event(&event))
}

pub(super) async fn dev(args: args::Dev, debug: Option<Protocol>, printer: &Printer) -> Result<(), Failure> {
    let (command, by_default): (_, &[_]) = match debug {
        Some(_) => (Command::Debug, &[Forwarding::User, Forwarding::Debug]),
        None => (Command::Dev, &[Forwarding::User]),
    };
    // An answer would be asked for again after each change.
    let request =
        Request { ask: None, mappings: args.mappings, ..project::request(args.input, command, &args.release) };
    let first = project::load(&request)?;
    let options =
        Options { create_namespace: args.create_namespace, preflight: !args.no_preflight, ..Options::default() };
    let engine =
        release::engine(args.release, &first, release::with_waiting(options, &args.waiting, &first), printer).await?;
    let extras =
        Extras { tail: !args.no_tail, since: Some(Timestamp::now()), forwarding: args.ports.forwarding(by_default) };
    let (settings, reporter) = (Settings { extras, cleans_up: !args.no_cleanup, debug }, reporter(&engine, printer));
    Ok(Session::new(engine, settings, reporter, &|| berth_project::load(&request)).run(first).await?)
}

pub(super) async fn logs(args: args::Logs, printer: &Printer) -> Result<Exit, Failure> {
    let project = project::select(args.selection, &args.release)?;
    let engine = release::engine(args.release, &project, Options::default(), printer).await?;
    let since = args.since.and_then(|age| Timestamp::now().checked_sub(age).ok());
    let mut attachment = Attachment::new(&engine, Extras { since, ..Extras::default() }, reporter(&engine, printer));
    attachment.configure(&project).await?;
    tokio::select! {
        biased;
        () = engine.interrupted() => Ok(Exit::Done),
        () = printer.unread() => Ok(Exit::Done),
        is_complete = attachment.print_logs(!args.no_follow) => Ok(if is_complete? { Exit::Done } else { Exit::Failed }),
    }
}

mod check;
mod confirm;
mod dev;
mod init;
mod manual;
mod marketplace;
mod params;
mod policy;
mod project;
mod release;
mod render;
mod resolve;
mod sandbox;
mod signals;
mod tfstate;

use std::path::Path;
use std::sync::Arc;

use berth_cluster::{Cluster, ConnectOptions};
use berth_manifest::Source;

use crate::args::{Command, Connection};
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(crate) async fn run(command: Command, printer: &Printer) -> Result<Exit, Failure> {
    match command {
        Command::Deploy(args) => release::deploy(args, printer).await?,
        Command::Plan(args) => return release::plan(args, printer).await,
        Command::Dev(args) => dev::dev(args, None, printer).await?,
        Command::Debug(args) => dev::dev(args.dev, Some(args.protocol.into()), printer).await?,
        Command::Logs(args) => return dev::logs(args, printer).await,
        Command::Render(args) => render::render(args, printer).await?,
        Command::Check(args) => return check::check(args, printer).await,
        Command::Policy(command) => policy::run(command, printer).await?,
        Command::Params(args) => params::list(args, printer).await?,
        Command::Resolve(args) => resolve::resolve(args, printer).await?,
        Command::Provision(args) => marketplace::provision(args, printer).await?,
        Command::Expand(args) => marketplace::expand(args, printer)?,
        Command::Deployer(args) => marketplace::deploy(args, printer).await?,
        Command::Delete(args) => release::delete(args, printer).await?,
        Command::Status(args) => release::status(args, printer).await?,
        Command::History(args) => release::history(args, printer).await?,
        Command::Rollback(args) => release::rollback(args, printer).await?,
        Command::Unlock(args) => release::unlock(args, printer).await?,
        Command::Tfstate(command) => return tfstate::run(command, printer).await,
        Command::List(args) => release::list(args, printer).await?,
        Command::Schema => printer.data(&berth_project::json_schema()),
        Command::Init(args) => init::init(args, printer)?,
        Command::Completions { shell } => manual::completions(shell, printer),
        Command::Manual { folder: Some(folder) } => manual::man_pages(&folder)?,
        Command::Manual { folder: None } => printer.data(&manual::reference()),
        Command::Sandbox(command) => return sandbox::run(command, printer).await,
    }
    Ok(Exit::Done)
}

async fn connect(connection: Connection, printer: &Printer) -> Result<Cluster, Failure> {
    connect_to(connection.sandbox, connection.into(), printer).await
}

async fn connect_to(uses_sandbox: bool, mut options: ConnectOptions, printer: &Printer) -> Result<Cluster, Failure> {
    if uses_sandbox {
        options.kubeconfigs = Some(vec![sandbox::start(&Default::default(), printer).await?.kubeconfig()]);
    }
    let (cluster, printer) = (Cluster::new(&options)?, printer.clone());
    Ok(if printer.is_verbose() {
        cluster.traced(move |request, elapsed| printer.took(request, elapsed))
    } else {
        cluster
    })
}

/// The file, or for `-` standard input.
fn read(path: &Path) -> Result<Arc<Source>, Failure> {
    berth_project::open(path).map_err(Failure::input)
}

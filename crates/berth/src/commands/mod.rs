mod check;
mod confirm;
mod marketplace;
mod params;
mod policy;
mod project;
mod release;
mod render;
mod sandbox;
mod signals;

use berth_cluster::{Cluster, ConnectOptions};

use crate::args::{Command, Connection};
use crate::failure::{Exit, Failure};
use crate::output::Printer;

pub(crate) async fn run(command: Command, printer: &Printer) -> Result<Exit, Failure> {
    match command {
        Command::Deploy(args) => release::deploy(args, printer).await?,
        Command::Plan(args) => return release::plan(args, printer).await,
        Command::Render(args) => render::render(args, printer).await?,
        Command::Check(args) => return check::check(args, printer).await,
        Command::Policy(command) => policy::run(command, printer).await?,
        Command::Params(args) => params::list(args, printer).await?,
        Command::Provision(args) => marketplace::provision(args, printer).await?,
        Command::Expand(args) => marketplace::expand(args, printer)?,
        Command::Deployer(args) => marketplace::deploy(args, printer).await?,
        Command::Delete(args) => release::delete(args, printer).await?,
        Command::Status(args) => release::status(args, printer).await?,
        Command::List(args) => release::list(args, printer).await?,
        Command::Schema => printer.data(&berth_project::json_schema()),
        Command::Sandbox(command) => return sandbox::run(command, printer).await,
    }
    Ok(Exit::Done)
}

async fn connect(connection: Connection, printer: &Printer) -> Result<Cluster, Failure> {
    let uses_sandbox = connection.sandbox;
    let mut options = ConnectOptions::from(connection);
    if uses_sandbox {
        options.kubeconfig = Some(sandbox::start(&Default::default(), printer).await?.kubeconfig());
    }
    Ok(Cluster::new(&options)?)
}

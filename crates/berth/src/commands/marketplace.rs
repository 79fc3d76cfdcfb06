//! Marketplace's two programs, and its deployer.

use std::path::Path;
use std::time::{Duration, Instant};

use berth_engine::{Event, Goal, Options};
use berth_manifest::yaml;
use berth_params::marketplace::Deployer;
use berth_params::{Params, Resolved, Settings};
use berth_project::Request;
use itertools::Itertools;
use serde_json::json;

use crate::args;
use crate::failure::Failure;
use crate::output::Printer;

fn read(schema: &args::Schema, settings: Settings) -> Result<Params, Failure> {
    let mut params = Params::from_marketplace(&schema.schema_file).map_err(Failure::input)?;
    params.settings = settings;
    berth_project::give_deployer_values(&mut params, &schema.values()).map_err(Failure::input)?;
    Ok(params)
}

fn warn(resolved: &Resolved, printer: &Printer) {
    resolved.warnings.iter().for_each(|warning| printer.event(&Event::Warning(warning)));
}

pub(super) async fn provision(args: args::Provision, printer: &Printer) -> Result<(), Failure> {
    let given = |flag: Option<String>| flag.filter(|value| !value.is_empty());
    let settings = Settings {
        pull_secret: given(args.image_pull_secret),
        storage_provisioner: given(args.storage_class_provisioner),
        deployer_image: Some(args.deployer_image.clone()),
        ..Settings::default()
    };
    let (params, entrypoint, version_repo) =
        (read(&args.schema, settings)?, given(args.deployer_entrypoint), given(args.version_repo));
    let deployer = Deployer {
        image: &args.deployer_image,
        account: &args.deployer_service_account_name,
        entrypoint: entrypoint.as_deref(),
        version_repo: version_repo.as_deref(),
    };
    let loaded = berth_project::load_urls(&params).await.map_err(Failure::input)?;
    let resolved = params.provision(&deployer, &loaded).map_err(Failure::input)?;
    warn(&resolved, printer);
    super::render::print_objects(&resolved.objects.iter().collect_vec(), None, printer)
}

pub(super) fn expand(args: args::Expand, printer: &Printer) -> Result<(), Failure> {
    let mut params = read(&args.schema, Settings { application_uid: args.app_uid, ..Settings::default() })?;
    if params.marketplace.as_ref().is_some_and(|app| !app.is_v2()) {
        params.read_texts_as_typed();
    }
    let resolved = params.expand().map_err(Failure::input)?;
    warn(&resolved, printer);
    let usual = (args.schema.values() != Path::new(berth_project::STDIN)).then(|| "/data/final_values.yaml".into());
    let file = args.final_values_file.or(usual).filter(|file| file != berth_project::STDIN);
    let text = match printer.is_json() && file.is_none() {
        true => format!("{}\n", json!({"event": "values", "values": resolved.values})),
        false => yaml::to_string(&resolved.values.into()).map_err(|problem| Failure::runtime(problem.message))?,
    };
    if let Some(folder) = file.as_ref().and_then(|file| file.parent()) {
        // If this fails, so does the write, which says why.
        _ = std::fs::create_dir_all(folder);
    }
    printer.deliver(&text, file.as_deref())
}

/// Each run of `provision` makes up new passwords, so the release's own win here. What Marketplace's client or an
/// earlier deployer has made is taken over.
pub(super) async fn deploy(args: args::Deployer, printer: &Printer) -> Result<(), Failure> {
    let started = Instant::now();
    let mut project = super::project::load(&Request {
        paths: vec![args.data.join("schema.yaml")],
        deployer_values: Some(args.data.join("values")),
        supply: Settings { prefers_remembered: true, ..Settings::default() },
        ..Request::default()
    })?;
    let mut options = Options { adopt_unclaimed: true, timeout: args.timeout, ..Options::default() };
    options.lock.timeout = Duration::from_secs(60);
    let release = args::Release { connection: args.connection, ..Default::default() };
    let engine = super::release::engine(release, &project, options, printer).await?;
    if let Some(app) = &project.params.marketplace {
        project.params.settings.application_uid = engine.application_uid(app).await?;
    }
    let summary = engine.run(&project, Goal::Deploy, async |_| true).await?;
    printer.summary(&summary, started.elapsed());
    match &project.params.marketplace {
        Some(app) => Ok(engine.dismiss_deployer(app).await?),
        None => Ok(()),
    }
}

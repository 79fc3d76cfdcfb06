//! Marketplace's programs, with their flags as it spells them. An empty value is as good as none.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::{Connection, duration};

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub(crate) struct Schema {
    /// The app's schema
    #[arg(long, value_name = "FILE", default_value = "/data/schema.yaml")]
    pub(crate) schema_file: PathBuf,
    /// Where the values are
    #[arg(long, value_name = "MODE", default_value = "expanded")]
    pub(crate) values_mode: ValuesMode,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum ValuesMode {
    /// On standard input
    Stdin,
    /// In /data/values.yaml, or else in the folder /data/values
    Raw,
    /// In /data/final_values.yaml, or else in the folder /data/final_values
    Expanded,
}

impl Schema {
    pub(crate) fn values(&self) -> PathBuf {
        PathBuf::from(match self.values_mode {
            ValuesMode::Stdin => berth_project::STDIN,
            ValuesMode::Raw => "/data/values",
            ValuesMode::Expanded => "/data/final_values",
        })
    }
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub(crate) struct Provision {
    #[command(flatten)]
    pub(crate) schema: Schema,
    /// The Job's image. For a v2 app its name ends in /deployer, and the app's images are beside it
    #[arg(long, value_name = "REF")]
    pub(crate) deployer_image: String,
    /// The account to create for the Job
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) deployer_service_account_name: String,
    /// The Job's command [default: the image's]
    #[arg(long, value_name = "PROGRAM")]
    pub(crate) deployer_entrypoint: Option<String>,
    /// Where the app's versions are, to have KALM install an app that supports it
    #[arg(long, value_name = "URL")]
    pub(crate) version_repo: Option<String>,
    /// Give every account this pull secret
    #[arg(long, value_name = "NAME")]
    pub(crate) image_pull_secret: Option<String>,
    /// The provisioner or CSI driver of storage classes [default: kubernetes.io/gce-pd]
    #[arg(long, value_name = "NAME")]
    pub(crate) storage_class_provisioner: Option<String>,
}

#[derive(Args)]
#[command(rename_all = "snake_case")]
pub(crate) struct Expand {
    #[command(flatten)]
    pub(crate) schema: Schema,
    /// Where to write the values; - is standard output [default: that with --values_mode=stdin, else /data/final_values.yaml]
    #[arg(long, value_name = "FILE")]
    pub(crate) final_values_file: Option<PathBuf>,
    /// The UID of the app's Application
    #[arg(long, value_name = "UID", default_value = "")]
    pub(crate) app_uid: String,
}

#[derive(Args)]
pub(crate) struct Deployer {
    /// The folder with schema.yaml, manifest/ or chart/, and the values
    #[arg(long, value_name = "FOLDER", default_value = "/data")]
    pub(crate) data: PathBuf,
    /// Give up if the app is not ready by then
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration)]
    pub(crate) timeout: Duration,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

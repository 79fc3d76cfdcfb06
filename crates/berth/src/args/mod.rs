mod connection;
mod dev;
mod groups;
mod marketplace;
mod policy;
mod tfstate;

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};

pub(crate) use self::connection::Connection;
pub(crate) use self::dev::{Debug, Dev, Logs, Ports};
use self::groups::duration;
pub(crate) use self::groups::{DigestSource, Input, Locking, Planning, Release, Running, Selection, Supply, Waiting};
pub(crate) use self::marketplace::{Deployer, Expand, Provision, Schema};
pub(crate) use self::policy::{ApiserverFlags, Check, Format, Manifests, Policy, Serve};
pub(crate) use self::tfstate::{Place, Tfstate};

/// Deploys applications to Kubernetes
#[derive(Parser)]
#[command(name = "berth", version, max_term_width = 110)]
#[command(after_help = "Exit codes: 0 done, 1 failed, 2 bad input, 3 refused, 4 changes found by `plan --exit-code`")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    /// Print one JSON event a line to standard output
    #[arg(long, global = true, help_heading = "Output")]
    pub(crate) json: bool,
    /// Show each request, and the time that it and each step took
    #[arg(short, long, global = true, help_heading = "Output")]
    pub(crate) verbose: bool,
}

/// Under the name `kubectl-berth` it is kubectl's plugin, and its help says so.
pub(crate) fn command() -> clap::Command {
    let is_plugin = std::env::args_os().next().is_some_and(|program| PathBuf::from(program).ends_with("kubectl-berth"));
    Cli::command().bin_name(if is_plugin { "kubectl berth" } else { "berth" })
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Plan, confirm, apply, wait, prune and record
    #[command(after_help = "Example:\n  berth deploy k8s/ --name shop -n shop --create-namespace")]
    Deploy(Deploy),
    /// Show what a deploy would change, without writing to the cluster
    #[command(after_help = "Example:\n  berth plan k8s/ --name shop --exit-code")]
    Plan(Plan),
    /// Print the objects; needs no cluster
    #[command(after_help = "Example:\n  berth render 'k8s/**/*.yaml' --output all.yaml")]
    Render(Render),
    /// Judge the objects by the admission rules and a policy; needs no cluster
    #[command(after_help = "Example:\n  berth check k8s/ --policy policy.yaml --format sarif --output berth.sarif")]
    Check(Check),
    /// Deploy, and again after each change, with logs, port forwards and file sync
    #[command(after_help = "Example:\n  berth dev --port-forward")]
    Dev(Dev),
    /// The same, with a debugger in each of the project's own containers
    #[command(after_help = "Example:\n  berth debug --protocol pydevd")]
    Debug(Debug),
    /// Follow the logs of a release's pods
    #[command(after_help = "Example:\n  berth logs --name shop -n shop --since 10m")]
    Logs(Logs),
    /// Delete a release's objects, except those that hold data
    #[command(after_help = "Example:\n  berth delete --name shop -n shop")]
    Delete(Delete),
    /// Show whether a release's objects are ready, and which have drifted
    #[command(after_help = "Example:\n  berth status --name shop -n shop")]
    Status(Status),
    /// Show a release's revisions: who made them, what they changed and how they ended
    #[command(after_help = "Example:\n  berth history --name shop -n shop --changes")]
    History(History),
    /// Deploy an earlier revision again
    #[command(after_help = "Example:\n  berth rollback 3 --name shop -n shop")]
    Rollback(Rollback),
    /// Break the lock of a run that is alive and stuck; a dead run's lock frees itself
    #[command(after_help = "Example:\n  berth unlock 5f3a9c0e7b2d4816 --name shop -n shop")]
    Unlock(Unlock),
    /// List releases
    #[command(after_help = "Example:\n  berth list --all-namespaces")]
    List(List),
    /// List the app's parameters, with their values and where those are from
    #[command(after_help = "Example:\n  berth params --target prod --reveal")]
    Params(Params),
    /// Print the cloud name of a Config Connector resource
    #[command(
        after_help = "Examples:\n  berth resolve PubSubTopic/orders -n shop\n  berth resolve PubSubSubscription/billing --refs -f k8s/ --mappings config-connector/"
    )]
    Resolve(Resolve),
    /// Print the objects that install a Marketplace app through a deployer Job
    #[command(
        after_help = "Example:\n  berth provision --values_mode stdin --deployer_image gcr.io/shop/app/deployer:1.0 --deployer_service_account_name deployer < values.yaml"
    )]
    Provision(Provision),
    /// Fill in a Marketplace app's values
    #[command(after_help = "Example:\n  berth expand --values_mode stdin < values.yaml")]
    Expand(Expand),
    /// Install the Marketplace app in /data, as the entrypoint of its deployer image
    #[command(after_help = "Example:\n  berth deployer")]
    Deployer(Deployer),
    /// Enforce a policy in a cluster
    #[command(subcommand)]
    Policy(Policy),
    /// Work with Terraform's and OpenTofu's state in the cluster
    #[command(subcommand)]
    Tfstate(Tfstate),
    /// Manage a local cluster in which containers do not run
    #[command(subcommand)]
    Sandbox(Sandbox),
    /// Print the JSON Schema of berth.yaml, for editors
    #[command(after_help = "Example:\n  berth schema > berth.schema.json")]
    Schema,
    /// Write a berth.yaml for the manifests, kustomizations and charts in a folder
    #[command(after_help = "Example:\n  berth init --name shop")]
    Init(Init),
    /// Print a shell's completions
    #[command(after_help = "Example:\n  berth completions bash > ~/.local/share/bash-completion/completions/berth")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder, or without one print the command reference
    #[command(hide = true)]
    Manual { folder: Option<PathBuf> },
}

#[derive(Args)]
pub(crate) struct Init {
    #[arg(default_value = ".")]
    pub(crate) folder: PathBuf,
    /// The release's name [default: the folder's]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// The release's namespace [default: none, and so the context's]
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
}

#[derive(Args)]
pub(crate) struct Deploy {
    #[command(flatten)]
    pub(crate) input: Input,
    /// Carry out what `plan --output` has saved, without asking again
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "Selection", "Supply", "Planning", "image", "label", "digest_source", "build_artifacts", "tag", "default_repo",
        "skip_render", "no_hooks",
    ])]
    pub(crate) plan: Option<PathBuf>,
    /// If the deploy fails, go back to the last revision that succeeded
    #[arg(long)]
    pub(crate) rollback_on_failure: bool,
    /// Follow the pods' logs until Ctrl-C
    #[arg(long)]
    pub(crate) tail: bool,
    #[command(flatten)]
    pub(crate) ports: Ports,
    /// Load the local Docker's images into a kind or k3d cluster
    #[arg(long, conflicts_with = "plan")]
    pub(crate) load_images: bool,
    #[command(flatten)]
    pub(crate) planning: Planning,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    pub(crate) input: Input,
    /// Exit with 4 if any object would change
    #[arg(long)]
    pub(crate) exit_code: bool,
    /// Save the plan for `deploy --plan`, in a file that only its owner can read: it holds the Secrets
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<PathBuf>,
    /// How to print the plan
    #[arg(long, default_value = "text", conflicts_with = "json", help_heading = "Output")]
    pub(crate) format: PlanFormat,
    /// Print what waits for what, instead of the changes [default: mermaid]
    #[arg(long, value_name = "FORMAT", num_args = 0..=1, default_missing_value = "mermaid", help_heading = "Output")]
    #[arg(conflicts_with_all = ["json", "format", "output"])]
    pub(crate) graph: Option<GraphFormat>,
    #[command(flatten)]
    pub(crate) planning: Planning,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum PlanFormat {
    Text,
    /// For a pull request
    Markdown,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum GraphFormat {
    Mermaid,
    Dot,
}

#[derive(Args)]
pub(crate) struct Resolve {
    #[arg(value_name = "KIND/NAME")]
    pub(crate) resource: String,
    /// Fill in this template, such as projects/{{project}}/topics/{{name}}
    #[arg(long)]
    pub(crate) template: Option<String>,
    /// Print the value of each of the resource's references instead
    #[arg(long, conflicts_with = "template")]
    pub(crate) refs: bool,
    /// A folder of Config Connector's service mappings and DCL schemas
    #[arg(long, value_name = "FOLDER")]
    pub(crate) mappings: Option<PathBuf>,
    /// Look in these files or folders, and in no cluster
    #[arg(short, long, value_name = "PATH")]
    pub(crate) filename: Vec<PathBuf>,
    /// The resource's namespace [default: the context's, or with -f `default`]
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

#[derive(Args)]
pub(crate) struct History {
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Name the objects that each revision changed, and why it failed
    #[arg(long)]
    pub(crate) changes: bool,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Rollback {
    /// [default: the last one that succeeded and differs from the current one]
    pub(crate) revision: Option<u64>,
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Show the plan, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    #[command(flatten)]
    pub(crate) planning: Planning,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Unlock {
    /// The lock's ID, as `status` shows it
    pub(crate) id: String,
    #[command(flatten)]
    pub(crate) selection: Selection,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Render {
    #[command(flatten)]
    pub(crate) input: Input,
    /// Never connect, and add no namespace that -n does not give
    #[arg(long)]
    pub(crate) offline: bool,
    /// Write to this file, which only its owner can read
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub(crate) output: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Params {
    #[command(flatten)]
    pub(crate) selection: Selection,
    #[command(flatten)]
    pub(crate) supply: Supply,
    /// Show secret values too
    #[arg(long)]
    pub(crate) reveal: bool,
    /// Never connect, and so show no generated value
    #[arg(long)]
    pub(crate) offline: bool,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Status {
    #[command(flatten)]
    pub(crate) selection: Selection,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct Delete {
    #[command(flatten)]
    pub(crate) selection: Selection,
    /// Show the plan, and delete nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Delete claims, volumes, Namespaces and CRDs too
    #[arg(long)]
    pub(crate) delete_data: bool,
    #[command(flatten)]
    pub(crate) running: Running,
    #[command(flatten)]
    pub(crate) release: Release,
}

#[derive(Args)]
pub(crate) struct List {
    /// The namespace to look in [default: the context's]
    #[arg(short, long)]
    pub(crate) namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub(crate) all_namespaces: bool,
    /// Include deleted releases that have kept data
    #[arg(long)]
    pub(crate) deleted: bool,
    #[command(flatten)]
    pub(crate) connection: Connection,
}

#[derive(Subcommand)]
pub(crate) enum Sandbox {
    /// Start the sandbox, downloading its programs if they are missing
    #[command(after_help = "Example:\n  berth sandbox up --audit")]
    Up(SandboxSettings),
    /// Stop the sandbox and delete everything in it
    #[command(after_help = "Example:\n  berth sandbox down")]
    Down,
    /// Say whether the sandbox is running
    #[command(after_help = "Example:\n  berth sandbox status --json")]
    Status,
    /// Print the sandbox's kubeconfig
    #[command(after_help = "Example:\n  export KUBECONFIG=$(berth sandbox kubeconfig --path)")]
    Kubeconfig {
        /// Print the file's path instead
        #[arg(long)]
        path: bool,
    },
    #[command(hide = true)]
    Supervise(SandboxSettings),
}

#[derive(Args, Default)]
pub(crate) struct SandboxSettings {
    /// Log each request to audit.log in the sandbox's folder
    #[arg(long)]
    pub(crate) audit: bool,
    /// Run only etcd and the API server, so that nothing ever becomes ready
    #[arg(long)]
    pub(crate) api_only: bool,
}

//! The `berth` program against real API servers. `cargo xtask test` provides the programs that these tests run.
#![allow(clippy::unwrap_used, clippy::print_stderr)]

mod support;

mod charts;
mod check;
mod cloud_names;
mod connecting;
mod corpus;
mod crashes;
mod debug;
mod dev;
mod differential;
mod faults;
mod kubelet;
mod logs;
mod marketplace;
mod ordering;
mod params;
mod planning;
mod preflight;
mod projects;
mod pruning;
mod quota;
mod reading;
mod references;
mod rollback;
mod sandbox;
mod saved_plans;
mod skaffold;
mod sources;
mod state;
mod terminal;
mod tfstate;
mod updating;
mod waiting;
mod webhook;

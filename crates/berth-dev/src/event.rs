use std::net::SocketAddr;
use std::sync::Arc;

use berth_engine::Summary;
use berth_manifest::{Diagnostic, ObjectId, Redactor};
use serde::Serialize;

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    Log {
        pod: &'a ObjectId,
        container: &'a str,
        /// As the project's settings make it. It may be empty.
        #[serde(skip)]
        prefix: &'a str,
        line: &'a str,
    },
    Forwarding {
        address: SocketAddr,
        object: &'a ObjectId,
        port: &'a str,
    },
    Synced {
        pod: &'a ObjectId,
        container: &'a str,
        copied: usize,
        deleted: usize,
    },
    Built {
        image: &'a str,
    },
    /// The loop has nothing to do.
    Watching,
    #[serde(skip)]
    Done {
        summary: &'a Summary,
        elapsed: std::time::Duration,
    },
    /// The loop goes on.
    #[serde(skip)]
    Failed(&'a [Diagnostic]),
    #[serde(untagged)]
    Engine(berth_engine::Event<'a>),
}

/// Masks secrets in all that comes from pods and programs.
#[derive(Clone)]
pub struct Reporter {
    listener: Arc<dyn Fn(Event<'_>) + Send + Sync>,
    pub(crate) redactor: Arc<Redactor>,
}

impl Reporter {
    pub fn new(redactor: Arc<Redactor>, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Arc::new(listener), redactor }
    }

    pub(crate) fn emit(&self, event: Event<'_>) {
        (self.listener)(event);
    }

    pub(crate) fn note(&self, message: &str) {
        self.emit(Event::Engine(berth_engine::Event::Note { message }));
    }

    pub(crate) fn output(&self, program: &str, output: &str) {
        self.emit(Event::Engine(berth_engine::Event::Hook { hook: program, output: &self.redactor.text(output) }));
    }

    pub(crate) fn warn(&self, mut warning: Diagnostic) {
        self.redactor.problem(&mut warning);
        self.emit(Event::Engine(berth_engine::Event::Warning(&warning)));
    }

    pub(crate) fn fail(&self, mut problem: Diagnostic) {
        self.redactor.problem(&mut problem);
        self.emit(Event::Failed(&[problem]));
    }
}

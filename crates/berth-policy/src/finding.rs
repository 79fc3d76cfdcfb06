use std::fmt;

use berth_manifest::{Diagnostic, FieldPath, Object, ObjectId, Redactor};
use berth_schema::Violation;
use serde::Serialize;

/// The admission controllers come first, in the order in which a server runs them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Rule {
    NamespaceLifecycle,
    LimitRanger,
    ServiceAccount,
    Priority,
    DefaultStorageClass,
    RuntimeClass,
    UidEnforcer,
    HostAutomounter,
    PodSecurity,
    RegistryEnforcer,
    HostPathEnforcer,
    ValidatingAdmissionPolicy,
    ResourceQuota,
    /// What a pod mounts or reads.
    References,
    /// A custom resource against its definition.
    Schema,
    /// Whatever else the server says in a dry run, its webhooks included.
    Server,
}

impl Rule {
    /// Those that every API server runs.
    pub(crate) const BUILT_IN: [Self; 9] = [
        Self::NamespaceLifecycle,
        Self::LimitRanger,
        Self::ServiceAccount,
        Self::Priority,
        Self::DefaultStorageClass,
        Self::RuntimeClass,
        Self::PodSecurity,
        Self::ValidatingAdmissionPolicy,
        Self::ResourceQuota,
    ];

    pub(crate) fn is_built_in(self) -> bool {
        Self::BUILT_IN.contains(&self)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    /// The rule could not be applied. The message is the reason, and names no object.
    Unverified,
}

/// What a rule has to say about one object.
#[derive(Debug, Clone, Serialize)]
pub struct Verdict {
    pub object: ObjectId,
    pub rule: Rule,
    #[serde(skip)]
    pub severity: Severity,
    #[serde(skip)]
    pub field: FieldPath,
    #[serde(flatten)]
    pub diagnostic: Diagnostic,
}

impl Verdict {
    /// Some rules pass on what a webhook or an expression says.
    pub fn redact(&mut self, redactor: &Redactor) {
        if matches!(self.rule, Rule::Server | Rule::Schema | Rule::ValidatingAdmissionPolicy) {
            let (name, message) = (self.object.to_string(), &mut self.diagnostic.message);
            let said = message.split_off(if message.starts_with(&name) { name.len() } else { 0 });
            message.push_str(&redactor.text(&said));
        }
        redactor.excerpt(&mut self.diagnostic);
    }

    /// Of one that is unverified: the same for every object that it applies to.
    pub fn reason(&self) -> String {
        match self.rule {
            Rule::Server => self.diagnostic.message.clone(),
            rule => format!("{rule}: {}", self.diagnostic.message),
        }
    }
}

/// A verdict before it has an object and a place.
#[derive(Debug, Clone)]
pub(crate) struct Finding {
    pub(crate) rule: Rule,
    pub(crate) severity: Severity,
    pub(crate) path: FieldPath,
    /// Its message goes on from the object's name.
    pub(crate) said: Diagnostic,
    /// Whether a webhook that adds fields could set it right.
    pub(crate) is_curable: bool,
}

impl Finding {
    pub(crate) fn error(rule: Rule, path: FieldPath, said: Diagnostic) -> Self {
        Self { rule, severity: Severity::Error, path, said, is_curable: false }
    }

    pub(crate) fn unverified(rule: Rule, reason: &str) -> Self {
        Self { severity: Severity::Unverified, ..Self::error(rule, FieldPath::root(), Diagnostic::new(reason)) }
    }

    pub(crate) fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Makes an error a warning, for the given reason.
    pub(crate) fn soften(&mut self, reason: &str) {
        if self.is_error() {
            self.severity = Severity::Warning;
            self.said.notes.push(reason.to_owned());
        }
    }

    /// For a finding about a template, which is at `path` in its workload.
    pub(crate) fn under(self, path: &FieldPath) -> Self {
        Self { path: path.join(&self.path), ..self }
    }

    pub(crate) fn about(self, object: &Object) -> Verdict {
        let Self { rule, severity, path, mut said, .. } = self;
        if severity != Severity::Unverified {
            said.message = format!("{} {}", object.id(), said.message);
        }
        let place = if path.steps().is_empty() { object.name_place() } else { object.place(&path) };
        Verdict { object: object.id().clone(), rule, severity, field: path, diagnostic: said.at(place) }
    }
}

impl From<Violation> for Finding {
    fn from(violation: Violation) -> Self {
        match violation {
            Violation::Unverified(reason) => Self::unverified(Rule::Schema, &reason),
            Violation::Fault { path, fault, hint } => {
                let field = if path.steps().is_empty() { String::new() } else { format!("{path}: ") };
                Self::error(
                    Rule::Schema,
                    path,
                    Diagnostic { hint, ..Diagnostic::new(format!("is not valid: {field}{fault}")) },
                )
            }
        }
    }
}

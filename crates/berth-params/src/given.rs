//! An app's parameters, with the values that the user has given.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_manifest::{Diagnostic, FieldPath, Origin, Place, Redactor, ValueExt};
use berth_refs::Evaluator;
use itertools::Itertools;
use serde_json::{Map, Value};

use crate::marketplace::{self, REPO_PREFIX};
use crate::model::Supply;
use crate::{Param, Problems};

/// Asks the user for a value, saying what was wrong with the last answer. `None` if there is nobody to ask.
pub type Ask = dyn Fn(&Param, Option<&str>) -> Option<String>;

#[derive(Default)]
pub struct Params {
    pub(crate) all: Vec<Param>,
    /// In `all`, by name.
    pub(crate) positions: BTreeMap<String, usize>,
    pub(crate) given: BTreeMap<String, Given>,
    /// Values under names that no parameter has, each with the problem that this is.
    pub(crate) strays: Vec<(String, Value, Diagnostic)>,
    pub marketplace: Option<marketplace::App>,
    pub settings: Settings,
}

/// What the command line says about supplying values.
#[derive(Default, Clone)]
pub struct Settings {
    pub rotate: Vec<String>,
    pub image_repo: Option<String>,
    pub pull_secret: Option<String>,
    pub storage_provisioner: Option<String>,
    pub deployer_image: Option<String>,
    pub application_uid: String,
    /// Whether a generated value that the release has wins over one that is given.
    pub prefers_remembered: bool,
    /// Whether the values are only to be shown. Then none is made up, and none has to be there.
    pub is_listing: bool,
}

pub(crate) struct Given {
    pub(crate) value: Value,
    /// Such as `--set`, or a file's name.
    pub(crate) source: String,
    pub(crate) place: Option<Place>,
}

impl Params {
    pub(crate) fn new(all: Vec<Param>, marketplace: Option<marketplace::App>) -> Self {
        let positions = all.iter().enumerate().map(|(position, param)| (param.name.clone(), position)).collect();
        Self { all, positions, marketplace, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether values depend on the release's record.
    pub fn remembers(&self) -> bool {
        self.all.iter().any(Param::is_remembered)
    }

    /// Whether values depend on what the cluster has.
    pub fn reads_cluster(&self) -> bool {
        self.marketplace.is_some()
            || self.all.iter().any(|param| matches!(param.supply, Supply::StorageClass { wanted: None, .. }))
    }

    fn find(&self, name: &str) -> Option<&Param> {
        self.all.get(*self.positions.get(name)?)
    }

    fn unknown(&self, name: &str) -> Diagnostic {
        Diagnostic::new(format!("there is no parameter `{name}`"))
            .suggest(name, self.all.iter().map(|param| param.name.as_str()))
    }

    /// A later value overrides an earlier one.
    fn give(&mut self, name: &str, given: Given) {
        match self.find(name) {
            Some(_) => drop(self.given.insert(name.to_owned(), given)),
            None if name == REPO_PREFIX && self.marketplace.is_some() => {
                self.settings.image_repo = self.settings.image_repo.take().or(given.value.as_str().map(Into::into));
            }
            None => self.strays.push((name.to_owned(), given.value.clone(), given.locate(self.unknown(name)))),
        }
    }

    pub fn give_text(&mut self, name: &str, text: &str, source: &str) {
        let value = self.find(name).map_or_else(|| text.into(), |param| param.read(text));
        self.give(name, Given { value, source: source.to_owned(), place: None });
    }

    /// Dots are part of a name, and a name with dots may also be written as nested mappings.
    pub fn give_all(&mut self, values: &Value, origin: &Origin, source: &str) -> Result<(), Diagnostic> {
        if !values.is_object() && !values.is_null() {
            return Err(Diagnostic::new(format!("{source} must be a mapping of values"))
                .at(origin.place(&FieldPath::root()).unquoted()));
        }
        self.give_under("", values, origin, source);
        Ok(())
    }

    fn give_under(&mut self, prefix: &str, values: &Value, origin: &Origin, source: &str) {
        for (key, value) in values.entries() {
            let (name, origin) = (format!("{prefix}{key}"), origin.descend(&FieldPath::of(&[key])));
            let group = format!("{name}.");
            let next = self.positions.range(group.clone()..).next();
            if value.is_object() && next.is_some_and(|(name, _)| name.starts_with(&group)) {
                self.give_under(&group, value, &origin, source);
            } else {
                let place = Some(origin.place(&FieldPath::root()).unquoted());
                self.give(&name, Given { value: value.clone(), source: source.to_owned(), place });
            }
        }
    }

    /// A v1 Marketplace app's values travel as text, whatever their types.
    pub fn read_texts_as_typed(&mut self) {
        for param in &self.all {
            if let Some(given) = self.given.get_mut(&param.name).filter(|given| given.value.is_string()) {
                given.value = param.read(given.value.text());
            }
        }
    }

    /// The value that was given, unless that is null.
    pub(crate) fn value(&self, param: &Param) -> Option<&Given> {
        self.given.get(&param.name).filter(|given| !given.value.is_null())
    }

    fn plain_value<'a>(&'a self, param: &'a Param) -> Option<&'a Value> {
        self.value(param).map(|given| &given.value).or(param.default.as_ref())
    }

    /// A Marketplace app's NAME and NAMESPACE.
    pub fn release(&self) -> [Option<String>; 2] {
        let of = |is_meant: fn(&Supply) -> bool| {
            let param = self.all.iter().find(|param| is_meant(&param.supply))?;
            self.plain_value(param)?.as_str().map(Into::into)
        };
        [of(|supply| matches!(supply, Supply::Name)), of(|supply| matches!(supply, Supply::Namespace))]
    }

    /// The URL of each reporting Secret to load, with its parameter's name.
    pub fn urls(&self) -> Vec<(&str, &str)> {
        let reporting = self.all.iter().filter(|param| matches!(param.supply, Supply::ReportingSecret));
        let values = reporting.filter_map(|param| Some((param.name.as_str(), self.plain_value(param)?.as_str()?)));
        values.filter(|(_, value)| value.contains("://")).collect()
    }

    fn missing(&self) -> impl Iterator<Item = &Param> {
        self.all.iter().filter(|param| self.is_missing(param))
    }

    pub(crate) fn is_missing(&self, param: &Param) -> bool {
        let only_user_can = matches!(param.supply, Supply::Default | Supply::ReportingSecret | Supply::Image);
        param.is_required && only_user_can && self.plain_value(param).is_none()
    }

    /// Asks until each answer fits. Nothing is asked while the run is bound to fail.
    pub fn ask_for_missing(&mut self, ask: &Ask) {
        for param in
            self.missing().filter(|_| self.bad_values().is_empty() && self.strays.is_empty()).cloned().collect_vec()
        {
            let mut fault = None;
            while let Some(answer) = ask(&param, fault.as_deref()) {
                fault = param.faults(&param.read(&answer)).pop().map(|fault| fault.message);
                if fault.is_none() {
                    self.give_text(&param.name, &answer, "your answer");
                    break;
                }
            }
            if self.value(&param).is_none() {
                return;
            }
        }
    }

    pub(crate) fn bad_values(&self) -> Problems {
        let given = self.all.iter().filter_map(|param| Some((param, self.value(param)?)));
        let mut problems = given
            .flat_map(|(param, given)| param.faults(&given.value).into_iter().map(|fault| given.locate(fault)))
            .collect_vec();
        for name in &self.settings.rotate {
            problems.extend(match self.find(name) {
                None => Some(self.unknown(name).note("it is named by --rotate")),
                Some(param) if !param.is_generated() => {
                    Some(Diagnostic::new(format!("`{name}` is not generated, so it cannot be rotated")))
                }
                Some(param) => self.value(param).map(|given| {
                    Diagnostic::new(format!("`{name}` cannot be rotated while {} gives it", given.source))
                }),
            });
        }
        problems
    }

    pub(crate) fn missing_values(&self) -> Problems {
        let problem = |param: &Param| {
            let flag = if param.is_secret {
                format!("--set-env {}=VARIABLE or --set-file", param.name)
            } else {
                "--set".into()
            };
            let mut problem =
                Diagnostic::new(format!("the parameter `{}` needs a value", param.name)).at(param.place(""));
            problem.notes.extend(Some(param.description.trim().to_owned()).filter(|text| !text.is_empty()));
            problem.hint(format!("pass {flag} {}={}", param.name, if param.is_secret { "FILE" } else { "VALUE" }))
        };
        self.missing().map(problem).collect()
    }

    /// Everything that is wrong with what was given. With `is_complete`, so is a value that is missing.
    pub fn problems(&self, is_complete: bool) -> Problems {
        let strays = self.strays.iter().map(|(.., problem)| problem.clone());
        strays.chain(self.bad_values()).chain(self.missing_values().into_iter().filter(|_| is_complete)).collect()
    }

    /// For the parts of a project that are read before there is a cluster, and that end up in commands and paths.
    pub fn early_evaluator(&self, release: [Option<&str>; 2]) -> Evaluator {
        let (mut values, mut withheld) = (Map::new(), Vec::new());
        for param in &self.all {
            let reason = match self.plain_value(param) {
                _ if param.is_secret || !matches!(param.supply, Supply::Default) => {
                    "can only be used in manifests and charts' values"
                }
                None => "has no value",
                Some(value) => {
                    values.insert(param.name.clone(), value.clone());
                    continue;
                }
            };
            withheld.push((param.name.clone(), reason));
        }
        Evaluator::new(&values, release, Vec::new(), Arc::<Redactor>::default()).withholding(withheld)
    }
}

impl Given {
    pub(crate) fn locate(&self, problem: Diagnostic) -> Diagnostic {
        if self.place.is_some() {
            problem.at(self.place.clone())
        } else {
            problem.note(format!("it comes from {}", self.source))
        }
    }
}

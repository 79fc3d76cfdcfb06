//! Preflight without a cluster.

use std::collections::HashMap;

use berth_manifest::kinds::{self, Definition};
use berth_manifest::{Diagnostic, Object};
use berth_policy::{Answers, Change, Deploy, Report, Snapshot, Subject, Tried};
use berth_project::{Project, Rendered};
use itertools::Itertools;

use crate::app::{hook, normalize};
use crate::{Error, preflight, references};

pub struct Checked {
    pub objects: usize,
    pub report: Report,
}

/// Judges the project as a deploy to a cluster of which only `state` is known.
pub async fn check(project: &Project, rendered: Rendered, mut state: Vec<Object>) -> Result<Checked, Error> {
    let namespace = project.namespace.as_deref().unwrap_or("default");
    let (mut objects, mut problems, redactor) = (Vec::new(), Vec::new(), &*project.redactor);
    for mut part in rendered.parts {
        kinds::default_namespace(&mut part.objects, part.namespace.as_deref().unwrap_or(namespace));
        objects.extend(part.objects);
    }
    if objects.is_empty() {
        problems.push(Diagnostic::new("there are no objects to check"));
    }
    let (mappings, mut values) = (references::load_mappings(project)?, HashMap::new());
    for object in &mut objects {
        match references::stand_in(object, &mappings) {
            Ok(own) => values.extend((!own.unknown.is_empty()).then(|| (object.id().clone(), own))),
            Err(faults) => problems.extend(faults),
        }
        normalize(object, &mut problems);
    }
    if !problems.is_empty() {
        return Err(Error::Input(problems));
    }
    objects
        .iter()
        .chain(&state)
        .filter(|object| object.id().is(kinds::SECRET))
        .for_each(|secret| redactor.learn(secret.body()));
    kinds::default_namespace(&mut state, namespace);
    let snapshot = Snapshot::new(state);

    let defined: HashMap<_, _> =
        objects.iter().filter_map(Definition::of).map(|crd| (crd.group_kind(), crd.plural())).collect();
    let plural = |object: &Object| {
        defined
            .get(&object.id().group_kind())
            .map_or_else(|| kinds::plural(&object.id().kind), |plural| (*plural).into())
    };
    let plurals = objects.iter().map(plural).collect_vec();
    let subjects = objects.iter().zip(&plurals).map(|(object, resource)| {
        let live = snapshot.get(object.id());
        let change = match (object.annotation(hook::PHASES), live) {
            (Some(phases), _) => Change::Hook { is_early: phases.contains("pre-") },
            (None, None) => Change::Create,
            (None, Some(_)) if matches!(object.id().group_kind(), kinds::POD | kinds::JOB) => Change::Replace,
            (None, Some(_)) => Change::Update,
        };
        Subject { object, resource, change, tried: Tried::No, stored: None, live }
    });
    let runs_commands = project.modules.iter().any(|module| !module.hooks.is_empty());
    let deploy = Deploy { subjects: subjects.collect(), runs_commands, ..Deploy::default() };
    let Ok(mut report) = berth_policy::judge(&deploy, &project.policy, &snapshot, Answers::default()).await;
    for verdict in &mut report.verdicts {
        values.get(&verdict.object).into_iter().for_each(|values| preflight::allow_for_stand_ins(verdict, values));
        verdict.redact(redactor);
    }
    let checked = Checked { objects: objects.len(), report };
    crate::discard(objects);
    Ok(checked)
}

//! Finds which of the app's objects the others name.

use std::sync::Arc;

use berth_cluster::Resource;
use berth_manifest::kinds::Definition;
use berth_manifest::{Diagnostic, Object};
use berth_project::Project;
use berth_refs::{DEFERRED, KPT_DEPENDS_ON, KPT_MUTATION, Name, Need, References, cloud};
use itertools::Itertools;
use rayon::prelude::*;

use super::{App, Desired, hook};
use crate::Error;
use crate::references::{Referrer, load_mappings};

pub(super) fn reads_values(object: &Object) -> bool {
    let has_mutations = object.annotation(KPT_MUTATION).is_some_and(|list| list.contains("sourceRef"));
    object.body().get(DEFERRED).is_some() || has_mutations && object.annotation(hook::PHASES).is_none()
}

fn may_refer(object: &Object) -> bool {
    let is_annotated = [KPT_DEPENDS_ON, KPT_MUTATION].iter().any(|key| object.annotation(key).is_some());
    is_annotated || reads_values(object) || cloud::is_managed(&object.id().group)
}

impl App {
    fn named(&self, name: &Name) -> impl Iterator<Item = (usize, &Desired)> + use<'_> {
        self.by_name.get(&name.name).into_iter().flatten().map(|position| (*position, &self.objects[*position]))
    }

    pub(crate) fn has_referrers(&self) -> bool {
        self.objects.iter().any(|desired| desired.referrer.is_some())
    }

    /// The error is for a name that fits more than one.
    pub(crate) fn find(&self, name: &Name) -> Result<Option<usize>, &'static str> {
        let fitting = self.named(name).filter(|(_, desired)| name.fits(desired.id())).map(|(position, _)| position);
        fitting.at_most_one().map_err(|_| "is a kind in more than one group")
    }

    /// The kind, if one of the app's CRDs brings it.
    pub(crate) fn defined_kind(&self, name: &Name) -> Option<Resource> {
        let crd = self
            .objects
            .iter()
            .filter_map(|own| Definition::of(&own.object))
            .find(|crd| name.has_kind(crd.group_kind()))?;
        super::defined_resource(crd, crd.versions().next()?.0)
    }

    /// The one resource whose kind ends as the name's does.
    pub(crate) fn guess(&self, name: &Name) -> Option<usize> {
        let fits = |(_, desired): &(usize, &Desired)| {
            let kind = desired.id().kind.clone();
            kind.to_lowercase().ends_with(&name.kind.to_lowercase()) && Name { kind, ..name.clone() }.fits(desired.id())
        };
        self.named(name).filter(fits).exactly_one().ok().map(|(position, _)| position)
    }

    pub(super) fn find_referrers(&mut self, project: &Project, default_namespace: &str) -> Result<(), Error> {
        let (positions, mut problems) =
            (self.objects.iter().positions(|desired| may_refer(&desired.object)).collect_vec(), Vec::new());
        if !positions.is_empty() {
            self.mappings = load_mappings(project)?;
        }
        let found: Vec<_> = positions.par_iter().map(|position| self.referrer(*position, default_namespace)).collect();
        for (position, referrer) in positions.into_iter().zip(found) {
            match referrer {
                Ok(referrer) => self.objects[position].referrer = referrer.map(Arc::new),
                Err(faults) => problems.extend(faults),
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::Input(problems)) }
    }

    fn referrer(&self, position: usize, default_namespace: &str) -> Result<Option<Referrer>, Vec<Diagnostic>> {
        let object = &self.objects[position].object;
        let namespace = Some(object.id().namespace.as_str()).filter(|own| !own.is_empty()).unwrap_or(default_namespace);
        let (references, mut inputs) = (References::of(object, namespace, &self.mappings)?, Vec::new());
        for link in references.links() {
            let Some(name) = link.target.name() else { continue };
            let found = match link.need {
                Need::Guess => self.guess(name).filter(|found| *found != position),
                _ => self.find(name).map_err(|fault| {
                    Diagnostic::new(format!("`{}` {fault}", name.kind)).at(object.place(&link.source)).hint(Name::FORM)
                })?,
            };
            if link.need == Need::Value && found.is_some_and(|found| self.objects[found].cleans_itself_up()) {
                let problem =
                    Diagnostic::new(format!("{name} is cleaned up when it ends, so a later deploy could not read it"));
                return Err(problem.at(object.place(&link.source)).into());
            }
            inputs.extend(found.map(|found| (found, link)));
        }
        Ok((!references.is_empty()).then(|| Referrer { template: object.clone(), references, inputs }))
    }
}

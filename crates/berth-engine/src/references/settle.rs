//! Binds each reference as far as a plan can.

use std::cell::OnceCell;
use std::sync::Arc;

use berth_manifest::{Diagnostic, ObjectId, kinds};
use berth_refs::{Cause, Fault, Found, Link, Need, Sight, Target, World};
use berth_state::Entry;

use super::sights::found;
use super::{Manner, Referrer, Secrets, Sights};
use crate::app::{App, Desired};
use crate::plan::Standing;
use crate::{Engine, Error};

/// The cluster as it will be once the deploy has got to an object.
struct Outlook<'a, 's> {
    app: &'a App,
    sights: &'a Sights,
    standing: &'a Standing<'s>,
    /// By object: whether it stays as it is.
    stays: &'a [OnceCell<bool>],
    manifests: &'a [OnceCell<Arc<Found>>],
}

impl World for Outlook<'_, '_> {
    fn look(&self, target: &Target) -> Sight {
        let live = self.sights.look(target);
        let Some(name) = target.name() else { return live };
        let Ok(Some(position)) = self.app.find(name) else {
            let entry = self.sights.address(target).and_then(|(_, id)| self.standing.index.get(&id));
            let is_pruned = |entry: &Entry| {
                self.app.covers(entry)
                    && entry.images.is_none()
                    && !entry.is_hook
                    && !kinds::holds_data(entry.id.group_kind())
            };
            return match live {
                Sight::Ready(_) | Sight::Unready(..) if entry.is_some_and(is_pruned) => {
                    Sight::Unusable("is no longer in the manifests, so this deploy deletes it".into())
                }
                live => live,
            };
        };
        let desired = &self.app.objects[position];
        let live = match live {
            Sight::Ready(_) if *self.stays[position].get_or_init(|| self.standing.stays(desired)) => return live,
            Sight::Ready(live) | Sight::Unready(live, _) => Some(live),
            Sight::Unseen | Sight::Unusable(_) | Sight::Hidden(_) => return live,
            Sight::Coming { .. } | Sight::Absent => None,
        };
        Sight::Coming { manifest: self.manifests[position].get_or_init(|| manifest_of(desired)).clone(), live }
    }
}

fn manifest_of(desired: &Desired) -> Arc<Found> {
    let mut body = desired.body().clone();
    for field in &desired.values.unknown {
        field.get_mut(&mut body).map(serde_json::Value::take);
    }
    found(desired.id().group_kind(), body)
}

/// Gives the reasons to refuse. `sights` may have been told what is sure to be needed.
pub(crate) async fn settle(
    engine: &Engine,
    app: &mut App,
    sights: &Sights,
    standing: &Standing<'_>,
    manner: Manner<'_>,
) -> Result<Vec<Diagnostic>, Error> {
    if !app.has_referrers() {
        return Ok(Vec::new());
    }
    // Only a cloud name, or an object that is to be written, leads to more than what was read beforehand.
    let (faults, problems) = loop {
        let outcome = bind_all(engine, app, sights, standing);
        if !sights.catch_up(&engine.cluster, app, manner).await? {
            break outcome;
        }
    };
    if problems.is_empty() { Ok(super::problems(faults, &engine.redactor)) } else { Err(Error::Input(problems)) }
}

fn bind_all(engine: &Engine, app: &mut App, sights: &Sights, standing: &Standing<'_>) -> (Vec<Fault>, Vec<Diagnostic>) {
    let (stays, manifests) = (vec![OnceCell::new(); app.objects.len()], vec![OnceCell::new(); app.objects.len()]);
    let (mut faults, mut problems, mut secrets) = (Vec::new(), Vec::new(), Secrets::default());
    let home = ObjectId::new(kinds::NAMESPACE, "", engine.store.namespace());
    for position in app.graph.order() {
        let Some(referrer) = app.objects[position].referrer.clone() else { continue };
        let mut own_faults = Vec::new();
        if referrer.references.sets_fields() {
            let world = Outlook { app, sights, standing, stays: &stays, manifests: &manifests };
            let binding = referrer.bind(Some(engine.store.release()), &world, &app.mappings, &|value| {
                secrets.includes(value) || engine.redactor.knows(value)
            });
            problems.extend(binding.problems);
            secrets.extend(binding.secrets);
            own_faults = binding.faults;
            (app.objects[position].object, app.objects[position].values) = (binding.object, binding.values);
        }
        let (desired, world) =
            (&app.objects[position], Outlook { app, sights, standing, stays: &stays, manifests: &manifests });
        if *desired.id() == home && !desired.values.unknown.is_empty() && standing.live.get(&home).is_none() {
            let problem = Diagnostic::new(format!(
                "{home} is created first, for the release's record, and cannot wait for a value"
            ));
            own_faults.push(problem.at(desired.object.name_place()).into());
        }
        if engine.options.preflight && referrer.references.has_dependencies() && !standing.stays(desired) {
            own_faults.extend(referrer.references.check_dependencies(&world));
            app.objects[position].values.unverified = unverified(app, &referrer, sights);
        }
        own_faults.retain(|fault| !can_wait(app, &referrer, fault));
        faults.extend(own_faults.into_iter().map(|fault| (position, with_hint(fault))));
    }
    secrets.teach(&engine.redactor);
    faults.sort_by_key(|(position, _)| *position);
    (faults.into_iter().map(|(_, fault)| fault).collect(), problems)
}

fn can_wait(app: &App, referrer: &Referrer, fault: &Fault) -> bool {
    let is_own = |target: &Target| target.name().is_some_and(|name| matches!(app.find(name), Ok(Some(_))));
    match &fault.cause {
        Cause::Coming => true,
        Cause::Unready(target) => is_own(target) || referrer.expects(target),
        Cause::Absent(target) => referrer.expects(target),
        Cause::Invalid => false,
    }
}

fn with_hint(mut fault: Fault) -> Fault {
    if let Some(name) =
        fault.cause.awaited().and_then(Target::name).filter(|_| fault.problem.message.contains(" is not "))
    {
        let annotation = format!("{}: {}/{}", berth_policy::PROVIDED, name.kind, name.name);
        fault.problem.hint = Some(format!("if a controller is to provide it, annotate this object with {annotation}"));
    }
    fault
}

fn unverified(app: &App, referrer: &Referrer, sights: &Sights) -> Vec<String> {
    let reason = |link: Link| {
        let (field, _) = link.source.split_last()?;
        match link.need {
            Need::Guess if app.guess(link.target.name()?).is_none() => {
                Some(format!("without --mappings, the kind that `{field}` names is not known"))
            }
            Need::Existence(_) if matches!(sights.look(&link.target), Sight::Hidden(_)) => {
                Some(format!("you may not read what `{field}` names"))
            }
            _ => None,
        }
    };
    referrer.references.links().filter_map(reason).collect()
}

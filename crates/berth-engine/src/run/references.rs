//! Gives an object the values that its plan had to leave open.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use berth_manifest::{Diagnostic, Digest};
use berth_refs::{Cause, Fault, Link, Need, Target};
use itertools::Itertools;
use tokio::sync::Mutex;

use super::Run;
use crate::app::{App, Desired};
use crate::plan::Step;
use crate::references::{self, Binding, Manner, Referrer, Sights};
use crate::{Action, Error, Plan, preflight};

#[derive(Default)]
pub(super) struct Late {
    sights: Sights,
    /// Held while reading, so that all the users of a target share one request.
    reading: Mutex<()>,
    /// By object, with the digest.
    bound: RefCell<HashMap<usize, (Rc<Desired>, Digest)>>,
    /// The objects whose readiness is being waited for, or has been in vain.
    pub(super) unready: RefCell<HashSet<usize>>,
}

impl Late {
    pub(super) fn bound(&self, position: usize) -> Option<(Rc<Desired>, Digest)> {
        self.bound.borrow().get(&position).cloned()
    }
}

/// By object: whether it is bound again before its turn.
///
/// A value that the plan took from a manifest is read again too, since the server may have changed it.
pub(super) fn binds_late(app: &App, plan: &Plan) -> Vec<bool> {
    let mut is_late = vec![false; app.objects.len()];
    if !app.has_referrers() || !plan.steps.iter().any(Step::writes) {
        return is_late;
    }
    for position in app.graph.order() {
        let (desired, writes) = (&app.objects[position], plan.steps[position].writes());
        let Some(referrer) = &desired.referrer else { continue };
        let may_change = |(input, link): &(usize, Link)| {
            link.need == Need::Value && (writes || is_late[*input] || plan.steps[*input].writes())
        };
        let is_outsider = |link: Link| link.need == Need::Readiness && referrer.expects(&link.target);
        is_late[position] = referrer.inputs.iter().any(may_change)
            || writes && (!desired.values.unknown.is_empty() || referrer.references.links().any(is_outsider));
    }
    is_late
}

impl Run<'_> {
    /// Says whether the object is to be written.
    pub(super) async fn bind(&self, position: usize) -> Result<bool, Error> {
        let (planned, step) = (&self.app.objects[position], &self.plan.steps[position]);
        let Some(referrer) = &planned.referrer else { return Ok(step.writes()) };
        let Binding { object, values, problems, .. } = self.read_values(referrer).await?;
        if !problems.is_empty() {
            return Err(Error::Failed(problems));
        }
        let desired = Rc::new(Desired { object, values, ..planned.clone() });
        let digest = desired.digest(step.is_autoscaled);
        self.late.bound.borrow_mut().insert(position, (desired.clone(), digest));
        if digest == step.digest && planned.values.unknown.is_empty() {
            return Ok(step.writes());
        }
        if let Some(intact) = step.intact.as_ref().filter(|intact| intact.sent == Some(digest)) {
            self.update_entry(desired.id(), |entry| {
                (entry.sent, entry.fields, entry.ready) = (intact.sent, intact.fields, intact.ready)
            });
            self.recount(step.change.action, Action::Unchanged);
            return Ok(false);
        }
        preflight::hold_to_policy(self.engine, self.project, &desired).await.map(|()| true)
    }

    async fn read_values(&self, referrer: &Referrer) -> Result<Binding, Error> {
        let (sights, redactor, mut versions) = (&self.late.sights, &self.engine.redactor, HashMap::new());
        loop {
            let mut binding = referrer
                .bind(Some(&self.plan.release), sights, &self.app.mappings, &|value| redactor.knows_whole(value));
            std::mem::take(&mut binding.secrets).teach(redactor);
            let is_waived = |fault: &Fault| fault.cause.awaited().is_some_and(|target| !referrer.expects(target));
            binding
                .faults
                .extend(referrer.references.check_readiness(sights).into_iter().filter(|fault| !is_waived(fault)));
            let is_hopeless = |fault: &Fault| match &fault.cause {
                Cause::Absent(target) => !referrer.expects(target),
                cause => *cause == Cause::Invalid,
            };
            if binding.faults.iter().any(|fault| fault.cause == Cause::Coming) {
                let _turn = self.late.reading.lock().await;
                sights.catch_up(&self.engine.cluster, self.app, Manner::OneByOne).await?;
            } else if binding.faults.iter().any(is_hopeless) {
                return Err(Error::Failed(references::problems(binding.faults, redactor)));
            } else if let Some(fault) = binding.faults.first() {
                self.await_change(referrer, fault, &mut versions).await?;
            } else {
                self.waiter.stop_waiting(referrer.template.id());
                return Ok(binding);
            }
        }
    }

    /// The watch only says when to read again. It may lag behind a write of this run.
    async fn await_change(
        &self,
        referrer: &Referrer,
        fault: &Fault,
        versions: &mut HashMap<Target, String>,
    ) -> Result<(), Error> {
        let failure = || Error::Failed(references::problems(fault.clone().into(), &self.engine.redactor));
        let target = fault.cause.awaited().ok_or_else(failure)?;
        let (resource, id) = self.late.sights.address(target).ok_or_else(failure)?;
        let reason = [&fault.problem.message].into_iter().chain(&fault.problem.notes).join(": ");
        let user = (referrer.template.id(), reason, fault.problem.place.as_deref().cloned());
        let version = self.waiter.changed(&resource, &id, versions.get(target).map(String::as_str), user).await?;
        versions.insert(target.clone(), version);
        let _turn = self.late.reading.lock().await;
        self.late.sights.forget(target);
        Ok(())
    }

    /// The references that were held up when the run failed, each with the chain to what held it up.
    pub(super) fn unmet_references(&self) -> Vec<Diagnostic> {
        let unready = self.late.unready.borrow();
        let mut chains: HashMap<_, _> = unready.iter().map(|position| (*position, vec![*position])).collect();
        let (id, mut problems) = (|position: &usize| self.app.objects[*position].id(), Vec::new());
        for position in self.app.graph.order().into_iter().filter(|position| self.plan.steps[*position].writes()) {
            let Some(referrer) = &self.app.objects[position].referrer else { continue };
            for (input, link) in referrer.inputs.iter().unique_by(|(input, _)| input) {
                let Some(chain) = chains.get(input) else { continue };
                let role = if chain.len() == 1 { "reference" } else { "transitive dependency" };
                let mut problem = Diagnostic::new(format!(
                    "{} was not written: {role} {} is not ready",
                    id(&position),
                    id(&chain[0])
                ));
                let chain = [chain, &[position][..]].concat();
                problem.notes.extend(
                    (chain.len() > 2).then(|| format!("the chain is {}", chain.iter().rev().map(id).join(" → "))),
                );
                problems.push(problem.at(referrer.references.place(&link.source)));
                chains.entry(position).or_insert(chain);
            }
        }
        problems.iter_mut().for_each(|problem| self.engine.redactor.excerpt(problem));
        problems
    }
}

//! What no dry run of the objects themselves would show: their pods, their sum, and the caller's rights.

pub(crate) mod hooks;
mod lookup;
mod rights;

use std::collections::HashSet;
use std::iter;

use berth_manifest::{Diagnostic, FieldPath, ObjectId, kinds};
use berth_policy::{Answers, Change, Deploy, Lookup, Query, Severity, Subject, Tried, Verdict};
use berth_project::Project;
use berth_refs::STAND_IN;
use berth_state::{Entry, MAX_HELD_ENTRIES, Operation};
use futures::{TryFutureExt, try_join};

pub use self::lookup::ClusterLookup;
use self::lookup::TrialLookup;
pub(crate) use self::lookup::is_echo;
use crate::app::{App, Desired};
use crate::plan::Step;
use crate::plan::dry_run::Reply;
use crate::plan::probe::Prober;
use crate::references::Values;
use crate::{Action, Engine, Error, Event, Plan, marketplace};

pub(crate) struct Preflight<'a> {
    engine: &'a Engine,
    project: &'a Project,
    app: &'a App,
    absent_namespaces: &'a HashSet<String>,
    lookup: TrialLookup<'a>,
    asked: Asked,
}

/// What has been asked beside other requests, before the plan was complete.
#[derive(Default)]
pub(crate) struct Asked {
    answers: Answers,
    /// Why the release could not be recorded, if that has been asked.
    record_problems: Option<Vec<Diagnostic>>,
    deletable: rights::Places,
}

impl Asked {
    /// A delete has no dry runs, and its record tells all that there is to ask.
    pub(crate) async fn about_deleting(engine: &Engine, entries: Option<Vec<&Entry>>) -> Result<Self, Error> {
        let Some(entries) = entries.filter(|_| engine.options.preflight) else { return Ok(Self::default()) };
        let (mut asked, lookup) = (Self::default(), ClusterLookup(engine.cluster.clone()));
        let (deletable, ()) = try_join!(
            rights::to_delete(&engine.cluster, entries),
            asked.about_recording(engine, &lookup, questions(engine, iter::empty())),
        )?;
        Ok(Self { deletable, ..asked })
    }

    /// Asks the `questions` too.
    async fn about_recording(
        &mut self,
        engine: &Engine,
        lookup: &impl Lookup<Error = berth_cluster::Error>,
        questions: Vec<Query>,
    ) -> Result<(), berth_cluster::Error> {
        let (problems, ()) = try_join!(rights::to_record(engine), self.answers.fetch(lookup, questions))?;
        self.record_problems = Some(problems);
        Ok(())
    }
}

/// What preflight is sure to ask of a run with these steps, which also writes the record.
fn questions<'a>(engine: &Engine, steps: impl Iterator<Item = &'a Step>) -> Vec<Query> {
    let record = ObjectId::new(kinds::SECRET, engine.store.namespace(), "");
    let changes = steps.map(|step| (&step.change.object, change_of(step)));
    berth_policy::first_questions(iter::once((&record, Change::Create)).chain(changes.collect::<Vec<_>>()))
}

fn change_of(step: &Step) -> Change {
    match step.change.action {
        Action::Create => Change::Create,
        Action::Update => Change::Update,
        Action::Replace => Change::Replace,
        _ => Change::None,
    }
}

fn subject(desired: &Desired, change: Change) -> Subject<'_> {
    Subject {
        object: &desired.object,
        resource: &desired.resource.plural,
        change,
        tried: Tried::No,
        stored: None,
        live: None,
    }
}

impl<'a> Preflight<'a> {
    pub(crate) fn new(
        engine: &'a Engine,
        project: &'a Project,
        app: &'a App,
        absent_namespaces: &'a HashSet<String>,
        asked: Asked,
    ) -> Self {
        let lookup = TrialLookup {
            engine,
            reader: ClusterLookup(engine.cluster.clone()),
            prober: Prober::new(&engine.cluster, app),
        };
        Self { engine, project, app, absent_namespaces, lookup, asked }
    }

    /// What can be asked beside the dry runs. Nothing, if the run is not going to write.
    pub(crate) fn questions(&self, plan: &Plan, may_prune: bool) -> Option<Vec<Query>> {
        let changed = plan.steps.iter().filter(|step| step.writes());
        let in_existing =
            changed.clone().filter(|step| !self.absent_namespaces.contains(&step.change.object.namespace));
        let is_due =
            self.engine.options.preflight && plan.operation != Operation::Delete && (may_prune || changed.count() > 0);
        is_due.then(|| questions(self.engine, in_existing))
    }

    pub(crate) async fn ask_early(&mut self, questions: Option<Vec<Query>>) -> Result<(), Error> {
        let Some(questions) = questions else { return Ok(()) };
        Ok(self.asked.about_recording(self.engine, &self.lookup, questions).await?)
    }

    /// Gives the reasons to refuse, emits the warnings, and notes in the plan what is unverified.
    pub(crate) async fn finish(mut self, plan: &mut Plan) -> Result<Vec<Diagnostic>, Error> {
        let (engine, writes) = (self.engine, plan.counts.writes() > 0);
        if !engine.options.preflight || !writes && self.project.policy.rules().is_empty() {
            return Ok(Vec::new());
        }
        let Asked { answers, record_problems, deletable } = std::mem::take(&mut self.asked);
        let to_record = async {
            match record_problems {
                _ if !writes => Ok(Vec::new()),
                Some(problems) => Ok(problems),
                None => rights::to_record(engine).await,
            }
        };
        let deploy = self.describe(plan);
        let app = self.project.params.marketplace.as_ref().filter(|_| writes && plan.operation == Operation::Deploy);
        let (mut problems, report, denied, constraints) = try_join!(
            to_record.err_into(),
            berth_policy::judge(&deploy, &self.project.policy, &self.lookup, answers).err_into(),
            rights::to_write(engine, &self.lookup.prober, self.app, plan, &deletable),
            marketplace::check_constraints(engine, app),
        )?;
        problems.extend(constraints.refusals);
        constraints.warnings.iter().for_each(|warning| engine.emit(Event::Warning(warning)));
        plan.notes.extend(constraints.unverified.iter().map(|what| format!("unverified: {what}")));
        problems.extend(denied);
        let prerequisites = report.prerequisites.iter().filter_map(|id| self.app.position(id));
        let can_go_first = |desired: &Desired| {
            desired.values.unknown.is_empty() && desired.referrer.as_ref().is_none_or(|own| own.inputs.is_empty())
        };
        plan.prerequisites = prerequisites.filter(|at| can_go_first(&self.app.objects[*at])).collect();
        for mut verdict in report.verdicts {
            if let Some(position) = self.app.position(&verdict.object) {
                allow_for_stand_ins(&mut verdict, &self.app.objects[position].values);
            }
            verdict.redact(&engine.redactor);
            match verdict.severity {
                Severity::Error => problems.push(verdict.diagnostic),
                Severity::Warning => engine.emit(Event::Warning(&verdict.diagnostic)),
                Severity::Unverified => self.note_unverified(plan, &verdict),
            }
        }
        Ok(problems)
    }

    fn note_unverified(&self, plan: &mut Plan, verdict: &Verdict) {
        let hook = plan.hooks.iter_mut().find(|hook| hook.object == verdict.object);
        let own = self.app.position(&verdict.object).map(|position| &mut plan.steps[position].change);
        own.or(hook).into_iter().for_each(|change| change.unverified.push(verdict.reason()));
    }

    fn describe<'p>(&'p self, plan: &'p Plan) -> Deploy<'p> {
        let hooks =
            plan.due_hooks(self.app).into_iter().map(|(desired, is_early)| subject(desired, Change::Hook { is_early }));
        let objects = self.app.objects.iter().zip(&plan.steps).map(|(desired, step)| Subject {
            tried: match &step.probe.reply {
                Reply::None => Tried::No,
                Reply::Accepted => Tried::Accepted,
                Reply::Denied(message) => Tried::Denied(message),
                Reply::Refused => Tried::Refused,
            },
            object: step.probe.object.as_deref().unwrap_or(&desired.object),
            stored: step.probe.stored.as_ref(),
            live: step.probe.live.as_ref(),
            ..subject(desired, change_of(step))
        });
        let pruned: Vec<&ObjectId> = plan.deletions().map(|removal| &removal.change.object).collect();
        let unsent = self.app.objects.iter().zip(&plan.steps).filter(|(_, step)| !step.was_sent);
        let new_bodies = unsent.map(|(desired, _)| desired.part).collect::<HashSet<_>>().len() as i64;
        // A long index is written before the work and after it, and a first run also has a head.
        let index = if plan.entries().count() > MAX_HELD_ENTRIES { 2 } else { 0 };
        let (options, secrets) = (&self.engine.options, new_bodies + index + i64::from(plan.stored.is_none()));
        Deploy {
            subjects: hooks.chain(objects).collect(),
            pruned: if plan.operation == Operation::Delete { Vec::new() } else { pruned },
            new_namespaces: self.absent_namespaces.clone(),
            waits: options.wait,
            runs_commands: options.hooks && self.project.modules.iter().any(|module| !module.hooks.is_empty()),
            has_server: true,
            record: Some((self.engine.store.namespace(), secrets)),
        }
    }
}

/// What a rule says of a stand-in tells nothing of the value that will be sent.
pub(crate) fn allow_for_stand_ins(verdict: &mut Verdict, values: &Values) {
    let message = &verdict.diagnostic.message;
    // The place of a field that was left out is its parent's.
    let is_missed = |field: &FieldPath| matches!(field.split_last(), Some((parent, berth_manifest::Step::Key(key))) if parent == verdict.field && message.contains(key));
    if values.is_unknown(&verdict.field)
        || values.unknown.iter().any(|field| is_missed(field) || message.contains(STAND_IN))
    {
        verdict.severity = Severity::Unverified;
        verdict.diagnostic = Diagnostic::new("it depends on a value that is known only after the apply");
    }
}

/// Holds an object to the project's policy, once it has the values that preflight lacked.
pub(crate) async fn hold_to_policy(engine: &Engine, project: &Project, desired: &Desired) -> Result<(), Error> {
    if !engine.options.preflight || project.policy.rules().is_empty() {
        return Ok(());
    }
    let deploy = Deploy { subjects: vec![subject(desired, Change::None)], has_server: true, ..Deploy::default() };
    let report =
        berth_policy::judge(&deploy, &project.policy, &ClusterLookup(engine.cluster.clone()), Answers::default())
            .await?;
    let refusals = report.verdicts.into_iter().filter(|verdict| verdict.severity == Severity::Error);
    let mut problems: Vec<_> = refusals.map(|verdict| verdict.diagnostic).collect();
    problems.iter_mut().for_each(|problem| engine.redactor.problem(problem));
    if problems.is_empty() { Ok(()) } else { Err(Error::Failed(problems)) }
}

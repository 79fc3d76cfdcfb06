//! What a chart's pods need, and the order of its hooks keeps from them.

use berth_manifest::pod::{PodSpec, Reference};
use berth_manifest::{Diagnostic, ObjectId, kinds};
use itertools::Itertools;

use crate::app::hook::ChartHook;
use crate::app::{App, Desired};
use crate::live::Live;
use crate::{Action, Plan};

/// `live` has the hooks that are due.
pub(crate) fn check_order(app: &App, plan: &Plan, live: &Live) -> Vec<Diagnostic> {
    let mut problems = Vec::new();
    for run in &plan.chart_runs {
        let hooks = &app.parts[run.part].hooks;
        let [before, after] = [&run.before, &run.after].map(|due| due.iter().map(|at| &hooks[*at]).collect_vec());
        let find = |hooks: &[&ChartHook], id: &ObjectId| hooks.iter().position(|hook| hook.desired.id() == id);
        let own = app.objects.iter().zip(&plan.steps).filter(|(desired, _)| desired.part == run.part);

        // Only of the first that runs a pod, since that may create anything for the others.
        if let Some((at, first)) =
            before.iter().find_position(|hook| matches!(hook.desired.id().group_kind(), kinds::JOB | kinds::POD))
        {
            let comes_later = |id: &ObjectId| {
                let is_object =
                    own.clone().any(|(desired, step)| desired.id() == id && step.change.action == Action::Create);
                let is_hook = find(&before, id).or(find(&after, id)).is_some() && live.get(id).is_none();
                find(&before[..at], id).is_none() && (is_object || is_hook && app.position(id).is_none())
            };
            let hint = "make that a hook of the same phase, with a lower weight";
            problems.extend(lacks(&first.desired, comes_later, "is created only after this hook has run", hint));
        }
        let is_gone = |id: &ObjectId| {
            let is_deleted =
                |at: usize| before[at].is_deleted_on("hook-succeeded") && !kinds::holds_data(id.group_kind());
            app.position(id).is_none() && find(&before, id).is_some_and(is_deleted)
        };
        for (desired, _) in own.clone().filter(|(_, step)| step.writes()) {
            let hint = "take `hook-succeeded` out of its delete policy";
            problems.extend(lacks(desired, is_gone, "is a hook, and is deleted before then", hint));
        }
    }
    problems
}

fn lacks(user: &Desired, is_absent: impl Fn(&ObjectId) -> bool, why: &str, hint: &str) -> Vec<Diagnostic> {
    let named = PodSpec::of(&user.object).into_iter().flat_map(|pods| pods.references());
    let needed = named.filter(|named| {
        let is_spare =
            named.is_optional || named.path.to_string().contains("imagePullSecrets") || named.id.name == "default";
        !is_spare && !berth_policy::is_provided(&user.object, &named.id)
    });
    let problem = |named: Reference<'_>| {
        Diagnostic::new(format!("{} needs {}, which {why}", user.id(), named.id))
            .at(user.object.place(&named.path))
            .hint(hint)
    };
    needed.filter(|named| is_absent(&named.id)).map(problem).collect()
}

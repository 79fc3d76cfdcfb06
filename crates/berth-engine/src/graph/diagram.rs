//! The graph as a user sees it.

use std::collections::HashMap;

use berth_project::Project;
use berth_refs::Need;
use itertools::Itertools;

use super::Node;
use crate::{Action, Engine, Error, Goal};

/// It leaves out the orders that hold between whole groups, such as Services before pods.
pub struct Diagram {
    /// One with no action is outside the deploy.
    pub nodes: Vec<(String, Option<Action>)>,
    pub arrows: Vec<Arrow>,
    pub has_changes: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Arrow {
    pub first: usize,
    pub then: usize,
    /// Whether `first` must be ready, and not only written.
    pub needs_readiness: bool,
}

impl Engine {
    pub async fn diagram(&self, project: &Project) -> Result<Diagram, Error> {
        let (app, plan) = self.plan_app(project, Goal::Deploy).await?;
        let mut nodes =
            plan.steps.iter().map(|step| (step.change.object.to_string(), Some(step.change.action))).collect_vec();
        let (mut arrows, mut outside) = (Vec::new(), HashMap::new());
        for (then, desired) in app.objects.iter().enumerate() {
            for node in &app.graph.before[app.graph.slot(Node::Applied(then))] {
                if let Node::Applied(first) | Node::Ready(first) = *node {
                    arrows.push(Arrow { first, then, needs_readiness: matches!(node, Node::Ready(_)) });
                }
            }
            for link in desired.referrer.iter().flat_map(|referrer| referrer.references.links()) {
                if link.need != Need::Guess && link.target.name().is_none_or(|name| app.find(name) == Ok(None)) {
                    let first = *outside.entry(link.target.to_string()).or_insert_with_key(|label| {
                        nodes.push((label.clone(), None));
                        nodes.len() - 1
                    });
                    arrows.push(Arrow { first, then, needs_readiness: true });
                }
            }
        }
        let strongest = arrows.into_iter().sorted_by_key(|arrow| (arrow.then, arrow.first, !arrow.needs_readiness));
        let arrows = strongest.unique_by(|arrow| (arrow.first, arrow.then)).collect();
        Ok(Diagram { nodes, arrows, has_changes: plan.counts.writes() > 0 })
    }
}

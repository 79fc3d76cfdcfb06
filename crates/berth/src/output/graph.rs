//! An arrow leads from an object to one that waits for it. It is dashed if being written is enough.

use berth_engine::{Action, Arrow, Diagram};
use itertools::Itertools;

use super::style::plain;

fn labels(diagram: &Diagram) -> impl Iterator<Item = String> {
    diagram.nodes.iter().map(|(name, action)| match action {
        Some(Action::Unchanged) => plain(name),
        Some(action) => format!("{} ({action})", plain(name)),
        None => format!("{} (outside)", plain(name)),
    })
}

pub(super) fn mermaid(diagram: &Diagram) -> String {
    let escape = |c: char| if "\"#<>&`\n".contains(c) { format!("#{};", u32::from(c)) } else { c.into() };
    let nodes =
        labels(diagram).enumerate().map(|(at, label)| format!("  n{at}[\"{}\"]\n", label.chars().map(escape).join("")));
    let arrow = |Arrow { first, then, needs_readiness }: &Arrow| {
        format!("  n{first} {} n{then}\n", if *needs_readiness { "-->" } else { "-.->" })
    };
    format!("flowchart LR\n{}", nodes.chain(diagram.arrows.iter().map(arrow)).join(""))
}

pub(super) fn dot(diagram: &Diagram) -> String {
    let nodes =
        labels(diagram).enumerate().map(|(at, label)| format!("  n{at} [label={}];\n", serde_json::json!(label)));
    let arrow = |Arrow { first, then, needs_readiness }: &Arrow| {
        format!("  n{first} -> n{then}{};\n", if *needs_readiness { "" } else { " [style=dashed]" })
    };
    format!(
        "digraph {{\n  rankdir=LR;\n  node [shape=box];\n{}}}\n",
        nodes.chain(diagram.arrows.iter().map(arrow)).join("")
    )
}

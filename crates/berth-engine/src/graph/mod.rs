//! The order in which objects are written.
//!
//! Each object is two nodes, "applied" and then "ready", so that a dependent can wait for either. A barrier stands for
//! a set of nodes, which keeps "all of these before all of those" linear in size. A chart's hooks run at two barriers.

mod diagram;
mod edges;

use std::collections::VecDeque;

pub use diagram::{Arrow, Diagram};
pub(crate) use edges::{build, lowest_rank};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Node {
    Applied(usize),
    Ready(usize),
    Barrier(usize),
}

/// Before a chart's objects are written, or after.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Before,
    After,
}

#[derive(Default)]
pub(crate) struct Graph {
    objects: usize,
    /// By node: what it waits for, and what waits for it.
    before: Vec<Vec<Node>>,
    after: Vec<Vec<Node>>,
    /// By object: a dependent has a higher rank than what it depends on.
    ranks: Vec<u32>,
    /// By barrier: the part whose hooks run there, if any do.
    hooks: Vec<Option<(usize, Moment)>>,
}

impl Graph {
    fn new(objects: usize) -> Self {
        let nodes = vec![Vec::new(); 2 * objects];
        let mut graph = Self { objects, before: nodes.clone(), after: nodes, ..Self::default() };
        (0..objects).for_each(|object| graph.link(Node::Applied(object), Node::Ready(object)));
        graph
    }

    fn slot(&self, node: Node) -> usize {
        match node {
            Node::Applied(object) => object,
            Node::Ready(object) => self.objects + object,
            Node::Barrier(number) => 2 * self.objects + number,
        }
    }

    fn link(&mut self, first: Node, then: Node) {
        let (first_slot, then_slot) = (self.slot(first), self.slot(then));
        self.after[first_slot].push(then);
        self.before[then_slot].push(first);
    }

    /// Each of `firsts` is complete before any of `thens` is applied.
    fn barrier(
        &mut self,
        firsts: impl IntoIterator<Item = Node>,
        thens: &[usize],
        hooks: Option<(usize, Moment)>,
    ) -> Node {
        let barrier = Node::Barrier(self.hooks.len());
        self.hooks.push(hooks);
        self.before.push(Vec::new());
        self.after.push(Vec::new());
        firsts.into_iter().for_each(|first| self.link(first, barrier));
        thens.iter().for_each(|then| self.link(barrier, Node::Applied(*then)));
        barrier
    }

    pub(crate) fn hooks_at(&self, node: Node) -> Option<(usize, Moment)> {
        if let Node::Barrier(number) = node { self.hooks[number] } else { None }
    }

    /// By object: whether it is one of `seeds` or waits for one, however indirectly.
    fn downstream_of(&self, seeds: impl Iterator<Item = usize>) -> Vec<bool> {
        let mut reached = vec![false; self.after.len()];
        let mut pending: Vec<_> = seeds.map(Node::Applied).collect();
        while let Some(slot) = pending.pop().map(|node| self.slot(node)) {
            if !std::mem::replace(&mut reached[slot], true) {
                pending.extend(&self.after[slot]);
            }
        }
        reached.truncate(self.objects);
        reached
    }

    /// Ranks each object at its `floor` or above, or gives a cycle in which each object waits for the next.
    fn assign_ranks(&mut self, floor: impl Fn(usize) -> u32) -> Result<(), Vec<usize>> {
        let mut ranks: Vec<Option<u32>> = vec![None; self.before.len()];
        let mut schedule = self.schedule();
        while let Some(node) = schedule.next() {
            let firsts = self.before[self.slot(node)].iter().filter_map(|first| ranks[self.slot(*first)]);
            let highest = firsts.clone().max();
            let rank = match node {
                Node::Applied(object) => Some(highest.map_or(0, |rank| rank + 1).max(floor(object))),
                Node::Ready(_) => highest,
                // Coming after a whole module that has a webhook must not put a controller above its own resources.
                Node::Barrier(_) => Some(firsts.map(|rank| rank % edges::CUSTOM_RESOURCE_RANK).max().unwrap_or(0)),
            };
            ranks[self.slot(node)] = rank;
            schedule.complete(node);
        }
        let is_stuck = |node: &Node| ranks[self.slot(*node)].is_none();
        if let Some(start) = (0..self.objects).map(Node::Applied).find(is_stuck) {
            return Err(self.cycle_from(start, is_stuck));
        }
        self.ranks = ranks.into_iter().flatten().take(self.objects).collect();
        Ok(())
    }

    /// Every stuck node waits for another, so walking backwards must come round.
    fn cycle_from(&self, start: Node, is_stuck: impl Fn(&Node) -> bool) -> Vec<usize> {
        let (mut walk, mut visited_at) = (Vec::new(), vec![None; self.before.len()]);
        let mut node = start;
        while visited_at[self.slot(node)].is_none() {
            visited_at[self.slot(node)] = Some(walk.len());
            walk.push(node);
            node = self.before[self.slot(node)].iter().copied().find(&is_stuck).unwrap_or(start);
        }
        let cycle = walk.into_iter().skip(visited_at[self.slot(node)].unwrap_or_default());
        cycle.filter_map(|node| if let Node::Applied(object) = node { Some(object) } else { None }).collect()
    }

    pub(crate) fn rank(&self, object: usize) -> u32 {
        self.ranks[object]
    }

    /// The objects that this one waits for by name, which leaves out barriers.
    pub(crate) fn inputs(&self, object: usize) -> impl Iterator<Item = usize> {
        objects_of(&self.before[self.slot(Node::Applied(object))])
    }

    /// The objects that are not written until this one is ready.
    pub(crate) fn gated_by(&self, object: usize) -> impl Iterator<Item = usize> {
        objects_of(&self.after[self.slot(Node::Ready(object))])
    }

    /// Each object after those that it waits for.
    pub(crate) fn order(&self) -> Vec<usize> {
        let (mut schedule, mut nodes) = (self.schedule(), Vec::with_capacity(self.objects));
        while let Some(node) = schedule.next() {
            schedule.complete(node);
            nodes.extend(Some(node).filter(|node| matches!(node, Node::Applied(_))));
        }
        objects_of(&nodes).collect()
    }

    pub(crate) fn schedule(&self) -> Schedule<'_> {
        let unmet: Vec<_> = self.before.iter().map(Vec::len).collect();
        let nodes = (0..self.hooks.len()).map(Node::Barrier).chain((0..self.objects).map(Node::Applied));
        let free = nodes.filter(|node| unmet[self.slot(*node)] == 0).collect();
        Schedule { graph: self, unmet, free }
    }
}

fn objects_of(nodes: &[Node]) -> impl Iterator<Item = usize> {
    nodes.iter().filter_map(|node| match node {
        Node::Applied(object) | Node::Ready(object) => Some(*object),
        Node::Barrier(_) => None,
    })
}

/// Hands out each node once everything that it waits for is complete.
pub(crate) struct Schedule<'a> {
    graph: &'a Graph,
    unmet: Vec<usize>,
    free: VecDeque<Node>,
}

impl Schedule<'_> {
    pub(crate) fn next(&mut self) -> Option<Node> {
        self.free.pop_front()
    }

    pub(crate) fn complete(&mut self, node: Node) {
        for then in &self.graph.after[self.graph.slot(node)] {
            let unmet = &mut self.unmet[self.graph.slot(*then)];
            *unmet -= 1;
            match then {
                _ if *unmet > 0 => {}
                Node::Applied(_) => self.free.push_back(*then),
                // These cost no request, and more may wait behind them.
                _ => self.free.push_front(*then),
            }
        }
    }
}

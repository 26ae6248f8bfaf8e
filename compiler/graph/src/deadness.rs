//! The condition under which each node of a graph with v1 control flow runs.
//!
//! A condition is a conjunction of facts. Nodes with equal conditions are live together. A `Merge` whose
//! disjunction is no conjunction gets a fact of its own, which can only keep apart what might have merged.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::frames::Frames;
use crate::{Graph, NodeId, Output};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fact {
    Predicate(Output, bool),
    InLoop(usize),
    Merged(NodeId),
}

pub(crate) type Condition = Rc<BTreeSet<Fact>>;

pub(crate) struct Conditions<'a> {
    graph: &'a Graph,
    /// For each node.
    pub of: Vec<Condition>,
}

impl<'a> Conditions<'a> {
    pub fn new(graph: &'a Graph, frames: &Frames) -> Self {
        let mut this = Self { graph, of: Vec::with_capacity(graph.nodes.len()) };
        for (id, node) in graph.nodes.iter().enumerate() {
            let data: Vec<_> = node.inputs.iter().filter_map(|&input| this.of_output(input)).collect();
            let controls = node.controls.iter().filter_map(|&control| this.of.get(control).cloned());
            let is_loop_merge = || node.inputs.iter().any(|x| graph.nodes[x.node].kind() == "NextIteration");
            this.of.push(match node.kind() {
                "Merge" if is_loop_merge() => with(&all(data), Fact::InLoop(frames.of[id])),
                "Merge" => any(&data, id),
                "ControlTrigger" => Condition::default(),
                _ => all(data.into_iter().chain(controls)),
            });
        }
        this
    }

    /// `None` for the back edge of a loop that has not been reached yet.
    pub fn of_output(&self, output: Output) -> Option<Condition> {
        let (source, condition) = (&self.graph.nodes[output.node], self.of.get(output.node)?);
        Some(match source.inputs.get(1).filter(|_| source.kind() == "Switch") {
            Some(&p) => with(condition, Fact::Predicate(self.graph.through_identities(p), output.index == 1)),
            None => condition.clone(),
        })
    }
}

fn with(condition: &BTreeSet<Fact>, fact: Fact) -> Condition {
    Rc::new(condition.iter().copied().chain([fact]).collect())
}

fn all(conditions: impl IntoIterator<Item = Condition>) -> Condition {
    let and = |a: Condition, b: Condition| match () {
        () if Rc::ptr_eq(&a, &b) || a.is_superset(&b) => a,
        () if b.is_superset(&a) => b,
        () => Rc::new(&*a | &*b),
    };
    conditions.into_iter().reduce(and).unwrap_or_default()
}

fn any(conditions: &[Condition], merge: NodeId) -> Condition {
    let common = conditions.iter().map(|c| (**c).clone()).reduce(|a, b| &a & &b).unwrap_or_default();
    let rests: Vec<Vec<Fact>> = conditions.iter().map(|c| c.difference(&common).copied().collect()).collect();
    let covers = |rest: &Vec<Fact>| match rest[..] {
        [] => true,
        [Fact::Predicate(p, truth)] => rests.contains(&vec![Fact::Predicate(p, !truth)]),
        _ => false,
    };
    if rests.iter().any(covers) { Rc::new(common) } else { with(&common, Fact::Merged(merge)) }
}

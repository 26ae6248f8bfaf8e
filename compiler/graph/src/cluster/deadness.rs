//! The condition under which each node of a graph with v1 control flow runs.
//!
//! A condition is a conjunction of facts. Nodes with equal conditions are live together. A `Merge` whose
//! disjunction is no conjunction gets a fact of its own, which can only keep apart what might have merged.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::frames::Frames;
use crate::{Graph, NodeId, Output};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fact {
    Predicate(Output, bool),
    InLoop(usize),
    Merged(NodeId),
}

pub(super) type Condition = Rc<BTreeSet<Fact>>;

pub(super) fn conditions(graph: &Graph, frames: &Frames) -> Vec<Condition> {
    let mut conditions: Vec<Condition> = Vec::with_capacity(graph.nodes.len());
    for (id, node) in graph.nodes.iter().enumerate() {
        let of_output = |input: &Output| {
            let (source, condition) = (&graph.nodes[input.node], conditions.get(input.node)?);
            Some(match source.inputs.get(1).filter(|_| source.kind() == "Switch") {
                Some(&p) => with(condition, Fact::Predicate(graph.through_identities(p), input.index == 1)),
                None => condition.clone(),
            })
        };
        let data: Vec<_> = node.inputs.iter().filter_map(of_output).collect();
        let controls = node.controls.iter().filter_map(|&control| conditions.get(control).cloned());
        let is_loop_merge = || node.inputs.iter().any(|x| graph.nodes[x.node].kind() == "NextIteration");
        conditions.push(match node.kind() {
            "Merge" if is_loop_merge() => with(&all(data), Fact::InLoop(frames.of[id])),
            "Merge" => any(&data, id),
            "ControlTrigger" => Condition::default(),
            _ => all(data.into_iter().chain(controls)),
        });
    }
    conditions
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

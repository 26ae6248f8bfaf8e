//! Turns v1 control flow into `If` and `While` nodes, for programs that must run without a session.
//!
//! Walking back from the results meets each outermost `Merge` and `Exit` first. What lies behind one is cut out
//! as functions, which are then treated in the same way.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use xlift_hlo::{DType, Result, Tensor, bail, ensure};

use crate::deadness::{Conditions, Fact};
use crate::frames::Frames;
use crate::{Attr, Attrs, Function, Graph, Library, MAX_NESTING, Node, NodeId, Output, ops};

/// The function with no v1 control flow, and a library that also has the functions that it now calls.
pub(crate) fn functionalize(function: &Function, library: &Arc<Library>) -> Result<(Function, Library)> {
    let mut library = Library::extending(library.clone());
    Ok((convert(function, &mut library, 0)?, library))
}

fn convert(function: &Function, library: &mut Library, depth: usize) -> Result<Function> {
    ensure!(depth <= MAX_NESTING, "v1 loops and branches nest more than {MAX_NESTING} deep");
    let old = &function.graph;
    if !old.nodes.iter().any(ops::is_v1_control_flow) {
        return Ok(function.clone());
    }
    let frames = Frames::new(old)?;
    let mut scratch = old.clone();
    let mut cutter = Cutter {
        old,
        value_indices: [0, 1].map(|i| scratch.constant("value_index", Tensor::scalar(DType::I32, i))),
        scratch,
        members: frames.of.iter().copied().zip(0..).into_group_map(),
        conditions: Conditions::new(old, &frames),
        frames,
        library,
        depth,
        branched: FxHashSet::default(),
    };
    let mut new = function.clone();
    let mut pending =
        function.results.iter().map(|result| result.node).chain(function.targets.clone()).collect_vec();
    let mut seen = FxHashSet::default();
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            let converted = match new.graph.nodes[id].kind() {
                "Merge" => cutter.branch(&mut new.graph, id),
                "Exit" => cutter.repeat(&mut new.graph, cutter.frames.of[id]),
                _ => Ok(()),
            };
            converted.map_err(|error| new.graph.nodes[id].blame(error))?;
            pending.extend(new.graph.nodes[id].sources());
        }
    }
    new.tidied()
}

struct Cutter<'a> {
    old: &'a Graph,
    /// The old graph with the edits and the nodes that the functions need. They are cut from this.
    scratch: Graph,
    value_indices: [Output; 2],
    frames: Frames,
    /// The nodes of each frame.
    members: HashMap<usize, Vec<NodeId>>,
    conditions: Conditions<'a>,
    library: &'a mut Library,
    depth: usize,
    /// The nodes with effects that are already in a branch.
    branched: FxHashSet<NodeId>,
}

impl Cutter<'_> {
    fn define(&mut self, params: &[Output], results: &[Output]) -> Result<Attr> {
        let function =
            convert(&Function::new(&self.scratch, params, results, &[])?, self.library, self.depth + 1)?;
        Ok(Attr::Func(self.library.add(function)))
    }

    fn branch(&mut self, new: &mut Graph, merge: NodeId) -> Result<()> {
        let &[a, b] = &self.old.nodes[merge].inputs[..] else {
            bail!("only a Merge of two branches can be compiled")
        };
        let (of_a, of_b) = (
            self.conditions.of_output(a).unwrap_or_default(),
            self.conditions.of_output(b).unwrap_or_default(),
        );
        let decides = |fact: &Fact| match *fact {
            Fact::Predicate(p, truth) if of_b.contains(&Fact::Predicate(p, !truth)) => Some((p, truth)),
            _ => None,
        };
        let Some((predicate, a_is_true)) = of_a.iter().find_map(decides) else {
            bail!("no one Switch decides between its inputs")
        };

        let is_inside = |id: NodeId| {
            [true, false]
                .iter()
                .any(|&truth| self.conditions.of[id].contains(&Fact::Predicate(predicate, truth)))
        };
        let (mut params, mut pending, mut seen) = (Vec::new(), vec![a, b], FxHashSet::default());
        while let Some(output) = pending.pop() {
            let node = &self.old.nodes[output.node];
            if !is_inside(output.node) {
                params.push(output);
            } else if seen.insert(output.node) {
                let has_effects = ops::access(node).writes() || ops::draws_anew(node);
                ensure!(
                    !has_effects || self.branched.insert(output.node),
                    "a v1 branch with effects and several results cannot be compiled"
                );
                pending.extend(
                    node.inputs
                        .iter()
                        .copied()
                        .chain(node.controls.iter().map(|&control| Output::first(control))),
                );
            }
        }
        let params = params.into_iter().sorted().dedup().collect_vec();
        let mut attrs = Vec::new();
        for (i, (result, truth)) in [(a, a_is_true), (b, !a_is_true)].into_iter().enumerate() {
            let results = [result, self.value_indices[i]];
            attrs.push((if truth { "then_branch" } else { "else_branch" }, self.define(&params, &results)?));
        }
        let unswitched = params.iter().map(|&param| match &self.old.nodes[param.node] {
            switch if switch.kind() == "Switch" => switch.inputs[0],
            _ => param,
        });
        let node = &mut new.nodes[merge];
        (node.op, node.inputs, node.attrs) =
            ("If".into(), [predicate].into_iter().chain(unswitched).collect(), attrs.into_iter().collect());
        Ok(())
    }

    fn repeat(&mut self, new: &mut Graph, frame: usize) -> Result<()> {
        let old = self.old;
        let nodes_of = |kind: &str| {
            self.members[&frame].iter().copied().filter(|&id| old.nodes[id].kind() == kind).collect_vec()
        };
        let input_from = |id: NodeId, kind: &str| {
            old.nodes[id].inputs.iter().map(|x| &old.nodes[x.node]).find(|node| node.kind() == kind)
        };
        let carried = |&id: &NodeId| {
            Some((
                Output::first(id),
                *input_from(id, "Enter")?.inputs.first()?,
                *input_from(id, "NextIteration")?.inputs.first()?,
            ))
        };
        let invariant = |&id: &NodeId| {
            Some((
                Output::first(id),
                *old.nodes[id].inputs.first().filter(|_| old.nodes[id].attrs.flag("is_constant"))?,
                Output::first(id),
            ))
        };
        let (merges, enters, exits, switches) =
            (nodes_of("Merge"), nodes_of("Enter"), nodes_of("Exit"), nodes_of("Switch"));
        let state = merges.iter().filter_map(carried).chain(enters.iter().filter_map(invariant));
        let (params, starts, nexts): (Vec<_>, Vec<_>, Vec<_>) = state.multiunzip();
        let [test] = nodes_of("LoopCond")[..] else { bail!("a v1 loop must have one LoopCond") };

        let graph = &mut self.scratch;
        let identity = |node: &Node, inputs| Node {
            op: "IdentityN".into(),
            inputs,
            attrs: Attrs::default(),
            ..node.clone()
        };
        for id in switches.into_iter().filter(|&id| input_from(id, "LoopCond").is_some()) {
            graph.nodes[id] = identity(&old.nodes[id], vec![old.nodes[id].inputs[0]; 2]);
        }
        // What a step of the loop waits for, such as the update of a variable, is part of its body.
        let waits =
            nodes_of("NextIteration").into_iter().flat_map(|id| old.nodes[id].controls.clone()).collect();
        let end =
            Output::first(graph.push(Node { controls: waits, ..identity(&old.nodes[test], Vec::new()) }));
        let nexts = nexts.into_iter().zip(&params).map(|(next, &param)| {
            if next == param {
                return next;
            }
            graph.nodes[end.node].inputs.push(next);
            end.sibling(graph.nodes[end.node].inputs.len() - 1)
        });
        let nexts = nexts.collect_vec();
        let attrs = [
            ("cond", self.define(&params, &old.nodes[test].inputs)?),
            ("body", self.define(&params, &nexts)?),
        ];
        let finals = new.add(&old.nodes[test].name, "While", &starts, attrs);
        new.nodes[finals.node].controls =
            enters.iter().flat_map(|&id| old.nodes[id].controls.clone()).collect();
        for exit in exits {
            let carried = old.nodes[exit].inputs.first().map(|&x| self.scratch.through_identities(x));
            let Some(index) = params.iter().position(|&param| Some(param) == carried) else {
                bail!("an Exit must take one of its loop's variables")
            };
            new.nodes[exit] =
                Node { controls: Vec::new(), ..identity(&old.nodes[exit], vec![finals.sibling(index)]) };
        }
        Ok(())
    }
}

//! Functions: graphs that are in order, and cut down to what their results need.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{Error, Result, ensure};

use crate::{Attrs, Graph, Node, NodeId, Output};

/// How deeply calls, loops and branches may nest.
pub const MAX_NESTING: usize = 50;

/// How many tensors a graph may have once its calls are expanded.
pub(crate) const MAX_TENSORS: usize = 2_000_000;

/// The first `params` nodes stand for the arguments. Every other node follows its inputs, but for the back
/// edge of a v1 loop, and is needed by a result or a target.
#[derive(Clone, Debug)]
pub struct Function {
    pub graph: Graph,
    pub params: usize,
    pub results: Vec<Output>,
    /// Nodes that run for their effects.
    pub targets: Vec<NodeId>,
    pub attrs: Attrs,
}

impl Function {
    /// Cuts `graph` at `feeds` and keeps what `results` and `targets` need, in its own order where it can.
    pub fn new(graph: &Graph, feeds: &[Output], results: &[Output], targets: &[NodeId]) -> Result<Self> {
        let fed = positions(feeds);
        let order = needed_in_order(graph, &fed, results, targets)?;
        let new: FxHashMap<_, _> = order.iter().copied().zip(feeds.len()..).collect();
        let output = |old: &Output| match fed.get(old) {
            Some(&param) => Output::first(param),
            None => Output { node: new[&old.node], ..*old },
        };
        let params = feeds.iter().map(|&feed| Node {
            name: graph.name(feed).into(),
            op: "_Arg".into(),
            ..Node::default()
        });
        let nodes = order.iter().map(|&id| &graph.nodes[id]).map(|node| Node {
            inputs: node.inputs.iter().map(output).collect(),
            controls: node.controls.iter().filter_map(|control| new.get(control).copied()).collect(),
            ..node.clone()
        });
        Ok(Self {
            graph: Graph { nodes: params.chain(nodes).collect() },
            params: feeds.len(),
            results: results.iter().map(output).collect(),
            targets: targets.iter().filter_map(|target| new.get(target).copied()).collect(),
            attrs: Attrs::default(),
        })
    }

    /// The nodes that are not parameters.
    pub fn body(&self) -> std::ops::Range<NodeId> {
        self.params..self.graph.nodes.len()
    }

    /// The same function after an edit has put nodes of its graph out of order, or out of use.
    pub(crate) fn tidied(&self) -> Result<Self> {
        let params: Vec<_> = (0..self.params).map(Output::first).collect();
        Self::new(&self.graph, &params, &self.results, &self.targets)
    }

    pub fn check_arity(&self, arguments: usize) -> Result<()> {
        ensure!(arguments == self.params, "the function takes {} arguments, not {arguments}", self.params);
        Ok(())
    }
}

pub(crate) fn positions(outputs: &[Output]) -> FxHashMap<Output, usize> {
    outputs.iter().enumerate().map(|(i, &output)| (output, i)).collect()
}

/// The nodes that the results and targets reach without passing a fed tensor. The rest of the graph costs nothing.
pub(crate) fn needed_in_order(
    graph: &Graph,
    fed: &FxHashMap<Output, usize>,
    results: &[Output],
    targets: &[NodeId],
) -> Result<Vec<NodeId>> {
    let needs = |inputs: &[Output], controls: &[NodeId]| -> Vec<NodeId> {
        let waits = controls.iter().map(|&control| Output::first(control));
        inputs.iter().copied().chain(waits).filter(|x| !fed.contains_key(x)).map(|x| x.node).collect()
    };
    let mut needed = FxHashSet::default();
    let (mut stack, mut edges) = (needs(results, targets), Vec::new());
    while let Some(id) = stack.pop() {
        if needed.insert(id) {
            let node = &graph.nodes[id];
            for source in needs(&node.inputs, &node.controls) {
                stack.push(source);
                if node.kind() != "Merge" || graph.nodes[source].kind() != "NextIteration" {
                    edges.push((source, id));
                }
            }
        }
    }
    let needed = needed.into_iter().sorted_unstable().collect_vec();
    check_size(graph, &needed)?;
    let number = |id: NodeId| needed.partition_point(|&other| other < id);
    let edges = edges.into_iter().map(|(from, to)| (number(from), number(to))).collect_vec();
    let cycle =
        |i: usize| graph.nodes[needed[i]].blame(Error::new("the graph has a cycle that leads to this node"));
    Ok(topological_order(needed.len(), &edges).map_err(cycle)?.into_iter().map(|i| needed[i]).collect())
}

/// One attribute can give a node any number of results, so they are counted before they are listed.
pub(crate) fn check_size(graph: &Graph, nodes: &[NodeId]) -> Result<()> {
    check_count(nodes.iter().map(|&id| graph.nodes[id].result_count()).sum())
}

pub(crate) fn check_count(tensors: usize) -> Result<()> {
    ensure!(tensors < MAX_TENSORS, "the graph has over {MAX_TENSORS} tensors once its calls are expanded");
    Ok(())
}

/// Orders `0..count` so that every edge points forward, taking the lowest ready number first. Fails with
/// a number that a cycle leads to.
pub(crate) fn topological_order(count: usize, edges: &[(usize, usize)]) -> Result<Vec<usize>, usize> {
    let (mut waiting, mut after) = (vec![0_usize; count], vec![Vec::new(); count]);
    for &(from, to) in edges {
        waiting[to] += 1;
        after[from].push(to);
    }
    let mut ready: BinaryHeap<_> = (0..count).filter(|&i| waiting[i] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(count);
    while let Some(Reverse(i)) = ready.pop() {
        order.push(i);
        for &next in &after[i] {
            waiting[next] -= 1;
            if waiting[next] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    waiting.iter().position(|&count| count > 0).map_or(Ok(order), Err)
}

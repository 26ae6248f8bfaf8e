//! Auto-clustering: chooses which nodes are compiled together, by TensorFlow's rules.
//!
//! Candidates start alone and merge along edges. A merge never makes a cycle, and never joins nodes that run
//! under different conditions, so each cluster can run as one step.

mod candidates;
mod categories;
mod merge;
mod options;
mod order;

use itertools::Itertools;
use xlift_hlo::Result;

pub use options::{AutoJit, ClusterOptions, Policy};

use crate::frames::Frames;
use crate::{Attr, Function, Library, Node, NodeId, Output};

#[derive(Clone, Debug, Default)]
pub struct Clustering {
    /// The nodes of each cluster, in order.
    pub clusters: Vec<Vec<NodeId>>,
    /// Every other node, with the reason that it was left out.
    pub left_out: Vec<(NodeId, String)>,
    pub borders: Vec<Border>,
}

/// Why the cluster of one node was not joined with that of another, which it feeds.
#[derive(Clone, Debug)]
pub struct Border {
    pub nodes: [NodeId; 2],
    pub reason: &'static str,
}

/// Clusters a function. Under TensorFlow's rules this first gives each user of a small constant its own copy.
pub fn cluster(function: &mut Function, library: &Library, policy: &Policy) -> Result<Clustering> {
    if policy.like_tensorflow && policy.level_on {
        clone_small_constants(function);
        *function = function.tidied()?;
    }
    let graph = &function.graph;
    let mut refusals = candidates::refusals(function, library, policy);
    let is_candidate = refusals.iter().map(Option::is_none).collect_vec();
    let users = graph.users();
    let (mut clusters, borders) = merge::merge(graph, &Frames::new(graph)?, &is_candidate, policy)?;
    clusters.retain_mut(|members| {
        let nodes = || members.iter().map(|&id| &graph.nodes[id]);
        let size = nodes().filter(|node| !matches!(&*node.op, "Const" | "Identity")).count();
        let is_wanted =
            |node: &Node| candidates::is_marked(node, library) || crate::ops::is_control_flow(node);
        if size < policy.min_size && !nodes().any(is_wanted) {
            let reason =
                format!("its cluster would have a size of {size}, under the minimum of {}", policy.min_size);
            members.iter().for_each(|&id| refusals[id] = Some(reason.clone()));
            return false;
        }
        let all = members.clone();
        members.retain(|&id| {
            let is_used_inside = || users[id].iter().any(|user| all.binary_search(user).is_ok());
            let stays = !policy.like_tensorflow || &*graph.nodes[id].op != "Fill" || is_used_inside();
            refusals[id] = (!stays).then(|| "it is a Fill whose users are all outside its cluster".into());
            stays
        });
        !members.is_empty()
    });
    let left_out = function.body().filter_map(|id| Some((id, refusals[id].take()?))).collect();
    Ok(Clustering { clusters, left_out, borders })
}

/// Keeps small constants from tying their users together. The last user keeps the original.
fn clone_small_constants(function: &mut Function) {
    const LIMIT: usize = 16;
    let nodes = &mut function.graph.nodes;
    let is_small = |node: &Node| match node.attrs.get::<&Attr>("value").filter(|_| &*node.op == "Const") {
        Some(Attr::Tensor(tensor)) => tensor.ty().count() < LIMIT,
        Some(Attr::Splat(_, dims)) => dims.iter().product::<usize>() < LIMIT,
        _ => false,
    };
    let edges = nodes.iter().enumerate().flat_map(|(user, node)| {
        node.sources().enumerate().map(move |(position, source)| (source, user, position))
    });
    let edges = edges.filter(|edge| is_small(&nodes[edge.0])).sorted().collect_vec();
    let all_but_last = edges.chunk_by(|a, b| a.0 == b.0).flat_map(|edges| &edges[..edges.len() - 1]);
    for (count, &(constant, user, position)) in all_but_last.enumerate() {
        let name = format!("{}/clone_{count}", nodes[constant].name).into();
        nodes.push(Node { name, ..nodes[constant].clone() });
        let (copy, user) = (nodes.len() - 1, &mut nodes[user]);
        match position.checked_sub(user.inputs.len()) {
            None => user.inputs[position] = Output::first(copy),
            Some(control) => user.controls[control] = copy,
        }
    }
}

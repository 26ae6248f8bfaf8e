//! Grows clusters by contracting edges, consumers first.

use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::Itertools;
use xlift_hlo::{DType, Error, Result};

use super::order::Dag;
use super::{Border, Policy};
use crate::deadness::{Condition, Conditions};
use crate::frames::Frames;
use crate::{Device, Graph, Node, NodeId, ops};

struct Cluster<'a> {
    members: Vec<NodeId>,
    condition: Condition,
    frame: usize,
    device: Device,
    scope: Option<&'a [u8]>,
    /// Its members that write variables.
    writers: Writers,
    /// The writers that lead to a member which reads a variable. A cluster reads first and writes last.
    hazards: Writers,
}

type Writers = Rc<BTreeSet<NodeId>>;

fn union(a: Writers, b: Writers) -> Writers {
    let (mut large, small) = if a.len() < b.len() { (b, a) } else { (a, b) };
    if !Rc::ptr_eq(&large, &small) && !small.is_subset(&large) {
        Rc::make_mut(&mut large).extend(small.iter());
    }
    large
}

impl Cluster<'_> {
    /// Why the two cannot be one cluster, whatever lies around them.
    fn refusal(&self, other: &Self, policy: &Policy) -> Option<&'static str> {
        Some(if self.members.len() + other.members.len() > policy.max_size {
            "together they would pass the maximum cluster size"
        } else if (self.frame, &self.condition) != (other.frame, &other.condition) {
            "they run in different loops, or under different conditions"
        } else if !self.device.joins(other.device) {
            "they are on different devices"
        } else if self.scope.zip(other.scope).is_some_and(|(a, b)| a != b) {
            "they are in different XLA scopes"
        } else if !self.writers.is_disjoint(&other.hazards) || !other.writers.is_disjoint(&self.hazards) {
            "one reads a variable after the other writes one"
        } else {
            return None;
        })
    }

    fn absorb(mut self, mut other: Self) -> Self {
        if self.members.len() < other.members.len() {
            std::mem::swap(&mut self.members, &mut other.members);
        }
        self.members.append(&mut other.members);
        Self {
            device: self.device.max(other.device),
            scope: self.scope.or(other.scope),
            writers: union(self.writers, other.writers),
            hazards: union(self.hazards, other.hazards),
            ..self
        }
    }
}

/// The clusters that the candidates form, each in order, and the merges that the last sweep refused.
pub(super) fn merge(
    graph: &Graph,
    frames: &Frames,
    is_candidate: &[bool],
    policy: &Policy,
) -> Result<(Vec<Vec<NodeId>>, Vec<Border>)> {
    let mut clusters = singletons(graph, frames, is_candidate, policy);
    let count = graph.nodes.len() + frames.parents.len();
    clusters.resize_with(count, || None);
    let mut dag = Dag::new(count, &edges(graph, frames))
        .ok_or_else(|| Error::new("a v1 loop depends on its own results"))?;
    let has_many_devices = !clusters.iter().flatten().map(|cluster| cluster.device).all_equal();

    let lone = |cluster: &Cluster, test: fn(&Node) -> bool| matches!(cluster.members[..], [id] if test(&graph.nodes[id]));
    let mut borders = Vec::new();
    for sweep in 0..3 {
        borders.clear();
        let remaining = dag.in_order((0..count).filter(|&vertex| clusters[vertex].is_some()));
        for start in remaining.into_iter().rev() {
            let start = dag.find(start);
            for next in dag.in_order(dag.successors[start].iter().copied()) {
                let (from, to) = (dag.find(start), dag.find(next));
                let (Some(source), Some(user)) = (&clusters[from], &clusters[to]) else { continue };
                let is_due = match sweep {
                    0 => lone(user, |node| matches!(&*node.op, "Shape" | "Rank" | "Size")),
                    1 => {
                        let is_sink = dag.successors[to].is_empty() && lone(user, |node| &*node.op == "NoOp");
                        !is_sink && !lone(source, is_counter_update)
                    }
                    _ => true,
                };
                if from == to || !is_due {
                    continue;
                }
                let feeders_agree = || {
                    let mut feeders = dag.predecessors[to].iter().filter_map(|&v| clusters[v].as_ref());
                    feeders
                        .all(|feeder| feeder.device.joins(source.device) && feeder.device.joins(user.device))
                };
                let reason = if let Some(reason) = source.refusal(user, policy) {
                    reason
                } else if has_many_devices && !feeders_agree() {
                    "work on one device would have to wait for another"
                } else if let Some(kept) = dag.contract(from, to) {
                    clusters[kept] = clusters[from].take().zip(clusters[to].take()).map(|(a, b)| a.absorb(b));
                    continue;
                } else {
                    "another path leads from one to the other, so joining them would make a cycle"
                };
                borders.push(Border { nodes: [from, to], reason });
            }
        }
    }
    let members =
        clusters.into_iter().flatten().map(|cluster| cluster.members.into_iter().sorted().collect());
    Ok((members.sorted().collect(), borders))
}

fn is_counter_update(node: &Node) -> bool {
    matches!(&*node.op, "AssignAddVariableOp" | "AssignSubVariableOp")
        && node.attrs.get("dtype").is_some_and(DType::is_integer)
}

fn singletons<'a>(
    graph: &'a Graph,
    frames: &Frames,
    is_candidate: &[bool],
    policy: &Policy,
) -> Vec<Option<Cluster<'a>>> {
    let scope = if policy.level_on { "_XlaInternalScope" } else { "_XlaScope" };
    // For each node, the writers among itself and all that leads to it.
    let mut upstream: Vec<Writers> = Vec::with_capacity(graph.nodes.len());
    let nodes = graph.nodes.iter().zip(Conditions::new(graph, frames).of).enumerate();
    let singleton = |(id, (node, condition)): (_, (&'a Node, _))| {
        let access = if policy.orders_variables { ops::access(node) } else { ops::Access::None };
        let earlier = node.sources().filter_map(|source| upstream.get(source).cloned()).reduce(union);
        let earlier = earlier.unwrap_or_default();
        let writers = Writers::new(access.writes().then_some(id).into_iter().collect());
        upstream.push(union(earlier.clone(), writers.clone()));
        is_candidate[id].then(|| Cluster {
            members: vec![id],
            condition,
            frame: frames.of[id],
            device: Device::parse(&node.device),
            scope: node.attrs.get(scope),
            writers,
            hazards: if access.reads() { earlier } else { Writers::default() },
        })
    };
    nodes.map(singleton).collect()
}

/// The edges of the graph, where a v1 loop, seen from outside, is one more vertex.
fn edges(graph: &Graph, frames: &Frames) -> Vec<(usize, usize)> {
    let vertex = |id: NodeId, border: &str| {
        if graph.nodes[id].kind() == border { graph.nodes.len() + frames.of[id] } else { id }
    };
    let into = |(id, node): (NodeId, &Node)| {
        let forward = node.sources().filter(|&source| graph.nodes[source].kind() != "NextIteration");
        forward.map(|source| (vertex(source, "Exit"), vertex(id, "Enter"))).collect_vec()
    };
    graph.nodes.iter().enumerate().flat_map(into).collect()
}

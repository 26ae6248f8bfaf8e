//! Puts a function's clusters and lone nodes in the order that they run, with v1 loops made explicit.
//!
//! Data pass between steps in numbered slots. An empty slot is *dead*: it lies on a branch that was not taken.
//! A control edge has a slot too, so a step runs exactly when all its inputs are there.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use xlift_hlo::{Error, Result};

use crate::frames::Frames;
use crate::function::topological_order;
use crate::{Device, Function, Node, NodeId, Output, ops};

pub type Slot = usize;

/// The index of the result that stands for a node's control edges.
pub(crate) const CONTROL: usize = usize::MAX;

/// Nodes that are lowered together, or one node of v1 control flow.
#[derive(Clone, Debug)]
pub struct Step {
    /// Its number in [`Schedule::steps`].
    pub id: usize,
    pub cluster: Option<usize>,
    pub nodes: Vec<NodeId>,
    /// Whether it is a node of v1 control flow.
    pub is_steering: bool,
    /// Whether it holds an `If`, a `Case` or a `While`.
    pub has_control_flow: bool,
    /// For v1 control flow, the node's inputs in order and then its control inputs.
    pub inputs: Vec<(Output, Slot)>,
    pub outputs: Vec<(Output, Slot)>,
    /// The same work with each loop or branch apart from the rest, for when one has no static shapes.
    pub pieces: Vec<usize>,
}

#[derive(Clone, Debug)]
pub enum Item {
    Step(usize),
    /// Independent steps on several devices.
    Parallel(Vec<usize>),
    Loop(Loop),
    /// Slots that nothing later reads.
    Release(Vec<Slot>),
}

#[derive(Clone, Debug, Default)]
pub struct Loop {
    pub enters: Vec<usize>,
    pub body: Vec<Item>,
    /// Run together after the body. The loop ends when all are dead.
    pub nexts: Vec<usize>,
    pub exits: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub steps: Vec<Step>,
    pub items: Vec<Item>,
    /// The first slots hold the function's arguments.
    pub slots: usize,
    pub results: Vec<Slot>,
}

impl Schedule {
    pub fn new(function: &Function, clusters: &[Vec<NodeId>]) -> Result<Self> {
        let graph = &function.graph;
        let mut groups = Vec::new();
        for (i, members) in clusters.iter().enumerate() {
            // The size of such an op's result is computed first, from the step's inputs. Starting a step at it
            // keeps that from repeating all the work that leads to it.
            let parts = members.chunk_by(|_, &next| !ops::has_data_dependent_shape(&graph.nodes[next]));
            groups.extend(parts.map(|part| (Some(i), part.to_vec())));
        }
        let clustered: FxHashSet<_> = clusters.iter().flatten().collect();
        groups.extend(function.body().filter(|id| !clustered.contains(id)).map(|id| (None, vec![id])));
        groups.sort_by_key(|group| group.1[0]);

        let mut builder = Builder::new(function);
        let whole = groups.len();
        for (cluster, nodes) in groups {
            builder.add(cluster, nodes);
        }
        for id in 0..whole {
            let Step { cluster, nodes, has_control_flow, .. } = builder.steps[id].clone();
            let is_plain = |&id: &NodeId| !ops::is_control_flow(&graph.nodes[id]);
            if nodes.len() > 1 && has_control_flow {
                let pieces = nodes.chunk_by(|a, b| is_plain(a) && is_plain(b));
                builder.steps[id].pieces = pieces.map(|piece| builder.add(cluster, piece.to_vec())).collect();
            }
        }
        let results = function.results.iter().map(|&result| builder.slot(result)).collect_vec();
        let (steps, slots) = builder.finish(whole);
        let items = with_releases(arrange(function, &steps[..whole])?, &steps, &results);
        Ok(Self { steps, items, slots, results })
    }
}

fn edges_into(node: &Node) -> impl Iterator<Item = Output> {
    node.inputs.iter().copied().chain(node.controls.iter().map(|&node| Output { node, index: CONTROL }))
}

struct Builder<'a> {
    function: &'a Function,
    steps: Vec<Step>,
    slots: FxHashMap<Output, Slot>,
}

impl<'a> Builder<'a> {
    fn new(function: &'a Function) -> Self {
        Self {
            function,
            steps: Vec::new(),
            slots: (0..function.params).map(|i| (Output::first(i), i)).collect(),
        }
    }

    fn slot(&mut self, output: Output) -> Slot {
        let next = self.slots.len();
        *self.slots.entry(output).or_insert(next)
    }

    fn add(&mut self, cluster: Option<usize>, nodes: Vec<NodeId>) -> usize {
        let graph = &self.function.graph;
        let edges = nodes.iter().flat_map(|&id| edges_into(&graph.nodes[id]));
        let is_steering = ops::is_v1_control_flow(&graph.nodes[nodes[0]]);
        let has_control_flow = nodes.iter().any(|&id| ops::is_control_flow(&graph.nodes[id]));
        let edges = if is_steering {
            edges.collect_vec()
        } else {
            edges.filter(|edge| nodes.binary_search(&edge.node).is_err()).unique().collect()
        };
        let inputs = edges.into_iter().map(|edge| (edge, self.slot(edge))).collect();
        let id = self.steps.len();
        self.steps.push(Step {
            id,
            cluster,
            nodes,
            is_steering,
            has_control_flow,
            inputs,
            outputs: Vec::new(),
            pieces: Vec::new(),
        });
        id
    }

    /// Gives each step the outputs that other steps read. What only pieces read is no output of a whole step.
    fn finish(mut self, whole: usize) -> (Vec<Step>, usize) {
        let inputs = self.steps[..whole].iter().flat_map(|step| &step.inputs).map(|input| input.0);
        let read_outside: FxHashSet<_> = inputs.chain(self.function.results.iter().copied()).collect();
        let by_node =
            self.slots.iter().map(|(&output, &slot)| (output.node, (output, slot))).into_group_map();
        for step in &mut self.steps {
            let read = step.nodes.iter().filter_map(|id| by_node.get(id)).flatten().copied();
            step.outputs =
                read.filter(|output| step.id >= whole || read_outside.contains(&output.0)).sorted().collect();
        }
        (self.steps, self.slots.len())
    }
}

/// Sorts the steps and loops. Step `i` is vertex `i`, and the loops follow.
fn arrange(function: &Function, steps: &[Step]) -> Result<Vec<Item>> {
    let nodes = &function.graph.nodes;
    let frames = Frames::new(&function.graph)?;
    let first = |step: usize| &nodes[steps[step].nodes[0]];
    let owner = |vertex: usize| match vertex.checked_sub(steps.len()) {
        Some(frame) => frames.parents[frame],
        None => frames.of[steps[vertex].nodes[0]],
    };
    let step_of: FxHashMap<_, _> = steps.iter().flat_map(|s| s.nodes.iter().map(|&id| (id, s.id))).collect();
    let mut edges = Vec::new();
    for step in steps {
        let sources = step.inputs.iter().filter_map(|input| step_of.get(&input.0.node).copied());
        for mut from in sources.filter(|&from| first(from).kind() != "NextIteration") {
            let mut to = step.id;
            while owner(from) != owner(to) {
                let deeper =
                    if frames.depths[owner(from)] > frames.depths[owner(to)] { &mut from } else { &mut to };
                *deeper = steps.len() + owner(*deeper);
            }
            edges.push((from, to));
        }
    }
    let order = topological_order(steps.len() + frames.parents.len(), &edges)
        .map_err(|_| Error::new("a v1 loop depends on its own results"))?;

    let mut members = vec![Vec::new(); frames.parents.len()];
    order
        .iter()
        .filter(|&&vertex| vertex != steps.len())
        .for_each(|&vertex| members[owner(vertex)].push(vertex));
    let devices = (0..steps.len()).map(|step| Device::parse(&first(step).device)).collect_vec();
    let mut levels = vec![0; order.len()];
    if !devices.iter().all_equal() {
        let sources = edges.iter().map(|&(from, to)| (to, from)).into_group_map();
        for &vertex in &order {
            levels[vertex] =
                sources.get(&vertex).into_iter().flatten().map(|&from| levels[from] + 1).max().unwrap_or(0);
        }
        members.iter_mut().for_each(|members| members.sort_by_key(|&vertex| levels[vertex]));
    }

    // A loop is numbered after the loop around it, so this builds inner loops first.
    let mut loops = vec![Loop::default(); members.len()];
    for (frame, members) in members.iter().enumerate().rev() {
        for level in members.chunk_by(|&a, &b| levels[a] == levels[b]) {
            let in_parallel = !level.iter().filter_map(|&vertex| devices.get(vertex)).all_equal();
            let mut together = Vec::new();
            for &vertex in level {
                if let Some(inner) = vertex.checked_sub(steps.len()) {
                    let inner = std::mem::take(&mut loops[inner]);
                    loops[frame].body.push(Item::Loop(inner));
                    continue;
                }
                match first(vertex).kind() {
                    "Enter" => loops[frame].enters.push(vertex),
                    "NextIteration" => loops[frame].nexts.push(vertex),
                    "Exit" => loops[frame].exits.push(vertex),
                    _ if in_parallel => together.push(vertex),
                    _ => loops[frame].body.push(Item::Step(vertex)),
                }
            }
            loops[frame].body.extend((!together.is_empty()).then_some(Item::Parallel(together)));
        }
    }
    Ok(loops.swap_remove(0).body)
}

/// Frees each slot after the last item outside every loop that reads it.
fn with_releases(items: Vec<Item>, steps: &[Step], results: &[Slot]) -> Vec<Item> {
    let mut read_later: FxHashSet<_> = results.iter().copied().collect();
    let mut reversed = Vec::new();
    for item in items.into_iter().rev() {
        let readers = match &item {
            Item::Step(step) => std::slice::from_ref(step),
            Item::Parallel(steps) | Item::Loop(Loop { enters: steps, .. }) => steps,
            Item::Release(_) => &[],
        };
        let read = readers.iter().flat_map(|&step| &steps[step].inputs).map(|input| input.1);
        let last_read = read.filter(|&slot| read_later.insert(slot)).collect_vec();
        reversed.extend((!reversed.is_empty() && !last_read.is_empty()).then_some(Item::Release(last_read)));
        reversed.push(item);
    }
    reversed.reverse();
    reversed
}

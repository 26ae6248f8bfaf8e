//! Decides which values are stored in memory.
//!
//! The walk goes from results to parameters, and tells each value the places where it would be computed
//! if it were not stored. It is stored when that would repeat more work than a store and a load cost.

use std::hash::BuildHasher;

use num_integer::gcd;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use xlift_hlo::{Func, Node, NodeId, Op, Value, ValueMap};

use super::access::{
    base, borders_rows, divides_coordinates, is_alias, reads_per_element, reduction_steps, shared_rows,
    sliding_dim, stacks_columns, takes_column, updates_in_place,
};
use crate::Claim;
use crate::cost::scalar_cost;
use crate::nest::Interleaved;

/// The most ops in one nest. A reduction counts as several, for its loops.
pub(super) const MAX_SIZE: usize = 400;
const REDUCTION_SIZE: usize = 30;

/// The longest chain of ops in one nest, which bounds the recursion that lowers it.
const MAX_DEPTH: u32 = 100;

/// A reshape that divides coordinates counts as several, as each one can double the index arithmetic.
const DIVISION_DEPTH: u32 = 20;

/// The most copies of the code of one value, if it is cheap and if it is not.
const MAX_CHEAP_PLACES: usize = 32;
const MAX_PLACES: usize = 4;

/// A reduction this short costs no more than its ops written out.
const SHORT_REDUCTION: usize = 4;

pub(super) struct Stored {
    pub values: ValueMap<bool>,
    /// Stored for someone other than a loop nest.
    pub required: ValueMap<bool>,
    /// The tasks that read each stored value, in order.
    pub reads: ValueMap<SmallVec<Read, 2>>,
    pub layouts: ValueMap<Option<Interleaved>>,
    /// The nodes that become tasks, in order.
    pub roots: Vec<NodeId>,
    pub is_nest: Vec<bool>,
    /// The size of each root's nest.
    pub size: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Read {
    pub reader: NodeId,
    /// Whether each element of the reader needs only the element in the same row-major position.
    pub same_element: bool,
    /// See [`shared_rows`].
    pub rows: usize,
    /// A hash of the index maps that lead here from the reader, if it is a loop nest and has only one such way.
    pub path: Option<u64>,
}

/// A place in a loop nest where a value is needed.
#[derive(Clone, Copy)]
struct Place {
    read: Read,
    /// How many elements are computed here.
    elements: f64,
    depth: u32,
    in_reduction: bool,
    /// Whether data decides which elements are needed.
    is_dynamic: bool,
}

type Places = SmallVec<Place, 1>;

impl Stored {
    pub(super) fn new(func: &Func, claims: &[Option<Claim>]) -> Self {
        let nodes = func.nodes().len();
        let mut stored = Self {
            values: ValueMap::new(func, false),
            required: ValueMap::new(func, false),
            reads: ValueMap::new(func, SmallVec::new()),
            layouts: ValueMap::new(func, None),
            roots: Vec::new(),
            is_nest: vec![false; nodes],
            size: vec![0; nodes],
        };
        let mut places = ValueMap::new(func, Places::new());
        let mut absorbed = vec![false; nodes];
        claims.iter().flatten().flat_map(|claim| &claim.absorbed).for_each(|&id| absorbed[id] = true);
        let costs = Costs::new(func, &absorbed);
        func.results().iter().for_each(|&result| stored.required[result] = true);

        for (id, node) in func.nodes().iter().enumerate().rev() {
            let required = node.results.iter().any(|&result| stored.required[result]);
            let wanted = required || node.results.iter().any(|&result| !places[result].is_empty());
            let mut own = Places::new();
            match &node.op {
                _ if absorbed[id] => {
                    if let Some(claim) = &claims[id] {
                        stored.roots.push(id);
                        claim.inputs.iter().for_each(|input| stored.require(input.value, id, &mut places));
                    }
                }
                op if !wanted && !op.has_effects() => continue,
                Op::Constant(_) => {}
                op if op.is_control_flow()
                    || matches!(op, Op::Host(_) | Op::Assert(_))
                    || (required && sliding_dim(func, node).is_some()) =>
                {
                    stored.roots.push(id);
                    node.operands.iter().for_each(|&operand| stored.require(operand, id, &mut places));
                }
                op if is_alias(op) && (required || !matches!(op, Op::Reshape(_))) => {
                    stored.required[node.operands[0]] = true
                }
                _ => {
                    own = std::mem::take(&mut places[node.results[0]]);
                    merge_equal(&mut own);
                    let in_place = updates_in_place(func, node);
                    if required
                        || in_place
                        || node.results.len() > 1
                        || !stored.inlines(func, node, &own, &costs)
                    {
                        places[node.results[0]] =
                            std::mem::replace(&mut own, Places::from([Place::root(func, id)]));
                        stored.roots.push(id);
                        stored.is_nest[id] = true;
                    }
                    stored.pass_on(func, id, &own, in_place, &mut places);
                    if scatters_singly(func, node) {
                        // That loop is scalar and serial, so what feeds it is better off in loops of its own.
                        let costly = node.operands.iter().filter(|&&operand| costs.of[operand] > 1);
                        costly.for_each(|&operand| stored.required[operand] = true);
                    }
                }
            }
            if own.is_empty() || stored.is_nest[id] {
                node.results.iter().for_each(|&result| stored.values[result] = true);
            }
        }
        func.params().iter().for_each(|&param| stored.values[param] = true);
        for value in func.values() {
            let reads = &mut stored.reads[value];
            reads.extend(places[value].iter().map(|place| place.read));
            reads.sort_unstable_by_key(|read| read.reader);
            reads.dedup_by(|read, kept| kept.absorb(read));
        }
        stored.roots.reverse();
        for &root in stored.roots.iter().filter(|&&root| stored.is_nest[root]) {
            let node = &func.nodes()[root];
            for &value in node.results.iter().filter(|_| !updates_in_place(func, node)) {
                stored.layouts[value] = stored.layout(func, value);
            }
        }
        stored
    }

    /// A value that only nests see may be interleaved, if each of them takes its tiny tensors one for one.
    fn layout(&self, func: &Func, value: Value) -> Option<Interleaved> {
        let dims = func.dims(value);
        let layout = Interleaved::suited_to(dims).filter(|_| !self.required[value])?;
        self.reads[value].iter().all(|read| read.rows.is_multiple_of(layout.items(dims))).then_some(layout)
    }

    fn require(&mut self, value: Value, reader: NodeId, places: &mut ValueMap<Places>) {
        self.required[value] = true;
        let read = Read { reader, same_element: false, rows: 1, path: None };
        places[value].push(Place { read, elements: 0.0, depth: 0, in_reduction: false, is_dynamic: false });
    }

    /// Tells the operands of a node that is computed at `own` where they are needed.
    fn pass_on(
        &mut self,
        func: &Func,
        id: NodeId,
        own: &[Place],
        in_place: bool,
        places: &mut ValueMap<Places>,
    ) {
        let node = &func.nodes()[id];
        let steps = reduction_steps(func, node);
        own.iter().for_each(|place| {
            self.size[place.read.reader] += if steps.is_some() { REDUCTION_SIZE } else { 1 }
        });
        let keeps_position = matches!(node.op, Op::Map(_) | Op::Reshape(_));
        let map = (!keeps_position).then(|| match &node.op {
            Op::Reduce { dims, .. } => FxBuildHasher.hash_one(dims),
            // The columns of a narrow argument, such as the parts of complex numbers, come from the same cache lines.
            Op::Slice(slices) if takes_column(func, node) => {
                FxBuildHasher.hash_one(&slices[..slices.len() - 1])
            }
            op => FxBuildHasher.hash_one(op),
        });
        for (k, &operand) in node.operands.iter().enumerate() {
            if in_place && k < node.results.len() {
                self.require(operand, id, places);
                continue;
            }
            let count = func.ty(operand).count();
            let (reads, rows) = match node.op {
                Op::Map(_) => (1.0, count),
                _ if in_place => (count as f64 / own[0].elements, 1),
                _ => (reads_per_element(func, node, k), shared_rows(func, node, k)),
            };
            // The loop across a few stacked columns of an output is written out, so they share what they have in common.
            let way =
                |place: &Place| if place.read.same_element && stacks_columns(func, node) { 0 } else { k };
            places[operand].extend(own.iter().map(|place| Place {
                read: Read {
                    reader: place.read.reader,
                    same_element: count == 1 || (place.read.same_element && keeps_position),
                    rows: gcd(place.read.rows, rows),
                    path: match map {
                        _ if count == 1 => Some(0),
                        None => place.read.path,
                        Some(map) => Some(FxBuildHasher.hash_one((place.read.path, map, way(place)))),
                    },
                },
                elements: if count == 1 { 1.0 } else { place.elements * reads },
                depth: place.depth + if divides_coordinates(func, node) { DIVISION_DEPTH } else { 1 },
                in_reduction: place.in_reduction || steps.is_some_and(|steps| steps > SHORT_REDUCTION),
                is_dynamic: place.is_dynamic || (k == 0 && matches!(node.op, Op::DynamicSlice(_))),
            }));
        }
    }

    fn inlines(&self, func: &Func, node: &Node, places: &[Place], costs: &Costs) -> bool {
        let value = node.results[0];
        let (count, cost) = (func.ty(value).count(), costs.of[value]);
        if let Op::Reshape(_) | Op::Iota { .. } = node.op {
            return true;
        }
        // Read late, an old value would force a copy of the whole tensor.
        let reads_old_value = matches!(node.op, Op::Slice(_) | Op::DynamicSlice(_) | Op::Gather { .. })
            && costs.is_overwritten[base(func, node.operands[0])]
            && 2 * count <= func.ty(node.operands[0]).count();
        if reads_old_value || places.iter().any(|place| place.depth > MAX_DEPTH) {
            return false;
        }
        if let Op::Broadcast { .. } | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_) = node.op {
            return true;
        }
        let repeats = places.iter().map(|place| place.elements).sum::<f64>() / count as f64 - 1.0;
        let is_long = reduction_steps(func, node).is_some_and(|steps| steps > SHORT_REDUCTION);
        let has_many_parts = matches!(node.op, Op::Concatenate(_)) && node.operands.len() > 4;
        let has_loops = |place: &Place| func.ty(func.nodes()[place.read.reader].results[0]).count() > 1;
        // A loop cannot be cut at a border that data moves, and so could not be vectorized.
        let has_moving_border =
            borders_rows(func, node) && repeats > -0.8 && places.iter().any(|place| place.is_dynamic);
        if has_many_parts
            || has_moving_border
            || places.iter().any(|place| self.size[place.read.reader] >= MAX_SIZE)
        {
            false
        } else if is_long {
            // One element under a broadcast would be reduced again on every trip of the loops around it.
            matches!(places, [only] if !(only.in_reduction || count == 1 && has_loops(only)))
                && repeats < 0.01
        } else if count == 1 {
            matches!(places, [only] if !has_loops(only) && !only.in_reduction)
                || (cost <= 12 && places.len() <= MAX_CHEAP_PLACES)
        } else if cost <= 2 {
            places.len() <= MAX_CHEAP_PLACES
        } else {
            places.len() <= MAX_PLACES && f64::from(cost) * repeats <= 3.0 && repeats <= 1.0
        }
    }
}

/// Whether a node scatters many elements one at a time.
fn scatters_singly(func: &Func, node: &Node) -> bool {
    let (Op::Scatter { dims, .. }, Some(&updates)) = (&node.op, node.operands.last()) else { return false };
    func.ty(updates).count() >= 64 && dims.window.iter().all(|&d| func.dims(updates)[d] == 1)
}

impl Read {
    /// Takes in another read if it has the same reader.
    fn absorb(&mut self, other: &Self) -> bool {
        if self.reader == other.reader {
            self.same_element &= other.same_element;
            self.rows = gcd(self.rows, other.rows);
            self.path = self.path.filter(|_| self.path == other.path);
        }
        self.reader == other.reader
    }
}

impl Place {
    fn root(func: &Func, reader: NodeId) -> Self {
        let count = func.ty(func.nodes()[reader].results[0]).count();
        let read = Read { reader, same_element: true, rows: count, path: Some(0) };
        Self { read, elements: count as f64, depth: 0, in_reduction: false, is_dynamic: false }
    }
}

fn merge_equal(places: &mut Places) {
    places.sort_unstable_by_key(|place| (place.read.reader, place.read.path));
    places.dedup_by(|place, kept| {
        let same = place.read.path == kept.read.path && kept.read.absorb(&place.read);
        if same {
            kept.depth = kept.depth.max(place.depth);
            kept.in_reduction |= place.in_reduction;
            kept.is_dynamic |= place.is_dynamic;
        }
        same
    });
}

struct Costs {
    /// The ops and loads for one element of each value, if all that could be fused into it is.
    of: ValueMap<u32>,
    /// The memory that some op updates in place.
    is_overwritten: ValueMap<bool>,
}

impl Costs {
    fn new(func: &Func, absorbed: &[bool]) -> Self {
        let (mut of, mut is_overwritten) = (ValueMap::new(func, 1u32), ValueMap::new(func, false));
        for (node, _) in func.nodes().iter().zip(absorbed).filter(|(_, absorbed)| !**absorbed) {
            let distinct = node.operands.iter().enumerate().filter(|(k, x)| !node.operands[..*k].contains(x));
            let operands = distinct.map(|(_, &x)| of[x]);
            let cost = match node.op {
                _ if updates_in_place(func, node) => {
                    node.operands[..node.results.len()]
                        .iter()
                        .for_each(|&x| is_overwritten[base(func, x)] = true);
                    continue;
                }
                Op::Constant(ref tensor) => u32::from(tensor.ty().count() > 1),
                // What is broadcast is small: it is either hoisted, or stored and then in cache.
                Op::Broadcast { .. } => 0,
                Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_) | Op::DynamicSlice(_) => {
                    of[node.operands[0]]
                }
                Op::Pad(_) | Op::Concatenate(_) | Op::DynamicUpdateSlice => {
                    node.operands.iter().map(|&x| of[x] + 1).max().unwrap_or(1)
                }
                Op::Gather { .. } => 2 + operands.sum::<u32>(),
                Op::Map(op) => scalar_cost(op) + operands.sum::<u32>(),
                _ => match reduction_steps(func, node) {
                    Some(steps) => steps.min(1000) as u32 * (2 + of[node.operands[0]]),
                    None => continue,
                },
            };
            of[node.results[0]] = cost.min(1 << 20);
        }
        Self { of, is_overwritten }
    }
}

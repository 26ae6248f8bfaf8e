//! Plans one function: finds memory for each stored value and turns each task into steps.

use itertools::Itertools;
use num_integer::lcm;
use rustc_hash::FxHashMap;
use xlift_hlo::{Func, NodeId, Op, Result, Value, ValueMap};

use super::arena::{Lifetime, aligned, pack};
use super::buffers::{BufferId, Buffers, Destination, Home, Transfer};
use super::control::Nested;
use super::{Operand, Packing, Place, Planner, Slot, Stage, Step};
use crate::fusion::{Fusion, Group, Task, base, fuse, sliding_dim};

/// Enough tiles to keep the cores evenly busy.
const MIN_TILES: usize = 16;

/// Steps that need `arena` to point at `arena_bytes` of their own.
#[derive(Clone)]
pub(super) struct Block {
    pub steps: Vec<Step>,
    pub arena: Slot,
    pub arena_bytes: usize,
}

/// A step whose buffers have no offsets yet.
enum Pending {
    Copy(Transfer),
    Group(Group),
    Slide { node: NodeId, dim: usize, slot: Slot },
    Nested { node: NodeId, nested: Nested, temporary: BufferId },
}

impl Planner<'_> {
    pub(super) fn block(&mut self, func: &Func, params: &[Slot], results: &[Destination]) -> Result<Block> {
        let tasks = fuse(func, self.target)?;
        let end = tasks.len();
        let mut last_use = ValueMap::new(func, None);
        for (now, task) in tasks.iter().enumerate() {
            operands(func, task).into_iter().for_each(|value| last_use[value] = Some(now));
        }
        func.results().iter().for_each(|&result| last_use[base(func, result)] = Some(end));

        let mut buffers = Buffers::new(func, last_use, params, results);
        for node in func.nodes() {
            if let Op::Constant(tensor) = &node.op
                && buffers.last_use(node.results[0]).is_some()
            {
                buffers.borrow(node.results[0], self.constant(tensor));
            }
        }
        let mut pending = Vec::new();
        for (now, task) in tasks.into_iter().enumerate() {
            self.find_buffers(func, task, now, &mut buffers, &mut pending)?;
        }
        pending.extend(buffers.deliver(results, end).into_iter().map(Pending::Copy));

        if self.packing == Packing::Separate {
            buffers.separate(|bytes| {
                let slot = self.slot();
                self.plan.temporaries.push((slot, bytes));
                slot
            });
        }
        let arena = self.slot();
        let (places, arena_bytes) = buffers.places(arena);
        let place = |buffer: BufferId| places[buffer].expect("only a group's own kernels use its tiles");
        let mut steps = Vec::new();
        for step in pending {
            match step {
                Pending::Copy(Transfer { from, to, bytes }) => {
                    steps.extend(self.copy(place(from), place(to), bytes))
                }
                Pending::Group(group) => {
                    steps.push(self.group(func, group, &|value| places[buffers.holding(value)]))
                }
                Pending::Slide { node, dim, slot } => {
                    let node = &func.nodes()[node];
                    let (whole, start) = (node.operands[0], node.operands[1 + dim]);
                    let (size, sliced) = (func.dims(whole)[dim], func.dims(node.results[0])[dim]);
                    let (stride, start) = (
                        func.ty(whole).bytes() / size,
                        (place(buffers.holding(start)), func.ty(start).dtype),
                    );
                    steps.push(Step::Bind(slot, place(buffers.holding(whole))));
                    steps.push(Step::Advance { slot, steps: start, max: size - sliced, stride });
                }
                Pending::Nested { node, nested, temporary } => {
                    let node = &func.nodes()[node];
                    let places = |values: &[Value]| {
                        values.iter().map(|&value| place(buffers.holding(value))).collect_vec()
                    };
                    let (operands, results) = (places(&node.operands), places(&node.results));
                    steps.extend(self.nested_steps(
                        func,
                        node,
                        nested,
                        &operands,
                        &results,
                        place(temporary),
                    ));
                }
            }
        }
        Ok(Block { steps, arena, arena_bytes })
    }

    fn find_buffers(
        &mut self,
        func: &Func,
        task: Task,
        now: usize,
        buffers: &mut Buffers,
        pending: &mut Vec<Pending>,
    ) -> Result<()> {
        let operands = operands(func, &task).into_iter().sorted_unstable().collect_vec();
        let is_repeated =
            |value| operands.get(operands.partition_point(|&other| other < value) + 1) == Some(&value);
        let mut output = |buffers: &mut Buffers, value: Value, updated: Option<Value>, home| match updated {
            Some(old) => pending
                .extend(buffers.update(old, value, now, is_repeated(base(func, old))).map(Pending::Copy)),
            None => buffers.create(value, now, home),
        };
        let step = match task {
            Task::Group(group) => {
                for fusion in &group {
                    for (k, &value) in fusion.outputs.iter().enumerate() {
                        let stays_inside =
                            group.len() > 1 && buffers.last_use(value).is_none_or(|last| last == now);
                        output(
                            buffers,
                            value,
                            fusion.updated.get(k).copied(),
                            if stays_inside { Home::Tile } else { Home::Arena },
                        );
                    }
                }
                Pending::Group(group)
            }
            Task::Node(id) if let Some(dim) = sliding_dim(func, &func.nodes()[id]) => {
                let (node, slot) = (&func.nodes()[id], self.slot());
                pending.push(Pending::Slide { node: id, dim, slot });
                pending.extend(buffers.view(node.operands[0], node.results[0], slot, now).map(Pending::Copy));
                return Ok(());
            }
            Task::Node(id) => {
                let node = &func.nodes()[id];
                let nested = self.nested(func, node)?;
                for (k, &value) in node.results.iter().enumerate() {
                    if nested.passes_through(k) {
                        buffers.share(node.operands[k], value);
                    } else {
                        output(
                            buffers,
                            value,
                            nested.updated[k].map(|operand| node.operands[operand]),
                            Home::Arena,
                        );
                    }
                }
                Pending::Nested {
                    node: id,
                    temporary: buffers.add(nested.temporary_bytes, now, now, Home::Arena),
                    nested,
                }
            }
        };
        pending.push(step);
        Ok(())
    }

    /// `whole` gives the place of each value that outlives its tile.
    fn group(&mut self, func: &Func, group: Group, whole: &dyn Fn(Value) -> Option<Place>) -> Step {
        let works = group.iter().map(|fusion| fusion.kernel.work()).collect_vec();
        let rows = works[0].units;
        let granule = works.iter().fold(1, |granule, work| lcm(granule, work.granule));
        let row_bytes = |value: Value| func.ty(value).bytes() / rows;

        let mut lifetimes: FxHashMap<Value, Lifetime> = FxHashMap::default();
        let mut busiest = 1;
        for (now, fusion) in group.iter().enumerate() {
            let values = || values(fusion).map(|(value, _)| base(func, value));
            busiest = values().map(row_bytes).sum::<usize>().max(busiest);
            for value in values().filter(|&value| whole(value).is_none()) {
                lifetimes
                    .entry(value)
                    .or_insert(Lifetime { bytes: row_bytes(value), first: now, last: now })
                    .last = now;
            }
        }
        let tile = match group.len() {
            1 => granule,
            _ => {
                (self.target.l1 / 2 / busiest).min(rows.div_ceil(MIN_TILES)).max(1).next_multiple_of(granule)
            }
        };
        let (locals, mut lifetimes): (Vec<_>, Vec<_>) =
            lifetimes.into_iter().sorted_unstable_by_key(|&(value, _)| value).unzip();
        lifetimes.iter_mut().for_each(|lifetime| lifetime.bytes *= tile.min(rows));
        let (offsets, tile_bytes) = pack(&lifetimes);
        let own_scratch = aligned(works.iter().map(|work| work.scratch).max().unwrap_or(0));

        let operand = |(value, offset): (Value, usize)| match (
            whole(value),
            locals.binary_search(&base(func, value)),
        ) {
            (None, Ok(i)) => {
                Operand::Tile { offset: own_scratch + offsets[i] + offset, row_bytes: row_bytes(value) }
            }
            (place, _) => Operand::Whole(place.expect("a value is whole or in a tile").plus(offset)),
        };
        let stages = group.into_iter().map(|fusion| {
            let (node, operands) = (&func.nodes()[fusion.node], values(&fusion).map(operand).collect());
            Stage {
                operands,
                kernel: self.kernel(fusion.kernel),
                op: node.op.name(),
                origin: node.origin.clone(),
            }
        });
        let stages = stages.collect();
        self.run(stages, tile, own_scratch + tile_bytes)
    }
}

/// The value and byte offset behind each of a kernel's pointers.
fn values(fusion: &Fusion) -> impl Iterator<Item = (Value, usize)> {
    let inputs = fusion.inputs.iter().map(|input| (input.value, input.offset));
    inputs.chain(fusion.outputs.iter().map(|&output| (output, 0)))
}

/// The memory that a task reads or updates, once for each time that it is named.
fn operands(func: &Func, task: &Task) -> Vec<Value> {
    match task {
        Task::Group(group) => {
            let inputs = group
                .iter()
                .flat_map(|f| f.inputs.iter().map(|input| input.value).chain(f.updated.iter().copied()));
            inputs.map(|value| base(func, value)).collect()
        }
        Task::Node(id) => func.nodes()[*id].operands.iter().map(|&value| base(func, value)).collect(),
    }
}

//! Runs the devices of a per-device program in lockstep, as one plain function.
//!
//! A value gets a leading dimension with a row for each combination of the atoms that it varies along.
//! One that is equal on all devices has none, and is computed once. Collectives become ordinary ops over
//! the rows, so no device ever waits for another.

mod batch;
mod boundary;
mod collective;
mod control;
mod rows;

use std::cell::RefCell;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{Builder, DType, Func, Node, Op, Region, Result, Tensor, Type, Value, ValueMap, evaluate_op};

pub use self::boundary::{Interface, Lockstep, stack, stack_alone};
pub use self::collective::Transfer;
use self::control::{Needs, Variant};
use crate::grid::Grid;
use crate::layout::{Split, holder, part_at, parts, union, without};

/// A value on every device.
#[derive(Clone)]
struct Stacked {
    value: Value,
    /// In mesh order.
    along: Split,
}

impl Stacked {
    fn uniform(value: Value) -> Self {
        Self { value, along: Split::new() }
    }
}

/// The devices that agree with the one at `first` in all but the `free` atoms.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Devices {
    first: usize,
    free: Split,
}

/// What all functions of one program share.
struct Context<'a> {
    grid: &'a Grid,
    /// The atoms that tell processes apart.
    remote: Split,
    is_traced: bool,
    transfers: RefCell<Vec<Transfer>>,
    needs: RefCell<FxHashMap<Region, Needs>>,
    regions: RefCell<FxHashMap<Variant, (Region, Vec<Split>)>>,
}

impl<'a> Context<'a> {
    fn new(grid: &'a Grid, remote: Split) -> Self {
        let (transfers, needs, regions) = Default::default();
        Self { grid, remote, is_traced: false, transfers, needs, regions }
    }
}

#[derive(Clone, Copy)]
struct Stacker<'a> {
    b: &'a Builder,
    context: &'a Context<'a>,
    devices: &'a Devices,
}

impl Stacker<'_> {
    fn func(&self, func: &Func, args: Vec<Stacked>) -> Result<Vec<Stacked>> {
        let mut stacked: ValueMap<Option<Stacked>> = ValueMap::new(func, None);
        func.params().iter().zip(args).for_each(|(&param, arg)| stacked[param] = Some(arg));
        let get = |stacked: &ValueMap<Option<Stacked>>, values: &[Value]| {
            values
                .iter()
                .map(|&value| stacked[value].clone().expect("operands precede their users"))
                .collect_vec()
        };
        for node in func.nodes() {
            self.b.set_origin(&node.origin);
            let results = self
                .node(func, node, &get(&stacked, &node.operands))
                .map_err(|error| error.at(&node.origin))?;
            node.results.iter().zip(results).for_each(|(&result, new)| stacked[result] = Some(new));
        }
        Ok(get(&stacked, func.results()))
    }

    fn node(&self, func: &Func, node: &Node, operands: &[Stacked]) -> Result<Vec<Stacked>> {
        let along = union(operands.iter().map(|operand| &operand.along));
        match &node.op {
            Op::DeviceId => {
                let id = |position| Ok(self.context.grid.device(position) as u128);
                return Ok(vec![self.table(&Type::scalar(DType::U32), &self.devices.free, id)?]);
            }
            Op::Collective(collective) if self.context.is_traced => {
                return Ok(vec![self.traced_collective(collective, &operands[0])?]);
            }
            Op::Collective(collective) => return Ok(vec![self.collective(collective, &operands[0])?]),
            op if op.is_control_flow() && (!along.is_empty() || self.needs(op).device) => {
                return self.control_flow(func, node, operands);
            }
            _ => {}
        }
        if along.is_empty() {
            let operands = operands.iter().map(|operand| operand.value).collect_vec();
            Ok(self.b.copy(func, node, &operands).into_iter().map(Stacked::uniform).collect())
        } else if let Some(folded) = self.fold(func, node, operands, &along)? {
            Ok(vec![folded])
        } else if let Some(results) = self.batch(func, node, operands, &along)? {
            Ok(results.into_iter().map(|value| Stacked { value, along: along.clone() }).collect())
        } else {
            self.unroll(func, node, operands, &along)
        }
    }

    /// The first device of each row.
    fn positions<'s>(&'s self, along: &'s Split) -> impl Iterator<Item = usize> + Clone + 's {
        (0..parts(along)).map(|row| holder(along, row, self.devices.first))
    }

    /// Drops the atoms that a table with a row for each combination of `along` does not depend on.
    fn compress<T: PartialEq + Clone>(&self, along: &Split, table: &[T]) -> (Split, Vec<T>) {
        let at = |position| &table[part_at(along, position)];
        let matters = |&(k, _): &(usize, _)| {
            let (block, run) = (parts(&along[k..]), parts(&along[k + 1..]));
            table.chunks(block).any(|block| !block.chunks(run).all_equal())
        };
        let fewer = along.iter().copied().enumerate().filter(matters).map(|(_, atom)| atom).collect();
        let table = self.positions(&fewer).map(|position| at(position).clone()).collect();
        (fewer, table)
    }

    /// A constant of one element, whose bits depend on the position.
    fn table(&self, ty: &Type, along: &Split, bits: impl Fn(usize) -> Result<u128>) -> Result<Stacked> {
        let (along, bits) =
            self.compress(along, &self.positions(along).map(bits).collect::<Result<Vec<_>>>()?);
        Ok(Stacked {
            value: self.b.constant(Tensor::from_bits(stacked_type(ty, &along), |row| bits[row])),
            along,
        })
    }

    fn constant(&self, x: &Stacked) -> Option<Tensor> {
        match &self.b.func().producer(x.value)?.op {
            Op::Constant(tensor) => Some(tensor.clone()),
            _ => None,
        }
    }

    /// Works out scalar arithmetic on the device's number, so that tiles are found at compile time.
    fn fold(&self, func: &Func, node: &Node, operands: &[Stacked], along: &Split) -> Result<Option<Stacked>> {
        let foldable = matches!(node.op, Op::Map(_) | Op::Reshape(_) | Op::DynamicSlice(_));
        let Some(ty) =
            node.results.first().map(|&result| func.ty(result)).filter(|ty| foldable && ty.count() == 1)
        else {
            return Ok(None);
        };
        let Some(tables) = operands.iter().map(|x| self.constant(x)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let bits = |position| {
            let row = |(i, table): (usize, &Tensor)| {
                let ty = func.ty(node.operands[i]);
                let start = part_at(&operands[i].along, position) * ty.bytes();
                Tensor::from_bytes(ty.clone(), table.bytes().slice(start..start + ty.bytes()))
            };
            let rows: Vec<Tensor> = tables.iter().enumerate().map(row).collect::<Result<_>>()?;
            Ok(evaluate_op(&node.op, &rows.iter().collect_vec(), std::slice::from_ref(ty))?[0].bits(0))
        };
        self.table(ty, along, bits).map(Some)
    }

    /// Emits a node once for each combination of the atoms in `over`.
    fn unroll(&self, func: &Func, node: &Node, operands: &[Stacked], over: &Split) -> Result<Vec<Stacked>> {
        let free = without(&self.devices.free, over);
        let mut runs = Vec::new();
        for first in self.positions(over) {
            let devices = Devices { first, free: free.clone() };
            let some = Stacker { devices: &devices, ..*self };
            let operands = operands
                .iter()
                .map(|x| some.spread(x, &without(&x.along, over)))
                .collect::<Result<Vec<_>>>()?;
            runs.push(some.node(func, node, &operands)?);
        }
        let join = |result: usize| {
            let inner = union(runs.iter().map(|run| &run[result].along));
            let rows = runs.iter().map(|run| self.rows(&run[result], &inner)).collect::<Result<Vec<_>>>()?;
            let joined = Stacked {
                value: self.b.concatenate(&rows, 0)?,
                along: over.iter().chain(&inner).copied().collect(),
            };
            self.spread(&joined, &union([over, &inner]))
        };
        (0..node.results.len()).map(join).collect()
    }

    /// The rows of `x` for each combination of `along`, under a leading dimension even if there is one row.
    fn rows(&self, x: &Stacked, along: &Split) -> Result<Value> {
        if x.along.is_empty() {
            return self.b.broadcast_to(x.value, &rows::with_leading(parts(along), &self.b.dims(x.value)));
        } else if x.along == *along {
            return Ok(x.value);
        }
        rows::take(
            self.b,
            x.value,
            &self.positions(along).map(|at| Some(part_at(&x.along, at))).collect_vec(),
        )
    }

    /// The inverse of [`Self::rows`].
    fn of_rows(&self, rows: Value, along: Split) -> Result<Stacked> {
        let value = if along.is_empty() { self.b.reshape(rows, &self.b.dims(rows)[1..])? } else { rows };
        Ok(Stacked { value, along })
    }

    /// The same value as one that varies along other atoms. Those that it loses are taken from the first device.
    fn spread(&self, x: &Stacked, along: &Split) -> Result<Stacked> {
        if x.along == *along { Ok(x.clone()) } else { self.of_rows(self.rows(x, along)?, along.clone()) }
    }
}

fn stacked_type(ty: &Type, along: &Split) -> Type {
    if along.is_empty() { ty.clone() } else { ty.with_dims(&rows::with_leading(parts(along), &ty.dims)) }
}

//! The form of each op that handles all rows at once.

use itertools::Itertools;
use xlift_hlo::{
    Binary, DType, Dims, DotDims, Func, IndexingDims, Node, Op, PadDim, Result, SliceDim, Value, Values,
    WindowDim,
};

use super::rows::{merge, take, to_tiles, unmerge, with_leading};
use super::{Stacked, Stacker};
use crate::flatten::clamp_start;
use crate::layout::{Split, part_at, parts};

impl Stacker<'_> {
    /// Returns `None` if the op has no such form for these operands.
    pub fn batch(
        &self,
        func: &Func,
        node: &Node,
        operands: &[Stacked],
        along: &Split,
    ) -> Result<Option<Values>> {
        let (b, count) = (self.b, parts(along));
        let uniform = |operands: &[Stacked]| operands.iter().all(|operand| operand.along.is_empty());
        let one = |value: Value| Ok(Some([value].into()));
        let (all, results) = (operands.len(), node.results.len());
        // The op, and how many of its operands get rows. The others must be the same on all devices.
        let (op, tensors) = match &node.op {
            Op::Map(_) | Op::Reinterpret(_) | Op::TopK(_) | Op::Barrier => (node.op.clone(), all),
            Op::Broadcast { dims, mapping } => {
                (Op::Broadcast { dims: with_leading(count, dims), mapping: with_row(mapping) }, 1)
            }
            Op::Reshape(dims) => (Op::Reshape(with_leading(count, dims)), 1),
            Op::Transpose(permutation) => (Op::Transpose(with_row(permutation)), 1),
            Op::Slice(slices) => (Op::Slice(after(SliceDim::from(0..count), slices)), 1),
            Op::Reverse(dims) => (Op::Reverse(shifted(dims)), 1),
            Op::Pad(padding) => (Op::Pad(after(PadDim::default(), padding)), 1),
            Op::Concatenate(dim) => (Op::Concatenate(dim + 1), all),
            Op::DynamicSlice(sizes) if !uniform(&operands[1..]) => {
                return Ok(self
                    .slice_each(&operands[0], &operands[1..], sizes, along)?
                    .map(|rows| [rows].into()));
            }
            Op::DynamicSlice(sizes) => (Op::DynamicSlice(with_leading(count, sizes)), 1),
            Op::DynamicUpdateSlice => (Op::DynamicUpdateSlice, 2),
            Op::Gather { dims, slice_sizes } if uniform(&operands[..1]) => {
                let op = Op::Gather { dims: with_index_rows(dims).into(), slice_sizes: slice_sizes.clone() };
                return one(b.op(op, &[operands[0].value, operands[1].value])?);
            }
            Op::Gather { dims, slice_sizes } => (
                Op::Gather { dims: with_batch_rows(dims).into(), slice_sizes: with_leading(1, slice_sizes) },
                all,
            ),
            Op::Scatter { dims, combiner } => {
                (Op::Scatter { dims: with_batch_rows(dims).into(), combiner: combiner.clone() }, all)
            }
            Op::Dot { dims, dtype } if uniform(&operands[1..]) && dims.lhs_batch.is_empty() => {
                let dims = DotDims { lhs_contracting: shifted(&dims.lhs_contracting), ..(**dims).clone() };
                (Op::Dot { dims: dims.into(), dtype: *dtype }, 1)
            }
            Op::Dot { dims, dtype } => {
                let dims = DotDims {
                    lhs_batch: with_row(&dims.lhs_batch),
                    rhs_batch: with_row(&dims.rhs_batch),
                    lhs_contracting: shifted(&dims.lhs_contracting),
                    rhs_contracting: shifted(&dims.rhs_contracting),
                };
                (Op::Dot { dims: dims.into(), dtype: *dtype }, all)
            }
            Op::Convolution { dims, .. } if uniform(&operands[1..]) && dims.batch_groups == 1 => {
                let images = merge(b, operands[0].value, 0, dims.input.batch)?;
                let result = b.op(node.op.clone(), &[images, operands[1].value])?;
                return one(unmerge(b, result, dims.output.batch, count, 0)?);
            }
            Op::Reduce { dims, combiner } => {
                (Op::Reduce { dims: shifted(dims), combiner: combiner.clone() }, results)
            }
            Op::ReduceWindow { window, combiner } => (
                Op::ReduceWindow { window: after(WindowDim::UNIT, window), combiner: combiner.clone() },
                results,
            ),
            Op::Scan { dim, reverse, combiner } => {
                (Op::Scan { dim: dim + 1, reverse: *reverse, combiner: combiner.clone() }, results)
            }
            Op::SelectAndScatter { window, select, combiner } => {
                let window = after(WindowDim::UNIT, window);
                (Op::SelectAndScatter { window, select: select.clone(), combiner: combiner.clone() }, 2)
            }
            Op::Sort { dim, less } => (Op::Sort { dim: dim + 1, less: less.clone() }, all),
            Op::Assert(_) => {
                return b.push(node.op.clone(), &[b.reduce(Binary::And, operands[0].value, &[0])?]).map(Some);
            }
            Op::Host(call) if call.routine.core_rank(0).is_some() => {
                let rows = operands.iter().map(|x| self.rows(x, along)).collect::<Result<Vec<_>>>()?;
                return b.host(call.routine.clone(), &rows).map(Some);
            }
            _ => return Ok(None),
        };
        if !uniform(&operands[tensors..]) {
            return Ok(None);
        }
        let mut args = operands[..tensors].iter().map(|x| self.rows(x, along)).collect::<Result<Values>>()?;
        if matches!(op, Op::DynamicSlice(_) | Op::DynamicUpdateSlice) {
            let dtype = node.operands.get(tensors).map_or(DType::I32, |&start| func.ty(start).dtype);
            args.push(b.scalar(dtype, 0));
        }
        args.extend(operands[tensors..].iter().map(|operand| operand.value));
        b.push(op, &args).map(Some)
    }

    /// A slice whose starts differ between devices, if they are constants.
    fn slice_each(
        &self,
        x: &Stacked,
        starts: &[Stacked],
        sizes: &[usize],
        along: &Split,
    ) -> Result<Option<Value>> {
        let Some(tables) = starts.iter().map(|start| self.constant(start)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let (b, rows) = (self.b, self.rows(x, &x.along)?);
        let (whole, sizes) = (b.dims(rows), with_leading(1, sizes));
        let corner = |position: usize| {
            let start = |d: usize| {
                clamp_start(tables[d].get(part_at(&starts[d].along, position)), whole[d + 1] - sizes[d + 1])
            };
            with_leading(part_at(&x.along, position), &(0..starts.len()).map(start).collect::<Dims>())
        };
        let corners = self.positions(along).map(corner).collect_vec();
        let on_grid =
            |at: &Dims| at.iter().zip(&sizes).all(|(at, &size)| size > 0 && at.is_multiple_of(size));
        if !on_grid(&whole) || !corners.iter().all(on_grid) {
            let slice = |at: &Dims| b.slice(rows, at.iter().zip(&sizes).map(|(&at, size)| at..at + size));
            return b.concatenate(&corners.iter().map(slice).collect::<Result<Vec<_>>>()?, 0).map(Some);
        }
        let grid: Dims = whole.iter().zip(&sizes).map(|(whole, size)| whole / size).collect();
        let tile = |at: &Dims| Some((0..grid.len()).fold(0, |tile, d| tile * grid[d] + at[d] / sizes[d]));
        let tiles = take(b, to_tiles(b, rows, &grid)?, &corners.iter().map(tile).collect_vec())?;
        b.reshape(tiles, &with_leading(corners.len(), &sizes[1..])).map(Some)
    }
}

/// Dimension numbers, once there is a leading dimension.
fn shifted(dims: &[usize]) -> Dims {
    dims.iter().map(|d| d + 1).collect()
}

fn with_row(dims: &[usize]) -> Dims {
    with_leading(0, &shifted(dims))
}

fn after<T: Clone>(first: T, rest: &[T]) -> Vec<T> {
    [&[first], rest].concat()
}

/// For indices and windows that have rows, and an operand that has none.
fn with_index_rows(dims: &IndexingDims) -> IndexingDims {
    IndexingDims {
        window: shifted(&dims.window),
        indices_batch: shifted(&dims.indices_batch),
        index_vector: dims.index_vector + 1,
        ..dims.clone()
    }
}

fn with_batch_rows(dims: &IndexingDims) -> IndexingDims {
    IndexingDims {
        collapsed: shifted(&dims.collapsed),
        operand_batch: with_row(&dims.operand_batch),
        indices_batch: with_row(&dims.indices_batch),
        index_map: shifted(&dims.index_map),
        ..with_index_rows(dims)
    }
}

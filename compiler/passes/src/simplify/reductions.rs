//! Rules for reductions.

use itertools::Itertools;
use xlift_hlo::{Binary, Builder, DType, Dims, Op, Region, Result, Value, Values};

use super::Simplifier;
use super::indexing::{is_pointwise, map_region};
use crate::scalar_region::{commutes, picks_first_best, plain_combiner};

/// The most elements in one partial result, when neighbours in memory are combined with each other.
const ROW_CHUNK: usize = 8192;

/// The same when they are not, so that each lane holds one running total and the rows stay in cache.
const COLUMN_CHUNK: usize = 256;

/// A dot with neither rows nor columns is a sum of products, which fuses with what surrounds it.
pub(super) fn inner_products(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let Op::Dot { dims, dtype } = op else { return Ok(None) };
    let result = s.result_types(op, operands)?.remove(0);
    let batch = dims.lhs_batch.len();
    let same_type = operands.iter().all(|&x| s.b.dtype(x) == *dtype);
    if result.dims[batch..].iter().any(|&size| size > 1)
        || !same_type
        || (dtype.bits() < 32 && *dtype != DType::Bool)
    {
        return Ok(None);
    }
    s.expand(operands, |b, args| {
        let line_up = |x, parts: [&[usize]; 3]| b.transpose(x, &parts.concat());
        let lhs =
            line_up(args[0], [&dims.lhs_batch, &dims.lhs_contracting, &dims.lhs_free(b.rank(args[0]))])?;
        let rhs =
            line_up(args[1], [&dims.rhs_batch, &dims.rhs_contracting, &dims.rhs_free(b.rank(args[1]))])?;
        let products = b.mul(lhs, b.reshape(rhs, &b.dims(lhs))?)?;
        Ok([b.reshape(b.reduce(Binary::Add, products, &(batch..b.rank(lhs)).collect_vec())?, &result.dims)?])
    })
}

/// Splits a long reduction into partial results and a reduction of those. That keeps a sum accurate and lets
/// threads share it. The split depends on the shape alone, so the bits do not depend on the threads.
pub(super) fn split_long(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let Op::Reduce { dims, combiner } = op else { return Ok(None) };
    let sizes = s.b.dims(operands[0]);
    let along_rows = sizes.iter().rposition(|&size| size > 1).is_some_and(|d| dims.contains(&d));
    let chunk = if along_rows { ROW_CHUNK } else { COLUMN_CHUNK };
    let dims: Dims = dims.iter().copied().sorted().collect();

    if dims.iter().map(|&d| sizes[d]).product::<usize>() <= 2 * chunk
        || !is_pointwise(combiner)
        // The chunks of a single dimension keep their order.
 || !(commutes(combiner) || dims.len() == 1 && picks_first_best(combiner))
    {
        return Ok(None);
    }
    // A chunk takes the reduced dimensions after `dims[at]` whole, and `room` steps of that one.
    let (mut at, mut room) = (dims.len() - 1, chunk);
    while sizes[dims[at]] <= room {
        room /= sizes[dims[at]];
        at -= 1;
    }
    let (dim, size) = (dims[at], sizes[dims[at]]);
    let divisors = (room.div_ceil(2)..=(2 * room).min(size)).filter(|&steps| size.is_multiple_of(steps));
    let steps = divisors.min_by_key(|steps| steps.abs_diff(room)).unwrap_or(room);
    s.expand(operands, |b, args| {
        let (inputs, starts) = args.split_at(args.len() / 2);
        let neutral: Values = match plain_combiner(combiner) {
            Some((_, identity)) => [b.scalar_like(starts[0], identity)][..].into(),
            None => starts.into(),
        };
        let whole = size - size % steps;
        let split = [&sizes[..dim], &[whole / steps, steps], &sizes[dim + 1..]].concat();
        let chunks = inputs.iter().map(|&x| b.reshape(b.slice_dim(x, dim, 0..whole)?, &split));
        let inner: Dims = dims[at..].iter().map(|d| d + 1).collect();
        let partial = reduce(b, combiner, chunks, &neutral, &inner)?;
        let mut totals = reduce(
            b,
            combiner,
            partial.into_iter().map(|partial| b.op(Op::Barrier, &[partial])),
            starts,
            &dims[..=at],
        )?;
        if whole < size {
            let rest = inputs.iter().map(|&x| b.slice_dim(x, dim, whole..size));
            totals.extend(reduce(b, combiner, rest, &neutral, &dims)?);
            totals = map_region(b, combiner, &totals)?;
        }
        Ok(totals)
    })
}

fn reduce(
    b: &Builder,
    combiner: &Region,
    inputs: impl Iterator<Item = Result<Value>>,
    starts: &[Value],
    dims: &[usize],
) -> Result<Values> {
    let operands: Values = inputs.chain(starts.iter().copied().map(Ok)).try_collect()?;
    b.push(Op::Reduce { dims: dims.into(), combiner: combiner.clone() }, &operands)
}

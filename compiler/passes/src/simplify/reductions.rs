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

const SHORT_ROW: usize = 32;

/// A dot with neither rows nor columns is a sum of products, which fuses with what surrounds it.
pub(super) fn inner_products(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let Op::Dot { dims, dtype } = op else { return Ok(None) };
    let result = s.result_types(op, operands)?.remove(0);
    let same_type = operands.iter().all(|&x| s.b.dtype(x) == *dtype);
    if result.dims[dims.lhs_batch.len()..].iter().any(|&size| size > 1)
        || !same_type
        || (dtype.bits() < 32 && *dtype != DType::Bool)
    {
        return Ok(None);
    }
    // The loops follow the layout of an operand that is not broadcast.
    let mut sides =
        [(0, &dims.lhs_batch, &dims.lhs_contracting), (1, &dims.rhs_batch, &dims.rhs_contracting)];
    if s.inspect(operands[0], |op, _| matches!(op, Op::Broadcast { .. }).then_some(())).is_some() {
        sides.reverse();
    }
    let [(lead, batch, contracting), (other, other_batch, other_contracting)] = sides;
    s.expand(operands, |b, args| {
        let pairs = batch.iter().chain(contracting).zip(other_batch.iter().chain(other_contracting));
        let paired = pairs.sorted().map(|(_, &d)| d).collect_vec();
        let order = paired.iter().copied().chain((0..b.rank(args[other])).filter(|d| !paired.contains(d)));
        let lined_up = b.reshape(b.transpose(args[other], &order.collect_vec())?, &b.dims(args[lead]))?;
        let summed = (0..b.rank(args[lead])).filter(|d| !batch.contains(d)).collect_vec();
        let sums = b.reduce(Binary::Add, b.mul(args[lead], lined_up)?, &summed)?;
        let order = batch.iter().map(|d| batch.iter().filter(|&other| other < d).count()).collect_vec();
        Ok([b.reshape(b.transpose(sums, &order)?, &result.dims)?])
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
    // Rows too short for vectors are taken several abreast.
    let row: usize = sizes[dim + 1..].iter().product();
    let is_short = (2..SHORT_ROW).contains(&row) && dims[..] == Vec::from_iter(0..=dim) && commutes(combiner);
    let abreast = if is_short { 1 << (4 * SHORT_ROW / row).min(size / room).ilog2() } else { 1 };
    let divisors =
        (room.div_ceil(2)..=(2 * room).min(size)).filter(|&steps| size.is_multiple_of(steps * abreast));
    let steps = divisors.min_by_key(|steps| steps.abs_diff(room)).unwrap_or(room);
    s.expand(operands, |b, args| {
        let (inputs, starts) = args.split_at(args.len() / 2);
        let neutral: Values = match plain_combiner(combiner) {
            Some((_, identity)) => [b.scalar_like(starts[0], identity)][..].into(),
            None => starts.into(),
        };
        let whole = size - size % (steps * abreast);
        let split = [&sizes[..dim], &[whole / steps / abreast, steps, abreast], &sizes[dim + 1..]].concat();
        let chunks = inputs.iter().map(|&x| b.reshape(b.slice_dim(x, dim, 0..whole)?, &split));
        let inner: Dims = dims[at..].iter().map(|&d| if d == dim { d + 1 } else { d + 2 }).collect();
        let partial = reduce(b, combiner, chunks, &neutral, &inner)?;
        let mut totals = reduce(
            b,
            combiner,
            partial.into_iter().map(|partial| b.op(Op::Barrier, &[partial])),
            starts,
            &[&dims[..=at], &[dim + 1]].concat(),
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

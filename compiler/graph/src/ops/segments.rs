//! Sums over segments, and ops whose number of results depends on their data. Such a number is asked for
//! as a compile-time value, so the rest of the op has static shapes.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Result, Type, Value, bail, ensure};

use super::indexing::{scatter_rows, take, unravel};
use super::reduction::scan;
use super::searching::{find, sorted};
use super::shape::pick;
use super::{Counted, Named, OpDef, many, one};
use crate::lower::Call;

/// The size of each is found by a run of its own.
const MAX_PARTITIONS: usize = 1024;

pub(super) const OPS: &[OpDef] = &[
    one(
        "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax \
         SegmentSumV2 SegmentProdV2 SegmentMinV2 SegmentMaxV2",
        |c| c.args().and_then(|[x, ids]| reduce_segments(c, x, ids, c.size(2)?)),
    ),
    one("SegmentSum SegmentMean SegmentProd SegmentMin SegmentMax", |c| {
        c.args().and_then(|[x, ids]| reduce_segments(c, x, ids, past_largest(c, ids)?))
    })
    .data_dependent(),
    one("SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN", |c| sparse(c, past_largest(c, c.arg(2)?)?))
        .data_dependent(),
    one(
        "SparseSegmentSumWithNumSegments SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
        |c| sparse(c, c.size(3)?),
    ),
    one("SparseSegmentSumGrad SparseSegmentMeanGrad SparseSegmentSqrtNGrad", sparse_gradient),
    one("Bincount DenseBincount", count_bins),
    one("HistogramFixedWidth", |c| {
        let ([values, range], count) = (c.args()?, c.size(2)?);
        let ends = [pick(c, range, 0, 0)?, pick(c, range, 0, 1)?];
        c.require(c.lt(ends[0], ends[1])?, "the range is empty")?;
        let bins = c.formula([values, ends[0], ends[1]], |operands| {
            let [x, low, high] = operands.map(|operand| operand.convert(DType::F64));
            ((x.max(low) - low) / ((high - low) / count)).min(count as f64 - 1.0).convert(DType::I64)
        })?;
        segment_sizes(c, bins, count, c.attr_or("dtype", DType::I32)?)
    }),
    one("Where", positions_of_truth).data_dependent(),
    many("Unique UniqueV2", Named("y idx"), |c| Ok(unique(c)?.into())).data_dependent(),
    many("UniqueWithCounts UniqueWithCountsV2", Named("y idx count"), |c| {
        let [values, ids] = unique(c)?;
        Ok(vec![values, ids, segment_sizes(c, ids, c.dims(values)[0], c.dtype(ids))?])
    })
    .data_dependent(),
    many("DynamicPartition", Counted("num_partitions"), |c| {
        let [x, ids] = c.args()?;
        let count = c.attr("num_partitions")?;
        ensure!(count <= MAX_PARTITIONS, "{count} partitions are over the limit of {MAX_PARTITIONS}");
        c.require_below(ids, count, "a partition")?;
        (0..count).map(|i| compress(c, x, c.formula([ids], |[id]| id.eq(i))?)).collect()
    })
    .data_dependent(),
    many("ListDiff", Named("out idx"), |c| {
        let [x, y] = c.args()?;
        let kept = c.not(find(c, y, x)?[0])?;
        let positions = c.positions(c.attr_or("out_idx", DType::I32)?, &c.shape::<1>(x)?, 0)?;
        Ok(vec![compress(c, x, kept)?, compress(c, positions, kept)?])
    })
    .data_dependent(),
    one("DynamicStitch ParallelDynamicStitch", stitch),
];

pub(super) fn past_largest(c: &Call<'_>, ids: Value) -> Result<usize> {
    c.require(c.formula([ids], |[id]| id.ge(0))?, "an index is negative")?;
    c.known_size(c.formula([c.reduce(Binary::Max, c.flat(ids)?, &[0])?], |[id]| id.max(-1) + 1)?)
}

/// `count` rows like those of `x` after its first `leading` dimensions.
fn rows_like(c: &Call<'_>, x: Value, leading: usize, count: usize) -> Result<Type> {
    let dims = c.dims(x);
    let Some(row) = dims.get(leading..) else { bail!("{} has fewer dimensions than its indices", c.ty(x)) };
    Ok(Type::new(c.dtype(x), &[&[count], row].concat()))
}

pub(super) fn segment_sizes(c: &Call<'_>, ids: Value, count: usize, dtype: DType) -> Result<Value> {
    scatter_rows(c, c.full(&Type::new(dtype, &[count]), 0)?, ids, c.scalar(dtype, 1), Some(Binary::Add))
}

/// The op's name says how to reduce. A negative id drops its row.
fn reduce_segments(c: &Call<'_>, x: Value, ids: Value, count: usize) -> Result<Value> {
    let (is, dtype) = (|word| c.node.op.contains(word), c.dtype(x));
    let (x, empty_is_zero) = (c.widened(x)?, !is("Unsorted") && !is("V2"));
    let largest = dtype.float_format().filter(|_| !empty_is_zero).map(|format| format.max_finite());
    let (op, finite_start) = match () {
        () if is("Prod") => (Binary::Mul, None),
        () if is("Min") => (Binary::Min, largest),
        () if is("Max") => (Binary::Max, largest.map(|largest| -largest)),
        () => (Binary::Add, None),
    };
    let start = finite_start.map(Into::into).or(op.identity(dtype)).unwrap_or(0.into());
    c.require(
        c.formula([ids], |[id]| id.convert(DType::I64).lt(count))?,
        &format!("a segment is not below {count}"),
    )?;
    let totals = scatter_rows(c, c.full(&rows_like(c, x, c.rank(ids), count)?, start)?, ids, x, Some(op))?;
    let with_sizes = || Ok([totals, c.along(segment_sizes(c, ids, count, c.dtype(x))?, 0, totals)?]);
    let result = match op {
        Binary::Min | Binary::Max if empty_is_zero => {
            c.formula(with_sizes()?, |[total, n]| n.eq(0).select(0, total))?
        }
        _ if is("Mean") => c.formula(with_sizes()?, |[total, n]| total / n.max(1))?,
        _ if is("SqrtN") => c.formula(with_sizes()?, |[total, n]| total / n.max(1).sqrt())?,
        _ => totals,
    };
    c.convert(result, dtype)
}

fn sparse(c: &Call<'_>, count: usize) -> Result<Value> {
    reduce_segments(c, super::indexing::gather(c, c.arg(0)?, 0)?, c.arg(2)?, count)
}

fn sparse_gradient(c: &Call<'_>) -> Result<Value> {
    let [gradient, indices, ids] = c.args()?;
    let sizes = segment_sizes(c, ids, c.dims(gradient).first().copied().unwrap_or(0), c.dtype(gradient))?;
    let shares = c.formula([gradient, c.along(sizes, 0, gradient)?], |[g, n]| match &*c.node.op {
        "SparseSegmentSumGrad" => g,
        "SparseSegmentMeanGrad" => g / n.max(1),
        _ => g / n.max(1).sqrt(),
    })?;
    let zeros = c.full(&rows_like(c, gradient, 1, c.size(3)?)?, 0)?;
    scatter_rows(c, zeros, indices, take(c, shares, ids, 0, 0)?, Some(Binary::Add))
}

fn count_bins(c: &Call<'_>) -> Result<Value> {
    let ([values, _, weights], size) = (c.args()?, c.size(1)?);
    let by_row = &*c.node.op == "DenseBincount" && c.rank(values) == 2;
    let rows = if by_row { c.dims(values)[0] } else { 1 };
    c.require(c.formula([values], |[x]| x.ge(0))?, "a value is negative")?;
    let row = if by_row { c.positions(DType::I64, &c.dims(values), 0)? } else { c.scalar(DType::I64, 0) };
    let bins =
        c.formula([c.convert(values, DType::I64)?, row], |[x, row]| x.ge(size).select(-1, row * size + x))?;
    let is_binary = c.flag("binary_output");
    let amounts = if is_binary || c.ty(weights).count() == 0 { c.scalar_like(weights, 1) } else { weights };
    let zeros = c.full(&Type::new(c.dtype(weights), &[rows.saturating_mul(size)]), 0)?;
    let counts = scatter_rows(c, zeros, bins, amounts, (!is_binary).then_some(Binary::Add))?;
    if by_row { c.reshape(counts, &[rows, size]) } else { Ok(counts) }
}

/// For each element of a vector of flags, how many are set up to and including it, less one.
fn ranks(c: &Call<'_>, flags: Value) -> Result<(Value, usize)> {
    let ones = c.convert(flags, DType::I64)?;
    let ranks = c.formula([scan(c, Binary::Add, ones, 0, false)?], |[total]| total - 1)?;
    Ok((ranks, c.known_size(c.sum(ones, &[0])?)?))
}

/// The rows of `x` where `mask`, which has its leading dimensions, is set.
pub(super) fn compress(c: &Call<'_>, x: Value, mask: Value) -> Result<Value> {
    let flags = c.flat(mask)?;
    let (ranks, count) = ranks(c, flags)?;
    let places = c.select(flags, ranks, c.scalar(DType::I64, -1))?;
    let rows = c.reshape(x, &rows_like(c, x, c.rank(mask), c.ty(mask).count())?.dims)?;
    scatter_rows(c, c.full(&rows_like(c, rows, 1, count)?, 0)?, places, rows, None)
}

fn positions_of_truth(c: &Call<'_>) -> Result<Value> {
    let mask = c.pointwise(|[x]| x.ne(0))?;
    let offsets = compress(c, c.positions(DType::I64, &[c.ty(mask).count()], 0)?, c.flat(mask)?)?;
    unravel(c, offsets, &c.dims(mask))
}

/// The distinct values in order of first appearance, and the position of each element among them.
fn unique(c: &Call<'_>) -> Result<[Value; 2]> {
    let x = c.arg(0)?;
    let [sorted, origins] = sorted(c, x)?;
    let here = c.iota(c.ty(origins), 0)?;
    // The sort is stable, so each run of equal values begins with the first to appear.
    let previous = c.pad_dim(sorted, c.scalar_like(x, 0), 0, 1, -1)?;
    let run_starts = scan(c, Binary::Max, c.only_where(c.ne(sorted, previous)?, here)?, 0, false)?;
    let firsts = scatter_rows(c, here, origins, take(c, origins, run_starts, 0, 0)?, None)?;
    let is_first = c.eq(firsts, here)?;
    let ids = take(c, ranks(c, is_first)?.0, firsts, 0, 0)?;
    Ok([compress(c, x, is_first)?, c.convert(ids, c.attr_or("out_idx", DType::I32)?)?])
}

fn stitch(c: &Call<'_>) -> Result<Value> {
    let count = c.inputs.len() / 2;
    ensure!(count > 0, "there is nothing to stitch");
    let (indices, parts) = (c.arg_range(0..count)?, c.arg_range(count..2 * count)?);
    let all: Vec<_> = indices.iter().map(|&ids| c.flat(ids)).try_collect()?;
    let ty = rows_like(c, parts[0], c.rank(indices[0]), past_largest(c, c.concatenate(&all, 0)?)?)?;
    indices
        .into_iter()
        .zip(parts)
        .try_fold(c.full(&ty, 0)?, |x, (ids, part)| scatter_rows(c, x, ids, part, None))
}

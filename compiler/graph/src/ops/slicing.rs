//! Slices, splits and padding. A slice's size must be known at compile time, but its start need not be.

use itertools::{Itertools, izip};
use xlift_hlo::{DType, Dims, PadDim, Result, SliceDim, Type, Value, Values, bail, ensure};

use super::shape::pick;
use super::{Counted, OpDef, many, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("Slice", slice),
    one("StridedSlice", |c| c.arg(0).and_then(|x| Strided::new(c, &c.dims(x))?.read(c, x))),
    one("StridedSliceGrad", |c| {
        let (dims, gradient) = (c.sizes(0)?, c.arg(4)?);
        let strided = Strided::new(c, &dims)?;
        match strided.starts {
            None => strided.spread(c, gradient, &dims),
            Some(_) => strided.write(c, c.full(&Type::new(c.dtype(gradient), &dims), 0)?, gradient),
        }
    }),
    one("TensorStridedSliceUpdate", |c| assign_slice(c, c.arg(0)?)),
    many("Split", Counted("num_split"), |c| {
        c.arg(1).and_then(|x| split_evenly(c, x, c.axis(0, x)?, c.attr("num_split")?))
    }),
    many("SplitV", Counted("num_split"), split_unevenly),
    one("Pad", |c| c.arg(0).and_then(|x| c.pad(x, c.scalar_like(x, 0), paddings(c, 1)?))),
    one("PadV2", |c| c.pad(c.arg(0)?, c.arg(2)?, paddings(c, 1)?)),
    one("MirrorPad", |c| mirror(c, mirror_pad)),
    one("MirrorPadGrad", |c| mirror(c, mirror_fold)),
    one("SpaceToBatchND", space_to_batch),
    one("BatchToSpaceND", batch_to_space),
];

fn slice(c: &Call<'_>) -> Result<Value> {
    let ([x, begin], sizes) = (c.args()?, c.ints(2)?);
    let dims = c.dims(x);
    ensure!(
        c.dims(begin)[..] == [dims.len()] && sizes.len() == dims.len(),
        "each dimension needs a start and a size"
    );
    if c.evaluate(begin).is_none() && sizes.iter().all(|&size| size >= 0) {
        let sizes = c.sizes(2)?;
        let starts: Values = (0..dims.len()).map(|d| pick(c, begin, 0, d)).try_collect()?;
        let part = c.dynamic_slice(x, &starts, &sizes)?;
        izip!(starts, dims, sizes)
            .try_for_each(|(start, dim, size)| c.require_below(start, dim - size + 1, "a start"))?;
        return Ok(part);
    }
    let range = |(start, size, dim): (usize, i64, usize)| {
        start..usize::try_from(size).map_or(dim, |size| start + size)
    };
    c.slice(x, izip!(c.sizes(1)?, sizes, dims).map(range))
}

/// What `x[…]` selects, as inputs 1 to 3 and the masks give it.
#[derive(Default)]
struct Strided {
    /// With positive strides.
    ranges: Vec<SliceDim>,
    reversed: Dims,
    /// The result's, with new axes added and indexed ones removed.
    dims: Dims,
    /// If some indices are only known at run time, the start of every range. No range is then strided.
    starts: Option<Values>,
}

impl Strided {
    fn new(c: &Call<'_>, dims: &[usize]) -> Result<Self> {
        let strides = c.ints(3)?;
        ensure!(strides.len() < 64, "a slice has at most 63 entries");
        let masks = ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"];
        let [open_start, open_end, ellipsis, new_axis, indexed] =
            masks.map(|name| c.node.attrs.get::<i64>(name).unwrap_or(0) & ((1 << strides.len()) - 1));
        let has = |mask: i64, i: usize| mask >> i & 1 == 1;
        let plain = (open_start & open_end) | ellipsis | new_axis | indexed;
        let only_indexes = (0..strides.len()).all(|i| has(plain, i) && strides[i] == 1);
        let is_dynamic = only_indexes && c.evaluate(c.arg(1)?).is_none();
        let bounds = |i, unused| if unused { Ok(vec![0; strides.len()]) } else { c.ints(i) };
        let (begin, end) = (bounds(1, is_dynamic)?, bounds(2, only_indexes)?);
        ensure!(
            begin.len() == strides.len() && end.len() == strides.len(),
            "begin, end and strides differ in length"
        );
        ensure!(ellipsis.count_ones() <= 1, "a slice may have one ellipsis");
        let Some(skipped) =
            dims.len().checked_sub(strides.len() - (ellipsis | new_axis).count_ones() as usize)
        else {
            bail!("the slice has more entries than the shape {dims:?}")
        };

        let (mut this, mut starts) = (Self::default(), Vec::new());
        for i in 0..strides.len() {
            let d = this.ranges.len();
            if has(ellipsis, i) {
                this.keep(&dims[d..d + skipped]);
            } else if has(new_axis, i) {
                this.dims.push(1);
            } else if has(indexed, i) {
                let index = crate::lower::axis_of(begin[i], dims[d]);
                let Ok(index) = index else {
                    bail!("the index {} is outside dimension {d} of {dims:?}", begin[i])
                };
                this.ranges.push((index..index + 1).into());
                starts.push((d, i));
            } else {
                let bound = |open: i64, values: &[i64]| (!has(open, i)).then(|| values[i]);
                this.cut(dims[d], bound(open_start, &begin), bound(open_end, &end), strides[i])?;
            }
        }
        this.keep(&dims[this.ranges.len()..]);
        if is_dynamic {
            let mut all = Values::from_elem(c.scalar(c.dtype(c.arg(1)?), 0), dims.len());
            for (d, i) in starts {
                all[d] = c.formula([pick(c, c.arg(1)?, 0, i)?], |[i]| i.lt(0).select(i + dims[d], i))?;
                c.require_below(all[d], dims[d], "an index")?;
            }
            this.starts = Some(all);
        }
        Ok(this)
    }

    fn keep(&mut self, sizes: &[usize]) {
        self.ranges.extend(sizes.iter().map(|&size| SliceDim::from(0..size)));
        self.dims.extend_from_slice(sizes);
    }

    /// Adds `begin:end:stride` as Python means it.
    fn cut(&mut self, size: usize, begin: Option<i64>, end: Option<i64>, stride: i64) -> Result<()> {
        ensure!(stride != 0, "a stride cannot be zero");
        let size = size as i64;
        let (low, high) = if stride > 0 { (0, size) } else { (-1, size - 1) };
        let place = |bound: i64| (if bound < 0 { bound + size } else { bound }).clamp(low, high);
        let (first, last) = if stride > 0 { (low, high) } else { (high, low) };
        let (first, last) = (begin.map_or(first, place), end.map_or(last, place));
        let count = ((last - first + stride - stride.signum()) / stride).max(0);
        let start = if count == 0 { 0 } else { first.min(first + (count - 1) * stride) };
        let limit = start + ((count - 1) * stride.abs() + 1).max(0);
        self.reversed.extend((stride < 0).then_some(self.ranges.len()));
        let stride = if count > 1 { stride.unsigned_abs() as usize } else { 1 };
        self.ranges.push(SliceDim { start: start as usize, limit: limit as usize, stride });
        self.dims.push(count as usize);
        Ok(())
    }

    fn sizes(&self) -> Dims {
        self.ranges.iter().map(|range| (range.limit - range.start).div_ceil(range.stride)).collect()
    }

    fn read(&self, c: &Call<'_>, x: Value) -> Result<Value> {
        let part = match &self.starts {
            Some(starts) => c.dynamic_slice(x, starts, &self.sizes())?,
            None => c.slice(x, self.ranges.iter().copied())?,
        };
        c.reshape(c.reverse(part, &self.reversed)?, &self.dims)
    }

    fn oriented(&self, c: &Call<'_>, part: Value) -> Result<Value> {
        c.reverse(c.reshape(c.broadcast_to(part, &self.dims)?, &self.sizes())?, &self.reversed)
    }

    /// Puts `part` in its place among zeros.
    fn spread(&self, c: &Call<'_>, part: Value, dims: &[usize]) -> Result<Value> {
        let around = |(range, &size): (&SliceDim, &usize)| PadDim {
            low: range.start as i64,
            high: (size - range.limit) as i64,
            interior: range.stride - 1,
        };
        c.pad(self.oriented(c, part)?, c.scalar_like(part, 0), self.ranges.iter().zip(dims).map(around))
    }

    fn write(&self, c: &Call<'_>, x: Value, part: Value) -> Result<Value> {
        if self.ranges.iter().any(|range| range.stride > 1) {
            let is_written = self.spread(c, c.scalar(DType::Bool, true), &c.dims(x))?;
            return c.select(is_written, self.spread(c, part, &c.dims(x))?, x);
        }
        let fixed = || self.ranges.iter().map(|range| c.scalar(DType::I64, range.start)).collect();
        c.dynamic_update_slice(x, self.oriented(c, part)?, &self.starts.clone().unwrap_or_else(fixed))
    }
}

/// `x` with input 4 in the slice that inputs 1 to 3 give.
pub(super) fn assign_slice(c: &Call<'_>, x: Value) -> Result<Value> {
    Strided::new(c, &c.dims(x))?.write(c, x, c.arg(4)?)
}

pub(super) fn split_evenly(c: &Call<'_>, x: Value, axis: usize, count: usize) -> Result<Vec<Value>> {
    let size = c.dims(x)[axis];
    let divides = (1..crate::function::MAX_NODES).contains(&count) && size.is_multiple_of(count);
    ensure!(divides, "axis {axis} of {} does not divide into {count} parts", c.ty(x));
    (0..count).map(|i| c.slice_dim(x, axis, i * (size / count)..(i + 1) * (size / count))).collect()
}

fn split_unevenly(c: &Call<'_>) -> Result<Vec<Value>> {
    let (x, sizes) = (c.arg(0)?, c.ints(1)?);
    let axis = c.axis(2, x)?;
    let whole = c.dims(x)[axis];
    let given = sizes.iter().fold(0_usize, |sum, &size| sum.saturating_add(size.max(0) as usize));
    let mut end = 0;
    let part = |&size: &i64| {
        let start = end;
        end += size.try_into().unwrap_or(whole.saturating_sub(given));
        c.slice_dim(x, axis, start..end)
    };
    let parts = sizes.iter().map(part).try_collect()?;
    ensure!(end == whole, "the sizes {sizes:?} do not add up to {whole}");
    Ok(parts)
}

fn paddings(c: &Call<'_>, i: usize) -> Result<Vec<PadDim>> {
    let amounts = c.ints(i)?;
    let valid = amounts.len().is_multiple_of(2) && amounts.iter().all(|amount| (0..1 << 40).contains(amount));
    ensure!(valid, "{amounts:?} must be pairs of amounts that are not negative");
    Ok(amounts.into_iter().tuples().map(|(low, high)| PadDim { low, high, interior: 0 }).collect())
}

/// Takes a tensor, a dimension, its two amounts, and 1 if the edge itself is not repeated.
type Mirror = fn(&Call<'_>, Value, usize, [usize; 2], usize) -> Result<Value>;

fn mirror(c: &Call<'_>, step: Mirror) -> Result<Value> {
    let (x, paddings, edge) = (c.arg(0)?, paddings(c, 1)?, usize::from(c.attr::<&str>("mode")? == "REFLECT"));
    ensure!(paddings.len() == c.rank(x), "{} needs a pair of amounts for each dimension", c.ty(x));
    let mut padded = paddings.iter().enumerate().filter(|(_, pad)| pad.low + pad.high > 0);
    padded.try_fold(x, |x, (d, pad)| step(c, x, d, [pad.low as usize, pad.high as usize], edge))
}

fn mirror_pad(c: &Call<'_>, x: Value, d: usize, [low, high]: [usize; 2], edge: usize) -> Result<Value> {
    let size = c.dims(x)[d];
    ensure!(low.max(high) + edge <= size, "dimension {d} of {} is too short to mirror", c.ty(x));
    let image = |range| c.reverse(c.slice_dim(x, d, range)?, &[d]);
    c.concatenate(&[image(edge..edge + low)?, x, image(size - edge - high..size - edge)?], d)
}

fn mirror_fold(c: &Call<'_>, x: Value, d: usize, [low, high]: [usize; 2], edge: usize) -> Result<Value> {
    let size = c.dims(x)[d].saturating_sub(low + high);
    ensure!(low.max(high) + edge <= size, "dimension {d} of {} is too short to fold", c.ty(x));
    let folded = |start: usize, length: usize, at: usize| {
        let image = c.reverse(c.slice_dim(x, d, start..start + length)?, &[d])?;
        c.pad_dim(image, c.scalar_like(x, 0), d, at as i64, (size - at - length) as i64)
    };
    let ends = c.add(folded(0, low, edge)?, folded(low + size, high, size - edge - high)?)?;
    c.add(c.slice_dim(x, d, low..low + size)?, ends)
}

/// The block's sizes, the padding of every dimension, and the order that brings the blocks' dimensions first
/// once each spatial dimension is split in two.
fn blocking(c: &Call<'_>, x: Value) -> Result<(Dims, Vec<PadDim>, Dims)> {
    let (block, mut padding) = (c.sizes(1)?, paddings(c, 2)?);
    let (n, rank) = (block.len(), c.rank(x));
    ensure!(
        padding.len() == n && n < rank && !block.contains(&0),
        "the block {block:?} does not suit {}",
        c.ty(x)
    );
    padding.insert(0, PadDim::default());
    padding.resize(rank, PadDim::default());
    let order =
        (0..n).map(|i| 2 * i + 2).chain([0]).chain((0..n).map(|i| 2 * i + 1)).chain(2 * n + 1..rank + n);
    Ok((block, padding, order.collect()))
}

fn space_to_batch(c: &Call<'_>) -> Result<Value> {
    let x = c.arg(0)?;
    let (block, padding, order) = blocking(c, x)?;
    let x = c.pad(x, c.scalar_like(x, 0), padding)?;
    let (mut split, mut joined) = (c.dims(x), c.dims(x));
    for (i, &size) in block.iter().enumerate().rev() {
        split[i + 1] /= size;
        split.insert(i + 2, size);
        (joined[0], joined[i + 1]) = (joined[0].saturating_mul(size), split[i + 1]);
    }
    c.reshape(c.transpose(c.reshape(x, &split)?, &order)?, &joined)
}

fn batch_to_space(c: &Call<'_>) -> Result<Value> {
    let x = c.arg(0)?;
    let (block, crops, order) = blocking(c, x)?;
    let mut joined = c.dims(x);
    joined[0] /= block.iter().product::<usize>();
    let split = c.reshape(x, &[&block[..], &joined].concat())?;
    block.iter().enumerate().for_each(|(i, size)| joined[i + 1] *= size);
    let inverse: Dims = (0..order.len()).sorted_by_key(|&d| order[d]).collect();
    let crops = crops.into_iter().map(|crop| PadDim { low: -crop.low, high: -crop.high, interior: 0 });
    c.pad(c.reshape(c.transpose(split, &inverse)?, &joined)?, c.scalar_like(x, 0), crops)
}

//! Splits, padding, and the moves between space and batch that pad.

use itertools::Itertools;
use xlift_hlo::{Dims, PadDim, Result, Value, ensure};

use super::{Counted, OpDef, many, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    many("Split", Counted("num_split"), |c| {
        c.arg(1).and_then(|x| split_evenly(c, x, c.axis(0, x)?, c.attr("num_split")?))
    }),
    many("SplitV", Counted("num_split"), split_unevenly),
    one("Pad", |c| c.arg(0).and_then(|x| c.pad(x, c.scalar_like(x, 0), paddings(c, 1)?))),
    one("PadV2", |c| c.pad(c.arg(0)?, c.arg(2)?, paddings(c, 1)?)),
    one("MirrorPad", |c| mirror(c, mirror_pad)),
    one("MirrorPadGrad", |c| mirror(c, mirror_fold)),
    one("SpaceToBatch SpaceToBatchND", space_to_batch),
    one("BatchToSpace BatchToSpaceND", batch_to_space),
];

pub(super) fn split_evenly(c: &Call<'_>, x: Value, axis: usize, count: usize) -> Result<Vec<Value>> {
    let size = c.dims(x)[axis];
    let divides = count > 0 && size.is_multiple_of(count);
    ensure!(divides, "axis {axis} of {} does not divide into {count} parts", c.ty(x));
    (0..count).map(|i| c.slice_dim(x, axis, i * (size / count)..(i + 1) * (size / count))).collect()
}

fn split_unevenly(c: &Call<'_>) -> Result<Vec<Value>> {
    let (x, sizes) = (c.arg(0)?, c.ints(1)?);
    let axis = c.axis(2, x)?;
    let whole = c.dims(x)[axis];
    let given = sizes.iter().fold(0_usize, |sum, &size| sum.saturating_add(size.max(0) as usize));
    ensure!(sizes.len() == c.attr_or("num_split", sizes.len())?, "there must be a size for each part");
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
    let (block, mut padding) = match c.node.op.ends_with("ND") {
        true => (c.sizes(1)?, paddings(c, 2)?),
        false => ([c.attr("block_size")?; 2].into(), paddings(c, 1)?),
    };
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

/// `x` with its last dimensions cut or padded to these sizes.
pub(super) fn fitted(c: &Call<'_>, x: Value, sizes: &[usize]) -> Result<Value> {
    let (first, dims) = (c.last(x, sizes.len())?, c.dims(x));
    let extra = |d: usize| d.checked_sub(first).map_or(0, |i| sizes[i] as i64 - dims[d] as i64);
    c.pad(x, c.scalar_like(x, 0), (0..dims.len()).map(|d| PadDim { high: extra(d), ..PadDim::default() }))
}

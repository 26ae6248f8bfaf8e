//! Constants, identities, and ops that describe or rearrange shapes.

use itertools::Itertools;
use xlift_hlo::{DType, Dims, MAX_RANK, Number, Op, Result, Tensor, Type, Value, bail, ensure};

use super::indexing::take;
use super::{Counted, Named, OnePerInput, OpDef, Single, any, many, one};
use crate::lower::{Call, axis_of, broadcast_dims};
use crate::{Attr, Datum, Shape};

pub(super) const OPS: &[OpDef] = &[
    any("Const HostConst", Single, |c| Ok(vec![constant(c)?])),
    any(
        "Identity PlaceholderWithDefault PreventGradient Snapshot StopGradient DeepCopy GuaranteeConst _EagerConst",
        Single,
        |c| Ok(vec![passed_on(c, 0)?]),
    ),
    any("IdentityN", OnePerInput, |c| (0..c.inputs.len()).map(|i| passed_on(c, i)).collect()),
    any("RefIdentity", Single, |c| Ok(vec![c.input(0)?.clone()])),
    one("Placeholder PlaceholderV2", |_| bail!("the placeholder must be fed")),
    one("EnsureShape", |c| {
        let (x, shape) = (c.arg(0)?, c.attr::<Shape>("shape")?);
        ensure!(shape.admits(&c.dims(x)), "{} does not have the shape {shape}", c.ty(x));
        Ok(x)
    }),
    one("Shape", |c| shape_of(c, c.arg(0)?)),
    many("ShapeN", OnePerInput, |c| (0..c.inputs.len()).map(|i| shape_of(c, c.arg(i)?)).collect()),
    one("Size", |c| Ok(c.scalar(c.attr_or("out_type", DType::I32)?, c.ty(c.arg(0)?).count()))),
    one("Rank", |c| Ok(c.scalar(DType::I32, c.rank(c.arg(0)?)))),
    one("Fill", |c| c.broadcast_to(c.reshape(c.arg(1)?, &[])?, &c.sizes(0)?)),
    one("Empty", |c| c.full(&Type::new(c.attr("dtype")?, &c.sizes(0)?), 0)),
    any("ZerosLike", Single, |c| filled_like(c, 0)),
    any("OnesLike", Single, |c| filled_like(c, 1)),
    one("Range", range),
    one("LinSpace", |c| {
        let ([start, stop], count) = (c.args()?, c.size(2)?);
        let steps = c.positions(c.dtype(start), &[count], 0)?;
        c.formula([start, stop, steps], |[start, stop, i]| {
            let last = count.max(2) - 1;
            i.eq(last).select(stop, start + i * ((stop - start) / last))
        })
    }),
    one("OneHot", one_hot),
    one("Reshape", |c| c.arg(0).and_then(|x| c.reshape(x, &resolved(&c.dims(x), &c.ints(1)?)?))),
    one("ExpandDims", |c| c.arg(0).and_then(|x| expand(c, x, axis_of(c.int(1)?, c.rank(x) + 1)?))),
    one("Squeeze", squeeze),
    one("Transpose", transpose),
    one("ConjugateTranspose", |c| c.conj(transpose(c)?)),
    one("BroadcastTo", |c| c.broadcast_to(c.arg(0)?, &c.sizes(1)?)),
    one("BroadcastArgs", |c| Ok(c.vector(c.dtype(c.arg(0)?), &broadcast_dims(&c.sizes(0)?, &c.sizes(1)?)?))),
    many("BroadcastGradientArgs", Named("r0 r1"), broadcast_axes),
    one("Tile", tile),
    one("Pack", pack),
    many("Unpack", Counted("num"), unpack),
    one("Concat", |c| concatenate(c, 0, 1..c.inputs.len())),
    one("ConcatV2", |c| {
        let count = c.inputs.len().saturating_sub(1);
        concatenate(c, count, 0..count)
    }),
    many("ConcatOffset", Counted("N"), concatenation_offsets),
    one("ReverseV2", |c| {
        let x = c.arg(0)?;
        c.reverse(x, &c.ints(1)?.into_iter().map(|axis| axis_of(axis, c.rank(x))).collect::<Result<Dims>>()?)
    }),
    one("Reverse", |c| c.reverse(c.arg(0)?, &c.ints(1)?.iter().positions(|&flag| flag != 0).collect_vec())),
    one("SpaceToDepth", |c| depth_and_space(c, true)),
    one("DepthToSpace", |c| depth_and_space(c, false)),
    one("DataFormatDimMap", |c| {
        let [from, to] = formats(c)?;
        let order = c.vector(c.dtype(c.arg(0)?), &places(from, to)?);
        take(c, order, c.formula(c.args()?, |[d]| (d + from.len()) % from.len())?, 0, 0)
    }),
    one("DataFormatVecPermute", |c| {
        let (x, formats) = (c.arg(0)?, formats(c)?);
        let count = c.dims(x).first().copied().unwrap_or(0);
        // A shorter input has only the spatial dimensions.
        let [from, to] =
            formats.map(|format| format.replace(|letter| count < format.len() && "NC".contains(letter), ""));
        ensure!(count == from.len(), "{} does not suit the format {}", c.ty(x), formats[0]);
        take(c, x, c.vector(DType::I32, &places(&to, &from)?), 0, 0)
    }),
];

fn constant(c: &Call<'_>) -> Result<Datum<Value>> {
    Ok(match c.attr::<&Attr>("value")? {
        Attr::Tensor(tensor) => Datum::Tensor(c.constant(tensor.clone())),
        Attr::Splat(scalar, dims) => Datum::Tensor(c.broadcast_to(c.constant(scalar.clone()), dims)?),
        Attr::Strings(strings) => {
            Datum::Text(strings.iter().map(|s| String::from_utf8_lossy(s)).join(" ").into())
        }
        _ => bail!("the constant's type is not supported"),
    })
}

fn passed_on(c: &Call<'_>, i: usize) -> Result<Datum<Value>> {
    match c.input(i)? {
        Datum::Reference(_) => c.arg(i).map(Datum::Tensor),
        datum => Ok(datum.clone()),
    }
}

fn shape_of(c: &Call<'_>, x: Value) -> Result<Value> {
    Ok(c.vector(c.attr_or("out_type", DType::I32)?, &c.dims(x)))
}

fn filled_like(c: &Call<'_>, value: i32) -> Result<Vec<Datum<Value>>> {
    Ok(vec![match c.input(0)? {
        Datum::List(list) => {
            let buffer = list.buffer.map(|buffer| c.full(&c.ty(buffer), value)).transpose()?;
            Datum::List(Box::new(crate::List { buffer, ..(**list).clone() }))
        }
        _ => Datum::Tensor(c.full(&c.ty(c.arg(0)?), value)?),
    }])
}

fn range(c: &Call<'_>) -> Result<Value> {
    let [start, limit, step] = c.args()?.map(|x| c.reshape(x, &[]));
    let (start, step) = (start?, step?);
    // Only the length has to be known, so a loop's counter can be the start.
    let wide = |x| if c.dtype(x).is_integer() { c.convert(x, DType::I64) } else { Ok(x) };
    let (span, stride) = (c.known(c.sub(wide(limit?)?, wide(start)?)?)?.get(0), c.known(step)?.get(0));
    let steps = match (span, stride) {
        (Number::Int(span), Number::Int(stride)) if stride != 0 && span * stride >= 0 => {
            span.unsigned_abs().div_ceil(stride.unsigned_abs()) as f64
        }
        _ if c.dtype(start) == DType::F32 => f64::from(span.to_f64() as f32 / stride.to_f64() as f32),
        _ => span.to_f64() / stride.to_f64(),
    };
    let (span, stride) = (span.to_f64(), stride.to_f64());
    ensure!(steps >= 0.0 && steps.is_finite(), "steps of {stride} cannot cover a distance of {span}");
    let positions = c.positions(c.dtype(start), &[steps.ceil() as usize], 0)?;
    c.formula([start, step, positions], |[start, step, i]| start + i * step)
}

fn one_hot(c: &Call<'_>) -> Result<Value> {
    let [indices, _, on, off] = c.args()?;
    let mut dims = c.dims(indices);
    let axis = axis_of(c.attr_or("axis", -1)?, dims.len() + 1)?;
    dims.insert(axis, c.size(1)?);
    let indices = if c.dtype(indices).bits() < 32 { c.convert(indices, DType::I32)? } else { indices };
    let spread = c.broadcast(indices, &dims, &(0..dims.len()).filter(|&d| d != axis).collect_vec())?;
    c.select(c.eq(spread, c.positions(c.dtype(indices), &dims, axis)?)?, on, off)
}

/// A new shape for the elements of `old`, in which a size of -1 takes what the others leave.
pub(super) fn resolved(old: &[usize], sizes: &[i64]) -> Result<Dims> {
    let valid =
        sizes.iter().filter(|&&size| size < 0).at_most_one().is_ok_and(|size| size.is_none_or(|&s| s == -1));
    ensure!(valid, "the shape {sizes:?} may have one size of -1, and no other negative size");
    // As in TensorFlow, sizes of zero are left out of both products.
    let has_zero = sizes.contains(&0);
    let given =
        sizes.iter().filter(|&&size| size > 0).fold(1_usize, |n, &size| n.saturating_mul(size as usize));
    let count: usize = old.iter().filter(|&&size| size > 0 || !has_zero).product();
    let new: Dims = sizes.iter().map(|&size| size.try_into().unwrap_or(count / given)).collect();
    let total = |dims: &[usize]| dims.iter().fold(1_usize, |n, &size| n.saturating_mul(size));
    ensure!(total(&new) == total(old), "cannot reshape {old:?} to {sizes:?}");
    Type::new(DType::I8, &new).check_limits().map(|()| new)
}

pub(super) fn expand(c: &Call<'_>, x: Value, axis: usize) -> Result<Value> {
    let mut dims = c.dims(x);
    dims.insert(axis, 1);
    c.reshape(x, &dims)
}

/// The elements at one position of a dimension, without that dimension.
pub(super) fn pick(c: &Call<'_>, x: Value, axis: usize, i: usize) -> Result<Value> {
    let part = c.slice_dim(x, axis, i..i + 1)?;
    let mut dims = c.dims(x);
    dims.remove(axis);
    c.reshape(part, &dims)
}

/// The scalars of a vector that has an entry for each dimension. Those that were packed as constants stay so.
pub(super) fn elements(c: &Call<'_>, vector: Value) -> Result<Vec<Value>> {
    let [size] = c.shape(vector)?;
    ensure!(size <= MAX_RANK, "{} has more entries than a tensor has dimensions", c.ty(vector));
    let parts = c
        .func()
        .producer(vector)
        .filter(|node| node.op == Op::Concatenate(0))
        .map(|node| node.operands.clone());
    match parts.filter(|parts| parts.iter().all(|&part| c.ty(part).count() == 1)) {
        Some(parts) => parts.iter().map(|&part| c.reshape(part, &[])).collect(),
        None => (0..size).map(|i| pick(c, vector, 0, i)).collect(),
    }
}

pub(super) fn stack(c: &Call<'_>, parts: &[Value], axis: usize) -> Result<Value> {
    c.concatenate(&parts.iter().map(|&part| expand(c, part, axis)).collect::<Result<Vec<_>>>()?, axis)
}

fn squeeze(c: &Call<'_>) -> Result<Value> {
    let x = c.arg(0)?;
    let dims = c.dims(x);
    let axes = c.attr_or("squeeze_dims", Vec::new())?.into_iter().map(|axis| axis_of(axis, dims.len()));
    let axes: Vec<_> = axes.try_collect()?;
    ensure!(axes.iter().all(|&d| dims[d] == 1), "the axes {axes:?} of {} must have a size of 1", c.ty(x));
    let kept = (0..dims.len()).filter(|d| if axes.is_empty() { dims[*d] != 1 } else { !axes.contains(d) });
    c.reshape(x, &kept.map(|d| dims[d]).collect::<Dims>())
}

fn transpose(c: &Call<'_>) -> Result<Value> {
    let x = c.arg(0)?;
    c.transpose(x, &c.ints(1)?.into_iter().map(|axis| axis_of(axis, c.rank(x))).collect::<Result<Dims>>()?)
}

/// The axes along which each of two shapes is stretched.
fn broadcast_axes(c: &Call<'_>) -> Result<Vec<Value>> {
    let shapes = [c.sizes(0)?, c.sizes(1)?];
    let (rank, dtype) = (broadcast_dims(&shapes[0], &shapes[1])?.len(), c.dtype(c.arg(0)?));
    let axes = |dims: &Dims| {
        let is_stretched = |&d: &usize| (d + dims.len()).checked_sub(rank).is_none_or(|d| dims[d] == 1);
        c.vector(dtype, &(0..rank).filter(|_| shapes[0] != shapes[1]).filter(is_stretched).collect_vec())
    };
    Ok(shapes.iter().map(axes).collect())
}

fn tile(c: &Call<'_>) -> Result<Value> {
    let (x, multiples) = (c.arg(0)?, c.sizes(1)?);
    let dims = c.dims(x);
    ensure!(multiples.len() == dims.len(), "{} needs one multiple for each dimension", c.ty(x));
    let pairs: Dims = multiples.iter().copied().interleave(dims.iter().copied()).collect();
    let spread = c.broadcast(x, &pairs, &(0..dims.len()).map(|d| 2 * d + 1).collect_vec())?;
    c.reshape(spread, &pairs.chunks(2).map(|pair| pair[0] * pair[1]).collect::<Dims>())
}

fn pack(c: &Call<'_>) -> Result<Value> {
    let (first, parts) = (c.arg(0)?, c.arg_range(0..c.inputs.len())?);
    if let Some(&other) = parts.iter().find(|&&part| c.ty(part) != c.ty(first)) {
        bail!("cannot stack {} and {}", c.ty(first), c.ty(other));
    }
    stack(c, &parts, axis_of(c.attr_or("axis", 0)?, c.rank(first) + 1)?)
}

fn unpack(c: &Call<'_>) -> Result<Vec<Value>> {
    let x = c.arg(0)?;
    let (axis, count) = (axis_of(c.attr_or("axis", 0)?, c.rank(x))?, c.attr::<usize>("num")?);
    ensure!(c.dims(x)[axis] == count, "axis {axis} of {} does not have {count} parts", c.ty(x));
    (0..count).map(|i| pick(c, x, axis, i)).collect()
}

fn concatenate(c: &Call<'_>, axis: usize, parts: std::ops::Range<usize>) -> Result<Value> {
    let axis = c.axis(axis, c.arg(parts.start)?)?;
    c.concatenate(&c.arg_range(parts)?, axis)
}

fn concatenation_offsets(c: &Call<'_>) -> Result<Vec<Value>> {
    let mut offset = 0;
    let next = |i| {
        let dims = c.sizes(i)?;
        let (axis, ty) = (axis_of(c.int(0)?, dims.len())?, Type::new(c.dtype(c.arg(i)?), &[dims.len()]));
        let starts = Tensor::from_fn(ty, |d| if d == axis { offset } else { 0 });
        offset += dims[axis];
        Ok(c.constant(starts))
    };
    (1..c.inputs.len()).map(next).collect()
}

/// Moves square blocks of an image into its channels, or back.
fn depth_and_space(c: &Call<'_>, to_depth: bool) -> Result<Value> {
    let (block, channels_first) =
        (c.attr::<usize>("block_size")?, c.attr_or("data_format", "NHWC")? == "NCHW");
    ensure!((1..1 << 16).contains(&block), "{block} is not a valid block size");
    let x = if channels_first { c.transpose(c.arg(0)?, &[0, 2, 3, 1])? } else { c.arg(0)? };
    let ([n, h, w, depth], area) = (c.shape(x)?, block * block);
    let (split, joined) = match to_depth {
        true => ([n, h / block, block, w / block, block, depth], [n, h / block, w / block, depth * area]),
        false => ([n, h, w, block, block, depth / area], [n, h * block, w * block, depth / area]),
    };
    let y = c.reshape(c.transpose(c.reshape(x, &split)?, &[0, 1, 3, 2, 4, 5])?, &joined)?;
    if channels_first { c.transpose(y, &[0, 3, 1, 2]) } else { Ok(y) }
}

fn formats<'a>(c: &Call<'a>) -> Result<[&'a str; 2]> {
    Ok([c.attr_or("src_format", "NHWC")?, c.attr_or("dst_format", "NCHW")?])
}

/// Where each letter of one data format is in another.
fn places(letters: &str, within: &str) -> Result<Vec<usize>> {
    let Some(order) = letters.chars().map(|letter| within.find(letter)).collect() else {
        bail!("{letters} is not a permutation of {within}")
    };
    Ok(order)
}

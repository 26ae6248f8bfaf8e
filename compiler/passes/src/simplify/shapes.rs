//! Rules for the ops that only move elements, and for empty tensors.

use itertools::Itertools;
use xlift_hlo::{Dims, Op, PadDim, Result, SliceDim, Value, Values};

use super::{Simplifier, replace};

/// A node with a result that is not empty never reads an empty operand.
pub(super) fn empty_operands(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let is_empty = |s: &Simplifier, x: Value| s.b.func().ty(x).count() == 0;
    if !operands.iter().any(|&x| is_empty(s, x)) {
        return Ok(None);
    }
    let types = s.result_types(op, operands)?;
    let n = types.len();
    let filled = |s: &mut Simplifier, fills: &[Value]| {
        fills.iter().zip(&types).map(|(&fill, ty)| s.spread(fill, &ty.dims)).collect::<Result<_>>().map(Some)
    };
    match op {
        Op::Dot { .. } | Op::Convolution { .. } => replace(s.full(&types[0], 0)),
        Op::Pad(_) | Op::Reduce { .. } | Op::ReduceWindow { .. } => filled(s, &operands[n..]),
        Op::SelectAndScatter { .. } => filled(s, &operands[2..]),
        Op::DynamicUpdateSlice => replace(Ok(operands[0])),
        // Indices with no parts are empty too, but their updates are not.
        Op::Scatter { .. } if is_empty(s, operands[n + 1]) => Ok(Some(operands[..n].into())),
        Op::Concatenate(_) => {
            let parts = operands.iter().copied().filter(|&x| !is_empty(s, x)).collect_vec();
            replace(s.op(op.clone(), &parts))
        }
        _ => Ok(None),
    }
}

/// Merges chains of broadcasts, reshapes, transposes and slices, and drops those that do nothing.
pub(super) fn views(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let (Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_), &[x]) =
        (op, operands)
    else {
        return Ok(None);
    };
    let from = s.b.dims(x);
    let to: Dims = match op {
        Op::Broadcast { dims, .. } | Op::Reshape(dims) => dims.clone(),
        Op::Transpose(permutation) => permutation.iter().map(|&d| from[d]).collect(),
        Op::Slice(slices) => {
            slices.iter().map(|slice| (slice.limit - slice.start).div_ceil(slice.stride)).collect()
        }
        _ => from.clone(),
    };
    if from.is_empty() {
        return match op {
            _ if to.is_empty() => replace(Ok(x)),
            Op::Reshape(_) => replace(s.spread(x, &to)),
            _ => Ok(None),
        };
    }
    if let Some(scalar) = s.uniform(x) {
        return replace(s.spread(scalar, &to));
    }
    let long = |dims: &[usize]| (0..dims.len()).filter(|&d| dims[d] > 1).collect::<Dims>();
    let sizes = |dims: &[usize]| dims.iter().copied().filter(|&size| size > 1).collect::<Dims>();
    let same_count = from.iter().product::<usize>() == to.iter().product();
    let inner = s.inspect(x, |op, operands| match op {
        Op::Broadcast { .. } | Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) => {
            Some((op.clone(), operands[0]))
        }
        _ => None,
    });
    let (op, x) = match (op, inner) {
        (Op::Reshape(_) | Op::Slice(_), _) if from == to => return replace(Ok(x)),
        (Op::Reverse(dims), _) if dims.iter().all(|&d| from[d] == 1) => return replace(Ok(x)),
        (Op::Transpose(order), _) if order.iter().filter(|&&d| from[d] > 1).is_sorted() => {
            (Op::Reshape(to), x)
        }
        (Op::Broadcast { mapping, .. }, _) if same_count && mapping.is_sorted() => (Op::Reshape(to), x),
        (Op::Broadcast { mapping, .. }, _) if from.contains(&1) => {
            let mapping = long(&from).iter().map(|&d| mapping[d]).collect();
            (Op::Broadcast { dims: to, mapping }, s.op(Op::Reshape(sizes(&from)), &[x])?)
        }
        (Op::Reshape(_), Some((Op::Reshape(_), source))) => (Op::Reshape(to), source),
        (Op::Transpose(outer), Some((Op::Transpose(inner), source))) => {
            (Op::Transpose(outer.iter().map(|&d| inner[d]).collect()), source)
        }
        (Op::Slice(outer), Some((Op::Slice(inner), source))) => {
            let composed = itertools::izip!(outer, &inner, &to).map(|(outer, inner, &size)| {
                let start = inner.start + outer.start * inner.stride;
                let stride = if size > 1 { outer.stride * inner.stride } else { 1 };
                SliceDim { start, limit: start + (size - 1) * stride + 1, stride }
            });
            (Op::Slice(composed.collect()), source)
        }
        (_, Some((Op::Broadcast { mapping, .. }, source))) => {
            let moved = |d: usize| match op {
                Op::Broadcast { mapping, .. } => Some(mapping[d]),
                Op::Transpose(order) => order.iter().position(|&other| other == d),
                Op::Reshape(_) if sizes(&from) == sizes(&to) => {
                    Some(long(&to)[long(&from).binary_search(&d).ok()?])
                }
                Op::Slice(_) if from[d] == to[d] => Some(d),
                _ => None,
            };
            let Some(mapping) = mapping.iter().map(|&d| moved(d)).collect() else { return Ok(None) };
            (Op::Broadcast { dims: to, mapping }, source)
        }
        (Op::Slice(slices), _) => return slice_of_one_part(s, slices, x),
        _ => return Ok(None),
    };
    replace(s.op(op, &[x]))
}

/// A tensor with a short last dimension that a broadcast reads many times is first copied with that dimension
/// outermost, so that loops can load whole vectors along a long one.
pub(super) fn lay_out_for_reuse(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    const SHORT: usize = 4;
    const LONG: usize = 64;
    let (Op::Broadcast { dims, mapping }, &[x]) = (op, operands) else { return Ok(None) };
    let ty = s.b.ty(x);
    let is_awkward = matches!(ty.dims[..], [.., long, short] if long >= LONG && short <= SHORT);
    if !is_awkward
        || mapping.last() != Some(&(dims.len() - 1))
        || dims.iter().product::<usize>() < LONG * ty.count()
    {
        return Ok(None);
    }
    let rotated = |list: &[usize]| [&list[list.len() - 1..], &list[..list.len() - 1]].concat().into();
    let transposed = s.op(Op::Transpose(rotated(&(0..ty.rank()).collect_vec())), &[x])?;
    let stored = s.op(Op::Barrier, &[transposed])?;
    replace(s.op(Op::Broadcast { dims: dims.clone(), mapping: rotated(mapping) }, &[stored]))
}

fn slice_of_one_part(s: &mut Simplifier, slices: &[SliceDim], joined: Value) -> Result<Option<Values>> {
    let found = s.inspect(joined, |op, parts| {
        let &Op::Concatenate(dim) = op else { return None };
        let mut slices = slices.to_vec();
        for &part in parts {
            let (size, slice) = (s.b.func().dims(part)[dim], &mut slices[dim]);
            if slice.start < size {
                return (slice.limit <= size).then_some((slices, part));
            }
            (slice.start, slice.limit) = (slice.start - size, slice.limit - size);
        }
        None
    });
    found.map_or(Ok(None), |(slices, part)| replace(s.op(Op::Slice(slices), &[part])))
}

/// A tensor that is cut up and put together again is left alone, as a complex one is on its way through a call.
pub(super) fn rejoined(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    let source = match *op {
        Op::Concatenate(dim) => {
            let mut end = 0;
            let continues = |&part: &Value| {
                s.inspect(part, |op, sources| {
                    let Op::Slice(slices) = op else { return None };
                    let SliceDim { start, limit, stride } = slices[dim];
                    (start == std::mem::replace(&mut end, limit) && stride == 1).then_some(sources[0])
                })
            };
            operands.iter().map(continues).all_equal_value().ok().flatten()
        }
        Op::Reinterpret(to) if to.is_complex() => {
            s.inspect(operands[0], |op, sources| matches!(op, Op::Reinterpret(_)).then(|| sources[0]))
        }
        _ => None,
    };
    let Some(source) = source else { return Ok(None) };
    Ok((s.result_types(op, operands)?[0] == s.b.ty(source)).then(|| [source].into()))
}

pub(super) fn pads_and_joins(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    match (op, operands) {
        (Op::Concatenate(_), &[only]) => replace(Ok(only)),
        (Op::Pad(padding), &[x, _])
            if padding.iter().all(|pad| pad.low <= 0 && pad.high <= 0 && pad.interior == 0) =>
        {
            let kept = |(pad, size): (&PadDim, usize)| (-pad.low as usize..size - -pad.high as usize).into();
            replace(s.op(Op::Slice(padding.iter().zip(s.b.dims(x)).map(kept).collect()), &[x]))
        }
        _ => Ok(None),
    }
}

/// A loop over elements with gaps between them cannot be vectorized, but one over each element and the gap around it
/// can. So gaps in the last dimension become a dimension of their own, and the edges are put right afterwards.
pub(super) fn spread_out_rows(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    const LONG: usize = 12;
    let Op::Pad(padding) = op else { return Ok(None) };
    let dims = s.b.dims(operands[0]);
    let (Some(&PadDim { low, high, interior: gap @ 1..=6 }), Some(&length @ LONG..)) =
        (padding.last(), dims.last())
    else {
        return Ok(None);
    };
    if low < -(length as i64) || high < -(length as i64) {
        return Ok(None);
    }
    s.expand(operands, |b, args| {
        let (last, mut edges) = (dims.len() - 1, padding.to_vec());
        let before = low.rem_euclid(gap as i64 + 1);
        let after = gap as i64 - before;
        edges[last] = PadDim { low: low - before, high: high - after, interior: 0 };
        let spaced =
            b.pad_dim(b.reshape(args[0], &[&dims[..], &[1]].concat())?, args[1], last + 1, before, after)?;
        let spaced = b.reshape(spaced, &[&dims[..last], &[length * (gap + 1)]].concat())?;
        let is_whole = edges[last] == PadDim::default();
        Ok([b.pad(if is_whole { spaced } else { b.op(Op::Barrier, &[spaced])? }, args[1], edges)?])
    })
}

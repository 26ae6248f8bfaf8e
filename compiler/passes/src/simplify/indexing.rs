//! Rules for slices and updates whose place is known while compiling.

use itertools::{Itertools, izip};
use xlift_hlo::{Builder, DType, Dims, Func, IndexingDims, Op, Result, SliceDim, Value, Values};

use super::{Simplifier, replace};

pub(super) fn known_starts(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    match (op, operands) {
        (Op::DynamicSlice(sizes), &[x, ref starts @ ..]) => {
            let slices = izip!(starts, sizes, s.b.dims(x)).map(|(&start, &size, whole)| {
                let start =
                    if size == whole { 0 } else { s.as_integers(start)?[0].clamp(0, (whole - size) as i64) };
                Some(SliceDim::from(start as usize..start as usize + size))
            });
            slices.collect::<Option<_>>().map_or(Ok(None), |slices| replace(s.op(Op::Slice(slices), &[x])))
        }
        (Op::DynamicUpdateSlice, &[x, update, ..]) if s.b.dims(x) == s.b.dims(update) => replace(Ok(update)),
        (Op::Scatter { dims, combiner }, &[x, indices, update]) => {
            scatter_once(s, dims, combiner, [x, indices, update])
        }
        _ => Ok(None),
    }
}

/// A scatter of one window to a known place is an update of a slice.
fn scatter_once(
    s: &mut Simplifier,
    dims: &IndexingDims,
    combiner: &Func,
    operands: [Value; 3],
) -> Result<Option<Values>> {
    let [x, indices, update] = operands;
    let Some(index) = s.as_integers(indices).filter(|_| dims.window.len() == s.b.rank(update)) else {
        return Ok(None);
    };
    if !combiner.nodes().iter().all(|node| matches!(node.op, Op::Map(_) | Op::Constant(_))) {
        return Ok(None);
    }
    let whole = s.b.dims(x);
    let (mut starts, mut sizes) = (vec![0; whole.len()], Dims::from_elem(1, whole.len()));
    dims.index_map.iter().zip(index).for_each(|(&d, start)| starts[d] = start);
    dims.operand_window(whole.len()).iter().zip(s.b.dims(update)).for_each(|(&d, size)| sizes[d] = size);
    if !izip!(&starts, &sizes, whole).all(|(start, size, whole)| (0..=(whole - size) as i64).contains(start))
    {
        return Ok(None);
    }
    s.expand(&[x, update], |b, args| {
        let starts = starts.iter().map(|&start| b.scalar(DType::I64, start)).collect_vec();
        let pair = [b.dynamic_slice(args[0], &starts, &sizes)?, b.reshape(args[1], &sizes)?];
        let combined = b.broadcast_to(map_region(b, combiner, &pair)?[0], &sizes)?;
        Ok([b.dynamic_update_slice(args[0], combined, &starts)?])
    })
}

/// Applies a region of pointwise ops and constants to whole tensors.
pub(super) fn map_region(b: &Builder, region: &Func, args: &[Value]) -> Result<Values> {
    b.rewrite(region, args, |node, operands| match node.op {
        Op::Map(op) => Ok([b.map(op, operands)?][..].into()),
        _ => b.push(node.op.clone(), operands),
    })
}

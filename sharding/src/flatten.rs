//! Prepares a function for propagation.
//!
//! Afterwards there are no calls, so each use of a function gets its own shardings. No broadcast
//! reads another, a splat is a broadcast, running totals are scans, and an access at a constant index
//! is a slice or an update of one, which needs at most a halo.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{
    Binary, Builder, DType, Dims, Error, Func, IndexingDims, Node, Number, Op, Region, Result, Value, Values,
    bail,
};

/// The most ops that a sharded program may have once its calls are inlined.
const MAX_OPS: usize = 1 << 21;

pub fn flatten(func: &Func) -> Result<Func> {
    if inlined_size(func, &mut FxHashMap::default()) > MAX_OPS {
        return Err(Error::new(format!(
            "a sharded program is limited to {MAX_OPS} ops, counting every call"
        ))
        .help("turn repeated calls into a loop"));
    }
    let b = Builder::new();
    let params = func.param_types().map(|ty| b.param(ty.clone())).collect_vec();
    let results = inline(&b, func, &params)?;
    Ok(b.finish(&results))
}

/// Applies a function of scalars to each element of tensors of equal dimensions.
pub fn apply_to_elements(b: &Builder, func: &Func, args: &[Value]) -> Result<Value> {
    let results = b.rewrite(func, args, |node, operands| match &node.op {
        Op::Map(op) => Ok([b.map(*op, operands)?].into()),
        Op::Constant(_) => Ok(b.copy(func, node, operands)),
        op => bail!("a combiner across shards cannot hold {}", op.name()),
    })?;
    b.broadcast_to(results[0], &b.dims(args[0]))
}

/// The op of a combiner that may be regrouped at will, and its identity.
pub fn as_monoid(combiner: &Func) -> Option<(Binary, Number)> {
    let op = combiner.as_binary()?;
    Some((op, op.identity(combiner.result_types().next()?.dtype)?))
}

fn is_elementwise(func: &Func) -> bool {
    func.nodes().iter().all(|node| matches!(node.op, Op::Map(_) | Op::Constant(_)))
}

/// Where a slice that is `room` short of its dimension begins, if the start is a constant.
pub fn constant_start(func: &Func, start: Value, room: usize) -> Option<usize> {
    let Op::Constant(tensor) = &func.producer(start)?.op else { return None };
    Some(clamp_start(tensor.get(0), room))
}

pub fn clamp_start(start: Number, room: usize) -> usize {
    start.to_f64().clamp(0.0, room as f64) as usize
}

fn inlined_size<'a>(func: &'a Func, sizes: &mut FxHashMap<&'a Region, usize>) -> usize {
    let regions = func.nodes().iter().flat_map(|node| node.op.regions());
    regions.fold(func.nodes().len(), |total, region| {
        let size = sizes.get(region).copied().unwrap_or_else(|| inlined_size(region, sizes));
        sizes.insert(region, size);
        total.saturating_add(size)
    })
}

fn inline(b: &Builder, func: &Func, args: &[Value]) -> Result<Values> {
    b.rewrite(func, args, |node, operands| {
        if let Op::Call(callee) = &node.op {
            return inline(b, callee, operands);
        } else if let Some(result) = simpler(b, node, operands)? {
            return Ok([result].into());
        } else if !node.op.is_control_flow() && node.op.regions().iter().all(|region| is_elementwise(region))
        {
            return Ok(b.copy(func, node, operands));
        }
        let mut op = node.op.clone();
        for region in op.regions_mut() {
            *region = b.region(region.param_types().cloned(), |b, args| inline(b, region, args))?;
        }
        b.push(op, operands)
    })
}

fn simpler(b: &Builder, node: &Node, operands: &[Value]) -> Result<Option<Value>> {
    let folded = |&start: &Value| b.evaluate(start).map_or(start, |tensor| b.constant(tensor));
    match (&node.op, operands) {
        // JAX constrains even the scalars inside a combiner.
        (Op::Shard(_), &[x]) if b.rank(x) == 0 => Ok(Some(x)),
        (Op::Constant(tensor), []) if tensor.ty().count() > 1 => {
            tensor.splat().map(|scalar| b.broadcast_to(b.constant(scalar), tensor.dims())).transpose()
        }
        (Op::Broadcast { dims, mapping }, &[x]) => {
            let Some(inner) = b.func().producer(x).cloned() else { return Ok(None) };
            let Op::Broadcast { mapping: first, .. } = inner.op else { return Ok(None) };
            b.broadcast(inner.operands[0], dims, &first.iter().map(|&d| mapping[d]).collect::<Dims>())
                .map(Some)
        }
        (Op::DynamicSlice(sizes), [x, starts @ ..]) => {
            let (starts, whole) = (starts.iter().map(folded).collect_vec(), b.dims(*x));
            let range = |d: usize| {
                constant_start(&b.func(), starts[d], whole[d] - sizes[d]).map(|start| start..start + sizes[d])
            };
            match (0..sizes.len()).map(range).collect::<Option<Vec<_>>>() {
                Some(ranges) => b.slice(*x, ranges).map(Some),
                None => Ok(None),
            }
        }
        (Op::ReduceWindow { .. }, &[x, start]) => {
            let scan = node.op.as_scan(&b.dims(x), std::iter::once_with(|| b.evaluate(start)));
            scan.filter(|scan| is_elementwise(scan.regions()[0])).map(|scan| b.op(scan, operands)).transpose()
        }
        (Op::DynamicUpdateSlice, [x, update, starts @ ..]) => {
            b.dynamic_update_slice(*x, *update, &starts.iter().map(folded).collect_vec()).map(Some)
        }
        (Op::Scatter { dims, combiner }, &[x, indices, update]) if is_elementwise(combiner) => {
            scatter_as_update(b, dims, combiner, [x, indices, update])
        }
        _ => Ok(None),
    }
}

/// A scatter of one window at a constant index, as `x.at[1:-1].set(y)` is in JAX.
fn scatter_as_update(
    b: &Builder,
    dims: &IndexingDims,
    combiner: &Func,
    [x, indices, update]: [Value; 3],
) -> Result<Option<Value>> {
    let (whole, update_dims) = (b.dims(x), b.dims(update));
    if b.ty(indices).count() != dims.index_map.len() || update_dims.len() != dims.window.len() {
        return Ok(None);
    }
    let Some(index) = b.evaluate(indices) else { return Ok(None) };
    let mut ranges = vec![0..1; whole.len()];
    dims.operand_window(whole.len()).into_iter().zip(update_dims).for_each(|(d, size)| ranges[d] = 0..size);
    for (&d, start) in dims.index_map.iter().zip(index.numbers().map(Number::to_f64)) {
        if start < 0.0 || start + ranges[d].end as f64 > whole[d] as f64 {
            return Ok(Some(x));
        }
        ranges[d] = start as usize..start as usize + ranges[d].end;
    }
    if whole.contains(&0) {
        return Ok(Some(x));
    }
    let old = b.slice(x, ranges.iter().cloned())?;
    let new = apply_to_elements(b, combiner, &[old, b.reshape(update, &b.dims(old))?])?;
    let starts = ranges.iter().map(|range| b.scalar(DType::I64, range.start as i64)).collect_vec();
    b.dynamic_update_slice(x, new, &starts).map(Some)
}

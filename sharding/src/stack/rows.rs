//! Rearranges the leading dimension of tensors, using only ops that the back end turns into index maps.

use std::cmp::Reverse;

use itertools::Itertools;
use xlift_hlo::{Builder, Dims, PadDim, Result, SliceDim, Value};

pub fn with_leading(size: usize, dims: &[usize]) -> Dims {
    std::iter::once(size).chain(dims.iter().copied()).collect()
}

/// The listed rows of `x`, with zeros for `None`.
pub fn take(b: &Builder, x: Value, rows: &[Option<usize>]) -> Result<Value> {
    let zeros = |count| b.full(&b.ty(x).with_dims(&with_leading(count, &b.dims(x)[1..])), 0);
    if let Some(picked) = rows.iter().copied().collect::<Option<Vec<usize>>>()
        && let Some(view) = take_regular(b, x, &picked)?
    {
        return Ok(view);
    }
    let extend = |(first, len): (Option<usize>, usize), next: (Option<usize>, usize)| {
        if first.map(|first| first + len) == next.0 {
            Ok((first, len + 1))
        } else {
            Err(((first, len), next))
        }
    };
    let run = |(first, len): (Option<usize>, usize)| match first {
        Some(first) => b.slice_dim(x, 0, first..first + len),
        None => zeros(len),
    };
    match rows.iter().map(|&row| (row, 1)).coalesce(extend).map(run).collect::<Result<Vec<_>>>()?[..] {
        [] => zeros(0),
        [only] => Ok(only),
        ref runs => b.concatenate(runs, 0),
    }
}

/// Takes rows that nested loops would count, if the loops that move at all cover an evenly spaced range.
fn take_regular(b: &Builder, x: Value, rows: &[usize]) -> Result<Option<Value>> {
    let Some(loops) = as_loops(rows) else { return Ok(None) };
    let moving =
        (0..loops.len()).filter(|&i| loops[i].1 > 0).sorted_by_key(|&i| Reverse(loops[i].1)).collect_vec();
    if moving.iter().tuple_windows().any(|(&outer, &inner)| loops[outer].1 != loops[inner].0 * loops[inner].1)
    {
        return Ok(None);
    }
    let (count, rest) = (b.dims(x)[0], &b.dims(x)[1..]);
    let sizes: Dims = moving.iter().map(|&i| loops[i].0).collect();
    let (len, stride) = (sizes.iter().product::<usize>(), moving.last().map_or(1, |&i| loops[i].1));
    let range = SliceDim { start: rows[0], limit: rows[0] + (len - 1) * stride + 1, stride };
    let mut view = if len == count { x } else { b.slice_dim(x, 0, range)? };
    if loops.len() > 1 || len < rows.len() {
        let dims: Dims = loops.iter().map(|&(size, _)| size).chain(rest.iter().copied()).collect();
        let mapping: Dims = moving.into_iter().chain(loops.len()..dims.len()).collect();
        view = b.broadcast(b.reshape(view, &[&sizes[..], rest].concat())?, &dims, &mapping)?;
    }
    b.reshape(view, &with_leading(rows.len(), rest)).map(Some)
}

/// The length and step of each of the nested loops that count these numbers, from the outermost in.
fn as_loops(numbers: &[usize]) -> Option<Vec<(usize, usize)>> {
    let (mut loops, mut period) = (Vec::new(), 1);
    let first = *numbers.first()?;
    while period < numbers.len() {
        let step = numbers[period].checked_sub(first)?;
        let repeats =
            |i: usize| (0..period).all(|j| numbers.get(i * period + j) == Some(&(numbers[j] + i * step)));
        let len = (1..).find(|&i| !repeats(i)).filter(|&len| len > 1)?;
        loops.insert(0, (len, step));
        period *= len;
    }
    Some(loops)
}

pub fn move_dim(b: &Builder, x: Value, from: usize, to: usize) -> Result<Value> {
    let mut order: Dims = (0..b.rank(x)).filter(|&d| d != from).collect();
    order.insert(to, from);
    b.transpose(x, &order)
}

/// Makes dimension `from` the major part of what is dimension `into` without it.
pub fn merge(b: &Builder, x: Value, from: usize, into: usize) -> Result<Value> {
    let mut dims = b.dims(x);
    let size = dims.remove(from);
    dims[into] *= size;
    b.reshape(move_dim(b, x, from, into)?, &dims)
}

/// The inverse of [`merge`].
pub fn unmerge(b: &Builder, x: Value, dim: usize, size: usize, to: usize) -> Result<Value> {
    let mut dims = b.dims(x);
    dims[dim] /= size;
    dims.insert(dim, size);
    move_dim(b, b.reshape(x, &dims)?, dim, to)
}

/// Cuts a tensor into a row-major grid of equal tiles, and makes them the rows of the result.
pub fn to_tiles(b: &Builder, mut x: Value, grid: &[usize]) -> Result<Value> {
    let whole = b.dims(x);
    let tile: Dims = whole.iter().zip(grid).map(|(size, &parts)| size.div_ceil(parts)).collect();
    let padding =
        (0..whole.len()).map(|d| PadDim { high: (tile[d] * grid[d] - whole[d]) as i64, ..PadDim::default() });
    if padding.clone().any(|pad| pad.high > 0) {
        x = b.pad(x, b.scalar_like(x, 0), padding)?;
    }
    let cut = (0..grid.len()).filter(|&d| grid[d] > 1).collect_vec();
    for (done, &d) in cut.iter().enumerate() {
        x = unmerge(b, x, done + d, grid[d], done)?;
    }
    b.reshape(x, &with_leading(grid.iter().product(), &tile))
}

/// The inverse of [`to_tiles`], for a tensor of the dimensions `whole`.
pub fn from_tiles(b: &Builder, tiles: Value, grid: &[usize], whole: &[usize]) -> Result<Value> {
    let cut = (0..grid.len()).filter(|&d| grid[d] > 1).collect_vec();
    let dims: Dims = cut.iter().map(|&d| grid[d]).chain(b.dims(tiles).into_iter().skip(1)).collect();
    let mut x = b.reshape(tiles, &dims)?;
    for (left, &d) in cut.iter().enumerate().rev() {
        x = merge(b, x, left, left + d)?;
    }
    if b.dims(x)[..] == *whole { Ok(x) } else { b.slice(x, whole.iter().map(|&size| 0..size)) }
}

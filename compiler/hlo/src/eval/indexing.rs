//! The ops that take indices at run time.

use std::iter::repeat_n;

use itertools::Itertools;
use smallvec::SmallVec;

use super::Evaluator;
use super::movement::{Canvas, View, read};
use crate::{Dims, Func, IndexingDims, Number, Result, Tensor, Type};

/// Where a window begins along each dimension, before any clamping.
type Starts = SmallVec<i128, 4>;

pub(super) fn dynamic_slice(x: &Tensor, starts: &[&Tensor], ty: &Type) -> Tensor {
    read(x, &clamped(x.dims(), &scalars(starts), &ty.dims))
}

pub(super) fn update_slice(x: &Tensor, update: &Tensor, starts: &[&Tensor]) -> Tensor {
    let mut result = Canvas::copy_of(x);
    result.paste(&clamped(x.dims(), &scalars(starts), update.dims()), update, &View::whole(update.dims()));
    result.finish()
}

pub(super) fn gather(
    x: &Tensor,
    indices: &Tensor,
    dims: &IndexingDims,
    sizes: &[usize],
    ty: &Type,
) -> Tensor {
    let sizes: Dims = sizes.iter().map(|&size| size.max(1)).collect();
    let mut result = Canvas::filled(ty.clone(), 0);
    for (starts, to) in windows(dims, x.dims().len(), indices, &ty.dims) {
        result.paste(&to, x, &clamped(x.dims(), &starts, &sizes));
    }
    result.finish()
}

impl Evaluator<'_> {
    pub(super) fn scatter(
        &self,
        operands: &[&Tensor],
        dims: &IndexingDims,
        combiner: &Func,
    ) -> Result<Vec<Tensor>> {
        let n = operands.len() / 2;
        let (whole, indices, updates) = (operands[0].dims(), operands[n], &operands[n + 1..]);
        let mut sizes = Dims::from_iter(repeat_n(1, whole.len()));
        for (d, &from) in dims.operand_window(whole.len()).into_iter().zip(&dims.window) {
            sizes[d] = updates[0].dims()[from];
        }
        let mut results = operands[..n].iter().map(|x| Canvas::copy_of(x)).collect_vec();
        let mut combiner = self.on_scalars(combiner);
        for (starts, from) in windows(dims, whole.len(), indices, updates[0].dims()) {
            if !(0..whole.len()).all(|d| (0..=whole[d] as i128 - sizes[d] as i128).contains(&starts[d])) {
                continue;
            }
            for (to, from) in clamped(whole, &starts, &sizes).positions().into_iter().zip(from.positions()) {
                let old = results.iter().map(|result| result.get(to));
                let new = combiner.call(old.chain(updates.iter().map(|update| update.bits(from))))?;
                results.iter_mut().zip(new).for_each(|(result, &bits)| result.set(to, bits));
            }
        }
        Ok(results.into_iter().map(Canvas::finish).collect())
    }
}

/// For each index in order, where its window starts in the operand and lies in the windows tensor.
fn windows<'a>(
    dims: &'a IndexingDims,
    rank: usize,
    indices: &'a Tensor,
    windows_dims: &[usize],
) -> impl Iterator<Item = (Starts, View)> + 'a {
    // An index with no parts takes no room, but there is still one for each place.
    let index_view = View::whole(&indices.dims().iter().map(|&size| size.max(1)).collect::<Dims>());
    let part_stride = index_view.strides.get(dims.index_vector).copied().unwrap_or(0);
    let (places, windows) = (index_view.without(&[dims.index_vector]).positions(), View::whole(windows_dims));
    places.into_iter().zip(windows.without(&dims.window).positions()).map(move |(place, start)| {
        let mut starts: Starts = SmallVec::from_iter(repeat_n(0, rank));
        for (part, &d) in dims.index_map.iter().enumerate() {
            starts[d] = integer(indices, place + part * part_stride);
        }
        for (&d, &batch) in dims.operand_batch.iter().zip(&dims.indices_batch) {
            starts[d] = (place / index_view.strides[batch] % index_view.sizes[batch]) as i128;
        }
        (starts, View { start, ..windows.along(&dims.window) })
    })
}

fn clamped(dims: &[usize], starts: &[i128], sizes: &[usize]) -> View {
    let mut view = View::whole(dims);
    for d in 0..dims.len() {
        view.narrow(d, starts[d].clamp(0, (dims[d] - sizes[d]) as i128) as usize, sizes[d], 1);
    }
    view
}

fn scalars(starts: &[&Tensor]) -> Starts {
    starts.iter().map(|start| integer(start, 0)).collect()
}

fn integer(indices: &Tensor, i: usize) -> i128 {
    let Number::Int(index) = indices.get(i) else { unreachable!("indices are integers") };
    index
}

//! The result types of the ops that take indices at run time.

use std::iter::repeat_n;

use super::{Types, check_combiner, check_dims, expect, one_per_dim, owned, pick, same_dims};
use crate::{Dims, Func, IndexingDims, Result, Type, ensure};

pub(super) fn dynamic_slice(x: &Type, sizes: &[usize], starts: &[&Type]) -> Result<Type> {
    one_per_dim("start indices", starts.len(), x)?;
    check_window(sizes, x)?;
    let scalars = starts.iter().all(|start| start.rank() == 0 && start.dtype.is_integer());
    ensure!(scalars, "start indices must be integer scalars");
    Ok(x.with_dims(sizes))
}

pub(super) fn gather(dims: &IndexingDims, slice_sizes: &[usize], x: &Type, indices: &Type) -> Result<Type> {
    check_window(slice_sizes, x)?;
    let result = x.with_dims(&windows_dims(dims, slice_sizes, x, indices)?);
    let dropped = || dims.collapsed.iter().chain(&dims.operand_batch).map(|&d| slice_sizes[d]);
    ensure!(dropped().all(|size| size <= 1), "collapsed and batching dimensions must have a slice size of 1");
    let reads_nothing = result.dims.contains(&0) || dims.collapsed.iter().all(|&d| slice_sizes[d] == 1);
    ensure!(reads_nothing, "cannot take an element from an empty slice");
    Ok(result)
}

pub(super) fn scatter(dims: &IndexingDims, combiner: &Func, operands: &[&Type]) -> Result<Types> {
    let n = operands.len() / 2;
    ensure!(
        n > 0 && operands.len() == 2 * n + 1,
        "the operands must be inputs, indices and an update for each input"
    );
    let (inputs, indices, updates) = (&operands[..n], operands[n], &operands[n + 1..]);
    same_dims(inputs[0], inputs)?;
    check_dims("update window dimensions", &dims.window, updates[0].rank())?;
    let mut window = Dims::from_iter(repeat_n(1, inputs[0].rank()));
    for (d, &from) in dims.operand_window(inputs[0].rank()).into_iter().zip(&dims.window) {
        window[d] = updates[0].dims[from];
        ensure!(window[d] <= inputs[0].dims[d], "a window of {} does not fit in {}", updates[0], inputs[0]);
    }
    let expected = windows_dims(dims, &window, inputs[0], indices)?;
    for (input, update) in inputs.iter().zip(updates) {
        expect("the update", update, &input.with_dims(&expected))?;
    }
    check_combiner(combiner, inputs)?;
    Ok(owned(inputs))
}

fn check_window(sizes: &[usize], x: &Type) -> Result<()> {
    one_per_dim("slice sizes", sizes.len(), x)?;
    ensure!(
        sizes.iter().zip(&x.dims).all(|(size, whole)| size <= whole),
        "a slice of {sizes:?} does not fit in {x}"
    );
    Ok(())
}

/// The dimensions of the tensor that holds one window of `x`, of these sizes, for each index.
fn windows_dims(dims: &IndexingDims, sizes: &[usize], x: &Type, indices: &Type) -> Result<Dims> {
    let IndexingDims { window, collapsed, operand_batch, indices_batch, index_map, index_vector } = dims;
    ensure!(indices.dtype.is_integer(), "the indices must be integers, not {indices}");
    ensure!(*index_vector <= indices.rank(), "index_vector_dim {index_vector} is past the rank of {indices}");
    let parts = indices.dims.get(*index_vector).copied().unwrap_or(1);
    ensure!(index_map.len() == parts, "each index has {parts} parts, but {} are mapped", index_map.len());
    check_dims("collapsed and batching dimensions", &[&collapsed[..], operand_batch].concat(), x.rank())?;
    check_dims("indexed and batching dimensions", &[&index_map[..], operand_batch].concat(), x.rank())?;
    check_dims("the indices' batching dimensions", indices_batch, indices.rank())?;
    ensure!(!indices_batch.contains(index_vector), "index_vector_dim cannot be a batching dimension");
    let batches_agree = pick(&x.dims, operand_batch) == pick(&indices.dims, indices_batch);
    ensure!(batches_agree, "the batching dimensions of {x} and {indices} differ");

    let window_sizes = pick(sizes, &dims.operand_window(x.rank()));
    ensure!(
        window.len() == window_sizes.len(),
        "window, collapsed and batching dimensions must add up to {x}'s rank"
    );
    let mut result: Dims =
        (0..indices.rank()).filter(|d| d != index_vector).map(|d| indices.dims[d]).collect();
    check_dims("window dimensions", window, result.len() + window.len())?;
    ensure!(window.is_sorted(), "window dimensions {window:?} must be in ascending order");
    for (&d, size) in window.iter().zip(window_sizes) {
        result.insert(d, size);
    }
    Ok(result)
}

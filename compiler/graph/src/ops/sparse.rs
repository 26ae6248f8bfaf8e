//! Sparse tensors, each given as a matrix with a row for each index, a vector of values and a shape.

use xlift_hlo::{Binary, DType, Result, Type, Value, bail, ensure, row_major_strides};

use super::indexing::{inverse_permutation, scatter_nd, scatter_rows, take, unravel};
use super::padding::fitted;
use super::searching::sorted;
use super::segments::{compress, segment_sizes};
use super::shape::{expand, pick, resolved};
use super::{Named, OpDef, many, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("SparseToDense", |c| {
        let ([indices, _, values, default], dims) = (c.args()?, c.sizes(1)?);
        let count = c.dims(indices).first().copied().unwrap_or(1);
        let (indices, values) =
            (c.reshape(indices, &[count, dims.len()])?, c.broadcast_to(values, &[count])?);
        scatter_nd(c, c.broadcast_to(default, &dims)?, indices, values, None)
    }),
    many("SparseReshape", Named("output_indices output_shape"), |c| {
        let old = c.sizes(1)?;
        let new = resolved(&old, &c.ints(2)?)?;
        Ok(vec![unravel(c, offsets(c, &old)?, &new)?, c.vector(DType::I64, &new)])
    }),
    many("SparseReorder", Named("output_indices output_values"), |c| {
        let [_, order] = sorted(c, offsets(c, &c.sizes(2)?)?)?;
        c.args::<2>()?.into_iter().map(|x| take(c, x, order, 0, 0)).collect()
    }),
    many(
        "SparseFillEmptyRows",
        Named("output_indices output_values empty_row_indicator reverse_index_map"),
        fill_empty_rows,
    )
    .data_dependent(),
    one("SparseTensorDenseMatMul", product),
];

/// The row-major position of each index of input 0.
fn offsets(c: &Call<'_>, dims: &[usize]) -> Result<Value> {
    let indices = c.arg(0)?;
    ensure!(c.shape::<2>(indices)?[1] == dims.len(), "{} cannot index the shape {dims:?}", c.ty(indices));
    c.sum(c.mul(indices, c.along(c.vector(DType::I64, &row_major_strides(dims)), 1, indices)?)?, &[1])
}

/// Gives each row that has no element one, in its first column.
fn fill_empty_rows(c: &Call<'_>) -> Result<Vec<Value>> {
    let [indices, values, _, default] = c.args()?;
    let ([count, rank], Some(&rows)) = (c.shape(indices)?, c.sizes(2)?.first()) else {
        bail!("a scalar has no rows")
    };
    let own = pick(c, indices, 1, 0)?;
    c.require_below(own, rows, "a row")?;
    let is_empty = c.formula([segment_sizes(c, own, rows, DType::I64)?], |[size]| size.eq(0))?;
    let added = compress(c, c.positions(DType::I64, &[rows], 0)?, is_empty)?;
    let indices = c.concatenate(&[indices, fitted(c, expand(c, added, 1)?, &[rank])?], 0)?;
    let values = c.concatenate(&[values, c.broadcast_to(default, &c.dims(added))?], 0)?;
    let [_, order] = sorted(c, pick(c, indices, 1, 0)?)?;
    let places = c.slice_dim(inverse_permutation(c, order)?, 0, 0..count)?;
    Ok(vec![take(c, indices, order, 0, 0)?, take(c, values, order, 0, 0)?, is_empty, places])
}

fn product(c: &Call<'_>) -> Result<Value> {
    let ([indices, values, _, mut dense], dims) = (c.args()?, c.sizes(2)?);
    let (values, outer, inner) = if c.flag("adjoint_a") { (c.conj(values)?, 1, 0) } else { (values, 0, 1) };
    if c.flag("adjoint_b") {
        dense = c.conj(c.transpose(dense, &[1, 0])?)?;
    }
    let [depth, width] = c.shape(dense)?;
    ensure!(dims.len() == 2 && dims[inner] == depth, "cannot multiply {dims:?} by {}", c.ty(dense));
    let (rows, columns) = (pick(c, indices, 1, outer)?, pick(c, indices, 1, inner)?);
    c.require_below(rows, dims[outer], "an index")?;
    c.require_below(columns, depth, "an index")?;
    let terms = take(c, dense, columns, 0, 0)?;
    let terms = c.widened(c.mul(terms, c.along(values, 0, terms)?)?)?;
    let zeros = c.full(&Type::new(c.dtype(terms), &[dims[outer], width]), 0)?;
    c.convert(scatter_rows(c, zeros, rows, terms, Some(Binary::Add))?, c.dtype(dense))
}

//! Complex dots and convolutions, as real ones.

use xlift_hlo::{Binary, Builder, Dims, DotDims, Op, Result, Type, Value, Values};

/// A dot or a convolution, as one for each pair of parts.
pub(super) fn contract(b: &Builder, op: &Op, lhs: &[Value], rhs: &[Value], ty: &Type) -> Result<Values> {
    let (mut op, real) = (op.clone(), ty.with_dtype(ty.dtype.real()));
    if let Op::Dot { dtype, .. } | Op::Convolution { dtype, .. } = &mut op {
        *dtype = real.dtype;
    }
    let (mut lhs, mut rhs) = (lhs.to_vec(), rhs.to_vec());
    if let Op::Dot { dims, .. } = &mut op {
        repeat_vector(b, dims, &mut lhs, &mut rhs)?;
    }
    let product = |l: usize, r: usize| {
        Some(
            b.op(op.clone(), &[*lhs.get(l)?, *rhs.get(r)?])
                .and_then(|product| b.reshape(product, &real.dims)),
        )
    };
    let join = |sign, terms: [Option<Result<Value>>; 2]| {
        let sum = terms.into_iter().flatten().reduce(|first, second| b.binary(sign, first?, second?));
        sum.unwrap_or_else(|| b.full(&real, 0))
    };
    let mut parts = [join(Binary::Sub, [product(0, 0), product(1, 1)])?].into();
    if ty.dtype.is_complex() {
        Values::push(&mut parts, join(Binary::Add, [product(0, 1), product(1, 0)])?);
    }
    Ok(parts)
}

/// Turns a product of a matrix and a vector into a batch of inner products, by repeating the vector. The four
/// of them then fuse into one pass over the matrix, which a dot for each pair of parts would read four times.
fn repeat_vector(b: &Builder, dims: &mut DotDims, lhs: &mut [Value], rhs: &mut [Value]) -> Result<()> {
    let sizes = |x: Value, free: &[usize]| -> Dims { free.iter().map(|&d| b.dims(x)[d]).collect() };
    let (lhs_free, rhs_free) = (dims.lhs_free(b.rank(lhs[0])), dims.rhs_free(b.rank(rhs[0])));
    let (rows, columns) = (sizes(lhs[0], &lhs_free), sizes(rhs[0], &rhs_free));
    let (vector, vector_batch, matrix_batch, free, sizes) =
        match [&rows, &columns].map(|sizes| sizes.iter().product()) {
            [_, 1usize] => (rhs, &mut dims.rhs_batch, &mut dims.lhs_batch, lhs_free, rows),
            [1, _] => (lhs, &mut dims.lhs_batch, &mut dims.rhs_batch, rhs_free, columns),
            _ => return Ok(()),
        };
    let own = b.dims(vector[0]);
    matrix_batch.extend(free);
    vector_batch.extend(own.len()..own.len() + sizes.len());
    for part in vector {
        *part = b.broadcast(*part, &[&own[..], &sizes].concat(), &Vec::from_iter(0..own.len()))?;
    }
    Ok(())
}

//! The ops whose shapes are operands. Each becomes its static counterpart.

use std::iter::repeat_n;

use xlift_hlo::{Binary, DType, Dims, Op, Result, Scalar, Type, Value, Values};

use super::site::Site;
use super::{shape, tensor};

/// Returns `None` for an op of another family.
pub(super) fn import(site: &Site<'_, '_, '_>) -> Result<Option<Value>> {
    let b = site.b;
    let value = match site.name {
        "get_dimension_size" => {
            let ([x], dim) = (site.operands()?, site.size("dimension")?);
            match b.dims(x).get(dim).map(|&size| i32::try_from(size)) {
                Some(Ok(size)) => b.scalar(DType::I32, size),
                _ => {
                    return Err(
                        site.error(format!("{} has no dimension {dim} whose size is an i32", b.ty(x)))
                    );
                }
            }
        }
        "set_dimension_size" => {
            let [x, size] = site.operands()?;
            b.slice_dim(x, site.size("dimension")?, 0..site.known_sizes(size)?.iter().sum())?
        }
        "dynamic_iota" => {
            let [shape] = site.operands()?;
            b.iota(Type::new(site.result_dtype()?, &result_dims(site, shape)?), site.size("iota_dimension")?)?
        }
        "dynamic_broadcast_in_dim" => {
            let [x, shape] = site.operands()?;
            b.broadcast(x, &result_dims(site, shape)?, &site.dims("broadcast_dimensions")?)?
        }
        "dynamic_reshape" => {
            let [x, shape] = site.operands()?;
            b.reshape(x, &result_dims(site, shape)?)?
        }
        "dynamic_pad" => {
            let [x, fill, low, high, interior] = site.operands()?;
            b.op(
                tensor::pad(site, &site.known(low)?, &site.known(high)?, &site.known_sizes(interior)?)?,
                &[x, fill],
            )?
        }
        "dynamic_gather" => {
            let [x, indices, sizes] = site.operands()?;
            b.op(tensor::gather(site, site.known_sizes(sizes)?)?, &[x, indices])?
        }
        "real_dynamic_slice" => real_dynamic_slice(site)?,
        _ => return shape::import(site),
    };
    Ok(Some(value))
}

/// The contents of a shape operand, or else the declared shape.
pub(super) fn result_dims(site: &Site<'_, '_, '_>, shape: Value) -> Result<Dims> {
    site.known_sizes(shape).or_else(|error| site.result_dims().map_err(|_| error))
}

/// A slice whose starts may be known only at run time, so long as its extent is known now.
fn real_dynamic_slice(site: &Site<'_, '_, '_>) -> Result<Value> {
    let (b, [x, starts, limits, strides]) = (site.b, site.operands()?);
    let strides = site.known_sizes(strides)?;
    if b.evaluate(starts).is_some() && b.evaluate(limits).is_some() {
        return b
            .op(tensor::slice(site, [site.known_sizes(starts)?, site.known_sizes(limits)?, strides])?, &[x]);
    }
    let added = b.func().producer(limits).and_then(|node| match (&node.op, &node.operands[..]) {
        (Op::Map(Scalar::Binary(Binary::Add)), &[left, right]) if left == starts => Some(right),
        (Op::Map(Scalar::Binary(Binary::Add)), &[left, right]) if right == starts => Some(left),
        _ => None,
    });
    let extents = match added.map(|extents| site.known_sizes(extents)) {
        Some(Ok(extents)) => extents,
        _ => {
            let span = |(size, stride): (usize, &usize)| {
                size.checked_sub(1).map_or(0, |n| n.saturating_mul(*stride).saturating_add(1))
            };
            result_dims(site, limits)?.into_iter().zip(&strides).map(span).collect()
        }
    };
    let start = |d| b.reshape(b.slice_dim(starts, 0, d..d + 1)?, &[]);
    let window = b.dynamic_slice(x, &(0..b.rank(x)).map(start).collect::<Result<Values>>()?, &extents)?;
    b.op(tensor::slice(site, [Dims::from_iter(repeat_n(0, extents.len())), extents, strides])?, &[window])
}

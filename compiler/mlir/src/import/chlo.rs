//! CHLO's ops, other than its scan.

use std::iter::repeat_n;

use xlift_hlo::{Binary, Dims, Op, RaggedDims, Result, Scalar, Value, Values};

use super::site::{Fields, Site};
use super::{contraction, one, tensor};
use crate::ir::Attribute;

/// `name` has no dialect.
pub(super) fn import(site: &Site<'_, '_, '_>, name: &str) -> Result<Values> {
    let b = site.b;
    let value = match name {
        "constant" => tensor::literal(site)?,
        "constant_like" => {
            let value = site.fields().required("value", "a number", |value| match *value {
                Attribute::Float(x) => Some(xlift_hlo::Number::from(x)),
                _ => value.as_int().map(Into::into),
            })?;
            let ty = b.ty(site.operands::<1>()?[0]).with_dtype(site.result_dtype()?);
            b.full(&ty, value)?
        }
        "ragged_dot" => ragged_dot(site)?,
        _ if let Some(name) = name.strip_prefix("broadcast_") => broadcasting(site, name)?,
        _ => return named(site, name, site.fields())?.ok_or_else(|| tensor::unknown(site)),
    };
    Ok(one(value))
}

/// The ops that also travel as composites and custom calls, with their attributes in `fields`.
pub(super) fn named(site: &Site<'_, '_, '_>, name: &str, fields: Fields<'_, '_>) -> Result<Option<Values>> {
    let largest = fields.get("largest").and_then(Attribute::as_bool).unwrap_or(true);
    match name {
        "top_k" | "topk" if largest => site.b.push(Op::TopK(fields.size("k")?), &site.operands).map(Some),
        _ => Ok(site.b.special(name, &site.operands)?.map(one)),
    }
}

/// An elementwise op whose operands broadcast as in NumPy, or as `broadcast_dimensions` says.
fn broadcasting(site: &Site<'_, '_, '_>, name: &str) -> Result<Value> {
    let b = site.b;
    let rank = site.operands.iter().map(|&x| b.rank(x)).max().unwrap_or(0);
    let given = site.dims("broadcast_dimensions")?;
    let mapping = |x: Value| -> Dims {
        if b.rank(x) < rank && !given.is_empty() { given.clone() } else { (rank - b.rank(x)..rank).collect() }
    };
    let mut dims = Dims::from_iter(repeat_n(1, rank));
    for (size, d) in site.operands.iter().flat_map(|&x| b.dims(x).into_iter().zip(mapping(x))) {
        if let Some(whole @ 1) = dims.get_mut(d) {
            *whole = size;
        }
    }
    let operands =
        site.operands.iter().map(|&x| b.broadcast(x, &dims, &mapping(x))).collect::<Result<Values>>()?;
    let op = match name {
        "compare" => tensor::comparison(site)?,
        "select" => Scalar::Select,
        _ if let Some(op) = Binary::from_name(name) => Scalar::Binary(op),
        _ => return b.special(name, &operands)?.ok_or_else(|| tensor::unknown(site)),
    };
    b.map(op, &operands)
}

fn ragged_dot(site: &Site<'_, '_, '_>) -> Result<Value> {
    let ([lhs, rhs, group_sizes], fields) =
        (site.operands()?, site.structure("ragged_dot_dimension_numbers"));
    let (ragged, groups) = (fields.dims("lhs_ragged_dimensions")?, fields.dims("rhs_group_dimensions")?);
    let (&[lhs_ragged], [] | [_]) = (&ragged[..], &groups[..]) else {
        return Err(site.error("there must be one ragged dimension, and at most one group dimension"));
    };
    let dims =
        RaggedDims { dot: contraction::dot_dims(fields)?, lhs_ragged, rhs_group: groups.first().copied() };
    site.b.ragged_dot(lhs, rhs, group_sizes, &dims, site.result_dtype()?)
}

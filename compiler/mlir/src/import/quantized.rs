//! Ops on quantized types. A quantized tensor is held as its stored integers.
//!
//! Ops that only move data work on those directly. A product of two quantized tensors is summed in
//! integers and rescaled. Any other op dequantizes its operands and quantizes its results.

use xlift_hlo::{Builder, DType, Result, Tensor, Type, Unary, Value, Values, ensure};

use super::site::Site;
use super::{contraction, one, tensor};
use crate::ir::{Quantization, Ty};

pub(super) fn computes_on_quantized(site: &Site<'_, '_, '_>) -> bool {
    site.op.operands.iter().chain(&site.op.results).any(|&x| site.document.ty(x).quantization().is_some())
        && !moves_data(site.name)
}

fn moves_data(name: &str) -> bool {
    matches!(
        name.trim_start_matches("real_").trim_start_matches("dynamic_"),
        "constant"
            | "bitcast_convert"
            | "broadcast"
            | "broadcast_in_dim"
            | "reshape"
            | "transpose"
            | "reverse"
            | "slice"
            | "update_slice"
            | "pad"
            | "concatenate"
            | "gather"
            | "torch_index_select"
            | "tuple"
            | "get_tuple_element"
            | "optimization_barrier"
            | "get_dimension_size"
            | "set_dimension_size"
            | "builtin.unrealized_conversion_cast"
    )
}

pub(super) fn import(site: &Site<'_, '_, '_>) -> Result<Values> {
    let b = site.b;
    if matches!(site.name, "uniform_quantize" | "uniform_dequantize" | "convert") {
        return convert(b, site.operands::<1>()?[0], site.operand_ty(0)?, site.result_ty(0)?).map(one);
    }
    let results = match integer_product(site)? {
        Some(product) => one(product),
        None => {
            let real = |(i, &x): (usize, &Value)| dequantize(b, x, site.operand_ty(i)?);
            let operands = site.operands.iter().enumerate().map(real).collect::<Result<_>>()?;
            tensor::import(&Site { operands, expressed: true, ..site.clone() })?
        }
    };
    results.into_iter().enumerate().map(|(i, x)| quantize(b, x, site.result_ty(i)?)).collect()
}

/// Changes the element type of a tensor, either side of which may be quantized.
pub(super) fn convert(b: &Builder, x: Value, from: &Ty, to: &Ty) -> Result<Value> {
    if from.element() == to.element() { Ok(x) } else { quantize(b, dequantize(b, x, from)?, to) }
}

fn dequantize(b: &Builder, x: Value, ty: &Ty) -> Result<Value> {
    let Some(q) = ty.quantization() else { return Ok(x) };
    rescale(b, centered(b, x, q)?, &q.scales, q.axis, q.expressed)
}

fn quantize(b: &Builder, x: Value, ty: &Ty) -> Result<Value> {
    let Some(q) = ty.quantization() else { return b.convert(x, ty.dtype()?) };
    let x = b.convert(x, q.expressed)?;
    let zero_points = q.zero_points.iter().map(|&zero| zero as f64).collect::<Vec<_>>();
    let shifted = b.add(b.div(x, along(b, x, &q.scales, q.axis)?)?, along(b, x, &zero_points, q.axis)?)?;
    let clamped = b.clamp(b.scalar_like(x, q.range.0), shifted, b.scalar_like(x, q.range.1))?;
    b.convert(b.unary(Unary::RoundEven, clamped)?, q.storage)
}

/// The stored integers less their zero points, in a type that holds every difference.
fn centered(b: &Builder, x: Value, q: &Quantization) -> Result<Value> {
    if q.zero_points.iter().all(|&zero| zero == 0) {
        return Ok(x);
    }
    let wide = b.convert(x, if q.storage.bits() < 32 { DType::I32 } else { DType::I64 })?;
    b.sub(wide, along(b, wide, &q.zero_points, q.axis)?)
}

fn rescale(b: &Builder, x: Value, scales: &[f64], axis: Option<usize>, dtype: DType) -> Result<Value> {
    let real = b.convert(x, dtype)?;
    b.mul(real, along(b, real, scales, axis)?)
}

/// One value for all of `x`, or one for each index along an axis, in `x`'s element type.
fn along<T: Copy + Into<xlift_hlo::Number>>(
    b: &Builder,
    x: Value,
    values: &[T],
    axis: Option<usize>,
) -> Result<Value> {
    let ty = b.ty(x);
    let size = axis.map_or(Some(1), |axis| ty.dims.get(axis).copied());
    ensure!(size == Some(values.len()), "{} scales and zero points do not fit {ty}", values.len());
    let Some(axis) = axis else { return Ok(b.scalar(ty.dtype, values[0])) };
    let list = Tensor::from_fn(Type::new(ty.dtype, &[values.len()]), |i| values[i]);
    b.broadcast(b.constant(list), &ty.dims, &[axis])
}

/// The real result of a dot or a convolution of 8-bit operands whose scales can be applied after the sum.
fn integer_product(site: &Site<'_, '_, '_>) -> Result<Option<Value>> {
    let b = site.b;
    if !matches!(site.name, "dot_general" | "convolution") {
        return Ok(None);
    }
    let [x, y] = site.operands()?;
    let (Some(left), Some(right)) = (site.operand_ty(0)?.quantization(), site.operand_ty(1)?.quantization())
    else {
        return Ok(None);
    };
    let axis = right.axis.map(|axis| result_axis(site, axis)).transpose()?;
    let (None, &[scale], None | Some(Some(_))) = (left.axis, &left.scales[..], axis) else { return Ok(None) };
    if left.storage.bits().max(right.storage.bits()) > 8 {
        return Ok(None);
    }
    let operands = [centered(b, x, left)?, centered(b, y, right)?][..].into();
    let sums = contraction::import(&Site { operands, ..site.clone() }, DType::I32)?;
    let scales = right.scales.iter().map(|other| scale * other).collect::<Vec<_>>();
    rescale(b, sums, &scales, axis.flatten(), left.expressed).map(Some)
}

/// Where an axis of the right operand is in the result, unless it is summed over.
fn result_axis(site: &Site<'_, '_, '_>, axis: usize) -> Result<Option<usize>> {
    if site.name == "convolution" {
        let [_, kernel, output] = contraction::layouts(site)?;
        return Ok((kernel.batch == axis).then_some(output.feature));
    }
    let (dims, [x, y]) = (contraction::dot_dims(site.structure("dot_dimension_numbers"))?, site.operands()?);
    let before = dims.lhs_batch.len() + dims.lhs_free(site.b.rank(x)).len();
    Ok(dims.rhs_free(site.b.rank(y)).iter().position(|&d| d == axis).map(|position| before + position))
}

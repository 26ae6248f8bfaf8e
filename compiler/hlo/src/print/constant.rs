//! Tensors as MLIR literals that read back to the same bits.

use std::fmt::{self, Write};

use crate::{DType, Number, Tensor};

/// A constant with more elements is printed in hexadecimal, or elided.
const SMALL: usize = 32;

pub(super) fn write(out: &mut String, tensor: &Tensor, elides: bool) -> fmt::Result {
    let (dtype, count) = (tensor.dtype(), tensor.ty().count());
    let splat = tensor.splat();
    if elides && count > SMALL && splat.is_none() {
        return out.write_str("dense_resource<__elided__>");
    }
    out.write_str("dense<")?;
    if splat.is_some() {
        element(out, dtype, tensor.bits(0))?;
    } else if count > SMALL && dtype.bits() >= 8 {
        out.write_str("\"0x")?;
        let digits = tensor.bytes().iter().flat_map(|byte| [byte >> 4, byte & 0xf]);
        out.extend(digits.map(|digit| b"0123456789ABCDEF"[usize::from(digit)] as char));
        out.write_str("\"")?;
    } else if count > 0 {
        rows(out, tensor, tensor.dims(), 0)?;
    }
    out.write_str(">")
}

/// Prints block number `index` among those of shape `dims`.
fn rows(out: &mut String, tensor: &Tensor, dims: &[usize], index: usize) -> fmt::Result {
    let Some((&size, inner)) = dims.split_first() else {
        return element(out, tensor.dtype(), tensor.bits(index));
    };
    for i in 0..size {
        out.write_str(if i == 0 { "[" } else { ", " })?;
        rows(out, tensor, inner, index * size + i)?;
    }
    out.write_str("]")
}

fn element(out: &mut String, dtype: DType, bits: u128) -> fmt::Result {
    match Number::from_bits(dtype, bits) {
        Number::Int(x) if dtype == DType::Bool => write!(out, "{}", x != 0),
        Number::Int(x) => write!(out, "{x}"),
        Number::Complex(_) => {
            let (part, width) = (dtype.real(), dtype.real().bits());
            out.write_str("(")?;
            element(out, part, bits & ((1 << width) - 1))?;
            out.write_str(", ")?;
            element(out, part, bits >> width)?;
            out.write_str(")")
        }
        Number::Float(x) => {
            let text = if dtype == DType::F64 { format!("{x:?}") } else { format!("{:?}", x as f32) };
            // MLIR reads every float as an f64 first, and needs a point in it.
            if x.is_finite() && text.parse().is_ok_and(|read| Number::Float(read).to_bits(dtype) == bits) {
                out.write_str(&if text.contains('.') { text } else { text.replace('e', ".0e") })
            } else {
                write!(out, "0x{bits:X}")
            }
        }
    }
}

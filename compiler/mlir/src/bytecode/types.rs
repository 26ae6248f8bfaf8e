//! The binary encodings of types. Shardy's ops use MLIR's own, and all others VHLO's.

use xlift_hlo::{DType, Result};

use super::reader::{Reader, damaged};
use super::tables::Tables;
use crate::ir::{Quantization, Ty, TyKind};

const NONE: &str = "none";

pub(super) fn is_none(ty: &Ty) -> bool {
    matches!(ty.kind(), TyKind::Opaque(name) if name == NONE)
}

impl<'a> Tables<'a> {
    pub(super) fn decode_type(&mut self, dialect: &str, data: &mut Reader<'a>) -> Result<Ty> {
        let code = data.varint()?;
        let unknown = || TyKind::Opaque(format!("!{}<type {code}>", dialect.escape_debug()));
        Ty::new(match (dialect, code) {
            ("vhlo", _) if let Some(dtype) = vhlo_scalar(code) => TyKind::Scalar(dtype),
            ("builtin", _) if let Some(dtype) = builtin_scalar(code) => TyKind::Scalar(dtype),
            ("builtin", 0) => {
                const UNSIGNED: u64 = 2;
                let (bits, signedness) = data.varint().map(|both| (both >> 2, both & 3))?;
                let dtype = if bits == 1 {
                    Some(DType::Bool)
                } else {
                    DType::integer(signedness != UNSIGNED, bits as u32)
                };
                dtype.map_or_else(unknown, TyKind::Scalar)
            }
            ("vhlo", 1) | ("builtin", 9) => {
                self.ty(data)?.dtype()?.complex().map_or_else(unknown, TyKind::Scalar)
            }
            ("vhlo", 8) | ("builtin", 2) => {
                TyKind::Function { params: self.types(data)?, results: self.types(data)? }
            }
            ("vhlo", 20) | ("builtin", 13) => self.ranked_tensor(data)?,
            ("vhlo", 21) | ("builtin", 14) => {
                let _encoding = data.varint()?;
                self.ranked_tensor(data)?
            }
            ("vhlo", 25) | ("builtin", 18) => TyKind::Tensor { element: self.ty(data)?, dims: None },
            ("vhlo", 23 | 42) | ("builtin", 15) => TyKind::Tuple(self.types(data)?),
            ("vhlo", 22) | ("stablehlo", 0) => TyKind::Token,
            ("vhlo", 24 | 30) => TyKind::Quantized(self.quantization(data, code == 30)?),
            ("vhlo", 33) | ("builtin", 12) => TyKind::Opaque(NONE.into()),
            _ => unknown(),
        })
    }

    fn types(&mut self, data: &mut Reader<'a>) -> Result<Vec<Ty>> {
        data.list(|data| self.ty(data))
    }

    fn ranked_tensor(&mut self, data: &mut Reader<'a>) -> Result<TyKind> {
        let dims = data.list(|data| Ok(data.signed()?.try_into().ok()))?;
        Ok(TyKind::Tensor { dims: Some(dims), element: self.ty(data)? })
    }

    fn quantization(&mut self, data: &mut Reader<'a>, per_axis: bool) -> Result<Quantization> {
        let is_signed = data.varint()? & 1 != 0;
        let (storage, expressed) = (self.ty(data)?.dtype()?, self.ty(data)?.dtype()?);
        let storage = DType::integer(is_signed, storage.bits()).filter(|_| expressed.is_float());
        let storage = storage.ok_or_else(|| damaged("a quantized type does not store floats as integers"))?;
        let scale = |data: &mut Reader<'_>| Ok(f64::from_bits(data.signed()? as u64));
        let range =
            |data: &mut Reader<'_>| -> Result<_> { Ok((data.signed()?.into(), data.signed()?.into())) };
        Ok(if per_axis {
            let (axis, range) = (Some(data.index()?), range(data)?);
            Quantization {
                storage,
                expressed,
                axis,
                range,
                scales: data.list(scale)?,
                zero_points: data.list(Reader::signed)?,
            }
        } else {
            let (scales, zero_points) = (vec![scale(data)?], vec![data.signed()?]);
            Quantization { storage, expressed, axis: None, scales, zero_points, range: range(data)? }
        })
    }
}

fn vhlo_scalar(code: u64) -> Option<DType> {
    use DType::*;
    let run = |first, dtypes: &[DType]| dtypes.get(code.checked_sub(first)? as usize).copied();
    run(0, &[Bool])
        .or(run(2, &[BF16, F16, F32, F64, F8E4M3FN, F8E5M2]))
        .or(run(9, &[I64, I4, I8, I16, I32, I64, U4, U8, U16, U32, U64]))
        .or(run(27, &[F8E4M3FNUZ, F8E5M2FNUZ, F8E4M3B11FNUZ]))
        .or(run(31, &[I2, U2]))
        .or(run(35, &[F8E4M3, F8E3M4, F4E2M1FN, F6E2M3FN, F6E3M2FN, F8E8M0FNU]))
}

fn builtin_scalar(code: u64) -> Option<DType> {
    use DType::*;
    match code {
        1 => Some(I64),
        3..=6 => Some([BF16, F16, F32, F64][code as usize - 3]),
        22..=27 => {
            Some([F8E5M2, F8E4M3, F8E4M3FN, F8E5M2FNUZ, F8E4M3FNUZ, F8E4M3B11FNUZ][code as usize - 22])
        }
        28..=32 => Some([F8E3M4, F4E2M1FN, F6E2M3FN, F6E3M2FN, F8E8M0FNU][code as usize - 28]),
        _ => None,
    }
}

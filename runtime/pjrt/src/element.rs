//! PJRT's and IFRT's numbers for element types.

use xlift::DType::{self, *};
use xlift::{Error, Result, Type};

/// The types in order of their numbers. The gaps are the invalid type, tokens and one-bit integers.
#[rustfmt::skip]
const TYPES: [Option<DType>; 34] = [
    None, Some(Bool), Some(I8), Some(I16), Some(I32), Some(I64), Some(U8), Some(U16), Some(U32), Some(U64),
    Some(F16), Some(F32), Some(F64), Some(BF16), Some(C64), Some(C128),
    Some(F8E5M2), Some(F8E4M3FN), Some(F8E4M3B11FNUZ), Some(F8E5M2FNUZ), Some(F8E4M3FNUZ),
    Some(I4), Some(U4), None, Some(I2), Some(U2),
    Some(F8E4M3), Some(F8E3M4), Some(F8E8M0FNU), Some(F4E2M1FN), None, None, Some(F6E2M3FN), Some(F6E3M2FN),
];

const TOKEN: u32 = 23;

/// As [`TYPES`], for IFRT, the layer of jaxlib above PJRT.
#[rustfmt::skip]
const IFRT_TYPES: [Option<DType>; 36] = [
    None, Some(Bool), Some(I8), Some(I16), Some(I32), Some(I64), Some(U8), Some(U16), Some(U32), Some(U64),
    Some(F16), Some(F32), Some(F64), None, None, Some(C64), Some(BF16), None, Some(C128),
    Some(F8E5M2), Some(F8E4M3FN), Some(I4), Some(U4), Some(F8E4M3B11FNUZ), Some(F8E5M2FNUZ), Some(F8E4M3FNUZ),
    Some(I2), Some(U2), Some(F8E4M3), Some(F8E3M4), Some(F4E2M1FN), Some(F8E8M0FNU), None, None,
    Some(F6E2M3FN), Some(F6E3M2FN),
];

pub fn number_of(dtype: DType) -> u32 {
    position(&TYPES, dtype)
}

pub fn ifrt_number_of(dtype: DType) -> u32 {
    position(&IFRT_TYPES, dtype)
}

fn position(types: &[Option<DType>], dtype: DType) -> u32 {
    types.iter().position(|&entry| entry == Some(dtype)).unwrap_or(0) as u32
}

/// The type of a buffer. As in programs, a token is an empty tensor.
pub fn type_of(number: u32, dims: &[usize]) -> Result<Type> {
    let ty = match TYPES.get(number as usize) {
        Some(&Some(dtype)) => Type::new(dtype, dims),
        _ if number == TOKEN => Type::new(Bool, &[0]),
        _ => return Err(Error::new(format!("xlift has no element type for PJRT's type {number}"))),
    };
    ty.check_limits().map(|()| ty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_a_number() {
        for &dtype in DType::ALL {
            assert_eq!(type_of(number_of(dtype), &[]).unwrap().dtype, dtype);
            assert_ne!(ifrt_number_of(dtype), 0);
        }
    }
}

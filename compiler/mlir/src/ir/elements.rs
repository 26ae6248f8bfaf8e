//! Dense tensor constants, and the layout in which MLIR stores their bytes.

use xlift_hlo::{Bytes, DType, Result, Tensor, Type};

#[derive(Clone, Debug)]
pub struct Elements {
    pub ty: Type,
    /// A scalar if one value stands for every element, and otherwise of type `ty`.
    pub data: Tensor,
}

impl Elements {
    /// Reads every element, or one that stands for all. `i1` may be packed into bits, lowest first.
    pub(crate) fn from_raw(ty: Type, raw: Bytes) -> Result<Self> {
        let (dtype, count) = (ty.dtype, ty.count());
        let packed = dtype == DType::Bool && raw.len() != count && raw.len() == count.div_ceil(8);
        let splat = count != 1 && raw.len() == dtype.bytes();
        let data = if packed {
            Tensor::from_bits(ty.clone(), |i| (raw[i / 8] >> (i % 8) & 1).into())
        } else {
            Tensor::from_bytes(if splat { Type::scalar(dtype) } else { ty.clone() }, raw)?.canonical()
        };
        Ok(Self { ty, data })
    }

    /// The whole tensor, with a splat written out.
    pub fn to_tensor(&self) -> Tensor {
        if *self.data.ty() == self.ty {
            return self.data.clone();
        }
        let bits = self.data.bits(0);
        Tensor::from_bits(self.ty.clone(), |_| bits)
    }
}

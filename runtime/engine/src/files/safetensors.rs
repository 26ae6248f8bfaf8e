//! The `.safetensors` format. Tensors are read and written in place, with no copy.

use std::io::Write;

use itertools::Itertools;
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use xlift_hlo::{Bytes, DType, Error, Result, Tensor, Type};

use super::{Tensors, failure};

const DTYPES: &[(DType, Dtype)] = &[
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F8E4M3FN, Dtype::F8_E4M3),
    (DType::F8E4M3FNUZ, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E5M2FNUZ, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0FNU, Dtype::F8_E8M0),
    (DType::BF16, Dtype::BF16),
    (DType::F16, Dtype::F16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

/// A file starts with the length of its header.
const PREFIX: usize = size_of::<u64>();

pub fn read(file: &Bytes) -> Result<Tensors> {
    let (header_len, header) = SafeTensors::read_metadata(file).map_err(|cause| {
        failure(cause)
            .context("not a valid safetensors file")
            .help("it may be cut short: save or fetch it again")
    })?;
    let data = file.slice(PREFIX + header_len..file.len());
    let tensor = |(name, info): (String, &TensorInfo)| {
        let Some(&(dtype, _)) = DTYPES.iter().find(|(_, stored)| *stored == info.dtype) else {
            return Err(Error::new(format!("`{name}` has the packed type {}", info.dtype))
                .help("save it with a type of at least 8 bits"));
        };
        let (start, end) = info.data_offsets;
        let tensor = Tensor::from_bytes(Type::new(dtype, &info.shape), data.slice(start..end));
        let tensor = tensor.map_err(|error| error.context(format_args!("tensor `{name}`")))?;
        Ok((name, tensor.canonical()))
    };
    header.tensors().into_iter().map(tensor).collect()
}

pub fn write(file: &mut impl Write, tensors: &Tensors) -> Result<()> {
    // With the widest elements first, every tensor is aligned.
    let tensors =
        tensors.iter().sorted_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().bytes())).collect_vec();
    let mut end = 0;
    let describe = |&(name, tensor): &(&String, &Tensor)| {
        let Some(&(_, dtype)) = DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()) else {
            return Err(Error::new(format!("a safetensors file cannot hold `{name}`, a {}", tensor.ty()))
                .help("use an .npz file for complex<f64>, and convert narrower types in the program"));
        };
        let data_offsets = (end, end + tensor.bytes().len());
        end = data_offsets.1;
        Ok((name.clone(), TensorInfo { dtype, shape: tensor.dims().to_vec(), data_offsets }))
    };
    let header = Metadata::new(None, tensors.iter().map(describe).try_collect()?).map_err(failure)?;
    let mut header = serde_json::to_vec(&header).map_err(failure)?;
    header.resize((PREFIX + header.len()).next_multiple_of(64) - PREFIX, b' ');
    let prefix = (header.len() as u64).to_le_bytes();
    let data = tensors.iter().map(|(_, tensor)| &tensor.bytes()[..]);
    [&prefix[..], &header].into_iter().chain(data).try_for_each(|part| file.write_all(part)).map_err(failure)
}

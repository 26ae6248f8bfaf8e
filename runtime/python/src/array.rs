//! Tensors on their way to and from Python, as NumPy's name for the type, the shape and the bytes.
//!
//! Both ways copy, so no array ever shares memory with a program's constants or variables.

use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use xlift::hlo::Bytes;
use xlift::{DType, Tensor, Type};

use crate::{Error, raise};

pub type Incoming = (String, Vec<usize>, PyBuffer<u8>);
pub type Outgoing<'py> = (String, Vec<usize>, Bound<'py, PyByteArray>);

pub fn to_tensors(py: Python, arrays: Vec<Incoming>) -> PyResult<Vec<Tensor>> {
    let tensor = |(name, dims, buffer): Incoming| {
        let dtype = DType::ALL.iter().rev().copied().find(|&dtype| dtype.numpy_name() == name);
        let dtype =
            dtype.ok_or_else(|| Error::new_err(format!("xlift cannot compute with arrays of {name}")))?;
        let mut copied = Ok(());
        let bytes = Bytes::build(buffer.len_bytes(), |bytes| copied = buffer.copy_to_slice(py, bytes));
        copied?;
        Tensor::from_bytes(Type::new(dtype, &dims), bytes).map(Tensor::canonical).map_err(raise)
    };
    arrays.into_iter().map(tensor).collect()
}

pub fn to_arrays<'py>(py: Python<'py>, tensors: &[Tensor]) -> Vec<Outgoing<'py>> {
    let array = |tensor: &Tensor| {
        (tensor.dtype().numpy_name(), tensor.dims().to_vec(), PyByteArray::new(py, tensor.bytes()))
    };
    tensors.iter().map(array).collect()
}

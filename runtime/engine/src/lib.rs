//! An XLA-style compiler for CPUs: runs StableHLO programs and TensorFlow graphs as native code.

#[allow(dead_code)]
mod cache;
pub mod files;
mod strided;

pub use files::Tensors;
pub use strided::Strided;
pub use xlift_hlo as hlo;
pub use xlift_hlo::{DType, Error, Result, Tensor, Type};

//! An XLA-style compiler for CPUs: runs StableHLO programs and TensorFlow graphs as native code.

#[allow(dead_code)]
mod cache;
mod crew;
mod executable;
pub mod files;
mod host;
mod library;
mod memory;
mod options;
mod pipeline;
mod strided;

pub use executable::{Executable, KernelProfile};
pub use files::Tensors;
pub use host::Callbacks;
pub use options::Options;
pub use pipeline::stages;
pub use strided::Strided;
pub use xlift_codegen::Isa;
pub use xlift_hlo as hlo;
pub use xlift_hlo::{DType, Error, Result, Tensor, Type};

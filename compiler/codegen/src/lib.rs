//! The kernel IR of xlift and its lowering to native code.

pub mod kernel;
pub mod kir;

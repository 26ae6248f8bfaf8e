//! The wide lowering: x86-64 with AVX2 and FMA, and a little of AVX-512, for legal functions that call no other.
//!
//! It makes three quick passes. [`select`] picks instructions over virtual registers and keeps the regions,
//! [`allocate`] assigns registers and turns the regions into jumps, and [`encode`] writes the bytes.
//! Nothing here knows what a kernel computes.

mod allocate;
mod encode;
mod inst;
mod opcode;
mod select;

pub use select::has_shuffle;

use super::{Code, Reach};
use crate::kir::Function;

pub fn compile(function: &Function, reach: &Reach) -> Code {
    let selected = select::select(function, reach);
    let allocated = allocate::allocate(&selected, function.stack_bytes);
    let (bytes, relocs) = encode::encode(&allocated, &selected.pool);
    Code { name: function.name.clone(), bytes, relocs }
}

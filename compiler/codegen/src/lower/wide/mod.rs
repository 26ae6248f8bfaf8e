//! The wide lowering.
use super::{Code, Reach};
use crate::kir::{Function, Ty};
pub fn compile(_: &Function, _: &Reach) -> Code {
    unreachable!()
}
pub fn has_shuffle(_: Ty, _: &[usize]) -> bool {
    true
}

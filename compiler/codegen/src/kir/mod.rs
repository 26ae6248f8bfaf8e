//! The kernel IR: structured SSA over scalars and vectors of any width.
//!
//! Every kernel is written once against [`Builder`], and knows nothing of the machine that will run it.
//! A vector wider than a register is split when it is lowered, which is how emitters unroll.

mod builder;
mod function;
mod print;
#[cfg(test)]
mod tests;
mod types;
mod unit;

pub use builder::{Builder, Operand};
pub use function::{BinaryOp, Carried, Cond, Control, Function, Inst, Op, Region, UnaryOp, Value};
pub use types::{Elem, Format, Mem, Ty};
pub use unit::{Data, DataId, Definition, FuncId, Symbol, Unit};

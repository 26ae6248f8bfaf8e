//! HLO, the tensor IR of xlift.
//!
//! A [`Module`] holds a [`Func`]: a list of [`Node`]s in execution order, each applying an [`Op`] to
//! earlier [`Value`]s. Every shape is static, there are no tuples or tokens, and a nested function
//! ([`Region`]) sees only its own parameters. Functions are immutable. A [`Builder`] makes them and
//! infers every type, so a pass reads one function and builds the next.

mod builder;
mod dtype;
mod error;
mod eval;
mod expand;
mod file;
mod func;
mod host;
mod infer;
mod op;
mod print;
mod sharding;
mod tensor;
mod trips;
mod types;
mod verify;

pub use builder::{Builder, Values};
pub use dtype::{DType, FloatFormat, Kind, Specials};
pub use error::{Error, Origin, Result};
pub use eval::{evaluate, evaluate_op, evaluate_with, evaluate_within};
pub use expand::*;
pub use func::{Def, Func, Module, Node, NodeId, Region, Value, ValueMap};
pub use host::*;
pub use infer::MAX_NESTING;
pub use op::*;
pub use sharding::*;
pub use tensor::{Bytes, Element, Number, Storage, Tensor};
pub use trips::trip_count;
pub use types::{Dims, MAX_BYTES, MAX_RANK, Type, row_major_strides};
pub use verify::verify;

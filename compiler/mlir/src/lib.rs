//! Reads StableHLO programs, as text or bytecode, into HLO.
//!
//! A file is first parsed into [generic ops](ir), which carry no meaning. A [`Program`] then imports
//! them for given input types: it infers every shape anew, so a program with unknown dimensions is
//! specialized by the same code that checks a static one.
//!
//! ```
//! let text = b"func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
//!   %y = stablehlo.tanh %x : tensor<?xf32>
//!   return %y : tensor<?xf32>
//! }";
//! let input = xlift_hlo::Type::new(xlift_hlo::DType::F32, &[8]);
//! let module = xlift_mlir::Program::parse("tanh.mlir", text)?.import(&[input.clone()])?;
//! assert!(module.main.result_types().eq([&input]));
//! # Ok::<(), xlift_hlo::Error>(())
//! ```

mod bytecode;
mod cases;
mod check;
mod import;
pub mod ir;
mod program;
mod text;

pub use cases::{Case, cases};
pub use check::{Check, Tolerance};
pub use program::{Port, Program};

/// Whether a file is MLIR bytecode, or a `jax.export` artifact around some.
pub fn is_binary(bytes: &[u8]) -> bool {
    bytecode::is_bytecode(bytes) || bytecode::Artifact::recognize(bytes).is_some()
}

/// The fields that give a convolution's input, kernel and output layouts, in the order of `ConvLayout`'s.
const CONV_FIELDS: [[&str; 3]; 3] = [
    ["input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions"],
    ["kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions"],
    ["output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions"],
];

/// The name of a StableHLO op without its dialect. MHLO has the same ops.
fn stablehlo_name(name: &str) -> Option<&str> {
    name.strip_prefix("stablehlo.").or_else(|| name.strip_prefix("mhlo."))
}

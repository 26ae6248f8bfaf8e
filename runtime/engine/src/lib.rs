//! An XLA-style compiler for CPUs: runs StableHLO programs and TensorFlow graphs as native code.
//!
//! A [`Program`] is loaded once and called from any number of threads. It compiles itself, in a few
//! milliseconds, when it first meets each combination of input shapes.
//!
//! ```
//! use xlift::{Options, Program, Tensor, Tensors};
//!
//! let code = "func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
//!   %square = stablehlo.multiply %x, %x : tensor<?xf32>
//!   return %square : tensor<?xf32>
//! }";
//! let program = Program::from_stablehlo("square", code, &Options::default())?;
//! let inputs = Tensors::from([("arg0".into(), Tensor::from_slice(&[3], &[1.0f32, 2.0, 3.0])?)]);
//! assert_eq!(program.run(&inputs)?["out0"].as_slice::<f32>()?, [1.0, 4.0, 9.0]);
//! # Ok::<(), xlift::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | Run a file of StableHLO, a GraphDef or a SavedModel | [`Program::load`] |
//! | Choose threads, shards or auto-clustering | [`Options`] |
//! | Read and write `.safetensors`, `.npz` and `.npy` | [`files`] |
//! | Build a program op by op | [`hlo::Builder`], then [`Executable`] |
//! | Compile a library for C, C++ or a `build.rs` | [`aot`] |
//! | Spread a program's shards over several machines | [`spread`] |
//! | Time a program, or see what the compiler made of it | [`mod@bench`], [`explain`] |
//!
//! Every failure is an [`Error`] that names the file, the place and, where there is one, the remedy.

pub mod aot;
pub mod bench;
mod cache;
pub mod check;
mod crew;
mod executable;
pub mod explain;
pub mod files;
mod guard;
mod host;
mod library;
mod memory;
mod options;
mod pipeline;
mod program;
pub mod quantize;
pub mod session;
pub mod spread;
mod strided;
mod timeline;

pub use executable::{Executable, KernelProfile};
pub use files::Tensors;
pub use host::Callbacks;
pub use options::Options;
pub use pipeline::stages;
pub use program::{Program, Shapes};
pub use session::{Function, Launch, Operation, Session};
pub use strided::Strided;
pub use xlift_codegen::Isa;
pub use xlift_graph as graph;
pub use xlift_graph::{AutoJit, ClusterOptions, Request, TensorSpec, WholeModule};
pub use xlift_hlo as hlo;
pub use xlift_hlo::{DType, Error, Result, Tensor, Type};

//! TensorFlow graphs: reading them, clustering them and lowering them to HLO.
//!
//! A [`Model`] is what a file holds. [`Model::select`] cuts out the [`Function`] that a caller asks for,
//! [`cluster`] groups its nodes, a [`Schedule`] orders the groups, and [`lower`] turns one group into an HLO
//! module once the shapes of its inputs are known. Nothing here generates or runs code.

mod attr;
mod cluster;
mod datum;
mod deadness;
mod device;
mod dump;
mod footprint;
mod format;
mod frames;
mod function;
mod functionalize;
mod gradient;
mod graph;
mod initializer;
mod inline;
mod library;
mod lower;
mod model;
mod ops;
pub mod quantize;
mod rewrite;
mod schedule;
mod select;
mod support;
mod variables;

pub use attr::{Attr, Attrs, Callee, DataType, FromAttr, Shape};
pub use cluster::{AutoJit, ClusterOptions, Clustering, Policy, cluster};
pub use datum::{Datum, List, tensors_of};
pub use device::Device;
pub use dump::Dump;
pub use format::{Checkpoint, Config, Endpoint, is_tensorflow_mlir};
pub use function::{Function, MAX_NESTING};
pub use graph::{Graph, Node, NodeId, Output};
pub use library::Library;
pub use lower::{Environment, Lowered, Place, Probe, Source, WholeModule, lower, lower_whole};
pub use model::{Binding, Model, Signature};
pub use ops::{Control, supported_ops};
pub use schedule::{Item, Loop, Schedule, Slot, Step};
pub use select::{Request, Selection, TensorSpec};
pub use variables::{Variables, View, lock};

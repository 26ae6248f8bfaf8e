//! TensorFlow's file formats.

mod binary;
mod checkpoint;
mod config;
mod graph_def;
mod mlir;
pub(crate) mod proto;
mod saved_model;
mod slices;
mod table;
mod tensor;
mod text;
mod write;

use std::path::Path;

use xlift_hlo::{Bytes, Error, Result};

pub(crate) use binary::{Encoded, decode};
pub use checkpoint::Checkpoint;
pub use config::{Config, Endpoint};
pub(crate) use graph_def::read_graph;
pub use mlir::is_tensorflow_mlir;
pub(crate) use mlir::read_mlir;
pub(crate) use saved_model::read_saved_model;
pub(crate) use table::checksum;
pub(crate) use text::parse_text;
pub(crate) use write::{write_attrs, write_graph, write_node, write_tensor};

/// Reads a message as text if the file is named `.pbtxt`, and otherwise as binary.
pub(crate) fn read_message<M: prost::Message + Encoded + text::Field + Default>(path: &Path) -> Result<M> {
    let bytes = Bytes::of_file(path)?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pbtxt")) {
        return parse_text(&path.display().to_string(), &bytes);
    }
    // Each weight points into this copy, so the file may be overwritten while the model is in use.
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).map_err(|cause| Error::new(format!("cannot read it: {cause}")))?;
    copy.extend_from_slice(&bytes);
    drop(bytes);
    decode(copy.into())
}

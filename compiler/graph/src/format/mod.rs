//! TensorFlow's file formats.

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

use xlift_hlo::{Error, Result};

pub use checkpoint::Checkpoint;
pub use config::{Config, Endpoint};
pub(crate) use graph_def::read_graph;
pub use mlir::is_tensorflow_mlir;
pub(crate) use mlir::read_mlir;
pub(crate) use saved_model::read_saved_model;
pub(crate) use table::checksum;
pub(crate) use text::parse_text;
pub(crate) use write::{write_attrs, write_graph, write_node, write_tensor};

pub(crate) fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(format!("cannot read the file: {error}"))
        .at(&xlift_hlo::Origin::named(path.display().to_string()))
}

/// Reads a message as text if the file is named `.pbtxt`, and otherwise as binary.
pub(crate) fn read_message<M: prost::Message + text::Field + Default>(path: &Path) -> Result<M> {
    let bytes = read(path)?;
    if bytes.starts_with(b"version https://git-lfs") {
        return Err(Error::new("this is a Git LFS pointer, not the model").help("run `git lfs pull`"));
    }
    if path.extension().is_some_and(|extension| extension == "pbtxt") {
        return parse_text(&path.display().to_string(), &bytes);
    }
    // Decoding from shared bytes lets each weight point into them.
    M::decode(prost::bytes::Bytes::from(bytes)).map_err(|error| {
        Error::new(format!("not a TensorFlow model: {error}"))
            .help("check that the file is whole, and name it .pbtxt if it is text")
    })
}

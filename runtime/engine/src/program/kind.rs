//! Tells what kind of program a path holds, and shows the way out for files that xlift does not read.

use std::path::Path;

use xlift_graph::Model;
use xlift_hlo::{Bytes, Error, Result};

use crate::files;

pub enum Kind {
    StableHlo(Bytes),
    /// A GraphDef or a SavedModel.
    Graph,
    GraphMlir(Bytes),
}

/// Reads a TensorFlow model, and shows the way out for any other file.
pub fn load_model(path: &Path) -> Result<Model> {
    Kind::of(path).and_then(|kind| kind.model(path)).map_err(|error| error.in_file(path))
}

impl Kind {
    pub fn of(path: &Path) -> Result<Self> {
        if path.is_dir() {
            return Ok(Self::Graph);
        }
        let bytes = files::map(path)?;
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let refuse =
            |what, remedy| Err(Error::new(format!("this is {what}, which xlift cannot run")).help(remedy));
        match extension.to_str().unwrap_or_default() {
            _ if xlift_mlir::is_binary(&bytes) => Ok(Self::StableHlo(bytes)),
            "pb" | "pbtxt" => Ok(Self::Graph),
            "keras" | "h5" | "hdf5" => refuse(
                "a Keras file",
                "export a SavedModel with `keras.saving.load_model(FILE).export(FOLDER)`, and give xlift the folder",
            ),
            "onnx" => refuse(
                "an ONNX model",
                "export StableHLO or a SavedModel from the framework that made it, or convert it with onnx2tf",
            ),
            "tflite" => {
                refuse("a TensorFlow Lite model", "give xlift the SavedModel that it was converted from")
            }
            "pt" | "pth" => {
                refuse("a PyTorch file", "export StableHLO from the model, as torchax or PyTorch/XLA can")
            }
            _ if bytes.starts_with(b"HloModule") => refuse(
                "XLA's HLO text",
                "save the StableHLO instead; in JAX, `jax.jit(f).lower(x).as_text()` gives it",
            ),
            _ if files::Format::of(path).is_ok() => {
                refuse("a file of tensors", "name the program first, and this file after --inputs")
            }
            _ if str::from_utf8(&bytes).is_ok_and(xlift_graph::is_tensorflow_mlir) => {
                Ok(Self::GraphMlir(bytes))
            }
            _ => Ok(Self::StableHlo(bytes)),
        }
    }

    /// Reads the TensorFlow model at `path`, which is of this kind.
    pub fn model(self, path: &Path) -> Result<Model> {
        match self {
            Self::Graph => Model::load(path),
            Self::GraphMlir(bytes) => {
                Model::from_mlir(&String::from_utf8_lossy(&bytes), &path.display().to_string())
            }
            Self::StableHlo(_) => Err(Error::new("this is not a TensorFlow model")
                .help("name a SavedModel's folder, or a GraphDef that ends in .pb or .pbtxt")),
        }
    }
}

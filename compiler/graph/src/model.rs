//! A whole model: its graph, functions, signatures and saved variables.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use xlift_hlo::{Error, Result, Tensor};

use crate::format::{self, Checkpoint};
use crate::{DataType, Graph, Library, Shape};

#[derive(Clone, Default)]
pub struct Model {
    pub graph: Graph,
    pub library: Arc<Library>,
    pub signatures: BTreeMap<String, Signature>,
    /// The values that variables start with, by the names that the graph's handles give them.
    pub variables: BTreeMap<Arc<str>, Tensor>,
    pub checkpoint: Checkpoint,
}

/// An entry point. Each input and output has a name of its own for a tensor of the graph.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    pub inputs: BTreeMap<String, Binding>,
    pub outputs: BTreeMap<String, Binding>,
}

#[derive(Clone, Debug, Default)]
pub struct Binding {
    pub tensor: String,
    pub dtype: DataType,
    pub shape: Shape,
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self { graph, ..Self::default() }
    }
}

impl Model {
    /// Reads a SavedModel (its folder or its `saved_model.pb`), a GraphDef (`.pb` or `.pbtxt`), or MLIR text
    /// in the TensorFlow dialect.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            if path.is_dir() {
                let files = ["saved_model.pb", "saved_model.pbtxt"].map(|name| path.join(name));
                let Some(file) = files.iter().find(|file| file.exists()) else {
                    return Err(Error::new("this folder holds no saved_model.pb")
                        .help("name the folder that does, or export one with `tf.saved_model.save` or Keras's `model.export`"));
                };
                return format::read_saved_model(file);
            }
            match path.extension().and_then(|extension| extension.to_str()) {
                _ if path.file_stem().is_some_and(|stem| stem == "saved_model") => {
                    format::read_saved_model(path)
                }
                Some("mlir") => {
                    format::read_mlir(&path.display().to_string(), &xlift_hlo::Bytes::of_file(path)?)
                }
                _ => format::read_graph(format::read_message(path)?),
            }
        };
        read().map_err(|error| unreadable(error, path))
    }

    /// Reads a GraphDef in text form. `file` names it in errors.
    pub fn from_pbtxt(text: &str, file: &str) -> Result<Self> {
        format::read_graph(format::parse_text(file, text.as_bytes())?)
            .map_err(|error| unreadable(error, file))
    }

    /// Reads MLIR text in the TensorFlow dialect. `file` names it in errors.
    pub fn from_mlir(text: &str, file: &str) -> Result<Self> {
        format::read_mlir(file, text.as_bytes()).map_err(|error| unreadable(error, file))
    }
}

fn unreadable(error: Error, file: impl AsRef<Path>) -> Error {
    error.in_file(file).or_help("correct the model, or export it again")
}

//! The files of TensorFlow's quantization debugger, which `DumpTensor` nodes write.
//!
//! Such a node lowers to a write of a variable whose name holds all that is needed to place its files, so a
//! dumped tensor leaves a compiled program the way that any other state does.

use std::path::PathBuf;
use std::sync::Arc;

use prost::Message;
use xlift_hlo::{Result, Tensor};

use crate::Node;
use crate::format::{checksum, proto, write_tensor};

const PREFIX: &str = "(dump)";

/// Where one `DumpTensor` node writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Dump {
    folder: String,
    file: String,
    function: String,
    node: String,
}

impl Dump {
    pub(crate) fn variable(node: &Node) -> Result<Arc<str>> {
        let text = |name| node.attrs.or(name, "").map(|text: &str| text.replace('\n', " "));
        let parts = [text("log_dir_path")?, text("file_name")?, text("func_name")?, text("node_name")?];
        Ok(format!("{PREFIX}{}", parts.join("\n")).into())
    }

    /// `None` for the name of a real variable.
    pub fn from_variable(name: &str) -> Option<Self> {
        let mut parts = name.strip_prefix(PREFIX)?.split('\n').map(String::from);
        Some(Self {
            folder: parts.next()?,
            file: parts.next()?,
            function: parts.next()?,
            node: parts.next()?,
        })
    }

    /// The data file, relative to a folder that the user chose. Of the model's own path only the last part is
    /// kept, as a plain name, so that a model cannot choose where anything is written.
    pub fn path(&self) -> PathBuf {
        let plain = |path: &str| {
            let last = path.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default();
            let name = last.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
            if name.starts_with(|c| c != '.') { name } else { format!("_{name}") }
        };
        [plain(&self.folder), plain(&self.file)].iter().collect()
    }

    /// The content of `quant_unit.pb`, which lies beside the data file.
    pub fn unit(&self) -> Vec<u8> {
        proto::QuantizationUnit { node_name: self.node.clone(), func_name: self.function.clone() }
            .encode_to_vec()
    }

    /// A tensor as a TFRecord. The data file is a zlib stream of these.
    pub fn record(tensor: &Tensor) -> Vec<u8> {
        let data = write_tensor(tensor).encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        [&length[..], &checksum(&length).to_le_bytes(), &data, &checksum(&data).to_le_bytes()].concat()
    }
}

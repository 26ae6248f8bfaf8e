//! Runs the xlift command as a user would.

mod bench;
mod compile;
mod explain;
mod graph;
mod limits;
mod manual;
mod quantize;
#[cfg(feature = "mpi")]
mod ranks;
mod run;
mod shards;
mod usage;

use std::path::PathBuf;
use std::process::{Command, Output};

use tempfile::TempDir;
use xlift::{DType, Tensor, Tensors, Type, files};

/// `x @ w` and its negation, for any number of rows.
const PRODUCT: &str = "
func.func @main(%x: tensor<?x2xf32>, %w: tensor<2x2xf32>) -> (tensor<?x2xf32>, tensor<?x2xf32>) {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  %z = stablehlo.negate %y : tensor<?x2xf32>
  return %y, %z : tensor<?x2xf32>, tensor<?x2xf32>
}";

/// A scratch folder to run commands in. It starts with `product.mlir` and its `inputs.npz`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("product.mlir", PRODUCT);
        folder.save(
            "inputs.npz",
            [("arg0", counting(DType::F32, &[1, 2])), ("arg1", counting(DType::F32, &[2, 2]))],
        );
        folder
    }

    /// Also holds a graph as `layer.pbtxt`, and its input as `x.npy`.
    fn with_graph(text: &str) -> Self {
        let folder = Self::new();
        folder.write("layer.pbtxt", text);
        folder.save("x.npy", [("x", counting(DType::F32, &[2, 2]))]);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn save<const N: usize>(&self, name: &str, tensors: [(&str, Tensor); N]) {
        files::write(self.path(name), &Tensors::from(tensors.map(|(name, tensor)| (name.into(), tensor))))
            .unwrap();
    }

    /// Runs the words of `line` here.
    fn attempt(&self, line: &str) -> Output {
        let mut words = line.split_whitespace();
        let program = match words.next().unwrap() {
            "xlift" => env!("CARGO_BIN_EXE_xlift").into(),
            local if local.starts_with("./") => self.path(local),
            other => other.into(),
        };
        let output =
            Command::new(program).args(words).current_dir(&self.0).env_remove("TF_XLA_FLAGS").output();
        output.unwrap_or_else(|error| panic!("cannot start `{line}`: {error}"))
    }

    /// Runs xlift with these words, checks its exit status, and returns what it said.
    #[track_caller]
    fn exits(&self, status: i32, words: &str) -> String {
        let done = self.attempt(&format!("xlift {words}"));
        let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(done.status.code(), Some(status), "xlift {words}\n{stdout}{stderr}");
        if status == 0 { stdout } else { stderr }
    }

    #[track_caller]
    fn json(&self, words: &str) -> serde_json::Value {
        serde_json::from_str(&self.exits(0, words)).unwrap()
    }
}

fn counting(dtype: DType, dims: &[usize]) -> Tensor {
    Tensor::from_fn(Type::new(dtype, dims), |i| i + 1)
}

#[track_caller]
fn assert_mentions(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "`{phrase}` is not in:\n{text}"));
}

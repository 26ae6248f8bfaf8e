//! What a caller can choose about how a program is compiled and run.

use std::num::NonZero;
use std::sync::LazyLock;

use xlift_codegen::Isa;
use xlift_graph::ClusterOptions;
use xlift_hlo::{Result, ensure};

/// Well above the cores of any one machine.
const MAX_THREADS: usize = 4096;

#[derive(Clone, Default)]
pub struct Options {
    /// The most threads that one run uses. The default is the cores that the process may use.
    pub threads: Option<usize>,
    /// The number of shards. The default is that of the program's annotations, or 1.
    pub shards: Option<usize>,
    /// A mesh for a program that has no annotations, such as `x=2,y=4`.
    pub mesh: Option<String>,
    /// How inputs lie on that mesh, each as `NAME=SPEC`. In `weights=x,_,y+z` the first dimension is split along
    /// `x`, the second is whole, and the third is split along `y` and then `z`.
    pub input_shardings: Vec<String>,
    /// The instructions to use. The default is the host's, unless `XLIFT_ISA` says otherwise.
    pub isa: Option<Isa>,
    /// How a TensorFlow graph is cut into clusters.
    pub clustering: ClusterOptions,
    /// The folder that the `DumpTensor` nodes of a graph write under. With none, they do nothing.
    pub dump_dir: Option<std::path::PathBuf>,
}

impl Options {
    pub(crate) fn workers(&self) -> Result<usize> {
        static CORES: LazyLock<usize> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        let workers = self.threads.unwrap_or_else(|| *CORES);
        ensure!(
            (1..=MAX_THREADS).contains(&workers),
            "the number of threads must be from 1 to {MAX_THREADS}, not {workers}"
        );
        Ok(workers)
    }

    pub(crate) fn has_annotations(&self) -> bool {
        self.mesh.is_some() || !self.input_shardings.is_empty()
    }

    pub(crate) fn isa(&self) -> Result<Isa> {
        self.isa.clone().map_or_else(Isa::host, Ok)
    }
}

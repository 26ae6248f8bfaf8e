//! The flags that every verb with a program shares.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::ValueHint;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use xlift::{
    AutoJit, ClusterOptions, Error, Options, Program, Request, Result, Shapes, Tensor, Tensors, files,
};

#[derive(clap::Args)]
pub struct ProgramFlags {
    /// StableHLO (text, bytecode or a jax.export file), a GraphDef (.pb, .pbtxt), TensorFlow MLIR or a SavedModel
    #[arg(value_name = "PROGRAM", value_hint = ValueHint::AnyPath)]
    pub path: PathBuf,

    /// Take inputs by name from a .safetensors, .npz or .npy file
    #[arg(long, value_name = "FILE", help_heading = "Tensors")]
    inputs: Vec<PathBuf>,
    /// Take one input from a file, in place of any of that name in --inputs
    #[arg(long, value_name = "NAME=FILE", value_parser = named_file, help_heading = "Tensors")]
    input: Vec<(String, PathBuf)>,
    /// Fix the sizes of an input that the program leaves open
    #[arg(long, value_name = "NAME=2x5x3", value_parser = named_shape, help_heading = "Tensors")]
    shape: Vec<(String, Vec<usize>)>,
    /// Compute this tensor [default: the signature's outputs, or the nodes that nothing consumes]
    #[arg(long, value_name = "NAME", help_heading = "Tensors")]
    fetch: Vec<String>,
    /// Also compute dY/dX, the gradient of the sum of a graph's tensor Y with respect to X
    #[arg(long, value_name = "Y:X", value_delimiter = ',', help_heading = "Tensors")]
    grad: Vec<String>,
    /// Use this signature of a SavedModel [default: serving_default, or the only one]
    #[arg(long, value_name = "NAME", help_heading = "Tensors")]
    signature: Option<String>,
    /// Let a graph's DumpTensor nodes write under this folder
    #[arg(long, value_name = "FOLDER", help_heading = "Tensors")]
    dump_dir: Option<PathBuf>,

    /// Which nodes of a graph to compile together [default: on]
    #[arg(long, value_name = "MODE", value_parser = auto_jit(), help_heading = "Clustering")]
    auto_jit: Option<AutoJit>,
    /// Cluster only these ops and categories, such as FUSIBLE,MatMul [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Clustering")]
    cluster_ops: Option<Vec<String>>,
    /// Keep these ops and categories out of clusters
    #[arg(long, value_name = "LIST", value_delimiter = ',', help_heading = "Clustering")]
    exclude_ops: Option<Vec<String>>,
    /// Dissolve clusters of fewer nodes [default: 1]
    #[arg(long, value_name = "N", help_heading = "Clustering")]
    min_cluster_size: Option<usize>,
    /// Grow no cluster past this many nodes [default: no limit]
    #[arg(long, value_name = "N", help_heading = "Clustering")]
    max_cluster_size: Option<usize>,

    /// Run on this many threads [default: the cores that the process may use]
    #[arg(long, value_name = "N", help_heading = "Parallelism")]
    threads: Option<NonZeroUsize>,
    /// Split the program into this many shards, automatically if it has no annotations; `bench` takes a list
    /// [default: what its annotations say, or 1]
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = "Parallelism")]
    shards: Vec<NonZeroUsize>,
    /// Arrange the shards in a mesh with these axes, for --shard
    #[arg(long, value_name = "x=2,y=4", requires = "shard", help_heading = "Parallelism")]
    mesh: Option<String>,
    /// Split an input: for each dimension a mesh axis, axes as x+y, _ for none, or ? to let xlift choose
    #[arg(long, value_name = "NAME=x,_", requires = "mesh", help_heading = "Parallelism")]
    shard: Vec<String>,
}

impl ProgramFlags {
    pub fn shard_counts(&self) -> Vec<usize> {
        self.shards.iter().map(|count| count.get()).collect()
    }

    /// This may end the process, so it comes before any status line.
    pub fn options(&self) -> Options {
        let shards = self.shard_counts().into_iter().at_most_one();
        self.options_for(shards.unwrap_or_else(|_| usage_error("only `bench` takes a list of shard counts")))
    }

    pub fn options_for(&self, shards: Option<usize>) -> Options {
        Options {
            threads: self.threads.map(usize::from),
            shards,
            mesh: self.mesh.clone(),
            input_shardings: self.shard.clone(),
            dump_dir: self.dump_dir.clone(),
            clustering: ClusterOptions {
                auto_jit: self.auto_jit,
                cluster_ops: self.cluster_ops.clone(),
                exclude_ops: self.exclude_ops.clone(),
                min_cluster_size: self.min_cluster_size,
                max_cluster_size: self.max_cluster_size,
                tf_xla_flags: std::env::var("TF_XLA_FLAGS").ok(),
            },
            ..Options::default()
        }
    }

    /// The tensors of --inputs and --input.
    pub fn tensors(&self) -> Result<Tensors> {
        let mut tensors: Tensors = self.inputs.iter().map(files::read).flatten_ok().try_collect()?;
        for (name, path) in &self.input {
            let tensor = pick(name, files::read(path)?).map_err(|error| error.in_file(path))?;
            tensors.insert(name.clone(), tensor);
        }
        Ok(tensors)
    }

    pub fn shapes(&self) -> Shapes {
        self.shape.iter().cloned().collect()
    }

    /// What to feed and to fetch, when these tensors are given.
    pub fn request(&self, given: &Tensors) -> Request {
        Request {
            signature: self.signature.clone(),
            feeds: given.keys().chain(self.shape.iter().map(|(name, _)| name)).unique().cloned().collect(),
            fetches: self.fetch.iter().unique().cloned().collect(),
            gradients: self.grad.clone(),
        }
    }

    /// The program, and the tensors that were given for it.
    pub fn load(&self, options: &Options) -> Result<(Program, Tensors)> {
        let given = self.tensors()?;
        Ok((Program::load_with(&self.path, &self.request(&given), options)?, given))
    }
}

/// Ends the process as clap does for the mistakes that it can see itself.
pub fn usage_error(problem: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{problem}\n")).exit()
}

/// The tensor of that name, or a file's only one.
fn pick(name: &str, mut tensors: Tensors) -> Result<Tensor> {
    let count = tensors.len();
    tensors.remove(name).or_else(|| tensors.into_values().exactly_one().ok()).ok_or_else(|| {
        Error::new(format!("none of its {count} tensors is named `{name}`"))
            .help("--input takes a file with one tensor, or with one of that name")
    })
}

fn auto_jit() -> impl TypedValueParser<Value = AutoJit> {
    PossibleValuesParser::new(["on", "off", "fusible"]).try_map(|mode| mode.parse())
}

fn named_file(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (name, path) = text.split_once('=').ok_or("expected NAME=FILE, such as x=image.npy")?;
    Ok((name.into(), path.into()))
}

fn named_shape(text: &str) -> Result<(String, Vec<usize>), &'static str> {
    const EXPECTED: &str = "expected NAME=SIZES, such as x=2x5x3, or x= for a scalar";
    let (name, sizes) = text.rsplit_once('=').ok_or(EXPECTED)?;
    let sizes = sizes.split_terminator(['x', ',']).map(str::parse).try_collect().map_err(|_| EXPECTED)?;
    Ok((name.into(), sizes))
}

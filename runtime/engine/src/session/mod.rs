//! Runs TensorFlow models.
//!
//! All arithmetic is compiled: a node outside every cluster is a cluster of one. The session itself only keeps
//! variables, steers v1 control flow, and steps through the loops and branches whose shapes are not static.

mod dumps;
mod eager;
mod runner;
mod unit;

use std::path::Path;
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use xlift_graph::{
    Clustering, Datum, Model, Policy, Request, Selection, TensorSpec, Variables, WholeModule, cluster, lock,
    lower_whole,
};
use xlift_hlo::{Module, Region, Result, Tensor, Type, ensure};

pub use eager::Operation;
use runner::Runner;

use crate::cache::Cache;
use crate::program::load_model;
use crate::{Executable, Options, files};

/// How many probes, and how many bodies of loops and branches, a session keeps compiled.
const HELPERS: usize = 256;

/// A loaded model and the values of its variables. Clones share them, and any number of threads may use one.
///
/// ```
/// use xlift::graph::{Graph, Request};
/// use xlift::{DType, Options, Session, Tensor};
///
/// let mut graph = Graph::default();
/// let x = graph.placeholder("x", DType::F32, &[-1]);
/// graph.add("y", "Square", &[x], []);
/// let session = Session::new(graph.into(), &Options::default())?;
/// let square = session.function(&Request::default())?;
/// let y = square.run(&[Tensor::from_slice(&[2], &[3.0_f32, 4.0])?])?;
/// assert_eq!(y[0].as_slice::<f32>()?, [9.0, 16.0]);
/// # Ok::<(), xlift::Error>(())
/// ```
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    model: Model,
    options: Options,
    policy: Policy,
    variables: Variables,
    /// Held from the reads to the writes of a cluster that updates variables.
    updating: Mutex<()>,
    dumps: Mutex<dumps::Dumps>,
    probes: Cache<Region, Executable>,
    bodies: Cache<String, Runner>,
}

/// One call in progress.
#[derive(Clone, Copy)]
struct Context<'a> {
    session: &'a Shared,
    variables: &'a Variables,
    /// Where to list the programs that the call uses.
    launches: Option<&'a Mutex<Vec<Launch>>>,
}

/// A compiled program that a call runs, and the arguments that it was first given.
#[derive(Clone)]
pub struct Launch {
    /// Like `cluster_0`, or the name of a lone node.
    pub name: String,
    pub is_cluster: bool,
    pub module: Arc<Module>,
    pub executable: Arc<Executable>,
    pub args: Vec<Tensor>,
}

impl Session {
    /// Loads a SavedModel, a GraphDef (`.pb`, `.pbtxt`) or TensorFlow-dialect MLIR (`.mlir`).
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::new(load_model(path.as_ref())?, options)
    }

    pub fn new(model: Model, options: &Options) -> Result<Self> {
        ensure!(!options.has_annotations(), "a session takes no mesh: load the model as a `Program`");
        Ok(Self(Arc::new(Shared {
            variables: Variables::restored(&model.variables),
            model,
            options: options.clone(),
            policy: options.clustering.policy()?,
            updating: Mutex::default(),
            dumps: Mutex::default(),
            probes: Cache::new(HELPERS),
            bodies: Cache::new(HELPERS),
        })))
    }

    pub fn signatures(&self) -> Vec<String> {
        self.0.model.signatures.keys().cloned().collect()
    }

    /// Selects and clusters part of the model. Nothing is compiled until the shapes of its inputs are known.
    pub fn function(&self, request: &Request) -> Result<Function> {
        let mut selection = self.0.model.select(request)?;

        let clustering = cluster(&mut selection.function, &self.0.model.library, &self.0.policy)?;
        let runner = Runner::new(selection.function.clone(), &clustering.clusters)?;
        Ok(Function { session: self.clone(), selection, clustering, runner })
    }

    /// The present values of the variables, in name order.
    pub fn variables(&self) -> Vec<(String, Tensor)> {
        self.0.variables.snapshot()
    }

    /// Gives a variable a value, which later calls see.
    pub fn assign(&self, name: &str, value: Tensor) {
        let _updating = lock(&self.0.updating);
        self.0.variables.thaw(name);
        self.0.variables.write([(name.into(), value)]);
    }

    /// Writes `PREFIX.index` and `PREFIX.data-00000-of-00001`, which TensorFlow can restore. With the prefix
    /// `variables/variables` inside a SavedModel, they replace its saved values.
    pub fn save_checkpoint(&self, prefix: impl AsRef<Path>) -> Result<()> {
        let checkpoint = self.0.model.checkpoint.files(prefix.as_ref(), &self.variables())?;
        files::write_together(
            checkpoint.iter().map(|(path, pieces)| (&**path, pieces.iter().map(|piece| &piece[..]))),
        )
    }

    /// Writes all that `DumpTensor` nodes have been given so far, under [`Options::dump_dir`].
    pub fn write_dumps(&self) -> Result<()> {
        self.0.options.dump_dir.iter().try_for_each(|folder| lock(&self.0.dumps).write(folder))
    }

    fn context(&self) -> Context<'_> {
        Context { session: &self.0, variables: &self.0.variables, launches: None }
    }
}

/// Part of a model, ready to call. It compiles once for each shape of its inputs, in a bounded cache.
pub struct Function {
    session: Session,
    selection: Selection,
    clustering: Clustering,
    runner: Runner,
}

impl Function {
    /// In name order.
    pub fn inputs(&self) -> &[TensorSpec] {
        &self.selection.inputs
    }

    pub fn outputs(&self) -> &[String] {
        &self.selection.outputs
    }

    /// Takes and gives tensors in the order of [`Self::inputs`] and [`Self::outputs`].
    pub fn run(&self, args: &[Tensor]) -> Result<Vec<Tensor>> {
        let context = self.session.context();
        let results = self.runner.run(context, self.checked(args)?)?;
        let tensor = |(result, name): (&Datum<Tensor>, &String)| match result {
            Datum::Reference(variable) => context.variables.view().read(variable),
            _ => result.tensor().cloned().map_err(|error| error.context(format!("cannot fetch `{name}`"))),
        };
        results.iter().zip(self.outputs()).map(tensor).collect()
    }

    /// Compiles all that a call with these arguments needs, and changes no variable. A step can only be compiled
    /// once its inputs exist, so every step but the last is run.
    pub fn prepare(&self, args: &[Tensor]) -> Result<Vec<Launch>> {
        let (variables, launches) = (self.session.0.variables.fork(), Mutex::default());
        let context = Context { variables: &variables, launches: Some(&launches), ..self.session.context() };
        self.runner.prepare(context, self.checked(args)?)?;
        Ok(std::mem::take(&mut lock(&launches)))
    }

    /// The nodes that a call runs, after one for each input.
    pub fn graph(&self) -> &xlift_graph::Graph {
        &self.selection.function.graph
    }

    /// The names of the nodes in each cluster.
    pub fn clusters(&self) -> Vec<Vec<String>> {
        let names = |members: &Vec<usize>| members.iter().map(|&id| self.name(id)).collect();
        self.clustering.clusters.iter().map(names).collect()
    }

    /// Each node that is in no cluster, and the reason.
    pub fn unclustered(&self) -> Vec<(String, String)> {
        self.clustering.left_out.iter().map(|(id, reason)| (self.name(*id), reason.clone())).collect()
    }

    /// The clusters and their borders, by the positions of the nodes in [`Self::graph`].
    pub(crate) fn clustering(&self) -> &Clustering {
        &self.clustering
    }

    /// The whole function as one module, however it is clustered.
    pub fn module(&self, types: &[Type]) -> Result<WholeModule> {
        self.module_taking(types, &[])
    }

    /// Like [`Self::module`], with assigned variables that are inputs even if the function does not write them.
    pub(crate) fn module_taking(&self, types: &[Type], variables: &[String]) -> Result<WholeModule> {
        lower_whole(
            &self.selection,
            types,
            variables,
            &self.session.0.model.library,
            &self.session.0.variables,
        )
    }

    fn name(&self, node: usize) -> String {
        self.selection.function.graph.nodes[node].name.to_string()
    }

    fn checked(&self, args: &[Tensor]) -> Result<Vec<Datum<Tensor>>> {
        let names = || self.inputs().iter().map(|input| &input.name).join(", ");
        ensure!(
            args.len() == self.inputs().len(),
            "the inputs are ({}), but {} were given",
            names(),
            args.len()
        );
        self.inputs()
            .iter()
            .zip(args)
            .map(|(input, arg)| input.check(arg.ty()).map(|()| Datum::Tensor(arg.clone())))
            .collect()
    }
}

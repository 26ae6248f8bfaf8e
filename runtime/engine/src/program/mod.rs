//! A program with named inputs and outputs, whatever kind of file it came from.

mod kind;
mod stablehlo;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use xlift_graph::{Request, TensorSpec};
use xlift_hlo::{Bytes, Error, Module, Result, Tensor, Type};

pub(crate) use self::kind::{Kind, load_model};
use self::stablehlo::StableHlo;
use crate::{Function, Launch, Options, Session, Tensors, WholeModule};

/// Sizes for inputs, by name.
pub type Shapes = BTreeMap<String, Vec<usize>>;

/// A StableHLO program or a TensorFlow model, ready to be called from any number of threads.
///
/// It is compiled when it first meets each combination of input shapes. The code for the most recent ones is kept.
pub struct Program {
    file: Option<PathBuf>,
    options: Options,
    source: Source,
}

enum Source {
    StableHlo(StableHlo),
    Graph { session: Session, function: Box<Function> },
}

impl Program {
    /// Reads StableHLO (text, bytecode or a `jax.export` artifact), a GraphDef (`.pb`, `.pbtxt`),
    /// TensorFlow-dialect MLIR or a SavedModel folder.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self> {
        Self::load_with(path, &Request::default(), options)
    }

    /// Like [`Self::load`], with a choice of signature, tensors to feed and tensors to fetch.
    pub fn load_with(path: impl AsRef<Path>, request: &Request, options: &Options) -> Result<Self> {
        let path = path.as_ref();
        let graph = |model| {
            let session =
                Session::new(model, &Options { mesh: None, input_shardings: Vec::new(), ..options.clone() })?;
            let function = session.function(request)?;
            Ok(match options.has_annotations() {
                true => Source::StableHlo(StableHlo::of_graph(function)),
                false => Source::Graph { function: function.into(), session },
            })
        };
        let name = path.display().to_string();
        let source = Kind::of(path).and_then(|kind| match kind {
            Kind::StableHlo(bytes) => StableHlo::parse(&name, bytes, request).map(Source::StableHlo),
            kind => graph(kind.model(path)?),
        });
        let source = source.map_err(|error| error.in_file(path))?;
        Ok(Self { file: Some(path.into()), options: options.clone(), source })
    }

    /// Reads StableHLO from memory. Errors call it `name`.
    pub fn from_stablehlo(name: &str, code: impl AsRef<[u8]>, options: &Options) -> Result<Self> {
        let source = StableHlo::parse(name, Bytes::copy_of(code.as_ref()), &Request::default())
            .map_err(|error| error.in_file(name))?;
        Ok(Self { file: Some(name.into()), options: options.clone(), source: Source::StableHlo(source) })
    }

    /// Takes a program made with [`hlo::Builder`](crate::hlo::Builder).
    pub fn from_module(module: Module, options: &Options) -> Self {
        Self { file: None, options: options.clone(), source: Source::StableHlo(module.into()) }
    }

    /// What the program takes. StableHLO calls its inputs `arg0`, `arg1` and so on.
    pub fn inputs(&self) -> &[TensorSpec] {
        match &self.source {
            Source::StableHlo(program) => &program.inputs,
            Source::Graph { function, .. } => function.inputs(),
        }
    }

    /// The names of what the program returns. StableHLO's are `out0`, `out1` and so on.
    pub fn outputs(&self) -> &[String] {
        match &self.source {
            Source::StableHlo(program) => &program.outputs,
            Source::Graph { function, .. } => function.outputs(),
        }
    }

    /// The options that it was loaded with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// For a TensorFlow model, the session that holds its variables and the function that is called in it.
    pub fn graph(&self) -> Option<(&Session, &Function)> {
        match &self.source {
            Source::StableHlo(_) => None,
            Source::Graph { session, function } => Some((session, function)),
        }
    }

    /// Runs the program on inputs given by name.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        let results = self.call(&self.bind(inputs)?)?;
        Ok(self.outputs().iter().cloned().zip(results).collect())
    }

    /// Runs the program on arguments in the order of [`Self::inputs`]. Results are in the order of [`Self::outputs`].
    pub fn call(&self, args: &[Tensor]) -> Result<Vec<Tensor>> {
        match &self.source {
            Source::StableHlo(program) => {
                program.compiled(args, &self.options).and_then(|compiled| compiled.executable.run(args))
            }
            Source::Graph { function, .. } => function.run(args),
        }
        .map_err(|error| self.placed(error))
    }

    /// Compiles all that a call with these arguments needs, and returns the pieces in the order that they run.
    pub fn prepare(&self, args: &[Tensor]) -> Result<Vec<Launch>> {
        match &self.source {
            Source::StableHlo(program) => program.launch(args, &self.options).map(|launch| vec![launch]),
            Source::Graph { function, .. } => function.prepare(args),
        }
        .map_err(|error| self.placed(error))
    }

    /// The whole program as one HLO module, for inputs of these types.
    pub fn module(&self, types: &[Type]) -> Result<WholeModule> {
        match &self.source {
            Source::StableHlo(program) => program.whole(types, &self.options),
            Source::Graph { function, .. } => function.module(types),
        }
        .map_err(|error| self.placed(error))
    }

    /// Puts named inputs in the order of [`Self::inputs`]. None may be missing or left over.
    pub fn bind(&self, inputs: &Tensors) -> Result<Vec<Tensor>> {
        self.check_names(inputs.keys())?;
        let missing = self.inputs().iter().filter(|input| !inputs.contains_key(&input.name)).collect_vec();
        if !missing.is_empty() {
            let missing = some_of(missing.into_iter().map(describe));
            return Err(self.placed(Error::new(format!("no tensor was given for {missing}")))
                .help("give every input under its name; on the command line, with --inputs FILE or --input NAME=FILE"));
        }
        Ok(self.inputs().iter().map(|input| inputs[&input.name].clone()).collect())
    }

    /// The type of each input: that of the tensor given for it, or else the declared one with any sizes in `shapes`.
    pub fn input_types(&self, given: &Tensors, shapes: &Shapes) -> Result<Vec<Type>> {
        self.check_names(given.keys().chain(shapes.keys()))?;
        let type_of = |input: &TensorSpec| {
            let name = &input.name;
            let ty = match (given.get(name), shapes.get(name)) {
                (Some(tensor), Some(dims)) if tensor.dims() != dims => {
                    let shape = dims.iter().join("x");
                    return Err(Error::new(format!(
                        "`{name}` was given the shape {shape}, and a {}",
                        tensor.ty()
                    ))
                    .help("leave out its --shape"));
                }
                (Some(tensor), _) => Some(tensor.ty().clone()),
                (None, Some(dims)) => input.dtype.map(|dtype| Type::new(dtype, dims)),
                (None, None) => input.fixed(),
            };
            let ty = ty.ok_or_else(|| {
                Error::new(format!("the program leaves the type of {} open", describe(input)))
                    .help(format!("give a tensor for it, or its sizes as in --shape {name}=2x5x3"))
            })?;
            ty.check_limits()?;
            input.check(&ty).map(|()| ty)
        };
        self.inputs().iter().map(|input| type_of(input).map_err(|error| self.placed(error))).collect()
    }

    fn check_names<'a>(&self, mut names: impl Iterator<Item = &'a String>) -> Result<()> {
        let known: rustc_hash::FxHashSet<_> = self.inputs().iter().map(|input| &input.name).collect();
        let Some(unknown) = names.find(|name| !known.contains(name)) else { return Ok(()) };
        let takes =
            if known.is_empty() { "no inputs".into() } else { some_of(self.inputs().iter().map(describe)) };
        Err(self
            .placed(Error::new(format!("there is no input named `{unknown}`")))
            .help(format!("the program takes {takes}")))
    }

    fn placed(&self, error: Error) -> Error {
        self.file.iter().fold(error, Error::in_file)
    }
}

/// A list that is short enough for a message.
fn some_of(mut items: impl ExactSizeIterator<Item: std::fmt::Display>) -> String {
    let shown = items.by_ref().take(8).join(", ");
    if items.len() > 0 { format!("{shown} and {} more", items.len()) } else { shown }
}

fn describe(input: &TensorSpec) -> String {
    format!("`{}` ({input})", input.name)
}

//! A StableHLO program, specialized and compiled once for each list of input types.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{Builder, Bytes, DType, Error, Module, Result, Tensor, Type, ensure};

use super::some_of;
use crate::cache::Cache;
use crate::{Executable, Function, Launch, Options, Request, TensorSpec, WholeModule};

/// How many combinations of input shapes keep their code.
const SPECIALIZATIONS: usize = 64;

pub struct StableHlo {
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<String>,
    /// The positions of the results that were asked for, unless they all were.
    fetched: Option<Vec<usize>>,
    code: Code,
    cache: Cache<Vec<Type>, Compiled>,
}

enum Code {
    Static(Arc<Module>),
    /// A program with unknown sizes is read again for each specialization.
    Dynamic {
        name: String,
        bytes: Bytes,
    },
    /// A TensorFlow graph that is compiled whole, so that its inputs can be annotated.
    Graph(Box<Function>),
}

pub struct Compiled {
    module: Arc<Module>,
    pub executable: Arc<Executable>,
}

impl StableHlo {
    pub fn parse(name: &str, bytes: Bytes, request: &Request) -> Result<Self> {
        let program = xlift_mlir::Program::parse(name, &bytes)?;
        let code = if program.params().iter().all(|param| param.ty().is_some()) {
            Code::Static(program.import_static()?.into())
        } else {
            Code::Dynamic { name: name.into(), bytes: bytes.clone() }
        };
        let params = program.params().iter().map(|param| (param.dtype, param.dims.clone()));
        Self::new(code, params, program.results().len()).restrict(request)
    }

    pub fn of_graph(function: Function) -> Self {
        let (inputs, outputs) = (function.inputs().to_vec(), function.outputs().to_vec());
        Self { inputs, outputs, ..Self::new(Code::Graph(function.into()), std::iter::empty(), 0) }
    }

    fn new(
        code: Code,
        params: impl Iterator<Item = (DType, Option<Vec<Option<usize>>>)>,
        results: usize,
    ) -> Self {
        let input = |(i, (dtype, dims))| TensorSpec { name: format!("arg{i}"), dtype: Some(dtype), dims };
        Self {
            inputs: params.enumerate().map(input).collect(),
            outputs: (0..results).map(|i| format!("out{i}")).collect(),
            fetched: None,
            code,
            cache: Cache::new(SPECIALIZATIONS),
        }
    }

    fn restrict(mut self, request: &Request) -> Result<Self> {
        if request.signature.is_some() {
            return Err(Error::new("a StableHLO program has no signatures to choose from")
                .help("leave out --signature"));
        } else if !request.gradients.is_empty() {
            return Err(Error::new("gradients can be added only to a TensorFlow graph")
                .help("take them before exporting, as with `jax.grad`"));
        }
        let position = |name| {
            self.outputs.iter().position(|output| output == name).ok_or_else(|| {
                Error::new(format!("there is no output named `{name}`"))
                    .help(format!("the program returns {}", some_of(self.outputs.iter())))
            })
        };
        if !request.fetches.is_empty() {
            self.fetched = Some(request.fetches.iter().map(position).try_collect()?);
            self.outputs = request.fetches.clone();
        }
        Ok(self)
    }

    pub fn compiled(&self, args: &[Tensor], options: &Options) -> Result<Arc<Compiled>> {
        let types = args.iter().map(|arg| arg.ty().clone()).collect_vec();
        self.cache.get_or_try(&types, || {
            let module = self.specialize(&types, options)?;
            Ok(Compiled { executable: Executable::compile(&module, options)?.into(), module })
        })
    }

    pub fn launch(&self, args: &[Tensor], options: &Options) -> Result<Launch> {
        let compiled = self.compiled(args, options)?;
        let (module, executable) = (compiled.module.clone(), compiled.executable.clone());
        Ok(Launch { name: "main".into(), is_cluster: true, module, executable, args: args.to_vec() })
    }

    pub fn whole(&self, types: &[Type], options: &Options) -> Result<WholeModule> {
        Ok(WholeModule {
            module: Arc::unwrap_or_clone(self.specialize(types, options)?),
            inputs: self.inputs.iter().map(|input| input.name.clone()).collect(),
            outputs: self.outputs.clone(),
            variables: Default::default(),
        })
    }

    fn specialize(&self, types: &[Type], options: &Options) -> Result<Arc<Module>> {
        ensure!(
            types.len() == self.inputs.len(),
            "{} inputs are needed, not {}",
            self.inputs.len(),
            types.len()
        );
        self.inputs.iter().zip(types).try_for_each(|(input, ty)| input.check(ty))?;
        let mut module = match &self.code {
            Code::Static(module) => module.clone(),
            Code::Dynamic { name, bytes } => xlift_mlir::Program::parse(name, bytes)?.import(types)?.into(),
            Code::Graph(function) => {
                let whole = function.module(types)?;
                ensure!(
                    whole.variables.is_empty(),
                    "a mesh cannot be given to a function that writes variables"
                );
                whole.module.into()
            }
        };
        if options.has_annotations() {
            let names = self.inputs.iter().map(|input| &input.name).collect_vec();
            xlift_sharding::annotate(
                Arc::make_mut(&mut module),
                &names,
                options.mesh.as_deref(),
                &options.input_shardings,
            )?;
        }
        match &self.fetched {
            Some(positions) => keep_results(&module, positions).map(Arc::new),
            None => Ok(module),
        }
    }
}

impl From<Module> for StableHlo {
    fn from(module: Module) -> Self {
        let module = Arc::new(module);
        let params =
            module.main.param_types().map(|ty| (ty.dtype, Some(ty.dims.iter().copied().map(Some).collect())));
        Self::new(Code::Static(module.clone()), params, module.main.results().len())
    }
}

fn keep_results(module: &Module, positions: &[usize]) -> Result<Module> {
    let b = Builder::new();
    let params = module.main.param_types().map(|ty| b.param(ty.clone())).collect_vec();
    let results = b.inline(&module.main, &params)?;
    Ok(Module {
        main: b.finish(&positions.iter().map(|&i| results[i]).collect_vec()),
        devices: module.devices,
        param_shardings: module.param_shardings.clone(),
        result_shardings: positions.iter().map(|&i| module.result_shardings[i].clone()).collect(),
    })
}

//! A parsed StableHLO module: its symbols, and the signature of its entry function.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Error, Module, Origin, Result, Type, bail, ensure};

use crate::Check;
use crate::bytecode::Artifact;
use crate::import::import;
use crate::ir::{Attribute, Block, Dictionary, Document, Operation, Ty, TyKind};

/// A StableHLO program, which can be imported for any input types that fit its parameters.
pub struct Program<'a> {
    pub(crate) document: Document<'a>,
    /// The position in the module of each function and mesh.
    symbols: FxHashMap<String, usize>,
    entry: usize,
    params: Vec<Port<'a>>,
    results: Vec<Port<'a>>,
    /// Where each tensor that the entry function takes comes from.
    pub(crate) sources: Vec<Source>,
    /// How many tokens the entry function returns before `results`.
    pub(crate) hidden_results: usize,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    Param(usize),
    Platform(DType, usize),
    Token,
}

/// A tensor that a program takes or returns. A token is a `tensor<0xi1>`.
#[derive(Clone, Debug)]
pub struct Port<'a> {
    pub dtype: DType,
    /// `None` if the rank is unknown. It holds `None` for each unknown size.
    pub dims: Option<Vec<Option<usize>>>,
    pub attributes: Arc<Dictionary<'a>>,
}

impl<'a> Program<'a> {
    /// Reads text, bytecode or a `jax.export` artifact. Errors and origins carry `name`.
    pub fn parse(name: &str, bytes: &'a [u8]) -> Result<Self> {
        let Some(artifact) = Artifact::recognize(bytes) else {
            return Self::new(Document::parse(name, bytes)?);
        };
        let program = Self::new(Document::parse(name, artifact.module)?)?.with_platform(artifact.platform());
        program.with_inputs_of(&artifact).ok_or_else(|| {
            Error::new("the exported function's inputs do not match its module").at(&Origin::named(name))
        })
    }

    /// Takes what the exported function did. Its module lacks the unused inputs, and first takes a
    /// token for each ordered effect.
    fn with_inputs_of(mut self, artifact: &Artifact<'a>) -> Option<Self> {
        let (kept, mut inputs) = (artifact.kept_inputs(), artifact.inputs());
        let tokens = self.params.len().checked_sub(kept.len())?;
        self.sources.retain(|source| matches!(source, Source::Platform(..)));
        self.sources.extend(std::iter::repeat_n(Source::Token, tokens));
        for (input, port) in kept.into_iter().zip(self.params.drain(tokens..)) {
            *inputs.get_mut(input)? = Some(port);
            self.sources.push(Source::Param(input));
        }
        self.params = inputs.into_iter().collect::<Option<_>>()?;
        self.hidden_results = tokens.min(self.results.len());
        self.results.drain(..self.hidden_results);
        Some(self)
    }

    /// The entry function is `@main`, or the only public one.
    pub fn new(document: Document<'a>) -> Result<Self> {
        let ops = document.module().1;
        let mut symbols = FxHashMap::default();
        for (position, op) in ops.iter().enumerate() {
            if let Some(name) = text(op, "sym_name")
                && symbols.insert(name.to_owned(), position).is_some()
            {
                return Err(Error::new(format!("@{name} is defined twice")).at(&document.origin(op)));
            }
        }
        let functions = || ops.iter().positions(|op| op.name == "func.func");
        let public = functions().filter(|&i| text(&ops[i], "sym_visibility") != Some("private"));
        let entry =
            symbols.get("main").copied().or(public.exactly_one().ok()).or(functions().exactly_one().ok());
        let entry = entry.ok_or_else(|| {
            Error::new("the program has no entry function")
                .at(&Origin::named(document.name.clone()))
                .help("name one function @main")
        })?;
        let place = |error: Error| error.at(&document.origin(&ops[entry]));
        let function = Function::new(&ops[entry]).map_err(place)?;
        let mut params = function.param_ports().map_err(place)?;
        let results = function.result_ports().map_err(place)?;

        let role = params.first().and_then(|first| first.attributes.get("jax.global_constant")?.as_str());
        let platform = (role == Some("_platform_index")).then(|| Source::Platform(params.remove(0).dtype, 0));
        let sources = platform.into_iter().chain((0..params.len()).map(Source::Param)).collect();
        Ok(Self { document, symbols, entry, params, results, sources, hidden_results: 0 })
    }

    /// Chooses among the platforms of a module exported for several. The first is the default.
    #[must_use]
    pub fn with_platform(mut self, index: usize) -> Self {
        if let Some(Source::Platform(_, chosen)) = self.sources.first_mut() {
            *chosen = index;
        }
        self
    }

    /// The module's own name.
    pub fn name(&self) -> Option<&str> {
        text(self.document.module().0?, "sym_name")
    }

    /// What the program takes, with tuples flattened.
    pub fn params(&self) -> &[Port<'a>] {
        &self.params
    }

    pub fn results(&self) -> &[Port<'a>] {
        &self.results
    }

    /// Checks the program and specializes it to parameters of these types.
    pub fn import(&self, params: &[Type]) -> Result<Module> {
        self.check_params(params).map_err(|error| self.place(error))?;
        import(self, params, None)
    }

    /// Imports the program with the types that it declares.
    pub fn import_static(&self) -> Result<Module> {
        self.import(&self.static_params()?)
    }

    /// Imports a self-checking program. Check number `n` becomes callback number `n`, which is given
    /// the actual and the expected tensor. Any other import leaves checks out.
    pub fn import_checks(&self) -> Result<(Module, Vec<Check>)> {
        let (params, mut checks) = (self.static_params()?, Vec::new());
        self.check_params(&params).map_err(|error| self.place(error))?;
        Ok((import(self, &params, Some(&mut checks))?, checks))
    }

    fn static_params(&self) -> Result<Vec<Type>> {
        let ty = |(i, port): (usize, &Port<'_>)| {
            port.ty().ok_or_else(|| {
                self.place(Error::new(format!("arg{i} is {port}, whose shape is unknown")))
                    .help("give the input, or its shape")
            })
        };
        self.params.iter().enumerate().map(ty).collect()
    }

    fn check_params(&self, params: &[Type]) -> Result<()> {
        let count = self.params.len();
        ensure!(params.len() == count, "the program takes {count} inputs, but {} were given", params.len());
        for (i, (port, ty)) in self.params.iter().zip(params).enumerate() {
            ensure!(port.accepts(ty), "arg{i} must be {port}, not {ty}");
            ty.check_limits()?;
        }
        Ok(())
    }

    fn place(&self, error: Error) -> Error {
        error.at(&self.document.origin(self.entry()))
    }

    pub(crate) fn entry(&self) -> &Operation<'a> {
        &self.document.module().1[self.entry]
    }

    pub(crate) fn symbol(&self, name: &str) -> Result<&Operation<'a>> {
        match self.symbols.get(name) {
            Some(&position) => Ok(&self.document.module().1[position]),
            None => bail!("@{name} is not defined"),
        }
    }
}

fn text<'o>(op: &'o Operation<'_>, attribute: &str) -> Option<&'o str> {
    op.attributes.get(attribute)?.as_str()
}

/// A view of a `func.func` that has a body.
#[derive(Clone, Copy)]
pub(crate) struct Function<'p, 'a> {
    pub op: &'p Operation<'a>,
    pub body: &'p Block<'a>,
    pub params: &'p [Ty],
    pub results: &'p [Ty],
}

impl<'p, 'a> Function<'p, 'a> {
    pub fn new(op: &'p Operation<'a>) -> Result<Self> {
        let signature = op.attributes.get("function_type").and_then(Attribute::as_type).map(Ty::kind);
        match (signature, &op.regions[..]) {
            (Some(TyKind::Function { params, results }), [body]) => Ok(Self { op, body, params, results }),
            _ => bail!("@{} is not a function with a body", text(op, "sym_name").unwrap_or_default()),
        }
    }

    pub fn param_ports(&self) -> Result<Vec<Port<'a>>> {
        self.ports(self.params, "arg_attrs")
    }

    pub fn result_ports(&self) -> Result<Vec<Port<'a>>> {
        self.ports(self.results, "res_attrs")
    }

    fn ports(&self, types: &[Ty], attributes: &str) -> Result<Vec<Port<'a>>> {
        let all = self.op.attributes.get(attributes).and_then(Attribute::as_array).unwrap_or_default();
        let (mut ports, mut leaves) = (Vec::with_capacity(types.len()), Vec::new());
        for (i, ty) in types.iter().enumerate() {
            let attributes = match (all.get(i), ty.kind()) {
                (Some(Attribute::Dictionary(own)), kind) if !matches!(kind, TyKind::Tuple(_)) => own.clone(),
                _ => Arc::default(),
            };
            ty.collect_leaves(&mut leaves);
            for leaf in leaves.drain(..) {
                let attributes = attributes.clone();
                ports.push(Port { dtype: leaf.dtype()?, dims: leaf.dims().map(<[_]>::to_vec), attributes });
            }
        }
        Ok(ports)
    }
}

impl Port<'_> {
    /// The type, if every size is known.
    pub fn ty(&self) -> Option<Type> {
        Some(Type { dtype: self.dtype, dims: self.dims.as_ref()?.iter().copied().collect::<Option<_>>()? })
    }

    pub fn accepts(&self, ty: &Type) -> bool {
        self.dtype == ty.dtype && crate::ir::dims_accept(self.dims.as_deref(), &ty.dims)
    }
}

impl fmt::Display for Port<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        crate::ir::write_tensor_type(f, self.dims.as_deref(), &self.dtype)
    }
}

//! Lowers some nodes of a graph to one HLO module, for inputs of given types.
//!
//! HLO has static shapes, so an op that takes a shape or an axis as a tensor needs that tensor's value. Most
//! such values are constants once the inputs' shapes are known. For the others, lowering hands a *probe* to
//! its caller: a function that computes the value from the inputs. The module then holds only for inputs on
//! which each probe gives the same answer.

mod call;
mod scope;
mod whole;

use std::cell::Cell;
use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{Def, Error, Func, Module, Op, Origin, Result, Tensor, Type, Value, evaluate_within};

pub(crate) use call::{Call, axis_of, broadcast_dims};
pub(crate) use scope::{Closure, Scope};
pub use whole::{WholeModule, lower_whole};

use crate::functionalize::functionalize;
use crate::{Datum, Function, Graph, Library, NodeId, Output, Variables, View, rewrite};

/// What a parameter of a module or a probe is given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// One of the [tensors](crate::tensors_of) in the inputs.
    Input(usize),
    Variable(Arc<str>),
}

impl Source {
    pub fn value(&self, inputs: &[Tensor], variables: &View<'_>) -> Result<Tensor> {
        match self {
            Self::Input(i) => Ok(inputs[*i].clone()),
            Self::Variable(name) => variables.read(name),
        }
    }
}

/// Where an output is found. Only the first kind needs any code.
#[derive(Clone, Debug)]
pub enum Place {
    Result(usize),
    Param(usize),
    Constant(Tensor),
}

impl Place {
    /// What is found here, given a module's results and parameters.
    pub fn find<T: Clone>(&self, results: &[T], params: &[T], constant: impl FnOnce(&Tensor) -> T) -> T {
        match self {
            Self::Result(i) => results[*i].clone(),
            Self::Param(i) => params[*i].clone(),
            Self::Constant(tensor) => constant(tensor),
        }
    }
}

pub struct Lowered {
    pub module: Module,
    pub params: Vec<Source>,
    pub outputs: Vec<Datum<Place>>,
    /// The new values of the variables that are written.
    pub writes: Vec<(Arc<str>, Place)>,
    /// The [epoch](Variables::epoch) of the frozen variables that it holds, if any.
    pub epoch: Option<usize>,
    /// Variables that it takes to have no value yet.
    pub absent: Vec<Arc<str>>,
}

/// Runs a function of the given sources and returns its one result.
pub type Probe<'a> = &'a dyn Fn(Func, Vec<Source>) -> Result<Tensor>;

/// What lowering looks up outside the nodes themselves.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub library: &'a Library,
    pub variables: &'a Variables,
    /// Without one, the module has to hold for all values of the inputs.
    pub probe: Option<Probe<'a>>,
}

/// Lowers `nodes`, which must be in order and read nothing but each other and `inputs`.
pub fn lower(
    graph: &Graph,
    nodes: &[NodeId],
    inputs: &[(Output, Datum<Type>)],
    outputs: &[Output],
    environment: Environment<'_>,
) -> Result<Lowered> {
    lower_with(environment, |scope| {
        let mut count = 0;
        let mut param = |ty: &Type| {
            count += 1;
            scope.source(Source::Input(count - 1), ty.clone())
        };
        let inputs = inputs.iter().map(|(output, datum)| (*output, datum.map(&mut param))).collect();
        scope.lower_nodes(graph, nodes.iter().copied(), inputs, outputs)
    })
}

/// The value of a result of a few nodes that need nothing but each other.
pub(crate) fn evaluate(graph: &Graph, nodes: &[NodeId], output: Output) -> Result<Tensor> {
    let (library, variables) = Default::default();
    let probe = |func, _| Ok(xlift_hlo::evaluate(&func, &[])?.remove(0));
    let lowered = lower(
        graph,
        nodes,
        &[],
        &[output],
        Environment { library: &library, variables: &variables, probe: Some(&probe) },
    )?;
    match lowered.outputs[0].tensor()? {
        Place::Constant(tensor) => Ok(tensor.clone()),
        _ => probe(lowered.module.main, Vec::new()),
    }
}

/// How many elements an init op may read and write. The evaluator has no other guard on time or memory.
const MAX_INITIAL_WORK: usize = 1 << 27;

/// Runs a function of no arguments on the evaluator, and returns the values that it gives variables.
pub(crate) fn evaluate_writes(
    function: &Function,
    library: &Arc<Library>,
    variables: &Variables,
) -> Result<Vec<(Arc<str>, Tensor)>> {
    let (function, library) = &functionalize(function, library)?;
    let arguments = |params: &[Source]| -> Result<Vec<Tensor>> {
        params.iter().map(|param| param.value(&[], &variables.view())).collect()
    };
    let probe =
        |func, params: Vec<_>| Ok(evaluate_within(MAX_INITIAL_WORK, &func, &arguments(&params)?)?.remove(0));
    let environment = Environment { library, variables, probe: Some(&probe) };
    let lowered = lower_with(environment, |scope| scope.call(function, Vec::new()))?;
    let args = arguments(&lowered.params)?;
    let results = evaluate_within(MAX_INITIAL_WORK, &lowered.module.main, &args)?;
    Ok(lowered
        .writes
        .into_iter()
        .map(|(name, place)| (name, place.find(&results, &args, Tensor::clone)))
        .collect())
}

/// Lowers whatever `body` adds to the outermost scope.
pub(crate) fn lower_with(
    environment: Environment<'_>,
    body: impl Fn(&Scope<'_>) -> Result<Vec<Datum<Value>>>,
) -> Result<Lowered> {
    loop {
        let epoch = environment.variables.epoch();
        let shared = scope::Shared {
            environment,
            holds_frozen: Cell::new(false),
            absent: Default::default(),
            work: Cell::new(0),
            dynamic: Default::default(),
        };
        let scope = Scope::outermost(&shared);
        let outputs = body(&scope);
        refuse_dynamic(&shared.dynamic.borrow())?;
        let outputs = outputs?;
        // A variable that was read as a constant may have turned out to be written.
        if !shared.holds_frozen.get() || epoch == environment.variables.epoch() {
            let lowered = finish(scope, &outputs)?;
            return Ok(Lowered {
                epoch: shared.holds_frozen.get().then_some(epoch),
                absent: shared.absent.take(),
                ..lowered
            });
        }
    }
}

fn refuse_dynamic(nodes: &[Origin]) -> Result<()> {
    if nodes.is_empty() {
        return Ok(());
    }
    let names = nodes.iter().map(|node| format!("`{node}`")).unique().join(", ");
    Err(Error::new(format!(
        "the graph is not one static program: a shape depends on the values of the inputs at {names}"
    ))
    .help("make those inputs constants, or run the model instead of compiling it ahead of time"))
}

fn finish(scope: Scope<'_>, outputs: &[Datum<Value>]) -> Result<Lowered> {
    let (written, params) = (scope.written(), scope.sources());
    let b = scope.into_builder();
    let mut results = Vec::new();
    let mut place = |&value: &Value| {
        let func = b.func();
        match (func.def(value), func.producer(value).map(|node| &node.op)) {
            (Def::Param(i), _) => Place::Param(i),
            (_, Some(Op::Constant(tensor))) => Place::Constant(tensor.clone()),
            _ => {
                results.push(value);
                Place::Result(results.len() - 1)
            }
        }
    };
    let outputs = outputs.iter().map(|output| output.map(&mut place)).collect();
    let writes = written.into_iter().map(|(name, value)| (name, place(&value))).collect_vec();
    let module = rewrite::rewrite(b.finish(&results))?.into();
    Ok(Lowered { module, params, outputs, writes, epoch: None, absent: Vec::new() })
}

impl Lowered {
    /// Whether there is anything to compile and run.
    pub fn has_work(&self) -> bool {
        let main = &self.module.main;
        !main.results().is_empty() || main.nodes().iter().any(|node| node.op.has_effects())
    }
}

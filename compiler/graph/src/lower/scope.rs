//! One HLO function under construction, and what it sees of the functions around it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{
    Builder, Def, Error, Func, Op, OpSharding, Origin, Result, Tensor, Type, Value, Values, bail, ensure,
};

use super::{Call, Environment, Source};
use crate::function::{MAX_TENSORS, check_count};
use crate::schedule::CONTROL;
use crate::{Datum, Function, Graph, MAX_NESTING, Node, NodeId, Output, ops, tensors_of};

/// What all the scopes of one module have in common.
pub(crate) struct Shared<'a> {
    pub environment: Environment<'a>,
    pub holds_frozen: Cell<bool>,
    pub absent: RefCell<Vec<Arc<str>>>,
    /// Results lowered so far. Nested calls and loops can multiply them without end.
    pub work: Cell<usize>,
    /// The nodes that needed a probe where there is none. The module is then refused, and lowering goes on with
    /// guesses only to find the rest of them.
    pub dynamic: RefCell<Vec<Origin>>,
}

#[derive(Clone)]
enum Param {
    Source(Source),
    /// A value of the enclosing scope.
    Capture(Value),
    /// A loop's state.
    Varying,
}

pub(crate) struct Scope<'a> {
    builder: Builder,
    shared: &'a Shared<'a>,
    parent: Option<&'a Scope<'a>>,
    depth: Cell<usize>,
    params: RefCell<Vec<Param>>,
    /// The current value of each variable that has been used, and whether it was written here.
    variables: RefCell<BTreeMap<Arc<str>, (Value, bool)>>,
}

/// A nested function. Its parameters are its state, if any, and then its captures.
pub(crate) struct Closure {
    pub func: Func,
    pub captures: Vec<Value>,
}

impl Deref for Scope<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        &self.builder
    }
}

impl<'a> Scope<'a> {
    pub fn outermost(shared: &'a Shared<'a>) -> Self {
        let (params, variables) = Default::default();
        Self { builder: Builder::new(), shared, parent: None, depth: Cell::new(0), params, variables }
    }

    /// A scope for a loop's condition or body, or for a branch.
    pub fn nested(&self) -> Scope<'_> {
        Scope { parent: Some(self), depth: self.depth.clone(), ..Scope::outermost(self.shared) }
    }

    pub fn environment(&self) -> Environment<'a> {
        self.shared.environment
    }

    pub fn into_builder(self) -> Builder {
        self.builder
    }

    pub fn close(self, results: &[Value]) -> Closure {
        let captured = |param: &Param| if let Param::Capture(outer) = *param { Some(outer) } else { None };
        Closure {
            captures: self.params.take().iter().filter_map(captured).collect(),
            func: self.builder.finish(results),
        }
    }

    fn add_param(&self, param: Param, ty: Type) -> Value {
        self.params.borrow_mut().push(param);
        self.builder.param(ty)
    }

    pub fn source(&self, source: Source, ty: Type) -> Value {
        self.add_param(Param::Source(source), ty)
    }

    pub fn sources(&self) -> Vec<Source> {
        let source =
            |param: &Param| if let Param::Source(source) = param { Some(source.clone()) } else { None };
        self.params.borrow().iter().filter_map(source).collect()
    }

    /// Adds a piece of a loop's state. All of these must come before any capture.
    pub fn varying(&self, ty: Type) -> Value {
        self.add_param(Param::Varying, ty)
    }

    /// A value of the enclosing scope. A constant is repeated here, so that it stays one.
    pub fn capture(&self, outer: Value) -> Value {
        let parent = self.parent.expect("only a nested scope captures");
        match parent.func().producer(outer).map(|node| &node.op) {
            Some(Op::Constant(tensor)) => self.constant(tensor.clone()),
            _ => self.add_param(Param::Capture(outer), parent.ty(outer)),
        }
    }

    pub fn has_variable(&self, name: &Arc<str>) -> bool {
        self.variables.borrow().contains_key(name)
            || match self.parent {
                Some(parent) => parent.has_variable(name),
                None if self.environment().variables.view().get(name).is_some() => true,
                None => {
                    self.shared.absent.borrow_mut().push(name.clone());
                    false
                }
            }
    }

    pub fn read(&self, name: &Arc<str>) -> Result<Value> {
        if let Some(&(value, _)) = self.variables.borrow().get(name) {
            return Ok(value);
        }
        let value = if let Some(parent) = self.parent {
            self.capture(parent.read(name)?)
        } else {
            let variables = self.environment().variables;
            let tensor = variables.view().read(name)?;
            if variables.is_frozen(name) {
                self.shared.holds_frozen.set(true);
                self.constant(tensor)
            } else {
                self.source(Source::Variable(name.clone()), tensor.ty().clone())
            }
        };
        self.variables.borrow_mut().insert(name.clone(), (value, false));
        Ok(value)
    }

    pub fn write(&self, name: &Arc<str>, value: Value) {
        self.environment().variables.thaw(name);
        self.variables.borrow_mut().insert(name.clone(), (value, true));
    }

    /// The variables written in this scope, with their last values, in name order.
    pub fn written(&self) -> Vec<(Arc<str>, Value)> {
        let variables = self.variables.borrow();
        variables.iter().filter(|(_, entry)| entry.1).map(|(name, entry)| (name.clone(), entry.0)).collect()
    }

    /// A value that is needed at compile time.
    pub fn known(&self, value: Value) -> Result<Tensor> {
        let ty = self.ty(value);
        ensure!(
            ty.count() <= MAX_TENSORS,
            "{ty} decides a shape, and is over the limit of {MAX_TENSORS} elements"
        );
        self.known_for(&self.origin(), value)
    }

    fn known_for(&self, user: &Origin, value: Value) -> Result<Tensor> {
        if let Some(tensor) = self.evaluate(value) {
            return Ok(tensor);
        }
        let (func, params) = self.slice_for(value);
        let Some(parent) = self.parent else {
            let source = |param| if let Param::Source(source) = param { Some(source) } else { None };
            let Some(probe) = self.environment().probe else {
                self.shared.dynamic.borrow_mut().push(user.clone());
                return Tensor::repeating(self.ty(value), Tensor::scalar(self.dtype(value), 1).bytes());
            };
            return probe(func, params.into_iter().filter_map(source).collect());
        };
        // The enclosing scope works it out, so that a probe answers with this value and not with its operands.
        ensure!(
            !func.nodes().iter().any(|node| node.op.has_effects()),
            "a shape depends on a branch with effects"
        );
        let args = params.into_iter().map(|param| match param {
            Param::Capture(outer) => Ok(outer),
            _ => bail!("a shape changes from one iteration of a loop to the next"),
        });
        parent.known_for(user, parent.inline(&func, &args.collect::<Result<Vec<_>>>()?)?[0])
    }

    /// The function that computes just `value`, and the parameters of this scope that it takes.
    fn slice_for(&self, value: Value) -> (Func, Vec<Param>) {
        let func = self.func();
        let (mut needed, mut stack) = (BTreeSet::new(), vec![value]);
        while let Some(value) = stack.pop() {
            if needed.insert(value) {
                stack.extend(func.producer(value).iter().flat_map(|node| &node.operands));
            }
        }
        let (b, mut new, mut params) = (Builder::new(), FxHashMap::default(), Vec::new());
        for old in needed {
            match func.def(old) {
                _ if new.contains_key(&old) => {}
                Def::Param(i) => {
                    params.push(self.params.borrow()[i].clone());
                    new.insert(old, b.param(func.ty(old).clone()));
                }
                Def::Node(id) => {
                    let node = &func.nodes()[id];
                    let operands: Values = node.operands.iter().map(|operand| new[operand]).collect();
                    new.extend(node.results.iter().copied().zip(b.copy(&func, node, &operands)));
                }
            }
        }
        (b.finish(&[new[&value]]), params)
    }

    /// Adds the body of a function.
    pub fn call(&self, function: &Function, args: Vec<Datum<Value>>) -> Result<Vec<Datum<Value>>> {
        function.check_arity(args.len())?;
        let depth = self.depth.get();
        ensure!(depth < MAX_NESTING, "calls, loops and branches nest more than {MAX_NESTING} deep");
        self.depth.set(depth + 1);
        let (origin, inputs) = (self.origin(), (0..).map(Output::first).zip(args).collect());
        let results = self.lower_nodes(&function.graph, function.body(), inputs, &function.results);
        self.set_origin(&origin);
        self.depth.set(depth);
        results
    }

    pub fn lower_nodes(
        &self,
        graph: &Graph,
        nodes: impl Iterator<Item = NodeId>,
        mut data: FxHashMap<Output, Datum<Value>>,
        outputs: &[Output],
    ) -> Result<Vec<Datum<Value>>> {
        let get = |data: &FxHashMap<_, Datum<Value>>, output: &Output| {
            let node = &graph.nodes[output.node];
            match data.get(output) {
                _ if output.index == CONTROL => Ok(Datum::NOTHING),
                // A constant that was left outside is still a constant.
                Some(&Datum::Tensor(x)) if &*node.op == "Const" && self.func().producer(x).is_none() => {
                    Ok(self.lower_node(node, &[])?.remove(0))
                }
                Some(datum) => Ok(datum.clone()),
                None => Err(node.lacks_result(output.index)),
            }
        };
        for id in nodes {
            let node = &graph.nodes[id];
            let inputs: Result<Vec<_>> = node.inputs.iter().map(|input| get(&data, input)).collect();
            match inputs.and_then(|inputs| self.lower_node(node, &inputs)) {
                Ok(results) => data.extend((0..).map(|index| Output { node: id, index }).zip(results)),
                Err(error) if self.shared.dynamic.borrow().is_empty() => return Err(error),
                // A guess may be to blame.
                Err(_) => {}
            }
        }
        outputs.iter().map(|output| get(&data, output)).collect()
    }

    fn lower_node(&self, node: &Node, inputs: &[Datum<Value>]) -> Result<Vec<Datum<Value>>> {
        self.set_origin(&node.origin());
        let lower = || {
            self.shared.work.update(|work| work + node.result_count().max(1));
            check_count(self.shared.work.get())?;
            let Some(op) = ops::find(node.kind()) else { bail!("the op {} is not supported", node.op) };
            let mut results = op.lower(&Call { scope: self, node, inputs })?;
            if let Some(bytes) = node.attrs.get("_XlaSharding").filter(|_| &*node.op != "XlaSharding") {
                let sharding = OpSharding::decode(bytes)?;
                for (i, result) in results.iter_mut().enumerate() {
                    if let Datum::Tensor(x) = result {
                        *x = ops::shard(self, *x, sharding.element(i)?, &[])?;
                    }
                }
            }
            Ok(results)
        };
        lower().map_err(|error: Error| node.blame(error).or_help(self.remedy(inputs)))
    }

    /// Most faults of a node lie in shapes that the graph does not show.
    fn remedy(&self, inputs: &[Datum<Value>]) -> String {
        let tensors = tensors_of(inputs);
        let types = tensors.iter().take(8).map(|&x| self.ty(x)).join(", ");
        match tensors.len() {
            0 => "check the node's inputs and attributes".into(),
            1..=8 => format!("check the node's attributes, and that it is meant to take {types}"),
            _ => format!("check the node's attributes, and that it is meant to take {types} and more"),
        }
    }
}

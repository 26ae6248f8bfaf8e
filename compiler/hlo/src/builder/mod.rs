//! Builds functions, refusing each invalid op at the call that adds it.

mod ops;

use std::cell::{Ref, RefCell};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::infer::infer;
use crate::{DType, Def, Dims, Func, Node, Op, Origin, Region, Result, Tensor, Type, Value, ValueMap};

pub type Values = SmallVec<Value, 4>;

/// Its methods take `&self`, so that calls nest: `b.add(b.mul(x, y)?, z)?`.
#[derive(Default)]
pub struct Builder {
    func: RefCell<Func>,
    origin: RefCell<Origin>,
    /// What [`Self::evaluate`] has found so far.
    pub(crate) known: RefCell<FxHashMap<Value, Option<Tensor>>>,
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the origin of the nodes, and of the errors, that follow.
    pub fn set_origin(&self, origin: &Origin) {
        self.origin.borrow_mut().clone_from(origin);
    }

    pub fn origin(&self) -> Origin {
        self.origin.borrow().clone()
    }

    /// Adds a parameter, which may be done at any time. The type must be within [`Type::check_limits`].
    pub fn param(&self, ty: Type) -> Value {
        let func = &mut *self.func.borrow_mut();
        let value = Value(func.values.len() as u32);
        func.values.push((ty, Def::Param(func.params.len())));
        func.params.push(value);
        value
    }

    /// Adds a node and returns its results.
    pub fn push(&self, op: Op, operands: &[Value]) -> Result<Values> {
        let types = {
            let func = self.func();
            let operands: SmallVec<&Type, 4> = operands.iter().map(|&operand| func.ty(operand)).collect();
            infer(&op, &operands).map_err(|error| error.at(&self.origin.borrow()))?
        };
        Ok(self.append(op, operands, types))
    }

    /// Adds a node that has one result.
    pub fn op(&self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.push(op, operands)?[0])
    }

    /// Adds a node of `func` unchanged, on operands of the types that it had there. This skips inference.
    pub fn copy(&self, func: &Func, node: &Node, operands: &[Value]) -> Values {
        debug_assert!(operands.iter().zip(&node.operands).all(|(&new, &old)| self.ty(new) == *func.ty(old)));
        self.append(node.op.clone(), operands, node.results.iter().map(|&result| func.ty(result).clone()))
    }

    fn append(&self, op: Op, operands: &[Value], types: impl IntoIterator<Item = Type>) -> Values {
        let func = &mut *self.func.borrow_mut();
        let (first, def) = (func.values.len() as u32, Def::Node(func.nodes.len()));
        func.values.extend(types.into_iter().map(|ty| (ty, def)));
        let results: Values = (first..func.values.len() as u32).map(Value).collect();
        func.nodes.push(Node {
            op,
            operands: operands.into(),
            results: results.clone(),
            origin: self.origin(),
        });
        results
    }

    /// Walks `func` with `args` for its parameters, lets `rewrite` add what replaces each node, given
    /// the replacements of its operands, and returns the replacements of the results.
    pub fn rewrite(
        &self,
        func: &Func,
        args: &[Value],
        mut rewrite: impl FnMut(&Node, &[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let outer = self.origin();
        let mut new = ValueMap::new(func, Value(u32::MAX));
        func.params().iter().zip(args).for_each(|(&param, &arg)| new[param] = arg);
        for node in func.nodes() {
            self.set_origin(if node.origin.is_known() { &node.origin } else { &outer });
            let operands: Values = node.operands.iter().map(|&operand| new[operand]).collect();
            node.results.iter().zip(rewrite(node, &operands)?).for_each(|(&old, result)| new[old] = result);
        }
        self.set_origin(&outer);
        Ok(func.results().iter().map(|&result| new[result]).collect())
    }

    /// Adds the nodes of `func`, applied to `args`.
    pub fn inline(&self, func: &Func, args: &[Value]) -> Result<Values> {
        self.rewrite(func, args, |node, operands| self.push(node.op.clone(), operands))
    }

    /// Builds a nested function whose parameters have these types.
    pub fn region<R: AsRef<[Value]>>(
        &self,
        params: impl IntoIterator<Item = Type>,
        body: impl FnOnce(&Self, &[Value]) -> Result<R>,
    ) -> Result<Region> {
        let b = Self::new();
        b.set_origin(&self.origin());
        let params: Vec<Value> = params.into_iter().map(|ty| b.param(ty)).collect();
        let results = body(&b, &params)?;
        Ok(b.finish(results.as_ref()).into())
    }

    /// The function so far. Drop it before adding anything.
    pub fn func(&self) -> Ref<'_, Func> {
        self.func.borrow()
    }

    pub fn ty(&self, value: Value) -> Type {
        self.func().ty(value).clone()
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.func().ty(value).dtype
    }

    pub fn dims(&self, value: Value) -> Dims {
        self.func().dims(value).into()
    }

    pub fn rank(&self, value: Value) -> usize {
        self.func().ty(value).rank()
    }

    pub fn finish(self, results: &[Value]) -> Func {
        Func { results: results.to_vec(), ..self.func.into_inner() }
    }
}

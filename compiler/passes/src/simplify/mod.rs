//! Rebuilds a function in a simpler form with the same values. Every rule holds for NaN, infinities
//! and signed zeros too.
//!
//! Afterwards no two pure nodes are the same, a tensor of equal constants is a broadcast scalar, an
//! empty tensor is a constant that only control flow and host calls use, and `SelectAndScatter` is gone.

mod arithmetic;
mod control;
mod floors;
mod indexing;
mod reductions;
mod regions;
mod shapes;
mod windows;

use rustc_hash::FxHashMap;
use xlift_hlo::{Builder, Dims, Func, Op, Region, Result, Tensor, Type, Value, Values, evaluate_op};

use crate::dce::dce;
use crate::scalar_region::is_scalar_region;

/// The evaluator folds only tensors up to this size. Larger work on constants is compiled.
const MAX_FOLDED: usize = 64;

/// A rule returns what replaces a node, or `None` if it does not apply.
type Rule = fn(&mut Simplifier, &Op, &[Value]) -> Result<Option<Values>>;

const RULES: &[Rule] = &[
    shapes::empty_operands,
    fold,
    arithmetic::identities,
    arithmetic::narrow_iota,
    arithmetic::before_broadcast,
    floors::by_power_of_two,
    shapes::views,
    shapes::lay_out_for_reuse,
    shapes::rejoined,
    shapes::pads_and_joins,
    shapes::spread_out_rows,
    indexing::known_starts,
    indexing::one_hot_scatter,
    indexing::split_scatter,
    reductions::inner_products,
    reductions::split_long,
    windows::recognize_scan,
    windows::separate,
    windows::expand_select_and_scatter,
];

pub fn simplify(func: &Func) -> Result<Func> {
    let mut calls = control::Calls::new(func);
    Simplifier::new(&mut calls).function(func, &[])
}

struct Simplifier<'a> {
    b: Builder,
    known: FxHashMap<(Op, Values), Values>,
    calls: &'a mut control::Calls,
    /// Set in a combiner or comparator, where a kernel could not make a call.
    inline_all: bool,
}

impl<'a> Simplifier<'a> {
    fn new(calls: &'a mut control::Calls) -> Self {
        Self { b: Builder::new(), known: FxHashMap::default(), calls, inline_all: false }
    }

    /// `constants` gives the parameters that are known: each a whole tensor, or a scalar to broadcast.
    fn function(mut self, func: &Func, constants: &[Option<Tensor>]) -> Result<Func> {
        let params: Values = func.param_types().map(|ty| self.b.param(ty.clone())).collect();
        let mut args = params.clone();
        for (i, ty) in func.param_types().enumerate() {
            if ty.count() == 0 {
                args[i] = self.constant(Tensor::zeros(ty.clone()))?;
            } else if let Some(Some(tensor)) = constants.get(i) {
                let constant = self.constant(tensor.clone())?;
                args[i] = self.spread(constant, &ty.dims)?;
            }
        }
        let mut results = self.inline(func, &args)?;
        // A loop passes its constant state on untouched, whatever it uses in its place.
        for i in 0..constants.len().min(results.len()) {
            if func.results()[i] == func.params()[i] {
                results[i] = params[i];
            }
        }
        Ok(dce(self.b.finish(&results)))
    }

    fn region(&mut self, region: &Func, constants: &[Option<Tensor>], inline_all: bool) -> Result<Region> {
        let inline_all = inline_all || self.inline_all;
        Ok(Simplifier { inline_all, ..Simplifier::new(self.calls) }.function(region, constants)?.into())
    }

    /// Simplifies a combiner or a comparator.
    fn scalar_region(&mut self, region: &Func) -> Result<Region> {
        let region = self.region(region, &[], true)?;
        let flat = if is_scalar_region(&region) { None } else { regions::scalarize(&region) };
        flat.map_or(Ok(region), |flat| self.region(&flat, &[], true))
    }

    fn inline(&mut self, func: &Func, args: &[Value]) -> Result<Values> {
        let outer = self.b.origin();
        let mut new = vec![None; func.values().len()];
        func.params().iter().zip(args).for_each(|(param, &arg)| new[param.index()] = Some(arg));
        let lookup = |new: &[Option<Value>], old: &[Value]| {
            old.iter().flat_map(|old| new[old.index()]).collect::<Values>()
        };
        for node in func.nodes() {
            self.b.set_origin(if node.origin.is_known() { &node.origin } else { &outer });
            let operands = lookup(&new, &node.operands);
            let is_empty = |&result: &Value| func.ty(result).count() == 0;
            let mut results = match &node.op {
                op if node.results.iter().all(is_empty) && !op.has_effects() => node.results.clone(),
                op if op.is_control_flow() => self.control_flow(op, &operands)?,
                op => {
                    let mut op = op.clone();
                    for region in op.regions_mut() {
                        *region = self.scalar_region(region)?;
                    }
                    self.push(op, &operands)?
                }
            };
            for (result, &old) in results.iter_mut().zip(&node.results) {
                if is_empty(&old) {
                    *result = self.constant(Tensor::zeros(func.ty(old).clone()))?;
                }
                new[old.index()] = Some(*result);
            }
        }
        self.b.set_origin(&outer);
        Ok(lookup(&new, func.results()))
    }

    /// Replaces a node with whatever `build` makes from its operands, simplified in turn.
    fn expand<R: AsRef<[Value]>>(
        &mut self,
        operands: &[Value],
        build: impl FnOnce(&Builder, &[Value]) -> Result<R>,
    ) -> Result<Option<Values>> {
        let expansion = self.b.region(operands.iter().map(|&operand| self.b.ty(operand)), build)?;
        self.inline(&expansion, operands).map(Some)
    }

    fn push(&mut self, op: Op, operands: &[Value]) -> Result<Values> {
        let key = (op, Values::from(operands));
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let rewritten = RULES.iter().find_map(|rule| rule(self, &key.0, operands).transpose()).transpose()?;
        let results = match rewritten {
            Some(results) => results,
            None => self.b.push(key.0.clone(), operands)?,
        };
        if !key.0.has_effects() {
            self.known.insert(key, results.clone());
        }
        Ok(results)
    }

    fn op(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        Ok(self.push(op, operands)?[0])
    }

    fn constant(&mut self, tensor: Tensor) -> Result<Value> {
        self.op(Op::Constant(tensor), &[])
    }

    /// Broadcasts a scalar. Anything else has these dimensions already.
    fn spread(&mut self, x: Value, dims: &[usize]) -> Result<Value> {
        if self.b.rank(x) > 0 {
            Ok(x)
        } else {
            self.op(Op::Broadcast { dims: dims.into(), mapping: Dims::new() }, &[x])
        }
    }

    fn full(&mut self, ty: &Type, value: i32) -> Result<Value> {
        let scalar = self.constant(Tensor::scalar(ty.dtype, value))?;
        self.spread(scalar, &ty.dims)
    }

    /// Looks at the node that computes `x`.
    fn inspect<T>(&self, x: Value, look: impl FnOnce(&Op, &[Value]) -> Option<T>) -> Option<T> {
        self.b.func().producer(x).and_then(|node| look(&node.op, &node.operands))
    }

    /// The scalar that `x` is, or is a broadcast of.
    fn uniform(&self, x: Value) -> Option<Value> {
        let source = self.inspect(x, |op, operands| matches!(op, Op::Broadcast { .. }).then(|| operands[0]));
        Some(source.unwrap_or(x)).filter(|&source| self.b.rank(source) == 0)
    }

    /// The constant that `x` is, or the scalar constant that it is a broadcast of.
    fn as_constant(&self, x: Value) -> Option<Tensor> {
        self.inspect(self.uniform(x).unwrap_or(x), |op, _| {
            if let Op::Constant(t) = op { Some(t.clone()) } else { None }
        })
    }

    /// The scalar constant that `x` is, or is a broadcast of.
    fn as_splat(&self, x: Value) -> Option<Tensor> {
        self.as_constant(self.uniform(x)?)
    }

    /// The value of a small tensor that is known.
    fn as_tensor(&self, x: Value) -> Option<Tensor> {
        let func = self.b.func();
        let (node, ty) = (func.producer(x)?, func.ty(x));
        match &node.op {
            _ if ty.count() > MAX_FOLDED => None,
            Op::Constant(tensor) => Some(tensor.clone()),
            Op::Iota { .. } | Op::Broadcast { .. } => {
                let source =
                    node.operands.iter().map(|&source| self.as_tensor(source)).collect::<Option<Vec<_>>>()?;
                evaluate_op(&node.op, &source.iter().collect::<Vec<_>>(), std::slice::from_ref(ty))
                    .ok()?
                    .pop()
            }
            _ => None,
        }
    }

    fn as_integers(&self, x: Value) -> Option<Vec<i64>> {
        self.as_tensor(x)?.to_integers()
    }

    /// The types that a node would have.
    fn result_types(&self, op: &Op, operands: &[Value]) -> Result<Vec<Type>> {
        let b = Builder::new();
        let params: Values = operands.iter().map(|&operand| b.param(self.b.ty(operand))).collect();
        Ok(b.push(op.clone(), &params)?.into_iter().map(|result| b.ty(result)).collect())
    }
}

fn replace(value: Result<Value>) -> Result<Option<Values>> {
    value.map(|value| Some([value].into()))
}

/// Evaluates a node whose operands are small constants, and turns a constant of equal elements into a broadcast.
fn fold(s: &mut Simplifier, op: &Op, operands: &[Value]) -> Result<Option<Values>> {
    match op {
        // No kernel could broadcast a complex number.
        Op::Constant(tensor) if !tensor.dims().is_empty() && !tensor.dtype().is_complex() => {
            let Some(scalar) = tensor.splat() else { return Ok(None) };
            let scalar = s.constant(scalar)?;
            return replace(s.spread(scalar, tensor.dims()));
        }
        Op::Assert(_) => return Ok((s.as_integers(operands[0]) == Some(vec![1])).then(Values::new)),
        // A padded or dilated window can be far more work than its operand and result suggest.
        Op::Broadcast { .. } | Op::Barrier | Op::Host(_) | Op::ReduceWindow { .. } => return Ok(None),
        _ if operands.is_empty() || op.is_control_flow() => return Ok(None),
        _ => {}
    }
    // Looking at the cheap condition first saves evaluating one operand when another is unknown.
    let may_be_known = |&x: &Value| {
        s.inspect(x, |op, from| match op {
            Op::Broadcast { .. } => {
                s.inspect(from[0], |op, _| matches!(op, Op::Constant(_) | Op::Iota { .. }).then_some(()))
            }
            _ => matches!(op, Op::Constant(_) | Op::Iota { .. }).then_some(()),
        })
    };
    if !operands.iter().all(|x| may_be_known(x).is_some()) {
        return Ok(None);
    }
    let Some(tensors) = operands.iter().map(|&x| s.as_tensor(x)).collect::<Option<Vec<_>>>() else {
        return Ok(None);
    };
    let types = s.result_types(op, operands)?;
    if types.iter().any(|ty| ty.count() > MAX_FOLDED) {
        return Ok(None);
    }
    let Ok(results) = evaluate_op(op, &tensors.iter().collect::<Vec<_>>(), &types) else { return Ok(None) };
    results.into_iter().map(|tensor| s.constant(tensor)).collect::<Result<_>>().map(Some)
}

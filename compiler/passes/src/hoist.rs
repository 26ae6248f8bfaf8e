//! Moves work to where it is done least often: out of a loop if it is the same on every trip, and into
//! the compiler if it depends on constants alone. Packing the operands of dots is such work.

use rustc_hash::FxHashMap;
use xlift_hlo::{Builder, Func, Node, Op, Region, Result, Scalar, Tensor, Value, ValueMap, Values};

use crate::cost::scalar_cost;
use crate::dce::extract;
use crate::{Target, contraction};

/// The most memory spent to save recomputing a value that is much larger than what it comes from.
const MAX_EXPANDED_BYTES: usize = 16 << 20;

/// The most steps that one op may take while compiling, or that many for each element of the constant that it
/// comes from. A few lines can describe work that would take days, and that is left to the run.
const MAX_STEPS: usize = 1 << 30;
const MAX_STEPS_PER_ELEMENT: usize = 1 << 13;

/// Compiles and runs a function that has no parameters.
pub type Precompute<'a> = &'a dyn Fn(&Func) -> Result<Vec<Tensor>>;

pub fn hoist(func: Func, target: &Target, precompute: Precompute) -> Result<Func> {
    Hoister { target, precompute, done: FxHashMap::default() }.function(func)
}

struct Hoister<'a> {
    target: &'a Target,
    precompute: Precompute<'a>,
    done: FxHashMap<Region, Region>,
}

impl Hoister<'_> {
    fn function(&mut self, func: Func) -> Result<Func> {
        let func = self.prepare(func, &[])?;
        let roots = Fixed::new(&func, &[]).worth_hoisting();
        if roots.is_empty() {
            return Ok(func);
        }
        let b = Builder::new();
        let mut args: Values = func.param_types().map(|ty| b.param(ty.clone())).collect();
        args.extend(
            (self.precompute)(&extract(&func, &[], &roots, false))?
                .into_iter()
                .map(|tensor| b.constant(tensor)),
        );
        let results =
            b.inline(&extract(&func, &[func.params(), &roots].concat(), func.results(), true), &args)?;
        Ok(b.finish(&results))
    }

    /// Empties the function's loops of invariant work, and then prepares its own contractions.
    fn prepare(&mut self, mut func: Func, invariant: &[Value]) -> Result<Func> {
        let positions: Vec<usize> =
            (0..func.params().len()).filter(|&i| invariant.contains(&func.params()[i])).collect();
        if func.nodes().iter().any(|node| node.op.is_control_flow()) {
            let b = Builder::new();
            let params: Values = func.param_types().map(|ty| b.param(ty.clone())).collect();
            let results = b.rewrite(&func, &params, |node, operands| match &node.op {
                Op::While { cond, body } => self.while_loop(&b, cond, body, operands),
                op if op.is_control_flow() => {
                    let mut op = op.clone();
                    op.regions_mut()
                        .into_iter()
                        .try_for_each(|region| self.region(region).map(|new| *region = new))?;
                    b.push(op, operands)
                }
                _ => Ok(b.copy(&func, node, operands)),
            })?;
            func = b.finish(&results);
        }
        let fixed = Fixed::new(&func, &positions.iter().map(|&i| func.params()[i]).collect::<Vec<_>>());
        let prepared = contraction::prepare(&func, &|value| fixed.source[value].is_some(), self.target)?;
        Ok(prepared.unwrap_or(func))
    }

    fn region(&mut self, region: &Region) -> Result<Region> {
        if !self.done.contains_key(region) {
            let done = self.function(Func::clone(region))?.into();
            self.done.insert(region.clone(), done);
        }
        Ok(self.done[region].clone())
    }

    fn while_loop(&mut self, b: &Builder, cond: &Region, body: &Func, state: &[Value]) -> Result<Values> {
        let invariants = |body: &Func| -> Vec<Value> {
            body.params()
                .iter()
                .zip(body.results())
                .filter(|(param, result)| param == result)
                .map(|(&p, _)| p)
                .collect()
        };
        let body = self.prepare(body.clone(), &invariants(body))?;
        let roots = Fixed::new(&body, &invariants(&body)).worth_hoisting();
        let hoisted = b.inline(&extract(&body, body.params(), &roots, false), state)?;
        let state = [state, &hoisted].concat();

        let cond = self.region(cond)?;
        let cond = b.region(state.iter().map(|&x| b.ty(x)), |b, args| b.inline(&cond, args))?;
        let body =
            extract(&body, &[body.params(), &roots].concat(), &[body.results(), &roots].concat(), true)
                .into();
        b.push(Op::While { cond, body }, &state)
    }
}

/// How many elements an op gives, times how many it combines into each. A reduction's count as its operand's.
fn steps(func: &Func, node: &Node) -> usize {
    let count = node.results.first().map_or(0, |&result| func.ty(result).count());
    match &node.op {
        Op::Dot { dims, .. } => {
            dims.lhs_contracting.iter().fold(count, |n, &d| n.saturating_mul(func.dims(node.operands[0])[d]))
        }
        Op::Convolution { dims, .. } => {
            let kernel = func.ty(node.operands[1]);
            count.saturating_mul(kernel.count() / kernel.dims[dims.kernel.batch].max(1))
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => {
            window.iter().fold(count, |n, dim| n.saturating_mul(dim.size))
        }
        _ => count,
    }
}

/// Which values depend on nothing but constants and some of the parameters.
struct Fixed<'a> {
    func: &'a Func,
    /// For each such value, the size of the largest stored tensor that it comes from.
    source: ValueMap<Option<usize>>,
    /// Whether computing it is more than a few instructions for each element.
    costly: ValueMap<bool>,
}

impl<'a> Fixed<'a> {
    fn new(func: &'a Func, params: &[Value]) -> Self {
        let (mut source, mut costly) = (ValueMap::new(func, None), ValueMap::new(func, false));
        params.iter().for_each(|&param| source[param] = Some(func.ty(param).count()));
        for node in func.nodes() {
            let hides_constant =
                || matches!(func.producer(node.operands[0]), Some(Node { op: Op::Constant(_), .. }));
            let largest = match &node.op {
                Op::Constant(tensor) => Some(tensor.ty().count()),
                Op::Barrier if hides_constant() => None,
                // A loop might never end, where the program would not have run it.
                op if op.has_effects() || op.is_control_flow() => None,
                Op::Host(call) if matches!(call.routine, xlift_hlo::Routine::Callback { .. }) => None,
                _ => {
                    node.operands.iter().try_fold(1, |largest, &operand| Some(source[operand]?.max(largest)))
                }
            };
            let is_brief =
                |&source: &usize| steps(func, node) <= MAX_STEPS.max(source * MAX_STEPS_PER_ELEMENT);
            let largest = largest.filter(|source| !params.is_empty() || is_brief(source));
            let is_costly = match node.op {
                Op::Map(op) => scalar_cost(op) > 8,
                Op::Dot { .. } | Op::Convolution { .. } | Op::Sort { .. } | Op::Host(_) => true,
                _ => false,
            } || node.operands.iter().any(|&operand| costly[operand]);
            node.results.iter().for_each(|&result| (source[result], costly[result]) = (largest, is_costly));
        }
        Self { func, source, costly }
    }

    /// The fixed values that the rest of the function needs and would not get for free.
    fn worth_hoisting(&self) -> Vec<Value> {
        let func = self.func;
        let mut wanted = ValueMap::new(func, false);
        func.results().iter().for_each(|&result| wanted[result] = true);
        let mut roots = Vec::new();
        for node in func.nodes().iter().rev() {
            if node.results.first().is_some_and(|&result| self.is_worth_storing(node, result)) {
                roots.extend(node.results.iter().filter(|&&result| wanted[result]));
            } else if node.op.has_effects() || node.results.iter().any(|&result| wanted[result]) {
                node.operands.iter().for_each(|&operand| wanted[operand] = true);
            }
        }
        roots
    }

    fn is_worth_storing(&self, node: &Node, result: Value) -> bool {
        let (Some(source), ty) = (self.source[result], self.func.ty(result)) else { return false };
        match node.op {
            Op::Constant(_) | Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape(_) => false,
            Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_) | Op::Reinterpret(_) => false,
            // Narrow weights are quicker to read as they are.
            Op::Map(Scalar::Convert(to)) if to.bytes() > self.func.ty(node.operands[0]).dtype.bytes() => {
                false
            }
            Op::Barrier => true,
            _ => ty.count() <= 4 * source || (self.costly[result] && ty.bytes() <= MAX_EXPANDED_BYTES),
        }
    }
}

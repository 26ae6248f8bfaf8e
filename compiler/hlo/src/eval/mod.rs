//! The plain evaluator: the definition of each op, the oracle of the tests, and the folder of small
//! constants. It is never used to run a program.
//!
//! Floats are computed in `f64` and rounded after each op. So are whole sums of floats, which makes
//! them the reference for any order of summation.

mod complex;
mod contraction;
mod host;
mod indexing;
mod known;
mod movement;
mod reduction;
mod scalar;

use std::cell::Cell;

use itertools::Itertools;
use smallvec::SmallVec;

use crate::infer::same_types;
use crate::{
    DType, Error, Func, Op, Result, Routine, Tensor, Type, ValueMap, WindowDim, bail, row_major_strides,
};

/// Runs a function that has no collectives, callbacks or factorizations other than Cholesky's.
pub fn evaluate(func: &Func, args: &[Tensor]) -> Result<Vec<Tensor>> {
    evaluate_with(func, args, &no_callbacks)
}

/// Like [`evaluate`], but hands each callback's number and operands to `callbacks`.
pub fn evaluate_with(func: &Func, args: &[Tensor], callbacks: &Callbacks<'_>) -> Result<Vec<Tensor>> {
    same_types("the arguments", args.iter().map(Tensor::ty), func.param_types())?;
    Evaluator { callbacks, ..Evaluator::new(usize::MAX) }.call(func, args)
}

type Callbacks<'a> = dyn Fn(u64, &[Tensor]) -> Result<Vec<Tensor>> + 'a;

fn no_callbacks(id: u64, _: &[Tensor]) -> Result<Vec<Tensor>> {
    bail!("the evaluator was not given callback {id}")
}

/// How many elements a value that is needed while compiling may touch. Shape arithmetic stays far below this.
const BRIEF: usize = 1 << 20;

/// Like [`evaluate`], but fails rather than take long or much memory.
pub(crate) fn evaluate_briefly(func: &Func, args: &[Tensor]) -> Result<Vec<Tensor>> {
    evaluate_within(BRIEF, func, args)
}

/// Like [`evaluate`], but fails rather than read and write more than `budget` elements.
pub fn evaluate_within(budget: usize, func: &Func, args: &[Tensor]) -> Result<Vec<Tensor>> {
    same_types("the arguments", args.iter().map(Tensor::ty), func.param_types())?;
    Evaluator::new(budget).call(func, args)
}

/// Runs one op, unless that takes long. Its operands and result types must be those of a valid node.
pub fn evaluate_op(op: &Op, operands: &[&Tensor], results: &[Type]) -> Result<Vec<Tensor>> {
    Evaluator::new(BRIEF).op(op, operands, results)
}

struct Evaluator<'a> {
    /// How many more elements may be read or written.
    budget: Cell<usize>,
    callbacks: &'a Callbacks<'a>,
}

impl Evaluator<'_> {
    fn new(budget: usize) -> Self {
        Self { budget: Cell::new(budget), callbacks: &no_callbacks }
    }

    fn spend(&self, work: usize) -> Result<()> {
        let Some(left) = self.budget.get().checked_sub(work) else {
            bail!("the value takes too long to compute")
        };
        self.budget.set(left);
        Ok(())
    }

    fn call(&self, func: &Func, args: &[Tensor]) -> Result<Vec<Tensor>> {
        self.spend(func.params().len())?;
        let mut values = ValueMap::new(func, None);
        func.params().iter().zip(args).for_each(|(&param, arg)| values[param] = Some(arg.clone()));
        for node in func.nodes() {
            let operands = node.operands.iter().flat_map(|&operand| &values[operand]).collect_vec();
            let types = node.results.iter().map(|&result| func.ty(result).clone()).collect_vec();
            let results = self.op(&node.op, &operands, &types).map_err(|error| error.at(&node.origin))?;
            node.results.iter().zip(results).for_each(|(&value, result)| values[value] = Some(result));
        }
        Ok(func.results().iter().filter_map(|&result| values[result].clone()).collect())
    }

    fn op(&self, op: &Op, operands: &[&Tensor], types: &[Type]) -> Result<Vec<Tensor>> {
        self.spend(work(op, operands, types))?;
        if types.iter().all(|ty| ty.count() == 0) && !op.has_effects() {
            return Ok(types.iter().cloned().map(Tensor::zeros).collect());
        }
        let owned = |tensors: &[&Tensor]| tensors.iter().copied().cloned().collect_vec();
        let result = match op {
            Op::Constant(tensor) => tensor.clone(),
            Op::Iota { ty, dim } => {
                let stride = row_major_strides(&ty.dims)[*dim];
                Tensor::from_fn(ty.clone(), |i| i / stride % ty.dims[*dim])
            }
            Op::Map(op) => {
                let dtypes: SmallVec<DType, 3> = operands.iter().map(|x| x.dtype()).collect();
                let mut bits = [0; 3];
                Tensor::from_bits(types[0].clone(), |i| {
                    for (k, x) in operands.iter().enumerate() {
                        bits[k] = x.bits(i);
                    }
                    op.apply(&dtypes, &bits)
                })
            }
            Op::Broadcast { mapping, .. } => movement::broadcast(operands[0], mapping, &types[0]),
            Op::Reshape(_) | Op::Reinterpret(_) => operands[0].reinterpret(types[0].clone())?,
            Op::Transpose(permutation) => movement::transpose(operands[0], permutation),
            Op::Slice(ranges) => movement::slice(operands[0], ranges, &types[0]),
            Op::Reverse(dims) => movement::reverse(operands[0], dims),
            Op::Pad(padding) => movement::pad(operands[0], operands[1], padding),
            Op::Concatenate(dim) => movement::concatenate(operands, *dim, &types[0]),
            Op::DynamicSlice(_) => indexing::dynamic_slice(operands[0], &operands[1..], &types[0]),
            Op::DynamicUpdateSlice => indexing::update_slice(operands[0], operands[1], &operands[2..]),
            Op::Gather { dims, slice_sizes } => {
                indexing::gather(operands[0], operands[1], dims, slice_sizes, &types[0])
            }
            Op::Scatter { dims, combiner } => return self.scatter(operands, dims, combiner),
            Op::Dot { dims, .. } => contraction::dot(operands[0], operands[1], dims, &types[0]),
            Op::Convolution { dims, .. } => contraction::convolve(operands[0], operands[1], dims, &types[0]),
            Op::Reduce { dims, combiner } => return self.reduce(operands, dims, combiner, types),
            Op::ReduceWindow { window, combiner } => {
                return self.reduce_window(operands, window, combiner, types);
            }
            Op::Scan { dim, reverse, combiner } => return self.scan(operands, *dim, *reverse, combiner),
            Op::SelectAndScatter { window, select, combiner } => {
                self.select_and_scatter(operands, window, select, combiner)?
            }
            Op::Sort { dim, less } => return self.sort(operands, *dim, less),
            Op::TopK(k) => return Ok(reduction::top_k(operands[0], *k, types)),
            Op::While { cond, body } => {
                let mut state = owned(operands);
                while self.call(cond, &state)?[0].bits(0) != 0 {
                    self.spend(1)?;
                    state = self.call(body, &state)?;
                }
                return Ok(state);
            }
            Op::Case(branches) => {
                let branch = (operands[0].bits(0) as usize).min(branches.len() - 1);
                return self.call(&branches[branch], &owned(&operands[1..]));
            }
            Op::Call(callee) => return self.call(callee, &owned(operands)),
            Op::Barrier | Op::Shard(_) => operands[0].clone(),
            Op::Assert(message) if operands[0].bits(0) == 0 => return Err(Error::new(&**message)),
            Op::Assert(_) => return Ok(Vec::new()),
            Op::Host(call) if let Routine::Callback { id, .. } = call.routine => {
                let results = (self.callbacks)(id, &owned(operands))?;
                same_types("the callback's results", results.iter().map(Tensor::ty), types)?;
                return Ok(results);
            }
            Op::Host(call) => host::call(&call.routine, operands, types)?,
            Op::Manual(_) | Op::Collective(_) | Op::DeviceId => {
                bail!("{} has no value on a single device; partition the program first", op.name())
            }
        };
        Ok(vec![result])
    }
}

/// About how many elements an op touches here, padding and repeated reads included.
fn work(op: &Op, operands: &[&Tensor], types: &[Type]) -> usize {
    let product = |sizes: &mut dyn Iterator<Item = usize>| {
        sizes.fold(1, |all: usize, size| all.saturating_mul(size.max(1)))
    };
    let padded = |window: &[WindowDim], sizes: &mut dyn Iterator<Item = usize>| {
        let size = |(w, size): (&WindowDim, usize)| w.padding().apply(size).max(0) as usize;
        product(&mut window.iter().zip(sizes).map(size))
    };
    let (read, written): (usize, usize) =
        (operands.iter().map(|x| x.ty().count()).sum(), types.iter().map(Type::count).sum());
    let (dims, taps) =
        (|| operands[0].dims(), |window: &[WindowDim]| product(&mut window.iter().map(|w| w.size)));
    let (scratch, terms) = match op {
        Op::Constant(_) | Op::Reshape(_) => return 1,
        Op::DynamicSlice(_) | Op::Slice(_) => return 1 + written,
        Op::Dot { dims: dot, .. } => (0, product(&mut dot.lhs_contracting.iter().map(|&d| dims()[d]))),
        Op::Convolution { dims: conv, .. } => {
            let image = padded(&conv.window, &mut conv.input.spatial.iter().map(|&d| dims()[d]));
            let planes = dims()[conv.input.batch] * dims()[conv.input.feature];
            (image.saturating_mul(planes), taps(&conv.window) * operands[1].dims()[conv.kernel.feature])
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => {
            (padded(window, &mut dims().iter().copied()), taps(window))
        }
        // Empty indices, or an empty window, still have a place for each window.
        Op::Gather { .. } | Op::Scatter { .. } => {
            (product(&mut operands[operands.len() / 2].dims().iter().copied()), 1)
        }
        Op::Host(_) => (0, operands.iter().flat_map(|x| x.dims()).copied().max().unwrap_or(1)),
        _ => (0, 1),
    };
    written.saturating_mul(terms).saturating_add(scratch).saturating_add(1 + read)
}

#[cfg(test)]
mod tests;

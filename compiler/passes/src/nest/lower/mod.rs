//! Turns HLO into the body of a loop nest, by asking each op for its element at a symbolic position.

mod indexing;
mod movement;
mod reductions;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use xlift_hlo::{DType, Dims, Func, Node, Op, Result, Value, ValueMap, ensure};

use super::{Body, Expr, ExprId, ExprIds, Exprs, Index, Interleaved, Store, reindex::reindex};

/// What a nest needs to know about the values around it.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    /// Whether a value is in memory already. All others are computed where they are needed.
    pub is_input: &'a dyn Fn(Value) -> bool,
    pub layouts: &'a ValueMap<Option<Interleaved>>,
}

/// A body that stores `outputs`, which have the same number of elements, and the values that it loads.
pub fn lower(func: &Func, outputs: &[Value], memory: Memory) -> Result<(Body, Vec<Value>)> {
    let mut lowering = Lowering::new(func, memory);
    let dims = func.dims(outputs[0]);
    let (loops, coordinates) = lowering.new_loops(dims);
    let first = Position::new(coordinates, dims);
    let mut stores = Vec::new();
    for (pointer, &output) in outputs.iter().enumerate() {
        let at = lowering.reshape(&first, dims, func.dims(output));
        stores.push(Store {
            pointer,
            value: lowering.element(output, &at),
            address: lowering.address(output, &at),
        });
    }
    lowering.finish(Body { loops: loops.to_vec(), stores, ..Body::default() })
}

/// A body that applies a scatter or a dynamic update to outputs which hold its operands already.
pub fn lower_update(func: &Func, node: &Node, memory: Memory) -> Result<(Body, Vec<Value>)> {
    let mut lowering = Lowering::new(func, memory);
    let body = match &node.op {
        Op::Scatter { dims, combiner } => lowering.scatter(node, dims, combiner),
        _ => lowering.update_slice(node),
    };
    lowering.finish(body)
}

/// A body that copies `count` elements.
pub fn copy(dtype: DType, count: usize) -> Body {
    let mut exprs = Exprs::default();
    let loops = if count > 1 { vec![exprs.var(count)] } else { Vec::new() };
    let address = loops.first().map_or_else(Index::default, |&var| var.into());
    let value = exprs.add(Expr::Load { pointer: 0, address: address.clone() }, dtype);
    Body { exprs, loops, stores: vec![Store { pointer: 1, address, value }], inputs: 1, ..Body::default() }
}

/// Until the inputs are counted, a load names output `k` as `OUTPUTS + k`.
pub(super) const OUTPUTS: usize = usize::MAX / 2;

type Coordinates = SmallVec<Index, 4>;

/// One element of a tensor, named in two ways. A reshape keeps `linear`, so a load through one needs no division.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Position {
    coordinates: Coordinates,
    linear: Index,
}

impl Position {
    fn new(mut coordinates: Coordinates, dims: &[usize]) -> Self {
        coordinates
            .iter_mut()
            .zip(dims)
            .filter(|(_, size)| **size == 1)
            .for_each(|(only, _)| *only = 0.into());
        Self { linear: Index::linear(&coordinates, dims), coordinates }
    }
}

struct Lowering<'a> {
    func: &'a Func,
    memory: Memory<'a>,
    exprs: Exprs,
    inputs: FxHashMap<Value, usize>,
    /// Keyed by `depth` too, so that no reduction ends up inside one that shares its variables.
    /// A position is in range only under the branches that lead to it, so `linear` alone does not name it.
    elements: FxHashMap<(Value, Position, usize), ExprId>,
    /// How many reductions enclose the element being lowered.
    depth: usize,
    /// Reductions of one shape and depth share their variables, so that they can share one pass.
    reduction_loops: FxHashMap<(Dims, usize), (ExprIds, Coordinates)>,
}

impl<'a> Lowering<'a> {
    fn new(func: &'a Func, memory: Memory<'a>) -> Self {
        let (exprs, inputs, elements, reduction_loops) = Default::default();
        Self { func, memory, exprs, inputs, elements, depth: 0, reduction_loops }
    }

    fn finish(self, body: Body) -> Result<(Body, Vec<Value>)> {
        let mut values: Vec<_> = self.inputs.into_iter().collect();
        values.sort_unstable_by_key(|&(_, pointer)| pointer);
        let overflowed = self.exprs.has_too_many_vars();
        let (body, pointers) = reindex(Body { exprs: self.exprs, ..body });
        ensure!(!overflowed && !body.exprs.has_too_many_vars(), "one fusion has too many dimensions");
        Ok((body, pointers.into_iter().map(|pointer| values[pointer].0).collect()))
    }

    /// A variable for each dimension longer than 1, and the coordinates that they make.
    fn new_loops(&mut self, dims: &[usize]) -> (ExprIds, Coordinates) {
        let vars: SmallVec<_, 4> =
            dims.iter().map(|&size| (size > 1).then(|| self.exprs.var(size))).collect();
        let coordinates = vars.iter().map(|var| var.map_or_else(Index::default, Index::from)).collect();
        (vars.into_iter().flatten().collect(), coordinates)
    }

    fn element_at(&mut self, value: Value, coordinates: Coordinates) -> ExprId {
        self.element(value, &Position::new(coordinates, self.func.dims(value)))
    }

    fn scalar(&mut self, value: Value) -> ExprId {
        self.element(value, &Position::default())
    }

    fn element(&mut self, value: Value, at: &Position) -> ExprId {
        let key = (value, at.clone(), self.depth);
        if let Some(&known) = self.elements.get(&key) {
            return known;
        }
        let (func, ty) = (self.func, self.func.ty(value));
        let fixed = at.linear.as_constant().filter(|_| ty.count() > 1).or((ty.count() == 1).then_some(0));
        let element = match (func.producer(value), fixed) {
            // A position outside the constant is on a side of a branch that is never taken.
            (Some(Node { op: Op::Constant(tensor), .. }), Some(position)) => {
                let bits = tensor.bits((position as usize).min(ty.count() - 1));
                self.exprs.add(Expr::Const(bits as u64), ty.dtype)
            }
            (Some(node), _) if !(self.memory.is_input)(value) => self.compute(node, value, at),
            _ => {
                let next = self.inputs.len();
                let pointer = *self.inputs.entry(value).or_insert(next);
                let address = if ty.count() == 1 { 0.into() } else { self.address(value, at) };
                self.exprs.add(Expr::Load { pointer, address }, ty.dtype)
            }
        };
        self.elements.insert(key, element);
        element
    }

    fn address(&mut self, value: Value, at: &Position) -> Index {
        match self.memory.layouts[value] {
            Some(layout) => layout.address(&at.coordinates, self.func.dims(value), &mut self.exprs),
            None => at.linear.clone(),
        }
    }

    fn compute(&mut self, node: &Node, value: Value, at: &Position) -> ExprId {
        let result = node.results.iter().position(|&result| result == value).unwrap_or(0);
        match &node.op {
            Op::Map(op) => {
                let operands: ExprIds =
                    node.operands.iter().map(|&operand| self.element(operand, at)).collect();
                self.exprs.apply(*op, &operands)
            }
            Op::Iota { ty, dim } => {
                let position = self.exprs.position(at.coordinates[*dim].clone());
                self.exprs.convert(position, ty.dtype)
            }
            Op::DynamicSlice(sizes) => self.dynamic_slice(node, sizes, at),
            Op::DynamicUpdateSlice => self.updated(node, at),
            Op::Gather { dims, slice_sizes } => self.gather(node, dims, slice_sizes, at),
            Op::Reduce { dims, combiner } => self.reduce(node, dims, combiner, at)[result],
            Op::ReduceWindow { window, combiner } => self.reduce_window(node, window, combiner, at)[result],
            Op::Dot { dims, dtype } => self.dot(node, dims, *dtype, at),
            Op::Convolution { dims, dtype } => self.convolution(node, dims, *dtype, at),
            _ => self.moved(node, at),
        }
    }

    /// Applies a region that passed [`is_scalar_region`](crate::scalar_region::is_scalar_region).
    fn inline(&mut self, region: &Func, args: &[ExprId]) -> ExprIds {
        let mut elements = ValueMap::new(region, args[0]);
        region.params().iter().zip(args).for_each(|(&param, &arg)| elements[param] = arg);
        for node in region.nodes() {
            let operands: ExprIds = node.operands.iter().map(|&operand| elements[operand]).collect();
            elements[node.results[0]] = match &node.op {
                Op::Constant(tensor) => self.exprs.add(Expr::Const(tensor.bits(0) as u64), tensor.dtype()),
                Op::Map(op) => self.exprs.apply(*op, &operands),
                _ => operands[0],
            };
        }
        region.results().iter().map(|&result| elements[result]).collect()
    }
}

//! Replaces each complex value with its real and imaginary parts, so that kernels see only real types.
//!
//! Complex types remain only where the memory layout is fixed: the outermost function's parameters and
//! results, and the operands and results of host calls. `Reinterpret` views those as pairs of reals.

mod arithmetic;
mod contraction;

use contraction::contract;
use rustc_hash::FxHashMap;
use xlift_hlo::{
    Binary, Builder, DType, Formula, Func, IndexingDims, Node, Op, Region, Result, Scalar, Tensor, Type,
    Unary, Value, ValueMap, Values, WindowDim,
};

pub fn split_complex(func: &Func) -> Result<Func> {
    let mut regions = Regions::default();
    if !regions.hold_complex(func) {
        return Ok(func.clone());
    }
    let b = Builder::new();
    let mut splitter = Splitter::new(&b, func, &mut regions);
    for &param in func.params() {
        splitter.whole[param] = Some(b.param(func.ty(param).clone()));
    }
    splitter.run()?;
    let results = func.results().iter().map(|&result| splitter.whole(result)).collect::<Result<Values>>()?;
    Ok(b.finish(&results))
}

/// Remembers each region, because a function may be called from many places.
#[derive(Default)]
struct Regions {
    complex: FxHashMap<Region, bool>,
    split: FxHashMap<(Region, bool), Region>,
}

impl Regions {
    fn hold_complex(&mut self, func: &Func) -> bool {
        func.values().any(|value| func.ty(value).dtype.is_complex())
            || func.nodes().iter().flat_map(|node| node.op.regions()).any(|region| self.is_complex(region))
    }

    fn is_complex(&mut self, region: &Region) -> bool {
        if !self.complex.contains_key(region) {
            let complex = self.hold_complex(region);
            self.complex.insert(region.clone(), complex);
        }
        self.complex[region]
    }

    /// A comparator's parameters come in `pairs`, a left and a right one, and so must their parts.
    fn split(&mut self, region: &Region, pairs: bool) -> Result<Region> {
        let key = (region.clone(), pairs);
        if let Some(split) = if self.is_complex(region) { self.split.get(&key) } else { Some(region) } {
            return Ok(split.clone());
        }
        let b = Builder::new();
        let mut splitter = Splitter::new(&b, region, self);
        for group in region.params().chunks(1 + usize::from(pairs)) {
            let ty = region.ty(group[0]);
            for &param in (0..part_count(ty)).flat_map(|_| group) {
                splitter.parts[param].push(b.param(ty.with_dtype(ty.dtype.real())));
            }
        }
        splitter.run()?;
        let results = splitter.all_parts(region.results())?.concat();
        Ok(self.split.entry(key).or_insert(b.finish(&results).into()).clone())
    }
}

/// Rebuilds one function. Each old value has new parts, a new whole, or both, made when first needed.
struct Splitter<'a> {
    b: &'a Builder,
    func: &'a Func,
    regions: &'a mut Regions,
    parts: ValueMap<Vec<Value>>,
    whole: ValueMap<Option<Value>>,
}

impl<'a> Splitter<'a> {
    fn new(b: &'a Builder, func: &'a Func, regions: &'a mut Regions) -> Self {
        Self { b, func, regions, parts: ValueMap::new(func, Vec::new()), whole: ValueMap::new(func, None) }
    }

    fn run(&mut self) -> Result<()> {
        for node in self.func.nodes() {
            self.b.set_origin(&node.origin);
            if let Op::Host(_) = node.op {
                let operands = node.operands.iter().map(|&x| self.whole(x)).collect::<Result<Values>>()?;
                let results = self.b.copy(self.func, node, &operands);
                node.results.iter().zip(results).for_each(|(&old, new)| self.whole[old] = Some(new));
                continue;
            }
            if let Some(whole) = self.update_in_pairs(node)? {
                self.whole[node.results[0]] = Some(whole);
                continue;
            }
            if let Some(whole) = self.move_as_words(node)? {
                self.whole[node.results[0]] = Some(whole);
            }
            let mut parts = self.node(node)?.into_iter();
            for &result in &node.results {
                self.parts[result] = parts.by_ref().take(part_count(self.func.ty(result))).collect();
            }
        }
        Ok(())
    }

    fn all_parts(&mut self, values: &[Value]) -> Result<Vec<Vec<Value>>> {
        let mut parts = |value: Value| {
            if let (Some(whole), true) = (self.whole[value], self.parts[value].is_empty()) {
                self.parts[value] = unpack(self.b, whole, self.func.ty(value))?.into_vec();
            }
            Ok(self.parts[value].clone())
        };
        values.iter().map(|&value| parts(value)).collect()
    }

    fn whole(&mut self, value: Value) -> Result<Value> {
        let (ty, parts) = (self.func.ty(value), &self.parts[value]);
        let whole = match self.whole[value] {
            Some(whole) => whole,
            None => view(self.b, pack(self.b, parts)?, ty)?,
        };
        Ok(*self.whole[value].insert(whole))
    }

    /// A rearrangement of whole `complex<f32>` tensors, as one of 64-bit integers. It is dead code if only the
    /// parts are used.
    fn move_as_words(&self, node: &Node) -> Result<Option<Value>> {
        use Op::*;
        let (b, is_complex) = (self.b, |x: Value| self.func.ty(x).dtype == DType::C64);
        let op = match &node.op {
            op @ (Reshape(_)
            | Transpose(_)
            | Slice(_)
            | Reverse(_)
            | Broadcast { .. }
            | Concatenate(_)
            | Pad(_)
            | DynamicSlice(_)
            | Gather { .. }) => op,
            _ => return Ok(None),
        };
        if !is_complex(node.results[0])
            || node.operands.iter().any(|&x| is_complex(x) && self.whole[x].is_none())
        {
            return Ok(None);
        }
        let operands = node.operands.iter().map(|&x| match self.whole[x] {
            Some(whole) if is_complex(x) => b.bitcast_convert(whole, DType::U64),
            whole => Ok(whole.unwrap_or_else(|| self.parts[x][0])),
        });
        b.bitcast_convert(b.op(op.clone(), &operands.collect::<Result<Values>>()?)?, DType::C64).map(Some)
    }

    /// An update of a tensor that is whole, as one of its pairs of reals. That saves splitting and joining it.
    fn update_in_pairs(&mut self, node: &Node) -> Result<Option<Value>> {
        let (b, func) = (self.b, self.func);
        let (&[result], Some(&x)) = (&node.results[..], node.operands.first()) else { return Ok(None) };
        let ty = func.ty(result);
        if !ty.dtype.is_complex() || self.whole[x].is_none() {
            return Ok(None);
        }
        let mut op = node.op.clone();
        match &mut op {
            Op::DynamicUpdateSlice if ty.rank() > 0 => {}
            Op::Scatter { dims, combiner } => {
                *combiner = match combiner.results()[0] {
                    _ if combiner.as_binary() == Some(Binary::Add) => {
                        b.combiner(Binary::Add, ty.dtype.real())?
                    }
                    new if new == combiner.params()[1] => {
                        b.region(vec![Type::scalar(ty.dtype.real()); 2], |_, args| Ok([args[1]]))?
                    }
                    _ => return Ok(None),
                };
                dims.window.push(func.ty(node.operands[2]).rank());
            }
            _ => return Ok(None),
        }
        let mut operands = Values::new();
        for &operand in &node.operands {
            let (whole, ty) = (self.whole(operand)?, func.ty(operand));
            operands.push(if ty.dtype.is_complex() { pairs(b, whole, ty)? } else { whole });
        }
        if op == Op::DynamicUpdateSlice {
            operands.push(b.scalar_like(operands[2], 0));
        }
        view(b, b.op(op, &operands)?, ty).map(Some)
    }

    /// The parts of all the node's results, in order.
    fn node(&mut self, node: &Node) -> Result<Values> {
        let (b, func, operands) = (self.b, self.func, self.all_parts(&node.operands)?);
        let is_complex = |&value: &Value| func.ty(value).dtype.is_complex();
        if !node.operands.iter().chain(&node.results).any(is_complex) {
            return self.variadic(&node.op, &operands);
        }
        let Some(ty) = node.results.first().map(|&result| func.ty(result)) else {
            return self.variadic(&node.op, &operands);
        };
        let real = ty.with_dtype(ty.dtype.real());
        let separately = |op: &Op| {
            let part = |k: usize| operands.iter().map(|parts| parts[k % parts.len()]).collect::<Values>();
            Ok([b.op(op.clone(), &part(0))?, b.op(op.clone(), &part(1))?].into())
        };
        match &node.op {
            Op::Constant(tensor) => Ok([Unary::Real, Unary::Imag]
                .map(|part| b.constant(constant_part(tensor, part, &real)))
                .into_iter()
                .collect()),
            Op::Iota { dim, .. } => Ok([b.iota(real.clone(), *dim)?, b.full(&real, 0)?].into()),
            Op::Map(
                Scalar::Select | Scalar::Unary(Unary::Neg) | Scalar::Binary(Binary::Add | Binary::Sub),
            ) => separately(&node.op),
            Op::Map(Scalar::Convert(_) | Scalar::Bitcast(_)) => {
                let parts = operands[0].iter().take(part_count(ty)).map(|&part| b.convert(part, real.dtype));
                parts.chain(std::iter::repeat_with(|| b.full(&real, 0))).take(part_count(ty)).collect()
            }
            Op::Map(op) => {
                let formula = Formula::new(b);
                let parts: Vec<_> = operands.iter().flatten().map(|&part| formula.of(part)).collect();
                arithmetic::apply(*op, &parts).into_iter().map(|part| part.finish()).collect()
            }
            Op::Reinterpret(_) => unpack(b, pack(b, &operands[0])?, ty),
            Op::Dot { .. } | Op::Convolution { .. } => contract(b, &node.op, &operands[0], &operands[1], ty),
            Op::SelectAndScatter { window, select, combiner } => {
                let (select, combiner) =
                    (self.regions.split(select, false)?, self.regions.split(combiner, false)?);
                select_and_scatter(b, &operands, window, &select, combiner)
            }
            op => match &op.regions()[..] {
                [] => separately(op),
                [combiner] if !op.is_control_flow() && combiner.as_binary() == Some(Binary::Add) => {
                    let mut op = op.clone();
                    *op.regions_mut()[0] = b.combiner(Binary::Add, real.dtype)?;
                    separately(&op)
                }
                _ => self.variadic(op, &operands),
            },
        }
    }

    /// Gives each part to the op as an operand of its own.
    fn variadic(&mut self, op: &Op, operands: &[Vec<Value>]) -> Result<Values> {
        let (mut op, pairs) = (op.clone(), matches!(op, Op::Sort { .. }));
        for region in op.regions_mut() {
            *region = self.regions.split(region, pairs)?;
        }
        self.b.push(op, &operands.concat())
    }
}

fn part_count(ty: &Type) -> usize {
    1 + usize::from(ty.dtype.is_complex())
}

fn constant_part(tensor: &Tensor, part: Unary, ty: &Type) -> Tensor {
    Tensor::from_bits(ty.clone(), |i| Scalar::Unary(part).apply(&[tensor.dtype()], &[tensor.bits(i)]))
}

/// A real tensor with the bytes of the value that has these parts.
fn pack(b: &Builder, parts: &[Value]) -> Result<Value> {
    let &[re, im] = parts else { return Ok(parts[0]) };
    let column = [&b.dims(re)[..], &[1]].concat();
    b.concatenate(&[b.reshape(re, &column)?, b.reshape(im, &column)?], column.len() - 1)
}

/// The parts of the value of type `ty` that has the bytes of `x`.
fn unpack(b: &Builder, x: Value, ty: &Type) -> Result<Values> {
    if !ty.dtype.is_complex() {
        return Ok([view(b, x, ty)?].into());
    }
    let pairs = pairs(b, x, ty)?;
    (0..2).map(|k| b.reshape(b.slice_dim(pairs, ty.rank(), k..k + 1)?, &ty.dims)).collect()
}

fn pairs(b: &Builder, x: Value, ty: &Type) -> Result<Value> {
    view(b, x, &Type::new(ty.dtype.real(), &[&ty.dims[..], &[2]].concat()))
}

fn view(b: &Builder, x: Value, ty: &Type) -> Result<Value> {
    let x = match ty.dtype.bytes() / b.dtype(x).bytes() {
        0 | 1 => x,
        ratio => b.reshape(x, &[&ty.dims[..], &[ratio]].concat())?,
    };
    b.reshape(b.bitcast_convert(x, ty.dtype)?, &ty.dims)
}

/// That op takes only one tensor, so this finds each window's chosen position and scatters to it.
fn select_and_scatter(
    b: &Builder,
    operands: &[Vec<Value>],
    window: &[WindowDim],
    select: &Func,
    combiner: Region,
) -> Result<Values> {
    let (x, source, start) = (&operands[0], &operands[1], &operands[2]);
    let (ty, nowhere) = (b.ty(x[0]), b.scalar(DType::I64, -1));
    let positions = b.reshape(b.iota(Type::new(DType::I64, &[ty.count()]), 0)?, &ty.dims)?;
    let scalars = [ty.dtype, ty.dtype, DType::I64].repeat(2).into_iter().map(Type::scalar);
    let choose = b.region(scalars, |b, args| {
        let prefers = b.inline(select, &[args[0], args[1], args[3], args[4]])?[0];
        let inside = |position| b.ge(position, b.scalar(DType::I64, 0));
        let keeps = b.or(b.and(prefers, inside(args[2])?)?, b.not(inside(args[5])?)?)?;
        (0..3).map(|k| b.select(keeps, args[k], args[k + 3])).collect::<Result<Values>>()
    })?;
    let reduce = Op::ReduceWindow { window: window.into(), combiner: choose };
    let chosen = b.push(reduce, &[x[0], x[1], positions, start[0], start[1], nowhere])?[2];

    let (collapsed, index_map) = ([0].into(), [0].into());
    let dims = Box::new(IndexingDims { collapsed, index_map, index_vector: ty.rank(), ..Default::default() });
    let flat = |part| b.broadcast_to(part, &[ty.count()]);
    let operands = [flat(start[0])?, flat(start[1])?, chosen, source[0], source[1]];
    b.push(Op::Scatter { dims, combiner }, &operands)?.into_iter().map(|x| b.reshape(x, &ty.dims)).collect()
}

#[cfg(test)]
mod tests;

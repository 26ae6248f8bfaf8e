//! Rewrites of the patterns that TensorFlow models are known for, on the HLO that they lower to.

use itertools::Itertools;
use xlift_hlo::{
    Binary, Builder, Dims, DotDims, Func, Node, Op, Result, Scalar, SliceDim, Value, ValueMap, Values,
    row_major_strides,
};

pub(crate) fn rewrite(func: Func) -> Result<Func> {
    let facts = Facts::new(&func);
    if func.nodes().iter().all(|node| facts.scaled_product(node).is_none() && facts.unrolled(node).is_none())
    {
        return Ok(func);
    }
    let b = Builder::new();
    let mut new = ValueMap::new(&func, None);
    func.params().iter().for_each(|&param| new[param] = Some(b.param(func.ty(param).clone())));
    for node in func.nodes() {
        b.set_origin(&node.origin);
        let of = |old: Value| new[old].expect("operands come before their users");
        let results = if let Some(scaled) = facts.scaled_product(node) {
            [scaled.fold(&b, &of)?].into()
        } else if let Some(unrolled) = facts.unrolled(node) {
            [b.reshape(unrolled.batch(&b, &of)?, func.dims(node.results[0]))?].into()
        } else {
            b.copy(&func, node, &node.operands.iter().map(|&old| of(old)).collect::<Values>())
        };
        node.results.iter().zip(results).for_each(|(&old, result)| new[old] = Some(result));
    }
    Ok(b.finish(&func.results().iter().filter_map(|&old| new[old]).collect_vec()))
}

struct Facts<'a> {
    func: &'a Func,
    uses: ValueMap<u32>,
    /// Whether a value depends on no parameter.
    is_constant: ValueMap<bool>,
}

/// A batch norm after a product with constant weights: `(product + bias) * scale`. Folding the scale into the
/// weights changes only how the sum is rounded.
struct Scaled<'a> {
    product: &'a Node,
    /// The dimension that holds the features, in the result and in the weights.
    features: (usize, usize),
    bias: Option<Value>,
    scale: Value,
}

/// A stack of products of matching slices of two tensors, or of one tensor's slices and one matrix.
struct Unrolled<'a> {
    dims: &'a DotDims,
    count: usize,
    /// For each side, the tensor and the shape of one matrix. The right side may be that matrix itself.
    sides: [(Value, Dims); 2],
}

impl<'a> Facts<'a> {
    fn new(func: &'a Func) -> Self {
        let mut is_constant = ValueMap::new(func, false);
        for node in func.nodes() {
            let constant = node.operands.iter().all(|&x| is_constant[x]) && node.op != Op::Barrier;
            node.results.iter().for_each(|&result| is_constant[result] = constant);
        }
        Self { func, uses: func.use_counts(), is_constant }
    }

    /// The node behind a value that has no other use.
    fn exclusive(&self, x: Value) -> Option<&'a Node> {
        self.func.producer(x).filter(|_| self.uses[x] == 1)
    }

    /// For `op` of a varying value and a constant that is broadcast: those two, and the dimension along
    /// which the constant varies.
    fn with_vector(&self, node: &Node, op: Binary) -> Option<(Value, Value, usize)> {
        let (true, &[x, y]) = (node.op == Op::Map(Scalar::Binary(op)), &node.operands[..]) else {
            return None;
        };
        let (x, y) = if self.is_constant[x] { (y, x) } else { (x, y) };
        let spread = self.func.producer(y).filter(|_| self.is_constant[y] && !self.is_constant[x])?;
        let (Op::Broadcast { mapping, .. }, &[vector]) = (&spread.op, &spread.operands[..]) else {
            return None;
        };
        let dim = self.func.dims(vector).iter().positions(|&size| size > 1).exactly_one().ok()?;
        Some((x, vector, mapping[dim]))
    }

    fn scaled_product(&self, node: &Node) -> Option<Scaled<'a>> {
        let (x, scale, dim) = self.with_vector(node, Binary::Mul)?;
        let biased = self.with_vector(self.exclusive(x)?, Binary::Add).filter(|found| found.2 == dim);
        let product = self.exclusive(biased.map_or(x, |found| found.0))?;
        let &[_, weights] = &product.operands[..] else { return None };
        let (ty, rank) = (self.func.ty(x), self.func.dims(weights).len());
        let features = match &product.op {
            Op::Convolution { dims, .. } => (dims.output.feature, dims.kernel.batch),
            Op::Dot { dims, .. } => (ty.rank() - 1, *dims.rhs_free(rank).last()?),
            _ => return None,
        };
        let is_wide = ty.dtype.is_float() && ty.dtype.bits() >= 32 && self.func.ty(weights).dtype == ty.dtype;
        let is_stored = self.stored(weights);
        (is_wide && is_stored && features.0 == dim).then_some(Scaled {
            product,
            features,
            bias: biased.map(|found| found.1),
            scale,
        })
    }

    /// Whether a value is a constant as it stands, and not one that is widened from a smaller one.
    fn stored(&self, x: Value) -> bool {
        self.func.producer(self.unreshaped(x)).is_some_and(|node| matches!(node.op, Op::Constant(_)))
    }

    fn unreshaped(&self, mut x: Value) -> Value {
        while let Some(Node { op: Op::Reshape(_), operands, .. }) = self.func.producer(x) {
            x = operands[0];
        }
        x
    }

    fn unrolled(&self, node: &Node) -> Option<Unrolled<'a>> {
        let count = node.operands.len();
        if node.op != Op::Concatenate(0) || count < 2 {
            return None;
        }
        let dots: Vec<_> =
            node.operands.iter().map(|&x| self.exclusive(self.unreshaped(x))).collect::<Option<_>>()?;
        let Op::Dot { dims, dtype } = &dots[0].op else { return None };
        let side = |s: usize| {
            let operands = || dots.iter().map(move |dot| dot.operands[s]);
            let shape = operands()
                .map(|x| self.func.dims(x))
                .all_equal_value()
                .ok()
                .filter(|shape| shape.len() == 2)?;
            let wholes = operands()
                .enumerate()
                .map(|(i, x)| self.whole_of(x, i, count))
                .all_equal_value()
                .ok()
                .flatten();
            Some((wholes.or(operands().all_equal_value().ok().filter(|_| s == 1))?, shape.into()))
        };
        let is_plain = dims.lhs_batch.is_empty() && dims.lhs_contracting.len() == 1;
        let alike = is_plain
            && dots.iter().all(|dot| dot.op == dots[0].op && self.func.ty(dot.operands[0]).dtype == *dtype);
        alike.then(|| Some(Unrolled { dims, count, sides: [side(0)?, side(1)?] }))?
    }

    /// The tensor of which `x` is piece `i` of `count` equal contiguous pieces.
    fn whole_of(&self, x: Value, i: usize, count: usize) -> Option<Value> {
        let Node { op: Op::Slice(ranges), operands, .. } = self.func.producer(self.unreshaped(x))? else {
            return None;
        };
        let (whole, size) = (self.func.ty(operands[0]), self.func.ty(x).count());
        let offset = |index: fn(&SliceDim) -> usize| -> usize {
            ranges
                .iter()
                .zip(row_major_strides(&whole.dims))
                .map(|(range, stride)| index(range) * stride)
                .sum()
        };
        let fits = size > 0 && whole.count() == count * size && ranges.iter().all(|range| range.stride == 1);
        (fits && offset(|r| r.start) == i * size && offset(|r| r.limit - 1) == (i + 1) * size - 1)
            .then_some(operands[0])
    }
}

impl Scaled<'_> {
    fn fold(&self, b: &Builder, new: &dyn Fn(Value) -> Value) -> Result<Value> {
        let vector = |old| b.reshape(new(old), &[b.ty(new(old)).count()]);
        let (scale, weights) = (vector(self.scale)?, new(self.product.operands[1]));
        let weights = b.mul(weights, b.broadcast(scale, &b.dims(weights), &[self.features.1])?)?;
        b.set_origin(&self.product.origin);
        let product = b.op(self.product.op.clone(), &[new(self.product.operands[0]), weights])?;
        let Some(bias) = self.bias else { return Ok(product) };
        b.add(product, b.broadcast(b.mul(vector(bias)?, scale)?, &b.dims(product), &[self.features.0])?)
    }
}

impl Unrolled<'_> {
    fn batch(&self, b: &Builder, new: &dyn Fn(Value) -> Value) -> Result<Value> {
        let stacked =
            |(whole, matrix): &(Value, Dims)| b.reshape(new(*whole), &[self.count, matrix[0], matrix[1]]);
        let (left, right) = (self.dims.lhs_contracting[0] + 1, self.dims.rhs_contracting[0]);
        let (rhs, matrix) = &self.sides[1];
        if b.ty(new(*rhs)).count() == matrix[0] * matrix[1] {
            return b.dot(stacked(&self.sides[0])?, new(*rhs), DotDims::contracting(left, right));
        }
        let batch = Dims::from(&[0]);
        let dims =
            DotDims { lhs_batch: batch.clone(), rhs_batch: batch, ..DotDims::contracting(left, right + 1) };
        b.dot(stacked(&self.sides[0])?, stacked(&self.sides[1])?, dims)
    }
}

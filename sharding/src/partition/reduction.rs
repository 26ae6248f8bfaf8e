//! One device's part of the ops that combine many elements of a split dimension.

use std::iter::repeat_n;

use itertools::Itertools;
use xlift_hlo::{
    Binary, CollectiveKind, DType, Dims, IndexingDims, Number, Op, Region, Result, Tensor, Type, Value,
    WindowDim,
};

use super::Tile;
use super::halo::under_window;
use super::local::Local;
use crate::flatten::as_monoid;
use crate::layout::Atom;

impl Local<'_> {
    /// The value of each part of `split`, along a new leading dimension.
    fn gather_rows(&self, split: &[Atom], x: Value) -> Result<Value> {
        let b = self.device.b;
        self.device.among(
            split,
            CollectiveKind::AllGather { dim: 0 },
            None,
            b.reshape(x, &[&[1], &b.dims(x)[..]].concat())?,
        )
    }

    pub fn reduce(&self, dims: &Dims, combiner: &Region, mut operands: Vec<Value>) -> Result<Vec<Tile>> {
        let (b, n) = (self.device.b, self.node.results.len());
        let dtype = b.dtype(operands[0]);
        if let Some((op, identity)) = as_monoid(combiner) {
            // The starting value must count once, however many devices there are.
            let x = self.fill_padding(0, operands[0], b.scalar(dtype, identity))?;
            let wide = if op == Binary::Add { self.partial_type(dtype) } else { dtype };
            let (layout, total) = self.combine(b.reduce(op, b.convert(x, wide)?, dims)?, op)?;
            return Ok(vec![(
                layout,
                b.convert(b.binary(op, b.convert(operands[1], wide)?, total)?, dtype)?,
            )]);
        }
        // Any other combiner runs twice: within each device, and then over the gathered partial results.
        for i in 0..n {
            operands[i] = self.fill_padding(i, operands[i], operands[n + i])?;
        }
        let reduce = |dims: &[usize], operands: &[Value]| {
            b.push(Op::Reduce { dims: dims.into(), combiner: combiner.clone() }, operands)
        };
        for (i, partial) in reduce(dims, &operands)?.into_iter().enumerate() {
            operands[i] = self.gather_rows(&self.reduced(), partial)?;
        }
        self.tiles(reduce(&[0], &operands)?)
    }

    pub fn reduce_window(
        &self,
        window: &[WindowDim],
        combiner: &Region,
        mut operands: Vec<Value>,
    ) -> Result<Vec<Tile>> {
        let (n, tile, mut local) = (self.node.results.len(), self.result_tile(), window.to_vec());
        for ((d, split), i) in self.halo_dims().cartesian_product(0..n) {
            let want;
            (want, local[d]) = under_window(
                window[d],
                tile[d],
                tile[d] * window[d].stride,
                self.dims(0)[d],
                operands[n + i],
            );
            operands[i] =
                self.device.dilated_halo(operands[i], d, split, window[d].base_dilation - 1, want)?;
        }
        self.tiles(
            self.device.b.push(Op::ReduceWindow { window: local, combiner: combiner.clone() }, &operands)?,
        )
    }

    /// Each device scans its tile, and adds the totals of the tiles before it.
    pub fn scan(
        &self,
        dim: usize,
        reverse: bool,
        combiner: &Region,
        x: Value,
        start: Value,
    ) -> Result<Value> {
        let (device, b, split) = (self.device, self.device.b, &self.result_layout()[dim]);
        let (op, _) = as_monoid(combiner).expect("the rule only splits the scan of a monoid");
        let neutral = self.neutral(op, b.dtype(x));
        let reduce = |x, dim, start| {
            b.op(Op::Reduce { dims: [dim][..].into(), combiner: combiner.clone() }, &[x, start])
        };
        let x = device.fill_padding(x, neutral, dim, split, self.dims(0)[dim])?;
        let totals = self.gather_rows(split, reduce(x, dim, neutral)?)?;
        let earlier = |part: usize| if reverse { part as i64 + 1..i64::MAX } else { 0..part as i64 };
        let carry = reduce(device.select_range([totals, neutral], 0, split, earlier)?, 0, start)?;
        let others: Dims = (0..b.rank(x)).filter(|&d| d != dim).collect();
        b.binary(op, b.broadcast(carry, &b.dims(x), &others)?, b.op(self.node.op.clone(), &[x, neutral])?)
    }

    /// The largest values are among the largest of each tile. Padding comes last, so it loses every tie.
    pub fn top_k(&self, k: usize, x: Value) -> Result<Vec<Tile>> {
        let (device, b, split) = (self.device, self.device.b, self.reduced());
        let (dtype, last) = (b.dtype(x), b.rank(x) - 1);
        let lowest = if dtype.is_float() {
            b.constant(Tensor::from_bits(Type::scalar(dtype), |_| (1 << dtype.bits()) - 1))
        } else {
            b.scalar(dtype, Number::Int(dtype.integer_range().0))
        };
        let tile = b.dims(x)[last];
        let local = b.push(Op::TopK(k.min(tile)), &[self.fill_padding(0, x, lowest)?])?;
        let positions = b.add(local[1], b.convert(device.offset(&split, tile)?, DType::I32)?)?;
        let gather = |x| device.among(&split, CollectiveKind::AllGather { dim: last }, None, x);
        let best = b.push(Op::TopK(k), &[gather(local[0])?])?;
        let dims = IndexingDims {
            collapsed: [last][..].into(),
            index_map: [last][..].into(),
            operand_batch: (0..last).collect(),
            indices_batch: (0..last).collect(),
            index_vector: last + 1,
            ..IndexingDims::default()
        };
        let pick = Op::Gather { dims: dims.into(), slice_sizes: Dims::from_iter(repeat_n(1, last + 1)) };
        self.tiles([best[0], b.op(pick, &[gather(positions)?, best[1]])?])
    }
}

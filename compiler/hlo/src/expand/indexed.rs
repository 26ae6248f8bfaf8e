//! Ops that compare positions: arg-reductions and ragged dots.

use super::Formula;
use crate::infer::check_dims;
use crate::{Binary, Builder, DType, Dims, Direction, DotDims, Op, Result, Type, Value, bail, ensure};

/// A dot in which one dimension of the left operand is cut into consecutive groups.
#[derive(Clone, Debug)]
pub struct RaggedDims {
    pub dot: DotDims,
    pub lhs_ragged: usize,
    /// The right operand's dimension with an entry for each group, if the ragged dimension is a free one.
    pub rhs_group: Option<usize>,
}

impl Builder {
    /// The position of the first largest element along `dim`. NaN counts as the largest.
    pub fn argmax(&self, x: Value, dim: usize, index: DType) -> Result<Value> {
        self.arg_extreme(x, dim, index, Binary::Max, Direction::Gt)
    }

    /// The position of the first smallest element along `dim`. NaN counts as the smallest.
    pub fn argmin(&self, x: Value, dim: usize, index: DType) -> Result<Value> {
        self.arg_extreme(x, dim, index, Binary::Min, Direction::Lt)
    }

    /// Each group of a free dimension has its own right operand. Each group of a contracting dimension
    /// has its own result, along a new first dimension. Elements past the last group count as zeros.
    pub fn ragged_dot(
        &self,
        lhs: Value,
        rhs: Value,
        sizes: Value,
        dims: &RaggedDims,
        dtype: DType,
    ) -> Result<Value> {
        let (mut dot, ragged, rank) = (dims.dot.clone(), dims.lhs_ragged, self.rank(lhs));
        check_dims("ragged_dot: the ragged dimension", &[ragged], rank)?;
        let plain = |lhs, dot: DotDims| self.op(Op::Dot { dims: dot.into(), dtype }, &[lhs, rhs]);
        if dot.lhs_batch.contains(&ragged) {
            return plain(lhs, dot);
        }
        let contracted = dot.lhs_contracting.contains(&ragged);
        let peers = if contracted { dot.lhs_contracting.clone() } else { dot.lhs_free(rank) };
        let outer = dot.lhs_batch.iter().chain(peers.iter().take_while(|&&d| d != ragged));
        let masked = self.by_group(lhs, sizes, outer.copied().collect(), ragged)?;
        dot.lhs_batch.iter_mut().chain(&mut dot.lhs_contracting).for_each(|d| *d += 1);
        match (contracted, dims.rhs_group) {
            (false, Some(group)) => {
                dot.lhs_contracting.insert(0, 0);
                dot.rhs_contracting.insert(0, group);
                plain(masked, dot)
            }
            (true, None) => {
                let (group, result) = (dot.lhs_batch.len(), plain(masked, dot)?);
                let others = (0..self.rank(result)).filter(|&d| d != group);
                self.transpose(result, &[group].into_iter().chain(others).collect::<Dims>())
            }
            _ => bail!("ragged_dot: there must be a group dimension if and only if the ragged one is free"),
        }
    }

    /// A copy of `x` for each group, zero outside it. `sizes` may vary along the `outer` dimensions.
    fn by_group(&self, x: Value, sizes: Value, outer: Dims, ragged: usize) -> Result<Value> {
        let given = self.ty(sizes);
        let valid = given.dtype.is_integer() && (given.rank() == 1 || given.rank() == outer.len() + 1);
        ensure!(valid, "ragged_dot: {given} cannot be the group sizes of {}", self.ty(x));
        let (last, sizes) = (given.rank() - 1, self.convert(sizes, DType::I64)?);
        let scan = Op::Scan { dim: last, reverse: false, combiner: self.combiner(Binary::Add, DType::I64)? };
        let ends = self.op(scan, &[sizes, self.scalar(DType::I64, 0)])?;
        let dims = [&given.dims[last..], &self.dims(x)].concat();
        let mapping: Dims = outer[..last].iter().map(|d| d + 1).chain([0]).collect();
        let position = self.iota(Type::new(DType::I64, &dims), ragged + 1)?;
        let inside = self.and(
            self.ge(position, self.broadcast(self.sub(ends, sizes)?, &dims, &mapping)?)?,
            self.lt(position, self.broadcast(ends, &dims, &mapping)?)?,
        )?;
        self.select(inside, self.broadcast_to(x, &dims)?, self.scalar_like(x, 0))
    }

    fn arg_extreme(
        &self,
        x: Value,
        dim: usize,
        index: DType,
        op: Binary,
        better: Direction,
    ) -> Result<Value> {
        let ty = self.ty(x);
        let scalars = [ty.dtype, index, ty.dtype, index].map(Type::scalar);
        let combiner = self.region(scalars, |b, args| {
            let formula = Formula::new(b);
            let [x, i, y, j] = [0, 1, 2, 3].map(|k| formula.of(args[k]));
            let wins = x.compare(better, y) | x.is_nan();
            let keeps = wins | x.eq(y) & i.lt(j);
            // Of two NaNs the first wins, in whichever order they are combined.
            let keeps = keeps & !(y.is_nan() & j.lt(i));
            Ok([wins.select(x, y).finish()?, keeps.select(i, j).finish()?])
        })?;
        let worst = self.scalar(ty.dtype, op.identity(ty.dtype).expect("extremes have an identity"));
        let operands = [x, self.iota(ty.with_dtype(index), dim)?, worst, self.scalar(index, 0)];
        Ok(self.push(Op::Reduce { dims: [dim][..].into(), combiner }, &operands)?[1])
    }
}

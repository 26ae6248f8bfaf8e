//! The ops that combine many elements into each of theirs.

use itertools::Itertools;
use xlift_hlo::{Binary, Builder, ConvDims, DType, Dims, DotDims, Node, PadDim, Region, Scalar, WindowDim};

use super::{Coordinates, Lowering, Position};
use crate::nest::{Expr, ExprId, ExprIds, Index, Reduction};
use crate::scalar_region::{by_position, commutes};

/// A reduction is written out in full if it has at most this many steps and expressions.
const UNROLLED_STEPS: usize = 9;
const UNROLLED_EXPRS: usize = 100;

impl Lowering<'_> {
    pub(super) fn reduce(
        &mut self,
        node: &Node,
        dims: &[usize],
        combiner: &Region,
        at: &Position,
    ) -> ExprIds {
        let (inputs, starts) = node.operands.split_at(node.results.len());
        let dims: Dims = dims.iter().copied().sorted().collect();
        let extents = dims.iter().map(|&d| self.func.dims(inputs[0])[d]).collect();
        let starts = starts.iter().map(|&start| self.scalar(start)).collect();
        self.fold(extents, combiner, starts, |this, inner| {
            let mut coordinates = at.coordinates.clone();
            dims.iter().zip(inner).for_each(|(&d, coordinate)| coordinates.insert(d, coordinate.clone()));
            inputs.iter().map(|&input| this.element_at(input, coordinates.clone())).collect()
        })
    }

    pub(super) fn reduce_window(
        &mut self,
        node: &Node,
        window: &[WindowDim],
        combiner: &Region,
        at: &Position,
    ) -> ExprIds {
        let (inputs, starts) = node.operands.split_at(node.results.len());
        let starts: ExprIds = starts.iter().map(|&start| self.scalar(start)).collect();
        self.fold(window.iter().map(|w| w.size).collect(), combiner, starts.clone(), |this, inner| {
            let coordinates: Coordinates =
                (0..window.len()).map(|d| slide(window[d], &at.coordinates[d], &inner[d])).collect();
            let padded = |(&input, &start)| {
                this.padded(input, coordinates.clone(), window.iter().map(|w| w.padding()), start)
            };
            inputs.iter().zip(&starts).map(padded).collect()
        })
    }

    pub(super) fn dot(&mut self, node: &Node, dims: &DotDims, dtype: DType, at: &Position) -> ExprId {
        let (lhs, rhs) = (node.operands[0], node.operands[1]);
        let (lhs_free, rhs_free) =
            (dims.lhs_free(self.func.dims(lhs).len()), dims.rhs_free(self.func.dims(rhs).len()));
        let (batch, free) = at.coordinates.split_at(dims.lhs_batch.len());
        let (rows, columns) = free.split_at(lhs_free.len());
        let extents = dims.lhs_contracting.iter().map(|&d| self.func.dims(lhs)[d]).collect();
        self.sum_of_products(node, extents, dtype, |this, inner| {
            let left =
                arrange(&[(&dims.lhs_batch, batch), (&lhs_free, rows), (&dims.lhs_contracting, inner)]);
            let right =
                arrange(&[(&dims.rhs_batch, batch), (&rhs_free, columns), (&dims.rhs_contracting, inner)]);
            [this.element_at(lhs, left), this.element_at(rhs, right)]
        })
    }

    pub(super) fn convolution(
        &mut self,
        node: &Node,
        dims: &ConvDims,
        dtype: DType,
        at: &Position,
    ) -> ExprId {
        let ConvDims { input, kernel, output, window, feature_groups, batch_groups } = dims;
        let (x, weights) = (node.operands[0], node.operands[1]);
        let (sizes, depth) = (self.func.dims(node.results[0]), self.func.dims(weights)[kernel.feature]);
        let (mut batch, feature) = (at.coordinates[output.batch].clone(), &at.coordinates[output.feature]);
        let mut first_feature = Index::default();
        if feature_groups * batch_groups > 1 {
            let (group, _) =
                self.exprs.div_mod(feature, sizes[output.feature] / (feature_groups * batch_groups));
            if *batch_groups > 1 {
                batch = group * sizes[output.batch] as i64 + &batch;
            } else {
                first_feature = group * depth as i64;
            }
        }
        let mut padding = vec![PadDim::default(); sizes.len()];
        input.spatial.iter().zip(window).for_each(|(&d, w)| padding[d] = w.padding());
        let zero = self.exprs.constant(self.func.ty(x).dtype, 0);
        self.sum_of_products(
            node,
            window.iter().map(|w| w.size).chain([depth]).collect(),
            dtype,
            |this, inner| {
                let (taps, channel) = (&inner[..window.len()], &inner[window.len()]);
                let place = |(i, &w)| slide(w, &at.coordinates[output.spatial[i]], &taps[i]);
                let spatial: Coordinates = window.iter().enumerate().map(place).collect();
                let pixel = [batch.clone(), first_feature.clone() + channel];
                let pixel = arrange(&[(&[input.batch, input.feature], &pixel), (&input.spatial, &spatial)]);
                let weight = [feature.clone(), channel.clone()];
                let weight = arrange(&[(&[kernel.batch, kernel.feature], &weight), (&kernel.spatial, taps)]);
                [this.padded(x, pixel, padding.iter().copied(), zero), this.element_at(weights, weight)]
            },
        )
    }

    fn sum_of_products(
        &mut self,
        node: &Node,
        extents: Dims,
        dtype: DType,
        mut factors: impl FnMut(&mut Self, &[Index]) -> [ExprId; 2],
    ) -> ExprId {
        let any_double = node.operands.iter().any(|&operand| self.func.ty(operand).dtype == DType::F64);
        let wide = match dtype {
            _ if !dtype.is_float() => dtype,
            _ if any_double || dtype == DType::F64 => DType::F64,
            _ => DType::F32,
        };
        let add = Builder::new().combiner(Binary::Add, wide).expect("every type can be added");
        let zero = self.exprs.constant(wide, 0);
        let sum = self.fold(extents, &add, [zero][..].into(), |this, inner| {
            let factors = factors(this, inner).map(|factor| this.exprs.convert(factor, wide));
            [this.exprs.apply(Scalar::Binary(Binary::Mul), &factors)][..].into()
        });
        self.exprs.convert(sum[0], dtype)
    }

    /// Whether an element grows with each step of a reduction's one loop.
    fn counts_steps(&self, element: ExprId, vars: &[ExprId]) -> bool {
        match (&self.exprs[element], vars) {
            (Expr::Position(index), &[var]) => self.exprs.stride(index, var).is_some_and(|stride| stride > 0),
            (Expr::Apply(Scalar::Convert(DType::I64), from), _) => self.counts_steps(from[0], vars),
            _ => false,
        }
    }

    /// Combines, onto `starts`, what `inputs` gives for each point of a box of these extents.
    fn fold(
        &mut self,
        extents: Dims,
        combiner: &Region,
        starts: ExprIds,
        mut inputs: impl FnMut(&mut Self, &[Index]) -> ExprIds,
    ) -> ExprIds {
        let steps = extents.iter().product::<usize>();
        if steps > 1 {
            let key = (extents.clone(), self.depth);
            let (vars, coordinates) =
                self.reduction_loops.get(&key).cloned().unwrap_or_else(|| self.new_loops(&extents));
            self.reduction_loops.insert(key, (vars.clone(), coordinates.clone()));
            let before = self.exprs.ids().len();
            self.depth += 1;
            let inputs = inputs(self, &coordinates);
            self.depth -= 1;
            let size = self.exprs.ids().len() - before + combiner.nodes().len();
            if steps > UNROLLED_STEPS || steps * size > UNROLLED_EXPRS {
                let dtypes: Vec<_> = starts.iter().map(|&start| self.exprs.dtype(start)).collect();
                let unordered = match inputs[..] {
                    _ if commutes(combiner) => Some(combiner.clone()),
                    [_, position] if self.counts_steps(position, &vars) => by_position(combiner),
                    _ => None,
                };
                let reduction = Reduction { vars, starts, inputs, combiner: combiner.clone(), unordered };
                let all = self.exprs.add(Expr::Reduce(reduction.into()), dtypes[0]);
                return dtypes
                    .into_iter()
                    .enumerate()
                    .map(|(k, dtype)| self.exprs.add(Expr::Total(all, k), dtype))
                    .collect();
            }
        }
        let strides = xlift_hlo::row_major_strides(&extents);
        (0..steps).fold(starts, |mut totals, step| {
            let point: Coordinates =
                strides.iter().zip(&extents).map(|(s, e)| ((step / s % e) as i64).into()).collect();
            totals.extend(inputs(self, &point));
            self.inline(combiner, &totals)
        })
    }
}

/// The coordinate, counting padding, of one tap of the window at `position`.
fn slide(window: WindowDim, position: &Index, tap: &Index) -> Index {
    position.clone() * window.stride as i64 + &(tap.clone() * window.dilation as i64)
}

/// Puts each list of coordinates at its list of dimensions.
fn arrange(parts: &[(&[usize], &[Index])]) -> Coordinates {
    let pairs = parts.iter().flat_map(|(dims, coordinates)| dims.iter().zip(*coordinates));
    pairs.sorted_by_key(|&(d, _)| d).map(|(_, coordinate)| coordinate.clone()).collect()
}

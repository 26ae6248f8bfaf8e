//! The roles that a product's axes can take in a tile.

use std::cmp::Reverse;

use xlift_hlo::DType;

use super::axes::{self, Axis};

/// The places in [`Axis::strides`] of the operands and the output. The epilogue's extras follow.
pub const LHS: usize = 0;
pub const RHS: usize = 1;
pub const OUT: usize = 2;

pub const CACHE_LINE: usize = 64;

/// What the lanes of a tile's registers run along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// Along columns, with each element of the left operand copied to all lanes.
    Outer,
    /// Along columns that both operands have, such as the channels of a depthwise convolution.
    Lanewise,
    /// Along the depth. Lanes are added up at the end.
    Inner,
}

/// `out[batch, row, column] = Σ lhs[batch, row, depth] * rhs[batch, depth, column]`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The element type of each tensor.
    pub dtypes: Vec<DType>,
    /// `F32`, `F64` or `I32`.
    pub sum: DType,
    pub batch: Vec<Axis>,
    pub rows: Vec<Axis>,
    /// Vectors of the output lie along the last one.
    pub columns: Vec<Axis>,
    /// These have strides for the operands only.
    pub depth: Vec<Axis>,
    /// If two steps of the sum are taken at once as 16-bit halves of a lane, the operands' strides
    /// from the first to the second. `depth` then counts pairs.
    pub pair: Option<[isize; 2]>,
}

impl Layout {
    /// Lays vectors along `free[vector]`, which the right operand must not be constant along.
    pub(super) fn new(dtypes: Vec<DType>, sum: DType, free: &[Axis], depth: &[Axis], vector: usize) -> Self {
        let is_lanewise = free[vector].strides[LHS] != 0;
        let (mut batch, mut rows, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (i, axis) in free.iter().enumerate() {
            match (axis.strides[LHS], axis.strides[RHS]) {
                _ if i == vector => {}
                (_, 0) => rows.push(axis.clone()),
                (0, _) if !is_lanewise => columns.push(axis.clone()),
                _ => batch.push(axis.clone()),
            }
        }
        columns.push(free[vector].clone());

        // The left operand is mostly read in place, so the sum follows its order in memory.
        let mut depth = depth.to_vec();
        depth.sort_by_key(|axis| Reverse(axis.strides[LHS].unsigned_abs()));
        let mut depth = axes::merge(depth);
        let can_pair = has_half_factors(&dtypes, sum);
        let pair = depth.iter_mut().rev().filter(|_| can_pair).find_map(|axis| axis.split_off(2));
        let pair = pair.map(|axis| [axis.strides[LHS], axis.strides[RHS]]);
        let mut depth = axes::merge(depth);
        if depth.is_empty() {
            depth.push(Axis::new(1, &[0, 0]));
        }
        let [batch, rows, columns] = [batch, rows, columns].map(axes::merge);
        Self { dtypes, sum, batch, rows, columns, depth, pair }
    }

    /// Whether this is an integer sum whose factors fit 16 bits.
    pub fn has_half_factors(&self) -> bool {
        has_half_factors(&self.dtypes, self.sum)
    }

    /// The axis that vectors of the output lie along.
    pub fn vector_axis(&self) -> &Axis {
        &self.columns[self.columns.len() - 1]
    }

    pub fn inner_depth(&self) -> &Axis {
        &self.depth[self.depth.len() - 1]
    }

    /// Whether one step of the right operand lies next to the one before it, or nearly so.
    pub fn has_close_steps(&self) -> bool {
        self.inner_depth().strides[RHS].unsigned_abs() * self.dtypes[RHS].bytes() <= 2 * CACHE_LINE
    }

    /// Whether lanes that are this many elements apart in an operand come from one load.
    pub fn is_contiguous(&self, operand: usize, stride: isize) -> bool {
        match self.pair {
            Some(pair) => stride == 2 && pair[operand] == 1 && self.dtypes[operand].bits() >= 8,
            None => stride == 1,
        }
    }

    /// Whether an operand needs more than a load to become a lane.
    pub fn needs_widening(&self, operand: usize) -> bool {
        match self.pair {
            Some(pair) => self.dtypes[operand] != DType::I16 || pair[operand] != 1,
            None => self.dtypes[operand].bytes() != self.sum.bytes(),
        }
    }

    /// How many vectors cover the columns. The last of each run overlaps the one before it.
    pub fn vectors(&self, lanes: usize) -> usize {
        let run = self.vector_axis().size;
        axes::count(&self.columns) / run * run.div_ceil(lanes)
    }
}

pub(super) fn has_half_factors(dtypes: &[DType], sum: DType) -> bool {
    let fits = |dtype: &DType| dtype.is_integer() && dtype.integer_range().1 <= i16::MAX.into();
    sum == DType::I32 && dtypes[..OUT].iter().all(fits)
}

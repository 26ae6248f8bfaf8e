//! Divides a contraction into units of work, for threads or for the tiles of a group of kernels.

use super::Contraction;
use super::axes::{self, Axis, count};
use super::layout::{LHS, Layout, OUT, RHS};
use super::schedule::{Schedule, StripPacking};
use crate::{Target, Work};

/// Rows or columns enough to repay reading, and perhaps packing, the other operand once more.
const MIN_ROWS: usize = 96;
const MIN_COLUMNS: usize = 64;

/// What one unit of work computes. Consecutive units of one call share their packing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkUnit {
    /// This many whole products of the batch.
    Products(usize),
    /// All columns of this many rows of one product.
    Rows(usize),
    /// One panel of one block of rows.
    Panel,
}

/// Threads divide the larger operand, so that it is the smaller one that they all read.
pub(super) fn work_unit(layout: &Layout, schedule: &Schedule, cycles: f64) -> WorkUnit {
    let (batch, rows, columns) = (count(&layout.batch), count(&layout.rows), count(&layout.columns));
    let has_few_columns =
        rows > columns * (1 + usize::from(schedule.pack_rhs)) || schedule.panels(layout) == 1;
    if cycles / (batch as f64) < 20_000.0 || batch >= 64 {
        WorkUnit::Products(1)
    } else if has_few_columns {
        WorkUnit::Rows(schedule.tile_rows)
    } else {
        WorkUnit::Panel
    }
}

impl Contraction {
    pub fn work(&self) -> Work {
        let Self { layout, schedule, .. } = self;
        let [batch, rows, ..] = self.sizes();
        let (units, granule) = match self.unit {
            WorkUnit::Products(each) => (batch / each, 1),
            WorkUnit::Rows(each) => {
                let strips = if schedule.pack_rhs { MIN_ROWS.min(rows / 2) / schedule.tile_rows } else { 1 };
                let whole_strips =
                    (1..=schedule.tile_rows).find(|n| (n * each).is_multiple_of(schedule.tile_rows));
                let whole_strips = whole_strips.unwrap_or(1);
                let granule =
                    (strips.max(1) * schedule.tile_rows).div_ceil(each).next_multiple_of(whole_strips);
                (batch * rows.div_ceil(each), granule)
            }
            WorkUnit::Panel => {
                let panels = schedule.panels(layout);
                let width = schedule.tile_vectors * schedule.lanes;
                let columns = match schedule.cut.steps(&layout.depth) {
                    // A shallow block is long rows, and cutting those short defeats the prefetcher.
                    ..64 => 8 * MIN_COLUMNS,
                    _ if schedule.pack_lhs.is_none() && rows <= MIN_ROWS / 2 => 0,
                    _ => MIN_COLUMNS,
                };
                // Halving keeps the number of pieces even.
                let granule = (1..)
                    .map(|halvings| panels.div_ceil(1 << halvings))
                    .find(|&n| n == 1 || n * width < 2 * columns);
                let granule = granule.unwrap_or(1);
                (batch * rows.div_ceil(schedule.block_rows) * panels, granule)
            }
        };
        let flops = 2.0 * self.sizes().iter().map(|&size| size as f64).product::<f64>();
        Work { units, granule, cycles: self.cycles as f64, flops, scratch: self.scratch().end }
    }

    /// The same kernel with `pieces` units, each of which is some whole rows.
    pub fn by_rows(&self, pieces: usize, target: &Target) -> Option<Self> {
        let [batch, rows, depth, columns] = self.sizes();
        let unit = if batch.is_multiple_of(pieces) {
            WorkUnit::Products(batch / pieces)
        } else {
            // Every few rows go through the whole right operand, so it must stay in cache and repay its packing.
            let fits = depth * columns * self.layout.dtypes[RHS].bytes() <= target.l2 / 2;
            let repays = !self.schedule.pack_rhs || batch * rows >= 2 * MIN_ROWS;
            let divides = pieces.is_multiple_of(batch) && rows.is_multiple_of(pieces / batch);
            (fits && repays && divides).then(|| WorkUnit::Rows(rows / (pieces / batch)))?
        };
        // Margins take the rows of an image out of order, so a unit must hold all of them.
        let margins = self.margins.clone().filter(|margins| match unit {
            WorkUnit::Rows(each) => each.is_multiple_of(margins.order.len()),
            _ => true,
        });
        Some(Self { unit, margins, ..self.clone() })
    }

    /// For a kernel from [`Self::by_rows`], whether each unit writes one contiguous piece of the output.
    pub fn writes_rows(&self) -> bool {
        let ([batch, rows, _, columns], units) = (self.sizes(), self.work().units);
        units == 1
            || (self.border.is_none() && self.piece_length(OUT) == Some(batch * rows * columns / units))
    }

    /// For a kernel from [`Self::by_rows`], `n` if unit `r` reads only the bytes `r * n..(r + 1) * n` of an input.
    pub fn row_bytes(&self, input: usize) -> Option<usize> {
        let tensor = if input < OUT { input } else { input + 1 };
        let reads_ahead = tensor == LHS
            && self.schedule.pack_lhs == Some(StripPacking::AlongRows)
            && matches!(self.unit, WorkUnit::Rows(_));
        Some(self.piece_length(tensor).filter(|_| !reads_ahead)? * self.layout.dtypes[tensor].bytes())
    }

    /// The elements from one unit's part of a tensor to the next, if the parts do not interleave.
    fn piece_length(&self, tensor: usize) -> Option<usize> {
        let Layout { batch, rows, columns, depth, pair, .. } = &self.layout;
        let project = |axes: &[Axis]| {
            axes::merge(
                axes.iter().filter_map(|axis| Some(Axis::new(axis.size, &[*axis.strides.get(tensor)?]))),
            )
        };
        let (leading, units) = (project(&[&batch[..], rows].concat()), self.work().units);
        let [outer, inner] = axes::split(&leading, &[units, count(&leading) / units])?.try_into().ok()?;
        let length = usize::try_from(axes::stride(&outer)?).ok()?;
        let pair = pair.iter().map(|strides| Axis::new(2, strides)).collect::<Vec<_>>();
        let mut last = 0;
        for axis in [inner, project(columns), project(depth), project(&pair)].concat() {
            last += (axis.size - 1) * usize::try_from(axis.strides[0]).ok()?;
        }
        (last < length).then_some(length)
    }
}

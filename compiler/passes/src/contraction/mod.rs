//! Dots and convolutions, as index maps over one tiled loop nest.
//!
//! [`prepare`] rewrites a function so that its contractions suit the tiles. [`claim`] then turns one of
//! them, with the views before it and the elementwise ops after it, into a [`Contraction`].

mod axes;
mod border;
mod cycles;
mod deep;
mod epilogue;
mod layout;
mod pairs;
mod prepack;
mod prepare;
mod product;
mod schedule;
mod view;
mod windows;

use xlift_hlo::{Func, NodeId, Region};

pub use self::axes::{Axis, count};
pub use self::border::Border;
use self::epilogue::Epilogue;
pub use self::layout::{Form, LHS, Layout, OUT, RHS};
pub use self::prepare::prepare;
use self::product::Product;
pub use self::schedule::{CACHE_LINE, Cut, MAX_TILE_ROWS, Schedule, StripPacking};
use self::view::Viewer;
use crate::{Claim, Kernel, Target, Uses, Work};

/// Rows or columns enough to repay reading, and perhaps packing, the other operand once more.
const MIN_ROWS: usize = 96;
const MIN_COLUMNS: usize = 64;

/// Its inputs are the left operand, the right operand, and the epilogue's extras.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub layout: Layout,
    pub schedule: Schedule,
    pub unit: WorkUnit,
    /// From a sum and an element of each extra to an element of the output.
    pub epilogue: Region,
    pub border: Option<Border>,
    cycles: u64,
}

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

/// Where a kernel keeps things in its scratch memory. All are in bytes, and the sums come first.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    /// From one row of sums to the next.
    pub sums_row: usize,
    pub panels: usize,
    /// From one packed panel to the next.
    pub panel: usize,
    pub strip: usize,
    /// From one row of a strip that is packed along the depth to the next.
    pub strip_row: usize,
    pub end: usize,
}

/// Offers to compute a dot or an unpadded convolution, unless a plain loop nest would do better.
pub fn claim(func: &Func, node: NodeId, uses: &Uses, taken: &[bool], target: &Target) -> Option<Claim> {
    let Planned { kernel, product, epilogue, swapped } = plan(Viewer { func, node, taken }, uses, target)?;
    let mut inputs: Vec<_> = product.operands.iter().chain(&epilogue.extras).map(|x| x.input(func)).collect();
    if swapped {
        inputs.swap(LHS, RHS);
    }
    let kernel = Kernel::Contraction(kernel.into());
    Some(Claim { kernel, inputs, outputs: vec![epilogue.output], absorbed: epilogue.absorbed })
}

struct Planned {
    kernel: Contraction,
    product: Product,
    epilogue: Epilogue,
    /// Whether the kernel's left operand is the node's right one.
    swapped: bool,
}

/// Tries vectors along each axis of the output, with either operand on the right.
fn plan(viewer: Viewer, uses: &Uses, target: &Target) -> Option<Planned> {
    let func = viewer.func;
    let product = Product::new(viewer).filter(Product::is_worth_tiling)?;
    let mut epilogue = Epilogue::new(viewer, &product, uses)?;

    let mut dtypes: Vec<_> = product.operands.iter().chain(&epilogue.extras).map(|x| x.dtype(func)).collect();
    dtypes.insert(OUT, func.ty(epilogue.output).dtype);
    let dense = axes::line(func.ty(epilogue.output).count(), 1);
    let (mut free, mut depth, mut border) = (axes::zip(&epilogue.free, &dense)?, product.depth.clone(), None);
    if let Some((around, pad, inside)) = Border::around(func, epilogue.output, uses)
        && !viewer.taken[pad]
        && let Some(placed) = axes::zip(&epilogue.free, &inside)
    {
        (free, border, epilogue.output) = (placed, Some(around), func.nodes()[pad].results[0]);
        epilogue.absorbed.push(pad);
    }
    free.iter_mut().for_each(|axis| axis.strides[OUT..].rotate_right(1));

    let mut best: Option<(Layout, Schedule, f64, bool)> = None;
    for swapped in [false, true] {
        for vector in (0..free.len()).filter(|&i| free[i].strides[RHS] != 0) {
            let layout = Layout::new(dtypes.clone(), product.sum, &free, &depth, vector);
            if let Some((schedule, cycles)) = Schedule::best(&layout, target)
                && best.as_ref().is_none_or(|best| cycles < best.2)
            {
                best = Some((layout, schedule, cycles, swapped));
            }
        }
        dtypes.swap(LHS, RHS);
        free.iter_mut().chain(&mut depth).for_each(|axis| axis.strides.swap(LHS, RHS));
    }
    let (layout, schedule, cycles, swapped) = best?;
    let (layout, schedule) = schedule.spread(&layout, target).unwrap_or((layout, schedule));

    let unit = work_unit(&layout, &schedule, cycles);
    let kernel = Contraction {
        layout,
        schedule,
        unit,
        epilogue: epilogue.region.clone(),
        border,
        cycles: cycles as u64,
    };
    Some(Planned { kernel, product, epilogue, swapped })
}

/// Threads divide the larger operand, so that it is the smaller one that they all read.
fn work_unit(layout: &Layout, schedule: &Schedule, cycles: f64) -> WorkUnit {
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
    /// A name for profiles, such as `dot_8x512x64x512`: batch if any, rows, depth and columns.
    pub fn name(&self) -> String {
        let [batch, rows, depth, columns] = self.sizes();
        let batch = if batch > 1 { format!("{batch}x") } else { String::new() };
        format!("dot_{batch}{rows}x{depth}x{columns}")
    }

    fn sizes(&self) -> [usize; 4] {
        let Layout { batch, rows, columns, depth, pair, .. } = &self.layout;
        [count(batch), count(rows), count(depth) << usize::from(pair.is_some()), count(columns)]
    }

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

    pub fn scratch(&self) -> Scratch {
        let Self { layout, schedule, .. } = self;
        let (word, steps) = (layout.sum.bytes(), schedule.cut.steps(&layout.depth));
        let width = schedule.tile_vectors * schedule.lanes * word;
        // An odd number of cache lines spreads rows and panels over the sets of a cache.
        let skewed = |bytes: usize| (bytes.div_ceil(64) | 1) * 64;
        let (sums_row, panel) = (skewed(schedule.block_panels * width), skewed(steps * width));
        let rows =
            if schedule.cut.blocks(&layout.depth) > 1 { schedule.block_rows } else { schedule.tile_rows };
        let panels = rows * sums_row;
        let strip = panels + if schedule.pack_rhs { schedule.block_panels * panel } else { 0 };
        // A tile that passes the last row reads up to a step past the strip.
        let strip_row = skewed((steps + 1) * word);
        let end = strip + if schedule.pack_lhs.is_some() { MAX_TILE_ROWS * strip_row } else { 0 };
        Scratch { sums_row, panels, panel, strip, strip_row, end }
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
        Some(Self { unit, ..self.clone() })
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

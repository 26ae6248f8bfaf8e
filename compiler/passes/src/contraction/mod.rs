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
mod margins;
mod pairs;
mod prepack;
mod prepare;
mod product;
mod schedule;
mod view;
mod windows;
mod work;

use xlift_hlo::{Func, NodeId, Region};

pub use self::axes::{Axis, count};
pub use self::border::Border;
use self::epilogue::Epilogue;
pub use self::layout::{CACHE_LINE, Form, LHS, Layout, OUT, RHS};
pub use self::margins::Margins;
pub use self::prepare::prepare;
use self::product::Product;
pub use self::schedule::{Ahead, Cut, MAX_TILE_ROWS, Schedule, StripPacking};
use self::view::Viewer;
pub use self::work::WorkUnit;
use self::work::work_unit;
use crate::{Claim, Kernel, Target, Uses};

/// Its inputs are the left operand, the right operand, and the epilogue's extras.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub layout: Layout,
    pub schedule: Schedule,
    pub unit: WorkUnit,
    /// From a sum and an element of each extra to an element of the output.
    pub epilogue: Region,
    pub border: Option<Border>,
    pub margins: Option<Margins>,
    cycles: u64,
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
    let Planned { mut kernel, product, epilogue, swapped } =
        plan(Viewer { func, node, taken }, uses, target, &[false, true])?;
    let mut inputs: Vec<_> = product.operands.iter().chain(&epilogue.extras).map(|x| x.input(func)).collect();
    if swapped {
        inputs.swap(LHS, RHS);
    } else {
        kernel.margins =
            Margins::new(func, &func.nodes()[node], inputs[RHS].value, &kernel.layout, &kernel.schedule);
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

/// Tries vectors along each axis of the output, with the operands swapped or not as `swaps` allows.
fn plan(viewer: Viewer, uses: &Uses, target: &Target, swaps: &[bool]) -> Option<Planned> {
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
        for vector in (0..free.len()).filter(|&i| swaps.contains(&swapped) && free[i].strides[RHS] != 0) {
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

    let cycles = cycles + epilogue.cycles(func, schedule.lanes);
    let unit = work_unit(&layout, &schedule, cycles);
    let kernel = Contraction {
        layout,
        schedule,
        unit,
        epilogue: epilogue.region.clone(),
        border,
        margins: None,
        cycles: cycles as u64,
    };
    Some(Planned { kernel, product, epilogue, swapped })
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

    pub fn scratch(&self) -> Scratch {
        let Self { layout, schedule, .. } = self;
        let (word, steps) = (layout.sum.bytes(), schedule.cut.steps(&layout.depth));
        let width = schedule.tile_vectors * schedule.lanes * word;
        // An odd number of cache lines spreads rows and panels over the sets of a cache.
        let skewed = |bytes: usize| (bytes.div_ceil(64) | 1) * 64;
        let (sums_row, panel) =
            (skewed(schedule.block_panels * width), skewed((steps + usize::from(schedule.winograd)) * width));
        let rows =
            if schedule.cut.blocks(&layout.depth) > 1 { schedule.block_rows } else { schedule.tile_rows };
        let panels = rows * sums_row;
        let strip = panels + if schedule.pack_rhs { schedule.block_panels * panel } else { 0 };
        // A tile that passes the last row reads up to a step past the strip.
        let strip_row = skewed((steps + 1) * word);
        let end = strip + if schedule.pack_lhs.is_some() { MAX_TILE_ROWS * strip_row } else { 0 };
        Scratch { sums_row, panels, panel, strip, strip_row, end }
    }
}

//! Chooses a register tile, cache blocks and what to pack, by the time that `cycles` expects each to take.
//!
//! The loops are those of BLIS with the operands' places swapped. A block of the right operand stays
//! in L2, as *panels* that are one tile wide. A *strip* of the left operand, one tile high, stays in
//! L1 while it meets each panel. Tiles add up in scratch memory, which the epilogue reads a strip at a time.

use super::axes::{self, Axis};
use super::layout::{CACHE_LINE, Form, LHS, Layout, OUT, RHS};
use crate::Target;

/// Each row of a tile holds a pointer in a scalar register.
pub const MAX_TILE_ROWS: usize = 8;
const MAX_TILE_VECTORS: usize = 8;
/// The most scratch memory for sums that wait for their next block.
const MAX_SUMS_BYTES: usize = 1 << 20;

/// Places in an operand that a prefetcher follows at once.
const STREAMS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    pub form: Form,
    /// The columns in a vector of the output.
    pub lanes: usize,
    /// The lanes of a full vector of sums.
    pub full_lanes: usize,
    /// Whether tiles use the target's longer registers, whose lanes are then `lanes`. The rest of the kernel does not.
    pub is_long: bool,
    pub tile_rows: usize,
    pub tile_vectors: usize,
    /// Copies of a small tile that take turns along the depth, so that none waits for its last sum.
    pub copies: usize,
    pub cut: Cut,
    pub block_rows: usize,
    pub block_panels: usize,
    pub pack_lhs: Option<StripPacking>,
    pub pack_rhs: bool,
    /// Whether tiles halve their multiplications by Winograd's identity. Both operands are then packed.
    pub winograd: bool,
    /// What tiles prefetch of the right operand, and the stride of its steps.
    pub lookahead: Option<(Ahead, isize)>,
    /// Whether tiles prefetch what their epilogue will read and write.
    pub prefetch_epilogue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ahead {
    /// The later steps of the panel that is being read.
    Steps,
    /// The panel that takes its place in the next block.
    Block,
}

/// What the search chooses. The rest of a schedule follows from it.
#[derive(Clone, Copy)]
struct Choice {
    form: Form,
    lanes: usize,
    tile_rows: usize,
    pack_rhs: bool,
    winograd: bool,
}

/// Divides the depth into blocks. A block has one position of each axis before `axis`, one of `parts`
/// nearly equal ranges of that axis, and the whole of those after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cut {
    pub axis: usize,
    pub parts: usize,
}

/// The direction in which a strip is copied, which is the one that is contiguous in its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StripPacking {
    AlongDepth,
    AlongRows,
}

impl Choice {
    /// The same in longer registers, where a tile has only to load, multiply and add.
    fn lengthened(self, layout: &Layout, target: &Target) -> Option<Self> {
        let (lanes, columns) = (target.tile_bytes / layout.sum.bytes(), layout.vector_axis());
        let is_ready = !layout.needs_widening(RHS) && layout.is_contiguous(RHS, columns.strides[RHS]);
        let is_plain = self.form == Form::Outer
            && (self.pack_rhs || is_ready)
            && (layout.sum.is_float() || layout.pair.is_some());
        (is_plain && target.tile_bytes > target.vector_bytes && lanes <= columns.size)
            .then_some(Self { lanes, ..self })
    }
}

impl Cut {
    /// Blocks of about `goal` steps, of one size if that is possible.
    fn new(depth: &[Axis], goal: usize) -> Self {
        let mut inner = 1;
        for (axis, &Axis { size, .. }) in depth.iter().enumerate().rev() {
            if inner * size > goal + goal / 4 {
                let fewest = size.div_ceil((goal / inner).max(1));
                let even = (fewest..=fewest + (fewest / 2).min(16)).find(|&parts| size.is_multiple_of(parts));
                return Self { axis, parts: even.unwrap_or(fewest) };
            }
            inner *= size;
        }
        Self { axis: 0, parts: 1 }
    }

    pub fn blocks(self, depth: &[Axis]) -> usize {
        axes::count(&depth[..self.axis]) * self.parts
    }

    /// The steps of the longest block.
    pub fn steps(self, depth: &[Axis]) -> usize {
        depth[self.axis].size.div_ceil(self.parts) * axes::count(&depth[self.axis + 1..])
    }

    /// The length of a block's innermost loop, unless it differs between blocks.
    pub fn inner_steps(self, depth: &[Axis]) -> Option<usize> {
        let size = depth[depth.len() - 1].size;
        let parts = if self.axis + 1 == depth.len() { self.parts } else { 1 };
        size.is_multiple_of(parts).then(|| size / parts)
    }
}

impl Schedule {
    /// The fastest schedule for a layout, and its cycles.
    pub(super) fn best(layout: &Layout, target: &Target) -> Option<(Self, f64)> {
        let full_lanes = full_lanes(layout, target);
        let widths = [full_lanes, 4, 1].into_iter().filter(|&lanes| lanes <= layout.vector_axis().size);
        let widest = widths.clone().next()?;
        let is_lanewise = layout.vector_axis().strides[LHS] != 0;
        let outer = if is_lanewise { Form::Lanewise } else { Form::Outer };
        let depth = layout.inner_depth();
        let can_be_inner = !is_lanewise
            && depth.size >= full_lanes
            && layout.is_contiguous(RHS, depth.strides[RHS])
            && (layout.is_contiguous(LHS, depth.strides[LHS]) || axes::count(&layout.depth) <= target.l1 / 8);
        let can_be_winograd = target.splits_vectors
            && !is_lanewise
            && widest == full_lanes
            && layout.pair.is_some()
            && layout.dtypes[..OUT].iter().all(|dtype| dtype.bits() <= 8);

        let plain = Choice { form: outer, lanes: widest, tile_rows: 1, pack_rhs: false, winograd: false };
        let packed = Choice { pack_rhs: true, ..plain };
        let choices = [plain, packed]
            .into_iter()
            .chain(can_be_winograd.then_some(Choice { winograd: true, ..packed }))
            .chain([plain, packed].into_iter().filter_map(|choice| choice.lengthened(layout, target)))
            .chain(widths.filter(|_| can_be_inner).map(|lanes| Choice { form: Form::Inner, lanes, ..plain }));
        let mut best: Option<(Self, f64)> = None;
        for choice in choices {
            for tile_rows in 1..=MAX_TILE_ROWS.min(axes::count(&layout.rows)) {
                let Some(schedule) = Self::new(layout, target, Choice { tile_rows, ..choice }) else { break };
                let cycles = schedule.cycles(layout, target);
                if best.as_ref().is_none_or(|best| cycles <= best.1) {
                    best = Some((schedule, cycles));
                }
            }
        }
        best
    }

    /// Reorders the axis along which a tile reads several rows of a large right operand at once, so that
    /// those rows lie far apart. Each then runs on into its neighbour, as one long stream for the prefetcher.
    pub(super) fn spread(&self, layout: &Layout, target: &Target) -> Option<(Layout, Self)> {
        let is_one_strip = axes::count(&layout.rows) <= self.tile_rows;
        if axes::count(&layout.batch) * rhs_bytes(layout) < target.l2 / 2 || self.pack_rhs || !is_one_strip {
            return None;
        }
        let mut spread = layout.clone();
        let (axes, choices) = match self.form {
            Form::Outer
                if Locality::of(layout, target) == Locality::Streamed
                    && self.pack_lhs != Some(StripPacking::AlongRows) =>
            {
                (&mut spread.depth, STREAMS / 2..=STREAMS)
            }
            Form::Inner if axes::count(&layout.depth) >= 128 => {
                (&mut spread.columns, self.lanes..=self.lanes)
            }
            _ => return None,
        };
        let mut far = axes.pop()?;
        let streams = choices.rev().find(|&streams| far.size.is_multiple_of(streams) && streams > 1)?;
        let near = far.split_off(far.size / streams).filter(|near| near.size > 1)?;
        axes.extend([near, far]);
        let &Self { form, lanes, tile_rows, pack_rhs, winograd, .. } = self;
        let schedule = Self::new(&spread, target, Choice { form, lanes, tile_rows, pack_rhs, winograd })?;
        Some((spread, schedule))
    }

    /// Makes the tile as wide as the registers allow, then sizes the blocks to the caches.
    fn new(layout: &Layout, target: &Target, choice: Choice) -> Option<Self> {
        let Choice { form, lanes, tile_rows, pack_rhs, winograd } = choice;
        let (word, full_lanes) = (layout.sum.bytes(), full_lanes(layout, target));
        let register_lanes = if form == Form::Inner { full_lanes } else { lanes };
        let spare = 1 + usize::from(!target.fma || layout.sum.is_integer());
        let is_long = lanes > full_lanes;
        let register_bytes = if is_long { target.tile_bytes } else { target.vector_bytes };
        let registers = (target.registers - spare) / (register_lanes * word).div_ceil(register_bytes);
        let widest = match form {
            Form::Inner => usize::from(tile_rows * (lanes + 1) <= registers),
            // A row takes two registers, and so do the two factors.
            _ if winograd => ((target.registers - 4) / tile_rows).min(MAX_TILE_VECTORS),
            _ if tile_rows == 1 => (registers - 1).min(MAX_TILE_VECTORS),
            _ => (registers / (tile_rows + 1)).min(MAX_TILE_VECTORS),
        };
        if widest == 0 {
            return None;
        }
        let vectors = layout.vectors(lanes);
        let panels = vectors.div_ceil(widest);
        let tile_vectors = vectors.div_ceil(panels);
        let panel_bytes = tile_vectors * lanes * word;

        let rows = axes::count(&layout.rows);
        let streams = form != Form::Inner && !pack_rhs && Locality::of(layout, target) == Locality::Streamed;
        let strips = rows.div_ceil(tile_rows);
        let goal = match form {
            Form::Inner => axes::count(&layout.depth),
            _ if streams && rows == 1 => STREAMS,
            _ if streams && strips == 2 => 4 * STREAMS,
            _ if streams => 2 * STREAMS,
            _ => target.l1 / CACHE_LINE,
        };
        let cut = Cut::new(&layout.depth, goal);

        // Widening leaves time to prefetch, so one strip takes each panel from end to end. Floats come
        // faster as the several streams of a block.
        let reads_once = form == Form::Outer
            && strips == 1
            && !pack_rhs
            && layout.needs_widening(RHS)
            && layout.has_close_steps()
            && rhs_bytes(layout) >= target.l2;
        let most_panels = match streams {
            _ if reads_once => 1,
            true => target.l1 / 2 / (rows.next_multiple_of(tile_rows) * panel_bytes),
            false => (target.l2 / 2 / cut.steps(&layout.depth)).min(target.l1 / 2 / tile_rows) / panel_bytes,
        };
        let block_panels = panels.div_ceil(panels.div_ceil(most_panels.max(1)));
        let most_rows = match cut.blocks(&layout.depth) {
            1 => rows,
            _ => (MAX_SUMS_BYTES / (block_panels * panel_bytes)).max(1),
        };
        let block_rows = rows.div_ceil(rows.div_ceil(most_rows)).next_multiple_of(tile_rows);

        let sums = tile_rows * tile_vectors;
        let fits = |&copies: &usize| {
            form != Form::Inner
                && !winograd
                && sums * copies / 2 < 8
                && sums * copies + tile_vectors <= registers
                && cut.inner_steps(&layout.depth).is_some_and(|steps| steps.is_multiple_of(copies))
        };

        let pack_lhs = match form {
            _ if winograd => Some(StripPacking::AlongDepth),
            Form::Outer => strip_packing(layout, target, tile_rows, block_panels, cut),
            Form::Inner if !layout.is_contiguous(LHS, layout.inner_depth().strides[LHS]) => {
                Some(StripPacking::AlongDepth)
            }
            _ => None,
        };
        // With one or two strips the hardware keeps up, and with many a block's wait is shared thinly.
        let waits = form == Form::Outer && (3..=64).contains(&strips) && rhs_bytes(layout) >= target.l2;
        let ahead = if reads_once { Some(Ahead::Steps) } else { waits.then_some(Ahead::Block) };
        let results = [&layout.batch, &layout.rows, &layout.columns].map(|axes| axes::count(axes));
        Some(Self {
            lookahead: ahead.zip(step_stride(layout)),
            prefetch_epilogue: form == Form::Outer
                && results.iter().product::<usize>() * word >= target.l3 / 2,
            form,
            lanes,
            full_lanes,
            is_long,
            tile_rows,
            tile_vectors,
            copies: [4, 2].into_iter().find(fits).unwrap_or(1),
            cut,
            block_rows,
            block_panels,
            pack_lhs,
            pack_rhs,
            winograd,
        })
    }

    pub fn panels(&self, layout: &Layout) -> usize {
        layout.vectors(self.lanes).div_ceil(self.tile_vectors)
    }
}

/// The lanes of a register of sums. One row spends its time on turning integer weights into floats, and a
/// core that splits vectors does that faster on halves.
fn full_lanes(layout: &Layout, target: &Target) -> usize {
    let converts = layout.rows.is_empty() && layout.dtypes[RHS].is_integer() && layout.sum.is_float();
    ((target.vector_bytes >> usize::from(converts && target.splits_vectors)) / layout.sum.bytes()).max(4)
}

/// The size of the right operand of one product.
fn rhs_bytes(layout: &Layout) -> usize {
    let elements =
        (axes::count(&layout.columns) * axes::count(&layout.depth)) << usize::from(layout.pair.is_some());
    elements * layout.dtypes[RHS].bytes()
}

/// The one stride of all steps in the right operand, if that is contiguous along its columns.
fn step_stride(layout: &Layout) -> Option<isize> {
    let stride = layout.vector_axis().strides[RHS];
    let steps = axes::merge(layout.depth.iter().map(|axis| Axis::new(axis.size, &[axis.strides[RHS]])));
    axes::stride(&steps).filter(|_| stride == 1 || layout.is_contiguous(RHS, stride))
}

/// Whether a strip in place would evict itself from L1, as steps that are a large power of two apart use few sets.
pub(super) fn overflows_l1(layout: &Layout, target: &Target, cut: Cut) -> bool {
    let step = layout.inner_depth().strides[LHS].unsigned_abs() * layout.dtypes[LHS].bytes();
    let shadow = 1 << step.trailing_zeros().min(12);
    step > 0 && shadow > CACHE_LINE && cut.steps(&layout.depth) * shadow > target.l1 / 2
}

/// How the panels of the right operand lie where they are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Locality {
    /// As good as packed: their steps are close together, or the operand fits L1.
    Compact,
    /// Their steps are far apart, but all stay in L2.
    Resident,
    /// They can only be read quickly a few whole rows at a time.
    Streamed,
}

impl Locality {
    pub fn of(layout: &Layout, target: &Target) -> Self {
        let step = layout.inner_depth().strides[RHS].unsigned_abs() * layout.dtypes[RHS].bytes();
        match step * axes::count(&layout.depth) {
            span if span <= target.l1 / 2 || layout.has_close_steps() => Self::Compact,
            span if span <= target.l2 / 2 => Self::Resident,
            _ => Self::Streamed,
        }
    }
}

/// A strip is packed if several panels will use it, and either it must be widened or it would not stay in L1.
fn strip_packing(
    layout: &Layout,
    target: &Target,
    tile_rows: usize,
    panels: usize,
    cut: Cut,
) -> Option<StripPacking> {
    let along_rows = matches!(&layout.rows[..], [axis] if axis.strides[LHS] == 1 && axis.size >= 8);
    if panels == 1 && (along_rows || !layout.needs_widening(LHS)) {
        None
    } else if along_rows
        && tile_rows > 1
        && (layout.needs_widening(LHS) || (overflows_l1(layout, target, cut) && panels >= 3))
    {
        Some(StripPacking::AlongRows)
    } else {
        layout.needs_widening(LHS).then_some(StripPacking::AlongDepth)
    }
}

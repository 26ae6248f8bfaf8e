//! Finds the products with a convolution's padding that tiles can leave out.
//!
//! Zero times a finite weight changes no sum, so the result keeps its bits. A small image gains most:
//! at 7×7, nearly a fifth of what 3×3 windows cover is padding. A strip skips a tap only if all of its
//! rows can, so the pixels at the left and right edges are put last, a column at a time.

use std::ops::Range;

use xlift_hlo::{DType, Func, Node, Op, PadDim, Value, WindowDim, row_major_strides};

use super::axes::{self, Axis};
use super::border::constant_pad;
use super::layout::{Form, LHS, Layout};
use super::schedule::Schedule;

/// A tap with fewer steps, or a smaller share of all steps, would not repay the tests of each strip.
const MIN_TAP_STEPS: usize = 16;
const MIN_SAVING: f64 = 0.015;

/// The most taps that are skipped at either end of a window.
const MAX_TAPS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Margins {
    /// The rows of one image, in the order in which strips take them.
    pub order: Vec<u16>,
    /// Where two apply to one end of an axis, the later skips more.
    pub skips: Vec<Skip>,
}

/// A strip that lies within `rows` of the order needs only the `live` positions of a depth axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Skip {
    pub rows: Range<usize>,
    pub axis: usize,
    pub live: Range<usize>,
}

impl Margins {
    /// For a node whose first operand is the kernel's left one. `weights` holds the right one's elements.
    pub(super) fn new(
        func: &Func,
        node: &Node,
        weights: Value,
        layout: &Layout,
        schedule: &Schedule,
    ) -> Option<Self> {
        let Op::Convolution { dims, .. } = &node.op else { return None };
        let (padding, fill) = constant_pad(func, func.producer(node.operands[0])?)?;
        let (line, outer) = layout.rows.split_last()?;
        let (height, width) = (outer.last().map_or(1, |axis| axis.size), line.size);
        let image = u16::try_from(height * width).ok()?;
        if fill.get(0).to_f64() != 0.0 || schedule.form != Form::Outer || schedule.pack_lhs.is_some() {
            return None;
        }

        let (padded, outputs) = (func.dims(node.operands[0]), func.dims(node.results[0]));
        let strides = row_major_strides(padded);
        let along = |axis: &Axis| {
            let i = (0..dims.window.len()).find(|&i| {
                let stride = strides[dims.input.spatial[i]].saturating_mul(dims.window[i].stride);
                axis.size == outputs[dims.output.spatial[i]]
                    && usize::try_from(axis.strides[LHS]) == Ok(stride)
            })?;
            let d = dims.input.spatial[i];
            skips(layout, axis.size, dims.window[i], padding[d], padded[d], strides[d])
        };
        let (vertical, horizontal) =
            (outer.last().and_then(along).unwrap_or_default(), along(line).unwrap_or_default());
        let (middle, edges): (Vec<_>, Vec<_>) =
            (0..width).partition(|column| !horizontal.iter().any(|skip| skip.rows.contains(column)));

        let in_middle = |line: usize| line * middle.len();
        let in_edges = |column: usize| (middle.len() + edges.partition_point(|&edge| edge < column)) * height;
        let placed = |skip: &Skip, place: &dyn Fn(usize) -> usize| Skip {
            rows: place(skip.rows.start)..place(skip.rows.end),
            ..skip.clone()
        };
        let mut skips: Vec<_> = vertical.iter().map(|skip| placed(skip, &in_middle)).collect();
        skips.extend(horizontal.iter().map(|skip| placed(skip, &in_edges)));
        skips.retain(|skip| skip.rows.len() >= schedule.tile_rows);
        let saved = |skip: &Skip| {
            skip.rows.len() as f64 * (1.0 - skip.live.len() as f64 / layout.depth[skip.axis].size as f64)
        };
        if skips.iter().map(saved).sum::<f64>() < MIN_SAVING * f64::from(image) || !is_finite(func, weights) {
            return None;
        }
        let pixels = itertools::iproduct!(0..height, &middle)
            .chain(itertools::iproduct!(&edges, 0..height).map(|(column, line)| (line, column)));
        Some(Self { order: pixels.map(|(line, column)| (line * width + column) as u16).collect(), skips })
    }
}

/// The skips among the outputs along one dimension of the input, which has this padded size and this stride.
fn skips(
    layout: &Layout,
    outputs: usize,
    window: WindowDim,
    pad: PadDim,
    size: usize,
    stride: usize,
) -> Option<Vec<Skip>> {
    // The taps are the outermost part of the one axis that reaches as far as they do.
    let (taps, reach) = (window.size, (window.size * stride).checked_mul(window.dilation)?);
    let axis = layout.depth.iter().position(|axis| {
        taps > 1 && axis.size.is_multiple_of(taps) && axis.strides[LHS] * axis.size as isize == reach as isize
    })?;
    if axes::count(&layout.depth[axis..]) / taps < MIN_TAP_STEPS {
        return None;
    }
    let outputs_before = |tap: usize, end: i64| {
        (0..outputs)
            .take_while(|output| ((output * window.stride + tap * window.dilation) as i64) < end)
            .count()
    };
    let each = layout.depth[axis].size / taps;
    let both_ends = |dead: usize| {
        let (first, last) =
            (outputs_before(dead - 1, pad.low), outputs_before(taps - dead, size as i64 - pad.high));
        [
            Skip { rows: 0..first, axis, live: dead * each..taps * each },
            Skip { rows: last..outputs, axis, live: 0..(taps - dead) * each },
        ]
    };
    Some((1..=MAX_TAPS.min(taps)).flat_map(both_ends).collect())
}

/// Whether a value is known to hold no infinity and no NaN.
fn is_finite(func: &Func, value: Value) -> bool {
    // Without a way out, these loops become vector code.
    match (func.ty(value).dtype, func.producer(value).map(|node| &node.op)) {
        (DType::F32, Some(Op::Constant(tensor))) => tensor
            .as_slice()
            .is_ok_and(|all: &[f32]| all.iter().fold(true, |so_far, x| so_far & x.is_finite())),
        (DType::F64, Some(Op::Constant(tensor))) => tensor
            .as_slice()
            .is_ok_and(|all: &[f64]| all.iter().fold(true, |so_far, x| so_far & x.is_finite())),
        (dtype, _) => dtype.is_integer(),
    }
}

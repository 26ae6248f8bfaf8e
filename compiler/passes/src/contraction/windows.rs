//! Rewrites padded and transposed convolutions as plain ones over a padded input.
//!
//! Where the input is dilated, outputs fall into *phases* by which taps of the window meet real
//! elements. Each phase is a small convolution of its own, so no inserted zero is ever multiplied.

use num_integer::gcd;
use xlift_hlo::{Builder, ConvDims, DType, Dims, Op, PadDim, Result, SliceDim, Type, Value, WindowDim};

use super::deep::split_if_deep;

/// Past this many phases, the code for them would cost more than multiplying zeros.
const MAX_PHASES: usize = 64;

/// One spatial dimension of the convolution, in terms of the input before dilation.
struct Dimension {
    /// Outputs take their turns from these. `None` is a phase that no tap reaches.
    phases: Vec<Option<Phase>>,
    /// The outputs of each phase.
    positions: usize,
    stride: usize,
    dilation: usize,
}

#[derive(Clone, Copy)]
struct Phase {
    taps: SliceDim,
    /// The element under the first tap of the first output, which may lie in the padding.
    first: i64,
}

pub(super) fn has_padding(dims: &ConvDims) -> bool {
    dims.window.iter().any(|window| window.low != 0 || window.high > 0 || window.base_dilation > 1)
}

/// Adds unpadded convolutions that together compute the same as one with this result.
pub(super) fn remove_padding(
    b: &Builder,
    dims: &ConvDims,
    [input, kernel]: [Value; 2],
    result: &Type,
) -> Result<Value> {
    let period = |window: &WindowDim| window.base_dilation / gcd(window.base_dilation, window.stride);
    let by_phases = dims.window.iter().map(period).fold(1, usize::saturating_mul) <= MAX_PHASES;
    let mut padding = vec![PadDim::default(); b.rank(input)];
    let mut spatial = Vec::new();
    for ((&window, &d), &out) in dims.window.iter().zip(&dims.input.spatial).zip(&dims.output.spatial) {
        let (window, interior) = match by_phases {
            true => (window, 0),
            false => (WindowDim { base_dilation: 1, ..window }, window.base_dilation - 1),
        };
        let mut dimension = Dimension::new(window, period(&window), result.dims[out]);
        let reached = || dimension.phases.iter().flatten();
        let low = reached().map(|phase| -phase.first).max().unwrap_or(0).max(0);
        let end = reached().map(|phase| phase.first + dimension.span(phase) as i64).max().unwrap_or(0);
        let size = PadDim { interior, ..PadDim::default() }.apply(b.dims(input)[d]) as i64;
        padding[d] = PadDim { low, high: (end - size).max(0), interior };
        dimension.phases.iter_mut().flatten().for_each(|phase| phase.first += low);
        spatial.push(dimension);
    }
    let is_padded = padding.iter().any(|&pad| pad != PadDim::default());
    // The copy might as well widen each element once, as every window that holds it would have to.
    let widens =
        is_padded && b.dtype(input).is_float() && b.dtype(input).bits() < 32 && dims.feature_groups == 1;
    let input = if widens { b.convert(input, DType::F32)? } else { input };
    let input = if is_padded { b.pad(input, b.scalar_like(input, 0), padding)? } else { input };
    Phases { b, dims, spatial: &spatial, input, kernel, result }.interleave(&mut Vec::new())
}

impl Dimension {
    fn new(window: WindowDim, period: usize, outputs: usize) -> Self {
        let WindowDim { size, stride, low, base_dilation, dilation, .. } = window;
        let tap_period = base_dilation / gcd(base_dilation, dilation);
        let phase = |output: usize| {
            let at = |tap: usize| (output * stride + tap * dilation) as i64 - low;
            let start = (0..size.min(tap_period)).find(|&tap| at(tap) % base_dilation as i64 == 0)?;
            let taps = SliceDim { start, limit: size, stride: tap_period };
            Some(Phase { taps, first: at(start) / base_dilation as i64 })
        };
        Self {
            phases: (0..period.min(outputs)).map(phase).collect(),
            positions: outputs.div_ceil(period),
            stride: stride / gcd(base_dilation, stride),
            dilation: dilation / gcd(base_dilation, dilation),
        }
    }

    fn window(&self, phase: &Phase) -> WindowDim {
        let size = (phase.taps.limit - phase.taps.start).div_ceil(phase.taps.stride);
        WindowDim { size, stride: self.stride, dilation: self.dilation, ..WindowDim::UNIT }
    }

    /// The elements from a phase's first to its last.
    fn span(&self, phase: &Phase) -> usize {
        (self.positions - 1) * self.stride + (self.window(phase).size - 1) * self.dilation + 1
    }
}

struct Phases<'a> {
    b: &'a Builder,
    dims: &'a ConvDims,
    spatial: &'a [Dimension],
    input: Value,
    kernel: Value,
    result: &'a Type,
}

impl Phases<'_> {
    /// The outputs that are in the `chosen` phases of the first spatial dimensions.
    fn interleave(&self, chosen: &mut Vec<Phase>) -> Result<Value> {
        let (b, level) = (self.b, chosen.len());
        let mut dims = self.result.dims.clone();
        for (dimension, &d) in self.spatial.iter().zip(&self.dims.output.spatial).take(level + 1) {
            dims[d] = dimension.positions;
        }
        let Some(dimension) = self.spatial.get(level) else {
            return self.convolve(chosen, &self.result.with_dims(&dims));
        };
        let d = self.dims.output.spatial[level];
        let mut parts = Vec::new();
        for phase in &dimension.phases {
            chosen.extend(phase);
            parts.push(match phase {
                Some(_) => self.interleave(chosen)?,
                None => b.full(&self.result.with_dims(&dims), 0)?,
            });
            chosen.truncate(level);
        }
        if let [only] = parts[..] {
            return Ok(only);
        }
        let stacked: Dims = [&dims[..=d], &[1], &dims[d + 1..]].concat().into();
        let parts = parts.iter().map(|&part| b.reshape(part, &stacked)).collect::<Result<Vec<_>>>()?;
        dims[d] *= parts.len();
        let whole = b.reshape(b.concatenate(&parts, d + 1)?, &dims)?;
        if dims[d] == self.result.dims[d] { Ok(whole) } else { b.slice_dim(whole, d, 0..self.result.dims[d]) }
    }

    fn convolve(&self, phases: &[Phase], result: &Type) -> Result<Value> {
        let b = self.b;
        let whole = |x: Value| b.dims(x).iter().map(|&size| SliceDim::from(0..size)).collect::<Vec<_>>();
        let (mut elements, mut taps, mut dims) = (whole(self.input), whole(self.kernel), self.dims.clone());
        for (i, (dimension, phase)) in self.spatial.iter().zip(phases).enumerate() {
            let first = phase.first as usize;
            elements[dims.input.spatial[i]] = (first..first + dimension.span(phase)).into();
            taps[dims.kernel.spatial[i]] = phase.taps;
            dims.window[i] = dimension.window(phase);
        }
        let slice =
            |x: Value, ranges: Vec<SliceDim>| if ranges == whole(x) { Ok(x) } else { b.slice(x, ranges) };
        let operands = [slice(self.input, elements)?, slice(self.kernel, taps)?];
        split_if_deep(
            b,
            Op::Convolution { dims: dims.into(), dtype: result.dtype },
            operands,
            [false; 2],
            result,
        )
    }
}

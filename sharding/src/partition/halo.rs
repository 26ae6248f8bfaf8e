//! Halo exchange: gives each part of a split dimension a range of it other than its own tile.
//! Slices, pads, reversals, joins, updates, windows and convolutions all come down to this.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use xlift_hlo::{Collective, CollectiveKind, DType, Op, PadDim, Result, Value, WindowDim};

use super::device::Device;
use crate::layout::{Atom, holder, part_at, parts};

/// An exchange of more permutes than this gathers the dimension instead. Each permute lists every device, so
/// they would cost the square of their number.
const MAX_ROUNDS: usize = 32;

/// Part `p` wants the `len` elements from `first + p * step`.
#[derive(Clone, Copy)]
pub struct Want {
    pub first: i64,
    pub step: i64,
    pub len: usize,
    /// The number of real elements. Those outside it are `fill`, or anything if there is none.
    pub size: usize,
    pub fill: Option<Value>,
}

impl Want {
    /// Tiles of `len` elements, of the tensor as it would be if it began `shift` elements later.
    pub fn shifted(size: usize, shift: i64, len: usize) -> Self {
        Self { first: -shift, step: len as i64, len, size, fill: None }
    }

    fn start(self, part: usize) -> i64 {
        self.first + part as i64 * self.step
    }

    /// The real elements that a part wants.
    fn real(self, part: usize) -> Range<usize> {
        let clip = |index: i64| index.clamp(0, self.size as i64) as usize;
        clip(self.start(part))..clip(self.start(part) + self.len as i64)
    }

    /// The parts that hold those elements, if each holds `tile`.
    fn sources(self, part: usize, tile: usize) -> Range<usize> {
        let real = self.real(part);
        if real.is_empty() { 0..0 } else { real.start / tile..real.end.div_ceil(tile) }
    }

    /// Sorts a transfer into a round in which each part sends and receives at most once.
    fn round(self, source: usize, target: usize) -> i64 {
        source as i64 - self.step.signum() * target as i64
    }
}

/// One permute: a range of each source's tile, and the source of each target.
struct Round {
    range: Range<usize>,
    sources: Vec<Option<usize>>,
}

/// What each device receives, and where in that each part's range begins, unless none of it is real.
type Received = (Value, Vec<Option<i64>>);

impl Device<'_> {
    pub fn exchange_halo(&self, x: Value, dim: usize, split: &[Atom], want: Want) -> Result<Value> {
        let (b, count) = (self.b, parts(split));
        let tile = b.dims(x)[dim];
        let rounds =
            (0..count).flat_map(|part| want.sources(part, tile).map(move |source| want.round(source, part)));
        let (joined, offsets) = match rounds.unique().nth(MAX_ROUNDS) {
            None => self.receive_in_rounds(x, dim, split, want)?,
            Some(_) => self.receive_all(x, dim, split, want)?,
        };
        let (total, offset) = (b.dims(joined)[dim] as i64, |part: usize| offsets[part]);
        let (least, most) = (0..count).filter_map(offset).minmax().into_option().unwrap_or((0, 0));
        let (low, high) = (-least, most + want.len as i64 - total);
        let fill = want.fill.unwrap_or_else(|| b.scalar_like(x, 0));
        let mut result =
            if (low, high) == (0, 0) { joined } else { b.pad_dim(joined, fill, dim, low, high)? };
        if least < most {
            let start = self.number(DType::I64, split, |part| offset(part).unwrap_or(least) - least)?;
            result = self.slice_at(result, dim, start, want.len)?;
        }

        // Past the ends of the tensor a device has received nothing, and so holds zeros.
        let only_zeros = want.size == tile * count && (0..count).all(|part| offset(part).is_some());
        if want.fill.is_none() || (only_zeros && self.is_zero(fill)) {
            return Ok(result);
        }
        self.select_range([result, fill], dim, split, |part| {
            -want.start(part)..want.size as i64 - want.start(part)
        })
    }

    fn receive_in_rounds(&self, x: Value, dim: usize, split: &[Atom], want: Want) -> Result<Received> {
        let (b, count, tile) = (self.b, parts(split), self.b.dims(x)[dim]);
        let mut rounds: BTreeMap<i64, Round> = BTreeMap::new();
        for (target, real) in (0..count).map(|part| (part, want.real(part))) {
            for source in want.sources(target, tile) {
                let range = real.start.saturating_sub(source * tile)..tile.min(real.end - source * tile);
                let new = || Round { range: range.clone(), sources: vec![None; count] };
                let round = rounds.entry(want.round(source, target)).or_insert_with(new);
                round.range = round.range.start.min(range.start)..round.range.end.max(range.end);
                round.sources[target] = Some(source);
            }
        }

        // The pieces are joined in order. `origins` has where each round's tiles would begin in the result.
        let (mut pieces, mut origins, mut total) = (Vec::new(), BTreeMap::new(), 0);
        for (&key, Round { range, sources }) in &rounds {
            let piece = if range.len() == tile { x } else { b.slice_dim(x, dim, range.clone())? };
            let pair = |target| Some((holder(split, sources[part_at(split, target)]?, target), target));
            let is_own = key == 0 && want.step > 0;
            pieces.push(if is_own {
                piece
            } else {
                self.permute(piece, (0..self.grid.size()).filter_map(pair))?
            });
            origins.insert(key, total - range.start as i64);
            total += range.len() as i64;
        }
        let joined = match pieces[..] {
            [] => b.slice_dim(x, dim, 0..0)?,
            [only] => only,
            _ => b.concatenate(&pieces, dim)?,
        };
        let offset = |part: usize| {
            let source = want.sources(part, tile).next()?;
            Some(origins[&want.round(source, part)] + want.start(part) - (source * tile) as i64)
        };
        Ok((joined, (0..count).map(offset).collect()))
    }

    fn receive_all(&self, x: Value, dim: usize, split: &[Atom], want: Want) -> Result<Received> {
        let (kind, groups) = (CollectiveKind::AllGather { dim }, self.grid.groups(split));
        let is_whole = groups.len() == 1;
        let gathered = self.collective(Collective { kind, groups, combiner: None }, x, is_whole)?;
        let offset = |part: usize| (!want.real(part).is_empty()).then(|| want.start(part));
        Ok((gathered, (0..parts(split)).map(offset).collect()))
    }

    fn is_zero(&self, scalar: Value) -> bool {
        matches!(self.b.func().producer(scalar).map(|node| &node.op), Some(Op::Constant(tensor)) if tensor.bits(0) == 0)
    }

    /// As [`Self::exchange_halo`], once `interior` copies of the fill stand between the real elements.
    pub fn dilated_halo(
        &self,
        x: Value,
        dim: usize,
        split: &[Atom],
        interior: usize,
        want: Want,
    ) -> Result<Value> {
        let Some(fill) = want.fill.filter(|_| interior > 0) else {
            return self.exchange_halo(x, dim, split, want);
        };
        let gaps = PadDim { low: 0, high: interior as i64, interior };
        let spread = self.b.pad(
            x,
            fill,
            (0..self.b.rank(x)).map(|d| if d == dim { gaps } else { PadDim::default() }),
        )?;
        self.exchange_halo(spread, dim, split, Want { size: (want.size - 1) * (interior + 1) + 1, ..want })
    }
}

/// What a part reads for `positions` positions of `window`, when each part begins `step` after the last.
/// The window that is returned slides over exactly that.
pub fn under_window(
    window: WindowDim,
    positions: usize,
    step: usize,
    size: usize,
    fill: Value,
) -> (Want, WindowDim) {
    let len = (positions - 1) * window.stride + (window.size - 1) * window.dilation + 1;
    let want = Want { first: -window.low, step: step as i64, len, size, fill: Some(fill) };
    (want, WindowDim { low: 0, high: 0, base_dilation: 1, ..window })
}

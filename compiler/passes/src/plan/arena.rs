//! Gives offsets to buffers so that those which are never live together share memory.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

/// Buffers start on cache lines of their own. A size too large for any machine stays too large.
pub(super) fn aligned(bytes: usize) -> usize {
    bytes.min(1 << 60).next_multiple_of(64)
}

#[derive(Clone, Copy)]
pub(super) struct Lifetime {
    pub bytes: usize,
    pub first: usize,
    pub last: usize,
}

/// Each buffer's offset, and the size of the whole. A buffer takes the smallest gap that holds it.
pub(super) fn pack(buffers: &[Lifetime]) -> (Vec<usize>, usize) {
    let events = buffers.iter().enumerate().filter(|(_, buffer)| buffer.bytes > 0);
    let events = events.flat_map(|(i, buffer)| {
        [(buffer.first, false, usize::MAX - buffer.bytes, i), (buffer.last, true, 0, i)]
    });
    let (mut offsets, mut arena) = (vec![0; buffers.len()], Arena::default());
    for (_, ends, _, i) in events.sorted_unstable() {
        if ends {
            arena.free(offsets[i], aligned(buffers[i].bytes));
        } else {
            offsets[i] = arena.take(aligned(buffers[i].bytes));
        }
    }
    (offsets, arena.end)
}

#[derive(Default)]
struct Arena {
    gaps_by_offset: BTreeMap<usize, usize>,
    gaps_by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Arena {
    fn take(&mut self, bytes: usize) -> usize {
        let fitting = self.gaps_by_size.range((bytes, 0)..).next().map(|&(_, offset)| offset);
        let at_end = self.gaps_by_offset.last_key_value().filter(|&(offset, size)| offset + size == self.end);
        let offset = fitting.or(at_end.map(|(&offset, _)| offset)).unwrap_or(self.end);
        let size = self.remove_gap(offset);
        self.add_gap(offset + bytes, size.saturating_sub(bytes));
        self.end = aligned(self.end.max(offset + bytes));
        offset
    }

    fn free(&mut self, mut offset: usize, mut bytes: usize) {
        bytes += self.remove_gap(offset + bytes);
        if let Some((&before, &size)) = self.gaps_by_offset.range(..offset).next_back()
            && before + size == offset
        {
            (offset, bytes) = (before, bytes + self.remove_gap(before));
        }
        self.add_gap(offset, bytes);
    }

    fn add_gap(&mut self, offset: usize, size: usize) {
        if size > 0 {
            self.gaps_by_offset.insert(offset, size);
            self.gaps_by_size.insert((size, offset));
        }
    }

    /// Returns the size of the gap at this offset, which is 0 if there is none.
    fn remove_gap(&mut self, offset: usize) -> usize {
        let size = self.gaps_by_offset.remove(&offset).unwrap_or(0);
        self.gaps_by_size.remove(&(size, offset));
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_buffers_never_overlap_and_dead_ones_are_reused() {
        let lifetime = |i: usize| Lifetime { bytes: 1 + i * 7919 % 1000, first: i, last: i + i * 31 % 5 };
        let buffers = (0..200).map(lifetime).collect_vec();
        let (offsets, total) = pack(&buffers);
        for [(a, at), (b, other)] in buffers.iter().zip(&offsets).array_combinations() {
            assert!(a.last < b.first || at + a.bytes <= *other || other + b.bytes <= *at);
        }
        assert!(total <= 8 * 1024, "{total}");
    }
}

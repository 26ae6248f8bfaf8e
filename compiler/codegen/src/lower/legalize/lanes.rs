//! Moves between lanes. Single lanes only enter and leave vectors of at most 16 bytes.

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Legal, Parts};
use crate::kir::{Elem, Value};
use crate::lower::wide;

type Pattern = SmallVec<usize, 8>;

impl Legal<'_> {
    pub(super) fn extract(self, x: Value, lane: usize) -> Value {
        let half = 16 / x.elem().bytes();
        if lane < half {
            self.b.extract(x, lane)
        } else {
            self.b.extract(self.b.slice(x, half, half), lane - half)
        }
    }

    pub(super) fn lane_of(self, parts: &[Value], lane: usize) -> Value {
        self.extract(parts[lane / parts[0].lanes()], lane % parts[0].lanes())
    }

    pub(super) fn build(self, lanes: &[Value]) -> Value {
        if lanes.len() * lanes[0].elem().bytes() <= 16 {
            return self.b.build(lanes);
        }
        let (low, high) = lanes.split_at(lanes.len() / 2);
        self.b.concat(self.b.build(low), self.b.build(high))
    }

    pub(super) fn mask_bits(self, parts: &[Value]) -> Value {
        let b = self.b;
        let placed = parts.iter().enumerate().map(|(i, &part)| b.shl(b.mask_bits(part), i * part.lanes()));
        placed.fold(b.i64(0), |all, bits| b.or(all, bits))
    }

    pub(super) fn shuffle(self, sources: &[Value], indices: &[u64]) -> Parts {
        let had = sources[0].lanes();
        let lanes = self.part(sources[0].ty().with_lanes(indices.len())).lanes();
        let part = |indices: &[u64]| {
            let picks = indices.iter().map(|&index| (sources[index as usize / had], index as usize % had));
            let picks: SmallVec<_, 8> = picks.collect();
            if sources[0].elem().is_narrow() { self.pick_narrow(&picks) } else { self.pick(&picks) }
        };
        indices.chunks(lanes).map(part).collect()
    }

    /// One register from lanes of any number of others.
    fn pick(self, picks: &[(Value, usize)]) -> Value {
        let (b, x) = (self.b, picks[0].0);
        let y = picks.iter().map(|&(source, _)| source).find(|&source| source != x).unwrap_or(x);
        if picks.iter().all(|&(source, _)| source == x || source == y) {
            let index = |&(source, lane): &(Value, usize)| if source == x { lane } else { x.lanes() + lane };
            return self.shuffle_pair(x, y, &picks.iter().map(index).collect::<Pattern>());
        }
        // Moves between the halves of a register are slow, so each half is made apart, from halves.
        let half = 16 / x.elem().bytes();
        let in_half =
            |&(source, lane): &(Value, usize)| (b.slice(source, lane / half * half, half), lane % half);
        let halves =
            picks.chunks(half).map(|picks| match picks.iter().map(in_half).collect::<SmallVec<_, 4>>()[..] {
                [first, second, third, fourth] => {
                    let doubled = |p: (Value, usize), q: (Value, usize)| match p.0 == q.0 {
                        true => [p, q],
                        false => [0, 2].map(|lane| (self.pick(&[p, p, q, q]), lane)),
                    };
                    self.pick(&[doubled(first, second), doubled(third, fourth)].concat())
                }
                ref pair => self.pick(pair),
            });
        halves.reduce(|low, high| b.concat(low, high)).expect("a vector has lanes")
    }

    fn blend(self, x: Value, y: Value, takes_y: impl Fn(usize) -> bool) -> Value {
        self.b.shuffle_by(x, y, x.lanes(), |lane| lane + if takes_y(lane) { x.lanes() } else { 0 })
    }

    /// Breaks a shuffle that the wide lowering has no instruction for into ones that it has.
    fn shuffle_pair(self, x: Value, y: Value, pattern: &[usize]) -> Value {
        let (b, had, lanes) = (self.b, x.lanes(), pattern.len());
        let pattern: Pattern =
            pattern.iter().map(|index| if x == y { index % had } else { *index }).collect();
        let is_direct = |pattern: &[usize]| wide::has_shuffle(x.ty(), pattern);
        if !self.abilities.wide || is_direct(&pattern) {
            return b.shuffle(x, y, &pattern);
        }
        if x == y {
            // Only 32-bit lanes get here: any order of four 64-bit lanes has an instruction.
            let indices = pattern.iter().cycle().take(8).map(|&index| index as u64).collect_vec();
            let table = if had == 8 { x } else { b.shuffle_by(x, x, 8, |lane| lane % had) };
            return b.slice(b.permute(table, b.lane_constants(Elem::I32, &indices)), 0, lanes);
        }
        if had == lanes && x.ty().bytes() == 32 {
            // Deinterleaving is a shuffle within halves followed by swapping the middle quarters.
            let quarter = lanes / 4;
            let swapped = |lane: usize| [0, 2, 1, 3][lane / quarter] * quarter + lane % quarter;
            let within: Pattern = (0..lanes).map(|lane| pattern[swapped(lane)]).collect();
            if is_direct(&within) {
                let within = b.shuffle(x, y, &within);
                return b.shuffle_by(within, within, lanes, swapped);
            }
            // Interleaving makes each half of the result in the same half of a register, and joins them.
            let half = lanes / 2;
            let side = pattern[0] % had / half;
            let doubled = |picks: &[usize]| -> Pattern {
                let moved = |to: usize| picks.iter().map(move |index| index - side * half + to * half);
                moved(0).chain(moved(1)).collect()
            };
            if pattern.iter().all(|index| index % had / half == side) {
                let [low, high] = [&pattern[..half], &pattern[half..]].map(doubled);
                if is_direct(&low) && is_direct(&high) {
                    let (low, high) = (b.shuffle(x, y, &low), b.shuffle(x, y, &high));
                    return b.shuffle_by(low, high, lanes, |lane| {
                        lane / half * lanes + side * half + lane % half
                    });
                }
            }
        }
        let from = |source, is_own: &dyn Fn(usize) -> bool| {
            let index = |(lane, &index): (usize, &usize)| if is_own(index) { index } else { lane };
            self.shuffle_pair(source, source, &pattern.iter().enumerate().map(index).collect::<Pattern>())
        };
        self.blend(from(x, &|index| index < had), from(y, &|index| index >= had), |lane| pattern[lane] >= had)
    }

    /// Looks in each register of the table, and lets the higher bits of the indices choose among them.
    pub(super) fn permute(self, table: &[Value], indices: Value) -> Value {
        let (b, elem, lanes) = (self.b, table[0].elem(), indices.lanes());
        if lanes == 1 {
            return b.extract(self.permute(table, b.splat(indices, table[0].lanes())), 0);
        }
        let register = self.abilities.vector_bytes() / elem.bytes();
        let (mut candidates, mut bit): (Vec<Value>, usize) = if self.abilities.permute {
            let filled = |x: Value| b.shuffle_by(x, x, register, |lane| lane % x.lanes());
            let mut words = filled(indices);
            if elem.bytes() == 8 {
                let low = b.shl(b.and(words, 3), 1);
                words = b.bitcast(b.or(low, b.shl(b.or(low, 1), 32)), Elem::I32);
            }
            let look_up = |&part| b.bitcast(b.permute(b.bitcast(filled(part), Elem::I32), words), elem);
            (table.iter().map(|part| b.slice(look_up(part), 0, lanes)).collect(), register)
        } else {
            let entries = |&part: &Value| {
                (0..part.lanes()).map(move |entry| b.shuffle_by(part, part, lanes, |_| entry))
            };
            (table.iter().flat_map(entries).collect(), 1)
        };
        while candidates.len() > 1 {
            let is_clear = b.eq(b.and(indices, bit), 0);
            candidates = candidates.chunks(2).map(|pair| b.select(is_clear, pair[0], pair[1])).collect();
            bit *= 2;
        }
        candidates[0]
    }
}

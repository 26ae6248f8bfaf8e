//! Operations that move data between lanes.

use itertools::Itertools;
use smallvec::SmallVec;

use super::Builder;
use crate::kir::{Elem, Inst, Op, Ty, Value};

impl Builder {
    /// A scalar in every lane. A value that already has that many lanes is returned as it is.
    pub fn splat(&self, a: Value, lanes: usize) -> Value {
        self.splat_as(a.ty().with_lanes(lanes), a)
    }

    pub(super) fn splat_as(&self, ty: Ty, a: Value) -> Value {
        if a.lanes() == ty.lanes() {
            return a;
        }
        assert_eq!(a.lanes(), 1, "operands differ in their number of lanes");
        self.as_bits(a).map_or_else(|| self.pure(Op::Splat, ty, &[a]), |bits| self.from_bits(ty, bits))
    }

    pub fn extract(&self, a: Value, lane: usize) -> Value {
        assert!(lane < a.lanes());
        let known = self.so_far().lane_bits(a, lane);
        match (known, self.op(a)) {
            _ if a.lanes() == 1 => a,
            (Some(bits), _) => self.from_bits(a.ty().scalar(), bits),
            (_, Op::Splat) => self.so_far().inst(a).args[0],
            (_, Op::Build) => self.so_far().inst(a).args[lane],
            _ => self.pure(Op::Extract(lane as u8), a.ty().scalar(), &[a]),
        }
    }

    /// The vector of the given scalars.
    pub fn build(&self, lanes: &[Value]) -> Value {
        let first = lanes[0];
        assert!(lanes.iter().all(|lane| lane.ty() == first.ty().scalar()), "lanes are scalars of one type");
        if lanes.iter().all(|&lane| lane == first) {
            return self.splat(first, lanes.len());
        }
        match lanes.iter().map(|&lane| self.as_bits(lane)).collect::<Option<Vec<_>>>() {
            Some(bits) => self.lane_constants(first.elem(), &bits),
            None => self.pure(Op::Build, first.ty().with_lanes(lanes.len()), lanes),
        }
    }

    /// One lane for each index, which counts through `a` and then `b`.
    pub fn shuffle(&self, a: Value, b: Value, indices: &[usize]) -> Value {
        let lanes = a.lanes();
        assert!(a.ty() == b.ty() && indices.iter().all(|&index| index < 2 * lanes));
        let source = |index: usize| if index < lanes { a } else { b };
        let is_uniform = |value| matches!(self.op(value), Op::Splat | Op::Const(_));
        let (a, b) =
            match indices.iter().map(|&index| source(index)).find(|&other| other != source(indices[0])) {
                Some(_) => (a, b),
                None => (source(indices[0]), source(indices[0])),
            };
        let is_known = (a == b && is_uniform(a)) || (self.op(a).is_constant() && self.op(b).is_constant());
        if is_known || lanes == 1 || indices.len() == 1 {
            let picked: Vec<_> =
                indices.iter().map(|&index| self.extract(source(index), index % lanes)).collect();
            return self.build(&picked);
        }
        let modulus = if a == b { lanes } else { 2 * lanes };
        let pattern: SmallVec<u64, 16> = indices.iter().map(|index| (index % modulus) as u64).collect();
        if pattern.iter().copied().eq(0..lanes as u64) {
            return a;
        }
        self.pure(Op::Shuffle(self.list(&pattern)), a.ty().with_lanes(indices.len()), &[a, b])
    }

    /// One lane for each pick of a vector and its lane. The vectors have one type.
    pub fn pick(&self, picks: &[(Value, usize)]) -> Value {
        let sources: SmallVec<Value, 4> = picks.iter().map(|&(source, _)| source).unique().collect();
        let index = |&(source, lane): &(Value, usize)| {
            sources.iter().take_while(|&&other| other != source).count() * source.lanes() + lane
        };
        if sources.len() <= 2 {
            return self
                .shuffle_by(sources[0], sources[sources.len() - 1], picks.len(), |k| index(&picks[k]));
        }
        let pattern: SmallVec<u64, 16> = picks.iter().map(|pick| index(pick) as u64).collect();
        self.pure(Op::Shuffle(self.list(&pattern)), sources[0].ty().with_lanes(picks.len()), &sources)
    }

    /// The first lane of each vector, then the second of each and so on, in as many vectors. Only every `step`th
    /// lane counts.
    pub fn interleave(&self, vectors: &[Value], step: usize) -> Vec<Value> {
        if vectors.len() == 1 && step == 1 {
            return vectors.to_vec();
        }
        // Lanes that were only picked apart come straight from where they were.
        let origin = |(lane, &vector): (usize, &Value)| {
            let function = self.so_far();
            match function.inst(vector) {
                &Inst { op: Op::Shuffle(list), ty, ref args } if args[0].ty() == ty => {
                    let index = function.list(list)[lane] as usize;
                    (args[index / ty.lanes()], index % ty.lanes())
                }
                _ => (vector, lane),
            }
        };
        let picks =
            (0..vectors[0].lanes()).step_by(step).cartesian_product(vectors).map(origin).collect_vec();
        picks.chunks(vectors[0].lanes() / step).map(|picks| self.pick(picks)).collect()
    }

    /// `lanes` consecutive lanes.
    pub fn slice(&self, a: Value, start: usize, lanes: usize) -> Value {
        assert!(start + lanes <= a.lanes());
        self.shuffle_by(a, a, lanes, |lane| start + lane)
    }

    pub fn concat(&self, low: Value, high: Value) -> Value {
        self.shuffle_by(low, high, 2 * low.lanes(), |lane| lane)
    }

    pub fn reverse(&self, a: Value) -> Value {
        self.shuffle_by(a, a, a.lanes(), |lane| a.lanes() - 1 - lane)
    }

    /// Transposes a square of as many vectors as each has lanes.
    pub fn transpose(&self, rows: &[Value]) -> Vec<Value> {
        let n = rows.len();
        assert!(rows.iter().all(|row| row.lanes() == n), "only a square is transposed");
        let mut rows = rows.to_vec();
        // Each round trades one bit of the row number for one of the lane number, in a form that takes one
        // instruction. Four 32-bit lanes do that by interleaving, which leaves two bits of the row swapped.
        let interleaves = n >= 4 && rows[0].elem().bytes() == 4;
        for bit in (0..n.ilog2()).map(|log| 1 << log) {
            for low in (0..n).filter(|row| row & bit == 0) {
                let (a, b) = (rows[low], rows[low + bit]);
                for half in 0..2 {
                    rows[low + half * bit] = self.shuffle_by(a, b, n, |lane| {
                        let from = if lane & bit == 0 { 0 } else { n };
                        if interleaves && bit == 1 {
                            from + (lane & !3) + 2 * half + (lane & 2) / 2
                        } else {
                            from + (lane & !bit) + half * bit
                        }
                    });
                }
            }
        }
        if interleaves {
            rows.chunks_mut(4).for_each(|four| four.swap(1, 2));
        }
        rows
    }

    /// Looks up a lane of `table` for each lane of `indices`, which wrap around.
    pub fn permute(&self, table: Value, indices: Value) -> Value {
        assert_eq!(indices.elem(), table.elem().int(), "indices are as wide as the table's lanes");
        if !table.ty().is_vector() {
            return self.splat(table, indices.lanes());
        }
        self.pure(Op::Permute, table.ty().with_lanes(indices.lanes()), &[table, indices])
    }

    /// Combines all lanes into a scalar, by halving. `combine` works on vectors.
    pub fn fold_lanes(&self, mut a: Value, mut combine: impl FnMut(Value, Value) -> Value) -> Value {
        while a.lanes() > 4 {
            let half = a.lanes() / 2;
            a = combine(self.slice(a, 0, half), self.slice(a, half, half));
        }
        for distance in [2, 1] {
            if distance < a.lanes() {
                a = combine(a, self.shuffle_by(a, a, a.lanes(), |lane| lane ^ distance));
            }
        }
        self.extract(a, 0)
    }

    /// An `I64` scalar with one bit for each lane of a mask.
    pub fn mask_bits(&self, mask: Value) -> Value {
        assert!(!mask.elem().is_float(), "a mask is an integer");
        if mask.ty().is_vector() {
            self.pure(Op::MaskBits, Ty::I64, &[mask])
        } else {
            self.and(self.convert(mask, Ty::I64.elem), 1)
        }
    }

    /// A scalar mask that says whether any lane of a mask is set.
    pub fn any(&self, mask: Value) -> Value {
        if !mask.ty().is_vector() {
            return mask;
        }
        let mask = if mask.elem().is_narrow() { self.ne(self.bitcast(mask, Elem::I32), 0) } else { mask };
        self.ne(self.mask_bits(self.narrowed(mask, |a, b| self.or(a, b))), 0)
    }

    /// A scalar mask that says whether every lane of a mask is set.
    pub fn all(&self, mask: Value) -> Value {
        if !mask.ty().is_vector() {
            return mask;
        }
        let mask = self.narrowed(mask, |a, b| self.and(a, b));
        self.eq(self.mask_bits(mask), (1 << mask.lanes()) - 1)
    }

    /// Combines the halves of a vector until it fits the widest register.
    fn narrowed(&self, mut a: Value, combine: impl Fn(Value, Value) -> Value) -> Value {
        while a.ty().bytes() > 32 {
            let half = a.lanes() / 2;
            a = combine(self.slice(a, 0, half), self.slice(a, half, half));
        }
        a
    }

    pub(crate) fn shuffle_by(
        &self,
        a: Value,
        b: Value,
        lanes: usize,
        index: impl Fn(usize) -> usize,
    ) -> Value {
        self.shuffle(a, b, &(0..lanes).map(index).collect::<SmallVec<usize, 16>>())
    }
}

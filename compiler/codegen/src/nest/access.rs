//! Index arithmetic, and the loads and stores that follow from how an address moves between lanes.

use itertools::Itertools;
use xlift_hlo::{Binary, DType};
use xlift_passes::nest::{Expr, ExprId, Index, Schedule, Store};

use super::{Emitter, Lanes};
use crate::element;
use crate::kir::{Builder, Elem, Mem, Value};

type Terms = Vec<(ExprId, i64)>;

impl Emitter<'_> {
    /// The value of an index in the first lane. No term but the variable itself may vary between lanes.
    pub(super) fn index(&self, index: &Index) -> Value {
        self.offset(self.b.i64(0), index.terms.iter().copied(), index.constant, 1)
    }

    /// Adds the terms of outer loops first, so that each partial sum can be hoisted.
    fn offset(
        &self,
        base: Value,
        terms: impl Iterator<Item = (ExprId, i64)>,
        constant: i64,
        scale: i64,
    ) -> Value {
        let depth = |term| self.open.borrow().iter().rposition(|&var| self.exprs.depends(term, var));
        let terms = terms.sorted_by_key(|&(term, _)| depth(term));
        let sum = terms.fold(base, |sum, (term, step)| {
            self.b.add(sum, self.b.mul(self.value(term), step.wrapping_mul(scale)))
        });
        self.b.add(sum, constant.wrapping_mul(scale))
    }

    /// The quotient or remainder of a number that is not negative.
    pub(super) fn divide(&self, op: Binary, value: Value, divisor: i64) -> Value {
        let dtype = if value.elem() == Elem::I32 { DType::U32 } else { DType::U64 };
        element::binary(self.b, op, dtype, value, element::constant(self.b, dtype, divisor as u64))
    }

    /// The value of an index in every lane. Lanes that are not elements repeat the last one that is.
    pub(super) fn positions(&self, index: &Index, dtype: DType) -> Value {
        let (b, elem) = (self.b, element::register(dtype));
        let (varying, uniform) = self.by_lanes(index);
        let uniform = b.convert(self.offset(b.i64(0), uniform.into_iter(), index.constant, 1), elem);
        let Some(Lanes { var, lanes, count }) = self.lanes.get().filter(|_| !varying.is_empty()) else {
            return uniform;
        };
        varying.into_iter().fold(uniform, |sum, (term, step)| {
            let term = match &self.exprs[term] {
                Expr::Div(inner, divisor) => self.divide_lanes(term, Binary::Div, inner, *divisor),
                Expr::Mod(inner, divisor) => self.divide_lanes(term, Binary::Rem, inner, *divisor),
                Expr::Dynamic { value, .. } => {
                    element::convert(b, self.exprs.dtype(*value), dtype, self.value(*value))
                }
                _ => {
                    let steps = (0..lanes).map(|lane| lane.min(count - 1) as u64).collect_vec();
                    b.add(b.convert(self.value(var), elem), b.lane_constants(elem, &steps))
                }
            };
            b.add(sum, b.mul(b.convert(term, elem), step))
        })
    }

    /// A quotient or remainder that varies between lanes. Later ones are built on it, so it is remembered.
    fn divide_lanes(&self, term: ExprId, op: Binary, index: &Index, divisor: i64) -> Value {
        self.values[term.index()].get().unwrap_or_else(|| {
            let value = self.divide(op, self.positions(index, self.holding(index, 1)), divisor);
            self.define(term, value);
            value
        })
    }

    /// The terms that vary between lanes, and the others.
    fn by_lanes(&self, index: &Index) -> (Terms, Terms) {
        index.terms.iter().partition(|&&(term, _)| self.lanes_of(term).is_some())
    }

    /// The narrower integer type that holds every value of an index, times `scale`.
    fn holding(&self, index: &Index, scale: usize) -> DType {
        let (low, high) = self.exprs.range(index);
        if low.abs().max(high).saturating_mul(scale as i64) <= i32::MAX.into() {
            DType::I32
        } else {
            DType::I64
        }
    }

    pub(super) fn address(&self, pointer: usize, index: &Index, dtype: DType) -> Value {
        self.offset(
            self.call.pointers[pointer],
            index.terms.iter().copied(),
            index.constant,
            dtype.bytes() as i64,
        )
    }

    pub(super) fn load(&self, id: ExprId, pointer: usize, index: &Index) -> Value {
        let (b, dtype) = (self.b, self.exprs.dtype(id));
        if let Some(&Some((known, value))) = self.known.get(pointer)
            && (known, index.as_constant()) == (dtype, Some(0))
        {
            return value;
        }
        let size = dtype.bytes() as i64;
        let raw =
            |address, lanes, count| self.raw_load(dtype, address, lanes, count, pointer < self.body.inputs);
        let Some(Lanes { var, lanes, count }) = self.lanes_of(id) else {
            return element::loaded(b, dtype, raw(self.address(pointer, index, dtype), 1, 1));
        };
        let Some(stride) = self.exprs.stride(index, var) else {
            let (varying, uniform) = self.by_lanes(index);
            let base = self.offset(self.call.pointers[pointer], uniform.into_iter(), index.constant, size);
            let varying = Index { terms: varying.into(), constant: 0 };
            let offsets = b.mul(self.positions(&varying, self.holding(&varying, dtype.bytes())), size);
            return element::gather(b, dtype, base, offsets);
        };
        let first = self.address(pointer, index, dtype);
        let is_whole = count == lanes && self.narrow().is_none() && pointer < self.body.inputs;
        if let Some(bits) = is_whole.then(|| spread_out(b, first, dtype, stride, lanes)).flatten() {
            return element::decode(b, dtype, bits);
        }
        let at = |elements: i64| b.add(first, elements * size);
        let loaded = match stride {
            1 => raw(first, lanes, count),
            -1 if count == lanes => b.reverse(raw(at(1 - lanes as i64), lanes, lanes)),
            2.. if count == lanes && Schedule::shuffles(stride, self.narrow().is_some()) => {
                let (start, span) = self.run_around(pointer, index, stride);
                // The last load starts early enough to end on the last element that is needed.
                let (lanes, last) = (lanes as i64, (lanes as i64 - 1) * stride + span - lanes as i64);
                let starts = (0..stride).map(|k| (k * lanes).min(last)).collect_vec();
                let vectors = starts.iter().map(|offset| raw(at(start + offset), count, count)).collect_vec();
                let pick = |lane: i64| {
                    let place = lane * stride - start;
                    (vectors[(place / lanes) as usize], (place - starts[(place / lanes) as usize]) as usize)
                };
                b.pick(&(0..lanes).map(pick).collect_vec())
            }
            _ => b.build(
                &(0..lanes).map(|lane| raw(at(lane.min(count - 1) as i64 * stride), 1, 1)).collect_vec(),
            ),
        };
        element::loaded(b, dtype, loaded)
    }

    /// Neighbouring elements, for [`element::loaded`] to finish.
    pub(super) fn raw_load(
        &self,
        dtype: DType,
        address: Value,
        lanes: usize,
        count: usize,
        invariant: bool,
    ) -> Value {
        match self.narrow().filter(|_| lanes > 1) {
            Some(ty) => element::load_narrow(self.b, dtype, address, ty, invariant),
            None => self.b.load(Mem { invariant, ..element::mem(dtype, lanes).count(count) }, address),
        }
    }

    /// The neighbouring elements, fewer than `stride` apart, that are loaded along with the one at `index`: how
    /// far from it they start, and how many they span. Their loads share their vectors.
    fn run_around(&self, pointer: usize, index: &Index, stride: i64) -> (i64, i64) {
        // Another load may be under a branch that keeps it inside the tensor.
        if self.body.bounds().next().is_some() {
            return (0, 1);
        }
        let distances = self.exprs.ids().filter_map(|id| match &self.exprs[id] {
            Expr::Load { pointer: other, address } if (*other, &address.terms) == (pointer, &index.terms) => {
                Some(address.constant - index.constant)
            }
            _ => None,
        });
        let runs = distances.sorted_unstable().map(|distance| (distance, 1)).coalesce(|run, next| {
            if next.0 - run.0 < stride { Ok((run.0, next.0 - run.0 + 1)) } else { Err((run, next)) }
        });
        runs.take_while(|&(start, _)| start <= 0).last().expect("the load is among them")
    }

    /// `stores` are to neighbouring elements of one output.
    pub(super) fn store(&self, stores: &[Store], values: &[Value]) {
        let (b, Store { pointer, address, value }) = (self.b, &stores[0]);
        let dtype = self.exprs.dtype(*value);
        let first = self.address(*pointer, address, dtype);
        let put = |place: i64, value| {
            element::store(b, dtype, b.add(first, place * dtype.bytes() as i64), value, 1)
        };
        let Some(Lanes { var, lanes, count }) = self.lanes.get() else {
            return (0..).zip(values).for_each(|(place, &value)| put(place, value));
        };
        let (stride, vectors) =
            (address.coefficient(var), values.iter().map(|&value| self.widen(value, lanes)));
        if stride == values.len() as i64 {
            return element::store_interleaved(b, dtype, first, &vectors.collect_vec(), count);
        }
        for (lane, (way, vector)) in (0..count).cartesian_product((0..).zip(vectors)) {
            put(lane as i64 * stride + way, b.extract(vector, lane));
        }
    }
}

/// The bits of short elements that are `stride` apart, if a load of 16 bytes holds those of four lanes.
fn spread_out(b: &Builder, first: Value, dtype: DType, stride: i64, lanes: usize) -> Option<Value> {
    const WINDOW: usize = 16;
    let size = dtype.bytes();
    let step = usize::try_from(stride).ok().filter(|&stride| stride > 1 && stride < WINDOW)? * size;
    let last = ((lanes - 1) * step + size).checked_sub(WINDOW).filter(|_| 3 * step + size <= WINDOW)?;
    let four = |lane: usize| {
        let start = last.min(lane * step);
        let window = b.bitcast(b.load(Mem::new(Elem::I32.x(4)).invariant(), b.add(first, start)), Elem::I8);
        let byte = |k: usize| if k % 4 < size { (lane + k / 4) * step + k % 4 - start } else { WINDOW };
        b.bitcast(b.shuffle_by(window, b.constant(window.ty(), 0), WINDOW, byte), Elem::I32)
    };
    (0..lanes).step_by(4).map(four).tree_reduce(|low, high| b.concat(low, high))
}

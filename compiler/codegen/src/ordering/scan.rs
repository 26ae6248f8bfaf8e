//! Running totals. The combiner has to be associative, but its operands keep their order.

use itertools::{Itertools, izip};
use xlift_hlo::DType;
use xlift_passes::ordering::{Lines, Scan};

use crate::element;
use crate::kernel::KernelCall;
use crate::kir::{Builder, Value};

pub fn scan(scan: &Scan, call: &KernelCall, b: &Builder) {
    let (inputs, starts, outputs) =
        call.pointers.chunks(scan.dtypes.len()).collect_tuple().expect("three lists");
    let wide = scan.combiner.result_types().map(|ty| ty.dtype).collect();
    let scanner = Scanner { b, scan, wide, inputs, outputs };
    let starts = scanner.load(starts, b.i64(0), 1);
    b.each(b.mul(call.lo, scan.bands_per_unit), b.mul(call.hi, scan.bands_per_unit), 1, |band| {
        if scan.lines.inner == 1 {
            scanner.along_line(band, &starts);
        } else {
            scanner.across_band(band, &starts, call.scratch);
        }
    });
}

/// Scans the lanes of `values`, on from `totals`, which are the same in all lanes. Returns the
/// running totals, and the last of those in all lanes.
///
/// Each round lets the upper half of a block take in the total of its lower half. Unlike shifting the whole
/// vector, that keeps sums of positive floats ascending.
pub fn running_totals(
    b: &Builder,
    totals: &[Value],
    mut values: Vec<Value>,
    combine: impl Fn(&[Value], &[Value]) -> Vec<Value>,
) -> (Vec<Value>, Vec<Value>) {
    let lanes = values[0].lanes();
    let pick = |values: &[Value], source: &dyn Fn(usize) -> usize| {
        values.iter().map(|&value| b.shuffle_by(value, value, lanes, source)).collect_vec()
    };
    for half in (0..lanes.ilog2()).map(|log| 1 << log) {
        let combined = combine(&pick(&values, &|lane| lane & !half | (half - 1)), &values);
        let source = |lane| if lane & half == 0 { lane } else { lanes + lane };
        values = izip!(values, combined).map(|(old, new)| b.shuffle_by(old, new, lanes, source)).collect();
    }
    (combine(totals, &values), combine(totals, &pick(&values, &|_| lanes - 1)))
}

/// The lanes of the widest vector that `count` elements fill, up to `most`. No vector has two.
fn lanes_within(count: usize, most: usize) -> usize {
    if count.min(most) < 4 { 1 } else { 1 << count.min(most).ilog2() }
}

struct Scanner<'a> {
    b: &'a Builder,
    scan: &'a Scan,
    /// The types of the totals.
    wide: Vec<DType>,
    inputs: &'a [Value],
    outputs: &'a [Value],
}

impl Scanner<'_> {
    /// Scans a contiguous line, a vector at a time.
    fn along_line(&self, line: Value, starts: &[Value]) {
        let (b, Scan { lines: Lines { length, .. }, reverse, .. }) = (self.b, self.scan);
        let is_wide = self.wide.iter().any(|dtype| dtype.bits() == 64);
        let lanes = lanes_within(*length, if is_wide { self.scan.lanes / 2 } else { self.scan.lanes });
        let step = |done: Value, totals: &[Value], lanes: usize| {
            let index =
                b.add(b.mul(line, *length), if *reverse { b.sub(length - lanes, done) } else { done });
            let orient = |values: Vec<Value>| {
                values.into_iter().map(|value| if *reverse { b.reverse(value) } else { value }).collect_vec()
            };
            let values = orient(self.load(self.inputs, index, lanes));
            let (running, totals) = running_totals(b, totals, values, |x, y| self.combine(x, y));
            self.store(index, &orient(running));
            totals
        };
        let (whole, totals) = (length / lanes * lanes, starts.iter().map(|&start| b.splat(start, lanes)));
        let totals = b.for_(0, whole, lanes, &totals.collect_vec(), |done, totals| step(done, totals, lanes));
        let totals = totals.into_iter().map(|total| b.extract(total, 0)).collect_vec();
        b.for_(whole, *length, 1, &totals, |done, totals| step(done, totals, 1));
    }

    /// Scans adjacent lines, one in each lane, with their totals in scratch memory.
    fn across_band(&self, band: Value, starts: &[Value], scratch: Value) {
        let (b, scan) = (self.b, self.scan);
        let Lines { length, inner, .. } = scan.lines;
        let lanes = lanes_within(inner, scan.lanes);
        let (outer, nth) = match scan.bands() {
            1 => (band, b.i64(0)),
            bands => (b.udiv(band, bands), b.urem(band, bands)),
        };
        let first = b.add(b.mul(outer, length * inner), b.mul(nth, scan.band));
        let width = b.select(b.eq(nth, scan.bands() - 1), scan.band + inner % scan.band, scan.band);
        let slot = |k: usize, column: Value| {
            b.index(b.add(scratch, k * scan.totals_bytes()), column, starts[k].elem().bytes())
        };
        let save = |column, totals: &[Value]| {
            totals.iter().enumerate().for_each(|(k, &total)| b.store(slot(k, column), b.splat(total, lanes)));
        };
        b.each(0, width, lanes, |column| save(column, starts));
        b.each(0, length, 1, |done| {
            let row = b.index(first, if scan.reverse { b.sub(length - 1, done) } else { done }, inner);
            b.each(0, width, lanes, |column| {
                // The last vector overlaps the one before it, and has totals of its own.
                let start = if inner % lanes == 0 { column } else { b.min(column, b.sub(width, lanes)) };
                let total = |k: usize| b.load(starts[k].ty().with_lanes(lanes), slot(k, column));
                if scan.bands() > 1 {
                    // The hardware does not follow the jump from one row of a band to the next.
                    let ahead = b.add(b.add(row, start), if scan.reverse { -2 } else { 2 } * inner as i64);
                    for (&tensor, dtype) in
                        self.inputs.iter().chain(self.outputs).zip(scan.dtypes.iter().cycle())
                    {
                        b.prefetch(b.index(tensor, ahead, dtype.bytes()));
                    }
                }
                let values = self.load(self.inputs, b.add(row, start), lanes);
                let totals = self.combine(&(0..starts.len()).map(total).collect_vec(), &values);
                save(column, &totals);
                self.store(b.add(row, start), &totals);
            });
        });
    }

    fn combine(&self, earlier: &[Value], later: &[Value]) -> Vec<Value> {
        let by_index = if self.scan.reverse { [later, earlier] } else { [earlier, later] };
        element::apply_func(self.b, &self.scan.combiner, &by_index.concat())
    }

    fn load(&self, tensors: &[Value], index: Value, lanes: usize) -> Vec<Value> {
        let b = self.b;
        let load = |(&tensor, &dtype, &wide): (_, &DType, _)| {
            let address = b.index(tensor, index, dtype.bytes());
            element::convert(b, dtype, wide, element::load(b, dtype, address, lanes, lanes))
        };
        izip!(tensors, &self.scan.dtypes, &self.wide).map(load).collect()
    }

    fn store(&self, index: Value, totals: &[Value]) {
        let b = self.b;
        for (&tensor, &dtype, &wide, &total) in izip!(self.outputs, &self.scan.dtypes, &self.wide, totals) {
            let total = element::convert(b, wide, dtype, total);
            element::store(b, dtype, b.index(tensor, index, dtype.bytes()), total, total.lanes());
        }
    }
}

//! Sorts a long line digit by digit, from the least significant.
//!
//! What moves is a 64-bit record: a position, with one word of its ranks in the upper half. To keep only the
//! start of a line, ever longer stretches are filtered against the worst element kept so far, and sorted in.

use xlift_passes::ordering::Sort;

use super::Sorter;
use crate::kir::{Builder, Elem, Ty, Value};

/// How much longer each stretch is than all before it.
const GROWTH: usize = 4;

pub fn sort(sorter: &Sorter, line: Value, digit_bits: usize) {
    let (b, sort) = (sorter.b, sorter.sort);
    let (length, keep, words) = (sort.lines.length, sort.keep, sort.words());
    let digits = Digits { b, bits: digit_bits, counts: sorter.scratch };
    let first_buffer = b.add(sorter.scratch, digits.table_bytes() * digits.per_word());
    let buffers = [first_buffer, b.add(first_buffer, 8 * length)];
    let ranks = b.add(first_buffer, 16 * length);
    let rank_at = |word: Value, position: Value| b.index(b.index(ranks, word, 4 * length), position, 4);
    let ranks_at = |position, lanes| {
        (0..words).map(|word| b.load(Elem::I32.x(lanes), rank_at(b.i64(word), position))).collect::<Vec<_>>()
    };

    let first_stretch = (GROWTH * keep).max(Sort::CHUNK).min(length);
    b.each(0, length, sort.lanes, |i| {
        let start = b.min(i, length - sort.lanes);
        for (word, rank) in sorter.ranks(sorter.read_along(line, start, sort.lanes)).into_iter().enumerate() {
            b.store(rank_at(b.i64(word), start), rank);
        }
        b.store(b.index(first_buffer, start, 8), b.add(b.iota(Elem::I64.x(sort.lanes)), start));
    });

    let sort_records = |buffers: &[Value], count: Value| {
        b.for_(0, words, 1, buffers, |round, buffers| {
            let word = b.sub(words - 1, round);
            digits.count(buffers[0], count, |position| b.load(Ty::I32, rank_at(word, position)));
            digits.distribute(buffers, count)
        })
    };
    let sorted = if first_stretch == length {
        sort_records(&buffers, b.i64(length))[0]
    } else {
        // The state is both buffers, the number of records, and how much of the line they stand for.
        let round = |state: &[Value]| {
            let buffers = sort_records(&state[..2], state[2]);
            let (from, to) = (state[3], b.min(b.mul(state[3], GROWTH), length));
            let worst = ranks_at(sorter.load_position(b.add(buffers[0], 8 * (keep - 1))), 1);
            let append = |position, count: &[Value]| {
                b.store(b.index(buffers[0], count[0], 8), position);
                vec![b.add(count[0], 1)]
            };
            let chunk = |start| ranks_at(start, Sort::CHUNK);
            let count =
                sorter.each_candidate([from, to, b.i64(0)], &[b.i64(keep)], chunk, |_| worst.clone(), append);
            vec![buffers[0], buffers[1], count[0], b.select(b.eq(from, length), 0, to)]
        };
        let start = [buffers[0], buffers[1], b.i64(first_stretch), b.i64(first_stretch)];
        b.while_(&start, |state| state[3], round)[0]
    };
    sorter.write_line(line, |place| sorter.load_position(b.index(sorted, place, 8)));
}

/// A table of counts for each digit of a word.
struct Digits<'a> {
    b: &'a Builder,
    bits: usize,
    counts: Value,
}

impl Digits<'_> {
    fn per_word(&self) -> usize {
        32usize.div_ceil(self.bits)
    }

    fn table_bytes(&self) -> usize {
        4 << self.bits
    }

    fn table(&self, digit: Value) -> Value {
        self.b.index(self.counts, digit, self.table_bytes())
    }

    /// The address of the count that a record belongs to.
    fn counter(&self, digit: Value, record: Value) -> Value {
        let b = self.b;
        let value = b.and(b.ushr(record, b.add(b.mul(digit, self.bits), 32)), (1 << self.bits) - 1);
        b.index(self.table(digit), value, 4)
    }

    /// Adds one to a record's count, and returns what it was.
    fn bump(&self, digit: Value, record: Value) -> Value {
        let (b, counter) = (self.b, self.counter(digit, record));
        let count = b.load(Ty::I32, counter);
        b.store(counter, b.add(count, 1));
        count
    }

    /// Puts a word in each record, and counts the values of its digits.
    fn count(&self, records: Value, count: Value, word_at: impl FnOnce(Value) -> Value) {
        let (b, zeros) = (self.b, self.b.constant(Elem::I32.x(32), 0));
        let end = self.table(b.i64(self.per_word()));
        b.each(self.counts, end, zeros.ty().bytes(), |address| b.store(address, zeros));
        b.each(records, b.index(records, count, 8), 8, |address| {
            let position = b.convert_unsigned(b.load(Ty::I32, address), Elem::I64);
            let word = b.convert_unsigned(b.xor(word_at(position), i32::MIN), Elem::I64);
            let record = b.or(b.shl(word, 32), position);
            b.store(address, record);
            for digit in 0..self.per_word() {
                self.bump(b.i64(digit), record);
            }
        });
    }

    /// Moves the records between the buffers once for each digit in which they differ. Returns the buffers,
    /// with the sorted one first.
    fn distribute(&self, buffers: &[Value], count: Value) -> Vec<Value> {
        let b = self.b;
        b.for_(0, self.per_word(), 1, buffers, |digit, buffers| {
            let (from, to) = (buffers[0], buffers[1]);
            let like_first = b.load(Ty::I32, self.counter(digit, b.load(Ty::I64, from)));
            let pass = || {
                self.turn_into_starts(self.table(digit));
                b.each(from, b.index(from, count, 8), 8, |address| {
                    let record = b.load(Ty::I64, address);
                    b.store(b.index(to, b.convert_unsigned(self.bump(digit, record), Elem::I64), 8), record);
                });
                vec![to, from]
            };
            b.if_(b.ne(like_first, b.convert(count, Elem::I32)), pass, || buffers.to_vec())
        })
    }

    /// Replaces each count with the sum of those before it.
    fn turn_into_starts(&self, table: Value) {
        let (b, ty) = (self.b, Elem::I32.x(8));
        b.for_(
            table,
            b.add(table, self.table_bytes()),
            ty.bytes(),
            &[b.constant(ty, 0)],
            |address, total| {
                let counts = b.load(ty, address);
                let (sums, total) =
                    super::scan::running_totals(b, total, vec![counts], |x, y| vec![b.add(x[0], y[0])]);
                b.store(address, b.sub(sums[0], counts));
                total
            },
        );
    }
}

//! Sorts a long line digit by digit, from the least significant.
//!
//! What moves is a 64-bit record: a position, with one word of its ranks, made unsigned, in the upper half. To keep only the
//! start of a line, ever longer stretches are filtered against the worst element kept so far, and sorted in.

use xlift_passes::ordering::Sort;

use super::Sorter;
use crate::kir::{Builder, Elem, Ty, Value};

/// How much longer each stretch is than all before it.
const GROWTH: usize = 4;

pub fn sort(sorter: &Sorter, line: Value, digit_bits: usize) {
    let (b, sort) = (sorter.b, sorter.sort);
    let (length, keep, words) = (sort.lines.length, sort.keep, sort.words());
    let digits = Digits {
        b,
        bits: digit_bits,
        per_word: sort.word_bits().div_ceil(digit_bits),
        counts: sorter.scratch,
    };
    let first_buffer = b.add(sorter.scratch, digits.table_bytes() * digits.per_word);
    let buffers = [first_buffer, b.add(first_buffer, 8 * length)];
    let ranks = b.add(first_buffer, 16 * length);
    let rank_at = |word: Value, position: Value| b.index(b.index(ranks, word, 4 * length), position, 4);
    let ranks_at = |position, lanes| sorter.ranks(sorter.read_along(line, position, lanes));
    let enter = |records: Value, position: Value, lanes: usize| {
        for (word, rank) in ranks_at(position, lanes).into_iter().enumerate() {
            b.store(rank_at(b.i64(word), position), b.xor(rank, i32::MIN));
        }
        b.store(records, b.add(b.iota(Elem::I64.x(lanes)), position));
    };

    let first_stretch = (GROWTH * keep).max(Sort::CHUNK).min(length);
    b.each(0, first_stretch, sort.lanes, |i| {
        let start = b.min(i, first_stretch - sort.lanes);
        enter(b.index(first_buffer, start, 8), start, sort.lanes);
    });

    let sort_records = |buffers: &[Value], count: Value| {
        b.for_(0, words, 1, buffers, |round, buffers| {
            let word = b.sub(words - 1, round);
            let sort_by_word = || {
                digits.count(buffers[0], count, |position| b.load(Ty::I32, rank_at(word, position)));
                digits.distribute(buffers, count)
            };
            // The upper words of 64-bit integers are often all the same.
            let is_needed = if words > 1 && first_stretch == length {
                varies(b, rank_at(word, b.i64(0)), length)
            } else {
                b.i64(1)
            };
            b.if_(is_needed, sort_by_word, || buffers.to_vec())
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
                enter(b.index(buffers[0], count[0], 8), position, 1);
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

/// Whether any of `length` words differs from the first.
fn varies(b: &Builder, words: Value, length: usize) -> Value {
    let (ty, first) = (Elem::I32.x(Sort::CHUNK), b.load(Ty::I32, words));
    let differences = b.for_(0, length, ty.lanes(), &[b.constant(ty, 0)], |i, so_far| {
        let chunk = b.load(ty, b.index(words, b.min(i, length - ty.lanes()), 4));
        vec![b.or(so_far[0], b.xor(chunk, first))]
    });
    b.any(b.ne(differences[0], 0))
}

/// A table of counts for each digit of a word.
struct Digits<'a> {
    b: &'a Builder,
    bits: usize,
    per_word: usize,
    counts: Value,
}

impl Digits<'_> {
    fn table_bytes(&self) -> usize {
        4 << self.bits
    }

    fn table(&self, digit: Value) -> Value {
        self.b.index(self.counts, digit, self.table_bytes())
    }

    /// The address of the count that an unsigned word belongs to.
    fn counter(&self, digit: Value, word: Value) -> Value {
        let b = self.b;
        let shifted = b.ushr(b.convert_unsigned(word, Elem::I64), b.mul(digit, self.bits));
        b.index(self.table(digit), b.and(shifted, (1 << self.bits) - 1), 4)
    }

    /// Adds one to a word's count, and returns what it was.
    fn bump(&self, digit: Value, word: Value) -> Value {
        let (b, counter) = (self.b, self.counter(digit, word));
        let count = b.load(Ty::I32, counter);
        b.store(counter, b.add(count, 1));
        count
    }

    /// Puts a word in each record, and counts the values of its digits.
    fn count(&self, records: Value, count: Value, word_at: impl FnOnce(Value) -> Value) {
        let (b, zeros) = (self.b, self.b.constant(Elem::I32.x(32), 0));
        let end = self.table(b.i64(self.per_word));
        b.each(self.counts, end, zeros.ty().bytes(), |address| b.store(address, zeros));
        b.each(records, b.index(records, count, 8), 8, |address| {
            let word = word_at(b.convert_unsigned(b.load(Ty::I32, address), Elem::I64));
            b.store(b.add(address, 4), word);
            for digit in 0..self.per_word {
                self.bump(b.i64(digit), word);
            }
        });
    }

    /// Moves the records between the buffers once for each digit in which they differ. Returns the buffers,
    /// with the sorted one first.
    fn distribute(&self, buffers: &[Value], count: Value) -> Vec<Value> {
        let b = self.b;
        b.for_(0, self.per_word, 1, buffers, |digit, buffers| {
            let (from, to) = (buffers[0], buffers[1]);
            let like_first = b.load(Ty::I32, self.counter(digit, b.load(Ty::I32, b.add(from, 4))));
            let pass = || {
                self.turn_into_starts(self.table(digit));
                b.each(from, b.index(from, count, 8), 8, |address| {
                    let (record, word) = (b.load(Ty::I64, address), b.load(Ty::I32, b.add(address, 4)));
                    b.store(b.index(to, b.convert_unsigned(self.bump(digit, word), Elem::I64), 8), record);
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

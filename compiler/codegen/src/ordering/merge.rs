//! A bottom-up merge sort of positions. It ends, and permutes the line, whatever the comparator answers.

use super::Sorter;
use crate::kir::{Elem, Ty, Value};

pub fn sort(sorter: &Sorter, line: Value) {
    let (b, length) = (sorter.b, sorter.sort.lines.length);
    let buffers = [sorter.scratch, b.index(sorter.scratch, length, 8)];
    b.each(0, length, 1, |position| b.store(b.index(buffers[0], position, 8), position));
    let ranks_at = |position| sorter.ranks(sorter.read_along(line, position, 1));

    let sorted = b.for_(0, length.next_power_of_two().ilog2(), 1, &buffers, |round, buffers| {
        let (from, to, run) = (buffers[0], buffers[1], b.shl(b.i64(1), round));
        let merge_runs = |start: &[Value]| {
            let middle = b.min(b.add(start[0], run), length);
            let end = b.min(b.add(middle, run), length);
            b.for_(start[0], end, 1, &[start[0], middle], |place, heads| {
                let [left, right] = [heads[0], heads[1]]
                    .map(|head| b.load(Ty::I64, b.index(from, b.min(head, length - 1), 8)));
                let overtakes =
                    b.convert(sorter.precedes(&ranks_at(right), &ranks_at(left), None), Elem::I64);
                let takes_right = b.or(b.and(overtakes, b.lt(heads[1], end)), b.eq(heads[0], middle));
                b.store(b.index(to, place, 8), b.select(takes_right, right, left));
                vec![b.add(b.add(heads[0], takes_right), 1), b.sub(heads[1], takes_right)]
            });
            vec![end]
        };
        b.while_(&[b.i64(0)], |start| b.lt(start[0], length), merge_runs);
        vec![to, from]
    });
    sorter.write_line(line, |place| b.load(Ty::I64, b.index(sorted[0], place, 8)));
}

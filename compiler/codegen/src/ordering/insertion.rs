//! Finds the first few elements of a long line, holding the best so far in sorted vectors.

use xlift_passes::ordering::Sort;

use super::Sorter;
use crate::kir::{Elem, Value};

pub fn sort(sorter: &Sorter, line: Value) {
    let (b, sort) = (sorter.b, sorter.sort);
    let (keep, words) = (sort.keep, sort.words());
    let ty = Elem::I32.x(keep.next_power_of_two().max(sort.lanes));
    let ranks_at = |position, lanes| sorter.ranks(sorter.read_along(line, position, lanes));

    // The state is a vector for each word of the ranks, and one of positions, which are -1 in empty places.
    let insert = |position: Value, best: &[Value]| {
        let mut new = ranks_at(position, 1);
        let moves = b.or(sorter.precedes(&new, &best[..words], None), b.lt(best[words], 0));
        new.push(b.convert(position, Elem::I32));
        let update = |(&old, new): (&Value, Value)| {
            let (new, lanes) = (b.splat(new, ty.lanes()), ty.lanes());
            let displaced = b.select(moves, old, new);
            let shifted = b.shuffle_by(displaced, new, lanes, |lane| lane.checked_sub(1).unwrap_or(lanes));
            b.select(moves, shifted, old)
        };
        best.iter().zip(new).map(update).collect()
    };
    let worst = |best: &[Value]| {
        best[..words].iter().map(|&word| b.shuffle_by(word, word, Sort::CHUNK, |_| keep - 1)).collect()
    };
    let (range, empty) =
        ([0, sort.lines.length, keep].map(|i| b.i64(i)), vec![b.constant(ty, -1); words + 1]);
    let best = sorter.each_candidate(range, &empty, |start| ranks_at(start, Sort::CHUNK), worst, insert);

    let positions = b.stack_slot(ty.bytes());
    b.store(positions, best[words]);
    sorter.write_line(line, |place| sorter.load_position(b.index(positions, place, 4)));
}

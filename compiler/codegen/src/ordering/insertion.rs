//! Finds the first few elements of a long line, holding the best so far in sorted vectors.

use xlift_passes::ordering::Sort;

use super::Sorter;
use crate::kir::{Elem, Value};

pub fn sort(sorter: &Sorter, line: Value) {
    let (b, sort) = (sorter.b, sorter.sort);
    let (keep, words) = (sort.keep, sort.words());
    let ty = Elem::I32.x(keep.next_power_of_two().max(sort.lanes));
    let ranks_at = |position, lanes| sorter.ranks(sorter.read_along(line, position, lanes));

    // The state is a vector for each word of the ranks, and one of positions, which are negative in empty places.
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
    // Starting just past a bound spares most insertions. Where there is no such rank, all of the start goes in.
    let bound = first_word_bound(sorter, line);
    let is_last = b.eq(bound, i32::MAX);
    let mut empty = vec![b.constant(ty, i32::MIN); words + 1];
    empty[0] = b.splat(b.select(is_last, bound, b.add(bound, 1)), ty.lanes());
    let range = [b.i64(0), b.i64(sort.lines.length), b.select(is_last, b.i64(keep), 0)];
    let best = sorter.each_candidate(range, &empty, |start| ranks_at(start, Sort::CHUNK), worst, insert);

    let positions = b.stack_slot(ty.bytes());
    b.store(positions, best[words]);
    sorter.write_line(line, |place| sorter.load_position(b.index(positions, place, 4)));
}

/// A first word that at least as many elements reach as are kept: the worst of the best of that many groups.
fn first_word_bound(sorter: &Sorter, line: Value) -> Value {
    const SAMPLE: usize = 2048;
    let (b, groups) = (sorter.b, sorter.sort.keep.next_power_of_two());
    let lanes = groups.max(Sort::CHUNK / 2);
    let end = sorter.sort.lines.length.min(SAMPLE) / lanes * lanes;
    let mut best = b.for_(0, end, lanes, &[b.constant(Elem::I32.x(lanes), i32::MAX)], |start, best| {
        vec![b.min(best[0], sorter.ranks(sorter.read_along(line, start, lanes))[0])]
    })[0];
    for distance in (0..lanes.ilog2()).rev().map(|log| 1 << log) {
        let [low, high] =
            [0, distance].map(|flip| b.shuffle_by(best, best, distance.max(4), |lane| lane ^ flip));
        best = if distance >= groups { b.min(low, high) } else { b.max(low, high) };
    }
    b.extract(best, 0)
}

//! Sorts short lines side by side, one in each lane, with no branch on their contents.

use super::Sorter;
use crate::kir::{Elem, Format, Mem, Ty, Unit, Value};

/// Sorts the lines `lo..hi`. Scratch holds a record for each position: its ranks, then where they came from.
pub fn sort(sorter: &Sorter, lo: Value, hi: Value, unit: &Unit) {
    let (b, sort, scratch) = (sorter.b, sorter.sort, sorter.scratch);
    let (lanes, length, words) = (sort.lanes, sort.lines.length, sort.words());
    let pairs = pairs(length, sort.keep);
    let table = pairs.iter().flatten().flat_map(|&position| (position as u16).to_le_bytes());
    let table = b.address(unit.data(&table.collect::<Vec<_>>()));
    let (record_bytes, are_adjacent) = (4 * lanes * (words + 1), sort.lines.inner % lanes == 0);
    let store = |record: Value, fields: &[Value]| {
        fields.iter().fold(record, |address, &field| {
            b.store(address, field);
            b.add(address, field.ty().bytes())
        });
    };

    b.each(lo, hi, lanes, |first| {
        let starts = (!are_adjacent).then(|| starts_of_lines(sorter, first, hi));
        let mut types = Vec::new();
        b.each(0, length, 1, |position| {
            let index = b.mul(position, sort.lines.inner);
            let mut fields = sorter.ranks(match starts {
                Some(starts) => sorter.gather(index, starts, position),
                None => sorter.load(b.add(sorter.start_of(first), index), b.splat(position, lanes)),
            });
            fields.push(b.splat(b.convert(position, Elem::I32), lanes));
            store(b.index(scratch, position, record_bytes), &fields);
            types.extend(fields.iter().map(|field| field.ty()));
        });
        let load = |mut address: Value| -> Vec<Value> {
            let mut next = |ty: Ty| {
                let field = b.load(ty, address);
                address = b.add(address, ty.bytes());
                field
            };
            types.iter().map(|&ty| next(ty)).collect()
        };

        b.each(0, 4 * pairs.len(), 4, |entry| {
            let records = [0, 2].map(|half| {
                let position =
                    b.load(Mem::new(Ty::I32).format(Format::U16), b.add(b.add(table, entry), half));
                b.index(scratch, b.convert_unsigned(position, Elem::I64), record_bytes)
            });
            let ([x, y], last) = (records.map(load), types.len() - 1);
            let swap = sorter.precedes(&y[..last], &x[..last], Some(b.lt(y[last], x[last])));
            let (low, high): (Vec<_>, Vec<_>) =
                x.iter().zip(&y).map(|(&x, &y)| (b.select(swap, y, x), b.select(swap, x, y))).unzip();
            store(records[0], &low);
            store(records[1], &high);
        });

        let origins = |place| b.index(b.add(scratch, 4 * lanes * words), place, record_bytes);
        if are_adjacent {
            let widen = |positions| b.convert(positions, sorter.offset_elem());
            sorter.write_line(first, |place| widen(b.load(Elem::I32.x(lanes), origins(place))));
        } else {
            b.each(first, b.min(b.add(first, lanes), hi), 1, |line| {
                sorter.write_line(line, |place| {
                    sorter.load_position(b.index(origins(place), b.sub(line, first), 4))
                });
            });
        }
    });
}

/// Where each lane's line starts. Lanes past the last line repeat it.
fn starts_of_lines(sorter: &Sorter, first: Value, hi: Value) -> Value {
    let (b, ty) = (sorter.b, sorter.offset_elem().x(sorter.sort.lanes));
    let starts = b.stack_slot(ty.bytes());
    b.each(0, ty.lanes(), 1, |lane| {
        let start = sorter.start_of(b.min(b.add(first, lane), b.sub(hi, 1)));
        b.store(b.index(starts, lane, ty.elem.bytes()), b.convert(start, ty.elem));
    });
    b.load(ty, starts)
}

/// Batcher's odd-even merge sort, less the exchanges that cannot affect the first `keep` places.
fn pairs(length: usize, keep: usize) -> Vec<[usize; 2]> {
    let mut pairs = Vec::new();
    for merged in (0..length.next_power_of_two().ilog2()).map(|log| 1usize << log) {
        for distance in (0..=merged.ilog2()).rev().map(|log| 1usize << log) {
            let is_lower = |i: &usize| (i & distance == 0) == (distance == merged);
            let stays_in_run = |i: &usize| i ^ (i + distance) < 2 * merged;
            let lower = (0..length - distance).filter(is_lower).filter(stays_in_run);
            pairs.extend(lower.map(|i| [i, i + distance]));
        }
    }
    let mut matters: Vec<bool> = (0..length).map(|place| place < keep).collect();
    pairs.reverse();
    pairs.retain(|&[i, j]| {
        let needed = matters[i] || matters[j];
        (matters[i], matters[j]) = (needed, needed);
        needed
    });
    pairs.reverse();
    pairs
}

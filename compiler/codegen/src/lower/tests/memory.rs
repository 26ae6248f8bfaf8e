//! Loads and stores of every format and count.

use itertools::{Itertools, iproduct};

use super::{Random, all_types, for_each_isa};
use crate::fenced::Fenced;
use crate::kir::{Builder, Elem, Format, Mem, Value};

fn all_accesses() -> impl Iterator<Item = Mem> {
    use Format::*;
    let shapes = iproduct!(all_types(), [Native, I8, U8, I16, U16, I8Pair, U8Pair]);
    let shapes = shapes.filter(|&(ty, format)| format == Native || ty.elem == Elem::I32);
    shapes
        .flat_map(|(ty, format)| (1..=ty.lanes()).map(move |count| Mem::new(ty).format(format).count(count)))
}

/// The bytes of the lane that `stored` loads as.
fn extended(mem: Mem, stored: &[u8]) -> Vec<u8> {
    let signed = matches!(mem.format, Format::I8 | Format::I16 | Format::I8Pair);
    let fields = if matches!(mem.format, Format::I8Pair | Format::U8Pair) { 2 } else { 1 };
    let extend = |field: &[u8]| {
        let fill = if signed && field[field.len() - 1] >= 128 { 255 } else { 0 };
        field.iter().copied().pad_using(mem.ty.elem.bytes() / fields, move |_| fill).collect_vec()
    };
    stored.chunks(stored.len() / fields).flat_map(extend).collect()
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut random = Random(bytes as u64);
    (0..bytes).map(|_| random.next() as u8).collect()
}

#[test]
fn loads_extend_and_stop_at_the_end_of_a_page() {
    let mut page = Fenced::new(&noise(1 << 10), true);
    let page = page.bytes();
    for mem in all_accesses() {
        let stored = &page[page.len() - mem.bytes()..];
        let lanes = stored.chunks(mem.lane_bytes()).flat_map(|lane| extended(mem, lane));
        let expected = lanes.pad_using(mem.ty.bytes(), |_| 0).collect_vec();
        for_each_isa(
            2,
            |b, p| b.store(p[1], b.load(mem, p[0])),
            |isa, call| {
                let mut loaded = vec![1; mem.ty.bytes()];
                call(&[stored.as_ptr() as usize, loaded.as_mut_ptr() as usize]);
                assert_eq!(loaded, expected, "{mem:?} on {isa:?}");
            },
        );
    }
}

#[test]
fn stores_truncate_and_write_nothing_else() {
    for mem in all_accesses().filter(|mem| matches!(mem.format, Format::Native | Format::I8 | Format::U16)) {
        let value = noise(mem.ty.bytes());
        let lanes = value.chunks(mem.ty.elem.bytes()).take(mem.count.into());
        let expected =
            lanes.flat_map(|lane| &lane[..mem.lane_bytes()]).copied().pad_using(160, |_| 7).collect_vec();
        for_each_isa(
            2,
            |b, p| b.store_as(mem, p[1], b.load(mem.ty, p[0])),
            |isa, call| {
                let mut stored = vec![7; 160];
                call(&[value.as_ptr() as usize, stored.as_mut_ptr() as usize]);
                assert_eq!(stored, expected, "{mem:?} on {isa:?}");
            },
        );
    }
}

#[test]
fn gathers() {
    let table = noise(256);
    let accesses = all_accesses().filter(|mem| [mem.ty.lanes(), 3].contains(&mem.count.into()));
    for (mem, elem) in iproduct!(accesses, [Elem::I32, Elem::I64]) {
        let offsets = (0..mem.ty.lanes() as i64).map(|lane| lane * 37 % 200 - 100).collect_vec();
        let stored = offsets.iter().take(mem.count.into()).map(|offset| &table[(offset + 100) as usize..]);
        let lanes = stored.flat_map(|lane| extended(mem, &lane[..mem.lane_bytes()]));
        let expected = lanes.pad_using(mem.ty.bytes(), |_| 0).collect_vec();
        let body = |b: &Builder, p: &[Value]| {
            let offsets = b.convert(b.load(mem.ty.with_elem(Elem::I64), p[1]), elem);
            b.store(p[2], b.gather(mem, b.add(p[0], 100), offsets));
        };
        for_each_isa(3, body, |isa, call| {
            let mut loaded = vec![1; mem.ty.bytes()];
            call(&[table.as_ptr() as usize, offsets.as_ptr() as usize, loaded.as_mut_ptr() as usize]);
            assert_eq!(loaded, expected, "{mem:?} by {elem:?} on {isa:?}");
        });
    }
}

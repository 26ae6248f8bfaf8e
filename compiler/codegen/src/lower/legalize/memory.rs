//! Loads and stores. A part of a register is moved in halves, quarters and so on, so that nothing past it
//! is touched. Only the wide lowering has a masked load; masked stores are slow on AMD processors.

use super::{Legal, Parts};
use crate::kir::{Format, Mem, Value};

impl Legal<'_> {
    pub(super) fn load(self, mem: Mem, address: Value) -> Parts {
        let pieces = pieces(mem, self.part(mem.ty).lanes());
        pieces.map(|(piece, offset)| self.load_register(piece, self.b.add(address, offset))).collect()
    }

    pub(super) fn store(self, mem: Mem, address: Value, parts: &[Value]) {
        for ((piece, offset), &part) in pieces(mem, parts[0].lanes()).zip(parts) {
            let address = self.b.add(address, offset);
            if is_direct(piece) {
                self.b.store_as(piece, address, part);
            } else {
                self.store(piece, address, &self.regroup(&[part], part.lanes() / 2));
            }
        }
    }

    /// One load for each lane, which on AMD processors is up to twice as fast as the gather instructions.
    pub(super) fn gather(self, mem: Mem, base: Value, offsets: &[Value]) -> Parts {
        let (b, lanes) = (self.b, self.part(mem.ty).lanes());
        let load = |lane: usize| {
            let address = b.add(base, b.convert(self.lane_of(offsets, lane), base.elem()));
            self.load_register(mem.with_lanes(1).count(usize::from(lane < mem.count.into())), address)
        };
        (0..mem.ty.lanes())
            .step_by(lanes)
            .map(|first| self.each_lane(lanes, |lane| load(first + lane)))
            .collect()
    }

    fn load_register(self, mem: Mem, address: Value) -> Value {
        let b = self.b;
        if matches!(mem.format, Format::I8Pair | Format::U8Pair) && !mem.ty.is_vector() {
            let byte = mem.format(if mem.format == Format::I8Pair { Format::I8 } else { Format::U8 });
            return b.or(b.and(b.load(byte, address), 0xffff), b.shl(b.load(byte, b.add(address, 1)), 16));
        }
        if is_direct(mem) || (self.abilities.wide && mem.format == Format::Native) {
            return b.load(mem, address);
        }
        let halves = pieces(mem, mem.ty.lanes() / 2);
        let halves: Parts =
            halves.map(|(half, offset)| self.load_register(half, b.add(address, offset))).collect();
        b.concat(halves[0], halves[1])
    }
}

/// Whether an access to one register takes at most one move.
fn is_direct(mem: Mem) -> bool {
    let is_whole = usize::from(mem.count) == mem.ty.lanes();
    mem.count == 0 || (is_whole && (mem.format == Format::Native || mem.ty.lanes() != 2))
}

/// An access as several of fewer lanes, each with its offset in bytes.
fn pieces(mem: Mem, lanes: usize) -> impl Iterator<Item = (Mem, usize)> {
    (0..mem.ty.lanes()).step_by(lanes).map(move |start| {
        let count = usize::from(mem.count).saturating_sub(start).min(lanes);
        (mem.with_lanes(lanes).count(count), start * mem.lane_bytes())
    })
}

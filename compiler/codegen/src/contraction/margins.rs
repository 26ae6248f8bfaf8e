//! Takes rows in the order that a convolution's margins ask for, and skips the taps that meet only padding.

use xlift_passes::contraction::count;

use super::Nest;
use super::indices::{DepthBlock, Span};
use crate::kir::{Elem, Format, Mem, Ty, Value};

impl Nest<'_> {
    /// The position in the layout's rows of the row with this number.
    pub(super) fn place(&self, row: Value) -> Value {
        let (b, Some(margins)) = (self.b, &self.kernel.margins) else { return row };
        let order: Vec<_> = margins.order.iter().flat_map(|row| row.to_le_bytes()).collect();
        let within = self.within_image(row, margins.order.len());
        let entry = b.index(b.address(self.unit.data(&order)), within, size_of::<u16>());
        b.add(
            b.sub(row, within),
            b.convert(b.load(Mem::new(Ty::I32).format(Format::U16).invariant(), entry), Elem::I64),
        )
    }

    /// The part of a block that a strip needs.
    pub(super) fn live_part(&self, depth: &DepthBlock, strip: Span) -> DepthBlock {
        let (b, mut depth) = (self.b, depth.clone());
        let Some(margins) = &self.kernel.margins else { return depth };
        let start = self.within_image(strip.start, margins.order.len());
        let end = b.add(start, b.sub(strip.end, strip.start));
        for skip in &margins.skips {
            let applies = b.and(b.ge(start, skip.rows.start), b.le(end, skip.rows.end));
            let [first, last] =
                [skip.live.start, skip.live.end].map(|end| b.sub(end, depth.origin[skip.axis]));
            let Some(inside) = skip.axis.checked_sub(self.schedule.cut.axis) else {
                // The block has one position of this axis.
                let is_dead = b.and(applies, b.or(b.gt(first, 0), b.le(last, 0)));
                depth.loops[0].live[1] = b.select(is_dead, 0, depth.loops[0].live[1]);
                continue;
            };
            let live = &mut depth.loops[inside].live;
            match skip.live.start {
                0 => live[1] = b.select(applies, b.min(live[1], last), live[1]),
                _ => live[0] = b.select(applies, b.max(live[0], first), live[0]),
            }
        }
        depth
    }

    fn within_image(&self, row: Value, image: usize) -> Value {
        self.divide(row, count(&self.layout.rows) / image, image).1
    }
}

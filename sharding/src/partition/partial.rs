//! The partial sums that a split contraction leaves.
//!
//! They are combined only when something needs the total. So contractions that are merely added to each
//! other, as the gradients through attention's three projections are, share one collective.

use xlift_hlo::{Binary, Node, Op, Result, Scalar, Value};

use super::{Tile, Walk};
use crate::layout::Split;

#[derive(Clone)]
pub struct Partial {
    pub tile: Tile,
    /// The atoms along which the terms lie.
    pub reduced: Split,
}

impl Walk<'_> {
    /// Adds two partial sums that lie alike and that nothing else needs. Returns whether `node` is such a sum.
    pub(super) fn add_partials(&mut self, node: &Node) -> Result<bool> {
        let (Op::Map(Scalar::Binary(Binary::Add)), &[x, y]) = (&node.op, &node.operands[..]) else {
            return Ok(false);
        };
        let sole = |value| self.partials[value].as_deref().filter(|_| self.uses[value] == 1);
        let alike = |(x, y): &(&Partial, &Partial)| x.tile.0 == y.tile.0 && x.reduced == y.reduced;
        let Some((x, y)) = sole(x).zip(sole(y)).filter(alike) else { return Ok(false) };
        let tile = (x.tile.0.clone(), self.program.device.b.add(x.tile.1, y.tile.1)?);
        self.partials[node.results[0]] = Some(Partial { tile, reduced: x.reduced.clone() }.into());
        Ok(true)
    }

    /// Gives a value its total, if it is still partial.
    pub(super) fn settle(&mut self, value: Value) -> Result<()> {
        let Some(partial) = self.partials[value].take() else { return Ok(()) };
        let (device, b, ty) = (self.program.device, self.program.device.b, self.func.ty(value));
        let (user, add) = (b.origin(), b.combiner(Binary::Add, b.dtype(partial.tile.1))?);
        self.func.producer(value).into_iter().for_each(|node| b.set_origin(&node.origin));
        let (layout, total) =
            device.combine(partial.tile, &ty.dims, partial.reduced, &add, self.layout(value))?;
        self.held[value].push((layout, b.convert(total, ty.dtype)?));
        b.set_origin(&user);
        Ok(())
    }
}

//! The ops that only move elements, as maps from a result's position to an operand's.

use std::iter::repeat_n;

use xlift_hlo::{Node, Op, PadDim, Value};

use super::{Coordinates, Lowering, Position};
use crate::nest::{Bound, ExprId, Index};

impl Lowering<'_> {
    pub(super) fn moved(&mut self, node: &Node, at: &Position) -> ExprId {
        let x = node.operands[0];
        let (dims, from) = (self.func.dims(x), &at.coordinates);
        let coordinates = match &node.op {
            Op::Reshape(result) => {
                let at = self.reshape(at, result, dims);
                return self.element(x, &at);
            }
            Op::Pad(padding) => {
                let fill = self.scalar(node.operands[1]);
                return self.padded(x, from.clone(), padding.iter().copied(), fill);
            }
            Op::Concatenate(dim) => return self.joined(&node.operands, *dim, from.clone()),
            Op::Broadcast { mapping, .. } => mapping.iter().map(|&d| from[d].clone()).collect(),
            Op::Transpose(permutation) => {
                let mut coordinates = from.clone();
                permutation.iter().zip(from).for_each(|(&d, coordinate)| coordinates[d] = coordinate.clone());
                coordinates
            }
            Op::Slice(slices) => slices
                .iter()
                .zip(from)
                .map(|(slice, i)| i.clone() * slice.stride as i64 + slice.start as i64)
                .collect(),
            Op::Reverse(reversed) => {
                let mut coordinates = from.clone();
                reversed.iter().for_each(|&d| coordinates[d] = from[d].clone() * -1 + (dims[d] as i64 - 1));
                coordinates
            }
            op => unreachable!("{} is never fused", op.name()),
        };
        self.element_at(x, coordinates)
    }

    /// The same element under other dimensions. Only the runs of dimensions that differ are divided up again.
    pub(super) fn reshape(&mut self, at: &Position, from: &[usize], to: &[usize]) -> Position {
        let mut coordinates = Coordinates::from_iter(repeat_n(Index::default(), to.len()));
        let (mut i, mut j) = (0, 0);
        while i < from.len() && j < to.len() {
            let (first_from, first_to) = (i, j);
            let (mut have, mut want) = (from[i], to[j]);
            while have != want {
                if have < want {
                    i += 1;
                    have *= from[i];
                } else {
                    j += 1;
                    want *= to[j];
                }
            }
            let mut rest = Index::linear(&at.coordinates[first_from..=i], &from[first_from..=i]);
            let outermost = (first_to..j).find(|&d| to[d] > 1).unwrap_or(j);
            for d in (outermost + 1..=j).rev() {
                (rest, coordinates[d]) = self.exprs.div_mod(&rest, to[d]);
            }
            if to[outermost] > 1 {
                coordinates[outermost] = rest;
            }
            (i, j) = (i + 1, j + 1);
        }
        Position { coordinates, linear: at.linear.clone() }
    }

    /// The element of `x` at coordinates that count its padding, or `fill` where they fall on the padding.
    pub(super) fn padded(
        &mut self,
        x: Value,
        mut coordinates: Coordinates,
        padding: impl Iterator<Item = PadDim>,
        fill: ExprId,
    ) -> ExprId {
        let mut bounds = Vec::new();
        for ((coordinate, pad), &size) in coordinates.iter_mut().zip(padding).zip(self.func.dims(x)) {
            let shifted = coordinate.clone() + -pad.low;
            let (inner, gap) = self.exprs.div_mod(&shifted, pad.interior + 1);
            if pad.low > 0 || pad.high > 0 {
                bounds.push(Bound::new(shifted, (size - 1) * (pad.interior + 1) + 1));
            }
            bounds.push(Bound::new(gap, 1));
            *coordinate = inner;
        }
        self.within(bounds, |this| this.element_at(x, coordinates), |_| fill)
    }

    /// Chooses `inside` where all bounds hold. A side that is never taken is not lowered.
    pub(super) fn within(
        &mut self,
        mut bounds: Vec<Bound>,
        inside: impl FnOnce(&mut Self) -> ExprId,
        outside: impl FnOnce(&mut Self) -> ExprId,
    ) -> ExprId {
        bounds.retain(|bound| self.exprs.decide(bound) != Some(true));
        if bounds.iter().any(|bound| self.exprs.decide(bound).is_some()) {
            return outside(self);
        }
        let inside = inside(self);
        if bounds.is_empty() {
            return inside;
        }
        let outside = outside(self);
        bounds.into_iter().rev().fold(inside, |inside, bound| self.exprs.branch(bound, inside, outside))
    }

    /// Finds the part by halving, so that many parts cost few tests.
    fn joined(&mut self, parts: &[Value], dim: usize, coordinates: Coordinates) -> ExprId {
        if let &[only] = parts {
            return self.element_at(only, coordinates);
        }
        let (first, second) = parts.split_at(parts.len() / 2);
        let size: usize = first.iter().map(|&part| self.func.dims(part)[dim]).sum();
        let mut later = coordinates.clone();
        later[dim].constant -= size as i64;
        self.within(
            vec![Bound::new(coordinates[dim].clone(), size)],
            |this| this.joined(first, dim, coordinates),
            |this| this.joined(second, dim, later),
        )
    }
}

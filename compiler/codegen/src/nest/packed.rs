//! A nest that only streams bytes keeps them packed, and so does four times as much with each instruction.

use smallvec::SmallVec;
use xlift_hlo::Scalar;
use xlift_passes::nest::{Expr, ExprId, Nest};

use super::Emitter;
use crate::element::packed;
use crate::kir::{Elem, Ty, Value};

/// Whether everything that varies along the nest's vector loop is contiguous bytes, or a packed op on them.
pub(super) fn can_pack(Nest { body, schedule }: &Nest) -> bool {
    let (exprs, [vector], None) = (&body.exprs, &schedule.vectors[..], &schedule.tile) else { return false };
    let is_byte = |id: &ExprId| packed::holds(exprs.dtype(*id));
    let fits = |id: ExprId| match &exprs[id] {
        Expr::Reduce(_) => false,
        _ if id == vector.var || !exprs.depends(id, vector.var) => true,
        Expr::Load { address, .. } => is_byte(&id) && exprs.stride(address, vector.var) == Some(1),
        Expr::Apply(op, operands) => {
            let ends_in_constant = operands.last().is_some_and(|&last| matches!(exprs[last], Expr::Const(_)));
            is_byte(&id) && operands.iter().all(is_byte) && packed::has(*op, ends_in_constant)
        }
        Expr::Branch { .. } => is_byte(&id),
        _ => false,
    };
    body.stores.iter().all(|store| is_byte(&store.value) && store.address.coefficient(vector.var) == 1)
        && exprs.ids().all(fits)
}

impl Emitter<'_> {
    /// The type that holds all elements of the open vector loop, if they are packed. Short tails are not.
    pub(super) fn packed(&self) -> Option<Ty> {
        let open = self.lanes.get().filter(|open| self.can_pack && open.count == open.lanes)?;
        (open.lanes >= 16).then(|| Elem::I32.x(open.lanes / 4))
    }

    /// The value of an expression in packed form, even if it is the same in every lane.
    pub(super) fn packed_value(&self, id: ExprId, ty: Ty) -> Value {
        match self.lanes_of(id) {
            Some(_) => self.value(id),
            None => packed::repeat(self.b, self.exprs.dtype(id), self.value(id), ty.lanes()),
        }
    }

    pub(super) fn apply_packed(&self, op: Scalar, operands: &[ExprId], ty: Ty) -> Value {
        let values: SmallVec<[Value; 3]> = operands.iter().map(|&id| self.packed_value(id, ty)).collect();
        packed::apply(self.b, op, self.exprs.dtype(operands[operands.len() - 1]), &values)
    }
}

//! Loads that run across the vector loop are read along another loop, and transposed.

use super::costs::reduction_vars;
use super::{Body, Expr, ExprId, Schedule};
use crate::Target;

const MAX_LOADS: usize = 8;

/// A loop that runs a few steps at a time inside the vector loop, because loads are contiguous along it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub var: ExprId,
    pub size: usize,
    /// They are transposed in squares with sides of one register.
    pub loads: Vec<ExprId>,
    pub register_bytes: usize,
}

impl Tile {
    pub(super) fn new(body: &Body, vector: ExprId, target: &Target) -> Option<Self> {
        let (var, loads) = find(body, vector)?;
        let size = match body.exprs.extent(var) {
            512.. if loads.iter().all(|&load| body.exprs.dtype(load).bytes() > 1) => 32,
            16.. => 16,
            _ => 8,
        };
        Some(Self { var, size, loads, register_bytes: target.vector_bytes })
    }
}

/// The loop to tile, and the loads that are contiguous along it.
pub(super) fn find(body: &Body, vector: ExprId) -> Option<(ExprId, Vec<ExprId>)> {
    let exprs = &body.exprs;
    let is_plain = body.bounds().next().is_none()
        && body.guards.is_empty()
        && body.serial == 0
        && body.ways() == 1
        && reduction_vars(body).is_empty();
    let depth =
        body.loops.iter().position(|&var| var == vector).filter(|_| is_plain && exprs.extent(vector) >= 8)?;
    body.loops[..depth].iter().filter(|&&var| exprs.extent(var) >= 8).find_map(|&var| {
        let is_across = |&id: &ExprId| {
            let Expr::Load { address, .. } = &exprs[id] else { return false };
            let is_far = |stride: i64| stride.abs() > 1 && !Schedule::shuffles(stride, false);
            exprs.stride(address, var) == Some(1) && exprs.stride(address, vector).is_some_and(is_far)
        };
        let loads: Vec<_> = exprs.ids().filter(is_across).take(MAX_LOADS).collect();
        (!loads.is_empty()).then_some((var, loads))
    })
}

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
        let (var, loads) = find(body, vector).or_else(|| planes(body, vector))?;
        let size = match body.exprs.extent(var) {
            512.. if loads.iter().all(|&load| body.exprs.dtype(load).bytes() > 1) => 32,
            16.. => 16,
            extent => extent.min(8),
        };
        Some(Self { var, size, loads, register_bytes: target.vector_bytes })
    }
}

/// The loop to tile, and the loads that are contiguous along it.
pub(super) fn find(body: &Body, vector: ExprId) -> Option<(ExprId, Vec<ExprId>)> {
    candidates(body, vector).iter().filter(|&&var| body.exprs.extent(var) >= 8).find_map(|&var| {
        let is_far = |stride: i64| stride.abs() > 1 && !Schedule::shuffles(stride, false);
        let loads: Vec<_> = loads_along(body, [var, vector], is_far).take(MAX_LOADS).collect();
        (!loads.is_empty()).then_some((var, loads))
    })
}

/// A loop over a few channels that are interleaved in memory. As a tile, it reads that memory once, not for each.
fn planes(body: &Body, vector: ExprId) -> Option<(ExprId, Vec<ExprId>)> {
    candidates(body, vector).iter().find_map(|&var| {
        let channels = body.exprs.extent(var) as i64;
        let mut loads =
            loads_along(body, [var, vector], |stride| stride == channels && channels < 8).peekable();
        loads.peek()?;
        // Four of them make squares. Fewer, and bytes, are quicker to shuffle.
        let is_square = |&load: &ExprId| channels == 4 && body.exprs.dtype(load).bytes() > 1;
        Some((var, loads.filter(is_square).take(MAX_LOADS).collect()))
    })
}

/// The loops that may run inside the vector loop.
fn candidates(body: &Body, vector: ExprId) -> &[ExprId] {
    let is_plain = body.bounds().next().is_none()
        && body.guards.is_empty()
        && body.serial == 0
        && body.ways() == 1
        && reduction_vars(body).is_empty()
        && body.exprs.extent(vector) >= 8;
    &body.loops[..body.loops.iter().position(|&var| var == vector).filter(|_| is_plain).unwrap_or(0)]
}

/// The loads that are contiguous along `var`, and whose stride along the vector loop `fits`.
fn loads_along(
    body: &Body,
    [var, vector]: [ExprId; 2],
    fits: impl Fn(i64) -> bool,
) -> impl Iterator<Item = ExprId> {
    let exprs = &body.exprs;
    exprs.ids().filter(move |&id| {
        let Expr::Load { address, .. } = &exprs[id] else { return false };
        exprs.stride(address, var) == Some(1) && exprs.stride(address, vector).is_some_and(&fits)
    })
}

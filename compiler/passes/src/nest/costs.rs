//! Estimates what a nest costs, with and without each of its loops vectorized.

use itertools::Itertools;
use xlift_hlo::{Binary, DType, Scalar};

use super::{Body, Expr, ExprId, Index, Schedule, narrow, tile};
use crate::Target;
use crate::cost::scalar_cost;

/// The most expressions that cutting a vector loop may copy.
const MAX_COPIED_EXPRS: usize = 4096;

pub(super) fn reduction_vars(body: &Body) -> Vec<ExprId> {
    body.exprs
        .ids()
        .filter(|id| matches!(body.exprs[*id], Expr::Var { .. }) && !body.loops.contains(id))
        .collect()
}

/// How often an expression runs for each element of the output.
pub(super) fn inner_trips(body: &Body, reduction_vars: &[ExprId], id: ExprId) -> f64 {
    reduction_vars
        .iter()
        .filter(|&&var| body.exprs.depends(id, var))
        .map(|&var| body.exprs.extent(var) as f64)
        .product()
}

/// Rough counts of instructions.
pub(super) struct Costs<'a> {
    body: &'a Body,
    target: &'a Target,
    outer_trips: f64,
    reduction_vars: Vec<ExprId>,
}

impl<'a> Costs<'a> {
    pub fn new(body: &'a Body, target: &'a Target) -> Self {
        let outer_trips = body.loops.iter().map(|&var| body.exprs.extent(var) as f64).product();
        Self { body, target, outer_trips, reduction_vars: reduction_vars(body) }
    }

    /// How many of the body's own loops stay around an expression once it is hoisted. A reduction never is.
    fn depth(&self, id: ExprId) -> usize {
        let Body { exprs, loops, .. } = self.body;
        let stays = matches!(exprs[id], Expr::Reduce(_))
            || self.reduction_vars.iter().any(|&var| exprs.depends(id, var));
        if stays {
            loops.len()
        } else {
            loops.iter().rposition(|&var| exprs.depends(id, var)).map_or(0, |at| at + 1)
        }
    }

    pub fn trips(&self, id: ExprId) -> f64 {
        let outer = self.body.loops[..self.depth(id)].iter().map(|&var| self.body.exprs.extent(var) as f64);
        outer.product::<f64>() * inner_trips(self.body, &self.reduction_vars, id)
    }

    /// The whole nest, with no vectors.
    pub fn total(&self) -> f64 {
        let exprs = self.body.exprs.ids().map(|id| self.trips(id) * self.scalar(id));
        exprs.sum::<f64>() + self.outer_trips * self.body.stores.len() as f64
    }

    fn scalar(&self, id: ExprId) -> f64 {
        let exprs = &self.body.exprs;
        match &exprs[id] {
            Expr::Apply(Scalar::Binary(Binary::Div | Binary::Rem), operands)
                if exprs.dtype(id).is_integer() =>
            {
                if matches!(exprs[operands[1]], Expr::Const(divisor) if divisor.is_power_of_two()) {
                    3.0
                } else {
                    10.0
                }
            }
            Expr::Apply(op, _) => scalar_cost(*op).into(),
            Expr::Div(..) | Expr::Mod(..) => 4.0,
            Expr::Load { .. } | Expr::Position(_) | Expr::Branch { .. } => 1.0,
            // A step of a reduction waits for the one before it.
            Expr::Var { .. } if self.reduction_vars.contains(&id) => 4.0,
            _ => 0.0,
        }
    }

    /// The lanes of one register, for the narrowest numbers that vary with `var`.
    fn register_lanes(&self, var: ExprId) -> usize {
        let exprs = &self.body.exprs;
        if let Some(bytes) = narrow::lane_bytes(self.body, var) {
            return (self.target.vector_bytes / bytes).max(Schedule::MIN_NARROW_LANES);
        }
        let is_number =
            |&id: &ExprId| matches!(exprs[id], Expr::Load { .. } | Expr::Apply(..)) && exprs.depends(id, var);
        let dtypes = exprs.ids().filter(is_number).chain(self.body.stores.iter().map(|store| store.value));
        let bytes =
            dtypes.map(|id| exprs.dtype(id)).filter(|&dtype| dtype != DType::Bool).map(DType::bytes).min();
        (self.target.vector_bytes / bytes.unwrap_or(4).max(4)).max(4)
    }

    /// The candidate whose vectorization saves the most, if that is more than its `overhead`, and the net saving.
    pub fn best(&self, candidates: impl Iterator<Item = ExprId>, overhead: f64) -> Option<(ExprId, f64)> {
        let savings = candidates.filter_map(|var| Some((var, self.saving(var)? - overhead)));
        savings.filter(|&(_, saving)| saving > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// `None` if the lanes would disagree about a branch, or store to places that data chooses.
    fn saving(&self, var: ExprId) -> Option<f64> {
        let (body, exprs) = (self.body, &self.body.exprs);
        let uniform = |index: &Index| exprs.stride(index, var) == Some(0);
        let cuts = body.cuts(var);
        let branchless = exprs.ids().len() - 2 * body.bounds().count().min(exprs.ids().len() / 2);
        if !body.bounds().all(|bound| uniform(&bound.index) || bound.cuts(var).is_some())
            || !body.guards.iter().all(|guard| uniform(&guard.index))
            || (cuts.len() - 2) * branchless.min(MAX_COPIED_EXPRS / 16) > MAX_COPIED_EXPRS * 4
        {
            return None;
        }
        let lanes = self.register_lanes(var);
        let vectors: usize =
            cuts.iter().tuple_windows().map(|(from, to)| ((to - from) as usize).div_ceil(lanes)).sum();
        let share = vectors as f64 / exprs.extent(var) as f64;
        let is_narrow = lanes * 4 > self.target.vector_bytes;
        // A part of a register is moved in pieces.
        let pieces = if exprs.extent(var) < lanes { exprs.extent(var).count_ones() * 2 - 1 } else { 1 };
        let shuffled = |stride: i64| (share * (2 * stride - 1).min(7) as f64).min(1.5);
        let access = |stride: Option<i64>| match stride {
            Some(-1..=1) => share * f64::from(pieces),
            Some(stride) if Schedule::shuffles(stride, is_narrow) => shuffled(stride),
            // Each lane has a cache line of its own.
            Some(..=-64 | 64..) => 3.0,
            Some(_) => 1.5,
            None => 2.0,
        };
        let transposed = tile::find(body, var).map(|(_, loads)| loads).unwrap_or_default();
        let is_interleaved = |id| {
            body.ways() > 1
                && exprs.dtype(id).bytes() > 1
                && body.stores.iter().any(|store| store.value == id)
        };
        let mut saving = 0.0;
        let outer = body.loops.iter().position(|&other| other == var);
        for id in exprs.ids().filter(|&id| outer.map_or(exprs.depends(id, var), |at| at < self.depth(id))) {
            let vector = match &exprs[id] {
                Expr::Load { .. } if transposed.contains(&id) => 4.0 * share,
                // Short rows that are only copied would be put into lanes just to be shuffled out of them.
                Expr::Load { address, .. } if exprs.stride(address, var).is_none() && is_interleaved(id) => {
                    5.0
                }
                Expr::Load { address, .. } => access(exprs.stride(address, var)),
                _ => share,
            };
            saving += self.trips(id) * self.scalar(id) * (1.0 - vector);
        }
        for store in body.stores.iter().filter(|_| outer.is_some()) {
            let stride = exprs.stride(&store.address, var)?;
            let cost = match stride {
                2.. if stride == body.ways() as i64 => shuffled(stride),
                ..=-1 | 2..64 => 1.5,
                _ => access(Some(stride)),
            };
            saving += self.outer_trips * (1.0 - cost);
        }
        Some(saving)
    }

    /// The lanes of each step of a vector loop, in a nest that takes about `cycles`.
    pub fn lanes(&self, var: ExprId, cycles: u64) -> usize {
        let (body, exprs, registers) = (self.body, &self.body.exprs, self.registers(var, cycles));
        if narrow::lane_bytes(body, var).is_some() {
            let longest = body.cuts(var).into_iter().tuple_windows().map(|(from, to)| to - from).max();
            let most = (self.register_lanes(var) * registers).min(longest.unwrap_or(1) as usize / 2 + 1);
            return (1 << most.ilog2()).clamp(Schedule::MIN_NARROW_LANES, 64);
        }
        let is_wide =
            exprs.ids().any(|id| matches!(exprs[id], Expr::Apply(..)) && exprs.dtype(id).bytes() == 8);
        let unit = if is_wide && registers > 1 {
            (self.target.vector_bytes / 8).max(4)
        } else {
            self.register_lanes(var)
        };
        // Short elements are interleaved 16 bytes at a time.
        let blocks =
            body.stores.iter().filter(|_| body.ways() > 1).map(|store| 16 / exprs.dtype(store.value).bytes());
        blocks.fold(unit * registers, usize::max).min(exprs.extent(var).next_power_of_two()).max(4)
    }

    /// Unrolling saves loop overhead and overlaps chains of dependent ops, but costs time to compile.
    fn registers(&self, var: ExprId, cycles: u64) -> usize {
        let exprs = &self.body.exprs;
        let size: f64 = exprs.ids().filter(|&id| exprs.depends(id, var)).map(|id| self.scalar(id)).sum();
        let totals = exprs
            .ids()
            .map(|id| if let Expr::Reduce(r) = &exprs[id] { r.inputs.len() } else { 0 })
            .sum::<usize>();
        // Integer ops finish so soon that more chains of them would only spill.
        let is_slow = |id| match exprs[id] {
            Expr::Apply(Scalar::Bitcast(_) | Scalar::Select, _) => false,
            Expr::Apply(op, _) => exprs.dtype(id).is_float() || scalar_cost(op) > 1,
            _ => false,
        };
        let registers = match size {
            _ if totals > 0 && size <= 24.0 => 4 / totals.next_power_of_two().min(4),
            ..=8.0 => 4,
            ..=400.0 if cycles > 100_000 && exprs.ids().any(is_slow) => 4,
            _ if cycles > 100_000 => 2,
            ..=80.0 if cycles > 1000 => 2,
            _ => 1,
        };
        // Each way is a copy already, but long chains of ops overlap only if they are emitted side by side.
        let least = match size {
            ..=40.0 => 1,
            ..=100.0 => registers.div_ceil(2),
            _ => registers,
        };
        (registers / self.body.ways().next_power_of_two()).max(least)
    }
}

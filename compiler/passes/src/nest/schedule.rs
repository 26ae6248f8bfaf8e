//! Decides which loops of a nest are vectorized, how widely, and which are shared between threads.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use smallvec::SmallVec;
use xlift_hlo::DType;

use super::{Body, Expr, ExprId, Index, Nest};
use crate::cost::scalar_cost;
use crate::{Target, Work};

/// Enough units to keep many cores evenly busy.
const PLENTY_OF_UNITS: usize = 64;

/// The most expressions that cutting a vector loop may copy.
const MAX_COPIED_EXPRS: usize = 4096;

/// What it costs to bring the lanes of a vector together.
const HORIZONTAL_CYCLES: f64 = 8.0;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// At most one of the body's own loops, or else at most one loop of each reduction.
    pub vectors: SmallVec<[Vector; 1]>,
    /// The loops that are flattened into one, of which each call runs a range. A vector loop is alone in it.
    pub split: Range<usize>,
    /// How many steps of that flattened loop make one unit of work.
    pub unit_steps: usize,
    pub tile: Option<Tile>,
    cycles: u64,
}

/// A loop that runs a few steps at a time inside the vector loop, because loads are contiguous along it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tile {
    pub var: ExprId,
    pub size: usize,
    /// They are transposed in squares with sides of one register.
    pub loads: Vec<ExprId>,
    pub register_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector {
    pub var: ExprId,
    /// Several registers' worth if the loop is unrolled.
    pub lanes: usize,
}

impl Schedule {
    pub fn lanes(&self, var: ExprId) -> Option<usize> {
        self.vectors.iter().find(|vector| vector.var == var).map(|vector| vector.lanes)
    }

    /// How far a loop moves at a time.
    fn step(&self, var: ExprId) -> usize {
        self.lanes(var)
            .or(self.tile.as_ref().filter(|tile| tile.var == var).map(|tile| tile.size))
            .unwrap_or(1)
    }
}

impl Nest {
    pub(crate) fn new(body: Body, target: &Target) -> Self {
        let costs = Costs::new(&body, target);
        let outer = body.loops.iter().filter(|&&var| body.exprs.free(var) & body.ordered == 0);
        let outer: SmallVec<[_; 1]> = costs.best(outer.copied(), 0.0).into_iter().collect();
        let inner = body.exprs.ids().filter_map(|id| match &body.exprs[id] {
            Expr::Reduce(r) if r.commutes => {
                costs.best(r.vars.iter().copied(), costs.trips(id) * HORIZONTAL_CYCLES)
            }
            _ => None,
        });
        let inner: SmallVec<[_; 1]> = inner.unique_by(|&(var, _)| var).collect();
        let saving = |choice: &[(ExprId, f64)]| choice.iter().map(|(_, saving)| saving).sum::<f64>();
        let choice = if saving(&inner) > saving(&outer) { inner } else { outer };
        let scalar = body.exprs.ids().map(|id| costs.trips(id) * costs.scalar(id)).sum::<f64>()
            + costs.outer_trips * body.stores.len() as f64;
        // A core starts about two of these ops in a cycle.
        let cycles = ((scalar - saving(&choice)).max(scalar / 32.0) / 2.0) as u64 + 10;
        let vectors =
            choice.iter().map(|&(var, _)| Vector { var, lanes: costs.lanes(var, cycles) }).collect();
        let tile = choice.first().and_then(|&(var, _)| find_tile(&body, var, target));
        let schedule = Schedule { vectors, split: 0..0, unit_steps: 1, tile, cycles };
        let mut nest = Self { schedule, body: Arc::new(body) };
        nest.schedule.split = nest.choose_split();
        nest
    }

    pub(crate) fn work(&self) -> Work {
        let Schedule { split, unit_steps, cycles, .. } = &self.schedule;
        let lanes = self.body.loops[split.clone()].first().map_or(1, |&var| self.schedule.step(var));
        let (exprs, reductions) = (&self.body.exprs, reduction_vars(&self.body));
        let is_flop = |&id: &ExprId| {
            matches!(exprs[id], Expr::Apply(..) | Expr::Reduce(_)) && exprs.dtype(id).is_float()
        };
        let steps = |id| match &exprs[id] {
            Expr::Reduce(r) => r.vars.iter().map(|&var| exprs.extent(var) as f64).product(),
            _ => 1.0,
        };
        let flops = exprs
            .ids()
            .filter(is_flop)
            .fold(0.0, |flops, id| flops + steps(id) * inner_trips(&self.body, &reductions, id));
        Work {
            units: self.steps(split.clone()) / unit_steps,
            granule: lanes / crate::gcd(lanes, *unit_steps),
            cycles: *cycles as f64,
            flops: flops * self.steps(0..self.body.loops.len()) as f64,
            scratch: 0,
        }
    }

    /// The finest division of the output into equal rows that the loops can follow.
    pub(crate) fn max_rows(&self) -> usize {
        let loops = &self.body.loops;
        match loops.iter().position(|&var| self.schedule.step(var) > 1) {
            Some(0) if self.body.cuts(loops[0]).len() == 2 => self.steps(0..1),
            vector => self.steps(0..vector.unwrap_or(loops.len())),
        }
    }

    /// The same nest with each of `rows` equal pieces of its output as a unit.
    pub(crate) fn by_rows(&self, rows: usize) -> Option<Self> {
        let depth = (0..=self.body.loops.len()).find(|&depth| self.steps(0..depth).is_multiple_of(rows))?;
        let schedule =
            Schedule { split: 0..depth, unit_steps: self.steps(0..depth) / rows, ..self.schedule.clone() };
        self.max_rows().is_multiple_of(rows).then(|| Self { body: self.body.clone(), schedule })
    }

    fn steps(&self, loops: Range<usize>) -> usize {
        self.body.loops[loops].iter().map(|&var| self.body.exprs.extent(var)).product()
    }

    /// The outermost loops that give plenty of units, or else those that give the most.
    fn choose_split(&self) -> Range<usize> {
        let Body { loops, exprs, serial, .. } = &*self.body;
        let is_parallel = |&var: &ExprId| exprs.free(var) & serial == 0;
        let plain = loops.iter().take_while(|var| is_parallel(var) && self.schedule.step(**var) == 1).count();
        let prefixes = (0..=plain).map(|depth| (0..depth, self.steps(0..depth)));
        let singles = loops.iter().positions(is_parallel).map(|depth| {
            (depth..depth + 1, self.steps(depth..depth + 1).div_ceil(self.schedule.step(loops[depth])))
        });
        let best = prefixes.chain(singles).min_by_key(|(_, units)| PLENTY_OF_UNITS.saturating_sub(*units));
        best.map_or(0..0, |(split, _)| split)
    }
}

fn find_tile(body: &Body, vector: ExprId, target: &Target) -> Option<Tile> {
    let exprs = &body.exprs;
    let is_plain = body.bounds().next().is_none()
        && body.guards.is_empty()
        && body.serial == 0
        && reduction_vars(body).is_empty();
    let depth =
        body.loops.iter().position(|&var| var == vector).filter(|_| is_plain && exprs.extent(vector) >= 8)?;
    let tile = |&var: &ExprId| {
        let is_across = |&id: &ExprId| {
            matches!(&exprs[id], Expr::Load { address, .. }
                if exprs.stride(address, var) == Some(1) && exprs.stride(address, vector).is_some_and(|stride| stride.abs() > 2))
        };
        let size = if exprs.extent(var) >= 16 { 16 } else { 8 };
        Tile {
            var,
            size,
            loads: exprs.ids().filter(is_across).take(8).collect(),
            register_bytes: target.vector_bytes,
        }
    };
    body.loops[..depth]
        .iter()
        .filter(|&&var| exprs.extent(var) >= 8)
        .map(tile)
        .find(|tile| !tile.loads.is_empty())
}

fn reduction_vars(body: &Body) -> Vec<ExprId> {
    body.exprs
        .ids()
        .filter(|id| matches!(body.exprs[*id], Expr::Var { .. }) && !body.loops.contains(id))
        .collect()
}

/// How often an expression runs for each element of the output.
fn inner_trips(body: &Body, reduction_vars: &[ExprId], id: ExprId) -> f64 {
    reduction_vars
        .iter()
        .filter(|&&var| body.exprs.depends(id, var))
        .map(|&var| body.exprs.extent(var) as f64)
        .product()
}

/// Rough counts of instructions.
struct Costs<'a> {
    body: &'a Body,
    target: &'a Target,
    outer_trips: f64,
    reduction_vars: Vec<ExprId>,
}

impl<'a> Costs<'a> {
    fn new(body: &'a Body, target: &'a Target) -> Self {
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

    fn trips(&self, id: ExprId) -> f64 {
        let outer = self.body.loops[..self.depth(id)].iter().map(|&var| self.body.exprs.extent(var) as f64);
        outer.product::<f64>() * inner_trips(self.body, &self.reduction_vars, id)
    }

    fn scalar(&self, id: ExprId) -> f64 {
        match &self.body.exprs[id] {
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
        let is_number =
            |&id: &ExprId| matches!(exprs[id], Expr::Load { .. } | Expr::Apply(..)) && exprs.depends(id, var);
        let dtypes = exprs.ids().filter(is_number).chain(self.body.stores.iter().map(|store| store.value));
        let bytes =
            dtypes.map(|id| exprs.dtype(id)).filter(|&dtype| dtype != DType::Bool).map(DType::bytes).min();
        (self.target.vector_bytes / bytes.unwrap_or(4).max(4)).max(4)
    }

    /// The candidate whose vectorization saves the most, if that is more than its `overhead`, and the net saving.
    fn best(&self, candidates: impl Iterator<Item = ExprId>, overhead: f64) -> Option<(ExprId, f64)> {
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
        let access = |stride: Option<i64>| match stride {
            Some(-1..=1) => share,
            // Each lane has a cache line of its own.
            Some(..=-64 | 64..) => 3.0,
            _ => 1.5,
        };
        let transposed = find_tile(body, var, self.target).map(|tile| tile.loads).unwrap_or_default();
        let mut saving = 0.0;
        let outer = body.loops.iter().position(|&other| other == var);
        for id in exprs.ids().filter(|&id| outer.map_or(exprs.depends(id, var), |at| at < self.depth(id))) {
            let vector = match &exprs[id] {
                Expr::Load { .. } if transposed.contains(&id) => 4.0 * share,
                Expr::Load { address, .. } => access(exprs.stride(address, var)),
                _ => share,
            };
            saving += self.trips(id) * self.scalar(id) * (1.0 - vector);
        }
        for store in body.stores.iter().filter(|_| outer.is_some()) {
            saving += self.outer_trips * (1.0 - access(Some(exprs.stride(&store.address, var)?)));
        }
        Some(saving)
    }

    /// Unrolling saves loop overhead and overlaps chains of dependent ops, but costs time to compile.
    fn lanes(&self, var: ExprId, cycles: u64) -> usize {
        let exprs = &self.body.exprs;
        let size: f64 = exprs.ids().filter(|&id| exprs.depends(id, var)).map(|id| self.scalar(id)).sum();
        let totals = exprs
            .ids()
            .map(|id| if let Expr::Reduce(r) = &exprs[id] { r.inputs.len() } else { 0 })
            .sum::<usize>();
        let is_wide =
            exprs.ids().any(|id| matches!(exprs[id], Expr::Apply(..)) && exprs.dtype(id).bytes() == 8);
        let registers = match size {
            _ if totals > 0 && size <= 24.0 => 4 / totals.next_power_of_two().min(4),
            ..=8.0 => 4,
            ..=400.0 if cycles > 100_000 => 4,
            _ if cycles > 100_000 => 2,
            ..=80.0 if cycles > 1000 => 2,
            _ => 1,
        };
        let unit = if is_wide && registers > 1 {
            (self.target.vector_bytes / 8).max(4)
        } else {
            self.register_lanes(var)
        };
        (unit * registers).min(exprs.extent(var).next_power_of_two()).max(4)
    }
}

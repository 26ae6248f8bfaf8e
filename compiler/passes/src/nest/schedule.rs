//! Decides which loops of a nest are vectorized, how widely, and which are shared between threads.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use num_integer::gcd;
use smallvec::SmallVec;

use super::costs::{Costs, inner_trips, reduction_vars};
use super::reindex::unroll_last;
use super::{Body, Expr, ExprId, Nest, Tile, narrow};
use crate::{Target, Work};

/// Enough units to keep many cores evenly busy.
const PLENTY_OF_UNITS: usize = 64;

/// The fewest cycles that repay the time to compile a body several times.
const WORTH_UNROLLING: u64 = 200;

/// What it costs to bring the lanes of a vector together, for every two ops of the combiner.
const HORIZONTAL_CYCLES: f64 = 8.0;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// At most one of the body's own loops, or else at most one loop of each reduction.
    pub vectors: SmallVec<Vector, 1>,
    /// The loops that are flattened into one, of which each call runs a range. A vector loop is alone in it.
    pub split: Range<usize>,
    /// How many steps of that flattened loop make one unit of work.
    pub unit_steps: usize,
    pub tile: Option<Tile>,
    /// The bytes of each lane of a whole vector, if it holds elements unextended.
    pub narrow_bytes: Option<usize>,
    cycles: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Vector {
    pub var: ExprId,
    /// Several registers' worth if the loop is unrolled.
    pub lanes: usize,
}

impl Schedule {
    pub const MIN_NARROW_LANES: usize = 16;

    /// Whether elements this far apart are moved as whole vectors and shuffled, and not one at a time.
    pub fn shuffles(stride: i64, is_narrow: bool) -> bool {
        (2..=if is_narrow { 8 } else { 4 }).contains(&stride)
    }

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
        let nest = Self::scheduled(body, target);
        let rival = (nest.schedule.cycles >= WORTH_UNROLLING).then(|| unroll_last(&nest.body)).flatten();
        // Each trip round the short loop also has to be set up.
        let overhead = nest.steps(0..nest.body.loops.len().saturating_sub(1)) as u64;
        let rival = rival.map(|body| Self::scheduled(body, target));
        rival.filter(|rival| rival.schedule.cycles < nest.schedule.cycles / 8 * 7 + overhead).unwrap_or(nest)
    }

    fn scheduled(body: Body, target: &Target) -> Self {
        let costs = Costs::new(&body, target);
        let outer = body.loops.iter().filter(|&&var| body.exprs.free(var) & body.ordered == 0);
        let outer: SmallVec<_, 1> = costs.best(outer.copied(), 0.0).into_iter().collect();
        let inner = body.exprs.ids().filter_map(|id| match &body.exprs[id] {
            Expr::Reduce(r) => {
                let ops = r.unordered.as_ref()?.nodes().len().div_ceil(2) as f64;
                costs.best(r.vars.iter().copied(), costs.trips(id) * HORIZONTAL_CYCLES * ops)
            }
            _ => None,
        });
        let inner: SmallVec<_, 1> = inner.unique_by(|&(var, _)| var).collect();
        let saving = |choice: &[(ExprId, f64)]| choice.iter().map(|(_, saving)| saving).sum::<f64>();
        let choice = if saving(&inner) > saving(&outer) { inner } else { outer };
        let scalar = costs.total();
        // A core starts about two of these ops in a cycle.
        let cycles = ((scalar - saving(&choice)).max(scalar / 32.0) / 2.0) as u64 + 10;
        let vectors =
            choice.iter().map(|&(var, _)| Vector { var, lanes: costs.lanes(var, cycles) }).collect();
        let narrow_bytes = choice.first().and_then(|&(var, _)| narrow::lane_bytes(&body, var));
        let tile = choice.first().and_then(|&(var, _)| Tile::new(&body, var, target));
        let schedule = Schedule { vectors, split: 0..0, unit_steps: 1, tile, narrow_bytes, cycles };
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
            granule: lanes / gcd(lanes, *unit_steps),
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

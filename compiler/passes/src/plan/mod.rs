//! A program as the driver runs it: steps that apply kernels to memory.
//!
//! All memory is reached through a frame of base pointers. The caller sets the slots of the arguments,
//! results, constants and arena; the steps set the rest.

mod arena;
mod block;
mod buffers;
mod control;
mod loops;
mod print;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xlift_hlo::{DType, Func, HostCall, Origin, Region, Result, Tensor, Type};

use self::buffers::Destination;
use crate::cost::FORK_CYCLES;
use crate::{Kernel, Target};

/// The position of a base pointer in the frame.
pub type Slot = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub slot: Slot,
    pub offset: usize,
}

impl Place {
    fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset.saturating_add(bytes), ..self }
    }
}

impl From<Slot> for Place {
    fn from(slot: Slot) -> Self {
        Self { slot, offset: 0 }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub kernels: Vec<Kernel>,
    /// What [`Step::Call`] runs. A callee calls only those before it.
    pub callees: Vec<Vec<Step>>,
    pub host_calls: Vec<HostSite>,
    /// What each [`Step::Assert`] reports.
    pub failures: Vec<(Arc<str>, Origin)>,

    pub slots: usize,
    pub params: Vec<(Slot, Type)>,
    pub results: Vec<(Slot, Type)>,
    /// For each result, the donated parameter that it overwrites. The two then have one slot.
    pub overwritten: Vec<Option<usize>>,
    pub constants: Vec<(Slot, Tensor)>,
    pub arena: Slot,
    pub arena_bytes: usize,
    /// With [`Packing::Separate`], the slots and sizes of what the arena would hold. The caller sets these too.
    pub temporaries: Vec<(Slot, usize)>,
    /// For each worker. Like `arena_bytes`, it is a multiple of 64.
    pub scratch_bytes: usize,
}

#[derive(Clone, Debug)]
pub struct HostSite {
    pub call: HostCall,
    pub operands: Vec<Type>,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub enum Step {
    Run(Run),
    /// Points a slot at a place.
    Bind(Slot, Place),
    /// Moves a slot on by `stride` bytes, as many times as the integer at `steps` says once it is clamped to `0..=max`.
    Advance {
        slot: Slot,
        steps: (Place, DType),
        max: usize,
        stride: usize,
    },
    While(Loop),
    /// Runs the branch that an `I32` names, or the last if it names none.
    Switch {
        index: Place,
        branches: Vec<Vec<Step>>,
    },
    /// Runs the steps if the two places are at different addresses.
    IfApart(Place, Place, Vec<Step>),
    Call(usize),
    /// The buffers are the operands, then the results.
    Host {
        site: usize,
        buffers: Vec<Place>,
    },
    Assert {
        condition: Place,
        failure: usize,
    },
}

impl Step {
    /// The lists of steps directly inside this one.
    pub fn nested(&self) -> impl Iterator<Item = &[Step]> {
        let lists: Vec<&Vec<Step>> = match self {
            Self::While(Loop { test, body, .. }) => vec![test, body],
            Self::Switch { branches, .. } => branches.iter().collect(),
            Self::IfApart(_, _, steps) => vec![steps],
            _ => Vec::new(),
        };
        lists.into_iter().map(Vec::as_slice)
    }
}

/// Runs `test`, then `body` if the `Bool` at `condition` is true, and so on.
#[derive(Clone, Debug)]
pub struct Loop {
    pub test: Vec<Step>,
    pub condition: Place,
    pub body: Vec<Step>,
    pub swaps: Vec<Swap>,
}

/// Two buffers of loop state that change places after each trip. Swaps happen in order, and may share their spare.
#[derive(Clone, Copy, Debug)]
pub struct Swap {
    pub slot: Slot,
    pub spare: Slot,
    /// The type of state that is one real number.
    pub scalar: Option<DType>,
}

/// Kernels that have the same units of work. Each tile of units goes through all of them in turn.
#[derive(Clone, Debug)]
pub struct Run {
    pub stages: Vec<Stage>,
    pub units: usize,
    /// A multiple of every kernel's granule. A lone kernel takes any number of tiles at once.
    pub tile: usize,
    /// Whether the work is enough to share between threads.
    pub parallel: bool,
}

#[derive(Clone, Debug)]
pub struct Stage {
    /// A position in [`Plan::kernels`].
    pub kernel: usize,
    pub operands: Vec<Operand>,
    /// The op that the stage is named after.
    pub op: &'static str,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Whole(Place),
    /// Only the current tile's rows exist, starting at `offset` in the worker's scratch memory.
    Tile {
        offset: usize,
        row_bytes: usize,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Packing {
    /// Intermediates share one arena.
    Arena,
    /// Each has memory of its own, which a caller can put guard pages around.
    Separate,
}

/// Plans a function that has been through [`optimize`](crate::optimize). A result that updates one of the
/// `donated` parameters does so in place.
pub fn plan(func: &Func, donated: &[usize], target: &Target, packing: Packing) -> Result<Plan> {
    let (plan, kernels, constants, callees, aliases) = Default::default();
    let mut planner = Planner { target, packing, plan, kernels, constants, callees, aliases };
    let params = planner.slots(func.params().len());
    let mut overwritten = planner.updated_params(func);
    overwritten.iter_mut().for_each(|param| *param = param.filter(|param| donated.contains(param)));
    let home = |param: &Option<usize>| match *param {
        Some(param) => (params[param], Destination::Param(param)),
        None => {
            let slot = planner.slot();
            (slot, Destination::Own(slot.into()))
        }
    };
    let (results, destinations): (Vec<_>, Vec<_>) = overwritten.iter().map(home).unzip();
    let main = planner.block(func, &params, &destinations)?;
    Ok(Plan {
        steps: main.steps,
        params: params.into_iter().zip(func.param_types().cloned()).collect(),
        results: results.into_iter().zip(func.result_types().cloned()).collect(),
        overwritten,
        arena: main.arena,
        arena_bytes: main.arena_bytes,
        ..planner.plan
    })
}

struct Planner<'a> {
    target: &'a Target,
    packing: Packing,
    plan: Plan,
    kernels: FxHashMap<Kernel, usize>,
    constants: FxHashMap<Tensor, Slot>,
    callees: FxHashMap<Region, control::Callee>,
    /// For each result of a region, the parameter that it is an in-place update of.
    aliases: FxHashMap<Region, Vec<Option<usize>>>,
}

impl Planner<'_> {
    fn slot(&mut self) -> Slot {
        self.plan.slots += 1;
        self.plan.slots - 1
    }

    fn slots(&mut self, count: usize) -> Vec<Slot> {
        (0..count).map(|_| self.slot()).collect()
    }

    fn constant(&mut self, tensor: &Tensor) -> Slot {
        self.constants.get(tensor).copied().unwrap_or_else(|| {
            let slot = self.slot();
            self.constants.insert(tensor.clone(), slot);
            self.plan.constants.push((slot, tensor.clone()));
            slot
        })
    }

    fn kernel(&mut self, kernel: Kernel) -> usize {
        *self.kernels.entry(kernel).or_insert_with_key(|kernel| {
            self.plan.kernels.push(kernel.clone());
            self.plan.kernels.len() - 1
        })
    }

    /// A step that runs stages over the same units, which need `scratch` bytes for each worker.
    fn run(&mut self, stages: Vec<Stage>, tile: usize, scratch: usize) -> Step {
        let works: Vec<_> = stages.iter().map(|stage| self.plan.kernels[stage.kernel].work()).collect();
        let units = works[0].units;
        let parallel = units > tile && works.iter().map(|work| work.cycles).sum::<f64>() >= FORK_CYCLES;
        self.plan.scratch_bytes = self.plan.scratch_bytes.max(arena::aligned(scratch));
        Step::Run(Run { stages, units, tile, parallel })
    }

    fn copy(&mut self, from: Place, to: Place, bytes: usize) -> Option<Step> {
        use xlift_hlo::DType::{U8, U16, U32};
        let dtype =
            [U32, U16, U8].into_iter().find(|dtype| bytes > 0 && bytes.is_multiple_of(dtype.bytes()))?;
        let kernel = Kernel::Nest(crate::nest::Nest::new(
            crate::nest::copy(dtype, bytes / dtype.bytes()),
            self.target,
        ));
        let (tile, operands) = (kernel.work().granule, vec![Operand::Whole(from), Operand::Whole(to)]);
        let stage = Stage { kernel: self.kernel(kernel), operands, op: "copy", origin: Origin::default() };
        Some(self.run(vec![stage], tile, 0))
    }
}

//! Spreads an HLO program over shards: HLO in, HLO out.
//!
//! [`partition`] gives every value a layout, by propagating the annotations through one factor rule per
//! op, or by a cost model where there are none. From the same rules it derives the program that one device
//! runs, with collectives. [`Partitioned`] then stacks the devices into a plain function, so that nothing
//! after this crate knows of shards.

mod annotate;
mod auto;
mod choose;
mod cost;
mod flatten;
mod grid;
mod layout;
mod network;
mod partition;
mod process;
mod propagate;
mod report;
mod route;
mod rule;
mod rules;
mod stack;
mod survey;

use xlift_hlo::{Builder, Func, Module, Result, Sharding, Type};

pub use crate::annotate::annotate;
use crate::grid::Grid;
use crate::layout::Layout;
use crate::network::Network;
pub use crate::process::{Process, Run, Tiles};
pub use crate::report::{Exchange, Placed};
use crate::stack::{Interface, stack, stack_alone};
pub use crate::stack::{Lockstep, Transfer};
use crate::survey::Survey;

/// The number of shards that [`partition`] would use.
pub fn shard_count(module: &Module, shards: Option<usize>) -> Result<usize> {
    Survey::of(module)?.shard_count(shards)
}

/// Partitions a module. A count of `shards` must agree with its annotations, and if it has none, they
/// are chosen automatically.
pub fn partition(module: &Module, shards: Option<usize>) -> Result<Partitioned> {
    spread(module, shards).map_err(|error| error.or_help("change the annotations, or the number of shards"))
}

fn spread(module: &Module, shards: Option<usize>) -> Result<Partitioned> {
    let survey = Survey::of(module)?;
    let count = survey.shard_count(shards)?;
    if count == 1 && survey.is_plain() {
        let whole = |ty: &Type| Sharding::replicated(ty.rank());
        let (params, results) =
            (module.main.param_types().map(whole).collect(), module.main.result_types().map(whole).collect());
        return Ok(Partitioned(Form::Plain { main: module.main.clone(), params, results }));
    }

    let (grid, main) = (survey.grid(count), flatten::flatten(&module.main)?);
    let network = Network::new(module, &main, &grid)?;
    let mut layouts = propagate::propagate(&network);
    if survey.is_open() {
        auto::choose_layouts(&network, &main, &grid, &mut layouts);
    }
    let (per_device, exchanges) = partition::per_device(&main, &network, &layouts, &grid)?;

    let reported = |(slot, annotation): (usize, &Option<Sharding>)| match annotation {
        Some(sharding) if sharding.dims.iter().all(|dim| !dim.open) => sharding.clone(),
        _ => grid.sharding(&layouts[slot]),
    };
    let params = main.params().iter().map(|&param| network.main.slots[param]);
    let param_shardings = params.zip(&module.param_shardings).map(reported).collect();
    let result_shardings =
        network.results.iter().copied().zip(&module.result_shardings).map(reported).collect();
    let plan =
        Plan { grid, main, network, layouts, per_device, exchanges, param_shardings, result_shardings };
    Ok(Partitioned(Form::Sharded(plan.into())))
}

/// A program and how it is spread over its shards.
pub struct Partitioned(Form);

enum Form {
    Plain { main: Func, params: Vec<Sharding>, results: Vec<Sharding> },
    Sharded(Box<Plan>),
}

struct Plan {
    grid: Grid,
    main: Func,
    network: Network,
    /// One for each of the network's slots.
    layouts: Vec<Layout>,
    per_device: Func,
    exchanges: Vec<Exchange>,
    param_shardings: Vec<Sharding>,
    result_shardings: Vec<Sharding>,
}

impl Plan {
    fn param_layouts(&self) -> impl Iterator<Item = &Layout> {
        self.main.params().iter().map(|&param| &self.layouts[self.network.main.slots[param]])
    }

    fn result_layouts(&self) -> impl Iterator<Item = &Layout> {
        self.network.results.iter().map(|&slot| &self.layouts[slot])
    }
}

impl Partitioned {
    fn plan(&self) -> Option<&Plan> {
        match &self.0 {
            Form::Plain { .. } => None,
            Form::Sharded(plan) => Some(plan),
        }
    }

    pub fn shards(&self) -> usize {
        self.plan().map_or(1, |plan| plan.grid.size())
    }

    /// A function without sharding ops that runs all shards, with the signature of the original.
    pub fn whole(&self) -> Result<Func> {
        Ok(self.stack(Interface::Whole)?.func)
    }

    /// As [`Self::whole`], but each collective gets kernels of its own, which carry its [`Exchange::label`].
    pub fn traced(&self) -> Result<Func> {
        Ok(self.stack(Interface::Traced)?.func)
    }

    /// As [`Self::whole`], but a parameter or result that is split has a leading dimension with the
    /// tile of each device. So has one whose copies may be unequal, as those of the listed parameters are.
    pub fn stacked(&self, unequal: &[usize]) -> Result<Lockstep> {
        self.stack(Interface::Rows(unequal))
    }

    fn stack(&self, interface: Interface) -> Result<Lockstep> {
        let plain =
            || Lockstep { func: self.per_device().clone(), transfers: Vec::new(), unequal: Vec::new() };
        self.plan().map_or_else(|| Ok(plain()), |plan| stack(plan, interface))
    }

    pub fn param_shardings(&self) -> &[Sharding] {
        match &self.0 {
            Form::Plain { params, .. } => params,
            Form::Sharded(plan) => &plan.param_shardings,
        }
    }

    pub fn result_shardings(&self) -> &[Sharding] {
        match &self.0 {
            Form::Plain { results, .. } => results,
            Form::Sharded(plan) => &plan.result_shardings,
        }
    }

    /// The program of one device, on tiles and with collectives.
    pub fn per_device(&self) -> &Func {
        match &self.0 {
            Form::Plain { main, .. } => main,
            Form::Sharded(plan) => &plan.per_device,
        }
    }

    /// The whole program, with a constraint on each value that is split.
    pub fn propagated(&self) -> Result<Module> {
        let Some(plan) = self.plan() else { return Ok(self.per_device().clone().into()) };
        let b = Builder::new();
        let params: Vec<_> = plan.main.param_types().map(|ty| b.param(ty.clone())).collect();
        let results = plan.annotate(&b, &plan.main, &plan.network.main, &params)?;
        Ok(Module {
            main: b.finish(&results),
            devices: Some(self.shards()),
            param_shardings: plan.param_shardings.iter().cloned().map(Some).collect(),
            result_shardings: plan.result_shardings.iter().cloned().map(Some).collect(),
        })
    }

    pub fn collectives(&self) -> Vec<Exchange> {
        self.plan().map(|plan| plan.exchanges.clone()).unwrap_or_default()
    }

    /// Each collective as a function by itself, which can be timed. In the whole program, the back end
    /// fuses most of them into their neighbours.
    pub fn collectives_alone(&self) -> Result<Vec<Func>> {
        let Some(plan) = self.plan() else { return Ok(Vec::new()) };
        plan.exchanges.iter().map(|exchange| stack_alone(&plan.grid, exchange)).collect()
    }

    /// The number of each callback, and the shardings of its operands. Empty if nothing is sharded.
    pub fn callback_operands(&self) -> Vec<(u64, Vec<Sharding>)> {
        let mut found = Vec::new();
        self.plan().inspect(|plan| plan.find_callbacks(&plan.main, &plan.network.main, &mut found));
        found
    }

    /// The parameters, the results of each op, and the program's results.
    pub fn layouts(&self) -> Vec<Placed> {
        self.plan().map(Plan::placed).unwrap_or_default()
    }
}

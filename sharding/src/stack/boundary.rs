//! The forms in which a stacked function takes its arguments and returns its results.

use itertools::{Itertools, izip};
use xlift_hlo::{Builder, DimSharding, Dims, Func, Origin, Result, Sharding, Type, Value};

use super::rows::{from_tiles, take, to_tiles, with_leading};
use super::{Context, Devices, Stacked, Stacker, Transfer, stacked_type};
use crate::grid::Grid;
use crate::layout::{Layout, Split, holder, is_replicated, part_at, parts, tile_type, union, without};
use crate::{Exchange, Plan};

#[derive(Clone, Copy)]
pub enum Interface<'a> {
    /// Whole tensors.
    Whole,
    /// Whole tensors, and no collective is fused with its neighbours.
    Traced,
    /// A row for each device, under the sharding that is reported for the tensor. Replicated ones are whole,
    /// unless their copies may be unequal, as those of the listed parameters are.
    Rows(&'a [usize]),
    /// A row for each distinct tile of one process, which is the given part of these atoms.
    Process(&'a Split, usize),
}

/// A function that runs all devices of a process.
pub struct Lockstep {
    pub func: Func,
    pub transfers: Vec<Transfer>,
    /// The results whose copies may be unequal, because a manual region returned them without making them agree.
    pub unequal: Vec<usize>,
}

pub fn stack(plan: &Plan, interface: Interface) -> Result<Lockstep> {
    let (remote, process) = match interface {
        Interface::Process(remote, process) => (remote.clone(), process),
        _ => (Split::new(), 0),
    };
    let devices = Devices { first: holder(&remote, process, 0), free: without(&plan.grid.atoms, &remote) };
    let is_traced = matches!(interface, Interface::Traced);
    let (b, context) = (Builder::new(), Context { is_traced, ..Context::new(&plan.grid, remote) });
    let stacker = Stacker { b: &b, context: &context, devices: &devices };

    let params = plan.main.param_types().zip(plan.param_layouts()).zip(&plan.param_shardings);
    let params = params.enumerate().map(|(index, ((ty, layout), sharding))| {
        let is_unequal = matches!(interface, Interface::Rows(unequal) if unequal.contains(&index));
        Port { stacker, ty, layout, sharding, is_unequal }.receive(interface)
    });
    let results = stacker.func(&plan.per_device, params.collect::<Result<_>>()?)?;
    b.set_origin(&Origin::default());
    let ports = izip!(plan.main.result_types(), plan.result_layouts(), &plan.result_shardings, &results);
    let ports = ports.map(|(ty, layout, sharding, x)| {
        let is_unequal = !without(&x.along, &union(layout)).is_empty();
        Port { stacker, ty, layout, sharding, is_unequal }
    });
    let ports = ports.collect_vec();
    let results: Vec<_> =
        ports.iter().zip(&results).map(|(port, x)| port.deliver(x, interface)).try_collect()?;
    let unequal = ports.iter().positions(|port| port.is_unequal).collect();
    Ok(Lockstep { func: b.finish(&results), transfers: context.transfers.into_inner(), unequal })
}

/// One collective by itself, on an operand with a row for each device.
pub fn stack_alone(grid: &Grid, exchange: &Exchange) -> Result<Func> {
    let (b, along) = (Builder::new(), grid.atoms.clone());
    let (context, devices) = (Context::new(grid, Split::new()), Devices { first: 0, free: along.clone() });
    let x = Stacked { value: b.param(stacked_type(&exchange.operand, &along)), along };
    let result =
        Stacker { b: &b, context: &context, devices: &devices }.collective(&exchange.collective, &x)?;
    Ok(b.finish(&[result.value]))
}

/// A parameter or a result.
struct Port<'a> {
    stacker: Stacker<'a>,
    ty: &'a Type,
    layout: &'a Layout,
    /// It differs from the layout if it was annotated on a mesh that does not fit with the program's.
    sharding: &'a Sharding,
    /// Whether devices that hold the same tile may have different values in it.
    is_unequal: bool,
}

impl Port<'_> {
    fn receive(&self, interface: Interface) -> Result<Stacked> {
        let (stacker, b, grid) = (self.stacker, self.stacker.b, self.stacker.context.grid);
        let (along, tile) = (self.along(), tile_type(self.ty, self.layout));
        let whole = match interface {
            Interface::Process(..) => {
                return Ok(Stacked { value: b.param(stacked_type(&tile, &along)), along });
            }
            Interface::Rows(_) if self.has_rows() => {
                let dims = with_leading(grid.size(), &self.sharding.tile_dims(&self.ty.dims));
                let rows = b.param(self.ty.with_dims(&dims));
                if self.is_native() {
                    let along = if self.is_unequal { grid.atoms.clone() } else { along };
                    let devices =
                        stacker.positions(&along).map(|position| Some(grid.device(position))).collect_vec();
                    return Ok(Stacked { value: take(b, rows, &devices)?, along });
                }
                let holders = (0..grid.size()).unique_by(|&device| self.declared_tile(device));
                let holders =
                    holders.sorted_by_key(|&device| self.declared_tile(device)).map(Some).collect_vec();
                from_tiles(b, take(b, rows, &holders)?, &self.declared_grid(), &self.ty.dims)?
            }
            _ => b.param(self.ty.clone()),
        };
        if along.is_empty() {
            return Ok(Stacked::uniform(whole));
        }
        stacker
            .spread(&Stacked { value: to_tiles(b, whole, &self.grid())?, along: self.tile_order() }, &along)
    }

    fn deliver(&self, x: &Stacked, interface: Interface) -> Result<Value> {
        let (stacker, b, grid) = (self.stacker, self.stacker.b, self.stacker.context.grid);
        let whole = || match is_replicated(self.layout) {
            true => Ok(stacker.spread(x, &Split::new())?.value),
            false => from_tiles(b, stacker.rows(x, &self.tile_order())?, &self.grid(), &self.ty.dims),
        };
        let for_each_device = |rows, row: &dyn Fn(usize) -> usize| {
            take(b, rows, &(0..grid.size()).map(row).map(Some).collect_vec())
        };
        match interface {
            Interface::Process(..) => Ok(stacker.spread(x, &self.along())?.value),
            Interface::Rows(_) if self.has_rows() && self.is_native() => {
                for_each_device(stacker.rows(x, &x.along)?, &|device| {
                    part_at(&x.along, grid.position(device))
                })
            }
            Interface::Rows(_) if self.has_rows() => {
                for_each_device(to_tiles(b, whole()?, &self.declared_grid())?, &|device| {
                    self.declared_tile(device)
                })
            }
            _ => whole(),
        }
    }

    /// The atoms along which the devices of this process hold different tiles.
    fn along(&self) -> Split {
        without(&union(self.layout), &self.stacker.context.remote)
    }

    /// The atoms that count the tiles in row-major order.
    fn tile_order(&self) -> Split {
        self.layout.iter().flatten().copied().collect()
    }

    fn grid(&self) -> Dims {
        self.layout.iter().map(|split| parts(split)).collect()
    }

    fn has_rows(&self) -> bool {
        self.is_unequal || !self.sharding.is_replicated()
    }

    fn is_native(&self) -> bool {
        let grid = self.stacker.context.grid;
        if self.sharding.is_replicated() {
            return is_replicated(self.layout);
        }
        grid.same_order(&self.sharding.mesh) && grid.layout(self.sharding).as_ref() == Some(self.layout)
    }

    fn declared_grid(&self) -> Dims {
        self.sharding.dims.iter().map(DimSharding::parts).collect()
    }

    fn declared_tile(&self, device: usize) -> usize {
        self.sharding
            .tile_of(device)
            .iter()
            .zip(self.declared_grid())
            .fold(0, |tile, (index, parts)| tile * parts + index)
    }
}

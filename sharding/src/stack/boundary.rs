//! The forms in which a stacked function takes its arguments and returns its results.

use itertools::Itertools;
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
    /// A row for each device, under the sharding that is reported for the tensor. Replicated ones are whole.
    Rows,
    /// A row for each distinct tile of one process, which is the given part of these atoms.
    Process(&'a Split, usize),
}

pub fn stack(plan: &Plan, interface: Interface) -> Result<(Func, Vec<Transfer>)> {
    let (remote, process) = match interface {
        Interface::Process(remote, process) => (remote.clone(), process),
        _ => (Split::new(), 0),
    };
    let devices = Devices { first: holder(&remote, process, 0), free: without(&plan.grid.atoms, &remote) };
    let is_traced = matches!(interface, Interface::Traced);
    let (b, context) = (Builder::new(), Context { is_traced, ..Context::new(&plan.grid, remote) });
    let stacker = Stacker { b: &b, context: &context, devices: &devices };

    let params = plan.main.param_types().zip(plan.param_layouts()).zip(&plan.param_shardings);
    let params =
        params.map(|((ty, layout), sharding)| Port { stacker, ty, layout, sharding }.receive(interface));
    let results = stacker.func(&plan.per_device, params.collect::<Result<_>>()?)?;
    b.set_origin(&Origin::default());
    let ports = plan.main.result_types().zip(plan.result_layouts()).zip(&plan.result_shardings);
    let results = ports
        .zip(&results)
        .map(|(((ty, layout), sharding), x)| Port { stacker, ty, layout, sharding }.deliver(x, interface));
    let results = results.collect::<Result<Vec<_>>>()?;
    Ok((b.finish(&results), context.transfers.into_inner()))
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
}

impl Port<'_> {
    fn receive(&self, interface: Interface) -> Result<Stacked> {
        let (stacker, b, grid) = (self.stacker, self.stacker.b, self.stacker.context.grid);
        let (along, tile) = (self.along(), tile_type(self.ty, self.layout));
        let whole = match interface {
            Interface::Process(..) => {
                return Ok(Stacked { value: b.param(stacked_type(&tile, &along)), along });
            }
            Interface::Rows if !self.sharding.is_replicated() => {
                let dims = with_leading(grid.size(), &self.sharding.tile_dims(&self.ty.dims));
                let rows = b.param(self.ty.with_dims(&dims));
                if self.is_native() {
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
            Interface::Rows if !self.sharding.is_replicated() && self.is_native() => {
                for_each_device(stacker.rows(x, &x.along)?, &|device| {
                    part_at(&x.along, grid.position(device))
                })
            }
            Interface::Rows if !self.sharding.is_replicated() => {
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

    fn is_native(&self) -> bool {
        let grid = self.stacker.context.grid;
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

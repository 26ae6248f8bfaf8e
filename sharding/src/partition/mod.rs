//! Turns a program with a layout for every value into the one program that each device runs.
//!
//! A value is resharded only when a user asks for a layout that it is not yet held in, and from the
//! cheapest of those that it is. The padding of an uneven tile holds anything, so whatever reads across
//! a split dimension masks it first.

mod device;
mod halo;
mod indexing;
mod local;
mod partial;
mod reduction;
mod reshard;

use std::cell::RefCell;

use itertools::Itertools;
use smallvec::SmallVec;
use xlift_hlo::{Builder, Func, Manual, Node, Op, Region, Result, Value, ValueMap};

use self::device::Device;
use self::local::Local;
use self::partial::Partial;
use crate::choose::choose;
use crate::grid::Grid;
use crate::layout::{Layout, Split, even_prefix, is_replicated, replicated, tile_dims, tile_type};
use crate::network::{Network, Scope, Site, Step, manual_layout};
use crate::{Exchange, cost};

/// Returns the per-device program, and the collectives in it.
pub fn per_device(
    main: &Func,
    network: &Network,
    layouts: &[Layout],
    grid: &Grid,
) -> Result<(Func, Vec<Exchange>)> {
    let (b, log) = (Builder::new(), RefCell::default());
    let param = |&param: &Value| {
        let layout = &layouts[network.main.slots[param]];
        (layout.clone(), b.param(tile_type(main.ty(param), layout)))
    };
    let program =
        Program { network, layouts, device: Device { b: &b, grid, log: &log, in_loop: false, runs: 1 } };
    let wanted = network.results.iter().map(|&slot| layouts[slot].clone()).collect_vec();
    let results = program.emit(main, &network.main, main.params().iter().map(param).collect(), &wanted)?;
    Ok((b.finish(&results), log.into_inner()))
}

/// This device's tile of a value.
type Tile = (Layout, Value);

#[derive(Clone, Copy)]
struct Program<'a> {
    network: &'a Network,
    layouts: &'a [Layout],
    device: Device<'a>,
}

impl Program<'_> {
    /// Emits a function, and returns its results in the wanted layouts.
    fn emit(self, func: &Func, scope: &Scope, args: Vec<Tile>, wanted: &[Layout]) -> Result<Vec<Value>> {
        let (held, partials) = (ValueMap::new(func, SmallVec::new()), ValueMap::new(func, None));
        let mut walk = Walk { program: self, func, scope, held, partials, uses: func.use_counts() };
        func.params().iter().zip(args).for_each(|(&param, tile)| walk.held[param].push(tile));
        for (node, step) in func.nodes().iter().zip(&scope.steps) {
            self.device.b.set_origin(&node.origin);
            let tiles = match step {
                Step::Dead => continue,
                Step::Site(site) => walk.op(node, &self.network.sites[*site])?,
                Step::Nested(scopes) => walk.nested(node, scopes)?,
            };
            node.results.iter().zip(tiles).for_each(|(&result, tile)| walk.held[result].push(tile));
        }
        let result = |(&value, layout): (&Value, &Layout)| {
            func.producer(value).into_iter().for_each(|node| self.device.b.set_origin(&node.origin));
            walk.fetch(value, layout)
        };
        func.results().iter().zip(wanted).map(result).collect()
    }

    fn region(self, func: &Func, scope: &Scope, params: &[Layout], wanted: &[Layout]) -> Result<Region> {
        let types = func.param_types().zip(params).map(|(ty, layout)| tile_type(ty, layout));
        self.device.b.region(types, |b, args| {
            let program = Program { device: Device { b, ..self.device }, ..self };
            program.emit(func, scope, params.iter().cloned().zip(args.iter().copied()).collect(), wanted)
        })
    }
}

struct Walk<'a> {
    program: Program<'a>,
    func: &'a Func,
    scope: &'a Scope,
    /// Empty for a broadcast or an iota that nothing has asked for yet. Those are made in any layout.
    held: ValueMap<SmallVec<Tile, 1>>,
    partials: ValueMap<Option<Box<Partial>>>,
    uses: ValueMap<u32>,
}

impl Walk<'_> {
    fn layout(&self, value: Value) -> &Layout {
        &self.program.layouts[self.scope.slots[value]]
    }

    /// If a value is a broadcast, its operand and the layout that this needs to give `layout`.
    fn broadcast_source(&self, value: Value, layout: &Layout) -> Option<(Value, Layout)> {
        let node = self.func.producer(value)?;
        let Op::Broadcast { dims, mapping } = &node.op else { return None };
        let split =
            |(&size, &d): (&usize, &usize)| if size == dims[d] { layout[d].clone() } else { Split::new() };
        Some((node.operands[0], self.func.dims(node.operands[0]).iter().zip(mapping).map(split).collect()))
    }

    /// The tile from which it is cheapest to reach a layout, and that cost.
    fn nearest(&self, value: Value, layout: &Layout) -> Option<(&Tile, f64)> {
        let priced =
            self.held[value].iter().map(|tile| (tile, cost::reshard(self.func.ty(value), &tile.0, layout)));
        priced.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn fetch_cost(&self, value: Value, layout: &Layout) -> f64 {
        match (self.broadcast_source(value, layout), self.func.producer(value).map(|node| &node.op)) {
            (Some((source, layout)), _) => self.fetch_cost(source, &layout),
            (_, Some(Op::Iota { .. })) => 0.0,
            _ => self.nearest(value, layout).map_or(0.0, |(_, cost)| cost),
        }
    }

    fn fetch(&mut self, value: Value, layout: &Layout) -> Result<Value> {
        self.settle(value)?;
        if let Some((_, tile)) = self.held[value].iter().find(|(held, _)| held == layout) {
            return Ok(*tile);
        }
        let (device, ty) = (self.program.device, self.func.ty(value));
        let tile =
            match (self.func.producer(value).map(|node| &node.op), self.broadcast_source(value, layout)) {
                (Some(Op::Broadcast { mapping, .. }), Some((source, from))) => {
                    device.b.broadcast(self.fetch(source, &from)?, &tile_dims(&ty.dims, layout), mapping)?
                }
                (Some(&Op::Iota { dim, .. }), _) => device.iota(&tile_type(ty, layout), dim, &layout[dim])?,
                _ => {
                    let ((from, tile), _) =
                        self.nearest(value, layout).expect("operands precede their users");
                    device.reshard(*tile, &ty.dims, from, layout)?
                }
            };
        self.held[value].push((layout.clone(), tile));
        Ok(tile)
    }

    fn fetch_all(&mut self, values: &[Value], layouts: &[Layout]) -> Result<Vec<Value>> {
        values.iter().zip(layouts).map(|(&value, layout)| self.fetch(value, layout)).collect()
    }

    fn op(&mut self, node: &Node, site: &Site) -> Result<Vec<Tile>> {
        let Program { network, layouts, device } = self.program;
        if self.add_partials(node)? {
            return Ok(Vec::new());
        }
        node.operands.iter().try_for_each(|&operand| self.settle(operand))?;
        match &node.op {
            Op::Broadcast { .. } | Op::Iota { .. } => return Ok(Vec::new()),
            Op::Shard(_) => {
                let layout = self.layout(node.results[0]).clone();
                let tile = self.fetch(node.operands[0], &layout)?;
                return Ok(vec![(layout, tile)]);
            }
            _ => {}
        }
        let choice = choose(network, site, layouts, &|operand, layout| {
            self.fetch_cost(node.operands[operand], layout)
        });
        let operands = self.fetch_all(&node.operands, &choice.layouts)?;
        if let Op::Collective(collective) = &node.op {
            let tile = device.collective((**collective).clone(), operands[0], false)?;
            return Ok(vec![(choice.layouts[1].clone(), tile)]);
        } else if is_replicated(&choice.assignment) {
            let results = device.b.copy(self.func, node, &operands);
            return Ok(choice.layouts.into_iter().skip(operands.len()).zip(results).collect());
        }
        let wanted = self.layout(node.results[0]);
        let local = Local { device, func: self.func, node, rule: &site.rule, choice: &choice, wanted };
        let (mut tiles, reduced) = (local.emit(operands)?, local.reduced());
        if matches!(node.op, Op::Dot { .. } | Op::Convolution { .. }) && !reduced.is_empty() {
            self.partials[node.results[0]] = Some(Partial { tile: tiles.remove(0), reduced }.into());
        }
        Ok(tiles)
    }

    fn nested(&mut self, node: &Node, scopes: &[Scope]) -> Result<Vec<Tile>> {
        let mut program = self.program;
        let layouts = |values: &[Value]| values.iter().map(|&value| self.layout(value).clone()).collect_vec();
        let results = layouts(&node.results);
        let (op, operands) = match &node.op {
            Op::While { cond, body } => {
                program.device.in_loop = true;
                program.device.runs =
                    program.device.runs.saturating_mul(cost::trips(self.func, node).unwrap_or(1));
                let cond = program.region(cond, &scopes[0], &results, &[replicated(0)])?;
                let body = program.region(body, &scopes[1], &results, &results)?;
                (Op::While { cond, body }, results.clone())
            }
            Op::Case(branches) => {
                let operands = layouts(&node.operands);
                let branch =
                    |(func, scope): (&Region, &Scope)| program.region(func, scope, &operands[1..], &results);
                (Op::Case(branches.iter().zip(scopes).map(branch).collect::<Result<_>>()?), operands)
            }
            Op::Manual(manual) => return self.manual(node, manual, &scopes[0]),
            op => unreachable!("{} has no regions to partition", op.name()),
        };
        let operands = self.fetch_all(&node.operands, &operands)?;
        Ok(results.into_iter().zip(program.device.b.push(op, &operands)?).collect())
    }

    /// A tile of the body's value along the free axes is also a tile of the outer one along all axes.
    fn manual(&mut self, node: &Node, manual: &Manual, scope: &Scope) -> Result<Vec<Tile>> {
        let (program, body) = (self.program, &*manual.body);
        let sides = |(&inner, sharding)| {
            let free = program.layouts[scope.slots[inner]].iter().zip(body.dims(inner));
            let inside: Layout = free.map(|(split, &size)| even_prefix(split, size).into()).collect();
            let mut outside = manual_layout(program.device.grid, manual, sharding)?;
            outside.iter_mut().zip(&inside).for_each(|(split, free)| split.extend(free));
            Ok((outside, inside))
        };
        type Sides = Result<(Vec<Layout>, Vec<Layout>)>;
        let (outside, inside) = body.params().iter().zip(&manual.operands).map(sides).collect::<Sides>()?;
        let args = inside.into_iter().zip(self.fetch_all(&node.operands, &outside)?).collect();
        let (outside, inside) = body.results().iter().zip(&manual.results).map(sides).collect::<Sides>()?;
        Ok(outside.into_iter().zip(program.emit(body, scope, args, &inside)?).collect())
    }
}

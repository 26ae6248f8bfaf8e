//! Plans the nodes that are not kernels: loops, branches, calls, host calls and assertions.
//!
//! A region reaches its parameters, results and arena through slots of its own, so it is planned once
//! and knows nothing of its caller's memory.

use itertools::Itertools;
use xlift_hlo::{Def, Func, Node, Op, Region, Result, Value};

use super::block::Block;
use super::buffers::Destination;
use super::loops::PlannedLoop;
use super::{HostSite, Place, Planner, Slot, Step};
use crate::fusion::{base, updates_in_place};

/// A node's regions, planned, and what it asks of the function around it.
pub(super) struct Nested {
    /// For each result, the operand whose memory it takes over.
    pub updated: Vec<Option<usize>>,
    pub temporary_bytes: usize,
    regions: Regions,
}

enum Regions {
    None,
    Loop(PlannedLoop),
    Branches(Interface, Vec<Block>),
    Callee(Callee),
}

#[derive(Clone)]
struct Interface {
    params: Vec<Slot>,
    results: Vec<Destination>,
}

#[derive(Clone)]
pub(super) struct Callee {
    interface: Interface,
    /// Its one step calls the shared code.
    block: Block,
}

impl Nested {
    /// Whether a result is the operand at the same position, untouched.
    pub(super) fn passes_through(&self, result: usize) -> bool {
        matches!(&self.regions, Regions::Loop(planned) if planned.passes_through(result))
    }
}

impl Planner<'_> {
    pub(super) fn nested(&mut self, func: &Func, node: &Node) -> Result<Nested> {
        let updated = (0..node.results.len()).map(|k| self.updated_operand(func, node, k)).collect_vec();
        let (regions, temporary_bytes) = match &node.op {
            Op::While { cond, body } => {
                let planned = self.plan_loop(cond, body)?;
                let bytes = planned.temporary_bytes;
                (Regions::Loop(planned), bytes)
            }
            Op::Case(branches) => {
                let params = updated.iter().map(|operand| operand.map(|operand| operand - 1));
                let interface = self.interface(&branches[0], params);
                let plan = |branch: &Region| self.block(branch, &interface.params, &interface.results);
                let blocks: Vec<Block> = branches.iter().map(plan).try_collect()?;
                let bytes = blocks.iter().map(|block| block.arena_bytes).max().unwrap_or(0);
                (Regions::Branches(interface, blocks), bytes)
            }
            Op::Call(callee) => {
                if !self.callees.contains_key(callee) {
                    let interface = self.interface(callee, updated.iter().copied());
                    let mut block = self.block(callee, &interface.params, &interface.results)?;
                    let call = vec![Step::Call(self.plan.callees.len())];
                    self.plan.callees.push(std::mem::replace(&mut block.steps, call));
                    self.callees.insert(callee.clone(), Callee { interface, block });
                }
                let callee = self.callees[callee].clone();
                let bytes = callee.block.arena_bytes;
                (Regions::Callee(callee), bytes)
            }
            _ => (Regions::None, 0),
        };
        Ok(Nested { updated, temporary_bytes, regions })
    }

    fn interface(&mut self, region: &Func, updated: impl Iterator<Item = Option<usize>>) -> Interface {
        let results = updated
            .map(|param| param.map_or_else(|| Destination::Own(self.slot().into()), Destination::Param));
        Interface { results: results.collect(), params: self.slots(region.params().len()) }
    }

    /// Each result that updates an operand starts as that operand, in `results`.
    pub(super) fn nested_steps(
        &mut self,
        func: &Func,
        node: &Node,
        nested: Nested,
        operands: &[Place],
        results: &[Place],
        temporary: Place,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        match nested.regions {
            Regions::Loop(planned) => return self.loop_steps(planned, results, temporary),
            Regions::Branches(interface, blocks) => {
                steps.extend(interface.bind(&operands[1..], results));
                let enter = |block: Block| [vec![Step::Bind(block.arena, temporary)], block.steps].concat();
                steps.push(Step::Switch {
                    index: operands[0],
                    branches: blocks.into_iter().map(enter).collect(),
                });
            }
            Regions::Callee(Callee { interface, block }) => {
                steps.extend(interface.bind(operands, results));
                steps.push(Step::Bind(block.arena, temporary));
                steps.extend(block.steps);
            }
            Regions::None => steps.push(match &node.op {
                Op::Host(call) => {
                    let types = node.operands.iter().map(|&operand| func.ty(operand).clone()).collect();
                    self.plan.host_calls.push(HostSite {
                        call: (**call).clone(),
                        operands: types,
                        origin: node.origin.clone(),
                    });
                    Step::Host { site: self.plan.host_calls.len() - 1, buffers: [operands, results].concat() }
                }
                Op::Assert(message) => {
                    self.plan.failures.push((message.clone(), node.origin.clone()));
                    Step::Assert { condition: operands[0], failure: self.plan.failures.len() - 1 }
                }
                op => unreachable!("{} is a kernel", op.name()),
            }),
        }
        steps
    }

    /// The operand that result `k` of a node is, or is an in-place update of.
    fn updated_operand(&mut self, func: &Func, node: &Node, k: usize) -> Option<usize> {
        match &node.op {
            Op::While { .. } => Some(k),
            Op::Call(callee) => self.aliases(callee)[k],
            Op::Case(branches) => {
                // One branch decides for all, so that no two results claim the same operand.
                let branch =
                    branches.iter().max_by_key(|branch| self.aliases(branch).iter().flatten().count())?;
                self.aliases(branch)[k].map(|param| param + 1)
            }
            _ => updates_in_place(func, node).then_some(k),
        }
    }

    pub(super) fn aliases(&mut self, region: &Region) -> &[Option<usize>] {
        if !self.aliases.contains_key(region) {
            let aliases = self.updated_params(region);
            self.aliases.insert(region.clone(), aliases);
        }
        &self.aliases[region]
    }

    /// For each result, the parameter that it is an in-place update of. No two results have the same one.
    pub(super) fn updated_params(&mut self, func: &Func) -> Vec<Option<usize>> {
        let mut taken = vec![false; func.params().len()];
        let source = |&result: &Value| {
            self.source_param(func, result).filter(|&param| !std::mem::replace(&mut taken[param], true))
        };
        func.results().iter().map(source).collect()
    }

    fn source_param(&mut self, func: &Func, mut value: Value) -> Option<usize> {
        loop {
            value = base(func, value);
            let node = match func.def(value) {
                Def::Param(position) => return Some(position),
                Def::Node(id) => &func.nodes()[id],
            };
            let k = value.index() - node.results[0].index();
            value = node.operands[self.updated_operand(func, node, k)?];
        }
    }
}

impl Interface {
    fn bind(&self, args: &[Place], results: &[Place]) -> Vec<Step> {
        let mut args = args.to_vec();
        let mut steps = Vec::new();
        for (destination, &place) in self.results.iter().zip(results) {
            match *destination {
                Destination::Own(own) => steps.push(Step::Bind(own.slot, place)),
                Destination::Param(position) => args[position] = place,
                Destination::Nowhere => {}
            }
        }
        steps.extend(self.params.iter().zip(args).map(|(&slot, place)| Step::Bind(slot, place)));
        steps
    }
}

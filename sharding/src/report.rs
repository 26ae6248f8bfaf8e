//! What partitioning decided, for people to read.

use itertools::Itertools;
use xlift_hlo::{Builder, Collective, Func, Op, Origin, Result, Routine, Sharding, Type, Value, Values};

use crate::Plan;
use crate::layout::is_replicated;
use crate::network::{Scope, Step};

/// A collective in the per-device program.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// As in StableHLO: `all_reduce`, `all_gather`, `collective_permute` and so on.
    pub kind: &'static str,
    /// The larger of what one device gives and gets, each time that it runs.
    pub bytes: usize,
    /// The result on one device.
    pub ty: Type,
    /// The number of devices in a group.
    pub devices: usize,
    /// Whether it leaves a tensor that was split whole on every device.
    pub gathers_whole: bool,
    pub in_loop: bool,
    /// How often it runs in one call. A loop whose length is not known counts once.
    pub runs: usize,
    /// The op that it serves.
    pub origin: Origin,
    pub(crate) collective: Collective,
    pub(crate) operand: Type,
}

impl Exchange {
    /// The origin of its ops in [`Partitioned::traced`](crate::Partitioned::traced).
    pub fn label(&self) -> String {
        label(self.kind, &self.origin)
    }
}

pub(crate) fn label(kind: &str, origin: &Origin) -> String {
    format!("{kind} for {origin}")
}

/// A tensor and its layout.
#[derive(Clone, Debug)]
pub struct Placed {
    /// `argN`, `outN`, or the name of the op that computes it.
    pub name: String,
    pub ty: Type,
    pub sharding: Sharding,
    pub origin: Origin,
}

impl Plan {
    pub(crate) fn placed(&self) -> Vec<Placed> {
        let port = |prefix: &'static str| {
            move |(i, (ty, sharding)): (usize, (&Type, &Sharding))| Placed {
                name: format!("{prefix}{i}"),
                ty: ty.clone(),
                sharding: sharding.clone(),
                origin: Origin::default(),
            }
        };
        let mut placed =
            self.main.param_types().zip(&self.param_shardings).enumerate().map(port("arg")).collect_vec();
        self.place_nodes(&self.main, &self.network.main, &mut placed);
        placed.extend(self.main.result_types().zip(&self.result_shardings).enumerate().map(port("out")));
        placed
    }

    fn place_nodes(&self, func: &Func, scope: &Scope, placed: &mut Vec<Placed>) {
        for (node, step) in func.nodes().iter().zip(&scope.steps) {
            match step {
                Step::Dead => continue,
                Step::Site(_)
                    if matches!(node.op, Op::Constant(_) | Op::Broadcast { .. } | Op::Iota { .. }) =>
                {
                    continue;
                }
                Step::Site(_) => {}
                Step::Nested(scopes) => {
                    node.op
                        .regions()
                        .iter()
                        .zip(scopes)
                        .for_each(|(region, scope)| self.place_nodes(region, scope, placed));
                }
            }
            placed.extend(node.results.iter().filter(|&&result| func.ty(result).rank() > 0).map(|&result| {
                Placed {
                    name: node.op.name().into(),
                    ty: func.ty(result).clone(),
                    sharding: self.grid.sharding(&self.layouts[scope.slots[result]]),
                    origin: node.origin.clone(),
                }
            }));
        }
    }

    /// Adds the number of each callback in `func`, with the shardings that its operands have before it gathers them.
    pub(crate) fn find_callbacks(&self, func: &Func, scope: &Scope, found: &mut Vec<(u64, Vec<Sharding>)>) {
        for (node, step) in func.nodes().iter().zip(&scope.steps) {
            match (&node.op, step) {
                (op, Step::Nested(scopes)) => {
                    op.regions()
                        .iter()
                        .zip(scopes)
                        .for_each(|(region, scope)| self.find_callbacks(region, scope, found));
                }
                (Op::Host(call), Step::Site(_)) if let Routine::Callback { id, .. } = call.routine => {
                    let sharding = |&operand: &Value| self.grid.sharding(&self.layouts[scope.slots[operand]]);
                    found.push((id, node.operands.iter().map(sharding).collect()));
                }
                _ => {}
            }
        }
    }

    /// Adds `func` to `b`, with a constraint on each value that is split.
    pub(crate) fn annotate(&self, b: &Builder, func: &Func, scope: &Scope, args: &[Value]) -> Result<Values> {
        let mut steps = scope.steps.iter();
        b.rewrite(func, args, |node, operands| {
            let mut op = node.op.clone();
            let results = match steps.next() {
                Some(Step::Site(_)) if matches!(op, Op::Shard(_)) => [operands[0]].into(),
                Some(Step::Site(_)) => b.push(op, operands)?,
                Some(Step::Nested(scopes)) => {
                    for (region, scope) in op.regions_mut().into_iter().zip(scopes) {
                        *region = b.region(region.param_types().cloned(), |b, args| {
                            self.annotate(b, region, scope, args)
                        })?;
                    }
                    b.push(op, operands)?
                }
                _ => return b.push(op, operands),
            };
            let constrain = |(&old, new): (&Value, Value)| match &self.layouts[scope.slots[old]] {
                layout if is_replicated(layout) && !matches!(node.op, Op::Shard(_)) => Ok(new),
                layout => b.op(Op::Shard(self.grid.sharding(layout).into()), &[new]),
            };
            node.results.iter().zip(results).map(constrain).collect()
        })
    }
}

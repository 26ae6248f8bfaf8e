//! Loops and branches.
//!
//! Devices that may take different paths are run one after the other. That is impossible for those that
//! meet in a collective inside, so they run together, and the run fails if they disagree on the path.

use itertools::Itertools;
use xlift_hlo::{Binary, Collective, CollectiveKind, Func, Node, Op, Region, Result, Value};

use super::{Devices, Stacked, Stacker, stacked_type};
use crate::layout::{Split, union, without};

/// What the regions of an op ask of the devices.
#[derive(Clone, Default)]
pub struct Needs {
    /// Whether they can give different results for equal operands.
    pub device: bool,
    /// The atoms that their collectives communicate along.
    crossed: Split,
}

/// A region as some devices run it. Loops try several before they settle, so these are kept.
#[derive(PartialEq, Eq, Hash)]
pub struct Variant {
    region: Region,
    devices: Devices,
    params: Vec<Split>,
    results: Vec<Split>,
}

impl Stacker<'_> {
    pub fn needs(&self, op: &Op) -> Needs {
        let join = |a: Needs, b: Needs| Needs {
            device: a.device || b.device,
            crossed: union([&a.crossed, &b.crossed]),
        };
        let of_region = |region: &Region| {
            let known = self.context.needs.borrow().get(region).cloned();
            known.unwrap_or_else(|| {
                let needs =
                    region.nodes().iter().map(|node| self.needs(&node.op)).fold(Needs::default(), join);
                self.context.needs.borrow_mut().insert(region.clone(), needs.clone());
                needs
            })
        };
        match op {
            Op::DeviceId => Needs { device: true, crossed: Split::new() },
            Op::Collective(collective) => Needs { device: true, crossed: self.crossed(collective) },
            _ if op.is_control_flow() => op.regions().into_iter().map(of_region).fold(Needs::default(), join),
            _ => Needs::default(),
        }
    }

    pub fn control_flow(&self, func: &Func, node: &Node, operands: &[Stacked]) -> Result<Vec<Stacked>> {
        let crossed = self.needs(&node.op).crossed;
        let is_remote = crossed.iter().any(|atom| self.context.remote.contains(atom));
        let independent = |along: &Split| if is_remote { Split::new() } else { without(along, &crossed) };
        let mut params = operands.iter().map(|operand| operand.along.clone()).collect_vec();
        let (op, args, results) = match &node.op {
            Op::While { cond, body } => {
                let body = loop {
                    let (body, next) = self.region(body, &params, &params)?;
                    if next == params {
                        break body;
                    }
                    params = next;
                };
                let (mut cond, along) = self.region(cond, &params, &[Split::new()])?;
                if !independent(&along[0]).is_empty() {
                    return self.unroll(func, node, operands, &independent(&along[0]));
                } else if is_remote || !along[0].is_empty() {
                    cond = self.b.region(cond.param_types().cloned(), |b, state| {
                        let proceed = Stacked { value: b.inline(&cond, state)?[0], along: along[0].clone() };
                        Ok([Stacker { b, ..*self }.agreed(
                            &proceed,
                            is_remote,
                            "whether to repeat a loop",
                        )?])
                    })?;
                }
                let state = operands.iter().zip(&params).map(|(x, along)| Ok(self.spread(x, along)?.value));
                (Op::While { cond, body }, state.collect::<Result<Vec<_>>>()?, params)
            }
            Op::Case(_) if !independent(&params[0]).is_empty() => {
                return self.unroll(func, node, operands, &independent(&params[0]));
            }
            Op::Case(branches) => {
                let mut results = vec![Split::new(); node.results.len()];
                for branch in branches {
                    results = self.region(branch, &params[1..], &results)?.1;
                }
                let branches =
                    branches.iter().map(|branch| Ok(self.region(branch, &params[1..], &results)?.0));
                let mut args = operands.iter().map(|operand| operand.value).collect_vec();
                args[0] = self.agreed(&operands[0], is_remote, "which way to take a branch")?;
                (Op::Case(branches.collect::<Result<_>>()?), args, results)
            }
            op => unreachable!("partitioning leaves no {}", op.name()),
        };
        Ok(self
            .b
            .push(op, &args)?
            .into_iter()
            .zip(results)
            .map(|(value, along)| Stacked { value, along })
            .collect())
    }

    /// Stacks a region whose results vary at least along `results`, and returns what they do vary along.
    fn region(&self, region: &Region, params: &[Split], results: &[Split]) -> Result<(Region, Vec<Split>)> {
        let devices = self.devices.clone();
        let key =
            Variant { region: region.clone(), devices, params: params.to_vec(), results: results.to_vec() };
        if let Some(known) = self.context.regions.borrow().get(&key) {
            return Ok(known.clone());
        }
        let mut results = results.to_vec();
        let types = region.param_types().zip(params).map(|(ty, along)| stacked_type(ty, along));
        let stacked = self.b.region(types, |b, args| {
            let inner = Stacker { b, ..*self };
            let args = args.iter().zip(params).map(|(&value, along)| Stacked { value, along: along.clone() });
            let widen = |(x, along): (Stacked, &mut Split)| {
                *along = union([&x.along, &*along]);
                Ok(inner.spread(&x, along)?.value)
            };
            inner
                .func(region, args.collect())?
                .into_iter()
                .zip(&mut results)
                .map(widen)
                .collect::<Result<Vec<_>>>()
        })?;
        self.context.regions.borrow_mut().insert(key, (stacked.clone(), results.clone()));
        Ok((stacked, results))
    }

    /// A scalar that all devices must agree on, those of other processes too if `is_remote`.
    fn agreed(&self, x: &Stacked, is_remote: bool, question: &str) -> Result<Value> {
        let b = self.b;
        let answers = if is_remote {
            let groups = vec![(0..self.context.grid.size()).collect()];
            let gather = Collective { kind: CollectiveKind::AllGather { dim: 0 }, groups, combiner: None };
            let column = b.reshape(x.value, &[&b.dims(x.value)[..], &[1]].concat())?;
            self.collective(&gather, &Stacked { value: column, along: x.along.clone() })?.value
        } else if x.along.is_empty() {
            return Ok(x.value);
        } else {
            x.value
        };
        let first = b.reshape(b.slice_dim(answers, 0, 0..1)?, &[])?;
        let message =
            format!("the shards disagree on {question} that holds a collective, so it cannot match");
        b.push(Op::Assert(message.into()), &[b.reduce(Binary::And, b.eq(answers, first)?, &[0])?])?;
        Ok(first)
    }
}

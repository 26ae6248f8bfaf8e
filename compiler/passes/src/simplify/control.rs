//! Rules for calls, branches and loops.

use rustc_hash::FxHashMap;
use xlift_hlo::{Func, Op, Region, Result, Value, Values, bail, trip_count};

use super::Simplifier;

/// A function this small is inlined wherever it is called.
const TINY_CALLEE: usize = 12;

/// The most nodes that inlining one function, or unrolling one loop, may add.
const MAX_INLINED: usize = 4000;
const MAX_UNROLLED: usize = 600;
const MAX_UNROLLED_TRIPS: usize = 8;

/// What is known about the functions that a program calls.
#[derive(Default)]
pub(super) struct Calls {
    sites: FxHashMap<Region, usize>,
    sizes: FxHashMap<Region, usize>,
    simplified: FxHashMap<Region, Region>,
}

impl Calls {
    pub(super) fn new(main: &Func) -> Self {
        let mut calls = Self::default();
        calls.count_sites(main);
        calls
    }

    fn count_sites(&mut self, func: &Func) {
        for region in func.nodes().iter().flat_map(|node| node.op.regions()) {
            let sites = self.sites.entry(region.clone()).or_default();
            *sites += 1;
            if *sites == 1 {
                self.count_sites(region);
            }
        }
    }

    /// The number of nodes once calls are inlined.
    fn size(&mut self, region: &Region) -> usize {
        if let Some(&size) = self.sizes.get(region) {
            return size;
        }
        let sizes = region.nodes().iter().map(|node| match &node.op {
            Op::Call(callee) if !self.inlines(callee) => 1,
            Op::Call(callee) => self.size(callee),
            op if op.is_control_flow() => op.regions().into_iter().map(|region| self.size(region)).sum(),
            _ => 1,
        });
        let size = sizes.fold(0, usize::saturating_add);
        self.sizes.insert(region.clone(), size);
        size
    }

    fn inlines(&mut self, callee: &Region) -> bool {
        let (size, copies) = (self.size(callee), self.sites.get(callee).map_or(0, |sites| sites - 1));
        size <= TINY_CALLEE || size.saturating_mul(copies) <= MAX_INLINED
    }
}

impl Simplifier<'_> {
    pub(super) fn control_flow(&mut self, op: &Op, operands: &[Value]) -> Result<Values> {
        match op {
            Op::Call(callee) if self.inline_all || self.calls.inlines(callee) => {
                self.inline(callee, operands)
            }
            Op::Call(callee) => {
                if !self.calls.simplified.contains_key(callee) {
                    let simplified = self.region(callee, &[], false)?;
                    self.calls.simplified.insert(callee.clone(), simplified);
                }
                self.push(Op::Call(self.calls.simplified[callee].clone()), operands)
            }
            Op::Case(branches) => self.case(branches, operands),
            Op::While { cond, body } => self.while_loop(cond, body, operands),
            _ => bail!("{} must be partitioned before it is compiled", op.name()),
        }
    }

    fn case(&mut self, branches: &[Region], operands: &[Value]) -> Result<Values> {
        let (index, args, last) = (operands[0], &operands[1..], branches.len() - 1);
        if let Some(index) =
            self.as_integers(index).map(|index| index[0] as usize).or((last == 0).then_some(0))
        {
            return self.inline(&branches[index.min(last)], args);
        }
        let constants: Vec<_> = args.iter().map(|&arg| self.as_constant(arg)).collect();
        let branches =
            branches.iter().map(|branch| self.region(branch, &constants, false)).collect::<Result<_>>()?;
        self.push(Op::Case(branches), operands)
    }

    fn while_loop(&mut self, cond: &Region, body: &Region, state: &[Value]) -> Result<Values> {
        if let Some(trips) = trip_count(cond, body, |i| self.as_integers(state[i]))
            && (trips <= 1 || (trips <= MAX_UNROLLED_TRIPS && trips * self.calls.size(body) <= MAX_UNROLLED))
        {
            return (0..trips).try_fold(state.into(), |state: Values, _| self.inline(body, &state));
        }
        let constant = |(i, &start)| self.as_constant(start).filter(|_| is_invariant(body, i));
        let constants: Vec<_> = state.iter().enumerate().map(constant).collect();
        let (cond, body) = (self.region(cond, &constants, false)?, self.region(body, &constants, false)?);
        let results = self.push(Op::While { cond, body: body.clone() }, state)?;
        Ok((0..state.len()).map(|i| if is_invariant(&body, i) { state[i] } else { results[i] }).collect())
    }
}

fn is_invariant(body: &Func, i: usize) -> bool {
    body.results()[i] == body.params()[i]
}

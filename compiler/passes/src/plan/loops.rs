//! Plans a loop. State that the body updates in place has one buffer. Other state is written to a spare one, and
//! the pointers swap after each trip. So do those of state that only takes over another's old value.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{Def, Func, Region, Result, Type};

use super::arena::aligned;
use super::block::Block;
use super::buffers::Destination;
use super::{Loop, Place, Planner, Slot, Step, Swap};

/// Less state than this is as quickly copied as handed on.
const MIN_HANDED_BYTES: usize = 256;

pub(super) struct PlannedLoop {
    test: Block,
    condition: Slot,
    body: Block,
    state: Vec<Slot>,
    is_constant: Vec<bool>,
    chains: Vec<Chain>,
    pub temporary_bytes: usize,
}

/// State of which the body computes the first, into `spare`, while each other gets the old value of the one before.
struct Chain {
    spare: Slot,
    positions: Vec<usize>,
    ty: Type,
}

impl PlannedLoop {
    pub(super) fn passes_through(&self, position: usize) -> bool {
        self.is_constant[position]
    }
}

impl Chain {
    /// Buffers that go round in a longer ring end up in any order, so none of them is a result's own.
    fn temporary_buffers(&self) -> usize {
        if self.positions.len() == 1 { 1 } else { 1 + self.positions.len() }
    }
}

impl Planner<'_> {
    pub(super) fn plan_loop(&mut self, cond: &Region, body: &Region) -> Result<PlannedLoop> {
        let (state, heirs) = (self.slots(body.params().len()), heirs(body));
        let is_constant = body.results().iter().zip(body.params()).map(|(new, old)| new == old).collect_vec();
        let aliases = self.aliases(body).to_vec();
        let (mut next, mut chains) = (vec![None; state.len()], Vec::new());
        // What takes an old value comes last, as it needs a chain of its own only if no other has reached it.
        for first in (0..state.len()).sorted_by_key(|&i| matches!(body.def(body.results()[i]), Def::Param(_)))
        {
            match aliases[first] {
                _ if next[first].is_some() => {}
                _ if is_constant[first] => next[first] = Some(Destination::Nowhere),
                Some(param) if param == first => next[first] = Some(Destination::Param(first)),
                _ => {
                    let (spare, mut positions) = (self.slot(), vec![first]);
                    next[first] = Some(Destination::Own(spare.into()));
                    while let Some(&heir) =
                        heirs.get(&positions[positions.len() - 1]).filter(|&&heir| next[heir].is_none())
                    {
                        next[heir] = Some(Destination::Nowhere);
                        positions.push(heir);
                    }
                    chains.push(Chain { spare, positions, ty: body.ty(body.params()[first]).clone() });
                }
            }
        }
        let condition = self.slot();
        let test = self.block(cond, &state, &[Destination::Own(condition.into())])?;
        let body = self.block(body, &state, &next.into_iter().flatten().collect_vec())?;
        let buffers: usize =
            chains.iter().map(|chain| chain.temporary_buffers() * aligned(chain.ty.bytes())).sum();
        let temporary_bytes = test.arena_bytes.max(body.arena_bytes) + aligned(1) + buffers;
        Ok(PlannedLoop { test, condition, body, state, is_constant, chains, temporary_bytes })
    }

    /// The state starts and ends in `homes`.
    pub(super) fn loop_steps(
        &mut self,
        planned: PlannedLoop,
        homes: &[Place],
        temporary: Place,
    ) -> Vec<Step> {
        let PlannedLoop { test, condition, body, state, chains, .. } = planned;
        let mut free = temporary.plus(test.arena_bytes.max(body.arena_bytes));
        let mut allocate = |bytes| {
            let rest = free.plus(aligned(bytes));
            std::mem::replace(&mut free, rest)
        };
        let mut steps = vec![
            Step::Bind(test.arena, temporary),
            Step::Bind(body.arena, temporary),
            Step::Bind(condition, allocate(1)),
        ];
        steps.extend(state.iter().zip(homes).map(|(&slot, &home)| Step::Bind(slot, home)));
        let (mut swaps, mut returns, mut if_swapped, mut swapped) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for Chain { spare, positions, ty } in chains {
            steps.push(Step::Bind(spare, allocate(ty.bytes())));
            let scalar = (ty.count() == 1 && !ty.dtype.is_complex()).then_some(ty.dtype);
            for (slot, home) in positions.iter().map(|&i| (state[i], homes[i])) {
                swaps.push(Swap { slot, spare, scalar });
                let back = self.copy(slot.into(), home, ty.bytes());
                if positions.len() > 1 {
                    steps.push(Step::Bind(slot, allocate(ty.bytes())));
                    steps.extend(self.copy(home, slot.into(), ty.bytes()));
                    returns.extend(back);
                } else if let Some(back) = back {
                    if_swapped.push(back);
                    swapped = Some((slot, home));
                }
            }
        }
        steps.push(Step::While(Loop {
            test: test.steps,
            condition: condition.into(),
            body: body.steps,
            swaps,
        }));
        // All pairs have swapped equally often, so one test serves them all.
        steps.extend(swapped.map(|(slot, home)| Step::IfApart(slot.into(), home, if_swapped)));
        steps.extend(returns);
        steps
    }
}

/// For the position of some state, another that a trip leaves with its old value.
fn heirs(body: &Func) -> FxHashMap<usize, usize> {
    let inheritance = |(heir, &result)| match body.def(result) {
        Def::Param(from) if from != heir && body.ty(result).bytes() >= MIN_HANDED_BYTES => Some((from, heir)),
        _ => None,
    };
    body.results().iter().enumerate().filter_map(inheritance).collect()
}

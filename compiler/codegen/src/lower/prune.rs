//! Removes what no effect depends on: instructions, carried values and whole regions.

use crate::kir::{Control, Function, Op, Value};

pub fn prune(function: &mut Function) {
    // The region that each instruction is directly inside, as the marker that opens it.
    let mut enclosing: Vec<Option<Value>> = vec![None; function.insts.len()];
    let mut openers: Vec<Option<Value>> = vec![None; function.regions.len()];
    let mut open = None;
    let mut pending = Vec::with_capacity(64);
    for &value in &function.order {
        enclosing[value.index()] = open;
        match function.op(value) {
            Op::Begin(region) => {
                open = Some(value);
                openers[region as usize] = open;
            }
            Op::End(_) => open = open.and_then(|opener| enclosing[opener.index()]),
            op if op.has_effect() => pending.push(value),
            _ => {}
        }
    }

    let mut live = vec![false; function.insts.len()];
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut live[value.index()], true) {
            continue;
        }
        let inst = function.inst(value);
        pending
            .extend(inst.args.iter().chain(&enclosing[value.index()]).filter(|needed| !live[needed.index()]));
        match inst.op {
            Op::Carried { region, position } => {
                let carried = function.region(region).carried[position as usize];
                pending.extend([carried.first, carried.second, carried.param]);
                pending.extend(openers[region as usize]);
            }
            Op::Begin(region) => match function.region(region).control {
                Control::For { lo, hi, .. } => pending.extend([lo, hi]),
                Control::While { cond } | Control::If { cond } => pending.push(cond),
            },
            _ => {}
        }
    }

    let Function { order, insts, regions, .. } = function;
    order.retain(|value| match insts[value.index()].op {
        Op::Middle(region) | Op::End(region) => {
            openers[region as usize].is_some_and(|opener| live[opener.index()])
        }
        _ => live[value.index()],
    });
    for (region, contents) in (0..).zip(regions) {
        contents.carried.retain(|carried| live[carried.param.index()]);
        for (position, carried) in (0..).zip(&contents.carried) {
            insts[carried.param.index()].op = Op::Carried { region, position };
            insts[carried.result.index()].op = Op::Carried { region, position };
        }
    }
}

//! Runs a function of scalars, such as a combiner or a comparator, on every lane.

use smallvec::SmallVec;
use xlift_hlo::{Binary, Func, Node, Op, Scalar, ValueMap};

use super::{apply, apply_product, constant, contracts, select, widest};
use crate::kir::{Builder, Value};

/// Whether [`apply_func`] can run a function.
pub fn is_scalar_func(func: &Func) -> bool {
    let is_known = |op: &Op| match op {
        Op::Call(_) | Op::Case(_) | Op::While { .. } => op.regions().iter().all(|func| is_scalar_func(func)),
        _ => matches!(op, Op::Constant(_) | Op::Map(_)) || only_moves(op),
    };
    func.values().all(|value| func.ty(value).count() == 1 && !func.ty(value).dtype.is_complex())
        && func.nodes().iter().all(|node| is_known(&node.op))
}

/// Each result has as many lanes as the widest argument.
pub fn apply_func(b: &Builder, func: &Func, args: &[Value]) -> Vec<Value> {
    let mut uses = ValueMap::new(func, 0u32);
    func.nodes()
        .iter()
        .flat_map(|node| &node.operands)
        .chain(func.results())
        .for_each(|&used| uses[used] += 1);
    let mut values = ValueMap::new(func, None);
    func.params().iter().zip(args).for_each(|(&param, &arg)| values[param] = Some(arg));
    let lanes = widest(args);

    for node in func.nodes() {
        let operands_of = |node: &Node| -> SmallVec<[Value; 3]> {
            node.operands.iter().map(|&operand| values[operand].expect("operands come first")).collect()
        };
        let operands = operands_of(node);
        let results = match &node.op {
            Op::Constant(tensor) => vec![constant(b, tensor.dtype(), tensor.bits(0) as u64)],
            &Op::Map(op) => {
                let dtypes: SmallVec<[_; 3]> = node.operands.iter().map(|&x| func.ty(x).dtype).collect();
                let product = node.operands.iter().enumerate().find_map(|(side, &operand)| {
                    let producer = func.producer(operand).filter(|_| uses[operand] == 1)?;
                    (producer.op == Op::Map(Scalar::Binary(Binary::Mul))).then_some((side, producer))
                });
                vec![match (op, product) {
                    (Scalar::Binary(sum), Some((side, product))) if contracts(op, dtypes[0]) => {
                        let factors = operands_of(product);
                        apply_product(b, sum, side, [factors[0], factors[1]], operands[1 - side])
                    }
                    _ => apply(b, op, &dtypes, &operands),
                }]
            }
            Op::Call(callee) => apply_func(b, callee, &operands),
            Op::Case(branches) => {
                let outcomes =
                    branches.iter().map(|branch| apply_func(b, branch, &operands[1..])).enumerate();
                let pick = |(_, later): (usize, Vec<Value>), (index, outcome): (usize, Vec<Value>)| {
                    (index, select_each(b, b.eq(operands[0], index), &outcome, &later))
                };
                outcomes.rev().reduce(pick).expect("a case has a branch").1
            }
            Op::While { cond, body } => {
                let start: Vec<Value> = operands.iter().map(|&operand| b.splat(operand, lanes)).collect();
                let goes_on = |state: &[Value]| apply_func(b, cond, state)[0];
                let step =
                    |state: &[Value]| select_each(b, goes_on(state), &apply_func(b, body, state), state);
                b.while_(&start, |state| b.any(goes_on(state)), step)
            }
            op => {
                assert!(only_moves(op), "{} is not a scalar op", op.name());
                operands.to_vec()
            }
        };
        node.results.iter().zip(results).for_each(|(&result, value)| values[result] = Some(value));
    }
    func.results()
        .iter()
        .map(|&result| b.splat(values[result].expect("results are defined"), lanes))
        .collect()
}

/// Combines the first `count` lanes of each value into scalars, by halving.
pub fn reduce_lanes(b: &Builder, combiner: &Func, values: &[Value], mut count: usize) -> Vec<Value> {
    let mut values: Vec<Value> = values.iter().map(|&value| b.splat(value, widest(values))).collect();
    while count > 1 {
        let half = count.next_power_of_two() / 2;
        let lanes = half.max(4);
        let part = |start: usize| {
            values.iter().map(move |&value| b.shuffle_by(value, value, lanes, |lane| lane ^ start))
        };
        let parts: Vec<Value> = part(0).chain(part(half)).collect();
        // A lane with no live partner keeps its value.
        let source = |lane| if (count - half..half).contains(&lane) { lanes + lane } else { lane };
        let combined = apply_func(b, combiner, &parts).into_iter().zip(parts);
        values = combined.map(|(combined, low)| b.shuffle_by(combined, low, lanes, source)).collect();
        count = half;
    }
    values.into_iter().map(|value| b.extract(value, 0)).collect()
}

/// Whether an op on tensors of one element gives its operands back.
fn only_moves(op: &Op) -> bool {
    use Op::*;
    matches!(op, Reshape(_) | Broadcast { .. } | Transpose(_) | Slice(_) | Reverse(_) | Barrier)
}

fn select_each(b: &Builder, mask: Value, yes: &[Value], no: &[Value]) -> Vec<Value> {
    yes.iter().zip(no).map(|(&yes, &no)| select(b, mask, yes, no)).collect()
}

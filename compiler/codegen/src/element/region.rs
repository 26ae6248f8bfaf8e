//! Runs a function of scalars, such as a combiner or a comparator, on every lane.

use smallvec::SmallVec;
use xlift_hlo::{Binary, Func, Node, Op, Scalar, ValueMap};

use super::{apply, apply_product, constant, contracts, widest};
use crate::kir::{Builder, Value};

/// Each result has as many lanes as the widest argument.
pub fn apply_func(b: &Builder, func: &Func, args: &[Value]) -> Vec<Value> {
    let uses = func.use_counts();
    let mut values = ValueMap::new(func, None);
    func.params().iter().zip(args).for_each(|(&param, &arg)| values[param] = Some(arg));

    for node in func.nodes() {
        let operands_of = |node: &Node| -> SmallVec<Value, 3> {
            node.operands.iter().map(|&operand| values[operand].expect("operands come first")).collect()
        };
        let operands = operands_of(node);
        let product = node.operands.iter().enumerate().find_map(|(side, &operand)| {
            let producer = func.producer(operand).filter(|_| uses[operand] == 1)?;
            (producer.op == Op::Map(Scalar::Binary(Binary::Mul))).then(|| (side, operands_of(producer)))
        });
        let dtypes: SmallVec<_, 3> = node.operands.iter().map(|&x| func.ty(x).dtype).collect();
        values[node.results[0]] = Some(match (&node.op, product) {
            (Op::Constant(tensor), _) => constant(b, tensor.dtype(), tensor.bits(0) as u64),
            (&Op::Map(op @ Scalar::Binary(sum)), Some((side, factors))) if contracts(op, dtypes[0]) => {
                apply_product(b, sum, side, [factors[0], factors[1]], operands[1 - side])
            }
            (&Op::Map(op), _) => apply(b, op, &dtypes, &operands),
            (Op::Reshape(_) | Op::Broadcast { .. } | Op::Barrier, _) => operands[0],
            (op, _) => unreachable!("{} is not a scalar op", op.name()),
        });
    }
    let lanes = widest(args);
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

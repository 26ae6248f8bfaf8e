//! Makes straight-line scalar code of a combiner or comparator that branches or builds small tensors.

use itertools::Itertools;
use xlift_hlo::{Builder, DType, Func, Node, Op, Tensor, Type, Value, ValueMap, evaluate_op};

/// The most elements in a tensor that is written out.
const MAX_ELEMENTS: usize = 64;

/// The most scalar ops in the result.
const MAX_NODES: usize = 10_000;

/// A scalar for each element of a tensor.
type Elements = Vec<Value>;

/// `None` if the region holds a loop, an effect, a large tensor or an op that indexes by data.
pub(super) fn scalarize(region: &Func) -> Option<Func> {
    let b = Builder::new();
    let params = region.param_types().map(|ty| vec![b.param(ty.clone())]).collect_vec();
    let results = inline(&b, region, &params)?.concat();
    Some(b.finish(&results))
}

fn inline(b: &Builder, func: &Func, args: &[Elements]) -> Option<Vec<Elements>> {
    let mut elements = ValueMap::new(func, Elements::new());
    func.params().iter().zip(args).for_each(|(&param, arg)| elements[param].clone_from(arg));
    for node in func.nodes() {
        let ty = func.ty(*node.results.first()?);
        if ty.count() > MAX_ELEMENTS || b.func().nodes().len() > MAX_NODES {
            return None;
        }
        let operands = node.operands.iter().map(|&operand| elements[operand].clone()).collect_vec();
        let results = expand(b, func, node, ty, &operands)?;
        node.results.iter().zip(results).for_each(|(&value, result)| elements[value] = result);
    }
    Some(func.results().iter().map(|&result| elements[result].clone()).collect())
}

fn expand(b: &Builder, func: &Func, node: &Node, ty: &Type, operands: &[Elements]) -> Option<Vec<Elements>> {
    let result = match &node.op {
        Op::Constant(_) | Op::Iota { .. } => {
            let tensor = evaluate_op(&node.op, &[], std::slice::from_ref(ty)).ok()?.pop()?;
            let scalar = |i| b.constant(Tensor::from_bits(Type::scalar(ty.dtype), |_| tensor.bits(i)));
            (0..ty.count()).map(scalar).collect()
        }
        Op::Map(op) => {
            let apply = |i| b.map(*op, &operands.iter().map(|operand| operand[i]).collect_vec()).ok();
            (0..ty.count()).map(apply).collect::<Option<_>>()?
        }
        Op::Call(callee) => return inline(b, callee, operands),
        // No branch has effects, so all can run.
        Op::Case(branches) => {
            let (last, others) = branches.split_last()?;
            let mut results = inline(b, last, &operands[1..])?;
            for (k, branch) in others.iter().enumerate() {
                let is_taken = b.eq(operands[0][0], b.scalar(DType::I32, k)).ok()?;
                for (result, own) in
                    results.iter_mut().flatten().zip(inline(b, branch, &operands[1..])?.concat())
                {
                    *result = b.select(is_taken, own, *result).ok()?;
                }
            }
            return Some(results);
        }
        Op::Reduce { dims, combiner } if operands.len() == 2 => {
            let x = func.ty(node.operands[0]);
            let order = (0..x.rank()).sorted_by_key(|d| dims.contains(d)).collect();
            let rows = moved(&Op::Transpose(order), &[x], x, &operands[..1])?;
            let combine = |total, &next| Some(inline(b, combiner, &[vec![total], vec![next]])?[0][0]);
            let rows = rows.chunks(x.count() / ty.count());
            rows.map(|row| row.iter().try_fold(operands[1][0], combine)).collect::<Option<_>>()?
        }
        Op::Broadcast { .. }
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Slice(_)
        | Op::Reverse(_)
        | Op::Pad(_)
        | Op::Concatenate(_)
        | Op::Barrier => {
            moved(&node.op, &node.operands.iter().map(|&x| func.ty(x)).collect_vec(), ty, operands)?
        }
        _ => return None,
    };
    Some(vec![result])
}

/// Finds where an op moves each element by evaluating it on their numbers.
fn moved(op: &Op, types: &[&Type], result: &Type, operands: &[Elements]) -> Option<Elements> {
    let (all, mut numbers) = (operands.concat(), 0usize..);
    let numbered = |ty: &&Type| Tensor::from_fn(ty.with_dtype(DType::I32), |_| numbers.next().unwrap_or(0));
    let numbered = types.iter().map(numbered).collect_vec();
    let places =
        evaluate_op(op, &numbered.iter().collect_vec(), &[result.with_dtype(DType::I32)]).ok()?.pop()?;
    Some(places.to_integers()?.into_iter().map(|place| all[place as usize]).collect())
}

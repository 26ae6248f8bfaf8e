//! Questions about the regions that combine or compare scalars.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use xlift_hlo::{
    Binary, Builder, DType, Func, Number, Op, Region, Result, Scalar, Tensor, Unary, ValueMap, Values,
    evaluate,
};

/// Whether a region is straight-line arithmetic on single elements, which a kernel can inline.
pub fn is_scalar_region(region: &Func) -> bool {
    region.nodes().iter().all(|node| {
        matches!(node.op, Op::Constant(_) | Op::Map(_) | Op::Reshape(_) | Op::Broadcast { .. } | Op::Barrier)
            && region.ty(node.results[0]).count() == 1
    })
}

/// The op of a combiner that is one associative and commutative op, and the identity of that op.
pub fn plain_combiner(combiner: &Func) -> Option<(Binary, Number)> {
    let op = combiner.as_binary()?;
    Some((op, op.identity(combiner.ty(combiner.results()[0]).dtype)?))
}

/// Whether a combiner gives the same results with its two sides swapped.
pub fn commutes(combiner: &Func) -> bool {
    let mut orders = [(f64::NAN, f64::NAN)].into_iter().chain(ORDERS);
    is_symmetric(combiner) || (only_compares(combiner) && orders.all(|order| commutes_on(combiner, order)))
}

/// Whether swapping the sides only swaps the operands of commutative ops, as in a sum or a complex product.
fn is_symmetric(combiner: &Func) -> bool {
    let mut terms = FxHashMap::default();
    let (params, sides) = (combiner.params(), combiner.results().len());
    let mut results = |shift: usize| {
        let mut term = ValueMap::new(combiner, 0);
        params.iter().enumerate().for_each(|(k, &param)| term[param] = (k + shift) % params.len());
        for node in combiner.nodes() {
            let mut operands = node.operands.iter().map(|&operand| term[operand]).collect_vec();
            if matches!(node.op, Op::Map(Scalar::Binary(op)) if op.identity(combiner.ty(node.results[0]).dtype).is_some())
            {
                operands.sort_unstable();
            }
            for (k, &result) in node.results.iter().enumerate() {
                let new = params.len() + terms.len();
                term[result] = *terms.entry((&node.op, operands.clone(), k)).or_insert(new);
            }
        }
        combiner.results().iter().map(|&result| term[result]).collect_vec()
    };
    results(0) == results(sides)
}

/// Whether a combiner picks the better of two (value, position) pairs, whichever side it is on, and the left
/// one of two NaNs. An argmax does.
pub fn picks_first_best(combiner: &Func) -> bool {
    let nans = [(f64::NAN, 0.0), (f64::NAN, 1.0)];
    only_compares(combiner)
        && ORDERS.iter().all(|&order| commutes_on(combiner, order))
        && combine(combiner, nans) == combine(combiner, [nans[0]; 2])
}

/// A combiner that [`picks_first_best`], with the pair of the lower position put on its left.
pub fn by_position(combiner: &Func) -> Option<Region> {
    let ordered = Builder::new().region(combiner.param_types().cloned(), |b, args| {
        let is_swapped = b.lt(args[3], args[1])?;
        let ordered = (0..4).map(|k| b.select(is_swapped, args[k ^ 2], args[k]));
        b.inline(combiner, &ordered.collect::<Result<Values>>()?)
    });
    ordered.ok().filter(|_| picks_first_best(combiner))
}

/// Whether a combiner of two (value, position) pairs sees each kind of operand only through its order.
fn only_compares(combiner: &Func) -> bool {
    if !matches!(combiner.result_types().collect_vec()[..], [_, position] if position.dtype.is_integer()) {
        return false;
    }
    let mut is_position = ValueMap::new(combiner, false);
    combiner.params().iter().skip(1).step_by(2).for_each(|&param| is_position[param] = true);
    let only_compares = combiner.nodes().iter().all(|node| {
        let is_logic = combiner.ty(node.results[0]).dtype == DType::Bool;
        let alike = match node.op {
            Op::Map(Scalar::Select) => &node.operands[1..],
            Op::Map(Scalar::Compare { total: false, .. } | Scalar::Binary(Binary::Max | Binary::Min)) => {
                &node.operands
            }
            Op::Map(Scalar::Binary(_) | Scalar::Unary(Unary::Not)) => return is_logic,
            _ => return false,
        };
        is_position[node.results[0]] = is_position[alike[0]] && !is_logic;
        is_position[alike[0]] == is_position[alike[1]]
    });
    only_compares && combiner.results().iter().map(|&result| is_position[result]).eq([false, true])
}

/// Every way in which two values can be ordered, but for two NaNs.
const ORDERS: [(f64, f64); 5] = [(0.0, 1.0), (1.0, 0.0), (1.0, 1.0), (f64::NAN, 1.0), (1.0, f64::NAN)];

fn commutes_on(combiner: &Func, (a, b): (f64, f64)) -> bool {
    // At one position there is one value, so only equal values can meet there.
    let positions = [1.0, 0.0].into_iter().take(1 + usize::from(a.to_bits() == b.to_bits()));
    positions
        .map(|at| [(a, 0.0), (b, at)])
        .all(|[x, y]| combine(combiner, [x, y]) == combine(combiner, [y, x]))
}

fn combine(combiner: &Func, pairs: [(f64, f64); 2]) -> Option<Vec<Tensor>> {
    let numbers = pairs.into_iter().flat_map(|(value, position)| [value, position]);
    let args = combiner.param_types().zip(numbers).map(|(ty, number)| Tensor::scalar(ty.dtype, number));
    evaluate(combiner, &args.collect_vec()).ok()
}

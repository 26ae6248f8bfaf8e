//! The ops that combine or order elements with a scalar region. They visit elements in row-major order.

use itertools::Itertools;
use smallvec::SmallVec;

use super::Evaluator;
use super::movement::{Canvas, View, pad};
use super::scalar::total_order;
use crate::{Binary, DType, Func, Number, Op, Result, Tensor, Type, WindowDim};

/// Calls a region on the bits of scalars, without making a tensor of each.
pub(super) struct ScalarCaller<'a> {
    evaluator: &'a Evaluator<'a>,
    func: &'a Func,
    /// The operand types of each node, if all nodes are scalar ops or scalar constants.
    dtypes: Option<Vec<SmallVec<DType, 3>>>,
    values: Vec<u128>,
    results: Vec<u128>,
}

impl ScalarCaller<'_> {
    pub fn call(&mut self, args: impl Iterator<Item = u128>) -> Result<&[u128]> {
        let Self { evaluator, func, dtypes, values, results } = self;
        results.clear();
        let Some(dtypes) = dtypes else {
            let args = func.param_types().zip(args).map(|(ty, bits)| Tensor::from_bits(ty.clone(), |_| bits));
            results.extend(evaluator.call(func, &args.collect_vec())?.iter().map(|result| result.bits(0)));
            return Ok(results);
        };
        func.params().iter().zip(args).for_each(|(param, bits)| values[param.index()] = bits);
        let mut operands = [0; 3];
        for (node, dtypes) in func.nodes().iter().zip(dtypes) {
            for (k, operand) in node.operands.iter().enumerate() {
                operands[k] = values[operand.index()];
            }
            values[node.results[0].index()] = match &node.op {
                Op::Map(op) => op.apply(dtypes, &operands),
                Op::Constant(tensor) => tensor.bits(0),
                _ => unreachable!("other ops are evaluated on tensors"),
            };
        }
        results.extend(func.results().iter().map(|result| values[result.index()]));
        Ok(results)
    }
}

impl Evaluator<'_> {
    pub(super) fn on_scalars<'a>(&'a self, func: &'a Func) -> ScalarCaller<'a> {
        let dtypes = func.nodes().iter().map(|node| {
            let plain =
                matches!(node.op, Op::Map(_) | Op::Constant(_)) && func.dims(node.results[0]).is_empty();
            plain.then(|| node.operands.iter().map(|&operand| func.ty(operand).dtype).collect())
        });
        let values = vec![0; func.values().len()];
        ScalarCaller { evaluator: self, func, dtypes: dtypes.collect(), values, results: Vec::new() }
    }

    pub(super) fn reduce(
        &self,
        operands: &[&Tensor],
        dims: &[usize],
        combiner: &Func,
        types: &[Type],
    ) -> Result<Vec<Tensor>> {
        let whole = View::whole(operands[0].dims());
        let reduced = whole.along(&dims.iter().copied().sorted().collect_vec());
        self.fold(operands, (whole.without(dims), reduced), combiner, types)
    }

    pub(super) fn reduce_window(
        &self,
        operands: &[&Tensor],
        window: &[WindowDim],
        combiner: &Func,
        types: &[Type],
    ) -> Result<Vec<Tensor>> {
        let (inputs, starts) = operands.split_at(types.len());
        let padding = window.iter().map(|w| w.padding()).collect_vec();
        let padded = inputs.iter().zip(starts).map(|(x, start)| pad(x, start, &padding)).collect_vec();
        let operands = padded.iter().chain(starts.iter().copied()).collect_vec();
        self.fold(&operands, slide(padded[0].dims(), window, &types[0].dims), combiner, types)
    }

    /// Combines, for each position of the first view, the elements at the second view's offsets from it.
    fn fold(
        &self,
        operands: &[&Tensor],
        (corners, offsets): (View, View),
        combiner: &Func,
        types: &[Type],
    ) -> Result<Vec<Tensor>> {
        let (inputs, starts) = operands.split_at(types.len());
        let (corners, offsets) = (corners.positions(), offsets.positions());
        if combiner.as_binary() == Some(Binary::Add) && types[0].dtype.real().is_float() {
            let term = |i| inputs[0].get(i).to_complex();
            let sum =
                |corner| offsets.iter().fold(starts[0].get(0).to_complex(), |sum, k| sum + term(corner + k));
            return Ok(vec![Tensor::from_fn(types[0].clone(), |i| Number::Complex(sum(corners[i])))]);
        }
        let mut results = types.iter().map(|ty| Canvas::filled(ty.clone(), 0)).collect_vec();
        let mut combiner = self.on_scalars(combiner);
        for (i, corner) in corners.into_iter().enumerate() {
            let mut totals = starts.iter().map(|start| start.bits(0)).collect_vec();
            for offset in &offsets {
                accumulate(&mut combiner, &mut totals, inputs, corner + offset)?;
            }
            results.iter_mut().zip(totals).for_each(|(result, bits)| result.set(i, bits));
        }
        Ok(results.into_iter().map(Canvas::finish).collect())
    }

    pub(super) fn scan(
        &self,
        operands: &[&Tensor],
        dim: usize,
        reverse: bool,
        combiner: &Func,
    ) -> Result<Vec<Tensor>> {
        let (inputs, starts) = operands.split_at(operands.len() / 2);
        let mut results = inputs.iter().map(|x| Canvas::copy_of(x)).collect_vec();
        let mut combiner = self.on_scalars(combiner);
        for mut line in lines(inputs[0].dims(), dim) {
            if reverse {
                line.reverse();
            }
            let mut totals = starts.iter().map(|start| start.bits(0)).collect_vec();
            for i in line {
                let mut sides = [totals, inputs.iter().map(|x| x.bits(i)).collect()];
                sides.rotate_left(reverse.into());
                totals = combiner.call(sides.into_iter().flatten())?.to_vec();
                results.iter_mut().zip(&totals).for_each(|(result, &bits)| result.set(i, bits));
            }
        }
        Ok(results.into_iter().map(Canvas::finish).collect())
    }

    /// Padding is never selected, and a window that holds nothing else drops its source value.
    pub(super) fn select_and_scatter(
        &self,
        operands: &[&Tensor],
        window: &[WindowDim],
        select: &Func,
        combiner: &Func,
    ) -> Result<Tensor> {
        let (x, source) = (operands[0], operands[1]);
        let mut result = Canvas::filled(x.ty().clone(), operands[2].bits(0));
        if source.ty().count() == 0 {
            return Ok(result.finish());
        }
        let padding = window.iter().map(|w| w.padding()).collect_vec();
        let numbered = Tensor::from_fn(x.ty().with_dtype(DType::U64), |i| i + 1);
        let numbered = pad(&numbered, &Tensor::scalar(DType::U64, 0), &padding);
        let (corners, offsets) = slide(numbered.dims(), window, source.dims());
        let (offsets, mut keeps, mut combiner) =
            (offsets.positions(), self.on_scalars(select), self.on_scalars(combiner));
        for (i, corner) in corners.positions().into_iter().enumerate() {
            let mut inside =
                offsets.iter().filter_map(|k| (numbered.bits(corner + k) as usize).checked_sub(1));
            let Some(mut best) = inside.next() else { continue };
            for next in inside {
                if keeps.call([x.bits(best), x.bits(next)].into_iter())?[0] == 0 {
                    best = next;
                }
            }
            result.set(best, combiner.call([result.get(best), source.bits(i)].into_iter())?[0]);
        }
        Ok(result.finish())
    }

    pub(super) fn sort(&self, operands: &[&Tensor], dim: usize, less: &Func) -> Result<Vec<Tensor>> {
        let mut results = operands.iter().map(|x| Canvas::copy_of(x)).collect_vec();
        let mut less = self.on_scalars(less);
        let mut less = |i, j| Ok(less.call(operands.iter().flat_map(|x| [x.bits(i), x.bits(j)]))?[0] != 0);
        for line in lines(operands[0].dims(), dim) {
            for (&to, from) in line.iter().zip(merge_sort(&line, &mut less)?) {
                results.iter_mut().zip(operands).for_each(|(result, x)| result.set(to, x.bits(from)));
            }
        }
        Ok(results.into_iter().map(Canvas::finish).collect())
    }
}

pub(super) fn top_k(x: &Tensor, k: usize, types: &[Type]) -> Vec<Tensor> {
    let last = x.dims().len() - 1;
    let descending = |&i: &usize, &j: &usize| total_order(x.dtype(), x.bits(j), x.bits(i));
    let chosen = lines(x.dims(), last).flat_map(|line| line.into_iter().sorted_by(descending).take(k));
    let chosen = chosen.collect_vec();
    vec![
        Tensor::from_bits(types[0].clone(), |i| x.bits(chosen[i])),
        Tensor::from_fn(types[1].clone(), |i| chosen[i] % x.dims()[last]),
    ]
}

/// The first corner of each window in a tensor that is already padded, and the offsets within a window.
pub(super) fn slide(padded: &[usize], window: &[WindowDim], counts: &[usize]) -> (View, View) {
    let (mut corners, mut offsets) = (View::whole(padded), View::whole(padded));
    for (d, w) in window.iter().enumerate() {
        corners.narrow(d, 0, counts[d], w.stride);
        offsets.narrow(d, 0, w.size, w.dilation);
    }
    (corners, offsets)
}

/// The positions of each run of elements along `dim`.
pub(super) fn lines(dims: &[usize], dim: usize) -> impl Iterator<Item = Vec<usize>> + use<> {
    let whole = View::whole(dims);
    let starts = whole.without(&[dim]).positions();
    starts.into_iter().map(move |start| View { start, ..whole.along(&[dim]) }.positions())
}

fn accumulate(combiner: &mut ScalarCaller, totals: &mut [u128], inputs: &[&Tensor], i: usize) -> Result<()> {
    let new = combiner.call(totals.iter().copied().chain(inputs.iter().map(|x| x.bits(i))))?;
    totals.copy_from_slice(new);
    Ok(())
}

/// Unlike the standard library's sort, this accepts a comparison that fails or is not an order.
fn merge_sort(items: &[usize], less: &mut impl FnMut(usize, usize) -> Result<bool>) -> Result<Vec<usize>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let (left, right) = items.split_at(items.len() / 2);
    let (left, right) = (merge_sort(left, less)?, merge_sort(right, less)?);
    let (mut left, mut right, mut merged) = (&left[..], &right[..], Vec::with_capacity(items.len()));
    while let (Some(&l), Some(&r)) = (left.first(), right.first()) {
        let side = if less(r, l)? { &mut right } else { &mut left };
        merged.extend(side.split_off_first());
    }
    merged.extend(left.iter().chain(right));
    Ok(merged)
}

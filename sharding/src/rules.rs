//! The factor rule of each op. Propagation, partitioning and the cost model all read it.

use itertools::Itertools;
use num_integer::gcd;
use smallvec::SmallVec;
use xlift_hlo::{ConvDims, DType, DotDims, Func, IndexingDims, Node, Op, PadDim, SliceDim, Type, WindowDim};

use crate::flatten::{as_monoid, constant_start};
use crate::rule::Role::{Halo, Parallel, Reduced};
use crate::rule::{Role, Rule};

/// Joining along a split dimension passes over the result once for each operand, so many are joined whole.
const MAX_JOINED: usize = 16;

pub fn rule_of(func: &Func, node: &Node) -> Rule {
    let types: SmallVec<&Type, 4> =
        node.operands.iter().chain(&node.results).map(|&value| func.ty(value)).collect();
    let mut rule = Rule::default();
    if node.results.is_empty() || types.iter().any(|ty| ty.count() == 0) {
        return rule;
    }
    let (out, all) = (node.operands.len(), 0..types.len());
    let (x, result) = (&types[0].dims, &types[out].dims);
    // Dimension `d` of every tensor that is not a scalar.
    let through =
        |d: usize| all.clone().filter(|&tensor| types[tensor].rank() > 0).map(move |tensor| (tensor, d));
    let mut each_dim = |role: &dyn Fn(usize) -> Option<Role>| {
        for (d, &size) in result.iter().enumerate() {
            role(d).into_iter().for_each(|role| rule.add(size, role, through(d)));
        }
    };
    let shifted = |shifts: bool| Some(if shifts { Halo } else { Parallel });
    match &node.op {
        Op::Map(_) | Op::Barrier | Op::Shard(_) => return Rule::elementwise(x, types.len()),
        Op::Reinterpret(_) => return Rule::elementwise(if x.len() < result.len() { x } else { result }, 2),
        Op::Broadcast { mapping, .. } => {
            for (d, &to) in mapping.iter().enumerate().filter(|&(d, &to)| x[d] == result[to]) {
                rule.add(x[d], Parallel, [(0, d), (1, to)]);
            }
        }
        Op::Reshape(_) => reshape(&mut rule, x, result),
        Op::Transpose(permutation) => {
            permutation.iter().enumerate().for_each(|(to, &d)| rule.add(x[d], Parallel, [(0, d), (1, to)]));
        }
        Op::Slice(slices) => each_dim(&|d| shifted(slices[d] != SliceDim::from(0..x[d]))),
        Op::Reverse(dims) => each_dim(&|d| shifted(dims.contains(&d))),
        Op::Pad(padding) => each_dim(&|d| shifted(padding[d] != PadDim::default())),
        Op::Concatenate(dim) => each_dim(&|d| shifted(d == *dim).filter(|_| d != *dim || out <= MAX_JOINED)),
        Op::ReduceWindow { window, .. } => each_dim(&|d| window_role(window[d], x[d])),
        Op::Scan { dim, combiner, .. } if as_monoid(combiner).is_some() => each_dim(&|d| shifted(d == *dim)),
        Op::Scan { dim, .. } | Op::Sort { dim, .. } => each_dim(&|d| (d != *dim).then_some(Parallel)),
        Op::TopK(k) => {
            let last = x.len() - 1;
            each_dim(&|d| (d < last).then_some(Parallel));
            if 2 * k < x[last] && is_ordinary(types[0].dtype) {
                rule.add(x[last], Reduced, [(0, last)]);
            }
        }
        Op::DynamicSlice(sizes) => {
            for (d, &size) in x.iter().enumerate() {
                if sizes[d] == size {
                    rule.add(size, Parallel, through(d));
                } else if is_ordinary(types[0].dtype) {
                    rule.add(size, Reduced, [(0, d)]);
                }
            }
        }
        Op::DynamicUpdateSlice => {
            for (d, (&size, &updated)) in x.iter().zip(&types[1].dims).enumerate() {
                match constant_start(func, node.operands[2 + d], size - updated) {
                    _ if updated == size => rule.add(size, Parallel, through(d)),
                    Some(_) if updated > 1 => rule.add(size, Halo, through(d)),
                    _ => rule.add(size, Halo, [(0, d), (out, d)]),
                }
            }
        }
        Op::Gather { dims, slice_sizes } => {
            let indexed = is_ordinary(types[0].dtype).then_some(Reduced);
            indexing(
                &mut rule,
                dims,
                &types,
                [&[0], &[1], &[2]],
                &|d| slice_sizes[d],
                [Some(Parallel), indexed],
            );
        }
        Op::Scatter { dims, combiner } => {
            let n = node.results.len();
            let (operands, updates) = ((0..n).chain(out..out + n).collect_vec(), (n + 1..out).collect_vec());
            let window = dims.operand_window(x.len());
            let size =
                |d| window.iter().position(|&w| w == d).map_or(1, |i| types[n + 1].dims[dims.window[i]]);
            let scattered = (as_monoid(combiner).is_some() && is_ordinary(types[0].dtype)).then_some(Reduced);
            indexing(&mut rule, dims, &types, [&operands, &[n], &updates], &size, [scattered, Some(Halo)]);
        }
        Op::Dot { dims, .. } => dot(&mut rule, dims, x, &types[1].dims),
        Op::Convolution { dims, .. } => convolution(&mut rule, dims, x, &types[1].dims, result),
        Op::Reduce { dims, .. } => {
            let inputs = |d| (0..out / 2).map(move |tensor| (tensor, d));
            for (to, d) in (0..x.len()).filter(|d| !dims.contains(d)).enumerate() {
                rule.add(x[d], Parallel, inputs(d).chain((out..types.len()).map(|tensor| (tensor, to))));
            }
            dims.iter().for_each(|&d| rule.add(x[d], Reduced, inputs(d)));
        }
        Op::SelectAndScatter { window, .. } => {
            for (d, (&w, &windows)) in window.iter().zip(&types[1].dims).enumerate() {
                let tiling = WindowDim { size: w.size.min(w.stride), stride: w.stride, ..WindowDim::UNIT };
                if w == WindowDim::UNIT {
                    rule.add(windows, Parallel, through(d));
                } else if w == tiling && windows * w.stride == x[d] {
                    rule.add_part(windows, Parallel, &[(0, d, 1), (1, d, 1), (out, d, 1)]);
                }
            }
        }
        Op::Host(call) => {
            let batch = call.routine.core_rank(0).map_or(0, |core| x.len() - core);
            return Rule::elementwise(&x[..batch], types.len());
        }
        // These make whole tensors, or have regions that are linked to them value by value.
        Op::Constant(_) | Op::Iota { .. } | Op::Assert(_) | Op::Collective(_) | Op::DeviceId => {}
        Op::While { .. } | Op::Case(_) | Op::Call(_) | Op::Manual(_) => {}
    }
    rule
}

/// Some narrow floats lack the negative zero that adds nothing, or the NaN that sorts below all else.
fn is_ordinary(dtype: DType) -> bool {
    !dtype.is_float() || dtype.bits() >= 16
}

/// A window over most of its dimension, such as that of a running sum, would need all of it as a halo.
fn window_role(window: WindowDim, size: usize) -> Option<Role> {
    let span = (window.size.max(1) - 1).saturating_mul(window.dilation) / window.base_dilation;
    if window == WindowDim::UNIT {
        Some(Parallel)
    } else {
        (window.size > 0 && span <= size / 2).then_some(Halo)
    }
}

fn reshape(rule: &mut Rule, from: &[usize], to: &[usize]) {
    // Each side's current dimension, and the size of the part of it that earlier factors cover.
    let (mut i, mut j, mut done_i, mut done_j) = (0, 0, 1, 1);
    while i < from.len() && j < to.len() {
        let (mut left_i, mut left_j) = (from[i] / done_i, to[j] / done_j);
        let shared = gcd(left_i, left_j);
        if left_i == 1 {
            (i, done_i) = (i + 1, 1);
        } else if left_j == 1 {
            (j, done_j) = (j + 1, 1);
        } else if shared > 1 {
            if shared == from[i] && shared == to[j] {
                rule.add(shared, Parallel, [(0, i), (1, j)]);
            } else {
                rule.add_part(shared, Parallel, &[(0, i, done_i), (1, j, done_j)]);
            }
            (done_i, done_j) = (done_i * shared, done_j * shared);
        } else {
            // Nothing corresponds until both sides reach the end of a dimension together.
            while left_i != left_j {
                if left_i < left_j {
                    i += 1;
                    left_i *= from[i];
                } else {
                    j += 1;
                    left_j *= to[j];
                }
            }
            (done_i, done_j) = (from[i], to[j]);
        }
    }
}

fn dot(rule: &mut Rule, dims: &DotDims, lhs: &[usize], rhs: &[usize]) {
    for (to, (&l, &r)) in dims.lhs_batch.iter().zip(&dims.rhs_batch).enumerate() {
        rule.add(lhs[l], Parallel, [(0, l), (1, r), (2, to)]);
    }
    let left = dims.lhs_free(lhs.len()).into_iter().map(|d| (lhs[d], (0, d)));
    let right = dims.rhs_free(rhs.len()).into_iter().map(|d| (rhs[d], (1, d)));
    for (to, (size, place)) in (dims.lhs_batch.len()..).zip(left.chain(right)) {
        rule.add(size, Parallel, [place, (2, to)]);
    }
    for (&l, &r) in dims.lhs_contracting.iter().zip(&dims.rhs_contracting) {
        rule.add(lhs[l], Reduced, [(0, l), (1, r)]);
    }
}

fn convolution(rule: &mut Rule, dims: &ConvDims, x: &[usize], weights: &[usize], result: &[usize]) {
    let ConvDims { input, kernel, output, feature_groups, batch_groups, .. } = dims;
    let groups = feature_groups * batch_groups;
    if groups > 1 {
        let grouped = if *feature_groups > 1 { input.feature } else { input.batch };
        rule.add_part(groups, Parallel, &[(0, grouped, 1), (1, kernel.batch, 1), (2, output.feature, 1)]);
    }
    let mut within_group = |size, role, places: [(usize, usize, usize); 2]| {
        if places[0].2 > 1 {
            rule.add_part(size, role, &places);
        } else {
            rule.add(size, role, places.map(|(tensor, dim, _)| (tensor, dim)));
        }
    };
    within_group(result[output.batch], Parallel, [(0, input.batch, *batch_groups), (2, output.batch, 1)]);
    within_group(
        weights[kernel.batch] / groups,
        Parallel,
        [(1, kernel.batch, groups), (2, output.feature, groups)],
    );
    within_group(
        weights[kernel.feature],
        Reduced,
        [(0, input.feature, *feature_groups), (1, kernel.feature, 1)],
    );
    for (s, &window) in dims.window.iter().enumerate() {
        let (from, to) = (input.spatial[s], output.spatial[s]);
        if window.size > result[to] {
            // The gradient of a kernel slides one large tensor over another.
            rule.add_part(window.size, Reduced, &[(0, from, 1), (1, kernel.spatial[s], 1)]);
        } else if let Some(role) = window_role(window, x[from]) {
            rule.add(result[to], role, [(0, from), (2, to)]);
        }
    }
}

/// The factors of a gather or a scatter. `listed` is the role of a dimension that only lists indices,
/// and `indexed` that of an operand dimension from which an index picks one element.
fn indexing(
    rule: &mut Rule,
    dims: &IndexingDims,
    types: &[&Type],
    [operands, indices, windows]: [&[usize]; 3],
    window_size: &dyn Fn(usize) -> usize,
    [listed, indexed]: [Option<Role>; 2],
) {
    let at = |tensors: &[usize], d: usize| tensors.iter().map(|&tensor| (tensor, d)).collect_vec();
    let (x, index) = (&types[operands[0]].dims, &types[indices[0]].dims);
    let index_dims = (0..index.len()).filter(|&d| d != dims.index_vector);
    for (d, to) in index_dims.zip((0..).filter(|d| !dims.window.contains(d))) {
        let places = [at(indices, d), at(windows, to)].concat();
        match dims.indices_batch.iter().position(|&batch| batch == d) {
            Some(i) => rule.add(index[d], Parallel, [places, at(operands, dims.operand_batch[i])].concat()),
            None => listed.into_iter().for_each(|role| rule.add(index[d], role, places.clone())),
        }
    }
    for (d, &to) in dims.operand_window(x.len()).into_iter().zip(&dims.window) {
        if window_size(d) == x[d] {
            rule.add(x[d], Parallel, [at(operands, d), at(windows, to)].concat());
        }
    }
    for &d in dims.index_map.iter().filter(|&&d| window_size(d) == 1 && x[d] > 1) {
        indexed.into_iter().for_each(|role| rule.add(x[d], role, at(operands, d)));
    }
}

//! Each op, under random shardings of its operands and results. Most sizes split unevenly.

use xlift_hlo::{
    Binary, Builder, ConvDims, ConvLayout, DType, Dims, DotDims, IndexingDims, Op, PadDim, SliceDim, Type,
    WindowDim,
};

use crate::{check, program};

fn dims(list: &[usize]) -> Dims {
    list.into()
}

fn window(
    size: usize,
    stride: usize,
    [low, high]: [i64; 2],
    [base_dilation, dilation]: [usize; 2],
) -> WindowDim {
    WindowDim { size, stride, low, high, base_dilation, dilation }
}

#[test]
fn resharding() {
    for shape in [&[8, 12][..], &[5, 7, 3], &[1, 9], &[0, 4], &[]] {
        check(program([shape], |_, [x]| Ok([x])));
    }
}

#[test]
fn pointwise_ops_broadcasts_and_iotas() {
    check(program([&[5, 8], &[8], &[5, 1]], |b, [x, row, column]| {
        let sum = b.add(b.broadcast_to(row, &[5, 8])?, b.broadcast_to(column, &[5, 8])?)?;
        Ok([b.mul(b.add(x, b.iota(b.ty(x), 0)?)?, sum)?, b.transpose(sum, &[1, 0])?, b.iota(b.ty(x), 1)?])
    }));
    check(program([&[6, 3]], |b, [x]| Ok([b.op(Op::Reinterpret(DType::U8), &[x])?])));
}

#[test]
fn reshapes() {
    let pairs: [[&[usize]; 2]; 5] = [
        [&[24], &[2, 4, 3]],
        [&[4, 6, 5], &[24, 5]],
        [&[6, 4, 2], &[4, 6, 2]],
        [&[5, 1, 4], &[5, 2, 2]],
        [&[3, 8], &[24]],
    ];
    for [from, to] in pairs {
        check(program([from], |b, [x]| Ok([b.reshape(x, to)?])));
    }
}

#[test]
fn slices_and_reversals() {
    let strided = |start, limit, stride| SliceDim { start, limit, stride };
    check(program([&[16, 9]], |b, [x]| {
        Ok([
            b.slice(x, [1..15, 0..9])?,
            b.slice(x, [strided(3, 16, 3), strided(0, 8, 2)])?,
            b.slice(x, [13..14, 2..5])?,
        ])
    }));
    check(program([&[8, 7]], |b, [x]| Ok([b.reverse(x, &[0, 1])?])));
}

#[test]
fn pads_and_joins() {
    let pad = |low, high, interior| PadDim { low, high, interior };
    for fill in [0, 7] {
        check(program([&[8, 5]], |b, [x]| {
            let fill = b.scalar_like(x, fill);
            Ok([
                b.pad(x, fill, [pad(1, 3, 0), pad(-2, 1, 2)])?,
                b.pad(x, fill, [pad(20, -3, 0), pad(0, 0, 0)])?,
            ])
        }));
    }
    check(program([&[8, 5], &[3, 5], &[1, 5]], |b, [x, y, z]| Ok([b.concatenate(&[y, x, z, y], 0)?])));
}

#[test]
fn dynamic_slices_and_updates() {
    for size in [[1, 7], [4, 2], [7, 6]] {
        check(program([&[9, 7], &size, &[], &[]], |b, [x, update, i, j]| {
            let starts = [b.convert(i, DType::I32)?, b.convert(j, DType::I32)?];
            let fixed = [b.scalar(DType::I32, 2), starts[1]];
            let update = |starts| b.dynamic_update_slice(x, update, starts);
            Ok([
                b.dynamic_slice(x, &starts, &size)?,
                update(&starts)?,
                update(&fixed)?,
                update(&[fixed[0]; 2])?,
            ])
        }));
    }
}

#[test]
fn dots() {
    check(program([&[5, 6], &[6, 7]], |b, [x, y]| Ok([b.dot(x, y, DotDims::contracting(1, 0))?])));
    let batched = DotDims {
        lhs_batch: dims(&[1]),
        rhs_batch: dims(&[0]),
        lhs_contracting: dims(&[0, 3]),
        rhs_contracting: dims(&[3, 1]),
    };
    check(program([&[3, 4, 2, 5], &[4, 5, 4, 3]], |b, [x, y]| Ok([b.dot(x, y, batched)?])));
    check(program([&[4, 8], &[8, 4]], |b, [x, y]| {
        Ok([b.dot(b.convert(x, DType::BF16)?, b.convert(y, DType::BF16)?, DotDims::contracting(1, 0))?])
    }));
}

#[test]
fn convolutions() {
    let cases = [
        ([2, 12, 3], [3, 3, 4], window(3, 1, [1, 1], [1, 1]), [1, 1]),
        ([3, 13, 2], [3, 2, 2], window(3, 2, [0, 3], [1, 2]), [1, 1]),
        ([1, 7, 2], [2, 2, 3], window(2, 1, [-1, 2], [2, 1]), [1, 1]),
        ([2, 8, 8], [3, 2, 8], window(3, 1, [1, 1], [1, 1]), [4, 1]),
        ([4, 9, 3], [8, 3, 4], window(8, 1, [1, 1], [1, 1]), [1, 2]),
        ([2, 16, 2], [8, 2, 2], window(8, 1, [1, 0], [1, 2]), [1, 1]),
    ];
    for (x, kernel, window, [feature_groups, batch_groups]) in cases {
        let layout = |batch, spatial, feature| ConvLayout { batch, feature, spatial: dims(&[spatial]) };
        let (input, output) = (layout(0, 1, 2), layout(1, 2, 0));
        let dims = ConvDims {
            input,
            kernel: layout(2, 0, 1),
            output,
            window: vec![window],
            feature_groups,
            batch_groups,
        };
        check(program([&x, &kernel], |b, operands| {
            b.push(Op::Convolution { dims: dims.into(), dtype: DType::F32 }, &operands)
        }));
    }
}

#[test]
fn reductions() {
    check(program([&[5, 8, 3], &[]], |b, [x, start]| {
        let from_start = b.op(
            Op::Reduce { dims: dims(&[0, 2]), combiner: b.combiner(Binary::Add, DType::F32)? },
            &[x, start],
        )?;
        Ok([from_start, b.reduce(Binary::Max, x, &[0, 1, 2])?, b.argmax(x, 0, DType::I32)?])
    }));
}

#[test]
fn windows() {
    let sum = |b: &Builder| b.combiner(Binary::Add, DType::F32);
    check(program([&[12, 9]], |b, [x]| {
        let window = vec![window(3, 2, [1, 1], [1, 1]), window(2, 1, [0, 2], [2, 2])];
        let pool = Op::ReduceWindow { window, combiner: b.combiner(Binary::Max, DType::F32)? };
        let scan = Op::Scan { dim: 1, reverse: false, combiner: sum(b)? };
        Ok([b.op(pool, &[x, b.scalar_like(x, -9)])?, b.op(scan, &[x, b.scalar_like(x, 0)])?])
    }));
    check(program([&[8, 7, 3], &[4, 3, 3]], |b, [x, source]| {
        let window = vec![window(2, 2, [0, 0], [1, 1]), window(3, 2, [0, 0], [1, 1]), WindowDim::UNIT];
        let select = b.region([DType::F32; 2].map(Type::scalar), |b, x| Ok([b.ge(x[0], x[1])?]))?;
        b.push(Op::SelectAndScatter { window, select, combiner: sum(b)? }, &[x, source, b.scalar_like(x, 0)])
    }));
}

#[test]
fn running_totals() {
    check(program([&[7, 10]], |b, [x]| {
        let total = |op, start: i64, padding| {
            let window = vec![WindowDim::UNIT, window(10, 1, padding, [1, 1])];
            b.op(
                Op::ReduceWindow { window, combiner: b.combiner(op, DType::F32)? },
                &[x, b.scalar_like(x, start)],
            )
        };
        Ok([total(Binary::Add, 0, [9, 0])?, total(Binary::Add, 1, [9, 0])?, total(Binary::Max, 2, [0, 9])?])
    }));
}

#[test]
fn sorting() {
    check(program([&[6, 7], &[6, 7]], |b, [keys, values]| {
        let less = b.region([DType::F32; 4].map(Type::scalar), |b, x| Ok([b.lt(x[0], x[1])?]))?;
        Ok([b.push(Op::Sort { dim: 0, less }, &[keys, values])?, b.push(Op::TopK(3), &[keys])?].concat())
    }));
}

#[test]
fn gathers_and_scatters() {
    let rows = IndexingDims {
        window: dims(&[2]),
        collapsed: dims(&[0]),
        index_map: dims(&[0]),
        index_vector: 2,
        ..Default::default()
    };
    let along = IndexingDims {
        window: dims(&[]),
        collapsed: dims(&[1]),
        index_map: dims(&[1]),
        operand_batch: dims(&[0]),
        indices_batch: dims(&[0]),
        index_vector: 2,
    };
    let patches = IndexingDims {
        window: dims(&[0]),
        collapsed: dims(&[1]),
        index_map: dims(&[1, 0]),
        index_vector: 0,
        ..Default::default()
    };
    let cases: [(_, &[usize], _, &[usize]); 3] = [
        (rows, &[4, 3], [1, 6], &[4, 3, 6]),
        (along, &[7, 4, 1], [1, 1], &[7, 4]),
        (patches, &[2, 5], [3, 1], &[3, 5]),
    ];
    for (indexing, indices, slice, updates) in cases {
        check(program([&[7, 6], indices, updates], |b, [x, indices, updates]| {
            let indices = b.convert(indices, DType::I32)?;
            let scatter = |combiner| {
                b.op(Op::Scatter { dims: indexing.clone().into(), combiner }, &[x, indices, updates])
            };
            let replace = b.region([DType::F32; 2].map(Type::scalar), |_, x| Ok([x[1]]))?;
            let gather = Op::Gather { dims: indexing.clone().into(), slice_sizes: dims(&slice) };
            Ok([
                b.op(gather, &[x, indices])?,
                scatter(b.combiner(Binary::Add, DType::F32)?)?,
                scatter(replace)?,
            ])
        }));
    }
}

#[test]
fn scatters_at_constant_indices() {
    for start in [1, 3] {
        check(program([&[8, 7], &[6, 5]], |b, [x, update]| {
            let dims = IndexingDims { window: dims(&[0, 1]), index_map: dims(&[0, 1]), ..Default::default() };
            let indices = b.full(&Type::new(DType::I32, &[2]), start)?;
            b.push(
                Op::Scatter { dims: dims.into(), combiner: b.combiner(Binary::Mul, DType::F32)? },
                &[x, indices, update],
            )
        }));
    }
}

#[test]
fn loops_branches_and_calls() {
    check(program([&[4, 6], &[6, 6], &[]], |b, [x, weights, choice]| {
        let layer = b.region([b.ty(x), b.ty(weights)], |b, x| {
            Ok([b.sign(b.dot(x[0], x[1], DotDims::contracting(1, 0))?)?])
        })?;
        let negate = b.region([b.ty(x), b.ty(weights)], |b, x| Ok([b.neg(x[0])?]))?;
        let state = b.while_loop(
            &[b.scalar_like(x, 0), x, weights],
            |b, state| {
                b.lt(
                    state[0],
                    b.add(b.reduce(Binary::Min, b.sign(state[1])?, &[0, 1])?, b.scalar_like(state[0], 3))?,
                )
            },
            |b, state| {
                Ok([
                    b.add(state[0], b.scalar_like(state[0], 1))?,
                    b.op(Op::Call(layer.clone()), &state[1..])?,
                    state[2],
                ])
            },
        )?;
        let index = b.convert(b.gt(choice, b.scalar_like(x, 2))?, DType::I32)?;
        b.push(Op::Case(vec![layer, negate]), &[index, state[1], weights])
    }));
}

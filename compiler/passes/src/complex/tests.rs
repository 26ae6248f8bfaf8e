//! The split program against the original, both on the evaluator.

use xlift_hlo::*;

use super::split_complex;

fn numbers(dtype: DType, parts: &[[f64; 2]]) -> Tensor {
    let real = dtype.real();
    let bits =
        |[re, im]: [f64; 2]| Number::Float(re).to_bits(real) | Number::Float(im).to_bits(real) << real.bits();
    Tensor::from_bits(Type::new(dtype, &[parts.len()]), |i| bits(parts[i]))
}

/// The results before and after splitting.
fn run(args: &[Tensor], build: impl FnOnce(&Builder, &[Value]) -> Result<Value>) -> [Tensor; 2] {
    let types = args.iter().map(|arg| arg.ty().clone());
    let func = Builder::new().region(types, |b, params| Ok([build(b, params)?])).unwrap();
    let split = split_complex(&func).unwrap();
    assert_real(&split);
    [&*func, &split].map(|func| evaluate(func, args).unwrap().remove(0))
}

fn assert_real(func: &Func) {
    for node in func.nodes().iter().filter(|node| !matches!(node.op, Op::Reinterpret(_) | Op::Host(_))) {
        assert!(
            node.operands.iter().chain(&node.results).all(|&x| !func.ty(x).dtype.is_complex()),
            "{node:?}"
        );
        node.op.regions().into_iter().for_each(|region| assert_real(region));
    }
}

#[track_caller]
fn check(what: &str, build: impl Fn(&Builder, Value, Value) -> Result<Value>) {
    let parts = [-3.0, -0.75, 0.015625, 1.0, 2.5];
    let grid: Vec<_> = parts.iter().flat_map(|&re| parts.map(|im| [re, im])).collect();
    let shifted: Vec<_> = grid.iter().rev().map(|&[re, im]| [im + 0.5, re * 0.75]).collect();
    for (dtype, tolerance) in [(DType::C64, 1e-6), (DType::C128, 1e-13)] {
        let [whole, split] =
            run(&[numbers(dtype, &grid), numbers(dtype, &shifted)], |b, z| build(b, z[0], z[1]));
        assert_eq!(whole.ty(), split.ty());
        for (expected, actual) in whole.numbers().zip(split.numbers()) {
            let error = (expected.to_complex() - actual.to_complex()).norm();
            assert!(
                error <= tolerance * expected.to_complex().norm(),
                "{what}: {actual:?}, not {expected:?}"
            );
        }
    }
}

#[test]
fn every_scalar_op_keeps_its_value() {
    let unary = Unary::ALL.iter().map(|&op| (Scalar::Unary(op), 1));
    let binary = Binary::ALL.iter().map(|&op| (Scalar::Binary(op), 2));
    let compare = Direction::ALL.iter().map(|&direction| (Scalar::Compare { direction, total: false }, 2));
    let convert = [DType::I8, DType::C64].map(|dtype| (Scalar::Convert(dtype), 1));
    for (op, arity) in unary.chain(binary).chain(compare).chain(convert) {
        if op.result_dtype(&[DType::C64; 2][..arity]).is_ok() {
            check(op.name(), |b, z, w| b.map(op, &[z, w][..arity]));
        }
    }
}

#[test]
fn ops_with_regions_and_layouts_keep_their_values() {
    check("sum", |b, z, w| b.reduce(Binary::Add, b.concatenate(&[z, w], 0)?, &[0]));
    check("max", |b, z, _| b.reduce(Binary::Max, b.reshape(z, &[5, 5])?, &[1]));
    check("rearrangement", |b, z, w| {
        let square = b.transpose(b.reshape(b.reverse(z, &[0])?, &[5, 5])?, &[1, 0])?;
        let corner = b.reshape(b.slice_dim(w, 0, 7..8)?, &[])?;
        b.concatenate(&[b.pad_dim(square, corner, 0, 1, 2)?, b.broadcast_to(corner, &[2, 5])?], 0)
    });
    check("dot", |b, z, w| b.dot(z, b.add(w, b.iota(b.ty(w), 0)?)?, DotDims::contracting(0, 0)));
    check("mixed dot", |b, z, w| b.dot(z, b.real(w)?, DotDims::contracting(0, 0)));
    check("fft", |b, z, w| b.mul(b.fft(b.conj(z)?, FftKind::Forward, &[25])?, w));
    check("bitcast", |b, z, _| b.bitcast_convert(b.bitcast_convert(z, DType::U16)?, b.dtype(z)));
    check("loop", |b, z, w| {
        let below = |b: &Builder, s: &[Value]| b.lt(s[1], b.scalar(DType::I32, 3));
        let step =
            |b: &Builder, s: &[Value]| Ok([b.add(s[0], s[2])?, b.add(s[1], b.scalar(DType::I32, 1))?, s[0]]);
        Ok(b.while_loop(&[z, b.scalar(DType::I32, 0), w], below, step)?[0])
    });
    let greater = |b: &Builder, z, count| {
        b.region(vec![Type::scalar(b.dtype(z)); count], |b, args| Ok([b.gt(args[0], args[1])?]))
    };
    check("sort", |b, z, w| Ok(b.push(Op::Sort { dim: 0, less: greater(b, z, 4)? }, &[w, z])?[1]));
    check("select and scatter", |b, z, w| {
        let window = vec![WindowDim { size: 3, low: 1, high: 1, ..WindowDim::UNIT }];
        let op = Op::SelectAndScatter {
            window,
            select: greater(b, z, 2)?,
            combiner: b.combiner(Binary::Add, b.dtype(z))?,
        };
        b.op(op, &[w, z, b.scalar_like(z, 0)])
    });
}

#[test]
fn limits_and_branch_cuts_follow_c() {
    use std::f64::consts::PI;
    const INF: f64 = f64::INFINITY;
    let cases = [
        (Unary::Sqrt, [-4.0, -0.0], [0.0, -2.0]),
        (Unary::Sqrt, [1.0, INF], [INF, INF]),
        (Unary::Sqrt, [-INF, 1.0], [0.0, INF]),
        (Unary::Sign, [-0.0, 0.0], [-0.0, 0.0]),
        (Unary::Sign, [0.0, -1e-45], [0.0, -1.0]),
        (Unary::Sign, [3.0 * 2f64.powi(125), -(2f64.powi(127))], [0.6, -0.8]),
        (Unary::Log, [-0.0, 0.0], [-INF, PI]),
        (Unary::Exp, [INF, 0.0], [INF, 0.0]),
        (Unary::Exp, [-INF, INF], [0.0, 0.0]),
        (Unary::Tanh, [-1000.0, 1.0], [-1.0, 0.0]),
        (Unary::Sin, [0.0, 1000.0], [0.0, INF]),
        (Unary::Logistic, [-1000.0, 0.0], [0.0, 0.0]),
    ];
    for (op, z, expected) in cases {
        let [_, actual] = run(&[numbers(DType::C64, &[z])], |b, z| b.unary(op, z[0]));
        assert_eq!(actual, numbers(DType::C64, &[expected]), "{op:?} of {z:?}");
    }
}

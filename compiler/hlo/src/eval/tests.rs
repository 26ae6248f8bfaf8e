//! Small cases worked out by hand.

use crate::*;

fn tensor(b: &Builder, dtype: DType, dims: &[usize], values: &[f64]) -> Value {
    b.constant(Tensor::from_fn(Type::new(dtype, dims), |i| values[i]))
}

fn counting(b: &Builder, dims: &[usize]) -> Value {
    b.constant(Tensor::from_fn(Type::new(DType::F32, dims), |i| i + 1))
}

#[track_caller]
fn check(expected: &[f64], build: impl FnOnce(&Builder) -> Result<Value>) {
    let b = Builder::new();
    let value = build(&b).unwrap();
    let result = evaluate(&b.finish(&[value]), &[]).unwrap();
    assert_eq!(result[0].numbers().map(Number::to_f64).collect::<Vec<_>>(), expected);
}

#[test]
fn integer_edges_follow_xla() {
    let pair = |op, x: &[f64], y: &[f64], expected| {
        check(expected, |b| b.binary(op, tensor(b, DType::I8, &[3], x), tensor(b, DType::I8, &[3], y)));
    };
    pair(Binary::Div, &[7., -128., -7.], &[0., -1., 2.], &[-1., -128., -3.]);
    pair(Binary::Rem, &[7., -128., -7.], &[0., -1., 2.], &[7., 0., -1.]);
    pair(Binary::Pow, &[-1., 2., 3.], &[-3., -1., 5.], &[-1., 0., -13.]);
    pair(Binary::ShrArithmetic, &[-5., 5., -8.], &[8., -1., 1.], &[-1., 0., -4.]);
    pair(Binary::ShrLogical, &[-5., 5., -8.], &[8., -1., 1.], &[0., 0., 124.]);
}

#[test]
fn reduced_precision_rounds_to_even_and_flushes() {
    let half = Scalar::ReducePrecision { exponent_bits: 5, mantissa_bits: 10 };
    check(&[2048., 2052., f64::INFINITY, 0.], |b| {
        b.map(half, &[tensor(b, DType::F32, &[4], &[2049., 2051., 65520., 1e-5])])
    });
}

#[test]
fn negative_padding_cuts_after_interior_padding() {
    check(&[0., 2., 0., 3., 0.], |b| {
        b.pad(counting(b, &[4]), b.scalar(DType::F32, 0), [PadDim { low: -1, high: -1, interior: 1 }])
    });
}

#[test]
fn gathers_clamp_and_scatters_drop() {
    let dims = || {
        let (window, collapsed, index_map) = ([1].into(), [0].into(), [0].into());
        Box::new(IndexingDims { window, collapsed, index_map, index_vector: 1, ..Default::default() })
    };
    let indices = |b: &Builder| tensor(b, DType::I32, &[3], &[1., 9., 1.]);
    check(&[3., 4., 5., 6., 3., 4.], |b| {
        b.op(Op::Gather { dims: dims(), slice_sizes: [1, 2].into() }, &[counting(b, &[3, 2]), indices(b)])
    });
    check(&[1., 2., 9., 12., 5., 6.], |b| {
        let (x, combiner) = (counting(b, &[3, 2]), b.combiner(Binary::Add, DType::F32)?);
        b.op(Op::Scatter { dims: dims(), combiner }, &[x, indices(b), x])
    });
}

#[test]
fn dots_and_grouped_convolutions_sum_products() {
    check(&[22., 28., 49., 64.], |b| {
        b.dot(counting(b, &[2, 3]), counting(b, &[3, 2]), DotDims::contracting(1, 0))
    });
    check(&[2., 5., 8., 16., 32., 39.], |b| {
        let layout = || ConvLayout { batch: 0, feature: 1, spatial: [2].into() };
        let window = vec![WindowDim { size: 2, low: 1, ..WindowDim::UNIT }];
        let (input, kernel, output) = (layout(), layout(), layout());
        let dims = Box::new(ConvDims { input, kernel, output, window, feature_groups: 2, batch_groups: 1 });
        b.op(Op::Convolution { dims, dtype: DType::F32 }, &[counting(b, &[1, 2, 3]), counting(b, &[2, 1, 2])])
    });
}

#[test]
fn windows_select_the_first_of_equal_elements() {
    check(&[0., 3., 0., 3.], |b| {
        let scalars = [Type::scalar(DType::F32), Type::scalar(DType::F32)];
        let select = b.region(scalars, |b, args| Ok([b.ge(args[0], args[1])?]))?;
        let (window, combiner) =
            (vec![WindowDim { size: 2, ..WindowDim::UNIT }], b.combiner(Binary::Add, DType::F32)?);
        let x = tensor(b, DType::F32, &[4], &[1., 5., 5., 7.]);
        b.op(Op::SelectAndScatter { window, select, combiner }, &[x, counting(b, &[3]), b.scalar_like(x, 0)])
    });
}

#[test]
fn a_cholesky_factor_solves_its_system() {
    check(&[1., 2.], |b| {
        let factor = b.cholesky(tensor(b, DType::F64, &[2, 2], &[4., 99., 2., 10.]), true)?;
        let solve = |x, transpose| {
            b.triangular_solve(
                factor,
                x,
                TriangularSolve { left: true, lower: true, unit_diagonal: false, transpose },
            )
        };
        solve(solve(tensor(b, DType::F64, &[2, 1], &[8., 22.]), Transposition::None)?, Transposition::Adjoint)
    });
}

#[test]
fn a_real_fft_inverts() {
    check(&[1., 2., 3., 4., 5., 6.], |b| {
        b.fft(b.fft(counting(b, &[2, 3]), FftKind::RealForward, &[2, 3])?, FftKind::RealInverse, &[2, 3])
    });
}

#[test]
fn a_builder_knows_long_chains_but_not_parameters_or_endless_loops() {
    let b = Builder::new();
    let one = b.scalar(DType::I32, 1);
    let sum = (0..20_000).fold(one, |sum, _| b.add(sum, one).unwrap());
    assert_eq!(b.evaluate(sum), Some(Tensor::scalar(DType::I32, 20_001)));
    assert_eq!(b.evaluate(b.add(sum, b.param(Type::scalar(DType::I32))).unwrap()), None);
    let state = b.broadcast_to(one, &[1000]).unwrap();
    let forever =
        b.while_loop(&[state], |b, _| Ok(b.scalar(DType::Bool, true)), |b, x| Ok([b.op(Op::Barrier, x)?]));
    assert_eq!(b.evaluate(forever.unwrap()[0]), None);
}

#[test]
fn a_builder_does_not_know_what_is_small_only_at_its_ends() {
    let b = Builder::new();
    let (x, combiner) = (counting(&b, &[2]), b.combiner(Binary::Add, DType::F32).unwrap());
    let window = vec![WindowDim { high: 1 << 40, stride: 1 << 41, ..WindowDim::UNIT }];
    let padded = b.op(Op::ReduceWindow { window, combiner }, &[x, b.scalar_like(x, 0)]).unwrap();
    assert_eq!((b.ty(padded).count(), b.evaluate(padded)), (1, None));
    let signal = b.full(&Type::new(DType::C64, &[100_000]), 1).unwrap();
    assert_eq!(b.evaluate(b.fft(signal, FftKind::Forward, &[100_000]).unwrap()), None);
}

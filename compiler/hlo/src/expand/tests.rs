//! Each expansion against a reference: `libm`, mpmath's values, an inverse function, or XLA's bits.

use std::cmp::Ordering::{Equal, Greater, Less};

use num_complex::Complex64;

use crate::*;

type Named<T> = (&'static str, fn(T) -> T);

fn apply(name: &str, operands: &[Tensor]) -> Tensor {
    let b = Builder::new();
    let operands: Vec<_> = operands.iter().map(|x| b.constant(x.clone())).collect();
    b.evaluate(b.special(name, &operands).unwrap().unwrap()).unwrap()
}

fn vector<N: Into<Number> + Copy>(dtype: DType, values: &[N]) -> Tensor {
    Tensor::from_fn(Type::new(dtype, &[values.len()]), |i| values[i])
}

#[track_caller]
fn assert_close(what: impl std::fmt::Debug, dtype: DType, actual: f64, exact: f64, ulps: u128) {
    let [a, e] = [actual, exact].map(|x| Number::Float(x).to_bits(dtype));
    let close = if exact.is_nan() { actual.is_nan() } else { a.abs_diff(e) <= ulps };
    assert!(close, "{what:?} in {dtype}: {actual:e}, not {exact:e}");
}

#[track_caller]
fn check_values(name: &str, cases: &[(&[f64], f64)]) {
    for (dtype, (args, exact)) in itertools::iproduct!([DType::F32, DType::F64], cases) {
        let operands: Vec<_> = args.iter().map(|&x| Tensor::scalar(dtype, x)).collect();
        assert_close((name, args), dtype, apply(name, &operands).get(0).to_f64(), *exact, 6);
    }
}

#[test]
fn functions_agree_with_libm_over_their_whole_range() {
    let spread = (-1300..1300).map(|i| 1.07f64.powi(i)).chain((0..800).map(|i| f64::from(i) * 0.037));
    let magnitudes = spread.chain([1.0, 2.0, 88.9, 710.0, 1e300, f64::INFINITY, f64::NAN]);
    let points: Vec<f64> = magnitudes.flat_map(|x| [x, -x]).collect();
    let references: [Named<f64>; _] = [
        ("asin", libm::asin),
        ("acos", libm::acos),
        ("atan", libm::atan),
        ("asinh", libm::asinh),
        ("acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
        ("atanh", libm::atanh),
        ("sinh", libm::sinh),
        ("cosh", libm::cosh),
        ("erfc", libm::erfc),
        ("lgamma", libm::lgamma),
    ];
    for (dtype, (name, reference)) in itertools::iproduct!([DType::F32, DType::F64], references) {
        let x = vector(dtype, &points);
        for (x, y) in x.numbers().zip(apply(name, std::slice::from_ref(&x)).numbers()) {
            let (x, y) = (x.to_f64(), y.to_f64());
            // Between its poles, lgamma is the difference of two larger terms.
            let cancels = name == "lgamma" && x < 0.0 && reference(x).abs() < 2.0 * reference(-x).abs() + 1.0;
            let offset = if cancels { 2.0 * reference(-x).abs() + 4.0 } else { -0.0 };
            let offset = if cancels { offset.copysign(reference(x)) } else { offset };
            assert_close((name, x), dtype, y + offset, reference(x) + offset, 5);
        }
    }
}

#[test]
fn functions_agree_with_tabulated_values() {
    check_values(
        "erf_inv",
        &[
            (&[9.313225746154785e-10], 8.253631419062224e-10),
            (&[0.25], 0.2253120550121781),
            (&[-0.875], -1.0847870400692832),
            (&[0.9990234375], 2.331467773621948),
            (&[0.9999999403953552], 3.832506856900711),
        ],
    );
    check_values(
        "digamma",
        &[
            (&[9.5367431640625e-7], -1048576.5772140962),
            (&[0.75], -1.0858608797864722),
            (&[1.4609375], -0.0006724023902428804),
            (&[3.5], 1.103156640645243),
            (&[7.875], 1.9988595242685323),
            (&[8.0], 2.01564147795561),
            (&[1000.0], 6.907255195648812),
            (&[-0.25], 2.9141391202135276),
            (&[-20.375], 4.339938134101686),
        ],
    );
    check_values(
        "bessel_i0e",
        &[
            (&[0.0], 1.0),
            (&[0.5], 0.6450352704491501),
            (&[-3.0], 0.2430003541618254),
            (&[7.875], 0.14460728463168582),
            (&[8.125], 0.14228457781282827),
            (&[1000.0], 0.012617240455891257),
        ],
    );
    check_values(
        "bessel_i1e",
        &[
            (&[9.5367431640625e-7], 4.7683670345604516e-7),
            (&[0.5], 0.1564208031848717),
            (&[-3.0], -0.19682671329730086),
            (&[7.875], 0.13508694525737153),
            (&[8.125], 0.13321710647791726),
            (&[-1000.0], -0.012610930256928629),
        ],
    );
    check_values(
        "zeta",
        &[
            (&[2.0, 1.0], 1.6449340668482264),
            (&[1.125, 0.5], 10.140483757876494),
            (&[7.5, 20.0], 6.303036593310288e-10),
            (&[30.0, 1.5], 5.215096203815732e-6),
            (&[3.0, -2.25], -61.94847488703008),
        ],
    );
    check_values(
        "polygamma",
        &[
            (&[0.0, 3.5], 1.103156640645243),
            (&[1.0, 0.5], 4.934802200544679),
            (&[2.0, 10.0], -0.011049834970802067),
            (&[5.0, 2.5], 0.5785691785671835),
        ],
    );
    check_values("erf_inv", &[(&[-1.0], f64::NEG_INFINITY), (&[1.5], f64::NAN)]);
    check_values("digamma", &[(&[-3.0], f64::NAN), (&[f64::INFINITY], f64::INFINITY)]);
    check_values("zeta", &[(&[1.0, 2.0], f64::INFINITY), (&[0.5, 2.0], f64::NAN), (&[3.0, -1.0], f64::NAN)]);
}

#[test]
fn complex_functions_agree_with_their_definitions() {
    let parts = [-3.0, -0.75, 0.125, 1.0, 2.5];
    let points: Vec<_> = itertools::iproduct!(parts, parts).map(|(x, y)| Complex64::new(x, y)).collect();
    let references: [Named<Complex64>; _] = [
        ("asin", Complex64::asin),
        ("acos", Complex64::acos),
        ("atan", Complex64::atan),
        ("asinh", Complex64::asinh),
        ("acosh", Complex64::acosh),
        ("atanh", Complex64::atanh),
        ("sinh", Complex64::sinh),
        ("cosh", Complex64::cosh),
    ];
    for (name, reference) in references {
        for (&z, w) in points.iter().zip(apply(name, &[vector(DType::C128, &points)]).numbers()) {
            assert!((w.to_complex() - reference(z)).norm() < 1e-13, "{name}({z}) is {w:?}");
        }
    }
}

#[test]
fn next_after_steps_through_zero_and_from_infinity() {
    let x = vector(DType::F32, &[0.0, -1e-45, 1.0, -1.0, f32::INFINITY, 2.0]);
    let toward = vector(DType::F32, &[-1.0, 1.0, 0.0, -9.0, 0.0, 2.0]);
    let expected = [-1e-45, -0.0, 1f32.next_down(), (-1f32).next_down(), f32::MAX, 2.0];
    assert_eq!(apply("next_after", &[x, toward]), vector(DType::F32, &expected));
}

#[test]
fn next_after_finds_the_neighbour_in_every_short_format() {
    for dtype in DType::ALL.iter().copied().filter(|dtype| dtype.is_float() && [4, 8].contains(&dtype.bits()))
    {
        let all = Tensor::from_bits(Type::new(dtype, &[1 << dtype.bits()]), |i| i as u128);
        let values: Vec<_> = all.numbers().map(Number::to_f64).collect();
        for goal in [-3.0, 0.0, 2.0, f64::NAN] {
            let toward = Tensor::from_fn(all.ty().clone(), |_| goal);
            let goal = toward.get(0).to_f64();
            for (&x, next) in values.iter().zip(apply("next_after", &[all.clone(), toward]).numbers()) {
                let others = values.iter().copied();
                let expected = match x.partial_cmp(&goal) {
                    Some(Less) => others.filter(|&y| y > x).fold(f64::NAN, f64::min),
                    Some(Greater) => others.filter(|&y| y < x).fold(f64::NAN, f64::max),
                    Some(Equal) => goal,
                    None => f64::NAN,
                };
                let next = next.to_f64();
                assert!(
                    next == expected || next.is_nan() && expected.is_nan(),
                    "{dtype}: {x} to {goal} is {next}"
                );
            }
        }
    }
}

#[test]
fn mulhi_is_the_upper_half_of_the_product() {
    for dtype in [DType::I8, DType::U32, DType::I64, DType::U64] {
        let (min, max) = dtype.integer_range();
        let (x, y) = ([min, max, max / 3, min], [min, max / 2, min / 5, max]);
        let expected = [0, 1, 2, 3].map(|i| (x[i] * y[i]) >> dtype.bits());
        assert_eq!(apply("mulhi", &[vector(dtype, &x), vector(dtype, &y)]), vector(dtype, &expected));
    }
}

#[test]
fn bitcasts_put_the_lowest_bits_first() {
    let b = Builder::new();
    let word = b.scalar(DType::U16, 0xF321);
    let nibbles = b.bitcast_convert(word, DType::I4).unwrap();
    assert_eq!(b.evaluate(nibbles), Some(vector(DType::I4, &[1, 2, 3, -1])));
    let bits = b.bitcast_convert(word, DType::Bool).unwrap();
    for pieces in [nibbles, bits] {
        assert_eq!(b.evaluate(b.bitcast_convert(pieces, DType::U16).unwrap()), b.evaluate(word));
    }
}

#[test]
fn random_bits_are_xlas() {
    use RngAlgorithm::*;
    let cases: [(_, _, &[usize], u64, u64); _] = [
        (ThreeFry, DType::U32, &[3, 5], 7, 0x25bd33b77eaa61e8),
        (ThreeFry, DType::U64, &[3], 1, 0xd341dfea6ac9281a),
        (ThreeFry, DType::U8, &[1, 2, 3], 1, 0x102421a96),
        (Philox, DType::U32, &[3, 5], 2, 0xba2a6226465a0076),
        (Philox, DType::U64, &[3], 0, 0xda2950bd9ac4365b),
        (Philox, DType::U8, &[1, 2, 3], 0, 0x10736fa55),
    ];
    for (algorithm, dtype, dims, counter, digest) in cases {
        let b = Builder::new();
        let state = b.constant(vector(DType::U64, &[7, u64::MAX - 1]));
        let results = b.rng_bit_generator(algorithm, state, &Type::new(dtype, dims)).unwrap();
        let [state, bits] = results.map(|value| b.evaluate(value).unwrap());
        assert_eq!(state, vector(DType::U64, &[7, counter]));
        let sum = (0..bits.ty().count()).fold(0, |sum: u128, i| (sum * 31 + bits.bits(i)) % (1 << 64));
        assert_eq!(sum, digest.into(), "{algorithm:?} {dtype}");
    }
}

#[test]
fn distributions_have_their_means_and_deviations() {
    use RngDistribution::*;
    for (distribution, dtype, mean, variance) in [
        (Uniform, DType::F16, 2.5, 0.75),
        (Uniform, DType::I8, 2.0, 2.0 / 3.0),
        (Normal, DType::F32, 1.0, 16.0),
    ] {
        let b = Builder::new();
        let drawn = b.rng(distribution, b.scalar(dtype, 1), b.scalar(dtype, 4), &[2000], 5).unwrap();
        let drawn = b.evaluate(drawn).unwrap();
        let moment = |power| drawn.numbers().map(|x| (x.to_f64() - mean).powi(power)).sum::<f64>() / 2000.0;
        assert!(moment(1).powi(2) < variance / 100.0 && (moment(2) / variance - 1.0).abs() < 0.1, "{dtype}");
    }
}

#[test]
fn arg_reductions_take_the_first_nan_or_extreme() {
    let b = Builder::new();
    let x =
        b.constant(Tensor::from_slice(&[2, 4], &[1.0, 7.0, 7.0, 1.0, 0.0, f32::NAN, 9.0, f32::NAN]).unwrap());
    assert_eq!(b.evaluate(b.argmax(x, 1, DType::I32).unwrap()), Some(vector(DType::I32, &[1, 1])));
    assert_eq!(b.evaluate(b.argmin(x, 1, DType::I32).unwrap()), Some(vector(DType::I32, &[0, 1])));
}

#[test]
fn ragged_dots_keep_groups_apart() {
    let b = Builder::new();
    let counting = |dims: &[usize]| b.constant(Tensor::from_fn(Type::new(DType::I32, dims), |i| i + 1));
    let dot = |lhs: &[usize], rhs: &[usize], dot, lhs_ragged, rhs_group| {
        let dims = RaggedDims { dot, lhs_ragged, rhs_group };
        let result = b.ragged_dot(counting(lhs), counting(rhs), counting(&[2]), &dims, DType::I32);
        b.evaluate(result.unwrap()).unwrap().to_integers().unwrap()
    };
    assert_eq!(dot(&[4, 1], &[2, 1, 1], DotDims::contracting(1, 1), 0, Some(0)), [1, 4, 6, 0]);
    assert_eq!(dot(&[1, 4], &[4, 1], DotDims::contracting(1, 0), 1, None), [1, 13]);
}

//! Sweeps the elementary functions against a more precise reference: f64 for f32, and two f64s for f64.
//!
//! `--nocapture` shows the largest errors, and `XLIFT_SWEEP` sets the number of points.

use std::f64::consts::FRAC_PI_2;

use xlift_hlo::{Binary, DType, Scalar, Tensor, Type, Unary};

use super::double_double::{Wide, refine};
use super::{compile_everywhere, func_of, noise, vector};

const MAX_ULPS: f64 = 3.0;

/// Where much denser sweeps have found large errors, and the float that is closest to a multiple of π/2.
const HARD: [f64; 5] =
    [0.18320457842045115, 0.5204115296726146, -16.635700225830078, -2.364889621734619, 5.319372648326541e255];

#[test]
fn elementary_functions_are_within_three_ulps() {
    use Unary::*;
    let unary = [Exp, Exp2, Expm1, Logistic, Tanh, Erf, Log, Log2, Log1p, Sin, Cos, Tan, Cbrt, Rsqrt];
    let ops = unary.map(Scalar::Unary).into_iter().chain([Binary::Pow, Binary::Atan2].map(Scalar::Binary));
    let mut failures = Vec::new();
    for op in ops {
        for dtype in [DType::F32, DType::F64] {
            let errors = largest_errors(op, &arguments(op, dtype));
            println!(
                "{:22} {dtype} {:.2?}",
                op.name(),
                errors.iter().map(|error| error.0).collect::<Vec<_>>()
            );
            failures.extend(
                errors.into_iter().filter(|error| error.0 > MAX_ULPS).map(|error| (op, dtype, error)),
            );
        }
    }
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
fn familiar_values_are_exact() {
    use Unary::*;
    let cases = [
        (Exp, 0.0, 1.0),
        (Exp2, -20.0, 0.5f64.powi(20)),
        (Log, 1.0, 0.0),
        (Log2, 1024.0, 10.0),
        (Logistic, 0.0, 0.5),
        (Cos, 0.0, 1.0),
        (Sin, FRAC_PI_2, 1.0),
        (Cos, 2.0 * FRAC_PI_2, -1.0),
        (Cbrt, 27.0, 3.0),
        (Cbrt, -1000.0, -10.0),
        (Tanh, 30.0, 1.0),
        (Erf, -7.0, -1.0),
    ];
    for dtype in [DType::F32, DType::F64] {
        let args = cases.map(|(_, x, _)| Tensor::scalar(dtype, x));
        let func = func_of(&args, |b, x| cases.iter().zip(x).map(|(case, &x)| b.unary(case.0, x)).collect());
        for executable in compile_everywhere(&func) {
            for (got, case) in executable.run(&args).unwrap().iter().zip(cases) {
                assert_eq!(got.get(0).to_f64(), case.2, "{case:?} in {dtype}");
            }
        }
    }
}

fn arguments(op: Scalar, dtype: DType) -> Vec<Tensor> {
    let points = std::env::var("XLIFT_SWEEP").map_or(8000, |points| points.parse().unwrap());
    let uniform = |seed: usize| noise(seed) as i64 as f64 / 2f64.powi(63);
    let any = |seed: usize| vector(dtype, &[(noise(seed) >> (64 - dtype.bits())).into()]).get(0).to_f64();
    let max_log = dtype.float_format().unwrap().max_finite().ln();
    let sample = |i: usize, seed: usize| match i % 8 {
        0 => any(seed),
        1 => uniform(seed) * max_log * 1.6,
        2 => uniform(seed) * (uniform(seed + 1) * 36.0).exp2(),
        3 => (uniform(seed) * (uniform(seed + 1) * 14.0 + 14.0).exp2()).round() * FRAC_PI_2,
        4 => uniform(seed) * 10.0,
        5 => uniform(seed) * 2.0,
        6 => 1.0 + uniform(seed) * 0.45,
        _ => uniform(seed),
    };
    let ty = Type::new(dtype, &[points]);
    let first = Tensor::from_fn(ty.clone(), |i| HARD.get(i).copied().unwrap_or_else(|| sample(i, 4 * i)));
    let second = |i: usize| match op {
        // Exponents that keep the power in range, some of them whole.
        Scalar::Binary(Binary::Pow) if i % 3 < 2 => {
            let exponent = uniform(4 * i + 2) * max_log * 1.2 / first.get(i).to_f64().abs().ln();
            if i % 3 == 1 { exponent.round() } else { exponent }
        }
        _ => sample(i / 8, 4 * i + 2),
    };
    let second = matches!(op, Scalar::Binary(_)).then(|| Tensor::from_fn(ty, second));
    [first].into_iter().chain(second).collect()
}

/// For each instruction set, the largest error in ULPs and the operands that gave it.
fn largest_errors(op: Scalar, args: &[Tensor]) -> Vec<(f64, Vec<f64>)> {
    let dtype = args[0].dtype();
    let operands = |i: usize| args.iter().map(|arg| arg.get(i).to_f64()).collect::<Vec<_>>();
    let reference = |i: usize| {
        let bits: Vec<u128> = operands(i).iter().map(|x| x.to_bits().into()).collect();
        let estimate = f64::from_bits(op.apply(&[DType::F64; 2][..bits.len()], &bits) as u64);
        (dtype == DType::F64).then(|| refine(op, &operands(i), estimate)).flatten().unwrap_or(estimate.into())
    };
    let expected: Vec<Wide> = (0..args[0].ty().count()).map(reference).collect();
    let is_bounded =
        matches!(op, Scalar::Unary(Unary::Sin | Unary::Cos | Unary::Tanh | Unary::Erf | Unary::Logistic));
    let func = func_of(args, |b, x| Ok(vec![b.map(op, x)?]));
    let largest = |results: Vec<Tensor>| {
        let errors = results[0].numbers().zip(&expected).map(|(got, &want)| match got.to_f64() {
            got if is_bounded && got.abs() > 1.0 => f64::INFINITY,
            got => ulps(dtype, got, want),
        });
        let (i, error) = errors.enumerate().max_by(|x, y| x.1.total_cmp(&y.1)).unwrap();
        (error, operands(i))
    };
    compile_everywhere(&func).map(|executable| largest(executable.run(args).unwrap())).collect()
}

fn ulps(dtype: DType, got: f64, Wide(high, low): Wide) -> f64 {
    let (nearest, spacing) = match dtype {
        DType::F32 => ((high as f32).into(), f64::from((high as f32).abs().next_up() - (high as f32).abs())),
        _ => (high, high.abs().next_up() - high.abs()),
    };
    if nearest.is_finite() && got.is_finite() && got.is_sign_negative() == high.is_sign_negative() {
        ((got - high) - low).abs() / spacing
    } else if (got.is_nan() && high.is_nan()) || got.to_bits() == nearest.to_bits() {
        0.0
    } else {
        f64::INFINITY
    }
}

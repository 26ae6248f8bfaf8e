//! Every scalar op on every type agrees with the evaluator, exactly unless the op is an approximation.

use itertools::iproduct;
use xlift_hlo::{Binary, DType, Direction, Func, Op, Scalar, Tensor, Type, Unary, evaluate};

use super::{awkward_bits, compile_everywhere, func_of, noise, vector};

#[test]
fn unary_ops_and_conversions() {
    for dtype in real_types() {
        let precisions = [(5, 10), (8, 7), (4, 3), (3, 0), (11, 2)]
            .map(|(exponent_bits, mantissa_bits)| Scalar::ReducePrecision { exponent_bits, mantissa_bits });
        let unary = Unary::ALL.iter().map(|&op| Scalar::Unary(op)).chain(precisions);
        let conversions = real_types().flat_map(|to| [Scalar::Convert(to), Scalar::Bitcast(to)]);
        let bits = if dtype.bits() <= 8 { (0..1 << dtype.bits()).collect() } else { awkward_bits(dtype) };
        check(unary.chain(conversions), &[vector(dtype, &bits)]);
    }
}

#[test]
fn binary_ops_and_comparisons() {
    for dtype in real_types() {
        let bits = awkward_bits(dtype);
        let (left, right): (Vec<_>, Vec<_>) =
            bits.iter().flat_map(|&x| bits.iter().map(move |&y| (x, y))).unzip();
        let comparisons = Direction::ALL
            .iter()
            .flat_map(|&direction| [false, true].map(|total| Scalar::Compare { direction, total }));
        let binary = Binary::ALL.iter().filter(|&&op| op != Binary::Complex).map(|&op| Scalar::Binary(op));
        let [left, right] = [left, right].map(|bits| vector(dtype, &bits));
        check(binary.chain(comparisons), &[left.clone(), right.clone()]);
        check([Scalar::Fma], &[left.clone(), right, left]);
    }
}

/// Division, shifts, powers, maxima and minima have other forms for a constant operand.
#[test]
fn binary_ops_with_a_constant() {
    use {Binary::*, DType::*};
    for dtype in [I8, U16, I32, U32, I64, U64, F32, F64] {
        let args = [vector(dtype, &awkward_bits(dtype))];
        let ops: &[_] =
            if dtype.is_float() { &[Div, Rem, Pow, Max, Min] } else { &[Div, Rem, Pow, Shl, ShrArithmetic] };
        let func = func_of(&args, |b, x| {
            let constant = |bits| b.reshape(b.constant(vector(dtype, &[bits])), &[]);
            let with = |op, bits| b.binary(op, x[0], b.broadcast_to(constant(bits)?, args[0].dims())?);
            ops.iter()
                .flat_map(|&op| awkward_bits(dtype).into_iter().map(move |bits| with(op, bits)))
                .collect()
        });
        compare(&func, &args);
    }
}

#[test]
fn division_of_whole_numbers_by_a_constant() {
    let args = [Tensor::from_fn(Type::new(DType::I32, &[2000]), |i| noise(i) as i32 >> (i % 32))];
    let divisors = [255.0, 3.0, 0.1, -7.0, 1.0 - f64::from(f32::EPSILON) / 2.0, 1e-30, 1e38, 0.0];
    let func = func_of(&args, |b, x| {
        let divide = |(dtype, divisor)| b.div(b.convert(x[0], dtype)?, b.scalar(dtype, divisor));
        iproduct!([DType::F32, DType::F64], divisors).map(divide).collect()
    });
    compare(&func, &args);
}

#[test]
fn division_of_64_bit_integers_that_fit_a_float() {
    let [x, y] = [0, 1].map(|side| {
        Tensor::from_fn(Type::new(DType::I64, &[999]), |i| {
            (noise(2 * i + side) >> (12 + i * side % 52)) as i64
        })
    });
    check([Binary::Div, Binary::Rem].map(Scalar::Binary), &[x, y]);
}

/// A kernel of nothing but such ops has lanes of 8 or 16 bits.
#[test]
fn ops_in_narrow_lanes() {
    use {Binary::*, DType::*};
    for dtype in [Bool, I4, I8, U8, I16, U16] {
        let elements = |side| {
            let bits = |i| noise(2 * i + side) >> (noise(i + side) % 2 * 60);
            Tensor::from_bits(Type::new(dtype, &[4, 499]), |i| u128::from(bits(i)) % (1 << dtype.bits()))
        };
        let args = [elements(0), elements(1)];
        let comparisons = Direction::ALL.iter().map(|&direction| Scalar::Compare { direction, total: false });
        let binary = Binary::ALL.iter().filter(|op| !matches!(op, Div | Rem | Complex));
        check(comparisons.chain(binary.map(|&op| Scalar::Binary(op))), &args);
        let unary = Unary::ALL.iter().map(|&op| Scalar::Unary(op));
        check(unary.chain([Bool, U4, I8, U8].map(Scalar::Convert)), &args[..1]);
        check([I8, I16, U16].map(Scalar::Convert), &args[..1]);
        let func = func_of(&args, |b, x| {
            let shifted = b.slice_dim(b.pad_dim(x[0], b.scalar(dtype, 1), 1, 40, 0)?, 1, 0..499)?;
            let column = b.broadcast(b.slice_dim(x[1], 1, 0..1)?, args[0].dims(), &[0, 1])?;
            let chosen =
                b.select(b.compare(Direction::Lt, x[0], column)?, shifted, b.reverse(x[1], &[1])?)?;
            let mut results = vec![chosen];
            for (op, n) in iproduct!([Mul, Div, Rem, Shl, ShrLogical, ShrArithmetic], [0, 3, 8, -1, -7]) {
                results.extend(b.binary(op, x[0], b.full(args[0].ty(), n)?).ok());
            }
            Ok(results)
        });
        compare(&func, &args);
    }
}

fn real_types() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex())
}

fn check(ops: impl IntoIterator<Item = Scalar>, args: &[Tensor]) {
    let dtypes: Vec<DType> = args.iter().map(Tensor::dtype).collect();
    let defined = ops.into_iter().filter(|op| op.result_dtype(&dtypes).is_ok());
    // This type has no zero, so arithmetic that underflows in f32 gives NaN, and in the evaluator's f64 does not.
    let is_arithmetic = |op: &Scalar| {
        matches!(op, Scalar::Unary(_) | Scalar::Binary(_) | Scalar::Fma) && *op != Scalar::Unary(Unary::Imag)
    };
    let defined = defined.filter(|op| dtypes[0] != DType::F8E8M0FNU || !is_arithmetic(op));
    compare(&func_of(args, |b, x| defined.map(|op| b.map(op, x)).collect()), args);
}

fn compare(func: &Func, args: &[Tensor]) {
    let expected = evaluate(func, args).unwrap();
    // Two types stand for the rest of their families on the lowerings that are slow to compile.
    let dtype = args[0].dtype();
    let is_exotic = (2..8).contains(&dtype.bits()) || (dtype.is_float() && dtype.bits() == 8);
    let lowerings = if is_exotic && ![DType::I4, DType::F8E5M2].contains(&dtype) { 1 } else { usize::MAX };
    for executable in compile_everywhere(func).take(lowerings) {
        for (k, (got, want)) in executable.run(args).unwrap().iter().zip(&expected).enumerate() {
            let op = &func.producer(func.results()[k]).unwrap().op;
            for i in 0..want.ty().count() {
                let [x, y] = [got, want].map(|tensor| tensor.get(i).to_f64());
                let agree = if x.is_nan() || y.is_nan() {
                    x.is_nan() && y.is_nan()
                } else {
                    got.bits(i).abs_diff(want.bits(i)) <= allowed_ulps(op, want.dtype())
                };
                let operands = || args.iter().map(|arg| arg.get(i)).collect::<Vec<_>>();
                assert!(agree, "out{k}: {op:?} of {} {:?} is {x:e}, not {y:e}", args[0].dtype(), operands());
            }
        }
    }
}

fn allowed_ulps(op: &Op, dtype: DType) -> u128 {
    use Unary::*;
    let is_approximate = matches!(
        op,
        Op::Map(
            Scalar::Binary(Binary::Pow | Binary::Atan2)
                | Scalar::Unary(Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Logistic)
                | Scalar::Unary(Sin | Cos | Tan | Tanh | Erf)
        )
    );
    match dtype {
        _ if !is_approximate || !dtype.is_float() => 0,
        DType::F32 | DType::F64 => 3,
        _ => 1,
    }
}

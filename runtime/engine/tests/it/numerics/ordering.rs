//! Sorts, top-k and scans agree with the evaluator, bit for bit.

use xlift::{Executable, Options};
use xlift_hlo::{
    Binary, Builder, DType, Direction, Number, Op, Result, Scalar, Tensor, Type, Value, evaluate,
};

use super::{awkward_bits, compile_everywhere, func_of, noise};

/// Builds a comparator from a left and a right scalar of each operand.
type Less = fn(&Builder, &[Value]) -> Result<Value>;

#[test]
fn every_type_sorts_stably_by_every_method() {
    use DType::*;
    for dtype in [Bool, I4, I8, U16, I32, U32, I64, U64, F8E4M3FN, BF16, F16, F32, F64] {
        check_sort(&[awkward(dtype, &[11, 13])], 1, ascending, "network_sort");
        check_sort(&[awkward(dtype, &[531])], 0, descending, "radix_sort");
    }
}

#[test]
fn any_dimension_sorts() {
    check_sort(&[awkward(DType::F32, &[3, 20, 5])], 1, ascending, "network_sort");
    check_sort(&[awkward(DType::I8, &[3, 9, 16])], 1, ascending, "network_sort");
    check_sort(&[awkward(DType::I16, &[2, 515, 3])], 1, ascending, "radix_sort");
    check_sort(&[awkward(DType::F64, &[515, 2])], 0, crossed, "merge_sort");
    check_sort(&[awkward(DType::F64, &[40, 19])], 0, crossed, "network_sort");
    let long = Tensor::from_fn(Type::new(DType::I32, &[4001]), |i| noise(i) as i32 as i64);
    check_sort(&[long], 0, ascending, "radix_sort");
    let small =
        Tensor::from_fn(Type::new(DType::I64, &[2, 601]), |i| if i == 600 { 1 << 40 } else { i % 77 });
    check_sort(&[small], 1, descending, "radix_sort");
}

#[test]
fn networks_sort_any_length() {
    for length in (2..20).chain([31, 33, 100]) {
        check_sort(&[awkward(DType::I32, &[9, length])], 1, ascending, "network_sort");
    }
}

#[test]
fn several_keys_sort_lexicographically() {
    let two_keys: Less = |b, x| {
        let tied = b.binary(Binary::And, b.compare(Direction::Eq, x[0], x[1])?, descending(b, &x[2..])?)?;
        b.binary(Binary::Or, b.compare(Direction::Lt, x[0], x[1])?, tied)
    };
    for (dims, kernel) in [([12, 30], "network_sort"), ([2, 600], "radix_sort")] {
        let args = [DType::I2, DType::F64, DType::U8].map(|dtype| awkward(dtype, &dims));
        check_sort(&args, 1, two_keys, kernel);
    }
}

#[test]
fn keys_may_be_computed_and_zeros_may_tie() {
    let by_floor: Less = |b, x| b.compare(Direction::Gt, b.floor(x[1])?, b.floor(x[0])?);
    let values = Tensor::from_fn(Type::new(DType::F32, &[700]), |i| {
        [0.0, -0.0, 0.5, -1.5, 2.0][noise(i) as usize % 5]
    });
    check_sort(&[values], 0, by_floor, "radix_sort");
}

#[test]
fn top_k_keeps_the_first_of_ties() {
    let cases = [
        ([20, 12], 3, "network_top_k"),
        ([3, 1001], 1, "insertion_top_k"),
        ([3, 1001], 10, "insertion_top_k"),
        ([1, 3001], 40, "insertion_top_k"),
        ([2, 3001], 70, "radix_top_k"),
        ([1, 600], 500, "radix_top_k"),
    ];
    for (dims, k, kernel) in cases {
        let ty = Type::new(DType::I32, &dims);
        let (rising, least) =
            (Tensor::from_fn(ty.clone(), |i| i), Tensor::from_fn(ty, |_| i64::from(i32::MIN)));
        for x in [awkward(DType::F32, &dims), awkward(DType::U64, &dims), rising, least] {
            check(&[x], kernel, |b, x| Ok(b.push(Op::TopK(k), x)?.to_vec()));
        }
    }
}

#[test]
fn the_start_of_a_sort_is_a_top_k() {
    check(&[awkward(DType::F16, &[900, 2])], "insertion_top_k", |b, x| {
        sort(b, x, 0, ascending)?.into_iter().map(|sorted| b.slice_dim(sorted, 0, 0..5)).collect()
    });
}

#[test]
fn scans_run_along_any_dimension_in_both_directions() {
    use {Binary::*, DType::*};
    let shapes: [(&[usize], usize); 6] =
        [(&[5, 3], 1), (&[3, 45], 1), (&[2, 9, 3], 1), (&[7, 6], 0), (&[2, 4, 21], 1), (&[3, 301], 0)];
    for (dims, dim) in shapes {
        for (op, dtype, reverse) in [(Add, F32, false), (Add, I8, true), (Mul, U64, false), (Max, F64, true)]
        {
            let x = Tensor::from_fn(Type::new(dtype, dims), |i| (noise(i) % 50) as i64 * 2 - 49);
            check(&[x, Tensor::scalar(dtype, 3)], "scan", |b, x| {
                Ok(b.push(Op::Scan { dim, reverse, combiner: b.combiner(op, dtype)? }, x)?.to_vec())
            });
        }
    }
}

#[test]
fn a_scan_keeps_the_order_of_its_operands() {
    for (dim, reverse) in [(0, false), (1, false), (1, true)] {
        let (x, start) = (awkward(DType::I32, &[6, 27]), Tensor::scalar(DType::I32, 1));
        let slopes = Tensor::from_fn(x.ty().clone(), |i| 2 * i + 1);
        check(&[slopes, x, start.clone(), start], "scan", |b, x| {
            // The composition of two linear functions.
            let combiner = b.region(vec![Type::scalar(DType::I32); 4], |b, f| {
                Ok([b.mul(f[0], f[2])?, b.add(b.mul(f[1], f[2])?, f[3])?])
            })?;
            Ok(b.push(Op::Scan { dim, reverse, combiner }, x)?.to_vec())
        });
    }
}

#[test]
fn a_long_running_sum_does_not_drift() {
    let args = [Tensor::from_fn(Type::new(DType::F32, &[100_000]), |_| 0.1), Tensor::scalar(DType::F32, 0)];
    let func = func_of(&args, |b, x| {
        Ok(b.push(Op::Scan { dim: 0, reverse: false, combiner: b.combiner(Binary::Add, DType::F32)? }, x)?
            .to_vec())
    });
    let sums = Executable::compile_func(&func, &Options::default()).unwrap().run(&args).unwrap();
    assert_eq!(sums[0].get(99_999).to_f64(), 10_000.0);
}

fn ascending(b: &Builder, x: &[Value]) -> Result<Value> {
    b.map(Scalar::Compare { direction: Direction::Lt, total: true }, &x[..2])
}

fn descending(b: &Builder, x: &[Value]) -> Result<Value> {
    b.map(Scalar::Compare { direction: Direction::Gt, total: true }, &x[..2])
}

/// Ascending, in a form that shows no key.
fn crossed(b: &Builder, x: &[Value]) -> Result<Value> {
    b.binary(Binary::Xor, ascending(b, x)?, b.binary(Binary::And, ascending(b, x)?, descending(b, x)?)?)
}

/// Many ties, and every special value.
fn awkward(dtype: DType, dims: &[usize]) -> Tensor {
    let mut bits = awkward_bits(dtype);
    // Only bf16 and the types that registers hold as they are keep signalling NaNs apart from quiet ones.
    bits.retain(|&x| dtype != DType::F16 || Number::from_bits(dtype, x).to_bits(dtype) == x);
    Tensor::from_bits(Type::new(dtype, dims), |i| bits[noise(i + dtype.bytes()) as usize % bits.len()])
}

/// Sorts the operands together with their positions.
fn sort(b: &Builder, operands: &[Value], dim: usize, less: Less) -> Result<Vec<Value>> {
    let operands = [operands, &[b.iota(b.ty(operands[0]).with_dtype(DType::I64), dim)?]].concat();
    let params = operands.iter().flat_map(|&x| vec![Type::scalar(b.dtype(x)); 2]);
    let less = b.region(params, |b, x| Ok([less(b, x)?]))?;
    Ok(b.push(Op::Sort { dim, less }, &operands)?.to_vec())
}

fn check_sort(args: &[Tensor], dim: usize, less: Less, kernel: &str) {
    check(args, kernel, |b, x| sort(b, x, dim, less));
}

/// Also checks that the case exercises the kernel that it is meant to.
fn check(args: &[Tensor], kernel: &str, body: impl FnOnce(&Builder, &[Value]) -> Result<Vec<Value>>) {
    let func = func_of(args, body);
    let expected = evaluate(&func, args).unwrap();
    for executable in compile_everywhere(&func) {
        assert!(executable.run(args).unwrap() == expected, "{kernel} of {} is wrong", args[0].ty());
        let names: Vec<_> =
            executable.profile(args, 1).unwrap().into_iter().map(|kernel| kernel.name).collect();
        assert!(names.iter().any(|name| name.contains(kernel)), "{} ran {names:?}", args[0].ty());
    }
}

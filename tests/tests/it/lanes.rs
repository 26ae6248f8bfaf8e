//! Loops that move elements between lanes, against the evaluator.

use itertools::{Itertools, iproduct};
use xlift::Isa;
use xlift_hlo::{
    Binary, Builder, DType, Op, PadDim, Result, SliceDim, Tensor, Type, Value, Values, evaluate,
};
use xlift_tests::run_compiled;

#[track_caller]
fn check(arg: &Tensor, build: impl Fn(&Builder, Value) -> Result<Value>) {
    let b = Builder::new();
    let result = build(&b, b.param(arg.ty().clone())).unwrap();
    let (func, args) = (b.finish(&[result]), std::slice::from_ref(arg));
    let expected = evaluate(&func, args).unwrap();
    for isa in Isa::all_on_host() {
        assert!(run_compiled(&func, args, &isa).unwrap() == expected, "on {isa:?}:\n{func}");
    }
}

fn counting(dtype: DType, dims: &[usize]) -> Tensor {
    Tensor::from_fn(Type::new(dtype, dims), |i| i * 7 % 61)
}

#[test]
fn a_short_last_dimension_is_interleaved() {
    const ROWS: usize = 141;
    for (dtype, ways) in iproduct!([DType::U8, DType::BF16, DType::F32, DType::I64], [2, 3, 4, 7]) {
        let x = counting(dtype, &[ROWS, ways]);
        check(&x, |b, x| b.reverse(x, &[1]));
        check(&x, |b, x| b.transpose(x, &[1, 0]));
        check(&x, |b, x| b.transpose(b.reshape(x, &[ways, ROWS])?, &[1, 0]));
        check(&x, |b, x| b.pad_dim(x, b.scalar(dtype, 9), 1, 1, -1));
        check(&x, |b, x| b.max(x, b.broadcast(b.reduce(Binary::Min, x, &[1])?, &[ROWS, ways], &[0])?));
        check(&x, |b, x| b.reduce(Binary::Max, x, &[0]));
        check(&x, |b, x| {
            let product =
                b.mul(b.convert(b.convert(x, DType::I8)?, DType::I32)?, b.scalar(DType::I32, -3))?;
            b.reverse(b.convert(product, dtype)?, &[1])
        });
    }
}

#[test]
fn long_columns_of_short_rows_are_reduced_abreast() {
    for dims in [&[5003, 3][..], &[4096, 2], &[3, 700, 5]] {
        check(&counting(DType::I16, dims), |b, x| {
            b.reduce(Binary::Add, x, &Vec::from_iter(0..dims.len() - 1))
        });
    }
}

#[test]
fn short_elements_are_transposed_several_to_a_lane() {
    for (dtype, dims) in
        iproduct!([DType::Bool, DType::I8, DType::F16], [[40, 37], [9, 33], [33, 9], [150, 19]])
    {
        check(&counting(dtype, &dims), |b, x| b.transpose(x, &[1, 0]));
        check(&counting(dtype, &dims), |b, x| b.convert(b.transpose(x, &[1, 0])?, DType::F64));
    }
}

#[test]
fn channels_become_planes() {
    for (dtype, channels) in iproduct!([DType::U8, DType::I16, DType::F32, DType::I64], 2..6) {
        check(&counting(dtype, &[2, 149, channels]), |b, x| b.transpose(x, &[0, 2, 1]));
    }
}

#[test]
fn strided_loads_end_on_the_last_element() {
    for (dtype, stride) in iproduct!([DType::U8, DType::I16, DType::F32, DType::I64], [2, 3, 4, 8]) {
        let range = SliceDim { start: 0, limit: 127 * stride + 1, stride };
        check(&counting(dtype, &[range.limit]), |b, x| b.slice(x, [range]));
        check(&counting(dtype, &[range.limit]), |b, x| b.convert(b.slice(x, [range])?, DType::F64));
    }
}

#[test]
fn interior_padding_of_any_length() {
    for (dtype, interior, low, high) in iproduct!([DType::I8, DType::F32], [1, 2, 3], [-1, 0, 2], [0, 1]) {
        let padding = [PadDim { low: 0, high: 1, interior: 1 }, PadDim { low, high, interior }];
        check(&counting(dtype, &[3, 70]), |b, x| b.pad(x, b.scalar(dtype, -1), padding));
    }
}

#[test]
fn an_argmax_finds_the_first_of_equal_values_or_nans() {
    for (length, nans, index) in iproduct!([100, 20_001], [&[][..], &[77, 13, 90]], [DType::I32, DType::I64])
    {
        let ty = Type::new(DType::F32, &[length]);
        let x =
            Tensor::from_fn(ty.clone(), |i| if nans.contains(&i) { f64::NAN } else { (i * 7 % 31) as f64 });
        check(&x, |b, x| {
            let pair = [DType::F32, index].map(Type::scalar);
            let combiner = b.region(pair.iter().cycle().take(4).cloned().collect_vec(), |b, args| {
                let is_better = b.or(b.gt(args[0], args[2])?, b.ne(args[0], args[0])?)?;
                let is_first = b.or(is_better, b.and(b.eq(args[0], args[2])?, b.lt(args[1], args[3])?)?)?;
                Ok([b.select(is_better, args[0], args[2])?, b.select(is_first, args[1], args[3])?])
            })?;
            let starts = [b.scalar(DType::F32, f64::NEG_INFINITY), b.scalar(index, 0)];
            let operands: Values = [x, b.iota(ty.with_dtype(index), 0)?].into_iter().chain(starts).collect();
            Ok(b.push(Op::Reduce { dims: [0][..].into(), combiner }, &operands)?[1])
        });
    }
}

//! Scalar ops, sorts and scans as compiled code, on every instruction set that this machine runs.

mod accuracy;
mod double_double;
mod ordering;
mod scalars;

use xlift::{Executable, Options};
use xlift_codegen::Isa;
use xlift_hlo::{Builder, DType, Func, Number, Result, Tensor, Type, Value};

/// A function of tensors like `args`.
fn func_of(args: &[Tensor], body: impl FnOnce(&Builder, &[Value]) -> Result<Vec<Value>>) -> Func {
    let b = Builder::new();
    let params: Vec<Value> = args.iter().map(|arg| b.param(arg.ty().clone())).collect();
    let results = body(&b, &params).unwrap();
    b.finish(&results)
}

fn compile_everywhere(func: &Func) -> impl Iterator<Item = Executable> {
    let compile = |isa| Executable::compile_func(func, &Options { isa: Some(isa), ..Options::default() });
    Isa::all_on_host().into_iter().map(move |isa| compile(isa).unwrap())
}

/// Random bits that depend only on `seed`.
fn noise(seed: usize) -> u64 {
    let mix = |x: u64| (x ^ (x >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(seed as u64 + 1))).rotate_left(32)
}

/// The bits of the values where ops tend to go wrong, and some at random.
fn awkward_bits(dtype: DType) -> Vec<u128> {
    let all = (1u128 << dtype.bits()) - 1;
    let mut bits: Vec<u128> = (0..6).map(|seed| u128::from(noise(seed)) & all).collect();
    bits.extend([0, 1, all, all / 2, all / 2 + 1]);
    if let Some(format) = dtype.float_format() {
        let max = format.max_finite();
        let ordinary = [0.49999997, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 0.1, 255.5, 65520.0, 2f64.powi(31), 1e19];
        let magnitudes = ordinary.into_iter().chain([max, f64::INFINITY, f64::NAN]);
        bits.extend(magnitudes.flat_map(|x| [x, -x]).map(|x| Number::Float(x).to_bits(dtype)));
    } else {
        // The last three are just past a tie, by less than an f32 or an f64 holds.
        let ordinary = [
            2,
            3,
            7,
            8,
            10,
            16,
            31,
            32,
            63,
            64,
            641,
            0x1010001,
            0x1010_0000_0000_0001,
            0x1000_0010_0000_0001,
        ];
        bits.extend(ordinary.into_iter().flat_map(|n| [n, -n]).map(|n| Number::Int(n).to_bits(dtype)));
    }
    bits.sort();
    bits.dedup();
    bits
}

fn vector(dtype: DType, bits: &[u128]) -> Tensor {
    Tensor::from_bits(Type::new(dtype, &[bits.len()]), |i| bits[i])
}

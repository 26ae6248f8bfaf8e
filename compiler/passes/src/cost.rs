//! Rough costs, in instructions, that fusion and schedules compare.

use xlift_hlo::{Binary, Scalar, Unary};

pub fn scalar_cost(op: Scalar) -> u32 {
    use Unary::*;
    match op {
        Scalar::Unary(Exp | Exp2 | Expm1 | Logistic | Tanh | Erf) => 20,
        Scalar::Unary(Log | Log2 | Log1p | Sin | Cos | Tan | Cbrt) => 30,
        Scalar::Unary(Sqrt | Rsqrt | Popcnt | Clz) | Scalar::Binary(Binary::Div) => 8,
        Scalar::Binary(Binary::Pow | Binary::Atan2 | Binary::Rem) => 50,
        Scalar::Unary(RoundAway) | Scalar::ReducePrecision { .. } => 6,
        _ => 1,
    }
}

/// Work that takes fewer cycles than this is done by one thread.
pub const FORK_CYCLES: f64 = 12_000.0;

//! Pointwise ops, activations and their gradients. Operands broadcast as in NumPy.

use std::f64::consts::SQRT_2;

use xlift_hlo::{Binary, DType, Expr, Result, Unary, Value, ensure};

use super::{OpDef, Single, any, one};
use crate::Datum;
use crate::lower::Call;

const SELU_SCALE: f64 = 1.050_700_987_355_480_5;
const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;

pub(super) const OPS: &[OpDef] = &[
    one("Abs ComplexAbs", |c| c.abs(c.arg(0)?)),
    one("Neg", |c| c.neg(c.arg(0)?)),
    one("Sign", |c| c.sign(c.arg(0)?)),
    one("Invert LogicalNot", |c| c.not(c.arg(0)?)),
    one("PopulationCount", |c| c.convert(c.unary(Unary::Popcnt, c.arg(0)?)?, DType::U8)),
    one("Ceil", |c| round(c, Unary::Ceil)),
    one("Floor", |c| round(c, Unary::Floor)),
    one("Rint Round", |c| round(c, Unary::RoundEven)),
    one("IsFinite", |c| c.unary(Unary::IsFinite, c.arg(0)?)),
    one("IsInf", |c| c.is_inf(c.arg(0)?)),
    one("IsNan", |c| c.is_nan(c.arg(0)?)),
    one("Inv Reciprocal", |c| c.pointwise(|[x]| 1.0 / x)),
    one("Square", |c| c.square(c.arg(0)?)),
    one("Sqrt", |c| c.sqrt(c.arg(0)?)),
    one("Rsqrt", |c| c.rsqrt(c.arg(0)?)),
    one("Exp", |c| c.exp(c.arg(0)?)),
    one("Expm1", |c| c.expm1(c.arg(0)?)),
    one("Log", |c| c.log(c.arg(0)?)),
    one("Log1p", |c| c.log1p(c.arg(0)?)),
    one("Sin", |c| c.sin(c.arg(0)?)),
    one("Cos", |c| c.cos(c.arg(0)?)),
    one("Tan", |c| c.tan(c.arg(0)?)),
    one("Asin", |c| c.asin(c.arg(0)?)),
    one("Acos", |c| c.acos(c.arg(0)?)),
    one("Atan", |c| c.atan(c.arg(0)?)),
    one("Sinh", |c| c.sinh(c.arg(0)?)),
    one("Cosh", |c| c.cosh(c.arg(0)?)),
    one("Tanh", |c| c.tanh(c.arg(0)?)),
    one("Asinh", |c| c.asinh(c.arg(0)?)),
    one("Acosh", |c| c.acosh(c.arg(0)?)),
    one("Atanh", |c| c.atanh(c.arg(0)?)),
    one("Erf", |c| c.erf(c.arg(0)?)),
    one("Erfc", |c| c.erfc(c.arg(0)?)),
    one("Erfinv", |c| c.erf_inv(c.arg(0)?)),
    one("Ndtri", normal_quantile),
    one("Lgamma", |c| c.lgamma(c.arg(0)?)),
    one("Digamma", |c| c.digamma(c.arg(0)?)),
    one("BesselI0e", |c| c.bessel_i0e(c.arg(0)?)),
    one("BesselI1e", |c| c.bessel_i1e(c.arg(0)?)),
    one("BesselI0", |c| c.formula([c.bessel_i0e(c.arg(0)?)?, c.arg(0)?], |[y, x]| y * x.abs().exp())),
    one("BesselI1", |c| c.formula([c.bessel_i1e(c.arg(0)?)?, c.arg(0)?], |[y, x]| y * x.abs().exp())),
    one("Polygamma", |c| c.broadcast_args().and_then(|[n, x]| c.polygamma(n, x))),
    one("Zeta", |c| c.broadcast_args().and_then(|[x, q]| c.zeta(x, q))),
    one("NextAfter", |c| c.broadcast_args().and_then(|[x, y]| c.next_after(x, y))),
    one("Real", |c| c.real(c.arg(0)?)),
    one("Imag", |c| c.imag(c.arg(0)?)),
    one("Conj", |c| c.conj(c.arg(0)?)),
    one("Angle", |c| c.pointwise(|[z]| z.imag().atan2(z.real()))),
    one("Complex", |c| c.pointwise(|[x, y]| x.complex(y))),
    one("Cast", cast),
    one("Bitcast", |c| c.bitcast_convert(c.arg(0)?, c.attr("type")?)),
    one("_UnaryOpsComposition", |c| {
        c.attr::<Vec<&str>>("op_names")?.into_iter().try_fold(c.arg(0)?, |x, op| c.apply(op, &[x]))
    }),
    // Arithmetic.
    one("Add AddV2", |c| c.pointwise(|[x, y]| x + y)),
    any("AddN AccumulateNV2", Single, |c| Ok(vec![total(c)?])),
    one("Sub", |c| c.pointwise(|[x, y]| x - y)),
    one("Mul", |c| c.pointwise(|[x, y]| x * y)),
    one("Div RealDiv TruncateDiv", |c| match divide(c, |[x, y]| x / y)? {
        q if &*c.node.op == "TruncateDiv" && c.dtype(q).is_float() => {
            c.formula([q], |[q]| q.lt(0).select(-(-q).floor(), q.floor()))
        }
        q => Ok(q),
    }),
    one("Mod TruncateMod", |c| divide(c, |[x, y]| x % y)),
    one("FloorDiv", |c| {
        divide(c, |[x, y]| match x.dtype().is_integer() {
            true => x / y - rounds_up(x, y).convert(x.dtype()),
            false => (x / y).floor(),
        })
    }),
    one("FloorMod", |c| divide(c, |[x, y]| rounds_up(x, y).select(x % y + y, x % y))),
    one("DivNoNan", |c| c.pointwise(|[x, y]| y.eq(0).select(0, x / y))),
    one("MulNoNan", |c| c.pointwise(|[x, y]| y.eq(0).select(0, x * y))),
    one("Xdivy", |c| c.pointwise(|[x, y]| x.eq(0).select(0, x / y))),
    one("Xlogy", |c| c.pointwise(|[x, y]| x.eq(0).select(0, x * y.log()))),
    one("Xlog1py", |c| c.pointwise(|[x, y]| x.eq(0).select(0, x * y.log1p()))),
    one("SquaredDifference", |c| c.pointwise(|[x, y]| x - y).and_then(|d| c.mul(d, c.conj(d)?))),
    one("Pow", power),
    one("Atan2", |c| c.pointwise(|[y, x]| y.atan2(x))),
    one("Maximum", |c| c.pointwise(|[x, y]| x.max(y))),
    one("Minimum", |c| c.pointwise(|[x, y]| x.min(y))),
    one("ClipByValue", |c| c.pointwise(|[x, low, high]| x.min(high).max(low))),
    one("BitwiseAnd LogicalAnd", |c| c.pointwise(|[x, y]| x & y)),
    one("BitwiseOr LogicalOr", |c| c.pointwise(|[x, y]| x | y)),
    one("BitwiseXor", |c| c.pointwise(|[x, y]| x ^ y)),
    one("LeftShift", |c| c.pointwise(|[x, y]| x << shift(y))),
    one("RightShift", |c| {
        c.pointwise(|[x, y]| {
            x.binary(if x.dtype().is_signed() { Binary::ShrArithmetic } else { Binary::ShrLogical }, shift(y))
        })
    }),
    // Comparisons and choices.
    one("Equal", |c| equality(c, false, |[x, y]| x.eq(y))),
    one("NotEqual", |c| equality(c, true, |[x, y]| x.ne(y))),
    one("Less", |c| c.pointwise(|[x, y]| x.lt(y))),
    one("LessEqual", |c| c.pointwise(|[x, y]| x.le(y))),
    one("Greater", |c| c.pointwise(|[x, y]| x.gt(y))),
    one("GreaterEqual", |c| c.pointwise(|[x, y]| x.ge(y))),
    one("ApproximateEqual", |c| {
        let tolerance = c.attr_or("tolerance", 1e-5_f32)?;
        c.pointwise(|[x, y]| (x - y).abs().le(tolerance))
    }),
    one("SelectV2", |c| c.pointwise(|[condition, x, y]| condition.select(x, y))),
    one("Select", |c| {
        let [condition, x, y] = c.args()?;
        c.select(if c.rank(condition) == 1 { c.along(condition, 0, x)? } else { condition }, x, y)
    }),
    // Activations.
    one("Sigmoid", |c| c.logistic(c.arg(0)?)),
    one("Relu", |c| c.pointwise(|[x]| x.max(0))),
    one("Relu6", |c| c.pointwise(|[x]| x.max(0).min(6))),
    one("LeakyRelu", |c| leak(c, c.arg(0)?, c.arg(0)?)),
    one("Elu", |c| c.pointwise(|[x]| x.lt(0).select(x.expm1(), x))),
    one("Selu", |c| c.pointwise(|[x]| x.lt(0).select(x.expm1() * (SELU_SCALE * SELU_ALPHA), x * SELU_SCALE))),
    one("Softplus", |c| c.pointwise(|[x]| x.max(0) + (-x.abs()).exp().log1p())),
    one("Softsign", |c| c.pointwise(|[x]| x / (x.abs() + 1))),
    // Gradients. `x` is the op's operand, `y` its result and `g` the result's gradient.
    one("ReluGrad", |c| c.pointwise(|[g, x]| x.gt(0).select(g, g.constant(0)))),
    one("Relu6Grad", |c| c.pointwise(|[g, x]| (x.gt(0) & x.lt(6)).select(g, g.constant(0)))),
    one("LeakyReluGrad", |c| leak(c, c.arg(0)?, c.arg(1)?)),
    one("EluGrad", |c| c.pointwise(|[g, y]| y.lt(0).select(g * (y + 1), g))),
    one("SeluGrad", |c| {
        c.pointwise(|[g, y]| y.lt(0).select(g * (y + SELU_SCALE * SELU_ALPHA), g * SELU_SCALE))
    }),
    one("SoftplusGrad", |c| c.mul(c.arg(0)?, c.logistic(c.arg(1)?)?)),
    one("SoftsignGrad", |c| c.pointwise(|[g, x]| g / (x.abs() + 1) / (x.abs() + 1))),
    one("SigmoidGrad", |c| from_result(c, |[y, g]| g * y * (1.0 - y))),
    one("TanhGrad", |c| from_result(c, |[y, g]| g * (1.0 - y * y))),
    // These three stay zero where `g` is, so that a masked pole does not spread NaN.
    one("SqrtGrad", |c| from_result(c, |[y, g]| g.eq(0).select(0, g * 0.5 / y))),
    one("RsqrtGrad", |c| from_result(c, |[y, g]| g.eq(0).select(0, g * y * (y * y) * -0.5))),
    one("InvGrad ReciprocalGrad", |c| from_result(c, |[y, g]| g.eq(0).select(0, -g * y * y))),
];

type Formula2 = fn([Expr<'_>; 2]) -> Expr<'_>;

/// The gradient of a loop adds lists too.
fn total(c: &Call<'_>) -> Result<Datum<Value>> {
    match c.input(0)? {
        Datum::List(_) => super::lists::total(c),
        _ => (1..c.inputs.len()).try_fold(c.arg(0)?, |sum, i| c.add(sum, c.arg(i)?)).map(Datum::Tensor),
    }
}

fn cast(c: &Call<'_>) -> Result<Value> {
    let (mut x, to) = (c.arg(0)?, c.attr::<DType>("DstT")?);
    if c.flag("Truncate")
        && let (Some(wide), Some(narrow)) = (c.dtype(x).float_format(), to.float_format())
        && let Some(dropped) = wide.mantissa_bits.checked_sub(narrow.mantissa_bits)
        && let Some(word) = DType::integer(false, c.dtype(x).bits())
    {
        x = c.formula([x], |[x]| {
            x.is_nan().select(x, (x.bitcast(word) >> dropped << dropped).bitcast(x.dtype()))
        })?;
    }
    c.convert(x, to)
}

fn round(c: &Call<'_>, op: Unary) -> Result<Value> {
    let x = c.arg(0)?;
    if c.dtype(x).is_integer() { Ok(x) } else { c.unary(op, x) }
}

/// Works in `f64`, where `2p - 1` keeps the digits of a small `f32` probability.
fn normal_quantile(c: &Call<'_>) -> Result<Value> {
    let p = c.arg(0)?;
    let centred = c.formula([p], |[p]| p.convert(DType::F64) * 2 - 1)?;
    c.formula([c.erf_inv(centred)?], |[y]| (y * SQRT_2).convert(c.dtype(p)))
}

fn divide(c: &Call<'_>, formula: Formula2) -> Result<Value> {
    let divisor = c.arg(1)?;
    if c.dtype(divisor).is_integer() {
        c.require(c.formula([divisor], |[y]| y.ne(0))?, "integer division by zero")?;
    }
    c.pointwise(formula)
}

/// Whether truncating `x / y` gives more than its floor.
fn rounds_up<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    (x % y).ne(0) & (x.lt(0) ^ y.lt(0))
}

fn power(c: &Call<'_>) -> Result<Value> {
    let exponent = c.arg(1)?;
    if c.dtype(exponent).is_signed() {
        c.require(c.formula([exponent], |[y]| y.ge(0))?, "integers cannot be raised to negative powers")?;
    }
    c.pointwise(|[x, y]| x.pow(y))
}

fn shift(amount: Expr<'_>) -> Expr<'_> {
    amount.max(0).min(amount.dtype().bits() - 1)
}

fn equality(c: &Call<'_>, if_shapes_differ: bool, formula: Formula2) -> Result<Value> {
    let [x, y] = c.args()?;
    let fits = crate::lower::broadcast_dims(&c.dims(x), &c.dims(y)).is_ok();
    let strict = c.attr_or("incompatible_shape_error", true)?;
    if fits || strict { c.pointwise(formula) } else { Ok(c.scalar(DType::Bool, if_shapes_differ)) }
}

fn leak(c: &Call<'_>, value: Value, x: Value) -> Result<Value> {
    // A fused op has its own name for the attribute.
    let alpha = c.attr_or("alpha", c.attr_or("leakyrelu_alpha", 0.2_f32)?)?;
    ensure!(c.dtype(x).is_float(), "the input must hold floats, not {}", c.dtype(x));
    c.formula([value, x], |[value, x]| x.gt(0).select(value, value * alpha))
}

fn from_result(c: &Call<'_>, formula: Formula2) -> Result<Value> {
    c.formula([c.conj(c.arg(0)?)?, c.arg(1)?], formula)
}

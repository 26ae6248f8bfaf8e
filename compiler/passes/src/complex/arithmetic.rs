//! The scalar ops on complex numbers, as formulas in their parts.
//!
//! Arithmetic, `sign` and `exp` are computed at the operands' precision. The other functions of a
//! `complex<f32>` are computed in `f64`, which keeps each part accurate even when it is the small one.

use std::f64::consts::LN_2;

use xlift_hlo::{Binary, DType, Direction, Expr, Scalar, Unary};

type Complex<'a> = [Expr<'a>; 2];

/// The parts of the result, from the parts of the operands.
pub(super) fn apply<'a>(op: Scalar, parts: &[Expr<'a>]) -> Vec<Expr<'a>> {
    let z = [parts[0], parts[1]];
    let w = [parts[parts.len() - 2], parts[parts.len() - 1]];
    let choose = |first: Expr<'a>| [0, 1].map(|k| first.select(z[k], w[k]));
    let wide = |z: Complex<'a>| z.map(|part| part.convert(DType::F64));
    let result = match op {
        Scalar::Compare { direction, .. } => return vec![compare(direction, z, w)],
        Scalar::Unary(Unary::Real) => return vec![z[0]],
        Scalar::Unary(Unary::Imag) => return vec![z[1]],
        Scalar::Unary(Unary::Abs) => return vec![abs(z)],
        Scalar::Unary(Unary::Exp) => exp(z),
        Scalar::Unary(Unary::Sign) => sign(z),
        Scalar::Unary(op) => function(op, wide(z), z[0].dtype() == DType::F32),
        Scalar::Binary(Binary::Complex) => z,
        Scalar::Binary(Binary::Mul) => multiply(z, w),
        Scalar::Binary(Binary::Div) => divide(z, w),
        Scalar::Binary(Binary::Max) => choose(compare(Direction::Gt, z, w)),
        Scalar::Binary(Binary::Min) => choose(compare(Direction::Lt, z, w)),
        Scalar::Binary(Binary::Pow) => pow(wide(z), wide(w)),
        Scalar::Binary(Binary::Atan2) => atan2(wide(z), wide(w)),
        _ => unreachable!("{} needs no formula, or takes no complex numbers", op.name()),
    };
    result.map(|part| part.convert(z[0].dtype())).into()
}

/// Parts that are `widened` have range and precision to spare.
fn function(op: Unary, z @ [x, y]: Complex, widened: bool) -> Complex {
    let abs = if widened { unscaled_abs } else { abs };
    match op {
        Unary::Sqrt => sqrt(z, widened),
        Unary::Rsqrt => reciprocal(sqrt(z, widened)),
        Unary::Cbrt => {
            let (norm, angle) = (abs(z).cbrt(), y.atan2(x) / 3.0);
            [norm * angle.cos(), norm * angle.sin()]
        }
        Unary::Exp2 => exp([x * LN_2, y * LN_2]),
        Unary::Expm1 => {
            let ([re, im], sin, cos) = (exp(z), y.sin(), y.cos());
            let versine = cos.gt(0.0).select(sin * sin / (1.0 + cos), 1.0 - cos);
            [x.abs().lt(1.0).select(x.expm1() * cos - versine, re - 1.0), im]
        }
        Unary::Log => log(z),
        Unary::Log2 => log(z).map(|part| part / LN_2),
        Unary::Log1p => {
            let [re, im] = log([1.0 + x, y]);
            [x.abs().max(y.abs()).lt(0.5).select(0.5 * (x * (2.0 + x) + y * y).log1p(), re), im]
        }
        Unary::Logistic => {
            let [re, im] = exp([-x, -y]);
            reciprocal([1.0 + re, im])
        }
        Unary::Sin => {
            let [sinh, cosh] = hyperbolic(y);
            [scale(x.sin(), cosh), x.cos() * sinh]
        }
        Unary::Cos => {
            let [sinh, cosh] = hyperbolic(y);
            [x.cos() * cosh, -scale(x.sin(), sinh)]
        }
        Unary::Tan => {
            let [im, re] = tanh([y, x]);
            [re, im]
        }
        Unary::Tanh => tanh(z),
        _ => unreachable!("{} needs no formula, or takes no complex numbers", op.name()),
    }
}

/// By real part, then by imaginary part.
fn compare<'a>(direction: Direction, [a, b]: Complex<'a>, [c, d]: Complex<'a>) -> Expr<'a> {
    a.eq(c).select(b.compare(direction, d), a.compare(direction, c))
}

fn multiply<'a>([a, b]: Complex<'a>, [c, d]: Complex<'a>) -> Complex<'a> {
    [a * c - b * d, a * d + b * c]
}

/// Smith's division, with C's limits where that gives no number at all.
fn divide<'a>([a, b]: Complex<'a>, [c, d]: Complex<'a>) -> Complex<'a> {
    // Dividing both by `i` makes the divisor's real part the larger.
    let turn = c.abs().lt(d.abs());
    let [p, q, r, s] = [(b, a), (-a, b), (d, c), (-c, d)].map(|(turned, part)| turn.select(turned, part));
    let ratio = r.is_infinite().select(0.0 / r * r.constant(1.0).copysign(s), s / r);
    let divisor = r.is_infinite().select(r, r + s * ratio);
    [(p + q * ratio, p), (q - p * ratio, q)].map(|(sum, part)| {
        let extreme = r.eq(0.0) & s.eq(0.0);
        extreme.select(part, sum) / extreme.select(r, divisor)
    })
}

fn reciprocal(z: Complex) -> Complex {
    divide([z[0].constant(1.0), z[0].constant(0.0)], z)
}

/// The larger and the smaller magnitude, and their ratio, which is 1 if both are 0 or infinite.
fn magnitudes([x, y]: Complex) -> [Expr; 3] {
    let (larger, smaller) = (x.abs().max(y.abs()), x.abs().min(y.abs()));
    [larger, smaller, larger.eq(smaller).select(1.0, smaller / larger)]
}

fn abs(z @ [x, _]: Complex) -> Expr {
    if x.dtype() == DType::F32 {
        return unscaled_abs(z.map(|part| part.convert(DType::F64))).convert(DType::F32);
    }
    let [larger, _, ratio] = magnitudes(z);
    unless_infinite(z, larger * (1.0 + ratio * ratio).sqrt())
}

fn sign(z @ [x, y]: Complex) -> Complex {
    // Scaling by a power of two keeps the squares in range.
    let [huge, down, tiny, up] =
        x.by_precision([62, -65, -50, 100], [510, -513, -480, 600]).map(|power| 2f64.powi(power));
    let larger = x.abs().max(y.abs());
    let factor = larger.gt(huge).select(down, larger.lt(tiny).select(up, x.constant(1.0)));
    let [a, b] = z.map(|part| part * factor);
    let norm = larger.eq(0.0).select(1.0, (a * a + b * b).sqrt());
    [a / norm, b / norm]
}

/// For parts whose squares neither overflow nor underflow.
fn unscaled_abs(z @ [x, y]: Complex) -> Expr {
    unless_infinite(z, (x * x + y * y).sqrt())
}

/// An infinite part makes a magnitude infinite, even beside a NaN.
fn unless_infinite<'a>([x, y]: Complex<'a>, magnitude: Expr<'a>) -> Expr<'a> {
    (x.is_infinite() | y.is_infinite()).select(f64::INFINITY, magnitude)
}

fn sqrt(z @ [x, y]: Complex, widened: bool) -> Complex {
    let larger = if widened {
        (0.5 * (x.abs() + unscaled_abs(z))).sqrt()
    } else {
        // Scaling by a power of 4 keeps the sum from overflowing, or from losing digits as a subnormal.
        let tiny = x.abs().max(y.abs()).lt(1e-290);
        let root_of_scale = tiny.select(2f64.powi(54), x.constant(0.5));
        let scaled = z.map(|part| part * root_of_scale * root_of_scale);
        (0.5 * (scaled[0].abs() + abs(scaled))).sqrt() * tiny.select(2f64.powi(-54), x.constant(2.0))
    };
    let smaller = larger.eq(0.0).select(0.0, y.abs() / (2.0 * larger));
    let parts = [x.lt(0.0).select(smaller, larger), x.lt(0.0).select(larger, smaller)];
    let [re, im] = parts.map(|part| y.is_infinite().select(f64::INFINITY, part));
    [re, im.copysign(y)]
}

fn exp([x, y]: Complex) -> Complex {
    // `exp x` can overflow although its products with a sine and a cosine do not.
    let halved = x.gt(x.by_precision(88.0, 709.0));
    let e = halved.select(0.5 * x, x).exp();
    let rest = halved.select(e, e.constant(1.0));
    let vanishes = e.eq(0.0) & !y.is_finite();
    [vanishes.select(0.0, y.cos() * e * rest), vanishes.select(0.0, y.eq(0.0).select(y, y.sin() * e * rest))]
}

fn log(z @ [x, y]: Complex) -> Complex {
    let [larger, smaller, ratio] = magnitudes(z);
    let near_one = larger.gt(0.5) & larger.lt(1.5);
    let excess = near_one.select((larger - 1.0) * (larger + 1.0) + smaller * smaller, ratio * ratio);
    let re = near_one.select(0.0, larger.log()) + 0.5 * excess.log1p();
    [unless_infinite(z, re), y.atan2(x)]
}

fn pow<'a>(z @ [a, b]: Complex<'a>, w @ [c, d]: Complex<'a>) -> Complex<'a> {
    let one = c.eq(0.0) & d.eq(0.0) | a.eq(1.0) & b.eq(0.0);
    let zero = a.eq(0.0) & b.eq(0.0) & c.gt(0.0);
    let [log_norm, angle] = log(z);
    let [re, im] = exp([w[0] * log_norm - d * angle, c * angle + scale(d, log_norm)]);
    [one.select(1.0, zero.select(0.0, re)), (one | zero).select(0.0, im)]
}

/// `-i log((x + iy) / √(x² + y²))`.
fn atan2<'a>(y: Complex<'a>, x: Complex<'a>) -> Complex<'a> {
    let ([a, b], [c, d]) = (multiply(x, x), multiply(y, y));
    let [re, im] = log(divide([x[0] - y[1], x[1] + y[0]], sqrt([a + c, b + d], false)));
    [im, -re]
}

fn tanh([x, y]: Complex) -> Complex {
    // Beyond this the real part is ±1, and the imaginary part underflows.
    let [sinh, cosh] = hyperbolic(x.min(350.0).max(-350.0));
    let (sin, cos) = (y.sin(), y.cos());
    let inverse = 1.0 / (sinh * sinh + cos * cos);
    let re = x.abs().gt(20.0).select(x.constant(1.0).copysign(x), sinh * cosh * inverse);
    [re, x.abs().gt(350.0).select(0.0 * sin * cos, y.eq(0.0).select(y, sin * cos * inverse))]
}

/// The hyperbolic sine and cosine.
fn hyperbolic(x: Expr) -> [Expr; 2] {
    let t = x.abs().expm1();
    let inverse = 1.0 / (t + 1.0);
    let sinh = 0.5 * (t + t.is_infinite().select(1.0, t * inverse));
    [sinh.copysign(x), sinh + inverse]
}

/// A product in which a zero `factor` wins over an infinite `size`.
fn scale<'a>(factor: Expr<'a>, size: Expr<'a>) -> Expr<'a> {
    factor * factor.eq(0.0).select(size.constant(1.0).copysign(size), size)
}

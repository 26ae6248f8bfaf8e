//! The regularized incomplete gamma and beta functions, as continued fractions in `f64`.

use xlift_hlo::{Binary, DType, Dims, Expr, Formula, Result, Value, ensure};

use super::{OpDef, one};
use crate::lower::Call;

pub(super) const OPS: &[OpDef] = &[
    one("Igamma", |c| in_doubles(c, |args| gamma(c, args, false))),
    one("Igammac", |c| in_doubles(c, |args| gamma(c, args, true))),
    one("Betainc", |c| in_doubles(c, |args| beta(c, args))),
];

/// Parameters of a thousand million take fewer than this.
const MAX_STEPS: usize = 20_000;

fn in_doubles<const N: usize>(c: &Call<'_>, f: impl FnOnce([Value; N]) -> Result<Value>) -> Result<Value> {
    let (mut args, dtype) = (c.broadcast_args()?, c.dtype(c.arg(0)?));
    ensure!(dtype.is_float(), "the inputs must hold floats, not {dtype}");
    for x in &mut args {
        *x = c.convert(*x, DType::F64)?;
    }
    c.convert(f(args)?, dtype)
}

/// Each side of `x = a + 1` has a fraction that converges quickly, for the smaller of the two tails.
fn gamma(c: &Call<'_>, [a, x]: [Value; 2], wants_upper: bool) -> Result<Value> {
    let is_upper = c.formula([a, x], |[a, x]| x.gt(a.max(0) + 1))?;
    let fraction = continued_fraction(c, [a, x, is_upper], |m, [a, x, is_upper]| {
        let odd = -(a + m) * x / ((a + m * 2) * (a + m * 2 + 1));
        let even = (m + 1) * x / ((a + m * 2 + 1) * (a + m * 2 + 2));
        [is_upper.select((m + 1 - a) / x, odd), is_upper.select((m + 1) / x, even)]
    })?;
    c.formula([a, x, is_upper, fraction, c.lgamma(a)?], |[a, x, is_upper, fraction, log_gamma]| {
        let tail = (a * x.log() - x - log_gamma).exp() / is_upper.select(x, a) * fraction;
        let tail = (x.eq(0) | x.is_infinite() ^ a.is_infinite()).select(0, tail);
        let wanted = if wants_upper { is_upper } else { !is_upper };
        // TensorFlow's lower tail is zero at zero, whatever `a` is.
        let is_defined = if wants_upper { a.gt(0) & x.ge(0) } else { a.gt(0) & x.ge(0) | x.eq(0) };
        (!is_defined).select(f64::NAN, wanted.select(tail, 1.0 - tail))
    })
}

/// Past the mean, this works out the other tail, with `a` and `b` exchanged.
fn beta(c: &Call<'_>, [a, b, x]: [Value; 3]) -> Result<Value> {
    let is_flipped = c.formula([a, b, x], |[a, b, x]| x.gt((a + 1) / (a + b + 2)))?;
    let (first, second) = (c.select(is_flipped, b, a)?, c.select(is_flipped, a, b)?);
    let near = c.formula([is_flipped, x], |[is_flipped, x]| is_flipped.select(1.0 - x, x))?;
    let fraction = continued_fraction(c, [first, second, near], |m, [a, b, x]| {
        let odd = -(a + m) * (a + b + m) * x / ((a + m * 2) * (a + m * 2 + 1));
        [odd, (m + 1) * (b - m - 1) * x / ((a + m * 2 + 1) * (a + m * 2 + 2))]
    })?;
    let log_beta = c.sub(c.add(c.lgamma(a)?, c.lgamma(b)?)?, c.lgamma(c.add(a, b)?)?)?;
    c.formula(
        [a, b, x, first, is_flipped, fraction, log_beta],
        |[a, b, x, first, is_flipped, fraction, log_beta]| {
            let tail = (a * x.log() + b * (-x).log1p() - log_beta).exp() / first * fraction;
            let is_defined = a.ge(0) & b.ge(0) & (a + b).gt(0) & x.ge(0) & x.le(1);
            let total = a.eq(0).select(1, b.eq(0).select(0, is_flipped.select(1.0 - tail, tail)));
            (!is_defined).select(f64::NAN, total)
        },
    )
}

/// `1 / (1 + d₁ / (1 + d₂ / …))` by Lentz's method, where `terms(m, ..)` gives `d₂ₘ₊₁` and `d₂ₘ₊₂`.
/// Each element stops by itself, so none depends on its neighbours.
fn continued_fraction(
    c: &Call<'_>,
    [p, q, r]: [Value; 3],
    terms: impl for<'a> Fn(Expr<'a>, [Expr<'a>; 3]) -> [Expr<'a>; 2],
) -> Result<Value> {
    let (ty, all) = (c.ty(p), (0..c.rank(p)).collect::<Dims>());
    let (ones, is_open) = (c.full(&ty, 1)?, c.full(&ty.with_dtype(DType::Bool), true)?);
    let [_, _, fraction, ..] = c.repeat(
        [c.scalar(DType::F64, 0), is_open, ones, ones, c.full(&ty, 0)?, p, q, r],
        |c, [m, is_open, ..]| {
            c.formula([m, c.reduce(Binary::Or, is_open, &all)?], |[m, is_open]| m.lt(MAX_STEPS) & is_open)
        },
        |c, state| {
            let formula = Formula::new(c);
            let [m, is_open, fraction, mut above, mut below, parameters @ ..] = state.map(|x| formula.of(x));
            let mut change = m.constant(1);
            for term in terms(m, parameters) {
                (above, below) = (nonzero(term / above + 1), 1.0 / nonzero(term * below + 1));
                change = change * above * below;
            }
            let fraction = is_open.select(fraction / change, fraction);
            let is_open = is_open & (change - 1).abs().gt(2.0 * f64::EPSILON);
            let [.., p, q, r] = state;
            Ok([
                (m + 1).finish()?,
                is_open.finish()?,
                fraction.finish()?,
                above.finish()?,
                below.finish()?,
                p,
                q,
                r,
            ])
        },
    )?;
    Ok(fraction)
}

fn nonzero(x: Expr<'_>) -> Expr<'_> {
    x.eq(0).select(1e-150, x)
}

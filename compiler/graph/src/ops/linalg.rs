//! Linear systems, factorizations and Fourier transforms.

use xlift_hlo::{
    Binary, DType, Dims, Factorization, FftKind, Result, Routine, Transposition, TriangularSolve, Value,
    Values, ensure,
};

use super::diagonals::{diagonal_numbers, main_diagonal, sides};
use super::indexing::{after_swaps, take};
use super::padding::fitted;
use super::shape::{pick, stack};
use super::{Named, OpDef, many, one};
use crate::lower::{Call, broadcast_dims};

pub(super) const OPS: &[OpDef] = &[
    one("Cross", |c| {
        let [a, b] = c.args()?;
        let last = c.last(a, 1)?;
        ensure!(c.dims(a)[last] == 3 && c.ty(a) == c.ty(b), "{} and {} must be 3-vectors", c.ty(a), c.ty(b));
        let term = |i: usize, j: usize| c.mul(pick(c, a, last, i % 3)?, pick(c, b, last, j % 3)?);
        let parts = (0..3).map(|i| c.sub(term(i + 1, i + 2)?, term(i + 2, i + 1)?));
        stack(c, &parts.collect::<Result<Values>>()?, last)
    }),
    // The upper triangle is zero even where the factorization fails.
    one("Cholesky", |c| {
        let factor = c.cholesky(c.arg(0)?, true)?;
        c.only_where(c.formula([diagonal_numbers(c, factor)?], |[k]| k.le(0))?, factor)
    }),
    one("MatrixTriangularSolve", |c| {
        let [a, b] = c.args()?;
        let batch = broadcast_dims(&c.dims(a)[..c.last(a, 2)?], &c.dims(b)[..c.last(b, 2)?])?;
        let whole = |x| c.broadcast_to(x, &[&batch[..], &sides(c, x)?].concat());
        let transpose = if c.flag("adjoint") { Transposition::Adjoint } else { Transposition::None };
        let options =
            TriangularSolve { left: true, lower: c.attr_or("lower", true)?, unit_diagonal: false, transpose };
        c.triangular_solve(whole(a)?, whole(b)?, options)
    }),
    one("MatrixSolve", |c| solve(c, c.arg(1)?)),
    one("MatrixInverse", |c| {
        let a = c.arg(0)?;
        solve(c, c.formula([diagonal_numbers(c, a)?], |[k]| k.eq(0).convert(c.dtype(a)))?)
    }),
    many("Lu", Named("lu p"), |c| {
        let [factors, order] = invertible_lu(c, c.arg(0)?)?;
        Ok(vec![factors, c.convert(order, c.attr_or("output_idx_type", DType::I32)?)?])
    }),
    one("MatrixDeterminant", |c| {
        let pivots = signed_pivots(c)?;
        c.reduce(Binary::Mul, pivots, &[c.last(pivots, 1)?])
    }),
    many("LogMatrixDeterminant", Named("sign log_abs_determinant"), |c| {
        let pivots = signed_pivots(c)?;
        let last = [c.last(pivots, 1)?];
        let logarithm = c.convert(c.sum(c.log(c.abs(pivots)?)?, &last)?, c.dtype(pivots))?;
        Ok(vec![c.reduce(Binary::Mul, c.sign(pivots)?, &last)?, logarithm])
    }),
    many("Qr", Named("q r"), qr),
    many("Svd", Named("s u v"), svd),
    many("SelfAdjointEigV2", Named("e v"), |c| {
        let a = c.arg(0)?;
        let results = factor(c, Factorization::Eigh, &[a])?;
        let vectors = if c.attr_or("compute_v", true)? { results[0] } else { c.empty_like(a)? };
        Ok(vec![c.convert(results[1], c.dtype(a))?, vectors])
    }),
    one("FFT FFT2D FFT3D", |c| complex_fft(c, FftKind::Forward)),
    one("IFFT IFFT2D IFFT3D", |c| complex_fft(c, FftKind::Inverse)),
    one("RFFT RFFT2D RFFT3D", |c| {
        let lengths = c.sizes(1)?;
        c.fft(fitted(c, c.arg(0)?, &lengths)?, FftKind::RealForward, &lengths)
    }),
    one("IRFFT IRFFT2D IRFFT3D", |c| {
        let (lengths, mut kept) = (c.sizes(1)?, c.sizes(1)?);
        kept.iter_mut().next_back().into_iter().for_each(|last| *last = *last / 2 + 1);
        c.fft(fitted(c, c.arg(0)?, &kept)?, FftKind::RealInverse, &lengths)
    }),
];

fn factor(c: &Call<'_>, factorization: Factorization, operands: &[Value]) -> Result<Values> {
    c.host(Routine::Factor(factorization), operands)
}

fn adjoint(c: &Call<'_>, a: Value) -> Result<Value> {
    let rows = c.last(a, 2)?;
    c.conj(c.transpose(a, &(0..rows).chain([rows + 1, rows]).collect::<Dims>())?)
}

/// The packed factors, and for each row how far below it is the one that it was swapped with.
fn lu(c: &Call<'_>, a: Value) -> Result<[Value; 2]> {
    let [rows, columns] = sides(c, a)?;
    ensure!(rows == columns, "the matrices of {} must be square", c.ty(a));
    let results = factor(c, Factorization::Lu, &[a])?;
    let own = c.iota(c.ty(results[1]), c.last(a, 2)?)?;
    Ok([results[0], c.formula([results[1], own], |[partner, own]| (partner - 1 - own).convert(DType::I64))?])
}

/// The packed factors, and the order of the rows that they are the factors of.
fn invertible_lu(c: &Call<'_>, a: Value) -> Result<[Value; 2]> {
    let [factors, distances] = lu(c, a)?;
    c.require(
        c.formula([main_diagonal(c, factors)?], |[pivot]| pivot.ne(0))?,
        "the matrix is not invertible",
    )?;
    let order = c.reshape(after_swaps(c, c.flat(distances)?)?, &c.dims(distances))?;
    Ok([factors, c.rem(order, c.scalar_like(order, sides(c, a)?[0]))?])
}

/// The numbers whose product is the determinant of input 0.
fn signed_pivots(c: &Call<'_>) -> Result<Value> {
    let [factors, distances] = lu(c, c.arg(0)?)?;
    c.formula([main_diagonal(c, factors)?, distances], |[pivot, distance]| {
        distance.eq(0).select(pivot, -pivot)
    })
}

fn solve(c: &Call<'_>, b: Value) -> Result<Value> {
    let a = if c.flag("adjoint") { adjoint(c, c.arg(0)?)? } else { c.arg(0)? };
    let (rows, [factors, order]) = (c.last(a, 2)?, invertible_lu(c, a)?);
    ensure!(c.dims(b).starts_with(&c.dims(order)), "{} does not fit {}", c.ty(a), c.ty(b));
    [true, false].into_iter().try_fold(take(c, b, order, rows, rows)?, |x, lower| {
        let options =
            TriangularSolve { left: true, lower, unit_diagonal: lower, transpose: Transposition::None };
        c.triangular_solve(factors, x, options)
    })
}

fn qr(c: &Call<'_>) -> Result<Vec<Value>> {
    let a = c.arg(0)?;
    let ([rows, columns], packed) = (sides(c, a)?, factor(c, Factorization::Qr, &[a])?);
    let inner = if c.flag("full_matrices") { rows } else { rows.min(columns) };
    let q = factor(c, Factorization::HouseholderProduct, &[fitted(c, packed[0], &[inner])?, packed[1]])?[0];
    let r = c.only_where(c.formula([diagonal_numbers(c, a)?], |[k]| k.ge(0))?, packed[0])?;
    Ok(vec![q, fitted(c, r, &[inner, columns])?])
}

fn svd(c: &Call<'_>) -> Result<Vec<Value>> {
    let a = c.arg(0)?;
    let kind = match (c.attr_or("compute_uv", true)?, c.flag("full_matrices")) {
        (false, _) => Factorization::SingularValues,
        (true, false) => Factorization::ThinSvd,
        (true, true) => Factorization::FullSvd,
    };
    let results = factor(c, kind, &[a])?;
    let [u, v] = match results[..] {
        [_, u, v] => [u, adjoint(c, v)?],
        _ => [c.empty_like(a)?; 2],
    };
    Ok(vec![c.convert(results[0], c.dtype(a))?, u, v])
}

fn complex_fft(c: &Call<'_>, kind: FftKind) -> Result<Value> {
    let x = c.arg(0)?;
    let rank = ["2D", "3D"].iter().position(|end| c.node.op.ends_with(end)).map_or(1, |i| i + 2);
    c.fft(x, kind, &c.dims(x)[c.last(x, rank)?..])
}

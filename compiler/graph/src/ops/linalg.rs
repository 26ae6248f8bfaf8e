//! Diagonals, bands, triangular systems and Fourier transforms.

use itertools::Itertools;
use xlift_hlo::{
    Binary, DType, Dims, FftKind, PadDim, Result, Transposition, TriangularSolve, Value, ensure,
};

use super::{OpDef, one};
use crate::lower::{Call, broadcast_dims};

pub(super) const OPS: &[OpDef] = &[
    one("Diag", |c| {
        let x = c.arg(0)?;
        c.reshape(diagonal_matrix(c, c.reshape(x, &[c.ty(x).count()])?)?, &c.dims(x).repeat(2))
    }),
    one("DiagPart", |c| {
        let x = c.arg(0)?;
        let dims = c.dims(x);
        let (half, other) = dims.split_at(dims.len() / 2);
        ensure!(half == other, "the two halves of the shape of {} must be equal", c.ty(x));
        c.reshape(diagonal(c, c.reshape(x, &[half.iter().product(); 2])?)?, half)
    }),
    one("MatrixDiag MatrixDiagV2 MatrixDiagV3", |c| {
        let matrix = diagonal_matrix(c, only_main_diagonal(c, 1)?)?;
        if c.inputs.len() == 1 {
            return Ok(matrix);
        }
        let (rows, padding) = (c.last(matrix, 2)?, c.arg(4)?);
        let grown =
            |x, (dim, input)| c.pad_dim(x, padding, dim, 0, (c.int(input)? - c.dims(x)[dim] as i64).max(0));
        [(rows, 2), (rows + 1, 3)]
            .into_iter()
            .try_fold(c.select(is_diagonal(c, matrix)?, matrix, padding)?, grown)
    }),
    one("MatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3", |c| diagonal(c, only_main_diagonal(c, 1)?)),
    one("MatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3", |c| {
        let (x, values) = (only_main_diagonal(c, 2)?, c.arg(1)?);
        let (rows, last) = (c.last(x, 2)?, c.last(values, 1)?);
        let missing = c.dims(x)[rows] as i64 - c.dims(values)[last] as i64;
        let values = c.pad_dim(values, c.scalar_like(x, 0), last, 0, missing)?;
        c.select(is_diagonal(c, x)?, c.broadcast(values, &c.dims(x), &(0..=rows).collect_vec())?, x)
    }),
    one("MatrixBandPart", |c| {
        let [x, below, above] = c.args()?;
        let limits = [offsets(c, x)?, c.convert(below, DType::I64)?, c.convert(above, DType::I64)?];
        let inside = c.formula(limits, |[k, below, above]| {
            (below.lt(0) | k.ge(-below)) & (above.lt(0) | k.le(above))
        })?;
        c.only_where(inside, x)
    }),
    one("Cholesky", |c| {
        let factor = c.cholesky(c.arg(0)?, true)?;
        c.only_where(c.formula([offsets(c, factor)?], |[k]| k.le(0))?, factor)
    }),
    one("MatrixTriangularSolve", |c| {
        let [a, b] = c.args()?;
        let batch = broadcast_dims(&c.dims(a)[..c.last(a, 2)?], &c.dims(b)[..c.last(b, 2)?])?;
        let whole = |x| c.broadcast_to(x, &[&batch[..], &c.dims(x)[c.rank(x) - 2..]].concat());
        let transpose = if c.flag("adjoint") { Transposition::Adjoint } else { Transposition::None };
        let options =
            TriangularSolve { left: true, lower: c.attr_or("lower", true)?, unit_diagonal: false, transpose };
        c.triangular_solve(whole(a)?, whole(b)?, options)
    }),
    one("FFT FFT2D FFT3D", |c| complex_fft(c, FftKind::Forward)),
    one("IFFT IFFT2D IFFT3D", |c| complex_fft(c, FftKind::Inverse)),
    one("RFFT RFFT2D RFFT3D", |c| {
        let lengths = c.sizes(1)?;
        c.fft(fitted(c, &lengths)?, FftKind::RealForward, &lengths)
    }),
    one("IRFFT IRFFT2D IRFFT3D", |c| {
        let (lengths, mut kept) = (c.sizes(1)?, c.sizes(1)?);
        kept.iter_mut().next_back().into_iter().for_each(|last| *last = *last / 2 + 1);
        c.fft(fitted(c, &kept)?, FftKind::RealInverse, &lengths)
    }),
];

/// Input 0, once input `k`, if there is one, is seen to choose the main diagonal.
fn only_main_diagonal(c: &Call<'_>, k: usize) -> Result<Value> {
    ensure!(c.inputs.len() <= k || c.ints(k)?.iter().all(|&k| k == 0), "only the main diagonal is supported");
    c.arg(0)
}

/// Each element's column less its row.
fn offsets(c: &Call<'_>, matrix: Value) -> Result<Value> {
    let (rows, dims) = (c.last(matrix, 2)?, c.dims(matrix));
    c.sub(c.positions(DType::I64, &dims, rows + 1)?, c.positions(DType::I64, &dims, rows)?)
}

fn is_diagonal(c: &Call<'_>, matrix: Value) -> Result<Value> {
    c.formula([offsets(c, matrix)?], |[k]| k.eq(0))
}

fn diagonal_matrix(c: &Call<'_>, values: Value) -> Result<Value> {
    let (last, mut dims) = (c.last(values, 1)?, c.dims(values));
    dims.push(dims[last]);
    let spread = c.broadcast(values, &dims, &(0..=last).collect_vec())?;
    c.only_where(is_diagonal(c, spread)?, spread)
}

fn diagonal(c: &Call<'_>, matrix: Value) -> Result<Value> {
    let (rows, dims) = (c.last(matrix, 2)?, c.dims(matrix));
    let op = if c.dtype(matrix) == DType::Bool { Binary::Or } else { Binary::Add };
    let sums = c.reduce(op, c.only_where(is_diagonal(c, matrix)?, matrix)?, &[rows + 1])?;
    c.slice_dim(sums, rows, 0..dims[rows].min(dims[rows + 1]))
}

fn complex_fft(c: &Call<'_>, kind: FftKind) -> Result<Value> {
    let x = c.arg(0)?;
    let rank = ["2D", "3D"].iter().position(|end| c.node.op.ends_with(end)).map_or(1, |i| i + 2);
    c.fft(x, kind, &c.dims(x)[c.last(x, rank)?..])
}

/// Input 0 with its last dimensions cut or padded to these sizes.
fn fitted(c: &Call<'_>, sizes: &Dims) -> Result<Value> {
    let x = c.arg(0)?;
    let (first, dims) = (c.last(x, sizes.len())?, c.dims(x));
    let extra = |d: usize| d.checked_sub(first).map_or(0, |i| sizes[i] as i64 - dims[d] as i64);
    c.pad(x, c.scalar_like(x, 0), (0..dims.len()).map(|d| PadDim { high: extra(d), ..PadDim::default() }))
}

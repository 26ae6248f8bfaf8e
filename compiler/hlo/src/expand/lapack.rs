//! The custom calls that JAX uses for linear algebra, in terms of host routines.
//!
//! Every `info` result is 0. A routine that fails fills its results with NaN, which is what JAX itself
//! does with any other `info`.

use crate::{
    Binary, Builder, DType, Dims, DotDims, Factorization, Result, Routine, Transposition, TriangularSolve,
    Type, Value, Values, bail, ensure,
};

impl Builder {
    /// Applies a custom call, or returns `None` if `target` is not a linear algebra routine.
    /// `attribute` looks up integers in its dictionary of options, and `config` is its string of them.
    pub fn linalg_call(
        &self,
        target: &str,
        attribute: &dyn Fn(&str) -> Option<i64>,
        config: &str,
        operands: &[Value],
    ) -> Result<Option<Values>> {
        let results = match (target, operands) {
            ("Qr", _) => self.factor_widened(Factorization::Qr, operands),
            ("ProductOfElementaryHouseholderReflectors", _) => {
                self.factor_widened(Factorization::HouseholderProduct, operands)
            }
            ("tridiagonal_solve_perturbed_ffi", _) => {
                self.factor(Factorization::PerturbedTridiagonalSolve, operands)
            }
            ("Eigh", &[a]) => {
                self.factor_widened(Factorization::Eigh, &[self.as_lower(a, !config.starts_with('0'))?])
            }
            _ => match (Factorization::from_name(target), lapack_name(target)) {
                (Some(factorization), _) => self.factor(factorization, operands),
                (_, Some(name)) => {
                    return self.lapack(name, attribute, operands).map_err(|error| error.context(target));
                }
                _ => return Ok(None),
            },
        };
        results.map(Some)
    }

    fn lapack(
        &self,
        name: &str,
        attribute: &dyn Fn(&str) -> Option<i64>,
        operands: &[Value],
    ) -> Result<Option<Values>> {
        use Factorization::*;
        let is = |option: &str, letter: u8| attribute(option) == Some(letter.into());
        let Some(&a) = operands.get(if name == "gtsv" { 3 } else { 0 }) else {
            bail!("an operand is missing")
        };
        let (batch, rows, _) = self.matrix_dims(a)?;
        let (lower, real) = (!is("uplo", b'U'), !self.dtype(a).is_complex());
        let info = self.full(&Type::new(DType::I32, &batch), 0)?;
        let eigenvalues = |w| -> Result<Values> {
            Ok(if real { [self.real(w)?, self.imag(w)?].into() } else { [w].into() })
        };
        let mut results = match (name, operands) {
            ("geqrf", _) => return self.factor(Qr, operands).map(Some),
            ("geqp3", _) => return self.factor(PivotedQr, operands).map(Some),
            ("orgqr" | "ungqr", _) => return self.factor(HouseholderProduct, operands).map(Some),
            ("ormqr" | "unmqr", &[_, scales, c]) => {
                return Ok(Some(
                    [self.apply_reflectors(a, scales, c, is("left", 1), is("transpose", 1))?].into(),
                ));
            }
            ("trsm", &[_, b, ref alpha @ ..]) => {
                let transpose = match attribute("trans_x").and_then(|code| u8::try_from(code).ok()) {
                    Some(b'T') => Transposition::Transpose,
                    Some(b'C') => Transposition::Adjoint,
                    _ => Transposition::None,
                };
                let options = TriangularSolve {
                    left: is("side", b'L'),
                    lower,
                    unit_diagonal: is("diag", b'U'),
                    transpose,
                };
                let b = alpha.iter().try_fold(b, |b, &alpha| self.mul(b, alpha))?;
                return Ok(Some([self.triangular_solve(a, b, options)?].into()));
            }
            ("getrf", _) => self.factor(Lu, operands)?,
            ("potrf", _) => [self.cholesky(a, lower)?].into(),
            ("gtsv", _) => {
                operands[..3].iter().copied().chain(self.factor(TridiagonalSolve, operands)?).collect()
            }
            ("syevd" | "heevd", _) => self.factor(Eigh, &[self.as_lower(a, lower)?])?,
            ("sytrd" | "hetrd", _) => self.tridiagonalize(a, lower)?,
            ("gehrd", _) => {
                let whole = attribute("low") == Some(1) && attribute("high") == Some(rows as i64);
                ensure!(whole, "only the whole matrix can be reduced");
                self.factor(Hessenberg, operands)?
            }
            ("geev", _) if is("compute_left", b'V') || is("compute_right", b'V') => {
                let results = self.factor(Eig, operands)?;
                eigenvalues(results[0])?.into_iter().chain(results[1..].iter().copied()).collect()
            }
            ("geev", _) => {
                let w = self.factor(Eigenvalues, operands)?[0];
                let unused = self.full(&self.ty(a).with_dtype(self.dtype(w)), 0)?;
                eigenvalues(w)?.into_iter().chain([unused; 2]).collect()
            }
            ("gees", _) => {
                ensure!(!is("sort", b'S'), "eigenvalues cannot be sorted");
                let [form, vectors] = self.schur(a)?;
                let values = eigenvalues(self.factor(Eigenvalues, &[form])?[0])?;
                [form, vectors].into_iter().chain(values).chain([info]).collect()
            }
            ("gesdd" | "gesvd", _) => {
                let mut results = self.factor(if is("mode", b'A') { FullSvd } else { ThinSvd }, operands)?;
                if is("mode", b'N') {
                    results[0] = self.factor(SingularValues, operands)?[0];
                }
                [a].into_iter().chain(results).collect()
            }
            _ => return Ok(None),
        };
        results.push(info);
        Ok(Some(results))
    }

    fn factor(&self, factorization: Factorization, operands: &[Value]) -> Result<Values> {
        self.host(Routine::Factor(factorization), operands)
    }

    /// For the routines whose operands and results are all inexact, and may be narrow floats.
    fn factor_widened(&self, factorization: Factorization, operands: &[Value]) -> Result<Values> {
        let narrow =
            operands.first().map(|&a| self.dtype(a)).filter(|dtype| dtype.is_float() && dtype.bits() < 32);
        let Some(narrow) = narrow else { return self.factor(factorization, operands) };
        let convert = |values: &[Value], dtype| values.iter().map(|&x| self.convert(x, dtype)).collect();
        let wide: Result<Values> = convert(operands, DType::F32);
        convert(&self.factor(factorization, &wide?)?, narrow)
    }

    fn matrix_dims(&self, a: Value) -> Result<(Dims, usize, usize)> {
        let [ref batch @ .., rows, columns] = self.dims(a)[..] else {
            bail!("{} must have at least two dimensions", self.ty(a))
        };
        Ok((batch.into(), rows, columns))
    }

    fn adjoint(&self, a: Value) -> Result<Value> {
        let batch = self.matrix_dims(a)?.0.len();
        self.conj(self.transpose(a, &(0..batch).chain([batch + 1, batch]).collect::<Dims>())?)
    }

    /// Moves the given triangle of a Hermitian matrix to the lower one.
    fn as_lower(&self, a: Value, lower: bool) -> Result<Value> {
        if lower { Ok(a) } else { self.adjoint(a) }
    }

    fn apply_reflectors(
        &self,
        a: Value,
        scales: Value,
        c: Value,
        left: bool,
        adjoint: bool,
    ) -> Result<Value> {
        let (batch, rows, columns) = self.matrix_dims(a)?;
        let rank = batch.len();
        let square = self.pad_dim(a, self.scalar_like(a, 0), rank + 1, 0, rows as i64 - columns as i64)?;
        let q = self.factor(Factorization::HouseholderProduct, &[square, scales])?[0];
        let q = if adjoint { self.adjoint(q)? } else { q };
        if left { self.matmul(q, c) } else { self.matmul(c, q) }
    }

    fn matmul(&self, lhs: Value, rhs: Value) -> Result<Value> {
        let rank = self.matrix_dims(lhs)?.0.len();
        let (lhs_batch, rhs_batch) = ((0..rank).collect(), (0..rank).collect());
        self.dot(lhs, rhs, DotDims { lhs_batch, rhs_batch, ..DotDims::contracting(rank + 1, rank) })
    }

    fn schur(&self, a: Value) -> Result<[Value; 2]> {
        let (reduced, row) = (self.factor(Factorization::Hessenberg, &[a])?, self.rank(a).saturating_sub(2));
        let results = self.factor(Factorization::Schur, &reduced[..1])?;
        // The reflectors start below the diagonal. One that does nothing moves them onto it.
        let (zero, count) = (self.scalar_like(a, 0), self.dims(a)[row].min(1) as i64);
        let reflectors = self.pad_dim(reduced[0], zero, row + 1, count, -count)?;
        let scales = self.pad_dim(reduced[1], zero, row, count, 0)?;
        Ok([results[0], self.apply_reflectors(reflectors, scales, results[1], true, false)?])
    }

    /// The packed reflectors, the two diagonals and the scales. A Hermitian matrix's Hessenberg form is
    /// tridiagonal, and working on the upper triangle is working on the lower one backwards.
    fn tridiagonalize(&self, a: Value, lower: bool) -> Result<Values> {
        let (batch, n, _) = self.matrix_dims(a)?;
        let (row, column) = (batch.len(), batch.len() + 1);
        let flip = |x| self.reverse(x, &Vec::from_iter(if lower { 0..0 } else { row..self.rank(x) }));
        let index = |dim| self.iota(self.ty(a).with_dtype(DType::I32), dim);
        let (a, depth) = (flip(a)?, self.sub(index(row)?, index(column)?)?);
        let below = self.ge(depth, self.scalar_like(depth, 0))?;
        let reduced = self.factor(Factorization::Hessenberg, &[self.select(below, a, self.adjoint(a)?)?])?;
        let diagonal = |offset: usize| {
            let (on, real) = (self.eq(depth, self.scalar_like(depth, offset))?, self.real(reduced[0])?);
            let sums = self.reduce(Binary::Add, self.select(on, real, self.scalar_like(real, 0))?, &[row])?;
            self.slice_dim(sums, row, 0..n.saturating_sub(offset))
        };
        [self.select(below, reduced[0], a)?, diagonal(0)?, diagonal(1)?, reduced[1]]
            .into_iter()
            .map(flip)
            .collect()
    }
}

/// `getrf` for `lapack_sgetrf_ffi`.
fn lapack_name(target: &str) -> Option<&str> {
    target.strip_prefix("lapack_")?.strip_prefix(['s', 'd', 'c', 'z'])?.strip_suffix("_ffi")
}

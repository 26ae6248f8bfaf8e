//! The Schur form, which faer does not expose, by Francis's double-shift iteration.

use num_complex::Complex64;

use crate::element::{Element, NAN};
use crate::matrix::{Columns, Matrix, turn, turn_all};

/// Eigenvalues that have not split off after this many steps never will.
const MAX_STEPS: usize = 300;

/// Turns a Hessenberg matrix into `t`, so that it equals `z t zᴴ`. A real `t` has a 2×2 block with an
/// even diagonal for each conjugate pair of eigenvalues.
pub(crate) fn schur<T: Element>(t: &mut Matrix<T>, z: &mut Columns<T>) {
    for i in 0..t.rows {
        t.row(i)[..i.saturating_sub(1)].fill(T::default());
        z.column(i).iter_mut().enumerate().for_each(|(j, x)| *x = T::of(f64::from(i == j)));
    }
    let largest = t.data.iter().fold(f64::MIN_POSITIVE, |largest, x| largest.max(x.weight()));
    let mut pair = Similar { t, z, largest };
    if !pair.t.data.iter().all(|x| x.weight().is_finite()) || !pair.iterate() {
        pair.t.data.fill(T::narrow(NAN));
        pair.z.data.fill(T::narrow(NAN));
    }
}

struct Similar<'a, 't, 'z, T> {
    t: &'a mut Matrix<'t, T>,
    z: &'a mut Columns<'z, T>,
    /// Entries are divided by this before they are multiplied together.
    largest: f64,
}

impl<T: Element> Similar<'_, '_, '_, T> {
    fn iterate(&mut self) -> bool {
        let (mut end, mut steps) = (self.t.rows, 0);
        while end > 1 && steps < MAX_STEPS {
            let start = (1..end).rfind(|&i| self.is_negligible(i)).unwrap_or(0);
            if start > 0 {
                self.t[(start, start - 1)] = T::default();
            }
            if end - start > 2 {
                steps += 1;
                self.step(start, end, steps % 10 == 0);
                continue;
            }
            if end - start == 2 {
                self.finish_block(start);
            }
            (end, steps) = (start, 0);
        }
        end <= 1
    }

    fn at(&self, i: usize, j: usize) -> Complex64 {
        self.t[(i, j)].widen() / self.largest
    }

    fn block(&self, i: usize) -> [Complex64; 4] {
        [self.at(i, i), self.at(i, i + 1), self.at(i + 1, i), self.at(i + 1, i + 1)]
    }

    /// Whether the entry left of diagonal entry `i` is lost beside its neighbours.
    fn is_negligible(&self, i: usize) -> bool {
        let [a, _, c, d] = self.block(i - 1).map(|x| x.l1_norm());
        c <= T::EPSILON * (a + d).max(T::EPSILON)
    }

    /// Shifts by the last block's eigenvalues, or by arbitrary ones to `unstick` the iteration.
    fn step(&mut self, start: usize, end: usize, unstick: bool) {
        let [mut p, mut q, r, mut s] = self.block(end - 2);
        if unstick {
            s += 0.75 * (r.norm() + self.at(end - 2, end - 3).norm());
            (p, q) = (s, -0.4375 * r.conj());
        }
        let [a, b, c, d] = self.block(start);
        let third = c * self.at(start + 2, start + 1);
        let mut bulge = [(a - p) * (a - s) - q * r + b * c, c * (a - p + d - s), third];
        for k in start..end - 1 {
            let rows = k..end.min(k + 3);
            if k > start {
                rows.clone().for_each(|i| bulge[i - k] = self.at(i, k - 1));
            }
            for i in rows.skip(1).rev() {
                bulge[i - k - 1] = self.rotate(i - 1, bulge[i - k - 1], bulge[i - k]).into();
                if k > start {
                    self.t[(i, k - 1)] = T::default();
                }
            }
        }
    }

    fn finish_block(&mut self, i: usize) {
        let [a, b, c, d] = self.block(i);
        let half = (a - d) / 2.0;
        let discriminant = half * half + b * c;
        if T::IS_REAL && discriminant.re < 0.0 {
            let (sin, cos) = (0.5 * (d - a).re.atan2((b + c).re)).sin_cos();
            self.rotate(i, cos.into(), sin.into());
            self.t[(i + 1, i + 1)] = self.t[(i, i)];
        } else {
            let root = discriminant.sqrt();
            self.rotate(i, if (half.conj() * root).re < 0.0 { half - root } else { half + root }, c);
            self.t[(i + 1, i)] = T::default();
        }
    }

    /// Applies, to rows and columns `i` and `i + 1`, the rotation that turns `(x, y)` into its length and 0.
    fn rotate(&mut self, i: usize, x: Complex64, y: Complex64) -> f64 {
        let squares = x.norm_sqr() + y.norm_sqr();
        let length = if squares > 1e-280 { squares.sqrt() } else { x.norm().hypot(y.norm()) };
        if length > 0.0 {
            let (unit, n) = ([x, y].map(|part| T::narrow(part / length)), self.t.columns);
            let conjugate = unit.map(|part| part.conj());
            // Below its diagonal, `t` is zero but for the next entry and a bulge of two more.
            let (first_column, rows) = (i.saturating_sub(2), n.min(i + 4));
            let (upper, lower) = self.t.two_rows(i, i + 1);
            turn_all(unit, &mut upper[first_column..], &mut lower[first_column..]);
            for row in self.t.data.chunks_exact_mut(n).take(rows) {
                (row[i], row[i + 1]) = turn(conjugate, row[i], row[i + 1]);
            }
            let (left, right) = self.z.two_columns(i, i + 1);
            turn_all(conjugate, left, right);
        }
        length
    }
}

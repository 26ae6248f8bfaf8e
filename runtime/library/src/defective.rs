//! Eigenvectors of a matrix that is so nearly defective that faer's overflow, as those of a long Jordan block do.

use num_complex::Complex64;

use crate::householder::{hessenberg, product};
use crate::matrix::{Columns, Matrix};
use crate::schur::schur;
use crate::workspace::Buffer;

/// A vector is scaled down once an entry passes this. No step of a substitution can take it from here to infinity.
const LARGE: f64 = 1e100;

/// Finds the values of the column-major `a`, and its left and right vectors, by substitution in its Schur form.
pub(crate) fn solve(a: Vec<Complex64>, [values, left, right]: [&mut [Complex64]; 3], buffer: &mut Buffer) {
    let n = values.len();
    let (t, basis) = triangular(a, n, buffer);
    let least_pivot = t.iter().fold(f64::MIN_POSITIVE, |least, x| least.max(f64::EPSILON * x.norm()));
    values.iter_mut().enumerate().for_each(|(k, value)| *value = t[k * n + k]);
    for (vectors, is_left) in [(left, true), (right, false)] {
        // A left vector is a right one of the adjoint, which is upper triangular if it is read backwards.
        let place = |i: usize| if is_left { n - 1 - i } else { i };
        let at = |i, j| if is_left { t[place(j) * n + place(i)].conj() } else { t[i * n + j] };
        for (k, vector) in vectors.chunks_exact_mut(n).enumerate() {
            vector.fill(Complex64::ZERO);
            for (j, x) in substitute(at, place(k), least_pivot).into_iter().enumerate() {
                vector.iter_mut().zip(&basis[place(j) * n..]).for_each(|(sum, entry)| *sum += x * entry);
            }
        }
    }
}

/// The row-major triangular `t` and the column-major unitary `q` for which `a` is `q t qᴴ`.
fn triangular(mut a: Vec<Complex64>, n: usize, buffer: &mut Buffer) -> (Vec<Complex64>, Vec<Complex64>) {
    let (mut scales, mut q) = (vec![Complex64::ZERO; n - 1], a.clone());
    hessenberg(&mut Columns { data: &mut a, height: n, count: n }, &mut scales, buffer);
    let mut t: Vec<_> = (0..n * n).map(|i| a[i % n * n + i / n]).collect();
    schur(
        &mut Matrix { data: &mut t, rows: n, columns: n },
        &mut Columns { data: &mut q, height: n, count: n },
    );

    // The reflectors leave the first row alone.
    let mut h: Vec<_> = a.chunks_exact(n).take(n - 1).flat_map(|column| &column[1..]).copied().collect();
    product(&mut Columns { data: &mut h, height: n - 1, count: n - 1 }, &scales, buffer);
    for z in q.chunks_exact_mut(n).map(|column| &mut column[1..]) {
        let row = |i| z.iter().zip(h[i..].iter().step_by(n - 1)).map(|(x, entry)| x * entry).sum();
        let reflected: Vec<Complex64> = (0..n - 1).map(row).collect();
        z.copy_from_slice(&reflected);
    }
    (t, q)
}

/// The entries up to `k` of the vector that an upper triangular matrix has for the value at `k` on its diagonal.
fn substitute(at: impl Fn(usize, usize) -> Complex64, k: usize, least_pivot: f64) -> Vec<Complex64> {
    let mut x = vec![Complex64::ONE; k + 1];
    for i in (0..k).rev() {
        let pivot = Some(at(k, k) - at(i, i)).filter(|pivot| pivot.norm() >= least_pivot);
        let sum: Complex64 = (i + 1..=k).map(|j| at(i, j) * x[j]).sum();
        x[i] = sum.fdiv(pivot.unwrap_or(least_pivot.into()));
        if x[i].norm() > LARGE {
            x[i..].iter_mut().for_each(|entry| *entry /= LARGE);
        }
    }
    x
}

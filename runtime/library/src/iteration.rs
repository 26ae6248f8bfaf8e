//! The QR iterations that make a bidiagonal or a symmetric tridiagonal matrix diagonal.
//!
//! Each takes the `diagonal` and the entries `above` it, finds the values to within `epsilon` times the largest,
//! and returns whether it converged. faer's own spend most of their time on making the rotations.

/// How many sweeps are allowed for each value. About two are needed.
const MAX_SWEEPS: usize = 40;

/// Smaller numbers are close to losing digits.
const TINY: f64 = 1e-280;

/// Turns `diagonal` into the singular values, largest first.
pub(crate) fn singular_values(diagonal: &mut [f64], above: &mut [f64], epsilon: f64) -> bool {
    let converged = iterate(diagonal, above, epsilon, &mut |_, d, e, largest| {
        // A shift would not get past an entry that is as good as zero.
        if d.iter().any(|x| x.abs() <= f64::EPSILON * largest) {
            sweep_unshifted(d, e);
        } else {
            sweep_shifted(d, e);
        }
    });
    diagonal.iter_mut().for_each(|x| *x = x.abs());
    diagonal.sort_unstable_by(|x, y| y.total_cmp(x));
    converged
}

/// Turns `diagonal` into the eigenvalues, in any order. `rotate` is told of the cosine and sine of each rotation,
/// and the first of the two columns that it mixes.
pub(crate) fn eigenvalues(
    diagonal: &mut [f64],
    above: &mut [f64],
    epsilon: f64,
    rotate: &mut dyn FnMut([f64; 2], usize),
) -> bool {
    iterate(diagonal, above, epsilon, &mut |start, d, e, largest| {
        // The shift would underflow on its way past such an entry.
        match e.iter_mut().find(|x| x.abs() <= f64::EPSILON.powi(2) * largest) {
            Some(negligible) => *negligible = 0.0,
            None => sweep_symmetric(d, e, |unit, i| rotate(unit, start + i)),
        }
    })
}

/// Takes where a block starts, its two diagonals, and the magnitude of its largest entry.
type Sweep<'a> = &'a mut dyn FnMut(usize, &mut [f64], &mut [f64], f64);

/// Sweeps the last block that has not fallen apart, until there is none.
fn iterate(diagonal: &mut [f64], above: &mut [f64], epsilon: f64, sweep: Sweep) -> bool {
    let (mut end, mut sweeps) = (diagonal.len(), MAX_SWEEPS * diagonal.len());
    // Between equal values, rounding keeps an entry from shrinking much further than this.
    let tolerance = (epsilon / 4.0).max(4.0 * f64::EPSILON);
    while end > 1 && sweeps > 0 {
        let splits =
            |&i: &usize| above[i - 1].abs() <= tolerance * (diagonal[i - 1].abs() + diagonal[i].abs()) + TINY;
        let start = (1..end).rfind(splits).unwrap_or(0);
        if start > 0 {
            above[start - 1] = 0.0;
        }
        if end - start == 1 {
            end = start;
            continue;
        }
        let (d, e) = (&mut diagonal[start..end], &mut above[start..end - 1]);
        let largest = d.iter().chain(&*e).fold(0.0, |largest, x| x.abs().max(largest));
        sweep(start, d, e, largest);
        sweeps -= 1;
    }
    end <= 1
}

/// Shifts by the eigenvalue of the last two rows that is nearer to the last entry, as Wilkinson does.
fn sweep_symmetric(d: &mut [f64], e: &mut [f64], mut rotate: impl FnMut([f64; 2], usize)) {
    let last = e.len() - 1;
    let half = (d[last] - d[last + 1]) / 2.0;
    let shift = d[last + 1] - e[last] / (half + length(half, e[last]).copysign(half)) * e[last];
    let (mut entry, mut bulge) = (d[0] - shift, e[0]);
    for i in 0..=last {
        let [cos, sin, length] = rotation(entry, bulge);
        if i > 0 {
            e[i - 1] = length;
        }
        let moved = sin * (d[i + 1] - d[i]) + 2.0 * cos * e[i];
        (d[i], d[i + 1], entry) = (d[i] + sin * moved, d[i + 1] - sin * moved, cos * moved - e[i]);
        if i < last {
            (bulge, e[i + 1]) = (sin * e[i + 1], cos * e[i + 1]);
        }
        rotate([cos, sin], i);
    }
    e[last] = entry;
}

/// Shifts by the smaller singular value of the last two rows.
fn sweep_shifted(d: &mut [f64], e: &mut [f64]) {
    let last = e.len() - 1;
    let (a, b, c) = (d[last].abs(), e[last], d[last + 1].abs());
    let shift = 2.0 * a / (length(a + c, b) + length(a - c, b)) * c;
    let (mut entry, mut bulge) = ((d[0] - shift) * (1.0 + shift / d[0]), e[0]);
    for i in 0..=last {
        let [cos, sin, length] = rotation(entry, bulge);
        if i > 0 {
            e[i - 1] = length;
        }
        let (right, below) = (cos * e[i] - sin * d[i], cos * d[i + 1]);
        let [cos, sin, length] = rotation(cos * d[i] + sin * e[i], sin * d[i + 1]);
        (d[i], d[i + 1], entry) = (length, cos * below - sin * right, cos * right + sin * below);
        if i < last {
            (bulge, e[i + 1]) = (sin * e[i + 1], cos * e[i + 1]);
        }
    }
    e[last] = entry;
}

/// Demmel and Kahan's form, which subtracts nothing, and moves a zero to the end.
fn sweep_unshifted(d: &mut [f64], e: &mut [f64]) {
    let (mut right_cos, mut left_cos, mut left_sin) = (1.0, 1.0, 0.0);
    for i in 0..e.len() {
        let [cos, sin, length] = rotation(d[i] * right_cos, e[i]);
        if i > 0 {
            e[i - 1] = left_sin * length;
        }
        [left_cos, left_sin, d[i]] = rotation(left_cos * length, d[i + 1] * sin);
        right_cos = cos;
    }
    let corner = d[e.len()] * right_cos;
    (d[e.len()], e[e.len() - 1]) = (corner * left_cos, corner * left_sin);
}

/// The cosine and sine of the rotation that turns `(x, y)` into its length and 0, and that length.
fn rotation(x: f64, y: f64) -> [f64; 3] {
    let length = length(x, y);
    if length < f64::MIN_POSITIVE { [1.0, 0.0, x] } else { [x / length, y / length, length] }
}

fn length(x: f64, y: f64) -> f64 {
    let squares = x * x + y * y;
    if squares > TINY { squares.sqrt() } else { x.hypot(y) }
}

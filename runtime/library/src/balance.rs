//! Reorders and rescales a matrix's rows and columns alike. That keeps its eigenvalues, and shrinks their errors.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::element::Element;
use crate::scaled::power_of_two_below;

const MAX_SWEEPS: usize = 100;

/// Vectors stay in range when they are stretched by these.
const STRETCHES: Range<f64> = 1e-140..1e140;

/// What became of a row and its column.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Move {
    pub from: usize,
    /// The power of two that the column was multiplied by, and the row divided by.
    pub stretch: f64,
}

/// `a` is column-major.
pub(crate) fn balance<T: Element>(a: &mut [T], moves: &mut [Move]) {
    moves.iter_mut().enumerate().for_each(|(from, moved)| *moved = Move { from, stretch: 1.0 });
    let mut core = 0..moves.len();
    while isolate_eigenvalue(a, moves, &mut core) {}
    for _ in 0..MAX_SWEEPS {
        if core.clone().filter(|&i| even_out(a, moves, &core, i)).count() == 0 {
            break;
        }
    }
}

/// Outside of `core` the matrix is upper triangular, so its eigenvalues there are exact. This moves one more out.
fn isolate_eigenvalue<T: Element>(a: &mut [T], moves: &mut [Move], core: &mut Range<usize>) -> bool {
    let n = moves.len();
    let is_alone = |i: usize, start: usize, step: usize| {
        core.clone().all(|j| j == i || a[start + j * step] == T::default())
    };
    let (from, to) = if let Some(row) = core.clone().rfind(|&i| is_alone(i, i, n)) {
        core.end -= 1;
        (row, core.end)
    } else if let Some(column) = core.clone().find(|&i| is_alone(i, i * n, 1)) {
        core.start += 1;
        (column, core.start - 1)
    } else {
        return false;
    };
    moves.swap(from, to);
    (0..n).for_each(|i| a.swap(from * n + i, to * n + i));
    a.chunks_exact_mut(n).for_each(|column| column.swap(from, to));
    true
}

/// Makes row `i` and its column about equally long, and returns whether that changed them.
fn even_out<T: Element>(a: &mut [T], moves: &mut [Move], core: &Range<usize>, i: usize) -> bool {
    let n = moves.len();
    // Counting the diagonal leaves a nearly triangular matrix alone, whose vectors would suffer.
    let length = |start: usize, step: usize| {
        core.clone().map(|j| a[start + j * step].widen().norm_sqr()).sum::<f64>().sqrt()
    };
    let (column, row) = (length(i * n, 1), length(i, n));
    let factor = power_of_two_below((2.0 * row / column).sqrt());
    let gains = column * factor + row / factor < 0.95 * (column + row)
        && STRETCHES.contains(&(moves[i].stretch * factor));
    if gains {
        moves[i].stretch *= factor;
        for j in (0..n).filter(|&j| j != i) {
            a[i * n + j] *= T::of(factor);
            a[j * n + i] *= T::of(factor.recip());
        }
    }
    gains
}

//! Copies matrices to and from the column-major form, with entries near 1, that spectra are found in.

use bytemuck::cast_slice_mut;
use faer::MatMut;
use num_complex::Complex64;

use crate::element::{Element, NAN};

/// `None` if there are no columns.
pub(crate) fn columns<T>(data: &mut [T], rows: usize) -> Option<MatMut<'_, T>> {
    let count = data.len() / rows;
    (count > 0).then(|| MatMut::from_column_major_slice_mut(data, rows, count))
}

/// Fills a column-major matrix, divided by a power of two that keeps squares of its entries in range.
/// Returns that power, or `None` if an entry is not finite.
pub(crate) fn load<T: Element, W: Element>(
    matrix: &mut [W],
    rows: usize,
    entry: impl Fn(usize, usize) -> T,
) -> Option<f64> {
    for (j, column) in matrix.chunks_exact_mut(rows).enumerate() {
        column.iter_mut().enumerate().for_each(|(i, x)| *x = entry(i, j).cast());
    }
    let parts = cast_slice_mut::<_, W::Part>(matrix);
    // Magnitudes are in the order of their bits, and NaN comes last.
    let largest = parts.iter().map(|x| x.weight().to_bits()).fold(f64::MIN_POSITIVE.to_bits(), u64::max);
    let scale = Some(power_of_two_below(f64::from_bits(largest))).filter(|scale| scale.is_finite())?;
    parts.iter_mut().for_each(|x| *x = W::Part::narrow(x.widen() * scale.recip()));
    Some(scale)
}

/// Fills a row-major matrix with scaled entries, or with NaN if there is no scale.
pub(crate) fn store<T: Element>(
    result: &mut [u8],
    columns: usize,
    scale: Option<f64>,
    entry: impl Fn(usize, usize) -> Complex64,
) {
    for (i, row) in cast_slice_mut::<u8, T>(result).chunks_exact_mut(columns.max(1)).enumerate() {
        for (j, x) in row.iter_mut().enumerate() {
            *x = T::narrow(scale.map_or(NAN, |scale| entry(i, j) * scale));
        }
    }
}

pub(crate) fn power_of_two_below(x: f64) -> f64 {
    f64::from_bits(x.to_bits() & f64::INFINITY.to_bits())
}

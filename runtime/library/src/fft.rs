//! Fourier transforms of up to three dimensions, one dimension at a time.

use std::f64::consts::TAU;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use faer::MatMut;
use faer::reborrow::ReborrowMut;
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::element::Element;
use crate::matrix::vectorized;
use crate::threads::Workers;
use crate::workspace::Buffer;
use crate::{DType, Descriptor, Routine};

/// Short rows and items are transformed several at a time, up to this much input.
pub(crate) const RUN_BYTES: usize = 8 << 10;

/// How many columns are gathered into rows at a time.
const COLUMNS: usize = 16;

/// The gap after each gathered column, so that those whose length is a power of two do not compete for the cache.
const GAP: usize = 8;

pub(crate) trait Transform: Send + Sync {
    /// Transforms any number of items.
    fn apply(&self, input: &[u8], output: &mut [u8], copy: &mut Buffer, workers: &mut Workers);
}

/// `None` if the routine is not an FFT, or has no elements to transform.
pub(crate) fn plan(descriptor: &Descriptor) -> Option<Box<dyn Transform>> {
    let direction = match descriptor.routine {
        _ if descriptor.dims.contains(&0) => return None,
        Routine::Fft | Routine::RealFft => FftDirection::Forward,
        Routine::InverseFft | Routine::InverseRealFft => FftDirection::Inverse,
        _ => return None,
    };
    Some(match descriptor.dtype {
        DType::F32 | DType::C64 => Box::new(Plan::<f32>::new(descriptor, direction)),
        DType::F64 | DType::C128 => Box::new(Plan::<f64>::new(descriptor, direction)),
    })
}

struct Plan<T> {
    rows: Rows<T>,
    /// The transform along each other dimension, and the distance between its elements in the spectrum.
    columns: Vec<(Arc<dyn Fft<T>>, usize)>,
    /// What an inverse transform is multiplied by.
    scale: Option<T>,
    /// The length of the scratch memory that the transforms need.
    scratch: usize,
    /// In the input and in the output.
    row_bytes: [usize; 2],
}

/// The transform along the last dimension.
enum Rows<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    /// A real signal of even length, read as a complex one of half that length, with the factors for [`untangle`].
    FromPairs(Arc<dyn Fft<T>>, Vec<Complex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

impl<T: FftNum + Element> Plan<T> {
    fn new(descriptor: &Descriptor, direction: FftDirection) -> Self {
        let ([planes, height, width], mut planner) = (descriptor.dims, FftPlanner::new());
        let rows = match descriptor.routine {
            Routine::RealFft if width % 2 == 0 => {
                let factor = |k| Complex::from_polar(0.5, -TAU * (k as f64 / width as f64 + 0.25));
                let factors =
                    (1..width.div_ceil(4)).map(factor).map(|z| Complex::new(T::of(z.re), T::of(z.im)));
                Rows::FromPairs(planner.plan_fft(width / 2, direction), factors.collect())
            }
            Routine::RealFft => Rows::FromReal(RealFftPlanner::new().plan_fft_forward(width)),
            Routine::InverseRealFft => Rows::ToReal(RealFftPlanner::new().plan_fft_inverse(width)),
            _ => Rows::Complex(planner.plan_fft(width, direction)),
        };
        let (stride, scratch) = match &rows {
            Rows::Complex(fft) => (width, fft.get_immutable_scratch_len()),
            Rows::FromReal(fft) => (fft.complex_len(), fft.get_scratch_len()),
            Rows::FromPairs(fft, _) => (fft.len() + 1, fft.get_immutable_scratch_len()),
            Rows::ToReal(fft) => (fft.complex_len(), fft.get_scratch_len()),
        };
        let outer = [(height, stride), (planes, height * stride)].into_iter().filter(|&(len, _)| len > 1);
        let columns: Vec<_> = outer.map(|(len, stride)| (planner.plan_fft(len, direction), stride)).collect();
        let scratch = columns.iter().map(|(fft, _)| fft.get_inplace_scratch_len()).fold(scratch, usize::max);
        let scale = T::from_f64(1.0 / (planes * height * width) as f64);
        let scale = scale.filter(|_| direction == FftDirection::Inverse);
        let (signal, spectrum) = (width * size_of::<T>(), stride * size_of::<Complex<T>>());
        let row_bytes = match rows {
            Rows::Complex(_) => [spectrum, spectrum],
            Rows::FromReal(_) | Rows::FromPairs(..) => [signal, spectrum],
            Rows::ToReal(_) => [spectrum, signal],
        };
        Self { rows, columns, scale, scratch, row_bytes }
    }

    fn transform_rows(&self, input: &[u8], output: &mut [u8], workers: &mut Workers) {
        let [input_row, output_row] = self.row_bytes;
        let run = RUN_BYTES.div_ceil(input_row);
        let runs = input.chunks(run * input_row).zip(output.chunks_mut(run * output_row));
        workers.for_each(runs, |(input, output), buffer| {
            // realfft's transforms overwrite their input.
            let copied = if let Rows::Complex(_) | Rows::FromPairs(..) = self.rows { 0 } else { input_row };
            let [scratch, copy] = buffer.split([self.scratch, copied.div_ceil(size_of::<Complex<T>>())]);
            self.rows.apply(input, output, copy, scratch);
            if let Some(scale) = self.scale {
                cast_slice_mut::<u8, T>(output).iter_mut().for_each(|x| *x *= scale);
            }
        });
    }

    fn transform_columns(&self, data: &mut [Complex<T>], workers: &mut Workers) {
        for (fft, stride) in &self.columns {
            let len = fft.len();
            let planes = data.chunks_exact_mut(len * stride);
            let bands = planes.flat_map(|plane| bands(MatMut::from_row_major_slice_mut(plane, len, *stride)));
            workers.for_each(bands, |mut band, buffer| {
                let [scratch, gathered] = buffer.split([self.scratch, band.ncols() * (len + GAP)]);
                pair_entries(&mut band, gathered, |entry, copy| *copy = *entry);
                for column in gathered.chunks_exact_mut(len + GAP) {
                    fft.process_with_scratch(&mut column[..len], scratch);
                }
                pair_entries(&mut band, gathered, |entry, copy| *entry = *copy);
            });
        }
    }
}

impl<T: FftNum + Element> Transform for Plan<T> {
    fn apply(&self, input: &[u8], output: &mut [u8], copy: &mut Buffer, workers: &mut Workers) {
        match self.rows {
            Rows::ToReal(_) if self.columns.is_empty() => self.transform_rows(input, output, workers),
            Rows::ToReal(_) => {
                let [spectrum] = copy.split([input.len()]);
                spectrum.copy_from_slice(input);
                self.transform_columns(cast_slice_mut(spectrum), workers);
                self.transform_rows(spectrum, output, workers);
            }
            Rows::Complex(_) | Rows::FromReal(_) | Rows::FromPairs(..) => {
                self.transform_rows(input, output, workers);
                self.transform_columns(cast_slice_mut(output), workers);
            }
        }
    }
}

impl<T: FftNum + Element> Rows<T> {
    /// A real transform needs room for one row of its input in `copy`.
    fn apply(&self, input: &[u8], output: &mut [u8], copy: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        match self {
            Self::Complex(fft) => {
                fft.process_immutable_with_scratch(cast_slice(input), cast_slice_mut(output), scratch);
            }
            Self::FromReal(fft) => {
                let (copy, rows) =
                    (&mut cast_slice_mut(copy)[..fft.len()], cast_slice(input).chunks_exact(fft.len()));
                for (row, output) in rows.zip(cast_slice_mut(output).chunks_exact_mut(fft.complex_len())) {
                    copy.copy_from_slice(row);
                    fft.process_with_scratch(copy, output, scratch).expect("the lengths are the plan's");
                }
            }
            Self::FromPairs(fft, factors) => {
                let rows = cast_slice(input).chunks_exact(fft.len());
                for (row, output) in rows.zip(cast_slice_mut(output).chunks_exact_mut(fft.len() + 1)) {
                    fft.process_immutable_with_scratch(row, &mut output[..fft.len()], scratch);
                    untangle(output, factors);
                }
            }
            Self::ToReal(fft) => {
                let rows = cast_slice(input).chunks_exact(fft.complex_len());
                for (row, output) in rows.zip(cast_slice_mut(output).chunks_exact_mut(fft.len())) {
                    copy.copy_from_slice(row);
                    // No real signal has these parts, so they are ignored.
                    copy[0].im = T::zero();
                    if fft.len() % 2 == 0 {
                        copy[fft.len() / 2].im = T::zero();
                    }
                    fft.process_with_scratch(copy, output, scratch).expect("the lengths are the plan's");
                }
            }
        }
    }
}

/// Turns the spectrum of a signal's pairs, followed by room for one more entry, into that of the signal.
/// Unlike realfft's, this uses wide vectors, and needs no copy of the signal.
fn untangle<T: FftNum + Element>(spectrum: &mut [Complex<T>], factors: &[Complex<T>]) {
    let [first, between @ .., last] = spectrum else { return };
    (*first, *last) = ((first.re + first.im).into(), (first.re - first.im).into());
    let count = between.len() / 2;
    let (low, rest) = between.split_at_mut(count);
    let (middle, high) = rest.split_at_mut(rest.len() - count);
    middle.iter_mut().for_each(|x| x.im = -x.im);
    vectorized(
        #[inline(always)]
        move || {
            for ((x, y), &factor) in low.iter_mut().zip(high.iter_mut().rev()).zip(factors) {
                let (even, odd) = ((*x + Complex::conj(y)) * T::of(0.5), (*x - Complex::conj(y)) * factor);
                (*x, *y) = (even + odd, Complex::conj(&(even - odd)));
            }
        },
    );
}

/// Cuts a matrix into bands of at most [`COLUMNS`] columns.
fn bands<T>(matrix: MatMut<'_, T>) -> impl Iterator<Item = MatMut<'_, T>> {
    let mut rest = Some(matrix);
    std::iter::from_fn(move || {
        let matrix = rest.take().filter(|rest| rest.ncols() > 0)?;
        let width = COLUMNS.min(matrix.ncols());
        let (band, others) = matrix.split_at_col_mut(width);
        rest = Some(others);
        Some(band)
    })
}

/// Visits each entry of a band with its place among the gathered columns, two rows at a time. Inlined, it would
/// reload its sizes after each store.
#[inline(never)]
fn pair_entries<T>(band: &mut MatMut<T>, gathered: &mut [T], visit: impl Fn(&mut T, &mut T)) {
    let (height, band) = (band.nrows() + GAP, band.rb_mut().try_as_row_major_mut());
    let mut rows =
        band.expect("a band is part of a row-major matrix").row_iter_mut().map(|row| row.as_slice_mut());
    for i in (0..).step_by(2) {
        match (rows.next(), rows.next()) {
            (Some(upper), Some(lower)) => {
                for (j, (x, y)) in upper.iter_mut().zip(lower).enumerate() {
                    let copies = &mut gathered[j * height + i..][..2];
                    visit(x, &mut copies[0]);
                    visit(y, &mut copies[1]);
                }
            }
            (last, _) => {
                return last
                    .into_iter()
                    .flatten()
                    .enumerate()
                    .for_each(|(j, x)| visit(x, &mut gathered[j * height + i]));
            }
        }
    }
}

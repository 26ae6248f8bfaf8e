//! Fourier transforms of up to three dimensions, one dimension at a time.

use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

use crate::element::Workspace;
use crate::{DType, Descriptor, Routine};

/// How many columns are gathered into rows at a time.
const COLUMNS: usize = 16;

pub(crate) trait Transform: Send + Sync {
    fn apply(&self, input: &[u8], output: &mut [u8], workspace: &mut Workspace);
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
    /// The lengths of the scratch memory and of the gathered columns.
    scratch: [usize; 2],
}

/// The transform along the last dimension.
enum Rows<T> {
    Complex(Arc<dyn Fft<T>>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

impl<T: FftNum + Pod> Plan<T> {
    fn new(descriptor: &Descriptor, direction: FftDirection) -> Self {
        let ([planes, height, width], mut planner) = (descriptor.dims, FftPlanner::new());
        let rows = match descriptor.routine {
            Routine::RealFft => Rows::FromReal(RealFftPlanner::new().plan_fft_forward(width)),
            Routine::InverseRealFft => Rows::ToReal(RealFftPlanner::new().plan_fft_inverse(width)),
            _ => Rows::Complex(planner.plan_fft(width, direction)),
        };
        let (stride, scratch) = match &rows {
            Rows::Complex(fft) => (width, fft.get_inplace_scratch_len()),
            Rows::FromReal(fft) => (fft.complex_len(), fft.get_scratch_len()),
            Rows::ToReal(fft) => (fft.complex_len(), fft.get_scratch_len()),
        };
        let outer = [(height, stride), (planes, height * stride)].into_iter().filter(|&(len, _)| len > 1);
        let columns: Vec<_> = outer.map(|(len, stride)| (planner.plan_fft(len, direction), stride)).collect();
        let scratch = columns.iter().map(|(fft, _)| fft.get_inplace_scratch_len()).fold(scratch, usize::max);
        let scale = T::from_f64(1.0 / (planes * height * width) as f64);
        let scale = scale.filter(|_| direction == FftDirection::Inverse);
        Self { rows, columns, scale, scratch: [scratch, COLUMNS * planes.max(height)] }
    }

    fn transform_columns(
        &self,
        data: &mut [Complex<T>],
        gathered: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        for (fft, stride) in &self.columns {
            let len = fft.len();
            for plane in data.chunks_exact_mut(len * stride) {
                for first in (0..*stride).step_by(COLUMNS) {
                    let band = first..(first + COLUMNS).min(*stride);
                    let gathered = &mut gathered[..band.len() * len];
                    for (i, row) in plane.chunks_exact(*stride).enumerate() {
                        row[band.clone()].iter().enumerate().for_each(|(j, &x)| gathered[j * len + i] = x);
                    }
                    fft.process_with_scratch(gathered, scratch);
                    for (i, row) in plane.chunks_exact_mut(*stride).enumerate() {
                        row[band.clone()]
                            .iter_mut()
                            .enumerate()
                            .for_each(|(j, x)| *x = gathered[j * len + i]);
                    }
                }
            }
        }
    }
}

impl<T: FftNum + Pod> Transform for Plan<T> {
    fn apply(&self, input: &[u8], output: &mut [u8], workspace: &mut Workspace) {
        // The real transforms overwrite their input.
        let copied =
            if let Rows::Complex(_) = self.rows { 0 } else { input.len().div_ceil(size_of::<Complex<T>>()) };
        let [scratch, gathered, copy] = workspace.buffer.split([self.scratch[0], self.scratch[1], copied]);
        match &self.rows {
            Rows::Complex(fft) => {
                output.copy_from_slice(input);
                fft.process_with_scratch(cast_slice_mut(output), scratch);
                self.transform_columns(cast_slice_mut(output), gathered, scratch);
            }
            Rows::FromReal(fft) => {
                let (copy, spectrum) = (&mut cast_slice_mut(copy)[..fft.len()], cast_slice_mut(output));
                let rows = cast_slice(input).chunks_exact(fft.len());
                for (row, output) in rows.zip(spectrum.chunks_exact_mut(fft.complex_len())) {
                    copy.copy_from_slice(row);
                    fft.process_with_scratch(copy, output, scratch).expect("the lengths are the plan's");
                }
                self.transform_columns(spectrum, gathered, scratch);
            }
            Rows::ToReal(fft) => {
                copy.copy_from_slice(cast_slice(input));
                self.transform_columns(copy, gathered, scratch);
                let rows = cast_slice_mut(output).chunks_exact_mut(fft.len());
                for (row, output) in copy.chunks_exact_mut(fft.complex_len()).zip(rows) {
                    // No real signal has these parts, so they are ignored.
                    row[0].im = T::zero();
                    if fft.len() % 2 == 0 {
                        row[fft.len() / 2].im = T::zero();
                    }
                    fft.process_with_scratch(row, output, scratch).expect("the lengths are the plan's");
                }
            }
        }
        if let Some(scale) = self.scale {
            cast_slice_mut::<u8, T>(output).iter_mut().for_each(|x| *x = *x * scale);
        }
    }
}

//! Dots and convolutions, summed in the widest type of their kind.

use std::iter::repeat_n;
use std::num::Wrapping;
use std::ops::{Add, Mul};

use super::movement::{View, pad, transpose};
use super::reduction::slide;
use crate::{ConvDims, ConvLayout, Dims, DotDims, Number, Tensor, Type, WindowDim};

pub(super) fn dot(lhs: &Tensor, rhs: &Tensor, dims: &DotDims, ty: &Type) -> Tensor {
    let (left, right) = (View::whole(lhs.dims()), View::whole(rhs.dims()));
    let rows = left.along(&dims.lhs_free(lhs.dims().len())).positions();
    let columns = right.along(&dims.rhs_free(rhs.dims().len())).positions();
    let (batches, terms) = (
        [left.along(&dims.lhs_batch), right.along(&dims.rhs_batch)].map(|view| view.positions()),
        [left.along(&dims.lhs_contracting), right.along(&dims.rhs_contracting)].map(|view| view.positions()),
    );
    sum_products(lhs, rhs, ty, &terms, &|i| {
        let (batch, row) = (i / columns.len() / rows.len(), i / columns.len() % rows.len());
        (batches[0][batch] + rows[row], batches[1][batch] + columns[i % columns.len()])
    })
}

pub(super) fn convolve(x: &Tensor, kernel: &Tensor, dims: &ConvDims, ty: &Type) -> Tensor {
    let order = |layout: &ConvLayout| [&[layout.batch, layout.feature], &layout.spatial[..]].concat();
    let (x, kernel) = (transpose(x, &order(&dims.input)), transpose(kernel, &order(&dims.kernel)));
    let sizes: Dims = order(&dims.output).iter().map(|&d| ty.dims[d]).collect();
    let (batch, outputs, inputs) = (sizes[0], sizes[1], kernel.dims()[1]);

    let window =
        [&[WindowDim::UNIT, WindowDim { size: inputs, ..WindowDim::UNIT }], &dims.window[..]].concat();
    let padding: Vec<_> = window.iter().map(|w| w.padding()).collect();
    let x = pad(&x, &Tensor::scalar(x.dtype(), 0), &padding);
    let (corners, taps) = slide(x.dims(), &window, &sizes);
    let (strides, pixels) = (View::whole(x.dims()).strides, corners.without(&[0, 1]).positions());
    let terms = [taps.positions(), View::whole(&kernel.dims()[1..]).positions()];
    let result = sum_products(&x, &kernel, &ty.with_dims(&sizes), &terms, &|i| {
        let (image, output) = (i / pixels.len() / outputs, i / pixels.len() % outputs);
        let image = image + output / (outputs / dims.batch_groups) * batch;
        let input = output / (outputs / dims.feature_groups) * inputs;
        (image * strides[0] + input * strides[1] + pixels[i % pixels.len()], output * terms[1].len())
    });
    let mut permutation = Dims::from_iter(repeat_n(0, ty.rank()));
    order(&dims.output).into_iter().enumerate().for_each(|(from, d)| permutation[d] = from);
    transpose(&result, &permutation)
}

/// Element `i` is the sum of the products at the offsets `terms` from the positions `starts(i)`.
fn sum_products(
    lhs: &Tensor,
    rhs: &Tensor,
    ty: &Type,
    terms: &[Vec<usize>; 2],
    starts: &dyn Fn(usize) -> (usize, usize),
) -> Tensor {
    let problem = Products { lhs, rhs, ty, terms, starts };
    let dtypes = [lhs.dtype(), rhs.dtype(), ty.dtype];
    if dtypes.iter().any(|dtype| dtype.is_complex()) {
        problem.sum(Number::to_complex, Number::Complex)
    } else if dtypes.iter().any(|dtype| dtype.is_float()) {
        problem.sum(Number::to_f64, Number::Float)
    } else {
        problem.sum(|x| Wrapping(x.to_bits(crate::DType::I64) as i64), |sum| sum.0.into())
    }
}

struct Products<'a> {
    lhs: &'a Tensor,
    rhs: &'a Tensor,
    ty: &'a Type,
    terms: &'a [Vec<usize>; 2],
    starts: &'a dyn Fn(usize) -> (usize, usize),
}

impl Products<'_> {
    fn sum<T: Copy + Default + Add<Output = T> + Mul<Output = T>>(
        &self,
        widen: fn(Number) -> T,
        narrow: fn(T) -> Number,
    ) -> Tensor {
        let [lhs, rhs] = [self.lhs, self.rhs].map(|x| x.numbers().map(widen).collect::<Vec<T>>());
        let (lhs, rhs, left, right) = (&lhs[..], &rhs[..], &self.terms[0][..], &self.terms[1][..]);
        Tensor::from_fn(self.ty.clone(), |i| {
            let (l, r) = (self.starts)(i);
            narrow((0..left.len()).fold(T::default(), |sum, k| sum + lhs[l + left[k]] * rhs[r + right[k]]))
        })
    }
}

//! The ops that only move elements. Each one copies between [`View`]s.

use std::iter::repeat_n;

use crate::{Bytes, Dims, PadDim, SliceDim, Tensor, Type, row_major_strides};

/// A strided box of positions in a row-major tensor.
#[derive(Clone)]
pub(super) struct View {
    pub start: usize,
    pub sizes: Dims,
    /// These wrap, so that a view can run backwards.
    pub strides: Dims,
}

impl View {
    pub fn whole(dims: &[usize]) -> Self {
        Self { start: 0, sizes: dims.into(), strides: row_major_strides(dims) }
    }

    /// Keeps only these dimensions, in this order.
    pub fn along(&self, dims: &[usize]) -> Self {
        let pick = |values: &[usize]| dims.iter().map(|&d| values[d]).collect();
        Self { start: self.start, sizes: pick(&self.sizes), strides: pick(&self.strides) }
    }

    pub fn without(&self, dims: &[usize]) -> Self {
        self.along(&(0..self.sizes.len()).filter(|d| !dims.contains(d)).collect::<Dims>())
    }

    /// Keeps `size` positions of one dimension, `step` apart.
    pub fn narrow(&mut self, dim: usize, first: usize, size: usize, step: usize) {
        self.start = self.start.wrapping_add(first.wrapping_mul(self.strides[dim]));
        self.sizes[dim] = size;
        self.strides[dim] = self.strides[dim].wrapping_mul(step);
    }

    pub fn positions(&self) -> Vec<usize> {
        let mut positions = if self.sizes.contains(&0) { vec![] } else { vec![self.start] };
        for (&size, &stride) in self.sizes.iter().zip(&self.strides).rev() {
            let inner = positions.len();
            for i in inner..inner * size {
                positions.push(positions[i - inner].wrapping_add(stride));
            }
        }
        positions
    }
}

/// A tensor whose elements can be changed.
pub(super) struct Canvas {
    ty: Type,
    bytes: Vec<u8>,
}

impl Canvas {
    pub fn filled(ty: Type, bits: u128) -> Self {
        Self { bytes: bits.to_le_bytes()[..ty.dtype.bytes()].repeat(ty.count()), ty }
    }

    pub fn copy_of(x: &Tensor) -> Self {
        Self { ty: x.ty().clone(), bytes: x.bytes().to_vec() }
    }

    pub fn get(&self, i: usize) -> u128 {
        let size = self.ty.dtype.bytes();
        let mut wide = [0; 16];
        wide[..size].copy_from_slice(&self.bytes[i * size..][..size]);
        u128::from_le_bytes(wide)
    }

    pub fn set(&mut self, i: usize, bits: u128) {
        let size = self.ty.dtype.bytes();
        self.bytes[i * size..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
    }

    pub fn paste(&mut self, to: &View, x: &Tensor, from: &View) {
        let (size, source) = (self.ty.dtype.bytes(), &x.bytes()[..]);
        for (to, from) in to.positions().into_iter().zip(from.positions()) {
            self.bytes[to * size..(to + 1) * size].copy_from_slice(&source[from * size..(from + 1) * size]);
        }
    }

    pub fn finish(self) -> Tensor {
        Tensor::from_bytes(self.ty, Bytes::from_owner(self.bytes)).expect("the bytes were made for the type")
    }
}

pub(super) fn read(x: &Tensor, view: &View) -> Tensor {
    let mut result = Canvas::filled(x.ty().with_dims(&view.sizes), 0);
    result.paste(&View::whole(&view.sizes), x, view);
    result.finish()
}

pub(super) fn broadcast(x: &Tensor, mapping: &[usize], ty: &Type) -> Tensor {
    let mut view =
        View { start: 0, sizes: ty.dims.clone(), strides: Dims::from_iter(repeat_n(0, ty.rank())) };
    for ((&d, &size), stride) in mapping.iter().zip(x.dims()).zip(row_major_strides(x.dims())) {
        view.strides[d] = if size == 1 { 0 } else { stride };
    }
    read(x, &view)
}

pub(super) fn transpose(x: &Tensor, permutation: &[usize]) -> Tensor {
    read(x, &View::whole(x.dims()).along(permutation))
}

pub(super) fn slice(x: &Tensor, ranges: &[SliceDim], ty: &Type) -> Tensor {
    let mut view = View::whole(x.dims());
    ranges.iter().enumerate().for_each(|(d, range)| view.narrow(d, range.start, ty.dims[d], range.stride));
    read(x, &view)
}

pub(super) fn reverse(x: &Tensor, dims: &[usize]) -> Tensor {
    let mut view = View::whole(x.dims());
    dims.iter().for_each(|&d| view.narrow(d, x.dims()[d] - 1, x.dims()[d], 1usize.wrapping_neg()));
    read(x, &view)
}

pub(super) fn pad(x: &Tensor, fill: &Tensor, padding: &[PadDim]) -> Tensor {
    let dims: Dims = padding.iter().zip(x.dims()).map(|(pad, &size)| pad.apply(size) as usize).collect();
    let (mut from, mut to) = (View::whole(x.dims()), View::whole(&dims));
    for (d, pad) in padding.iter().enumerate() {
        let step = pad.interior + 1;
        let cut = |end: i64| (end.min(0).unsigned_abs() as usize).div_ceil(step);
        let (first, kept) = (cut(pad.low), x.dims()[d].saturating_sub(cut(pad.low) + cut(pad.high)));
        from.narrow(d, first, kept, 1);
        to.narrow(d, (pad.low + (first * step) as i64) as usize, kept, step);
    }
    let mut result = Canvas::filled(x.ty().with_dims(&dims), fill.bits(0));
    result.paste(&to, x, &from);
    result.finish()
}

pub(super) fn concatenate(parts: &[&Tensor], dim: usize, ty: &Type) -> Tensor {
    let (mut result, mut first) = (Canvas::filled(ty.clone(), 0), 0);
    for part in parts {
        let mut to = View::whole(&ty.dims);
        to.narrow(dim, first, part.dims()[dim], 1);
        result.paste(&to, part, &View::whole(part.dims()));
        first += part.dims()[dim];
    }
    result.finish()
}

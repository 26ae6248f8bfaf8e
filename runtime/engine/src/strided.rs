//! Arrays that lie in memory in any order, as NumPy's do, and their conversion to dense tensors.

use std::ops::Range;

use xlift_hlo::{Bytes, Result, Tensor, Type, ensure};

/// The layout of an array whose neighbouring elements are a fixed distance apart along each dimension.
#[derive(Clone, Copy, Debug)]
pub struct Strided<'a> {
    /// The array's element type and dimensions.
    pub ty: &'a Type,
    /// The distance along each dimension in bytes, which may be zero or negative.
    pub strides: &'a [isize],
}

impl Strided<'_> {
    /// The bytes that the array touches, relative to its first element.
    pub fn extent(&self) -> Range<isize> {
        if self.ty.count() == 0 {
            return 0..0;
        }
        let reaches = self.axes().map(|(size, stride)| (size as isize - 1) * stride);
        reaches.fold(0..self.ty.dtype.bytes() as isize, |all, reach| {
            all.start + reach.min(0)..all.end + reach.max(0)
        })
    }

    /// Copies the array out of `memory`, which holds exactly its [extent](Self::extent).
    pub fn gather(&self, memory: &[u8]) -> Result<Tensor> {
        self.ty.check_limits()?;
        let extent = self.extent();
        ensure!(
            self.strides.len() == self.ty.rank() && memory.len() == extent.len(),
            "the strides {:?} do not describe a {} in {} bytes",
            self.strides,
            self.ty,
            memory.len()
        );
        // The last dimensions, as far as they are dense, move as one run of bytes.
        let mut axes: Vec<_> = self.axes().filter(|&(size, _)| size != 1).collect();
        let mut run = self.ty.dtype.bytes();
        while let Some((size, _)) = axes.pop_if(|&mut (_, stride)| stride == run as isize) {
            run *= size;
        }
        let dense = Bytes::try_build(self.ty.bytes(), |dense| {
            if !dense.is_empty() {
                copy(dense, memory, -extent.start, &axes);
            }
        })?;
        Tensor::from_bytes(self.ty.clone(), dense)
    }

    fn axes(&self) -> impl Iterator<Item = (usize, isize)> {
        self.ty.dims.iter().copied().zip(self.strides.iter().copied())
    }
}

fn copy(dense: &mut [u8], memory: &[u8], first: isize, axes: &[(usize, isize)]) {
    let Some((&(size, stride), inner)) = axes.split_first() else {
        return dense.copy_from_slice(&memory[first as usize..][..dense.len()]);
    };
    match (dense.len() / size, inner) {
        (1, []) => copy_runs::<1>(dense, memory, first, stride),
        (2, []) => copy_runs::<2>(dense, memory, first, stride),
        (4, []) => copy_runs::<4>(dense, memory, first, stride),
        (8, []) => copy_runs::<8>(dense, memory, first, stride),
        (len, _) => {
            for (i, part) in (0..).zip(dense.chunks_exact_mut(len)) {
                copy(part, memory, first + i * stride, inner);
            }
        }
    }
}

/// With its length known, a short run is a load and a store instead of a call.
fn copy_runs<const LEN: usize>(dense: &mut [u8], memory: &[u8], first: isize, stride: isize) {
    for (i, run) in (0..).zip(dense.as_chunks_mut::<LEN>().0) {
        run.copy_from_slice(&memory[(first + i * stride) as usize..][..LEN]);
    }
}

#[cfg(test)]
mod tests {
    use xlift_hlo::DType;

    use super::*;

    fn check(dims: &[usize], strides: &[isize], expected: &[u8]) {
        let layout = Strided { ty: &Type::new(DType::U8, dims), strides };
        let memory: Vec<u8> = (0..layout.extent().len() as u8).collect();
        assert_eq!(layout.gather(&memory).unwrap().as_slice::<u8>().unwrap(), expected);
    }

    #[test]
    fn any_order_becomes_row_major() {
        check(&[2, 3], &[3, 1], &[0, 1, 2, 3, 4, 5]);
        check(&[2, 3], &[1, 2], &[0, 2, 4, 1, 3, 5]);
        check(&[2, 3], &[-5, 1], &[5, 6, 7, 0, 1, 2]);
        check(&[2, 1, 2], &[0, 99, -1], &[1, 0, 1, 0]);
        check(&[], &[], &[0]);
        check(&[3, 0], &[1, 3], &[]);
    }
}

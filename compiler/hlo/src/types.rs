//! Tensor types: an element type and static dimensions.

use std::fmt;
use std::iter::repeat_n;

use smallvec::SmallVec;

use crate::{DType, Error, Result};

/// Sizes of dimensions, or a list of dimension numbers.
pub type Dims = SmallVec<usize, 4>;

pub const MAX_RANK: usize = 64;

/// The size of the largest tensor, which keeps all address arithmetic far from overflow.
pub const MAX_BYTES: usize = 1 << 44;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub dims: Dims,
}

impl Type {
    pub fn new(dtype: DType, dims: &[usize]) -> Self {
        Self { dtype, dims: Dims::from(dims) }
    }

    pub fn scalar(dtype: DType) -> Self {
        Self::new(dtype, &[])
    }

    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.dims.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.bytes()
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self::new(dtype, &self.dims)
    }

    pub fn with_dims(&self, dims: &[usize]) -> Self {
        Self::new(self.dtype, dims)
    }

    /// Refuses a type past [`MAX_RANK`] or [`MAX_BYTES`]. Until then, [`Self::count`] may overflow.
    pub fn check_limits(&self) -> Result<()> {
        // An empty dimension counts as 1, so that no product of the others can overflow either.
        let bytes =
            self.dims.iter().try_fold(self.dtype.bytes(), |bytes, &size| bytes.checked_mul(size.max(1)));
        if self.rank() > MAX_RANK {
            Err(Error::new(format!("a tensor has {} dimensions, over the limit of {MAX_RANK}", self.rank()))
                .help("merge some of its dimensions"))
        } else if bytes.is_none_or(|bytes| bytes > MAX_BYTES) {
            Err(Error::new(format!("{self} is over the limit of {} TiB for one tensor", MAX_BYTES >> 40))
                .help("check the shape, or process the data in batches"))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tensor<")?;
        self.dims.iter().try_for_each(|size| write!(f, "{size}x"))?;
        write!(f, "{}>", self.dtype)
    }
}

/// The distance in elements between neighbours along each dimension, when the last varies fastest.
pub fn row_major_strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_iter(repeat_n(1, dims.len()));
    for d in (1..dims.len()).rev() {
        strides[d - 1] = strides[d] * dims[d];
    }
    strides
}

//! Plans the kernels that work along one dimension at a time: sorts, top-k and scans.

mod keys;
mod scan;
mod sort;

pub use keys::Keys;
pub use scan::Scan;
pub use sort::{Method, Operand, Order, Sort};

pub(crate) use {scan::claim as claim_scan, sort::claim as claim_sort};

/// A tensor seen as `outer * inner` lines along one dimension. Neighbours in a line are `inner` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lines {
    pub outer: usize,
    pub length: usize,
    pub inner: usize,
}

impl Lines {
    fn along(dims: &[usize], dim: usize) -> Self {
        Self {
            outer: dims[..dim].iter().product(),
            length: dims[dim],
            inner: dims[dim + 1..].iter().product(),
        }
    }

    pub fn count(self) -> usize {
        self.outer * self.inner
    }

    fn elements(self) -> usize {
        self.count() * self.length
    }
}

//! The one layout besides row-major, for a long batch of tiny tensors such as points or 3×3 matrices.

use super::{Exprs, Index};

/// Each `block` neighbours along `dim` have their corresponding elements side by side, so that a loop
/// along `dim` loads and stores whole vectors. The blocks themselves keep their order.
#[derive(Clone, Copy)]
pub struct Interleaved {
    dim: usize,
    block: usize,
}

impl Interleaved {
    /// `None` unless the dimensions end in a long one and then only short ones.
    pub fn suited_to(dims: &[usize]) -> Option<Self> {
        let dim = dims.iter().rposition(|&size| size >= 8)?;
        let block =
            [16, 8].into_iter().find(|&block| dims[dim].is_multiple_of(block) && dims[dim] >= 8 * block)?;
        (2..=256).contains(&dims[dim + 1..].iter().product::<usize>()).then_some(Self { dim, block })
    }

    /// The number of tiny tensors.
    pub fn items(self, dims: &[usize]) -> usize {
        dims[..=self.dim].iter().product()
    }

    pub fn blocks(self, dims: &[usize]) -> usize {
        self.items(dims) / self.block
    }

    pub(super) fn address(self, coordinates: &[Index], dims: &[usize], exprs: &mut Exprs) -> Index {
        let (outer, inner) = coordinates.split_at(self.dim + 1);
        let (block, lane) = exprs.div_mod(&Index::linear(outer, dims), self.block);
        let item: usize = dims[self.dim + 1..].iter().product();
        (block * item as i64 + &Index::linear(inner, &dims[self.dim + 1..])) * self.block as i64 + &lane
    }
}

//! The orders of tensors in memory. There is one for each rank: row-major.

use std::sync::OnceLock;

use itertools::Itertools;
use xlift::Result;
use xlift::hlo::MAX_RANK;

use crate::abi::{Given, Out, Unused};
use crate::element;

/// The dimensions from the most minor to the most major, as XLA writes them: `{1,0}`.
pub struct Layout(pub String);

impl Layout {
    pub fn of_rank(rank: usize) -> &'static Self {
        static LAYOUTS: [OnceLock<Layout>; MAX_RANK + 1] = [const { OnceLock::new() }; _];
        LAYOUTS[rank].get_or_init(|| Self(format!("{{{}}}", (0..rank).rev().join(","))))
    }
}

#[repr(C)]
pub struct Default {
    client: Unused,
    element: u32,
    dims: Given<usize>,
    layout: Out<&'static Layout>,
}

pub fn default(args: &mut Default) -> Result<()> {
    element::type_of(args.element, &args.dims)?;
    args.layout.set(Layout::of_rank(args.dims.len()));
    Ok(())
}

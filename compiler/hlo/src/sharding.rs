//! Sharding annotations, in Shardy's terms, and the ops that move data between devices.

use std::sync::Arc;

use crate::{Region, Result, Type, bail, ensure};

/// Devices arranged in a grid with named axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mesh {
    pub axes: Vec<(Arc<str>, usize)>,
    /// The device at each row-major position of the grid. Empty means 0, 1, 2, ….
    pub devices: Vec<usize>,
}

/// A mesh axis, or the part of size `size` that follows a more major part of size `before`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub index: usize,
    pub before: usize,
    pub size: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DimSharding {
    /// The axes that split the dimension, most major first.
    pub axes: Vec<Axis>,
    /// Whether propagation may split it further.
    pub open: bool,
}

/// How a tensor lies on a mesh. It is replicated along the axes that no dimension uses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    pub mesh: Arc<Mesh>,
    pub dims: Vec<DimSharding>,
}

impl Sharding {
    pub(crate) fn check(&self, ty: &Type) -> Result<()> {
        ensure!(
            self.dims.len() == ty.rank(),
            "a sharding of {} dimensions cannot apply to {ty}",
            self.dims.len()
        );
        Ok(())
    }
}

/// A region written for one device: it sees the slices of its operands along the manual axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manual {
    pub body: Region,
    pub operands: Vec<Sharding>,
    pub results: Vec<Sharding>,
    /// Indices of mesh axes.
    pub axes: Vec<usize>,
}

impl Manual {
    pub(crate) fn infer(&self, _operands: &[&Type]) -> Result<Vec<Type>> {
        bail!("manual computations are not supported")
    }
}

/// An exchange of one tensor within each group of devices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// Device numbers. For a permute, each group is a source and a target.
    pub groups: Vec<Vec<usize>>,
    /// Combines two scalars, in the kinds that reduce.
    pub combiner: Option<Region>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CollectiveKind {
    AllReduce,
    AllGather { dim: usize },
    ReduceScatter { dim: usize },
    AllToAll { split: usize, concat: usize },
    Permute,
    Broadcast,
}

impl CollectiveKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::AllReduce => "all_reduce",
            Self::AllGather { .. } => "all_gather",
            Self::ReduceScatter { .. } => "reduce_scatter",
            Self::AllToAll { .. } => "all_to_all",
            Self::Permute => "collective_permute",
            Self::Broadcast => "collective_broadcast",
        }
    }
}

impl Collective {
    pub(crate) fn infer(&self, _operand: &Type) -> Result<Type> {
        bail!("collectives are not supported")
    }
}

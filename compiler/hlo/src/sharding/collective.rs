//! Regions written for one device, and the exchanges between devices that they may hold.

use itertools::Itertools;

use super::{MAX_DEVICES, Sharding};
use crate::infer::{check_combiner, check_dims, same_types};
use crate::{Dims, Error, Region, Result, Type, bail, ensure};

/// A region written for one device: it sees the slices of its operands along the manual axes.
///
/// A result need not be equal along a manual axis that its sharding leaves out. Each device then
/// keeps its own, and the program's caller sees the first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manual {
    pub body: Region,
    pub operands: Vec<Sharding>,
    pub results: Vec<Sharding>,
    /// Indices of mesh axes.
    pub axes: Vec<usize>,
}

impl Manual {
    /// How many ways the manual axes split each dimension.
    pub fn parts(&self, sharding: &Sharding) -> Dims {
        let parts = |dim: &super::DimSharding| {
            dim.axes.iter().filter(|axis| self.axes.contains(&axis.index)).map(|axis| axis.size).product()
        };
        sharding.dims.iter().map(parts).collect()
    }

    pub(crate) fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        ensure!(
            self.operands.len() == operands.len() && self.results.len() == self.body.results().len(),
            "each operand and result needs one sharding"
        );
        let meshes = self.operands.iter().chain(&self.results).map(|sharding| &sharding.mesh);
        ensure!(meshes.filter(|mesh| !mesh.axes.is_empty()).all_equal(), "all shardings must share one mesh");

        let slice = |(sharding, ty): (&Sharding, &&Type)| {
            self.check(sharding, ty)?;
            let parts = self.parts(sharding);
            if ty.dims.iter().zip(&parts).any(|(size, &parts)| !size.is_multiple_of(parts)) {
                return Err(Error::new(format!("the sharding {sharding} does not divide {ty} evenly"))
                    .help("pad the operand to a multiple of the manual axes' sizes"));
            }
            Ok(ty.with_dims(&ty.dims.iter().zip(parts).map(|(size, parts)| size / parts).collect_vec()))
        };
        let slices: Vec<Type> = self.operands.iter().zip(operands).map(slice).collect::<Result<_>>()?;
        same_types("the body's parameters", self.body.param_types(), &slices)?;

        let whole = |(sharding, ty): (&Sharding, &Type)| {
            self.check(sharding, ty)?;
            Ok(ty.with_dims(&ty.dims.iter().zip(self.parts(sharding)).map(|(n, p)| n * p).collect_vec()))
        };
        self.results.iter().zip(self.body.result_types()).map(whole).collect()
    }

    fn check(&self, sharding: &Sharding, ty: &Type) -> Result<()> {
        sharding.check(ty)?;
        let mesh = &sharding.mesh;
        let known = mesh.axes.is_empty() || self.axes.iter().all(|&axis| axis < mesh.axes.len());
        ensure!(known, "the manual axes {:?} are not all in the mesh {mesh}", self.axes);
        let ordered = sharding.dims.iter().all(|dim| {
            dim.axes
                .iter()
                .filter(|axis| axis.size > 1)
                .is_sorted_by_key(|axis| !self.axes.contains(&axis.index))
        });
        ensure!(ordered, "manual axes must come before the others in each dimension of {sharding}");
        Ok(())
    }
}

/// An exchange of one tensor within each group of devices.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// Device numbers. For a permute, each group is a source and a target. A broadcast copies from
    /// the first of each group. In those two, a device that receives nothing gets zeros. In the
    /// other kinds, every device must be in a group.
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

    /// The dimension that is cut into a piece for each member of a group, and the one along which
    /// the pieces that arrive are joined.
    pub fn split_and_join(self) -> (Option<usize>, Option<usize>) {
        match self {
            Self::AllGather { dim } => (None, Some(dim)),
            Self::ReduceScatter { dim } => (Some(dim), None),
            Self::AllToAll { split, concat } => (Some(split), Some(concat)),
            Self::AllReduce | Self::Permute | Self::Broadcast => (None, None),
        }
    }
}

impl Collective {
    pub(crate) fn infer(&self, operand: &Type) -> Result<Type> {
        self.check_groups()?;
        let reduces = matches!(self.kind, CollectiveKind::AllReduce | CollectiveKind::ReduceScatter { .. });
        match &self.combiner {
            Some(combiner) if reduces => check_combiner(combiner, &[operand])?,
            None if !reduces => {}
            _ => bail!("exactly the collectives that reduce take a combiner"),
        }

        let (mut result, (split, join)) = (operand.clone(), self.kind.split_and_join());
        let members = self.groups.first().map_or(1, Vec::len);
        if split.or(join).is_some() {
            ensure!(
                self.groups.iter().map(Vec::len).all_equal(),
                "the groups {:?} differ in size",
                self.groups
            );
        }
        if let Some(dim) = split {
            check_dims("dimension", &[dim], operand.rank())?;
            let divides = operand.dims[dim].is_multiple_of(members);
            ensure!(divides, "dimension {dim} of {operand} does not divide among {members} devices");
            result.dims[dim] /= members;
        }
        if let Some(dim) = join {
            check_dims("dimension", &[dim], operand.rank())?;
            result.dims[dim] *= members;
        }
        Ok(result)
    }

    fn check_groups(&self) -> Result<()> {
        let groups = &self.groups;
        let devices = || groups.iter().flatten();
        ensure!(devices().all(|&device| device < MAX_DEVICES), "device numbers must be below {MAX_DEVICES}");
        if self.kind == CollectiveKind::Permute {
            ensure!(groups.iter().all(|pair| pair.len() == 2), "{groups:?} must be sources and targets");
            let distinct = (0..2).all(|end| groups.iter().map(|pair| pair[end]).all_unique());
            ensure!(distinct, "{groups:?} must name each source and each target at most once");
        } else {
            ensure!(groups.iter().all(|group| !group.is_empty()), "a group of devices is empty");
            ensure!(devices().all_unique(), "the groups {groups:?} name a device twice");
        }
        Ok(())
    }
}

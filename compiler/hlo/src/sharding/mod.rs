//! Sharding annotations, in Shardy's terms, and the ops that move data between devices.

mod collective;
mod op_sharding;

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;

pub use self::collective::{Collective, CollectiveKind, Manual};
pub use self::op_sharding::OpSharding;
use crate::{Dims, Result, Type, bail, ensure};

/// The largest number of devices that a program may be spread over.
pub const MAX_DEVICES: usize = 4096;

/// Room for an axis on each dimension of a tensor, and as many that it is replicated along.
const MAX_AXES: usize = 2 * crate::MAX_RANK;

/// Devices arranged in a grid with named axes.
///
/// A mesh with no axes suits any number of devices. If it names one, it is Shardy's maximal mesh.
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
///
/// A dimension of size `n` that is split `p` ways has tiles of `n.div_ceil(p)`, and the last are padded.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    pub mesh: Arc<Mesh>,
    pub dims: Vec<DimSharding>,
}

impl Mesh {
    pub fn new<'a>(axes: impl IntoIterator<Item = (&'a str, usize)>) -> Self {
        Self { axes: axes.into_iter().map(|(name, size)| (name.into(), size)).collect(), devices: Vec::new() }
    }

    /// The number of positions in the grid.
    pub fn size(&self) -> usize {
        self.axes.iter().fold(1, |count, (_, size)| count.saturating_mul(*size))
    }

    /// The whole axis with this name.
    pub fn axis(&self, name: &str) -> Result<Axis> {
        match self.axes.iter().position(|(candidate, _)| **candidate == *name) {
            Some(index) => Ok(Axis { index, before: 1, size: self.axes[index].1 }),
            None => bail!("the mesh {self} has no axis {name:?}"),
        }
    }

    /// The distance between the positions of neighbours along an axis.
    pub fn stride(&self, axis: Axis) -> usize {
        self.axes[axis.index..].iter().map(|(_, size)| size).product::<usize>() / (axis.before * axis.size)
    }

    pub fn device_at(&self, position: usize) -> usize {
        if self.axes.is_empty() || self.devices.is_empty() { position } else { self.devices[position] }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(self.axes.len() <= MAX_AXES, "a mesh has more than {MAX_AXES} axes");
        let size = self.size();
        ensure!((1..=MAX_DEVICES).contains(&size), "the mesh {self} must have 1 to {MAX_DEVICES} devices");
        ensure!(self.axes.iter().map(|(name, _)| name).all_unique(), "the mesh {self} repeats an axis name");
        let listed = match self.devices[..] {
            [] => true,
            [device] if self.axes.is_empty() => device < MAX_DEVICES,
            _ => self.devices.iter().copied().sorted().eq(0..size),
        };
        ensure!(listed, "the mesh {self} must list each device from 0 to {} once", size - 1);
        Ok(())
    }
}

impl DimSharding {
    /// The number of tiles along the dimension.
    pub fn parts(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }
}

impl Sharding {
    /// A whole copy on every device, however many there are.
    pub fn replicated(rank: usize) -> Self {
        Self { mesh: Arc::default(), dims: vec![DimSharding::default(); rank] }
    }

    /// Splits each dimension along the axes with these names.
    pub fn along(mesh: &Arc<Mesh>, dims: &[&[&str]]) -> Result<Self> {
        let dim = |names: &&[&str]| {
            Ok(DimSharding {
                axes: names.iter().map(|name| mesh.axis(name)).collect::<Result<_>>()?,
                open: false,
            })
        };
        Ok(Self { mesh: mesh.clone(), dims: dims.iter().map(dim).collect::<Result<_>>()? })
    }

    pub fn is_replicated(&self) -> bool {
        self.dims.iter().all(|dim| dim.parts() == 1)
    }

    /// The dimensions of one tile of a tensor, padding included.
    pub fn tile_dims(&self, whole: &[usize]) -> Dims {
        whole.iter().zip(&self.dims).map(|(size, dim)| size.div_ceil(dim.parts())).collect()
    }

    /// Which tile a device holds, counted along each dimension.
    pub fn tile_of(&self, device: usize) -> Dims {
        let position = self.mesh.devices.iter().position(|&listed| listed == device).unwrap_or(device);
        let step = |tile, &axis: &Axis| tile * axis.size + position / self.mesh.stride(axis) % axis.size;
        self.dims.iter().map(|dim| dim.axes.iter().fold(0, step)).collect()
    }

    /// Checks that this is a possible layout for a tensor of this type.
    pub fn check(&self, ty: &Type) -> Result<()> {
        self.mesh.check()?;
        let axes = || self.dims.iter().flat_map(|dim| &dim.axes);
        for axis in axes() {
            let Some((name, size)) = self.mesh.axes.get(axis.index) else {
                bail!("the mesh {} has no axis number {}", self.mesh, axis.index)
            };
            let Axis { before, size: part, .. } = *axis;
            let divides = size.is_multiple_of(before.saturating_mul(part));
            ensure!(divides, "({before}){part} is not a part of the axis {name:?}, of size {size}");
        }
        let rank = self.dims.len();
        ensure!(rank == ty.rank(), "the sharding {self} has {rank} dimensions, but {ty} has {}", ty.rank());
        let precedes = |major: &Axis, minor: &Axis| minor.before.is_multiple_of(major.before * major.size);
        for [a, b] in axes().filter(|axis| axis.size > 1).array_combinations() {
            let apart = a.index != b.index || precedes(a, b) || precedes(b, a);
            ensure!(apart, "the sharding {self} uses the axis {:?} twice", self.mesh.axes[a.index].0);
        }
        Ok(())
    }
}

/// Text as an MLIR string.
pub(crate) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("\"")?;
        self.0.chars().try_for_each(|c| match c {
            '"' | '\\' | '\0'..='\x1f' | '\x7f' => write!(f, "\\{:02X}", c as u8),
            _ => write!(f, "{c}"),
        })?;
        f.write_str("\"")
    }
}

/// As in `sdy.mesh @mesh = <["x"=2, "y"=4]>`, from the first angle bracket.
impl fmt::Display for Mesh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axes =
            self.axes.iter().format_with(", ", |(name, size), f| f(&format_args!("{}={size}", Quoted(name))));
        write!(f, "<[{axes}]")?;
        if !self.devices.is_empty() {
            write!(f, ", device_ids=[{}]", self.devices.iter().format(", "))?;
        }
        f.write_str(">")
    }
}

/// As in `#sdy.sharding<@mesh, [{"x"}, {"y":(1)2, ?}]>`, from the first square bracket to the last.
impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let axis = |axis: &Axis| match self.mesh.axes.get(axis.index) {
            Some((name, size)) if *size == axis.size => Quoted(name).to_string(),
            Some((name, _)) => format!("{}:({}){}", Quoted(name), axis.before, axis.size),
            None => axis.index.to_string(),
        };
        let dim =
            |dim: &DimSharding| dim.axes.iter().map(axis).chain(dim.open.then(|| "?".into())).join(", ");
        write!(f, "[{}]", self.dims.iter().format_with(", ", |d, f| f(&format_args!("{{{}}}", dim(d)))))
    }
}

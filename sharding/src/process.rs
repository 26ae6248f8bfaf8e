//! One process's share of a program whose shards are spread over several.

use itertools::Itertools;
use xlift_hlo::{Dims, Error, Func, Op, Origin, Result, Routine, Type, row_major_strides};

use crate::Partitioned;
use crate::layout::{Layout, Split, holder, part_at, parts, tile_dims, union, without};
use crate::stack::{Interface, Lockstep, Transfer, stack};

pub struct Process {
    /// It takes and returns this process's [`Tiles`]. Callback `i` must carry out `transfers[i]`.
    pub func: Func,
    pub transfers: Vec<Transfer>,
    pub params: Vec<Tiles>,
    /// For each result, the tiles of each process. It is `None` for one that only repeats an earlier one's.
    pub results: Vec<Vec<Option<Tiles>>>,
}

/// The distinct tiles of a tensor that one process holds. Several are the rows of a leading dimension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tiles {
    pub whole: Type,
    tile: Dims,
    /// The index of each tile's first element.
    corners: Vec<Dims>,
}

/// Bytes that are contiguous both in a whole tensor and in a process's tiles of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub whole: usize,
    pub local: usize,
    pub len: usize,
}

impl Partitioned {
    /// The share of process `index` out of `count`, which must divide the number of shards.
    pub fn process(&self, index: usize, count: usize) -> Result<Process> {
        let shards = self.shards();
        let Some(plan) = self.plan().filter(|_| index < count && shards.is_multiple_of(count)) else {
            return Err(Error::new(format!(
                "{shards} shards cannot be spread evenly over {count} processes"
            ))
            .help("start a number of processes that divides the number of shards"));
        };
        let mut remote = Split::new();
        for &atom in &plan.grid.atoms {
            remote.extend(count.is_multiple_of(parts(&remote) * atom.size()).then_some(atom));
        }
        if let Some(origin) = find_callback(&plan.per_device) {
            return Err(Error::new("a host callback cannot run in several processes").at(origin));
        }
        let Lockstep { func, transfers, .. } = stack(plan, Interface::Process(&remote, index))?;
        let tiles = |ty: &Type, layout: &Layout, process| Tiles::new(ty, layout, &remote, process);
        let params =
            plan.main.param_types().zip(plan.param_layouts()).map(|(ty, layout)| tiles(ty, layout, index));
        let result = |(ty, layout): (&Type, &Layout)| {
            let copies = without(&remote, &union(layout));
            let is_first = |process| part_at(&copies, holder(&remote, process, 0)) == 0;
            (0..count).map(|process| is_first(process).then(|| tiles(ty, layout, process))).collect()
        };
        let results = plan.main.result_types().zip(plan.result_layouts()).map(result).collect();
        Ok(Process { func, transfers, params: params.collect(), results })
    }
}

fn find_callback(func: &Func) -> Option<&Origin> {
    func.nodes().iter().find_map(|node| match &node.op {
        Op::Host(call) if matches!(call.routine, Routine::Callback { .. }) => Some(&node.origin),
        op => op.regions().into_iter().find_map(|region| find_callback(region)),
    })
}

impl Tiles {
    fn new(whole: &Type, layout: &Layout, remote: &Split, process: usize) -> Self {
        let (tile, along) = (tile_dims(&whole.dims, layout), without(&union(layout), remote));
        let corner = |row| {
            let position = holder(&along, row, holder(remote, process, 0));
            layout.iter().zip(&tile).map(|(split, size)| part_at(split, position) * size).collect()
        };
        Self { whole: whole.clone(), corners: (0..parts(&along)).map(corner).collect(), tile }
    }

    pub fn ty(&self) -> Type {
        let rows = Some(self.corners.len()).filter(|&rows| rows > 1);
        self.whole.with_dims(&rows.into_iter().chain(self.tile.iter().copied()).collect_vec())
    }

    /// Covers everything but the padding.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let (dims, element) = (&self.whole.dims, self.whole.dtype.bytes());
        // A run spans the last dimension that is split, and all after it.
        let last = (0..dims.len())
            .rfind(|&d| self.tile[d] != dims[d] || self.corners.iter().any(|corner| corner[d] > 0))
            .unwrap_or(0);
        let (whole_strides, tile_strides) = (row_major_strides(dims), row_major_strides(&self.tile));
        let (outer, count) = (self.tile[..last].iter().product(), self.tile.iter().product::<usize>());
        self.corners.iter().enumerate().cartesian_product(0..if count == 0 { 0 } else { outer }).filter_map(
            move |((row, corner), i)| {
                let (local, mut whole, mut len) = (i * (count / outer), 0, 1);
                for d in 0..dims.len().min(last + 1) {
                    let index = corner[d] + local / tile_strides[d] % self.tile[d];
                    let left = dims[d].checked_sub(index).filter(|&left| left > 0)?;
                    whole += index * whole_strides[d];
                    len = left.min(self.tile[d]) * whole_strides[d];
                }
                Some(Run {
                    whole: whole * element,
                    local: (row * count + local) * element,
                    len: len * element,
                })
            },
        )
    }
}

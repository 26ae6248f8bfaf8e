//! Collectives. StableHLO's grid of replicas and partitions becomes HLO's flat list of devices.

use std::sync::Arc;

use itertools::Itertools;
use xlift_hlo::{
    Binary, Builder, Collective, CollectiveKind, DType, DimSharding, Dims, Error, MAX_DEVICES, Manual, Mesh,
    Op, Region, Result, Sharding, Tensor, Type, Value, Values, ensure,
};

use super::reduction::promoted;
use super::site::Site;
use super::{Importer, Input, sharding};
use crate::ir::{Attribute, AxisRef, Dictionary};

type Groups = Vec<Vec<usize>>;

/// Device `replica * partitions + partition` runs each pair.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Grid {
    replicas: usize,
    partitions: usize,
}

impl Default for Grid {
    fn default() -> Self {
        Self { replicas: 1, partitions: 1 }
    }
}

impl Grid {
    fn new(replicas: usize, partitions: usize) -> Result<Self> {
        let valid = (1..=MAX_DEVICES).contains(&replicas.saturating_mul(partitions));
        ensure!(valid, "replicas times partitions must be from 1 to {MAX_DEVICES}");
        Ok(Self { replicas, partitions })
    }

    fn devices(self) -> usize {
        self.replicas * self.partitions
    }
}

impl<'p, 'a> Importer<'p, 'a> {
    /// Reads the module's meshes and its grid, and returns the number of devices if it states one.
    pub(super) fn read_grid(&mut self) -> Result<Option<usize>> {
        let document = &self.program.document;
        let (module, ops) = document.module();
        for op in ops.iter().filter(|op| op.name == "sdy.mesh") {
            if let (Some(name), Some(mesh)) = (op.attributes.get("sym_name"), op.attributes.get("mesh")) {
                let mesh = self.mesh(mesh).map_err(|error| error.at(&document.origin(op)))?;
                self.meshes.insert(name.as_str().unwrap_or_default(), mesh);
            }
        }
        let [replicas, partitions] = ["mhlo.num_replicas", "mhlo.num_partitions"]
            .map(|name| Some(module?.attributes.get(name)?.as_int()? as usize));
        let on_meshes = self.meshes.values().map(|mesh| mesh.size()).max().unwrap_or(1);
        let implied = if replicas > Some(1) { 1 } else { on_meshes };
        self.grid =
            Grid::new(replicas.unwrap_or(1), partitions.filter(|&count| count != 1).unwrap_or(implied))?;
        Ok(replicas.or(partitions).map(|_| self.grid.devices()))
    }

    pub(super) fn device_number(&self, site: &Site<'_, 'p, 'a>) -> Result<Value> {
        let (b, Grid { replicas, partitions }) = (site.b, self.grid);
        let (own, other, op) = match site.name {
            "replica_id" => (replicas, partitions, Binary::Div),
            _ => (partitions, replicas, Binary::Rem),
        };
        // With GSPMD's annotations, a program need not say how many partitions it has.
        match (own, other) {
            (1, _) if site.name == "replica_id" || other > 1 => Ok(b.scalar(DType::U32, 0)),
            (_, 1) => b.op(Op::DeviceId, &[]),
            _ => b.binary(op, b.op(Op::DeviceId, &[])?, b.scalar(DType::U32, partitions)),
        }
    }

    pub(super) fn collective(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let (b, groups) = (site.b, self.groups(site)?);
        let dynamic_root = site.flag("has_dynamic_root");
        let (inputs, roots) = site.first(site.operands.len().saturating_sub(dynamic_root.into()).max(1))?;
        let kind = match site.name {
            "all_gather" => CollectiveKind::AllGather { dim: site.size("all_gather_dim")? },
            "reduce_scatter" => CollectiveKind::ReduceScatter { dim: site.size("scatter_dimension")? },
            "all_to_all" => CollectiveKind::AllToAll {
                split: site.size("split_dimension")?,
                concat: site.size("concat_dimension")?,
            },
            "collective_permute" => CollectiveKind::Permute,
            "collective_broadcast" => CollectiveKind::Broadcast,
            _ => CollectiveKind::AllReduce,
        };
        let exchange = Exchange { b, groups, devices: self.grid.devices() };
        let mut results = Values::new();
        for (i, &x) in inputs.iter().enumerate() {
            let (x, combiner) = match site.name {
                "cross-replica-sum" => (x, Some(b.combiner(Binary::Add, b.dtype(x))?)),
                "all_reduce" | "reduce_scatter" | "collective_reduce" => {
                    let x = promoted(site, 0, i..i + 1)?[0];
                    (x, Some(self.combiner(site, 0, &[x])?.closed(site)?))
                }
                _ => (x, None),
            };
            let root =
                roots.first().map(|&roots| b.reshape(b.slice_dim(roots, 0, i..i + 1)?, &[])).transpose()?;
            results.push(match (site.name, root) {
                ("collective_reduce", _) => exchange.reduce_to(x, combiner, root)?,
                ("collective_broadcast", Some(root)) => exchange.broadcast_from(x, root)?,
                _ => exchange.apply(kind, x, combiner)?,
            });
        }
        Ok(results)
    }

    /// The op's groups, as device numbers.
    fn groups(&self, site: &Site<'_, 'p, 'a>) -> Result<Groups> {
        let Grid { replicas, partitions } = self.grid;
        let channel = site.structure("channel_handle").get("handle").or(site.get("channel_id"));
        let has_channel = channel.and_then(Attribute::as_int) > Some(0);
        let spans_partitions = matches!(site.name, "all_gather" | "all_reduce" | "reduce_scatter");
        let (unit, count) = match has_channel {
            _ if site.flag("use_global_device_ids") => ("device", replicas * partitions),
            true if !spans_partitions => ("partition", partitions),
            _ => ("replica", replicas),
        };
        let is_permute = site.name == "collective_permute";
        let key = if is_permute { "source_target_pairs" } else { "replica_groups" };
        let mut groups = match site.fields().required(key, "a table", Some)? {
            Attribute::Dictionary(fields) => self.mesh_groups(fields)?,
            table => listed_groups(table)
                .ok_or_else(|| site.error(format!("`{key}` must be a table of integers")))?,
        };
        if groups.is_empty() && !is_permute {
            groups.push((0..count).collect());
        }
        if groups.iter().flatten().any(|&id| id >= count)
            || groups.iter().map(Vec::len).sum::<usize>() > 2 * count
        {
            return Err(site
                .error(format!("`{key}` does not fit a program with {count} {unit}s"))
                .help("set mhlo.num_replicas and mhlo.num_partitions on the module"));
        }
        let device = |replica, partition| replica * partitions + partition;
        let each = |others: usize, device: &dyn Fn(usize, usize) -> usize| -> Groups {
            let copies = groups.iter().cartesian_product(0..others);
            copies.map(|(group, other)| group.iter().map(|&id| device(id, other)).collect()).collect()
        };
        Ok(match unit {
            "device" => groups,
            "partition" => each(replicas, &|partition, replica| device(replica, partition)),
            _ if has_channel => each(partitions, &device).chunks(partitions).map(<[_]>::concat).collect(),
            _ => each(partitions, &device),
        })
    }

    /// The groups of devices that differ only along some axes of a mesh.
    fn mesh_groups(&self, fields: &Dictionary<'a>) -> Result<Groups> {
        let malformed = || Error::new("replica groups must name a mesh and some of its axes");
        let mesh = self.mesh(fields.get("mesh").ok_or_else(malformed)?)?;
        let axis = |axis| sharding::axis(&mesh, &AxisRef::from_fields(axis).ok_or_else(malformed)?);
        let axes = fields.get("axes").and_then(Attribute::as_array).ok_or_else(malformed)?;
        let axes = axes.iter().map(axis).collect::<Result<Vec<_>>>()?;
        let along = Sharding { mesh: mesh.clone(), dims: vec![DimSharding { axes, open: false }] };
        along.check(&Type::new(DType::Bool, &[0]))?;
        let offset = |at: usize, axis| at / mesh.stride(axis) % axis.size * mesh.stride(axis);
        let first_member =
            |at: &usize| at - along.dims[0].axes.iter().map(|&axis| offset(*at, axis)).sum::<usize>();
        let order = (0..mesh.size())
            .sorted_by_cached_key(|at| (first_member(at), along.tile_of(mesh.device_at(*at))));
        let devices = order.map(|at| mesh.device_at(at)).collect_vec();
        Ok(devices.chunks(along.dims[0].parts()).map(<[_]>::to_vec).collect())
    }

    /// The reference interpreter's way to run a function on a grid: one manual computation over all devices.
    pub(super) fn run_parallel(&mut self, site: &Site<'_, 'p, 'a>) -> Result<Values> {
        let b = site.b;
        let (grid, name) =
            site.fields().required("programs", "a table that names one function", |table| {
                let Attribute::Array(rows) = table else { return None };
                let rows: Vec<_> = rows
                    .iter()
                    .map(|row| if let Attribute::Array(row) = row { Some(row) } else { None })
                    .collect::<Option<_>>()?;
                let grid =
                    Grid::new(rows.len(), rows.iter().map(|row| row.len()).all_equal_value().ok()?).ok()?;
                Some((
                    grid,
                    rows.into_iter()
                        .flat_map(|row| row.iter())
                        .map(Attribute::as_str)
                        .all_equal_value()
                        .ok()??,
                ))
            })?;
        let devices = grid.devices();
        let (own, _) = site.first(site.operands.len() / devices)?;
        let outer = std::mem::replace(&mut self.grid, grid);
        let program = self.callee(name, own.iter().map(|&x| Input { ty: b.ty(x), known: None }).collect())?;
        self.grid = outer;

        let stack = |i: usize| {
            let rows = site.operands[i..].iter().step_by(own.len()).map(|&x| with_row(b, x));
            b.concatenate(&rows.collect::<Result<Values>>()?, 0)
        };
        let stacked = (0..own.len()).map(stack).collect::<Result<Values>>()?;
        let rows = program.param_types().map(|ty| ty.with_dims(&[&[1], &ty.dims[..]].concat()));
        let body = b.region(rows, |b, rows| {
            let args = rows.iter().map(|&row| without_row(b, row)).collect::<Result<Values>>()?;
            b.inline(&program, &args)?.into_iter().map(|x| with_row(b, x)).collect::<Result<Values>>()
        })?;
        let mesh = Arc::new(Mesh::new([("device", devices)]));
        let by_row =
            |ty: &Type| Sharding::along(&mesh, &[vec![&["device"][..]], vec![&[]; ty.rank() - 1]].concat());
        let operands = body.param_types().map(by_row).collect::<Result<_>>()?;
        let results = body.result_types().map(by_row).collect::<Result<_>>()?;
        let stacked =
            b.push(Op::Manual(Manual { body, operands, results, axes: vec![0] }.into()), &stacked)?;
        (0..devices)
            .cartesian_product(stacked)
            .map(|(d, all)| without_row(b, b.slice_dim(all, 0, d..d + 1)?))
            .collect()
    }
}

/// The rows of a table, less the -1s that pad the short ones.
fn listed_groups(table: &Attribute<'_>) -> Option<Groups> {
    let Attribute::Elements(elements) = table else { return None };
    let width = elements.ty.dims.last().copied().unwrap_or(1).max(1);
    let row = |row: &[i64]| row.iter().filter(|&&id| id != -1).map(|&id| id as usize).collect();
    Some(table.as_ints()?.chunks(width).map(row).collect())
}

fn with_row(b: &Builder, x: Value) -> Result<Value> {
    b.reshape(x, &[Dims::from([1]), b.dims(x)].concat())
}

fn without_row(b: &Builder, x: Value) -> Result<Value> {
    b.reshape(x, &b.dims(x)[1..])
}

struct Exchange<'b> {
    b: &'b Builder,
    groups: Groups,
    devices: usize,
}

impl Exchange<'_> {
    fn apply(&self, kind: CollectiveKind, x: Value, combiner: Option<Region>) -> Result<Value> {
        self.b.op(Op::Collective(Collective { kind, groups: self.groups.clone(), combiner }.into()), &[x])
    }

    /// Whether this device is member number `root` of a group.
    fn is_member(&self, root: Value) -> Result<Value> {
        let b = self.b;
        let mut places = vec![-1; self.devices];
        self.groups
            .iter()
            .flat_map(|group| group.iter().zip(0..))
            .for_each(|(&device, place)| places[device] = place);
        let places = b.constant(Tensor::from_slice::<i32>(&[self.devices], &places)?);
        b.eq(b.reshape(b.dynamic_slice(places, &[b.op(Op::DeviceId, &[])?], &[1])?, &[])?, root)
    }

    /// An all-reduce in which devices outside every group are left alone.
    fn reduce(&self, x: Value, combiner: Option<Region>) -> Result<Value> {
        let grouped: rustc_hash::FxHashSet<_> = self.groups.iter().flatten().collect();
        let alone = (0..self.devices).filter(|device| !grouped.contains(device)).map(|device| vec![device]);
        let groups = self.groups.iter().cloned().chain(alone).collect();
        Exchange { groups, ..*self }.apply(CollectiveKind::AllReduce, x, combiner)
    }

    fn reduce_to(&self, x: Value, combiner: Option<Region>, root: Option<Value>) -> Result<Value> {
        let b = self.b;
        let is_root = self.is_member(root.unwrap_or_else(|| b.scalar(DType::I32, 0)))?;
        b.select(is_root, self.reduce(x, combiner)?, b.scalar_like(x, 0))
    }

    /// Only the root contributes any bits, so combining them with `or` copies its tensor exactly.
    fn broadcast_from(&self, x: Value, root: Value) -> Result<Value> {
        let (b, dtype) = (self.b, self.b.dtype(x));
        if dtype.is_complex() {
            return b.complex(self.broadcast_from(b.real(x)?, root)?, self.broadcast_from(b.imag(x)?, root)?);
        }
        let raw = DType::integer(false, dtype.bits());
        let bits = raw.map_or(Ok(x), |raw| b.bitcast(x, raw))?;
        let own = b.select(self.is_member(root)?, bits, b.scalar_like(bits, 0))?;
        let merge = if b.dtype(bits).is_float() { Binary::Add } else { Binary::Or };
        b.bitcast(self.reduce(own, Some(b.combiner(merge, b.dtype(bits))?))?, dtype)
    }
}

//! Finds a module's annotations, and from them the number of shards and the mesh.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use xlift_hlo::{Error, Func, MAX_DEVICES, Mesh, Module, Op, Origin, Region, Result, Sharding, ensure};

use crate::grid::Grid;

#[derive(Default)]
pub struct Survey<'a> {
    /// Those of manual computations come first, as they alone must be followed to the letter.
    shardings: Vec<(&'a Sharding, Origin)>,
    /// The number of devices that the program needs in order to name those that it does.
    named_devices: usize,
    declared: Option<usize>,
    /// Whether some op is written for one device.
    per_device: bool,
}

impl<'a> Survey<'a> {
    pub fn of(module: &'a Module) -> Result<Self> {
        let mut survey = Self { declared: module.devices.filter(|&count| count > 1), ..Self::default() };
        let main = &module.main;
        for (role, shardings, values) in [
            ("argument", &module.param_shardings, main.params()),
            ("result", &module.result_shardings, main.results()),
        ] {
            ensure!(
                shardings.len() == values.len(),
                "the module needs one sharding, or none, for each {role}"
            );
            for (index, (sharding, &value)) in shardings.iter().zip(values).enumerate() {
                let Some(sharding) = sharding else { continue };
                let origin = Origin::named(format!("{role} {index}"));
                sharding.check(main.ty(value)).map_err(|error| error.at(&origin))?;
                survey.shardings.push((sharding, origin));
            }
        }
        let mut manual = Vec::new();
        survey.visit(main, &mut manual, &mut FxHashSet::default());
        survey.shardings.splice(0..0, manual);
        Ok(survey)
    }

    fn visit(
        &mut self,
        func: &'a Func,
        manual: &mut Vec<(&'a Sharding, Origin)>,
        seen: &mut FxHashSet<&'a Region>,
    ) {
        for node in func.nodes() {
            match &node.op {
                Op::Shard(sharding) => self.shardings.push((sharding, node.origin.clone())),
                Op::Manual(op) => {
                    manual.extend(op.operands.iter().chain(&op.results).map(|s| (s, node.origin.clone())))
                }
                Op::Collective(op) => {
                    self.named_devices =
                        op.groups.iter().flatten().fold(self.named_devices, |n, device| n.max(device + 1));
                }
                _ => {}
            }
            self.per_device |= matches!(node.op, Op::Manual(_) | Op::Collective(_) | Op::DeviceId);
            for region in node.op.regions() {
                if seen.insert(region) {
                    self.visit(region, manual, seen);
                }
            }
        }
    }

    /// Whether the program is free of sharding ops and annotations.
    pub fn is_plain(&self) -> bool {
        self.shardings.is_empty() && !self.per_device
    }

    /// Whether the program leaves it to us how to spread it.
    pub fn is_open(&self) -> bool {
        self.declared.is_none() && !self.per_device && self.meshes().next().is_none()
    }

    fn meshes(&self) -> impl Iterator<Item = (&Arc<Mesh>, &Origin)> {
        self.shardings
            .iter()
            .map(|(sharding, origin)| (&sharding.mesh, origin))
            .filter(|(mesh, _)| !mesh.axes.is_empty())
    }

    pub fn shard_count(&self, requested: Option<usize>) -> Result<usize> {
        let annotated = self.declared.or_else(|| self.meshes().next().map(|(mesh, _)| mesh.size()));
        if let (Some(annotated), Some(requested)) = (annotated, requested)
            && annotated != requested
        {
            return Err(Error::new(format!(
                "the program is annotated for {annotated} shards, not {requested}"
            ))
            .help("leave out the shard count, or change the annotations"));
        }
        let listed = self.shardings.iter().flat_map(|(sharding, _)| &sharding.mesh.devices);
        let needed = listed.fold(self.named_devices.max(1), |needed, device| needed.max(device + 1));
        let count = annotated.or(requested).unwrap_or(needed);
        ensure!(
            (1..=MAX_DEVICES).contains(&count),
            "the number of shards must be from 1 to {MAX_DEVICES}, not {count}"
        );
        if let Some((mesh, origin)) = self.meshes().find(|(mesh, _)| mesh.size() != count) {
            return Err(Error::new(format!(
                "the mesh {mesh} has {} devices, but the program has {count}",
                mesh.size()
            ))
            .at(origin)
            .help("make every annotation cover the same devices"));
        }
        ensure!(needed <= count, "the program names device {}, but runs on only {count}", needed - 1);
        Ok(count)
    }

    pub fn grid(&self, count: usize) -> Grid {
        let mesh = self
            .meshes()
            .next()
            .map_or_else(|| Mesh::new([("shards", count)]).into(), |(mesh, _)| mesh.clone());
        Grid::new(mesh, self.shardings.iter().map(|(sharding, _)| *sharding))
    }
}

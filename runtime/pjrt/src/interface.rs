//! A program's parameters or its results, as each device sees them.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use xlift::Type;
use xlift::hlo::{OpSharding, Sharding};
use xlift_mlir::Port;
use xlift_mlir::ir::Attribute;

use crate::abi::Strings;
use crate::client::MEMORY_KINDS;
use crate::layouts::Layout;

pub struct Interface {
    pub slots: Vec<Slot>,
    /// An encoded `OpSharding` for each.
    pub shardings: Strings,
    pub memory_kinds: Strings,
    pub layouts: Vec<&'static Layout>,
}

pub struct Slot {
    pub whole: Type,
    /// What one device holds.
    pub tile: Type,
    /// For each device, the first one that holds the same tile.
    pub first_holders: Vec<usize>,
    pub is_donated: bool,
    /// A position in [`MEMORY_KINDS`].
    pub memory_kind: usize,
}

impl Interface {
    pub fn new<'a>(
        ports: &[Port],
        types: impl Iterator<Item = &'a Type>,
        shardings: &[Sharding],
        devices: usize,
    ) -> Self {
        let slots =
            izip!(ports, types, shardings).map(|(port, ty, sharding)| Slot::new(port, ty, sharding, devices));
        let slots = slots.collect_vec();
        Self {
            shardings: shardings.iter().map(|sharding| OpSharding::from(sharding).encode()).collect(),
            memory_kinds: slots.iter().map(|slot| MEMORY_KINDS[slot.memory_kind]).collect(),
            layouts: slots.iter().map(|slot| Layout::of_rank(slot.tile.rank())).collect(),
            slots,
        }
    }

    /// The bytes that one device holds.
    pub fn bytes(&self) -> usize {
        self.slots.iter().map(|slot| slot.tile.bytes()).sum()
    }

    pub fn donated(&self) -> impl Iterator<Item = usize> {
        self.slots.iter().positions(|slot| slot.is_donated)
    }
}

impl Slot {
    fn new(port: &Port, ty: &Type, sharding: &Sharding, devices: usize) -> Self {
        let mut firsts = HashMap::new();
        let kind = port.attributes.get("mhlo.memory_kind").and_then(Attribute::as_str);
        Self {
            whole: ty.clone(),
            tile: ty.with_dims(&sharding.tile_dims(&ty.dims)),
            first_holders: (0..devices)
                .map(|device| *firsts.entry(sharding.tile_of(device)).or_insert(device))
                .collect(),
            is_donated: ["tf.aliasing_output", "jax.buffer_donor"]
                .iter()
                .any(|key| port.attributes.get(key).is_some()),
            memory_kind: MEMORY_KINDS.iter().position(|&known| Some(known) == kind).unwrap_or(0),
        }
    }
}

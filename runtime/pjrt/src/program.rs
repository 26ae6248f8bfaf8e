//! A program compiled for a list of devices, and how it is run on their buffers.

use std::sync::OnceLock;

use itertools::Itertools;
use prost::Message;
use xlift::hlo::{Module, OpSharding, Sharding, ensure};
use xlift::{Executable, Options, Result, Tensor, Type};
use xlift_mlir::Port;
use xlift_mlir::ir::Attribute;
use xlift_sharding::{Partitioned, partition};

use crate::abi::{self, Strings};
use crate::buffer::{self, Buffer};
use crate::callbacks::Callbacks;
use crate::client::{Client, Device, MEMORY_KINDS};
use crate::layouts::Layout;

/// The parts of XLA's `CompileOptionsProto` that matter here.
#[derive(Message)]
struct CompileOptions {
    #[prost(message, required, tag = 3)]
    build: BuildOptions,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(message, optional, tag = 9)]
    assignment: Option<Assignment>,
    /// For each result, or once for all: whether the plugin may choose its sharding.
    #[prost(bool, repeated, tag = 12)]
    free_results: Vec<bool>,
    #[prost(bool, repeated, tag = 18)]
    free_params: Vec<bool>,
}

#[derive(Message)]
pub struct Assignment {
    #[prost(int32, tag = 1)]
    pub replicas: i32,
    #[prost(int32, tag = 2)]
    pub partitions: i32,
    #[prost(message, repeated, tag = 3)]
    devices: Vec<Replicas>,
}

/// The devices of one partition.
#[derive(Message)]
struct Replicas {
    #[prost(int64, repeated, tag = 1)]
    ids: Vec<i64>,
}

pub struct Program {
    pub name: String,
    pub devices: Vec<&'static Device>,
    pub assignment: Assignment,
    pub params: Interface,
    pub results: Interface,
    pub partitioned: Partitioned,
    pub executable: Executable,
    pub reports: Reports,
    callbacks: Callbacks,
}

/// A program's parameters or its results.
pub struct Interface {
    pub slots: Vec<Slot>,
    /// An encoded `OpSharding` for each.
    pub shardings: Strings,
    pub memory_kinds: Strings,
    pub layouts: Vec<&'static Layout>,
}

pub struct Slot {
    /// What one device holds.
    pub tile: Type,
    /// Whether the compiled code has a row for each device. Otherwise they all share one tensor.
    is_stacked: bool,
    pub is_donated: bool,
    memory_kind: usize,
}

/// Answers to the caller's questions, which must live as long as the program.
#[derive(Default)]
pub struct Reports {
    pub assignment: OnceLock<Vec<u8>>,
    pub logical_ids: OnceLock<Vec<[i32; 2]>>,
    pub costs: OnceLock<[abi::Attribute; 1]>,
    pub result_elements: OnceLock<Vec<u32>>,
    pub result_dims: OnceLock<(Vec<usize>, Vec<usize>)>,
}

impl Program {
    pub fn compile(client: &Client, code: &[u8], options: &[u8]) -> Result<Self> {
        let options =
            CompileOptions::decode(options).map_err(|cause| xlift::Error::new(cause.to_string()))?.build;
        let first_device =
            || Assignment { replicas: 1, partitions: 1, devices: vec![Replicas { ids: vec![0] }] };
        let assignment = options.assignment.unwrap_or_else(first_device);
        let ids = (0..assignment.replicas as usize).cartesian_product(&assignment.devices);
        let ids = ids.filter_map(|(replica, partition)| partition.ids.get(replica));
        let devices: Vec<_> = ids.map(|&id| client.device(id)).try_collect()?;

        let source = xlift_mlir::Program::parse("jit", code)?;
        let mut module = source.import_static()?;
        close_unless_free(&mut module.param_shardings, module.main.param_types(), &options.free_params);
        close_unless_free(&mut module.result_shardings, module.main.result_types(), &options.free_results);
        let partitioned = partition_evenly(&mut module, devices.len())?;
        Ok(Self {
            name: source.name().unwrap_or("main").into(),
            params: Interface::new(source.params(), module.main.param_types(), partitioned.param_shardings()),
            results: Interface::new(
                source.results(),
                module.main.result_types(),
                partitioned.result_shardings(),
            ),
            executable: Executable::compile_func(&partitioned.stacked()?, &Options::default())?,
            callbacks: Callbacks::of(&module.main)?,
            reports: Reports::default(),
            devices,
            assignment,
            partitioned,
        })
    }

    /// Runs on each device's arguments, and returns the results for [`Self::result`].
    pub fn run(&self, args: &[&[&Buffer]]) -> Result<Vec<Tensor>> {
        let (devices, params) = (self.devices.len(), self.params.slots.len());
        ensure!(args.len() == devices, "{} is for {devices} devices, not {}", self.name, args.len());
        ensure!(args.iter().all(|list| list.len() == params), "{} takes {params} arguments", self.name);
        let argument = |(i, (slot, ty)): (usize, (&Slot, &Type))| {
            let tiles = args.iter().map(move |list| list[i]);
            if let Some(wrong) = tiles.clone().find(|buffer| buffer.ty != slot.tile) {
                xlift::hlo::bail!(
                    "argument {i} of {} must be a {}, not a {}",
                    self.name,
                    slot.tile,
                    wrong.ty
                );
            }
            if slot.is_stacked { buffer::stack(tiles, ty) } else { args[0][i].tensor() }
        };
        let tensors: Vec<_> =
            self.params.slots.iter().zip(self.executable.params()).enumerate().map(argument).try_collect()?;
        self.executable.run_with(&tensors, &|id, operands| self.callbacks.call(id, operands))
    }

    /// One device's part of a result.
    pub fn result(&self, results: &[Tensor], index: usize, device: usize) -> Result<Box<Buffer>> {
        let (slot, whole) = (&self.results.slots[index], &results[index]);
        let tile = if slot.is_stacked { buffer::row(whole, device)? } else { whole.clone() };
        Ok(Buffer::new(tile, self.devices[device].memories()[slot.memory_kind]))
    }
}

impl Interface {
    fn new<'a>(ports: &[Port], types: impl Iterator<Item = &'a Type>, shardings: &[Sharding]) -> Self {
        let slot = |((port, ty), sharding): ((&Port, &Type), &Sharding)| {
            let kind = port.attributes.get("mhlo.memory_kind").and_then(Attribute::as_str);
            Slot {
                tile: ty.with_dims(&sharding.tile_dims(&ty.dims)),
                is_stacked: !sharding.is_replicated(),
                is_donated: ["tf.aliasing_output", "jax.buffer_donor"]
                    .iter()
                    .any(|key| port.attributes.get(key).is_some()),
                memory_kind: MEMORY_KINDS.iter().position(|&known| Some(known) == kind).unwrap_or(0),
            }
        };
        let slots = ports.iter().zip(types).zip(shardings).map(slot).collect_vec();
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
}

fn close_unless_free<'a>(
    shardings: &mut [Option<Sharding>],
    types: impl Iterator<Item = &'a Type>,
    free: &[bool],
) {
    for (i, (sharding, ty)) in shardings.iter_mut().zip(types).enumerate() {
        if free.get(i).or(free.first()) != Some(&true) {
            close(sharding, ty);
        }
    }
}

/// Keeps propagation from splitting a tensor any further than its annotation does.
fn close(annotation: &mut Option<Sharding>, ty: &Type) {
    let sharding = annotation.get_or_insert_with(|| Sharding::replicated(ty.rank()));
    sharding.dims.iter_mut().for_each(|dim| dim.open = false);
}

/// JAX has no arrays with unequal tiles, so where propagation chose them, the choice is taken away from it.
fn partition_evenly(module: &mut Module, devices: usize) -> Result<Partitioned> {
    loop {
        let partitioned = partition(module, Some(devices))?;
        let chosen = partitioned.param_shardings().iter().chain(partitioned.result_shardings());
        let types = module.main.param_types().chain(module.main.result_types());
        let annotations = module.param_shardings.iter_mut().chain(&mut module.result_shardings);
        let mut changed = false;
        for ((chosen, ty), annotation) in chosen.zip(types).zip(annotations) {
            let even = chosen.dims.iter().zip(&ty.dims).all(|(dim, size)| size.is_multiple_of(dim.parts()));
            if !even && annotation.as_ref() != Some(chosen) {
                close(annotation, ty);
                changed = true;
            }
        }
        if !changed {
            return Ok(partitioned);
        }
    }
}

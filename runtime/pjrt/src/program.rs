//! A program compiled for a number of devices, and how it is run on their buffers.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use xlift::hlo::{Module, Sharding, bail, ensure};
use xlift::{Executable, Options, Result, Tensor, Type};
use xlift_sharding::{Lockstep, Partitioned, partition};

use crate::buffer::{self, Buffer};
use crate::callbacks::Callbacks;
use crate::client::Device;
use crate::interface::Interface;
use crate::options::{Assignment, BuildOptions};

pub struct Program {
    pub name: String,
    pub assignment: Assignment,
    pub params: Interface,
    pub results: Interface,
    pub partitioned: Partitioned,
    /// The code for arguments whose copies are equal on all devices that hold them.
    pub usual: Variant,
    /// The code for others, by the positions of those with unequal copies. A `shard_map` without checks makes these.
    unusual: Mutex<HashMap<Vec<usize>, Arc<Variant>>>,
    callbacks: Callbacks,
}

pub struct Variant {
    pub executable: Executable,
    /// The results whose copies may be unequal.
    unequal: Vec<usize>,
}

impl Variant {
    fn compile(partitioned: &Partitioned, params: &Interface, unequal: &[usize]) -> Result<Self> {
        let (Lockstep { func, unequal, .. }, donated) =
            (partitioned.stacked(unequal)?, params.donated().collect_vec());
        Ok(Self { executable: Executable::compile_donating(&func, &donated, &Options::default())?, unequal })
    }
}

impl Program {
    pub fn compile(code: &[u8], options: &[u8]) -> Result<Self> {
        let options = BuildOptions::read(options)?;
        let assignment = options.assignment.unwrap_or_else(Assignment::first_device);
        let source = xlift_mlir::Program::parse("jit", code)?;
        let mut module = source.import_static()?;
        close_unless_free(&mut module.param_shardings, module.main.param_types(), &options.free_params);
        close_unless_free(&mut module.result_shardings, module.main.result_types(), &options.free_results);
        let devices = assignment.device_ids().count();
        let partitioned = partition_evenly(&mut module, devices)?;
        let params = Interface::new(
            source.params(),
            module.main.param_types(),
            partitioned.param_shardings(),
            devices,
        );
        let results = Interface::new(
            source.results(),
            module.main.result_types(),
            partitioned.result_shardings(),
            devices,
        );
        Ok(Self {
            name: source.name().unwrap_or("main").into(),
            usual: Variant::compile(&partitioned, &params, &[])?,
            unusual: Mutex::default(),
            callbacks: Callbacks::of(&module.main, &partitioned)?,
            assignment,
            params,
            results,
            partitioned,
        })
    }

    /// Runs on each device's arguments, and returns each result's buffers on these devices, one result after
    /// another. Donated arguments are deleted, but for those at the positions `kept`.
    #[expect(clippy::vec_box, reason = "the caller takes each buffer by its address")]
    pub fn run(&self, devices: &[&Device], args: &[&[&Buffer]], kept: &[usize]) -> Result<Vec<Box<Buffer>>> {
        let (count, params) = (devices.len(), self.params.slots.len());
        ensure!(args.len() == count, "{} is for {count} devices, not {}", self.name, args.len());
        ensure!(args.iter().all(|list| list.len() == params), "{} takes {params} arguments", self.name);
        let unusual = self.unusual_variant(args)?;
        let Variant { executable, unequal } = unusual.as_deref().unwrap_or(&self.usual);
        let arguments = executable.params().iter().enumerate();
        let tensors = arguments.map(|(index, ty)| self.argument(args, index, ty)).try_collect()?;
        // Deleting them first leaves the run as the sole owner of their memory.
        for index in self.params.donated().filter(|index| !kept.contains(index)) {
            args.iter().for_each(|list| list[index].delete());
        }
        let results = executable.run_donating(tensors, &|id, operands| self.callbacks.call(id, operands))?;
        let mut buffers: Vec<Box<Buffer>> = Vec::with_capacity(results.len() * count);
        for (index, (result, slot)) in results.iter().zip(&self.results.slots).enumerate() {
            for (position, (device, &first)) in devices.iter().zip(&slot.first_holders).enumerate() {
                let is_stacked = *result.ty() != slot.tile;
                let tile = if is_stacked { buffer::row(result, position)? } else { result.clone() };
                let buffer = Buffer::new(tile, device.memories()[slot.memory_kind]);
                if first < position && !unequal.contains(&index) {
                    buffer.mark_equal(&buffers[index * count + first]);
                }
                buffers.push(buffer);
            }
        }
        Ok(buffers)
    }

    /// `None` if the copies of every argument are equal.
    fn unusual_variant(&self, args: &[&[&Buffer]]) -> Result<Option<Arc<Variant>>> {
        let mut unequal = Vec::new();
        for (index, slot) in self.params.slots.iter().enumerate() {
            for (list, &first) in args.iter().zip(&slot.first_holders) {
                if !list[index].equals(args[first][index])? {
                    unequal.push(index);
                    break;
                }
            }
        }
        if unequal.is_empty() {
            return Ok(None);
        }
        Ok(Some(match self.unusual.lock().unwrap_or_else(PoisonError::into_inner).entry(unequal) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let variant = Variant::compile(&self.partitioned, &self.params, place.key())?;
                place.insert(variant.into()).clone()
            }
        }))
    }

    /// The compiled code takes a `ty`, which is either the one tensor that all devices hold or a row for each.
    fn argument(&self, args: &[&[&Buffer]], index: usize, ty: &Type) -> Result<Tensor> {
        let (slot, tiles) = (&self.params.slots[index], args.iter().map(|list| list[index]));
        if let Some(wrong) = tiles.clone().find(|buffer| buffer.ty != slot.tile) {
            bail!("argument {index} of {} must be a {}, not a {}", self.name, slot.tile, wrong.ty);
        }
        if *ty == slot.tile { args[0][index].tensor() } else { buffer::stack(tiles, ty) }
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

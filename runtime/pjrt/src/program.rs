//! A program compiled for a number of devices, and how it is run on their buffers.

use itertools::Itertools;
use xlift::hlo::{Module, Sharding, bail, ensure};
use xlift::{Executable, Options, Result, Tensor, Type};
use xlift_sharding::{Partitioned, partition};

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
    pub executable: Executable,
    callbacks: Callbacks,
}

impl Program {
    pub fn compile(code: &[u8], options: &[u8]) -> Result<Self> {
        let options = BuildOptions::read(options)?;
        let assignment = options.assignment.unwrap_or_else(Assignment::first_device);
        let source = xlift_mlir::Program::parse("jit", code)?;
        let mut module = source.import_static()?;
        close_unless_free(&mut module.param_shardings, module.main.param_types(), &options.free_params);
        close_unless_free(&mut module.result_shardings, module.main.result_types(), &options.free_results);
        let partitioned = partition_evenly(&mut module, assignment.device_ids().count())?;
        let params =
            Interface::new(source.params(), module.main.param_types(), partitioned.param_shardings());
        let results =
            Interface::new(source.results(), module.main.result_types(), partitioned.result_shardings());
        let donated = params.donated().collect_vec();
        Ok(Self {
            name: source.name().unwrap_or("main").into(),
            executable: Executable::compile_donating(&partitioned.stacked()?, &donated, &Options::default())?,
            callbacks: Callbacks::of(&module.main, &partitioned)?,
            assignment,
            params,
            results,
            partitioned,
        })
    }

    /// Runs on each device's arguments, and returns the results for [`Self::result`]. Donated arguments are
    /// deleted, but for those at the positions `kept`.
    pub fn run(&self, args: &[&[&Buffer]], kept: &[usize]) -> Result<Vec<Tensor>> {
        let (devices, params) = (self.partitioned.shards(), self.params.slots.len());
        ensure!(args.len() == devices, "{} is for {devices} devices, not {}", self.name, args.len());
        ensure!(args.iter().all(|list| list.len() == params), "{} takes {params} arguments", self.name);
        let tensors = (0..params).map(|index| self.argument(args, index)).try_collect()?;
        // Deleting them first leaves the run as the sole owner of their memory.
        for index in self.params.donated().filter(|index| !kept.contains(index)) {
            args.iter().for_each(|list| list[index].delete());
        }
        self.executable.run_donating(tensors, &|id, operands| self.callbacks.call(id, operands))
    }

    fn argument(&self, args: &[&[&Buffer]], index: usize) -> Result<Tensor> {
        let (slot, tiles) = (&self.params.slots[index], args.iter().map(|list| list[index]));
        if let Some(wrong) = tiles.clone().find(|buffer| buffer.ty != slot.tile) {
            bail!("argument {index} of {} must be a {}, not a {}", self.name, slot.tile, wrong.ty);
        }
        if slot.is_stacked {
            buffer::stack(tiles, &self.executable.params()[index])
        } else {
            args[0][index].tensor()
        }
    }

    /// The part of a result that is for the device at a position in the assignment.
    pub fn result(
        &self,
        results: &[Tensor],
        index: usize,
        position: usize,
        device: &Device,
    ) -> Result<Box<Buffer>> {
        let (slot, whole) = (&self.results.slots[index], &results[index]);
        let tile = if slot.is_stacked { buffer::row(whole, position)? } else { whole.clone() };
        Ok(Buffer::new(tile, device.memories()[slot.memory_kind]))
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

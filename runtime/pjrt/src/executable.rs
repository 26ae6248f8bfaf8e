//! PJRT's functions on executables. A loaded executable and a plain one are both handles to one [`Program`].
#![allow(unsafe_code)]

use std::sync::Arc;

use itertools::Itertools;
use prost::Message;
use xlift::Result;
use xlift::hlo::ensure;

use crate::abi::{Array, Attribute, Counted, Given, Header, Lent, Out, Serialized, Space, Text, Unused};
use crate::buffer::Buffer;
use crate::client::Client;
use crate::element;
use crate::program::Program;
use crate::status::{DONE, Event};

pub type Handle = Arc<Program>;

#[repr(C)]
struct Code<Bytes, Format> {
    header: Header,
    bytes: Bytes,
    format: Format,
}

#[repr(C)]
pub struct Compile<'a> {
    client: &'a Client,
    code: &'a Code<Given<u8>, Given<u8>>,
    options: Given<u8>,
    executable: Out<Box<Handle>>,
}

pub fn compile(args: &mut Compile) -> Result<()> {
    let format = &args.code.format;
    ensure!(**format == *b"mlir", "xlift compiles MLIR, not `{}`", format.escape_ascii());
    args.executable.set(Box::new(Program::compile(args.client, &args.code.bytes, &args.options)?.into()));
    Ok(())
}

#[repr(C)]
pub struct Execute<'a> {
    program: &'a Handle,
    options: &'a ExecuteOptions,
    arguments: Array<Array<&'a Buffer>>,
    device_count: usize,
    argument_count: usize,
    results: Array<Array<Out<Box<Buffer>>>>,
    done: Array<Out<&'static Event>>,
}

#[repr(C)]
struct ExecuteOptions {
    header: Header,
    transfers: [Unused; 4],
    launch_id: Unused,
    /// The arguments that must outlive this call even if the program takes them as a donation.
    kept: Given<usize>,
}

pub fn execute(args: &mut Execute) -> Result<()> {
    let (program, devices) = (args.program, args.device_count);
    // SAFETY: PJRT promises a list of `argument_count` buffers for each device.
    let lists = unsafe { args.arguments.first(devices).iter().map(|list| list.first(args.argument_count)) };
    let lists = lists.collect_vec();
    let results = program.run(&lists)?;
    for (i, slot) in program.params.slots.iter().enumerate() {
        if slot.is_donated && !args.options.kept.contains(&i) {
            lists.iter().for_each(|list| list[i].delete());
        }
    }
    for device in 0..devices {
        // SAFETY: PJRT promises room for all of the program's results on each device.
        let list = unsafe { args.results.first(devices)[device].first_mut(results.len()) };
        for (i, place) in list.iter_mut().enumerate() {
            place.set(program.result(&results, i, device)?);
        }
    }
    if !args.done.is_null() {
        // SAFETY: if the caller wants events, it has room for one from each device.
        unsafe { args.done.first_mut(devices) }.iter_mut().for_each(|event| event.set(DONE));
    }
    Ok(())
}

#[repr(C)]
pub struct Print<'a> {
    program: &'a Handle,
    code: &'a mut Code<Space, Out<Text<'static>>>,
}

/// Gives out the program of one device, with its collectives.
pub fn print(args: &mut Print) -> Result<()> {
    args.code.format.set("mlir".into());
    args.code.bytes.fill(args.program.partitioned.per_device().to_string().as_bytes())
}

pub fn assignment(program: &Handle) -> Serialized<'_> {
    program.reports.assignment.get_or_init(|| program.assignment.encode_to_vec())[..].into()
}

/// The replica and the partition of each device.
pub fn logical_ids(program: &Handle) -> Lent<'_, [i32; 2]> {
    let ids = (0..program.assignment.replicas).cartesian_product(0..program.assignment.partitions);
    program.reports.logical_ids.get_or_init(|| ids.map_into().collect())[..].into()
}

pub fn costs(program: &Handle) -> Counted<Attribute> {
    let flops = program.executable.flops() / program.devices.len() as f64;
    program.reports.costs.get_or_init(|| [Attribute::float("flops", flops as f32)])[..].into()
}

pub fn result_elements(program: &Handle) -> Lent<'_, u32> {
    let elements = program.results.slots.iter().map(|slot| element::number_of(slot.tile.dtype));
    program.reports.result_elements.get_or_init(|| elements.collect())[..].into()
}

#[repr(C)]
pub struct Dimensions {
    count: usize,
    /// Those of all results, one after the other.
    sizes: *const usize,
    ranks: *const usize,
}

pub fn result_dims(program: &Handle) -> Dimensions {
    let tiles = || program.results.slots.iter().map(|slot| &slot.tile);
    let describe =
        || (tiles().flat_map(|ty| ty.dims.clone()).collect(), tiles().map(|ty| ty.rank()).collect());
    let (sizes, ranks) = program.reports.result_dims.get_or_init(describe);
    Dimensions { count: ranks.len(), sizes: sizes.as_ptr(), ranks: ranks.as_ptr() }
}

/// Bytes for one device.
#[repr(C)]
pub struct MemoryUse {
    code: usize,
    arguments: usize,
    results: usize,
    aliased: usize,
    temporary: usize,
    on_host: [usize; 5],
    peak: usize,
    total: usize,
}

pub fn memory_use(program: &Handle) -> MemoryUse {
    let (arguments, results) = (program.params.bytes(), program.results.bytes());
    let temporary = program.executable.working_bytes().div_ceil(program.devices.len());
    let total = arguments + results + temporary;
    MemoryUse { code: 0, arguments, results, aliased: 0, temporary, on_host: [0; 5], peak: total, total }
}

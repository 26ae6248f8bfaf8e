//! PJRT's functions on executables. A loaded executable and a plain one are both handles to one [`Loaded`].
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use itertools::Itertools;
use prost::Message;
use xlift::Result;
use xlift::hlo::ensure;

use crate::abi::{Array, Attribute, Counted, Given, Header, Lent, Out, Serialized, Space, Text, Unused};
use crate::buffer::Buffer;
use crate::client::{Client, Device};
use crate::program::Program;
use crate::status::{DONE, Event};
use crate::{element, precompiled};

pub type Handle = Arc<Loaded>;

/// A program on its devices.
pub struct Loaded {
    pub program: Program,
    pub devices: Vec<&'static Device>,
    reports: Reports,
}

/// Answers to the caller's questions, which must live as long as the program.
#[derive(Default)]
struct Reports {
    assignment: OnceLock<Vec<u8>>,
    logical_ids: OnceLock<Vec<[i32; 2]>>,
    costs: OnceLock<[Attribute; 1]>,
    result_elements: OnceLock<Vec<u32>>,
    result_dims: OnceLock<(Vec<usize>, Vec<usize>)>,
}

fn load(client: &Client, program: Program) -> Result<Box<Handle>> {
    let devices = program.assignment.device_ids().map(|id| client.device(id)).try_collect()?;
    Ok(Box::new(Loaded { program, devices, reports: Reports::default() }.into()))
}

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
    args.executable.set(load(args.client, Program::compile(&args.code.bytes, &args.options)?)?);
    Ok(())
}

#[repr(C)]
pub struct Deserialize<'a> {
    client: &'a Client,
    bytes: Given<u8>,
    executable: Out<Box<Handle>>,
}

pub fn deserialize(args: &mut Deserialize) -> Result<()> {
    args.executable.set(load(args.client, precompiled::claim(&args.bytes)?)?);
    Ok(())
}

#[repr(C)]
pub struct Execute<'a> {
    loaded: &'a Handle,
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
    let (Loaded { program, devices, .. }, count) = (&**args.loaded, args.device_count);
    // SAFETY: PJRT promises a list of `argument_count` buffers for each device.
    let lists = unsafe { args.arguments.first(count).iter().map(|list| list.first(args.argument_count)) };
    for (number, buffer) in
        program.run(devices, &lists.collect_vec(), &args.options.kept)?.into_iter().enumerate()
    {
        // SAFETY: PJRT promises room for all of the program's results on each device.
        let list =
            unsafe { args.results.first(count)[number % count].first_mut(program.results.slots.len()) };
        list[number / count].set(buffer);
    }
    if !args.done.is_null() {
        // SAFETY: if the caller wants events, it has room for one from each device.
        unsafe { args.done.first_mut(count) }.iter_mut().for_each(|event| event.set(DONE));
    }
    Ok(())
}

#[repr(C)]
pub struct Print<'a> {
    loaded: &'a Handle,
    code: &'a mut Code<Space, Out<Text<'static>>>,
}

/// Gives out the program of one device, with its collectives.
pub fn print(args: &mut Print) -> Result<()> {
    args.code.format.set("mlir".into());
    args.code.bytes.fill(args.loaded.program.partitioned.per_device().to_string().as_bytes())
}

pub fn assignment(Loaded { program, reports, .. }: &Loaded) -> Serialized<'_> {
    reports.assignment.get_or_init(|| program.assignment.encode_to_vec())[..].into()
}

/// The replica and the partition of each device.
pub fn logical_ids(Loaded { program, reports, .. }: &Loaded) -> Lent<'_, [i32; 2]> {
    let ids = (0..program.assignment.replicas).cartesian_product(0..program.assignment.partitions);
    reports.logical_ids.get_or_init(|| ids.map_into().collect())[..].into()
}

pub fn costs(Loaded { program, reports, .. }: &Loaded) -> Counted<Attribute> {
    let flops = program.usual.executable.flops() / program.partitioned.shards() as f64;
    reports.costs.get_or_init(|| [Attribute::float("flops", flops as f32)])[..].into()
}

pub fn result_elements(Loaded { program, reports, .. }: &Loaded) -> Lent<'_, u32> {
    let elements = program.results.slots.iter().map(|slot| element::number_of(slot.tile.dtype));
    reports.result_elements.get_or_init(|| elements.collect())[..].into()
}

#[repr(C)]
pub struct Dimensions {
    count: usize,
    /// Those of all results, one after the other.
    sizes: *const usize,
    ranks: *const usize,
}

pub fn result_dims(Loaded { program, reports, .. }: &Loaded) -> Dimensions {
    let tiles = || program.results.slots.iter().map(|slot| &slot.tile);
    let describe =
        || (tiles().flat_map(|ty| ty.dims.clone()).collect(), tiles().map(|ty| ty.rank()).collect());
    let (sizes, ranks) = reports.result_dims.get_or_init(describe);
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

pub fn memory_use(program: &Program) -> MemoryUse {
    let (arguments, results) = (program.params.bytes(), program.results.bytes());
    let temporary = program.usual.executable.working_bytes().div_ceil(program.partitioned.shards());
    let aliased =
        program.usual.executable.overwritten().map(|param| program.params.slots[param].tile.bytes()).sum();
    let total = arguments + results + temporary - aliased;
    MemoryUse { code: 0, arguments, results, aliased, temporary, on_host: [0; 5], peak: total, total }
}

//! The client, its devices and their memories. They never change, and last as long as the process.

use std::sync::{LazyLock, OnceLock};

use xlift::hlo::ensure;
use xlift::{Error, Result};

use crate::abi::{Attribute, Given, Lent, NamedValue, Out, Unused};

pub const PLATFORM: &str = "xlift";
pub const VERSION: &str = concat!("xlift ", env!("CARGO_PKG_VERSION"));

/// All memory is the host's. A program may still ask for these kinds, of which the first is the default.
pub const MEMORY_KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

const MAX_DEVICES: usize = 4096;

/// JAX writes no newer StableHLO than this. An older one lacks `fma`, which JAX cannot do without.
pub static ATTRIBUTES: LazyLock<[Attribute; 1]> =
    LazyLock::new(|| [Attribute::integers("stablehlo_current_version", &[1, 24, 0])]);

pub struct Client {
    pub devices: Vec<&'static Device>,
    pub memories: Vec<&'static Memory>,
}

/// A device is also its own description.
pub struct Device {
    pub id: i32,
    pub name: String,
    memories: OnceLock<[&'static Memory; MEMORY_KINDS.len()]>,
}

#[repr(C)]
pub struct Memory {
    /// Where PJRT looks for optional methods.
    methods: usize,
    pub device: &'static Device,
    /// A position in [`MEMORY_KINDS`].
    pub kind: usize,
    pub name: String,
}

impl Client {
    pub fn device(&self, id: i64) -> Result<&'static Device> {
        let device = usize::try_from(id).ok().and_then(|id| self.devices.get(id));
        device
            .copied()
            .ok_or_else(|| Error::new(format!("there is no device {id} among {}", self.devices.len())))
    }
}

impl Device {
    fn new(id: usize) -> &'static Self {
        let name = format!("XliftDevice(id={id})");
        let device: &Self = Box::leak(Box::new(Self { id: id as i32, name, memories: OnceLock::new() }));
        let memory = |kind| {
            let name = format!("XliftMemory(device={id}, kind={})", MEMORY_KINDS[kind]);
            &*Box::leak(Box::new(Memory { methods: 0, device, kind, name }))
        };
        device.memories.get_or_init(|| std::array::from_fn(memory));
        device
    }

    pub fn memories(&self) -> &[&'static Memory] {
        self.memories.wait()
    }
}

impl Memory {
    pub fn id(&self) -> i32 {
        self.device.id * MEMORY_KINDS.len() as i32 + self.kind as i32
    }
}

#[repr(C)]
pub struct Create {
    options: Given<NamedValue<Given<u8>>>,
    key_value_store: [Unused; 4],
    client: Out<&'static Client>,
}

pub fn create(args: &mut Create) -> Result<()> {
    let option = args.options.iter().find(|option| *option.name == *b"num_devices");
    let count = option.map_or(1, |option| option.count().unwrap_or(0));
    ensure!((1..=MAX_DEVICES).contains(&count), "the number of devices must be from 1 to {MAX_DEVICES}");
    let devices: Vec<_> = (0..count).map(Device::new).collect();
    let memories = devices.iter().flat_map(|device| device.memories()).copied().collect();
    args.client.set(Box::leak(Box::new(Client { devices, memories })));
    Ok(())
}

#[repr(C)]
pub struct Lookup<'a> {
    client: &'a Client,
    id: i32,
    device: Out<&'static Device>,
}

pub fn lookup(args: &mut Lookup) -> Result<()> {
    args.device.set(args.client.device(args.id.into())?);
    Ok(())
}

pub fn attributes(attributes: &mut Out<Lent<Attribute>>) -> Result<()> {
    attributes.set(ATTRIBUTES[..].into());
    Ok(())
}

//! A way to compile that avoids jaxlib's conversion to portable StableHLO, which takes longer than xlift does.
//!
//! [`precompile`] takes the program as JAX holds it, and returns a ticket in the form of a serialized executable.
//! Asked to load that, jaxlib reads the description at its start, and has the plugin [`claim`] the program.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use prost::Message;
use xlift::{Error, Result, Type};

use crate::client::MEMORY_KINDS;
use crate::element;
use crate::interface::Slot;
use crate::program::Program;

/// A ticket is a description, then this, then a number.
const MARK: &[u8] = b"xlift ticket";

/// The programs that are on their way to jaxlib, which may claim one on any thread.
static WAITING: Mutex<BTreeMap<u64, Program>> = Mutex::new(BTreeMap::new());

/// Compiles MLIR with a serialized `CompileOptionsProto`. The program is kept until the ticket is loaded.
pub fn precompile(code: &[u8], options: &[u8]) -> Result<Vec<u8>> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let (program, number) = (Program::compile(code, options)?, NEXT.fetch_add(1, Ordering::Relaxed));
    let description = Description::of(&program).encode_length_delimited_to_vec();
    WAITING.lock().unwrap_or_else(PoisonError::into_inner).insert(number, program);
    Ok([&description, MARK, &number.to_le_bytes()].concat())
}

/// Takes what follows a ticket's description.
pub fn claim(stub: &[u8]) -> Result<Program> {
    let number = stub.strip_prefix(MARK).and_then(|number| number.try_into().ok()).map(u64::from_le_bytes);
    let program =
        number.and_then(|number| WAITING.lock().unwrap_or_else(PoisonError::into_inner).remove(&number));
    program.ok_or_else(|| {
        Error::new("xlift cannot load a serialized executable").help("compile the function again")
    })
}

/// IFRT's `SerializedXlaExecutableMetadata`.
#[derive(Message)]
struct Description {
    #[prost(message, repeated, tag = 5)]
    results: Vec<ResultSpec>,
    #[prost(message, repeated, tag = 6)]
    params: Vec<ParamSpec>,
    #[prost(string, tag = 7)]
    name: String,
}

#[derive(Message)]
struct ResultSpec {
    #[prost(message, required, tag = 1)]
    tile: Shape,
    #[prost(message, required, tag = 2)]
    element: Element,
    #[prost(string, tag = 4)]
    memory_kind: String,
    /// An encoded `OpSharding`.
    #[prost(bytes, optional, tag = 5)]
    sharding: Option<Vec<u8>>,
    #[prost(message, required, tag = 6)]
    shape: Shape,
}

#[derive(Message)]
struct ParamSpec {
    #[prost(bytes, optional, tag = 2)]
    sharding: Option<Vec<u8>>,
    #[prost(bool, tag = 3)]
    is_donated: bool,
    #[prost(message, required, tag = 4)]
    shape: Shape,
    #[prost(message, required, tag = 5)]
    element: Element,
}

#[derive(Message)]
struct Shape {
    #[prost(uint64, repeated, tag = 1)]
    dims: Vec<u64>,
}

#[derive(Message)]
struct Element {
    #[prost(uint32, tag = 1)]
    number: u32,
}

impl Description {
    fn of(Program { name, params, results, .. }: &Program) -> Self {
        let shape = |ty: &Type| Shape { dims: ty.dims.iter().map(|&size| size as u64).collect() };
        let element = |slot: &Slot| Element { number: element::ifrt_number_of(slot.whole.dtype) };
        let result = |(slot, sharding): (&Slot, &[u8])| ResultSpec {
            tile: shape(&slot.tile),
            element: element(slot),
            memory_kind: MEMORY_KINDS[slot.memory_kind].into(),
            sharding: Some(sharding.into()),
            shape: shape(&slot.whole),
        };
        let param = |(slot, sharding): (&Slot, &[u8])| ParamSpec {
            sharding: Some(sharding.into()),
            is_donated: slot.is_donated,
            shape: shape(&slot.whole),
            element: element(slot),
        };
        Self {
            results: results.slots.iter().zip(results.shardings.iter()).map(result).collect(),
            params: params.slots.iter().zip(params.shardings.iter()).map(param).collect(),
            name: name.clone(),
        }
    }
}

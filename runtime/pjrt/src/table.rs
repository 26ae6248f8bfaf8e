//! The table of functions that PJRT's client calls, and the border that no panic crosses.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use xlift::Result;

use crate::abi::{self, Attribute, Counted, Get, Header, Lent, Serialized, Text};
use crate::buffer::{self, Buffer};
use crate::client::{self, Client, Device, MEMORY_KINDS, Memory, PLATFORM, VERSION};
use crate::element;
use crate::executable::{self, Handle};
use crate::layouts::{self, Layout};
use crate::status::{self, Code, DONE, Event, Failure};

/// The version of PJRT that the table follows, and the number of functions in it.
const API_VERSION: [i32; 2] = [0, 115];
const FUNCTIONS: usize = 138;

/// The plugin, as PJRT's client sees it.
#[repr(C)]
pub struct Api {
    size: usize,
    extensions: &'static Extension<Extension<(), 7>, 2>,
    version_size: usize,
    version_extension: usize,
    version: [i32; 2],
    functions: [Function; FUNCTIONS],
}

#[repr(C)]
struct Extension<Next: 'static, const N: usize> {
    size: usize,
    kind: u32,
    next: Option<&'static Next>,
    functions: [Function; N],
}

/// Two of PJRT's functions return nothing. Their callers never look at the register that holds this result.
type Function = unsafe extern "C" fn(*mut Header) -> Option<Box<Failure>>;

/// The table that a shared library returns from `GetPjrtApi`.
pub fn api() -> &'static Api {
    static API: LazyLock<Api> = LazyLock::new(|| {
        let mut functions = [unimplemented as Function; FUNCTIONS];
        for &(position, function) in [STATUS, CLIENT, DEVICES, EXECUTABLES, BUFFERS].into_iter().flatten() {
            functions[position] = function;
        }
        let (size, version_size) = (size_of::<Api>(), size_of::<Header>() + size_of_val(&API_VERSION));
        Api {
            size,
            extensions: &SHARDINGS,
            version_size,
            version_extension: 0,
            version: API_VERSION,
            functions,
        }
    });
    &API
}

/// Runs `function` on the fields that follow a header.
///
/// # Safety
/// `header` must start the structure that PJRT defines for the function, and `Args` must mirror its first fields.
unsafe fn enter<Args>(
    header: *mut Header,
    function: impl FnOnce(&mut Args) -> Result<()>,
) -> Option<Box<Failure>> {
    // SAFETY: every structure starts with its size, which leaves out the padding at its end.
    let size = unsafe { (*header).size }.next_multiple_of(align_of::<Header>());
    if size < size_of::<Header>() + size_of::<Args>() {
        return Some(Failure::new(Code::Unimplemented, "this version of PJRT is too old for xlift"));
    }
    // SAFETY: the structure is long enough, and by this function's contract it holds an `Args`.
    let args = unsafe { &mut *header.add(1).cast() };
    match catch_unwind(AssertUnwindSafe(|| function(args))) {
        Ok(outcome) => outcome.err().map(|error| Failure::new(Code::InvalidArgument, error.to_string())),
        Err(panic) => {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Some(Failure::new(
                Code::Internal,
                format!("a bug in xlift: {}", message.unwrap_or("it panicked")),
            ))
        }
    }
}

extern "C" fn unimplemented(_: *mut Header) -> Option<Box<Failure>> {
    Some(Failure::new(Code::Unimplemented, "xlift does not have this part of PJRT"))
}

extern "C" fn cannot_serialize(_: *mut Header) -> Option<Box<Failure>> {
    Some(Failure::new(
        Code::Unimplemented,
        "xlift cannot serialize an executable; save the function with jax.export",
    ))
}

extern "C" fn nothing_to_do(_: *mut Header) -> Option<Box<Failure>> {
    None
}

/// Makes a table entry of a function that takes its arguments' structure.
macro_rules! call {
    ($function:expr) => {{
        unsafe extern "C" fn entry(header: *mut Header) -> Option<Box<Failure>> {
            let function = $function;
            // SAFETY: the tables below put each function at the position whose structure it mirrors.
            unsafe { enter(header, function) }
        }
        entry as Function
    }};
}

/// Makes a table entry that reports one thing about an object.
macro_rules! get {
    (|$object:tt: $Object:ty| $value:expr) => {
        call!(|args: &mut Get<'static, $Object, _>| {
            let $object = args.of;
            args.value.set($value);
            Ok(())
        })
    };
}

/// Makes a table entry that calls a method of a buffer.
macro_rules! change {
    ($method:ident) => {
        call!(|buffer: &mut &Buffer| {
            buffer.$method();
            Ok(())
        })
    };
}

/// Functions and their positions. Each comment is the name that PJRT gives the function.
type Section = &'static [(usize, Function)];

const STATUS: Section = &[
    (0, call!(abi::destroy::<Failure>)), // Error_Destroy
    (1, get!(|failure: Failure| Text::from(failure.message.as_str()))), // Error_Message
    (2, get!(|failure: Failure| failure.code)), // Error_GetCode
    (132, nothing_to_do),                // Error_ForEachPayload
    (5, nothing_to_do),                  // Event_Destroy
    (6, get!(|_: Event| true)),          // Event_IsReady
    (7, nothing_to_do),                  // Event_Error
    (8, nothing_to_do),                  // Event_Await
    (9, call!(status::on_ready)),        // Event_OnReady
];

const CLIENT: Section = &[
    (3, nothing_to_do),                                            // Plugin_Initialize
    (4, call!(client::attributes)),                                // Plugin_Attributes
    (10, call!(client::create)),                                   // Client_Create
    (11, nothing_to_do),                                           // Client_Destroy
    (12, get!(|_: Client| Text::from(PLATFORM))),                  // Client_PlatformName
    (13, get!(|_: Client| 0i32)),                                  // Client_ProcessIndex
    (14, get!(|_: Client| Text::from(VERSION))),                   // Client_PlatformVersion
    (15, get!(|client: Client| Lent::from(&client.devices[..]))),  // Client_Devices
    (16, get!(|client: Client| Lent::from(&client.devices[..]))),  // Client_AddressableDevices
    (17, call!(client::lookup)),                                   // Client_LookupDevice
    (18, call!(client::lookup)),                                   // Client_LookupAddressableDevice
    (19, get!(|client: Client| Lent::from(&client.memories[..]))), // Client_AddressableMemories
    (20, call!(executable::compile)),                              // Client_Compile
    (22, call!(buffer::upload)),                                   // Client_BufferFromHostBuffer
];

const DEVICES: Section = &[
    (23, get!(|device: Device| device.id)), // DeviceDescription_Id
    (24, get!(|_: Device| 0i32)),           // DeviceDescription_ProcessIndex
    (25, get!(|_: Device| Counted::<Attribute>::from(&[][..]))), // DeviceDescription_Attributes
    (26, get!(|_: Device| Text::from(PLATFORM))), // DeviceDescription_Kind
    (27, get!(|device: Device| Text::from(device.name.as_str()))), // DeviceDescription_DebugString
    (28, get!(|device: Device| Text::from(device.name.as_str()))), // DeviceDescription_ToString
    (29, get!(|device: Device| device)),    // Device_GetDescription
    (30, get!(|_: Device| true)),           // Device_IsAddressable
    (31, get!(|device: Device| device.id)), // Device_LocalHardwareId
    (32, get!(|device: Device| Lent::from(device.memories()))), // Device_AddressableMemories
    (33, get!(|device: Device| device.memories()[0])), // Device_DefaultMemory
    (128, get!(|_: Device| Serialized::from(&[][..]))), // Device_GetAttributes
    (35, get!(|memory: Memory| memory.id())), // Memory_Id
    (36, get!(|memory: Memory| Text::from(MEMORY_KINDS[memory.kind]))), // Memory_Kind
    (37, get!(|memory: Memory| Text::from(memory.name.as_str()))), // Memory_DebugString
    (38, get!(|memory: Memory| Text::from(memory.name.as_str()))), // Memory_ToString
    (39, get!(|memory: Memory| Lent::from(std::slice::from_ref(&memory.device)))), // Memory_AddressableByDevices
    (97, get!(|memory: Memory| memory.kind as i32)),                               // Memory_Kind_Id
];

const EXECUTABLES: Section = &[
    (40, call!(abi::destroy::<Handle>)), // Executable_Destroy
    (41, get!(|loaded: Handle| Text::from(loaded.program.name.as_str()))), // Executable_Name
    (42, get!(|loaded: Handle| loaded.program.assignment.replicas as usize)), // Executable_NumReplicas
    (43, get!(|loaded: Handle| loaded.program.assignment.partitions as usize)), // Executable_NumPartitions
    (44, get!(|loaded: Handle| loaded.program.results.slots.len())), // Executable_NumOutputs
    (45, get!(|_: Handle| 0i64)),        // Executable_SizeOfGeneratedCodeInBytes
    (46, get!(|loaded: Handle| executable::costs(loaded))), // Executable_GetCostAnalysis
    (47, get!(|loaded: Handle| loaded.program.results.memory_kinds.lend())), // Executable_OutputMemoryKinds
    (48, call!(executable::print)),      // Executable_OptimizedProgram
    (49, cannot_serialize),              // Executable_Serialize
    (90, get!(|loaded: Handle| executable::result_elements(loaded))), // Executable_OutputElementTypes
    (91, get!(|loaded: Handle| executable::result_dims(loaded))), // Executable_OutputDimensions
    (96, get!(|loaded: Handle| executable::memory_use(&loaded.program))), // Executable_GetCompiledMemoryStats
    (134, get!(|loaded: Handle| loaded.program.params.memory_kinds.lend())), // Executable_ParameterMemoryKinds
    (50, call!(abi::destroy::<Handle>)),                                     // LoadedExecutable_Destroy
    (51, get!(|loaded: Handle| Box::new(loaded.clone()))),                   // LoadedExecutable_GetExecutable
    (52, get!(|loaded: Handle| Lent::from(&loaded.devices[..]))), // LoadedExecutable_AddressableDevices
    (53, nothing_to_do),                                          // LoadedExecutable_Delete
    (54, get!(|_: Handle| false)),                                // LoadedExecutable_IsDeleted
    (55, call!(executable::execute)),                             // LoadedExecutable_Execute
    (56, call!(executable::deserialize)),                         // Executable_DeserializeAndLoad
    (117, get!(|loaded: Handle| executable::assignment(loaded))), // LoadedExecutable_GetDeviceAssignment
    (130, get!(|loaded: Handle| executable::logical_ids(loaded))), // …_AddressableDeviceLogicalIds
];

const BUFFERS: Section = &[
    (58, call!(abi::destroy::<Buffer>)), // Buffer_Destroy
    (59, get!(|buffer: Buffer| element::number_of(buffer.ty.dtype))), // Buffer_ElementType
    (60, get!(|buffer: Buffer| Lent::from(&buffer.ty.dims[..]))), // Buffer_Dimensions
    (61, get!(|buffer: Buffer| Lent::from(&buffer.ty.dims[..]))), // Buffer_UnpaddedDimensions
    (62, get!(|_: Buffer| Lent::<usize>::from(&[][..]))), // Buffer_DynamicDimensionIndices
    (64, get!(|buffer: Buffer| buffer.ty.bytes())), // Buffer_OnDeviceSizeInBytes
    (65, get!(|buffer: Buffer| buffer.memory.device)), // Buffer_Device
    (66, get!(|buffer: Buffer| buffer.memory)), // Buffer_Memory
    (67, change!(delete)),               // Buffer_Delete
    (68, get!(|buffer: Buffer| buffer.is_deleted())), // Buffer_IsDeleted
    (69, call!(buffer::copy_to_device)), // Buffer_CopyToDevice
    (70, call!(buffer::download)),       // Buffer_ToHostBuffer
    (71, get!(|_: Buffer| true)),        // Buffer_IsOnCpu
    (72, get!(|_: Buffer| DONE)),        // Buffer_ReadyEvent
    (73, get!(|buffer: Buffer| buffer.address()?)), // Buffer_UnsafePointer
    (74, change!(add_view)),             // Buffer_IncreaseExternalReferenceCount
    (75, change!(drop_view)),            // Buffer_DecreaseExternalReferenceCount
    (76, get!(|buffer: Buffer| buffer.address()?)), // Buffer_OpaqueDeviceMemoryDataPointer
    (92, call!(buffer::copy_to_memory)), // Buffer_CopyToMemory
];

static SHARDINGS: Extension<Extension<(), 7>, 2> = Extension {
    size: size_of::<Extension<(), 2>>(),
    kind: 19,
    next: Some(&LAYOUTS),
    functions: [
        get!(|loaded: Handle| loaded.program.params.shardings.lend()), // Executable_ParameterShardings
        get!(|loaded: Handle| loaded.program.results.shardings.lend()), // Executable_OutputShardings
    ],
};

static LAYOUTS: Extension<(), 7> = Extension {
    size: size_of::<Extension<(), 7>>(),
    kind: 4,
    next: None,
    functions: [
        nothing_to_do,                                                             // MemoryLayout_Destroy
        get!(|layout: Layout| Serialized::from(layout.0.as_bytes())),              // MemoryLayout_Serialize
        call!(layouts::default),                                                   // Client_GetDefaultLayout
        get!(|buffer: Buffer| Layout::of_rank(buffer.ty.rank())),                  // Buffer_MemoryLayout
        call!(layouts::default), // Topology_GetDefaultLayout
        get!(|loaded: Handle| Counted::from(&loaded.program.results.layouts[..])), // Executable_GetOutputLayouts
        get!(|loaded: Handle| Counted::from(&loaded.program.params.layouts[..])), // Executable_GetParameterLayouts
    ],
};

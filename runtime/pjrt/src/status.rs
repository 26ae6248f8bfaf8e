//! Errors as PJRT passes them, and events, which have always already happened.

use std::ffi::c_void;

use xlift::Result;

use crate::abi::{Out, Unused};

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Code {
    InvalidArgument = 3,
    Unimplemented = 12,
    Internal = 13,
}

/// An error. The caller reads it either through the plugin's table or through the methods at its start.
#[repr(C)]
pub struct Failure {
    methods: &'static Methods,
    pub code: Code,
    pub message: String,
}

#[repr(C)]
struct Methods {
    size: usize,
    instance_size: usize,
    extension: usize,
    destroy: extern "C" fn(Option<Box<Failure>>),
    message: extern "C" fn(&Failure, &mut Out<*const u8>, &mut Out<usize>),
    code: extern "C" fn(&Failure) -> Code,
    for_each_payload: extern "C" fn(&Failure, Unused, Unused),
}

impl Failure {
    pub fn new(code: Code, message: impl Into<String>) -> Box<Self> {
        extern "C" fn destroy(_: Option<Box<Failure>>) {}
        extern "C" fn read_message(failure: &Failure, start: &mut Out<*const u8>, len: &mut Out<usize>) {
            start.set(failure.message.as_ptr());
            len.set(failure.message.len());
        }
        extern "C" fn read_code(failure: &Failure) -> Code {
            failure.code
        }
        extern "C" fn for_each_payload(_: &Failure, _: Unused, _: Unused) {}
        static METHODS: Methods = Methods {
            size: size_of::<Methods>(),
            instance_size: size_of::<Failure>(),
            extension: 0,
            destroy,
            message: read_message,
            code: read_code,
            for_each_payload,
        };
        Box::new(Self { methods: &METHODS, code, message: message.into() })
    }
}

/// The completion of some work. All work is done before the call that starts it returns.
pub struct Event;

pub const DONE: &Event = &Event;

#[repr(C)]
pub struct OnReady {
    event: Unused,
    callback: extern "C" fn(Option<Box<Failure>>, *mut c_void),
    context: *mut c_void,
}

pub fn on_ready(args: &mut OnReady) -> Result<()> {
    (args.callback)(None, args.context);
    Ok(())
}

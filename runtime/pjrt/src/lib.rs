//! A PJRT plugin that runs JAX on xlift.
//!
//! PJRT is a table of C functions, each taking one structure of inputs and outputs. [`api`] returns that
//! table. Only `abi` and `table` touch raw memory: they describe the structures with references and boxes, so
//! the functions themselves are safe code. All work is synchronous, and a device is only a name for a shard.
//!
//! The crate is linked into xlift's Python extension, which exports the table and supplies the callbacks.

mod abi;
mod buffer;
mod callbacks;
mod client;
mod element;
mod executable;
mod layouts;
mod program;
mod status;
mod table;

pub use callbacks::{Callback, set_callback_source};
pub use table::{Api, api};

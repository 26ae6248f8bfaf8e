//! A PJRT plugin that runs JAX on xlift.
//!
//! PJRT is a table of C functions, each taking one structure of inputs and outputs. [`api`] returns that
//! table. The structures are described with references and boxes, so the functions are safe code, except where
//! an array's length is in another field. All work is synchronous, and a device is only a name for a shard.
//!
//! The crate is linked into xlift's Python extension, which exports the table and supplies the callbacks.

mod abi;
mod buffer;
mod callbacks;
mod client;
mod element;
mod executable;
mod interface;
mod layouts;
mod options;
mod precompiled;
mod program;
mod status;
mod table;

pub use callbacks::{Callback, CallbackSource, set_callback_source};
pub use precompiled::precompile;
pub use table::{Api, api};

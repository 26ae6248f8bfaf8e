//! Tests of the public API.

mod files;
mod numerics;
mod tensorflow;

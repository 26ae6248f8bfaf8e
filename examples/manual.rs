//! Makes doctests of the manual's Rust examples. They run in this folder.
#![cfg(doctest)]

#[doc = include_str!("../docs/c.md")]
struct AheadOfTime;

#[doc = include_str!("../docs/rust.md")]
struct Rust;

#[doc = include_str!("../docs/tensorflow.md")]
struct TensorFlow;

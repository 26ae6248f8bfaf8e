//! End-to-end and property tests.

mod linalg;
mod random;
mod regressions;
mod sharded;
